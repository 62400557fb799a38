import runpy
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from msgspec.structs import replace

from cimcs_protocol.controller_machine import ControllerMachine
from cimcs_protocol.messages import MAX_ROUND_TRIPS, Anneal, Description, Load
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.wire.codec import encode_record
from cimcs_protocol.wire.server.listener import bind_listener
from cimcs_protocol.wire.server.server import Server
from cimcs_protocol.words import get_coupling_dtype

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_controller.py"))


class RecordingOptics(EXAMPLE["SimulatedOptics"]):
    """Records the maximum words that reached the DAC."""

    max_drive_level = max_pump_word = 0

    def begin_run(self, setup):
        super().begin_run(setup)
        self.idle_words = None
        self.setup = setup
        self.max_pump_word = max(self.max_pump_word, setup.reserved_pump_word)

    def step(self, drive_words, pump_word):
        levels = np.where(drive_words < 0, ~drive_words, drive_words)
        self.max_drive_level = max(self.max_drive_level, int(levels.max()))
        self.max_pump_word = max(self.max_pump_word, pump_word)
        return super().step(drive_words, pump_word)


class ExampleMachine(EXAMPLE["Controller"]):
    """The example controller with any `ControllerSpec`: a complete machine without compilation."""

    def __init__(self, **spec):
        spec = ControllerSpec(**{"pulses": 16} | spec)
        description = Description(
            kind="toy",
            boot_id="toy",
            versions={},
            controller=spec,
            round_trip_lifetimes=0.1,
            loop_delay_trips=1,
        )
        ControllerMachine.__init__(self, description)
        self.optics = RecordingOptics(spec)
        self.columns = np.zeros((spec.pulses, spec.pulses), get_coupling_dtype(spec.coupling_bits))
        self.apply_settings()


@pytest.fixture(scope="session")
def create_machine():
    return ExampleMachine


@pytest.fixture
def start_server():
    """Serves a machine on a thread, and returns the server. `server.shut_down()` stops it early."""

    @contextmanager
    def run_server(machine, address, keys, options):
        with bind_listener(address, keys=keys) as listener:
            server = Server(machine, listener, **options)
            thread = threading.Thread(target=server.run)
            thread.start()
            try:
                yield server
            finally:
                server.stop()
                thread.join()

    def start_on_thread(machine, address="tcp://127.0.0.1:0", keys=None, **options):
        server_stack = fixture_stack.enter_context(ExitStack())
        server = server_stack.enter_context(run_server(machine, address, keys, options))
        server.shut_down = server_stack.close
        return server

    with ExitStack() as fixture_stack:
        yield start_on_thread


class RawClient:
    """A minimal client, written from docs/protocol.md, with no resending or lease renewal."""

    def __init__(self, context, address):
        self.socket = context.socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.rcvtimeo = 30_000
        self.socket.connect(address)
        self.envelope = {"protocol": 1}
        self.last_id = 0
        self.envelope["boot_id"] = self.call_operation("hello")["result"]["boot_id"]

    def build_frame(self, op, args=None, **changes):
        self.last_id += 1
        fields = (
            args if args is None or isinstance(args, dict) else msgpack.unpackb(encode_record(args))
        )
        return msgpack.packb(
            self.envelope | {"id": self.last_id, "op": op, "args": fields} | changes
        )

    def receive_reply(self):
        while "op" in (reply := msgpack.unpackb(self.socket.recv())):
            pass
        return reply

    def send_and_receive(self, *frames):
        self.socket.send_multipart(frames)
        return self.receive_reply()

    def call_operation(self, op, args=None, **changes):
        return self.send_and_receive(self.build_frame(op, args, **changes))

    def acquire(self, holder="raw"):
        self.envelope["lease"] = self.call_operation("acquire", {"holder": holder})["result"][
            "lease"
        ]
        return self

    def load(self, request):
        return self.call_operation("load", request)["result"]["couplings_id"]


@pytest.fixture
def connect_raw_client():
    context = zmq.Context()
    clients = []

    def connect_client(address):
        clients.append(RawClient(context, address))
        return clients[-1]

    yield connect_client
    context.destroy()


@pytest.fixture(scope="session")
def load_problem():
    """Loads a ring of 8 pulses, and returns an anneal whose expected signs are `fields > 0`."""

    def load_ring(machine, endless=False, **changes):
        words = np.roll(np.eye(8, dtype=np.int8), 1, axis=1)
        columns = np.arange(8, dtype=np.int32)
        request = Anneal(
            couplings_id=machine.load(Load(pulses=8, columns=columns, words=words)),
            values=np.ones(8, np.int32),
            reference=np.zeros(8, np.bool_),
            fields=np.array([500, -500, -500, 500, -500, 500, 500, -500]),
            threshold=0,
            gain=1e-3,
            signed=False,
            pump=np.linspace(0, 0.9, 5),
            round_trips=MAX_ROUND_TRIPS if endless else 20,
        )
        return replace(request, **changes)

    return load_ring
