"""Arrays in NumPy, MATLAB, Matrix Market and text files."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from cimcs.io.atomic import check_writable, write_atomically
from cimcs.io.matlab import inspect_mat
from cimcs.io.stored_matrix import (
    HEADER_READ_BYTES,
    StoredMatrix,
    estimate_array_bytes,
    select_variable,
    wrap_read_errors,
)
from cimcs.io.tables.options import TableOptions
from cimcs.utils.validation import to_dense_array
from cimcs_protocol.errors import InputError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".tab")
BUNDLE_SUFFIXES = (".npz", ".mat")
OUTPUT_SUFFIXES = (".npy", ".csv", ".mat")
_SPARSE_MEMBERS = {
    "format",
    "_is_array",
    "data",
    "indices",
    "indptr",
    "offsets",
    "row",
    "col",
    "coords",
}


def read_array(
    path: Path,
    variable: str | None = None,
    table_options: TableOptions | None = None,
    default_names: Sequence[str] = (),
    check_shape: Callable[[tuple[int, ...]], None] | None = None,
) -> NDArray[Any]:
    """Read a dense array. The other parameters are those of `inspect_matrix`.

    `check_shape` is called with the shape in the file's header, before any data is read.
    """
    stored = inspect_matrix(path, variable, table_options, default_names)
    if check_shape is not None:
        check_shape(stored.shape)
    return np.asarray(to_dense_array(stored.load()))


def inspect_matrix(
    path: Path,
    variable: str | None = None,
    table_options: TableOptions | None = None,
    default_names: Sequence[str] = (),
) -> StoredMatrix:
    """Read only the header of an array file. A text table has none, so it is parsed in full.

    `variable` selects an array in a .npz or .mat file. If it is None and the file holds several,
    the first match in `default_names` is used. `table_options` apply to a text table.
    """
    suffix = path.suffix.lower()
    if variable is not None and suffix not in BUNDLE_SUFFIXES:
        raise InputError(f"{path} has no variable {variable!r}: only .npz and .mat have variables")
    with wrap_read_errors(path):
        if suffix == ".npy":
            with path.open("rb") as file:
                return StoredMatrix(path, *_read_npy_header(file), lambda: _read_npy(path))
        if suffix == ".npz":
            return _inspect_npz(path, variable, default_names)
        if suffix == ".mat":
            return inspect_mat(path, variable, default_names)
        if path.name.lower().endswith((".mtx", ".mtx.gz")):
            from cimcs.io.matrix_market import read_header, read_matrix_market

            header = read_header(path)
            return StoredMatrix(
                path, header.shape, header.size_bytes, lambda: read_matrix_market(path)
            )
        if suffix in TEXT_SUFFIXES:
            from cimcs.io.tables.reader import read_table

            numbers = read_table(path, table_options or TableOptions()).values
            return StoredMatrix(path, numbers.shape, 0, lambda: numbers)
    suffixes = ", ".join((".npy", *BUNDLE_SUFFIXES, ".mtx", *TEXT_SUFFIXES))
    raise InputError(
        f"cannot read {path}: its name must end in one of {suffixes}. Save a spreadsheet as CSV"
    )


def check_array_output(path: Path) -> None:
    """Raise `InputError` unless `path` is writable and has one of `OUTPUT_SUFFIXES`."""
    if path.suffix.lower() not in OUTPUT_SUFFIXES:
        raise InputError(f"cannot write {path}: its name must end in {', '.join(OUTPUT_SUFFIXES)}")
    check_writable(path)


def write_array(path: Path, array: NDArray[Any], **extra_variables: Any) -> None:
    """Write `array` atomically. A .mat file holds it as `x`, with the `extra_variables`."""
    check_array_output(path)
    suffix = path.suffix.lower()
    with write_atomically(path) as temporary_path:
        if suffix == ".csv":
            from cimcs.io.tables.writer import write_table

            write_table(temporary_path, None, array.reshape(len(array), -1).tolist())
            return
        # On a real file, np.save calls `tofile`, which ignores an error in its final flush.
        buffer = io.BytesIO()
        if suffix == ".npy":
            np.save(buffer, array)
        else:
            import scipy.io

            scipy.io.savemat(buffer, {"x": array, **extra_variables}, oned_as="column")
        temporary_path.write_bytes(buffer.getbuffer())


def _read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], int]:
    """Return the array's shape and the memory in bytes that loading it needs."""
    # NumPy reads a header of any declared length before it applies its own limit.
    prefix = io.BytesIO(file.read(HEADER_READ_BYTES))
    if np.lib.format.read_magic(prefix) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(prefix)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(prefix)
    return shape, estimate_array_bytes(shape, dtype)


def _read_npy(path: Path) -> Any:
    with path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _inspect_npz(path: Path, variable: str | None, default_names: Sequence[str]) -> StoredMatrix:
    with ZipFile(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}

    @contextmanager
    def open_member(name: str) -> Iterator[IO[bytes]]:
        with ZipFile(path) as archive, archive.open(members[name]) as file:
            yield file

    def inspect_member(name: str) -> StoredMatrix:
        def read_member() -> Any:
            with open_member(name) as file:
                return np.lib.format.read_array(file, allow_pickle=False)

        with open_member(name) as file:
            return StoredMatrix(path, *_read_npy_header(file), read_member, name)

    if not {"format", "shape", "data"} <= members.keys():
        return inspect_member(select_variable(path, list(members), variable, default_names))
    stored_shape = inspect_member("shape")
    if stored_shape.shape not in ((1,), (2,)):
        raise ValueError("its sparse array must have 1 or 2 dimensions")
    size_bytes = sum(inspect_member(name).size_bytes for name in members.keys() & _SPARSE_MEMBERS)
    shape = tuple(map(int, stored_shape.load()))
    return StoredMatrix(path, shape, size_bytes, lambda: _read_sparse_npz(path))


def _read_sparse_npz(path: Path) -> Any:
    import scipy.sparse

    matrix = scipy.sparse.load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    return matrix
