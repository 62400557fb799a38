"""`cimcs board`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cimcs.cli.options import add_address_argument
from cimcs_protocol.errors import InputError

if TYPE_CHECKING:
    from cimcs_protocol.wire.client.remote_machine import RemoteMachine


@click.group()
def command() -> None:
    """Export the FPGA project of a board, and test the board once it runs."""


@command.command("export")
@click.argument("board", type=click.Choice(["red-pitaya"]))
@click.option(
    "-o",
    "--output",
    "output_directory",
    metavar="DIRECTORY",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A new or empty directory.",
)
@click.option(
    "--profile",
    "profile_path",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An edited profile.toml of an earlier export.  [default: 256 pulses, push-pull]",
)
def export_project(board: str, output_directory: Path, profile_path: Path | None) -> None:
    """Write a board's Vivado project, Linux files, profile and README.

    \b
    Example:
      cimcs board export red-pitaya -o cimcs-red-pitaya
    """
    from cimcs.io.atomic import open_transaction, write_atomically
    from cimcs.machines import load_profile_tables
    from cimcs_fpga.boards.red_pitaya.export import DEFAULT_PROFILE, build_project_files
    from cimcs_protocol.schema import from_fields
    from cimcs_protocol.spec import ControllerSpec

    if output_directory.exists() and any(output_directory.iterdir()):
        raise InputError(f"{output_directory} is not empty: pass a new directory to -o")
    profile_path = profile_path or DEFAULT_PROFILE
    spec = from_fields(load_profile_tables(profile_path)["controller"], ControllerSpec)
    files = build_project_files(spec, profile_path)
    with open_transaction():
        for name, content in files.items():
            path = output_directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
    click.echo(
        f"Wrote the {board} project, {spec.pulses} pulses. Next: {output_directory / 'README.md'}"
    )


@command.command("test")
@add_address_argument
def test_board(address: str) -> None:
    """Test a served board and its wiring, with a cable from OUT1 to IN1.

    It checks the identity, clock, registers, marker and safety inputs. It then asks before it
    drives the outputs, within the server's limits, to check the converters' codes and polarity,
    the loop latency, the memories and the interlock. The exit status is 1 if a check fails.

    \b
    Example:
      cimcs board test tcp://127.0.0.1:5555
    """
    from cimcs.machines import acknowledge_interlock
    from cimcs.serving.connection import connect
    from cimcs_protocol.board import (
        INTERLOCK_CHECK,
        LOOPBACK_CHECKS,
        MAX_CHECK_LEVEL,
        PASSIVE_CHECKS,
    )
    from cimcs_protocol.outputs import format_outputs

    with connect(address) as machine:
        _run_checks(machine, PASSIVE_CHECKS)
        if not click.confirm(
            "\nDisconnect the modulators. Connect OUT1 to IN1, with a 50 Ω terminator at IN1, and "
            "optionally OUT2 to IN2 likewise.\nThe next checks acknowledge the interlock, which "
            f"enables the idle state, and drive both outputs to ±{MAX_CHECK_LEVEL:g} V. Continue?"
        ):
            click.echo("The outputs were not driven or tested.")
            return
        acknowledge_interlock(machine)
        try:
            for name in LOOPBACK_CHECKS:  # Each relies on the earlier ones.
                _run_checks(machine, [name])
            if click.confirm("\nOpen the interlock, to test it. Is it open?"):
                _run_checks(machine, [INTERLOCK_CHECK])
            else:
                click.echo("The interlock's opening was not tested.")
        finally:
            click.echo(f"Outputs: {format_outputs(machine.status())}")
    click.echo("No check failed.")


def _run_checks(machine: "RemoteMachine", names: Iterable[str]) -> None:
    """Run and print each check, then raise `ClickException` if any has failed."""
    from cimcs.cli.outcomes import print_outcome
    from cimcs_protocol.board import BoardCheck

    failed_names = []
    for name in names:
        result = machine.session.send_command("check_board", BoardCheck(name=name))
        print_outcome(name, result.verdict, result.detail)
        if result.verdict == "failed":
            failed_names.append(name)
    if failed_names:
        raise click.ClickException(f"failed: {', '.join(failed_names)}. Later checks did not run")
