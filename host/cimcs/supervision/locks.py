"""Poll the optical locks."""

import threading
import time

from cimcs_protocol.errors import AbortedError, LockLostError, MachineError
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.interlock import check_interlock

LOCK_TIMEOUT_S = 60.0
# If only a quarter of runs pass, an anneal reaches this count with probability 10^-8.
MAX_CONSECUTIVE_FAILURES = 64
_MIN_POLL_INTERVAL_S = 0.001
_MAX_POLL_INTERVAL_S = 0.1


def wait_for_lock(machine: Machine, timeout_s: float, aborted: threading.Event) -> None:
    """Poll `machine` until it is locked. Raise after `timeout_s`, or when `aborted` is set."""
    deadline = time.monotonic() + timeout_s
    poll_interval_s = _MIN_POLL_INTERVAL_S
    while LockLostError.code in (flags := machine.status().flags):
        check_interlock(flags)  # With the pump off, the locks cannot recover.
        if time.monotonic() > deadline:
            raise MachineError(
                f"an optical lock has been down for {timeout_s:g} s: relock the cavity, and check "
                "that the reserved slots are pumped above threshold"
            )
        if aborted.wait(poll_interval_s):
            raise AbortedError("the run was aborted")
        poll_interval_s = min(2 * poll_interval_s, _MAX_POLL_INTERVAL_S)
