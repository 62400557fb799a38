"""`Columns` and `Problem` for a real dense matrix."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.aligned_memory import allocate_aligned
from cimcs.linalg.arrays import Float32Array, Indices, Mask, Matrix, Vector, compute_norm
from cimcs.linalg.iterative_fit import COARSE_TOLERANCE, FINAL_TOLERANCE, IterativeFit
from cimcs.linalg.quantised_matrix import QuantisedMatrix
from cimcs.linalg.support_fit import SupportFit
from cimcs.problems.base import Kind, LinearMap
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros
from cimcs.utils.validation import MIN_NORM, check_norm_range, require_finite
from cimcs_protocol.words import find_min_max

# On a smaller support, a Cholesky factor is as fast as conjugate gradients.
_MIN_ITERATIVE_SUPPORT_SIZE = 96


class DenseColumns:
    """An (M, N) matrix with unit columns: float64 for fits, and int16 for other products.

    The int16 copy only guides a choice of support, or multiplies an exact residual or correction.
    A coupling's error is typically 1e-5, and at most twice a column's, so coupling words wider than
    16 bits would gain nothing.
    """

    kind: Kind = "dense"

    def __init__(self, A: NDArray[Any], drop_negligible: bool = False) -> None:
        """A non-zero column of norm below MIN_NORM is an error, unless `drop_negligible` is set."""
        self.A = A
        self.quantised = QuantisedMatrix(A)
        self.row_count, self.size = A.shape
        self.relative_error = self.quantised.relative_error
        norms = self.quantised.norms
        min_norm, max_norm = find_min_max(norms)
        if not math.isfinite(max_norm):
            require_finite("A", A)
        is_nonzero = norms >= MIN_NORM
        if min_norm < MIN_NORM and not drop_negligible:
            is_nonzero[~is_nonzero] = A[:, ~is_nonzero].any(axis=0)
        check_norm_range("A", norms, is_nonzero)
        self.inverse_norms = np.divide(1, norms, out=np.zeros(self.size), where=is_nonzero)

    def get_columns(self, indices: Indices) -> Matrix:
        out = allocate_aligned((indices.size, self.row_count), np.float64)
        return self.gather_columns(indices, out)

    def gather_columns(self, indices: Indices, out: Matrix) -> Matrix:
        """Write the unit columns `indices` into the first rows of `out`, and return `out`."""
        _gather_scaled_columns(self.A, indices, self.inverse_norms, out)
        return out

    def select_columns(self, indices: Indices | None) -> LinearMap:
        if indices is None:
            return LinearMap(self.matvec, self.correlate)
        rows = self.get_columns(indices)
        return LinearMap(rows.T.dot, rows.dot)

    def compute_couplings(self, columns: Indices, rows: Indices | None) -> Float32Array:
        rows = np.arange(self.size) if rows is None else rows
        return self.quantised.compute_gram_block(columns, rows)

    def correlate(self, vectors: Matrix) -> Matrix:
        correlations: Matrix = vectors @ self.A * self.inverse_norms
        return correlations

    def matvec(self, x: Vector) -> Vector:
        """Return A x for unit columns, shape (M,), in float64 and without copying A."""
        indices = np.flatnonzero(x)
        return _multiply_columns(self.A, indices, x[indices] * self.inverse_norms[indices])

    def compute_residual_and_correlations(self, x: Vector, target: Vector) -> tuple[Vector, Vector]:
        return self.quantised.compute_residual_and_correlations(x, target)

    def select_negative_gram(self, indices: Indices) -> Callable[[Vector], Vector]:
        zeros = np.zeros(self.row_count)
        return lambda x: self.quantised.compute_residual_and_correlations(x, zeros, indices)[1]

    def create_problem(self, y: Vector) -> "DenseProblem":
        return DenseProblem(self, y)


class DenseProblem:
    """A `MatrixProblem` that fits by Cholesky, or iteratively from an initial guess."""

    def __init__(self, columns: DenseColumns, y: Vector) -> None:
        self._columns = columns
        self._y = y
        self._cholesky_fit = SupportFit(columns.get_columns, columns.size, y)
        self._iterative_fit: IterativeFit | None = None
        self._has_coarse_fits = False
        # The fits return the same residual array while x is constant, so Aᵀz is computed once.
        self._correlated_residual: Vector | None = None
        self._correlations = np.empty(0)
        self.size = columns.size
        self.equation_count = y.size
        self.compute_couplings = columns.compute_couplings

    def set_initial_guess(self, x: Vector, component_count: int) -> None:
        if np.count_nonzero(x) >= _MIN_ITERATIVE_SUPPORT_SIZE:
            columns = self._columns
            self._has_coarse_fits = True
            self._iterative_fit = IterativeFit(
                columns.quantised, columns.gather_columns, self._y, x, component_count
            )

    def compute_field(self, x: Vector) -> Vector:
        # The residual is exact, so the quantisation error is relative to its norm, however small.
        residual = self._compute_residual(x)
        if residual is not self._correlated_residual:
            zeros = np.zeros(self.size)
            _, self._correlations = self._columns.compute_residual_and_correlations(zeros, residual)
            self._correlated_residual = residual
        return x + self._correlations

    def fit(self, support: Mask, nonnegative: bool) -> Vector:
        return self._fit_to_tolerance(support, nonnegative, COARSE_TOLERANCE)

    def refine_fit(self, x: Vector, nonnegative: bool) -> Vector:
        if not self._has_coarse_fits:
            return x
        return self._fit_to_tolerance(x != 0, nonnegative, FINAL_TOLERANCE)

    def _fit_to_tolerance(self, support: Mask, nonnegative: bool, tolerance: float) -> Vector:
        iterative = self._iterative_fit
        is_fitted = iterative and iterative.fit(support, tolerance)
        if iterative and is_fitted and not (nonnegative and iterative.x.min() < 0):
            return iterative.x.copy()
        self._iterative_fit = None
        return self._cholesky_fit.fit(support, nonnegative)

    def compute_residual_norm(self, x: Vector) -> float:
        return compute_norm(self._compute_residual(x))

    def _compute_residual(self, x: Vector) -> Vector:
        residual = self._iterative_fit.compute_residual(x) if self._iterative_fit else None
        return self._cholesky_fit.compute_residual(x) if residual is None else residual


@kernel
def _gather_scaled_columns(A: NDArray[Any], indices: Indices, scales: Vector, out: Matrix) -> None:
    """Process eight rows of A at a time, so that each write fills a cache line."""
    tail_start = len(A) - len(A) % 8
    for start in range(0, tail_start, 8):
        for k in range(indices.size):
            column = np.uint64(indices[k])
            scale = scales[column]
            for offset in range(8):
                out[k, np.uint64(start + offset)] = A[np.uint64(start + offset), column] * scale
    for m in range(tail_start, len(A)):
        for k in range(indices.size):
            out[k, m] = A[m, indices[k]] * scales[indices[k]]


@kernel
def _multiply_columns(A: NDArray[Any], indices: Indices, values: Vector) -> Vector:
    product = allocate_zeros(len(A), np.float64)
    for m in range(len(A)):
        total = 0.0
        for k in range(indices.size):
            total += A[m, np.uint64(indices[k])] * values[k]
        product[m] = total
    return product
