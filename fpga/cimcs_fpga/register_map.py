"""The core's address space: the reference, and the source of the RTL's decoder and the driver.

After a change, run `python -m cimcs_fpga.generate` in the checkout, and raise `CORE_VERSION` if
a driver of the old map would misread the new one. Keep 0x10000 to 0x10FFF free: a board's top level
has its own registers there.
"""

from typing import Literal, NamedTuple

IDENTITY_WORD = 0x43494D43  # "CIMC"
NO_CLOCK_WORD = 0x4E4F434B  # "NOCK": returned by every read while the core's clock is stopped
CORE_VERSION = 2

INDEX_BITS = 17
SLOT_BITS = 24
TRIP_BITS = 24
COUNT_BITS = 41


class Register(NamedTuple):
    """32 bits, or 64 if `wide`: low word first, and a write takes effect with the high word.

    A parameter is fixed at synthesis, a status comes from the core, a setting is stored, and a
    command's flags are high for one cycle.
    """

    name: str
    offset: int
    kind: Literal["parameter", "status", "setting", "command"]
    meaning: str
    bits: int | str = 32  # or the name of the RTL parameter with the width
    flags: tuple[str, ...] = ()  # from bit 0
    wide: bool = False

    def encode_flags(self, *flags: str) -> int:
        """Return the register word in which only `flags` are set."""
        return sum(1 << self.flags.index(flag) for flag in flags)

    def decode_flags(self, word: int) -> frozenset[str]:
        """Return the names of the flags that are set in `word`."""
        return frozenset(flag for bit, flag in enumerate(self.flags) if word >> bit & 1)


class Window(NamedTuple):
    """A memory in the address space. Each entry takes one 32-bit word, or two if `wide`."""

    name: str
    offset: int
    kind: Literal["write", "read"]
    entries: str  # an expression in the RTL parameters
    meaning: str
    wide: bool = False


_REGISTERS = (
    Register("identity", 0x000, "parameter", f"0x{IDENTITY_WORD:08X}"),
    Register("version", 0x004, "parameter", f"of this map: {CORE_VERSION}"),
    Register("pulses", 0x008, "parameter", "maximum pulses in a run"),
    Register("samples_per_clock", 0x00C, "parameter", "slots per cycle of each stream"),
    Register("lanes", 0x010, "parameter", "multipliers for Eq. 6"),
    Register("flips_per_trip", 0x014, "parameter", "maximum flip limit"),
    Register("coupling_bits", 0x018, "parameter", "width of G"),
    Register("value_bits", 0x01C, "parameter", "width of r"),
    Register("sum_bits", 0x020, "parameter", "width of h and η"),
    Register("gain_bits", 0x024, "parameter", "width of K's mantissa"),
    Register("adc_bits", 0x028, "parameter", "width of an ADC word"),
    Register("dac_bits", 0x02C, "parameter", "width of a drive or pump word"),
    Register("pump_table_words", 0x030, "parameter", "size of the pump table"),
    Register("capture_words", 0x034, "parameter", "size of the capture buffer"),
    Register("push_pull", 0x038, "parameter", "1: a push-pull modulator; 0: IM and PM"),
    Register("momentum", 0x03C, "parameter", "1: the core has the feedback section"),
    Register(
        "command",
        0x040,
        "command",
        "`start` also clears every fault but `was_reset` and `interlock_opened`",
        flags=("start", "abort_run", "feed_watchdog", "acknowledge_reset", "acknowledge_interlock"),
    ),
    Register(
        "status",
        0x044,
        "status",
        "bits 2 to 4 show the current inputs; bits 5 and up are sticky faults",
        flags=(
            *("busy", "done", "locked", "interlock_closed", "marker_good"),
            *("overrun", "marker_lost", "lock_lost", "interlock_opened", "watchdog_expired"),
            "was_reset",
        ),
    ),
    Register("flips", 0x048, "status", "flips applied in the run", COUNT_BITS, wide=True),
    Register("saturations", 0x050, "status", "drive words clamped", COUNT_BITS, wide=True),
    Register("adc_clips", 0x058, "status", "ADC words at full scale", COUNT_BITS, wide=True),
    Register("best_energy", 0x060, "status", "lowest energy of the run, signed", 64, wide=True),
    Register("best_trip", 0x068, "status", "first trip driven from that state", TRIP_BITS),
    Register("dense_lanes", 0x07C, "parameter", "multipliers for the dense laws; 0 for none"),
    Register("slots", 0x080, "setting", "slots in a round trip", SLOT_BITS),
    Register("first_slot", 0x084, "setting", "slot of pulse 0", SLOT_BITS),
    Register("reserved_slots", 0x088, "setting", "slots after `pulses` kept pumped", SLOT_BITS),
    Register("output_offset_slots", 0x08C, "setting", "ADC marker to DAC marker", SLOT_BITS),
    Register("drive_delay_slots", 0x090, "setting", "further delay of the drive", SLOT_BITS),
    Register("idle_drive_word", 0x094, "setting", "drive outside a run's pulses", "DAC_BITS"),
    Register("idle_pump_word", 0x098, "setting", "pump outside a run's pulses", "DAC_BITS"),
    Register("reserved_pump_word", 0x09C, "setting", "pump of the reserved slots", "DAC_BITS"),
    Register("watchdog_clocks", 0x0A0, "setting", "watchdog timeout, in cycles"),
    Register("run_pulses", 0x0C0, "setting", "pulses in this run, from 1", INDEX_BITS),
    Register(
        "mode",
        0x0C4,
        "setting",
        "F(h) = abs(h); probe; use the settings from 0x100 and their memories; a dense law",
        flags=("signed_source", "open_loop", "extended", "dense"),
    ),
    Register("threshold", 0x0C8, "setting", "η, signed", "SUM_BITS", wide=True),
    Register("gain_shift", 0x0D0, "setting", "K is a gain word over 2 to this power", 6),
    Register("flip_limit", 0x0D4, "setting", "maximum flips per trip, from 1", INDEX_BITS),
    Register("erase_trips", 0x0D8, "setting", "unpumped trips before trip 0", TRIP_BITS),
    Register("round_trips", 0x0DC, "setting", "trips after those, from 1", TRIP_BITS),
    Register("hold_off_trips", 0x0E0, "setting", "first trip that may flip", TRIP_BITS),
    Register("trips_per_pump_word", 0x0E4, "setting", "from 1", TRIP_BITS),
    Register("drive_start_trip", 0x0E8, "setting", "first driven trip of a probe", TRIP_BITS),
    Register("drive_stop_trip", 0x0EC, "setting", "first undriven trip after it", TRIP_BITS),
    Register("capture_first_pulse", 0x0F0, "setting", "first pulse captured", INDEX_BITS),
    Register("capture_pulses", 0x0F4, "setting", "pulses captured; 0 for none", INDEX_BITS),
    Register("capture_every_trips", 0x0F8, "setting", "from 1", TRIP_BITS),
    Register("uniform_coupling", 0x100, "setting", "μ, signed", "SUM_BITS", wide=True),
    Register(
        "coupled_threshold", 0x108, "setting", "η - μ M at the reference", "SUM_BITS", wide=True
    ),
    Register("first_update_trip", 0x110, "setting", "last trip of the initial drive", TRIP_BITS),
    Register("self_shift", 0x114, "setting", "right shift of the self term", 5),
    Register("integrator_limit", 0x118, "setting", "bound on abs(X); 0 for no integrator", 16),
    Register("amplitude_gain", 0x11C, "setting", "scales X to u", 15),
    Register("error_rate", 0x120, "setting", "β's mantissa", 12),
    Register("error_shift", 0x124, "setting", "right shift of e's step", 5),
    Register("error_mask", 0x128, "setting", "trips between updates of e, less 1", 8),
    Register("error_min", 0x12C, "setting", "lower bound of e", 24),
    Register("error_max", 0x130, "setting", "upper bound of e", 24),
)

_WINDOWS = (
    Window("values", 0x080000, "write", "PULSES", "r"),
    Window("reference", 0x100000, "write", "PULSES", "the reference support; a run changes it"),
    Window("fields", 0x180000, "write", "PULSES", "h at that support; a run changes it", wide=True),
    Window("gains", 0x200000, "write", "PULSES", "K's mantissa"),
    Window("drive_offsets", 0x280000, "write", "PULSES", "added to Eq. 5; a probe's drive words"),
    Window("adc_offsets", 0x300000, "write", "PULSES", "the ADC word of zero amplitude"),
    Window("slot_signs", 0x380000, "write", "PULSES", "1: the slot is inverted"),
    Window("pump_table", 0x400000, "write", "PUMP_TABLE_WORDS", "pump words, in order"),
    Window("modulator_table", 0x480000, "write", "2 ** (DAC_BITS - 1)", "magnitude to DAC word"),
    Window(
        "readout",
        0x500000,
        "read",
        "PULSES",
        "last ADC word in bits 15:0, its sign σ in 16, the best state's sign in 17",
    ),
    Window("self_gains", 0x580000, "write", "PULSES", "g + m in bits 15:0, m in 31:16"),
    Window(
        "initial_drive",
        0x600000,
        "write",
        "PULSES",
        "weight in bits 14:0, self term in 31:15; a run changes it",
    ),
    Window("linear_fields", 0x680000, "write", "PULSES", "added to h in the energy", wide=True),
    Window(
        "schedule_table",
        0x700000,
        "write",
        "PUMP_TABLE_WORDS",
        "gain word in bits 15:0, target word in 31:16",
    ),
    Window(
        "capture",
        0x1000000,
        "read",
        "CAPTURE_WORDS",
        "ADC word in bits 15:0 and e in 30:16, trip by trip",
    ),
    Window(
        "couplings",
        0x2000000,
        "write",
        "COUPLING_ENTRIES",
        "G, column by column, in bytes (pairs of bytes above 8 bits)",
        wide=True,
    ),
)

REGISTERS = {register.name: register for register in _REGISTERS}
WINDOWS = {window.name: window for window in _WINDOWS}
COMMAND = REGISTERS["command"]
STATUS = REGISTERS["status"]
MODE = REGISTERS["mode"]
