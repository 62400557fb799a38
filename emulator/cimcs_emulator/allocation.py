"""Padded, aligned arrays for the vector loads and stores of the kernels."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_CACHE_LINE_BYTES = 64

Scalar = TypeVar("Scalar", bound=np.generic)


def round_up(count: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `count`."""
    return count + -count % multiple


def allocate_rows(
    row_count: int, length: int, dtype: type[Scalar], allocate: Callable[..., Any] = np.zeros
) -> NDArray[Scalar]:
    """Return an array of shape (row_count, length) that starts at a cache line boundary."""
    size_bytes = row_count * length * np.dtype(dtype).itemsize
    buffer = allocate(size_bytes + _CACHE_LINE_BYTES, np.uint8)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(buffer)) % _CACHE_LINE_BYTES
    return np.ndarray((row_count, length), dtype, buffer, offset)
