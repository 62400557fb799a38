"""The interlock of the whole core, at its ports, through the real driver."""

import cocotb
import pytest
from cocotb.task import bridge
from cocotb.triggers import ClockCycles, FallingEdge, RisingEdge, Timer
from core_bench import bench, run_random_anneal
from signals import CLOCK_PS
from testbench import CheckedMachine, CoreTestbench

from cimcs_protocol.errors import InterlockError, MachineError
from cimcs_protocol.messages import Configure, IdleState, Outputs

MAX_OFF_CYCLES = 4  # docs/fpga.md specifies 8.
ZERO_OUTPUTS = Outputs(drive_word=0, pump_word=0, reserved_pump_word=0)


def are_outputs_off(dut):
    ports = (dut.pump_words, dut.drive_words, dut.drive_phases)
    return all(set(str(port.value)) == {"0"} for port in ports)


async def assert_outputs_stay_off(dut):
    while True:
        await FallingEdge(dut.clk)
        assert are_outputs_off(dut)
        await RisingEdge(dut.clk)


async def wait_round_trip(testbench):
    await ClockCycles(
        testbench.dut.clk, testbench.ring_timing.slots // testbench.spec.samples_per_clock + 1
    )


async def set_idle_words(testbench, drive_word=-3, pump_word=5, reserved_pump_word=9):
    idle = IdleState(
        drive_word=drive_word, pump_word=pump_word, reserved_pump_word=reserved_pump_word
    )
    await bridge(testbench.machine.configure)(Configure(idle=idle))


async def open_interlock(testbench):
    """Return a task that checks that the outputs are off, from edge `MAX_OFF_CYCLES` on."""
    dut = testbench.dut
    await FallingEdge(dut.clk)
    assert not are_outputs_off(dut)
    testbench.settings = None
    dut.interlock_ok.value = 0
    await ClockCycles(dut.clk, MAX_OFF_CYCLES)
    return cocotb.start_soon(assert_outputs_stay_off(dut))


async def close_interlock(dut):
    dut.interlock_ok.value = 1
    await ClockCycles(dut.clk, 8)


async def acknowledge_interlock(testbench, off_check):
    """The testbench then checks that every slot has its idle word again."""
    off_check.cancel()
    await bridge(testbench.machine.configure)(Configure(acknowledge_interlock=True))
    testbench.settings = testbench.machine.settings
    await wait_round_trip(testbench)


async def assert_status(testbench, flag):
    status = await bridge(testbench.machine.status)()
    assert (status.state, status.flags, status.outputs) == ("fault", (flag,), ZERO_OUTPUTS)


@bench
async def test_interlock_power_up_disables_outputs(dut):
    testbench = await CoreTestbench(dut).start_core(acknowledge_interlock=False)
    off_check = cocotb.start_soon(assert_outputs_stay_off(dut))
    testbench.machine.testbench = CoreTestbench(dut)  # not started, so it checks no idle words
    await set_idle_words(testbench)
    await wait_round_trip(testbench)
    await assert_status(testbench, "interlock_unacknowledged")
    await acknowledge_interlock(testbench, off_check)


@bench
async def test_interlock_opened_when_idle_disables_every_slot(dut):
    testbench = await CoreTestbench(dut).start_core()
    max_word = testbench.spec.dac_max
    random_words = testbench.rng.integers([-max_word - 1, 1, 1], max_word + 1, (3, 3)).tolist()
    for words in [
        (max_word, max_word, max_word),
        (-max_word - 1, 0, max_word),
        (-1, 1, 0),
        *random_words,
    ]:
        await set_idle_words(testbench, *words)
        await ClockCycles(dut.clk, int(testbench.rng.integers(8, 60)))
        outputs = (await bridge(testbench.machine.status)()).outputs
        assert (outputs.drive_word, outputs.pump_word, outputs.reserved_pump_word) == tuple(words)
        off_check = await open_interlock(testbench)
        await wait_round_trip(testbench)
        await assert_status(testbench, "interlock_open")
        await close_interlock(dut)
        await wait_round_trip(testbench)
        await acknowledge_interlock(testbench, off_check)


@bench
async def test_interlock_opened_in_run_disables_every_slot(dut):
    testbench = await CoreTestbench(dut).start_core()
    await set_idle_words(testbench)

    async def open_in_run(delay_cycles):
        await RisingEdge(dut.trigger)
        await ClockCycles(dut.clk, delay_cycles)
        return await open_interlock(testbench)

    # The first two open it while the run's own words are in the output pipeline.
    for delay_cycles in (0, 1, int(testbench.rng.integers(50, 200))):
        opening = cocotb.start_soon(open_in_run(delay_cycles))
        with pytest.raises(InterlockError, match="is open"):
            await run_random_anneal(testbench, round_trips=500, capture=None)
        assert dut.trigger.value == 0
        await close_interlock(dut)
        await acknowledge_interlock(testbench, await opening)
    await run_random_anneal(testbench)


@bench
async def test_interlock_unacknowledged_keeps_outputs_off(dut):
    testbench = await CoreTestbench(dut).start_core()
    await set_idle_words(testbench)
    await wait_round_trip(testbench)
    off_check = await open_interlock(testbench)
    dut.lock_good.value = 0  # A lost lock would be retried, so the interlock must come first.
    with pytest.raises(InterlockError, match="is open"):
        await run_random_anneal(testbench)
    with pytest.raises(InterlockError, match="is open"):
        await bridge(testbench.machine.configure)(Configure(acknowledge_interlock=True))
    dut.lock_good.value = 1
    await close_interlock(dut)

    with pytest.raises(InterlockError, match="not acknowledged"):
        await run_random_anneal(testbench)
    assert testbench.trip_count == 0
    await bridge(testbench.machine.registers.send_command)("abort_run")
    await wait_round_trip(testbench)
    for reset_line, level in ((dut.reset, 1), (dut.aresetn, 0)):
        reset_line.value = level
        await ClockCycles(dut.aclk, 16)
        reset_line.value = 1 - level
        await wait_round_trip(testbench)

    # A restarted server: a new driver, which applies its idle state.
    testbench.machine = await bridge(
        lambda: CheckedMachine(CoreTestbench(dut), testbench.bus, testbench.ring_timing)
    )()
    await set_idle_words(testbench, 7, 11, 13)
    await wait_round_trip(testbench)
    await assert_status(testbench, "interlock_unacknowledged")
    testbench.machine.testbench = testbench
    await acknowledge_interlock(testbench, off_check)
    await run_random_anneal(testbench)


@bench
async def test_interlock_opened_between_edges_is_latched(dut):
    testbench = await CoreTestbench(dut).start_core()
    await set_idle_words(testbench)
    for is_clock_stopped in (False, True):
        await FallingEdge(dut.clk)
        testbench.settings = None
        if is_clock_stopped:
            testbench.core_clock.stop()
            assert (await bridge(testbench.machine.status)()).outputs is None
        dut.interlock_ok.value = 0
        await Timer(CLOCK_PS // 4, "ps")
        dut.interlock_ok.value = 1
        if is_clock_stopped:
            with pytest.raises(MachineError, match="clock has stopped"):
                await bridge(testbench.machine.configure)(Configure(acknowledge_interlock=True))
            testbench.core_clock.start()
        await ClockCycles(dut.clk, MAX_OFF_CYCLES)
        off_check = cocotb.start_soon(assert_outputs_stay_off(dut))
        await wait_round_trip(testbench)
        await assert_status(testbench, "interlock_unacknowledged")
        await acknowledge_interlock(testbench, off_check)
