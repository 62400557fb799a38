"""The kernels of the warm starts and the subset search, against direct formulas."""

import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cimcs.problems.dense import DenseColumns
from cimcs.problems.layout import RealEmbedding
from cimcs.solvers.subsets.search import LocalSearch
from cimcs.solvers.subsets.subset import Subset
from cimcs.solvers.warm_starts.prior import Prior


@pytest.mark.parametrize("nonnegative", [False, True])
def test_prior_denoising_matches_integrated_posterior_mean(nonnegative):
    fields, noise_variance = np.linspace(-1.5, 3, 10), 0.09
    means, slope = Prior(10, 5, 1, nonnegative).denoise_fields(fields, noise_variance)
    # The initial prior for M = N / 2: a density of 0.2, in three components of equal weight.
    edges = np.linspace(0 if nonnegative else -12, 12, 24001)
    grid = (edges[1:] + edges[:-1]) / 2
    masses = sum(np.exp(-(grid**2) / (2 * v)) / np.sqrt(v) for v in (0.5, 2, 5))
    grid, masses = np.append(grid, 0), np.append(0.2 * masses / masses.sum(), 0.8)
    posterior = masses * np.exp(-((fields[:, None] - grid) ** 2) / (2 * noise_variance))
    posterior /= posterior.sum(axis=1, keepdims=True)
    assert_allclose(means, posterior @ grid, atol=2e-3)
    assert slope == pytest.approx(
        np.mean(posterior @ grid**2 - means**2) / noise_variance, rel=0.02
    )


@pytest.mark.parametrize("initial_size", [3, 30], ids=["incremental", "block"])
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("is_quantised", [False, True])
def test_subset_best_moves_match_least_squares_rss(is_complex, initial_size, is_quantised):
    rng = np.random.default_rng(0)
    embedding = RealEmbedding(is_complex, False, False)
    data = rng.standard_normal((60, 82))
    data = data.view(complex) if is_complex else data[:, :41]
    A, y = data[:, 1:], data[:, 0]
    columns = DenseColumns(embedding.to_real_matrix(A))
    subset = Subset(columns, embedding.to_equations(y), embedding.component_count, 40, is_quantised)
    approx = partial(pytest.approx, rel=2e-4 if is_quantised else 1e-9)

    def compute_rss(members):
        return np.linalg.lstsq(A[:, list(members)], y)[1][0]

    subset.reset_members(np.arange(initial_size))
    for _ in range(3):
        members, others = set(subset.members), set(range(40)) - set(subset.members)
        assert subset.rss == approx(compute_rss(members))
        assert subset.find_best_addition(False)[1] == approx(
            min(compute_rss(members | {j}) for j in others)
        )
        assert subset.find_best_removal()[1] == approx(
            min(compute_rss(members - {i}) for i in members)
        )
        position, column, predicted = subset.find_best_exchange(False)
        assert predicted == approx(
            min(compute_rss(members - {i} | {j}) for i in members for j in others)
        )
        subset.remove_member(position)
        subset.add_column(column)


def test_local_search_always_decreasing_cost_terminates():
    rng = np.random.default_rng(0)
    calls = itertools.count()
    subset = Subset(
        DenseColumns(rng.standard_normal((20, 8))), rng.standard_normal(20), 1, 8, False
    )

    def compute_decreasing_cost(norm, size):
        call = next(calls)
        assert call < 100_000
        return -float(call)

    LocalSearch(subset, compute_decreasing_cost, False, np.arange(3)).search_with_lookahead(2)
    assert next(calls) > 1000
