"""How to read a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TableOptions:
    """`header` and `decimal` of None are inferred from the file, and are an error if ambiguous."""

    header: bool | None = None
    decimal: str | None = None
    columns: Sequence[str] = ()  # names or glob patterns; empty selects every column
    ignore: Sequence[str] = ()
    target: str | None = None  # the name of a numeric column to return last
    indicators: bool = False  # encode categorical columns, instead of excluding them
    numeric_only: bool = False  # select every numeric column whatever its name, and no other
    drop_missing: bool | None = None  # True returns NaN for a gap; None if there is no such option
    expected_row_count: int | None = None  # any other count, except 1, is refused before parsing
    is_square: bool = False  # resolves an ambiguous first row
    report: Callable[[str], object] = lambda line: None  # receives each line of the report
