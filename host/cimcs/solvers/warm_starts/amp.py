"""Approximate message passing (AMP) for nearly independent columns: one pass over A a step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cimcs.linalg.arrays import Vector
from cimcs.problems.base import Columns
from cimcs.solvers.warm_starts.prior import Prior
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros


@dataclass(frozen=True, kw_only=True)
class AmpParameters:
    """Each group names the arguments of `benchmarks/run.py` that measure its values together.

    A variance is that of the noise in the fields, for y of unit RMS. The power ratio is ‖Aᵀz‖² over
    its expectation for independent columns; above 1, a few directions dominate the residual z.
    """

    # Termination (default solver for time; solver-accuracy recovery).
    max_iterations: int = 150
    max_stalled_iterations: int = 3  # when undamped
    min_progress_ratio: float = 0.99  # an iteration is stalled above this times the lowest variance
    min_variance: float = 1e-11
    rounding_margin: float = 3  # stop at this field deviation, in rounding errors of a product
    # An alternation costs several iterations, so they continue until it has little to change.
    max_final_variance: float = 1e-3
    max_final_support_errors: float = 0.2  # expected count
    # In field deviations. Smaller estimates are zeroed, so that products skip their columns.
    negligible_value: float = 0.07

    # Divergence (solver-accuracy recovery and kinds, on correlated and 0/1 columns).
    max_variance_growth: float = 4  # over the lowest variance
    max_power_ratio: float = 2.2
    max_endpoint_power_ratio: float = 1.45  # at the first iteration, and at a stalled last one
    # Below this variance, anneals complete the recovery even if the iteration diverges.
    sufficient_variance: float = 1e-4

    # Damping: the weight of the new iterate (default solver). A sparse matrix has a few rows of
    # large norm, on which undamped iterations overshoot.
    non_dense_damping: float = 0.8
    damping_power_ratio: float = 1.15  # above it, the damping decays
    damping_decay: float = 0.75  # per iteration
    min_damping: float = 0.55

    # At a fixed point, the Onsager coefficient is the fraction of the variance that is not
    # measurement noise (solver-verdict).
    stall_onsager_threshold: float = 0.83


PARAMETERS = AmpParameters()


class AmpEstimate(NamedTuple):
    """The outcome of a run that has not diverged."""

    x: Vector  # shape (N,), zero outside the likely support
    is_stalled: bool  # True if the residual is mostly estimation error, not noise


def run_amp(columns: Columns, y: Vector, prior: Prior) -> AmpEstimate | None:
    """Return the estimate for `y`, of shape (M,) and unit RMS, or None if AMP diverges."""
    x, damped_x, correlations = np.zeros((3, columns.size))
    residual = np.zeros(y.size)
    onsager_coefficient = 0.0
    lowest_variance = np.inf
    stalled_iteration_count = 0
    damping = 1.0 if columns.kind == "dense" else PARAMETERS.non_dense_damping
    rounding_variance = (PARAMETERS.rounding_margin * columns.relative_error) ** 2
    for iteration in range(PARAMETERS.max_iterations):
        # The Onsager term cancels the feedback of each entry's estimate into its own field.
        update = columns.compute_residual_and_correlations(x, y + onsager_coefficient * residual)
        fields, energy, correlation_power = _apply_damping(
            residual, correlations, damped_x, *update, x, damping if iteration else 1.0
        )
        variance = max(energy / y.size, PARAMETERS.min_variance)
        power_ratio = correlation_power / (variance * (y.size + x.size))
        max_power_ratio = (
            PARAMETERS.max_power_ratio if iteration else PARAMETERS.max_endpoint_power_ratio
        )
        max_variance = PARAMETERS.max_variance_growth * lowest_variance
        is_stable = variance <= max_variance and power_ratio <= max_power_ratio
        if not is_stable:
            break
        if (
            power_ratio > PARAMETERS.damping_power_ratio
            and variance > PARAMETERS.sufficient_variance
        ):
            damping = max(PARAMETERS.damping_decay * damping, PARAMETERS.min_damping)
        lacks_progress = variance > PARAMETERS.min_progress_ratio * lowest_variance
        stalled_iteration_count = stalled_iteration_count + 1 if lacks_progress else 0
        lowest_variance = min(lowest_variance, variance)
        x, slope = prior.denoise_fields(fields, variance)
        _zero_small_values(x, PARAMETERS.negligible_value * variance**0.5)
        onsager_coefficient = slope * x.size / y.size
        if variance < rounding_variance or is_support_determined(prior, variance):
            break
        if stalled_iteration_count >= PARAMETERS.max_stalled_iterations / damping:
            is_stable = power_ratio < PARAMETERS.max_endpoint_power_ratio
            break
    is_incomplete = lowest_variance > PARAMETERS.sufficient_variance
    if not is_stable and is_incomplete:
        return None
    is_stalled = onsager_coefficient > PARAMETERS.stall_onsager_threshold and is_incomplete
    return AmpEstimate(x * prior.get_likely_support(), is_stalled)


def is_support_determined(prior: Prior, variance: float) -> bool:
    """Return whether message passing can stop at this field `variance`, for y of unit RMS."""
    return (
        variance < PARAMETERS.max_final_variance
        and prior.estimate_support_errors() < PARAMETERS.max_final_support_errors
    )


@kernel
def _apply_damping(
    residual: Vector,
    correlations: Vector,
    damped_x: Vector,
    new_residual: Vector,
    new_correlations: Vector,
    x: Vector,
    weight: float,
) -> tuple[Vector, float, float]:
    """Move the first three arrays towards the next three. Return the fields, ‖z‖² and ‖Aᵀz‖²."""
    fields = allocate_zeros(x.size, np.float64)
    energy = 0.0
    correlation_power = 0.0
    for m in range(residual.size):
        residual[m] += weight * (new_residual[m] - residual[m])
        energy += residual[m] ** 2
    for j in range(x.size):
        correlations[j] += weight * (new_correlations[j] - correlations[j])
        damped_x[j] += weight * (x[j] - damped_x[j])
        correlation = correlations[j]
        field = damped_x[j] + correlation
        correlation_power += correlation**2
        fields[j] = field
    return fields, energy, correlation_power


@kernel
def _zero_small_values(x: Vector, threshold: float) -> None:
    for j in range(x.size):
        x[j] = x[j] if abs(x[j]) > threshold else 0.0
