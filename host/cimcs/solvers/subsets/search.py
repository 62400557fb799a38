"""Local search over subsets by additions, removals and exchanges, with restarts."""

import math
from collections.abc import Callable

import numpy as np

from cimcs.linalg.arrays import Indices
from cimcs.solvers.subsets.subset import Subset

# Maps a residual norm and a support size to the value to minimise.
CostFunction = Callable[[float, int], float]

# Restarts end after this many have returned to the best cost.
_MAX_CONFIRMING_RESTARTS = 12
_PERTURBED_MEMBER_COUNT = 3
_MIN_RELATIVE_IMPROVEMENT = 1e-9
# Among near-duplicate columns, rounding errors can appear as improvements indefinitely.
_MAX_LOOKAHEAD_ROUNDS = 30
_MAX_BASE_MOVES = 100
_MAX_MOVES_PER_MEMBER = 3


class LocalSearch:
    """`best_members` is the subset of lowest cost that any move has visited."""

    def __init__(
        self, subset: Subset, cost_function: CostFunction, nonnegative: bool, start: Indices
    ) -> None:
        self._subset = subset
        self._cost_function = cost_function
        self._nonnegative = nonnegative
        self._min_rss = subset.min_rss
        self.best_members = start[:0]
        self._best_cost = math.inf
        self._is_exact = False
        subset.reset_members(start)
        self._update_best_subset()

    def search_with_lookahead(self, lookahead: int) -> None:
        """Visit sizes within `lookahead` entries of the best subset's, until that gains nothing.

        This finds columns that lower the cost only together, which single moves cannot.
        """
        subset = self._subset
        for _ in range(_MAX_LOOKAHEAD_ROUNDS):
            self.add_best_columns(lookahead)
            # Additions alone need no further round: it would retrace this one from the same subset.
            previous_cost = self._best_cost
            while subset.member_count > max(self.best_members.size - lookahead, 0):
                subset.remove_member(subset.find_best_removal()[0])
                self._update_best_subset()
            self._restore_best_subset()
            self.run_descent()
            if self._best_cost == previous_cost:
                return

    def add_best_columns(self, count: int, is_total: bool = False) -> None:
        """Add columns greedily, to `count` beyond the best subset or, with `is_total`, in all."""
        subset = self._subset
        for _ in range(2 * subset.max_size):
            is_finished = subset.rss <= self._min_rss and not is_total
            target_size = count if is_total else count + self.best_members.size
            if is_finished or subset.member_count >= target_size:
                return
            column, rss = subset.find_best_addition(self._nonnegative)
            if rss == math.inf:
                return
            subset.add_column(column)
            self._update_best_subset()

    def run_descent(self, can_resize: bool = True) -> float:
        """Apply the best single move until none lowers the cost, and return the cost."""
        cost = self._update_best_subset()
        for _ in range(_MAX_BASE_MOVES + _MAX_MOVES_PER_MEMBER * self._subset.member_count):
            max_cost = cost - _MIN_RELATIVE_IMPROVEMENT * abs(cost)
            if not (cost < math.inf and self._try_move(max_cost, can_resize)):
                break
            previous_cost, cost = cost, self._update_best_subset()
            if cost >= previous_cost:  # Rounding error, or x ≥ 0, has cancelled the improvement.
                break
        return cost

    def run_restarts(
        self, restart_count: int, rng: np.random.Generator, fixed_size: int | None = None
    ) -> None:
        """Descend alternately from a random subset and from a perturbation of the best one.

        At a `fixed_size` with well-separated columns, local minima are rare. Random members are
        then drawn from the cached rows of G, and the confirmations need not be consecutive.
        """
        subset = self._subset
        is_separated = fixed_size is not None and restart_count > 0 and subset.is_well_separated
        candidates = subset.prefetch_candidates() if is_separated else np.arange(subset.entry_count)
        confirmation_count = 0
        for attempt in range(restart_count):
            if self._is_exact or confirmation_count == _MAX_CONFIRMING_RESTARTS:
                return
            size = max(self.best_members.size, 1) if fixed_size is None else fixed_size
            retained_count = max(size - _PERTURBED_MEMBER_COUNT, 0) if attempt % 2 else 0
            retained = rng.permutation(self.best_members)[:retained_count]
            random_members = candidates[rng.integers(candidates.size, size=size - retained.size)]
            subset.reset_members(np.concatenate((retained, random_members)))
            self._update_best_subset()
            self.add_best_columns(size, is_total=True)
            previous_best_cost = self._best_cost
            self.run_descent(can_resize=False)
            cost = self.run_descent() if fixed_size is None else self._update_best_subset()
            if math.isclose(cost, previous_best_cost, rel_tol=1e-7):
                confirmation_count += 1
            elif cost < previous_best_cost or not is_separated:
                confirmation_count = 0

    def _try_move(self, max_cost: float, can_resize: bool) -> bool:
        """Apply a removal, an addition or an exchange that costs under `max_cost`, if any does."""
        subset = self._subset
        if can_resize:
            position, rss = subset.find_best_removal()
            if self._compute_cost(rss, subset.member_count - 1) < max_cost:
                subset.remove_member(position)
                return True
            column, rss = subset.find_best_addition(self._nonnegative)
            if self._compute_cost(rss, subset.member_count + 1) < max_cost:
                subset.add_column(column)
                return True
        position, column, rss = subset.find_best_exchange(self._nonnegative)
        if not self._compute_cost(rss, subset.member_count) < max_cost:
            return False
        subset.remove_member(position)
        subset.add_column(column)
        return True

    def _restore_best_subset(self) -> None:
        subset = self._subset
        best_members = set(self.best_members.tolist())
        members = subset.members.tolist()
        for position in reversed(range(len(members))):
            if members[position] not in best_members:
                subset.remove_member(position)
        for column in sorted(best_members.difference(members)):
            subset.add_column(column)

    def _compute_cost(self, rss: float, size: int) -> float:
        if not rss < math.inf:
            return rss
        return self._cost_function(math.sqrt(max(rss, self._min_rss)), size)

    def _update_best_subset(self) -> float:
        """Restore x ≥ 0 if required, record the subset if it is the best, and return its cost."""
        subset = self._subset
        while self._nonnegative and subset.member_count and subset.values.min() < 0:
            subset.remove_member(int(subset.values.argmin()))
        cost = self._compute_cost(subset.rss, subset.member_count)
        if cost < self._best_cost - _MIN_RELATIVE_IMPROVEMENT * abs(cost):
            self.best_members = subset.members.copy()
            self._best_cost = cost
            self._is_exact = subset.rss <= self._min_rss
        return cost
