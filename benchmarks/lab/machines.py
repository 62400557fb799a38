"""Imperfect emulators and their ground truth, for the calibration benchmarks and tests."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from cimcs.machines import load_profile_tables
from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.profile import Profile
from cimcs_protocol.messages import Calibration, Configure, Probe
from cimcs_protocol.schema import from_fields


def build_profile(name, pulses, controller=None, **optics):
    """Return the shipped profile `name` with `controller` and `optics` values overridden."""
    tables = load_profile_tables(name)
    tables["controller"].update(controller or {})
    tables["optics"].update(optics)
    return from_fields(tables, Profile).with_pulses(pulses)


def generate_lab_profile(pulses, seed, controller=None, **optics):
    """Return the `lab` profile with slot errors, delays, polarity and threshold from `seed`."""
    rng = np.random.default_rng(seed)
    random_optics = {
        "seed": seed,
        "loop_delay_trips": int(rng.integers(1, 7)),
        "drive_lead_slots": int(rng.integers(0, 16)),
        "polarity": int(rng.choice([-1, 1])),
        "threshold_pump": rng.uniform(0.8, 1.3),
    }
    return build_profile("lab", pulses, controller, **random_optics | optics)


class CalibrationErrors(NamedTuple):
    """The last three are maxima over the slots, as fractions of the range over the slots."""

    timing_is_exact: bool  # both delays and the polarity
    threshold: float
    gains: float
    drive_offsets: float
    adc_offsets: float


def compute_calibration_errors(profile, machine, calibration):
    """Compare `calibration` with the emulator's current internal state, including drift."""
    spec = profile.controller
    optics = profile.optics
    gains, offsets = machine.optics.slot_errors.compute_gains_and_offsets(
        machine.optics.run_count, spec.pulses
    )
    threshold_word = optics.threshold_pump * spec.dac_max / spec.pump_full_scale
    estimated_gains = 1 / calibration.drive_gains
    drive_per_word = spec.drive_full_scale / spec.dac_max
    estimated_offsets = -calibration.drive_offset_words * estimated_gains * drive_per_word
    timing = ("loop_delay_trips", "polarity")
    return CalibrationErrors(
        calibration.drive_delay_slots == optics.drive_lead_slots
        and all(getattr(calibration, name) == getattr(optics, name) for name in timing),
        abs(calibration.pump_threshold_word / threshold_word - 1),
        _compute_max_relative_error(estimated_gains, gains / gains.mean()),
        _compute_max_relative_error(estimated_offsets, offsets),
        _compute_max_relative_error(
            calibration.adc_offset_words, _measure_dark_words(profile, threshold_word)
        ),
    )


def _compute_max_relative_error(estimated, expected):
    return float(np.abs(estimated - expected).max() / np.ptp(expected))


def _measure_dark_words(profile, threshold_word):
    """Return the ADC words of a copy of the machine with no noise and no stray light."""
    noiseless = {"saturation_photons": 1e30, "detector_noise": 0.0, "lock_lifetime_trips": None}
    dark = {"extinction_db": None, "offset_spread": 0.0, "offset_drift": 0.0}
    reference_machine = EmulatorMachine(
        replace(profile, optics=replace(profile.optics, **noiseless, **dark))
    )
    reference_machine.configure(
        Configure(calibration=Calibration(pump_threshold_word=threshold_word))
    )
    zeros = np.zeros(profile.controller.pulses, np.int16)
    probe = Probe(pump_words=zeros[:1], drive_words=zeros, trips_per_pump_word=200)
    return reference_machine.probe(probe).adc_words.astype(float)
