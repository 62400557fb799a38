"""Typed records, validated identically in process, on the wire and in files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, TypeVar, get_args

import msgspec
import numpy as np
from msgspec import Meta

from cimcs_protocol.errors import InputError

Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
PositiveCount = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Positive = Annotated[float, Meta(gt=0, le=1e300)]
NonNegative = Annotated[float, Meta(ge=0, le=1e300)]
Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base class of every message and setting. An unknown field is an error."""


@dataclass(frozen=True)
class AddedIn:
    """Marks a message field with the protocol revision that added it: see `wire/revisions.py`."""

    revision: int


R = TypeVar("R", bound=Record)
_PLAIN_TYPES = {int, float, bool, type(None), np.ndarray}


def to_fields(record: Record) -> dict[str, Any]:
    """Convert `record` to nested dicts of Python scalars and arrays."""
    fields = msgspec.structs.asdict(record)
    for name, value in fields.items():
        if type(value) in _PLAIN_TYPES:  # Fast path: this runs for every anneal.
            continue
        if isinstance(value, Record):
            fields[name] = to_fields(value)
        elif isinstance(value, np.generic):
            fields[name] = value.item()
    return fields


def normalise_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Prepare keyword arguments for `from_fields`: unwrap NumPy scalars, and drop None values."""
    return {
        name: value.item()
        if isinstance(value, np.generic | np.ndarray) and not value.ndim
        else value
        for name, value in options.items()
        if value is not None
    }


def from_fields(fields: object, record_type: type[R], source: str | None = None) -> R:
    """Build a record from `fields`, validating types, ranges and array dtypes.

    An `InputError` message starts with `source`, or else with the name of `record_type`.
    """
    try:
        return msgspec.convert(fields, record_type, dec_hook=validate_array)
    except msgspec.ValidationError as error:
        raise make_input_error(source or record_type.__name__, error) from None
    except IndexError:  # msgspec treats any object with `__getitem__` as a mapping.
        raise InputError(
            f"{source or record_type.__name__}: Expected a map, got an array"
        ) from None


def make_input_error(source: str, error: Exception) -> InputError:
    """Convert a msgspec error, removing the `$.` prefix from its field path."""
    return InputError(f"{source}: " + str(error).replace("`$.", "`"))


def validate_record(record: R) -> R:
    """Return a copy of `record`, validated as if it had been decoded from the wire."""
    return from_fields(to_fields(record), type(record))


def validate_array(annotation: Any, value: object) -> object:
    """Return `value` in native byte order; raise `TypeError` unless it matches `annotation`."""
    scalar_type = _get_scalar_type(annotation)
    if not isinstance(value, np.ndarray) or not issubclass(value.dtype.type, scalar_type):
        actual_type = value.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"Expected an array of {scalar_type.__name__}, got {actual_type}")
    return value if value.dtype.isnative else value.astype(value.dtype.type)


@cache
def _get_scalar_type(annotation: Any) -> Any:
    (scalar_type,) = get_args(get_args(annotation)[1])
    return scalar_type
