"""`relative_error`, `converged` and `search_failed`, against the true error."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import cimcs
from cimcs.problems.dense import DenseColumns
from cimcs.solvers.warm_starts.vamp import SpectralStep
from cimcs.synthetic import Instance, random_instance

EXACT = random_instance(300, 0.6, 0.15, seed=1)


def compute_true_error(problem, result):
    norms = np.linalg.norm(problem.A, axis=0)
    return np.linalg.norm(norms * (result.x - problem.x)) / np.linalg.norm(norms * problem.x)


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "paper"}, {"noise": 0.04}, {"intercept": True}, {"nonnegative": True}],
    ids=str,
)
@pytest.mark.parametrize("alpha", [0.6, 2])
def test_relative_error_with_noise_is_within_factor_2_of_true_error(options, alpha):
    for seed in range(3):
        problem = random_instance(300, alpha, 0.12, 0.04, "half-gaussian", seed=seed)
        result = cimcs.reconstruct(problem.A, problem.y, **options)
        assert 0.5 < result.relative_error / compute_true_error(problem, result) < 2


@pytest.mark.parametrize("options", [{"sparsity": 3}, {"eta": 1.0}, {"l2": 0.5}], ids=str)
def test_verdict_with_constrained_answer_describes_returned_x(options):
    result = cimcs.reconstruct(EXACT.A, EXACT.y, **options)
    assert result.relative_error == pytest.approx(compute_true_error(EXACT, result))
    assert f"x has {result.support.sum()} non-zeros" in result.verdict
    assert (result.converged, result.search_failed) == (False, False)


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_relative_error_along_path_follows_true_error(method):
    for result in cimcs.reconstruct_path(EXACT.A, EXACT.y, [2, 0.8, 0.2, 1e-4], method=method):
        error = compute_true_error(EXACT, result)
        assert result.relative_error == pytest.approx(error, rel=0.5, abs=1e-9)
        assert result.converged == (error < 0.1)


def test_converged_on_noisy_correlated_table_rejects_wrong_answers():
    converged = []
    for seed in range(30):
        A, _, x = problem = random_instance(60, 100 / 60, 0.15, correlation=0.9, seed=seed)
        noise = np.random.default_rng(seed + 100).normal(0, np.std(A @ x) / np.sqrt(2), 100)
        result = cimcs.reconstruct(A, A @ x + noise)
        assert not result.search_failed
        if compute_true_error(problem, result) > 0.5:
            converged.append(result.converged)
    assert len(converged) >= 20
    assert np.mean(converged) <= 0.1


def test_relative_error_with_ill_conditioned_matrix_reports_chance_fit():
    """y lies near a few singular vectors, so a wrong support leaves a small residual."""
    rng = np.random.default_rng(0)
    ratios = []
    for seed in range(12):
        A, _, x = random_instance(100, 0.6, 0.45, seed=seed)
        A = np.geomspace(1, 100, 60)[:, None] * A
        problem = Instance(A, A @ x + 0.01 * rng.standard_normal(60), x)
        result = cimcs.reconstruct(A, problem.y)
        if (error := compute_true_error(problem, result)) > 0.5:
            ratios.append(result.relative_error / error)
    assert len(ratios) >= 8
    assert np.median(ratios) > 0.7


@pytest.mark.parametrize("row_copies", [1, 2])
def test_dense_cost_reduction_with_repeated_rows_equals_log_likelihood_ratio(row_copies):
    A, y, _ = random_instance(100, 0.4, 0.1, 0.05, correlation=0.9, seed=0)
    A /= np.linalg.norm(A, axis=0)

    def compute_log_likelihood(covariance):
        scale = y @ np.linalg.solve(covariance, y) / 40
        return multivariate_normal(cov=scale * covariance).logpdf(y)

    covariances = [A @ A.T + ridge * np.eye(40) for ridge in np.logspace(-11, 3, 29)]
    log_likelihoods = np.array([compute_log_likelihood(each) for each in covariances])
    expected = np.log(np.exp(log_likelihoods - compute_log_likelihood(np.eye(40))).mean())
    step = SpectralStep(DenseColumns(np.tile(A, (row_copies, 1))), np.tile(y, row_copies))
    assert step.compute_dense_cost_reduction() == pytest.approx(expected)


def test_relative_error_with_near_duplicate_column_reports_ambiguity():
    rng = np.random.default_rng(0)
    A = rng.standard_normal((200, 10))
    y = A[:, 0] + 0.1 * rng.standard_normal(200)
    assert cimcs.reconstruct(A, y).relative_error < 0.02
    A[:, 1] = A[:, 0] + 1e-3 * rng.standard_normal(200)
    assert cimcs.reconstruct(A, y).relative_error == pytest.approx(1, abs=0.2)


def test_relative_error_of_square_system_needs_stated_noise():
    A = np.linalg.qr(np.random.default_rng(0).standard_normal((20, 20)))[0]
    y = A @ np.ones(20)
    unknown = cimcs.reconstruct(A, y)
    assert (unknown.relative_error, unknown.converged) == (np.inf, False)
    assert "give noise" in unknown.verdict
    assert "x has 3 non-zeros" in cimcs.reconstruct(A, y, sparsity=3).verdict
    assert cimcs.reconstruct(A, y, noise=0.01).relative_error == pytest.approx(0.01)


def test_verdict_with_several_right_hand_sides_has_one_error_each():
    noise = np.random.default_rng(0).standard_normal(180)
    result = cimcs.reconstruct(EXACT.A, np.column_stack([EXACT.y, noise, 0 * noise]), noise=0)
    assert (result.relative_error < 1e-9).tolist() == [True, False, True]
    assert [column.search_failed for column in result.columns] == [False, True, False]
    assert result.search_failed
