"""Coordinate descent and conjugate gradients, against their optimality conditions and LAPACK."""

from itertools import islice

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import cimcs
from cimcs.linalg.conjugate_gradients import iterate_conjugate_gradients
from cimcs.problems.system import NormalisedSystem
from cimcs.solvers.coordinate_descent import (
    CoordinateDescentParameters,
    create_coordinate_descent,
    select_largest_violators,
)
from cimcs.synthetic import random_instance


def generate_sparse_problem(beta=0.0):
    rng = np.random.default_rng(0)
    A = scipy.sparse.random_array((500, 900), density=0.05, rng=rng)
    x = rng.standard_normal(900) * (rng.random(900) < 0.05)
    return A, A @ x + 3 + beta * rng.standard_normal(500), x


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_coordinate_descent_with_mcp_reaches_stationary_point(kind, nonnegative):
    A, y, _ = generate_sparse_problem(0.1)
    system = NormalisedSystem(
        A if kind == "sparse" else A.toarray(), y, intercept=True, nonnegative=False
    )
    columns = system.columns
    y = y - y.mean()
    assert columns.kind == kind
    unit_columns = A.toarray() - A.mean(axis=0)
    unit_columns /= np.linalg.norm(unit_columns, axis=0)
    x = np.zeros(900)
    descent = create_coordinate_descent(columns)
    parameters = CoordinateDescentParameters(np.full(900, 0.4), 1.5, nonnegative, 1e-6, 10_000)
    for _ in range(40):
        residual = y - unit_columns @ x
        entering = select_largest_violators(x, residual @ unit_columns, parameters, 50)
        assert descent.run_passes(x, residual, residual @ unit_columns, entering, parameters)
    correlations = (y - unit_columns @ x) @ unit_columns
    support = x != 0
    assert support.sum() > 15
    assert (x.min() >= 0) == nonnegative
    assert (correlations if nonnegative else np.abs(correlations))[~support].max() <= 0.4
    penalty_slopes = np.sign(x) * np.maximum(0.4 - np.abs(x) / 3, 0)
    assert_allclose(correlations[support], penalty_slopes[support], atol=1e-5)


def test_reconstruct_noiseless_sparse_matrix_skips_message_passing():
    A, y, x = generate_sparse_problem()
    result = cimcs.reconstruct(A, y, intercept=True)
    assert list(result.stages) == ["descent", "anneal"]
    assert_allclose(result.x, x, atol=1e-12)


@pytest.mark.parametrize("kind", ["near duplicates", "a large mean", "half the rank"])
def test_reconstruct_falsely_exact_descent_fit_is_rejected(kind):
    for seed in range(4):
        A, _, x = random_instance(400, 0.4, 0.04, seed=seed)
        if kind == "near duplicates":
            A[:, 200:] = A[:, :200] + 1e-3 * A[:, 200:]
        elif kind == "a large mean":
            A += 10
        else:
            A = np.random.default_rng(seed).standard_normal((160, 80)) @ A[:80]
        assert_allclose(cimcs.reconstruct(A, A @ x).x, x, atol=1e-6)


def test_conjugate_gradients_n_unknowns_converge_in_n_iterations():
    rng = np.random.default_rng(0)
    A, b = rng.standard_normal((20, 6)), rng.standard_normal(6)
    iterates = list(islice(iterate_conjugate_gradients(lambda x: -A.T @ (A @ x), b), 6))
    assert_allclose(iterates[-1].x, np.linalg.solve(A.T @ A, b))
    assert sum(iterate.increment for iterate in iterates) == pytest.approx(iterates[-1].x @ b)
    assert not list(iterate_conjugate_gradients(lambda x: 0 * x, b))
