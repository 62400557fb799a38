"""The whole core, through the real driver. `CoreTestbench` checks every output word."""

import cocotb
import numpy as np
import pytest
from cocotb.task import bridge
from cocotb.triggers import ClockCycles, FallingEdge, RisingEdge
from random_requests import generate_random_anneal, generate_random_configure, generate_random_probe
from testbench import CoreTestbench, load_bench_spec

from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_emulator.profile import Profile
from cimcs_fpga.core import compute_ring_timing, get_core_laws, latency_clocks
from cimcs_protocol.errors import AbortedError, LockLostError, MachineError, UnknownCouplingsError
from cimcs_protocol.messages import Probe

bench = cocotb.test(timeout_time=20, timeout_unit="ms")
MAX_IDLE_CYCLES = 6


async def create_configured_testbench(dut, **ring_changes):
    testbench = await CoreTestbench(dut, **ring_changes).start_core()
    await bridge(testbench.machine.configure)(
        generate_random_configure(testbench.rng, testbench.spec)
    )
    return testbench


@bridge
def run_random_anneal(testbench, pulses=None, **overrides):
    """By default the run has the last of the core's laws, if it has more than "sign"."""
    pulses = pulses or testbench.spec.pulses
    if len(laws := get_core_laws(testbench.spec)) > 1:
        overrides.setdefault("law", laws[-1])
    testbench.latest_request = generate_random_anneal(
        testbench.rng, testbench.machine, pulses, **overrides
    )
    return testbench.machine.anneal(testbench.latest_request)


async def assert_run_interrupted(testbench, error, message, interrupt):
    """Assert that `interrupt` makes a long run raise `error`, and that the trigger falls."""

    async def interrupt_during_run():
        await RisingEdge(testbench.dut.trigger)
        await ClockCycles(testbench.dut.clk, int(testbench.rng.integers(150, 300)))
        await FallingEdge(testbench.dut.clk)
        await interrupt()

    interruption = cocotb.start_soon(interrupt_during_run())
    with pytest.raises(error, match=message):
        await run_random_anneal(testbench, round_trips=500, capture=None)
    await interruption
    await ClockCycles(testbench.dut.clk, 30)
    assert testbench.dut.trigger.value == 0


def make_glitch(dut, line, level):
    async def apply_glitch():
        line.value = level
        await FallingEdge(dut.clk)
        line.value = not level
        await ClockCycles(dut.clk, MAX_IDLE_CYCLES - 1, FallingEdge)
        assert dut.trigger.value == 0

    return apply_glitch


@bench
async def test_core_random_runs_match_model(dut):
    testbench = await create_configured_testbench(dut)
    spec = testbench.spec
    rng = testbench.rng
    sizes = [spec.pulses, 1, *rng.integers(1, spec.pulses + 1, 3).tolist(), spec.pulses]
    results = [await run_random_anneal(testbench, pulses) for pulses in sizes]
    await bridge(testbench.machine.probe)(generate_random_probe(rng, spec, sizes[2]))
    results.append(
        await run_random_anneal(testbench, gain=spec.drive_full_scale / spec.dac_max, repeats=2)
    )
    for count in ("flips", "saturations", "adc_clips"):
        assert any(getattr(result, count).any() for result in results), f"no run had {count}"


@bench
async def test_core_every_law_matches_model(dut):
    """Runs without feedback come first and between the laws, so stale state would show."""
    testbench = await create_configured_testbench(dut)
    spec = testbench.spec
    rng = testbench.rng
    results = []
    for law in reversed(get_core_laws(spec)):
        await run_random_anneal(testbench, law=None, round_trips=3, pump=np.ones(1), capture=None)
        sizes = [spec.pulses, int(rng.integers(1, spec.pulses + 1)), spec.pulses]
        results += [await run_random_anneal(testbench, pulses, law=law) for pulses in sizes]
    await bridge(testbench.machine.probe)(generate_random_probe(rng, spec, spec.pulses))
    await run_random_anneal(testbench, 1, repeats=2)
    for count in ("flips", "saturations", "adc_clips", "best_trips"):
        assert any(getattr(result, count).any() for result in results), f"no run had {count}"


@bench
async def test_core_one_run_per_law_matches_model(dut):
    testbench = await create_configured_testbench(dut)
    for law in get_core_laws(testbench.spec)[1:]:
        await run_random_anneal(testbench, law=law, hold_off_trips=0)


@bench
async def test_core_closed_loop_matches_model(dut):
    testbench = await CoreTestbench(dut).start_core()
    testbench.optics = EmulatedOptics(Profile(controller=testbench.spec))
    pump = np.linspace(0, 1.5, min(20, testbench.spec.pump_table_words))
    result = await run_random_anneal(testbench, pump=pump, round_trips=20, capture=None)
    assert result.flips[0] > 0


class AlternatingOptics:
    """Inverts every pulse in every trip, so that a run reaches its flip limit for any seed."""

    def begin_run(self, setup):
        self.words = np.ones(setup.pulses, np.int16)

    def step(self, drive_words, pump_word):
        self.words *= -1
        return self.words


@bench
async def test_core_any_flip_count_has_same_latency(dut):
    testbench = await CoreTestbench(dut).start_core()
    testbench.optics = AlternatingOptics()
    spec = testbench.spec
    limit = min(spec.flips_per_trip, spec.pulses)
    await run_random_anneal(
        testbench, max_columns=3 * limit, flip_limit=limit, hold_off_trips=1, round_trips=6,
        pump=np.ones(1), capture=None,
    )  # fmt: skip
    cycles, flips = zip(*testbench.latencies, strict=True)
    print(f"latency in cycles: {cycles}, after flips: {flips}")
    # A train that ends inside a beat may have its last word one cycle before the beat ends.
    tolerance_cycles = spec.pulses % spec.samples_per_clock > 0
    assert set(cycles) <= {latency_clocks(spec), latency_clocks(spec) + tolerance_cycles}
    assert min(flips) == 0
    assert max(flips) >= min(limit, spec.pulses // 4)


@bench
async def test_core_one_cycle_early_reports_overrun(dut):
    spec = load_bench_spec()
    earliest = compute_ring_timing(spec).output_offset_slots - spec.output_delay_slots
    testbench = await CoreTestbench(
        dut, output_offset_slots=earliest - spec.samples_per_clock
    ).start_core()
    testbench.settings = None
    with pytest.raises(MachineError, match="overrun"):
        await run_random_anneal(testbench, hold_off_trips=0)
    assert "overrun" in await bridge(testbench.machine.registers.read_status)()


@bench
async def test_core_output_during_adc_train_reports_overrun(dut):
    spec = load_bench_spec()
    testbench = await CoreTestbench(
        dut, output_offset_slots=3 * spec.samples_per_clock
    ).start_core()
    testbench.settings = None
    undriven = Probe(
        pump_words=np.zeros(1, np.int16),
        drive_words=np.zeros(spec.pulses, np.int16),
        trips_per_pump_word=4,
        drive_stop_trip=0,
    )
    with pytest.raises(MachineError, match="overrun"):
        await bridge(testbench.machine.probe)(undriven)


@bench
async def test_core_abort_halts_run(dut):
    testbench = await create_configured_testbench(dut)

    async def request_abort():
        testbench.machine.abort()

    await assert_run_interrupted(testbench, AbortedError, "aborted", request_abort)
    await run_random_anneal(testbench)


@bench
async def test_core_reset_halts_run(dut):
    testbench = await create_configured_testbench(dut)
    await assert_run_interrupted(
        testbench, MachineError, "was reset", make_glitch(dut, dut.reset, 1)
    )
    with pytest.raises(UnknownCouplingsError):
        await bridge(testbench.machine.anneal)(testbench.latest_request)
    await run_random_anneal(testbench)


@bench
async def test_core_lost_lock_halts_run(dut):
    testbench = await create_configured_testbench(dut)
    await assert_run_interrupted(
        testbench, LockLostError, "lock", make_glitch(dut, dut.lock_good, 0)
    )

    dut.lock_good.value = 0
    with pytest.raises(LockLostError):
        await run_random_anneal(testbench)
    assert testbench.trip_count == 0
    assert await bridge(testbench.machine.fault_flags)() == ("lock_lost",)
    dut.lock_good.value = 1
    await run_random_anneal(testbench)


@bench
async def test_core_lost_marker_halts_run(dut):
    testbench = await create_configured_testbench(dut)

    async def stop_marker():
        testbench.sends_marker = False

    await assert_run_interrupted(testbench, MachineError, "marker", stop_marker)
    assert await bridge(testbench.machine.fault_flags)() == ("marker_lost",)
    testbench.sends_marker = True
    await ClockCycles(dut.clk, testbench.ring_timing.slots)
    await run_random_anneal(testbench)


@bench
async def test_core_watchdog_timeout_halts_run(dut):
    testbench = await create_configured_testbench(dut)
    await bridge(testbench.machine.registers.write)(watchdog_clocks=400)
    # This run is longer than the timeout, but the driver feeds the watchdog.
    await run_random_anneal(testbench, round_trips=25, capture=None)

    async def block_driver():
        testbench.bus.max_wait_cycles = 2000
        await ClockCycles(dut.clk, 700)
        assert dut.trigger.value == 0

    await assert_run_interrupted(testbench, MachineError, "watchdog", block_driver)


@bench
async def test_core_stopped_clock_reports_no_clock(dut):
    testbench = await create_configured_testbench(dut)
    testbench.core_clock.stop()
    assert await bridge(testbench.machine.fault_flags)() == ("no_clock",)
    with pytest.raises(MachineError, match="clock has stopped"):
        await run_random_anneal(testbench)
    testbench.core_clock.start()
    await ClockCycles(dut.aclk, 20)
    with pytest.raises(MachineError, match="was reset"):
        await run_random_anneal(testbench)
    await run_random_anneal(testbench)
