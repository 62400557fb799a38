"""The function that plots each figure. The CLI can list the names without loading matplotlib."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cimcs.studies.figures.builder import FigureBuilder
    from cimcs.studies.figures.request import FigureRequest

FIGURE_PLOTTERS = {
    "2": "cimcs.studies.figures.noiseless:plot_stability",
    "3": "cimcs.studies.figures.noiseless:plot_critical_sparseness",
    "4": "cimcs.studies.figures.noiseless:plot_basin",
    "5": "cimcs.studies.figures.noisy:plot_noisy_half_gaussian",
    "6": "cimcs.studies.figures.noisy:plot_noisy_gaussian",
    "7": "cimcs.studies.figures.signals:plot_mri_experiment",
    "8": "cimcs.studies.figures.signals:plot_source_densities",
    "z1": "cimcs.studies.figures.extended_lasso:plot_penalty_error",
    "z2": "cimcs.studies.figures.extended_lasso:plot_sign_recovery_rate",
    "z3": "cimcs.studies.figures.extended_lasso:plot_sign_recovery_error",
    "tts": "cimcs.studies.figures.time_to_solution:plot_feedback_laws",
}


def load_plotter(name: str) -> "Callable[[FigureRequest], FigureBuilder]":
    """Import and return the function that plots figure `name`, a key of `FIGURE_PLOTTERS`."""
    plotter: Callable[[FigureRequest], FigureBuilder] = pkgutil.resolve_name(FIGURE_PLOTTERS[name])
    return plotter
