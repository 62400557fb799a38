"""The interlock's status flags and errors, which are the same for every machine."""

from collections.abc import Collection

from cimcs_protocol.errors import InterlockError
from cimcs_protocol.messages import Outputs
from cimcs_protocol.spec import ControllerSpec

# A status has at most one of the two. With either, every pump and drive word is 0.
INTERLOCK_OPEN = "interlock_open"
INTERLOCK_UNACKNOWLEDGED = "interlock_unacknowledged"

_CAUSES = {
    INTERLOCK_OPEN: "the interlock is open: close it, then run `cimcs acknowledge`",
    INTERLOCK_UNACKNOWLEDGED: (
        "the interlock has closed, but is not acknowledged since it opened or since power-up: "
        "check that it is safe to pump, then run `cimcs acknowledge`"
    ),
}


def get_interlock_flags(*, is_closed: bool, is_latched: bool) -> tuple[str, ...]:
    """Return the status flags for the level of the interlock input and the state of its latch."""
    if not is_closed:
        return (INTERLOCK_OPEN,)
    return (INTERLOCK_UNACKNOWLEDGED,) if is_latched else ()


def get_disabled_outputs(spec: ControllerSpec) -> Outputs:
    """Return the output words while the interlock disables the outputs."""
    return Outputs(drive_word=0, pump_word=0, reserved_pump_word=0 if spec.reserved_slots else None)


def find_interlock_cause(flags: Collection[str]) -> str | None:
    """Return why the interlock disables the outputs and how to enable them, or else None."""
    return next((cause for flag, cause in _CAUSES.items() if flag in flags), None)


def check_interlock(flags: Collection[str]) -> None:
    """Raise `InterlockError` if a status's `flags` show that the interlock disables the outputs."""
    if cause := find_interlock_cause(flags):
        raise InterlockError(cause)
