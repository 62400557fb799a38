"""The data rows of a table, parsed by fastnumbers in blocks to bound the memory."""

import re
import unicodedata
from array import array
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import nan
from typing import Any

import fastnumbers
import numpy as np
from numpy.typing import NDArray

from cimcs.io.tables.cells import is_missing, parse_number, swap_decimal_marks
from cimcs.io.tables.layout import Layout, is_comment
from cimcs.utils.validation import require_memory
from cimcs_protocol.errors import InputError

_MAX_SPELLINGS = 100  # distinct texts in a column, so that their codes fit in int8
BLANK, DASH, MISSING = -1, -2, -3
_GAP_CODES = {"": BLANK, "-": DASH}
_BLOCK_CELLS = 1 << 12  # small enough for the cell strings to stay in the CPU cache
_MEMORY_CHECK_CELLS = 1 << 24
_TOTALS = re.compile(r"(grand )?(totals?|sum|mean|average)( \(.*\))?:?", re.IGNORECASE)
_SUBTOTAL = re.compile(r"\s*sub[- ]?totals?\b", re.IGNORECASE)  # Never data, in any row
# These may follow a row of totals. Alone, they may be data: Max is a name, and SD a state.
_STATISTICS = re.compile(
    r"(s\.?[de]\.?m?|(st|std|standard)[. ]*(dev(iation)?|err(or)?)?\.?|var(iance)?|cv|median"
    r"|min(imum)?|max(imum)?|range|count|n):?",
    re.IGNORECASE,
)
_MAX_SUMMARY_ROWS = 12


@dataclass
class ColumnNotes:
    """What a column holds other than plain numbers."""

    texts: dict[str, int] = field(default_factory=dict)  # up to _MAX_SPELLINGS + 1, with codes
    # For each cell that is not a number: BLANK, DASH, MISSING, or the code of its text.
    codes: "array[int]" = field(default_factory=partial(array, "b"))
    units: set[str] = field(default_factory=set)
    has_parentheses: bool = False
    percentage_count: int = 0  # of those that are not zero
    merged_spellings: dict[str, str] = field(default_factory=dict)  # each with its key in `texts`

    def convert_gaps_to_category(self) -> None:
        """In a column without numbers, make `-` a category beside `+`, and a blank beside a flag.

        A flag is a column's only text, such as `yes`, if it occurs more than once.
        """
        codes = np.asarray(self.codes)
        for text, code in _GAP_CODES.items():
            is_gap = codes == code
            is_flag = len(self.texts) == 1 and (codes >= 0).sum() == (~is_gap).sum() > 1
            if is_gap.any() and (is_flag or (code == DASH and "+" in self.texts)):
                codes[is_gap] = self.texts[text] = len(self.texts)

    def merge_spellings(self) -> None:
        """Merge texts that differ only in case, width, spacing or a final point.

        They take their most frequent spelling. If no other difference exists, as among the
        genotypes AA, Aa and aa, the case is data.
        """
        groups = defaultdict(list)
        for text in self.texts:
            words = unicodedata.normalize("NFKC", text).casefold().removesuffix(".").split()
            groups[" ".join(words)].append(text)
        if not 1 < len(groups) < len(self.texts) <= _MAX_SPELLINGS:
            return
        codes = np.asarray(self.codes)
        for spellings in groups.values():
            common = max(spellings, key=lambda text: np.count_nonzero(codes == self.texts[text]))
            for text in filter(common.__ne__, spellings):
                codes[codes == self.texts.pop(text)] = self.texts[common]
                self.merged_spellings[text] = common


class CellGrid:
    """`values` is (row_count, width), with NaN for text and gaps. `lines` is (row_count,)."""

    def __init__(self, layout: Layout) -> None:
        self.notes: defaultdict[int, ColumnNotes] = defaultdict(ColumnNotes)
        self.lines = array("i")
        self.skipped_lines = array("i")  # titles, units, comments and empty rows
        self.empty_row_indices: set[int] = set()  # of the data rows that follow an empty row
        self.has_trailing_cells = False
        self._layout, self._width = layout, len(layout.header)
        self._real, self._imaginary = array("d"), array("d")
        self._parse_number = lru_cache(_BLOCK_CELLS)(parse_number)
        self._restore_cell = lru_cache(_BLOCK_CELLS)(partial(_restore_cell, layout.decimal))
        self._read_rows()
        self.values: NDArray[Any] = np.asarray(self._real).reshape(-1, self._width)
        if self._imaginary:
            self.values = self.values.astype(complex)
            self.values.reshape(-1).imag[: len(self._imaginary)] = self._imaginary
        self.empty_row_indices -= {0, len(self.lines)}

    def _read_rows(self) -> None:
        source, header_line, _, data_line, decimal = self._layout
        width, append_line = self._width, self.lines.append
        block: list[str] = []
        last_rows: deque[list[str]] = deque(maxlen=_MAX_SUMMARY_ROWS)
        for line, cells in source.iterate_rows(swap_marks=decimal == ","):
            if not cells or line < data_line or ("#" in cells[0] and is_comment(cells, width)):
                if not cells:
                    self.empty_row_indices.add(len(self.lines))
                if line != header_line:
                    self.skipped_lines.append(line)
                continue
            if len(cells) != width:
                if len(cells) < width or any(map(str.strip, cells[width:])):
                    count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
                    raise InputError(f"{source.path}, line {line} has {count}, not {width}")
                del cells[width:]
                self.has_trailing_cells = True
            if len(block) >= _BLOCK_CELLS:
                self._append_block(block)
                block = []
            append_line(line)
            block += cells
            last_rows.append(cells)
        if not block:
            raise InputError(f"{source.path} has a header but no data rows")
        self._append_block(block)
        for index, notes in self.notes.items():
            if len(notes.codes) == len(self.lines):
                notes.convert_gaps_to_category()
            notes.merge_spellings()
            labels = [self._restore_cell(cells[index]) for cells in last_rows]
            self._check_summary_rows(notes, labels)

    def _check_summary_rows(self, notes: ColumnNotes, labels: list[str]) -> None:
        """Reject a row of totals at the end. `labels` are the last cells of one column."""
        for offset, label in enumerate(reversed(labels), start=1):
            if _TOTALS.fullmatch(label):
                code = notes.codes[-offset]
                if code > _MAX_SPELLINGS or notes.codes.count(code) == 1:  # not a category
                    raise InputError(
                        f"{self._layout.source.path}, line {self.lines[-offset]} is a row of "
                        f"totals: remove it{' and the rows below it' * (offset > 1)}"
                    )
            elif not _STATISTICS.fullmatch(label):
                return

    def _append_block(self, cells: list[str]) -> None:
        if len(self._real) % _MEMORY_CHECK_CELLS + len(cells) >= _MEMORY_CHECK_CELLS:
            require_memory(f"reading more of {self._layout.source.path}", 8 * _MEMORY_CHECK_CELLS)
        values = np.empty(len(cells))
        fastnumbers.try_array(cells, values, on_fail=nan)
        indices = np.flatnonzero(~np.isfinite(values)).tolist()
        if indices:
            values[indices] = [self._parse_cell(cells[index], index) for index in indices]
        self._real.frombytes(values.tobytes())

    def _parse_cell(self, cell: str, index: int) -> float:
        """Return the real part of a formatted number. Record any other cell, and return NaN."""
        notes = self.notes[index % self._width]
        if _SUBTOTAL.match(cell):
            line = self.lines[(len(self._real) + index) // self._width]
            raise InputError(f"{self._layout.source.path}, line {line} is a subtotal: remove it")
        if len(notes.texts) > _MAX_SPELLINGS:
            notes.codes.append(_MAX_SPELLINGS + 1)
        elif (cell := self._restore_cell(cell)) in notes.texts:
            notes.codes.append(notes.texts[cell])
        elif number := self._parse_number(cell, self._layout.decimal):
            notes.units.add(number.unit)
            notes.percentage_count += number.unit == "%" and number.value != 0
            notes.has_parentheses |= number.is_parenthesised
            if number.value.imag:
                self._imaginary.frombytes(
                    bytes(8 * (len(self._real) + index - len(self._imaginary)))
                )
                self._imaginary.append(number.value.imag)
            return number.value.real
        elif is_missing(cell):
            notes.codes.append(_GAP_CODES.get(cell, MISSING))
        else:
            notes.codes.append(notes.texts.setdefault(cell, len(notes.texts)))
        return nan


def _restore_cell(decimal: str | None, cell: str) -> str:
    """Return `cell` with the file's own commas and points, and without padding."""
    cell = swap_decimal_marks(cell) if decimal == "," else cell
    return unicodedata.normalize("NFC", cell.strip())
