"""Multipart messages, sent over plain TCP to a server process on loopback."""

import itertools
import socket
import struct
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import cimcs
from cimcs.serving.connection import connect
from cimcs.synthetic import random_instance
from cimcs_protocol.messages import Load
from cimcs_protocol.wire.address import parse_address

MAX_GROWTH_BYTES = 512e6
# ZMTP frames with the MORE flag, in chunks of 1 MB.
LARGE_FRAME = b"\x03" + struct.pack(">Q", 10**6) + bytes(10**6)
EMPTY_FRAMES = b"\x01\x00" * 500_000
LAST_FRAME = b"\x00\x00"


@contextmanager
def open_peer(port, socket_type=b"DEALER"):
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
    ready = b"\x05READY\x0bSocket-Type" + struct.pack(">I", len(socket_type)) + socket_type
    with socket.create_connection(("127.0.0.1", port), timeout=30) as peer:
        peer.sendall(greeting + bytes([4, len(ready)]) + ready)
        with peer.makefile("rb") as stream:
            stream.read(stream.read(len(greeting) + 2)[-1])
        yield peer


def send_until_disconnected(peer, chunk, chunk_count):
    with suppress(ConnectionError):
        for _ in range(chunk_count):
            peer.sendall(chunk)
        while peer.recv(4096):
            pass


def get_peak_memory_bytes(server):
    with Path(f"/proc/{server.pid}/status").open() as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def get_ports(server):
    with connect(server.address) as machine:
        telemetry_port = machine.session.greeting.telemetry_port
    return {b"DEALER": parse_address(server.address).port, b"SUB": telemetry_port}


@pytest.mark.parametrize("socket_type", [b"DEALER", b"SUB"])
def test_server_with_unfinished_messages_stays_bounded_and_keeps_the_lease(
    serve_journalled, socket_type
):
    server = serve_journalled()
    port = get_ports(server)[socket_type]
    initial_peak_bytes = get_peak_memory_bytes(server)
    load = Load(pulses=1, columns=np.int32([0]), words=np.int8([[0]]))
    with connect(server.address) as machine:
        machine.load(load)
        lease = machine.session.lease
        for chunk, chunk_count in [(LARGE_FRAME, 1000), (EMPTY_FRAMES, 20)] * 2:
            with open_peer(port, socket_type) as peer:
                send_until_disconnected(peer, chunk, chunk_count)
        machine.load(load)
        assert machine.session.lease == lease
    assert get_peak_memory_bytes(server) - initial_peak_bytes < MAX_GROWTH_BYTES


def test_server_with_unfinished_messages_on_many_connections_bounds_their_sum(serve_journalled):
    server = serve_journalled()
    port = get_ports(server)[b"DEALER"]
    initial_peak_bytes = get_peak_memory_bytes(server)
    with ExitStack() as stack:
        for _ in range(10):
            with suppress(ConnectionError):
                stack.enter_context(open_peer(port)).sendall(EMPTY_FRAMES * 3)
        wait_until_cpu_idle(server)
    assert get_peak_memory_bytes(server) - initial_peak_bytes < MAX_GROWTH_BYTES


def wait_until_cpu_idle(server):
    process = psutil.Process(server.pid)
    while process.cpu_percent(0.3) > 20:
        pass


def test_solve_during_unfinished_and_long_messages_gives_the_same_result(
    serve_journalled, journalled_class
):
    problem = random_instance(64, 0.7, 0.1, seed=3)

    def solve_on(machine):
        options = {"method": "paper", "eta": 0.01, "eta_start": 0.6, "alternations": 12}
        return cimcs.reconstruct(problem.A, problem.y, machine=machine, **options).x

    server = serve_journalled()
    port = get_ports(server)[b"DEALER"]
    with connect(server.address) as machine:
        anneal = machine.anneal
        anneal_count = itertools.count()

        def send_then_anneal(request):
            if (index := next(anneal_count)) in (2, 4):
                chunk = EMPTY_FRAMES * 20 if index == 2 else EMPTY_FRAMES + LAST_FRAME
                with open_peer(port) as peer:
                    send_until_disconnected(peer, chunk, 1)
            return anneal(request)

        machine.anneal = send_then_anneal
        assert np.array_equal(solve_on(machine), solve_on(journalled_class()))
    assert next(anneal_count) > 5


def test_server_with_a_large_load_disconnects_no_client(serve):
    server = serve("emulator", "--pulses=8192", "--temporary")
    columns = np.arange(8192, dtype=np.int32)
    words = np.zeros((8192, 8192), np.int8)
    with connect(server.address) as machine:
        for _ in range(2):
            machine.load(Load(pulses=8192, columns=columns, words=words))
    server.terminate()
    assert "disconnected" not in server.communicate()[1]
