import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.image import imread

import cimcs
from cimcs.cli import main
from cimcs.synthetic import random_instance

# A cycle of odd length 5, so the maximum cut has 4 edges.
PENTAGON = "5 5\n1 2 1\n2 3 1\n3 4 1\n4 5 1\n5 1 1\n"


@pytest.fixture(autouse=True)
def _create_graph_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("graph").write_text(PENTAGON)


def run_command(command_line, expect_success=True):
    result = CliRunner().invoke(main, command_line.split(), catch_exceptions=False)
    assert (result.exit_code == 0) == expect_success, result.output
    return result.output


@contextmanager
def start_lab_server():
    command_line = (
        "serve emulator --profile lab --pulses 64 --bind tcp://127.0.0.1:0 --calibration saved.json"
    )
    command = [sys.executable, "-m", "cimcs", *command_line.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def test_calibrate_lab_server_enables_reconstruction_after_restart():
    with start_lab_server() as address:
        assert "cimcs calibrate" in run_command(
            f"ising graph --machine {address}", expect_success=False
        )
        assert "not calibrated" in run_command(f"calibrate {address} --read", expect_success=False)
        output = run_command(f"calibrate {address} -o copy.json --precision 0.01")
    assert "3 round trips" in output
    assert "5 slots" in output
    assert Path("copy.json").read_bytes() == Path("saved.json").read_bytes()
    assert imread("copy.png").std() > 0
    problem = random_instance(56, 0.7, 0.1, seed=3)
    with start_lab_server() as address:
        result = cimcs.reconstruct(problem.A, problem.y, method="paper", eta=0.01, machine=address)
        read_output = run_command(f"calibrate {address} --read -o read.json")
        status_output = run_command(f"status {address}")
    assert problem.rmse(result.x) < 0.01
    assert Path("read.json").read_bytes() == Path("copy.json").read_bytes()
    date = json.loads(Path("copy.json").read_text())["controller"]["measured_at"]
    assert date in read_output
    assert f"yes, at {date}" in status_output


def test_ising_with_all_outputs_writes_spins_trace_and_repeatable_record():
    output = run_command("ising graph --runs 4 -o spins.npy --trace pulses.png --record")
    assert "machine alone:  energy -3, cut 4" in output
    spins = np.load("spins.npy")
    assert spins @ np.roll(spins, 1) == -3
    assert imread("pulses.png").std() > 0
    assert "is the same" in run_command("repeat spins.npy.record.json")


def test_ising_record_without_profile_stores_derived_profile():
    np.save("W.npy", np.triu(np.random.default_rng(0).random((80, 80)) < 0.5, 1))
    run_command("ising W.npy --runs 2 --round-trips 40 -o spins.npy --record")
    profile = json.loads(Path("spins.npy.record.json").read_text())["profile"]
    assert profile["optics"]["round_trip_lifetimes"] == 1
    assert "is the same" in run_command("repeat spins.npy.record.json")


def test_ising_with_time_limit_records_every_run_and_replays_without_limit():
    np.save("W.npy", np.triu(np.random.default_rng(0).choice([-1, 1], (60, 60)), 1))
    options = "--time-limit 0.01 --pump 0.5,1 --gain 0.05 --round-trips 20 --target-energy -1e6"
    outputs = "-o spins.npy --samples all.npy --trace trace.npy --record --json"
    summary = json.loads(run_command(f"ising W.npy {options} {outputs}"))
    record = json.loads(Path("spins.npy.record.json").read_text())
    samples = np.load("all.npy")
    assert record["summary"] == summary
    assert (record["settings"]["runs"], record["settings"]["time-limit"]) == (len(samples), None)
    assert summary["samples"] == ["".join(np.where(row > 0, "+", "-")) for row in samples]
    assert summary["machine_energies"] == np.vecdot(samples @ np.load("W.npy"), samples).tolist()
    assert (summary["success_probability"], summary["time_to_solution_s"]) == (0, None)
    assert np.load("trace.npy").shape == (20, 60)
    assert "is the same" in run_command("repeat spins.npy.record.json")


def test_ising_qubo_from_csv_prints_minimum_as_json():
    Path("Q.csv").write_text("-1,3,0\n0,-2,0\n0,0,-4\n")
    summary = json.loads(run_command("ising Q.csv --kind qubo --runs 4 --json -o x.csv"))
    assert (summary["energy"], summary["cut"]) == (-6, None)
    assert np.loadtxt("x.csv").tolist() == [0, 1, 1]


@pytest.mark.parametrize("name", ["lab", "stanford2016", "ntt2016"])
def test_ising_on_imperfect_embedded_emulator_finds_maximum_cut(name):
    assert "machine alone:  energy -3, cut 4" in run_command(
        f"ising graph --runs 4 --profile {name}"
    )


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("ising graph --trace pulses.txt", ".png"),
        ("ising graph -o graph", "already uses it"),
        ("ising graph --record", "-o"),
        ("calibrate nowhere -o missing/copy.json", "no directory"),
        ("calibrate nowhere -o copy.png", "already uses it"),
    ],
)
def test_command_with_invalid_options_prints_one_error_line(command_line, expected_message):
    (error_line,) = run_command(command_line, expect_success=False).splitlines()
    assert expected_message in error_line
