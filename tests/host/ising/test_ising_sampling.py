"""Runs, statistics, schedules and rounding."""

import math
import time

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from cimcs.ising.api import sample_ising
from cimcs.ising.generators import generate_instance
from cimcs.ising.model import build_ising_model
from cimcs.ising.quantisation import quantise_model
from cimcs.ising.statistics import compute_runs_to_solution, compute_success_interval
from cimcs.ising.structure import measure_structure
from cimcs_emulator.machine import EmulatorMachine
from cimcs_protocol.checks import check_load
from cimcs_protocol.spec import ControllerSpec
from lab.machines import build_profile

GLASS = generate_instance("glass", 60, seed=1).weights.toarray()
SHORT_RUN_TRIPS = 24  # About one run in ten then finds the lowest energy.


class RecordingMachine(EmulatorMachine):
    def anneal(self, request):
        self.last_request = request
        return super().anneal(request)


def test_sample_ising_returns_each_run_with_its_energy_and_statistics():
    result = sample_ising(GLASS, runs=200, round_trips=SHORT_RUN_TRIPS)
    energies = np.vecdot(result.samples @ GLASS, result.samples) / 2
    assert_array_equal(result.machine_energies, energies)
    probability = np.mean(energies == energies.min())
    assert 0 < result.success_probability == probability < 1
    run_count = math.log(0.01) / math.log(1 - probability)
    assert result.time_to_solution_trips == pytest.approx(SHORT_RUN_TRIPS * run_count)
    assert result.time_to_solution_s == pytest.approx(result.elapsed_s / 200 * run_count)


def test_sample_ising_with_unreachable_target_has_infinite_time_to_solution():
    result = sample_ising(GLASS, runs=5, target_energy=-1e6, stop_at_target=True)
    assert (len(result.samples), result.success_count) == (5, 0)
    assert result.time_to_solution_s == result.time_to_solution_trips == math.inf


def test_stop_at_target_returns_runs_up_to_first_success():
    options = {"runs": 400, "round_trips": SHORT_RUN_TRIPS}
    full = sample_ising(GLASS, **options)
    stopped = sample_ising(GLASS, target_energy=full.target_energy, stop_at_target=True, **options)
    assert_array_equal(stopped.samples, full.samples[: full.machine_energies.argmin() + 1])


def test_target_energy_that_differs_by_rounding_counts_as_success():
    expected = sample_ising(GLASS / 10)
    result = sample_ising(GLASS / 10, target_energy=np.nextafter(expected.target_energy, -np.inf))
    assert result.success_count == expected.success_count > 0


def test_time_limit_ends_sampling_at_deadline_with_same_runs(monkeypatch):
    """The clock advances by a second for each run."""
    machine = EmulatorMachine(build_profile("ising", 68))
    monkeypatch.setattr(time, "perf_counter", lambda: float(machine.status().runs))
    limited = sample_ising(GLASS, machine=machine, round_trips=2000, time_limit_s=70.5)
    assert (len(limited.samples), limited.elapsed_s) == (70, 70)
    expected = sample_ising(GLASS, machine=machine, round_trips=2000, runs=70)
    assert_array_equal(limited.samples, expected.samples)


def test_samples_with_any_thread_count_or_a_trace_are_equal():
    with threadpool_limits(1):
        expected = sample_ising(GLASS, round_trips=1000)
    with threadpool_limits(2):
        assert_array_equal(sample_ising(GLASS, round_trips=1000).samples, expected.samples)
    traced = sample_ising(GLASS, round_trips=1000, trace=True)
    assert_array_equal(traced.samples, expected.samples)
    assert traced.trace.shape == (1000, 60)
    best_spins = traced.samples[traced.machine_energies.argmin()]
    assert ((traced.trace > 0) == (best_spins > 0)).all(axis=1).any()


def test_pump_and_gain_points_are_spread_evenly_over_run():
    machine = RecordingMachine(build_profile("ising", 68))
    options = {"pump": [0.2, 1.0, 0.6], "gain": [0.02, 0.05], "round_trips": 808, "runs": 1}
    assert sample_ising(3 * GLASS, machine=machine, **options).gain == pytest.approx(0.05)
    request = machine.last_request
    assert_allclose(request.pump[::25], [0.2, 0.6, 1.0, 0.8, 0.6])
    assert_allclose(request.feedback.gain_schedule[::50], [0.4, 0.7, 1.0])
    drive_per_weight = request.gain * request.values[0] / 2 / 3  # A coupling word is ±1.
    assert drive_per_weight == pytest.approx(0.05)


@pytest.mark.parametrize(("successes", "runs"), [(0, 50), (1, 50), (17, 40), (50, 50), (1, 1)])
def test_success_interval_equals_exact_binomial_interval(successes, runs):
    expected = scipy.stats.binomtest(successes, runs).proportion_ci()
    assert compute_success_interval(successes, runs) == pytest.approx(tuple(expected), abs=1e-9)


def test_runs_to_solution_is_at_least_one():
    assert [compute_runs_to_solution(p) for p in (0.9, 0.995, 1)] == pytest.approx([2, 1, 1])


def test_rounding_error_with_ternary_words_equals_hand_calculation():
    """Only the weight 0.25 is lost. The others are each the largest of their column."""
    weights = scipy.sparse.coo_array(([-1, -1, 0.25], ([0, 2, 1], [1, 3, 2])), shape=(4, 4))
    result = sample_ising(weights, runs=1, profile={"controller": {"coupling_bits": 2}})
    assert result.rounding_error == pytest.approx(0.25 / math.sqrt(2 + 0.25**2), rel=1e-3)
    assert sample_ising(weights, runs=1).rounding_error == 0


@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32),
    coupling_bits=st.sampled_from([2, 4, 8, 16]),
    value_bits=st.sampled_from([6, 18]),
    is_integer=st.booleans(),
    field_scale=st.sampled_from([0, 1, 1000]),
    is_dense_law=st.booleans(),
)
def test_quantise_model_gives_valid_words_and_true_rounding_error(
    seed, coupling_bits, value_bits, is_integer, field_scale, is_dense_law
):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(0, 2, (9, 9)) * (rng.random((9, 9)) < 0.4), 1)
    fields = field_scale * rng.standard_normal(9)
    if is_integer:
        upper, fields = upper.round().clip(-7, 7), fields.round()
    model = build_ising_model(upper, "ising", fields)
    spec = ControllerSpec(coupling_bits=coupling_bits, value_bits=value_bits)
    words = quantise_model(model, spec, is_dense_law)
    check_load(words.build_load(coupling_bits), spec)
    assert 0 < words.values.min() <= words.values.max() < 2 ** (value_bits - 1)
    scale = words.lsb_value * model.unit
    all_down = words.compute_fields(np.zeros(9, bool))
    rounded = [(all_down - words.compute_fields(up)) * scale / 2 for up in np.eye(9, dtype=bool)]
    errors = np.append((rounded - upper - upper.T) / 2**0.5, words.linear_fields * scale + fields)
    norm = np.linalg.norm(np.append(upper, fields)) or 1
    assert words.rounding_error == pytest.approx(np.linalg.norm(errors) / norm, abs=1e-12)
    if is_integer and coupling_bits >= 4:
        assert words.rounding_error == 0


@pytest.mark.parametrize("family", ["maxcut", "planar", "wishart"])
@pytest.mark.parametrize("size", [4, 150])
def test_measure_structure_eigenvalues_match_dense_eigenvalues(family, size):
    weights = generate_instance(family, size).weights.toarray()
    model = build_ising_model(weights, "ising", None)
    structure = measure_structure(model)
    has_hubs = (family, size) == ("planar", 150)
    mean_weight = 0 if has_hubs else max(weights.mean(), 0)
    expected = np.linalg.eigvalsh(weights - mean_weight)[[0, -1]] / model.unit
    assert_allclose([structure.min_eigenvalue, structure.max_eigenvalue], expected, 0.08, 1e-9)
