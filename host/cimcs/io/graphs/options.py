"""How to read a problem file, and the result. This module loads no NumPy, so `--help` is fast."""

from typing import Any, Literal, NamedTuple

Kind = Literal["ising", "maxcut", "qubo"]
FileFormat = Literal["gset", "edges", "dimacs", "qbsolv", "coo", "orlib", "bqm", "matrix"]
QuboEntries = Literal["symmetric", "coefficient"]
Repeats = Literal["sum", "merge"]


class ReadOptions(NamedTuple):
    """The file options of `cimcs ising`. With None, the file must settle the question."""

    kind: Kind | None = None
    file_format: FileFormat | None = None
    matrix: str | None = None  # a variable's name, or a problem's number in an OR-Library file
    first_vertex: int | None = None
    qubo_entries: QuboEntries | None = None
    repeats: Repeats | None = None
    header: bool | None = None  # whether the first line of a matrix or edge list names columns
    decimal: str | None = None


class ProblemFile(NamedTuple):
    """The arguments of `solve_ising`, and one line that says how the file was read."""

    weights: Any  # a matrix, or a dimod model
    fields: Any
    kind: Kind
    description: str
