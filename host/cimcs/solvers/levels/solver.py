"""`reconstruct(levels=...)`: message passing first, then Ising runs until a fit is conclusive."""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cimcs.annealing.counters import AnnealCounters
from cimcs.ising.api import sample_ising
from cimcs.linalg.arrays import Vector, compute_norm
from cimcs.machines import ProfileSource, open_machine
from cimcs.problems.system import NormalisedSystem, RightHandSide
from cimcs.solvers.levels.message_passing import run_level_vamp
from cimcs.solvers.levels.problem import LevelProblem, SpinFit
from cimcs.solvers.model_selection import create_criterion
from cimcs.solvers.options import Options
from cimcs.solvers.result import Result, Step, combine_results
from cimcs.solvers.verdict import build_verdict
from cimcs.utils.progress import track_progress
from cimcs.utils.validation import require_memory
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import Description
from cimcs_protocol.words import derive_seed

# `benchmarks/run.py solver-levels` measures these together.
# (learn_prior, variance_scale) of each VAMP run. A scale below 1 can leave a stalled state.
_VAMP_SETTINGS = ((True, 1.0), (False, 0.8), (True, 0.8), (False, 0.65), (True, 0.65), (False, 1.0))
_MAX_PULSE_COUNT = 512
_DEFAULT_RUN_COUPLINGS = 6e7  # The default `runs` is this over the square of the pulse count.
_MAX_DEFAULT_RUN_COUNT = 6000
_FIRST_BATCH_RUN_COUNT = 24
_BATCH_GROWTH = 4  # Each batch is an upload.
_FINAL_PULSE_COUNT = 64
_FINAL_RUN_COUNT = 4
_WORK_MATRIX_COUNT = 5  # float64 arrays of the size of A


def solve_levels(
    A: Any,
    y: ArrayLike,
    options: Options,
    machine: Machine | str | None,
    profile: ProfileSource | None,
    sample_weight: ArrayLike | None,
) -> Result:
    """Solve each right-hand side. The arguments are those of `reconstruct`."""
    # `nonnegative` selects a real x for complex data.
    system = NormalisedSystem(
        A,
        y,
        intercept=options.intercept,
        nonnegative=True,
        densify=True,
        sample_weight=sample_weight,
    )
    require_memory(
        f"levels with {system.row_count:,} x {system.size:,} entries",
        8 * _WORK_MATRIX_COUNT * system.columns.row_count * system.size,
    )
    right_hand_sides = system.build_right_hand_sides()
    pulse_count = min(system.size, options.working_set or _MAX_PULSE_COUNT)
    with ExitStack() as stack:
        opened = None  # `sample_ising` builds its own embedded machine.
        if machine is not None or profile is not None:
            opened = stack.enter_context(open_machine(machine, pulses=pulse_count, profile=profile))
            pulse_count = min(pulse_count, opened.describe().controller.pulses)
        results = [
            _LevelSolver(system, rhs, options, opened, pulse_count).solve()
            for rhs in track_progress(right_hand_sides, "Solving")
        ]
    return results[0] if len(results) == 1 else combine_results(results)


class _LevelSolver:
    """One right-hand side."""

    def __init__(
        self,
        system: NormalisedSystem,
        rhs: RightHandSide,
        options: Options,
        machine: Machine | None,
        pulse_count: int,
    ) -> None:
        assert options.levels is not None
        self._levels = options.levels
        self._system = system
        self._rhs = rhs
        self._options = options
        self._machine = machine
        self._pulse_count = pulse_count
        self._criterion = create_criterion(system, rhs.y, options.noise)
        self._problem = LevelProblem(system.columns, rhs.y, self._levels, self._criterion)
        # The candidate of lowest cost, each entry's more probable level, and the choice of the two.
        self._best = self._problem.evaluate_spins(-np.ones(system.size))
        self._marginal = self._answer = self._best
        self._history: list[Step] = []
        self._counters = AnnealCounters()
        self._description: Description | None = None

    def solve(self) -> Result:
        problem = self._problem
        if problem.usable_indices.size:
            for index, settings in enumerate(_VAMP_SETTINGS):
                candidate, marginal = run_level_vamp(problem, *settings)
                if index == 0:
                    self._marginal = marginal
                self._record_candidates([candidate], "vamp")
                if problem.is_conclusive(self._best):
                    break
            self._search_whitened_problem()
            pulse_count = min(self._pulse_count, _FINAL_PULSE_COUNT)
            self._run_batch(pulse_count, _FINAL_RUN_COUNT, is_whitened=False)
        return self._build_result()

    def _search_whitened_problem(self) -> None:
        default_count = min(_DEFAULT_RUN_COUPLINGS / self._pulse_count**2, _MAX_DEFAULT_RUN_COUNT)
        remaining_count = self._options.runs or math.ceil(default_count)
        run_count = _FIRST_BATCH_RUN_COUNT
        while remaining_count > 0 and not self._problem.is_conclusive(self._best):
            self._run_batch(self._pulse_count, min(run_count, remaining_count), is_whitened=True)
            remaining_count -= run_count
            run_count *= _BATCH_GROWTH

    def _run_batch(self, pulse_count: int, run_count: int, is_whitened: bool) -> None:
        """Sample the least certain entries on the machine, with the others fixed."""
        problem = self._problem
        entries = problem.select_uncertain_entries(self._answer, pulse_count)
        batch = sample_ising(
            *problem.build_ising_problem(self._answer, entries, is_whitened),
            runs=run_count,
            feedback=self._options.feedback,
            seed=derive_seed(self._options.seed, self._counters.uploads),
            machine=self._machine,
        )
        self._description = batch.machine
        self._counters += AnnealCounters(
            uploads=1,
            anneals=run_count,
            round_trips=run_count * batch.round_trips,
            discarded_runs=batch.discarded_runs,
        )
        candidates = np.tile(self._answer.spins, (run_count, 1))
        candidates[:, entries] = batch.samples
        stage = "whitened-anneal" if is_whitened else "anneal"
        self._record_candidates(map(problem.evaluate_spins, candidates), stage)

    def _record_candidates(self, candidates: Iterable[SpinFit], stage: str) -> None:
        """Any one chance fit has more wrong entries than the marginal estimate."""
        previous = self._answer
        self._best = min(self._best, *candidates, key=lambda fit: fit.cost)
        is_probable = self._problem.compute_chance_log_odds(self._best) < 0
        self._answer = answer = self._best if is_probable else self._marginal
        self._history.append(
            Step(
                stage=stage,
                eta=0.0,
                support_size=int(np.count_nonzero(self._get_values())),
                changes=int(np.count_nonzero(answer.spins != previous.spins)),
                residual_norm=self._problem.scale * compute_norm(answer.residual),
            )
        )

    def _get_values(self) -> Vector:
        low, high = self._levels
        return np.where(self._answer.spins > 0, high, low)

    def _build_result(self) -> Result:
        problem = self._problem
        x = self._get_values()
        residual_norm = problem.scale * compute_norm(self._answer.residual)
        noise = self._criterion.estimate_noise(residual_norm, support_size=0)
        cause = "" if problem.is_conclusive(self._answer) else "an unrelated x could fit y as well"
        error = problem.estimate_relative_error(self._answer)
        return Result(
            x=x,
            intercept=self._system.compute_intercept(x, self._rhs),
            eta=0.0,
            noise=noise * self._system.noise_scale,
            residual_norm=residual_norm,
            history=tuple(self._history),
            machine=self._description,
            **build_verdict(self._criterion, error, noise, cause=cause)._asdict(),
            **self._counters.to_dict(),
        )
