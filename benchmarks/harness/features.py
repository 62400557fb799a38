"""How a subject's `speed` module describes its rows, which it lists in `FEATURES`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cimcs.serving.child_process import run_child_server

PYTHON, SOCKET, CLI, FIXED_COST = "Python", "socket", "CLI", "fixed cost"
ALL_INTERFACES = (PYTHON, SOCKET, CLI)
SEED = 770_001  # No solver or default was developed on it.
MEMORY_POLL_INTERVAL_S = 0.02

Job = Callable[[], Any]


class Workload(NamedTuple):
    """One input. Every job returns an answer that `compute_error` accepts.

    call: the Python call, given a server's address or None.
    list_peers: given the error of cimcs, returns (name, job) for each candidate setting.
    prepare_command: writes the input files, and returns the job that runs the CLI.
    error_floor: a peer's error below this counts as a match.
    server: the arguments of `cimcs serve`, for the socket row.
    min_round_count: the fewest timed calls, however long they take.
    """

    call: Callable[[str | None], Any] | None = None
    compute_error: Callable[[Any], float] | None = None
    list_peers: Callable[[float | None], list[tuple[str, Job]]] | None = None
    prepare_command: Callable[[], Job] | None = None
    error_floor: float = 0.0
    server: Sequence[str] = ("emulator",)
    min_round_count: int = 1


class Feature(NamedTuple):
    """A row for each interface. `sizes` give a small, a usual and ten times the usual workload.

    `prepare(size, workspace)` returns a `Workload`.
    """

    name: str
    sizes: Sequence[int]
    unit: str
    prepare: Callable[[int, "Workspace"], Workload]
    interfaces: Sequence[str] = (PYTHON,)


def read_peak_rss_kb(pid):
    """Read /proc, because `ru_maxrss` cannot be reset and includes the parent's memory."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


class Workspace(ExitStack):
    """The temporary files and child processes of one row."""

    def __init__(self):
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.command_peak_rss_kb = 0
        self._addresses = {}

    def create_directory(self):
        return Path(tempfile.mkdtemp(dir=self.directory))

    def start_server(self, *arguments):
        """Return the address of `cimcs serve ARGUMENTS`, which starts once for each row."""
        if arguments not in self._addresses:
            self._addresses[arguments] = self.enter_context(run_child_server(*arguments))
        return self._addresses[arguments]

    def run_python(self, *arguments, env=None):
        """Run a new interpreter in `directory`, and record its peak memory."""
        command = [sys.executable, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=self.directory, env=env, **pipes) as process:
            try:
                output = self._wait_for_output(process)
            finally:
                process.kill()
        if process.returncode:
            raise RuntimeError(f"exit status {process.returncode}: {output}")

    def _wait_for_output(self, process):
        while True:
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=MEMORY_POLL_INTERVAL_S)[0]
            with suppress(IndexError):  # An exiting process has no VmHWM.
                self.command_peak_rss_kb = read_peak_rss_kb(process.pid)

    def run_cli(self, *arguments):
        self.run_python("-m", "cimcs", *arguments)

    def create_array_job(self, *arguments):
        """Return a job that runs `cimcs ARGUMENTS -o FILE` and returns the array in FILE."""

        def run_command():
            self.run_cli(*arguments, "-o", "output.npy")
            return np.load(self.directory / "output.npy")

        return run_command
