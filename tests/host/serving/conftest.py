import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cimcs.cli import main

JOURNAL_MACHINE = Path(__file__).with_name("journal_machine.py")


@pytest.fixture(autouse=True)
def _isolated_state(tmp_path, monkeypatch):
    monkeypatch.setenv("CIMCS_STATE", str(tmp_path / "state"))
    monkeypatch.setenv("CIMCS_KEYS", str(tmp_path / "keys" / "client.json"))


@pytest.fixture
def spawn():
    """Starts Python with the given arguments, and kills it when the test ends."""
    processes = []

    def start_process(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(
            subprocess.Popen([sys.executable, *map(str, arguments)], **pipes, **options)
        )
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def serve(spawn):
    """Runs `cimcs serve`, and returns the process with its `address`."""

    def start_process(*arguments, bind="tcp://127.0.0.1:0", **options):
        process = spawn("-m", "cimcs", "serve", *arguments, "--bind", bind, **options)
        announcement = process.stdout.readline()
        assert announcement, process.stderr.read()
        process.address = announcement.split()[-1]
        return process

    return start_process


@pytest.fixture
def serve_journalled(serve, tmp_path):
    """Serves the journalled machine. `process.journal()` gives the lines so far."""
    path = tmp_path / "journal"

    def start_process(*arguments, **options):
        target = f"{JOURNAL_MACHINE}:Journalled"
        process = serve(target, f"--set=journal={path}", *arguments, **options)
        process.journal = lambda: path.read_text().splitlines()
        return process

    return start_process


@pytest.fixture(scope="session")
def journalled_class():
    return runpy.run_path(str(JOURNAL_MACHINE))["Journalled"]


@pytest.fixture(scope="session")
def cli():
    return lambda *arguments, **env: CliRunner().invoke(
        main, list(map(str, arguments)), env=env, catch_exceptions=False
    )
