"""Read an Ising, MAX-CUT or QUBO problem from a file of any supported format."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from cimcs.io.arrays import inspect_matrix
from cimcs.io.graphs import layouts
from cimcs.io.graphs.edges import EdgeList, resolve_kind
from cimcs.io.graphs.options import FileFormat, ProblemFile, ReadOptions
from cimcs.io.graphs.text import GraphText, Line, read_text, remove_comments
from cimcs.io.stored_matrix import wrap_read_errors
from cimcs.io.tables.options import TableOptions
from cimcs.utils.optional_imports import require_extra
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import MAX_PULSES

_MATRIX_SUFFIXES = (".npy", ".npz", ".mat", ".mtx", ".gz")
_PANDAS_COLUMN_NAMES = ("0,1", "0,1,2")
_VERTEX_NAMES = {"source", "target", "from", "to"}
_BQM_MAGIC = b"DIMODBQM"


def read_problem(path: str | Path, **options: Any) -> ProblemFile:
    """Read the file at `path`. `options` are the fields of `ReadOptions`.

    The format is taken from the content. Where two readings are valid, `InputError` names the
    option that selects one.
    """
    path = Path(path)
    settings = ReadOptions(**options)
    file_format = settings.file_format
    with wrap_read_errors(path):
        if file_format is None and path.suffix.lower() in _MATRIX_SUFFIXES:
            file_format = "matrix"
        if file_format is None:
            with path.open("rb") as file:
                file_format = "bqm" if file.read(len(_BQM_MAGIC)) == _BQM_MAGIC else None
        if file_format == "matrix":
            return _read_matrix(path, settings)
        if file_format == "bqm":
            return _read_dimod_model(path, settings)
        content = read_text(path)
    vartype = layouts.find_vartype(content)
    text = remove_comments(path, content)
    del content
    if next(text.iterate_lines(), None) is None:
        raise InputError(f"{path} is empty")
    if file_format is None:
        is_coo = vartype is not None or path.suffix.lower() == ".coo"
        file_format = "coo" if is_coo else _detect_format(text, settings)
    if file_format == "matrix":
        first_line = next(layouts.skip_titles(text)[0].iterate_lines(), None)
        del text
        return _read_matrix(path, settings, first_line)
    edges, note = _parse_edges(text, file_format, vartype, settings)
    problem = edges.build_problem()
    return problem._replace(description=problem.description + note)


def has_gset_header(path: Path) -> bool:
    """Return whether a text file starts with two numbers, followed by three or by nothing."""
    if path.suffix.lower() in _MATRIX_SUFFIXES:
        return False
    lines = layouts.skip_titles(remove_comments(path, read_text(path)))[0].iterate_lines()
    return [len(line.split_cells()) for line in islice(lines, 2)] in ([2], [2, 3])


def _detect_format(text: GraphText, options: ReadOptions) -> FileFormat:
    possible_formats = layouts.list_possible_formats(text)
    if len(possible_formats) == 1:
        return possible_formats[0]
    valid_formats = []
    for file_format in possible_formats:
        with suppress(InputError):
            if file_format != "matrix":  # It is possible only if the numbers form a square.
                edges = _parse_edges(text, file_format, None, options)[0]
                # With repeats allowed, any small symmetric matrix would be an edge list too.
                if "matrix" in possible_formats:
                    edges.check_repeats()
            valid_formats.append(file_format)
    if len(valid_formats) > 1:
        choices = " or ".join(f"--format {name}" for name in valid_formats)
        raise InputError(f"{text.path} is valid in more than one format: pass {choices}")
    return (valid_formats or possible_formats)[0]


def _parse_edges(
    text: GraphText, file_format: FileFormat, vartype: str | None, options: ReadOptions
) -> tuple[EdgeList, str]:
    """Return the edges, and a note on any lines before them that are not data."""
    if options.matrix is not None and file_format != "orlib":
        raise InputError(f"{text.path} holds one problem: omit --matrix")
    if file_format == "qbsolv":
        return EdgeList(layouts.parse_qbsolv(text), options), ""
    if file_format == "dimacs":
        return EdgeList(layouts.parse_dimacs(text), options), ""
    text, titles = _split_header(text, file_format, options.header)
    if file_format == "gset":
        layout = layouts.parse_gset(text)
    elif file_format == "orlib":
        layout = layouts.parse_orlib(text, options.matrix)
    elif file_format == "coo":
        if vartype is None and options.kind is None:
            raise InputError(f"{text.path} has no vartype: pass --kind ising or --kind qubo")
        layout = layouts.parse_coo(text, vartype)
    else:
        layout = layouts.Layout("edge list", text)
    if layout.header is None and titles:
        _check_column_names(text, titles)
    note = f"; line {titles[-1].number}, {titles[-1].text[:60]!r}, is a header" if titles else ""
    return EdgeList(layout, options), note


def _split_header(
    text: GraphText, file_format: FileFormat, header: bool | None
) -> tuple[GraphText, list[Line]]:
    """Return the data, and the lines of text or column names that precede it."""
    first_line = text.get_line(0)
    if header is False:
        return text, []
    if first_line.text[0].isalpha():
        return layouts.skip_titles(text)
    if header:
        return text.skip_through(first_line), [first_line]
    if file_format == "edges" and first_line.text in _PANDAS_COLUMN_NAMES:
        raise text.make_error(
            first_line, "may be an edge or pandas' column names: pass --no-header or --header"
        )
    return text, []


def _check_column_names(data: GraphText, titles: list[Line]) -> None:
    """Allow one line of names. With no edge count to check, any other could be a lost edge."""
    if len(titles) > 1:
        raise data.make_error(titles[1], "is a second line of text: start comments with #")
    names = re.split(r"\s*[,;|\t]\s*", titles[0].text.lower())
    names = names if len(names) > 1 else names[0].split()
    column_count = len(next(data.iterate_lines(), titles[0]).split_cells())
    if len(names) != column_count or "weight" in names[:2] or _VERTEX_NAMES & {*names[2:]}:
        raise data.make_error(
            titles[0],
            f"must name the {column_count} columns below it, with the two vertices first, "
            "or start with #",
        )


def _read_matrix(path: Path, options: ReadOptions, first_line: Line | None = None) -> ProblemFile:
    """`first_line` is the line by which the format was detected, if it was."""
    report: list[str] = []
    table_options = TableOptions(
        header=options.header, decimal=options.decimal, is_square=True, report=report.append
    )
    stored = inspect_matrix(path, options.matrix, table_options, default_names=("W", "J", "Q"))
    size = max(stored.shape, default=0)
    if stored.shape != (size, size) or size > MAX_PULSES:
        reason = "An edge list is text, with two vertices and an optional weight on each line"
        if first_line:
            reason = (
                f"As an edge list, line {first_line.number} must hold only two vertices and an "
                f"optional weight, not {first_line.text[:60]!r}: remove other columns, and start "
                "a line of units with #"
            )
        raise InputError(
            f"{path} has shape {stored.shape}, but a matrix must be square, of at most "
            f"{MAX_PULSES} spins. {reason}"
        )
    name = "matrix" if stored.variable is None else f"matrix {stored.variable!r}"
    description = "; ".join([f"{name}, {size} x {size}", *report])
    return ProblemFile(stored.load(), None, options.kind or "ising", description)


def _read_dimod_model(path: Path, options: ReadOptions) -> ProblemFile:
    with require_extra("ising"):
        import dimod

    with path.open("rb") as file:
        model = dimod.BinaryQuadraticModel.from_file(file)
    kind = resolve_kind(path, "qubo" if model.vartype is dimod.BINARY else "ising", options.kind)
    description = f"dimod model, {model.num_variables} variables, {model.num_interactions} pairs"
    return ProblemFile(model, None, kind, description)
