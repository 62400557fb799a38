"""Time every feature through Python, a socket and the CLI, at three sizes, beside its peer.

WORDS select the rows whose subject, feature and interface contain them all, in any case. A failing
row is reported, and makes the exit status 1. docs/benchmarks.md has the method.
"""

import importlib
import multiprocessing
import os
import signal
import sys
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor

import click
import numpy as np

from harness.features import CLI, FIXED_COST, PYTHON, SOCKET
from harness.measurement import measure_row
from harness.tables import print_table

SUBJECTS = ("solver", "regression", "ising", "mri", "readers", "lab", "studies", "hardware", "wire")
ROW_TIMEOUT_S = 300


def join_values(values, digits=2):
    """Return one value for each size, or a single one if they are all equal."""
    texts = [
        f"{float(f'{value:.{digits}g}'):g}".replace("e-0", "e-")
        if isinstance(value, float | np.floating)
        else value or ""
        for value in values
    ]
    return texts[0] if len(set(texts)) == 1 else "/".join(texts)


# Each column's cell, from the row's measurements.
COLUMNS = {
    "seconds": lambda row: join_values(m.seconds for m in row),
    "MB": lambda row: f"{row[-1].megabytes:.0f}",
    "peer": lambda row: join_values(m.peer_name for m in row),
    "speed-up": lambda row: join_values(m.peer_s and m.peer_s / m.seconds for m in row),
    "time over peer's": lambda row: join_values((m.seconds / m.peer_s for m in row), 3),
    "time over in-process": lambda row: join_values((m.seconds / m.peer_s for m in row), 3),
    "error": lambda row: join_values(m.error for m in row),
    "peer's error": lambda row: join_values(m.peer_error for m in row),
}
TABLES = {
    FIXED_COST: ("seconds", "peer", "time over peer's"),
    PYTHON: ("seconds", "MB", "peer", "speed-up", "error", "peer's error"),
    SOCKET: ("seconds", "MB", "time over in-process", "error"),
    CLI: ("seconds", "MB", "error"),
}


def load_features(subject):
    return importlib.import_module(f"{subject}.speed").FEATURES


def select_features(interface, words):
    """Return the (subject, index) of each feature that has `interface` and matches `words`."""
    return [
        (subject, index)
        for subject in SUBJECTS
        for index, feature in enumerate(load_features(subject))
        if interface in feature.interfaces
        and all(word.lower() in f"{subject} {feature.name} {interface}".lower() for word in words)
    ]


def raise_timeout(signal_number, frame):
    raise RuntimeError(f"the row exceeded its timeout of {ROW_TIMEOUT_S} s")


def measure_in_worker(subject, index, interface, size_count):
    warnings.simplefilter("ignore")  # Peers at a loose tolerance warn that they did not converge.
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(ROW_TIMEOUT_S)
    try:
        return measure_row(load_features(subject)[index], interface, size_count)
    finally:
        signal.alarm(0)


class RowRunner:
    """Measures rows in one worker process, so that peers compile once. A failure replaces it."""

    def __init__(self, size_count):
        self.size_count = size_count
        self.failure_count = 0
        self.executor = self.create_executor()

    @staticmethod
    def create_executor():
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def measure_cells(self, subject, index, interface):
        feature = load_features(subject)[index]
        sizes = "/".join(map(str, feature.sizes[: self.size_count]))
        labels = [feature.name, f"{sizes} {feature.unit}".strip()]
        arguments = subject, index, interface, self.size_count
        try:
            row = self.executor.submit(measure_in_worker, *arguments).result()
        except Exception as error:
            traceback.print_exc()
            self.failure_count += 1
            self.executor.shutdown()
            self.executor = self.create_executor()
            return [*labels, f"FAILED: {type(error).__name__}"]
        return [*labels, *(COLUMNS[name](row) for name in TABLES[interface])]


@click.command(help=__doc__)
@click.argument("words", nargs=-1)
@click.option(
    "--sizes", "size_count", type=click.IntRange(1, 3), default=3, help="Only the smallest N sizes."
)
@click.option("--list", "is_listing", is_flag=True, help="List the rows, and measure nothing.")
def main(words, size_count, is_listing):
    tables = {name: keys for name in TABLES if (keys := select_features(name, words))}
    if not tables:
        raise click.UsageError(f"no row contains all of {list(words)}, and it is not a study")
    if is_listing:
        for interface, keys in tables.items():
            for subject, index in keys:
                print(subject, load_features(subject)[index].name, interface, sep=" | ")
        return
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")  # For child processes.
    runner = RowRunner(size_count)
    for interface, keys in tables.items():
        start = time.perf_counter()
        rows = (runner.measure_cells(*key, interface) for key in keys)
        print_table([interface, "size", *TABLES[interface]], rows)
        print(f"The {interface} rows took {time.perf_counter() - start:.0f} s.", file=sys.stderr)
    runner.executor.shutdown()
    if runner.failure_count:
        raise click.ClickException(f"{runner.failure_count} rows failed")
