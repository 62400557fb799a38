import csv
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import dask
import distributed
import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import cimcs
from cimcs.cli import main
from cimcs.machines import served_emulator
from cimcs.studies import execute
from cimcs.studies.study import load_study
from cimcs.studies.sweep import sweep
from cimcs.studies.table import lock_table
from cimcs.studies.trial import ReconstructionRun
from cimcs.synthetic import random_instance
from cimcs_emulator.machine import EmulatorMachine
from cimcs_emulator.profile import load_profile
from cimcs_protocol.messages import Configure

STUDY = """
trials = {trials}
[problem]
size = 120
alpha = 0.6
sparseness = [0.1, 0.2]
beta = 0.01
[solver]
method = ["paper", "lasso"]
eta = 0.05
"""


@pytest.fixture
def study(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(STUDY.format(trials=2))
    return path


def run_sweep_cli(study, *arguments):
    result = CliRunner().invoke(main, ["sweep", str(study), *map(str, arguments)])
    return result.output if result.exit_code == 0 else f"failed {result.output}"


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture
def wait_for_cluster(wait_until):
    """`wait_until`, with enough time for new processes to compile their kernels."""
    return partial(wait_until, timeout_s=240.0)


def test_sweep_row_seed_reproduces_scores(study):
    assert "8 runs, 8 of them new" in run_sweep_cli(study, "--workers", 1)
    row = read_rows(study.with_suffix(".csv"))[5]
    assert (row["sparseness"], row["method"], row["trial"]) == ("0.2", "paper", "1")
    problem = random_instance(120, 0.6, 0.2, 0.01, seed=int(row["seed"]))
    x = cimcs.reconstruct(problem.A, problem.y, method="paper", eta=0.05, seed=int(row["seed"])).x
    assert float(row["rmse"]) == pytest.approx(problem.rmse(x))
    assert int(row["missed"]) == np.sum((x == 0) & (problem.x != 0))
    assert int(row["spurious"]) == np.sum((x != 0) & (problem.x == 0))


def test_sweep_every_method_and_start_recovers_easy_problem(study):
    study.write_text("""
        timed = true
        [problem]
        size = 100
        alpha = 0.7
        sparseness = 0.08
        source = ["gaussian", "gamma"]
        [[solver]]
        method = ["auto", "l1", "extended-lasso"]
        [[solver]]
        method = "paper"
        eta = 0.001
        start = ["zero", "truth", "lasso", "extended-lasso"]
    """)
    assert "14 runs" in run_sweep_cli(study, "--workers", 1)
    for row in read_rows(study.with_suffix(".csv")):
        assert float(row["rmse"]) < 1e-3 < 1e3 * float(row["seconds"])


@pytest.mark.parametrize("end_offset", [-1, -2, -3, -30, -400])
def test_sweep_truncated_table_resumes(study, end_offset):
    run_sweep_cli(study, "--workers", 1)
    table = study.with_suffix(".csv")
    complete_content = table.read_bytes()
    table.write_bytes(complete_content[:end_offset])
    assert "8 of them" not in run_sweep_cli(study, "--workers", 1)
    assert table.read_bytes() == complete_content


def test_sweep_extended_study_resumes_and_changed_study_is_rejected(study):
    run_sweep_cli(study, "--workers", 1)
    table = study.with_suffix(".csv")
    table.write_bytes(table.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    study.write_text(STUDY.format(trials=3) + "[machine]\ncontroller.coupling_bits = [8, 6]")
    assert "18 runs, 10 of them new" in run_sweep_cli(study, "--workers", 1)
    before = table.read_bytes()
    study.write_text(study.read_text().replace("0.05", "0.06"))
    assert "a run that this study lacks" in run_sweep_cli(study, "--workers", 1)
    assert table.read_bytes() == before


def test_sweep_user_column_is_preserved_on_resume(study):
    run_sweep_cli(study, "--workers", 1)
    table = study.with_suffix(".csv")
    header, *lines = table.read_text().splitlines(keepends=True)
    table.write_text(f"notes,{header}" + "".join(f"seen,{line}" for line in lines))
    study.write_text(STUDY.format(trials=3))
    assert "4 of them new" in run_sweep_cli(study, "--workers", 1)
    assert [row["notes"] for row in read_rows(table)] == ["seen", "seen", ""] * 4


def test_sweep_explicit_pulse_count_matches_machine_of_that_size(study):
    study.write_text(STUDY.format(trials=1) + "[[machine]]\n[[machine]]\ncontroller.pulses = 40")
    run_sweep_cli(study, "--workers", 1)
    fitted, small = read_rows(study.with_suffix(".csv"))[:2]
    problem = random_instance(120, 0.6, 0.1, 0.01, seed=int(small["seed"]))
    machine = EmulatorMachine(load_profile().with_pulses(40))
    options = {"method": "paper", "eta": 0.05, "seed": int(small["seed"]), "machine": machine}
    result = cimcs.reconstruct(problem.A, problem.y, **options)
    assert float(small["rmse"]) == pytest.approx(problem.rmse(result.x))
    assert int(small["uploads"]) == result.uploads > int(fitted["uploads"])


def test_sweep_foreign_or_locked_output_is_rejected(study):
    assert "not a comma-separated table" in run_sweep_cli(study, "-o", study)
    assert study.read_text() == STUDY.format(trials=2)
    with lock_table(study.with_suffix(".csv")):
        assert "another sweep" in run_sweep_cli(study)


def test_sweep_failed_run_finishes_other_runs(study):
    problem = "[problem]\nsize = 20\nalpha = [2, 0.5]\nsparseness = 0.1\nbeta = 1\n"
    study.write_text(problem + "[solver]\nmethod = 'l1'")
    output = run_sweep_cli(study, "--workers", 1)
    assert output.startswith("failed")
    assert "lacks 1 of 2 runs" in output
    assert [row["alpha"] for row in read_rows(study.with_suffix(".csv"))] == ["0.5"]


@pytest.fixture
def cheap_runs(study):
    study.write_text(
        "trials = 64\n[problem]\nsize = 8\nalpha = 1\nsparseness = 0.2\n[solver]\nmethod = 'l1'"
    )
    return load_study(study).runs


def start_threaded_cluster():
    """A cluster in this process, whose worker sees monkeypatched functions."""
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback)


@pytest.fixture
def threaded_scheduler():
    with start_threaded_cluster() as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("use_dask", [False, True])
@pytest.mark.parametrize("error_type", [OSError, RuntimeError, ImportError, KeyError, MemoryError])
def test_sweep_exception_in_one_run_names_it_and_finishes_others(
    study, cheap_runs, threaded_scheduler, monkeypatch, error_type, use_dask
):
    def compute_scores(run, machine):
        if run.trial == 5:
            raise error_type("injected")
        return {"rmse": 0.0}

    monkeypatch.setattr(ReconstructionRun, "compute_scores", compute_scores)
    monkeypatch.setattr(execute, "_limit_worker_threads", lambda: None)
    output = run_sweep_cli(
        study, *(("--scheduler", threaded_scheduler) if use_dask else ("--workers", 1))
    )
    assert f"lacks 1 of 64 runs: run {cheap_runs[5].name} (size = 8," in output
    assert f"trial = 5, seed = {cheap_runs[5].seed}) failed: {error_type.__name__}: " in output
    assert "injected" in output
    trials = [int(row["trial"]) for row in read_rows(study.with_suffix(".csv"))]
    assert trials == [trial for trial in range(64) if trial != 5]


@pytest.mark.usefixtures("cheap_runs")
def test_sweep_worker_setup_error_is_not_a_lost_scheduler(study, threaded_scheduler, monkeypatch):
    def load_missing_library():
        raise OSError("no BLAS")

    monkeypatch.setattr(execute, "_limit_worker_threads", load_missing_library)
    output = run_sweep_cli(study, "--scheduler", threaded_scheduler)
    assert "cannot start a task" in output
    assert "OSError: no BLAS" in output


def test_on_dask_closed_scheduler_is_reported_as_lost(cheap_runs, monkeypatch):
    monkeypatch.setattr(execute, "_execute_task", lambda task: [{}] * len(task))
    monkeypatch.setattr(execute, "_MAX_TASKS_IN_FLIGHT", 1)
    with start_threaded_cluster() as cluster:
        outcomes = execute.execute_on_dask(cheap_runs, cluster.scheduler_address, 1)
        next(outcomes)
    with pytest.raises(ConnectionError, match="lost the Dask scheduler"):
        list(outcomes)


def test_on_dask_run_that_kills_its_worker_fails_alone(cheap_runs, monkeypatch):
    def execute_task(task):
        if any(run.trial == 5 for run in task):
            os._exit(1)
        return [{"rmse": 0.0}] * len(task)

    monkeypatch.setattr(execute, "_execute_task", execute_task)
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        outcomes = list(execute.execute_on_dask(cheap_runs[:32], None, 1))
    assert sorted(run.trial for run, _ in outcomes) == list(range(32))
    assert [run.trial for run, scores in outcomes if isinstance(scores, str)] == [5]


def test_sweep_invalid_address_is_rejected_before_any_run(study):
    assert run_sweep_cli(study, "--machine", 5555).startswith("failed Error: an address looks like")
    assert not study.with_suffix(".csv").exists()


def test_sweep_leased_machine_waits_for_release(study, caplog, wait_for_cluster):
    table = study.with_suffix(".csv")
    with served_emulator(pulses=256) as address:
        with cimcs.open_machine(address) as other_client:
            other_client.configure(Configure())
            sweep_thread = threading.Thread(
                target=sweep,
                args=(load_study(study, machine=address), table),
                kwargs={"workers": 1},
            )
            sweep_thread.start()
            wait_for_cluster(lambda: "Waiting" in caplog.text)
            assert not read_rows(table)
        sweep_thread.join()
    served = [row for row in read_rows(table) if row["machine"] == address]
    assert [row["method"] for row in served] == ["paper"] * 4
    assert max(float(row["rmse"]) for row in served) < 0.03


def test_execute_on_dask_local_cluster_uses_loopback_and_gives_same_rows(study):
    runs = load_study(study).runs
    outcomes = execute.execute_on_dask(runs, None, 1)
    this_process = psutil.Process()
    before = {connection.laddr for connection in this_process.net_connections()}
    first = next(outcomes)
    connections = [
        c
        for start_process in (this_process, *this_process.children(True))
        for c in start_process.net_connections()
    ]
    listening = {c.laddr for c in connections if c.status == "LISTEN"} - before
    assert {address.ip for address in listening} == {"127.0.0.1"}
    # Results are too small to spill, so a worker that paused for memory would never resume.
    pause = distributed.get_client().run(
        lambda dask_worker: dask_worker.memory_manager.memory_pause_fraction
    )
    assert set(pause.values()) == {False}
    rmse_by_run = {run.name: scores["rmse"] for run, scores in (first, *outcomes)}
    assert rmse_by_run == {
        run.name: scores["rmse"] for run, scores in execute.execute_in_process(runs)
    }


@contextmanager
def start_process(*arguments):
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)]) as child:
        try:
            yield child
        finally:
            child.kill()


def test_sweep_killed_worker_and_client_loses_no_row(study, tmp_path, wait_for_cluster):
    study.write_text(STUDY.format(trials=30))
    table = study.with_suffix(".csv")
    scheduler_file = tmp_path / "scheduler.json"
    loopback = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
    with ExitStack() as stack:
        stack.enter_context(
            start_process(
                "dask", "scheduler", *loopback, "--port=0", "--scheduler-file", scheduler_file
            )
        )
        wait_for_cluster(
            lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}")
        )
        address = json.loads(scheduler_file.read_text())["address"]
        worker = "dask", "worker", address, *loopback, "--no-nanny", "--nthreads=1"
        command = "cimcs", "sweep", study, "--scheduler", address

        first_worker = stack.enter_context(start_process(*worker))
        with start_process(*command):
            wait_for_cluster(lambda: table.exists() and len(read_rows(table)) >= 8)
            first_worker.kill()  # It is the only worker, so it has tasks in progress.
            first_worker.wait()
            stack.enter_context(start_process(*worker))
            wait_for_cluster(lambda: len(read_rows(table)) >= 32)
        finished_count = len(read_rows(table))
        assert finished_count < 120
        assert f"{120 - finished_count} of them new" in run_sweep_cli(study, "--scheduler", address)
    run_sweep_cli(study, "--workers", 1, "-o", tmp_path / "alone.csv")
    assert table.read_bytes() == (tmp_path / "alone.csv").read_bytes()


def test_sweep_unreachable_scheduler_prints_one_line_error(study, monkeypatch):
    monkeypatch.setattr(execute, "_CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        output = run_sweep_cli(study, "--scheduler", f"tcp://127.0.0.1:{reserved.getsockname()[1]}")
    assert output.startswith("failed Error: no Dask scheduler answers")
    assert output.count("\n") == 1
