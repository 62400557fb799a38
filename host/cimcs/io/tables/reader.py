"""Numeric tables in text files, as spreadsheets, R, pandas and MATLAB save them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs.io.stored_matrix import wrap_read_errors
from cimcs.io.tables import columns
from cimcs.io.tables.grid import CellGrid
from cimcs.io.tables.layout import Layout, count_data_rows, find_layout
from cimcs.io.tables.options import TableOptions
from cimcs.io.tables.source import open_source
from cimcs.utils.validation import require_memory
from cimcs_protocol.errors import InputError
from cimcs_protocol.wire.envelope import sanitise_text

_MAX_LISTED_ITEMS = 20
_BLOCK_CELLS = 1 << 16


class NumericTable(NamedTuple):
    values: NDArray[Any]  # (row_count, len(names)), float64 or complex128
    names: list[str]
    has_file_columns: bool  # whether these are the file's columns, one for one
    empty_row_indices: set[int]  # of the rows that follow an empty row, which was skipped


def read_table(path: Path, options: TableOptions) -> NumericTable:
    """Read a delimited text file, and pass what was read or changed to `options.report`.

    Raise `InputError` if the file is malformed, or can be read in two ways.
    """
    with wrap_read_errors(path):
        layout = find_layout(open_source(path), options)
        _check_row_count(layout, options.expected_row_count)
        names = [name or str(number) for number, name in enumerate(layout.header, start=1)]
        grid = CellGrid(layout)
    remarks: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    indices = []
    for index, reason in _classify_columns(grid, layout, names, options).items():
        if reason:
            remarks["Left out", reason].append(names[index])
        else:
            indices.append(index)
    if len(indices) <= (options.target is not None):
        raise InputError(f"{path}: no column of data remains")
    _check_gaps(grid, indices, names, options.drop_missing, path)

    features: list[tuple[str, int, int | None]] = []  # name, column index, and category code
    for index in indices:
        name, notes = names[index], grid.notes.get(index)
        if notes and notes.texts:
            reference, *categories = sorted(
                notes.texts, key=lambda text: (text != "-", text.casefold(), text)
            )
            features += [(f"{name}={text}", index, notes.texts[text]) for text in categories]
            baseline = repr(reference) if reference else "blank cells"
            remark = f"indicators of {format_list(categories)} against {baseline}"
            remarks["Converted", remark].append(name)
            for spelling, text in notes.merged_spellings.items():
                remarks["Converted", f"{spelling!r} is {text!r}"].append(name)
            continue
        features.append((name, index, None))
        if notes:
            if len(units := sorted(notes.units - {""})) > 1:
                raise InputError(f"{path}: column {name!r} mixes the units {format_list(units)}")
            if "%" in units and notes.percentage_count < np.sum(abs(grid.values[:, index]) > 0):
                raise InputError(
                    f"{path}: column {name!r} mixes percentages with plain numbers, so 5 may mean "
                    "5 or 0.05: write % in every cell or in none"
                )
            conversions = ["5% is 0.05" if unit == "%" else f"{unit} is removed" for unit in units]
            for conversion in conversions + ["(5) is -5"] * notes.has_parentheses:
                remarks["Converted", conversion].append(name)

    header = f"header on line {layout.header_line}" if layout.header_line else "no header"
    options.report(
        f"Read {len(grid.lines)} x {len(names)} (rows x columns) from {sanitise_text(path.name)}; "
        f"{header}" + (f": {format_list(names, 6)}." if layout.header_line else ".")
    )
    if skipped_lines := [line for line in grid.skipped_lines if line < grid.lines[-1]]:
        options.report(
            f"Skipped titles, units, comments or empty rows: lines {format_list(skipped_lines)}."
        )
    if grid.has_trailing_cells:
        options.report(f"Skipped the empty cells after column {len(names)}.")
    for (action, reason), column_names in remarks.items():
        options.report(f"{action} {format_list(column_names, len(names))}: {reason}.")
    output_names = [name for name, _, _ in features]
    return NumericTable(
        _gather_values(grid, features), output_names, output_names == names, grid.empty_row_indices
    )


def format_list(items: Sequence[object], max_count: int = _MAX_LISTED_ITEMS) -> str:
    """Return the first `max_count` items as text, with the count of the others."""
    listed = ", ".join(map(repr, items[:max_count]))
    return f"{listed} and {len(items) - max_count} more" if len(items) > max_count else listed


def _check_row_count(layout: Layout, expected: int | None) -> None:
    if expected is not None:
        count = count_data_rows(layout.source, layout.data_line, len(layout.header), expected + 2)
        if count not in (1, expected):
            raise InputError(
                f"{layout.source.path} has {count}{' or more' * (count > expected + 1)} rows, "
                f"but A needs {expected}"
                + (": if a first row is a header, pass --header" * (abs(count - expected) == 1))
            )


def _classify_columns(
    grid: CellGrid, layout: Layout, names: list[str], options: TableOptions
) -> dict[int, str | None]:
    """Map each selected column's index to why it is excluded, or to None. The target is last."""
    targets = [] if options.target is None else [columns.find_column(names, options.target, layout)]
    requested = columns.match_columns(names, options.columns, layout)
    ignored = columns.match_columns(names, options.ignore, layout)
    reasons = {}
    for index in sorted((requested or set(range(len(names)))) - ignored - set(targets)) + targets:
        reason, is_text = None, False
        if not requested and index not in targets:
            reason = columns.find_exclusion_by_name(grid, layout, index, options.numeric_only)
        if not reason and index in grid.notes:
            reason = columns.find_exclusion_by_content(grid, layout, index, names[index])
            is_text = bool(grid.notes[index].texts)
        if index in targets and (reason or is_text):
            raise InputError(f"{layout.source.path}: the column {names[index]!r} holds no numbers")
        reasons[index] = reason or ("text" if is_text and not options.indicators else None)
    return reasons


def _check_gaps(
    grid: CellGrid, indices: list[int], names: list[str], drop_missing: bool | None, path: Path
) -> None:
    for index in filter(grid.notes.__contains__, indices):
        is_gap = np.asarray(grid.notes[index].codes) < 0
        if is_gap.sum() == len(grid.lines) > 1:
            raise InputError(f"{path}: column {names[index]!r} has no values")
        if is_gap.any() and not drop_missing:
            line = grid.lines[np.flatnonzero(np.isnan(grid.values[:, index]))[is_gap.argmax()]]
            advice = "" if drop_missing is None else ": pass --drop-missing to drop such rows"
            raise InputError(f"{path}, line {line}: column {names[index]!r} has no value{advice}")


def _gather_values(grid: CellGrid, features: list[tuple[str, int, int | None]]) -> NDArray[Any]:
    """Return a column for each feature. This overwrites `grid.values` if the result fits in it."""
    source, shape = grid.values, (len(grid.values), len(features))
    if shape[1] <= source.shape[1]:
        values = source.reshape(-1)[: shape[0] * shape[1]].reshape(shape)
    else:
        require_memory(f"a table of shape {shape}", source.itemsize * shape[0] * shape[1])
        values = np.empty(shape, source.dtype)
    indices = np.array([index for _, index, _ in features])
    if not np.array_equal(indices, np.arange(source.shape[1])):
        step = _BLOCK_CELLS // shape[1] + 1
        for start in range(0, shape[0], step):
            values[start : start + step] = source[start : start + step].take(indices, axis=1)
    for output_index, (_, index, code) in enumerate(features):
        if code is not None:
            codes = np.asarray(grid.notes[index].codes)
            values[:, output_index] = np.where(codes < 0, np.nan, codes == code)
    return values.real if np.iscomplexobj(values) and not values.imag.any() else values
