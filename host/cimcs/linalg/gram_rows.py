"""Cache of the rows of G = AᵀA. Each entry is computed once, when its row is first requested."""

import numpy as np

from cimcs.linalg.aligned_memory import allocate_aligned
from cimcs.linalg.arrays import Float32Array, Indices, Matrix, Vector
from cimcs.linalg.quantised_matrix import QuantisedMatrix
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros

_ROWS_PER_BATCH = 256


class GramRows:
    """Holds up to `max_row_count` float32 rows. Call `ensure_rows` before reading a row."""

    def __init__(self, quantised: QuantisedMatrix, max_row_count: int) -> None:
        self._quantised = quantised
        size = quantised.norms.size
        self._rows = allocate_aligned((max_row_count, size), np.float32)
        self._cached_indices = np.zeros(0, np.intp)
        self._row_positions = np.full(size, -1)

    def ensure_rows(self, indices: Indices, correlations: Vector, prefetch_count: int) -> bool:
        """Compute the rows `indices` that are not cached. Return False if they do not fit.

        On a cache miss, also compute up to `prefetch_count` other rows: those with the largest
        |`correlations`|, a vector of shape (N,).
        """
        missing = indices[self._row_positions[indices] < 0]
        if missing.size == 0:
            return True
        free_row_count = len(self._rows) - self._cached_indices.size - missing.size
        if free_row_count < 0:
            return False
        if prefetch_count := min(prefetch_count, free_row_count):
            priority = np.where(self._row_positions < 0, np.abs(correlations), -1)
            priority[missing] = -1
            prefetched = np.argpartition(-priority, prefetch_count - 1)[:prefetch_count]
            missing = np.concatenate([missing, prefetched])
        for start in range(0, missing.size, _ROWS_PER_BATCH):
            self._compute_rows(missing[start : start + _ROWS_PER_BATCH])
        return True

    def get_rows(self, indices: Indices) -> Float32Array:
        """Return a copy of G[indices], shape (indices.size, N)."""
        return self._rows.take(self._row_positions[indices], axis=0)

    def get_block(self, rows: Indices, columns: Indices) -> Matrix:
        """Return G[rows][:, columns] in float64."""
        return _gather_block(self._rows, self._row_positions[rows], columns)

    def multiply_sparse(self, indices: Indices, values: Vector) -> Vector:
        """Return G x, shape (N,), where x[indices] = values and x is 0 elsewhere."""
        return _combine_rows(self._rows, self._row_positions[indices], values)

    def _compute_rows(self, new_indices: Indices) -> None:
        self._row_positions[new_indices] = self._cached_indices.size + np.arange(new_indices.size)
        uncached_indices = np.concatenate([new_indices, np.flatnonzero(self._row_positions < 0)])
        products = self._quantised.compute_gram_block(new_indices, uncached_indices)
        _fill_rows(self._rows, self._cached_indices, uncached_indices, products)
        self._cached_indices = np.concatenate([self._cached_indices, new_indices])


@kernel
def _fill_rows(
    rows: Float32Array, cached_indices: Indices, uncached_indices: Indices, products: Float32Array
) -> None:
    """Append rows. By symmetry, their entries at `cached_indices` come from the cached rows."""
    for k in range(len(products)):
        row = rows[cached_indices.size + k]
        column = np.uint64(uncached_indices[k])
        for j in range(cached_indices.size):
            row[np.uint64(cached_indices[j])] = rows[j, column]
        for j in range(uncached_indices.size):
            row[np.uint64(uncached_indices[j])] = products[k, j]


@kernel
def _gather_block(rows: Float32Array, positions: Indices, columns: Indices) -> Matrix:
    block = allocate_zeros((positions.size, columns.size), np.float64)
    for i in range(positions.size):
        row = rows[positions[i]]
        for j in range(columns.size):
            block[i, j] = row[np.uint64(columns[j])]
    return block


@kernel
def _combine_rows(rows: Float32Array, positions: Indices, values: Vector) -> Vector:
    """Return values @ rows[positions] without a copy, summing four rows at a time in float32."""
    max_magnitude = 0.0
    for value in values:
        max_magnitude = max(max_magnitude, abs(value))
    total = allocate_zeros(rows.shape[1], np.float32)
    padded = allocate_zeros(values.size + 3, np.intp)
    weights = allocate_zeros(values.size + 3, np.float32)
    for k in range(values.size):
        padded[k] = positions[k]
        weights[k] = values[k] / max_magnitude
    for k in range(0, values.size, 4):
        a, b, c, d = rows[padded[k]], rows[padded[k + 1]], rows[padded[k + 2]], rows[padded[k + 3]]
        wa, wb, wc, wd = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for i in range(total.size):
            total[i] += wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]
    combination = allocate_zeros(total.size, np.float64)
    for i in range(total.size):
        combination[i] = max_magnitude * total[i]
    return combination
