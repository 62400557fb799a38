"""Variables in MATLAB files, of versions 4 to 7.3."""

import io
import math
import re
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cimcs.io.hdf5 import read_dataset
from cimcs.io.stored_matrix import (
    HEADER_READ_BYTES,
    StoredMatrix,
    estimate_array_bytes,
    select_variable,
)
from cimcs.utils.optional_imports import require_extra
from cimcs_protocol.errors import InputError

_MATLAB_NUMERIC_CLASSES = re.compile(r"double|single|u?int\d+|logical|sparse")
_MATLAB_HEADER_BYTES = 128
_MATLAB_COMPRESSED_TYPE = 15  # miCOMPRESSED


class _MatVariable(NamedTuple):
    name: str
    shape: tuple[int, ...]
    matlab_class: str
    size_bytes: int  # uncompressed


def inspect_mat(path: Path, variable: str | None, default_names: Sequence[str]) -> StoredMatrix:
    """Describe one variable of a .mat file, without reading its data."""
    import scipy.io

    try:
        major_version, _ = scipy.io.matlab.matfile_version(path)
    except (ValueError, IndexError, scipy.io.matlab.MatReadError) as error:
        raise InputError(
            f"{path} is not in MATLAB's binary format: from Octave, write it with save -v7"
        ) from error
    if major_version == 2:
        return _inspect_mat_73(path, variable, default_names)
    if major_version == 1:
        variables = _list_mat_5_variables(path)
    else:  # Version 4 has no compression.
        file_bytes = path.stat().st_size
        variables = [_MatVariable._make((*entry, file_bytes)) for entry in scipy.io.whosmat(path)]
    # If several variables have the same name, `loadmat` reads the first.
    names = dict.fromkeys(entry.name for entry in variables if not entry.name.startswith("_"))
    name = select_variable(path, list(names), variable, default_names)
    _, shape, matlab_class, size_bytes = next(entry for entry in variables if entry.name == name)
    _check_matlab_class(path, name, matlab_class)
    # "logical" may be sparse. MATLAB stores a double that holds small integers in fewer bytes.
    if matlab_class not in ("sparse", "logical", "single"):
        size_bytes = max(size_bytes, 8 * math.prod(shape))

    def read_variable() -> Any:
        return scipy.io.loadmat(path, variable_names=[name], spmatrix=False)[name]

    return StoredMatrix(path, tuple(map(int, shape)), size_bytes, read_variable, name)


def _list_mat_5_variables(path: Path) -> list[_MatVariable]:
    """Pass only headers to `whosmat`: it reports no sizes and unpacks up to 130 MB per variable."""
    import scipy.io

    variables = []
    with path.open("rb") as file:
        file_header = file.read(_MATLAB_HEADER_BYTES)
        tag = struct.Struct("<II" if file_header.endswith(b"IM") else ">II")
        while tag_bytes := file.read(tag.size):
            data_type, stored_bytes = tag.unpack(tag_bytes)
            next_offset = file.tell() + stored_bytes
            prefix = file.read(min(stored_bytes, HEADER_READ_BYTES))
            if data_type == _MATLAB_COMPRESSED_TYPE:
                prefix = zlib.decompressobj().decompress(prefix, HEADER_READ_BYTES)
            else:
                prefix = tag_bytes + prefix
            name, shape, matlab_class = scipy.io.whosmat(io.BytesIO(file_header + prefix))[0]
            variables.append(_MatVariable(name, shape, matlab_class, tag.unpack_from(prefix)[1]))
            file.seek(next_offset)
    return variables


def _inspect_mat_73(path: Path, variable: str | None, default_names: Sequence[str]) -> StoredMatrix:
    """v7.3 is HDF5, with reversed axes, complex numbers as pairs and sparse arrays as groups."""
    import scipy.sparse

    with require_extra("files"):
        import h5py

    def read_numbers(dataset: Any) -> Any:
        values = read_dataset(dataset)
        return values["real"] + 1j * values["imag"] if values.dtype.names else values

    def read_dense() -> Any:
        with h5py.File(path) as file:
            return read_numbers(file[name]).T

    def read_sparse() -> Any:
        with h5py.File(path) as file:
            node = file[name]
            data, row_indices = (
                (read_numbers(node["data"]), read_numbers(node["ir"]))
                if "data" in node
                else ([], [])
            )
            matrix = scipy.sparse.csc_array(
                (data, row_indices, read_numbers(node["jc"])), shape=shape
            )
        matrix.check_format()
        return matrix

    with h5py.File(path) as file:
        name = select_variable(
            path, [key for key in file if not key.startswith("#")], variable, default_names
        )
        node = file[name]
        if "MATLAB_sparse" in node.attrs:
            shape = (int(node.attrs["MATLAB_sparse"]), int(node["jc"].size) - 1)
            size_bytes = sum(map(_estimate_dataset_bytes, node.values()))
            return StoredMatrix(path, shape, size_bytes, read_sparse, name)
        matlab_class = np.bytes_(node.attrs.get("MATLAB_class", "double")).decode()
        _check_matlab_class(path, name, matlab_class)
        if node.attrs.get("MATLAB_empty"):
            return StoredMatrix(path, (0, 0), 0, lambda: np.zeros((0, 0)), name)
        return StoredMatrix(path, node.shape[::-1], _estimate_dataset_bytes(node), read_dense, name)


def _estimate_dataset_bytes(dataset: Any) -> int:
    """Count (real, imag) pairs twice, because their conversion to complex makes a copy."""
    copy_count = 2 if dataset.dtype.names else 1
    return copy_count * estimate_array_bytes(dataset.shape, dataset.dtype)


def _check_matlab_class(path: Path, name: str, matlab_class: str) -> None:
    if not _MATLAB_NUMERIC_CLASSES.fullmatch(matlab_class):
        raise InputError(f"{path}: {name!r} is a MATLAB {matlab_class}, not an array of numbers")
