"""The one reader of versioned JSON and TOML files: limits, decoding, version and error messages."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomli

from cimcs_protocol.errors import InputError
from cimcs_protocol.schema import R, from_fields

MAX_NESTING_DEPTH = 32
MAX_KEY_PARTS = 4  # The deepest valid key is a study's machine.optics.seed.start.
MAX_TOKEN_CHARACTERS = 100
MAX_OPENING_COUNT = 100_000  # Each `[`, `{` or `.` can open a table, which takes 1 kB to parse.

# Closing quotes are optional, so that an unterminated string is scanned only once.
_TOML_STRING_OR_COMMENT = re.compile(
    r'"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"{0,5}'
    r"|'''.*?(?:'{3,5}|\Z)"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*",
    re.DOTALL,
)
# Checked before parsing, since the parser's cost is quadratic in a key's parts and in an
# integer's digits. Its own limit, 1000 parts, still allows gigabytes for a file of many keys.
_TOML_LIMITS = {
    rf"\.(?:[ \t]*[\w-]+[ \t]*\.){{{MAX_KEY_PARTS - 1}}}": (
        f"a key of more than {MAX_KEY_PARTS} dotted parts"
    ),
    rf"\b\w{{{MAX_TOKEN_CHARACTERS + 1}}}": (
        f"a number or key of more than {MAX_TOKEN_CHARACTERS} characters"
    ),
}


class FileFormat(NamedTuple):
    name: str  # Error messages start with it.
    parse: Callable[[str], Any]  # `parse_json` or `parse_toml`
    max_mebibytes: int = 1
    latest_version: int = 1


def read_record(path: Path, file_format: FileFormat, record_type: type[R]) -> R:
    """Read the file as a validated record. Any failure is an `InputError` that names the file."""
    return from_fields(read_fields(path, file_format), record_type, f"{file_format.name} {path}")


def read_fields(path: Path, file_format: FileFormat) -> dict[str, Any]:
    """Read the top-level table, checking the limits and the version but not the fields."""
    try:
        fields = file_format.parse(_read_text(path, file_format.max_mebibytes))
        if not isinstance(fields, dict):
            raise InputError(f"its top level is of type {type(fields).__name__}, not an object")
        if not fields:
            raise InputError("it is empty")
        _check_version(fields.get("version"), file_format.latest_version)
        _check_nesting_depth(fields)
    except InputError as error:
        cause = str(error)
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text: save it with the encoding UTF-8"
    except RecursionError:
        cause = f"it is nested more than {MAX_NESTING_DEPTH} levels deep"
    else:
        return fields
    raise InputError(f"{file_format.name} {path}: {cause}")


def parse_json(text: str) -> Any:
    """Parse without a schema, so that the version is checked before any newer field."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise InputError(f"it is not valid JSON: {error}") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML. A key or number over the limits is rejected first, with its line number."""
    syntax = _TOML_STRING_OR_COMMENT.sub(lambda match: "-" + "\n" * match[0].count("\n"), text)
    for pattern, description in _TOML_LIMITS.items():
        if match := re.search(pattern, syntax):
            line_number = syntax.count("\n", 0, match.start()) + 1
            raise InputError(f"line {line_number} has {description}")
    if sum(map(syntax.count, "[{.")) > MAX_OPENING_COUNT:
        raise InputError(f"it has more than {MAX_OPENING_COUNT} tables, arrays and floats")
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise InputError(f"it is not valid TOML: {error}") from None


def _read_text(path: Path, max_mebibytes: int) -> str:
    max_bytes = max_mebibytes << 20
    with path.open(encoding="utf-8-sig") as file:
        # A pipe reports a size of 0, so the read is bounded too.
        if path.stat().st_size > max_bytes or len(text := file.read(max_bytes + 1)) > max_bytes:
            raise InputError(f"it is larger than the limit of {max_mebibytes} MiB")
    return text


def _check_version(version: object, latest_version: int) -> None:
    if isinstance(version, int) and version > latest_version:
        raise InputError(
            f"it has format version {version}, but this release of cimcs reads up to version "
            f"{latest_version}: upgrade cimcs"
        )


def _check_nesting_depth(fields: dict[str, Any]) -> None:
    """Raises `RecursionError`, as both parsers do at their own, much greater, limits."""
    containers: list[Any] = [fields]
    for _ in range(MAX_NESTING_DEPTH):
        containers = [
            child
            for parent in containers
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    if containers:
        raise RecursionError
