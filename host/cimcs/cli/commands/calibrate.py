"""`cimcs calibrate`."""

from pathlib import Path

import click

from cimcs.cli.options import add_address_argument
from cimcs.cli.output_paths import OUTPUT_FILE, check_outputs, format_path
from cimcs.io.figures import check_figure_suffix
from cimcs_protocol.errors import InputError, MachineError

_DEFAULT_PUMP_END = 1.5


@click.command("calibrate")
@add_address_argument
@click.option(
    "-o",
    "--output",
    type=OUTPUT_FILE,
    help="Save a copy here.  [default: calibration-DATE-TIME.json]",
)
@click.option("--plot", type=OUTPUT_FILE, help="The figure.  [default: the copy's name, as .png]")
@click.option(
    "--precision",
    type=float,
    help="The target standard error of a slot's gain. Halving it takes four times as long.  "
    "[default: 0.002]",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds the probes' patterns.")
@click.option(
    "--read", "read_only", is_flag=True, help="Measure nothing: save the calibration in force."
)
def command(
    address: str,
    output: Path | None,
    plot: Path | None,
    precision: float | None,
    seed: int,
    read_only: bool,
) -> None:
    """Measure a served machine's imperfections, and correct them.

    Finds the loop delay, the injection's polarity, the oscillation threshold, the modulator's
    curve, and each slot's gain and offsets. The server applies the result and keeps it across
    restarts. If calibration fails, the machine stays as it was.

    \b
      cimcs serve emulator --profile lab &
      cimcs calibrate tcp://127.0.0.1:5555 -o bench.json
      cimcs calibrate tcp://127.0.0.1:5555 --read -o current.json
    """
    from datetime import datetime

    from cimcs.io.calibration import save_calibration
    from cimcs.lab.calibration import DEFAULT_PRECISION, calibrate
    from cimcs.serving.keyring import get_keyring_path

    output = output or Path(f"calibration-{datetime.now():%Y%m%d-%H%M%S}.json")
    if read_only:
        if plot is not None or precision is not None:
            raise InputError("--read measures nothing: omit --plot and --precision")
        check_outputs(output, other_inputs=[get_keyring_path()])
        _save_current_calibration(address, output)
        return
    plot = plot or output.with_suffix(".png")
    check_outputs(output, plot, other_inputs=[get_keyring_path()])
    check_figure_suffix(plot)
    report = calibrate(
        address, precision=DEFAULT_PRECISION if precision is None else precision, seed=seed
    )
    save_calibration(output, report.calibration, report.spec)
    click.echo(report)
    if report.max_pump < _DEFAULT_PUMP_END:
        click.echo(
            f"A solve pumps to {_DEFAULT_PUMP_END} by default: raise the pump's range or limit, "
            "or pass a lower --pump-end."
        )

    from cimcs.lab.calibration_plot import plot_calibration

    plot_calibration(report, plot)
    saved_paths = f"{format_path(output)} and {format_path(plot)}"
    click.echo(f"The server now applies this calibration. Saved {saved_paths}.")


def _save_current_calibration(address: str, output: Path) -> None:
    from cimcs.io.calibration import save_calibration
    from cimcs.machines import read_calibration
    from cimcs.serving.connection import connect

    with connect(address) as machine:
        calibration = read_calibration(machine)
        spec = machine.describe().controller
        if not machine.status().calibrated:
            raise MachineError("the machine is not calibrated: run this command without --read")
    save_calibration(output, calibration, spec)
    date = calibration.measured_at or "an unknown date"
    click.echo(f"Saved the calibration of {date} as {format_path(output)}.")
