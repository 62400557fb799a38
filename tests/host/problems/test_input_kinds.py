"""`reconstruct` on the dtypes, containers, scales and degenerate matrices that users pass."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import LinearOperator

import cimcs
from cimcs.synthetic import random_instance

A, Y, X = random_instance(240, 0.5, 0.1, seed=7)
for array in (A, Y, X):
    array.flags.writeable = False  # So no test can pass by modifying its input.
ACTIVE_INDICES = np.flatnonzero(X)
INACTIVE_INDICES = np.flatnonzero(X == 0)
NORMS = 10 ** np.random.default_rng(0).uniform(-6, 6, X.size)
COMPLEX_A = A + 1j * random_instance(240, 0.5, 0, seed=8).A
COMPLEX_X = X * np.exp(1j * np.arange(X.size))


@pytest.fixture(params=["auto", "paper"])
def solve(request):
    return lambda *data, **options: cimcs.reconstruct(*data, method=request.param, **options)


def assert_recovered(result, x, tolerance=1e-9):
    assert_array_equal(result.support, x != 0)
    assert_allclose(result.x, x, rtol=tolerance)
    assert result.converged


def replace_column(index, values):
    matrix = A.copy()
    matrix[:, index] = values
    return matrix


def test_reconstruct_zero_and_constant_columns_recovers_x(solve):
    for matrix in (
        replace_column(INACTIVE_INDICES[0], 0),
        replace_column(INACTIVE_INDICES[0], 3),
        replace_column(ACTIVE_INDICES[0], 3),
    ):
        assert_recovered(solve(matrix, matrix @ X), X)


def test_reconstruct_constant_column_is_absorbed_by_intercept(solve):
    result = solve(
        replace_column(INACTIVE_INDICES[0], 0.1) + 4, Y + 4 * X.sum() - 2, intercept=True
    )
    assert_recovered(result, X)
    assert result.intercept == pytest.approx(-2)


@pytest.mark.parametrize("size", [240, 1200])
def test_reconstruct_duplicate_columns_selects_one(solve, size):
    matrix, y, x = random_instance(size, 0.5, 0.1, seed=7)
    duplicated_index = np.abs(x).argmax()
    result = solve(np.column_stack([matrix, -2 * matrix[:, duplicated_index]]), y)
    assert result.support.sum() == np.count_nonzero(x)
    assert result.x[duplicated_index] - 2 * result.x[-1] == pytest.approx(x[duplicated_index])


def test_reconstruct_norms_over_twelve_decades_recovers_x(solve):
    assert_recovered(solve(A * NORMS, Y), X / NORMS)
    # Some columns contribute only 1e-12 of y.
    assert_recovered(solve(A * NORMS, (A * NORMS) @ X), X, tolerance=1e-2)


@pytest.mark.parametrize("scale", [1e-12, 1e12, 1e-100, 1e100])
def test_reconstruct_scaled_y_scales_x(solve, scale):
    assert_recovered(solve(A, scale * Y), scale * X)


def test_reconstruct_zero_input_returns_zero(solve):
    assert_recovered(solve(A, 0 * Y), 0 * X)
    result = solve(0 * A, Y)
    assert not result.x.any()
    assert not result.converged


@pytest.mark.parametrize("dtype", [bool, np.uint8, int])
def test_reconstruct_binary_matrix_recovers_x(dtype):
    matrix = (A > 0).astype(dtype)
    assert_recovered(cimcs.reconstruct(matrix, matrix @ X), X)
    assert_recovered(cimcs.reconstruct(matrix, matrix @ X, method="paper", intercept=True), X)


def test_reconstruct_single_row_or_column_fits_y(solve):
    assert_recovered(solve([[1], [2], [3]], [2, 4, 6]), np.array([2]))
    assert_recovered(solve([[4]], [2], noise=0), np.array([0.5]))
    result = solve([[1, 2, 4]], [8])
    assert (result.support.sum(), result.x @ [1, 2, 4]) == (1, pytest.approx(8))
    assert not result.converged  # Every column fits y exactly, so x is not unique.


@pytest.mark.parametrize("row_count", [30, 36, 200])
def test_reconstruct_full_column_rank_recovers_dense_x(row_count):
    matrix, y, x = random_instance(30, row_count / 30, 1.0, seed=1)
    assert_recovered(cimcs.reconstruct(matrix, y, noise=0 if row_count == 30 else None), x)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda values: np.repeat(values, 2, axis=-1)[..., ::2],
        lambda values: values.astype(">f8"),
        lambda values: values.tolist(),
        pd.DataFrame,
    ],
    ids=["fortran", "strided", "big-endian", "list", "frame"],
)
def test_reconstruct_any_container_recovers_x(solve, convert):
    assert_recovered(solve(convert(A), convert(Y)), X)


def test_reconstruct_float32_with_column_y_recovers_x(solve):
    assert_recovered(solve(A.astype(np.float32), Y.astype(np.float32)[:, None]), X, tolerance=1e-4)


@pytest.mark.parametrize(
    ("matrix", "x"),
    [(COMPLEX_A, COMPLEX_X), (A, COMPLEX_X), (COMPLEX_A, X), (A, 1j * X)],
    ids=["both", "x", "A", "imaginary"],
)
def test_reconstruct_complex_input_recovers_x(solve, matrix, x):
    result = solve(matrix, matrix @ x)
    assert_recovered(result, x)
    assert result.history[-1].support_size == ACTIVE_INDICES.size


def test_reconstruct_rotated_y_rotates_x(solve):
    y = COMPLEX_A @ COMPLEX_X + 0.1 * np.random.default_rng(1).standard_normal(240).view(complex)
    original = solve(COMPLEX_A, y)
    rotated = solve(COMPLEX_A, np.exp(0.7j) * y)
    assert_allclose(rotated.x, np.exp(0.7j) * original.x, atol=1e-9)
    assert original.noise == pytest.approx(0.1 * np.sqrt(2), rel=0.25)


def test_reconstruct_nonnegative_with_complex_y_returns_real_x(solve):
    result = solve(COMPLEX_A, COMPLEX_A @ np.abs(X), nonnegative=True)
    assert_recovered(result, np.abs(X))
    assert result.x.dtype == np.float64


@pytest.mark.parametrize(
    ("matrix", "y", "message"),
    [
        (replace_column(3, np.nan), Y, r"A\[0, 3\] is nan"),
        (replace_column(3, np.inf) + 0j, Y, r"A\[0, 3\]"),
        (A, np.append(Y[1:], np.inf), r"y\[119\] is inf"),
        (A, Y[1:], "y has shape .* but A has 120 rows"),
        (A[0], Y, "A must be a matrix"),
        (A[:0], Y[:0], "shape is"),
        ([["a", "b"]], [1], "A must be an array of numbers"),
        (np.ma.masked_less(A, 0), Y, "masked"),
        (A * 1e200, Y, "A must be rescaled"),
        (A * 1e-200, Y, "A must be rescaled"),
        (A, Y * 1e-200, "y must be rescaled"),
    ],
)
def test_reconstruct_invalid_data_raises_with_cause(solve, matrix, y, message):
    with pytest.raises(cimcs.InputError, match=message):
        solve(matrix, y)


@pytest.mark.parametrize(
    "matrix",
    [
        np.broadcast_to(np.int8(1), (10**6, 10**7)),
        scipy.sparse.coo_array((10**6, 10**12)),
        LinearOperator((10**6, 10**12), matvec=print, dtype=float),
    ],
    ids=["dense", "sparse", "operator"],
)
def test_reconstruct_oversized_problem_reports_memory(matrix):
    with pytest.raises(cimcs.InputError, match=r"needs about [\d,.]+ GB"):
        cimcs.reconstruct(matrix, np.ones(10**6))


@pytest.mark.parametrize("half_size", [75, 600])
def test_reconstruct_noisy_near_duplicates_keeps_x_bounded(half_size):
    for seed in range(6):
        A, _, x = random_instance(2 * half_size, 0.5, 0.06, seed=seed)
        A[:, half_size:] = A[:, :half_size] + 1e-5 * A[:, half_size:]
        y = A @ x + 3e-4 * np.random.default_rng(seed).standard_normal(half_size)
        estimate = cimcs.reconstruct(A, y).x
        assert_allclose(
            estimate[:half_size] + estimate[half_size:], x[:half_size] + x[half_size:], atol=0.01
        )
        assert np.abs(estimate).max() < 2 * np.abs(x).max()


def test_reconstruct_large_column_mean_reports_no_false_convergence():
    for seed in range(4):
        A, _, x = random_instance(150, 0.5, 0.1, seed=seed)
        A += 1e3
        result = cimcs.reconstruct(A, A @ x)
        assert not result.converged or np.allclose(result.x, x, atol=0.01)


def test_reconstruct_real_x_with_complex_intercept_recovers_both():
    A, y, x = random_instance(60, 1, 0.1, source="half-gaussian")
    result = cimcs.reconstruct(A, y + 2j, nonnegative=True, intercept=True)
    assert_allclose([*result.x, result.intercept], [*x, 2j], atol=1e-9)
