"""Which row is the header, and where the data starts, inferred from the leading rows."""

import re
from collections.abc import Iterator
from itertools import filterfalse, islice, pairwise
from statistics import mode
from typing import NamedTuple

from cimcs.io.tables.cells import is_missing, is_number, parse_number
from cimcs.io.tables.options import TableOptions
from cimcs.io.tables.source import SAMPLE_ROW_COUNT, Row, TextSource
from cimcs_protocol.errors import InputError

_PROBED_COLUMNS = 32  # at each end of a wide table
_INVALID_NUMBER = re.compile(r"[-+]?inf(inity)?|(.*\s|\W*)\d+[.,．]\d.*")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?")


class Layout(NamedTuple):
    source: TextSource
    header_line: int | None
    header: list[str]  # a name for each column, which may be blank
    data_line: int  # no earlier line is data
    decimal: str | None  # None if the leading rows do not determine it


def is_comment(cells: list[str], width: int) -> bool:
    """Return whether a row starts with `#` and does not have the form of a data row."""
    first = cells[0]
    if not first.startswith("#"):
        return False
    if not first.strip("#") or len(cells) < width:
        return True
    if first.startswith("# "):
        return not first.lower().startswith("# of ")  # `# of rooms` is a column's name.
    return not (is_missing(first) or any(map(is_number, cells)))


def find_layout(source: TextSource, options: TableOptions) -> Layout:
    """Infer the layout of `source`. Raise `InputError` where two layouts are plausible."""
    rows = _read_sample(source)
    if source.delimiter == "," and _is_one_column(source, rows, options):
        source = source._replace(delimiter=";")
        rows = _read_sample(source)
    width, padded_width, numeric = _measure_columns(rows)
    comments = [row for row in rows if is_comment(row[1], width)]
    rows = [row for row in rows if not is_comment(row[1], width)]

    def iterate_probes(first_index: int) -> Iterator[list[str]]:
        """Yield the cells of the numeric columns, in each row."""
        for _, cells in rows[first_index:]:
            yield [cells[j].strip() for j in numeric if j < len(cells)]

    start = next((i for i, p in enumerate(iterate_probes(0)) if _is_data(p, len(numeric))), None)
    if start is None:
        raise InputError(f"{source.path} holds no columns of numbers")
    probes = list(islice(iterate_probes(0), start + SAMPLE_ROW_COUNT))
    body = probes[start:]
    decimal = options.decimal or (
        "." if source.delimiter == "," else _find_decimal(iterate_probes(start))
    )

    header = None
    index = _find_text_header(rows[: start + 1], width, padded_width)
    if index is not None and options.header is False:
        start = index
    elif index is not None:
        header = rows[index]
        if _is_ambiguous_header(probes[index], body, options):
            raise _build_ambiguity_error(source, header)
        # A row of units has no number. Any other is data, so that its invalid cell is reported.
        start = next((i for i in range(index + 1, start) if any(map(is_number, probes[i]))), start)
    elif _is_numeric_header(source, rows[start], body, width, options):
        header = rows[start]
    else:
        start = next((i for i in range(start) if not _is_title(rows[i][1], width)), start)
        if options.header is not False:
            header = _find_comment_header(comments, rows[start][0], width, source.delimiter)
    header_line, cells = header or (None, [])
    names = [""] * (width - len(cells)) + cells[: max(width, _count_cells(cells))]
    data_line = rows[start][0] + (rows[start][0] == header_line)
    return Layout(source, header_line, list(map(str.strip, names)), data_line, decimal)


def count_data_rows(source: TextSource, first_line: int, width: int, limit: int) -> int:
    """Count the data rows from `first_line`, but no more than `limit`, without parsing numbers."""
    rows = (cells for line, cells in source.iterate_rows() if line >= first_line and cells)
    return sum(islice((1 for cells in rows if not is_comment(cells, width)), limit))


def _read_sample(source: TextSource) -> list[Row]:
    rows = [row for row in islice(source.iterate_rows(), source.sample_line_count) if row[1]]
    if not rows:
        raise InputError(f"{source.path} is empty")
    return rows


def _is_one_column(source: TextSource, rows: list[Row], options: TableOptions) -> bool:
    """Return whether lines such as `3,25` each hold one number with a decimal comma."""
    if len(rows[-1][1]) > 2 and not is_comment(rows[-1][1], 2):
        return False
    rows = [row for row in rows if not is_comment(row[1], 2)]
    matches = [
        len(cells) < 3 and bool(_DECIMAL_COMMA.fullmatch(",".join(cells))) for _, cells in rows
    ]
    if not any(matches) or not all(matches[matches.index(True) :]):
        return False
    if not matches[0]:
        return len(rows[matches.index(True) - 1][1]) == 1
    if options.decimal is None and not options.header:
        raise InputError(
            f"{source.path}, line {rows[0][0]}: {','.join(rows[0][1])} may be one number or two: "
            "pass --decimal , or --decimal ."
        )
    return options.decimal == ","


def _find_decimal(rows: Iterator[list[str]]) -> str | None:
    """Return the decimal mark of the first cell that is a number with only one of the marks."""
    for cell in (cell for cells in rows for cell in cells if "." in cell or "," in cell):
        if len(marks := [mark for mark in ".," if parse_number(cell, mark)]) == 1:
            return marks[0]
    return None


def _count_cells(cells: list[str]) -> int:
    """Count the cells, without trailing blank ones."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def _measure_columns(rows: list[Row]) -> tuple[int, int, list[int]]:
    """Return the width without and with trailing blank cells, and indices of numeric columns."""
    tail = ([cells for _, cells in rows if cells[0][:1] != "#"] or [rows[-1][1]])[
        -SAMPLE_ROW_COUNT:
    ]
    padded_width = mode(map(len, reversed(tail)))
    tail = [cells for cells in tail if len(cells) == padded_width]
    width = max(map(_count_cells, tail)) or 1
    probed = sorted({*range(width)[:_PROBED_COLUMNS], *range(width)[-_PROBED_COLUMNS:]})
    numeric = [j for j in probed if _is_numeric_column([cells[j] for cells in tail])]
    return width, padded_width, numeric


def _is_numeric_column(cells: list[str]) -> bool:
    other_cells = list(filterfalse(is_number, cells))
    return len(cells) - len(other_cells) >= max(1, sum(not is_missing(c) for c in other_cells))


def _is_title(cells: list[str], width: int) -> bool:
    return not is_number(cells[0]) and (len(cells) < width or not is_missing(cells[0]))


def _find_comment_header(
    comments: list[Row], data_line: int, width: int, delimiter: str
) -> Row | None:
    """Return the last comment above the data if it names every column, as in `numpy.savetxt`."""
    line, (first, *cells) = max((row for row in comments if row[0] < data_line), default=(0, [""]))
    if first.lstrip("# ") or delimiter != " ":
        cells = [first.lstrip("# "), *cells]
    return (line, cells) if line and len(cells) == width else None


def _is_data(probe: list[str], numeric_count: int) -> bool:
    """Return whether the numeric columns hold only numbers and gaps, and are mostly filled."""
    filled_count = sum(cell not in ("", "-") for cell in probe)  # `-` is also a unit.
    is_filled = len(probe) == numeric_count and 2 * filled_count >= max(numeric_count, 1)
    return is_filled and all(is_number(cell) or is_missing(cell) for cell in probe)


def _find_text_header(rows: list[Row], width: int, padded_width: int) -> int | None:
    """Return the index of the fullest row that spans the table, or the first of adjacent ones.

    The last of `rows` is the first data row.
    """
    label = rows[-1][1][0].strip()
    has_row_labels = label.isdigit() or not (is_number(label) or is_missing(label))
    best_index, best_count, previous_line = None, 0, 0
    for index, (line, cells) in enumerate(rows[:-1]):
        # R writes no header cell for its row labels.
        is_r_header = has_row_labels and _count_cells(cells) == len(cells) == width - 1
        has_text = not all(is_missing(cell) or is_number(cell) for cell in cells)
        if has_text and (is_r_header or width <= _count_cells(cells) <= padded_width):
            name_count = sum(map(bool, map(str.strip, cells)))
            is_adjacent = line == previous_line + 1 and width > 1
            if name_count > best_count or (name_count == best_count and not is_adjacent):
                best_index, best_count = index, name_count
            previous_line = line
    return best_index


def _is_ambiguous_header(probe: list[str], body: list[list[str]], options: TableOptions) -> bool:
    """Return whether a row with text may be data with an invalid cell, instead of a header."""
    names = [cell.casefold() for cell in probe if not is_number(cell)]
    if options.header or (options.target or "\n").strip().casefold() in names:
        return False
    is_numeric = len(names) < len(probe) or all(map(_INVALID_NUMBER.fullmatch, names))
    return is_numeric and not _has_labels(probe, body)


def _is_numeric_header(
    source: TextSource, row: Row, body: list[list[str]], width: int, options: TableOptions
) -> bool:
    """Return whether `row`, the first row of numbers, is a header. `body[0]` is its probe."""
    line, cells = row
    has_index = width > 1 and not cells[0].strip()
    is_range = all(cell.strip() == str(j) for j, cell in enumerate(cells[has_index:width]))
    is_plausible = len(body) > 1 and (is_range or _has_labels(body[0], body[1:]))
    if not (is_plausible if options.header is None else options.header):
        return False
    if is_range and (has_index or (width > 2 and _has_fractions(body[1:]))):
        return True  # pandas's default column names
    # --header applies to all files, so a known row count takes precedence.
    row_count = options.expected_row_count or (options.is_square and not options.header) * width
    if row_count:
        extra_count = count_data_rows(source, line, width, row_count + 2) - row_count
        if extra_count in (0, 1) or len(body) == 1:
            return extra_count == 1
    if options.header:
        return True
    raise _build_ambiguity_error(source, row)


def _has_fractions(rows: list[list[str]]) -> bool:
    """Return whether every column has a decimal mark in most rows."""
    columns = zip(*rows, strict=False)
    return all(2 * sum("." in c or "," in c for c in cells) > len(cells) for cells in columns)


def _has_labels(probe: list[str], body: list[list[str]]) -> bool:
    """Return whether the numbers in `probe` are monotonic and unlike `body`, as wavelengths are."""
    indices = [j for j, cell in enumerate(probe) if is_number(cell)]
    cells, *body = ([row[j] for j in indices if j < len(row)] for row in (probe, *body))
    labels = _parse_reals(cells)
    steps = [right - left for left, right in pairwise(labels)]
    if not steps or not (min(steps) > 0 or max(steps) < 0):
        return False
    if all(map(str.isdigit, cells)) and _has_fractions(body):
        return True
    values = _parse_reals([cell for row in body for cell in row])
    low, high = min(values, default=0), max(values, default=0)
    return len(body) > 1 and not any(2 * low - high <= label <= 2 * high - low for label in labels)


def _parse_reals(cells: list[str]) -> list[float]:
    numbers = (parse_number(cell, ".") or parse_number(cell, ",") for cell in cells)
    return [number.value.real for number in numbers if number]


def _build_ambiguity_error(source: TextSource, row: Row) -> InputError:
    line, cells = row
    return InputError(
        f"{source.path}, line {line} may be a header or data "
        f"({source.delimiter.join(cells)[:60]!r}): pass --header or --no-header"
    )
