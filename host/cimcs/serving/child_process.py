"""A server as a child process that never outlives its parent."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cimcs_protocol.errors import MachineError

_STOP_TIMEOUT_S = 15.0
_POLL_INTERVAL_S = 0.2


@contextmanager
def run_child_server(*arguments: str) -> Iterator[str]:
    """Run `cimcs serve ARGUMENTS --temporary` on a free loopback port, and yield its address."""
    command = [sys.executable, "-P", "-m", "cimcs", "serve", *arguments, "--temporary"]
    command += ["--bind=tcp://127.0.0.1:0", f"--parent={os.getpid()}"]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log_file,
        # In a new process group, so that Ctrl-C reaches only the parent, which stops the child.
        # Not in a new session: Linux schedules by session, and a spinning BLAS thread of the parent
        # yields its core only to threads of its own session.
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
            process_group=0,
        ) as child,
    ):
        try:
            assert child.stdout is not None
            if not (announcement := child.stdout.readline()):
                child.wait()
                log_file.seek(0)
                cause = log_file.read().strip().rpartition("\n")[2].removeprefix("Error: ")
                raise MachineError(f"the server did not start: {cause}")
            yield announcement.split()[-1]
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_STOP_TIMEOUT_S)
            child.kill()


def call_on_process_exit(pid: int, callback: Callable[[], None]) -> None:
    """Call `callback` on a background thread when process `pid` exits, even by SIGKILL."""
    import psutil

    def wait_for_exit() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_POLL_INTERVAL_S)
        callback()

    threading.Thread(target=wait_for_exit, name="cimcs parent", daemon=True).start()
