"""The interfaces: a whole `Machine`, and the `Optics` in a controller's feedback loop."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.messages import (
    Anneal,
    AnnealResult,
    Calibration,
    Configure,
    Description,
    Load,
    Probe,
    ProbeResult,
    Status,
)


@runtime_checkable
class Machine(Protocol):
    """A CIM with its controller.

    `describe`, `status` and `abort` may be called from another thread during a run.
    """

    def describe(self) -> Description:
        """Return the sizes, word widths, limits and loop timing."""

    def status(self) -> Status:
        """Return the current state, fault flags and counters."""

    def configure(self, request: Configure) -> None:
        """Set the calibration or the idle state, or acknowledge the interlock."""

    def load(self, request: Load) -> int:
        """Store columns of couplings, and return the matrix's id."""

    def anneal(self, request: Anneal) -> AnnealResult:
        """Run the closed loop `request.repeats` times."""

    def probe(self, request: Probe) -> ProbeResult:
        """Output the requested DAC words in open loop, and return the ADC words."""

    def abort(self) -> None:
        """Stop any run, which raises `AbortedError`, and put the outputs in the idle state."""


@runtime_checkable
class CalibrationSource(Protocol):
    """An optional part of a `Machine`, which all built-in machines have."""

    def get_calibration(self) -> Calibration | None:
        """Return the calibration in force, or None if it is unknown."""


def read_calibration(machine: Machine) -> Calibration | None:
    """Return the calibration in force on `machine`, or None if the machine cannot report it.

    An uncalibrated machine gives `Calibration()`.
    """
    return machine.get_calibration() if isinstance(machine, CalibrationSource) else None


class SupervisedMachine(Machine, Protocol):
    """A `Machine` that validates each run and repeats the invalid ones."""

    @property
    def discarded_runs(self) -> int:
        """The number of runs that this object has discarded, summed over all its users."""


class RunSetup(NamedTuple):
    """The parameters that are constant during one run."""

    pulses: int
    seed: int
    drive_delay_slots: int
    idle_drive_word: int
    reserved_pump_word: int


class InterlockInput(Protocol):
    """The source of a simulated controller's interlock line."""

    def read_transitions(self) -> tuple[bool, ...]:
        """Return each level of the line since the last call. True is closed; it starts open."""


class Optics(Protocol):
    """Everything between the DAC and the ADC.

    An IM/PM drive word is m for intensity word m at phase 0, and ~m = -m - 1 at phase π, so that
    both phases have a zero. A push-pull drive word is plain two's complement.
    """

    def begin_run(self, setup: RunSetup) -> None:
        """Start a run, with noise that depends only on the seed."""

    def step(self, drive_words: NDArray[np.int16], pump_word: int) -> NDArray[np.int16]:
        """Run one round trip. Drive and ADC words have shape (pulses,).

        The returned array is valid until the next call.
        """

    @property
    def locked(self) -> bool:
        """The current level of the lock-good line."""
