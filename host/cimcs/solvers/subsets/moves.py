"""The kernels of `Subset`: apply one move to its tables, or find the best move.

For k members S and N columns, the tables are: `regressions`, G_SS⁻¹ G_S·, shape (k, N); `inverse`,
G_SS⁻¹; `values`, the members' fit; `correlations`, Aᵀ times the residual; and `pivots`, each
column's squared distance from the members' span, or −1 for a member. `count` is k.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.arrays import Indices, Vector
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros

Array = NDArray[Any]  # real or complex, with one element per entry


@kernel
def add_column(
    regressions: Array,
    inverse: Array,
    values: Array,
    correlations: Array,
    pivots: Vector,
    members: Indices,
    count: int,
    gram_row: Array,
    column: int,
) -> float:
    """Add `column` by a bordered update of the inverse, and return the decrease in RSS."""
    pivot = pivots[column]
    correlation = correlations[column]
    new_row = regressions[count]
    for j in range(new_row.size):
        new_row[j] = gram_row[j] / pivot
    for i in range(count):
        weight = new_row.dtype.type(gram_row[members[i]] / pivot)
        row = regressions[i]
        for j in range(new_row.size):
            new_row[j] -= weight * row[j]
        inverse[i, count] = -row[column] / pivot
        inverse[count, i] = inverse[i, count].conjugate()
    for i in range(count):
        weight = regressions[i, column]
        row = regressions[i]
        for j in range(new_row.size):
            row[j] -= weight * new_row[j]
        for j in range(count):
            inverse[i, j] -= weight * inverse[count, j]
        values[i] -= weight * correlation / pivot
    for j in range(new_row.size):
        correlations[j] -= new_row[j].conjugate() * correlation
        pivots[j] -= (new_row[j] * new_row[j].conjugate()).real * pivot
    inverse[count, count] = 1 / pivot
    values[count] = correlation / pivot
    members[count] = column
    pivots[column] = -1  # Rounding error must not allow a member to be added again.
    return float(abs(correlation) ** 2 / pivot)


@kernel
def remove_member(
    regressions: Array,
    inverse: Array,
    values: Array,
    correlations: Array,
    pivots: Vector,
    members: Indices,
    count: int,
    position: int,
) -> float:
    """Remove `members[position]`, move the last member there, and return the increase in RSS."""
    pivot = 1 / inverse[position, position].real
    value = values[position]
    # Without the copies, possible aliasing prevents vectorisation of the loops.
    removed_row = regressions[position].copy()
    removed_inverse_row = inverse[position, :count].copy()
    for i in range(count):
        if i != position:
            weight = inverse[i, position] * pivot
            row = regressions[i]
            cast_weight = removed_row.dtype.type(weight)
            for j in range(removed_row.size):
                row[j] -= cast_weight * removed_row[j]
            for j in range(count):
                inverse[i, j] -= weight * removed_inverse_row[j]
            values[i] -= weight * value
    last = count - 1
    for j in range(removed_row.size):
        correlations[j] += removed_row[j].conjugate() * value * pivot
        pivots[j] += (removed_row[j] * removed_row[j].conjugate()).real * pivot
    for j in range(removed_row.size):
        regressions[position, j] = regressions[last, j]
    for j in range(count):
        inverse[position, j] = inverse[last, j]
    for i in range(count):
        inverse[i, position] = inverse[i, last]
    pivots[members[position]] = pivot
    values[position], members[position] = values[last], members[last]
    return float(abs(value) ** 2 * pivot)


@kernel
def find_best_exchange(
    regressions: Array,
    inverse: Array,
    values: Array,
    correlations: Array,
    pivots: Vector,
    members: Indices,
    count: int,
    min_pivot: float,
    nonnegative: bool,
) -> tuple[int, int, float]:
    """Return the position to remove, the column to add, and the decrease in RSS."""
    position, column, max_gain = 0, 0, -np.inf
    gains = allocate_zeros(pivots.size, np.float64)
    for i in range(count):
        pivot = 1 / inverse[i, i].real
        row = regressions[i]
        loss = abs(values[i]) ** 2 * pivot
        removed_correlation = values[i] * pivot
        improvement_count = 0
        for j in range(row.size):
            correlation = correlations[j] + row[j].conjugate() * removed_correlation
            new_pivot = pivots[j] + (row[j] * row[j].conjugate()).real * pivot
            is_allowed = (new_pivot > min_pivot) & (pivots[j] > -0.5)
            is_allowed &= (correlation.real > 0) | (not nonnegative)
            gain = (correlation * correlation.conjugate()).real / new_pivot - loss
            gains[j] = gain if is_allowed else -np.inf
            improvement_count += gains[j] > max_gain
        for j in range(row.size if improvement_count else 0):
            if gains[j] > max_gain:
                position, column, max_gain = i, j, gains[j]
    return position, column, max_gain


@kernel
def compute_gains(
    correlations: Array, pivots: Vector, min_pivot: float, nonnegative: bool
) -> Vector:
    """Return the decrease in RSS from adding each column, or −1 if it cannot be added."""
    gains = allocate_zeros(pivots.size, np.float64)
    for j in range(pivots.size):
        is_allowed = (pivots[j] > min_pivot) & ((correlations[j].real > 0) | (not nonnegative))
        gains[j] = abs(correlations[j]) ** 2 / pivots[j] if is_allowed else -1
    return gains


@kernel
def find_best_removal(inverse: Array, values: Array, count: int) -> tuple[int, float]:
    """Return the position whose removal increases the RSS least, and that increase."""
    position, min_loss = 0, np.inf
    for i in range(count):
        loss = abs(values[i]) ** 2 / inverse[i, i].real
        if loss < min_loss:
            position, min_loss = i, loss
    return position, min_loss
