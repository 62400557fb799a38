"""One run of an Ising study: generate an instance, anneal it many times, and count successes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar

import numba
import numpy as np
from msgspec import Meta

from cimcs.ising.api import solve_ising
from cimcs.ising.generators import InstanceSettings, generate_instance
from cimcs.ising.statistics import compute_runs_to_solution, compute_success_interval
from cimcs.studies.run import Row, Run, compute_seed
from cimcs_protocol.messages import MAX_ROUND_TRIPS
from cimcs_protocol.schema import NonNegative, Positive, Record
from cimcs_protocol.spec import FeedbackLaw

_REFERENCE_RUN_COUNT = 200


class IsingSolver(Record, frozen=True, kw_only=True):
    """The options of `solve_ising` that a study can set."""

    feedback: FeedbackLaw | None = None
    runs: Annotated[int, Meta(ge=1, le=10_000_000)] = 100
    round_trips: Annotated[int, Meta(ge=1, le=MAX_ROUND_TRIPS)] | None = None
    gain: Positive | Annotated[list[NonNegative], Meta(min_length=1)] | None = None
    pump: NonNegative | Annotated[list[NonNegative], Meta(min_length=1)] | None = None


@dataclass(frozen=True)
class IsingRun(Run):
    """Scores the machine alone, without the host's local search."""

    problem: InstanceSettings
    score_names: ClassVar = (
        "law",
        "anneals",
        "anneal_trips",
        "mean_energy",
        "best_energy",
        "best_count",
        "target_energy",
        "success_probability",
        "success_low",
        "success_high",
        "time_to_solution_trips",
        "discarded_runs",
    )

    @cached_property
    def seed(self) -> int:
        return compute_seed(self.study_seed, self.trial, self.problem.to_arguments())

    def compute_scores(self, machine: str | None = None) -> Row:
        instance = generate_instance(**self.problem.to_arguments(), seed=self.seed)
        options: dict[str, Any] = {"runs": IsingSolver().runs, **self.solver, "seed": self.seed}
        with _use_one_thread():
            target_energy = instance.planted_energy
            if target_energy is None:
                target_energy = _find_reference_energy(self.problem, self.seed)
            with self.open_machine_options(machine) as machine_options:
                result = solve_ising(instance.weights, polish=False, **options, **machine_options)
        # Weights are integers, so equal energies are exactly equal.
        energies = result.machine_energies
        best_energy = float(energies.min())
        target_energy = min(target_energy, best_energy)
        success_count = int(np.count_nonzero(energies == target_energy))
        success_probability = success_count / energies.size
        success_low, success_high = compute_success_interval(success_count, energies.size)
        trip_count = result.round_trips * compute_runs_to_solution(success_probability)
        return {
            "law": result.feedback,
            "anneals": energies.size,
            "anneal_trips": result.round_trips,
            "mean_energy": float(energies.mean()),
            "best_energy": best_energy,
            "best_count": int(np.count_nonzero(energies == best_energy)),
            "target_energy": target_energy,
            "success_probability": success_probability,
            "success_low": round(success_low, 6),
            "success_high": round(success_high, 6),
            "time_to_solution_trips": round(trip_count, 1),
            "discarded_runs": result.discarded_runs,
            "seconds": round(result.elapsed_s, 6),
        }


@lru_cache(maxsize=4096)
def _find_reference_energy(problem: InstanceSettings, seed: int) -> float:
    """Solve with the defaults, so that a weak law or machine is not judged by its own best."""
    weights = generate_instance(**problem.to_arguments(), seed=seed).weights
    return solve_ising(weights, runs=_REFERENCE_RUN_COUNT, seed=seed + 1).energy


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """Workers use all cores already, and times are comparable only at equal thread counts."""
    thread_count = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(thread_count)
