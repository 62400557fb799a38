"""Figs. 2 to 4 of Aonishi et al.: stability, the transition and the basin, without noise."""

import math
from typing import Any

import numpy as np

from cimcs import theory
from cimcs.studies.figures.builder import FigureBuilder, Panel
from cimcs.studies.figures.request import ALGORITHM_1, FigureRequest, plot_runs
from cimcs.synthetic import NONNEGATIVE_SOURCES, Source
from cimcs.theory.channel import Model
from cimcs.utils.progress import track_progress

SOURCES: tuple[Source, ...] = ("half-gaussian", "gaussian")
ALPHA = 0.6  # The paper's is not legible in our copy.
_ERROR_AXES = {"xlabel": "sparseness a", "ylabel": "RMSE", "yscale": "log", "xlim": (0, ALPHA)}


def plot_stability(request: FigureRequest) -> FigureBuilder:
    """Fig. 2: RMSE against sparseness, starting from the true signal."""
    etas = (0.1, 0.05, 0.01)
    size = request.select_by_mode(800, 2000)
    trial_count = request.select_by_mode(3, 10)
    sparseness = {"start": 0.05, "stop": 0.55, "count": request.select_by_mode(6, 21)}
    problem = {"size": size, "alpha": ALPHA, "sparseness": sparseness, "source": list(SOURCES)}
    machines = {250.0: 200.0, 1e7: 5.0}  # A_s², and the photon lifetimes of an anneal
    solver = ALGORITHM_1 | {"start": "truth", "alternations": request.select_by_mode(10, 51)}
    runs = request.run_studies(
        *(
            {
                "trials": trial_count,
                "problem": problem,
                "solver": solver | {"eta": eta, "eta_start": eta, "anneal_lifetimes": lifetimes},
                "machine": {"optics.saturation_photons": photons},
            }
            for photons, lifetimes in machines.items()
            for eta in etas
        )
    )
    builder = FigureBuilder(
        f"Fig. 2. Started at the truth: α = {ALPHA}, N = {size}, {trial_count} trials", 2, 2
    )
    rows = (("(a) Eq. 12, A_s² = 250", 250.0, 250.0), ("(b) Eq. 13, A_s² = 10⁷", 1e7, math.inf))
    for row, (title, photons, theory_photons) in enumerate(rows):
        for column, source in enumerate(SOURCES):
            panel = builder.add_panel(
                row, column, f"{title}, {source}", ylim=(3e-5, 3), **_ERROR_AXES
            )
            selected_runs = runs[
                (runs.source == source) & (runs["optics.saturation_photons"] == photons)
            ]
            for index, eta in enumerate(etas):
                color = f"C{index}"
                _plot_branches(
                    request,
                    panel,
                    "CIM",
                    eta,
                    color,
                    "-",
                    source=source,
                    saturation_photons=theory_photons,
                )
                _plot_branches(
                    request, panel, "LASSO", eta, color, ":", source=source, model="lasso-printed"
                )
                name = f"η = {eta}"
                plot_runs(
                    panel,
                    f"runs, {name}",
                    selected_runs[selected_runs.eta == eta],
                    color=color,
                    label=name,
                )
            panel.axes.plot([], [], "k-", label="CIM theory")
            panel.axes.plot([], [], "k:", label="LASSO, Eq. 37")
    return builder


def plot_critical_sparseness(request: FigureRequest) -> FigureBuilder:
    """Fig. 3: the critical sparseness against the compression rate."""
    alpha = np.linspace(0.02, 0.98, request.select_by_mode(33, 97))
    etas = (0.001, 0.01, 0.03, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
    builder = FigureBuilder("Fig. 3. Critical sparseness", 2, 2)
    axes = {"xlabel": "compression rate α", "ylabel": "a_c", "xlim": (0, 1), "ylim": (0, 1)}
    for column, source in enumerate(track_progress(SOURCES, "Sources")):
        cim = builder.add_panel(0, column, f"(a) Eq. 13, {source}", **axes)
        lasso = builder.add_panel(1, column, f"(b) Eq. 37 as printed, {source}", **axes)
        panels: dict[Model, Panel] = {"cim": cim, "lasso-printed": lasso}
        for model, panel in panels.items():
            for eta in etas if model == "cim" else etas[:6]:
                critical = theory.critical_sparseness(alpha, eta, source=source, model=model)
                panel.plot_line(f"η = {eta}", alpha, critical, linewidth=1, label=f"η = {eta}")
            limit = theory.donoho_tanner(alpha, nonnegative=source in NONNEGATIVE_SOURCES)
            panel.plot_line("a = α", alpha, alpha, "k-", linewidth=1, label="a = α")
            panel.plot_line("Donoho-Tanner", alpha, limit, "k--", label="Donoho-Tanner")
        lower_bound = theory.least_critical_sparseness(alpha, source=source)
        cim.plot_line("lower bound", alpha, lower_bound, "k:", label="lower bound")
    return builder


def plot_basin(request: FigureRequest) -> FigureBuilder:
    """Fig. 4: the basin of attraction."""
    size = request.select_by_mode(800, 4000)
    trial_count = request.select_by_mode(4, 20)
    eta = 0.01
    basins = {"half-gaussian": 0.35, "gaussian": 0.25}  # a, just under each lower bound
    eta_starts = [0.6, 0.1, 0.01]
    problem = {"size": size, "alpha": ALPHA, "source": list(SOURCES)}
    solver = ALGORITHM_1 | {"eta": eta, "eta_start": eta_starts}
    dropped_fractions = [
        round(float(fraction**2), 4)
        for fraction in np.linspace(0, 1, request.select_by_mode(9, 21))
    ]
    runs = request.run_studies(
        {
            "trials": request.select_by_mode(2, 5),
            "problem": [
                problem | {"source": source, "sparseness": a} for source, a in basins.items()
            ],
            "solver": solver | {"start": "truth", "start_dropped": dropped_fractions},
        },
        {
            "trials": trial_count,
            "problem": problem
            | {"sparseness": {"start": 0.05, "stop": 0.5, "count": request.select_by_mode(10, 19)}},
            "solver": solver | {"start": "zero"},
        },
    )
    builder = FigureBuilder(f"Fig. 4. The basin: α = {ALPHA}, N = {size}, η falls to {eta}", 2, 2)
    for column, source in enumerate(SOURCES):
        title = f"(a) a = {basins[source]}, {source}"
        basin_panel = builder.add_panel(
            0, column, title, xlabel="first RMSE", ylabel="last RMSE", yscale="log", ylim=(3e-5, 10)
        )
        title = f"(b) from r = 0, {trial_count} trials, {source}"
        zero_start_panel = builder.add_panel(1, column, title, ylim=(3e-5, 10), **_ERROR_AXES)
        for index, eta_start in enumerate(eta_starts):
            selected_runs = runs[(runs.source == source) & (runs.eta_start == eta_start)]
            name = f"η from {eta_start}"
            truth_start_runs = selected_runs[selected_runs.start == "truth"]
            marker_style = {"fillstyle": "none", "markersize": 9 - 3 * index, "capsize": 0}
            basin_panel.plot_points(
                name,
                truth_start_runs.start_rmse,
                truth_start_runs.rmse,
                0,
                color=f"C{index}",
                **marker_style,
            )
            plot_runs(
                zero_start_panel,
                name,
                selected_runs[selected_runs.start == "zero"],
                color=f"C{index}",
                label=name,
            )
        _plot_branches(request, zero_start_panel, "Eq. 13", eta, "black", "-", source=source)
        lower_bound = theory.least_critical_sparseness(ALPHA, source=source)
        zero_start_panel.plot_line(
            "lower bound", [lower_bound, lower_bound], [3e-5, 10], "k:", label="lower bound"
        )
        zero_start_panel.axes.plot([], [], "k-", label="Eq. 13")
    return builder


def _plot_branches(
    request: FigureRequest,
    panel: Panel,
    name: str,
    eta: float,
    color: str,
    line_format: str,
    **options: Any,
) -> None:
    """Plot the low branch up to a_c, and the high one wherever it is finite and distinct."""
    point_count = request.select_by_mode(50, 150)
    critical = float(np.nan_to_num(theory.critical_sparseness(ALPHA, eta, **options), nan=ALPHA))
    a = critical * np.sin(
        np.linspace(0.01, 1.56, point_count)
    )  # The curve ends with infinite slope.
    low = theory.predict(ALPHA, a, eta, **options).rmse
    panel.plot_line(
        f"{name}, η = {eta}, low branch", a, low, line_format, color=color, linewidth=1.2
    )
    a = np.linspace(0.01, ALPHA, point_count)
    low, high = (theory.predict(ALPHA, a, eta, branch=b, **options).rmse for b in ("low", "high"))
    high[(a < critical) & np.isclose(low, high)] = np.nan
    panel.plot_line(
        f"{name}, η = {eta}, high branch", a, high, line_format, color=color, linewidth=0.7
    )
