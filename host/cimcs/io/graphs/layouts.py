"""The headers of edge-list formats, and what each format means by a line `i j w`."""

import re
from itertools import islice
from typing import Literal, NamedTuple

from cimcs.io.graphs.options import FileFormat, Kind, QuboEntries
from cimcs.io.graphs.text import GraphText, Line
from cimcs_protocol.errors import InputError

_NUMBER_START = re.compile(r"[-+.]?\d")
_PROBLEM_LINE = re.compile(r"p[\s,;]+(\w+)[\s,;]+(.*)")
_VARTYPE_HEADER = re.compile(r"#.*?vartype[:=][ \t]*(\w+)")
_VARTYPE_KINDS: dict[str, Kind] = {"SPIN": "ising", "BINARY": "qubo"}
_DIMACS_COMMENT = r"^[ \t]*c(?![a-z]).*"


class Layout(NamedTuple):
    """A file's edge lines, and what its format and header state. None is not stated."""

    name: str
    body: GraphText
    header: Line | None = None
    vertex_count: int | None = None
    edge_count: int | None = None
    first_vertex: int | None = None
    kind: Kind | None = None
    qubo_entries: QuboEntries | None = None
    repeats: Literal["sum"] | None = None
    has_diagonal_fields: bool = False  # whether `i i w` is a field of an Ising problem
    is_maximisation: bool = False


def find_vartype(text: str) -> str | None:
    """Return the vartype in the header comment of dimod's COO format."""
    match = _VARTYPE_HEADER.search(text) if "vartype" in text else None
    return match[1] if match else None


def skip_titles(text: GraphText) -> tuple[GraphText, list[Line]]:
    """Split off the leading lines that start with a letter: a title, or column names."""
    titles = []
    for line in text.iterate_lines():
        if not line.text[0].isalpha():
            break
        titles.append(line)
    return (text.skip_through(titles[-1]) if titles else text), titles


def list_possible_formats(text: GraphText) -> list[FileFormat]:
    """Return the formats that the first lines allow. The first has the most specific errors."""
    for line in text.iterate_lines():
        if match := _PROBLEM_LINE.match(line.text):
            if match[1] == "qubo":
                return ["qbsolv"]
            if match[1].isalpha() and _NUMBER_START.match(match[2]):
                return ["dimacs"]
        if not line.text[0].isalpha():
            break
    lines = list(islice(skip_titles(text)[0].iterate_lines(), 4))
    if not lines or not _NUMBER_START.match(lines[0].text):
        return ["matrix"]
    widths = [len(line.split_cells()) for line in lines]
    if widths[:2] == [2, 3]:
        return ["gset"]
    if widths[:2] == [1, 2]:
        return ["orlib"]
    if widths[0] not in (2, 3):
        return ["matrix"]
    formats: list[FileFormat] = ["edges", "gset"] if widths[0] == 2 else ["edges"]
    return ["matrix", *formats] if len(lines) == widths[0] else formats


def parse_gset(text: GraphText) -> Layout:
    """A line `vertices edges`, as Gset, rudy, BiqMac and MQLib write it."""
    header = next(text.iterate_lines(), None)
    if header is None:
        raise InputError(f"{text.path} has no line `vertices edges`")
    vertex_count, edge_count = _parse_counts(text, header, header.text, "vertices edges")
    body = text.skip_through(header)
    return Layout("Gset", body, header, vertex_count, edge_count, 1, qubo_entries="symmetric")


def parse_orlib(text: GraphText, selection: str | None) -> Layout:
    """A line with the number of QUBOs to maximise, and then each one in the Gset layout."""
    headers = [line for line in text.iterate_lines() if len(line.split_cells()) < 3]
    if not headers:
        raise InputError(f"{text.path} has no line with the number of problems")
    count_line, *headers = headers
    (problem_count,) = _parse_counts(text, count_line, count_line.text, "problems")
    if problem_count != len(headers):
        raise text.make_error(
            count_line, f"declares {problem_count} problems, but {len(headers)} follow"
        )
    selection = selection or ("1" if problem_count == 1 else "")
    if not selection.isdecimal() or not 1 <= int(selection) <= problem_count:
        raise InputError(
            f"{text.path} holds {problem_count} problems: pass --matrix with a number from 1 to "
            f"{problem_count}"
        )
    index = int(selection) - 1
    lines = text.text.split("\n")
    start = headers[index].number - text.first_line_number
    stop = headers[index + 1].number - text.first_line_number if headers[index + 1 :] else None
    layout = parse_gset(GraphText(text.path, "\n".join(lines[start:stop]), headers[index].number))
    name = f"OR-Library problem {index + 1}"
    return layout._replace(name=name, kind="qubo", is_maximisation=True)


def parse_dimacs(text: GraphText) -> Layout:
    """A line `p edge vertices edges`, and then lines `e i j` with an optional weight."""
    text, header, counts = _split_problem_line(text, ("edge", "edges", "col"))
    vertex_count, edge_count = _parse_counts(text, header, counts, "vertices edges")
    body = text.skip_through(header).remove_matches(r"^[ \t]*e[ \t,;]+")
    return Layout("DIMACS", body, header, vertex_count, edge_count, 1)


def parse_qbsolv(text: GraphText) -> Layout:
    """A line `p qubo topology variables diagonals couplers`. The topology is not used."""
    text, header, counts = _split_problem_line(text, ("qubo",))
    counts = re.sub(r"^\w+[\s,;]+", "", counts)
    vertex_count, *entry_counts = _parse_counts(
        text, header, counts, "variables diagonals couplers"
    )
    body = text.skip_through(header)
    return Layout("qbsolv", body, header, vertex_count, sum(entry_counts), 0, "qubo", "coefficient")


def parse_coo(text: GraphText, vartype: str | None) -> Layout:
    """dimod's text format. `dimod.serialization.coo.load` is not used, because it skips without
    an error any line that it cannot parse, such as `0 1 1e-05`.
    """
    if vartype is not None and vartype not in _VARTYPE_KINDS:
        raise InputError(f"{text.path}: vartype must be SPIN or BINARY, not {vartype!r}")
    return Layout(
        "dimod COO",
        text,
        first_vertex=0,
        kind=_VARTYPE_KINDS.get(vartype or ""),
        qubo_entries="coefficient",
        repeats="sum",
        has_diagonal_fields=True,
    )


def _split_problem_line(text: GraphText, names: tuple[str, ...]) -> tuple[GraphText, Line, str]:
    """Return the text without `c` comments, its `p` line, and that line's text after the name."""
    text = text.remove_matches(_DIMACS_COMMENT)
    for line in text.iterate_lines():
        if match := _PROBLEM_LINE.match(line.text):
            if match[1] not in names:
                raise text.make_error(line, f"declares `p {match[1]}`, not `p {names[0]}`")
            return text, line, match[2]
    raise InputError(f"{text.path} has no line `p {names[0]}`")


def _parse_counts(text: GraphText, line: Line, counts: str, names: str) -> list[int]:
    cells = Line(line.number, counts).split_cells()
    if len(cells) != len(names.split()) or not all(
        re.fullmatch(r"\d{1,18}(\.0*)?", cell) for cell in cells
    ):
        raise text.make_error(line, f"must give the whole numbers `{names}`")
    return [int(cell.partition(".")[0]) for cell in cells]
