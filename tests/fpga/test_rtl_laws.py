"""Each feedback law on the Verilated RTL, under the host's calibration, limits and supervision."""

from itertools import count

import numpy as np
import pytest

import cimcs
from cimcs.lab.calibration import calibrate
from cimcs.machines import load_profile_tables, open_built_in_machine
from cimcs.synthetic import random_instance
from cimcs_emulator.optics.cavity import EmulatedOptics
from cimcs_protocol.limits import LimitedMachine
from cimcs_protocol.messages import Configure
from cimcs_protocol.spec import FEEDBACK_LAWS

pytestmark = pytest.mark.parametrize("law", FEEDBACK_LAWS)

PULSES = 256  # The other tests' size, so they share one build.
PROBLEM = random_instance(24, 0.75, 0.15, seed=5)


def reconstruct_with_law(machine, law):
    options = {"method": "paper", "eta": 0.05, "feedback": law, "machine": machine}
    return cimcs.reconstruct(PROBLEM.A, PROBLEM.y, **options)


@pytest.fixture(scope="module")
def lab_profile():
    profile = load_profile_tables("lab")
    profile["controller"].update(pulses=PULSES)
    profile["optics"].update(round_trip_lifetimes=0.4, loop_delay_trips=1)
    return profile


@pytest.fixture(scope="module")
def lab_calibration(lab_profile):
    with open_built_in_machine("emulator", profile=lab_profile) as machine:
        return calibrate(machine, precision=0.01).calibration


def test_reconstruct_calibrated_and_monitored_equals_emulator(lab_profile, lab_calibration, law):
    results = []
    for kind in ("rtl", "emulator"):
        with open_built_in_machine(kind, profile=lab_profile) as machine:
            assert machine.describe().feedback_laws == FEEDBACK_LAWS
            machine.configure(Configure(calibration=lab_calibration))
            results.append(reconstruct_with_law(machine, law))
    rtl, emulator = results
    assert (rtl.history, rtl.discarded_runs) == (emulator.history, emulator.discarded_runs)
    np.testing.assert_array_equal(rtl.x, emulator.x)
    assert PROBLEM.rmse(rtl.x) < 0.02


def test_drive_limit_bounds_every_word_at_the_dac(monkeypatch, law):
    step = EmulatedOptics.step
    magnitudes = []

    def record_step(optics, drive_words, pump_word):
        magnitudes.append(np.where(drive_words < 0, ~drive_words, drive_words).max())
        return step(optics, drive_words, pump_word)

    monkeypatch.setattr(EmulatedOptics, "step", record_step)
    with open_built_in_machine("rtl", pulses=PULSES) as machine:
        reconstruct_with_law(LimitedMachine(machine, drive_limit=0.125), law)
        assert max(magnitudes) == machine.spec.dac_max // 8


def test_interlock_opened_in_anneal_stops_it_within_one_trip(tmp_path, monkeypatch, law):
    switch_file = tmp_path / "interlock"
    switch_file.touch()
    step = EmulatedOptics.step
    trip_numbers = count(1)

    def open_interlock_in_step(optics, drive_words, pump_word):
        if next(trip_numbers) == 30:
            switch_file.unlink()
        return step(optics, drive_words, pump_word)

    monkeypatch.setattr(EmulatedOptics, "step", open_interlock_in_step)
    with open_built_in_machine("rtl", pulses=PULSES, interlock_file=switch_file) as machine:
        cimcs.acknowledge_interlock(machine)
        with pytest.raises(cimcs.InterlockError, match="is open"):
            reconstruct_with_law(machine, law)
    assert next(trip_numbers) == 31
