"""Fits and fields, against LAPACK, SciPy's NNLS and the dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

from cimcs.linalg.products import compute_row_products
from cimcs.problems import gram
from cimcs.problems.dense import DenseColumns, DenseProblem
from cimcs.problems.gram import GramProblem
from cimcs.synthetic import random_instance


def create_problems(A, y):
    columns = DenseColumns(A)
    dense_problem = DenseProblem(columns, y)
    gram_problem = GramProblem(columns, y)
    return A * columns.inverse_norms, dense_problem, gram_problem


def solve_least_squares(unit_columns, y, support, nonnegative=False):
    x = np.zeros(support.size)
    columns = unit_columns[:, support]
    x[support] = nnls(columns, y)[0] if nonnegative else np.linalg.lstsq(columns, y)[0]
    return x


def generate_support_sequence(size, seed):
    """Yield supports with small changes, large ones, and a nearly complete replacement."""
    rng = np.random.default_rng(seed)
    support = rng.random(size) < 0.35
    for resampled_fraction in (0, 0.01, 0.03, 0.01, 0.2, 0.01):
        support = np.where(rng.random(size) < resampled_fraction, rng.random(size) < 0.3, support)
        yield support
    yield rng.random(size) < 0.1


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("correlation", [0, 0.7, 0.9999])
def test_fit_after_support_changes_matches_least_squares(nonnegative, correlation):
    A, y, _ = random_instance(500, 0.7, 0.2, 0.1, correlation=correlation)
    unit_columns, dense_problem, gram_problem = create_problems(A * np.logspace(-3, 3, 500), y)
    for support in generate_support_sequence(500, seed=1):
        expected = solve_least_squares(unit_columns, y, support, nonnegative)
        scale = np.abs(expected).max()
        assert_allclose(dense_problem.fit(support, nonnegative), expected, atol=1e-10 * scale)
        x = gram_problem.fit(support, nonnegative)
        residual = y - unit_columns @ x
        norm = np.linalg.norm(residual)
        assert np.linalg.norm(unit_columns @ (x - expected)) < 5e-3 * norm
        assert_allclose(
            dense_problem.compute_field(x), x + unit_columns.T @ residual, atol=3e-5 * norm
        )
        assert dense_problem.compute_residual_norm(x) == pytest.approx(norm)
        assert_allclose(
            gram_problem.compute_field(x), x + unit_columns.T @ residual, atol=1e-3 * norm
        )
        assert gram_problem.compute_residual_norm(x) == pytest.approx(norm, rel=1e-3)
    assert_allclose(gram_problem.refine_fit(x, nonnegative), expected, atol=1e-10 * scale)


def test_fit_underdetermined_support_has_zero_residual():
    A, y, _ = random_instance(300, 0.4, 0.2)
    unit_columns, *problems = create_problems(A, y)
    for problem in problems:
        x = problem.fit(np.ones(300, bool), False)
        assert np.count_nonzero(x) == 120
        assert_allclose(unit_columns @ x, y, atol=1e-9)


def test_fit_zero_and_duplicate_columns_get_zero():
    A, y, _ = random_instance(20, 2, 0.5, 0.1)
    A[:, 3], A[:, 7] = 0, -2 * A[:, 5]
    unit_columns, *problems = create_problems(A, y)
    independent = ~np.isin(np.arange(20), [3, 7])
    for problem in problems:
        x = problem.fit(np.ones(20, bool), False)
        assert_allclose(x, solve_least_squares(unit_columns, y, independent), atol=1e-4)


def test_compute_field_tiny_residual_stays_accurate():
    A, y, true_x = random_instance(200, 0.6, 0.1, beta=1e-9)
    unit_columns, _, gram_problem = create_problems(A, y)
    x = gram_problem.fit(true_x != 0, False)
    assert_allclose(
        gram_problem.compute_field(x) - x, unit_columns.T @ (y - unit_columns @ x), atol=1e-11
    )
    assert np.linalg.norm(y - unit_columns @ x) < 1.1e-9 * np.sqrt(y.size)


@pytest.mark.parametrize("cache_fits_all_rows", [True, False])
def test_compute_couplings_any_cache_size_matches_gram_matrix(cache_fits_all_rows, monkeypatch):
    if not cache_fits_all_rows:
        monkeypatch.setattr(gram, "_SMALL_GRAM_ENTRIES", 0)
    A, y, _ = random_instance(150, 0.5, 0.1)
    unit_columns, *problems = create_problems(A, y)
    rng = np.random.default_rng(0)
    for problem in problems:
        for count in (40, 3, 1, 100):
            columns = rng.permutation(150)[:count]
            rows = rng.permutation(150)[:60]
            expected = unit_columns[:, columns].T @ unit_columns
            assert_allclose(problem.compute_couplings(columns, None), expected, atol=5e-5)
            assert_allclose(problem.compute_couplings(columns, rows), expected[:, rows], atol=5e-5)


@pytest.mark.parametrize("left_row_count", [0, 1, 2, 5])
@pytest.mark.parametrize("right_row_count", [0, 1, 4, 7])
def test_compute_row_products_incomplete_tiles_matches_matmul(left_row_count, right_row_count):
    rng = np.random.default_rng(0)
    left = rng.standard_normal((left_row_count, 37))
    right = rng.standard_normal((right_row_count, 37))
    assert_allclose(compute_row_products(left, right), left @ right.T, atol=1e-12)


@pytest.mark.parametrize("correlation", [0, 0.99])
def test_gram_fit_large_first_support_matches_least_squares(correlation):
    A, y, true_x = random_instance(1500, 0.7, 0.1, 0.01, correlation=correlation)
    unit_columns, _, gram_problem = create_problems(A, y)
    for support in np.arange(1500) % 5 < 2, true_x != 0:
        x = gram_problem.fit(support, False)
        expected = solve_least_squares(unit_columns, y, support)
        assert np.linalg.norm(unit_columns @ (x - expected)) < 5e-3 * np.linalg.norm(
            y - unit_columns @ expected
        )


def test_refine_fit_after_cache_overflow_is_exact(monkeypatch):
    monkeypatch.setattr(gram, "_SMALL_GRAM_ENTRIES", 0)
    A, y, true_x = random_instance(150, 0.5, 0.1, beta=0.1)
    unit_columns, _, gram_problem = create_problems(A, y)
    x = gram_problem.fit(true_x != 0, False)
    gram_problem.compute_couplings(np.arange(150), None)
    assert_allclose(
        gram_problem.refine_fit(x, False),
        solve_least_squares(unit_columns, y, true_x != 0),
        atol=1e-12,
    )


def test_refine_fit_after_cholesky_fallback_is_exact():
    A, y, _ = random_instance(500, 0.6, 0.2, beta=0.1)
    unit_columns, dense_problem, _ = create_problems(A, y)
    support = np.arange(500) < 120
    dense_problem.set_initial_guess(1.0 * support, 1)
    x = dense_problem.fit(support, False)
    dense_problem.fit(np.arange(500) < 220, False)
    assert_allclose(
        dense_problem.refine_fit(x, False),
        solve_least_squares(unit_columns, y, support),
        atol=1e-10,
    )
