"""`cimcs acknowledge`."""

import click

from cimcs.cli.options import add_address_argument


@click.command()
@add_address_argument
def command(address: str) -> None:
    """Acknowledge a served machine's interlock, which enables its pump and drive.

    After the interlock has opened, and after power-up, every output stays off until this command.
    The idle state then returns at once, with the reserved slots' pump. It is rejected while the
    interlock is open, or while another client has the lease.

    \b
    Example:
      cimcs acknowledge tcp://127.0.0.1:5555
    """
    from cimcs.machines import acknowledge_interlock
    from cimcs_protocol.outputs import format_outputs

    status = acknowledge_interlock(address)
    click.echo(f"Acknowledged. Outputs: {format_outputs(status)}")
