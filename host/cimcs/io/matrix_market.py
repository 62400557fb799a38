"""Matrix Market files, plain or gzipped, read in chunks so that limits apply before allocation."""

import gzip
import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import scipy.io

from cimcs.utils.validation import require_memory

MAX_HEADER_BYTES = 1 << 20
MAX_LINE_BYTES = 1024
_CHUNK_BYTES = 1 << 20
_NUMBER_CHARACTERS = b"0123456789+-.eEdD \t\r\n"
_NORMALISED_CHARACTERS = bytes.maketrans(b"dDE\t", b"eee ")
_CHARACTER_CLASSES = bytes.maketrans(b"123456789.+", b"0000000000-")
_BARE_EXPONENT = re.compile(rb"(?<=[\d.])[-+]\d{3}(?!\S)")  # Fortran's 0.9-100 is 0.9e-100.


class Header(NamedTuple):
    text: bytes  # the banner, the comments and the size line
    shape: tuple[int, int]
    entry_count: int  # an upper bound for a symmetric dense matrix
    size_bytes: int  # of the parsed matrix


def read_header(path: Path) -> Header:
    """Read the banner and the size line, but no entries."""
    with _open_file(path) as file:
        return _parse_header(file)


def read_matrix_market(path: Path) -> Any:
    """Return a dense array, or a SciPy sparse array for the coordinate format."""
    text = io.BytesIO()
    with _open_file(path) as file:
        header = _parse_header(file)
        text.write(header.text)
        entry_count = 0
        line_number = header.text.count(b"\n") + 1
        for chunk in _read_chunks(file):
            text.write(_normalise_numbers(chunk, line_number))
            chunk_entry_count = len(chunk.translate(None, b" \t\r").split())
            if len(chunk) >= max(_CHUNK_BYTES, MAX_LINE_BYTES * chunk_entry_count):
                raise ValueError(
                    f"from line {line_number}, it has over {MAX_LINE_BYTES} bytes per entry"
                )
            entry_count += chunk_entry_count
            line_number += chunk.count(b"\n")
            if entry_count > header.entry_count:
                raise ValueError(f"it has more than the {header.entry_count:,} entries it declares")
            unread_bytes = (
                (header.entry_count - entry_count) * len(chunk) / (chunk_entry_count or 1)
            )
            if len(chunk) >= _CHUNK_BYTES:
                require_memory(f"reading {path}", header.size_bytes + unread_bytes)
    text.seek(0)
    return scipy.io.mmread(text, spmatrix=False)


def _open_file(path: Path) -> io.BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _parse_header(file: io.BufferedIOBase) -> Header:
    """Parse the header, and position `file` at the line after the size line."""
    prefix = io.BytesIO(file.read(MAX_HEADER_BYTES + 1))
    comments = bytearray()
    line = prefix.readline().removeprefix(BOM_UTF8)
    while line and line.lstrip()[:1] in (b"", b"%"):
        comments += line
        line = prefix.readline()
    if prefix.tell() > MAX_HEADER_BYTES:
        raise ValueError(f"its header and comments exceed {MAX_HEADER_BYTES >> 20} MiB")
    file.seek(prefix.tell())
    text = bytes(comments) + _normalise_numbers(line, comments.count(b"\n") + 1)
    row_count, column_count, entry_count, layout, field, symmetry = scipy.io.mminfo(
        io.BytesIO(text)
    )
    entry_bytes = 16 if field == "complex" else 8
    if layout == "array":
        entry_count = row_count * column_count
    else:
        # Two indices per entry. SciPy mirrors a triangle by concatenating copies.
        entry_bytes = (entry_bytes + 8) * (1 if symmetry == "general" else 4)
    return Header(text, (row_count, column_count), entry_count, entry_count * entry_bytes)


def _read_chunks(file: io.BufferedIOBase) -> Iterator[bytes]:
    """Yield chunks of about `_CHUNK_BYTES` that end at a line boundary."""
    while chunk := file.read(_CHUNK_BYTES):
        line_end = file.readline(MAX_LINE_BYTES + 1)
        if len(line_end) > MAX_LINE_BYTES:
            raise ValueError(f"it has a line of over {MAX_LINE_BYTES} bytes")
        yield chunk + line_end


def _normalise_numbers(lines: bytes, first_line_number: int) -> bytes:
    """Convert Fortran exponents, remove leading plus signs, and reject non-numeric characters.

    SciPy ignores whatever follows a line's last number, so it would misread 1.5D+02 or 1,5.
    """
    if invalid := lines.translate(None, _NUMBER_CHARACTERS):
        line_number = first_line_number + lines.count(b"\n", 0, lines.index(invalid[:1]))
        raise ValueError(
            f"line {line_number} holds {chr(invalid[0])!r}, which is not valid in a number"
        )
    lines = lines.translate(_NORMALISED_CHARACTERS).removeprefix(b"+")
    # The substring tests are several times faster than a pattern search.
    if b"0-" in lines.translate(_CHARACTER_CLASSES):
        lines = _BARE_EXPONENT.sub(rb"e\g<0>", lines)
    if _has_malformed_number(lines):
        index = next(i for i, line in enumerate(lines.split(b"\n")) if _has_malformed_number(line))
        raise ValueError(f"line {first_line_number + index} holds a malformed number")
    return lines.replace(b" +", b" ").replace(b"\n+", b"\n")


def _has_malformed_number(lines: bytes) -> bool:
    """Return whether a number has an inner sign, two points or two exponents, as 1-2 or 1.5.3."""
    marks = lines.translate(None, b"0123456789+-")
    is_repeated = any(pair in marks for pair in (b"..", b"e.", b"ee"))
    return is_repeated or b"0-" in lines.translate(_CHARACTER_CLASSES)
