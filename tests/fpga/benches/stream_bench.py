"""The converter-side modules, against direct arithmetic on slot indices."""

import cocotb
import numpy as np
from signals import (
    Stimulus,
    StimulusDriver,
    create_rng,
    find_high_cycles,
    generate_random_words,
    iterate_beats,
    pack_words,
    read_parameters,
    unpack_bits,
    unpack_words,
)


def unpack_stream(values, bits):
    return [word for beat in values for word in unpack_words(beat, bits, signed=bits > 1)]


@cocotb.test
async def test_ring_timing_any_ring_length_aligns_strobes(dut):
    pulses, samples = read_parameters(dut, "PULSES SAMPLES")
    driver = StimulusDriver(dut, "adc_marker")
    rng = create_rng()
    for slots in range(61, 65):
        first, offset, delay, run_pulses, reserved = (
            int(n) for n in rng.integers(1, [9, 60, 16, 9, 9])
        )
        origin = int(rng.integers(slots))
        stimulus = Stimulus()
        markers = [origin + trip * slots for trip in (0, 1, 2, 3, 4, 6, 7)]  # Trip 5 has none.
        for marker in markers:
            stimulus[marker // samples].update(adc_marker=1 << marker % samples)
        trace = await driver.run_stimulus(
            stimulus,
            "marker_good adc_begin frame_begin pump_begin drive_begin in_pulses in_reserved",
            slots=slots,
            first_slot=first,
            reserved_slots=reserved,
            output_offset_slots=offset,
            drive_delay_slots=delay,
            run_pulses=run_pulses,
        )
        for name, lead_cycles, low, count in (
            ("adc_begin", 1, first + samples - 1, 1),
            ("frame_begin", 4, offset, 1),
            ("pump_begin", 4, offset + first, 1),
            ("drive_begin", 4, offset + first + delay, 1),
            ("in_pulses", 4, offset + first, run_pulses),
            ("in_reserved", 4, offset + first + pulses, reserved),
        ):
            actual = unpack_stream(trace[name], 1)
            expected = (
                np.arange(len(actual)) + lead_cycles * samples - origin - low
            ) % slots < count
            assert actual[markers[2] :] == expected[markers[2] :].tolist(), name
        bad_cycles = [cycle for cycle, good in enumerate(trace["marker_good"]) if not good]
        missed = range((origin + 5 * slots) // samples + 2, markers[5] // samples + 2)
        assert [cycle for cycle in bad_cycles if cycle > markers[2] // samples] == list(missed)


@cocotb.test
async def test_adc_aligner_any_phase_aligns_beats(dut):
    samples, bits = read_parameters(dut, "SAMPLES ADC_BITS")
    driver = StimulusDriver(dut, "adc_words adc_begin")
    rng = create_rng()
    for pulses in (1, samples, 2 * samples + 1, 4 * samples - 1):
        for first in range(samples, 2 * samples):
            stream = generate_random_words(rng, bits, 10 * samples)
            stimulus = Stimulus()
            for _, pulse_slice, _ in iterate_beats(stream.size, samples):
                stimulus.append(adc_words=pack_words(stream[pulse_slice], bits))
            start, sample = divmod(first + samples - 1, samples)
            stimulus[start - 1].update(adc_begin=1 << sample)
            trace = await driver.run_stimulus(
                stimulus, "pulse_index valid last words", enable=1, run_pulses=pulses
            )

            train = list(iterate_beats(pulses, samples))
            actual = [
                (trace["pulse_index"][k], trace["valid"][k])
                for k in find_high_cycles(trace["valid"])
            ]
            assert actual == [(pulse, mask) for pulse, _, mask in train]
            assert find_high_cycles(trace["last"]) == [start + len(train) - 1]
            words = unpack_stream(trace["words"][start + 2 :], bits)
            assert words[:pulses] == stream[first : first + pulses].tolist()


@cocotb.test
async def test_drive_output_any_phase_fills_pulse_slots(dut):
    pulses, samples, bits = read_parameters(dut, "PULSES SAMPLES DAC_BITS")
    driver = StimulusDriver(dut, "invalidate write words drive_begin outputs_off")
    rng = create_rng()
    idle = -5
    for sample in range(samples):
        for start, driven in ((0, 1), (1, 1), (9, 1), (0, 0)):
            words = generate_random_words(rng, bits, pulses)
            stimulus = Stimulus()
            stimulus.append(invalidate=1)
            for _, pulse_slice, _ in iterate_beats(pulses, samples):
                stimulus.append(write=1, words=pack_words(words[pulse_slice], bits))
            stimulus[start].update(drive_begin=1 << sample)
            held = {"enable": 1, "driven": driven, "run_pulses": pulses, "idle_drive_word": idle}
            trace = await driver.run_stimulus(
                stimulus, "drive_words drive_phases underflow", 16, **held
            )

            too_early = start == 0 and driven
            assert bool(find_high_cycles(trace["underflow"])) == too_early
            if not too_early:
                intensities = np.array(unpack_stream(trace["drive_words"][3:], bits))
                actual = np.where(
                    unpack_stream(trace["drive_phases"][3:], 1), ~intensities, intensities
                )
                expected = np.full(actual.size, idle)
                first = (start + 1) * samples + sample
                expected[first : first + pulses] = words if driven else idle
                assert intensities.min() >= 0
                assert actual.tolist() == expected.tolist()

    for driven in (0, 1):
        held.update(driven=driven, outputs_off=1)
        trace = await driver.run_stimulus(stimulus, "drive_words drive_phases", 16, **held)
        assert find_high_cycles(trace["drive_words"][1:] + trace["drive_phases"][1:]) == []


@cocotb.test
async def test_pump_output_each_slot_kind_gets_its_word(dut):
    samples, bits = read_parameters(dut, "SAMPLES DAC_BITS")
    driver = StimulusDriver(dut, "frame_begin in_pulses in_reserved playing outputs_off")
    stimulus = Stimulus()
    kinds = create_rng().integers(3, size=(20, samples))  # unused, pulse, reserved
    for row in kinds:
        stimulus.append(
            frame_begin=pack_words(row == 0),
            in_pulses=pack_words(row == 1),
            in_reserved=pack_words(row == 2),
        )
    for cycle in range(6, 16):
        stimulus[cycle].update(playing=1)
    held = {"idle_pump_word": 3, "pump_word": 4, "reserved_pump_word": 5}
    trace = await driver.run_stimulus(stimulus, "pump_words dac_marker trigger", 4, **held)

    assert find_high_cycles(trace["trigger"]) == list(range(9, 17))
    for cycle, row in enumerate(kinds, 4):
        words = np.array([3, 4 if trace["trigger"][cycle] else 3, 5])
        assert unpack_words(trace["pump_words"][cycle], bits) == words[row].tolist()
        assert unpack_bits(trace["dac_marker"][cycle]) == (row == 0).tolist()

    trace = await driver.run_stimulus(stimulus, "pump_words", 4, outputs_off=1, **held)
    assert find_high_cycles(trace["pump_words"][1:]) == []


@cocotb.test
async def test_capture_any_pulse_range_stores_contiguously(dut):
    samples, bits, capacity = read_parameters(dut, "SAMPLES WIDTH CAPTURE_WORDS")
    driver = StimulusDriver(dut, "enable capturing pulse_index valid last words read_index")
    pulses = 14
    rng = create_rng()
    # Eight pulses fill the buffer exactly, so one extra word would wrap to index 0.
    for first, count in ((0, 14), (1, 1), (2, 3), (3, 8), (7, 7), (13, 1)):
        held = {"capture_first_pulse": first, "capture_pulses": count}
        await driver.run_stimulus(Stimulus(), extra_cycles=2, **held)
        trips = generate_random_words(rng, bits, (2 * min(capacity // count, 5), pulses))
        stimulus = Stimulus()
        for trip, words in enumerate(trips):
            for cycle, (pulse, pulse_slice, _) in enumerate(
                iterate_beats(pulses, samples), stimulus.cycle_count
            ):
                last = pulse_slice.stop == pulses
                stimulus[cycle].update(
                    capturing=trip % 2 == 0, pulse_index=pulse, valid=1, last=last
                )
                stimulus[cycle + 2].update(words=pack_words(words[pulse_slice], bits))
        await driver.run_stimulus(stimulus, enable=1, **held)

        expected = trips[::2, first : first + count].ravel().tolist()
        stimulus = Stimulus()
        for index in range(len(expected)):
            stimulus.append(read_index=index)
        trace = await driver.run_stimulus(stimulus, "read_word", 3, **held)
        assert unpack_stream(trace["read_word"][3:], bits) == expected


@cocotb.test
async def test_readout_written_trip_reads_back(dut):
    pulses, samples, bits = read_parameters(dut, "PULSES SAMPLES ADC_BITS")
    driver = StimulusDriver(dut, "write pulse_index words signs read_pulse")
    rng = create_rng()
    stimulus = Stimulus()
    words = generate_random_words(rng, bits, pulses)
    signs = rng.integers(2, size=pulses)
    for cycle, (pulse, pulse_slice, _) in enumerate(iterate_beats(pulses, samples)):
        stimulus[cycle].update(words=pack_words(words[pulse_slice], bits))
        stimulus[cycle + 1].update(write=1, pulse_index=pulse, signs=pack_words(signs[pulse_slice]))
    for pulse in range(pulses):
        stimulus.append(read_pulse=pulse)
    trace = await driver.run_stimulus(stimulus, "read_word read_sign", 3)
    assert unpack_stream(trace["read_word"][-pulses:], bits) == words.tolist()
    assert unpack_stream(trace["read_sign"][-pulses:], 1) == signs.tolist()
