import dimod
import networkx
import pytest
import scipy.sparse

from cimcs import InputError, solve_ising

QUBO = {("b", "b"): -1, ("b", "a"): 1, ("a", "b"): 2, ("a", "a"): -2, (7, 7): -4, (7, "b"): -0.5}


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        ((QUBO,), dimod.BQM.from_qubo(QUBO)),
        ((dimod.BQM.from_qubo(QUBO, 10),), dimod.BQM.from_qubo(QUBO, 10)),
        ((dimod.BQM.from_qubo(QUBO, 3).spin.copy(),), dimod.BQM.from_qubo(QUBO, 3).spin.copy()),
        (({(5, 2): 3}, {2: 1, 9: -2}), dimod.BQM.from_ising({2: 1, 9: -2}, {(5, 2): 3})),
        (
            (networkx.MultiGraph([("x", "y"), ("y", "x", {"weight": -4})]), {"y": 0.5}),
            dimod.BQM.from_ising({"y": 0.5}, {("x", "y"): -3}),
        ),
    ],
)
def test_solve_ising_labelled_problem_matches_exact_solver(arguments, model):
    expected = dimod.ExactSolver().sample(model).first
    result = solve_ising(*arguments, runs=10)
    assert result.energy == pytest.approx(expected.energy)
    assert result.assignment == expected.sample


def test_solve_ising_networkx_graph_cut_matches_networkx():
    graph = networkx.grid_2d_graph(3, 4)
    graph.add_node("isolated")
    result = solve_ising(graph, runs=10)
    up_nodes = [node for node, spin in result.assignment.items() if spin > 0]
    assert result.variables == tuple(graph)
    assert result.cut == networkx.cut_size(graph, up_nodes) == graph.number_of_edges()


def test_solve_ising_integer_labels_index_the_solution():
    assert solve_ising({(2, 2): -1, (0, 0): 1, (1, 1): 1}, runs=2).x.tolist() == [0, 0, 1]


def test_solve_ising_dok_array_is_read_as_matrix():
    assert solve_ising(scipy.sparse.dok_array([[0, 1, 0], [0, 0, 0], [0, 0, 0]])).spins.size == 3


@pytest.mark.parametrize(
    ("arguments", "options", "expected_message"),
    [
        (({(0, 1): 1},), {}, "kind='qubo' or kind='ising'"),
        (({0: 1},), {}, "pairs"),
        (({(0, 0): "1"},), {}, "real number"),
        (({(0, 1): 1}, [1, 2]), {}, "fields must be a dict"),
        ((networkx.DiGraph([(0, 1)]),), {}, "directed"),
        ((networkx.Graph(),), {}, "no variables"),
        ((networkx.path_graph(2), {5: 1}), {}, "not a node"),
        ((dimod.BQM.from_qubo(QUBO),), {"kind": "ising"}, "contradicts"),
        ((dimod.ConstrainedQuadraticModel(),), {}, "BinaryQuadraticModel"),
    ],
)
def test_solve_ising_invalid_labelled_problem_names_cause(arguments, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        solve_ising(*arguments, **options)
