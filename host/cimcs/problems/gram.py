"""A dense problem that fits on the machine, solved from the Gram rows computed as couplings."""

import numpy as np

from cimcs.linalg.arrays import Float32Array, Indices, Mask, Vector, compute_norm
from cimcs.linalg.cholesky import CholeskyFactor
from cimcs.linalg.conjugate_gradients import solve_conjugate_gradients
from cimcs.linalg.gram_rows import GramRows
from cimcs.linalg.nonnegative import fit_nonnegative
from cimcs.problems.base import Problem
from cimcs.problems.dense import DenseColumns

# The residual is updated on the quantised matrix, and recomputed in float64 once its estimated
# error exceeds this fraction of its norm.
_MAX_RELATIVE_DRIFT = 5e-3
_MIN_RELATIVE_RESIDUAL = 1e-15  # float64 rounding error, as a fraction of ‖y‖
_MAX_REFINEMENT_ROUNDS = 8
# Additional rows cost little in the same pass over A, and later fits usually need them.
_PREFETCH_ROW_COUNT = 20
# The cache holds half of G or this many entries, whichever is more.
_SMALL_GRAM_ENTRIES = 1 << 24
# A first support of this size is not factorised: the next anneal removes most of its columns.
_MIN_ITERATIVE_SUPPORT_SIZE = 500
_MAX_FIRST_FIT_STEPS = 60
_FIRST_FIT_TOLERANCE = 1e-4


class _NeedsExactError(Exception):
    """The Gram rows have insufficient precision or capacity for this step."""


class GramProblem:
    """Fits and fields from the quantised matrix, accurate to a small fraction of the residual.

    An ill-conditioned support or a full row cache causes a permanent fallback to `DenseProblem`.
    """

    def __init__(self, columns: DenseColumns, y: Vector) -> None:
        self.size = size = columns.size
        self.equation_count = y.size
        self._exact_problem = columns.create_problem(y)
        self._columns = columns
        self._y = y
        max_row_count = min(size, max(size // 2, _SMALL_GRAM_ENTRIES // size))
        self._gram: GramRows | None = GramRows(columns.quantised, max_row_count)
        self._factor = CholeskyFactor(size, min(size, y.size))
        # `_reference_x` is the last x at which the residual was computed exactly.
        self._x = self._reference_x = np.zeros(size)
        self._residual, self._correlations = columns.compute_residual_and_correlations(self._x, y)

    def compute_couplings(self, columns: Indices, rows: Indices | None) -> Float32Array:
        try:
            full_rows = self._ensure_gram_rows(columns).get_rows(columns)
        except _NeedsExactError:
            return self._fall_back_to_exact().compute_couplings(columns, rows)
        return full_rows if rows is None else full_rows.take(rows, axis=1)

    def compute_field(self, x: Vector) -> Vector:
        try:
            return x + self._update_residual(x)
        except _NeedsExactError:
            return self._fall_back_to_exact().compute_field(x)

    def compute_residual_norm(self, x: Vector) -> float:
        try:
            self._update_residual(x)
        except _NeedsExactError:
            return self._fall_back_to_exact().compute_residual_norm(x)
        return compute_norm(self._residual)

    def fit(self, support: Mask, nonnegative: bool) -> Vector:
        try:
            if nonnegative:
                return fit_nonnegative(
                    self._fit_signed,
                    lambda x, indices: self._update_residual(x)[indices],
                    support,
                    self._x,
                )
            return self._fit_signed(support)
        except _NeedsExactError:
            return self._fall_back_to_exact().fit(support, nonnegative)

    def set_initial_guess(self, x: Vector, component_count: int) -> None:
        """Ignore the guess: each fit starts from the previous one."""

    def refine_fit(self, x: Vector, nonnegative: bool) -> Vector:
        """Refine a fit to full float64 precision against `A` itself, and free G."""
        if self._gram is not None:
            self._exact_problem.set_initial_guess(x, 1)
        x = self._fall_back_to_exact().fit(x != 0, nonnegative)
        return self._exact_problem.refine_fit(x, nonnegative)

    def _fall_back_to_exact(self) -> Problem:
        self._gram = None
        self._factor = CholeskyFactor(0, 0)
        return self._exact_problem

    def _ensure_gram_rows(self, indices: Indices, prefetch_count: int = 0) -> GramRows:
        gram = self._gram
        if gram is None or not gram.ensure_rows(indices, self._correlations, prefetch_count):
            raise _NeedsExactError
        return gram

    def _fit_signed(self, support: Mask) -> Vector:
        indices = np.flatnonzero(support)
        factor = self._factor
        gram = self._ensure_gram_rows(indices, _PREFETCH_ROW_COUNT)
        is_large_first_fit = indices.size >= _MIN_ITERATIVE_SUPPORT_SIZE and not self._x.any()
        if is_large_first_fit and (x := self._fit_iteratively(indices)) is not None:
            return x
        factor.remove_outside_support(support)
        for new_indices in factor.iterate_new_blocks(support):
            cross = gram.get_block(new_indices, factor.members)
            factor.append_columns(new_indices, cross, gram.get_block(new_indices, new_indices))
        if not factor.is_well_conditioned():
            raise _NeedsExactError
        x = self._x * factor.is_member
        # A recomputed residual reveals the error of the last step, so another round follows it.
        for _ in range(_MAX_REFINEMENT_ROUNDS):
            step = factor.solve(self._update_residual(x)[factor.members])
            reference_x = self._reference_x
            x[factor.members] += step
            self._update_residual(x)
            if self._reference_x is reference_x:
                return x
        raise _NeedsExactError

    def _fit_iteratively(self, indices: Indices) -> Vector | None:
        x = np.zeros(self.size)
        x[indices], has_converged = solve_conjugate_gradients(
            self._columns.select_negative_gram(indices),
            self._correlations[indices],
            _FIRST_FIT_TOLERANCE,
            _MAX_FIRST_FIT_STEPS,
        )
        return x if has_converged else None

    def _update_residual(self, x: Vector) -> Vector:
        """Update the residual z = y − A x for a new `x`, and return Aᵀz."""
        step = x - self._x
        columns = self._columns
        changed_indices = np.flatnonzero(step)
        gram = self._ensure_gram_rows(changed_indices)
        if changed_indices.size == 0:
            return self._correlations
        self._x = x.copy()
        self._residual = columns.quantised.compute_residual(step, self._residual)
        drift = columns.relative_error * compute_norm(x - self._reference_x)
        norm = max(compute_norm(self._residual), _MIN_RELATIVE_RESIDUAL * compute_norm(self._y))
        if drift > _MAX_RELATIVE_DRIFT * norm:
            self._reference_x = self._x
            self._residual = self._y - columns.matvec(x)
            _, self._correlations = columns.compute_residual_and_correlations(0 * x, self._residual)
        else:
            change = gram.multiply_sparse(changed_indices, step[changed_indices])
            self._correlations = self._correlations - change
        return self._correlations
