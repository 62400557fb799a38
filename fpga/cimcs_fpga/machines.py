"""Factories that connect the driver to each bus."""

import mmap
import secrets
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from cimcs_fpga.boards.red_pitaya.machine import RedPitayaMachine
from cimcs_fpga.boards.red_pitaya.registers import is_red_pitaya
from cimcs_fpga.boards.red_pitaya.sampling import validate_bitstream_spec
from cimcs_fpga.buses.verilated import VerilatedBus
from cimcs_fpga.core import (
    compute_address_space_bytes,
    compute_ring_timing,
    compute_simulated_ring_timing,
    get_core_laws,
    rtl_parameters,
)
from cimcs_fpga.driver import MAX_IDLE_LATENCY_CYCLES, FpgaMachine, get_fault_flags
from cimcs_fpga.register_map import CORE_VERSION
from cimcs_fpga.registers import Registers
from cimcs_protocol import __version__
from cimcs_protocol.interfaces import InterlockInput, Optics, RunSetup
from cimcs_protocol.interlock import check_interlock
from cimcs_protocol.messages import Description
from cimcs_protocol.program import Program, Readout
from cimcs_protocol.spec import ControllerSpec


def create_uio_machine(
    device: Path, spec: ControllerSpec, round_trip_lifetimes: float
) -> FpgaMachine:
    """Open the core at the UIO `device`. Its build parameters override those of `spec`.

    On a Red Pitaya they must equal those of `spec`, from which its bitstream was exported.
    """
    from cimcs_fpga.buses.uio import UioBus  # Unix only

    with closing(UioBus(device, mmap.PAGESIZE, spec.clock_mhz)) as first_page:
        core_spec = Registers(first_page).read_spec(spec)
    with ExitStack() as on_failure:
        bus = UioBus(device, compute_address_space_bytes(core_spec), spec.clock_mhz)
        on_failure.callback(bus.close)
        machine_class = FpgaMachine
        if is_red_pitaya(bus):
            validate_bitstream_spec(spec, core_spec)
            machine_class = RedPitayaMachine
        machine = machine_class(
            bus,
            compute_ring_timing(core_spec),
            build_description("fpga", core_spec, round_trip_lifetimes, {}),
        )
        on_failure.pop_all()
    return machine


def create_rtl_machine(
    spec: ControllerSpec,
    optics: Optics,
    round_trip_lifetimes: float,
    optics_table: dict[str, Any],
    interlock: InterlockInput | None = None,
) -> FpgaMachine:
    """Simulate the RTL in closed loop with `optics`. It is built for `spec` on first use.

    With an `interlock` it starts unacknowledged, as a board does at power-up.
    """
    # Reject invalid parameters, or a loop that is too short, before the slow build.
    rtl_parameters(spec)
    compute_simulated_ring_timing(spec, spec.pulses)
    initial_timing = compute_simulated_ring_timing(spec, 1)
    bus = VerilatedBus(spec, initial_timing, optics, interlock)
    spec = Registers(bus).read_spec(spec)
    machine = RtlMachine(
        bus, initial_timing, build_description("rtl", spec, round_trip_lifetimes, optics_table)
    )
    if interlock is None:  # The simulated line is tied high, so it cannot have opened.
        machine.clear_interlock_latch()
    return machine


def build_description(
    kind: str, spec: ControllerSpec, round_trip_lifetimes: float, optics_table: dict[str, Any]
) -> Description:
    """Return the `Description` of a core, with a new `boot_id`."""
    return Description(
        kind=kind,
        boot_id=secrets.token_hex(8),
        versions={"cimcs": __version__, "core": str(CORE_VERSION)},
        controller=spec,
        round_trip_lifetimes=round_trip_lifetimes,
        loop_delay_trips=1,  # Nominal; calibration measures the actual delay.
        optics=optics_table,
        feedback_laws=get_core_laws(spec),
    )


class RtlMachine(FpgaMachine):
    """Also starts each run of the simulated optics and polls its lock, which a board need not."""

    bus: VerilatedBus

    def run(self, program: Program, setup: RunSetup) -> Readout:
        with self._lock_bus():
            if self.bus.interlock is not None:  # A rejected run must not advance the drift.
                self._sample_inputs()
                check_interlock(get_fault_flags(self.registers.read_status()))
            is_dense = program.feedback is not None and program.feedback.dense
            ring_timing = compute_simulated_ring_timing(self.spec, setup.pulses, is_dense)
            if ring_timing != self._ring_timing:
                self.bus.set_ring_timing(ring_timing)
                self._apply_ring_timing(ring_timing)
            self.bus.begin_run(setup)
            return super().run(program, setup)

    def clear_interlock_latch(self) -> None:
        with self._lock_bus():
            self._sample_inputs()
            super().clear_interlock_latch()

    def _read_status(self) -> frozenset[str]:
        self.bus.update_lock()
        self._sample_inputs()
        return super()._read_status()

    def _sample_inputs(self) -> None:
        self.bus.update_interlock()
        self.bus.wait(MAX_IDLE_LATENCY_CYCLES)  # for the core's synchronisers
