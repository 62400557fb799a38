"""Released clients and servers keep working. `samples/` holds their schemas and frames."""

import json
import runpy
import threading
from pathlib import Path
from typing import Annotated

import msgpack
import msgspec
import numpy as np
import pytest
import zmq
from msgspec.structs import replace
from numpy.typing import NDArray

from cimcs_protocol.errors import VersionError
from cimcs_protocol.messages import Calibration, Configure, Outputs, Status
from cimcs_protocol.schema import AddedIn, Record
from cimcs_protocol.wire.client.remote_machine import RemoteMachine
from cimcs_protocol.wire.codec import decode_record, encode_record
from cimcs_protocol.wire.revisions import LATEST_REVISION, get_added_fields

SAMPLES = Path(__file__).with_name("samples")
RECORDER = runpy.run_path(str(SAMPLES / "record_release.py"))
RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(SAMPLES.glob("*.json"))}
MESSAGE_TYPES = {
    record_type.__name__: record_type for record_type in RECORDER["list_message_types"]()
}


def unpack_hex(text):
    return msgpack.unpackb(bytes.fromhex(text))


def get_structure(value):
    """The keys of a message at every depth, without the values."""
    if not isinstance(value, dict):
        return None
    return {key: get_structure(item) for key, item in value.items() if key != "versions"}


def find_violations(record_type, released_fields, released_revision):
    """The names of the fields that a peer of `released_revision` would disagree with."""
    added = get_added_fields(record_type)
    visible = {
        name: description
        for name, description in RECORDER["describe_fields"](record_type).items()
        if name not in added or added[name].revision <= released_revision
    }
    return {name for name, _ in visible.items() ^ released_fields.items()} | {
        name
        for name, field in added.items()
        if field.default is msgspec.NODEFAULT or field.revision > LATEST_REVISION
    }


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request):
    return RELEASES[request.param]


@pytest.fixture
def old_server(release):
    """Replays the recorded replies. Yields its address and the requests that it has received."""
    replies = {unpack_hex(e["request"])["op"]: unpack_hex(e["reply"]) for e in release["exchanges"]}
    requests = {}
    stopping = threading.Event()

    def replay_replies():
        while not stopping.is_set():
            if router.poll(20):
                route, frame = router.recv_multipart()
                if (request := msgpack.unpackb(frame))["op"] != "renew":
                    requests[request["id"]] = request
                    reply = replies.get(request["op"], replies["abort"]) | {"id": request["id"]}
                    router.send_multipart([route, msgpack.packb(reply)])

    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger = 0
        port = router.bind_to_random_port("tcp://127.0.0.1")
        thread = threading.Thread(target=replay_replies)
        thread.start()
        yield f"tcp://127.0.0.1:{port}", requests
        stopping.set()
        thread.join()


@pytest.mark.parametrize("version", RELEASES)
def test_schema_at_a_released_revision_is_unchanged(version):
    greeting = unpack_hex(RELEASES[version]["exchanges"][0]["reply"])["result"]
    violations = {
        f"{name}.{field}"
        for name, fields in RELEASES[version]["schema"].items()
        for field in find_violations(MESSAGE_TYPES[name], fields, greeting.get("revision", 1))
    }
    if version == "0.1.0":  # It checked the version after decoding, with the same effect.
        violations -= {"Request.protocol", "Reply.protocol"}
    # Raised for embedded machines: a server rejects more than the released maximum of `pulses`.
    violations -= {"ControllerSpec.pulses"}
    assert not violations, "add fields as wire/revisions.py says, and change no released field"


@pytest.mark.parametrize(
    "field",
    [
        ("new", int, 0),
        ("new", Annotated[int, AddedIn(2)]),
        ("new", Annotated[int, AddedIn(1)], 0),
        ("new", Annotated[int, AddedIn(LATEST_REVISION + 1)], 0),
        ("new", Annotated[int, AddedIn(2)] | None, None),
        ("runs", int, 1),
        ("state", str),
    ],
    ids=["unmarked", "required", "released", "future", "inner marker", "default", "type"],
)
def test_schema_check_with_a_wrong_field_names_it(field):
    changed = msgspec.defstruct("Status", [field], bases=(Status,), kw_only=True)
    assert find_violations(changed, RELEASES["0.2.0"]["schema"]["Status"], 1) == {field[0]}


class Inner(Record, frozen=True):
    count: int = 0
    state: Annotated[NDArray[np.int8] | None, AddedIn(2)] = None


class Outer(Record, frozen=True):
    items: tuple[Inner, ...] = ()
    names: Annotated[tuple[str, ...], AddedIn(2)] = ()


def test_encode_added_fields_at_defaults_are_omitted():
    assert msgpack.unpackb(encode_record(Outer((Inner(),)))) == {"items": [{"count": 0}]}


def test_encode_set_added_fields_reach_only_a_peer_of_their_revision():
    record = Outer((Inner(1, np.int8([3, 4])),), ("a",))
    decoded = decode_record(encode_record(record, 2), Outer)
    assert (decoded.items[0].state.tolist(), decoded.names) == ([3, 4], ("a",))
    assert msgpack.unpackb(encode_record(record, 1, drop_newer=True)) == {"items": [{"count": 1}]}
    with pytest.raises(VersionError, match=r"Inner\.state needs protocol revision 2"):
        encode_record(replace(record, names=()), 1)


OUTPUTS = Outputs(drive_word=1, pump_word=2, reserved_pump_word=3)


@pytest.fixture
def new_server(create_machine, start_server):
    machine = create_machine()
    machine.status = lambda: Status(state="idle", outputs=OUTPUTS)
    return start_server(machine)


def test_server_with_an_old_clients_frames_replies_with_the_old_fields(
    release, new_server, connect_raw_client
):
    client = connect_raw_client(new_server.address).acquire()
    couplings_id = None
    for exchange in release["exchanges"]:
        request = unpack_hex(exchange["request"])
        expected = unpack_hex(exchange["reply"])
        request |= {key: client.envelope[key] for key in ("boot_id", "lease") if request[key]}
        args = request["args"] or {}
        for record in (args, args.get("load", {}), args.get("anneal", {})):
            if record.get("couplings_id") is not None:
                record["couplings_id"] = couplings_id
        reply = client.send_and_receive(msgpack.packb(request))
        assert get_structure(reply) == get_structure(expected), reply
        result = reply["result"] or {}
        couplings_id = result.get("couplings_id", couplings_id)
        assert result.get("signs") == (expected["result"] or {}).get("signs")


def test_telemetry_of_a_new_server_has_the_old_fields(release, new_server, connect_raw_client):
    client = connect_raw_client(new_server.address)
    with client.socket.context.socket(zmq.SUB) as subscriber:
        subscriber.linger = 0
        subscriber.rcvtimeo = 30_000
        subscriber.subscribe(b"")
        subscriber.connect(
            f"tcp://127.0.0.1:{client.call_operation('hello')['result']['telemetry_port']}"
        )
        sample = msgpack.unpackb(subscriber.recv())
    assert get_structure(sample) == get_structure(unpack_hex(release["telemetry"]))


def test_client_with_a_new_server_gets_added_fields(new_server):
    with RemoteMachine(new_server.address) as machine:
        assert machine.status().outputs == OUTPUTS


def test_server_with_a_newer_client_replies_at_its_own_revision(new_server, connect_raw_client):
    reply = connect_raw_client(new_server.address).call_operation(
        "hello", {"revision": LATEST_REVISION + 1}
    )
    assert reply["result"]["revision"] == LATEST_REVISION


def test_client_with_an_old_server_sends_the_old_fields(release, old_server):
    address, requests = old_server
    with RemoteMachine(address) as machine:
        RECORDER["call_every_operation"](machine)
        assert machine.status().outputs is None
    sent = {request["op"]: request for request in requests.values()}
    recorded = {(r := unpack_hex(e["request"]))["op"]: r for e in release["exchanges"]}
    for op, expected in recorded.items():
        ignored = {"args": None} if expected["args"] is None else {}  # Old servers skip these.
        assert get_structure(sent[op] | ignored) == get_structure(expected)


def test_client_asking_an_old_server_for_an_added_field_raises_version_error(old_server):
    address, requests = old_server
    with RemoteMachine(address) as machine:
        with pytest.raises(VersionError, match=r"acknowledge_interlock needs .* upgrade cimcs"):
            machine.configure(Configure(acknowledge_interlock=True))
        machine.status()
    assert "configure" not in {request["op"] for request in requests.values()}


def test_client_with_an_old_server_calibrates_without_the_date_and_reads_none(old_server):
    address, requests = old_server
    with RemoteMachine(address) as machine:
        machine.configure(Configure(calibration=Calibration(measured_at="2026-03-01T12:00:00Z")))
        assert machine.get_calibration() is None
        assert machine.describe().feedback_laws == ("sign",)
    (sent,) = (request["args"] for request in requests.values() if request["op"] == "configure")
    assert "measured_at" not in sent["calibration"]
