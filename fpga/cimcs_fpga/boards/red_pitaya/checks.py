"""The checks of `cimcs board test` that change no output, and the table of all checks."""

from collections.abc import Callable

from cimcs_fpga.boards.red_pitaya import loopback
from cimcs_fpga.boards.red_pitaya.loopback import CheckFailedError, CheckSkippedError
from cimcs_fpga.boards.red_pitaya.machine import RedPitayaMachine
from cimcs_fpga.boards.red_pitaya.registers import (
    BUS_CLOCK_MHZ,
    RATE_WINDOW_CYCLES,
    is_red_pitaya,
)
from cimcs_fpga.boards.red_pitaya.sampling import RATE_TOLERANCE
from cimcs_fpga.core import compute_ring_timing
from cimcs_fpga.register_map import TRIP_BITS
from cimcs_protocol.board import BoardCheckResult
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import ControllerSpec

# Every run rewrites these, and they have no effect outside one.
_RUN_REGISTERS = ("erase_trips", "round_trips", "hold_off_trips", "drive_stop_trip")


def check_identity(machine: RedPitayaMachine) -> str:
    """Check that the FPGA still holds the bitstream that the server started with."""
    spec = machine.spec
    if not is_red_pitaya(machine.bus) or (
        machine.is_pll_locked() and machine.registers.read_spec(spec) != spec
    ):
        raise CheckFailedError(
            "the FPGA holds another bitstream than when the server started: stop the Red Pitaya's "
            "own services, which load theirs, and restart cimcs-bitstream"
        )
    return f"Red Pitaya 125-14, {spec.pulses} pulses, {spec.modulator} modulator"


def check_clock(machine: RedPitayaMachine) -> str:
    """Compare the external clock's rate with the profile's."""
    spec = machine.spec
    if not machine.is_pll_locked():
        raise CheckFailedError("the PLL is not locked: the external clock is off or disconnected")
    machine.wait_for_samples(2 * RATE_WINDOW_CYCLES)
    sample_count = machine.board_registers.read("samples_per_window")
    rate_mhz = BUS_CLOCK_MHZ * sample_count / RATE_WINDOW_CYCLES
    expected_mhz = spec.clock_mhz * spec.samples_per_slot
    if abs(rate_mhz / expected_mhz - 1) > RATE_TOLERANCE:
        raise CheckFailedError(
            f"the external clock is {rate_mhz:.1f} MHz, but clock_mhz × samples_per_slot is "
            f"{expected_mhz:g} MHz: correct the profile or the clock source"
        )
    return f"{rate_mhz:.1f} MHz"


def check_registers(machine: RedPitayaMachine) -> str:
    """Write a walking one to several registers, and read it back."""
    for bit in range(TRIP_BITS):
        words = {name: 1 << (bit + k) % TRIP_BITS for k, name in enumerate(_RUN_REGISTERS)}
        machine.registers.write(**words)
        for name, expected in words.items():
            if (actual := machine.registers.read(name)) != expected:
                raise CheckFailedError(
                    f"{name} reads {actual:#x} after a write of {expected:#x}: the bitstream "
                    "fails timing, or the clock is unstable"
                )
    return f"{TRIP_BITS} bits of {len(_RUN_REGISTERS)} registers"


def check_marker(machine: RedPitayaMachine) -> str:
    """Compare the marker's period with the profile's."""
    spec = machine.spec
    slot_count = compute_ring_timing(spec).slots
    expected_samples = slot_count * spec.samples_per_slot
    if spec.marker == "external":
        period_samples = machine.board_registers.read("marker_period_samples")
        if not period_samples:
            raise CheckFailedError(
                'no marker on E1 pin 3: connect it, or set marker = "internal" in the profile'
            )
        if period_samples != expected_samples:
            raise CheckFailedError(
                f"the marker's period is {period_samples} samples, or "
                f"{period_samples / spec.samples_per_slot:g} slots, but slots is {slot_count}: "
                "correct the profile or the marker's source"
            )
    if "marker_good" not in machine.registers.read_status():
        raise CheckFailedError(
            "the core lost the marker: it has stopped, or is not synchronous to the external clock"
        )
    return f"{spec.marker}, every {slot_count} slots"


def check_interlock_input(machine: RedPitayaMachine) -> str:
    """Check that the interlock is closed."""
    if "interlock_closed" not in machine.registers.read_status():
        raise CheckFailedError("E1 pin 7 is low: the interlock is open or not connected")
    return "closed"


def check_lock_input(machine: RedPitayaMachine) -> str:
    """Check that the lock-good line is high."""
    if "locked" not in machine.registers.read_status():
        raise CheckFailedError(
            "E1 pin 9 is low: the lock signal is down or not connected; tie it to 3.3 V if unused"
        )
    return "high"


_PASSIVE_CHECKS: dict[str, Callable[[RedPitayaMachine], str]] = {
    "identity": check_identity,
    "clock": check_clock,
    "registers": check_registers,
    "marker": check_marker,
    "interlock input": check_interlock_input,
    "lock input": check_lock_input,
}
_DRIVING_CHECKS: dict[str, Callable[[loopback.Loopback], str]] = {
    "drive output": loopback.check_drive_output,
    "pump output": loopback.check_pump_output,
    "loop latency": loopback.check_loop_latency,
    "memories": loopback.check_memories,
    "interlock opening": loopback.check_interlock_opening,
}


def run_check(
    machine: RedPitayaMachine, name: str, limited_spec: ControllerSpec
) -> BoardCheckResult:
    """Run check `name` within the limits of `limited_spec`. The caller holds the bus lock."""
    if name not in (checks := _PASSIVE_CHECKS | _DRIVING_CHECKS):
        raise InputError(f"name must be one of {', '.join(checks)}, not {name!r:.40}")
    try:
        if name not in ("identity", "clock") and not machine.is_pll_locked():
            raise CheckSkippedError("it needs the external clock")
        if name in _PASSIVE_CHECKS:
            detail = _PASSIVE_CHECKS[name](machine)
        else:
            with machine.preserve_settings():
                detail = _DRIVING_CHECKS[name](loopback.Loopback(machine, limited_spec))
    except CheckFailedError as failure:
        return BoardCheckResult(verdict="failed", detail=str(failure))
    except CheckSkippedError as reason:
        return BoardCheckResult(verdict="skipped", detail=str(reason))
    return BoardCheckResult(verdict="passed", detail=detail)
