"""An emulated interlock: a file as the input, and the controller's latch. Loads no numba."""

import threading
from pathlib import Path

from cimcs_protocol.interfaces import InterlockInput
from cimcs_protocol.interlock import get_interlock_flags


class InterlockFile:
    """An `InterlockInput` that is closed while the file at `path` exists.

    A new inode or change time counts as an opening, so that deleting and recreating the file
    between two reads is not missed.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._file_version: tuple[int, int] | None = None  # None: open

    def read_transitions(self) -> tuple[bool, ...]:
        """Return the levels since the last call, in order. True means closed."""
        previous_version = self._file_version
        try:
            metadata = self._path.stat()
            self._file_version = metadata.st_ino, metadata.st_ctime_ns
        except OSError:  # Fail safe: any error counts as open.
            self._file_version = None
        if self._file_version == previous_version:
            return ()
        return (False,) if self._file_version is None else (False, True)


class InterlockLatch:
    """Models `interlock_opened` in cim_fault_monitor.sv. It is never set if `line` is None."""

    def __init__(self, line: InterlockInput | None) -> None:
        self._line = line
        self._is_closed = line is None
        self._is_latched = line is not None
        self._mutex = threading.Lock()  # `status` and a run use different threads.

    def read_flags(self) -> tuple[str, ...]:
        """Sample the line, and return the interlock's status flags."""
        with self._mutex:
            self._sample_line()
            return get_interlock_flags(is_closed=self._is_closed, is_latched=self._is_latched)

    def acknowledge(self) -> None:
        """Clear the latch, unless the line is open."""
        with self._mutex:
            self._sample_line()
            self._is_latched = not self._is_closed

    def _sample_line(self) -> None:
        if self._line is not None:
            for is_closed in self._line.read_transitions():
                self._is_closed = is_closed
                self._is_latched |= not is_closed
