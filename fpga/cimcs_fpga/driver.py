"""The `Machine` that drives a core, over any bus."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from cimcs_fpga.buses.base import Bus
from cimcs_fpga.core import RingTiming, compute_column_stride_bytes
from cimcs_fpga.register_map import WINDOWS
from cimcs_fpga.registers import Registers
from cimcs_fpga.transfers import download_readout, upload_program
from cimcs_protocol.controller_machine import ControllerMachine
from cimcs_protocol.errors import LockLostError, MachineError
from cimcs_protocol.interfaces import RunSetup
from cimcs_protocol.interlock import (
    check_interlock,
    find_interlock_cause,
    get_disabled_outputs,
    get_interlock_flags,
)
from cimcs_protocol.messages import Description, Load, Outputs
from cimcs_protocol.program import Program, Readout
from cimcs_protocol.words import get_coupling_dtype

WATCHDOG_S = 1.0
MAX_IDLE_LATENCY_CYCLES = 8
_TIMEOUT_MARGIN_CYCLES = 1 << 20

# In order of precedence: an earlier fault can cause a later one.
_RUN_FAULTS = {
    "no_clock": "the core's clock has stopped",
    "was_reset": "the core was reset, or its clock stopped for a while",
    "marker_lost": "the round-trip marker did not come every `slots` slots",
    "lock_lost": "an optical lock was down during the run",
    "overrun": "overrun: the round trip is too short for the core",
    "watchdog_expired": f"the watchdog stopped the run: the driver stalled for {WATCHDOG_S:g} s",
}
# The `Status` flag that is reported while each input flag of the `status` register is low.
_INPUT_FAULTS = {
    "locked": LockLostError.code,
    "marker_good": "marker_lost",
}


def get_fault_flags(status: frozenset[str]) -> tuple[str, ...]:
    """Convert the flags of the core's `status` register to those of a `Status`."""
    if "no_clock" in status:
        return ("no_clock",)
    input_faults = (
        fault for input_flag, fault in _INPUT_FAULTS.items() if input_flag not in status
    )
    interlock_flags = get_interlock_flags(
        is_closed="interlock_closed" in status, is_latched="interlock_opened" in status
    )
    return (*input_faults, *interlock_flags)


class FpgaMachine(ControllerMachine):
    """Drives a core over `bus`, which it owns. `description` has the core's build parameters.

    The core keeps its current idle words until the first `configure` or run, so a starting server
    never outputs a default word that exceeds a limit or replaces a calibrated one. The interlock
    latch is also in the core, so it persists across server restarts and resets.
    """

    def __init__(self, bus: Bus, ring_timing: RingTiming, description: Description) -> None:
        super().__init__(description)
        self.bus = bus
        self.registers = Registers(bus)
        self._ring_timing = ring_timing
        self._bus_lock = threading.RLock()
        self._is_closed = self._settings_applied = self._settings_dropped = False
        self._initialise_core()
        self.registers.check_word_order()
        self._status = self._read_status()
        self._idle_outputs = self._read_idle_outputs()

    def close(self) -> None:
        """Stop any run. The core keeps its idle state, and continues to pump the reserved slots."""
        self.abort()
        with self._bus_lock:
            if not self._is_closed:
                self._is_closed = True
                self.bus.close()

    def apply_settings(self) -> None:
        settings = self.settings
        with self._lock_bus():
            self.registers.write(
                drive_delay_slots=settings.calibration.drive_delay_slots,
                idle_drive_word=settings.idle.drive_word,
                idle_pump_word=settings.idle.pump_word,
                reserved_pump_word=settings.reserved_pump_word,
            )
            self.registers.upload(
                adc_offsets=settings.adc_offsets, modulator_table=settings.modulator_table
            )
            self._settings_applied = True
            # The bus drops writes while the clock is stopped. `fault_flags` then repeats them.
            self._settings_dropped = "no_clock" in self.registers.read_status()
            self._idle_outputs = self._read_idle_outputs()

    def clear_interlock_latch(self) -> None:
        with self._lock_bus():
            self.registers.send_command("acknowledge_interlock")
            self._wait_for_outputs()
            self._status = self.registers.read_status()
            if "no_clock" in self._status:
                raise MachineError(_RUN_FAULTS["no_clock"])

    def store_columns(self, request: Load) -> None:
        # The core takes 64 bits at a time.
        column = np.zeros(-(-request.pulses // 8) * 8, get_coupling_dtype(self.spec.coupling_bits))
        base_address = WINDOWS["couplings"].offset
        stride_bytes = compute_column_stride_bytes(self.spec)
        with self._lock_bus():
            for index, words in zip(request.columns.tolist(), request.words, strict=True):
                column[: request.pulses] = words
                self.bus.write(base_address + index * stride_bytes, column.view(np.uint32))

    def run(self, program: Program, setup: RunSetup) -> Readout:
        with self._lock_bus():
            if not self._settings_applied:
                self.apply_settings()
            upload_program(self.registers, program)
            try:
                self.registers.send_command("start")
                self._wait_for_run_end(program.erase_trips + program.round_trips)
            except BaseException:
                self._stop_run()
                raise
            self._check_run_status()
            readout = download_readout(self.registers, program)
            self._status = self.registers.read_status()
            self._check_run_status()  # A clock stop during the download invalidates the words.
            return readout

    def fault_flags(self) -> tuple[str, ...]:
        # Never block on the bus: during a run, the polling loop keeps `_status` current.
        if self._bus_lock.acquire(blocking=False):
            try:
                if not self._is_closed:
                    self._status = self._read_status()
                    if self._settings_dropped and "no_clock" not in self._status:
                        self.apply_settings()
                    self._idle_outputs = self._read_idle_outputs()
            finally:
                self._bus_lock.release()
        return get_fault_flags(self._status)

    def get_outputs(self, flags: tuple[str, ...]) -> Outputs | None:
        if "no_clock" in flags:
            return None  # The outputs hold their last words, which may be those of a run.
        return (
            get_disabled_outputs(self.spec) if find_interlock_cause(flags) else self._idle_outputs
        )

    def _read_idle_outputs(self) -> Outputs:
        """Read the idle words, which may be a previous server's, or zeros after a power cycle."""
        read_register = self.registers.read
        dac_max = self.spec.dac_max
        drive_word = read_register("idle_drive_word")
        reserved_pump_word = read_register("reserved_pump_word") & dac_max
        return Outputs(
            drive_word=(drive_word & dac_max) - (drive_word & (dac_max + 1)),  # sign extension
            pump_word=read_register("idle_pump_word") & dac_max,
            reserved_pump_word=reserved_pump_word if self.spec.reserved_slots else None,
        )

    def _read_status(self) -> frozenset[str]:
        """Read the status flags between runs."""
        return self.registers.read_status()

    @contextmanager
    def _lock_bus(self) -> Iterator[None]:
        with self._bus_lock:
            if self._is_closed:
                raise MachineError("the machine is closed")
            yield

    def _stop_run(self) -> None:
        """Abort any run, and wait until the outputs are idle."""
        self.registers.send_command("abort_run")
        self._wait_for_outputs()

    def _wait_for_outputs(self) -> None:
        """Wait until the last command has reached the outputs."""
        self.registers.read_status()  # Writes are posted, but a read waits for them.
        self.bus.wait(MAX_IDLE_LATENCY_CYCLES)

    def _initialise_core(self) -> None:
        self._stop_run()  # A killed server may have left a run in progress.
        self.registers.send_command("acknowledge_reset")
        self._apply_ring_timing(self._ring_timing)
        self.registers.write(
            reserved_slots=self.spec.reserved_slots,
            watchdog_clocks=min(int(WATCHDOG_S * self.spec.clock_mhz * 1e6), 2**32 - 1),
        )

    def _apply_ring_timing(self, ring_timing: RingTiming) -> None:
        self._round_trip_cycles = -(-ring_timing.slots // self.spec.samples_per_clock)
        self.registers.write(first_slot=self.spec.first_slot, **ring_timing._asdict())
        remaining_cycles = 4 * self._round_trip_cycles  # for the slot counters to find the marker
        while remaining_cycles:
            remaining_cycles -= self.bus.wait(remaining_cycles)
        self._ring_timing = ring_timing

    def _wait_for_run_end(self, trip_count: int) -> None:
        """Poll until `busy` clears. The timeout counts cycles, so CPU load cannot trigger it."""
        expected_cycles = (trip_count + 1) * self._round_trip_cycles
        elapsed_cycles = 0
        while True:
            elapsed_cycles += self.bus.wait(
                max(abs(expected_cycles - elapsed_cycles), self._round_trip_cycles // 2)
            )
            self._status = self.registers.read_status()
            if "busy" not in self._status:
                return
            self.raise_if_aborted()
            if elapsed_cycles > 4 * expected_cycles + _TIMEOUT_MARGIN_CYCLES:
                raise MachineError(
                    f"the core did not finish {trip_count} round trips in {elapsed_cycles} cycles: "
                    "check clock_mhz and slots in the profile"
                )
            self.registers.send_command("feed_watchdog")

    def _check_run_status(self) -> None:
        status = self._status
        if "was_reset" in status:
            self._couplings_id = None  # Writes may have been lost.
            self._initialise_core()
            self.apply_settings()
        else:  # Checked first: with the pump off, the locks and the marker may fail too.
            check_interlock(get_fault_flags(status))
        for flag, message in _RUN_FAULTS.items():
            if flag in status:
                raise LockLostError(message) if flag == "lock_lost" else MachineError(message)
        if "done" not in status:
            raise MachineError("the core did not finish the run, and shows no fault")
