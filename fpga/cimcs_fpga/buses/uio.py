"""A core on a board, through the first memory map of a Linux UIO device."""

import fcntl
import mmap
import os
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.errors import MachineError

_MAX_WAIT_S = 0.005


class UioBus:
    """Transfers use index arrays, for which NumPy accesses one aligned word at a time, in order.

    A slice would go through memcpy, whose wide, overlapping accesses fault on ARM device memory.
    NumPy does not guarantee that order, so the driver tests it on the core.
    """

    def __init__(self, device: Path, size_bytes: int, clock_mhz: float) -> None:
        self._clock_hz = clock_mhz * 1e6
        with ExitStack() as stack:
            try:
                descriptor = os.open(device, os.O_RDWR | os.O_SYNC)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise MachineError(f"{device} is in use by another server") from None
            except OSError as error:
                raise MachineError(f"cannot open {device}: {error.strerror}") from None
            try:
                memory = stack.enter_context(mmap.mmap(descriptor, size_bytes))
            except (OSError, ValueError) as error:
                raise MachineError(
                    f"cannot map {size_bytes:#x} bytes of {device} ({error}): it must be a UIO "
                    "device whose first `reg` range is at least that long"
                ) from None
            self._words = np.frombuffer(memory, np.uint32)
            self._resources = stack.pop_all()

    def read(self, address: int, word_count: int) -> NDArray[np.uint32]:
        return self._words[_get_word_indices(address, word_count)]

    def write(self, address: int, words: NDArray[np.uint32]) -> None:
        self._words[_get_word_indices(address, words.size)] = words

    def wait(self, cycles: int) -> int:
        cycles = min(cycles, 1 + int(_MAX_WAIT_S * self._clock_hz))
        time.sleep(cycles / self._clock_hz)
        return cycles

    def close(self) -> None:
        self._words = np.zeros(0, np.uint32)  # A map cannot close while an array refers to it.
        self._resources.close()


def _get_word_indices(address: int, word_count: int) -> NDArray[np.intp]:
    return np.arange(address // 4, address // 4 + word_count)
