"""The board's driver on the simulated top level, which it reaches only through the pins."""

import ctypes
from pathlib import Path
from typing import Any

from cimcs_fpga.boards.red_pitaya.export import build_rtl_files
from cimcs_fpga.boards.red_pitaya.machine import RedPitayaMachine
from cimcs_fpga.buses.build import EXCHANGE_HEADER, build_cached_library
from cimcs_fpga.buses.verilated import VerilatedBus
from cimcs_fpga.core import compute_ring_timing
from cimcs_fpga.machines import RtlMachine, build_description
from cimcs_fpga.registers import Registers
from cimcs_protocol.interfaces import InterlockInput, Optics
from cimcs_protocol.spec import ControllerSpec

HARNESS_MODULE = "red_pitaya_harness"
_DIRECTORY = Path(__file__).parent


class Bench(ctypes.Structure):
    """What is connected to the board. It mirrors `Bench` in pin_shim.cpp, which has each field."""

    _fields_ = (
        ("gains", ctypes.c_float * 4),
        *(
            (name, ctypes.c_int32)
            for name in (
                *("offset_words", "noise_words", "stuck_bits", "cable_delay_samples"),
                *("has_optics", "has_clock", "samples_per_slot", "pulse_phase"),
                *("marker_period_samples", "burst_type", "has_stalls"),
                *("axi_error_count", "out1_word", "out2_word", "out1_peak", "out2_peak"),
            )
        ),
    )


def build_harness_library(design_files: dict[str, bytes]) -> Path:
    """Return the library of the harness around `design_files`: the RTL, or a netlist of it."""
    paths = (*sorted(_DIRECTORY.glob("*.sv")), EXCHANGE_HEADER, _DIRECTORY / "pin_shim.cpp")
    sources = {Path(name).name: text for name, text in design_files.items()}
    sources |= {path.name: path.read_bytes() for path in paths}
    return build_cached_library(HARNESS_MODULE, sources, [])


class PinBus(VerilatedBus):
    """The processor's AXI3 port of a freshly configured board, with `optics` on its connectors.

    The ring in `spec` must be long enough for the drive train to end before the ADC train starts.
    """

    def __init__(
        self,
        spec: ControllerSpec,
        optics: Optics,
        interlock: InterlockInput | None = None,
        library_path: Path | None = None,
    ) -> None:
        library_path = library_path or build_harness_library(build_rtl_files(spec))
        ring_timing = compute_ring_timing(spec)
        super().__init__(spec, ring_timing, optics, interlock, library_path)
        get_bench = ctypes.CDLL(str(library_path)).get_bench
        get_bench.restype = ctypes.c_void_p
        self.bench = Bench.from_address(get_bench(self._simulation))  # valid until `close`
        self.bench.samples_per_slot = spec.samples_per_slot
        self.bench.pulse_phase = spec.adc_phase
        self.bench.marker_period_samples = ring_timing.slots * spec.samples_per_slot


class SimulatedBoardMachine(RedPitayaMachine, RtlMachine):
    """The board's driver in closed loop with the optics of `bus`. It needs the external marker."""

    def __init__(
        self,
        bus: PinBus,
        spec: ControllerSpec,
        round_trip_lifetimes: float,
        optics_table: dict[str, Any],
    ) -> None:
        bus.bench.has_optics = True
        spec = Registers(bus).read_spec(spec)
        description = build_description("rtl", spec, round_trip_lifetimes, optics_table)
        super().__init__(bus, compute_ring_timing(spec), description)
