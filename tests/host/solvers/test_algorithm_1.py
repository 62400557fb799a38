"""Algorithm 1, against the paper's figures and a dense NumPy transcription."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cimcs
from cimcs.synthetic import random_instance
from solver.dense_reference import run_dense_algorithm_1


def solve_with_paper_method(problem, **options):
    return cimcs.reconstruct(problem.A, problem.y, method="paper", **options)


def compute_mean_rmse(alpha, sparseness, beta, **options):
    problems = (random_instance(2000, alpha, sparseness, beta, seed=seed) for seed in range(10, 16))
    return np.mean(
        [p.rmse(solve_with_paper_method(p, eta_start=0.6, **options).x) for p in problems]
    )


@pytest.mark.parametrize("gain", [None, 0.25])
def test_algorithm_1_noiseless_at_authors_setting_recovers_x(gain):
    assert compute_mean_rmse(0.6, 0.2, 0, eta=0.01, gain=gain) < 1e-3


@pytest.mark.parametrize("gain", [None, 0.25])
def test_algorithm_1_with_noise_matches_eq_13(gain):
    assert compute_mean_rmse(0.8, 0.1, 0.1, eta=0.35, gain=gain) == pytest.approx(0.05325, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_algorithm_1_noiseless_matches_dense_reference(seed):
    problem = random_instance(300, 0.6, 0.12, seed=seed)
    actual = solve_with_paper_method(problem, eta=0.02, eta_start=0.6, gain=0.25).x
    expected = run_dense_algorithm_1(problem.A, problem.y, 0.02)
    # The two use different noise samples, which can change an entry at the threshold.
    assert np.count_nonzero((actual != 0) != (expected != 0)) <= 1
    assert_allclose(
        actual[actual != 0], np.linalg.lstsq(problem.A[:, actual != 0], problem.y)[0], 1e-10
    )


def test_algorithm_1_scaled_a_and_y_give_scaled_x():
    problem = random_instance(300, 0.6, 0.15, beta=0.02)
    norms = np.logspace(-6, 6, 300)
    unscaled = solve_with_paper_method(problem, eta=0.08).x
    scaled = solve_with_paper_method(
        problem._replace(A=problem.A * norms, y=problem.y * 1e-9), eta=0.08e-9
    ).x
    assert_allclose(scaled * norms * 1e9, unscaled, atol=1e-9)


def test_algorithm_1_nonnegative_source_recovers_past_signed_limit():
    problem = random_instance(1000, 0.5, 0.26, source="half-gaussian", seed=1)
    result = solve_with_paper_method(problem, eta=0.01, eta_start=0.6, nonnegative=True)
    assert problem.rmse(result.x) < 0.01
    assert result.x.min() >= 0


@pytest.mark.parametrize("off_support", ["zero", "field"])
def test_algorithm_1_small_working_set_recovers_with_several_uploads(off_support):
    problem = random_instance(1000, 0.6, 0.12)
    result = solve_with_paper_method(problem, eta=0.01, working_set=256, off_support=off_support)
    assert problem.rmse(result.x) < 2e-3
    assert result.uploads > 1


def test_algorithm_1_past_recovery_limit_is_finite_and_not_converged():
    result = solve_with_paper_method(random_instance(400, 0.4, 0.4), eta=0.01)
    assert np.isfinite(result.x).all()
    assert not result.converged
