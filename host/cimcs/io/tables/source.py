"""A text file as a stream of rows: charset-normalizer decodes it, and `csv` handles quoting."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from math import inf
from pathlib import Path
from statistics import median_low
from typing import NamedTuple, TextIO

from cimcs.io.tables.cells import is_number, swap_decimal_marks
from cimcs_protocol.errors import InputError

MAX_TEXT_BYTES = 1 << 30
MAX_LINE_CHARACTERS = 1 << 26
SAMPLE_ROW_COUNT = 20
_CHUNK_BYTES = 1 << 16
_PADDING = " \n\ufeff\x1a"  # with a byte order mark, and the end-of-file mark of DOS
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in priority order: cp1252 decodes almost any bytes
_DELIMITERS = ";|\t, "  # in priority order: commas and spaces also occur inside numbers

Row = tuple[int, list[str]]  # the line number, from 1, and the cells


class TextSource(NamedTuple):
    path: Path
    encoding: str
    delimiter: str
    sample_line_count: int  # the leading lines from which the layout is inferred

    def iterate_rows(self, swap_marks: bool = False) -> Iterator[Row]:
        """Yield every row; an empty one has no cells. `swap_marks` exchanges commas and points.

        On a line without quotes, `str.split` gives the cells of `csv.reader` in two thirds of the
        time. pandas, Polars and Arrow are slower on 20,000 columns, and slow to import.
        """
        delimiter = swap_decimal_marks(self.delimiter) if swap_marks else self.delimiter
        with self.path.open(encoding=self.encoding) as file:
            lines = enumerate(map(swap_decimal_marks, file) if swap_marks else file, start=1)
            separators = " \t;|" + ("." if swap_marks else ",")
            for line, text in lines:
                text = text.strip(_PADDING)
                if not text.lstrip(separators):
                    yield line, []
                elif '"' in text:
                    yield line, self._split_quoted(line, text, lines, delimiter)
                elif delimiter != " ":
                    yield line, text.split(delimiter)
                else:  # A non-breaking space groups thousands.
                    yield line, text.split() if text.isascii() else re.findall("[^ \t]+", text)

    def _split_quoted(
        self, line: int, text: str, lines: Iterator[tuple[int, str]], delimiter: str
    ) -> list[str]:
        """Tokenise `text`, consuming more of `lines` if a quoted cell spans several."""
        is_strict = not text.startswith("# ")  # A comment may have unbalanced quotes.
        texts = chain(
            [text.expandtabs(1) if delimiter == " " else text],
            (f" {text.strip(_PADDING)}" for _, text in lines) if is_strict else (),
        )
        reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=is_strict)
        try:
            return next(reader)
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {line} has an unclosed or misplaced quote: {error}"
            ) from None


def open_text(path: Path) -> TextIO:
    """Open a file in UTF-8, UTF-16 or Windows-1252."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB of text: save it as .npy")
    with path.open("rb") as file:
        chunks = iter(lambda: file.read(_CHUNK_BYTES) + file.readline(MAX_LINE_CHARACTERS), b"")
        chunk = next((chunk for chunk in chunks if not chunk.isascii()), None)
        if chunk is None:
            return path.open(encoding="utf_8")
        if b"\0" in chunk:  # End on a whole UTF-16 code unit.
            chunk += file.read(len(chunk) % 2)
    import charset_normalizer

    matches = charset_normalizer.from_bytes(chunk, cp_isolation=_ENCODINGS, threshold=1)
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index, default=None)
    if encoding is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return path.open(encoding="utf_8_sig" if encoding == "utf_8" else encoding)


def open_source(path: Path) -> TextSource:
    """Determine the encoding of `path`, and its delimiter from the leading lines."""
    sample: list[str] = []
    size = 0
    with open_text(path) as file:
        while (
            size < _CHUNK_BYTES or len(sample) < SAMPLE_ROW_COUNT
        ) and size < MAX_LINE_CHARACTERS:
            if not (text := file.readline(MAX_LINE_CHARACTERS)):
                break
            if len(text) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path} has a line of over {len(text) >> 20} MiB: save it as .npy"
                )
            size += len(text)
            sample.append(text if len(text) < 1024 else text[:1024].rstrip("+-.,eE"))
        return TextSource(path, file.encoding, _select_delimiter(sample), len(sample))


def _select_delimiter(sample: list[str]) -> str:
    """Of the delimiters in most of the last lines, return the one that leaves the least text.

    `csv.Sniffer` fails on titles and ragged rows, and CleverCSV on wide tables with spaces in text.
    """
    lines = [text for line in sample if (text := line.strip(" \n")) and not text.startswith("# ")]
    lines = [re.sub(r'"[^"]*"', "q", text) for text in lines[-SAMPLE_ROW_COUNT:]]

    def count_text_characters(delimiter: str) -> tuple[float, int]:
        """Return the count in the median line, which is not a header, and the total."""
        rows = (text.split(None if delimiter == " " else delimiter) for text in lines)
        counts = [sum(len(cell.strip()) for cell in row if not is_number(cell)) for row in rows]
        median = median_low(counts)
        return inf if median and delimiter == " " else median, sum(counts)  # Text contains spaces.

    common = [mark for mark in _DELIMITERS if 2 * sum(mark in text for text in lines) > len(lines)]
    return common[0] if len(common) == 1 else min(common, key=count_text_characters, default="\t")
