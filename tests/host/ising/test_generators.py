import itertools

import networkx
import numpy as np
import pytest

from cimcs import InputError
from cimcs.ising import generators
from cimcs.ising.generators import generate_instance


@pytest.mark.parametrize(
    ("family", "parameters", "expected_edge_count", "expected_weights"),
    [
        ("glass", {}, 435, {-1, 1}),
        ("maxcut", {"density": 0.2}, 87, {1}),
        ("sparse", {"degree": 3}, 45, {1}),
        ("sparse", {"degree": 29, "signed": True}, 435, {-1, 1}),
        ("toroidal", {}, 60, {-1, 1}),
    ],
)
def test_generate_instance_each_family_has_exact_edge_count_and_weights(
    family, parameters, expected_edge_count, expected_weights
):
    weights, same, other = (
        generate_instance(family, 30, seed=seed, **parameters).weights.toarray()
        for seed in (1, 1, 2)
    )
    assert np.array_equal(weights, weights.T)
    assert not weights.diagonal().any()
    assert np.count_nonzero(weights) == 2 * expected_edge_count
    assert set(weights[weights != 0]) == expected_weights
    assert np.array_equal(weights, same)
    assert not np.array_equal(weights, other)


def test_generate_instance_toroidal_is_isomorphic_to_periodic_grid():
    graph = networkx.from_scipy_sparse_array(generate_instance("toroidal", 20).weights)
    assert networkx.is_isomorphic(graph, networkx.grid_2d_graph(4, 5, periodic=True))


def test_generate_triangulation_is_maximal_planar():
    graph = networkx.Graph(generators._generate_triangulation(60, np.random.default_rng(0)))
    assert networkx.is_planar(graph)
    assert graph.number_of_edges() == 3 * 60 - 6


def test_generate_instance_planar_has_edge_count_of_gset_g14():
    assert generate_instance("planar", 800).weights.nnz / 2 == pytest.approx(4694, rel=0.01)


@pytest.mark.parametrize("alpha", [0.2, 0.8, 2])
def test_generate_instance_wishart_planted_energy_is_the_enumerated_minimum(alpha):
    weights, planted_energy, spins = generate_instance("wishart", 11, alpha=alpha, seed=4)
    states = np.array(list(itertools.product([-1, 1], repeat=11)))
    assert ((states @ weights) * states).sum(axis=1).min() / 2 == planted_energy
    assert spins @ weights @ spins / 2 == planted_energy


@pytest.mark.parametrize(
    ("family", "size", "parameters", "expected_message"),
    [
        ("glass", 10, {"density": 0.5}, "takes no density"),
        ("glass", 100_000, {}, "the limit is"),
        ("sparse", 10, {}, "degree=20 must be less than size=10"),
        ("toroidal", 14, {}, "two factors"),
        ("cubic", 10, {}, "family"),
    ],
)
def test_generate_instance_invalid_settings_name_cause(family, size, parameters, expected_message):
    with pytest.raises(InputError, match=expected_message):
        generate_instance(family, size, **parameters)
