"""One matrix on one machine, for any number of right-hand sides and thresholds."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from cimcs.annealing.annealer import Annealer
from cimcs.annealing.counters import AnnealCounters
from cimcs.linalg.arrays import Vector, compute_moduli
from cimcs.problems.dense import DenseColumns
from cimcs.problems.gram import GramProblem
from cimcs.problems.system import NormalisedSystem
from cimcs.solvers.auto import AutoSolver
from cimcs.solvers.context import Estimate, SolveContext
from cimcs.solvers.method import MethodSolver
from cimcs.solvers.model_selection import create_criterion
from cimcs.solvers.options import Options
from cimcs.solvers.paper import PaperSolver
from cimcs.solvers.result import Result
from cimcs.solvers.verdict import Verdict, build_verdict
from cimcs.solvers.warm_starts.lasso import LASSO_START_NAMES, compute_lasso_start
from cimcs.utils.progress import track_progress
from cimcs_protocol.errors import InputError
from cimcs_protocol.interfaces import SupervisedMachine

Start = ArrayLike | str | None

_SOLVER_CLASSES: dict[str, type[MethodSolver]] = {"auto": AutoSolver, "paper": PaperSolver}
_DEFAULT_PATH_LENGTH = 20


class SolverSession:
    """Validates its inputs on construction. Call `attach_machine` before solving."""

    def __init__(
        self, system: NormalisedSystem, options: Options, start: Start, is_path: bool
    ) -> None:
        embedding = system.embedding
        self._system = system
        self._options = options
        self._solver_class = _SOLVER_CLASSES[options.method]
        self._right_hand_sides = system.build_right_hand_sides()
        self.rhs_count = len(self._right_hand_sides)
        self._has_several_solves = is_path or self.rhs_count > 1
        self._is_real = embedding.component_count == 1
        self.requested_pulse_count = self._choose_pulse_count(capacity=system.columns.size)

        self.check_sparsity(options.sparsity or 0)
        if not self._is_real and options.off_support != "zero":
            raise InputError(
                f"off_support={options.off_support!r} needs a real x, but A or y is complex"
            )
        self._start_name = start if isinstance(start, str) else None
        if self._start_name not in (None, *LASSO_START_NAMES):
            raise InputError(f"start must be an array, 'lasso' or 'extended-lasso', not {start!r}")
        self._start_vectors = [
            None if start is None or self._start_name else system.to_pulses("start", start, *item)
            for item in enumerate(self._right_hand_sides)
        ]

    def check_sparsity(self, sparsity: int) -> None:
        """Raise `InputError` if the data cannot determine `sparsity` non-zeros."""
        system = self._system
        if sparsity > (max_sparsity := min(system.measurement_count, system.size)):
            raise InputError(
                f"sparsity is {sparsity}, but {system.row_count} rows and {system.size} "
                f"columns determine at most {max_sparsity} non-zeros"
            )

    def attach_machine(self, machine: SupervisedMachine) -> None:
        """Size the working set for `machine`, and create the annealer."""
        columns = self._system.columns
        description = machine.describe()
        capacity = description.controller.pulses
        pulse_count = self._choose_pulse_count(capacity)
        self._gram_problem = None
        if (
            self._solver_class.uses_gram_cache
            and columns.size == pulse_count <= capacity
            and self._is_real
            and not self._has_several_solves
            and isinstance(columns, DenseColumns)
        ):
            self._gram_problem = GramProblem(columns, self._right_hand_sides[0].y)
        rule = self._solver_class.choose_off_support_rule(self._options, pulse_count, self._is_real)
        settings = structs.replace(self._options, working_set=pulse_count, off_support=rule)
        self._annealer = Annealer(machine, self._gram_problem or columns, settings, description)
        self._reported_counters = AnnealCounters()

    def solve_rhs(self, rhs_index: int) -> Result:
        """Solve one right-hand side with the session's options."""
        context = self.create_context(rhs_index)
        if context.criterion.energy == 0:
            return self._build_zero_result(rhs_index, context, self._options.eta)
        solver = self._create_solver(rhs_index, context)
        solver.run_shared_stages()
        return self._build_result(rhs_index, context, *solver.solve_with_options())

    def solve_path(self, rhs_index: int, etas: Sequence[float] | None) -> list[Result]:
        """Solve one right-hand side at each of `etas` (units of y), or on the default path."""
        context = self.create_context(rhs_index)
        if context.criterion.energy == 0:
            etas = etas or [0.0] * _DEFAULT_PATH_LENGTH
            return [self._build_zero_result(rhs_index, context, eta) for eta in etas]
        solver = self._create_solver(rhs_index, context)
        shared_x = solver.run_shared_stages()
        shared_step_count = len(context.history)
        if etas is None:
            etas = _build_default_thresholds(context, solver.find_default_estimate())
        results = []
        for eta in track_progress(etas, "Path"):
            context.truncate_history(shared_step_count, shared_x)
            results.append(self._build_result(rhs_index, context, *solver.solve_at_threshold(eta)))
        return results

    def solve_size_path(self, rhs_index: int, sparsities: Sequence[int]) -> list[Result]:
        """Solve one right-hand side at each of `sparsities`, each from the next smaller one."""
        context = self.create_context(rhs_index)
        if context.criterion.energy == 0:
            return [self._build_zero_result(rhs_index, context, None) for _ in sparsities]
        solver = self._create_solver(rhs_index, context)
        assert isinstance(solver, AutoSolver)
        shared_x = solver.run_shared_stages()
        shared_step_count = len(context.history)
        results = {}
        for index in track_progress(np.argsort(sparsities).tolist(), "Path"):
            context.truncate_history(shared_step_count, shared_x)
            solution = solver.solve_with_sparsity(sparsities[index])
            results[index] = self._build_result(rhs_index, context, *solution)
        return [results[index] for index in range(len(sparsities))]

    def _choose_pulse_count(self, capacity: int) -> int:
        size = self._system.columns.size
        can_share_upload = self._has_several_solves and size <= capacity
        default_count = self._solver_class.choose_pulse_count(size, can_share_upload)
        return min(size, self._options.working_set or default_count)

    def create_context(self, rhs_index: int, y: Vector | None = None) -> SolveContext:
        """Return the context of one right-hand side, or of the real, centred `y` in its place."""
        system = self._system
        y = self._right_hand_sides[rhs_index].y if y is None else y
        criterion = create_criterion(system, y, self._options.noise)
        problem = self._gram_problem or system.columns.create_problem(y)
        return SolveContext(system.columns, y, problem, criterion, self._annealer)

    def _create_solver(self, rhs_index: int, context: SolveContext) -> MethodSolver:
        start: Vector | None = self._start_vectors[rhs_index]
        if self._start_name is not None:
            start = compute_lasso_start(
                self._start_name,
                context.columns,
                context.y,
                noise=(context.criterion.stated_noise or 0) / math.sqrt(context.component_count),
                eta=self._options.eta,
                nonnegative=context.nonnegative,
            )
        return self._solver_class(context, self._options, start)

    def _build_zero_result(
        self, rhs_index: int, context: SolveContext, eta: float | None
    ) -> Result:
        estimate = Estimate(np.zeros(context.problem.size), eta or 0.0, 0.0, 0, 0.0)
        verdict = build_verdict(context.criterion, relative_error=0.0, noise=0.0)
        return self._build_result(rhs_index, context, estimate, verdict)

    def _build_result(
        self, rhs_index: int, context: SolveContext, estimate: Estimate, verdict: Verdict
    ) -> Result:
        """The result's counters are the machine's work since the previous result."""
        x, intercept = self._system.from_pulses(estimate.x, self._right_hand_sides[rhs_index])
        noise = context.criterion.estimate_noise(estimate.residual_norm, estimate.support_size)
        previous_counters = self._reported_counters
        self._reported_counters = self._annealer.counters
        return Result(
            x=x,
            intercept=intercept,
            eta=estimate.eta,
            noise=noise * self._system.noise_scale,
            residual_norm=estimate.residual_norm,
            history=tuple(context.history),
            machine=self._annealer.description,
            trace=self._annealer.trace,
            trace_every_trips=self._annealer.trace_every_trips,
            **verdict._asdict(),
            **(self._reported_counters - previous_counters).to_dict(),
        )


def _build_default_thresholds(context: SolveContext, estimate: Estimate) -> list[float]:
    """Return a geometric sequence from a threshold that gives x = 0 to one that gives `estimate`.

    Above ‖y‖ no entry lowers the cost, and below the smallest entry the support is constant.
    """
    magnitudes = compute_moduli(estimate.x, context.component_count)
    y_norm = math.sqrt(context.criterion.energy)
    max_field = np.abs(context.problem.compute_field(0 * estimate.x)).max()
    first = min(y_norm, 1.5 * max(magnitudes.max(), max_field)) or y_norm
    last = max(estimate.eta, magnitudes[magnitudes > 0].min(initial=first) / 4)
    thresholds: list[float] = np.geomspace(max(first, last), last, _DEFAULT_PATH_LENGTH).tolist()
    return thresholds
