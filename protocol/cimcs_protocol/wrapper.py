"""The base class of machines that add behaviour to another machine."""

from typing import ClassVar, TypeGuard, TypeVar

from cimcs_protocol.interfaces import Machine, SupervisedMachine, read_calibration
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

T = TypeVar("T")


class MachineWrapper:
    """Forwards each `Machine` call to `self.machine`. A subclass overrides those that differ."""

    # A subclass that sets this must implement `SupervisedMachine`.
    supervises_runs: ClassVar[bool] = False

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def describe(self) -> Description:
        return self.machine.describe()

    def status(self) -> Status:
        return self.machine.status()

    def get_calibration(self) -> Calibration | None:
        return read_calibration(self.machine)

    def configure(self, request: Configure) -> None:
        self.machine.configure(request)

    def load(self, request: Load) -> int:
        return self.machine.load(request)

    def anneal(self, request: Anneal) -> AnnealResult:
        return self.machine.anneal(request)

    def probe(self, request: Probe) -> ProbeResult:
        return self.machine.probe(request)

    def abort(self) -> None:
        self.machine.abort()


def is_supervised(machine: object) -> TypeGuard[SupervisedMachine]:
    """Return whether `machine` is a supervising wrapper.

    The test is nominal: a custom machine with its own `discarded_runs` still needs supervision.
    """
    return isinstance(machine, MachineWrapper) and machine.supervises_runs


def remove_supervision(machine: T) -> T | Machine:
    """Return the machine inside a supervising wrapper, or any other argument unchanged."""
    if isinstance(machine, MachineWrapper) and machine.supervises_runs:
        return machine.machine
    return machine
