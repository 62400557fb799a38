"""`cimcs repeat`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from cimcs.cli.options import add_machine_options, add_table_options
from cimcs.cli.output_paths import INPUT_FILE, OUTPUT_FILE, check_outputs, is_input_file
from cimcs.cli.record_migrations import upgrade_settings
from cimcs.cli.run_records import RESULT_SHA256_KEY, get_public_name
from cimcs.io.atomic import open_transaction
from cimcs_protocol.errors import InputError

if TYPE_CHECKING:
    from cimcs.io.run_record import RunRecord


@click.command("repeat")
@click.argument("record_file", metavar="RECORD", type=INPUT_FILE)
@click.option("-o", "--output", type=OUTPUT_FILE, help="Where to write the result.")
@add_machine_options
@add_table_options
@click.pass_context
def command(
    context: click.Context,
    /,
    record_file: Path,
    output: Path | None,
    machine: str | None,
    profile: str | None,
    **table_settings: Any,
) -> None:
    """Replay a run record, and report whether the result is the same.

    A run on a served emulator or RTL is repeated on an embedded emulator with the same profile.
    One on hardware, or on a calibrated machine, needs --machine.

    \b
      cimcs solve A.npy y.npy -o x.npy --record
      cimcs repeat x.npy.record.json -o again.npy
    """
    from cimcs.io.run_record import compute_file_sha256, load_record

    check_outputs(output, keeps_record=True)
    record = load_record(record_file)
    group = cast(click.Group, context.find_root().command)
    recorded_command = group.get_command(context, record.command)
    if recorded_command is None or "record" not in map(get_public_name, recorded_command.params):
        raise InputError(f"{record_file} names a command that keeps no records: {record.command!r}")
    parameters = {get_public_name(parameter): parameter for parameter in recorded_command.params}
    values: dict[str, Any] = {}
    for name, value in record.settings.items():
        if name not in parameters or isinstance(parameters[name].type, click.Path):
            raise InputError(f"{record_file}: cimcs {record.command} has no setting {name!r}")
        values[name] = parameters[name].type_cast_value(context, value)
    for name in record.inputs.keys() & parameters.keys():
        values[name] = path = record_file.parent / record.inputs[name].path
        if (
            not is_input_file(parameters[name])
            or compute_file_sha256(path) != record.inputs[name].sha256
        ):
            raise InputError(f"{path} has changed since the record was written")
    values = upgrade_settings(record.command, values, record.version)
    for name in table_settings.keys() & parameters.keys():
        if table_settings[name] is not None:
            values[name] = table_settings[name]
    values.update(output=output, machine=machine, profile=profile, record=False)
    values.pop("trace-anneal", None)  # A replay writes no figures.
    if machine is None and profile is None:
        values["profile"] = (
            _build_server_profile(record, values) if record.address else record.profile
        )
    with open_transaction() as transaction:
        context.invoke(
            recorded_command, **{str(parameters[name].name): values[name] for name in values}
        )
        is_identical = context.meta[RESULT_SHA256_KEY] == record.result_sha256
        # If `output` is the recorded result itself, its record is this command's input.
        own_records = set(filter(record_file.samefile, transaction.stale_records))
        if own_records and not is_identical:
            raise InputError(
                f"the result differs from the one that {record_file} describes, so {output} is "
                "not replaced: choose another output"
            )
        transaction.stale_records -= own_records
    click.echo(
        f"The result {'is the same as' if is_identical else 'differs from'} the recorded one."
    )


def _build_server_profile(record: "RunRecord", values: dict[str, Any]) -> dict[str, Any]:
    """Return the recorded server's profile, and default `working-set` in `values` to its size."""
    description = record.machine or {}
    if not description.get("optics"):
        raise InputError(f"this run was on the machine at {record.address}: pass --machine")
    if "working-set" in values:
        values["working-set"] = values["working-set"] or description["controller"]["pulses"]
    return {"controller": description["controller"], "optics": description["optics"]}
