"""`cimcs status`."""

import click

from cimcs.cli.options import add_address_argument


@click.command()
@add_address_argument
@click.option("--json", "as_json", is_flag=True, help="Print the whole description and status.")
def command(address: str, as_json: bool) -> None:
    """Show what a served machine is, what its outputs hold, and who is using it.

    It needs no lease, and answers during an anneal.

    \b
    Example:
      cimcs status tcp://127.0.0.1:5555
    """
    import msgspec

    from cimcs.cli.monitor.format import format_machine_rows, format_status_rows
    from cimcs.serving.connection import connect
    from cimcs_protocol.interlock import find_interlock_cause

    with connect(address) as machine:
        description, status = machine.describe(), machine.status()
        calibration = machine.get_calibration()
    calibrated_at = None if calibration is None else calibration.measured_at
    if as_json:
        document = msgspec.json.encode(
            {"description": description, "status": status, "calibrated_at": calibrated_at}
        )
        click.echo(msgspec.json.format(document))
        return
    rows = format_machine_rows(description) | format_status_rows(status)
    if calibrated_at is not None:
        rows["calibrated"] += f", at {calibrated_at}"
    for label, text in rows.items():
        click.echo(f"{label:<12}{text}")
    if cause := find_interlock_cause(status.flags):
        click.echo(f"{'interlock':<12}{cause}")
