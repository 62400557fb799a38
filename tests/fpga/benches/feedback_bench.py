"""The arithmetic of the feedback laws, against the manual's formulas, over each word's range."""

import cocotb
import numpy as np
from signals import (
    Stimulus,
    StimulusDriver,
    create_rng,
    generate_random_words,
    read_parameters,
    unpack_words,
)

from cimcs_fpga.latencies import LATENCIES

CYCLES = {latency.name: latency.cycles for latency in LATENCIES}
SAMPLE_COUNT = 40


def round_shift(values, shift):
    return (values + (1 << shift >> 1)) >> shift


def generate_unsigned_words(rng, bits, count=SAMPLE_COUNT):
    return np.abs(generate_random_words(rng, bits + 1, count, True))


async def run_samples(driver, samples, outputs, latency_cycles, **settings):
    """Apply one entry of each array of `samples` per cycle, after `settings` have propagated."""
    await driver.run_stimulus(Stimulus(), extra_cycles=2, **settings)
    stimulus = Stimulus()
    for words in zip(*samples.values(), strict=True):
        stimulus.append(**dict(zip(samples, words, strict=True)))
    return await driver.run_stimulus(stimulus, outputs, latency_cycles, **settings)


@cocotb.test
async def test_self_term_every_shift_matches_formula(dut):
    (dac_bits,) = read_parameters(dut, "DAC_BITS")
    rng = create_rng()
    names = ("amplitude", "previous_amplitude", "current_gain", "previous_gain")
    driver = StimulusDriver(dut, " ".join(names) + " played_level")
    latency_cycles = CYCLES["SelfTermLatency"]
    for shift in range(18):
        samples = {name: generate_random_words(rng, 16, SAMPLE_COUNT, True) for name in names}
        samples["played_level"] = generate_random_words(rng, dac_bits + 1, SAMPLE_COUNT)
        x, previous_x, gain, previous_gain, played_level = samples.values()
        limit = int(rng.choice([0, 32768, abs(x[0]), abs(x[1])]))
        trace = await run_samples(
            driver, samples, "self_level", latency_cycles, self_shift=shift, integrator_limit=limit
        )

        total = round_shift(gain * x - previous_gain * previous_x, shift)
        total += played_level * (np.abs(x) < limit)
        actual = [unpack_words(w, dac_bits + 1)[0] for w in trace["self_level"][latency_cycles:]]
        assert actual == total.clip(-(2**dac_bits), 2**dac_bits - 1).tolist(), f"shift {shift}"


@cocotb.test
async def test_error_update_every_shift_matches_formula(dut):
    rng = create_rng()
    driver = StimulusDriver(dut, "update amplitude error")
    latency_cycles = CYCLES["ErrorUpdateLatency"]
    for shift in range(21):
        rate, gain_word = rng.integers(2049), rng.choice([32768, rng.integers(32768)])
        target_word = generate_unsigned_words(rng, 16, 1)[0]
        minimum, maximum = rng.integers(512, 1 << 20), rng.integers(1 << 20, 1 << 24)
        samples = {
            "update": rng.random(SAMPLE_COUNT) < 0.8,
            "amplitude": generate_random_words(rng, 16, SAMPLE_COUNT, True),
            "error": generate_unsigned_words(rng, 24).clip(minimum, maximum),
        }
        trace = await run_samples(
            driver, samples, "weight error", latency_cycles, error_rate=rate, error_shift=shift,
            error_min=minimum, error_max=maximum, gain_word=gain_word, target_word=target_word,
        )  # fmt: skip

        update, x, error = samples.values()
        ratio = round_shift(round_shift(x * x, 15) * target_word, 12).clip(max=32767)
        step = round_shift((error >> 9) * (rate - ratio), shift)
        errors = [int(word) for word in trace["error"][latency_cycles:]]
        assert errors == (error + step * update).clip(minimum, maximum).tolist(), f"shift {shift}"
        weights = [int(word) for word in trace["weight"][CYCLES["SelfTermLatency"] :][: x.size]]
        assert weights == round_shift((error >> 9) * gain_word, 15).tolist()
