"""Open a machine by address, with this user's keys and timeout, or in process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cimcs_protocol.errors import InputError
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.limits import ensure_limits
from cimcs_protocol.wire.address import parse_address
from cimcs_protocol.wire.defaults import DEFAULT_TIMEOUT_S
from cimcs_protocol.wrapper import is_supervised

if TYPE_CHECKING:
    from cimcs_protocol.wire.client.remote_machine import RemoteMachine


def connect(address: str, timeout_s: float | None = None) -> "RemoteMachine":
    """Connect to the server at `address`. `timeout_s` defaults to CIMCS_TIMEOUT_S, if set."""
    # Deferred, because an in-process machine does not need ZeroMQ.
    from cimcs.serving.keyring import load_client_keys
    from cimcs_protocol.wire.client.remote_machine import RemoteMachine

    if timeout_s is None:
        setting = os.environ.get("CIMCS_TIMEOUT_S") or DEFAULT_TIMEOUT_S
        try:
            timeout_s = float(setting)
        except ValueError:
            raise InputError(f"CIMCS_TIMEOUT_S must be in seconds, not {setting!r}") from None
    return RemoteMachine(
        address, keys=load_client_keys(parse_address(address)), timeout_s=timeout_s
    )


@contextmanager
def open_unsupervised_machine(
    machine: Machine | str, timeout_s: float | None = None
) -> Iterator[Machine]:
    """Connect to an address, or enforce the pump and drive limits of a `Machine`.

    A machine that is already supervised is yielded unchanged. `timeout_s` is as for `connect`.
    """
    if isinstance(machine, str):
        with connect(machine, timeout_s) as remote_machine:
            yield remote_machine
    elif isinstance(machine, Machine):
        yield machine if is_supervised(machine) else ensure_limits(machine)
    else:
        raise InputError(f"machine must be an address or a Machine, not {machine!r}")
