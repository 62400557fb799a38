"""The lines of a graph file. NumPy tokenises and parses them, and errors name the line."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs.io.tables.cells import swap_decimal_marks
from cimcs.io.tables.source import open_text
from cimcs.utils.validation import require_memory
from cimcs_protocol.errors import InputError

_MEMORY_PER_FILE_BYTE = 12  # at the shortest lines, `1 2 1`
_MAX_QUOTED_LENGTH = 60
# Neither 5% nor a spreadsheet's #REF! or #N/A starts a comment.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*|^[ \t]*%.*", re.MULTILINE)
_LINE = re.compile(r"\S.*")
_TRAILING_PADDING = re.compile(r"[ \t,;|](?<![ \t,;|]{2})[ \t,;|]*+$", re.MULTILINE)
_FIRST_DELIMITER = re.compile(r"\d[\d.eE+]* *([,;|])")
_GROUPED_INTEGER = re.compile(r"(?<![\d,.])[1-9]\d{0,2}(,\d{3})++(?![\d,])")
_COMMA_NUMBER = re.compile(r"(?<![\d,.])[\d.]*+,[\d,.]*")


class Line(NamedTuple):
    number: int
    text: str

    def split_cells(self) -> list[str]:
        """Return the non-empty cells. A comma separates cells only if it ends the first one."""
        separator = re.escape(_find_delimiter(self.text) or " ")
        return re.findall(rf"[^\s{separator}]+", self.text)


class GraphText(NamedTuple):
    """Part of a file, without comments. Blank lines stay, so that line numbers hold."""

    path: Path
    text: str
    first_line_number: int = 1

    def iterate_lines(self) -> Iterator[Line]:
        """Yield the lines that are not blank."""
        number, offset = self.first_line_number, 0
        for match in _LINE.finditer(self.text):
            number += self.text.count("\n", offset, match.start())
            offset = match.start()
            yield Line(number, match[0])

    def get_line(self, index: int) -> Line:
        """Return the line at `index` among those that are not blank."""
        return next(islice(self.iterate_lines(), index, None))

    def skip_through(self, line: Line) -> "GraphText":
        """Return the part that follows `line`."""
        parts = self.text.split("\n", line.number - self.first_line_number + 1)
        is_last_line = len(parts) == line.number - self.first_line_number + 1
        return GraphText(self.path, "" if is_last_line else parts[-1], line.number + 1)

    def remove_matches(self, pattern: str) -> "GraphText":
        """Return the text without the matches of `pattern`, which must not span lines."""
        return self._replace(text=re.sub(pattern, "", self.text, flags=re.MULTILINE))

    def make_error(self, line: Line, reason: str) -> InputError:
        """Return an error that names the file and `line`."""
        return InputError(f"{self.path}, line {line.number} {reason}")

    def parse_numbers(self, decimal: str | None) -> NDArray[np.float64]:
        """Return finite numbers, in a row for each line: shape (lines, 2) or (lines, 3)."""
        first_line = next(self.iterate_lines(), None)
        if first_line is None:
            return np.empty((0, 3))
        delimiter = _find_delimiter(first_line.text)
        column_count = 2 if len(first_line.split_cells()) == 2 else 3
        content = self.text if delimiter == "," else self._convert_decimal_marks(decimal)
        numbers = _parse_lines(io.BytesIO(content.encode()), delimiter, column_count)
        if numbers is not None:
            return numbers
        # NumPy's messages count rows in several ways, so bisect for the first invalid line.
        lines = [line.encode() for line in _LINE.findall(content)]
        start, stop = 0, len(lines)
        while stop - start > 1:
            middle = (start + stop) // 2
            if _parse_lines(iter(lines[start:middle]), delimiter, column_count) is None:
                stop = middle
            else:
                start = middle
        line = self.get_line(start)
        raise self.make_error(
            line, f"must hold {column_count} real numbers, not {line.text[:_MAX_QUOTED_LENGTH]!r}"
        )

    def _convert_decimal_marks(self, decimal: str | None) -> str:
        """Return the text with decimal points. Digit groups are removed only given `decimal`."""
        if decimal is not None:
            text = swap_decimal_marks(self.text) if decimal == "," else self.text
            return _GROUPED_INTEGER.sub(lambda match: match[0].replace(",", ""), text)
        if "," not in self.text:
            return self.text
        numbers = (match[0] for match in _COMMA_NUMBER.finditer(self.text))
        if "." in self.text or all(map(_GROUPED_INTEGER.fullmatch, numbers)):
            line = next(line for line in self.iterate_lines() if "," in line.text)
            raise self.make_error(
                line, "has a comma that may mark decimals or thousands: pass --decimal"
            )
        return self.text.replace(",", ".")


def read_text(path: Path) -> str:
    """Return the decoded content, with typographic minus signs and spaces as ASCII."""
    require_memory(f"reading {path}", _MEMORY_PER_FILE_BYTE * path.stat().st_size)
    with open_text(path) as file:
        text = file.read().rstrip("\x1a")
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")


def remove_comments(path: Path, text: str) -> GraphText:
    """Remove comments, and the separators with which a spreadsheet pads short lines."""
    if "#" in text or "%" in text:
        text = _COMMENT.sub("", text)
    return GraphText(path, _TRAILING_PADDING.sub("", text.replace('"', "")))


def _find_delimiter(line: str) -> str | None:
    """Return the character that ends the first number, or None for white space."""
    match = _FIRST_DELIMITER.match(line)
    return match[1] if match else None


def _parse_lines(
    lines: Iterator[bytes], delimiter: str | None, column_count: int
) -> NDArray[np.float64] | None:
    try:
        numbers = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2, encoding="utf-8")
    except ValueError:
        return None
    return numbers if numbers.shape[1] == column_count and np.isfinite(numbers).all() else None
