"""BART's arrays: complex64 in column-major order, with their dimensions in a `.hdr` file."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.imaging.size_limits import check_kspace_shape
from cimcs.io.atomic import write_atomically
from cimcs.io.stored_matrix import wrap_read_errors
from cimcs_protocol.errors import InputError

# Dimensions 0 to 2 are spatial.
COIL_DIMENSION, MAPS_DIMENSION, SLICE_DIMENSION = 3, 4, 13
SERIES_DIMENSIONS = (5, 10, 11)  # echo time, time, and a second time
MAX_DIMENSION_COUNT = 32  # BART writes 16.
_MAX_HEADER_CHARACTERS = 1 << 20
_SAMPLE_DTYPE = np.dtype("<c8")


def read_cfl(
    path: Path, check_shape: Callable[[str, tuple[int, ...], str], None] = check_kspace_shape
) -> NDArray[np.complex64]:
    """Read an array, without the trailing unit axes that follow `COIL_DIMENSION`.

    `check_shape(name, shape, axis_letters)` is called before any data is read.
    """
    header = path.with_suffix(".hdr")
    shape = _read_shape(header)
    with wrap_read_errors(path):
        expected_bytes = math.prod(shape) * _SAMPLE_DTYPE.itemsize
        actual_bytes = path.stat().st_size
        if expected_bytes != actual_bytes:
            raise InputError(
                f"{path} holds {actual_bytes} bytes, but {header.name} describes {expected_bytes}"
            )
        check_shape(str(path), shape, get_bart_axes(shape))
        return np.fromfile(path, _SAMPLE_DTYPE).reshape(shape, order="F")


def _trim_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    while len(shape) > COIL_DIMENSION + 1 and shape[-1] == 1:
        shape = shape[:-1]
    return shape


def get_bart_axes(shape: tuple[int, ...]) -> str:
    """Return axis letters: y and x are the two longest of the three spatial dimensions."""
    letters = ["t" if axis in SERIES_DIMENSIONS else "s" for axis in range(len(shape))]
    rows, columns = sorted(np.argsort(np.negative(shape[:COIL_DIMENSION]), stable=True)[:2])
    letters[rows], letters[columns], letters[COIL_DIMENSION] = "y", "x", "c"
    return "".join(letters)


def _read_shape(header: Path) -> tuple[int, ...]:
    """Read the shape, up to `COIL_DIMENSION` or to the last dimension longer than 1."""
    with wrap_read_errors(header), header.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_MAX_HEADER_CHARACTERS + 1).lower()
        if len(text) > _MAX_HEADER_CHARACTERS:
            raise ValueError(f"it is larger than the limit of {_MAX_HEADER_CHARACTERS >> 20} MiB")
        _, marker, section = text.partition("# dimensions")
        if not marker or not section.strip():
            raise ValueError("it has no '# Dimensions' line with lengths under it")
        lengths = section.strip().partition("\n")[0].split()
        if len(lengths) > MAX_DIMENSION_COUNT:
            raise ValueError(
                f"it has {len(lengths)} dimensions, and the limit is {MAX_DIMENSION_COUNT}"
            )
        for length in lengths:
            if not re.fullmatch(r"[0-9]{1,10}", length):
                raise ValueError(
                    f"a length must be an unsigned integer of up to 10 digits, not {length[:20]!r}"
                )
    return _trim_shape((*map(int, lengths), *[1] * COIL_DIMENSION))


def write_cfl(path: Path, array: NDArray[Any]) -> None:
    """Write `array` as complex64 to `path`, and its shape to the matching `.hdr` file."""
    with write_atomically(path.with_suffix(".hdr")) as header, write_atomically(path) as data:
        header.write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
        data.write_bytes(array.astype(_SAMPLE_DTYPE).tobytes(order="F"))
