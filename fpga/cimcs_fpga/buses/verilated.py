"""The RTL under Verilator, with its streams connected to an `Optics`."""

import ctypes
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cimcs_fpga.buses.build import build_library
from cimcs_fpga.core import RingTiming, rtl_parameters
from cimcs_protocol.interfaces import InterlockInput, Optics, RunSetup
from cimcs_protocol.spec import ControllerSpec

_WAIT, _WRITE, _READ = range(3)
_MAX_WAIT_CYCLES = 1 << 15


class _Exchange(ctypes.Structure):
    """Mirrors `Exchange` in exchange.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("adc_words", "drive_words", "bus_words")),
        *((name, ctypes.c_uint32) for name in ("slots", "pulses", "adc_slot", "pump_slot")),
        *((name, ctypes.c_uint32) for name in ("drive_slot", "lock_good", "pump_word")),
        *((name, ctypes.c_uint32) for name in ("job", "address", "count")),
    )


class VerilatedBus:
    """Simulated time passes only inside these calls. With no `interlock`, its line is tied high."""

    def __init__(
        self,
        spec: ControllerSpec,
        ring_timing: RingTiming,
        optics: Optics,
        interlock: InterlockInput | None,
        library_path: Path | None = None,  # None: the bare core, built for `spec`
    ) -> None:
        self._optics = optics
        self.interlock = interlock
        self._adc_words, self._drive_words = np.zeros((2, spec.pulses), np.int16)
        self._bus_words = np.zeros(0, np.uint32)
        self._exchange = _Exchange(
            adc_words=self._adc_words.ctypes.data,
            drive_words=self._drive_words.ctypes.data,
            adc_slot=spec.first_slot,
        )
        self.set_ring_timing(ring_timing)
        library = ctypes.CDLL(str(library_path or build_library(rtl_parameters(spec))))
        library.create.restype = ctypes.c_void_p
        library.advance.restype = ctypes.c_bool
        self.advance = library.advance
        self._destroy = library.destroy
        self._simulation = ctypes.c_void_p(library.create(ctypes.byref(self._exchange)))
        self._set_interlock = library.set_interlock
        self._set_interlock.argtypes = ctypes.c_void_p, ctypes.c_bool
        self._set_interlock.restype = None
        self._set_interlock(self._simulation, interlock is None)

    def set_ring_timing(self, ring_timing: RingTiming) -> None:
        """Set the slot count and the output offset of the simulated ring."""
        exchange = self._exchange
        exchange.slots = ring_timing.slots
        exchange.pump_slot = (
            exchange.adc_slot + ring_timing.output_offset_slots
        ) % ring_timing.slots

    def begin_run(self, setup: RunSetup) -> None:
        """Align the simulated streams with `setup`, and start a run of the optics."""
        exchange = self._exchange
        exchange.pulses = setup.pulses
        exchange.drive_slot = (exchange.pump_slot + setup.drive_delay_slots) % exchange.slots
        self._optics.begin_run(setup)
        self.update_lock()

    def update_lock(self) -> None:
        """Copy the lock state of the optics to `lock_good`."""
        self._exchange.lock_good = self._optics.locked

    def update_interlock(self) -> None:
        """Apply the interlock's transitions since the last call to `interlock_ok`."""
        if self.interlock is not None:
            for is_closed in self.interlock.read_transitions():
                self._set_interlock(self._simulation, is_closed)

    def read(self, address: int, word_count: int) -> NDArray[np.uint32]:
        words = np.empty(word_count, np.uint32)
        self._execute_job(_READ, address, word_count, words)
        return words

    def write(self, address: int, words: NDArray[np.uint32]) -> None:
        self._execute_job(_WRITE, address, words.size, np.ascontiguousarray(words))

    def wait(self, cycles: int) -> int:
        cycles = min(cycles, _MAX_WAIT_CYCLES)
        self._execute_job(_WAIT, 0, cycles, self._bus_words)
        return cycles

    def close(self) -> None:
        simulation = self._simulation
        self._simulation = ctypes.c_void_p()
        self._destroy(simulation)

    def _execute_job(self, job: int, address: int, count: int, words: NDArray[np.uint32]) -> None:
        exchange = self._exchange
        simulation = self._simulation
        while exchange.count:  # Complete a transfer that an exception interrupted.
            self.advance(simulation)
        self._bus_words = words
        exchange.bus_words = words.ctypes.data
        exchange.job = job
        exchange.address = address
        exchange.count = count
        drive_words = self._drive_words[: exchange.pulses]
        adc_words = self._adc_words[: exchange.pulses]
        while self.advance(simulation):
            adc_words[:] = self._optics.step(drive_words, exchange.pump_word)
            self.update_lock()
            self.update_interlock()
