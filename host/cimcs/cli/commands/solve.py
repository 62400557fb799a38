"""`cimcs solve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import Choice, option

from cimcs.cli.options import add_machine_options, add_table_options, pop_table_options
from cimcs.cli.output_paths import INPUT_FILE, OUTPUT_FILE, check_outputs
from cimcs.cli.run_records import add_record_option, record_run
from cimcs.io.atomic import open_transaction, write_atomically
from cimcs_protocol.errors import InputError

if TYPE_CHECKING:
    from cimcs.io.problem_data import ProblemData
    from cimcs.solvers.result import Result

_MAX_LISTED_ENTRIES = 30
_SUMMARY_FIELDS = (
    *("converged", "verdict", "eta", "noise", "intercept", "residual_norm"),
    *("relative_error", "search_failed"),
    *("uploads", "anneals", "round_trips", "discarded_runs"),
)


@click.command("solve")
@click.argument("a_file", metavar="A", type=INPUT_FILE)
@click.argument("y_file", metavar="[Y]", type=INPUT_FILE, required=False)
@option("-o", "--output", type=OUTPUT_FILE, help="Write x here: .npy, .csv or .mat.")
@option("--target", metavar="NAME", help="The column, or the variable, that holds y.")
@option("--matrix", metavar="NAME", help="The variable that holds A.  [default: A, X or Phi]")
@option("--columns", metavar="PATTERN", multiple=True, help="Use only these columns of a table.")
@option("--ignore", metavar="PATTERN", multiple=True, help="Exclude these columns of a table.")
@add_table_options
@option("--numeric-only", is_flag=True, help="Use every numeric column of a table, and no text.")
@option("--drop-missing", is_flag=True, help="Drop the rows that have a missing value.")
@option(
    "--method",
    type=Choice(["auto", "paper", "extended-lasso"]),
    default="auto",
    show_default=True,
    help="auto needs no tuning; paper is Algorithm 1; extended-lasso runs on the host alone.",
)
@option("--eta", type=float, help="The threshold, in units of y, for unit-norm columns.")
@option("--noise", type=float, help="Instead of --eta: one measurement's standard deviation.")
@option("--sparsity", type=int, metavar="K", help="Instead of --eta: exactly K non-zeros.")
@option("--noise-bound", type=float, help="For extended-lasso: a bound on the noise's norm.")
@option("--nonnegative", is_flag=True, help="Keep x at or above zero.")
@option(
    "--levels",
    type=float,
    nargs=2,
    metavar="LOW HIGH",
    help="Each entry of x is one of these two values.",
)
@option(
    "--l2", type=float, help="A ridge penalty, relative to a column's squared norm.  [default: 0]"
)
@option("--intercept/--no-intercept", default=None, help="[default: only for one table]")
@option("--start", type=Choice(["lasso", "extended-lasso"]), help="Start from this estimate.")
@option("--start-file", type=INPUT_FILE, help="Start from the x in this file.")
@option("--seed", type=int, default=0, show_default=True, help="Seeds the machine's noise.")
@add_machine_options
@option("--plot", type=OUTPUT_FILE, help="Draw x and the solver's history: .png, .pdf or .svg.")
@option("--trace", type=OUTPUT_FILE, help="Draw the pulses of an anneal, or save them: .npy.")
@option("--trace-anneal", type=int, metavar="N", help="Which one, from 1.  [default: the last]")
@add_record_option
@option("--eta-start", type=float, help="paper: the first threshold.  [default: the RMS of y]")
@option("--alternations", type=int, help="paper: anneals, each with a fit.  [default: 51]")
@option("--schedule", type=Choice(["linear", "geometric"]), help="paper: the threshold's decay.")
@option(
    "--off-support",
    type=Choice(["zero", "field", "quarter-field"]),
    help="paper: r there: 0, h or h/4.",
)
@option(
    "--feedback",
    type=Choice(["sign", "momentum", "amplitude", "amplitude-control"]),
    help="The controller's feedback law.  [default: sign; with --levels, the machine's best]",
)
@option("--runs", type=int, help="With --levels: the most Ising runs.  [default: by the size]")
@option("--gain", type=float, help="A fixed feedback gain K.  [default: 0.5 / eta]")
@option("--anneal-lifetimes", type=float, help="An anneal's length.  [default: 5]")
@option("--pump-end", type=float, help="The last pump, over the threshold.  [default: 1.5]")
@option("--pump-shape", type=Choice(["quadratic", "linear"]), help="[default: quadratic]")
@option("--hold-off-trips", type=int, help="Trips before signs are trusted.  [default: 3]")
@option("--flip-limit", type=int, help="Maximum flips per trip.  [default: the controller's]")
@option("--working-set", type=int, help="Maximum pulse count.  [default: all]")
def command(
    a_file: Path,
    y_file: Path | None,
    output: Path | None,
    plot: Path | None,
    trace: Path | None,
    record: bool,
    **options: Any,
) -> None:
    """Find a sparse x with y ≈ A x.

    Reads .npy, .npz, .mat, Matrix Market and CSV/TSV. If the recovery has not converged, it says
    so, and still writes its best estimate.

    \b
      cimcs solve A.npy y.npy -o x.npy
      cimcs solve data.mat -o x.mat --method paper --eta 0.01
      cimcs solve table.csv --target fat --columns 'band_*' --sparsity 3
    """
    from cimcs.io.arrays import check_array_output
    from cimcs.io.figures import check_figure_suffix
    from cimcs.io.problem_data import is_single_table

    check_outputs(output, plot, trace)
    if output is not None:
        check_array_output(output)
    if options["trace_anneal"] is not None and trace is None:
        raise InputError("--trace-anneal needs --trace FILE")
    if plot is not None:
        check_figure_suffix(plot)
    if trace is not None and trace.suffix.lower() != ".npy":
        check_figure_suffix(trace)

    data = _read_inputs(a_file, y_file, options)
    table_names = data.names if is_single_table(a_file, y_file) else None
    result = _solve_problem(data, options | {"trace": trace is not None})
    summary = {name: getattr(result, name) for name in _SUMMARY_FIELDS}
    with open_transaction():
        if output is not None:
            _write_solution(output, result, table_names)
        record_run(
            output,
            result.x,
            result.machine,
            summary,
            result.history,
            derives_profile=options["levels"] is not None,
        )
    _print_report(result, data.names, list_entries=output is None or table_names is not None)
    if plot is not None:
        from cimcs.solvers.plot import plot_result

        plot_result(result, plot, data.names)
    if trace is not None:
        _write_trace(trace, result)


def _read_inputs(a_file: Path, y_file: Path | None, options: dict[str, Any]) -> "ProblemData":
    """Read `A` and `y`. Remove the file options from `options`, and set `intercept` and `start`."""
    from cimcs.io import problem_data
    from cimcs.io.arrays import read_array
    from cimcs.io.tables.options import TableOptions
    from cimcs.utils.validation import check_entry_count

    table_options = pop_table_options(
        options, "target", "columns", "ignore", "drop_missing", "numeric_only"
    )
    start_file = options.pop("start_file")
    if start_file is not None and options["start"] is not None:
        raise InputError("give --start or --start-file, not both")
    has_default_intercept = options["intercept"] is None and options["method"] != "extended-lasso"
    if has_default_intercept and problem_data.is_single_table(a_file, y_file):
        options["intercept"] = True
    data = problem_data.read_problem(a_file, y_file, options.pop("matrix"), table_options)

    def check_start_shape(shape: tuple[int, ...]) -> None:
        row_count, column_count = data.A.shape
        max_count = column_count * (data.y.size // row_count)
        check_entry_count("start", shape, max_count, f"A has {column_count} columns")

    if start_file is not None:
        start_options = TableOptions(
            header=table_options.header or None,
            decimal=table_options.decimal,
            expected_row_count=data.A.shape[1],
            report=click.echo,
        )
        options["start"] = read_array(start_file, None, start_options, ["x"], check_start_shape)
    return data


def _solve_problem(data: "ProblemData", options: dict[str, Any]) -> "Result":
    user_options = {name: value for name, value in options.items() if value is not None}
    if user_options["method"] != "extended-lasso":
        from cimcs.api import reconstruct

        return reconstruct(data.A, data.y, **user_options)
    from cimcs.solvers.extended_lasso import extended_lasso
    from cimcs.utils.validation import to_dense_array

    if "noise_bound" not in user_options:
        raise InputError("--method extended-lasso needs --noise-bound")
    for name in user_options.keys() - {"method", "noise_bound", "nonnegative", "seed", "profile"}:
        if user_options[name] is not False:
            raise InputError(f"--method extended-lasso does not accept --{name.replace('_', '-')}")
    A = to_dense_array(data.A)
    return extended_lasso(
        A, data.y, user_options["noise_bound"], nonnegative=user_options["nonnegative"]
    )


def _write_solution(output: Path, result: "Result", names: list[str] | None) -> None:
    import numpy as np

    from cimcs.io.arrays import write_array

    if names is None or output.suffix.lower() != ".csv":
        write_array(output, result.x, intercept=result.intercept)
        return
    from cimcs.io.tables.writer import write_table

    rows = [*zip(names, result.x.tolist(), strict=True)]
    with write_atomically(output) as temporary_path:
        rows.append(("(intercept)", np.asarray(result.intercept).item()))
        write_table(temporary_path, ("column", "coefficient"), rows)


def _write_trace(path: Path, result: "Result") -> None:
    if result.trace is None:
        raise InputError(f"cannot write {path}: this solve took only {result.anneals} anneals")
    if path.suffix.lower() == ".npy":
        from cimcs.io.arrays import write_array

        write_array(path, result.trace)
    else:
        from cimcs.lab.trajectories import plot_trajectories

        plot_trajectories(result.trace, path, result.trace_every_trips)


def _print_report(result: "Result", names: list[str] | None, list_entries: bool) -> None:
    from cimcs_protocol.wire.envelope import sanitise_text

    for column_number, solution in enumerate(result.columns or (result,), start=1):
        support_indices = solution.support.nonzero()[0]
        click.echo(
            (f"y {column_number}: " if result.columns else "")
            + f"{support_indices.size} of {solution.x.size} entries are not zero; "
            + (f"eta {solution.eta:.3g}, " if solution.eta else "")
            + f"residual norm {solution.residual_norm:.6g}."
        )
        click.echo(f"{'Converged' if solution.converged else 'NOT CONVERGED'}: {solution.verdict}")
        entries = [
            (sanitise_text(names[j]) if names else f"x[{j}]", solution.x[j])
            for j in support_indices
        ]
        entries = entries if list_entries else []
        listed_entries = entries[:_MAX_LISTED_ENTRIES]
        if solution.intercept:
            listed_entries.append(("(intercept)", solution.intercept))
        for label, value in listed_entries:
            click.echo(f"  {label:<{max(len(label) for label, _ in listed_entries)}}  {value: .6g}")
        if len(entries) > _MAX_LISTED_ENTRIES:
            click.echo(f"  and {len(entries) - _MAX_LISTED_ENTRIES} more, which -o writes")
    if result.anneals:
        stages = ", ".join(f"{name} {step.changes}" for name, step in result.stages.items())
        click.echo(
            f"Support changes by stage: {stages}. Uploads {result.uploads}, anneals "
            f"{result.anneals}, round trips {result.round_trips}, "
            f"discarded runs {result.discarded_runs}."
        )
