"""Record serialisation. Nothing is pickled, and no allocation relies on a declared length."""

import math
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
import numpy as np
from msgspec import Meta, Raw, msgpack
from numpy.typing import NDArray

from cimcs_protocol.errors import InputError
from cimcs_protocol.schema import R, Record, make_input_error, validate_array
from cimcs_protocol.wire.revisions import LATEST_REVISION, select_fields

# The largest machine's largest anneal takes 1.4 MB without `feedback`, and any result 38 MB.
MAX_REQUEST_BYTES = 2 << 20
MAX_REPLY_BYTES = 40 << 20
MAX_ITEMS = 256
FRAME_OVERHEAD_BYTES = 64  # At most, for ZeroMQ's header and CURVE

DtypeName = Literal["|b1", "|i1", "<i2", "<i4", "<i8", "<f8"]
DTYPES = {name: np.dtype(name) for name in get_args(DtypeName)}
_WIRE_NAMES = {
    variant: name for name, dtype in DTYPES.items() for variant in (dtype, dtype.newbyteorder())
}
_NIL = msgpack.encode(None)

Frame = bytes | memoryview


class _Array(Record, frozen=True):
    dtype: DtypeName
    shape: Annotated[tuple[Annotated[int, Meta(ge=0, le=MAX_REPLY_BYTES)], ...], Meta(max_length=2)]
    data: memoryview


def encode_record(
    record: Record, revision: int = LATEST_REVISION, *, drop_newer: bool = False
) -> bytes:
    """Encode `record` for a peer at `revision`.

    A non-default field that is newer than `revision` is omitted if `drop_newer`, and otherwise
    raises `VersionError`.
    """
    fields = select_fields(record, revision, drop_newer=drop_newer)
    try:
        return msgpack.encode(fields, enc_hook=_encode_numpy_value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the message cannot be sent: {error}") from None


def decode_record(frame: Frame | Raw | None, record_type: type[R], source: str | None = None) -> R:
    """Decode and validate like `from_fields`. A field of type `Any` stays encoded, as `Raw`."""
    try:
        wire_record = _get_decoder(record_type).decode(_NIL if frame is None else frame)
        return msgspec.convert(
            wire_record, record_type, from_attributes=True, dec_hook=_decode_array
        )
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise make_input_error(source or record_type.__name__, error) from None


def peek_field(frame: Frame | Raw, name: str, annotation: Any) -> Any:
    """Decode field `name` of a possibly invalid message, or return None."""
    try:
        return _get_field_decoder(name, annotation).decode(frame).value
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _encode_numpy_value(value: object) -> object:
    if isinstance(value, np.ndarray):
        if (name := _WIRE_NAMES.get(value.dtype)) is None:
            raise TypeError(f"unsupported array dtype {value.dtype}")
        return _Array(name, value.shape, np.ascontiguousarray(value, DTYPES[name]).data)
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{value!r:.40} has no wire encoding")


def _decode_array(annotation: Any, array: _Array) -> object:
    dtype = DTYPES[array.dtype]
    if len(array.data) != (size_bytes := math.prod(array.shape) * dtype.itemsize):
        raise ValueError(
            f"An array of {array.dtype} and shape {array.shape} needs {size_bytes} bytes"
        )
    # The copy is writable and native. Booleans are cast from bytes, so that each is 0 or 1.
    stored = np.ndarray(array.shape, np.uint8 if array.dtype == "|b1" else dtype, array.data)
    return validate_array(annotation, stored.astype(dtype.type))


@cache
def _get_decoder(record_type: type[Record]) -> msgpack.Decoder[Any]:
    return msgpack.Decoder(_build_wire_type(record_type))


@cache
def _get_field_decoder(name: str, annotation: Any) -> msgpack.Decoder[Any]:
    fields = [("value", annotation, msgspec.field(name=name))]
    return msgpack.Decoder(msgspec.defstruct("Message", fields))


def _build_wire_type(annotation: Any) -> Any:
    """Return `annotation` with every container typed and bounded.

    Decoded without types, a megabyte of empty lists would take 60 MB of memory.
    """
    origin = get_origin(annotation)
    if annotation is Any:
        return Raw
    if origin in (NDArray, np.ndarray):
        return _Array
    if origin is Annotated:
        inner, *metadata = get_args(annotation)
        return Annotated[(_build_wire_type(inner), *metadata)]
    if origin in (tuple, dict):
        container = origin[tuple(map(_build_wire_type, get_args(annotation)))]
        return Annotated[container, Meta(max_length=MAX_ITEMS)]
    if origin in (Union, UnionType):
        return Union[tuple(map(_build_wire_type, get_args(annotation)))]  # noqa: UP007
    if not (isinstance(annotation, type) and issubclass(annotation, Record)):
        return annotation
    fields = [
        (
            field.name,
            _build_wire_type(field.type),
            field.default_factory() if callable(field.default_factory) else field.default,
        )
        for field in msgspec.structs.fields(annotation)
    ]
    return msgspec.defstruct(annotation.__name__, fields, bases=(Record,), kw_only=True)
