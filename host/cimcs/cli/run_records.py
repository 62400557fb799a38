"""The `--record` option, and the construction of a run record from the click context."""

import hashlib
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from cimcs.cli.output_paths import is_input_file

# The key in `click.Context.meta` from which `cimcs repeat` reads the result's checksum.
RESULT_SHA256_KEY = "cimcs.result_sha256"

add_record_option = click.option(
    "--record",
    is_flag=True,
    help="Also write OUTPUT.record.json, from which `cimcs repeat` runs this again.",
)


def get_public_name(parameter: click.Parameter) -> str:
    """Return the longest command-line name without dashes, which is the key in a run record."""
    return max(parameter.opts, key=len).lstrip("-")


def record_run(
    output: Path | None,
    values: Any,
    description: Any,
    summary: dict[str, Any],
    history: Iterable[Any],
    *,
    derives_profile: bool = False,
) -> None:
    """Store the checksum of the result array `values`, and write a run record if --record is set.

    `description` is the machine's `Description`, or None if no machine was used.
    `derives_profile` means that without --profile the solver fits emulators to the problem, so
    that no one profile describes the run.
    """
    context = click.get_current_context()
    context.meta[RESULT_SHA256_KEY] = checksum = hashlib.sha256(values.tobytes()).hexdigest()
    if not context.params["record"] or output is None:
        return
    import msgspec

    from cimcs.io import run_record
    from cimcs.machines import load_profile_tables

    settings = {}
    inputs = {}
    for parameter in context.command.params:
        name = get_public_name(parameter)
        value = context.params[str(parameter.name)]
        if is_input_file(parameter) and value is not None:
            path = os.path.relpath(value.resolve(), output.parent.resolve())
            inputs[name] = run_record.InputFile(
                path=path, sha256=run_record.compute_file_sha256(value)
            )
        elif not isinstance(parameter.type, click.Path):
            settings[name] = value
    address = settings.pop("machine")
    profile = settings.pop("profile")
    has_profile = not address and (profile is not None or not derives_profile)
    del settings["record"]
    record = run_record.RunRecord(
        command=str(context.command.name),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=settings,
        inputs=inputs,
        result_sha256=checksum,
        address=address,
        profile=load_profile_tables(profile) if has_profile else None,
        machine=msgspec.to_builtins(description),
        versions=run_record.get_software_versions(),
        summary=summary,
        history=msgspec.to_builtins(list(history)),
    )
    run_record.save_record(run_record.get_record_path(output), record)
