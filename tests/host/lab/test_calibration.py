import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal

import cimcs
from cimcs.lab.calibration import calibrate
from cimcs.lab.response import compute_steady_amplitude
from cimcs.machines import open_built_in_machine, open_machine
from cimcs.synthetic import random_instance
from cimcs_emulator.machine import EmulatorMachine
from cimcs_protocol.errors import InputError, MachineError
from cimcs_protocol.messages import Probe
from cimcs_protocol.schema import to_fields
from lab.machines import build_profile, compute_calibration_errors, generate_lab_profile

PAPER_OPTIONS = {"method": "paper", "eta": 0.01, "eta_start": 0.6}


class OpaqueMachine:
    """Exposes only the `Machine` methods, and removes the optics table from the description."""

    def __init__(self, machine, **nominal):
        for name in ("status", "configure", "load", "anneal", "probe", "abort"):
            setattr(self, name, getattr(machine, name))
        description = machine.describe()
        controller = replace(description.controller, **nominal)
        self.describe = lambda: replace(description, controller=controller, optics={})


def test_steady_amplitude_on_grid_solves_cubic():
    drive, pump = np.meshgrid([-4, -0.5, -0.1, 0.1, 1], [0, 0.5, 1, 1.5, 3])
    c = compute_steady_amplitude(drive, pump)
    assert_allclose((1 - pump + c**2) * c, drive, atol=1e-6)
    assert (c * drive > 0).all()


@pytest.mark.parametrize(
    ("seed", "controller", "optics"),
    [
        (101, {}, {}),
        (102, {}, {"inversion_probability": 0.3}),
        (103, {}, {"lock_lifetime_trips": 2000, "relock_s": 1e-3}),
        (104, {"capture_words": 1024}, {"loop_delay_trips": 21}),
        (105, {"drive_limit": 0.5, "pump_limit": 0.8}, {"threshold_pump": 1.0}),
        (106, {"modulator": "push_pull"}, {"extinction_db": None, "round_trip_lifetimes": 0.5}),
        (107, {"capture_words": 1, "pump_table_words": 2}, {"detector_noise": 0.01}),
    ],
)
def test_calibrate_on_random_lab_matches_ground_truth(seed, controller, optics):
    machine = EmulatorMachine(profile := generate_lab_profile(96, seed, controller, **optics))
    report = calibrate(OpaqueMachine(machine))
    errors = compute_calibration_errors(profile, machine, report.calibration)
    assert errors.timing_is_exact
    assert errors.threshold < 0.01
    assert max(errors.gains, errors.drive_offsets, errors.adc_offsets) < 0.05
    assert report.inverted_fraction == pytest.approx(profile.optics.inversion_probability, abs=0.06)
    assert machine.status().calibrated
    assert machine.describe().loop_delay_trips == profile.optics.loop_delay_trips


@pytest.mark.parametrize("depth_rad", [1.4, 2.5])
def test_modulator_table_on_nonlinear_modulator_linearises_drive(depth_rad):
    machine = EmulatorMachine(build_profile("default", 64, modulator_depth_rad=depth_rad))
    table = calibrate(machine).calibration.modulator_table
    levels = np.linspace(0, table.size - 1, 64).astype(int)
    zero_pump = np.zeros(1, np.int16)
    probe = Probe(pump_words=zero_pump, drive_words=table[levels], trips_per_pump_word=150)
    c = machine.probe(probe).adc_words * 2 / machine.spec.adc_max
    assert_allclose(c + c**3, levels / levels[-1], atol=0.01)


@pytest.mark.parametrize("full_drive", [0.3, 3.0])
def test_calibrate_with_wrong_nominal_drive_measures_true_drive(full_drive):
    noise = {"saturation_photons": 1000, "detector_noise": 0.03}
    profile = build_profile("default", 64, {"drive_full_scale": full_drive}, **noise)
    report = calibrate(
        OpaqueMachine(EmulatorMachine(profile), drive_full_scale=1.0), precision=0.03
    )
    assert report.response.curve.max() == pytest.approx(full_drive, rel=0.06)


def test_calibrate_twice_on_supervised_ideal_machine_returns_identity():
    with open_machine(pulses=40) as machine:
        for _ in range(2):
            report = calibrate(machine)
    calibration = report.calibration
    assert repr(report).splitlines()[1].split() == ["drive", "delay", "0", "slots"]
    assert_allclose(calibration.drive_gains, np.ones(48), atol=1e-3)
    assert_allclose([calibration.drive_offset_words, calibration.adc_offset_words], 0, atol=2)
    assert_allclose(calibration.modulator_table, np.arange(8192), atol=8)
    assert calibration.pump_threshold_word == pytest.approx(8191 / 2, rel=1e-3)
    assert calibration.slot_signs.sum() == 0


def test_algorithm_1_on_calibrated_lab_matches_ideal_rmse():
    machine = EmulatorMachine(generate_lab_profile(1008, 110, inversion_probability=0.3))
    problems = [random_instance(1000, 0.6, 0.15, seed=seed) for seed in range(110, 116)]

    def measure_mean_rmse(**machine_options):
        return np.mean(
            [
                p.rmse(cimcs.reconstruct(p.A, p.y, **PAPER_OPTIONS, **machine_options).x)
                for p in problems
            ]
        )

    with pytest.raises(MachineError, match="cimcs calibrate"):
        measure_mean_rmse(machine=machine)
    calibrate(machine)
    assert measure_mean_rmse(machine=machine) < 1.5 * measure_mean_rmse(profile="ideal")


def test_calibrate_and_solve_on_rtl_equal_emulator():
    optics = {"lock_lifetime_trips": 1000, "round_trip_lifetimes": 0.4, "loop_delay_trips": 2}
    profile = to_fields(generate_lab_profile(256, 120, **optics))
    problem = random_instance(200, 0.6, 0.1, seed=120)
    outcomes = []
    for kind in ("emulator", "rtl"):
        with open_built_in_machine(kind, profile=profile) as machine:
            report = calibrate(machine, precision=0.01)
            result = cimcs.reconstruct(problem.A, problem.y, machine=machine, **PAPER_OPTIONS)
        outcomes.append((report, result))
    (model_report, model_result), (rtl_report, rtl_result) = outcomes
    for name, value in to_fields(model_report.calibration).items():
        if name != "measured_at":
            assert_array_equal(getattr(rtl_report.calibration, name), value)
    assert rtl_report.lost_locks == model_report.lost_locks > 0
    assert rtl_result.history == model_result.history
    assert rtl_result.discarded_runs == model_result.discarded_runs
    assert problem.rmse(rtl_result.x) < 0.01


@pytest.mark.parametrize(
    ("controller", "optics", "diagnosis"),
    [
        ({"drive_limit": 0.0}, {"extinction_db": None}, "no pulse responds"),
        ({}, {"drive_lead_slots": 20}, "20 slots early"),
        ({"pump_limit": 0.45, "reserved_slots": 0}, {}, "no pulse oscillates"),
        ({"pump_limit": 0.45}, {"relock_s": 1e-3}, "reserved slots"),
        ({}, {"detector_gain": 64}, "clip the ADC"),
        ({}, {"gain_spread": 0.999}, "does not reach pulse"),
    ],
)
def test_calibrate_on_faulty_machine_raises_diagnosis(controller, optics, diagnosis):
    machine = EmulatorMachine(build_profile("lab", 64, controller, **optics))
    with pytest.raises(MachineError, match=diagnosis):
        calibrate(machine, precision=0.01)
    assert not machine.status().calibrated


def test_calibrate_when_interrupted_restores_previous_calibration(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with open_machine(profile="lab", pulses=32) as machine:
        expected = to_fields(cimcs.read_calibration(machine))
        monkeypatch.setattr("cimcs.lab.calibration._measure_readings", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            calibrate(machine)
        assert machine.status().calibrated
        np.testing.assert_equal(to_fields(cimcs.read_calibration(machine)), expected)


def test_calibrate_with_invalid_arguments_raises_input_error():
    with pytest.raises(InputError, match="at least 32 pulses"):
        calibrate(EmulatorMachine(build_profile("lab", 31)))
    with pytest.raises(InputError, match="precision"):
        calibrate(EmulatorMachine(build_profile("lab", 32)), precision=0)
