"""Read a sweep's table back, with every column and cell that a user has added to it."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from cimcs.studies.run import Run
from cimcs_protocol.errors import InputError

VERSION = "1"
BYTE_ORDER_MARK = "\ufeff"
# The sweep interprets only ASCII cells. Bytes that are not UTF-8 pass through unchanged, so a
# user's text keeps its encoding, whichever that is.
ENCODING, ENCODING_ERRORS = "utf-8", "surrogateescape"


class Column(NamedTuple):
    """Names may repeat or be empty, so a name alone does not identify a column."""

    name: str
    occurrence: int = 0  # 0 for the sweep's column, and from 1 for other columns of this name


Cells = dict[Column, str]


class StoredTable(NamedTuple):
    rows: dict[str, Cells]  # by run name
    user_columns: list[Column]
    has_byte_order_mark: bool


def format_settings(run: Run) -> dict[str, str]:
    """Return the cells that the study determines, by column name."""
    identity = {"trial": run.trial, "seed": run.seed, "run": run.name, "table_version": VERSION}
    return {name: format_cell(value) for name, value in (run.labels | identity).items()}


def format_cell(value: object) -> str:
    """Return the text of a setting or score, which is empty for None."""
    return "" if value is None else str(value)


def read_table(path: Path, runs: Mapping[str, Run], sweep_columns: Sequence[str]) -> StoredTable:
    """Read the rows of finished `runs`. Raise InputError if the file has any other row.

    `sweep_columns` are the names of the columns that the sweep writes, in their order.
    """
    content = path.read_bytes().decode(ENCODING, ENCODING_ERRORS) if path.exists() else ""
    if not content:
        return StoredTable({}, [], False)
    header, lines = _parse_lines(path, content.removeprefix(BYTE_ORDER_MARK), runs)
    run_index = _find_column_index(header, lines.values(), "run", runs)
    version_index = _find_column_index(header, lines.values(), "table_version", {VERSION})
    lines_by_run: dict[str, list[str]] = {}
    for line_number, cells in lines.items():
        if not (cells[version_index].strip() and _is_same_value(cells[version_index], VERSION)):
            reason = f"is damaged, or of another version: its table_version is not {VERSION}"
        elif (run_name := cells[run_index].strip()) not in runs:
            reason = "is a run that this study lacks"
        elif lines_by_run.setdefault(run_name, cells) != cells:
            reason = f"repeats run {run_name} with different cells"
        else:
            continue
        raise _build_error(f"line {line_number} of {path} {reason}")
    finished = [(format_settings(runs[name]), cells) for name, cells in lines_by_run.items()]
    score_names = next(iter(runs.values())).score_names
    columns = _identify_columns(header, sweep_columns, score_names, finished)
    rows = {
        name: {column: cell for column, cell in zip(columns, cells, strict=True) if cell}
        for name, cells in lines_by_run.items()
    }
    user_columns = [column for column in columns if column.occurrence]
    return StoredTable(rows, user_columns, content.startswith(BYTE_ORDER_MARK))


def _build_error(message: str) -> InputError:
    return InputError(f"{message}. The file is unchanged: correct it, or choose another output")


def _parse_lines(
    path: Path, text: str, runs: Mapping[str, Run]
) -> tuple[list[str], dict[int, list[str]]]:
    """Return the header, and the non-blank rows by line number, padded to equal length."""
    header: list[str] = []
    lines = {}
    physical_lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(physical_lines, strict=True)
    line_number = 1
    try:
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                pass
            elif header:
                lines[line_number] = cells
            elif {"run", "table_version"} <= {cell.strip() for cell in cells}:
                header = cells
            else:
                break
            line_number = reader.line_num + 1
    except csv.Error as error:
        # A partial write can end inside quotes.
        is_last_line = line_number == len(physical_lines)
        if header and not (is_last_line and _is_partial_write(physical_lines[-1], header, runs)):
            raise _build_error(f"line {line_number} of {path} is not valid CSV: {error}") from None
    if not header:
        raise _build_error(
            f"{path} is not a comma-separated table as a sweep writes it: its first row must name "
            "the columns run and table_version, in UTF-8 or an 8-bit encoding"
        )
    if len(physical_lines) in lines and _is_partial_write(physical_lines[-1], header, runs):
        del lines[len(physical_lines)]
    column_count = max(map(len, [header, *lines.values()]))
    for cells in (header, *lines.values()):
        cells += [""] * (column_count - len(cells))
    return header, lines


def _is_partial_write(line: str, header: list[str], runs: Mapping[str, Run]) -> bool:
    """Whether `line` is the start of a row of one of `runs`, as a killed sweep leaves it."""
    if line.endswith(("\r", "\n")) or len(line) > csv.field_size_limit():
        return False
    cells = next(csv.reader([line]))
    if cells[len(header) - 1 :] not in ([], [""]) or header[-1] != "table_version":
        return False
    # The sweep writes the settings first, and `seed` is the last of them.
    setting_names = header[: header.index("seed") + 1] if "seed" in header else header
    written = ",".join(cells[: len(setting_names)])
    return any(
        ",".join(settings.get(name, "") for name in setting_names).startswith(written)
        for settings in map(format_settings, runs.values())
    )


def _find_column_index(
    header: list[str], rows: Collection[list[str]], name: str, valid_cells: Container[str]
) -> int:
    """Return the index of column `name`; of several, the one with the most `valid_cells`."""
    indices = (index for index, column_name in enumerate(header) if column_name.strip() == name)
    return max(indices, key=lambda index: sum(row[index].strip() in valid_cells for row in rows))


def _identify_columns(
    header: list[str],
    sweep_columns: Sequence[str],
    score_names: Sequence[str],
    finished: list[tuple[dict[str, str], list[str]]],
) -> list[Column]:
    """Match each of `sweep_columns` to at most one column of `header`. The rest are the user's.

    The sweep rewrites its settings, so a column is taken for a setting only if it holds nothing
    else. `finished` has each row's expected settings and its cells.
    """
    names = [name.strip() for name in header]
    adjacent_names = set(pairwise(sweep_columns))

    def count_expected_neighbours(index: int) -> int:
        return len(adjacent_names.intersection(pairwise(names[max(index - 1, 0) : index + 2])))

    sweep_indices = set()
    for name in sweep_columns:
        candidates = [index for index, column_name in enumerate(names) if column_name == name]
        if name not in (*score_names, "machine", "seconds"):
            candidates = [
                index
                for index in candidates
                if all(
                    _is_same_value(row[index], settings.get(name, "")) for settings, row in finished
                )
            ]
        if candidates:
            sweep_indices.add(max(candidates, key=count_expected_neighbours))
    columns, occurrences = [], Counter[str]()
    for index, name in enumerate(header):
        if index in sweep_indices:
            columns.append(Column(names[index]))
        else:
            occurrences[name] += 1
            columns.append(Column(name, occurrences[name]))
    return columns


def _is_same_value(cell: str, setting: str) -> bool:
    """Whether `cell` is empty, or `setting` as a spreadsheet saves it: FALSE, 0, 2.30622E+14."""
    if cell.strip().lower() in ("", setting.lower()):
        return True
    try:
        digit_count = len(Decimal(cell).as_tuple().digits)
        return float(cell) == float(f"{float(setting):.{digit_count}g}")
    except (ArithmeticError, ValueError):
        return False
