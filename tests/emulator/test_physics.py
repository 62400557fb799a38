"""Eq. 18 against analytic results and an ODE solver."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from cimcs_emulator.jit import kernel
from cimcs_emulator.optics.noise import draw_normals, seed_streams


@pytest.mark.parametrize(("pump", "oscillates"), [(0.98, False), (1.02, True)])
def test_pulse_near_unit_pump_oscillates_only_above_it(make_ring, pump, oscillates):
    ring = make_ring(saturation_photons=1e9, round_trip_lifetimes=10).begin_run()
    amplitudes = np.abs(ring.run_trips(150, pump=pump)[-1])
    assert (amplitudes > 0.1).all() if oscillates else (amplitudes < 1e-3).all()


@pytest.mark.parametrize("pump", [1.1, 1.5, 2.0])
def test_undriven_pulse_settles_at_root_of_excess_pump_with_either_sign(make_ring, pump):
    ring = make_ring(1000, saturation_photons=1e7, round_trip_lifetimes=5).begin_run()
    amplitudes = ring.run_trips(60, pump=pump)[-1]
    assert_allclose(np.abs(amplitudes), np.sqrt(pump - 1), atol=3e-3)
    assert 0.44 < np.mean(amplitudes > 0) < 0.56


@pytest.mark.parametrize("pump", [0.0, 0.5, 0.9])
@pytest.mark.parametrize("step", [0.1, 0.02])
def test_variance_below_threshold_matches_theory_in_both_quadratures(make_ring, pump, step):
    photons = 1e5
    ring = make_ring(8192, saturation_photons=photons, round_trip_lifetimes=step).begin_run()
    ring.run_trips(round(3 / (1 - pump) / step), pump=pump)
    rates = np.array([1 - pump, 1 + pump])
    # 1 / (4 A_s² rate), which an Euler step widens by a known factor.
    expected = 1 / (4 * photons * rates) / (1 - rates * step / 2)
    assert_allclose(ring.optics.state.amplitudes.var(axis=1), expected, rtol=0.05)


@pytest.mark.parametrize("pump", [0.0, 0.5, 0.9])
def test_implicit_step_of_one_lifetime_has_exact_variance_and_autocorrelation(make_ring, pump):
    ring = make_ring(
        16384, saturation_photons=1e5, round_trip_lifetimes=1, step_lifetimes=1, out_coupler=False
    ).begin_run()
    before, after = ring.run_trips(50, pump=pump)[-2:]
    assert ring.optics.state.steps.step_count == 1
    expected = 1 / (4e5 * np.array([1 - pump, 1 + pump]))
    assert_allclose(ring.optics.state.amplitudes.var(axis=1), expected, rtol=0.04)
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(np.exp(pump - 1), abs=0.05)


@pytest.mark.parametrize(("pump", "drive"), [(0, 1), (2, 1), (2, -0.01), (40, 100)])
def test_implicit_steps_under_drive_reach_eq_18_steady_state(make_ring, pump, drive):
    scales = {"pump_full_scale": 40, "drive_full_scale": 100, "adc_full_scale": 10}
    ring = make_ring(
        1, scales if pump > 2 else {}, round_trip_lifetimes=1, step_lifetimes=1
    ).begin_run()
    c = ring.run_trips(30, drive, pump)[-1, 0]
    roots = np.roots([1, 0, 1 - pump, -drive])
    assert c == pytest.approx(np.sign(drive) * np.max(np.sign(drive) * roots.real), abs=5e-4)


def test_implicit_steps_when_halved_show_second_order_error(make_ring):
    drives = np.array([-0.3, -0.05, 0.01, 0.1])
    errors = []
    exact = integrate.solve_ivp(
        lambda _, c: (0.1 - c**2) * c + drives, (0, 10), [0] * 4, t_eval=range(1, 11), rtol=1e-9
    )
    for step in (1, 0.5):
        ring = make_ring(4, round_trip_lifetimes=1, step_lifetimes=step).begin_run()
        errors.append(np.abs(ring.run_trips(10, drives, pump=1.1) - exact.y.T).max())
    assert errors[0] < 0.04
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.25)


def test_noise_above_threshold_grows_with_intensity(make_ring):
    ring = make_ring(8192, saturation_photons=1e5, round_trip_lifetimes=0.02).begin_run()
    ring.run_trips(300, drive=0.5, pump=2)
    ring.run_trips(300, pump=2)
    amplitudes = ring.optics.state.amplitudes[0]
    assert amplitudes.var() == pytest.approx((1 + 0.5) / 1e5 / (2 * 2), rel=0.07)


@pytest.mark.parametrize(("trip", "step"), [(0.1, 0.1), (0.01, 0.01), (0.5, 0.1), (1, 1)])
@pytest.mark.parametrize("escape_efficiency", [1, 0.5])
def test_vacuum_record_is_white_and_cavity_variance_is_that_of_eq_18(
    make_ring, trip, step, escape_efficiency
):
    optics = {"round_trip_lifetimes": trip, "step_lifetimes": step}
    ring = make_ring(8192, saturation_photons=1e4, escape_efficiency=escape_efficiency, **optics)
    record = ring.begin_run().run_trips(round(3 / trip) + 20)[-20:]
    for lag in (1, 2, 5):
        assert abs(np.corrcoef(record[lag:].ravel(), record[:-lag].ravel())[0, 1]) < 0.015
    vacuum_variance = 1 / 4e4 / (1 - step / 2 if step <= 0.1 else 1)
    assert_allclose(ring.optics.state.amplitudes.var(axis=1), vacuum_variance, rtol=0.05)
    # A beam splitter's record, scaled to unit gain on the amplitude that stays in the cavity
    step_decay = 1 - step if step <= 0.1 else (2 - step) / (2 + step)
    reflectance = 1 - step_decay ** (2 * trip / step)
    expected = vacuum_variance * (1 - reflectance) / reflectance / escape_efficiency
    assert record.var() == pytest.approx(expected, rel=0.03)


def test_vacuum_record_without_out_coupler_is_correlated(make_ring):
    record = make_ring(8192, saturation_photons=250, out_coupler=False).begin_run().run_trips(40)
    assert np.corrcoef(record[-2], record[-1])[0, 1] == pytest.approx(0.9, abs=0.01)


def test_driven_pulse_with_short_steps_matches_ode_solver(make_ring):
    drives = np.array([-0.8, -0.1, 0.01, 0.4])
    measured = (
        make_ring(4, round_trip_lifetimes=0.005).begin_run().run_trips(1000, drives, pump=1.5)
    )
    times = 0.005 * np.arange(1, 1001)
    exact = integrate.solve_ivp(
        lambda _, c: (0.5 - c**2) * c + drives, (0, 5), np.zeros(4), t_eval=times, rtol=1e-8
    )
    assert_allclose(measured, exact.y.T, atol=3e-3)


def test_long_trip_under_constant_feedback_equals_several_short_trips(make_ring):
    drives = np.linspace(-1, 1, 64)
    optics = {"saturation_photons": 250, "out_coupler": False}
    long_trips = (
        make_ring(round_trip_lifetimes=0.5, **optics).begin_run().run_trips(10, drives, 1.2)
    )
    short_trips = make_ring(**optics).begin_run().run_trips(50, drives, 1.2)
    assert_array_equal(long_trips, short_trips[4::5])


@pytest.mark.parametrize(
    ("pump", "drive", "optics"),
    [
        (40, 100, {}),
        (2, 1000, {}),
        (2, 100, {"gain_drift": 0.9}),
        (2, 1, {"offset_spread": 10, "offset_drift": 10}),
    ],
)
def test_step_plan_with_large_pump_or_drive_reaches_the_steady_state(
    make_ring, pump, drive, optics
):
    scales = {"pump_full_scale": pump, "drive_full_scale": drive, "adc_full_scale": 12}
    ring = make_ring(64, scales, **optics).begin_run()
    c = ring.run_trips(200, drive, pump)[-1]
    gains, offsets = ring.optics.slot_errors.compute_gains_and_offsets(1, 64)
    assert_allclose((c**2 + 1 - pump) * c, gains * drive + offsets, rtol=1e-3, atol=5e-3)


def test_step_plan_with_one_saturation_photon_keeps_amplitudes_finite(make_ring):
    ring = make_ring(1024, saturation_photons=1).begin_run()
    ring.run_trips(1000, drive=1, pump=2)
    assert np.isfinite(ring.optics.state.amplitudes).all()


@pytest.mark.parametrize("delay", [1, 2, 7])
def test_loop_delay_of_several_trips_shifts_the_response(make_ring, delay):
    undelayed = make_ring().begin_run().run_trips(20, drive=0.5)
    delayed = make_ring(loop_delay_trips=delay).begin_run().run_trips(19 + delay, drive=0.5)
    assert undelayed[0].all()
    assert not delayed[: delay - 1].any()
    assert_array_equal(delayed[delay - 1 :], undelayed)


def test_slot_noise_depends_on_seed_and_not_on_pulse_count(make_ring):
    ring = make_ring(100, saturation_photons=250)
    all_pulses = ring.begin_run(seed=5).run_trips(20, pump=1)
    assert_array_equal(ring.begin_run(seed=5, pulses=37).run_trips(20, pump=1), all_pulses[:, :37])
    assert np.mean(ring.begin_run(seed=6).run_trips(20, pump=1) == all_pulses) < 0.01


def test_optics_with_fixed_seed_reproduces_stored_adc_words(make_ring):
    ring = make_ring(5, saturation_photons=250, detector_noise=0.01).begin_run(seed=5)
    ring.run_trips(20, drive=0.02, pump=1)
    assert ring.optics.state.adc_words[:5].tolist() == [-143, -249, -1462, 2457, -737]


@pytest.fixture(scope="module")
def normals():
    """Normal samples of shape (steps, quadratures, slots)."""
    streams = np.empty((4, 2048), np.uint32)
    samples = np.empty((500, 2, 2048), np.float32)
    kernel(seed_streams)(11, streams)
    draw_kernel = kernel(draw_normals)
    for step in samples:
        draw_kernel(streams, step)
    return samples.astype(np.float64)


def test_draw_normals_including_tails_is_normally_distributed(normals):
    for quadrature in normals.transpose(1, 0, 2):
        assert stats.kstest(quadrature.ravel(), "norm").pvalue > 1e-3
    assert normals.var() == pytest.approx(1, abs=4e-3)
    tail_count = np.count_nonzero(np.abs(normals) > 4)
    assert stats.binomtest(tail_count, normals.size, 2 * stats.norm.sf(4)).pvalue > 1e-3


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["steps", "quadratures", "slots"])
def test_draw_normals_along_each_axis_is_independent(normals, axis):
    samples = np.moveaxis(normals, axis, 0)
    for power in (1, 2):
        first = samples[:-1].ravel() ** power
        second = samples[1:].ravel() ** power
        assert abs(np.corrcoef(first, second)[0, 1]) < 4 / np.sqrt(first.size)
