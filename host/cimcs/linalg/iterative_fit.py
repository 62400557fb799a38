"""Eq. 7 by conjugate gradients, which is faster than Cholesky on many well-conditioned columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cimcs.linalg.aligned_memory import allocate_aligned
from cimcs.linalg.arrays import (
    Indices,
    Mask,
    Matrix,
    Vector,
    are_bitwise_equal,
    compute_moduli,
    compute_norm,
    find_true_indices,
)
from cimcs.linalg.conjugate_gradients import solve_conjugate_gradients
from cimcs.linalg.quantised_matrix import QuantisedMatrix
from cimcs.linalg.random_vectors import generate_random_vector

_SPARE_COLUMNS = 16
# Above this ratio of support size to row count, even independent columns are ill-conditioned.
_MAX_COLUMNS_PER_ROW = 0.7
_MAX_REFINEMENT_ROUNDS = 10
# Bounds on ‖Aᵀz‖ / ‖z‖ for the residual z: during support selection, and for the final result.
COARSE_TOLERANCE = 1e-3
FINAL_TOLERANCE = 1e-10
# One round on the quantised matrix reduces the gradient by at most this factor.
_QUANTISED_ROUND_TOLERANCE = 2e-4
_MAX_QUANTISED_ROUND_STEPS = 50


class Refinement(NamedTuple):
    x: Vector
    residual: Vector | None  # None if the iteration did not converge


def refine_least_squares(
    compute_exact_residual: Callable[[Vector], tuple[Vector, Vector]],
    apply_negative_gram: Callable[[Vector], Vector],
    y: Vector,
    x: Vector,
    tolerance: float,
    min_round_tolerance: float,
    max_round_steps: int,
) -> Refinement:
    """Minimise ‖y − A x‖ by iterative refinement from `x`, until ‖Aᵀz‖ ≤ `tolerance` × ‖z‖.

    `compute_exact_residual(x)` returns z = y − A x and Aᵀz. `apply_negative_gram(v)` returns
    −AᵀA v, and may be approximate. Each round runs up to `max_round_steps` steps of conjugate
    gradients, to a relative tolerance no smaller than `min_round_tolerance`.
    """
    for _ in range(_MAX_REFINEMENT_ROUNDS):
        residual, gradient = compute_exact_residual(x)
        gradient_norm = compute_norm(gradient)
        max_gradient_norm = 1e-15 * compute_norm(y) + tolerance * compute_norm(residual)
        if gradient_norm <= max_gradient_norm:
            return Refinement(x, residual)
        round_tolerance = max(min_round_tolerance, 0.5 * max_gradient_norm / gradient_norm)
        step, has_converged = solve_conjugate_gradients(
            apply_negative_gram, gradient, round_tolerance, max_round_steps
        )
        x = x + step
        if not has_converged:
            break
    return Refinement(x, None)


class IterativeFit:
    """Least squares of `y`, shape (M,), on supports of a dense matrix.

    `gather_columns(indices, out)` writes those float64 unit columns into the rows of `out`.
    """

    def __init__(
        self,
        quantised: QuantisedMatrix,
        gather_columns: Callable[[Indices, Matrix], object],
        y: Vector,
        initial_x: Vector,
        component_count: int,
    ) -> None:
        self._quantised = quantised
        self._gather_columns = gather_columns
        self._y = y
        self._component_count = component_count
        self._cached_indices: Indices = np.zeros(0, np.intp)
        self._cached_columns = np.zeros((0, y.size))
        self.x = initial_x
        self._tolerance = COARSE_TOLERANCE
        self._residual: Vector | None = None

    def fit(self, support: Mask, tolerance: float) -> bool:
        """Store the fit in `x`. Return False if the columns are parallel or ill-conditioned."""
        has_accurate_fit = self._residual is not None and tolerance >= self._tolerance
        if has_accurate_fit and are_bitwise_equal(support, self.x != 0):
            return True
        self._tolerance = tolerance
        max_support_size = _MAX_COLUMNS_PER_ROW * self._y.size
        if support.sum() > max_support_size or not self._cache_columns(find_true_indices(support)):
            return False
        is_active = support[self._cached_indices]
        columns = self._cached_columns[: self._cached_indices.size]
        indices = self._cached_indices[is_active]
        values = np.zeros(is_active.size)
        zeros = np.zeros(self._y.size)

        def compute_exact_residual(x: Vector) -> tuple[Vector, Vector]:
            values[is_active] = x
            residual = self._y - values @ columns
            return residual, (columns @ residual)[is_active]

        def apply_negative_gram(x: Vector) -> Vector:
            return self._quantised.compute_residual_and_correlations(x, zeros, indices)[1]

        solution, self._residual = refine_least_squares(
            compute_exact_residual,
            apply_negative_gram,
            self._y,
            self.x[indices],
            tolerance,
            _QUANTISED_ROUND_TOLERANCE,
            _MAX_QUANTISED_ROUND_STEPS,
        )
        self.x = np.zeros(support.size)
        self.x[indices] = solution
        return self._residual is not None

    def compute_residual(self, x: Vector) -> Vector | None:
        """Return y − A x, or None if x is non-zero on a column that is not cached."""
        if self._residual is not None and are_bitwise_equal(x, self.x):
            return self._residual
        values = x[self._cached_indices]
        if np.count_nonzero(values) < np.count_nonzero(x):
            return None
        return self._y - values @ self._cached_columns[: values.size]

    def _cache_columns(self, indices: Indices) -> bool:
        """Add the columns `indices` to the cache. Return False if two cached ones are parallel."""
        is_cached = np.zeros(self.x.size, np.bool_)
        is_cached[self._cached_indices] = True
        new_indices = indices[~is_cached[indices]]
        if new_indices.size == 0:
            return True
        if self._cached_indices.size + new_indices.size > len(self._cached_columns):
            capacity = indices.size + _SPARE_COLUMNS
            self._cached_columns = allocate_aligned((capacity, self._y.size), np.float64)
            self._cached_indices = indices[:0]
            new_indices = indices
        self._gather_columns(new_indices, self._cached_columns[self._cached_indices.size :])
        self._cached_indices = np.concatenate([self._cached_indices, new_indices])
        # Parallel unit columns have projections of equal modulus on a random vector.
        columns = self._cached_columns[: self._cached_indices.size]
        projections = columns @ generate_random_vector(self._y.size, 0)
        moduli = np.sort(compute_moduli(projections, self._component_count))
        return bool(np.diff(moduli).min(initial=1) > 1e-12)
