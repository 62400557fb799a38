"""Additions to Algorithm 1: the convergence test, an inferred threshold, off-support rules."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cimcs
from cimcs.synthetic import random_instance


def solve_with_paper_method(A, y, **options):
    return cimcs.reconstruct(A, y, method="paper", **options)


def test_paper_method_change_in_last_alternation_is_converged():
    A, _, x = random_instance(300, 0.6, 0.1, seed=0)
    x[np.flatnonzero(x == 0)[0]] = 0.008
    result = solve_with_paper_method(A, A @ x, eta=0.001, eta_start=0.6)
    assert result.history[-1].changes > 0
    assert result.converged


@pytest.mark.parametrize("schedule", ["linear", "geometric"])
def test_paper_method_without_eta_stops_at_inferred_threshold(schedule):
    problem = random_instance(800, 0.6, 0.12, beta=0.05, seed=1)
    result = solve_with_paper_method(problem.A, problem.y, schedule=schedule)
    assert 0.13 < result.eta < 0.22
    assert result.history[-1].eta == pytest.approx(result.eta, rel=0.1)
    assert result.anneals < 55
    assert problem.rmse(result.x) < 0.035
    assert result.converged


@pytest.mark.parametrize(("a_unit", "y_unit"), [(1e-7, 1), (1, 1e9), (1e5, 1e-11)])
def test_paper_method_scaled_a_and_y_give_scaled_x_and_eta(a_unit, y_unit):
    A, y, _ = random_instance(200, 0.6, 0.1, beta=0.02, seed=2)
    unscaled, scaled = (
        solve_with_paper_method(A, y),
        solve_with_paper_method(A * a_unit, y * y_unit),
    )
    assert_allclose(scaled.x * a_unit / y_unit, unscaled.x, atol=1e-9)
    assert scaled.eta / y_unit == pytest.approx(unscaled.eta)


def test_paper_method_quarter_field_on_correlated_columns_recovers_more():
    problems = [random_instance(600, 0.5, 0.18, correlation=0.7, seed=seed) for seed in range(12)]

    def count_recoveries(rule):
        options = {"eta": 0.01, "eta_start": 0.6, "off_support": rule}
        return sum(p.rmse(solve_with_paper_method(p.A, p.y, **options).x) < 0.01 for p in problems)

    assert count_recoveries("quarter-field") > count_recoveries("zero")


def test_paper_method_stalled_run_with_noise_like_residual_is_not_converged():
    problems = [random_instance(500, 0.5, 0.25, 0.05, seed=seed) for seed in (25005, 25014, 25024)]
    for problem in problems:
        result = cimcs.reconstruct(problem.A, problem.y, method="paper")
        assert result.converged == (problem.rmse(result.x) < 0.1)


def test_paper_method_support_size_equal_to_rank_is_not_converged():
    A = np.repeat(random_instance(300, 0.25, 0.1).A, 2, axis=0)
    x = random_instance(300, 0.25, 0.2).x
    result = solve_with_paper_method(A, A @ x, schedule="geometric")
    assert (result.support.sum(), result.converged) == (75, False)
    assert "rank" in result.verdict


@pytest.mark.parametrize("law", ["momentum", "amplitude", "amplitude-control"])
@pytest.mark.parametrize("profile", ["default", "lab"])
def test_paper_method_under_each_law_recovers_x_by_other_trajectories(law, profile):
    A, y, x = random_instance(60, 0.6, 0.1, seed=3)
    options = {"profile": profile, "trace_anneal": 2, "alternations": 12}
    result = solve_with_paper_method(A, y, feedback=law, **options)
    assert_allclose(result.x, x, atol=1e-9)
    assert np.abs(result.trace - solve_with_paper_method(A, y, **options).trace).max() > 0.05


def test_paper_method_with_law_that_machine_lacks_raises_error_naming_its_laws():
    profile = {"controller": {"feedback_laws": ["sign"]}}
    with pytest.raises(cimcs.InputError, match="its laws are sign"):
        solve_with_paper_method(np.eye(3), [1, 0, 0], feedback="amplitude", profile=profile)


def test_trace_with_small_capture_buffer_reports_its_stride():
    A, y, _ = random_instance(40, 0.6, 0.1, seed=0)
    options = {"method": "paper", "eta": 0.05, "trace": True}
    full = cimcs.reconstruct(A, y, **options)
    profile = {"controller": {"capture_words": 256}}
    decimated = cimcs.reconstruct(A, y, profile=profile, **options)
    assert (full.trace_every_trips, decimated.trace_every_trips) == (1, 4)
    assert (decimated.trace == full.trace[::4, : decimated.trace.shape[1]]).all()
