"""The top level at its pins: safe outputs, run-time settings and the AXI3 port."""

import numpy as np
import pytest

from cimcs_fpga.boards.red_pitaya.registers import BOARD_REGISTERS
from cimcs_fpga.register_map import REGISTERS
from cimcs_fpga.registers import Registers
from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.messages import Configure, IdleState, Probe

IDLE = Configure(idle=IdleState(drive_word=-1000, pump_word=3000))
PROBE = Probe(pump_words=np.zeros(2, np.int16), drive_words=np.zeros(4, np.int16))
SINGLE_BEATS, FIXED, INCREMENTING, WRAPPING = range(-1, 3)


def read_outputs(board, cycles=32):
    board.bus.wait(cycles)
    return board.bench.out1_word, board.bench.out2_word


def start_idle_outputs(board):
    machine = board.open_machine()
    machine.configure(IDLE)
    machine.configure(Configure(acknowledge_interlock=True))
    assert read_outputs(board) == (-1000, 3000)
    return machine


def test_outputs_from_configuration_until_server_starts_are_zero(create_board):
    board = create_board()
    assert read_outputs(board, 0) == (0, 0)  # The DAC's model starts at full scale.
    board.bench.out1_peak = board.bench.out2_peak = 0
    registers = Registers(board.bus)
    registers.write(idle_drive_word=-1000, idle_pump_word=3000)
    board.bus.wait(32)
    registers.send_command("acknowledge_interlock")
    assert "interlock_opened" not in registers.read_status()
    board.bus.wait(32)
    assert (board.bench.out1_peak, board.bench.out2_peak) == (0, 0)
    board.open_machine()
    assert read_outputs(board) == (-1000, 3000)


def test_outputs_after_interlock_opens_are_zero_within_8_samples_and_stay_zero(create_board):
    board = create_board(samples_per_slot=16, dac_phase=15)
    start_idle_outputs(board)
    board.bench.samples_per_slot = 1  # The bus now waits in samples.
    board.interlock_path.unlink()
    assert read_outputs(board, 8) == (0, 0)
    board.interlock_path.touch()
    board.bench.out1_peak = board.bench.out2_peak = 0
    board.bus.wait(1000)
    assert (board.bench.out1_peak, board.bench.out2_peak) == (0, 0)


def test_server_restart_with_equal_settings_does_not_disable_outputs(create_board):
    board = create_board(marker="internal")
    start_idle_outputs(board).close()
    write = board.bus.write
    addresses = []
    board.bus.write = lambda address, words: addresses.append(address) or write(address, words)
    board.open_machine()
    assert BOARD_REGISTERS["control"].offset not in addresses
    machine = board.open_machine(slots=board.spec.slots + 7)
    assert BOARD_REGISTERS["control"].offset in addresses
    assert machine.status().flags == ()
    machine.probe(PROBE)


def test_run_at_64_samples_per_slot_completes(create_board):
    board = create_board(samples_per_slot=64, adc_phase=63, marker="internal")
    machine = start_idle_outputs(board)
    assert machine.probe(PROBE).adc_words.tolist() == [-1000] * 4


def test_clock_loss_is_reported_and_the_pll_relocks(create_board):
    board = create_board()
    machine = start_idle_outputs(board)
    board.bench.has_clock = 0
    board.bus.wait(2000)
    assert machine.status().flags == ("no_clock",)
    board.bench.has_clock = 1
    for _ in range(3):  # The PLL is reset every 65536 cycles.
        board.bus.wait(22000)
    with pytest.raises(MachineError, match="was reset"):
        machine.probe(PROBE)
    machine.probe(PROBE)


def test_idle_state_configured_without_clock_is_applied_when_it_returns(create_board):
    board = create_board()
    machine = start_idle_outputs(board)
    board.bench.has_clock = 0
    board.bus.wait(2000)
    machine.configure(Configure(idle=IdleState(pump_word=0)))
    board.bench.has_clock = 1
    for _ in range(3):
        board.bus.wait(22000)
    assert machine.status().outputs.pump_word == 0  # A server polls the status.
    assert read_outputs(board) == (0, 0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"coupling_bits": 6}, "coupling_bits is 6 in the profile and 8 in the bitstream"),
        ({"modulator": "im_pm"}, "modulator is 'im_pm' in the profile and 'push_pull' in"),
        ({"feedback_laws": ("sign",)}, "feedback_laws is .* in the bitstream"),
        ({"slots": None}, "needs the ring's `slots`"),
        ({"adc_phase": 1}, "adc_phase must be below samples_per_slot=1"),
        ({"samples_per_slot": 65}, "at most 64"),
        ({"samples_per_slot": 2}, "is 250 MHz, but"),
    ],
)
def test_server_with_invalid_profile_raises_and_leaves_outputs_disabled(
    create_board, keys, message
):
    board = create_board()
    with pytest.raises(InputError, match=message):
        board.open_machine(**keys)
    assert board.bus.read(BOARD_REGISTERS["control"].offset, 1).tolist() == [0]


@pytest.mark.parametrize(
    ("burst_type", "first_index", "indices"),
    [(INCREMENTING, 1, [1, 2, 3]), (WRAPPING, 2, [2, 3, 0, 1]), (FIXED, 1, [1, 1, 1])],
)
@pytest.mark.parametrize("register", [REGISTERS["slots"], BOARD_REGISTERS["last_slot_index"]])
def test_axi_bursts_with_stalls_access_the_specified_addresses(
    create_board, register, burst_type, first_index, indices
):
    board = create_board()
    board.bench.has_stalls = 1
    address = register.offset + 4 * first_index
    for first_word in range(1, 40, 4):
        words = np.arange(first_word, first_word + len(indices), dtype=np.uint32)
        expected = np.zeros(4, np.uint32)
        expected[indices] = words
        board.bench.burst_type = burst_type
        board.bus.write(address, words)
        assert board.bus.read(address, len(indices)).tolist() == expected[indices].tolist()
        board.bench.burst_type = SINGLE_BEATS
        assert board.bus.read(register.offset, 4).tolist() == expected.tolist()
    assert board.bench.axi_error_count == 0
