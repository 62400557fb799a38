"""The driver of a core inside the Red Pitaya's top level."""

from collections.abc import Iterator
from contextlib import contextmanager

from cimcs_fpga.boards.red_pitaya.registers import (
    BOARD_STATUS,
    BOARD_VERSION,
    open_board_registers,
)
from cimcs_fpga.boards.red_pitaya.sampling import Sampling, encode_sampling, validate_board_spec
from cimcs_fpga.buses.base import Bus
from cimcs_fpga.core import RingTiming
from cimcs_fpga.driver import FpgaMachine
from cimcs_protocol.board import BoardCheckResult
from cimcs_protocol.errors import MachineError
from cimcs_protocol.messages import Configure, Description
from cimcs_protocol.spec import ControllerSpec

_SETTINGS_LATENCY_SAMPLES = 32  # two handshakes of `cim_word_synchroniser`, with a margin


class RedPitayaMachine(FpgaMachine):
    """Also sets the board's sampling, which enables its outputs, and runs the hardware checks."""

    def __init__(self, bus: Bus, ring_timing: RingTiming, description: Description) -> None:
        validate_board_spec(description.controller)
        self.board_registers = open_board_registers(bus)
        if (version := self.board_registers.read("version")) != BOARD_VERSION:
            raise MachineError(
                f"the board's top level is version {version}, but this driver is for version "
                f"{BOARD_VERSION}: export the project again, and rebuild the bitstream"
            )
        self._sampling_spec = description.controller
        super().__init__(bus, ring_timing, description)

    def run_check(self, name: str, limited_spec: ControllerSpec) -> BoardCheckResult:
        """Run check `name` of `cimcs board test`, within the limits of `limited_spec`."""
        from cimcs_fpga.boards.red_pitaya.checks import run_check  # It imports this module.

        with self._lock_bus():
            return run_check(self, name, limited_spec)

    @contextmanager
    def preserve_settings(self) -> Iterator[None]:
        """Restore the ring, the calibration and the idle state at the end of the block."""
        ring_timing = self._ring_timing
        settings = self.settings
        try:
            yield
        finally:
            self.set_ring(self.spec, ring_timing)
            self.configure(Configure(calibration=settings.calibration, idle=settings.idle))

    def set_ring(self, sampling_spec: ControllerSpec, ring_timing: RingTiming) -> None:
        """Apply `ring_timing`, with the sampling and the marker of `sampling_spec`."""
        self._sampling_spec = sampling_spec
        self._apply_ring_timing(ring_timing)

    def is_pll_locked(self) -> bool:
        """Return whether the PLL is locked to the external clock."""
        return "pll_locked" in BOARD_STATUS.decode_flags(self.board_registers.read("status"))

    def wait_for_samples(self, sample_count: int) -> None:
        """Wait for earlier writes to the core, then for at least `sample_count` sample clocks."""
        self.registers.read_status()  # Writes are posted, but a read waits for them.
        remaining_cycles = -(-sample_count // self.spec.samples_per_slot)
        while remaining_cycles:
            remaining_cycles -= self.bus.wait(remaining_cycles)

    def _apply_ring_timing(self, ring_timing: RingTiming) -> None:
        sampling = encode_sampling(self._sampling_spec, ring_timing.slots)
        # Equal settings are not rewritten: a restart must not interrupt the reserved slots' pump,
        # nor move the internal marker.
        if sampling != Sampling(*map(self.board_registers.read, Sampling._fields)):
            self.board_registers.write(control=0)
            self.wait_for_samples(_SETTINGS_LATENCY_SAMPLES)
            self.registers.write(first_slot=self.spec.first_slot, **ring_timing._asdict())
            self.wait_for_samples(_SETTINGS_LATENCY_SAMPLES)
            self.board_registers.write(**sampling._asdict())
        super()._apply_ring_timing(ring_timing)
        # That waited in the profile's slots, which may be shorter than these.
        extra_samples = self._sampling_spec.samples_per_slot - self.spec.samples_per_slot
        self.wait_for_samples(4 * ring_timing.slots * max(extra_samples, 0))
