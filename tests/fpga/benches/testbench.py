"""Testbench of the whole core: drives its streams and checks each sample against the model."""

import os

import cocotb
import msgspec
import numpy as np
from cocotb.clock import Clock
from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles, FallingEdge, Timer
from signals import (
    CLOCK_PS,
    create_axi_masters,
    create_rng,
    generate_random_words,
    pack_words,
    unpack_bits,
    unpack_words,
)

from cimcs_emulator.controller import sequencer
from cimcs_emulator.controller.couplings import CouplingMemory
from cimcs_fpga.core import compute_ring_timing
from cimcs_fpga.driver import FpgaMachine
from cimcs_fpga.machines import build_description
from cimcs_fpga.registers import Registers
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.words import get_coupling_dtype


def load_bench_spec():
    return msgspec.json.decode(os.environ["BENCH_SPEC"], type=ControllerSpec)


class RandomOptics:
    """Random ADC words, independent of the drive: full scale, ties with offsets, many flips."""

    def __init__(self, rng, spec):
        self.rng = rng
        self.bits = spec.adc_bits

    def begin_run(self, setup):
        self.words = generate_random_words(self.rng, self.bits, setup.pulses).astype(np.int16)

    def step(self, drive_words, pump_word):
        changed = self.rng.random(drive_words.size) < self.rng.choice([0, 0.1, 1])
        self.words[changed] = generate_random_words(self.rng, self.bits, changed.sum())
        return self.words


class AxiBus:
    """The driver's `Bus`, called from its thread. Writes use AXI4-Lite or the upload stream."""

    def __init__(self, dut, rng, stall_fraction):
        self.rng = rng
        self.max_wait_cycles = 200
        self.lite, self.stream = create_axi_masters(dut, rng, stall_fraction)

    @resume
    async def read(self, address, count):
        data = (await self.lite.read(address, 4 * count)).data if count else b""
        return np.frombuffer(data, np.uint32)

    @resume
    async def write(self, address, words):
        if words.size < 40 and self.rng.random() < 0.5:
            await self.lite.write(address, words.tobytes())
        else:
            await self.stream.send(address.to_bytes(4, "little") + words.tobytes())
            await self.stream.wait()

    @resume
    async def wait(self, cycles):
        cycles = min(cycles, self.max_wait_cycles)
        await Timer(cycles * CLOCK_PS, "ps")
        return cycles


class CheckedMachine(FpgaMachine):
    """The real driver. It passes each request to the testbench, and checks each read-out."""

    def __init__(self, testbench, bus, ring_timing):
        self.testbench = testbench
        spec = Registers(bus).read_spec(testbench.spec)
        super().__init__(bus, ring_timing, build_description("bench", spec, 0.1, {}))

    def apply_settings(self):
        self.testbench.settings = None
        super().apply_settings()
        self.registers.read_status()  # Writes are posted, but a read waits for them.
        self.testbench.settings = self.settings

    def store_columns(self, request):
        if request.couplings_id is None:
            self.testbench.couplings = CouplingMemory.allocate(
                request.pulses, self.testbench.couplings.words.dtype
            )
        self.testbench.couplings.store_columns(request.columns, request.words)
        super().store_columns(request)

    def run(self, program, setup):
        testbench = self.testbench
        testbench.begin_run(program, setup)
        readout = super().run(program, setup)
        assert testbench.trip_count == program.erase_trips + program.round_trips
        expected = sequencer.build_readout(testbench.model, testbench.adc_words)
        for name, words in expected._asdict().items():
            np.testing.assert_array_equal(getattr(readout, name), words, name)
        return readout


class CoreTestbench:
    """Drives the ADC stream, and checks every drive word, pump word and marker of every cycle."""

    def __init__(self, dut, **ring_changes):
        self.dut = dut
        self.spec = load_bench_spec()
        self.rng = create_rng()
        self.ring_timing = compute_ring_timing(self.spec)._replace(**ring_changes)
        self.optics = RandomOptics(self.rng, self.spec)
        self.couplings = CouplingMemory.allocate(0, get_coupling_dtype(self.spec.coupling_bits))
        self.settings = None  # None: the outputs are not checked
        self.sends_marker = True
        self.adc_words = np.zeros(0, np.int16)
        self.in_run = self.awaits_step = False
        self.cycle = 0
        self.trip_count = 0
        self.latencies = []  # (cycles from the last ADC word to the first drive word, flips)

    async def start_core(self, acknowledge_interlock=True):
        dut = self.dut
        self.core_clock = Clock(dut.clk, CLOCK_PS, "ps")
        self.core_clock.start()
        Clock(dut.aclk, int(os.environ["BENCH_BUS_PS"]), "ps").start()
        dut.aresetn.value = 0
        dut.reset.value = 0
        dut.lock_good.value = 1
        dut.interlock_ok.value = 1
        cocotb.start_soon(self._run_streams())
        self.bus = AxiBus(dut, self.rng, float(os.environ["BENCH_STALLS"]))
        await ClockCycles(dut.aclk, 16)
        dut.aresetn.value = 1
        self.machine = await bridge(lambda: CheckedMachine(self, self.bus, self.ring_timing))()
        if acknowledge_interlock:
            await bridge(self.machine.clear_interlock_latch)()
            await bridge(self.machine.apply_settings)()
        return self

    def begin_run(self, program, setup):
        self.program = program
        self.model = sequencer.create_controller_state(program)
        self.trip_count = 0
        self.adc_words = np.zeros(setup.pulses, np.int16)
        self.awaits_step = False
        self.last_adc_cycle = None
        self.optics.begin_run(setup)

    async def _run_streams(self):
        dut = self.dut
        spec = self.spec
        slots, output_offset_slots = self.ring_timing
        slot = int(self.rng.integers(slots))
        unused_slot_words = generate_random_words(self.rng, spec.adc_bits, slots).tolist()
        while True:
            await FallingEdge(dut.clk)
            self.cycle += 1
            triggered = dut.trigger.value == 1
            just_halted = self.in_run and not triggered
            self.in_run = self.in_run and triggered
            outputs = zip(
                unpack_words(dut.drive_words.value, spec.dac_bits),
                unpack_bits(dut.drive_phases.value),
                unpack_words(dut.pump_words.value, spec.dac_bits),
                unpack_bits(dut.dac_marker.value),
                strict=True,
            )
            adc_words = []
            markers = []
            for drive, phase, pump, marker in outputs:
                if self.settings is not None:
                    output_slot = (slot - output_offset_slots) % slots
                    assert marker == (output_slot == 0)
                    self._check_pump(output_slot - spec.first_slot, pump, triggered)
                    if not just_halted:  # The drive goes idle one cycle after the pump.
                        self._check_drive(output_slot - spec.first_slot, drive, phase)
                adc_words.append(
                    self._get_adc_word(slot - spec.first_slot, unused_slot_words[slot])
                )
                markers.append(slot == 0 and self.sends_marker)
                slot = (slot + 1) % slots
            dut.adc_words.value = pack_words(adc_words, spec.adc_bits)
            dut.adc_marker.value = pack_words(markers)

    def _check_pump(self, pulse, word, triggered):
        if pulse == 0 and triggered:
            self.in_run = self.awaits_step = True
            self.pump_word = sequencer.compute_outputs(self.program, self.model)
            self.drive_words = self.model.drive_words.copy()
        expected = self.settings.idle.pump_word
        if 0 <= pulse - self.spec.pulses < self.spec.reserved_slots:
            expected = self.settings.reserved_pump_word
        elif self.in_run and 0 <= pulse < self.adc_words.size:
            expected = self.pump_word
        assert word == expected, f"pump of pulse {pulse} in trip {self.trip_count}"

    def _check_drive(self, slot, word, phase):
        if self.spec.modulator == "push_pull":
            assert phase == 0
        else:
            assert word >= 0
            word = ~word if phase else word
        pulse = (slot - self.settings.calibration.drive_delay_slots) % self.ring_timing.slots
        if not (self.in_run and pulse < self.adc_words.size):
            assert word == self.settings.idle.drive_word, f"drive {pulse} slots after pulse 0"
            return
        assert word == self.drive_words[pulse], f"drive of pulse {pulse} in trip {self.trip_count}"
        if pulse == 0 and self.last_adc_cycle:
            self.latencies.append((self.cycle - self.last_adc_cycle, self.latest_flips))

    def _get_adc_word(self, pulse, unused_slot_word):
        # In a short ring the drive train is still being output; it is checked against these words.
        if pulse == 0 and self.awaits_step:
            self.awaits_step = False
            self.trip_count = self.trip_count + 1
            self.adc_words = self.optics.step(self.drive_words, self.pump_word).copy()
            flips = self.model.counters[sequencer.FLIPS]
            sequencer.process_adc_words(self.program, self.couplings, self.model, self.adc_words)
            self.latest_flips = int(self.model.counters[sequencer.FLIPS] - flips)
        if not (self.in_run and 0 <= pulse < self.adc_words.size):
            return unused_slot_word
        self.last_adc_cycle = self.cycle
        return self.adc_words[pulse]
