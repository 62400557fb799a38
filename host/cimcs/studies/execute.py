"""Execute runs in this process, on Dask, or sequentially on a served machine."""

import functools
import importlib
import itertools
import logging
import os
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from cimcs.studies.run import Row, Run
from cimcs.utils.optional_imports import require_extra
from cimcs_protocol.errors import InputError, LeaseHeldError, MachineError

# A run with its scores, or with its failure message.
Outcome = tuple[Run, Row | str]

# Small runs are batched into one task until their N² sum to _MAX_TASK_ENTRIES, provided that each
# thread still gets _MIN_TASKS_PER_THREAD tasks.
_MAX_TASK_ENTRIES = 4_000_000
_MAX_RUNS_PER_TASK = 32
_MIN_TASKS_PER_THREAD = 16
_MAX_TASKS_IN_FLIGHT = 4096
_CONNECT_TIMEOUT_S = 10
_LEASE_POLL_INTERVAL_S = 0.5
_WORKER_ENVIRONMENT_KEY = "distributed.nanny.pre-spawn-environ"
_KILLED_WORKERS_MESSAGE = "several workers died while executing it, possibly out of memory"
# SIGINT also reaches local workers. They ignore it and print no traceback; the sweep stops them.
_IGNORE_SIGINT_SCRIPT = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"

_log = logging.getLogger(__name__)


def execute_in_process(runs: Iterable[Run], machine: str | None = None) -> Iterator[Outcome]:
    """Yield each run's outcome in order, waiting while another client has `machine`'s lease."""
    with _limit_blas_threads():
        for run in runs:
            for attempt in itertools.count():
                try:
                    scores = _try_run(run, machine)
                    break
                except LeaseHeldError as error:
                    if attempt == 0:
                        _log.warning("Waiting: %s", error)
                    time.sleep(_LEASE_POLL_INTERVAL_S)
            if machine and isinstance(scores, dict):
                scores["machine"] = machine
            yield run, scores


def execute_on_dask(
    runs: Sequence[Run], scheduler: str | None, worker_count: int
) -> Iterator[Outcome]:
    """Yield outcomes in order of completion. Dask retries the tasks of a worker that dies.

    With `scheduler=None`, it starts a local cluster of `worker_count` processes.
    """
    with require_extra("studies"):
        importlib.import_module("distributed")

    with _open_dask_client(scheduler, worker_count) as client:
        tasks = _batch_runs(runs, max(1, sum(client.nthreads().values())))
        killed_runs = []
        for run, scores in _execute_tasks(client, tasks, _MAX_TASKS_IN_FLIGHT):
            if scores is _KILLED_WORKERS_MESSAGE:
                killed_runs.append(run)
            else:
                yield run, scores
        # Dask fails every task of a worker that dies repeatedly. Retry singly to isolate the cause.
        yield from _execute_tasks(client, ([run] for run in killed_runs), max_in_flight=1)


def _execute_tasks(
    client: Any, tasks: Iterator[list[Run]], max_in_flight: int
) -> Iterator[Outcome]:
    import distributed

    pending_tasks = {}
    completed_futures = distributed.as_completed(loop=client.loop)

    def submit_tasks(count: int) -> None:
        for task in itertools.islice(tasks, count):
            future = client.submit(_execute_task, task, pure=False)
            pending_tasks[future.key] = task
            completed_futures.add(future)

    submit_tasks(max_in_flight)
    for future in completed_futures:
        task = pending_tasks.pop(future.key)
        try:
            results = future.result()
        except distributed.KilledWorker:
            results = [_KILLED_WORKERS_MESSAGE] * len(task)
        except Exception as error:
            # `_execute_task` returns a run's exception as text, so this one comes from the cluster.
            if future.status == "error":
                raise InputError(
                    "the cluster cannot start a task; do all its nodes have the same cimcs? "
                    f"{type(error).__name__}: {error}"
                ) from None
            raise ConnectionError(
                f"lost the Dask scheduler; run again to resume: {error}"
            ) from None
        future.release()
        yield from zip(task, results, strict=True)
        submit_tasks(1)


@contextmanager
def _open_dask_client(scheduler: str | None, worker_count: int) -> Iterator[Any]:
    import dask
    import distributed

    with ExitStack() as stack:
        stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
        if scheduler is None:
            with require_extra("studies"):
                importlib.import_module("cryptography")
            # Dask executes any code that it receives. So every port is on loopback, a temporary TLS
            # key excludes the host's other users, and the HTTP routes are disabled.
            settings: dict[str, Any] = {
                f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")
            }
            # A worker pauses at 80% of its memory, until results are spilled. These are too
            # small to spill, so it would never resume.
            settings["distributed.worker.memory.pause"] = False
            # With Dask's threshold, malloc releases each large array and faults it in again.
            settings[f"{_WORKER_ENVIRONMENT_KEY}.MALLOC_TRIM_THRESHOLD_"] = None
            stack.enter_context(dask.config.set(settings))
            # Dask also sets its workers' variables here, where later children would inherit them.
            variable_names = {*dask.config.get(_WORKER_ENVIRONMENT_KEY), "PYTHONHASHSEED"}
            for name in variable_names - os.environ.keys():
                stack.callback(os.environ.pop, name, None)
            cluster = distributed.LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                host="127.0.0.1",
                security=True,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
                preload=[_IGNORE_SIGINT_SCRIPT],
            )
            yield stack.enter_context(distributed.Client(stack.enter_context(cluster)))
            return
        try:
            client = stack.enter_context(distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_S))
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from None
        if not client.nthreads():
            _log.warning("Waiting: the scheduler at %s has no workers yet.", scheduler)
        yield client


def _batch_runs(runs: Sequence[Run], thread_count: int) -> Iterator[list[Run]]:
    max_batch_size = min(_MAX_RUNS_PER_TASK, len(runs) // (_MIN_TASKS_PER_THREAD * thread_count))
    for size, same_size_runs in itertools.groupby(runs, lambda run: run.problem.size):
        batch_size = max(1, min(max_batch_size, _MAX_TASK_ENTRIES // size**2))
        while task := list(itertools.islice(same_size_runs, batch_size)):
            yield task


def _execute_task(task: list[Run]) -> list[Row | str]:
    _limit_worker_threads()
    return [_try_run(run, None) for run in task]


def _try_run(run: Run, machine: str | None) -> Row | str:
    try:
        return run.compute_scores(machine)
    except InputError as error:
        return str(error)
    except MachineError as error:
        if machine is not None:  # Later runs on that machine would fail too.
            raise
        return str(error)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        summary = "".join(traceback.format_exception_only(error)).strip()
        return f"{summary} (raised at {Path(frame.filename).name}:{frame.lineno})"


def _limit_blas_threads() -> Any:
    """Limit BLAS to one thread: workers use all cores, and threads change summation order."""
    importlib.import_module("scipy.linalg")  # Its separate BLAS must be loaded to be limited.
    return threadpool_limits(1)


# Applied once and never restored, since the limit is common to all of a worker's threads.
_limit_worker_threads = functools.cache(_limit_blas_threads)
