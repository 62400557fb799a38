"""`cimcs ising`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from cimcs.cli.ising_files import add_problem_options, load_problem
from cimcs.cli.options import add_machine_options
from cimcs.cli.output_paths import OUTPUT_FILE, check_outputs
from cimcs.cli.run_records import add_record_option, record_run
from cimcs.io.atomic import open_transaction
from cimcs.io.figures import check_figure_suffix

if TYPE_CHECKING:
    from cimcs.ising.api import IsingResult

_SUMMARY_FIELDS = (
    "energy",
    "cut",
    "machine_energy",
    "machine_cut",
    "feedback",
    "round_trips",
    "gain",
    "rounding_error",
    "discarded_runs",
    "elapsed_s",
    "target_energy",
    "success_count",
    "success_probability",
    "success_interval",
    "time_to_solution_s",
    "time_to_solution_trips",
)


class _ScheduleType(click.ParamType[list[float]]):
    """A number, or several separated by commas. A run record holds a list."""

    name = "number[,...]"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[float]:
        points: list[Any] = value if isinstance(value, list) else str(value).split(",")
        return [click.FLOAT.convert(point, param, ctx) for point in points]


@click.command("ising")
@add_problem_options
@option("-o", "--output", type=OUTPUT_FILE, help="Write the best spins here: .npy, .csv or .mat.")
@option("--samples", type=OUTPUT_FILE, help="Write the machine's spins here, a row for each run.")
@option("--runs", type=int, help="Anneals.  [default: 50, or as many as --time-limit allows]")
@option(
    "--feedback",
    type=click.Choice(["sign", "momentum", "amplitude", "amplitude-control"]),
    help="The feedback law.  [default: momentum if the machine has it, else sign]",
)
@option("--round-trips", type=int, help="Each anneal's length.  [default: by problem and machine]")
@option("--gain", type=_ScheduleType(), help="K per unit of weight, or points spread over the run.")
@option("--pump", type=_ScheduleType(), help="p (1 at threshold), or points spread over the run.")
@option("--target-energy", type=float, help="Counts as a success.  [default: the lowest found]")
@option("--stop-at-target", is_flag=True, help="Stop at the first success.")
@option("--time-limit", "time_limit_s", type=float, metavar="SECONDS", help="Start no run later.")
@option("--polish/--no-polish", default=True, help="Finish with the host's local search.")
@option("--seed", type=int, default=0, show_default=True, help="Seeds the starts and the noise.")
@add_machine_options
@option(
    "--trace",
    type=OUTPUT_FILE,
    help="The best run's amplitudes: a figure (.png, .pdf, .svg) or an array (.npy, .csv, .mat).",
)
@option("--json", "as_json", is_flag=True, help="Print the summary and every run as JSON.")
@add_record_option
def command(
    output: Path | None,
    samples: Path | None,
    trace: Path | None,
    as_json: bool,
    record: bool,
    **options: Any,
) -> None:
    """Solve a MAX-CUT, Ising or QUBO problem.

    Minimises the energy, the sum over i < j of W_ij s_i s_j with s = ±1, which maximises the cut.
    GRAPH is a list of edges, or a symmetric or triangular matrix W.

    \b
      cimcs ising G1.txt --target-energy -4072 --runs 200
      cimcs ising W.npy -o spins.npy --machine tcp://127.0.0.1:5555 --trace pulses.png
      cimcs ising W.npy --profile ntt2016 --feedback amplitude --pump 0,0.8
      cimcs ising Q.csv --kind qubo --time-limit 10
    """
    import msgspec

    from cimcs.io.arrays import OUTPUT_SUFFIXES, check_array_output, write_array
    from cimcs.ising.api import solve_ising

    check_outputs(output, samples, trace)
    for path in filter(None, (output, samples)):
        check_array_output(path)
    is_trace_array = trace is not None and trace.suffix.lower() in OUTPUT_SUFFIXES
    if trace is not None and not is_trace_array:
        check_figure_suffix(trace)

    weights, fields, kind, description = load_problem(options)
    result = solve_ising(weights, fields, kind=kind, trace=trace is not None, **options)
    is_qubo = result.kind == "qubo"
    solution = result.x if is_qubo else result.spins
    _store_derived_settings(result)
    summary = {"input": description, **_summarise(result)} if as_json or record else {}
    with open_transaction():
        if output is not None:
            write_array(output, solution)
        if samples is not None:
            write_array(samples, result.samples.clip(min=0) if is_qubo else result.samples)
        if trace is not None and result.trace is not None and is_trace_array:
            write_array(trace, result.trace)
        record_run(output, solution, result.machine, summary, [])
    if as_json:
        click.echo(msgspec.json.encode(summary))  # An infinite time becomes null.
    else:
        click.echo(description)
        click.echo(_format_report(result, options["polish"]))
    if trace is not None and result.trace is not None and not is_trace_array:
        from cimcs.lab.trajectories import plot_trajectories

        plot_trajectories(result.trace, trace, result.trace_every_trips)


def _store_derived_settings(result: "IsingResult") -> None:
    """Put in the run record what a replay could not derive again."""
    from cimcs_protocol.schema import to_fields

    parameters = click.get_current_context().params
    if parameters["time_limit_s"] is not None:
        parameters.update(time_limit_s=None, runs=len(result.samples))
    if parameters["machine"] is None and parameters["profile"] is None:
        controller = to_fields(result.machine.controller)
        parameters["profile"] = {"controller": controller, "optics": result.machine.optics}


def _summarise(result: "IsingResult") -> dict[str, Any]:
    """Each sample is a string with a character a spin: a list would be ten times as long."""
    import numpy as np

    symbols = np.frombuffer(b"01" if result.kind == "qubo" else b"-+", np.uint8)
    summary = {name: getattr(result, name) for name in _SUMMARY_FIELDS}
    return summary | {
        "trace_every_trips": result.trace_every_trips,
        "machine_energies": result.machine_energies.tolist(),
        "samples": [symbols[spins.clip(min=0)].tobytes().decode() for spins in result.samples],
    }


def _format_report(result: "IsingResult", is_polished: bool) -> str:
    def format_objective(energy: float, cut: float | None) -> str:
        return f"energy {energy:.12g}" + ("" if cut is None else f", cut {cut:.12g}")

    energies = result.machine_energies
    low, high = result.success_interval
    lines = [
        f"{energies.size} runs of {result.round_trips} round trips with {result.feedback} feedback "
        f"in {result.elapsed_s:.3g} s; discarded runs {result.discarded_runs}",
        f"rounding error: {result.rounding_error:.2g} of the norm of the weights",
        f"machine alone:  {format_objective(result.machine_energy, result.machine_cut)}; "
        f"mean energy of a run {energies.mean():.6g}",
    ]
    if is_polished:
        lines.append(f"host polished:  {format_objective(result.energy, result.cut)}")
    lines.append(
        f"success:        energy {result.target_energy:.12g} in {result.success_count} of "
        f"{energies.size} runs, {100 * result.success_probability:.3g}% "
        f"(95% interval {100 * low:.3g}% to {100 * high:.3g}%)"
    )
    if result.success_count:
        lines.append(
            f"time to solution (99%): {result.time_to_solution_s:.3g} s, "
            f"{result.time_to_solution_trips:,.0f} round trips"
        )
    if result.trace is not None:
        lines.append(
            f"trace:          the first {result.trace.shape[1]} pulses, "
            f"every {result.trace_every_trips} round trips"
        )
    return "\n".join(lines)
