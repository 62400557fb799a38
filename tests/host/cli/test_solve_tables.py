from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from click.testing import CliRunner
from numpy.testing import assert_allclose

from cimcs.cli import main
from cimcs.io.tables.grid import CellGrid

A = np.random.default_rng(0).integers(0, 9, (12, 4)) + 0.5
X = np.array([0, 2, 0, -3])
Y = A @ X


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command_line, exit_code=0):
    result = CliRunner().invoke(main, command_line.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def write_rows(name, values, header=None, delimiter=","):
    rows = np.asarray(values, object).reshape(len(values), -1)
    lines = [delimiter.join(map(str, row)) for row in rows]
    Path(name).write_text("\n".join([header] * (header is not None) + lines) + "\n")


def assert_solution(arguments, expected=X):
    output = run_command(f"solve {arguments} --sparsity 2 -o x.npy")
    assert_allclose(np.load("x.npy"), expected, atol=1e-9)
    return output


@pytest.mark.parametrize(
    ("matrix_header", "y_header", "option"),
    [
        ("0,1,2,3", "0", ""),
        ("850,852,854,856", "0", "--header"),
        ("850,852,854,856", None, "--header"),
        (None, "y", "--no-header"),
        ("# design matrix of run 2", None, ""),
    ],
)
def test_solve_two_tables_with_any_headers_recovers_signal(matrix_header, y_header, option):
    write_rows("A.csv", A, matrix_header)
    write_rows("y.csv", Y, y_header)
    assert assert_solution(f"A.csv y.csv {option}").startswith("Read 12 x 4 (rows x columns)")


def test_solve_integer_table_below_default_header_requires_option():
    write_rows("A.csv", (2 * A).astype(int), "0,1,2,3")
    write_rows("y.csv", (2 * Y).astype(int), "0")
    assert "--header or --no-header" in run_command("solve A.csv y.csv", 1)
    assert_solution("A.csv y.csv --header")


@pytest.mark.parametrize("y_name", ["y.csv", "y.npy", "row.csv"])
def test_solve_drop_missing_in_two_files_keeps_rows_aligned(y_name):
    matrix, y = A.copy(), Y.copy()
    matrix[2, 1] = y[7] = np.nan
    write_rows("A.csv", matrix)
    write_rows("y.csv", y)
    write_rows("row.csv", y[None])
    np.save("y.npy", y)
    assert "--drop-missing" in run_command(f"solve A.csv {y_name}", 1)
    assert "data rows 3, 8." in assert_solution(f"A.csv {y_name} --drop-missing")


def test_solve_drop_missing_with_sparse_matrix_keeps_rows_aligned():
    scipy.sparse.save_npz("A.npz", scipy.sparse.coo_array(A))
    write_rows("y.csv", [*Y[:3], "NA", *Y[4:]])
    assert_solution("A.npz y.csv --drop-missing")


def test_solve_empty_rows_in_different_positions_are_rejected():
    write_rows("A.csv", [*A[:2], [""] * 4, *A[3:]])
    write_rows("y.csv", [*Y[:7], "", *Y[8:]])
    assert "empty rows in different positions" in run_command("solve A.csv y.csv --drop-missing", 1)


def test_solve_y_with_too_many_rows_is_rejected_before_parsing(monkeypatch):
    np.save("A.npy", A)
    write_rows("y.csv", np.ones((1000, 3)))
    monkeypatch.delattr(CellGrid, "_read_rows")
    assert "14 or more rows, but A needs 12" in run_command("solve A.npy y.csv", 1)


def write_survey():
    labels = ["=no", "=yes", "=no"] * 4
    y = 2 * A[:, 0] + 10 * (np.array(labels) == "=yes")
    rows = [[i + 100, f"2024-01-{i + 10}", labels[i], *A[i, :2], y[i]] for i in range(12)]
    write_rows("t.csv", rows, "id,day,@smoker,a,b,y")


def test_solve_categorical_column_becomes_indicator_written_as_text():
    write_survey()
    assert "Left out 'id'" in assert_solution("t.csv --target y", [10, 2, 0])
    run_command("solve t.csv --target y --sparsity 2 -o x.csv")
    assert Path("x.csv").read_text().splitlines()[1].startswith("'@smoker==yes,")


def test_solve_workbook_is_rejected_with_advice_to_save_csv():
    Path("t.xlsx").write_bytes(b"PK")
    assert "Save a spreadsheet as CSV" in run_command("solve t.xlsx --target y", 1)


def test_solve_bundle_with_signal_uses_phi_as_matrix():
    scipy.io.savemat("all.mat", {"x": X, "Phi": A, "y": Y})
    assert assert_solution("all.mat").startswith("Read A from the variable 'Phi'")
