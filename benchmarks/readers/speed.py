"""Reading tables and graphs. Each peer is told the file's dialect, which cimcs infers."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse

from cimcs.io.arrays import read_array
from cimcs.io.graphs.reader import read_problem
from cimcs.io.tables.options import TableOptions
from cimcs.io.tables.reader import read_table
from cimcs.ising.generators import generate_instance
from harness.features import CLI, PYTHON, SEED, Feature, Workload


def prepare_numeric_csv(row_count, workspace):
    path = workspace.directory / "A.csv"
    np.savetxt(path, np.random.default_rng(SEED).standard_normal((row_count, 200)), "%.9g", ",")
    candidates = [
        ("NumPy", partial(np.loadtxt, path, delimiter=",")),
        ("pandas", lambda: pd.read_csv(path, header=None, dtype=float).to_numpy()),
    ]
    return Workload(lambda _: read_array(path), list_peers=lambda _: candidates)


def prepare_mixed_table(row_count, workspace):
    """A spreadsheet's export, with identifiers, a categorical column and decimal commas."""
    rng = np.random.default_rng(SEED)
    frame = pd.DataFrame(rng.standard_normal((row_count, 20))).add_prefix("x")
    frame["y"] = frame.x0 - frame.x1 + 0.1 * rng.standard_normal(row_count)
    frame["site"] = rng.choice(["north", "south", "west"], row_count)
    frame["name"] = [f"sample {index}" for index in range(row_count)]
    path = workspace.directory / "table.csv"
    frame.to_csv(path, sep=";", decimal=",", float_format="%.6f", index=False)

    def read_with_pandas():
        table = pd.read_csv(path, sep=";", decimal=",", usecols=lambda name: name != "name")
        return pd.get_dummies(table, drop_first=True).to_numpy(float)

    return Workload(
        lambda _: read_table(path, TableOptions(indicators=True)),
        list_peers=lambda _: [("pandas", read_with_pandas)],
        prepare_command=lambda: partial(workspace.run_cli, "solve", path, "--target=y"),
    )


def prepare_edge_list(edge_count, workspace):
    weights = generate_instance("sparse", edge_count // 10, signed=True, seed=SEED).weights
    edges = scipy.sparse.triu(weights).tocoo()
    path = workspace.directory / "edges.txt"
    np.savetxt(path, np.column_stack([edges.row, edges.col, edges.data]), "%d")

    def read_with_numpy():
        rows, columns, values = np.loadtxt(path, int, unpack=True)
        return scipy.sparse.csr_array((values, (rows, columns)))

    return Workload(lambda _: read_problem(path), list_peers=lambda _: [("NumPy", read_with_numpy)])


FEATURES = [
    Feature("numeric CSV", (100, 2100, 21_000), "rows", prepare_numeric_csv),
    Feature("mixed CSV", (200, 21_000, 210_000), "rows", prepare_mixed_table, (PYTHON, CLI)),
    Feature("edge list", (1000, 90_000, 900_000), "edges", prepare_edge_list),
]
