"""The driver on the UIO bus, with a regular file as the device."""

import mmap
import subprocess
import sys
import threading
import time
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from cimcs_fpga.buses.uio import UioBus
from cimcs_fpga.core import compute_address_space_bytes, rtl_parameters
from cimcs_fpga.machines import create_uio_machine
from cimcs_fpga.register_map import (
    COMMAND,
    CORE_VERSION,
    IDENTITY_WORD,
    NO_CLOCK_WORD,
    REGISTERS,
    STATUS,
    WINDOWS,
)
from cimcs_protocol.errors import AbortedError, InputError, MachineError
from cimcs_protocol.messages import Capture, Configure, IdleState, Load, Probe
from cimcs_protocol.spec import ControllerSpec

BUILT_SPEC = ControllerSpec(pulses=20, coupling_bits=12, capture_words=64, modulator="push_pull")
HEALTHY_STATUS = STATUS.encode_flags("locked", "interlock_closed", "marker_good")
PROBE = Probe(pump_words=np.array([7, 9], np.int16), drive_words=np.array([-3, 0, 5], np.int16))


class FakeBoard:
    """Passive memory, initialised with a core's identity and parameters."""

    def __init__(self, path):
        self.path = path
        self.words = np.memmap(
            path, np.uint32, "w+", shape=compute_address_space_bytes(BUILT_SPEC) // 4
        )
        parameters = {name.lower(): value for name, value in rtl_parameters(BUILT_SPEC).items()}
        del parameters["address_bits"]
        self.write_registers(
            identity=IDENTITY_WORD, version=CORE_VERSION, status=HEALTHY_STATUS, **parameters
        )

    def write_registers(self, **values):
        for name, value in values.items():
            self.get_words(name)[0] = value

    def get_words(self, name):
        return self.words[{**REGISTERS, **WINDOWS}[name].offset // 4 :]

    def open_machine(self, **fields):
        spec = ControllerSpec(**fields)
        return closing(create_uio_machine(self.path, spec, round_trip_lifetimes=0.1))


@pytest.fixture
def board(tmp_path):
    return FakeBoard(tmp_path / "uio0")


def test_uio_machine_with_different_profile_uses_core_parameters(board):
    with board.open_machine(pulses=8192, slots=9000, first_slot=40) as machine:
        spec = machine.describe().controller
        assert (spec.pulses, spec.coupling_bits, spec.modulator) == (20, 12, "push_pull")
        assert (board.get_words("slots")[0], board.get_words("first_slot")[0]) == (9000, 40)
        assert machine.status().state == "idle"


def test_uio_machine_on_opening_keeps_idle_words(board):
    board.write_registers(reserved_pump_word=1234)
    with board.open_machine() as machine:
        assert board.get_words("reserved_pump_word")[0] == 1234
        machine.configure(Configure(idle=IdleState(reserved_pump_word=99)))
    assert board.get_words("reserved_pump_word")[0] == 99


def test_load_and_probe_access_the_mapped_addresses(board):
    board.write_registers(status=HEALTHY_STATUS | STATUS.encode_flags("done"))
    board.get_words("readout")[:3] = [0x0FFFE, 0x10004, 0x10001]
    board.get_words("capture")[:2] = [0xFFFF, 6]
    column = np.array([-2048, 2047, 0], np.int16)
    with board.open_machine() as machine:
        machine.load(Load(pulses=3, columns=np.array([2], np.int32), words=column[None]))
        result = machine.probe(replace(PROBE, capture=Capture(pulses=1)))
    assert board.get_words("couplings").view(np.int16)[2 * 32 :][:3].tolist() == column.tolist()
    assert board.get_words("drive_offsets").view(np.int32)[:3].tolist() == [-3, 0, 5]
    assert board.get_words("pump_table")[:2].tolist() == [7, 9]
    assert result.adc_words.tolist() == [-2, 4, 1]
    assert result.trace.tolist() == [[-1], [6]]


@pytest.mark.parametrize(
    ("registers", "message"),
    [
        ({"identity": 0xFFFFFFFF}, "not a cimcs core: its identity word is 0xffffffff"),
        ({"identity": NO_CLOCK_WORD}, "clock is not running"),
        ({"version": CORE_VERSION + 1}, f"core is version {CORE_VERSION + 1}"),
        ({"pulses": 4096}, "cannot map 0x4000000 bytes"),
    ],
)
def test_uio_machine_with_wrong_core_raises_without_writing(board, registers, message):
    board.write_registers(**registers)
    before = board.words[: mmap.PAGESIZE].copy()
    with pytest.raises(MachineError, match=message):
        board.open_machine()
    np.testing.assert_array_equal(board.words[: mmap.PAGESIZE], before)


def test_uio_machine_with_unknown_device_reads_only_first_word(board, monkeypatch):
    read = UioBus.read
    reads = []
    monkeypatch.setattr(UioBus, "read", lambda bus, *span: reads.append(span) or read(bus, *span))
    board.write_registers(identity=7)
    with pytest.raises(MachineError, match="not a cimcs core"):
        board.open_machine()
    assert reads == [(0, 1)]


def test_uio_machine_with_unusable_device_or_ring_raises(board):
    with board.open_machine(), pytest.raises(MachineError, match="in use by another server"):
        board.open_machine()
    with pytest.raises(InputError, match="loop is too short"):
        board.open_machine(pulses=20, slots=100)
    board.path = board.path.with_name("uio1")
    with pytest.raises(MachineError, match=r"cannot open .*uio1: No such file"):
        board.open_machine()
    board.path.touch()
    with pytest.raises(MachineError, match="must be a UIO device"):
        board.open_machine()


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["busy"], "did not finish 2 round trips"), ([], "shows no fault"), (["overrun"], "overrun")],
)
def test_probe_without_done_flag_raises(board, flags, message):
    board.write_registers(status=HEALTHY_STATUS | STATUS.encode_flags(*flags))
    with board.open_machine() as machine, pytest.raises(MachineError, match=message):
        machine.probe(PROBE)


def test_close_during_run_in_another_thread_aborts_it(board):
    board.write_registers(status=HEALTHY_STATUS | STATUS.encode_flags("busy"))
    errors = []

    def run_probe():
        try:
            machine.probe(replace(PROBE, trips_per_pump_word=8_000_000))
        except MachineError as error:
            errors.append(error)

    with board.open_machine(clock_mhz=1) as machine:
        thread = threading.Thread(target=run_probe)
        thread.start()
        while board.get_words("command")[0] != COMMAND.encode_flags("feed_watchdog"):
            time.sleep(0.001)
        assert machine.status().state == "running"
    thread.join()
    assert isinstance(errors[0], AbortedError)
    assert board.get_words("command")[0] == COMMAND.encode_flags("abort_run")
    with pytest.raises(MachineError, match="closed"):
        machine.probe(PROBE)


def test_serve_fpga_with_wrong_identity_prints_one_line(board):
    board.write_registers(identity=0)
    command = [sys.executable, "-m", "cimcs", "serve", "fpga", "--uio", str(board.path)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode != 0
    assert "not a cimcs core" in result.stderr
    assert len(result.stderr.splitlines()) == 1
