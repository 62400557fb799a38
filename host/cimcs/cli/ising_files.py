"""The argument and options of `cimcs ising` that specify the problem's files."""

from typing import Any, get_args

import click
from click import Choice, option

from cimcs.cli.options import Function, add_table_options
from cimcs.cli.output_paths import INPUT_FILE, format_path
from cimcs.io.graphs.options import FileFormat, Kind, ProblemFile, QuboEntries, ReadOptions, Repeats
from cimcs_protocol.errors import InputError


def _build_choice(literal_type: Any) -> "Choice[str]":
    return Choice(get_args(literal_type), case_sensitive=False)


_PARAMETERS = (
    click.argument("graph", type=INPUT_FILE),
    option(
        "--kind",
        type=_build_choice(Kind),
        help="maxcut is ising that ignores self-loops; qubo minimises x'Qx, and writes 0 and 1.  "
        "[default: what the file states, else ising]",
    ),
    option("--fields", type=INPUT_FILE, help="A vector h, which adds sum h_i s_i to the energy."),
    option(
        "--negate",
        is_flag=True,
        help="Reverse every sign: for H = -sum J s s, or a QUBO to maximise (as in MQLib).",
    ),
    option(
        "--matrix",
        metavar="NAME",
        help="The variable that holds W, or an OR-Library problem's number.  [default: W, J or Q]",
    ),
    option("--format", "file_format", type=_build_choice(FileFormat), help="[default: by content]"),
    option(
        "--first-vertex",
        type=click.IntRange(0, 1),
        help="The lowest vertex number.  [default: by format]",
    ),
    option(
        "--qubo-entries",
        type=_build_choice(QuboEntries),
        help="Whether a line `i j w` sets Q[i,j] and Q[j,i], or is the whole coefficient of "
        "x_i x_j.  [default: by format]",
    ),
    option("--repeats", type=_build_choice(Repeats), help="Add repeated edges, or count one."),
    add_table_options,
)


def add_problem_options(function: Function) -> Function:
    """Add GRAPH and the options that `load_problem` takes."""
    for add_parameter in reversed(_PARAMETERS):
        function = add_parameter(function)
    return function


def load_problem(options: dict[str, Any]) -> ProblemFile:
    """Remove the values of `add_problem_options` from `options`, and read their files."""
    from cimcs.io.arrays import read_array
    from cimcs.io.graphs.reader import read_problem
    from cimcs.io.tables.options import TableOptions
    from cimcs.utils.validation import check_entry_count

    path = options.pop("graph")
    fields_path = options.pop("fields")
    settings = {name: options.pop(name) for name in ReadOptions._fields}
    weights, fields, kind, description = read_problem(path, **settings)
    if fields_path is not None:
        if fields is not None:
            raise InputError(f"{path} holds fields of its own: omit --fields")

        def check_fields_shape(shape: tuple[int, ...]) -> None:
            spin_count = next(iter(weights.shape), 0)
            check_entry_count(
                "fields", shape, spin_count, f"the weights have shape {weights.shape}"
            )

        report: list[str] = []
        table_options = TableOptions(
            header=settings["header"], decimal=settings["decimal"], report=report.append
        )
        fields = read_array(fields_path, None, table_options, ["h"], check_fields_shape)
        description = "; ".join([description, *report])
    if options.pop("negate"):
        weights = -1.0 * weights  # Unary minus would wrap unsigned integers.
        fields = None if fields is None else -1.0 * fields
        description += "; negated"
    return ProblemFile(weights, fields, kind, f"{format_path(path)}: {description}")
