"""Eq. 7 in float64, with a Cholesky factor that is updated from one support to the next."""

from collections.abc import Callable

import numpy as np

from cimcs.linalg.arrays import Indices, Mask, Matrix, Vector, are_bitwise_equal, find_true_indices
from cimcs.linalg.cholesky import CholeskyFactor
from cimcs.linalg.nonnegative import fit_nonnegative
from cimcs.linalg.products import compute_row_products

_COLUMNS_PER_BATCH = 128


class SupportFit:
    """Least squares of `y`, shape (M,), on subsets of `size` unit columns.

    `get_columns(indices)` returns those columns as rows, shape (indices.size, M).
    """

    def __init__(self, get_columns: Callable[[Indices], Matrix], size: int, y: Vector) -> None:
        self._get_columns = get_columns
        self._y = y
        self._factor = CholeskyFactor(size, min(size, y.size))
        # The members' columns, as rows. Their order is arbitrary, so a removal moves few of them.
        self._cached_columns = np.empty((0, y.size))
        self._cached_indices = np.zeros(0, np.intp)
        self._projections = np.zeros(size)
        self._last_fit = np.zeros(size)
        self._cached_x = np.zeros(size)
        self._cached_residual = y
        self._fitted_support = np.zeros(size, np.bool_)
        self._fitted_x = self._cached_x

    def fit(self, support: Mask, nonnegative: bool) -> Vector:
        """Return the fit, shape (size,). It is 0 outside `support` and on dependent columns."""
        if not nonnegative:
            return self._fit_signed(support)
        x = fit_nonnegative(self._fit_signed, self._compute_correlations, support, self._last_fit)
        self._last_fit = x.copy()
        return x

    def compute_residual(self, x: Vector) -> Vector:
        """Return y − A x. The last result is cached, so the caller must not modify it."""
        if are_bitwise_equal(x, self._cached_x):
            return self._cached_residual
        columns = self._cached_columns[: self._cached_indices.size]
        residual: Vector = self._y - x[self._cached_indices] @ columns
        uncached_indices = find_true_indices((x != 0) & ~self._factor.is_member)
        for start in range(0, uncached_indices.size, _COLUMNS_PER_BATCH):
            block = uncached_indices[start : start + _COLUMNS_PER_BATCH]
            residual -= x[block] @ self._get_columns(block)
        self._cached_x = x.copy()
        self._cached_residual = residual
        return residual

    def _compute_correlations(self, x: Vector, indices: Indices) -> Vector:
        return self._get_columns(indices) @ self.compute_residual(x)

    def _fit_signed(self, support: Mask) -> Vector:
        if not are_bitwise_equal(support, self._fitted_support):
            self._fitted_x = self._solve_normal_equations(support)
            self._fitted_support = support.copy()
        return self._fitted_x.copy()

    def _solve_normal_equations(self, support: Mask) -> Vector:
        if self._cached_indices.size:
            self._remove_outside_support(support)
        for indices in self._factor.iterate_new_blocks(support):
            self._add_columns(indices)
        x = np.zeros(support.size)
        members = self._factor.members
        x[members] = self._factor.solve(self._projections[members])
        # Iterative refinement on the exact residual restores the lost precision.
        if not self._factor.is_well_conditioned():
            gradient = np.zeros_like(x)
            columns = self._cached_columns[: self._cached_indices.size]
            for _ in range(2):
                gradient[self._cached_indices] = columns @ self.compute_residual(x)
                x[members] += self._factor.solve(gradient[members])
        return x

    def _add_columns(self, indices: Indices) -> None:
        count = self._cached_indices.size
        columns = self._get_columns(indices)
        factor = self._factor
        if len(self._cached_columns) < factor.capacity:
            resized = np.empty((factor.capacity, self._y.size))
            resized[:count] = self._cached_columns[:count]
            self._cached_columns = resized
        cross = np.empty((indices.size, 0))
        if count:
            cache_rows = np.empty(self._projections.size, np.intp)
            cache_rows[self._cached_indices] = np.arange(count)
            products = compute_row_products(columns, self._cached_columns[:count])
            cross = products.take(cache_rows[factor.members], axis=1)
        is_added = factor.append_columns(indices, cross, columns @ columns.T)
        if np.count_nonzero(is_added) < indices.size:
            indices = indices[is_added]
            columns = columns[is_added]
        self._cached_columns[count : count + indices.size] = columns
        self._cached_indices = np.concatenate([self._cached_indices, indices])
        self._projections[indices] = columns @ self._y

    def _remove_outside_support(self, support: Mask) -> None:
        self._factor.remove_outside_support(support)
        count = self._factor.members.size
        is_retained = self._factor.is_member[self._cached_indices]
        vacated_rows = find_true_indices(~is_retained[:count])
        moved_rows = count + find_true_indices(is_retained[count:])
        self._cached_columns[vacated_rows] = self._cached_columns[moved_rows]
        self._cached_indices[vacated_rows] = self._cached_indices[moved_rows]
        self._cached_indices = self._cached_indices[:count]
