"""The results of `sample_ising` and `solve_ising`."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from cimcs.ising.inputs import Kind, Variables
from cimcs.ising.model import Spins
from cimcs.ising.statistics import compute_runs_to_solution, compute_success_interval
from cimcs_protocol.messages import Description
from cimcs_protocol.spec import FeedbackLaw


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IsingSamples:
    """Every run of the machine, with no local search. Energies use the weights as given."""

    _SUMMARY_FIELDS: ClassVar[tuple[str, ...]] = (
        "round_trips",
        "target_energy",
        "success_probability",
        "time_to_solution_trips",
        "time_to_solution_s",
    )

    samples: Spins  # ±1: (runs, spins)
    machine_energies: NDArray[np.float64]  # (runs,)
    target_energy: float  # the one requested, else the lowest found
    success_count: int  # runs at or below `target_energy`
    elapsed_s: float  # wall time of the runs, with discarded ones and without the set-up
    feedback: FeedbackLaw
    round_trips: int  # of each run
    gain: float  # the peak of K, in drive per unit of the weights
    rounding_error: float  # the relative norm of the error in the machine's weights and fields
    discarded_runs: int
    machine: Description
    trace: NDArray[np.float64] | None  # amplitudes in the best run: (captured trips, pulses)
    trace_every_trips: int
    variables: Variables | None = None  # the label of each spin, if the problem has labels

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={getattr(self, name):.10g}" for name in self._SUMMARY_FIELDS)
        name = type(self).__name__
        return f"{name}(runs={len(self.samples)}, feedback={self.feedback!r}, {values})"

    @property
    def success_probability(self) -> float:
        """The fraction of runs that reached `target_energy`."""
        return self.success_count / len(self.samples)

    @property
    def success_interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `success_probability`."""
        return compute_success_interval(self.success_count, len(self.samples))

    @property
    def time_to_solution_s(self) -> float:
        """The time to reach `target_energy` with probability 99%; infinite if no run did."""
        run_s = self.elapsed_s / len(self.samples)
        return run_s * compute_runs_to_solution(self.success_probability)

    @property
    def time_to_solution_trips(self) -> float:
        """The same in round trips, of accepted runs only."""
        return self.round_trips * compute_runs_to_solution(self.success_probability)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IsingResult(IsingSamples):
    """The best solution after the host's local search and, as `machine_*`, the best without it."""

    _SUMMARY_FIELDS = ("energy", "machine_energy", *IsingSamples._SUMMARY_FIELDS)

    spins: Spins  # ±1
    energy: float
    cut: float | None  # None for a QUBO, or with fields
    machine_spins: Spins
    machine_energy: float
    machine_cut: float | None
    kind: Kind

    @property
    def x(self) -> NDArray[np.int8]:
        """The spins as the 0 and 1 of a QUBO."""
        return (self.spins > 0).astype(np.int8)

    @property
    def assignment(self) -> dict[Hashable, int]:
        """The best solution by label or index: `x` for a QUBO, and otherwise `spins`."""
        values = self.x if self.kind == "qubo" else self.spins
        return dict(zip(self.variables or range(values.size), values.tolist(), strict=True))
