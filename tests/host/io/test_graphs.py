import itertools
import tracemalloc

import dimod
import networkx
import numpy as np
import pytest
from dimod.serialization import coo
from numpy.testing import assert_allclose, assert_array_equal

from cimcs.cli.record_migrations import upgrade_settings
from cimcs.io.graphs.reader import read_problem
from cimcs_protocol.errors import InputError

EDGES = "1 2 1\n4 1 -2.5\n2 3 1\n3 4 7\n"
GRAPH = "4 4 \n" + EDGES
WEIGHTS = [[0, 1, 0, -2.5], [0, 0, 1, 0], [0, 0, 0, 7], [0, 0, 0, 0]]
DIMACS = "c a ring\np edge 4 4\ne 1 2 1\ne 4 1 -2.5\nc more\ne 2 3 1\ne 3 4 7\n"
SYMMETRIC_QUBO = "2 3\n1 1 -4\n1 2 2\n2 2 -3\n"
MAXIMISED_QUBO = "2 3\n1 1 4\n1 2 -2\n2 2 3\n"  # Its negation, as OR-Library gives it


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, name="G0.txt", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_problem(tmp_path / name, **options)

    return write_and_read


def enumerate_qubo_energies(Q):
    states = np.array(list(itertools.product([0, 1], repeat=Q.shape[0])))
    return ((states @ Q) * states).sum(axis=1)


@pytest.mark.parametrize(
    "file_arguments",
    [
        (GRAPH,),
        (GRAPH, "G0"),
        (GRAPH.replace("\n", "\r\n\r\n"), "G0.TXT", "utf-8-sig"),
        (GRAPH.replace(" ", "\t"), "G0.tsv", "utf-16"),
        (GRAPH.replace(" ", ","), "G0.csv"),
        (GRAPH.replace(" ", ";").replace(".", ","), "G0.csv"),
        ("My graph, of 2024\n# 7 7\n" + GRAPH.replace(" ", "   ") + "% the end",),
        (EDGES,),
        ('"source","target","weight"\n' + EDGES.replace(" ", ", "), "G0.csv"),
        ("0 1 1\n3 0 -25e-1\n1 2 1\n2 3 7",),
        (DIMACS, "G0.col"),
    ],
)
def test_read_problem_each_layout_and_encoding_returns_same_graph(read_text, file_arguments):
    problem = read_text(*file_arguments)
    assert_array_equal(problem.weights.toarray(), WEIGHTS)
    assert (problem.kind, problem.fields) == ("ising", None)
    assert "4 vertices" in problem.description


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (SYMMETRIC_QUBO, {"kind": "qubo"}),
        ("1\n" + MAXIMISED_QUBO, {}),
        ("3\n1 1\n1 1 9\n" + MAXIMISED_QUBO + "2 0\n", {"matrix": "2"}),
        ("2 4\n1 1 -4\n1 2 2\n2 1 2\n2 2 -3\n", {"kind": "qubo", "repeats": "merge"}),
        (SYMMETRIC_QUBO.replace("2 2\n", "2 4\n"), {"kind": "qubo", "qubo_entries": "coefficient"}),
        ("c two\np qubo 0 2 2 1\n0 0 -4\n1 1 -3\nc couplers\n0 1 4\n", {}),
        ("# vartype=BINARY\n0 0 -4\n0 1 1\n1 0 3.\n1 1 -3e0\n", {}),
    ],
)
def test_read_problem_each_qubo_format_gives_same_energies(read_text, text, options):
    problem = read_text(text, **options)
    assert problem.kind == "qubo"
    assert enumerate_qubo_energies(problem.weights).tolist() == [0, -3, -4, -3]


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_read_problem_dimod_files_match_dimod_reader(read_text, tmp_path, vartype):
    text = coo.dumps(
        dimod.generators.gnp_random_bqm(7, 0.6, vartype, random_state=1), vartype_header=True
    )
    model = coo.loads(text)
    weights, fields, kind, _ = read_text(text)
    states = np.array(list(itertools.product(sorted(model.vartype.value), repeat=7)))
    energies = ((states @ weights) * states).sum(axis=1) + (
        0 if fields is None else states @ fields
    )
    assert_allclose(energies, model.energies((states, range(7))), atol=1e-12)
    (tmp_path / "model").write_bytes(model.to_file().read())
    assert read_problem(tmp_path / "model")[:3] == (model, None, kind)


def test_read_problem_dimod_default_coo_has_fields_given_format_and_kind(read_text):
    text = coo.dumps(dimod.BQM({0: 0.5, 1: 0, 2: -1}, {(0, 1): 2, (2, 1): -3}, 0, "SPIN"))
    with pytest.raises(InputError, match="--format coo --kind ising"):
        read_text(text)
    weights, fields, _, _ = read_text(text, file_format="coo", kind="ising")
    assert_array_equal(weights.toarray(), [[0, 2, 0], [0, 0, -3], [0, 0, 0]])
    assert_array_equal(fields, [0.5, 0, -1])


@pytest.mark.parametrize("version", [1, 2])
def test_read_problem_dimod_binary_file_keeps_labels_and_offset(tmp_path, version):
    model = dimod.BQM({"a": 1e-9, ("b", 1): -2}, {("a", ("b", 1)): 3}, 7.5, "BINARY")
    (tmp_path / "model.bqm").write_bytes(model.to_file(version=version).read())
    assert read_problem(tmp_path / "model.bqm")[:3] == (model, None, "qubo")


def test_read_problem_networkx_edge_list_matches_adjacency_matrix(tmp_path):
    graph = networkx.karate_club_graph()
    networkx.write_weighted_edgelist(graph, tmp_path / "weighted")
    networkx.write_edgelist(graph, tmp_path / "unit", data=False)
    for name, weight in (("weighted", "weight"), ("unit", None)):
        expected = np.triu(networkx.to_numpy_array(graph, weight=weight))
        assert_array_equal(read_problem(tmp_path / name).weights.toarray(), expected)


@pytest.mark.parametrize("size", [2, 3, 4])
def test_read_problem_small_symmetric_matrix_is_not_parsed_as_edges(read_text, size):
    matrix = 3 - 3 * np.eye(size, dtype=int)
    text = "\n".join(" ".join(map(str, row)) for row in matrix)
    assert_array_equal(read_text(text).weights, matrix)


@pytest.mark.parametrize(
    ("text", "option_name", "options", "expected_total", "expected_size"),
    [
        ("1 2 1\n2 3 1\n1 3 5\n", "--format", {"file_format": "edges"}, 7, 3),
        ("1 2 1\n2 3 1\n1 3 5\n", "--format", {"file_format": "matrix"}, 19, 3),
        ("4 3\n1 2\n2 3\n1 4\n", "--format", {"file_format": "gset"}, 3, 4),
        ("2 0\n", "--format", {"file_format": "gset"}, 0, 2),
        ("1 2 1\n2 5 1\n", "--first-vertex", {"first_vertex": 0}, 2, 6),
        ("1 2 1\n2 5 1\n", "--first-vertex", {"first_vertex": 1}, 2, 5),
        ("3 1\n0 2 4\n", "--first-vertex", {"first_vertex": 0}, 4, 3),
        ("1 2 3\n2 1 3\n", "--repeats", {"repeats": "merge"}, 3, 2),
        ("1 2 3\n2 1 3\n", "--repeats", {"repeats": "sum"}, 6, 2),
        ("1 2 1,500\n", "--decimal", {"decimal": ","}, 1.5, 2),
        ("1 2 1,500\n", "--decimal", {"decimal": "."}, 1500, 2),
        ("1 2 1.200,5\n", "--decimal", {"decimal": ","}, 1200.5, 2),
        ("0,1,2\n1,2,5\n", "--header", {"header": True}, 5, 2),
        ("0,1,2\n1,2,5\n", "--no-header", {"header": False}, 7, 3),
        ("1 1 2\n1 2 5\n", "--kind", {"kind": "maxcut"}, 7, 2),
    ],
)
def test_read_problem_ambiguous_file_names_option_that_settles_it(
    read_text, text, option_name, options, expected_total, expected_size
):
    with pytest.raises(InputError, match=option_name):
        read_text(text)
    weights = read_text(text, **options).weights
    assert (weights.sum(), weights.shape[0]) == (expected_total, expected_size)


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        (GRAPH.replace("2 3 1\n", ""), {}, "line 1 declares 4 edges, but 3"),
        (GRAPH.replace("2 3 1", "2 5 1"), {}, "line 4 has a vertex above the 4"),
        (GRAPH.replace("2 3 1", "\n# x\n2.5 3 1"), {}, "line 6 must start with two vertices"),
        (GRAPH.replace("2 3 1", "2 1 1"), {}, "line 4 repeats an edge"),
        (GRAPH.replace("2 3 1", "2 1 3"), {"repeats": "merge"}, "line 4 .* another weight"),
        (GRAPH.replace("2 3 1", "2 3"), {}, "line 4 must hold 3"),
        (GRAPH.replace("2 3 1", "2 3 nan"), {}, "line 4 must hold 3"),
        (GRAPH.replace("2 3 1", "2 3 1i"), {}, "line 4 must hold 3"),
        (GRAPH.replace("4 4 ", "4000000000 4"), {}, "line 1 must declare 1 to"),
        (EDGES + "1 4000000000 1", {}, "line 5 must start with two vertices"),
        (EDGES, {"kind": "qubo"}, "--qubo-entries"),
        ("a b 1\nb c 1\n" + EDGES, {}, "line 2 is a second line of text"),
        ("weight,to,from\n" + EDGES.replace(" ", ","), {}, "line 1 must name the 3 columns"),
        ("from,to,weight\n1,2,\n2,3,\n3,4,\n", {}, "line 1 must name the 2 columns"),
        ("id,source,target\n" + EDGES.replace(" ", ","), {}, "line 1 must name the 3 columns"),
        (EDGES, {"decimal": ","}, "line 2 must hold 3"),
        (EDGES.replace(".", ","), {"decimal": "."}, "line 2 must hold 3"),
        (EDGES.replace("-2.5", "0,125"), {"decimal": "."}, "line 2 must hold 3"),
        (EDGES + "#REF! 3 1\n", {}, "line 5 must hold 3"),
        (EDGES.replace("\n", "%\n"), {}, "line 1 must hold 3"),
        ("from to weight\n- - kg\n" + EDGES, {}, "edge list, line 2 .* not '- - kg'"),
        (EDGES.replace("\n", " road\n"), {}, "edge list, line 1 .* not '1 2 1 road'"),
        ("# nothing\n", {}, "is empty"),
        (DIMACS + "n 1 5\n", {}, "line 8 must hold 3"),
        ("p cnf 2 1\n1 -2 0\n", {}, "`p cnf`"),
        ("p qubo 0 2 1 0\n0 0 1\n", {"kind": "ising"}, "omit --kind"),
        ("2\n" + 2 * SYMMETRIC_QUBO, {}, "--matrix"),
        (EDGES, {"file_format": "coo"}, "--kind"),
    ],
)
def test_read_problem_invalid_file_error_names_cause(read_text, text, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_text(text, **options)


def test_read_problem_large_graph_needs_memory_linear_in_file_size(tmp_path):
    path = tmp_path / "ring"
    path.write_text("".join(f"{i} {i + 1} -1\n" for i in range(50_000)))
    tracemalloc.start()
    try:
        assert read_problem(path).weights.nnz == 50_000
        assert tracemalloc.get_traced_memory()[1] < 6 * path.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("text", "expected_total"), [(SYMMETRIC_QUBO, -5), ("1 2 1\n2 3 1\n1 3 5\n", 19)]
)
def test_upgrade_settings_reads_file_as_release_0_2_0_did(tmp_path, text, expected_total):
    values = {"graph": tmp_path / "Q.txt"}
    values["graph"].write_text(text)
    values = upgrade_settings("ising", values, version=1)
    assert values["feedback"] == "sign"
    options = {"file_format": values["format"], "qubo_entries": values["qubo-entries"]}
    assert read_problem(values["graph"], kind="qubo", **options).weights.sum() == expected_total
