"""`Columns` for a SciPy sparse matrix, which stays sparse even with an intercept."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from cimcs.linalg.arrays import Float32Array, Indices, Mask, Matrix, Vector
from cimcs.linalg.sparse_products import correlate_columns, multiply_columns
from cimcs.problems.base import LinearMap
from cimcs.problems.layout import RealEmbedding
from cimcs.problems.matrix_free import (
    MatrixFreeColumns,
    apply_centring,
    compute_inverse_norms,
)
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros
from cimcs.utils.validation import check_norm_range, require_memory
from cimcs_protocol.errors import InputError


def as_array(A: Any) -> NDArray[Any]:
    return np.asarray(A.toarray())


def build_row_selector(indices: Indices, scales: Vector, row_count: int) -> Any:
    """Return the sparse S for which S @ A is the rows `indices` of A, times `scales`."""
    return scipy.sparse.csr_array(
        (scales, indices, np.arange(indices.size + 1)), shape=(indices.size, row_count)
    )


def premultiply(left: Any, A: Any) -> Any:
    """Return `left` @ A, for a sparse matrix `left`."""
    return left @ A


def as_columns(A: Any, embedding: RealEmbedding) -> tuple[MatrixFreeColumns, NDArray[Any]]:
    """Return the unit columns of an (M, N) sparse matrix, and its column means, shape (N,)."""
    row_count, size = A.shape
    real_entry_count = A.nnz * embedding.row_component_count * embedding.component_count
    require_memory(f"a matrix of {A.nnz:,} entries", 48 * real_entry_count)
    A = scipy.sparse.csc_array(A, dtype=np.result_type(A.dtype, np.float64))
    if not A.has_canonical_format:
        A = A.copy()
        A.sum_duplicates()
    if not np.isfinite(A.data).all():
        position = np.isfinite(A.data).argmin()
        index_text = f"{A.indices[position]}, {np.searchsorted(A.indptr, position, 'right') - 1}"
        raise InputError(f"A must be finite, but A[{index_text}] is {A.data[position]}")
    constant = embedding.get_intercept_column(row_count)
    means = constant @ A / (constant @ constant) if embedding.centred else np.zeros(size)
    norms, is_nonzero = _compute_centred_norms(A.data, A.indices, A.indptr, means, constant)
    check_norm_range("A", norms, is_nonzero)
    if embedding.row_component_count == 2:
        # The real 2 x 2 blocks for 1 and i. If x is real, only their first column is needed.
        one, i = np.array([[[1, 0], [0, 1]], [[0, -1], [1, 0]]])[:, :, : embedding.component_count]
        A = scipy.sparse.kron(A.real, one, "csc") + scipy.sparse.kron(A.imag, i, "csc")

    return SparseColumns(A, embedding, np.repeat(norms, embedding.component_count), means), means


class SparseColumns(MatrixFreeColumns):
    """Unit columns of a real CSC matrix, which is centred implicitly."""

    kind = "sparse"

    def __init__(
        self, A: Any, embedding: RealEmbedding, norms: Vector, means: NDArray[Any]
    ) -> None:
        self._A = A
        self._embedding = embedding
        # (data, row indices, column starts). Unsigned indices avoid numba's negative-index checks.
        self.csc_arrays = A.data, A.indices.view(f"u{A.indices.itemsize}"), A.indptr
        row_count = A.shape[0] // embedding.row_component_count
        inverse_norms = compute_inverse_norms(
            self._create_unscaled_map(None), norms, means, row_count, embedding
        )
        super().__init__(self._create_unscaled_map, A.shape[0], inverse_norms)
        # √(total weight) × the means of the unit columns: one row, or two if complex. Centring
        # subtracts the Gram matrix of these rows from AᵀA.
        self.scaled_means: Matrix = np.zeros((0, self.size))
        if embedding.centred:
            scale = np.linalg.norm(embedding.get_intercept_column(row_count))
            self.scaled_means = embedding.to_real_matrix(scale * means[None]) * inverse_norms

    def compute_couplings(self, columns: Indices, rows: Indices | None) -> Float32Array:
        selection = slice(None) if rows is None else rows
        # The product converts its right operand to CSR, so that is the small one.
        left = self._A if rows is None else self._A[:, rows]
        block = (left.T @ self._A[:, columns]).toarray(order="F").T
        block *= self.inverse_norms[columns, None] * self.inverse_norms[selection]
        block -= self.scaled_means[:, columns].T @ self.scaled_means[:, selection]
        return np.array(block, np.float32)

    def _create_unscaled_map(self, indices: Indices | None) -> LinearMap:
        row_count, size = self._A.shape
        arguments = *self.csc_arrays, np.arange(size) if indices is None else indices
        matvec = partial(multiply_columns, *arguments, row_count)
        rmatvec = partial(correlate_columns, *arguments)
        return apply_centring(LinearMap(matvec, rmatvec), self._embedding)


@kernel
def _compute_centred_norms(
    data: NDArray[Any],
    row_indices: NDArray[Any],
    column_starts: NDArray[Any],
    means: NDArray[Any],
    row_scales: Vector,
) -> tuple[Vector, Mask]:
    """Return each centred column's norm, and whether a stored entry differs from the mean."""
    norms = allocate_zeros(means.size, np.float64)
    differs = allocate_zeros(means.size, np.bool_)
    total_weight = (row_scales**2).sum()
    for j in range(means.size):
        squares = absolute_sum = 0.0
        unstored_weight = total_weight
        for position in range(np.uint64(column_starts[j]), np.uint64(column_starts[j + 1])):
            scale = row_scales[np.uint64(row_indices[position])]
            deviation = abs(data[position] - scale * means[j])
            unstored_weight -= scale**2
            squares = squares + deviation**2
            absolute_sum = absolute_sum + deviation
        # For a full column, `unstored_weight` is rounding error.
        if column_starts[j + 1] - column_starts[j] < row_scales.size:
            squares += max(unstored_weight, 0.0) * abs(means[j]) ** 2
        norms[j] = np.sqrt(squares)
        differs[j] = absolute_sum > 0
    return norms, differs
