"""A fast start for noiseless data: coordinate descent on MCP, with a threshold that decays to zero.

Unlike message passing, it is not slowed by correlated or sparse columns.
"""

import math
from dataclasses import dataclass

import numpy as np

from cimcs.linalg.arrays import Vector, compute_norm, find_true_indices
from cimcs.problems.base import Columns
from cimcs.solvers.coordinate_descent import (
    CoordinateDescentParameters,
    create_coordinate_descent,
    select_largest_violators,
)


@dataclass(frozen=True, kw_only=True)
class DescentParameters:
    """`benchmarks/run.py default solver` measures these together, on correlated and sparse A.

    Thresholds are for y of unit RMS. A deviation is the standard deviation of the inactive fields.
    """

    mcp_slope: float = 1.5  # γ / (γ − 1), for γ = 3

    # The threshold of each round.
    threshold_decay: float = 0.3  # smallest ratio to the previous threshold
    min_threshold_deviations: float = 1.4
    dense_final_threshold: float = 3e-4  # below it, the fields are mostly quantisation error
    sparse_final_threshold: float = 1e-5

    # The work of each round. The number of entering columns is limited to the largest of three.
    relative_tolerance: float = 0.1  # fraction of the threshold
    max_passes: int = 30
    active_columns_per_entering_column: int = 2
    rows_per_entering_column: int = 20
    min_entering_limit: int = 4  # columns

    # Failure, on noisy data or past the recovery limit.
    stalled_threshold_ratio: float = 0.9  # a round is stalled if the threshold decays less
    max_stalled_rounds: int = 3
    max_support_fraction: float = 0.6  # of the rows

    # A low threshold also fits rounding error or noise, so only significant entries are returned.
    significance_deviations: float = 5
    # Once the significant fraction of the support has exceeded the first value, noise is detected
    # by a drop that exceeds the second value by more entries than the third.
    min_significant_fraction: float = 0.8
    max_significant_fraction_drop: float = 0.05
    max_random_drop_count: int = 15


PARAMETERS = DescentParameters()


def run_mcp_descent(columns: Columns, y: Vector, nonnegative: bool) -> Vector | None:
    """Return x, shape (N,), on its likely support, or None if the descent detects noise or stalls.

    `columns` must be dense or sparse. `y` has shape (M,) and unit RMS.
    """
    descent = create_coordinate_descent(columns)
    final_threshold = (
        PARAMETERS.dense_final_threshold
        if columns.kind == "dense"
        else PARAMETERS.sparse_final_threshold
    )
    x = np.zeros(columns.size)
    support_size = 0
    stalled_round_count = 0
    peak_fraction = 0.0
    residual, correlations = columns.compute_residual_and_correlations(x, y)
    threshold = max(PARAMETERS.threshold_decay * float(np.abs(correlations).max()), final_threshold)
    while stalled_round_count < PARAMETERS.max_stalled_rounds:
        round_parameters = CoordinateDescentParameters(
            thresholds=np.full(x.size, threshold),
            slope=PARAMETERS.mcp_slope,
            nonnegative=nonnegative,
            tolerance=PARAMETERS.relative_tolerance * threshold,
            max_passes=PARAMETERS.max_passes,
        )
        max_entering_count = max(
            support_size // PARAMETERS.active_columns_per_entering_column,
            y.size // PARAMETERS.rows_per_entering_column,
            PARAMETERS.min_entering_limit,
        )
        entering = select_largest_violators(x, correlations, round_parameters, max_entering_count)
        descent.run_passes(x, residual, correlations, entering, round_parameters)
        residual, correlations = columns.compute_residual_and_correlations(x, y)

        inactive_fields = correlations[find_true_indices(x == 0)]  # Five times as fast as a mask.
        support_size = x.size - inactive_fields.size
        if support_size > PARAMETERS.max_support_fraction * y.size:
            break
        field_rms = compute_norm(inactive_fields) / math.sqrt(max(inactive_fields.size, 1))
        deviation = field_rms / (1 - support_size / y.size)
        is_significant = np.abs(x) > PARAMETERS.significance_deviations * deviation
        if threshold == final_threshold:
            return np.where(is_significant, x, 0)

        significant_fraction = np.count_nonzero(is_significant) / max(support_size, 1)
        peak_fraction = max(peak_fraction, significant_fraction)
        drop = peak_fraction - significant_fraction - PARAMETERS.max_significant_fraction_drop
        if (
            peak_fraction > PARAMETERS.min_significant_fraction
            and drop * support_size > PARAMETERS.max_random_drop_count
        ):
            break
        next_threshold = max(
            min(PARAMETERS.min_threshold_deviations * deviation, threshold),
            PARAMETERS.threshold_decay * threshold,
        )
        stalled_round_count += next_threshold > PARAMETERS.stalled_threshold_ratio * threshold
        threshold = max(next_threshold, final_threshold)
    return None
