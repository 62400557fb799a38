"""The Red Pitaya's simulated top level. These fixtures need only the server's dependencies."""

import threading
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from cimcs.cli import main
from cimcs_emulator.interlock import InterlockFile
from cimcs_emulator.profile import load_profile
from cimcs_fpga.boards.red_pitaya.export import DEFAULT_PROFILE
from cimcs_fpga.boards.red_pitaya.simulation.machine import PinBus
from cimcs_fpga.core import compute_ring_timing
from cimcs_fpga.machines import create_uio_machine
from cimcs_protocol.wire.server.listener import bind_listener
from cimcs_protocol.wire.server.server import Server


@pytest.fixture(scope="session")
def create_spec():
    """Returns the shipped profile with a small core. Run-time keys need no new build."""
    small_spec = replace(
        load_profile(DEFAULT_PROFILE).controller,
        pulses=32,
        lanes=8,
        flips_per_trip=4,
        capture_words=4096,
        max_drive_delay_slots=7,
        first_slot=3,
        marker="external",
    )
    # The emulated optics need the whole drive train, after the converters, before the ADC train.
    slot_count = compute_ring_timing(replace(small_spec, slots=None)).slots + 32 + 24

    def build_spec(samples_per_slot=1, **keys):
        sampling = {"samples_per_slot": samples_per_slot, "clock_mhz": 125 / samples_per_slot}
        return replace(small_spec, **{"slots": slot_count} | sampling | keys)

    return build_spec


@pytest.fixture
def create_board(create_spec, tmp_path, monkeypatch):
    """Returns a configured board with loopback cables, which `open_machine` reaches as UIO."""

    def configure_board(**keys):
        spec = create_spec(**keys)
        interlock_path = tmp_path / "interlock"
        interlock_path.touch()
        lock_line = SimpleNamespace(locked=True)
        bus = PinBus(spec, lock_line, InterlockFile(interlock_path))
        stack.callback(bus.close)

        def sample_inputs():
            bus.update_lock()
            bus.update_interlock()

        def wait_cycles(cycles):
            sample_inputs()
            return bus.wait(cycles)

        def read_words(*span):
            wait_cycles(4)  # Time passes between a process's accesses.
            return bus.read(*span)

        # The FPGA outlives a server, so closing the device does nothing.
        device = SimpleNamespace(
            read=read_words, write=bus.write, wait=wait_cycles, close=lambda: None
        )
        monkeypatch.setattr("cimcs_fpga.buses.uio.UioBus", lambda *_: device)
        return SimpleNamespace(
            spec=spec,
            bus=device,
            bench=bus.bench,
            interlock_path=interlock_path,
            lock_line=lock_line,
            open_machine=lambda **keys: stack.enter_context(
                closing(create_uio_machine(None, replace(spec, **keys), 0.1))
            ),
        )

    with ExitStack() as stack:
        yield configure_board


@pytest.fixture(scope="session")
def serve_machine():
    @contextmanager
    def run_server(machine):
        with bind_listener("tcp://127.0.0.1:0") as listener:
            server = Server(machine, listener)
            thread = threading.Thread(target=server.run)
            thread.start()
            try:
                yield server.address
            finally:
                server.stop()
                thread.join()

    return run_server


@pytest.fixture(scope="session")
def run_cli():
    return lambda *arguments, answers=None: CliRunner().invoke(
        main, list(map(str, arguments)), input=answers, catch_exceptions=False
    )
