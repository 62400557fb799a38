"""`cimcs board test`, through a server, on the top level with loopback cables."""

import re

import click
import numpy as np
import pytest

from cimcs_fpga.register_map import WINDOWS
from cimcs_protocol.board import INTERLOCK_CHECK, LOOPBACK_CHECKS, PASSIVE_CHECKS
from cimcs_protocol.limits import LimitedMachine
from cimcs_protocol.messages import Calibration, Configure, IdleState

# Register stages: 1 holds the slot, 2 to the DAC's pins, 1 in the DAC, 6 in the ADC, and 3 from
# the ADC's pins to the core.
BOARD_LATENCY_SAMPLES = 13


@pytest.fixture
def run_board_test(serve_machine, run_cli):
    def run_command(machine, answers="y\nn\n"):
        with serve_machine(machine) as address:
            return run_cli("board", "test", address, answers=answers)

    return run_command


def find_lines(result, verdict):
    return dict(re.findall(rf"^{verdict} +([\w ]+): (.*)", result.output, re.MULTILINE))


def test_board_test_with_correct_wiring_passes_and_restores_settings(
    create_board, run_board_test, monkeypatch
):
    board = create_board(samples_per_slot=2, adc_phase=1)
    board.bench.gains[:] = 0.93, 0.002, 0.002, 1.05
    board.bench.offset_words = -150
    board.bench.noise_words = 12
    machine = board.open_machine()
    calibration = Calibration(drive_delay_slots=3, polarity=-1, pump_threshold_word=4000.0)
    machine.configure(Configure(calibration=calibration, idle=IdleState(pump_word=77)))

    def answer_prompt(text):
        if "Open the interlock" in text:
            board.bus.wait(32)
            assert (board.bench.out1_word, board.bench.out2_word) == (0, 77)
            board.interlock_path.unlink()
        return True

    monkeypatch.setattr(click, "confirm", answer_prompt)
    result = run_board_test(machine)
    assert result.exit_code == 0, result.output
    assert list(find_lines(result, "passed")) == [
        *PASSIVE_CHECKS,
        *LOOPBACK_CHECKS,
        INTERLOCK_CHECK,
    ]
    assert re.search(r"OUT1 to IN1 has gain 0.93, offset -1(4[89]|5[012]) words", result.output)
    assert (
        f"{BOARD_LATENCY_SAMPLES} samples ({8 * BOARD_LATENCY_SAMPLES} ns)"
        in find_lines(result, "passed")["loop latency"]
    )
    assert machine.settings.calibration == calibration
    assert machine.status().flags == ("interlock_open",)  # The external marker is good again.


@pytest.mark.parametrize("answers", ["n\n", "\n", ""])
def test_board_test_without_consent_drives_no_output(create_board, run_board_test, answers):
    board = create_board()
    machine = board.open_machine()
    machine.configure(Configure(idle=IdleState(drive_word=500, pump_word=500)))
    board.bench.out1_peak = board.bench.out2_peak = 0
    result = run_board_test(machine, answers)
    assert list(find_lines(result, "passed")) == list(PASSIVE_CHECKS)
    assert (board.bench.out1_peak, board.bench.out2_peak) == (0, 0)
    assert machine.status().flags == ("interlock_unacknowledged",)


def test_board_test_with_limits_and_one_long_cable_stays_within_limits(
    create_board, run_board_test
):
    board = create_board(marker="internal")
    board.bench.gains[3] = 0
    board.bench.cable_delay_samples = 41
    machine = LimitedMachine(board.open_machine(), pump_limit=0.8, drive_limit=0.125)
    board.bench.out1_peak = board.bench.out2_peak = 0
    result = run_board_test(machine)
    assert result.exit_code == 0, result.output
    assert list(find_lines(result, "skipped")) == ["pump output"]
    assert f"{BOARD_LATENCY_SAMPLES + 41} samples" in result.output
    assert (board.bench.out1_peak, board.bench.out2_peak) == (8191 // 8, int(0.4 * 8191))


@pytest.mark.parametrize(
    ("fault", "check", "cause"),
    [
        ({"gains": (0, 0, 0, 0)}, "drive output", "cable to IN1 is missing"),
        ({"gains": (0, 1, 1, 0)}, "drive output", "cables are swapped"),
        ({"gains": (0, 0, 1, 0)}, "drive output", "move the cable to IN1"),
        ({"gains": (0, 1, 0, 0)}, "drive output", "move the cable to OUT1"),
        ({"gains": (-1, 0, 0, 1)}, "drive output", "polarity is inverted"),
        ({"gains": (2, 0, 0, 1)}, "drive output", "no 50 Ω terminator"),
        ({"gains": (1, 0, 0, 0.05)}, "pump output", "jumpers are on HV"),
        ({"offset_words": 2000}, "drive output", "word 0 is not 0 V"),
        ({"stuck_bits": 1 << 7}, "drive output", "data bit is stuck"),
        ({"cable_delay_samples": 70}, "loop latency", "slots too short"),
        ({"has_clock": 0}, "clock", "external clock is off"),
        ({"marker_period_samples": 100}, "marker", "period is 100 samples"),
    ],
)
def test_board_test_with_wiring_fault_names_its_cause(
    create_board, run_board_test, fault, check, cause
):
    board = create_board()
    machine = board.open_machine()
    for name, value in fault.items():
        setattr(board.bench, name, value)
    result = run_board_test(machine)
    assert result.exit_code == 1
    assert list(failures := find_lines(result, "failed")) == [check], result.output
    assert cause in failures[check]


def test_board_test_with_e1_unconnected_and_wrong_clock_names_each_and_does_not_ask(
    create_board, run_board_test
):
    board = create_board()
    board.bench.marker_period_samples = 0
    board.interlock_path.unlink()
    board.lock_line.locked = False
    result = run_board_test(board.open_machine(clock_mhz=122.88))
    failures = find_lines(result, "failed")
    assert list(failures) == ["clock", "marker", "interlock input", "lock input"]
    assert re.match(r"the external clock is 12(4\.9|5\.[01]) MHz", failures["clock"])
    assert re.findall(r"E1 pin (\d+)", result.output) == ["3", "7", "9"]
    assert "Continue?" not in result.output


def test_interlock_check_with_bridged_interlock_fails(create_board):
    machine = create_board().open_machine()
    result = machine.run_check(INTERLOCK_CHECK, machine.spec)
    assert (result.verdict, "bridged" in result.detail) == ("failed", True)


def test_memory_check_with_one_wrong_coupling_bit_names_its_pulse(create_board):
    board = create_board()
    write = board.bus.write
    column_address = WINDOWS["couplings"].offset + 5 * board.spec.pulses

    def write_with_error(address, words):
        if address == column_address:
            words = words.copy()
            words.view(np.uint8)[18] ^= 1
        write(address, words)

    board.bus.write = write_with_error
    machine = board.open_machine()
    machine.configure(Configure(acknowledge_interlock=True))
    result = machine.run_check("memories", machine.spec)
    assert result.verdict == "failed"
    assert "1 of 32 pulses are wrong, first pulse 18" in result.detail


def test_register_check_with_stuck_data_bit_fails(create_board):
    board = create_board()
    machine = board.open_machine()
    write = board.bus.write
    board.bus.write = lambda address, words: write(address, words & np.uint32(0xFFFFFDFF))
    assert "after a write of 0x200" in machine.run_check("registers", machine.spec).detail
