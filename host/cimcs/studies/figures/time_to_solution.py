"""Time to solution against problem size, from the table of an Ising study."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from cimcs.io.figures import save_figure
from cimcs.ising.generators import InstanceSettings
from cimcs.ising.statistics import compute_runs_to_solution
from cimcs.studies.figures.builder import FigureBuilder, Panel
from cimcs.studies.figures.request import FigureRequest
from cimcs.studies.ising_trial import IsingRun
from cimcs.studies.run import Row, Run
from cimcs.studies.study import Study, parse_study
from cimcs.studies.table import ResultTable
from cimcs.studies.table_reader import Column
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import FEEDBACK_LAWS

_MAX_COLUMN_COUNT = 3
_MAX_PANEL_COUNT = 12
_NUMERIC_SCORES = ("anneals", "anneal_trips", "best_energy", "best_count", "target_energy")


class Point(NamedTuple):
    """Quartiles over the instances of one size. Infinity stands for no success."""

    median: float
    lower_quartile: float
    upper_quartile: float


# By problem, by solver and machine, and by size.
Curves = dict[str, dict[str, dict[int, Point]]]


def require_ising_study(study: Study) -> None:
    """Raise `InputError` unless time to solution can be plotted for `study`."""
    if not isinstance(study.runs[0], IsingRun):
        raise InputError("time to solution needs an Ising study: one with `family` in [problem]")
    if (panel_count := len(set(map(_describe_problem, study.runs)))) > _MAX_PANEL_COUNT:
        raise InputError(
            f"the study has {panel_count} kinds of problem, and a plot holds {_MAX_PANEL_COUNT}"
        )


def plot_time_to_solution(
    study: Study, table_path: str | Path, path: str | Path | None = None
) -> Figure:
    """Return a figure of the table that `sweep` wrote for `study`. A `path` gets a copy."""
    builder = _build_figure(study, Path(table_path))
    builder.add_legend()
    return save_figure(builder.figure, path, dpi=100)


def plot_feedback_laws(request: FigureRequest) -> FigureBuilder:
    """Fig. tts: all feedback laws on ±1 glasses and dense MAX-CUT."""
    sizes = request.select_by_mode([20, 40, 60, 80], [25, 50, 100, 150, 200])
    fields = {
        "trials": request.select_by_mode(5, 21),
        "problem": {"family": ["glass", "maxcut"], "size": sizes},
        "solver": {
            "feedback": list(FEEDBACK_LAWS),
            "round_trips": request.select_by_mode([100, 400], [100, 400, 1600, 6400]),
            "runs": request.select_by_mode(50, 200),
        },
    }
    study = parse_study(fields)
    return _build_figure(study, request.complete_table(study))


def compute_curves(study: Study, table_path: Path, in_seconds: bool = False) -> Curves:
    """Return times to solution, in round trips or in seconds, at each size's best run length.

    An instance's target is the lowest energy in any of its rows.
    """
    rows = _read_scores(study, table_path, in_seconds)
    targets: dict[int, float] = {}
    for run, scores in rows:
        targets[run.seed] = min(scores["target_energy"], targets.get(run.seed, math.inf))
    times: dict[tuple[Any, ...], list[float]] = defaultdict(list)
    for run, scores in rows:
        success_count = scores["best_count"] * (scores["best_energy"] == targets[run.seed])
        run_count = compute_runs_to_solution(success_count / scores["anneals"])
        duration = scores["seconds"] / scores["anneals"] if in_seconds else scores["anneal_trips"]
        series = _describe_series(run, scores["law"])
        key = _describe_problem(run), series, run.problem.size, run.labels.get("round_trips")
        times[key].append(run_count * duration)
    curves: Curves = {}
    for (problem, series, size, _), values in times.items():
        # No interpolation, which is undefined between infinite values.
        point = Point(*np.quantile(values, [0.5, 0.25, 0.75], method="inverted_cdf").tolist())
        curve = curves.setdefault(problem, {}).setdefault(series, {})
        curve[size] = min(point, curve.get(size, point))
    return curves


def _read_scores(study: Study, path: Path, in_seconds: bool) -> list[tuple[Run, Row]]:
    names = (*_NUMERIC_SCORES, "seconds") if in_seconds else _NUMERIC_SCORES
    stored_rows = ResultTable(path, study).rows
    rows = []
    for run in study.runs:
        if cells := stored_rows.get(run.name):
            try:
                scores: Row = {name: float(cells[Column(name)]) for name in names}
                rows.append((run, scores | {"law": cells[Column("law")]}))
            except (KeyError, ValueError):
                raise InputError(
                    f"{path}: run {run.name} lacks a number in one of {', '.join(names)}: delete "
                    "its row, so that the sweep runs it again"
                ) from None
    if not rows:
        raise InputError(f"{path} has no finished runs")
    return rows


def _describe_problem(run: Run) -> str:
    settings = [f"{name} = {value}" for name, value in run.problem.get_parameters().items()]
    return ", ".join([run.problem.family, *settings])


def _describe_series(run: Run, law: str) -> str:
    """Name the law, and each solver or machine setting but the length and number of anneals."""
    excluded = {"feedback", "round_trips", "runs", *InstanceSettings.__struct_fields__}
    settings = [f"{name} = {value}" for name, value in run.labels.items() if name not in excluded]
    return ", ".join([law, *settings]).replace("$", r"\$")


def _build_figure(study: Study, table_path: Path) -> FigureBuilder:
    require_ising_study(study)
    units = ("round trips", "seconds") if study.timed else ("round trips",)
    curves_by_unit = {unit: compute_curves(study, table_path, unit == "seconds") for unit in units}
    problems = curves_by_unit[units[0]]
    series_names = list(dict.fromkeys(name for curves in problems.values() for name in curves))
    column_count = min(len(problems), _MAX_COLUMN_COUNT)
    builder = FigureBuilder(
        "Time to solution at 99%: median and quartiles",
        len(units) * math.ceil(len(problems) / column_count),
        column_count,
        (5.2, 3.5),
    )
    builder.legend_column_count = max(1, 70 * column_count // (10 + max(map(len, series_names))))
    for index, problem in enumerate(problems):
        row, column = divmod(index, column_count)
        for offset, unit in enumerate(units):
            panel = builder.add_panel(
                row * len(units) + offset, column, problem, xlabel="spins", ylabel=unit
            )
            _plot_curves(panel, curves_by_unit[unit][problem], series_names)
    return builder


def _plot_curves(
    panel: Panel, curves: dict[str, dict[int, Point]], series_names: list[str]
) -> None:
    """A median with no success is a triangle at the top edge."""
    axes = panel.axes
    values = [value for curve in curves.values() for point in curve.values() for value in point]
    finite_values = list(filter(math.isfinite, values)) or [1.0]
    top = 2 * max(finite_values)
    all_sizes = sorted({size for curve in curves.values() for size in curve})
    axes.set(xscale="log", yscale="log", ylim=(min(finite_values) / 2, top))
    axes.set_xticks(all_sizes, map(str, all_sizes))
    axes.xaxis.set_minor_locator(NullLocator())
    for name, curve in curves.items():
        colour = f"C{series_names.index(name)}"
        sizes = np.array(sorted(curve))
        median, lower, upper = np.array([curve[size] for size in sizes]).T
        panel.plot_line(name, sizes, median, "o-", color=colour, label=name, markersize=4)
        axes.fill_between(
            sizes, np.minimum(lower, top), np.minimum(upper, top), color=colour, alpha=0.12, lw=0
        )
        unsolved_sizes = sizes[np.isinf(median)]
        if unsolved_sizes.size:
            tops = np.full(unsolved_sizes.size, top)
            axes.plot(unsolved_sizes, tops, "^", color=colour, clip_on=False)
