import tracemalloc
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.typing import NDArray

from cimcs_protocol.errors import InputError
from cimcs_protocol.messages import MAX_REPEATS, Anneal, AnnealResult, Load, Status
from cimcs_protocol.schema import Record, to_fields
from cimcs_protocol.spec import MAX_SERVED_PULSES
from cimcs_protocol.wire.address import parse_address
from cimcs_protocol.wire.client.remote_machine import MAX_DEFERRED_LOAD_BYTES
from cimcs_protocol.wire.codec import (
    MAX_REPLY_BYTES,
    MAX_REQUEST_BYTES,
    decode_record,
    encode_record,
    peek_field,
)
from cimcs_protocol.wire.envelope import LoadAndAnneal, Reply, Request

DTYPES = st.sampled_from(["?", "i1", "<i2", ">i2", "<i4", ">i4", "<i8", "<f8", ">f8"])
LAYOUTS = st.sampled_from([np.asarray, np.transpose, np.flip])


class SampleRecord(Record, frozen=True):
    array: NDArray[np.generic] | None = None
    number: float = 0.0
    name: str = ""


def encode_result(value):
    return encode_record(Reply(id=1, result=value))


@given(arrays.arrays(DTYPES, arrays.array_shapes(max_dims=2, min_side=0)), LAYOUTS)
def test_codec_with_any_array_layout_and_byte_order_round_trips(array, layout):
    sent = layout(array)
    received = decode_record(encode_record(SampleRecord(sent)), SampleRecord).array
    np.testing.assert_array_equal(received, sent)
    assert (received.dtype, received.shape) == (np.dtype(sent.dtype.type), sent.shape)
    assert received.flags.writeable


def test_encode_big_endian_fortran_array_gives_little_endian_c_order():
    array = np.asfortranarray(np.array([[1, 2], [3, 256]], ">i2"))
    assert msgpack.unpackb(encode_result(array))["result"] == {
        "dtype": "<i2",
        "shape": [2, 2],
        "data": bytes([1, 0, 2, 0, 3, 0, 0, 1]),
    }


def test_encode_numpy_scalars_gives_msgpack_scalars():
    scalars = [np.int64(2**62), np.float32(0.5), np.True_]
    assert msgpack.unpackb(encode_result(scalars))["result"] == [2**62, 0.5, True]


def test_decode_nonzero_boolean_byte_gives_one():
    frame = msgpack.packb({"array": {"dtype": "|b1", "shape": [2], "data": b"\0\7"}})
    assert decode_record(frame, SampleRecord).array.tobytes() == b"\0\1"


@pytest.mark.parametrize("value", [2**127, object(), np.array([None]), np.ones(1, np.float32)])
def test_encode_unsupported_value_raises_input_error(value):
    with pytest.raises(InputError, match="cannot be sent"):
        encode_result(value)


@pytest.mark.parametrize(
    "array",
    [
        {"dtype": "|O", "shape": [1], "data": bytes(8)},
        {"dtype": "<i2", "shape": [2], "data": bytes(3)},
        {"dtype": "<i2", "shape": [-1], "data": bytes(2)},
        {"dtype": "<i2", "shape": [1.0], "data": bytes(2)},
        {"dtype": "<i2", "shape": [1, 1, 1], "data": bytes(2)},
        {"dtype": "<i2", "shape": [0, 2**62], "data": b""},
        {"dtype": "<i2", "shape": [1], "data": "ab"},
        {"dtype": ["<i2"], "shape": [1], "data": bytes(2)},
    ],
)
def test_decode_invalid_array_raises_input_error(array):
    with pytest.raises(InputError, match=r"^SampleRecord: .* at `array"):
        decode_record(msgpack.packb({"array": array}), SampleRecord)


@pytest.mark.parametrize(
    "number",
    [b"\x02", b"\xcf" + bytes(7) + b"\x02", b"\xd3" + bytes(7) + b"\x02", b"\xca\x40\0\0\0"],
    ids=["fixint", "uint 64", "int 64", "float 32"],
)
def test_decode_any_msgpack_number_format_gives_the_same_record(number):
    map_32 = b"\xdf\0\0\0\1"
    str_32 = b"\xdb\0\0\0\6"
    assert decode_record(map_32 + str_32 + b"number" + number, SampleRecord) == SampleRecord(
        number=2.0
    )


@pytest.mark.parametrize(
    "text", [b"\xa1\xff", b"\xc4\1a", b"\xc7\0\5", b"\xc1"], ids=["not UTF-8", "bin", "ext", "c1"]
)
def test_decode_string_that_is_not_utf8_text_raises_input_error(text):
    with pytest.raises(InputError):
        decode_record(b"\x81\xa4name" + text, SampleRecord)


@pytest.mark.parametrize(
    "payload",
    [
        b"\xdd\x7f\xff\xff\xff",
        b"\x91" * 10**6,
        msgpack.packb([[]] * 10**6),
        msgpack.packb(["ab"] * 10**5),
    ],
    ids=["long", "deep", "many lists", "many strings"],
)
@pytest.mark.parametrize(
    ("record_type", "path"),
    [
        (Request, ["args"]),
        (Status, ["flags"]),
        (SampleRecord, ["array"]),
        (SampleRecord, ["array", "shape"]),
    ],
)
def test_decode_oversized_container_allocates_bounded_memory(payload, record_type, path):
    frame = b"".join(b"\x81" + msgpack.packb(key) for key in path) + payload
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            decode_record(frame, record_type)
        assert peek_field(frame, "id", int) is None
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


@given(st.data())
def test_decode_corrupted_frame_raises_input_error_or_matches_msgpack(data):
    frame = bytearray(encode_record(SampleRecord(np.arange(6).reshape(2, 3), 0.5, "é")))
    for index in data.draw(st.lists(st.integers(0, len(frame) - 1), max_size=4)):
        frame[index] = data.draw(st.integers(0, 255))
    frame = bytes(frame[: data.draw(st.none() | st.integers(0, len(frame)))])
    with suppress(InputError):
        round_tripped = msgpack.unpackb(encode_record(decode_record(frame, SampleRecord)))
        np.testing.assert_equal(round_tripped, to_fields(SampleRecord()) | msgpack.unpackb(frame))


def test_encode_largest_valid_messages_stays_within_the_size_limits():
    anneal = Anneal(
        couplings_id=0,
        values=np.zeros(MAX_SERVED_PULSES, np.int32),
        reference=np.zeros(MAX_SERVED_PULSES, np.bool_),
        fields=np.zeros(MAX_SERVED_PULSES, np.int64),
        threshold=0,
        gain=0.0,
        signed=True,
        pump=np.zeros(2**16),
        round_trips=2**16,
    )
    load = Load(
        pulses=1, columns=np.zeros(0, np.int32), words=np.zeros(MAX_DEFERRED_LOAD_BYTES, np.int8)
    )
    assert len(encode_record(LoadAndAnneal(load=load, anneal=anneal))) < MAX_REQUEST_BYTES - 1000
    words = np.zeros(2**22, np.int16)
    counts = np.zeros(MAX_REPEATS, np.int64)
    result = AnnealResult(
        signs=words > 0,
        adc_words=words,
        flips=counts,
        saturations=counts,
        adc_clips=counts,
        trace=words,
        best_signs=words > 0,
        best_energies=counts,
        best_trips=counts,
        error_trace=words,
        slot_signs=words.astype(np.int8),
    )
    assert len(encode_result(result)) < MAX_REPLY_BYTES


@pytest.mark.parametrize(
    ("text", "expected", "is_loopback"),
    [
        ("tcp://127.0.0.1:5555", "tcp://127.0.0.1:5555", True),
        (" TCP://LocalHost:5555/ ", "tcp://127.0.0.1:5555", True),
        ("127.0.0.1:*", "tcp://127.0.0.1:0", True),
        ("tcp://[::1]:7", "tcp://[::1]:7", True),
        ("tcp://*:5555", "tcp://0.0.0.0:5555", False),
        ("tcp://127.0.0.1.example:1", "tcp://127.0.0.1.example:1", False),
    ],
)
def test_parse_address_with_common_spellings_normalises_them(text, expected, is_loopback):
    address = parse_address(text)
    assert (str(address), address.is_loopback) == (expected, is_loopback)


@pytest.mark.parametrize(
    "text", ["", "5555", "tcp://host", "http://host:80", "host:70000", "tcp://a:1;b:2", "tcp://[:1"]
)
def test_parse_address_with_invalid_text_raises_input_error(text):
    with pytest.raises(InputError, match="an address looks like"):
        parse_address(text)
