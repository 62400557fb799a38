"""Algorithm 1 of Aonishi et al.: anneals (Eq. 5-6) alternate with fits (Eq. 7) as η decreases."""

import math

import numpy as np

from cimcs.annealing.annealer import OffSupportRule
from cimcs.linalg.arrays import Vector
from cimcs.solvers.context import Estimate
from cimcs.solvers.diagnostics import FitDiagnostics
from cimcs.solvers.error_estimate import build_estimate_verdict, estimate_relative_error
from cimcs.solvers.method import MethodSolver, Solution
from cimcs.solvers.options import Options
from cimcs.solvers.stopping_rule import SearchStatus, classify_support
from cimcs.utils.progress import track_progress

# Without `eta`, a geometric schedule ends at this fraction of its first threshold.
_GEOMETRIC_END_FRACTION = 1e-6
_MIN_RELATIVE_RESIDUAL = 1e-12  # fraction of ‖y‖; keeps η positive after an exact start
_MAX_SUPPORT_FRACTION = 0.9  # of M; a schedule without `eta` stops there


class PaperSolver(MethodSolver):
    """`method="paper"`. Each threshold runs its own schedule from the start."""

    uses_gram_cache = True

    @staticmethod
    def choose_pulse_count(size: int, can_share_upload: bool) -> int:
        return size

    @staticmethod
    def choose_off_support_rule(
        options: Options, pulse_count: int, is_real: bool
    ) -> OffSupportRule:
        return options.off_support

    def run_shared_stages(self) -> Vector:
        return np.zeros(self._context.problem.size)

    def find_default_estimate(self) -> Estimate:
        return self._run_algorithm_1(None)

    def solve_at_threshold(self, eta: float | None) -> Solution:
        estimate = self._run_algorithm_1(eta)
        fit = FitDiagnostics(self._context, estimate)
        return estimate, build_estimate_verdict(
            estimate, fit, estimate_relative_error(fit), not fit.is_stationary
        )

    def solve_with_options(self) -> Solution:
        return self.solve_at_threshold(self._options.eta)

    def _run_algorithm_1(self, eta: float | None) -> Estimate:
        """Without `eta`, stop once the schedule fits noise, and converge from its best step."""
        context = self._context
        y_norm = math.sqrt(context.criterion.energy)
        if self._start is None:
            x = np.zeros(context.problem.size)
            residual_norm = y_norm
        else:
            x = self._start
            residual_norm = context.record_estimate(x, "start").residual_norm
        residual_norm = max(residual_norm, _MIN_RELATIVE_RESIDUAL * y_norm)
        residual_rms = residual_norm / math.sqrt(context.y.size / context.component_count)
        thresholds = _build_schedule(self._options, eta, residual_rms).tolist()
        estimates = context.run_schedule(x, track_progress(thresholds, "Annealing"), "paper")
        best = next(estimates)
        for estimate in estimates:
            if eta or estimate.cost <= best.cost:
                best = estimate
            if not eta and self._should_stop_schedule(best, estimate):
                break
        return context.refine_estimate(best) if eta else context.alternate_until_converged(best.x)

    def _should_stop_schedule(self, best: Estimate, latest: Estimate) -> bool:
        context = self._context
        if latest is best:
            return context.is_exact(best)
        if latest.support_size >= _MAX_SUPPORT_FRACTION * context.criterion.measurement_count:
            return True
        fit = FitDiagnostics(context, best)
        return (
            latest.eta < fit.noise
            and classify_support(fit, lambda: False) == SearchStatus.CONCLUSIVE
        )


def _build_schedule(options: Options, eta: float | None, residual_rms: float) -> Vector:
    """Return decreasing thresholds that end at `eta`, shape (options.alternations,).

    They start by default at `residual_rms`, by which the undetected entries perturb each field.
    """
    eta_start = options.eta_start or max(residual_rms, eta or 0)
    count = options.alternations
    if options.schedule == "geometric":
        return np.geomspace(eta or eta_start * _GEOMETRIC_END_FRACTION, eta_start, count)[::-1]
    return np.maximum(np.linspace(0, eta_start, count)[::-1], eta or eta_start / count)
