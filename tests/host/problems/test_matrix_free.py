"""Sparse matrices and operators."""

import tracemalloc

import numpy as np
import pytest
import scipy.fft
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import cimcs
from cimcs.problems.system import NormalisedSystem
from cimcs.synthetic import random_instance

# Above the size at which a sparse matrix is converted to a dense one.
SPARSE = scipy.sparse.random(400, 800, 0.05, "csr", random_state=0)
_, _, X = random_instance(800, 0.5, 0.06, seed=1)
FOR_EACH_MATRIX_KIND = pytest.mark.parametrize("kind", [scipy.sparse.coo_matrix, aslinearoperator])


def create_partial_transform(forward, backward, size, dtype):
    sampled_indices = np.random.default_rng(0).permutation(size)[: size // 4]

    def rmatvec(z):
        spectrum = np.zeros(size, dtype)
        spectrum[sampled_indices] = z
        return backward(spectrum, norm="ortho")

    def matvec(x):
        return forward(x, norm="ortho")[sampled_indices]

    return LinearOperator((sampled_indices.size, size), matvec, rmatvec, dtype=dtype)


@FOR_EACH_MATRIX_KIND
@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.parametrize("case", ["plain", "intercept", "complex", "nonnegative"])
def test_reconstruct_matrix_free_recovers_x(kind, method, case):
    A = SPARSE
    x = X
    options = {}
    if case == "complex":
        A = A + 1j * A[::-1]
        x = X * np.exp(1j * np.arange(X.size))
    elif case != "plain":
        x = np.abs(X)
        options = {case: True}
    offset = 3 * (case == "intercept")
    result = cimcs.reconstruct(kind(A), A @ x + offset, method=method, **options)
    assert_allclose(result.x, x, rtol=1e-8)
    assert result.intercept == pytest.approx(offset)
    assert result.converged


@pytest.mark.parametrize("is_complex", [False, True])
def test_sparse_columns_with_intercept_match_dense_columns(is_complex):
    A = SPARSE + 1j * SPARSE[::-1] if is_complex else SPARSE
    options = {"intercept": True, "nonnegative": False}
    sparse, dense = (NormalisedSystem(a, np.ones(400), **options).columns for a in (A, A.toarray()))
    columns = np.array([2, 5])
    rows = np.arange(9)
    assert_allclose(
        sparse.compute_couplings(columns, rows), dense.compute_couplings(columns, rows), atol=1e-4
    )
    assert_allclose(sparse.get_columns(columns), dense.get_columns(columns), atol=1e-12)


@FOR_EACH_MATRIX_KIND
def test_reconstruct_scaled_zero_and_duplicate_columns_fits_y(kind):
    norms = 10 ** np.random.default_rng(0).uniform(-6, 6, X.size)
    A = SPARSE @ scipy.sparse.diags(norms)
    A = scipy.sparse.hstack([A, 0 * A[:, :1], 2 * A[:, [np.abs(X).argmax()]]])
    result = cimcs.reconstruct(kind(A), SPARSE @ X)
    assert result.support.sum() == np.count_nonzero(X)
    assert result.residual_norm < 1e-12


@FOR_EACH_MATRIX_KIND
def test_reconstruct_noisy_y_matches_least_squares(kind):
    y = SPARSE @ X + 0.05 * np.random.default_rng(0).standard_normal(400)
    result = cimcs.reconstruct(kind(SPARSE), y)
    expected = np.linalg.lstsq(SPARSE[:, result.support].toarray(), y)[0]
    assert_allclose(result.x[result.support], expected, rtol=1e-7)
    assert np.linalg.norm(result.x - X) < 0.05 * np.linalg.norm(X)


def test_reconstruct_large_dct_on_small_machine_has_bounded_memory():
    A = create_partial_transform(scipy.fft.dct, scipy.fft.idct, 100_000, float)
    rng = np.random.default_rng(1)
    x = rng.standard_normal(100_000) * (rng.random(100_000) < 0.04)
    cimcs.reconstruct(SPARSE, SPARSE @ X)  # Compile first.
    tracemalloc.start()
    with cimcs.open_machine(pulses=2048, supervised=False) as machine:
        result = cimcs.reconstruct(A, A @ x, machine=machine)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(result.x, x, atol=1e-10)
    assert peak_bytes < 100e6


def test_reconstruct_partial_dft_with_excess_sparsity_recovers_x():
    A = create_partial_transform(scipy.fft.fft, scipy.fft.ifft, 4096, complex)
    x = np.zeros(4096, complex)
    x[np.random.default_rng(0).permutation(4096)[:250]] = np.exp(1j * np.arange(250))
    result = cimcs.reconstruct(A, A @ x, sparsity=600)
    assert_allclose(result.x, x, atol=1e-10)
    assert result.support.sum() == 600


def test_reconstruct_duplicate_entries_leaves_matrix_unmodified():
    A = scipy.sparse.csc_matrix(SPARSE)
    A.indices[1] = A.indices[0]  # A repeated entry, which SciPy would merge in place.
    original_data = A.data.copy()
    cimcs.reconstruct(A, A @ X)
    assert_array_equal(A.data, original_data)


@pytest.mark.parametrize(
    ("A", "message"),
    [
        (LinearOperator(SPARSE.shape, SPARSE.dot), "no rmatvec"),
        (LinearOperator(SPARSE.shape, SPARSE.dot, (2 * SPARSE.T).dot), "not the adjoint"),
        (LinearOperator(SPARSE.shape, (1j * SPARSE).dot, SPARSE.T.dot, dtype=float), "complex"),
        (aslinearoperator(SPARSE * np.nan), "must be finite"),
        (SPARSE + scipy.sparse.coo_matrix(([np.inf], ([3], [7])), SPARSE.shape), r"A\[3, 7\]"),
    ],
)
def test_reconstruct_invalid_operator_raises_with_cause(A, message):
    with pytest.raises(cimcs.InputError, match=message):
        cimcs.reconstruct(A, SPARSE @ X)


def test_reconstruct_operator_with_near_duplicates_recovers_x():
    rng = np.random.default_rng(0)
    A = rng.standard_normal((400, 700))
    x = np.zeros(700)
    A[:, 1::2] = A[:, ::2] * (1 + 1e-3 * rng.standard_normal((400, 350)))
    x[rng.choice(700, 30, replace=False)] = 1 + rng.random(30)
    assert_allclose(cimcs.reconstruct(aslinearoperator(A), A @ x).x, x, atol=1e-6)
