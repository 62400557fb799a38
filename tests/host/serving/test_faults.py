"""Real processes on loopback that are killed, suspended or disconnected."""

import ctypes
import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

import cimcs
from cimcs.serving.connection import connect
from cimcs.synthetic import random_instance
from cimcs_protocol.errors import LeaseHeldError, NoAnswerError
from cimcs_protocol.messages import Configure

PROBLEM = random_instance(64, 0.7, 0.1, seed=3)

LONG_RUN_CLIENT = """
import signal
import sys
import numpy as np
import cimcs
from cimcs_protocol.messages import Probe

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
words = np.zeros(1, np.int16)
with cimcs.open_machine(sys.argv[1], supervised=False) as machine:
    try:
        machine.probe(Probe(pump_words=words, drive_words=words, trips_per_pump_word=2**24 - 1))
    except (KeyboardInterrupt, cimcs.MachineError) as error:
        print(type(error).__name__, flush=True)
    sys.stdin.read()
"""


def solve_on(machine):
    options = {"method": "paper", "eta": 0.01, "eta_start": 0.6, "alternations": 12}
    return cimcs.reconstruct(PROBLEM.A, PROBLEM.y, machine=machine, **options)


def read_run_lines(server):
    return [line for line in server.journal() if line.startswith("run")]


def read_lease_holder(server):
    with connect(server.address) as observer:
        return observer.status().lease_holder


@pytest.fixture(scope="module")
def reference_result(journalled_class):
    result = solve_on(journalled_class())
    assert PROBLEM.rmse(result.x) < 0.01
    return result


@pytest.fixture
def start_long_run(serve_journalled, spawn, wait_until):
    """Starts a server, and a client whose run would last for minutes."""

    def start(*options):
        server = serve_journalled(*options)
        client = spawn("-c", LONG_RUN_CLIENT, server.address, stdin=subprocess.PIPE)
        wait_until(lambda: read_run_lines(server))
        return server, client

    return start


def test_solve_after_server_restart_resumes(serve_journalled, reference_result, monkeypatch):
    monkeypatch.setenv("CIMCS_TIMEOUT_S", "120")
    first = serve_journalled("--set=kill_in_run=5")
    with ThreadPoolExecutor() as pool:
        future = pool.submit(solve_on, first.address)
        assert first.wait(120) == -signal.SIGKILL
        second = serve_journalled(bind=first.address)
        assert np.array_equal(future.result(120).x, reference_result.x)
    run_lines = read_run_lines(second)
    # Only the interrupted run is repeated, and no run is lost.
    assert run_lines[4] == run_lines[5]
    assert len(set(run_lines)) == len(run_lines) - 1 == reference_result.anneals


def test_solve_without_server_restart_raises_no_answer_error(serve_journalled, monkeypatch):
    server = serve_journalled("--set=kill_in_run=2")
    monkeypatch.setenv("CIMCS_TIMEOUT_S", "1.5")
    with pytest.raises(NoAnswerError, match=f"{server.address} has not answered for 1.5 s"):
        solve_on(server.address)
    assert len(read_run_lines(server)) == 2


def test_killed_client_releases_lease_before_timeout(start_long_run, wait_until, reference_result):
    server, client = start_long_run("--lease=1000")
    client.kill()
    wait_until(lambda: server.journal()[-1] == "idle")
    assert np.array_equal(solve_on(server.address).x, reference_result.x)


def test_suspended_client_loses_lease_and_gets_error_on_resuming(start_long_run, wait_until):
    server, client = start_long_run("--lease=1.5")
    client.send_signal(signal.SIGSTOP)
    wait_until(lambda: server.journal()[-1] == "idle")
    assert read_lease_holder(server) is None
    client.send_signal(signal.SIGCONT)
    assert client.stdout.readline() == "LeaseExpiredError\n"
    assert len(read_run_lines(server)) == 1


def test_client_interrupt_idles_outputs_and_keeps_lease(start_long_run, wait_until):
    server, client = start_long_run()
    client.send_signal(signal.SIGINT)
    assert client.stdout.readline() == "KeyboardInterrupt\n"
    wait_until(lambda: server.journal()[-1] == "idle")
    assert str(client.pid) in read_lease_holder(server)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_server_signal_idles_outputs(start_long_run, stop):
    server, _ = start_long_run()
    server.send_signal(stop)
    assert server.wait(60) == 0
    assert server.journal()[-2:] == ["idle", "closed"]
    assert "Traceback" not in server.stderr.read()


def test_client_holding_the_gil_keeps_its_lease(serve_journalled):
    server = serve_journalled("--lease=1")
    with connect(server.address) as machine:
        machine.configure(Configure())
        ctypes.PyDLL(None).usleep(2_000_000)
        machine.configure(Configure())


@contextmanager
def run_unreliable_relay(address):
    """Drop some requests and replies, and deliver some replies after later ones."""
    stop = threading.Event()
    context = zmq.Context()
    fault_counts = {"lost": 0, "late": 0}
    frontend = context.socket(zmq.ROUTER)
    port = frontend.bind_to_random_port("tcp://127.0.0.1")

    def forward_messages():
        backends = {}
        delayed_replies = []
        requests = itertools.count(1)
        replies = itertools.count(1)
        while not stop.is_set():
            for socket in zmq.select([frontend, *backends.values()], [], [], 0.02)[0]:
                if socket is frontend:
                    route, frame = frontend.recv_multipart()
                    if route not in backends:
                        backends[route] = context.socket(zmq.DEALER)
                        backends[route].connect(address)
                    if msgpack.unpackb(frame)["op"] == "renew" or next(requests) % 11:
                        backends[route].send(frame)
                    continue
                message = [
                    next(r for r, backend in backends.items() if backend is socket),
                    socket.recv(),
                ]
                reply_phase = None if "op" in msgpack.unpackb(message[1]) else next(replies) % 7
                if reply_phase == 3:
                    fault_counts["lost"] += 1
                elif reply_phase == 5:
                    fault_counts["late"] += 1
                    delayed_replies.append(message)
                else:
                    for reply in [message, *delayed_replies]:
                        frontend.send_multipart(reply)
                    delayed_replies.clear()

    thread = threading.Thread(target=forward_messages)
    thread.start()
    try:
        yield f"tcp://127.0.0.1:{port}", fault_counts
    finally:
        stop.set()
        thread.join()
        context.destroy(linger=0)


def test_solve_with_lost_and_late_replies_runs_each_command_once(
    serve_journalled, reference_result
):
    server = serve_journalled()
    with run_unreliable_relay(server.address) as (address, fault_counts):
        assert np.array_equal(solve_on(address).x, reference_result.x)
    assert min(fault_counts.values()) >= 2
    assert (
        len(read_run_lines(server)) == len(set(read_run_lines(server))) == reference_result.anneals
    )


def test_second_client_is_rejected_without_interrupting_run(start_long_run):
    server, client = start_long_run()
    with pytest.raises(LeaseHeldError, match=rf"in use by .*\(process {client.pid}\)"):
        solve_on(server.address)
    assert server.journal()[-1].startswith("run")


def test_wire_endurance_at_small_size_passes():
    script = Path(__file__).parents[3] / "benchmarks" / "run.py"
    command = [sys.executable, script, "wire-endurance"]
    command += ["--messages=4000", "--anneals=3000", "--seed=1"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "3000 right" in process.stdout
