"""The sequencer, the fault monitor, the counters and the registers."""

import cocotb
import numpy as np
from signals import Stimulus, StimulusDriver, create_rng, find_high_cycles

from cimcs_fpga.register_map import REGISTERS, WINDOWS


@cocotb.test
async def test_sequencer_full_run_sets_trip_controls(dut):
    driver = StimulusDriver(
        dut,
        "start halt write_pump_table host_index host_word trip_begins train_begins train_ends "
        "flips_selected drive_ready",
    )
    settings = {
        **{"erase_trips": 2, "round_trips": 8, "hold_off_trips": 3, "trips_per_pump_word": 3},
        **{"capture_every_trips": 3, "open_loop": 1, "drive_start_trip": 1, "drive_stop_trip": 5},
    }

    async def pulse_input(name, outputs="", **other_inputs):
        stimulus = Stimulus()
        stimulus.append(**{name: 1}, **other_inputs)
        return await driver.run_stimulus(stimulus, outputs, 5, **settings)

    for index, word in enumerate([11, 22, 33]):
        await pulse_input("write_pump_table", host_index=index, host_word=word)
    assert find_high_cycles((await pulse_input("start", "start_pass"))["start_pass"]) == [2]
    await pulse_input("trip_begins")
    assert (dut.busy_o.value, dut.playing_o.value) == (1, 0)  # The first drive is not ready yet.
    await pulse_input("drive_ready")
    for trip in range(-2, 8):
        await pulse_input("trip_begins")
        flags = (dut.playing_o, dut.measuring_o, dut.flipping_o, dut.driven_o, dut.capturing_o)
        expected = [True, trip >= 0, trip >= 3, 1 <= trip < 5, trip in (0, 3, 6)]
        assert [bool(flag.value) for flag in flags] == expected, f"trip {trip}"
        assert dut.pump_word_o.value == (11 * (trip // 3 + 1) if trip >= 0 else 0)
        await pulse_input("train_begins")
        trace = await pulse_input("train_ends", "start_pass")
        assert find_high_cycles(trace["start_pass"]) == [1] * (trip >= 0)
    assert (dut.busy_o.value, dut.done_o.value) == (1, 0)
    await pulse_input("flips_selected")
    assert (dut.busy_o.value, dut.playing_o.value, dut.done_o.value) == (0, 0, 1)

    for name in ("start", "drive_ready", "trip_begins", "train_begins"):
        assert not find_high_cycles((await pulse_input(name, "out_of_order"))["out_of_order"])
    for name, in_order in (("trip_begins", False), ("train_ends", True), ("train_begins", False)):
        assert (
            bool(find_high_cycles((await pulse_input(name, "out_of_order"))["out_of_order"]))
            != in_order
        )
    await pulse_input("halt")
    assert (dut.busy_o.value, dut.playing_o.value, dut.done_o.value) == (0, 0, 0)


@cocotb.test
async def test_fault_monitor_each_cause_sets_sticky_flag(dut):
    driver = StimulusDriver(
        dut,
        "reset busy start abort_run feed_watchdog acknowledge_reset acknowledge_interlock "
        "timing_error",
    )
    nominal_inputs = {"marker_good": 1, "locked": 1, "interlock_closed": 1, "watchdog_clocks": 9}
    causes = {
        "overrun": {"timing_error": 1},
        "marker_lost": {"marker_good": 0},
        "lock_lost": {"locked": 0},
    }
    faults = [*causes, "interlock_opened", "watchdog_expired", "was_reset"]

    async def run_cycles(*cycles):
        stimulus = Stimulus()
        for inputs in cycles:
            stimulus.append(**inputs)
        trace = await driver.run_stimulus(stimulus, "halt", 3, **nominal_inputs)
        return find_high_cycles(trace["halt"]), [
            name for name in faults if getattr(dut, f"{name}_o").value
        ]

    dut.interlock_closed_i.value = 1  # from before the first edge, so only power-up sets the latch
    assert (await run_cycles({"start": 1}))[1] == ["interlock_opened", "was_reset"]
    assert (await run_cycles({"acknowledge_reset": 1}))[1] == ["interlock_opened"]
    assert (await run_cycles({"acknowledge_interlock": 1}))[1] == []
    assert await run_cycles({"interlock_closed": 0}) == ([2, 3], ["interlock_opened"])
    for command in ("start", "abort_run", "feed_watchdog", "reset", "acknowledge_reset"):
        assert "interlock_opened" in (await run_cycles({command: 1}))[1]
    while_open = {"interlock_closed": 0, "acknowledge_interlock": 1}
    assert (await run_cycles(while_open))[1] == ["interlock_opened"]
    assert (await run_cycles({"acknowledge_interlock": 1}))[1] == []
    for fault, cause in causes.items():
        assert await run_cycles({"start": 1}, cause) == ([], [])  # ignored between runs
        assert await run_cycles({"busy": 1, **cause}) == ([1], [fault])
    busy = {"busy": 1}
    fed = {"busy": 1, "feed_watchdog": 1}
    assert await run_cycles({"start": 1}, *[busy] * 8, fed, *[busy] * 9) == ([], [])
    assert await run_cycles(*[busy] * 10) == ([10], ["watchdog_expired"])
    assert await run_cycles({"start": 1}, {"busy": 1, "abort_run": 1}) == ([2], [])
    assert await run_cycles({"reset": 1}) == ([1, 2, 3], ["was_reset"])


@cocotb.test
async def test_event_counter_random_events_gives_running_sum(dut):
    driver = StimulusDriver(dut, "clear events")
    stimulus = Stimulus()
    events = create_rng().integers(16, size=50).tolist()
    stimulus.append(clear=1)
    stimulus.append(clear=1)
    for bits in events:
        stimulus.append(events=bits)
    trace = await driver.run_stimulus(stimulus, "count", 2)
    counts = np.cumsum([bits.bit_count() for bits in events])
    assert [int(count) for count in trace["count"][4:]] == counts.tolist()


@cocotb.test
async def test_registers_random_writes_read_back(dut):
    driver = StimulusDriver(dut, "bus_write bus_read bus_address bus_data")
    rng = create_rng()
    settings = [register for register in REGISTERS.values() if register.kind == "setting"]
    stimulus = Stimulus()
    expected = []
    for register in settings:
        bits = len(register.flags) or len(getattr(dut, f"{register.name}_o"))
        value = int(rng.integers(1 << 62))
        for half in range(1 + register.wide):
            address = register.offset // 4 + half
            stimulus.append(bus_write=1, bus_address=address, bus_data=value >> 32 * half)
            stimulus.append(bus_read=1, bus_address=address + 128)  # unassigned
            expected.append((address, value % (1 << bits) >> 32 * half & 0xFFFFFFFF))
    stimulus.append(bus_write=1, bus_address=settings[0].offset // 4 + 128)
    for address, _ in expected:
        stimulus.append(bus_read=1, bus_address=address)
    trace = await driver.run_stimulus(stimulus, "reply_valid reply_data", 6)
    replies = [trace["reply_data"][cycle] for cycle in find_high_cycles(trace["reply_valid"])]
    assert replies == [0] * len(expected) + [word for _, word in expected]

    sizes = {"modulator_table": 128}  # Every parameter is 8.
    for window in (window for window in WINDOWS.values() if window.kind == "write"):
        words = sizes.get(window.name, 8) * (1 + window.wide)
        stimulus = Stimulus()
        for word in (-1, window.wide, words - 1, words + window.wide):
            stimulus.append(bus_write=1, bus_address=window.offset // 4 + word)
        strobe = f"write_{window.name}"
        assert find_high_cycles((await driver.run_stimulus(stimulus, strobe, 2))[strobe]) == [
            2,
            3,
        ], strobe
