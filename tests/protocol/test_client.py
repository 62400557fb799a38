import multiprocessing
import os
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import msgpack
import numpy as np
import psutil
import pytest
import zmq
from msgspec.structs import replace

from cimcs_protocol import errors
from cimcs_protocol.exclusive import lock_machine
from cimcs_protocol.messages import Calibration, Capture, Configure, IdleState, Load, Probe
from cimcs_protocol.schema import to_fields
from cimcs_protocol.wire.address import parse_address
from cimcs_protocol.wire.client.remote_machine import RemoteMachine
from cimcs_protocol.wire.server import backlog
from cimcs_protocol.wire.sockets import ClientKeys, ServerKeys, derive_public_key


def test_client_with_a_seed_matches_the_in_process_results(
    create_machine, start_server, load_problem
):
    probe = Probe(pump_words=np.ones(3, np.int16), drive_words=np.arange(8, dtype=np.int16), seed=5)
    with RemoteMachine(start_server(create_machine()).address) as remote:
        results = [
            [
                to_fields(
                    m.anneal(load_problem(m, repeats=2, seed=2**63 - 1, capture=Capture(pulses=3)))
                ),
                to_fields(m.probe(probe)),
                to_fields(m.describe().controller),
            ]
            for m in (remote, create_machine())
        ]
    np.testing.assert_equal(*results)


def test_load_in_several_chunks_is_stored_completely_or_not_at_all(
    create_machine, start_server, load_problem
):
    local_machine = create_machine(pulses=1800)
    pulses = 1800
    rng = np.random.default_rng(0)
    words = np.asfortranarray(rng.integers(-128, 128, (pulses, pulses), np.int16))
    columns = rng.permutation(pulses).astype(np.int32)
    with RemoteMachine(start_server(local_machine).address) as machine:
        earlier = load_problem(machine)
        words[np.arange(pulses - 1), columns[:-1]] = 0
        words[-1, columns[-1]] = 1
        with pytest.raises(errors.InputError, match="diagonal"):
            machine.load(Load(pulses=pulses, columns=columns, words=words))
        machine.anneal(earlier)
        words[-1, columns[-1]] = 0
        machine.load(Load(pulses=pulses, columns=columns, words=words))
    assert np.array_equal(local_machine.columns[columns], words)


def test_load_when_deferred_is_stored_before_the_next_anneal(
    create_machine, start_server, load_problem
):
    local_machine = create_machine()
    with RemoteMachine(start_server(local_machine).address) as machine:
        request = load_problem(machine)
        buffer = np.zeros((1, 8), np.int8)
        for column in (1, 2, 3):
            buffer[0, 0] = 10 * column
            columns = np.array([column], np.int32)
            couplings_id = request.couplings_id
            assert (
                machine.load(
                    Load(pulses=8, columns=columns, words=buffer, couplings_id=couplings_id)
                )
                == couplings_id
            )
        buffer[0, 0] = 99  # The client must have copied the array.
        with pytest.raises(errors.InputError, match="gain"):
            machine.anneal(replace(request, gain=-1.0))
        machine.anneal(request)
    assert local_machine.columns[1:4, 0].tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    ("raised_error", "expected_type", "message"),
    [
        (errors.LockLostError("cavity"), errors.LockLostError, "cavity"),
        (errors.InputError("two\nlines \x1b[2J"), errors.InputError, r"^two lines  \[2J$"),
        (ZeroDivisionError("oops"), errors.MachineError, "failed: ZeroDivisionError: oops"),
    ],
)
def test_client_on_a_machine_error_raises_its_type_and_stays_usable(
    create_machine, start_server, load_problem, raised_error, expected_type, message
):
    def raise_error(program, setup):
        raise raised_error

    local_machine = create_machine()
    with RemoteMachine(start_server(local_machine).address) as machine:
        request = load_problem(machine)
        local_machine.run = raise_error
        with pytest.raises(expected_type, match=message):
            machine.anneal(request)
        del local_machine.run
        assert np.array_equal(machine.anneal(request).signs[0], request.fields > 0)


def test_client_with_an_oversized_request_raises_input_error(
    create_machine, start_server, load_problem
):
    with RemoteMachine(start_server(create_machine()).address) as machine:
        with pytest.raises(errors.InputError, match="bytes, above the limit"):
            machine.anneal(load_problem(machine, pump=np.zeros(300_000)))
        machine.anneal(load_problem(machine))


def test_anneal_longer_than_the_timeout_continues_and_allows_status_and_abort(
    create_machine, start_server, load_problem, wait_until
):
    local_machine = create_machine()
    address = start_server(local_machine).address
    with ThreadPoolExecutor() as pool, RemoteMachine(address, timeout_s=2, holder="me") as machine:
        run = pool.submit(machine.anneal, load_problem(machine, endless=True))
        with pytest.raises(TimeoutError):
            run.result(2.5)
        with RemoteMachine(address) as observer:
            assert (observer.status().state, observer.status().lease_holder) == ("running", "me")
            with pytest.raises(errors.LeaseHeldError, match="in use by me"):
                observer.abort()
        machine.abort()
        assert isinstance(run.exception(30), errors.AbortedError)
        assert (local_machine.optics.idle_words, machine.status().runs) == ((0, 0), 1)


def test_close_during_another_threads_query_leaves_its_socket_open(
    create_machine, start_server, load_problem, wait_until
):
    """ZeroMQ's sockets are not thread-safe: closing one that is in use can crash the process."""
    local_machine = create_machine()
    describe_called = threading.Event()
    closed = threading.Event()
    describe = local_machine.describe

    def describe_after_close():
        describe_called.set()
        closed.wait(30)
        return describe()

    with (
        ThreadPoolExecutor() as pool,
        RemoteMachine(start_server(local_machine).address) as machine,
    ):
        run = pool.submit(machine.anneal, load_problem(machine, endless=True))
        wait_until(lambda: local_machine.status().state == "running")
        local_machine.describe = describe_after_close
        query = pool.submit(machine.session.send_query, "describe")
        describe_called.wait(30)
        machine.close()
        closed.set()
        assert query.result(30).kind == "toy"
        assert isinstance(run.exception(30), errors.MachineError)


def test_lease_with_two_clients_has_one_owner_at_a_time(create_machine, start_server, load_problem):
    address = start_server(create_machine()).address
    with RemoteMachine(address, holder="second") as second:
        with RemoteMachine(address, holder="first") as first:
            assert second.status().lease_holder is None, "a query must not acquire the lease"
            request = load_problem(first)
            with pytest.raises(errors.LeaseHeldError, match="in use by first"):
                load_problem(second)
            first.anneal(request)
        second.anneal(load_problem(second))
        assert second.status().lease_holder == "second"
    with pytest.raises(errors.MachineError, match="closed"):
        second.status()


def test_settings_after_release_revert_unless_persistent(
    create_machine, start_server, load_problem
):
    local_machine = create_machine()
    stored = []
    address = start_server(local_machine, store_settings=stored.append).address
    with RemoteMachine(address) as machine:
        machine.configure(Configure(calibration=Calibration(loop_delay_trips=2), keep=True))
        temporary = Configure(
            calibration=Calibration(loop_delay_trips=3), idle=IdleState(pump_word=7)
        )
        machine.configure(temporary)
        assert (machine.describe().loop_delay_trips, local_machine.optics.idle_words) == (3, (0, 7))
    with RemoteMachine(address) as machine:
        load_problem(machine)
        assert (machine.describe().loop_delay_trips, local_machine.optics.idle_words) == (2, (0, 0))
    assert [request.calibration.loop_delay_trips for request in stored] == [2]


def test_client_after_a_restart_raises_and_restores_lease_and_settings(
    create_machine, start_server, load_problem
):
    first = start_server(create_machine())
    local_machine = create_machine()
    with RemoteMachine(first.address, holder="me") as machine:
        machine.configure(Configure(calibration=Calibration(loop_delay_trips=3)))
        request = load_problem(machine)
        first.shut_down()
        second = start_server(local_machine, first.address)
        with pytest.raises(errors.RestartedError):
            machine.anneal(request)
        assert (machine.status().lease_holder, machine.status().runs) == ("me", 0)
        assert local_machine.settings.calibration.loop_delay_trips == 3
        machine.anneal(request := load_problem(machine))

        second.shut_down()
        start_server(other := create_machine(adc_bits=12), first.address)
        with pytest.raises(errors.MachineError, match="now serves another machine"):
            machine.anneal(request)
        assert other.settings.calibration.loop_delay_trips is None


def run_in_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_client_in_a_forked_child_runs_on_its_own_connection(
    create_machine, start_server, load_problem
):
    def anneal_in_child():
        request = load_problem(machine)
        assert np.array_equal(machine.anneal(request).signs[0], request.fields > 0)
        machine.close()

    with RemoteMachine(start_server(create_machine()).address) as machine:
        run_in_fork(anneal_in_child)
        assert machine.status().runs == 1


def test_client_in_a_forked_child_leaves_the_parents_lease(
    create_machine, start_server, load_problem
):
    def anneal_in_child():
        with pytest.raises(errors.LeaseHeldError):
            machine.anneal(request)

    with RemoteMachine(start_server(create_machine()).address) as machine:
        request = load_problem(machine)
        run_in_fork(anneal_in_child)
        run_in_fork(machine.close)
        machine.anneal(request)


def test_lock_machine_in_a_forked_child_ignores_the_parents_other_threads(create_machine):
    machine = create_machine()
    with lock_machine(machine), ThreadPoolExecutor() as pool:
        child_id = pool.submit(lock_in_forked_child, machine).result(30)
    assert os.waitpid(child_id, 0)[1] == 0


def lock_in_forked_child(machine):
    if child_id := os.fork():
        return child_id
    try:
        with lock_machine(machine):
            os._exit(0)
    finally:
        os._exit(1)


def test_client_when_pickled_raises_an_error_that_names_the_address(create_machine, start_server):
    address = start_server(create_machine()).address
    with RemoteMachine(address) as machine, pytest.raises(TypeError, match=address):
        pickle.dumps(machine)


@pytest.mark.parametrize("has_keys", [False, True])
def test_client_with_a_restart_in_mid_handshake_connects(create_machine, start_server, has_keys):
    secret = bytes(range(32))
    keys = ClientKeys(secret, derive_public_key(secret)) if has_keys else None
    with ThreadPoolExecutor() as pool:
        with socket.create_server(("127.0.0.1", 0)) as stopping_server:
            address = f"tcp://127.0.0.1:{stopping_server.getsockname()[1]}"
            connecting = pool.submit(RemoteMachine, address, keys=keys)
            stopping_server.accept()[0].close()
        start_server(
            create_machine(), address, ServerKeys(secret, lambda key: True) if has_keys else None
        )
        with connecting.result(30) as machine:
            assert machine.describe().kind == "toy"


def test_client_with_a_stop_in_mid_handshake_reports_no_server():
    with ThreadPoolExecutor() as pool:
        with socket.create_server(("127.0.0.1", 0)) as stopping_server:
            address = f"tcp://127.0.0.1:{stopping_server.getsockname()[1]}"
            connecting = pool.submit(RemoteMachine, address, timeout_s=1)
            stopping_server.accept()[0].close()
        with pytest.raises(errors.NoAnswerError, match="no server at"):
            connecting.result(30)


def test_keepalive_of_a_connection_detects_a_dead_peer_in_a_minute(create_machine, start_server):
    port = int(start_server(create_machine()).address.rpartition(":")[2])
    with RemoteMachine(f"tcp://127.0.0.1:{port}"):
        endpoints = [
            end
            for end in psutil.Process().net_connections("tcp4")
            if end.raddr and port in (end.laddr.port, end.raddr.port)
        ]
        assert len(endpoints) == 2
        for end in endpoints:
            with socket.fromfd(end.fd, socket.AF_INET, socket.SOCK_STREAM) as connection:
                idle_s, interval_s, probe_count, timeout_ms = (
                    connection.getsockopt(socket.SOL_TCP, getattr(socket, f"TCP_{name}"))
                    for name in ("KEEPIDLE", "KEEPINTVL", "KEEPCNT", "USER_TIMEOUT")
                )
            assert (idle_s + probe_count * interval_s, timeout_ms) == (60, 60_000)


def test_client_over_ipv6_runs_an_anneal(create_machine, start_server, load_problem):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this computer has no IPv6 loopback")
    with RemoteMachine(start_server(create_machine(), "tcp://[::1]:0").address) as machine:
        request = load_problem(machine)
        assert np.array_equal(machine.anneal(request).signs[0], request.fields > 0)


def test_client_without_a_server_raises_no_answer_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(errors.NoAnswerError, match=f"^no server at {address}"):
            RemoteMachine(address, timeout_s=0.1)


GREETING = {"service": "kettle", "boot_id": "b", "telemetry_port": 1}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (msgpack.packb({"protocol": 2, "id": 1, "news": 1}), "uses protocol 2 and this client 1"),
        (msgpack.packb({"protocol": 1, "id": 1, "result": GREETING}), "serves 'kettle'"),
        (msgpack.packb({"protocol": 1, "id": 1, "result": 3}), "not a cimcs server"),
        (msgpack.packb({"id": 1, "result": GREETING}), "has no protocol field"),
        (b"hello yourself", "not a cimcs server"),
    ],
)
def test_client_with_another_service_raises_machine_error(reply, message):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        router.linger = 0
        router.rcvtimeo = 30_000
        port = router.bind_to_random_port("tcp://127.0.0.1")
        other = threading.Thread(
            target=lambda: router.send_multipart([router.recv_multipart()[0], reply])
        )
        other.start()
        with pytest.raises(errors.MachineError, match=message):
            RemoteMachine(f"tcp://127.0.0.1:{port}")
        other.join()


def test_client_with_excess_newer_connections_keeps_its_lease(
    create_machine, start_server, load_problem, monkeypatch, wait_until
):
    monkeypatch.setattr(backlog, "MAX_CONNECTIONS", 3)
    address = start_server(create_machine(), lease_s=60).address
    with RemoteMachine(address) as machine, ExitStack() as stack:
        request = load_problem(machine)
        wait_until(lambda: len(find_connections(address)) == 2)
        permitted, *excess = (
            stack.enter_context(socket.create_connection(parse_address(address), timeout=30))
            for _ in range(4)
        )
        for connection in excess:
            with suppress(ConnectionError):
                while connection.recv(4096):
                    pass
        assert len(find_connections(address)) == 3
        assert permitted.getsockname() in find_connections(address)
        machine.anneal(request)


def find_connections(address):
    """Return the client's address of each connection that the server has accepted."""
    return [
        connection.raddr
        for connection in psutil.Process().net_connections("tcp4")
        if connection.laddr == parse_address(address) and connection.status == "ESTABLISHED"
    ]
