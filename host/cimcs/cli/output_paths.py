"""Path parameter types, and the checks on output paths that precede a command's computation."""

import os
from collections.abc import Iterable
from pathlib import Path

import click

from cimcs.io.atomic import RECORD_SUFFIX, check_writable
from cimcs_protocol.errors import InputError

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


def is_input_file(parameter: click.Parameter) -> bool:
    """Return whether `parameter` is a path that must exist."""
    return isinstance(parameter.type, click.Path) and parameter.type.exists


def check_outputs(
    *outputs: Path | None, other_inputs: Iterable[Path] = (), keeps_record: bool = False
) -> None:
    """Raise `InputError` if an output is not writable, or is an input or another output.

    Sidecar files count too: a BART header, and the run record that a write replaces or deletes,
    unless `keeps_record`. `other_inputs` are files that no parameter of the command names.
    """
    context = click.get_current_context()
    if context.params.get("record") and context.params["output"] is None:
        raise InputError("--record requires -o: the record is written to OUTPUT.record.json")
    inputs = [context.params[str(p.name)] for p in context.command.params if is_input_file(p)]
    if isinstance(profile := context.params.get("profile"), str) and Path(profile).is_file():
        inputs.append(Path(profile))
    used_files = {
        _get_file_identity(path): f"the input {source}"
        for source in filter(None, [*inputs, *other_inputs])
        for path in _list_data_files(source)
    }
    for output in filter(None, outputs):
        paths = _list_data_files(output)
        record_path = Path(f"{output}{RECORD_SUFFIX}")
        has_record = context.params.get("record") and output == context.params["output"]
        if has_record or (os.path.lexists(record_path) and not keeps_record):
            paths.append(record_path)
        for path in paths:
            check_writable(path)
            if (identity := _get_file_identity(path)) in used_files:
                raise InputError(
                    f"cannot write {path}: this command already uses it for {used_files[identity]}"
                )
            used_files[identity] = f"the output {output}"


def _list_data_files(path: Path) -> list[Path]:
    return [path, path.with_suffix(".hdr")] if path.suffix.lower() == ".cfl" else [path]


def _get_file_identity(path: Path) -> tuple[int, int, str]:
    """Return a key that is equal for all paths of one file: links, mounts and case variants.

    A file that does not exist yet is identified by its directory and its case-folded name.
    """
    path = Path(os.path.realpath(path))
    missing_suffix = ""
    while not path.exists():
        path, missing_suffix = path.parent, f"{path.name.casefold()}/{missing_suffix}"
    status = path.stat()
    return status.st_dev, status.st_ino, missing_suffix


def format_path(path: Path) -> str:
    """Return `path` without control characters, for the terminal."""
    from cimcs_protocol.wire.envelope import sanitise_text

    return sanitise_text(str(path))
