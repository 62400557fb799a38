"""`cimcs check`."""

import click

from cimcs.cli.options import add_address_argument
from cimcs.cli.outcomes import print_outcome


@click.command()
@add_address_argument
def command(address: str) -> None:
    """Test that a served machine conforms to the interface.

    It runs small problems with known answers, within the machine's limits, and leaves the
    calibration as it was. Real optics pass only after `cimcs calibrate`. The exit status is 1 if
    a check fails.

    \b
    Example:
      cimcs check tcp://127.0.0.1:5555
    """
    from cimcs.serving.connection import connect
    from cimcs_protocol.conformance import check_machine

    outcomes = []
    with connect(address) as machine:
        for name, outcome, detail in check_machine(machine):
            print_outcome(name, outcome, detail)
            outcomes.append(outcome)
    if failure_count := outcomes.count("failed"):
        raise click.ClickException(f"the machine failed {failure_count} of {len(outcomes)} checks")
    click.echo("The machine conforms.")
