"""The example follows docs/protocol.md, so a match with the emulator validates that page."""

import numpy as np
import pytest

from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_emulator.profile import OpticsProfile, Profile
from cimcs_protocol.messages import Anneal, Calibration, Capture, Configure, IdleState, Load, Probe
from cimcs_protocol.schema import to_fields


class ExampleOptics(EmulatedOptics):
    def set_idle_words(self, drive_word, pump_word):
        pass


@pytest.mark.parametrize("seed", range(4))
def test_example_with_random_requests_matches_the_emulator_exactly(create_machine, seed):
    rng = np.random.default_rng(seed)
    pulse_count = 24
    modulator = ["im_pm", "push_pull"][seed % 2]
    example = create_machine(
        pulses=pulse_count, modulator=modulator, erase_trips=2, adc_full_scale=0.8
    )
    profile = Profile(controller=example.spec, optics=OpticsProfile(saturation_photons=50.0))
    example.optics = ExampleOptics(profile)
    words = rng.integers(-128, 128, (pulse_count, pulse_count), np.int8) * ~np.eye(
        pulse_count, dtype=bool
    )
    calibration = Calibration(
        drive_gains=rng.uniform(0.5, 2, pulse_count),
        drive_offset_words=rng.integers(-300, 300, pulse_count, np.int16),
        adc_offset_words=rng.integers(-300, 300, pulse_count, np.int16),
        slot_signs=rng.choice(np.int8([-1, 1]), pulse_count),
        modulator_table=np.sort(rng.integers(0, 8192, 8192, np.int16)),
    )
    anneal = {
        "values": rng.integers(-3, 4, pulse_count, np.int32),
        "reference": rng.random(pulse_count) < 0.5,
        "fields": rng.integers(-900, 900, pulse_count),
        "threshold": 200,
        "gain": 1e-3,
        "signed": seed < 2,
        "pump": np.linspace(0, 1.5, 25),
        "round_trips": 60,
        "flip_limit": 3,
        "repeats": 2,
        "capture": Capture(first_pulse=2, pulses=20, every_trips=7),
    }
    probe = Probe(
        pump_words=np.int16([0, 5000]),
        drive_words=rng.integers(-8192, 8192, pulse_count, np.int16),
        trips_per_pump_word=5,
        drive_start_trip=2,
        drive_stop_trip=6,
        capture=Capture(pulses=pulse_count),
    )
    results = []
    for machine in (example, EmulatorMachine(profile)):
        machine.configure(Configure(calibration=calibration, idle=IdleState(drive_word=9)))
        couplings_id = machine.load(
            Load(pulses=pulse_count, columns=np.arange(pulse_count, dtype=np.int32), words=words)
        )
        annealed = machine.anneal(Anneal(couplings_id=couplings_id, seed=seed, **anneal))
        results.append([to_fields(annealed), to_fields(machine.probe(probe))])
    assert min(annealed.flips.min(), annealed.saturations.min(), annealed.adc_clips.min()) > 0
    np.testing.assert_equal(*results)
