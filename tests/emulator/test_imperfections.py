"""Each optical imperfection in isolation, measured at the ADC and compared with its definition."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from scipy.signal import lfilter

from cimcs_emulator.machine import EmulatorMachine
from cimcs_protocol.errors import LockLostError
from cimcs_protocol.messages import Probe

RAMP = np.linspace(-1, 1, 64)


@pytest.mark.parametrize("modulator", ["im_pm", "push_pull"])
def test_modulator_without_imperfections_is_linear(make_ring, modulator):
    assert_allclose(make_ring(64, {"modulator": modulator}).measure_drive(RAMP), RAMP, atol=2e-4)


@pytest.mark.parametrize("modulator", ["im_pm", "push_pull"])
@pytest.mark.parametrize(("depth", "peak"), [(1.0, np.sin(1.0)), (2.0, 1.0)])
def test_modulator_with_depth_is_sinusoidal(make_ring, modulator, depth, peak):
    ring = make_ring(64, {"modulator": modulator}, modulator_depth_rad=depth)
    assert_allclose(ring.measure_drive(RAMP), np.sin(depth * RAMP) / peak, atol=2e-4)


def test_modulator_with_finite_extinction_leaks_at_word_zero(make_ring):
    drives = np.array([0.0, -0.0, 1.0])
    assert_allclose(make_ring(3, extinction_db=20).measure_drive(drives), [0.1, -0.1, 1], atol=2e-4)
    push_pull = make_ring(3, {"modulator": "push_pull"}, extinction_db=20)
    assert_allclose(push_pull.measure_drive(drives), [0.1, 0.1, 1], atol=2e-4)


def test_slot_errors_with_spread_fill_their_ranges_and_follow_profile_seed(make_ring):
    def measure_slot_errors(pulses, controller=None, seed=1):
        ring = make_ring(pulses, controller, seed=seed, gain_spread=0.2, offset_spread=0.1)
        up, down = ring.measure_drive(0.5), ring.measure_drive(-0.5, seed=9)
        return np.array([up - down, (up + down) / 2])

    errors = measure_slot_errors(1000)
    assert_allclose([errors.min(1), errors.max(1)], [[0.8, -0.1], [1.2, 0.1]], atol=3e-3)
    assert abs(np.corrcoef(errors)[0, 1]) < 0.1
    assert_array_equal(measure_slot_errors(50, {"first_slot": 7}), errors[:, 7:57])
    assert abs(np.corrcoef(measure_slot_errors(1000, seed=2)[0], errors[0])[0, 1]) < 0.1


@pytest.mark.parametrize(("key", "drift_amplitude"), [("gain_drift", 0.05), ("offset_drift", 0.1)])
def test_drift_over_runs_is_sinusoidal_with_a_phase_per_slot(make_ring, key, drift_amplitude):
    ring = make_ring(drift_period_runs=4, **{key: 0.1})
    drift = np.array([ring.measure_drive(0.5) - 0.5 for _ in range(5)])
    assert_allclose(np.hypot(drift[0], drift[1]), drift_amplitude, atol=3e-4)
    assert_allclose(drift[2], -drift[0], atol=3e-4)
    assert_allclose(drift[4], drift[0], atol=3e-4)
    assert drift[0].std() > drift_amplitude / 2


def test_injection_with_phase_error_rotates_drive_into_quadrature(make_ring):
    ring = make_ring(1, phase_error_rad=0.6)
    ring.measure_drive(0.01)
    expected = 0.01 * np.array([np.cos(0.6), np.sin(0.6)])
    assert_allclose(ring.optics.state.amplitudes[:, 0], expected, rtol=2e-3)


def test_injection_with_phase_jitter_draws_one_phase_per_run(make_ring):
    ring = make_ring(2, phase_jitter_rad=0.3)
    angles = []
    for seed in range(400):
        ring.begin_run(seed).run_trips(2, 0.1)
        angles.append(np.arctan2(*ring.optics.state.amplitudes[::-1, :2]))
    assert_array_equal(*np.transpose(angles))
    assert np.std(angles) == pytest.approx(0.3, rel=0.12)


@pytest.mark.parametrize(("polarity", "expected"), [(1, 0.3), (-1, 0.7)])
def test_injection_with_inversion_probability_inverts_whole_runs(make_ring, polarity, expected):
    ring = make_ring(8, polarity=polarity, inversion_probability=0.3)
    inverted = np.array([ring.begin_run(seed).run_trips(1, 0.5)[0] < 0 for seed in range(1000)])
    assert (inverted == inverted[:, :1]).all()
    assert inverted.mean() == pytest.approx(expected, abs=0.05)


def test_erasure_with_residue_keeps_a_fraction_of_last_run(make_ring):
    ring = make_ring(erasure_residue=0.1)
    last = ring.begin_run(pulses=40).run_trips(100, RAMP[:40])[-1]
    first = ring.begin_run().run_trips(1, pump=1)[
        0
    ]  # At threshold, weak light neither grows nor decays.
    assert_allclose(first, np.pad(0.1 * last, (0, 24)), atol=1e-4)


@pytest.mark.parametrize(
    ("delay", "expected"), [(0, [3, 4, 9, 9]), (2, [1, 2, 3, 4]), (3, [9, 1, 2, 3])]
)
def test_drive_with_lead_slots_is_misaligned_until_delayed(make_ring, delay, expected):
    ring = make_ring(4, drive_lead_slots=2)
    measured_drive = ring.measure_drive(
        np.arange(1, 5) / 10, drive_delay_slots=delay, idle_word=29490
    )
    assert_allclose(measured_drive, np.array(expected) / 10, atol=2e-4)


def test_threshold_pump_above_one_scales_the_pump(make_ring):
    ring = make_ring(1, threshold_pump=1.25).begin_run()
    ring.run_trips(10, drive=0.5)
    assert ring.run_trips(300, pump=1.875)[-1, 0] == pytest.approx(np.sqrt(0.5), abs=1e-3)


def test_detector_with_loss_attenuates_signal_and_adds_vacuum_noise(make_ring):
    reference_signal = make_ring().begin_run().run_trips(50, RAMP)
    assert_allclose(
        make_ring(detector_efficiency=0.25).begin_run().run_trips(50, RAMP),
        reference_signal / 2,
        atol=1e-4,
    )
    ring = make_ring(8192, saturation_photons=1e4, detector_efficiency=0.25).begin_run()
    # Vacuum stays vacuum: the record's variance is that of a lossless detector, at R = 0.19.
    assert ring.run_trips(60)[-1].var() == pytest.approx(0.81 / 0.19 / 0.95 / 4e4, rel=0.06)


def test_detector_across_trips_has_independent_noise_and_fixed_offsets(make_ring):
    rows = (
        make_ring(500, detector_noise=0.05, detector_offset_spread=0.2).begin_run().run_trips(400)
    )
    offsets = rows.mean(axis=0)
    assert (rows - offsets).std() == pytest.approx(0.05, rel=0.01)
    assert np.diff(rows, axis=0).std() == pytest.approx(0.05 * np.sqrt(2), rel=0.01)
    assert_allclose([offsets.min(), offsets.max()], [-0.2, 0.2], atol=0.01)


def test_adc_with_high_gain_clips(make_ring):
    reference_signal = make_ring().begin_run().run_trips(50, RAMP)
    clipped = make_ring(detector_gain=5).begin_run().run_trips(50, RAMP)
    assert_allclose(clipped, np.clip(5 * reference_signal, -2, 2), atol=3e-4)
    assert np.mean(np.abs(clipped[-1]) >= 2) > 0.3


def test_ac_coupling_over_all_slots_matches_high_pass_filter(make_ring):
    layout = {"slots": 120, "first_slot": 6, "reserved_slots": 10}
    drives = np.where(np.arange(50) % 7, -0.5, 0.5)
    measured = (
        make_ring(64, layout, ac_coupling_slots=200).begin_run(pulses=50).run_trips(30, drives)
    )
    ring = np.zeros((130, 120))  # 100 idle trips, then the run
    ring[:, 70:80] = np.sqrt(0.5)
    ring[100:, 6:56] = make_ring().begin_run(pulses=50).run_trips(30, drives)
    filtered = signal.lfilter([1, -1], [1, 1 / 200 - 1], ring.ravel()).reshape(ring.shape)
    assert_allclose(measured, filtered[100:, 6:56], atol=2e-4)


def _make_probe(seed, trips=100):
    words = np.zeros(1, np.int16)
    return Probe(pump_words=words, drive_words=words + 999, trips_per_pump_word=trips, seed=seed)


def _wait_for_relock(optics):
    while not optics.locked:
        time.sleep(1e-3)


def test_lock_loss_in_compiled_loop_matches_stepped_optics_and_configured_rate(make_ring):
    ring = make_ring(1, lock_lifetime_trips=200, relock_s=1e-3, erasure_residue=0.5, gain_drift=0.5)
    machine = EmulatorMachine(ring.profile)
    loss_count = 0
    for seed in range(200):
        ring.begin_run(seed)
        for _ in range(100):
            stepped_words = ring.optics.step(np.array([999], np.int16), 0)
            if lost := not ring.optics.locked:
                break
        if lost:
            with pytest.raises(LockLostError):
                machine.probe(_make_probe(seed))
            loss_count += 1
            _wait_for_relock(ring.optics)
            _wait_for_relock(machine.optics)
        else:
            assert machine.probe(_make_probe(seed)).adc_words == stepped_words
    assert loss_count / 200 == pytest.approx(1 - np.exp(-0.5), abs=0.1)


def test_lock_loss_until_relock_sets_status_flag_and_fails_runs(make_ring):
    machine = EmulatorMachine(make_ring(1, lock_lifetime_trips=1000, relock_s=3600).profile)
    assert machine.status().flags == ()
    for trips in (100_000, 1):
        with pytest.raises(LockLostError):
            machine.probe(_make_probe(0, trips))
        assert (machine.status().state, machine.status().flags) == ("fault", ("lock_lost",))


@pytest.mark.parametrize(
    ("reserved_slots", "pump", "stays_locked"), [(4, 1.1, True), (4, 0.9, False), (0, 0.0, True)]
)
def test_locks_with_reserved_slots_need_pump_above_threshold(
    make_ring, reserved_slots, pump, stays_locked
):
    ring = make_ring(8, {"reserved_slots": reserved_slots}).begin_run(reserved_pump=pump)
    ring.run_trips(1)
    assert ring.optics.locked == stays_locked


@pytest.mark.parametrize("modulator", ["push_pull", "im_pm"])
@pytest.mark.parametrize(
    ("optics", "numerator", "decay"),
    [
        ({"dac_ac_coupling_slots": 20}, [1, -1], 0.95),
        ({"dac_bandwidth": 0.2}, [1 - np.exp(-0.4 * np.pi)], np.exp(-0.4 * np.pi)),
    ],
)
def test_dac_filter_equals_a_first_order_filter_over_every_slot(
    make_ring, modulator, optics, numerator, decay
):
    drive = np.random.default_rng(0).uniform(-0.3, 0.6, 50)
    ring = make_ring(50, {"slots": 60, "modulator": modulator}, **optics)
    phases = np.sign(drive) if modulator == "im_pm" else 1
    voltages = np.tile(np.pad(drive * phases, (0, 10)), 20)
    expected = lfilter(numerator, [1, -decay], voltages)[-60:-10] * phases
    assert_allclose(ring.measure_drive(drive), expected, atol=3e-4)


def test_detector_bandwidth_equals_a_first_order_filter_over_every_slot(make_ring):
    drive = np.random.default_rng(0).uniform(-0.5, 0.5, 50)
    unfiltered, filtered = (
        make_ring(50, {"slots": 52}, **optics).begin_run().run_trips(5, drive)
        for optics in ({}, {"detector_bandwidth": 0.1})
    )
    decay = np.exp(-0.2 * np.pi)
    expected = lfilter([1 - decay], [1, -decay], np.pad(unfiltered, ((0, 0), (0, 2))).ravel())
    assert_allclose(filtered, expected.reshape(5, 52)[:, :50], atol=1e-4)
