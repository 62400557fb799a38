import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import cimcs
from cimcs.solvers.baselines import l1_minimisation, lasso
from cimcs.synthetic import random_instance


def assert_optimal(A, y, x, penalty, nonnegative):
    correlation = (y - A @ x) @ A
    assert (correlation if nonnegative else abs(correlation)).max() <= penalty * (1 + 1e-4)
    assert_allclose(correlation[x != 0], penalty * np.sign(x[x != 0]), rtol=1e-4)
    assert not nonnegative or x.min() >= 0


@pytest.mark.parametrize("size", [40, 900])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_lasso_noisy_problem_matches_scikit_learn(size, nonnegative):
    A, y, _ = random_instance(size, 0.6, 0.2, 0.05, seed=1)
    peer = Lasso(0.05 / len(y), fit_intercept=False, positive=nonnegative, tol=1e-12, max_iter=9999)
    assert_allclose(lasso(A, y, 0.05, nonnegative=nonnegative), peer.fit(A, y).coef_, atol=1e-5)


@settings(max_examples=60)
@given(
    size=st.integers(1, 60),
    alpha=st.floats(0.2, 3),
    correlation=st.sampled_from([0, 0.999]),
    scale=st.sampled_from([1e-9, 1, 1e9]),
    penalty=st.floats(1e-4, 2),
    nonnegative=st.booleans(),
)
def test_lasso_any_shape_and_scale_meets_optimality_conditions(
    size, alpha, correlation, scale, penalty, nonnegative
):
    A, y, _ = random_instance(size, alpha, 0.3, 0.1, correlation=correlation)
    A = np.column_stack([A, A[:, 0], np.zeros(len(y))]) * scale
    x = lasso(A, y, penalty * scale, nonnegative=nonnegative)
    assert_optimal(A, y, x, penalty * scale, nonnegative)


@pytest.mark.parametrize(
    ("source", "sparseness", "should_recover"),
    [("gaussian", 0.1, True), ("gaussian", 0.35, False), ("half-gaussian", 0.2, True)],
)
def test_l1_minimisation_only_below_donoho_tanner_line_recovers_x(
    source, sparseness, should_recover
):
    A, y, true_x = random_instance(200, 0.5, sparseness, source=source, seed=2)
    x = l1_minimisation(A * 1e3, y * 1e-9, nonnegative=source != "gaussian") * 1e12
    assert_allclose(A @ x, y, atol=1e-6)
    assert abs(x).sum() <= abs(true_x).sum() + 1e-6
    assert np.allclose(x, true_x, atol=1e-6) == should_recover


def test_extended_lasso_spurious_entries_are_pruned_by_eq_18():
    A, _, _ = random_instance(30, 1 / 3, 0, seed=3)
    A /= np.linalg.norm(A, axis=0)
    true_x = np.zeros(30)
    true_x[[4, 20]] = 1, -1
    noise = np.random.default_rng(3).standard_normal(10)
    y = A @ true_x + 0.1 * noise / np.linalg.norm(noise)
    result = cimcs.extended_lasso(A, y, noise_bound=0.1)

    lasso_x = Lasso(0.05 / 10, fit_intercept=False, tol=1e-14, max_iter=99999).fit(A, y).coef_
    B, signs = A[:, lasso_x != 0], np.sign(lasso_x[lasso_x != 0])
    min_eigenvalue = np.linalg.svd(B, compute_uv=False)[-1] ** 2
    threshold = 0.1 / np.sqrt(10) * np.sqrt(2 * np.log(2 * len(signs) / 0.1) / min_eigenvalue)
    threshold += 0.05 * abs(np.linalg.solve(B.T @ B, signs)).max()
    assert len(signs) > 2
    assert result.eta == pytest.approx(threshold)
    assert_allclose(result.x, lasso_x * (abs(lasso_x) >= threshold), atol=1e-9)
    assert np.array_equal(np.sign(result.x), true_x)

    assert result.converged
    assert result.residual_norm == pytest.approx(np.linalg.norm(y - A @ result.x))

    units = np.geomspace(1e-3, 1e3, 30)
    assert_allclose(cimcs.extended_lasso(A * units, y * 7, 0.7).x, result.x * 7 / units)


def test_extended_lasso_large_problem_default_penalty_halves_error():
    problem = random_instance(1000, 0.6, 0.1, 0.01, seed=4)
    bound = 0.01 * np.sqrt(600)
    default = cimcs.extended_lasso(problem.A, problem.y, bound)
    half_bound = cimcs.extended_lasso(problem.A, problem.y, bound, penalty=bound / 2)
    assert problem.rmse(default.x) < 0.5 * problem.rmse(half_bound.x)


def test_extended_lasso_all_entries_pruned_is_not_converged():
    A, y, _ = random_instance(100, 0.3, 0.5, 0.1, seed=5)
    result = cimcs.extended_lasso(A, y, noise_bound=0.5)
    assert not result.converged
    assert "kept 0 of" in result.verdict


def test_baselines_zero_a_or_y_return_zero_x():
    assert not cimcs.extended_lasso(np.eye(3), np.zeros(3), 0.1).x.any()
    assert not lasso(np.zeros((3, 4)), np.ones(3), 0.1).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cimcs.extended_lasso(np.eye(2), [1, 2], 0), "noise_bound"),
        (lambda: cimcs.extended_lasso(np.eye(2), [1, 2], np.nan), "noise_bound"),
        (lambda: cimcs.extended_lasso(np.eye(2), [1, 2], 0.1, confidence=1), "confidence"),
        (lambda: cimcs.extended_lasso(np.eye(2), [1, 2, 3], 0.1), "2 rows"),
        (lambda: lasso([[1, np.inf]], [1], 0.1), r"A\[0, 1\]"),
        (lambda: lasso([[1j]], [1], 0.1), "real"),
        (lambda: lasso([[1]], [1], -1), "penalty"),
        (lambda: l1_minimisation([[1], [1]], [1, 2]), "no x"),
    ],
)
def test_baselines_invalid_input_raises_error_naming_cause(call, message):
    with pytest.raises(cimcs.InputError, match=message):
        call()


@pytest.mark.parametrize("order", "CF")
def test_baselines_columns_with_underflowing_norms_are_excluded(order):
    gaussians = np.exp(-((np.linspace(0, 1, 100)[:, None] - np.linspace(-1, 2, 300)) ** 2) / 0.002)
    A = np.array(gaussians, order=order)
    assert_optimal(A, A[:, 150], lasso(A, A[:, 150], 0.1), 0.1, False)
    assert cimcs.extended_lasso(A, A[:, 150], 0.1).x.argmax() == 150
