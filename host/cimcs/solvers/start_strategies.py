"""The starts of the default method, in the order in which it tries them.

To add one, implement `StartStrategy` and insert an instance in `START_STRATEGIES`.
"""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from cimcs.linalg.arrays import Vector, compute_norm
from cimcs.solvers.auto_parameters import PARAMETERS
from cimcs.solvers.context import Estimate, SolveContext
from cimcs.solvers.diagnostics import FitDiagnostics
from cimcs.solvers.stopping_rule import SearchStatus
from cimcs.solvers.subsets.exchange import SubsetOptimiser
from cimcs.solvers.warm_starts.amp import run_amp
from cimcs.solvers.warm_starts.descent import run_mcp_descent
from cimcs.solvers.warm_starts.prior import SINGLE_RELATIVE_VARIANCE
from cimcs.solvers.warm_starts.vamp import IterativeStep, SpectralStep, run_vamp


class SearchState:
    """The inputs of the strategies, and the outcome of those that have run."""

    def __init__(self, context: SolveContext, user_start: Vector | None) -> None:
        self.context = context
        self.user_start = user_start
        self.normalised_y = context.y / context.y_rms
        self.optimiser = SubsetOptimiser(context)
        self.element_count = context.columns.row_count * context.columns.size
        self.is_small = self.element_count <= PARAMETERS.max_small_problem_elements
        self.best = Estimate(np.zeros(context.columns.size), 0.0, math.inf, 0, math.inf)
        self.status = SearchStatus.REJECTED  # of `best`
        self.is_amp_stable = False
        self.is_amp_stalled = False
        self.message_passing_fits: list[Vector] = []


class StartStrategy(Protocol):
    """A source of candidate supports."""

    def is_applicable(self, state: SearchState) -> bool:
        """Return whether to run, given the outcome of the preceding strategies."""

    def propose_estimates(self, state: SearchState) -> Iterator[Estimate]:
        """Yield annealed estimates. `state.best` and `state.status` are updated after each."""


class UserStart:
    """The support of the `start` option."""

    def is_applicable(self, state: SearchState) -> bool:
        return state.user_start is not None

    def propose_estimates(self, state: SearchState) -> Iterator[Estimate]:
        context = state.context
        assert state.user_start is not None
        support = context.to_pulse_mask(context.to_entry_mask(state.user_start))
        yield context.alternate_until_converged(context.fit_support(support, "start"))


class SparseDescentStart:
    """MCP descent. It is greedy, so only an exact fit on well-separated columns is accepted."""

    def is_applicable(self, state: SearchState) -> bool:
        return state.context.columns.kind == "sparse" and _can_use_message_passing(state)

    def propose_estimates(self, state: SearchState) -> Iterator[Estimate]:
        context = state.context
        proposal = run_mcp_descent(context.columns, state.normalised_y, context.nonnegative)
        if proposal is None:
            return
        estimate = context.alternate_until_converged(_fit_proposal(state, proposal, "descent"))
        fit = FitDiagnostics(context, estimate)
        if fit.is_exact and fit.variance_inflation < PARAMETERS.max_descent_variance_inflation:
            yield estimate


class AmpStart:
    """Approximate message passing. It proposes nothing if it diverges."""

    def is_applicable(self, state: SearchState) -> bool:
        return _can_use_message_passing(state)

    def propose_estimates(self, state: SearchState) -> Iterator[Estimate]:
        amp = run_amp(state.context.columns, state.normalised_y, state.context.create_prior())
        if amp is not None:
            state.is_amp_stable = True
            state.is_amp_stalled = amp.is_stalled
            x = _fit_proposal(state, amp.x, "amp")
            state.message_passing_fits.append(x)
            yield _alternate_without_cancellation(state, x, amp.x)


class DenseDescentStart(SparseDescentStart):
    """The same descent on a dense matrix, after AMP has diverged."""

    def is_applicable(self, state: SearchState) -> bool:
        return state.context.columns.kind == "dense" and _needs_amp_fallback(state)


class IterativeVampStart:
    """Matrix-free vector AMP, after AMP has diverged."""

    def is_applicable(self, state: SearchState) -> bool:
        return _needs_amp_fallback(state)

    def propose_estimates(self, state: SearchState) -> Iterator[Estimate]:
        columns = state.context.columns
        step = IterativeStep(columns, state.normalised_y)
        proposal = run_vamp(step, columns.size, state.context.create_prior())
        yield from _refine_vamp_proposal(state, proposal)


class TallExchangeStart:
    """Subset search from the best estimate so far, on a tall matrix."""

    def is_applicable(self, state: SearchState) -> bool:
        return state.context.criterion.is_tall

    def propose_estimates(self, state: SearchState) -> Iterator[Estimate]:
        yield _search_and_alternate(state, state.best.x, PARAMETERS.tall_lookahead)


class SpectralVampStart:
    """Vector AMP in the singular basis of A, then a perturbed run if its support is rejected."""

    def is_applicable(self, state: SearchState) -> bool:
        columns = state.context.columns
        max_multiplications = (
            PARAMETERS.spectral_max_multiplications_after_amp
            if state.is_amp_stable
            else PARAMETERS.spectral_max_multiplications
        )
        max_elements = min(
            max_multiplications / min(columns.row_count, columns.size),
            PARAMETERS.spectral_max_elements,
        )
        return not state.context.criterion.is_tall and state.element_count <= max_elements

    def propose_estimates(self, state: SearchState) -> Iterator[Estimate]:
        context = state.context
        columns = context.columns
        step = SpectralStep(columns, state.normalised_y)
        if context.criterion.measurement_count < context.criterion.entry_count:
            context.dense_cost_reduction = step.compute_dense_cost_reduction()
        proposal = run_vamp(
            step, columns.size, context.create_prior(), PARAMETERS.spectral_max_stalled_iterations
        )
        yield from _refine_vamp_proposal(state, proposal)
        if state.status != SearchStatus.REJECTED:
            return
        max_stalled_iterations = min(
            PARAMETERS.perturbed_max_multiplications / state.element_count,
            PARAMETERS.perturbed_max_stalled_iterations_per_row * columns.row_count,
        )
        proposal = run_vamp(
            step,
            columns.size,
            context.create_prior(SINGLE_RELATIVE_VARIANCE),
            int(max_stalled_iterations),
            PARAMETERS.perturbed_variance_scale,
        )
        yield from _refine_vamp_proposal(state, proposal)


class LeastSquaresStart:
    """Subset search from the fit on all columns, if M ≥ N."""

    def is_applicable(self, state: SearchState) -> bool:
        criterion = state.context.criterion
        return criterion.measurement_count >= criterion.entry_count

    def propose_estimates(self, state: SearchState) -> Iterator[Estimate]:
        context = state.context
        x = context.fit_support(context.columns.inverse_norms > 0, "least-squares")
        yield _search_and_alternate(state, x, context.criterion.entry_count)


class ForwardSelectionStart:
    """Subset search from x = 0, with restarts, if M < N and message passing is unreliable."""

    def is_applicable(self, state: SearchState) -> bool:
        criterion = state.context.criterion
        is_wide = criterion.measurement_count < criterion.entry_count
        return is_wide and (state.is_small or not state.is_amp_stable)

    def propose_estimates(self, state: SearchState) -> Iterator[Estimate]:
        context = state.context
        max_lookahead = min(
            PARAMETERS.forward_selection_max_lookahead_per_measurement
            * context.criterion.measurement_count,
            PARAMETERS.forward_selection_max_multiplications / state.element_count,
        )
        lookahead = max(int(max_lookahead), PARAMETERS.forward_selection_min_lookahead)
        yield _search_and_alternate(state, np.zeros(context.columns.size), lookahead, restart=True)


START_STRATEGIES: tuple[StartStrategy, ...] = (
    UserStart(),
    SparseDescentStart(),
    AmpStart(),
    DenseDescentStart(),
    IterativeVampStart(),
    TallExchangeStart(),
    SpectralVampStart(),
    LeastSquaresStart(),
    ForwardSelectionStart(),
)


def _can_use_message_passing(state: SearchState) -> bool:
    criterion = state.context.criterion
    return not criterion.is_tall or criterion.entry_count > PARAMETERS.max_small_table_column_count


def _needs_amp_fallback(state: SearchState) -> bool:
    """Return whether AMP has diverged, unless A is tall and a subset can hold all its columns."""
    criterion = state.context.criterion
    can_search_all = criterion.is_tall and state.optimiser.max_size == criterion.entry_count
    return _can_use_message_passing(state) and not state.is_amp_stable and not can_search_all


def _search_and_alternate(
    state: SearchState, x: Vector, lookahead: int, restart: bool = False
) -> Estimate:
    context = state.context
    x = state.optimiser.improve_support(x, context.criterion.compute_cost, lookahead, restart)
    return context.alternate_until_converged(x)


def _refine_vamp_proposal(state: SearchState, proposal: Vector) -> Iterator[Estimate]:
    context = state.context
    max_support_size = PARAMETERS.max_vamp_support_fraction * context.columns.row_count
    if np.count_nonzero(proposal) > max_support_size and state.best.support_size:
        return
    x = _fit_proposal(state, proposal, "vamp")
    state.message_passing_fits.append(x)
    relative_rss = context.problem.compute_residual_norm(x) ** 2 / context.criterion.energy
    if state.is_amp_stable or relative_rss < PARAMETERS.near_exact_relative_rss:
        yield _alternate_without_cancellation(state, x, proposal)
    if not state.is_amp_stable:  # VAMP may select a correlated neighbour of the true column.
        x = state.optimiser.improve_support(x, context.criterion.compute_cost)
        yield _alternate_without_cancellation(state, x, proposal)


def _fit_proposal(state: SearchState, proposal: Vector, stage: str) -> Vector:
    """Fit the support of `proposal`, an estimate for `state.normalised_y`."""
    context = state.context
    if state.is_amp_stable or context.columns.kind != "dense":
        context.real_problem.set_initial_guess(proposal * context.y_rms, context.component_count)
    return context.fit_support(context.to_pulse_mask(context.to_entry_mask(proposal)), stage)


def _alternate_without_cancellation(state: SearchState, x: Vector, proposal: Vector) -> Estimate:
    """Alternate from `x`, and retry without near-duplicates if the norm far exceeds `proposal`'s.

    Message passing splits a value among near-duplicate columns, whose fit has large values that
    cancel each other.
    """
    context = state.context
    criterion = context.criterion
    estimate = context.alternate_until_converged(x)
    max_norm = PARAMETERS.max_norm_growth * context.y_rms * compute_norm(proposal)
    if compute_norm(estimate.x) <= max_norm or context.is_exact(estimate):
        return estimate
    noise = criterion.estimate_noise(estimate.residual_norm, estimate.support_size)
    min_pivot = PARAMETERS.min_pivot_noise_factor * noise**2 / criterion.energy
    pruned = state.optimiser.improve_support(
        estimate.x, criterion.compute_cost, min_pivot=min(min_pivot, PARAMETERS.min_pivot_cap)
    )
    return min(estimate, context.alternate_until_converged(pruned), key=lambda each: each.cost)
