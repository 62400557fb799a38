"""An in-process lock, so that two threads cannot interleave their solves on one machine."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cimcs_protocol.errors import LeaseHeldError
from cimcs_protocol.interfaces import Machine

_owners: dict[int, threading.Thread] = {}  # by id(machine)


def _release_inherited_locks() -> None:
    """Only the forking thread exists in a child, so other threads' locks would never be freed."""
    for machine_id, owner in list(_owners.items()):
        if owner is not threading.current_thread():
            del _owners[machine_id]


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_release_inherited_locks)


@contextmanager
def lock_machine(machine: Machine) -> Iterator[None]:
    """Lock `machine` for this thread, re-entrantly. Raise `LeaseHeldError` if another owns it."""
    current_thread = threading.current_thread()
    if _owners.get(id(machine)) is current_thread:
        yield
        return
    if (owner := _owners.setdefault(id(machine), current_thread)) is not current_thread:
        raise LeaseHeldError(f"the machine is in use by this process's thread {owner.name}")
    try:
        yield
    finally:
        del _owners[id(machine)]
