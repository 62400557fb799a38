"""The default method: cheap starts first, and expensive ones only until a support is accepted.

The host proposes a support, the machine anneals it, and the description length ranks the outcomes.
"""

from collections.abc import Iterator
from functools import cached_property

from cimcs.annealing.annealer import OffSupportRule
from cimcs.linalg.arrays import Vector
from cimcs.solvers.auto_parameters import PARAMETERS
from cimcs.solvers.context import Estimate, SolveContext
from cimcs.solvers.diagnostics import FitDiagnostics
from cimcs.solvers.error_estimate import build_estimate_verdict, estimate_relative_error
from cimcs.solvers.method import MethodSolver, Solution
from cimcs.solvers.options import Options
from cimcs.solvers.penalised_search import PenalisedSearch
from cimcs.solvers.start_strategies import START_STRATEGIES, SearchState
from cimcs.solvers.stopping_rule import SearchStatus, classify_support, has_large_difference
from cimcs.utils.progress import track_progress


class AutoSolver(MethodSolver):
    """`method="auto"`. A given threshold or sparsity starts from the default estimate."""

    uses_gram_cache = False

    def __init__(self, context: SolveContext, options: Options, start: Vector | None) -> None:
        super().__init__(context, options, start)
        self._state = SearchState(context, start)
        self._best_fit = FitDiagnostics(context, self._state.best)
        self._previous_subset: Estimate | None = None

    @staticmethod
    def choose_pulse_count(size: int, can_share_upload: bool) -> int:
        if can_share_upload:
            return size
        pulse_count = size // PARAMETERS.problem_pulses_per_machine_pulse
        return min(max(pulse_count, PARAMETERS.min_pulse_count), PARAMETERS.max_pulse_count)

    @staticmethod
    def choose_off_support_rule(
        options: Options, pulse_count: int, is_real: bool
    ) -> OffSupportRule:
        is_affordable = pulse_count <= PARAMETERS.max_quarter_field_pulse_count
        return "quarter-field" if is_real and is_affordable else "zero"

    def run_shared_stages(self) -> Vector:
        state = self._state
        is_large = state.element_count >= PARAMETERS.min_large_problem_elements
        for index, estimate in enumerate(track_progress(self._generate_estimates(), "Solving")):
            if index == 0 or estimate.cost < state.best.cost:
                state.best = estimate
                self._best_fit = FitDiagnostics(self._context, estimate)
            state.status = classify_support(self._best_fit, self._has_conflicting_estimate)
            is_test_reliable = not state.is_small and (state.is_amp_stable or is_large)
            required = SearchStatus.PLAUSIBLE if is_test_reliable else SearchStatus.CONCLUSIVE
            if state.status >= required:
                break
        return state.best.x

    def find_default_estimate(self) -> Estimate:
        return self._state.best

    def solve_at_threshold(self, eta: float) -> Solution:
        state = self._state
        is_small_support = state.best.support_size <= PARAMETERS.max_exchange_support_size
        use_exchanges = is_small_support or not (state.is_amp_stable or self._best_fit.is_exact)
        estimate, is_stationary = self._search.solve_at_threshold(state.best.x, eta, use_exchanges)
        return self._build_solution(estimate, has_better_fit=not is_stationary)

    def solve_with_sparsity(self, support_size: int) -> Solution:
        """Return the best subset that the host finds. Call it with ascending sizes."""
        estimate = self._search.solve_with_sparsity(
            self._state.best, support_size, self._previous_subset
        )
        self._previous_subset = estimate
        return self._build_solution(estimate, has_better_fit=False)

    def solve_with_options(self) -> Solution:
        options = self._options
        if options.eta:
            return self.solve_at_threshold(options.eta)
        if options.sparsity is not None:
            return self.solve_with_sparsity(options.sparsity)
        if options.l2:  # The inferred threshold would mistake the shrinkage for missing entries.
            return self.solve_with_sparsity(self._state.best.support_size)
        fit = self._best_fit
        lost_cost = 0.0 if fit.is_exact else fit.estimate.cost - self._context.min_cost
        has_better_fit = not fit.is_stationary or lost_cost > PARAMETERS.max_lost_cost_nats
        return self._build_solution(fit.estimate, has_better_fit)

    @cached_property
    def _search(self) -> PenalisedSearch:
        return PenalisedSearch(self._context, self._options.l2, optimiser=self._state.optimiser)

    @cached_property
    def _best_error(self) -> float:
        return estimate_relative_error(self._best_fit)

    def _build_solution(self, estimate: Estimate, has_better_fit: bool) -> Solution:
        """The least-squares fit of lowest cost stands for the posterior mean."""
        if self._options.l2 or estimate.cost >= self._state.best.cost:
            reference, error = self._best_fit, self._best_error
        else:
            reference = FitDiagnostics(self._context, estimate)
            error = estimate_relative_error(reference)
        return estimate, build_estimate_verdict(estimate, reference, error, has_better_fit)

    def _generate_estimates(self) -> Iterator[Estimate]:
        for strategy in START_STRATEGIES:
            if strategy.is_applicable(self._state):
                yield from strategy.propose_estimates(self._state)

    def _has_conflicting_estimate(self) -> bool:
        """Subset search can make a wrong fit pass the tests, but not agree with message passing."""
        state = self._state
        fits = state.message_passing_fits
        differs_from_all = all(has_large_difference(state.best.x, fit) for fit in fits)
        return state.is_amp_stalled or (differs_from_all and bool(fits))
