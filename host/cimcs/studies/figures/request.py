"""The parameters of a figure: its output path, its problem sizes and where its runs execute."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from cimcs.studies.figures.builder import Panel
from cimcs.studies.study import Study, parse_study
from cimcs.studies.sweep import sweep
from cimcs.theory.api import PAPER_GAIN
from cimcs.utils.optional_imports import require_extra

T = TypeVar("T")

# Algorithm 1 as printed. It runs on the ideal profile, whose controller adds no error of its own.
ALGORITHM_1 = {"method": "paper", "gain": PAPER_GAIN}


@dataclass(frozen=True)
class FigureRequest:
    """`full` selects the paper's sizes. `scheduler` and `workers` are passed to `sweep`."""

    path_stem: Path  # of the output files
    full: bool = False
    scheduler: str | None = None
    workers: int | None = None

    def select_by_mode(self, quick: T, full: T) -> T:
        """Return `full` in full mode, and otherwise `quick`."""
        return full if self.full else quick

    def run_studies(self, *studies: dict[str, Any]) -> Any:
        """Sweep `studies` into one resumable table, and return it as a DataFrame."""
        with require_extra("studies"):
            import pandas

        parsed_studies = [parse_study(fields, profile="ideal") for fields in studies]
        study = parsed_studies[0]._replace(
            runs=[run for parsed in parsed_studies for run in parsed.runs]
        )
        path = self.complete_table(study)
        return pandas.read_csv(path, encoding_errors="replace")  # Users may add columns.

    def complete_table(self, study: Study) -> Path:
        """Sweep `study` into the figure's table of runs, and return that table's path."""
        path = self.path_stem.with_name(f"{self.path_stem.name}-runs.csv")
        sweep(study, path, scheduler=self.scheduler, workers=self.workers)
        return path


def plot_runs(panel: Panel, series: str, runs: Any, **style: Any) -> None:
    """Plot RMSE against sparseness: its RMS over the trials, which the theory predicts.

    Error bars are standard deviations.
    """
    errors = runs.groupby("sparseness").rmse
    rms = errors.agg(lambda rmse: np.sqrt(np.mean(rmse**2)))
    panel.plot_points(
        series, rms.index.to_numpy(), rms.to_numpy(), errors.std().to_numpy(), **style
    )
