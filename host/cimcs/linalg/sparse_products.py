"""Products with selected columns of a CSC matrix A. Unlike SciPy's, they copy no columns.

`data`, `row_indices` and `column_starts` are SciPy's `data`, `indices` and `indptr`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.arrays import Indices, Vector
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros


@kernel
def multiply_columns(
    data: Vector,
    row_indices: NDArray[Any],
    column_starts: NDArray[Any],
    columns: Indices,
    row_count: int,
    x: Vector,
) -> Vector:
    """Return A[:, columns] x, shape (row_count,). The zeros of `x` are skipped."""
    product = allocate_zeros(row_count, np.float64)
    for k in np.flatnonzero(x):
        value = x[k]
        j = columns[k]
        for position in range(np.uint64(column_starts[j]), np.uint64(column_starts[j + 1])):
            product[row_indices[position]] += value * data[position]
    return product


@kernel
def correlate_columns(
    data: Vector,
    row_indices: NDArray[Any],
    column_starts: NDArray[Any],
    columns: Indices,
    z: Vector,
) -> Vector:
    """Return A[:, columns]ᵀ z, shape (columns.size,)."""
    correlations = allocate_zeros(columns.size, np.float64)
    for k in range(columns.size):
        total = 0.0
        j = columns[k]
        for position in range(np.uint64(column_starts[j]), np.uint64(column_starts[j + 1])):
            total += data[position] * z[row_indices[position]]
        correlations[k] = total
    return correlations
