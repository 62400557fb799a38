"""`A` and `y` from two files, from one bundle, or from the columns of one table."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs.io.arrays import BUNDLE_SUFFIXES, TEXT_SUFFIXES, inspect_matrix
from cimcs.io.stored_matrix import StoredMatrix
from cimcs.io.tables.options import TableOptions
from cimcs.io.tables.reader import NumericTable, format_list, read_table
from cimcs.utils.validation import check_problem_shapes, to_dense_array
from cimcs_protocol.errors import InputError

# In priority order: beside `A` or `Phi`, a variable `X` or `x` is the signal.
_MATRIX_NAMES = ("A", "Phi", "X")
_TARGET_NAMES = ("y", "b")


class ProblemData(NamedTuple):
    A: Any
    y: NDArray[Any]
    names: list[str] | None = None  # of A's columns, unless they are its file's, one for one


def is_single_table(matrix_path: Path, y_path: Path | None) -> bool:
    """Return whether `A` and `y` are both columns of the text table at `matrix_path`."""
    return y_path is None and _is_table(matrix_path)


def read_problem(
    matrix_path: Path, y_path: Path | None, matrix_name: str | None, options: TableOptions
) -> ProblemData:
    """Read `A`, shape (M, N), and `y` from two files, or from one if `y_path` is None.

    `matrix_name` selects a variable, and `options.target` a variable or a column. The shape of `y`
    is validated before its data is read.
    """
    if (options.columns or options.ignore) and not _is_table(matrix_path):
        raise InputError(f"--columns and --ignore are for a table, but {matrix_path} is not one")
    options = replace(options, indicators=not options.numeric_only)
    if not is_single_table(matrix_path, y_path):
        data = _read_arrays(matrix_path, y_path, matrix_name, options)
    elif options.target is None:
        raise InputError(
            f"{matrix_path}: select the column of y with --target, or give a file with y"
        )
    else:
        table = read_table(matrix_path, options)
        data = ProblemData(table.values[:, :-1], table.values[:, -1], table.names[:-1])
    return _drop_incomplete_rows(data, options) if options.drop_missing else data


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES


def _read_arrays(
    matrix_path: Path, y_path: Path | None, matrix_name: str | None, options: TableOptions
) -> ProblemData:
    matrix_table = y_table = None
    if _is_table(matrix_path) and matrix_name is None:
        matrix_table = read_table(matrix_path, replace(options, target=None))
        stored_matrix = _wrap_table(matrix_path, matrix_table)
    else:
        stored_matrix = inspect_matrix(matrix_path, matrix_name, None, _MATRIX_NAMES)
    missing_y_error = InputError(f"{matrix_path} holds only A: give the file with y after it")
    if y_path is None and matrix_path.suffix.lower() not in BUNDLE_SUFFIXES:
        raise missing_y_error
    check_problem_shapes(stored_matrix.shape, stored_matrix.shape[:1])
    if y_path is not None and _is_table(y_path):
        y_options = replace(
            options,
            header=options.header or None,  # The row count determines the rest.
            columns=[] if options.target is None else [options.target],
            ignore=(),
            target=None,
            indicators=False,
            expected_row_count=stored_matrix.shape[0],
        )
        y_table = read_table(y_path, y_options)
        stored_y = _wrap_table(y_path, y_table)
    else:
        stored_y = inspect_matrix(y_path or matrix_path, options.target, None, _TARGET_NAMES)
    if y_path is None and stored_y.variable == stored_matrix.variable:
        raise missing_y_error
    check_problem_shapes(stored_matrix.shape, stored_y.shape)
    if matrix_table and y_table:
        matrix_indices, y_indices = matrix_table.empty_row_indices, y_table.empty_row_indices
        if matrix_indices and y_indices and matrix_indices != y_indices:
            raise InputError(
                f"{matrix_path} and {y_path} have empty rows in different positions, so their rows "
                "may not correspond: remove them, or fill them with NA and pass --drop-missing"
            )
    for symbol, stored in (("A", stored_matrix), ("y", stored_y)):
        if stored.variable is not None:
            options.report(
                f"Read {symbol} from the variable {stored.variable!r}, of shape {stored.shape}."
            )
    names = matrix_table.names if matrix_table and not matrix_table.has_file_columns else None
    return ProblemData(stored_matrix.load(), to_dense_array(stored_y.load()), names)


def _wrap_table(path: Path, table: NumericTable) -> StoredMatrix:
    return StoredMatrix(path, table.values.shape, 0, lambda: table.values)


def _drop_incomplete_rows(data: ProblemData, options: TableOptions) -> ProblemData:
    """Drop each row that has a NaN in `A` or in `y`, from both."""
    row_count = data.A.shape[0]
    A = data.A if isinstance(data.A, np.ndarray) else data.A.tocsr()
    y = data.y if data.y.shape[:1] == (row_count,) else data.y.reshape(row_count)
    is_incomplete = np.zeros(row_count, np.bool_)
    for array in (A, y):
        is_incomplete[(array != array).nonzero()[0]] = True  # NaN, also in a sparse array
    if is_incomplete.all():
        raise InputError("every row has a missing value, so --drop-missing leaves none")
    if not is_incomplete.any():
        return data
    row_numbers = (np.flatnonzero(is_incomplete) + 1).tolist()
    options.report(
        f"Dropped {len(row_numbers)} of {row_count} rows for missing values: "
        f"data rows {format_list(row_numbers)}."
    )
    return ProblemData(A[~is_incomplete], y[~is_incomplete], data.names)
