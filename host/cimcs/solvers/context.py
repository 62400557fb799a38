"""The data, operations and history that all methods use for one right-hand side.

An entry is one unknown of x. A real entry is one pulse, and a complex entry is two adjacent ones.
Vectors x have one element per pulse and the units of y.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import structs

from cimcs.annealing.annealer import Annealer
from cimcs.linalg.arrays import Mask, Vector, compute_moduli
from cimcs.problems.base import Columns, MatrixProblem, Problem
from cimcs.problems.paired import PairedProblem
from cimcs.solvers.alternation import run_alternations
from cimcs.solvers.model_selection import DescriptionLengthCriterion
from cimcs.solvers.result import Step
from cimcs.solvers.warm_starts.prior import MIXTURE_RELATIVE_VARIANCES, Prior

# Limits of `alternate_until_converged`: consecutive alternations without improvement, and in total.
_MAX_STALLED_ALTERNATIONS = 3
_MAX_ALTERNATIONS = 200
# An exact fit costs this much less than x = 0.
_MIN_EXACT_COST_REDUCTION_NATS = 5


class Estimate(NamedTuple):
    """A least-squares fit on a support."""

    x: Vector
    eta: float
    residual_norm: float
    support_size: int  # entries
    cost: float  # description length, in nats


class SolveContext:
    """One right-hand side `y`, shape (M,), on one machine."""

    def __init__(
        self,
        columns: Columns,
        y: Vector,
        problem: MatrixProblem,
        criterion: DescriptionLengthCriterion,
        annealer: Annealer,
        coupling_scale: float = 1.0,
    ) -> None:
        """The couplings of `columns` are `coupling_scale` times those that `annealer` loads."""
        self._coupling_scale = coupling_scale
        self.columns = columns
        self.y = y
        self.criterion = criterion
        self.annealer = annealer
        self.component_count = criterion.component_count
        self.nonnegative = annealer.settings.nonnegative
        self.real_problem = problem
        self.problem: Problem = PairedProblem(problem) if self.component_count == 2 else problem
        self.y_rms = math.sqrt(criterion.energy / y.size)  # Warm starts take y / y_rms.
        self.history: list[Step] = []
        self.min_cost = math.inf  # over all steps
        # How much better than noise a dense x describes y, in nats: 0 until a start measures it.
        self.dense_cost_reduction = 0.0
        self._previous_support = np.zeros(criterion.entry_count, np.bool_)

    def to_entry_mask(self, x: Vector) -> Mask:
        """Return which entries of `x` are non-zero."""
        return (x if self.component_count == 1 else compute_moduli(x, 2)).astype(np.bool_)

    def to_pulse_mask(self, entry_mask: Mask) -> Mask:
        """Return which pulses belong to the entries in `entry_mask`."""
        return entry_mask.repeat(self.component_count)

    def compute_field_strengths(self, fields: Vector) -> Vector:
        """Return F(h) of each entry: h itself if x ≥ 0, and otherwise its modulus."""
        return fields if self.nonnegative else compute_moduli(fields, self.component_count)

    def create_prior(
        self, relative_variances: tuple[float, ...] = MIXTURE_RELATIVE_VARIANCES
    ) -> Prior:
        """Return the initial prior of message passing."""
        return Prior(
            self.columns.size,
            self.columns.row_count,
            self.component_count,
            self.nonnegative,
            relative_variances,
        )

    def is_exact(self, estimate: Estimate) -> bool:
        """Return whether `estimate` fits y to float32 precision, and not just because k ≈ M."""
        criterion = self.criterion
        if estimate.residual_norm > criterion.max_exact_residual_norm:
            return False
        if estimate.cost < criterion.noise_cost - _MIN_EXACT_COST_REDUCTION_NATS:
            return True
        return criterion.measurement_count >= criterion.entry_count == estimate.support_size

    def fit_support(self, pulse_mask: Mask, stage: str) -> Vector:
        """Return the fit (Eq. 7) on a support that the host proposes, and record it."""
        return self.record_estimate(self.problem.fit(pulse_mask, self.nonnegative), stage).x

    def record_estimate(self, x: Vector, stage: str) -> Estimate:
        """Append `x` to the history, with the threshold that it implies."""
        residual_norm = self.problem.compute_residual_norm(x)
        eta = self._infer_threshold(x, residual_norm)
        step = Step(stage=stage, eta=eta, support_size=0, changes=0, residual_norm=residual_norm)
        return self._append_step(x, step)

    def run_schedule(
        self, x: Vector, thresholds: Iterable[float], stage: str
    ) -> Iterator[Estimate]:
        """Alternate from `x`. A threshold is repeated while violators exceed the working set."""
        thresholds = self._repeat_thresholds(thresholds)
        for fitted, step in run_alternations(
            self.problem, self.annealer, x, thresholds, stage, self._coupling_scale
        ):
            yield self._append_step(fitted, step)

    def alternate_until_converged(self, x: Vector, eta: float | None = None) -> Estimate:
        """Alternate until the support is constant, and return the estimate of lowest cost.

        With `eta=None`, each threshold is inferred from the preceding fit.
        """
        norm = self.problem.compute_residual_norm(x)
        # The generator reads `x` and `norm` as the loop below updates them.
        thresholds = (eta or self._infer_threshold(x, norm) for _ in range(_MAX_ALTERNATIONS))
        min_cost = math.inf
        stalled_count = 0
        for index, estimate in enumerate(self.run_schedule(x, thresholds, "anneal")):
            x, norm = estimate.x, estimate.residual_norm
            # With a fixed threshold, the cost is twice that of Eq. 3.
            cost = estimate.cost if eta is None else norm**2 + eta**2 * estimate.support_size
            stalled_count = 0 if cost < min_cost else stalled_count + 1
            if cost <= min_cost or index == 0:
                best, min_cost = estimate, cost
            if self.history[-1].changes == 0 or stalled_count == _MAX_STALLED_ALTERNATIONS:
                break
        return self.refine_estimate(best)

    def refine_estimate(self, estimate: Estimate) -> Estimate:
        """Return `estimate` with its fit at full float64 precision."""
        x = self.real_problem.refine_fit(estimate.x, self.nonnegative)
        if x is estimate.x:
            return estimate
        return self.evaluate_estimate(x, estimate.eta)

    def evaluate_estimate(self, x: Vector, eta: float) -> Estimate:
        """Return `x` with its residual norm and cost, and leave the history unchanged."""
        residual_norm = self.problem.compute_residual_norm(x)
        support_size = int(np.count_nonzero(self.to_entry_mask(x)))
        cost = self.criterion.compute_cost(residual_norm, support_size)
        return Estimate(x, eta, residual_norm, support_size, cost)

    def truncate_history(self, step_count: int, x: Vector) -> None:
        """Keep the first `step_count` steps, and count the next step's changes from `x`."""
        del self.history[step_count:]
        self._previous_support = self.to_entry_mask(x)

    def _repeat_thresholds(self, thresholds: Iterable[float]) -> Iterator[float]:
        for eta in thresholds:
            yield eta
            for _ in range(math.ceil(self.annealer.pending_working_sets)):
                yield eta
                if not self.annealer.pending_working_sets:
                    break

    def _infer_threshold(self, x: Vector, residual_norm: float) -> float:
        magnitudes = compute_moduli(x, self.component_count)
        support_size = int(np.count_nonzero(magnitudes))
        threshold = self.criterion.compute_threshold(residual_norm, support_size)
        significant = magnitudes[magnitudes > threshold]
        min_magnitude = significant.item(significant.argmin()) if significant.size else math.inf
        return self.criterion.compute_threshold(residual_norm, support_size, min_magnitude)

    def _append_step(self, x: Vector, step: Step) -> Estimate:
        """Record `step`, with its counts in entries instead of pulses."""
        support = self.to_entry_mask(x)
        support_size = int(np.count_nonzero(support))
        change_count = int(np.count_nonzero(support != self._previous_support))
        self.history.append(structs.replace(step, support_size=support_size, changes=change_count))
        self._previous_support = support
        cost = self.criterion.compute_cost(step.residual_norm, support_size)
        self.min_cost = min(self.min_cost, cost)
        return Estimate(x, step.eta, step.residual_norm, support_size, cost)
