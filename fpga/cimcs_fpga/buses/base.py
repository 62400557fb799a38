"""The bus interface that the driver uses."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Bus(Protocol):
    """Transfers 32-bit words at consecutive byte addresses, in order. Not thread-safe."""

    def read(self, address: int, word_count: int) -> NDArray[np.uint32]: ...

    def write(self, address: int, words: NDArray[np.uint32]) -> None: ...

    def wait(self, cycles: int) -> int:
        """Wait for `cycles` clock cycles, or at most a few ms. Return the cycles waited."""

    def close(self) -> None: ...
