"""`reconstruct(levels=...)`, against exhaustive search and the planted x."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import aslinearoperator

import cimcs


def generate_problem(row_count, size, noise, seed, levels=(0, 1)):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((row_count, size)) / np.sqrt(row_count)
    x = rng.permutation(np.resize(np.array(levels, float), size))
    return A, A @ x + noise * rng.standard_normal(row_count), x


A, Y, X = generate_problem(40, 60, 0.01, seed=0)


def test_levels_below_message_passing_limit_recovers_x_on_machine():
    machine_recovery_count = 0
    for seed in range(6):
        matrix, y, x = generate_problem(26, 64, 0.01, seed)
        result = cimcs.reconstruct(matrix, y, levels=(0, 1))
        assert_array_equal(result.x, x)
        assert result.converged
        machine_recovery_count += result.stages["vamp"].residual_norm > result.residual_norm
    assert machine_recovery_count >= 3


@pytest.mark.parametrize("seed", range(4))
def test_levels_with_noise_matches_exhaustive_posterior_maximum(seed):
    matrix, y, _ = generate_problem(24, 12, 0.3, seed, levels=(-1, 2))
    candidates = np.array(list(itertools.product((-1, 2), repeat=12)))
    high_counts = (candidates > 0).sum(axis=1)
    rss = ((y - candidates @ matrix.T) ** 2).sum(axis=1)
    posteriors = rss**-12 / np.bincount(high_counts)[high_counts]
    result = cimcs.reconstruct(matrix, y, levels=(-1, 2), runs=16)
    assert_array_equal(result.x, candidates[posteriors.argmax()])
    assert result.residual_norm**2 == pytest.approx(rss[posteriors.argmax()])


@pytest.mark.parametrize("levels", [(-1, 1), (5, 3), np.array([1e-9, 3e-9]), [0, -1e6]], ids=str)
def test_levels_with_any_two_values_returns_them_exactly(levels):
    x = np.where(X > 0, *levels)
    result = cimcs.reconstruct(A, A @ x, levels=levels)
    assert_array_equal(result.x, x)
    assert result.converged


@pytest.mark.parametrize(
    "matrix",
    [
        (A > 0).astype(int),
        A * np.logspace(-1, 1, 60),
        A[:20] + 1j * A[20:],
        scipy.sparse.csr_array(A * (np.abs(A) > 0.1)),
        aslinearoperator(A),
    ],
    ids=["0/1", "unequal norms", "complex", "sparse", "operator"],
)
def test_levels_each_matrix_kind_with_intercept_recovers_x(matrix):
    result = cimcs.reconstruct(matrix, matrix @ X + 7, levels=(0, 1), intercept=True)
    assert_array_equal(result.x, X)
    assert_allclose(result.intercept, 7)
    assert result.converged


def test_levels_several_right_hand_sides_on_small_machine_recover_x():
    expected = np.column_stack([X, 1 - X, 0 * X])
    with cimcs.open_machine(pulses=24) as machine:
        result = cimcs.reconstruct(A, A @ expected, levels=(0, 1), machine=machine)
    assert_array_equal(result.x, expected)
    assert (result.converged, result.machine.controller.pulses) == (True, 24)


def test_levels_with_undetermined_x_is_not_converged():
    assert not cimcs.reconstruct(A[:8], Y[:8], levels=(0, 1), runs=8).converged
    assert not cimcs.reconstruct(A, Y, levels=(0, 3), runs=8).converged
    assert not cimcs.reconstruct(0 * A, Y, levels=(0, 1)).converged
    assert cimcs.reconstruct(A, Y, levels=(0, 1), noise=0.001).search_failed


def test_levels_past_recovery_limit_returns_mostly_correct_entries():
    matrix, y, x = generate_problem(90, 300, 0.02, seed=1)
    result = cimcs.reconstruct(matrix, y, levels=(0, 1), runs=2)
    linear_estimate = np.linalg.lstsq(matrix, y - matrix.sum(axis=1) / 2)[0] > 0
    assert np.mean(result.x == x) > np.mean(linear_estimate == x) - 0.03
    assert not result.converged


def test_levels_with_duplicate_columns_reports_ambiguity():
    matrix = A.copy()
    matrix[:, X.argmin()] = matrix[:, X.argmax()]
    result = cimcs.reconstruct(matrix, matrix @ X + (Y - A @ X), levels=(0, 1))
    # Two of the entries are wrong with probability 1/2, and 30 entries are 1.
    assert result.relative_error == pytest.approx(np.sqrt(1 / 30), rel=0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": (1, 1)}, "two different values"),
        ({"levels": (0, 1, 2)}, "levels"),
        ({"levels": (0, np.nan)}, "levels"),
        ({"levels": (0, 1j)}, "levels"),
        ({"levels": (0, 1), "sparsity": 3}, "sparsity cannot be combined"),
        ({"levels": (0, 1), "method": "paper"}, "method cannot be combined"),
        ({"levels": (0, 1), "start": X}, "start cannot be combined"),
        ({"runs": 3}, "runs needs levels"),
    ],
)
def test_levels_invalid_option_raises_error_naming_it(options, message):
    with pytest.raises(cimcs.InputError, match=message):
        cimcs.reconstruct(A, Y, **options)
