import json
import pkgutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from cimcs.cli import commands, main
from cimcs.io.arrays import read_array
from cimcs.machines import served_emulator
from cimcs.synthetic import random_instance

PROBLEM = random_instance(120, 0.6, 0.08, seed=3)
PAPER_OPTIONS = "--method paper --eta 0.001"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("A.npy", PROBLEM.A)
    np.save("y.npy", PROBLEM.y)
    return tmp_path


def run_command(command_line, expect_success=True):
    result = CliRunner().invoke(main, command_line.split(), catch_exceptions=False)
    assert (result.exit_code == 0) == expect_success, result.output
    return result.output


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        ("A.npy y.npy", "x.npy"),
        (f"A.npy y.npy {PAPER_OPTIONS} --off-support field --gain 0.25", "x.npy"),
        ("both.npz", "x.csv"),
        ("named.mat --matrix sensing --target data", "x.mat"),
        ("A.mtx y.csv", "x.npy"),
        ("A.tsv y.npy --start lasso", "x.npy"),
    ],
)
def test_solve_each_file_format_recovers_signal(directory, arguments, output):
    np.savez("both.npz", a=PROBLEM.A, Y=PROBLEM.y)
    scipy.io.savemat("named.mat", {"sensing": PROBLEM.A, "data": PROBLEM.y})
    scipy.io.mmwrite("A.mtx", scipy.sparse.coo_array(PROBLEM.A))
    np.savetxt("A.tsv", PROBLEM.A, delimiter="\t")
    np.savetxt("y.csv", PROBLEM.y, header="y", comments="")
    assert "Converged" in run_command(f"solve {arguments} -o {output}")
    assert_allclose(
        read_array(directory / output, default_names=["x"]).ravel(), PROBLEM.x, atol=1e-8
    )


def test_solve_single_table_writes_column_names_and_intercept(directory):
    X = np.random.default_rng(0).standard_normal((40, 4))
    rows = np.column_stack([X, 7 + 2 * X[:, 1] - X[:, 3], X[:, 0]]).tolist()
    lines = [f"s{i};" + ";".join(map(repr, row)) for i, row in enumerate(rows)]
    (directory / "t.csv").write_text("\n".join(["id;u;=v;w;$z$;Fat;leak", *lines]))
    output = run_command(
        "solve t.csv --target fat --ignore leak --sparsity 2 -o c.csv --plot p.png"
    )
    assert "Left out 'id': identifiers" in output
    assert "=v" in output
    names, values = np.loadtxt("c.csv", str, delimiter=",", unpack=True).tolist()
    assert names == ["column", "u", "'=v", "w", "$z$", "(intercept)"]
    assert_allclose(np.array(values[1:], float), [0, 2, 0, -1, 7], atol=1e-9)
    assert np.ptp(Image.open("p.png").convert("L")) > 200


def test_solve_tecator_with_column_pattern_selects_best_subset(shared_data):
    table = shared_data / "sparse" / "tecator.csv"
    output = run_command(f"solve {table} --target fat --columns absorbance_* --sparsity 3")
    assert [word for word in output.split() if word.startswith("absorbance")] == [
        f"absorbance_{number}" for number in (37, 38, 51)
    ]


def test_solve_extended_lasso_recovers_signs():
    np.save("y.npy", PROBLEM.A @ np.sign(PROBLEM.x))
    run_command("solve A.npy y.npy --method extended-lasso --noise-bound 0.05 -o x.npy")
    assert_array_equal(np.sign(np.load("x.npy")), np.sign(PROBLEM.x))


def test_solve_trace_final_signs_match_support():
    run_command(f"solve A.npy y.npy {PAPER_OPTIONS} -o x.npy --trace t.npy")
    assert_array_equal(np.load("t.npy")[-1] > 0, np.load("x.npy") != 0)
    run_command(f"solve A.npy y.npy {PAPER_OPTIONS} --eta-start 0.5 --trace t.npy --trace-anneal 1")
    first_fields = PROBLEM.y @ PROBLEM.A / np.linalg.norm(PROBLEM.A, axis=0)
    assert_array_equal(np.load("t.npy")[-1] > 0, np.abs(first_fields) > 0.5)
    run_command(f"solve A.npy y.npy {PAPER_OPTIONS} --trace t.png")
    assert np.ptp(Image.open("t.png").convert("L")) > 200


def test_repeat_moved_record_reproduces_result(directory):
    # At this noise level the result depends on both the seed and the profile.
    (directory / "noisy.toml").write_text("[optics]\nsaturation_photons = 10\n")
    command_line = "solve A.npy y.npy --method paper --eta 0.1 --gain 0.25 --profile noisy.toml"
    run_command(f"{command_line} --seed 5 -o x.npy --record")
    run_command(f"{command_line} --seed 6 -o other.npy")
    assert not np.array_equal(np.load("x.npy"), np.load("other.npy"))
    record = json.loads((directory / "x.npy.record.json").read_text())
    assert (record["settings"]["seed"], len(record["history"])) == (5, 51)
    assert record["versions"]["numpy"] == np.__version__

    (directory / "moved").mkdir()
    for name in ("A.npy", "y.npy", "x.npy.record.json"):
        (directory / name).rename(directory / "moved" / name)
    (directory / "noisy.toml").unlink()
    assert "is the same" in run_command("repeat moved/x.npy.record.json -o again.npy")
    assert_array_equal(np.load("again.npy"), np.load("x.npy"))
    assert "differs" in run_command("repeat moved/x.npy.record.json --profile default")
    np.save("moved/y.npy", 2 * PROBLEM.y)
    assert "has changed" in run_command("repeat moved/x.npy.record.json", expect_success=False)


def test_repeat_record_of_stopped_server_reproduces_result():
    with served_emulator(pulses=64) as address:
        run_command(
            f"solve A.npy y.npy --method paper --eta 0.05 --machine {address} -o x.npy --record"
        )
    assert "is the same" in run_command("repeat x.npy.record.json")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("A.npy nan.npy", "y must be finite"),
        ("A.npy short.npy", "72 rows"),
        ("empty.npy y.npy", "its shape is (0, 3)"),
        ("A.npy y.npy --eta -1", "eta"),
        ("A.npy", "give the file with y"),
        ("text.npy y.npy", "cannot read text.npy"),
        ("A.npy y.npy -o y.npy", "already uses it"),
        ("A.npy y.npy -o x.xlsx", ".npy, .csv, .mat"),
        ("A.npy y.npy -o nowhere/x.npy", "no directory nowhere"),
        ("A.npy y.npy --profile fast", "neither a file nor one of"),
        ("A.npy y.npy --method extended-lasso", "needs --noise-bound"),
        ("t.csv --target fit", "there are: 'a', 'fat'"),
    ],
)
def test_solve_invalid_input_prints_one_error_line(directory, arguments, expected_message):
    np.save("nan.npy", np.full_like(PROBLEM.y, np.nan))
    np.save("short.npy", PROBLEM.y[1:])
    np.save("empty.npy", np.zeros((0, 3)))
    (directory / "text.npy").write_text("1 2 3")
    (directory / "t.csv").write_text("a,fat\n1.5,2\n")
    (line,) = run_command(f"solve {arguments}", expect_success=False).splitlines()
    assert expected_message in line
    assert_array_equal(np.load("y.npy"), PROBLEM.y)


def test_command_table_lists_every_command_module():
    module_names = sorted(module.name for module in pkgutil.iter_modules(commands.__path__))
    assert main.list_commands(None) == module_names


def test_help_option_imports_no_numba_scipy_or_matplotlib():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cimcs", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported_modules
    assert not imported_modules & {"numba", "scipy", "matplotlib"}


@pytest.mark.parametrize(
    "options", ["--levels -1 1 --runs 8", f"{PAPER_OPTIONS} --feedback amplitude", "--l2 0.1"]
)
def test_solve_with_solver_option_records_error_estimate_and_replays(directory, options):
    x = np.where(PROBLEM.x > 0, 1, -1) if "levels" in options else PROBLEM.x
    np.save("y.npy", PROBLEM.A @ x)
    run_command(f"solve A.npy y.npy -o x.npy --record {options}")
    norms = np.linalg.norm(PROBLEM.A, axis=0)
    error = np.linalg.norm(norms * (np.load("x.npy") - x)) / np.linalg.norm(norms * x)
    assert (error > 0.05) == ("--l2" in options)
    summary = json.loads((directory / "x.npy.record.json").read_text())["summary"]
    assert summary["relative_error"] == pytest.approx(error, abs=1e-6)
    assert "is the same" in run_command("repeat x.npy.record.json")


@pytest.mark.parametrize("options", ["", "--feedback sign", "--profile default"])
def test_repeat_levels_record_runs_on_same_machine(directory, options):
    np.save("y.npy", PROBLEM.A @ (PROBLEM.x > 0))
    recorded = run_command(f"solve A.npy y.npy --levels 0 1 -o x.npy --record {options}")
    replayed = run_command("repeat x.npy.record.json -o again.npy")
    assert "round trips" in recorded
    assert replayed.startswith(recorded)
