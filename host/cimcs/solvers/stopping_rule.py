"""Whether a longer search is likely to find a better support. `verdict.py` judges the answer.

With fewer equations than unknowns, a wrong support also leaves a small, noise-like residual. It is
detected by its many values near the threshold, which imply many more just below the threshold.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cimcs.linalg.arrays import Vector, compute_norm
from cimcs.solvers.diagnostics import FitDiagnostics
from cimcs.solvers.verdict import MAX_NOISE_RATIO


@dataclass(frozen=True, kw_only=True)
class StoppingParameters:
    """All are dimensionless ratios.

    `benchmarks/run.py solver-accuracy recovery` and `default solver` measure the set as a whole.
    """

    max_support_fraction: float = 0.75  # of M; a larger support could fit any y
    max_accepted_noise_ratio: float = 1.3  # estimated over stated noise

    # Bounds on ‖error‖²/‖x‖² if the whole residual were undetected signal.
    negligible_error: float = 1e-3
    small_error: float = 3e-3
    max_error: float = 0.5
    max_variance_inflation: float = 100  # assumed, to accept a tiny residual without estimating it
    min_free_fraction: float = 1e-3  # floor on 1 − k/M

    near_threshold_factor: float = 2  # a value below this multiple of η is near the threshold
    max_near_threshold_fraction: float = 0.35  # of the support
    # Expected fraction of the residual's energy that comes from entries below the threshold.
    max_undetected_fraction: float = 0.4
    max_conclusive_undetected_fraction: float = 0.3

    max_relative_difference: float = 0.05  # ‖alternative − x‖²/‖x‖² of estimates that agree


PARAMETERS = StoppingParameters()


class SearchStatus(IntEnum):
    """The evidence that a support is the best one."""

    REJECTED = 0
    PLAUSIBLE = 1
    CONCLUSIVE = 2


def classify_support(fit: FitDiagnostics, has_conflict: Callable[[], bool]) -> SearchStatus:
    """Test, in order: rank deficiency, exactness, size, stationarity, stated noise, the residual.

    `has_conflict` returns whether message passing disagrees with the fit; only a very small
    residual then passes.
    """
    criterion = fit.context.criterion
    if fit.is_spanning:
        return SearchStatus.REJECTED
    if fit.is_exact:
        return SearchStatus.CONCLUSIVE
    max_support_size = PARAMETERS.max_support_fraction * criterion.measurement_count
    is_too_large = fit.estimate.support_size > max_support_size and not criterion.is_tall
    if is_too_large or not fit.is_stationary:
        return SearchStatus.REJECTED
    if criterion.stated_noise is not None:
        if fit.noise <= PARAMETERS.max_accepted_noise_ratio * criterion.stated_noise:
            return SearchStatus.CONCLUSIVE
        if fit.noise > MAX_NOISE_RATIO * criterion.stated_noise:
            return SearchStatus.REJECTED
    return _classify_residual(fit, has_conflict)


def has_large_difference(x: Vector, alternative: Vector) -> bool:
    """Return whether two estimates of the same shape and units disagree."""
    limit = PARAMETERS.max_relative_difference * compute_norm(x) ** 2
    return compute_norm(alternative - x) ** 2 > limit


def _classify_residual(fit: FitDiagnostics, has_conflict: Callable[[], bool]) -> SearchStatus:
    criterion = fit.context.criterion
    size = fit.estimate.support_size
    unexplained_fraction = fit.noise**2 * criterion.measurement_count / criterion.energy
    max_error = unexplained_fraction * fit.field_attenuation * PARAMETERS.max_variance_inflation
    if max_error < PARAMETERS.negligible_error:
        return SearchStatus.CONCLUSIVE
    inflation = fit.variance_inflation
    if not criterion.is_tall:
        inflation = max(inflation, fit.field_attenuation)
    free_fraction = max(1 - size / criterion.measurement_count, PARAMETERS.min_free_fraction)
    error = unexplained_fraction * inflation / free_fraction
    if error < PARAMETERS.negligible_error:
        return SearchStatus.CONCLUSIVE

    threshold = criterion.compute_threshold(fit.estimate.residual_norm, size) * math.sqrt(inflation)
    is_near = (fit.magnitudes > 0) & (fit.magnitudes < PARAMETERS.near_threshold_factor * threshold)
    near_threshold_count = int(np.count_nonzero(is_near))
    # Assume as many entries, plus one for sampling error, uniform below the threshold: η²/3 each.
    undetected_energy = (near_threshold_count + 1) * threshold**2 / 3
    undetected_fraction = undetected_energy / (criterion.measurement_count * fit.noise**2)
    if not criterion.is_tall:
        if (
            error > PARAMETERS.max_error
            or near_threshold_count >= PARAMETERS.max_near_threshold_fraction * size
        ):
            return SearchStatus.REJECTED
        if error >= PARAMETERS.small_error and (
            undetected_fraction >= PARAMETERS.max_undetected_fraction or has_conflict()
        ):
            return SearchStatus.REJECTED
    if undetected_fraction < PARAMETERS.max_conclusive_undetected_fraction:
        return SearchStatus.CONCLUSIVE
    return SearchStatus.PLAUSIBLE
