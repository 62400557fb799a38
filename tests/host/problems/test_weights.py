import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import aslinearoperator

import cimcs
from cimcs.problems import system
from cimcs.problems.weights import merge_repeated_rows

SUPPORT = [3, 11, 25]


def generate_problem(is_complex=False):
    """Column 0 is constant, and the first ten rows are outliers of weight 0."""
    rng = np.random.default_rng(0)
    A = rng.uniform(1, 2, (90, 30)) * (rng.random((90, 30)) < 0.4)
    if is_complex:
        A = A * np.exp(1j * rng.uniform(0, 1, A.shape))
    A[:, 0] = 0.7
    weights = rng.uniform(0.1, 5, 90)
    y = A[:, SUPPORT] @ [2, -3, 1] + 0.05 * rng.standard_normal(90) / np.sqrt(weights)
    weights[:10], y[:10] = 0, 100
    return A, y, weights


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, aslinearoperator])
def test_reconstruct_with_weights_equals_weighted_least_squares(
    monkeypatch, convert, is_complex, intercept
):
    monkeypatch.setattr(system, "_MAX_DENSIFIED_ENTRIES", 0)
    A, y, weights = generate_problem(is_complex)
    y = y + 4 * intercept
    result = cimcs.reconstruct(convert(A), y, sample_weight=weights, intercept=intercept)
    design = np.column_stack([A[:, SUPPORT], np.full(90, intercept)])
    scales = np.sqrt(weights)
    expected = np.linalg.lstsq(design * scales[:, None], y * scales)[0]
    assert_array_equal(np.flatnonzero(result.x), SUPPORT)
    assert_allclose([*result.x[SUPPORT], result.intercept], expected, atol=1e-8)
    assert result.noise == pytest.approx(0.05, rel=0.2)


def test_sparse_columns_with_weights_have_weighted_correlations_as_couplings(monkeypatch):
    monkeypatch.setattr(system, "_MAX_DENSIFIED_ENTRIES", 0)
    A, y, weights = generate_problem()
    columns = system.NormalisedSystem(
        scipy.sparse.csr_array(A), y, intercept=True, nonnegative=False, sample_weight=weights
    ).columns
    covariance = np.cov(A[:, 1:].T, aweights=weights)
    deviations = np.sqrt(np.diag(covariance))
    indices = np.arange(1, 30)
    expected = covariance / np.outer(deviations, deviations)
    assert_allclose(columns.compute_couplings(indices, indices), expected, atol=1e-6)
    assert columns.inverse_norms[0] == 0


def test_reconstruct_path_with_integer_weights_equals_repeated_rows():
    A, y, weights = generate_problem()
    counts = np.ceil(weights).astype(int)
    options = {"sparsities": [1, 2, 3], "l2": 0.1, "intercept": True}
    weighted = cimcs.reconstruct_path(A, y, sample_weight=counts, **options)
    repeated = cimcs.reconstruct_path(A.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose([step.x for step in weighted], [step.x for step in repeated], atol=1e-8)


def test_reconstruct_levels_with_weights_ignores_rows_of_weight_zero():
    A, _, weights = generate_problem()
    bits = np.arange(30) % 2
    y = np.where(weights > 0, A @ bits, 100)
    assert_array_equal(cimcs.reconstruct(A, y, levels=(0, 1), sample_weight=weights).x, bits)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], "has shape .2,., but there are 3 rows"),
        ([1, -2, 1], r"sample_weight\[1\] is -2"),
        ([1, np.nan, 1], "sample_weight must be finite"),
        ([1, 1j, 1], "must be real"),
        ([0, 0, 0], "zero for every row"),
    ],
)
def test_reconstruct_with_invalid_weights_raises_input_error(weights, message):
    with pytest.raises(cimcs.InputError, match=message):
        cimcs.reconstruct(np.eye(3), np.ones(3), sample_weight=weights)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("column_count", "expected_weights"), [(4, [1, 1, 3]), (3, None)])
def test_merge_repeated_rows_merges_only_wide_tables(convert, column_count, expected_weights):
    X = convert(np.eye(2, column_count)[[0, 1, 0, 0, 0]])
    _, _, weights = merge_repeated_rows(X, np.array([[1.0], [1], [1], [1], [2]]), None)
    assert (weights if weights is None else sorted(weights)) == expected_weights
