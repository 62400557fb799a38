"""The board's own registers, which `red_pitaya_registers.sv` decodes."""

from cimcs_fpga.buses.base import Bus
from cimcs_fpga.register_map import Register
from cimcs_fpga.registers import Registers

IDENTITY_WORD = 0x52503134  # "RP14"
BOARD_VERSION = 1
CONVERTER_BITS = 14
MAX_SAMPLES_PER_SLOT = 64
BUS_CLOCK_MHZ = 125.0  # FCLK0, as Red Pitaya OS sets it
RATE_WINDOW_CYCLES = 4096

_REGISTERS = (
    Register("identity", 0x10000, "parameter", "IDENTITY_WORD; a bare core reads 0 here"),
    Register("version", 0x10004, "parameter", "BOARD_VERSION"),
    Register("control", 0x10008, "setting", "outputs", flags=("enable", "use_external_marker")),
    Register("status", 0x1000C, "status", "sample clock", flags=("pll_locked", "is_active")),
    Register("last_slot_index", 0x10010, "setting", "slots - 1, for the internal marker", 24),
    Register("last_sample_index", 0x10014, "setting", "samples_per_slot - 1", 6),
    Register("adc_phase", 0x10018, "setting", "the sample that the core gets", 6),
    Register("dac_phase", 0x1001C, "setting", "delay of all outputs, in samples", 6),
    Register("samples_per_window", 0x10020, "status", "in RATE_WINDOW_CYCLES of FCLK0", 16),
    Register("marker_period_samples", 0x10024, "status", "of marker_in; 0 if it has none", 30),
    Register("adc_words", 0x10028, "status", "IN1 in bits 13:0, IN2 in bits 29:16"),
)
BOARD_REGISTERS = {register.name: register for register in _REGISTERS}
BOARD_CONTROL = BOARD_REGISTERS["control"]
BOARD_STATUS = BOARD_REGISTERS["status"]


def open_board_registers(bus: Bus) -> Registers:
    """Return the accessor of `BOARD_REGISTERS`. They respond even without the external clock."""
    return Registers(bus, BOARD_REGISTERS)


def is_red_pitaya(bus: Bus) -> bool:
    """Return whether the core on `bus` is inside the Red Pitaya's top level."""
    return open_board_registers(bus).read("identity") == IDENTITY_WORD
