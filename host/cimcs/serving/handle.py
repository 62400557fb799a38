"""The object that `open_machine` returns: a machine that can be closed, like a file."""

import weakref
from contextlib import ExitStack
from typing import TypeVar, cast

from cimcs_protocol.errors import MachineError
from cimcs_protocol.interfaces import Machine, SupervisedMachine
from cimcs_protocol.limits import LimitEnforcer
from cimcs_protocol.wrapper import MachineWrapper

Handle = TypeVar("Handle", bound="MachineHandle")  # A board's Python 3.10 has no `Self`.


class MachineHandle(MachineWrapper, LimitEnforcer):
    """Releases `resources` on `close`, after a `with` block, or when it is garbage collected.

    `machine` must enforce the limits.
    """

    def __init__(self, machine: Machine, resources: ExitStack) -> None:
        self._machine = machine
        self._release_resources = weakref.finalize(self, resources.close)
        self.closed = False

    @property
    def machine(self) -> Machine:  # type: ignore[override]
        """The wrapped machine, through which every call passes."""
        if self.closed:
            raise MachineError("the machine is closed: call open_machine again")
        return self._machine

    def close(self) -> None:
        """Release the lease and the connection. A `Machine` that the caller passed stays open."""
        self.closed = True
        self._release_resources()

    def __enter__(self: Handle) -> Handle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class SupervisedMachineHandle(MachineHandle):
    """The handle of a `SupervisedMachine`."""

    supervises_runs = True

    @property
    def discarded_runs(self) -> int:
        return cast(SupervisedMachine, self._machine).discarded_runs
