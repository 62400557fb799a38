"""Run records: the inputs and settings of a result, as JSON that `cimcs repeat` replays."""

import hashlib
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import msgspec

from cimcs.io.atomic import RECORD_SUFFIX, write_atomically
from cimcs_protocol.schema import Record
from cimcs_protocol.versioned_files import FileFormat, parse_json, read_record

_FORMAT = FileFormat("run record", parse_json, max_mebibytes=256, latest_version=2)


class InputFile(Record, frozen=True, kw_only=True):
    path: str  # relative to the record's directory
    sha256: str


class RunRecord(Record, frozen=True, kw_only=True):
    """Records of other modules are stored as built-in types, so that old files always load."""

    version: Literal[1, 2] = 2
    command: str
    created: str
    settings: dict[str, Any]  # by command-line name, with defaults and the seed
    inputs: dict[str, InputFile]
    result_sha256: str
    address: str | None
    profile: dict[str, Any] | None  # of the embedded emulator, unless a replay derives it
    machine: dict[str, Any] | None  # the machine's `Description`
    versions: dict[str, str]
    summary: dict[str, Any]
    history: list[dict[str, Any]]


def get_record_path(output: Path) -> Path:
    return output.with_name(output.name + RECORD_SUFFIX)


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_software_versions() -> dict[str, str]:
    """Return the versions that can affect a result: packages, Python and the platform."""
    packages = {name: version(name) for name in ("cimcs", "numpy", "scipy", "numba")}
    return packages | {"python": platform.python_version(), "platform": platform.platform()}


def save_record(path: Path, record: RunRecord) -> None:
    """Write `record` atomically as indented JSON, with complex numbers as [real, imag]."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(
            msgspec.json.format(msgspec.json.encode(record, enc_hook=_encode_value))
        )


def load_record(path: Path) -> RunRecord:
    """Read a run record of any release. Raise `InputError` if the file is invalid."""
    return read_record(path, _FORMAT, RunRecord)


def _encode_value(value: Any) -> Any:
    return [value.real, value.imag] if isinstance(value, complex) else value.tolist()
