"""Which columns are data: selection by name, then classification by content."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from cimcs.io.stored_matrix import find_name
from cimcs.io.tables.cells import is_number
from cimcs.io.tables.grid import BLANK, CellGrid, ColumnNotes
from cimcs.io.tables.layout import Layout
from cimcs_protocol.errors import InputError

_MAX_CATEGORIES = 20
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|unnamed: 0)|.*[a-z]I[dD]")
_DATE_NAME = re.compile(r"(.*[ _.-])?(date|datetime|timestamp)", re.IGNORECASE)
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(?!\d)|(19|20)\d\d[-/](\d\d|q\d)$|\d\d?:\d\d"
    rf"|\d\d?\.?[- ]{_MONTH}[- ]\d|{_MONTH}[- ]\d",
    re.IGNORECASE,
)
_MALFORMED_NUMBER = re.compile(r"\W*(\d+[.,．]\d.*|\d+-|inf(inity)?|\d+e\+?\d+)", re.IGNORECASE)
_QUANTITY = re.compile(r"\W*\d+\s*\D*")


def find_column(names: list[str], name: str, layout: Layout) -> int:
    """Return the index of `name`, in any letter case if that is unambiguous."""
    candidates = dict.fromkeys([name, name.lstrip("# ")])  # A leading `#` is read as a comment's.
    return names.index(find_name(list(candidates), names, f"{layout.source.path}: the column"))


def match_columns(names: list[str], patterns: Sequence[str], layout: Layout) -> set[int]:
    """Return the indices of the names that equal, or else match, each glob pattern."""
    indices: set[int] = set()
    for pattern in patterns:
        matches = {j for j, name in enumerate(names) if name == pattern} or {
            j for j, name in enumerate(names) if fnmatchcase(name.casefold(), pattern.casefold())
        }
        indices |= matches or {find_column(names, pattern, layout)}
    return indices


def find_exclusion_by_name(
    grid: CellGrid, layout: Layout, index: int, numeric_only: bool
) -> str | None:
    """Return why the header marks column `index` as not data, or None."""
    name = layout.header[index]
    if layout.header_line is None or len(layout.header) == 1:
        return None
    if index == 0 and not name:
        return "a row index"
    if numeric_only:
        return None
    if _DATE_NAME.fullmatch(name):  # Dates may be stored as serial numbers.
        return "dates or times"
    if _IDENTIFIER_NAME.fullmatch(name) and not _has_categories(grid.notes.get(index)):
        values = grid.values[:, index].real
        if len(np.unique(values, equal_nan=False)) == len(values) and not (values % 1 > 0).any():
            return "identifiers"
    return None


def find_exclusion_by_content(grid: CellGrid, layout: Layout, index: int, name: str) -> str | None:
    """Return why column `index` is neither numeric nor categorical, or None.

    Raise `InputError` if it mixes numbers with text, or holds numbers in an unknown notation.
    """
    texts, codes = grid.notes[index].texts, np.asarray(grid.notes[index].codes)
    has_numbers = len(codes) < len(grid.lines)
    if not texts:
        # Excluding a column of a file without a header would shift the indices of the others.
        is_empty = layout.header_line and not has_numbers and (codes == BLANK).all()
        return "empty" if is_empty else None
    if not has_numbers and all(map(_DATE.match, texts)):
        return "dates or times"
    if not has_numbers and not all(map(_MALFORMED_NUMBER.fullmatch, texts)):
        if len(texts) == 1:
            return "text with a single value"
        if _has_categories(grid.notes[index]):
            return None
        if not all(map(_QUANTITY.fullmatch, texts)):
            return "identifiers or free text"
    text = next(iter(texts))
    line = grid.lines[np.flatnonzero(np.isnan(grid.values[:, index]))[np.argmax(codes >= 0)]]
    cause = (
        "whose marks may be for decimals or thousands: pass --decimal , or --decimal ."
        if is_number(text)
        else "which is not a number"
    )
    raise InputError(
        f"{layout.source.path}, line {line}: column {name!r} has {text[:80]!r}, {cause}"
    )


def _has_categories(notes: ColumnNotes | None) -> bool:
    """Return whether a column has a few texts, which occur at least twice on average."""
    if notes is None:
        return False
    text_count = int((np.asarray(notes.codes) >= 0).sum())
    return 1 < len(notes.texts) <= min(_MAX_CATEGORIES, text_count // 2)
