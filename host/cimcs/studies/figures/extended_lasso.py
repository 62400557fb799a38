"""The three figures of Zhang et al."""

import numpy as np
from numpy.typing import NDArray

from cimcs.studies import sign_recovery
from cimcs.studies.figures.builder import FigureBuilder
from cimcs.studies.figures.request import FigureRequest
from cimcs.studies.sign_recovery import METHODS, NOISE_BOUND
from cimcs.utils.progress import track_progress

_NONZERO_COUNTS = range(1, 7)
_PANEL_SIZE_INCHES = (5.6, 3.8)


def plot_penalty_error(request: FigureRequest) -> FigureBuilder:
    """Fig. z1: Lasso's squared error against the penalty."""
    trial_count = request.select_by_mode(500, 10_000)
    rng = np.random.default_rng(0)
    penalties = np.linspace(0.01, 0.5, 50)
    builder = FigureBuilder("Fig. z1. Why h stays under the noise bound", 1, 1, _PANEL_SIZE_INCHES)
    title = f"Lasso, in those of {trial_count} trials that miss no entry up to h = {penalties[-1]}"
    panel = builder.add_panel(0, 0, title, xlabel="penalty h", ylabel="squared error", yscale="log")
    for nonzero_count in track_progress((1, 2, 3), "Sparsities"):
        errors = []
        for _ in range(trial_count):
            problem = sign_recovery.generate_instance(nonzero_count, rng)
            path = sign_recovery.compute_lasso_path(problem, penalties)
            if (path * problem.x > 0)[:, problem.x != 0].all():
                errors.append(((path - problem.x) ** 2).sum(axis=1))
        name = f"k = {nonzero_count}"
        panel.plot_points(
            name, penalties, *_compute_mean_and_error(np.array(errors), 0), markersize=2, label=name
        )
    panel.axes.axvline(NOISE_BOUND, color="black", linestyle=":", label="noise bound δ")
    return builder


def plot_sign_recovery_rate(request: FigureRequest) -> FigureBuilder:
    """Fig. z2: the probability of recovering the sign pattern."""
    successes = np.isfinite(_measure_errors(request)).astype(float)
    return _plot_methods("Fig. z2. Recovering the sign pattern", "probability", "linear", successes)


def plot_sign_recovery_error(request: FigureRequest) -> FigureBuilder:
    """Fig. z3: the squared error when the sign pattern is recovered."""
    return _plot_methods(
        "Fig. z3. The error when it is recovered", "squared error", "log", _measure_errors(request)
    )


def _measure_errors(request: FigureRequest) -> NDArray[np.float64]:
    trial_count = request.select_by_mode(1000, 10_000)
    return np.stack(
        [
            sign_recovery.measure_recovery_errors(k, trial_count)
            for k in track_progress(_NONZERO_COUNTS, "Sparsities")
        ]
    )


def _plot_methods(
    title: str, quantity: str, scale: str, samples: NDArray[np.float64]
) -> FigureBuilder:
    builder = FigureBuilder(title, 1, 1, _PANEL_SIZE_INCHES)
    setting = f"10 × 30, δ = {NOISE_BOUND}, {samples.shape[1]} trials"
    panel = builder.add_panel(0, 0, setting, xlabel="non-zeros k", ylabel=quantity, yscale=scale)
    means, errors = _compute_mean_and_error(samples, 1)
    for method, mean, error in zip(METHODS, means.T, errors.T, strict=True):
        panel.plot_points(method, _NONZERO_COUNTS, mean, error, fmt="o-", label=method)
    return builder


def _compute_mean_and_error(
    samples: NDArray[np.float64], axis: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the mean and its standard error along `axis`, ignoring NaN."""
    valid_samples = np.ma.masked_invalid(samples)
    error = valid_samples.std(axis) / np.sqrt(np.maximum(valid_samples.count(axis) - 1, 1))
    return valid_samples.mean(axis).filled(np.nan), error.filled(np.nan)
