"""CSV output."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def write_table(path: Path, header: Sequence[str] | None, rows: Iterable[Sequence[Any]]) -> None:
    """Write CSV in which floats keep every digit, and no text can act as a spreadsheet formula."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        if header:
            writer.writerow(map(_format_cell, header))
        writer.writerows(map(_format_cell, row) for row in rows)


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return repr(value).strip("()")
