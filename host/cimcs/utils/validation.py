"""Conversion of arguments to arrays, and checks of their shapes, values and memory needs."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs_protocol.errors import InputError

# Within this range, squares and their sums neither overflow nor underflow in float64.
MIN_NORM = 1e-120
_MAX_NORM = 1e120
_MIN_CHECKED_BYTES = 2**27


def as_numbers(name: str, values: ArrayLike) -> NDArray[Any]:
    """Return `values` as a non-empty float32, float64 or complex128 array.

    An array of one of these dtypes is not copied. `name` is the argument's name in error messages.
    """
    if np.ma.is_masked(values):
        raise InputError(f"{name} has masked entries: fill or remove them")
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufcO":
            raise TypeError(f"its dtype is {array.dtype}")
        if array.dtype not in (np.float32, np.float64, np.complex128):
            has_complex_objects = array.dtype.kind == "O" and any(
                isinstance(v, complex) for v in array.flat
            )
            array = array.astype(
                np.complex128 if array.dtype.kind == "c" or has_complex_objects else np.float64
            )
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if array.size == 0:
        raise InputError(f"{name} is empty: its shape is {array.shape}")
    return array


def to_dense_array(values: Any) -> Any:
    """Convert a SciPy sparse matrix to an array. Return any other value unchanged."""
    if not hasattr(values, "toarray"):
        return values
    size_bytes = math.prod(values.shape) * values.dtype.itemsize
    require_memory(f"a dense copy of a sparse matrix of shape {values.shape}", size_bytes)
    return values.toarray()


def check_problem_shapes(matrix_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> None:
    """Raise InputError unless A is (M, N), and y is M values or an (M, K) that fits in memory."""
    if len(matrix_shape) != 2 or 0 in matrix_shape:
        raise InputError(
            f"A must be a matrix with at least one entry, but its shape is {matrix_shape}"
        )
    row_count = matrix_shape[0]
    if len(y_shape) == 2 and y_shape[0] == row_count:
        # y and x, each with two working copies, in float64.
        require_memory(f"y of shape {y_shape}", 3 * 8 * y_shape[1] * sum(matrix_shape))
    elif not math.prod(y_shape) == max(y_shape, default=1) == row_count:
        raise InputError(f"y has shape {y_shape}, but A has {row_count} rows")


def require_finite(name: str, array: NDArray[Any]) -> None:
    """Raise InputError with the index of the first NaN or infinity in `array`."""
    is_finite = np.isfinite(array)
    if not is_finite.all():
        index = np.unravel_index(is_finite.argmin(), array.shape)
        index_text = ", ".join(map(str, index))
        raise InputError(f"{name} must be finite, but {name}[{index_text}] is {array[index]}")


def as_matrix(name: str, values: ArrayLike) -> NDArray[Any]:
    """Return `values` as a 2-D array of numbers.

    Finiteness is not checked: a caller that computes column norms can test those instead.
    """
    matrix = as_numbers(name, values)
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a matrix, but its shape is {matrix.shape}")
    return matrix


def as_vector(name: str, values: ArrayLike, length: int, reason: str) -> NDArray[Any]:
    """Return a finite float64 or complex128 array of shape (length,).

    A single row or column is accepted. `reason` explains `length` in the error message.
    """
    vector = as_numbers(name, values)
    if vector.size != length or max(vector.shape, default=1) != length:
        raise InputError(f"{name} has shape {vector.shape}, but {reason}")
    require_finite(name, vector)
    return vector.reshape(length).astype(np.result_type(vector, np.float64), copy=False)


def check_entry_count(name: str, shape: tuple[int, ...], max_count: int, reason: str) -> None:
    """Raise InputError if `shape` has over `max_count` entries. `reason` explains the limit."""
    if math.prod(shape) > max_count:
        raise InputError(f"{name} has shape {shape}, but {reason}")


def check_norm_range(name: str, norms: Any, is_nonzero: Any) -> None:
    """Raise InputError if a squared norm overflows, or underflows where `is_nonzero` is true."""
    if not ((norms <= _MAX_NORM) & ((norms >= MIN_NORM) | ~is_nonzero)).all():
        raise InputError(
            f"{name} must be rescaled: the norm of each column must be 0, or between "
            f"{MIN_NORM:g} and {_MAX_NORM:g}"
        )


def require_memory(description: str, size_bytes: float) -> None:
    """Raise InputError if `size_bytes` exceeds the free memory or the address space limit."""
    if size_bytes < _MIN_CHECKED_BYTES:
        return
    import psutil

    free_bytes = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit_bytes, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit_bytes != psutil.RLIM_INFINITY:
            free_bytes = min(free_bytes, limit_bytes - process.memory_info().vms)
    if size_bytes > free_bytes:
        raise InputError(
            f"{description} needs about {size_bytes / 1e9:,.1f} GB of memory, "
            f"but {free_bytes / 1e9:,.1f} GB is free"
        )
