"""The host's exchange stage: subset search, within work limits set by the problem's size."""

import math
from functools import cached_property

import numpy as np

from cimcs.linalg.arrays import Indices, Vector, compute_moduli, find_true_indices
from cimcs.solvers.context import Estimate, SolveContext
from cimcs.solvers.subsets.search import CostFunction, LocalSearch
from cimcs.solvers.subsets.subset import Subset

# Building a subset of k columns takes k²N multiplications, besides its k rows of G.
_BUILD_MAX_MULTIPLICATIONS = 2e9
_RESTART_MAX_MULTIPLICATIONS = 2e7
_FULL_GRAM_MAX_MULTIPLICATIONS = 2e10
_MAX_RESTARTS = 400
_MAX_TABLE_ELEMENTS = 1e7
# The quantised matrix is used from this size of A, and above this RSS as a fraction of ‖y‖².
_MIN_QUANTISED_ELEMENTS = 2e5
_MIN_QUANTISED_RELATIVE_RSS = 1e-3


class SubsetOptimiser:
    """Searches subsets of up to `max_size` entries. Vectors x have one element per pulse."""

    def __init__(self, context: SolveContext) -> None:
        self._context = context
        self._cached_subset: Subset | None = None  # It retains the rows of G that it has fetched.
        criterion = context.criterion
        size = context.columns.size
        size_limit = min(
            math.sqrt(_BUILD_MAX_MULTIPLICATIONS / size),
            _MAX_TABLE_ELEMENTS / max(size, context.columns.row_count / 16),
        )
        self.max_size = max(
            1, min(criterion.measurement_count, criterion.entry_count, int(size_limit))
        )

    def improve_support(
        self,
        x: Vector,
        cost_function: CostFunction,
        lookahead: int = 3,
        restart: bool = False,
        min_pivot: float = 0,
    ) -> Vector:
        """Return the fit of lowest cost that a local search from the support of `x` finds.

        `lookahead` is in entries. `min_pivot` is a column's minimum squared distance from the span
        of the others. A support larger than `max_size` is returned unchanged.
        """
        context = self._context
        members = find_true_indices(context.to_entry_mask(x))
        if members.size > self.max_size:
            return x
        subset = self._prepare_subset(self._can_use_quantised_matrix(x), min_pivot)
        search = LocalSearch(subset, cost_function, context.nonnegative, members)
        search.search_with_lookahead(lookahead)
        if restart or subset.is_collinear:
            restart_count = self._choose_restart_count(search.best_members.size) // 4
            search.run_restarts(restart_count, self._rng)
        return context.record_estimate(self._fit_members(search.best_members), "exchange").x

    def find_best_subset(self, start: Estimate, support_size: int, restart: bool) -> Vector:
        """Return a fit with `support_size` entries, from `start`'s largest values and fields."""
        context = self._context
        y_norm = math.sqrt(context.criterion.energy)
        priorities = compute_moduli(start.x, context.component_count)
        if start.support_size < support_size:
            fields = context.compute_field_strengths(context.real_problem.compute_field(start.x))
            is_usable = context.to_entry_mask(context.columns.inverse_norms)
            priorities = np.where(priorities > 0, np.inf, np.where(is_usable, fields, -np.inf))
        members = np.argsort(-priorities, kind="stable")[:support_size]
        is_solved = start.support_size == support_size and context.is_exact(start)
        if 0 < support_size <= self.max_size and not is_solved:

            def compute_cost(residual_norm: float, size: int) -> float:
                """A smaller support is accepted only if x ≥ 0 or the rank of A forces it."""
                return residual_norm if size == support_size else residual_norm + 1e3 * y_norm

            subset = self._prepare_subset(is_quantised=False)
            search = LocalSearch(subset, compute_cost, context.nonnegative, members)
            search.add_best_columns(support_size, is_total=True)
            search.run_descent(can_resize=False)
            restart_count = self._choose_restart_count(support_size) if restart else 0
            search.run_restarts(restart_count, self._rng, support_size)
            members = search.best_members
        x = context.real_problem.refine_fit(self._fit_members(members), context.nonnegative)
        if context.is_exact(start):
            # The surplus entries' values are rounding errors, but they must not be exactly 0.
            surplus = members[~context.to_entry_mask(x)[members]] * context.component_count
            x[surplus] = 1e-18 * y_norm
        return x

    def _can_use_quantised_matrix(self, x: Vector) -> bool:
        """Return whether A is large and the residual of `x` is far above the quantisation error."""
        context = self._context
        columns = context.columns
        if columns.kind != "dense" or columns.row_count * columns.size < _MIN_QUANTISED_ELEMENTS:
            return False
        # Collinear columns cancel each other, so ‖x‖ can far exceed ‖y‖.
        min_rss = _MIN_QUANTISED_RELATIVE_RSS * max(context.criterion.energy, float(x @ x))
        return bool(x.any()) and context.problem.compute_residual_norm(x) ** 2 > min_rss

    def _prepare_subset(self, is_quantised: bool, min_pivot: float = 0) -> Subset:
        context = self._context
        subset = self._cached_subset
        if subset is None or subset.is_quantised != is_quantised:
            subset = Subset(
                context.columns, context.y, context.component_count, self.max_size, is_quantised
            )
        subset.set_min_pivot(min_pivot)
        self._cached_subset = subset
        return subset

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._context.annealer.settings.seed)

    def _choose_restart_count(self, support_size: int) -> int:
        columns = self._context.columns
        if max(columns.row_count, 1000) * columns.size**2 > _FULL_GRAM_MAX_MULTIPLICATIONS:
            return 0  # Random subsets would eventually fetch every row of G.
        build_multiplications = max(support_size, 1) ** 2 * columns.size
        return int(min(_MAX_RESTARTS, _RESTART_MAX_MULTIPLICATIONS / build_multiplications))

    def _fit_members(self, members: Indices) -> Vector:
        context = self._context
        entry_mask = np.zeros(context.criterion.entry_count, np.bool_)
        entry_mask[members] = True
        return context.problem.fit(context.to_pulse_mask(entry_mask), context.nonnegative)
