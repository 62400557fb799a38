"""Measure a machine's detector gain and noise, with uncoupled and unpumped pulses."""

import math
from typing import NamedTuple

import numpy as np

from cimcs_protocol.interfaces import Machine
from cimcs_protocol.messages import Anneal, Description
from cimcs_protocol.words import derive_seed, get_max_signed_value

_SAMPLE_COUNT = 2048
_MAX_REPEAT_COUNT = 24
_SETTLING_LIFETIMES = 6.0
_MAX_DRIVE = 0.464  # of Eq. 18; it gives an amplitude of 0.4
_SEED_STREAM = 1 << 62  # distinct from every run index


class MachineResponse(NamedTuple):
    """The defaults describe a perfect machine with no noise."""

    detector_gain: float = 1.0  # measured amplitude per amplitude in the cavity
    noise: float = 0.0  # the standard deviation of one measurement, as an amplitude in the cavity


def measure_response(
    machine: Machine, description: Description, couplings_id: int, pulse_count: int, seed: int
) -> MachineResponse:
    """Drive each pulse up and then down. Its amplitude c settles where c + c³ equals the drive."""
    spec = description.controller
    max_drive = min(_MAX_DRIVE, min(spec.drive_limit, 0.6) * spec.drive_full_scale)
    drive = max(max_drive, spec.drive_full_scale / spec.dac_max)
    amplitude = 2 / math.sqrt(3) * math.sinh(math.asinh(1.5 * math.sqrt(3) * drive) / 3)
    field_word = get_max_signed_value(spec.sum_bits) // 2**12 + 1
    settling_trips = math.ceil(_SETTLING_LIFETIMES / description.round_trip_lifetimes)
    directions = 1 - 2 * (np.arange(pulse_count) % 2)  # The mean is 0, for an AC-coupled detector.
    adc_words = [
        machine.anneal(
            Anneal(
                couplings_id=couplings_id,
                values=np.zeros(pulse_count, np.int32),
                reference=np.zeros(pulse_count, np.bool_),
                fields=sign * field_word * directions,
                threshold=0,
                gain=drive / field_word,
                signed=False,
                pump=np.zeros(1),
                round_trips=settling_trips + description.loop_delay_trips - 1,
                repeats=min(max(_SAMPLE_COUNT // (2 * pulse_count), 2), _MAX_REPEAT_COUNT),
                seed=derive_seed(seed, _SEED_STREAM, index),
            )
        ).adc_words
        for index, sign in enumerate((1, -1))
    ]
    lsb_value = spec.adc_full_scale / spec.adc_max
    up_words, down_words = np.mean(adc_words, axis=1)
    measured_amplitude = float(np.abs(up_words - down_words).mean()) / 2 * lsb_value
    # Rounded to its accuracy, so that a perfect detector gives exactly 1.
    detector_gain = max(round(measured_amplitude / amplitude, 2), 0.01)
    noise_words = math.sqrt(np.var(adc_words, axis=1, ddof=1).mean())
    return MachineResponse(detector_gain, noise_words * lsb_value / detector_gain)
