"""The server's rules, tested through a client that shares no code with cimcs's own."""

import socket
from contextlib import closing

import msgpack
import numpy as np
import pytest
import zmq

from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.limits import LimitedMachine
from cimcs_protocol.messages import Calibration, Configure
from cimcs_protocol.wire.client.remote_machine import RemoteMachine
from cimcs_protocol.wire.client.telemetry_subscriber import subscribe_to_telemetry
from cimcs_protocol.wire.envelope import OPERATIONS
from cimcs_protocol.wire.server.listener import bind_listener
from cimcs_protocol.wire.server.request_handler import RequestHandler


def get_error_code(reply):
    return reply["error"] and reply["error"]["code"]


def test_command_when_resent_runs_once(
    create_machine, start_server, connect_raw_client, load_problem
):
    local_machine = create_machine()
    address = start_server(local_machine).address
    client = connect_raw_client(address).acquire()
    request = load_problem(client)
    first = client.build_frame("anneal", request)
    second = client.build_frame("anneal", request)
    reply = client.send_and_receive(first)
    assert (
        client.send_and_receive(first)
        == connect_raw_client(address).send_and_receive(first)
        == reply
    )
    assert local_machine.status().runs == 1
    assert get_error_code(client.send_and_receive(second)) is None
    assert "stale" in client.send_and_receive(first)["error"]["message"]
    client.call_operation("release")
    client.acquire()
    assert get_error_code(client.send_and_receive(second)) == "lease_expired"
    assert local_machine.status().runs == 2


def test_command_resent_while_running_gets_a_working_reply(
    create_machine, start_server, connect_raw_client, load_problem
):
    local_machine = create_machine()
    client = connect_raw_client(start_server(local_machine).address).acquire()
    endless = client.build_frame("anneal", load_problem(client, endless=True))
    client.socket.send(endless)
    assert client.send_and_receive(endless)["working"] is True
    assert client.call_operation("configure", {})["working"] is True
    assert {
        get_error_code(client.call_operation("abort")),
        get_error_code(client.receive_reply()),
    } == {
        None,
        "aborted",
    }
    assert get_error_code(client.send_and_receive(endless)) == "aborted"
    assert local_machine.status().runs == 1


def test_abort_before_the_run_starts_still_stops_it(
    create_machine, start_server, connect_raw_client, load_problem, wait_until
):
    local_machine = create_machine()
    anneal = local_machine.anneal

    def anneal_after_abort(request):
        wait_until(local_machine._aborted.is_set)
        return anneal(request)

    local_machine.anneal = anneal_after_abort
    client = connect_raw_client(start_server(local_machine).address).acquire()
    client.socket.send(client.build_frame("anneal", load_problem(client, endless=True)))
    assert {
        get_error_code(client.call_operation("abort")),
        get_error_code(client.receive_reply()),
    } == {
        None,
        "aborted",
    }


def test_acquire_when_resent_returns_the_same_lease(
    create_machine, start_server, connect_raw_client
):
    client = connect_raw_client(start_server(create_machine()).address)
    frame = client.build_frame("acquire", {"holder": "a\x1b[31m\n"})
    assert client.send_and_receive(frame) == client.send_and_receive(frame)
    assert client.call_operation("status")["result"]["lease_holder"] == "a [31m "


@pytest.mark.parametrize(
    ("changes", "expected", "cause"),
    [
        ({"protocol": 2, "novelty": 1}, "version", "uses protocol 1, not 2"),
        ({"protocol": 2}, "version", "uses protocol 1, not 2"),
        ({"protocol": "1"}, "bad_request", "Expected `int`, got `str` - at `protocol`"),
        ({"args": None}, "bad_request", "Anneal: Expected `object`"),
        ({"boot_id": "yesterday"}, "restarted", "did not run"),
        ({"boot_id": None}, "bad_request", "needs the boot_id"),
        ({"lease": None}, "bad_request", "needs the lease"),
        ({"lease": "guess"}, "lease_expired", "lease"),
        ({"op": "__init__"}, "bad_request", "op must be one of hello"),
        ({"args": {"pulse": 1}}, "bad_request", "unknown field `pulse`"),
        ({"extra": 1}, "bad_request", "unknown field `extra`"),
    ],
)
def test_server_with_an_invalid_request_names_the_cause_and_runs_nothing(
    create_machine, start_server, connect_raw_client, load_problem, changes, expected, cause
):
    local_machine = create_machine()
    client = connect_raw_client(start_server(local_machine).address).acquire()
    fields = msgpack.unpackb(client.build_frame("anneal", load_problem(client))) | changes
    reply = client.send_and_receive(msgpack.packb(fields))
    assert (reply["id"], get_error_code(reply)) == (fields["id"], expected)
    assert cause in reply["error"]["message"]
    assert local_machine.status().runs == 0


def test_server_with_malformed_frames_replies_with_an_error_and_continues(
    create_machine, start_server, connect_raw_client
):
    client = connect_raw_client(start_server(create_machine()).address)
    hello = client.build_frame("hello")
    for frames in (
        [b""],
        [b"\xc1"],
        [hello[:-3]],
        [msgpack.packb([1])],
        [b"", hello],
        [hello] * 50,
    ):
        reply = client.send_and_receive(*frames)
        assert (reply["id"], get_error_code(reply)) == (None, "bad_request")
        assert reply["error"]["message"].startswith("malformed message: ")
    assert get_error_code(client.call_operation("status")) is None


def test_server_with_a_client_that_never_reads_serves_the_others(
    create_machine, start_server, connect_raw_client
):
    address = start_server(create_machine()).address
    non_reading_client = connect_raw_client(address)
    for _ in range(3000):
        non_reading_client.socket.send(non_reading_client.build_frame("describe"))
    assert get_error_code(connect_raw_client(address).call_operation("status")) is None


def test_listener_on_a_new_connection_enables_keepalive():
    with bind_listener("tcp://127.0.0.1:0") as listener, zmq.Context().socket(zmq.DEALER) as client:
        client.connect(str(listener.requests.address))
        client.send(b"")
        _, frame = listener.requests.socket.recv_multipart(copy=False)
        with socket.fromfd(frame.get(zmq.SRCFD), socket.AF_INET, socket.SOCK_STREAM) as tcp:
            assert tcp.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def test_lease_without_renewal_expires_and_reverts_the_settings(
    create_machine, start_server, connect_raw_client, load_problem, wait_until
):
    local_machine = create_machine()
    client = connect_raw_client(start_server(local_machine, lease_s=2).address).acquire()
    client.call_operation("configure", Configure(calibration=Calibration(polarity=-1)))
    assert (
        get_error_code(client.call_operation("anneal", load_problem(client, endless=True)))
        == "lease_expired"
    )
    assert local_machine.optics.idle_words == (0, 0)
    wait_until(lambda: local_machine.settings.calibration.polarity == 1)
    assert client.call_operation("status")["result"]["lease_holder"] is None


def test_server_stopped_during_a_run_leaves_the_outputs_idle(
    create_machine, start_server, connect_raw_client, load_problem, wait_until
):
    local_machine = create_machine()
    server = start_server(local_machine)
    client = connect_raw_client(server.address).acquire()
    client.socket.send(client.build_frame("anneal", load_problem(client, endless=True)))
    wait_until(lambda: local_machine.optics.idle_words is None)
    server.shut_down()
    assert local_machine.optics.idle_words == (0, 0)


def test_telemetry_after_several_anneals_reports_their_totals(
    create_machine, start_server, load_problem
):
    with RemoteMachine(start_server(create_machine()).address, holder="me") as machine:
        results = [
            machine.anneal(load_problem(machine, gain=0.01, repeats=2, discarded_runs=discarded))
            for discarded in (1, 2)
        ]
        with closing(subscribe_to_telemetry(machine.session, timeout_s=30)) as feed:
            sample = next(sample for sample in feed if sample.totals.anneals == 4)
    assert (sample.status.discarded_runs, sample.status.lease_holder) == (3, "me")
    assert sample.totals.pulse_trips == sample.totals.saturations == 4 * 8 * 20
    assert sample.totals.flips == sum(result.flips.sum() for result in results) > 0
    assert np.array_equal(sample.adc_words, results[-1].adc_words[-1])


def test_server_with_an_invalid_result_raises_machine_error_and_continues(
    create_machine, start_server, load_problem
):
    local_machine = create_machine()
    local_machine.optics.step = lambda drive_words, pump_word: np.zeros(8, np.float32)
    local_machine.fault_flags = lambda: (404,)
    with RemoteMachine(start_server(local_machine).address) as machine:
        with pytest.raises(MachineError, match="invalid AnnealResult: Expected an array of int16"):
            machine.anneal(load_problem(machine))
        with closing(subscribe_to_telemetry(machine.session, timeout_s=30)) as feed:
            assert next(feed).status.flags == ("status_failed",)


def test_bind_listener_on_a_used_port_raises_machine_error(create_machine, start_server):
    address = start_server(create_machine()).address
    with (
        pytest.raises(MachineError, match=f"cannot listen on {address}: Address"),
        bind_listener(address),
    ):
        pass


def test_bind_listener_beyond_loopback_without_keys_raises_input_error(monkeypatch):
    monkeypatch.setattr("zmq.Context", None)  # So that nothing is bound if the guard fails.
    with pytest.raises(InputError, match="beyond loopback"), bind_listener("tcp://*:0"):
        pass


def test_request_handler_command_table_matches_the_operations(create_machine):
    handler = RequestHandler(LimitedMachine(create_machine()), None)
    assert set(handler.commands) == {name for name, op in OPERATIONS.items() if op.is_command}
