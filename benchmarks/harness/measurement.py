"""Time, memory and error of one feature through one interface."""

import ctypes
import gc
import math
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from harness.features import CLI, SOCKET, Workspace, read_peak_rss_kb

# Timing ends at the first of these (rounds, seconds) that is reached in both parts.
STOPPING_POINTS = ((1, 2.5), (3, 0.5), (100, 0))
ERROR_TOLERANCE = 1.1


class Measurement(NamedTuple):
    """The peer of a socket row is the same call in process. None marks what does not apply."""

    seconds: float
    megabytes: float
    error: float | None
    peer_name: str | None = None
    peer_s: float | None = None
    peer_error: float | None = None


def time_jobs(*jobs, min_round_count=1):
    """Return each job's minimum wall time in seconds, and its last result.

    The jobs alternate and run equally often, so that load affects them equally.
    """
    min_seconds = [math.inf] * len(jobs)
    results = [None] * len(jobs)
    round_count, total_s = 0, 0.0
    while round_count < min_round_count or not any(
        round_count >= count and total_s >= limit for count, limit in STOPPING_POINTS
    ):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            results[index] = job()
            seconds = time.perf_counter() - start
            min_seconds[index] = min(min_seconds[index], seconds)
            total_s += seconds
        round_count += 1
    return min_seconds, results


def measure_memory(job, workspace):
    """Return `job()`, and the MB that it adds to this process, its servers and a new command."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Otherwise the job reuses freed pages unseen.
    processes = [psutil.Process(), *psutil.Process().children()]
    pids = [process.pid for process in processes if process.status() != psutil.STATUS_ZOMBIE]
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak to the current RSS.
    before_kb = sum(map(read_peak_rss_kb, pids))
    result = job()
    added_kb = sum(map(read_peak_rss_kb, pids)) - before_kb + workspace.command_peak_rss_kb
    return result, max(added_kb, 0) * 1024 / 1e6


def select_peer(workload, error):
    """Return (name, job): the fastest candidate that matches `error`, or else the most accurate."""
    candidates = workload.list_peers(error)
    if len(candidates) > 1 and workload.compute_error:
        target = max(workload.error_floor, ERROR_TOLERANCE * error)
        errors = [max(workload.compute_error(job()), target) for _, job in candidates]
        candidates = [each for each, e in zip(candidates, errors, strict=True) if e == min(errors)]
    if len(candidates) == 1:
        return candidates[0]
    seconds, _ = time_jobs(*(job for _, job in candidates))
    return candidates[seconds.index(min(seconds))]


def measure_size(feature, interface, size, workspace):
    workload = feature.prepare(size, workspace)
    compute_error = workload.compute_error or (lambda result: None)
    if interface == CLI:
        job = workload.prepare_command()
    else:
        address = workspace.start_server(*workload.server) if interface == SOCKET else None
        job = partial(workload.call, address)
    result, megabytes = measure_memory(job, workspace)  # Also the warm-up.
    error = compute_error(result)
    if interface == SOCKET:
        peer_name, peer = "in process", partial(workload.call, None)
    elif interface != CLI and workload.list_peers:
        peer_name, peer = select_peer(workload, error)
    else:
        return Measurement(time_jobs(job)[0][0], megabytes, error)
    if size == feature.sizes[0]:
        peer()  # Imports and compiles.
    (seconds, peer_s), (_, peer_result) = time_jobs(
        job, peer, min_round_count=workload.min_round_count
    )
    return Measurement(seconds, megabytes, error, peer_name, peer_s, compute_error(peer_result))


def measure_row(feature, interface, size_count):
    """Return a `Measurement` for each of the first `size_count` sizes."""
    with Workspace() as workspace:
        sizes = feature.sizes[:size_count]
        return [measure_size(feature, interface, size, workspace) for size in sizes]
