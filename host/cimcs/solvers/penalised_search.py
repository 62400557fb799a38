"""From a first x to the answer at a given threshold or subset size, with an optional L2 term."""

import math
from dataclasses import replace

import numpy as np

from cimcs.linalg.arrays import Vector
from cimcs.problems.ridge import RidgeColumns
from cimcs.solvers.context import Estimate, SolveContext
from cimcs.solvers.diagnostics import FitDiagnostics
from cimcs.solvers.subsets.exchange import SubsetOptimiser


class PenalisedSearch:
    """Minimises ½‖y − A x‖² + ½ l2 ‖x − centre‖², plus ½ η² ‖x‖₀ or at a fixed ‖x‖₀.

    Arguments and results are in the units of `context`. With an L2 term, the search runs on the
    stacked problem, whose residual norms also appear in the history.
    """

    def __init__(
        self,
        context: SolveContext,
        l2: float = 0.0,
        centre: Vector | None = None,
        optimiser: SubsetOptimiser | None = None,
    ) -> None:
        """`centre` is 0 by default. Without an L2 term, `optimiser` shares its rows of G."""
        self._context = context
        self._scale = math.sqrt(1 + l2)
        self._stacked = _stack_context(context, l2, centre) if l2 else context
        self._optimiser = optimiser if optimiser and not l2 else SubsetOptimiser(self._stacked)

    def solve_at_threshold(
        self, x: Vector, eta: float, use_exchanges: bool
    ) -> tuple[Estimate, bool]:
        """Alternate from `x`. Return the estimate, and whether its support is stationary."""
        x = self._to_stacked(x)
        if use_exchanges:
            x = self._optimiser.improve_support(x, lambda norm, size: norm**2 + eta**2 * size)
        estimate = self._stacked.alternate_until_converged(x, eta)
        return self._from_stacked(estimate), FitDiagnostics(self._stacked, estimate).is_stationary

    def solve_with_sparsity(
        self, start: Estimate, support_size: int, smaller: Estimate | None = None
    ) -> Estimate:
        """Return the best subset that the host's search from `start` finds.

        The result is no worse than a descent from `smaller`, an answer with fewer entries.
        """
        stacked = self._stacked
        candidates = [self._find_subset(start, support_size, restart=True)]
        if smaller is not None:
            candidates.append(self._find_subset(smaller, support_size, restart=False))
        best = min(candidates, key=stacked.problem.compute_residual_norm)
        return self._from_stacked(stacked.record_estimate(best, "exchange"))

    def _find_subset(self, start: Estimate, support_size: int, restart: bool) -> Vector:
        if self._stacked is not self._context:
            start = self._stacked.evaluate_estimate(self._to_stacked(start.x), 0.0)
        return self._optimiser.find_best_subset(start, support_size, restart)

    def _to_stacked(self, x: Vector) -> Vector:
        stacked = self._stacked
        if stacked is self._context:
            return x
        stacked.truncate_history(len(stacked.history), x)
        support = stacked.to_pulse_mask(stacked.to_entry_mask(x))
        return stacked.problem.fit(support, stacked.nonnegative)

    def _from_stacked(self, estimate: Estimate) -> Estimate:
        if self._stacked is self._context:
            return estimate
        return self._context.evaluate_estimate(estimate.x / self._scale, estimate.eta)


def _stack_context(context: SolveContext, l2: float, centre: Vector | None) -> SolveContext:
    """Return the least-squares form of the L2 term, on the same upload and the same history."""
    columns = RidgeColumns(context.columns, l2)
    lower = np.zeros(columns.size) if centre is None else math.sqrt(l2) * centre
    y = np.concatenate([context.y, lower])
    criterion = replace(context.criterion, energy=float(y @ y))
    problem = columns.create_problem(y)
    stacked = SolveContext(columns, y, problem, criterion, context.annealer, 1 / (1 + l2))
    stacked.history = context.history
    return stacked
