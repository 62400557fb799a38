"""Aligned allocation of large work arrays, to reduce page faults on first access."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_HUGE_PAGE_BYTES = 1 << 21
_CACHE_LINE_BYTES = 64
_MIN_ALIGNED_BYTES = 1 << 16


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised array aligned to a cache line or, if large, to a huge page.

    NumPy requests huge pages from Linux, but the unaligned ends of an array still fault every 4 kB.
    In a virtual machine those faults take longer than filling the array.
    """
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if size_bytes < _MIN_ALIGNED_BYTES:
        return np.empty(shape, dtype)
    alignment_bytes = _HUGE_PAGE_BYTES if size_bytes >= _HUGE_PAGE_BYTES // 4 else _CACHE_LINE_BYTES
    padded = np.empty(size_bytes + 2 * alignment_bytes, np.uint8)
    return np.ndarray(shape, dtype, padded, -padded.ctypes.data % alignment_bytes)
