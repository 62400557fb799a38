"""Fuzz a served emulator, then soak-test it with anneals. Exits with 1 on a crash, hang or leak."""

import itertools
import random
from collections import Counter

import click
import msgpack
import numpy as np
import psutil
import zmq

from cimcs.machines import open_machine, served_emulator
from cimcs_protocol.messages import Anneal, Calibration, Capture, Configure, IdleState, Load, Probe
from cimcs_protocol.wire.codec import MAX_REQUEST_BYTES, encode_record
from cimcs_protocol.wire.envelope import PROTOCOL_VERSION
from harness.tables import print_table

PULSE_COUNT = 32
# The baseline memory is read after this fraction of the work, when the allocator is steady.
WARM_UP_FRACTION = 0.2
MAX_GROWTH_MB = 8
TIMEOUT_S = 60

EDGE_CASE_VALUES = [
    *(None, True, -1, 0, 2**15, 2**31, 2**63 - 1, 2**64 - 1, -(2**63), 1e300, 5e-324, float("nan")),
    *(float("inf"), "", "\x1b[2J", "x" * 5000, b"", b"\xff" * 9, [], {}, [[[]]], [2**40] * 2, "|O"),
    {"dtype": "<i2", "shape": [], "data": b"\0\0"},
    {"dtype": "<i4", "shape": [0, 2**25], "data": b""},
    {"dtype": "<f8", "shape": [1], "data": np.array([np.nan]).tobytes()},
    {"dtype": "<f8", "shape": [2**25, 2**25], "data": b""},
    msgpack.ExtType(5, b"x"),
]
RESOURCE_EXHAUSTION_FRAMES = [
    b"\xdd\xff\xff\xff\xff",  # A list of four billion items
    b"\xdf\xff\xff\xff\xff",
    b"\xc6\xff\xff\xff\xff",
    b"\x91" * 100_000,  # Deep nesting
    msgpack.packb([[[[]] * 64] * 64] * 64),
]


def load_coupled_problem(load):
    words = np.int8(1) - np.eye(PULSE_COUNT, dtype=np.int8)
    matrix = Load(pulses=PULSE_COUNT, columns=np.arange(PULSE_COUNT, dtype=np.int32), words=words)
    return matrix, Anneal(
        couplings_id=load(matrix),
        values=np.ones(PULSE_COUNT, np.int32),
        reference=np.zeros(PULSE_COUNT, np.bool_),
        fields=np.resize(np.array([1000, -1000]), PULSE_COUNT),
        threshold=0,
        gain=5e-4,
        signed=False,
        pump=np.linspace(0, 1.5, 10),
        round_trips=20,
        capture=Capture(pulses=4),
    )


class Fuzzer:
    """Holds the lease, so that mutated commands pass the lease check and reach the machine."""

    def __init__(self, context, address, seed):
        self.context = context
        self.address = address
        self.random = random.Random(seed)
        self.socket = self.open_socket()
        self.ids = itertools.count(1)
        self.boot_id = self.lease = None
        self.boot_id = self.send_request("hello")["boot_id"]
        self.reset_session()

    def open_socket(self):
        socket = self.context.socket(zmq.DEALER)
        socket.linger = 0
        socket.connect(self.address)
        return socket

    def build_request(self, op, args=None):
        envelope = {"protocol": PROTOCOL_VERSION, "id": next(self.ids), "op": op}
        plain_args = (
            args if args is None or isinstance(args, dict) else msgpack.unpackb(encode_record(args))
        )
        return envelope | {"boot_id": self.boot_id, "lease": self.lease, "args": plain_args}

    def send_frames(self, *frames):
        self.socket.send_multipart(frames)
        for _ in range(TIMEOUT_S * 10):
            while self.socket.poll(100):
                if "op" not in (reply := msgpack.unpackb(self.socket.recv())):  # Not a heartbeat
                    return reply
            with (
                self.open_socket() as abort_socket
            ):  # A mutation may have requested a very long run.
                abort_socket.send(msgpack.packb(self.build_request("abort")))
                abort_socket.poll(1000)
        raise SystemExit(f"the server did not reply within {TIMEOUT_S} s")

    def send_request(self, op, args=None):
        return self.send_frames(msgpack.packb(self.build_request(op, args)))["result"]

    def reset_session(self):
        self.send_request("release")
        self.lease = self.send_request("acquire", {"holder": "fuzzer"})["lease"]
        matrix, anneal = load_coupled_problem(
            lambda load: self.send_request("load", load)["couplings_id"]
        )
        words = np.zeros(PULSE_COUNT, np.int16)
        calibration = Calibration(drive_gains=np.ones(PULSE_COUNT), adc_offset_words=words)
        addition = Load(
            pulses=PULSE_COUNT,
            columns=matrix.columns[:2],
            words=matrix.words[:2],
            couplings_id=anneal.couplings_id,
        )
        self.calls = [
            ("status", None),
            ("load", addition),
            ("anneal", anneal),
            ("probe", Probe(pump_words=words[:4], drive_words=words)),
            ("configure", Configure(calibration=calibration, idle=IdleState())),
        ]

    def send_mutated_request(self):
        """Send one mutated request. Return the outcome: an error code, "ran" or a socket event."""
        rng = self.random
        fields = self.build_request(*self.random.choice(self.calls))
        sent_id = fields["id"]
        frame = msgpack.packb(fields)
        if rng.random() < 0.002:
            with (
                self.open_socket() as oversize_socket,
                oversize_socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor,
            ):
                oversize_socket.send(bytes(MAX_REQUEST_BYTES + 1))
                return "disconnected" if monitor.poll(1000 * TIMEOUT_S) else "fault"
        match rng.randrange(8):
            case 0:
                frames = [rng.randbytes(rng.randrange(200))]
            case 1:
                frames = [frame[: rng.randrange(len(frame))]]
            case 2:
                frames = rng.choice(
                    [[b"", frame], [frame] * 20, [frame + frame], *zip(RESOURCE_EXHAUSTION_FRAMES)]
                )
            case 3 | 4:
                mutated = bytearray(frame)
                for _ in range(rng.randint(1, 3)):
                    mutated[rng.randrange(len(mutated))] = rng.randrange(256)
                frames = [mutated]
            case _:
                self.replace_random_value(fields)
                frames = [msgpack.packb(fields)]
        reply = self.send_frames(*frames)
        outcome = reply["error"]["code"] if reply["error"] else "ran"
        new_matrix = outcome == "ran" and fields["op"] == "load"
        if new_matrix or reply["id"] not in (sent_id, None):  # A higher id makes later ones stale.
            self.reset_session()
        return outcome

    def replace_random_value(self, fields):
        if isinstance(fields["args"], dict) and self.random.random() < 0.8:
            fields = fields["args"]
        name = self.random.choice(list(fields))
        while isinstance(fields[name], dict) and self.random.random() < 0.5:
            fields = fields[name]
            name = self.random.choice(list(fields))
        fields[name] = self.random.choice(EDGE_CASE_VALUES)


def run_soak_test(step, count, server):
    """Return the outcome counts of `step`, and the server's and client's memory growth in MB."""
    processes = server, psutil.Process()
    outcomes = Counter(step() for _ in range(int(WARM_UP_FRACTION * count)))
    before = [process.memory_info().rss for process in processes]
    outcomes.update(step() for _ in range(count - outcomes.total()))
    after = [process.memory_info().rss for process in processes]
    return outcomes, [(new - old) / 1e6 for old, new in zip(before, after, strict=True)]


@click.command(help=__doc__)
@click.option("--messages", default=100_000)
@click.option("--anneals", default=100_000)
@click.option("--seed", default=0)
def main(messages, anneals, seed):
    with served_emulator(pulses=PULSE_COUNT) as address, zmq.Context() as context:
        (server,) = psutil.Process().children()
        fuzzer = Fuzzer(context, address, seed)
        with fuzzer.socket:
            fuzzer.send_request(*fuzzer.calls[2])  # Loads the kernels.
            results = {
                "mutated messages": run_soak_test(fuzzer.send_mutated_request, messages, server)
            }
            fuzzer.send_request("release")
        with open_machine(address, supervised=False) as machine:
            _, request = load_coupled_problem(machine.load)
            expected = request.fields > 0
            results["anneals"] = run_soak_test(
                lambda: "right" if (machine.anneal(request).signs == expected).all() else "fault",
                anneals,
                server,
            )
    print_table(
        ("sent", "outcomes", "server's growth, MB", "client's growth, MB"),
        (
            (
                f"{outcomes.total()} {name}",
                ", ".join(f"{n} {o}" for o, n in outcomes.most_common()),
                *growth,
            )
            for name, (outcomes, growth) in results.items()
        ),
    )
    if any(
        outcomes["fault"] or max(growth) > MAX_GROWTH_MB for outcomes, growth in results.values()
    ):
        raise SystemExit(f"the server failed, or memory grew by over {MAX_GROWTH_MB} MB")
