"""The L2 term and the path by subset size, against exhaustive search and closed forms."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import cimcs
from cimcs.synthetic import random_instance

TABLE = random_instance(12, 2, 0.6, 0.3, correlation=0.9, seed=1)
SCALED_A = TABLE.A * np.logspace(-2, 2, 12)


def fit_ridge(A, y, subset, l2):
    """Return the ridge fit on the columns `subset`, and twice its objective."""
    columns = A[:, subset]
    penalties = l2 * np.linalg.norm(columns, axis=0) ** 2
    values = np.linalg.solve(columns.conj().T @ columns + np.diag(penalties), columns.conj().T @ y)
    x = np.zeros(A.shape[1], A.dtype)
    x[list(subset)] = values
    return x, np.linalg.norm(y - A @ x) ** 2 + penalties @ np.abs(values) ** 2


def find_best_subset(A, y, size, l2):
    fits = (fit_ridge(A, y, subset, l2) for subset in itertools.combinations(range(12), size))
    return min(fits, key=lambda fit: fit[1])


@pytest.mark.parametrize("l2", [0, 0.05, 2])
@pytest.mark.parametrize("is_complex", [False, True])
def test_size_path_in_any_order_matches_exhaustive_search(l2, is_complex):
    A = SCALED_A + 1j * SCALED_A[::-1] if is_complex else SCALED_A
    sizes = [3, 0, 4, 1]
    path = cimcs.reconstruct_path(A, TABLE.y, sparsities=sizes, l2=l2)
    for size, result in zip(sizes, path, strict=True):
        assert_allclose(result.x, find_best_subset(A, TABLE.y, size, l2)[0], rtol=1e-7)
        assert result.residual_norm == pytest.approx(np.linalg.norm(TABLE.y - A @ result.x))


def test_size_path_on_wide_correlated_matrix_has_decreasing_residuals():
    A, y, _ = random_instance(120, 0.5, 0.4, 0.05, correlation=0.8, seed=2)
    path = cimcs.reconstruct_path(A, np.column_stack([y, 0 * y]), sparsities=range(20, 30))
    assert [result.support[:, 0].sum() for result in path] == list(range(20, 30))
    assert (np.diff([result.residual_norm[0] for result in path]) < 0).all()


@pytest.mark.parametrize("eta", [0.2, 0.6])
def test_l2_with_eta_minimises_penalised_objective(eta):
    fits = [find_best_subset(SCALED_A, TABLE.y, size, 0.5) for size in range(13)]
    expected, _ = min(fits, key=lambda fit: fit[1] + eta**2 * np.count_nonzero(fit[0]))
    result = cimcs.reconstruct(SCALED_A, TABLE.y, eta=eta, l2=0.5)
    assert_allclose(result.x, expected, rtol=1e-7)
    assert (result.uploads, result.history[-1].stage) == (1, "anneal")


def test_l2_anneal_on_duplicate_columns_uses_scaled_couplings():
    """Dropping either copy raises the other's field by 1/(1 + l2) of its value, not by all."""
    A = np.array([[1.0, 1.0, 0.0], [0.0, 0.0, 1.0], [0.0, 0.0, 1.0]])
    requests = []
    with cimcs.open_machine(pulses=3, supervised=False) as machine:
        anneal = machine.anneal
        machine.anneal = lambda request: requests.append(request) or anneal(request)
        result = cimcs.reconstruct(A, [6, 0, 0], eta=0.5, l2=1, machine=machine)
        max_word = 2 ** (machine.describe().controller.coupling_bits - 1) - 1
    assert_allclose(result.x, [2, 2, 0], atol=1e-9)
    assert requests[-1].values[0] * max_word / requests[-1].fields[0] == pytest.approx(0.5, 0.01)


def test_l2_alone_on_large_sparse_matrix_shrinks_default_support():
    rng = np.random.default_rng(0)
    A = scipy.sparse.random_array((400, 800), density=0.1, rng=rng, data_sampler=rng.normal)
    x = np.zeros(800)
    x[:8] = 1 + rng.random(8)
    result = cimcs.reconstruct(A, A @ x + 5, l2=0.25, intercept=True)
    centred = A.toarray() - A.mean(axis=0)
    assert_allclose(result.x, fit_ridge(centred, centred @ x, range(8), 0.25)[0], rtol=1e-7)


def test_l2_with_nonnegative_returns_no_negative_entry():
    assert cimcs.reconstruct(*TABLE[:2], eta=0.1, l2=0.1).x.min() < 0
    result = cimcs.reconstruct(*TABLE[:2], eta=0.1, l2=0.1, nonnegative=True)
    assert result.x.min() == 0
    assert_allclose(result.x, fit_ridge(*TABLE[:2], np.flatnonzero(result.x), 0.1)[0], rtol=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_sparsity_on_weakly_correlated_columns_matches_exhaustive_search(seed):
    """With 150 columns, restarts draw only from the cached rows of G."""
    A, y, _ = random_instance(150, 3, 0.1, 0.1, correlation=0.4, seed=seed)
    pairs = np.array(list(itertools.combinations(range(150), 2)))
    projections = (y @ A)[pairs, None]
    values = np.linalg.solve((A.T @ A)[pairs[:, :, None], pairs[:, None, :]], projections)
    expected = pairs[(values * projections).sum(axis=(1, 2)).argmax()]
    assert np.flatnonzero(cimcs.reconstruct(A, y, sparsity=2).x).tolist() == expected.tolist()
