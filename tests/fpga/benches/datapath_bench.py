"""The modules of Eq. 5-6, each against its function in the emulator's controller model."""

import cocotb
import numpy as np
from model_stages import (
    APPLIED,
    apply_flips,
    compute_drive_words,
    create_flags,
    pick_flips,
    read_signs,
)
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

from cimcs_emulator.controller.couplings import CouplingMemory
from cimcs_protocol.messages import Calibration, IdleState, Probe
from cimcs_protocol.program import Settings
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.words import get_coupling_dtype


def upload_table(stimulus, strobe, words, index="host_index", word="host_word"):
    for position, value in enumerate(words):
        stimulus.append(**{strobe: 1, index: position, word: value})


@cocotb.test
async def test_sign_reader_random_words_matches_model(dut):
    pulses, samples, bits = read_parameters(dut, "PULSES SAMPLES ADC_BITS")
    rng = create_rng()
    driver = StimulusDriver(
        dut,
        "host_index host_word write_adc_offsets write_slot_signs write_reference write_values "
        "value_is_zero flipped flip_pulse flip_up pulse_index valid words",
    )
    offsets = generate_random_words(rng, bits, pulses, True).astype(np.int16)
    slot_signs = rng.choice([-1, 1], pulses).astype(np.int8)
    applied, is_zero = rng.random((2, pulses)) < 0.4
    stimulus = Stimulus()
    upload_table(stimulus, "write_adc_offsets", offsets)
    upload_table(stimulus, "write_slot_signs", slot_signs < 0)
    upload_table(stimulus, "write_reference", applied)
    upload_table(stimulus, "write_values", is_zero, word="value_is_zero")
    await driver.run_stimulus(stimulus)

    for _ in range(12):
        stimulus = Stimulus()
        flip = rng.integers(pulses)
        applied[flip] ^= True
        stimulus.append(flipped=1, flip_pulse=flip, flip_up=applied[flip])
        words = np.where(
            rng.random(pulses) < 0.2, offsets, generate_random_words(rng, bits, pulses)
        )
        for cycle, (first, pulse_slice, mask) in enumerate(iterate_beats(pulses, samples), 2):
            stimulus[cycle].update(pulse_index=first, valid=mask)
            stimulus[cycle + 2].update(words=pack_words(words[pulse_slice], bits))
        trace = await driver.run_stimulus(stimulus, "signs pending clipped", extra_cycles=1)
        actual = {
            name: [b for beat in trace[name][5:] for b in unpack_bits(beat)] for name in trace
        }

        signs = np.empty(pulses, np.bool_)
        padding = [0] * (-pulses % samples)
        read_signs(words.astype(np.int16), offsets, slot_signs, signs)
        assert actual["signs"][:pulses] == signs.tolist()
        assert actual["pending"] == ((signs != applied) & ~is_zero).tolist() + padding
        assert actual["clipped"] == (np.abs(words + 0.5) > 2 ** (bits - 1) - 1).tolist() + padding


@cocotb.test
async def test_flip_arbiter_random_flips_matches_model(dut):
    samples, lanes, max_flips = read_parameters(dut, "SAMPLES LANES FLIPS")
    pulses = 45
    rng = create_rng()
    rows = -(-pulses // lanes)
    row_cycles = max(max_flips, lanes // samples)
    driver = StimulusDriver(
        dut, "enable run_pulses flip_limit new_trip pulse_index pending signs start"
    )
    await driver.run_stimulus(Stimulus(), extra_cycles=3)
    applied = np.zeros(pulses, np.bool_)
    next_pulse = 0

    for _ in range(40):
        signs = applied ^ (rng.random(pulses) < rng.choice([0, 0.05, 0.3, 1]))
        limit = int(rng.choice([max_flips, rng.integers(max_flips) + 1]))
        stimulus = Stimulus()
        stimulus.append(new_trip=1)
        for cycle, (first, pulse_slice, _) in enumerate(iterate_beats(pulses, samples), 1):
            stimulus[cycle].update(pulse_index=first)
            stimulus[cycle + 1].update(
                pending=pack_words((signs ^ applied)[pulse_slice]),
                signs=pack_words(signs[pulse_slice]),
            )
        stimulus.append(start=1)
        trace = await driver.run_stimulus(
            stimulus,
            "flip_valid flip_pulse flip_up flipped row row_first row_last",
            extra_cycles=rows * row_cycles + 3,
            enable=1,
            run_pulses=pulses,
            flip_limit=limit,
        )

        flags = create_flags(np.ones(pulses, np.int32), signs)
        selected = np.empty(limit, np.int32)
        flags[APPLIED, :pulses] = applied
        count, next_pulse = pick_flips(flags, next_pulse, selected)
        starts = [stimulus.cycle_count + 1 + row * row_cycles for row in range(rows)]
        assert find_high_cycles(trace["row_first"]) == starts
        assert find_high_cycles(trace["row_last"]) == [start + max_flips - 1 for start in starts]
        assert find_high_cycles(trace["flipped"]) == list(range(starts[0], starts[0] + count))
        names = ("row", "flip_pulse", "flip_up")
        output_flips = [
            [int(trace[n][cycle]) for n in names] for cycle in find_high_cycles(trace["flip_valid"])
        ]
        flipped = np.sort(selected[:count])
        applied[flipped] ^= True
        assert sorted(output_flips) == [[row, j, signs[j]] for row in range(rows) for j in flipped]


@cocotb.test
async def test_eq6_changes_random_flips_matches_model(dut):
    pulses, samples, lanes = read_parameters(dut, "PULSES SAMPLES LANES")
    coupling_bits, value_bits, bits = read_parameters(dut, "COUPLING_BITS VALUE_BITS CHANGE_BITS")
    rng = create_rng()
    steps = 4
    driver = StimulusDriver(
        dut,
        "write_couplings coupling_index host_couplings "
        "flip_valid flip_pulse flip_up flip_value row row_first row_last",
    )
    couplings = generate_random_words(rng, coupling_bits, (pulses, pulses))
    values = generate_random_words(rng, value_bits, pulses).astype(np.int32)
    # The maximum change: the first four flips, upwards, on pulse 9.
    couplings[:steps, 9] = -(2 ** (coupling_bits - 1))
    values[:steps] = -(2 ** (value_bits - 1))
    couplings = couplings.astype(get_coupling_dtype(coupling_bits))
    memory = CouplingMemory.allocate(pulses, couplings.dtype.type)
    memory.store_columns(np.arange(pulses), couplings)
    stimulus = Stimulus()
    entries = couplings.ravel().view(np.uint64)
    upload_table(stimulus, "write_couplings", entries, "coupling_index", "host_couplings")
    await driver.run_stimulus(stimulus, extra_cycles=2)

    for trip in range(20):
        flips = rng.permutation(pulses)[: trip % (steps + 1)] if trip > 1 else np.arange(steps)
        applied = rng.random(pulses) < (0.5 if trip > 1 else trip)
        signs = applied ^ np.isin(np.arange(pulses), flips)
        stimulus = Stimulus()
        for row in range(pulses // lanes):
            for step in range(steps):
                stimulus[row * steps + step].update(
                    row=row, row_first=step == 0, row_last=step == steps - 1
                )
            for cycle, j in enumerate(flips, row * steps):
                stimulus[cycle].update(flip_valid=1, flip_pulse=j, flip_up=signs[j])
                stimulus[cycle + 2].update(flip_value=values[j])
        trace = await driver.run_stimulus(stimulus, "changes", extra_cycles=8 + steps)

        sums = np.zeros(pulses, np.int64)
        apply_flips(memory, values, flips.astype(np.int32), applied, sums)
        for first, pulse_slice, _ in iterate_beats(pulses, samples):
            row, beat = divmod(first // samples, lanes // samples)
            assert unpack_words(trace["changes"][(row + 1) * steps + 6 + beat], bits) == list(
                sums[pulse_slice]
            )


@cocotb.test
async def test_eq6_fields_random_changes_accumulates_sums(dut):
    pulses, samples, lanes = read_parameters(dut, "PULSES SAMPLES LANES")
    change_bits, bits = read_parameters(dut, "CHANGE_BITS SUM_BITS")
    rng = create_rng()
    driver = StimulusDriver(
        dut, "enable run_pulses write_fields field_index host_field start row_last changes"
    )
    sums = generate_random_words(rng, bits - 1, pulses)
    stimulus = Stimulus()
    upload_table(stimulus, "write_fields", sums, "field_index", "host_field")
    await driver.run_stimulus(stimulus)

    for row_cycles in (lanes // samples, lanes // samples + 1, 9):
        changes = generate_random_words(rng, change_bits, pulses)
        stimulus = Stimulus()
        expected_beats = {}
        sums += changes
        stimulus.append(start=1)
        for first, pulse_slice, mask in iterate_beats(pulses, samples):
            row, beat = divmod(first // samples, lanes // samples)
            stimulus[1 + row * row_cycles].update(row_last=1)
            stimulus[8 + row * row_cycles + beat].update(
                changes=pack_words(changes[pulse_slice], change_bits)
            )
            expected_beats[9 + row * row_cycles + beat] = first, mask, sums[pulse_slice].tolist()
        trace = await driver.run_stimulus(
            stimulus, "pulse_index valid last fields", 4, enable=1, run_pulses=pulses
        )
        assert find_high_cycles(trace["valid"]) == list(expected_beats)
        assert find_high_cycles(trace["last"]) == [max(expected_beats)]
        for cycle, (first, mask, fields) in expected_beats.items():
            assert (trace["pulse_index"][cycle], trace["valid"][cycle]) == (first, mask)
            assert unpack_words(trace["fields"][cycle], bits)[: len(fields)] == fields


@cocotb.test
async def test_eq5_drive_every_shift_matches_model(dut):
    pulses, samples, push_pull = read_parameters(dut, "PULSES SAMPLES PUSH_PULL")
    sum_bits, gain_bits, dac_bits = read_parameters(dut, "SUM_BITS GAIN_BITS DAC_BITS")
    rng = create_rng()
    spec = ControllerSpec(pulses=pulses, dac_bits=dac_bits)
    driver = StimulusDriver(
        dut,
        "open_loop signed_source thresholds gain_shift host_index host_gain host_word write_gains "
        "write_drive_offsets write_modulator_table field_pulse field_valid fields",
    )
    zero_probe = Probe(pump_words=np.zeros(1, np.int16), drive_words=np.zeros(pulses, np.int16))
    program = Settings(spec, Calibration(), IdleState()).build_probe_program(zero_probe)
    program = program._replace(
        gains=generate_random_words(rng, gain_bits, pulses).astype(np.int32),
        drive_offsets=generate_random_words(rng, dac_bits, pulses, True).astype(np.int16),
        modulator_table=rng.permutation(spec.dac_max + 1).astype(np.int16),
        push_pull=bool(push_pull),
    )
    stimulus = Stimulus()
    upload_table(stimulus, "write_gains", program.gains, word="host_gain")
    upload_table(stimulus, "write_drive_offsets", program.drive_offsets)
    upload_table(stimulus, "write_modulator_table", program.modulator_table)
    await driver.run_stimulus(stimulus)

    for shift in range(sum_bits + gain_bits):
        bits = int(np.clip(shift + rng.integers(-gain_bits, dac_bits) + 4, 3, sum_bits))
        sums = generate_random_words(rng, bits, pulses, True)
        stimulus = Stimulus()
        signed = bool(rng.integers(2))
        threshold = int(generate_random_words(rng, bits, 1, True)[0])
        for first, pulse_slice, mask in iterate_beats(pulses, samples):
            stimulus.append(
                field_pulse=first, field_valid=mask, fields=pack_words(sums[pulse_slice], sum_bits)
            )
        trace = await driver.run_stimulus(
            stimulus,
            "words saturated",
            14,
            signed_source=signed,
            thresholds=pack_words([threshold] * samples, sum_bits),
            gain_shift=shift,
        )

        words = np.empty(pulses, np.int16)
        run = program._replace(signed=signed, threshold=threshold, gain_shift=shift)
        saturations = compute_drive_words(run, sums, words)
        actual = [word for beat in trace["words"][14:] for word in unpack_words(beat, dac_bits)]
        assert actual[:pulses] == words.tolist(), f"shift {shift}"
        assert sum(sum(unpack_bits(beat)) for beat in trace["saturated"]) == saturations
