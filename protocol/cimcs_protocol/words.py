"""Fixed-point word formats. Words are two's complement, and rounding is half up."""

import hashlib
import struct
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Word = TypeVar("Word", bound="np.signedinteger[Any]")


def get_max_signed_value(bits: int) -> int:
    """Return 2^(bits - 1) - 1, the maximum of a two's complement word."""
    return (1 << (bits - 1)) - 1


def to_words(values: ArrayLike, bits: int, dtype: type[Word]) -> NDArray[Word]:
    """Round `values` half up, and saturate at ±`get_max_signed_value(bits)`."""
    limit = get_max_signed_value(bits)
    rounded = np.floor(np.add(values, 0.5, dtype=np.float64))
    words: NDArray[Word] = np.maximum(np.minimum(rounded, limit), -limit).astype(dtype)
    return words


def find_min_max(array: NDArray[Any]) -> tuple[Any, Any]:
    """Return (minimum, maximum), or NaNs. For a vector it is faster than `min` and `max`."""
    if array.ndim > 1:  # `argmin` may copy a non-contiguous array.
        return array.min().item(), array.max().item()
    return array.item(array.argmin()), array.item(array.argmax())


def get_coupling_dtype(bits: int) -> "type[np.signedinteger[Any]]":
    """Return the narrowest integer dtype that holds `bits`-bit coupling words."""
    return np.int8 if bits <= 8 else np.int16


def derive_seed(*components: int) -> int:
    """Hash `components`, such as (seed, anneal index, attempt), into a 63-bit seed."""
    digest = hashlib.blake2b(
        struct.pack(f"<{len(components)}Q", *components), digest_size=8
    ).digest()
    return int.from_bytes(digest, "little") >> 1
