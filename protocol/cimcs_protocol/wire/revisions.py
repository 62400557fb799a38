"""Selects the fields to send to a peer, which may be older and rejects unknown fields.

To add a field, give it a default and mark it: `name: Annotated[int, AddedIn(2)] = 0`. The default
must mean what peers did before the field existed, and a reply must stay correct without it.
A released field keeps its type, range and default: `tests/protocol/test_revisions.py` compares the
records with each release's, which `tests/protocol/samples/record_release.py` stores.
"""

from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from cimcs_protocol.errors import VersionError
from cimcs_protocol.schema import AddedIn, Record

FIRST_REVISION = 1
LATEST_REVISION = 2  # Raise it with the first field that is added after a release.

Revision = Annotated[int, Meta(ge=FIRST_REVISION, le=2**31 - 1)]


class AddedField(NamedTuple):
    revision: int
    default: object


@cache
def get_added_fields(record_type: type[Record]) -> dict[str, AddedField]:
    """Return the fields of `record_type` that are marked `AddedIn`, by name."""
    return {
        field.name: AddedField(
            marker.revision,
            field.default_factory() if callable(field.default_factory) else field.default,
        )
        for field in msgspec.structs.fields(record_type)
        for marker in getattr(field.type, "__metadata__", ())
        if isinstance(marker, AddedIn)
    }


@cache
def _get_nested_field_names(record_type: type[Record]) -> tuple[str, ...]:
    """Return the fields that may hold records, so that each message skips the others."""
    return tuple(
        field.name for field in msgspec.structs.fields(record_type) if _can_hold_record(field.type)
    )


def _can_hold_record(annotation: Any) -> bool:
    if (origin := get_origin(annotation)) is not None:
        return origin not in (NDArray, np.ndarray) and any(
            map(_can_hold_record, get_args(annotation))
        )
    return annotation is Any or (isinstance(annotation, type) and issubclass(annotation, Record))


def select_fields(value: Any, revision: int, *, drop_newer: bool) -> Any:
    """Return `value` with each record as a dict of the fields to send to a peer at `revision`.

    An added field at its default is omitted. Any other field that is newer than `revision` is
    dropped if `drop_newer`, and raises `VersionError` if not.
    """
    if not isinstance(value, Record):
        if isinstance(value, (tuple, list)):
            return [select_fields(item, revision, drop_newer=drop_newer) for item in value]
        return value
    fields = msgspec.structs.asdict(value)
    for name, (added_revision, default) in get_added_fields(type(value)).items():
        item = fields[name]
        is_default = item is default or (not isinstance(item, np.ndarray) and item == default)
        if is_default or (drop_newer and added_revision > revision):
            del fields[name]
        elif added_revision > revision:
            raise VersionError(
                f"{type(value).__name__}.{name} needs protocol revision {added_revision}, but the "
                f"server has revision {revision}: upgrade cimcs on the server"
            )
    for name in _get_nested_field_names(type(value)):
        if (item := fields.get(name)) is not None:
            fields[name] = select_fields(item, revision, drop_newer=drop_newer)
    return fields
