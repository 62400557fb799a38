"""Single calls to an open machine. The memory includes opening it and loading its kernels."""

from functools import cache

import numpy as np

import cimcs
from cimcs_protocol.messages import Anneal, Load
from harness.features import PYTHON, SEED, SOCKET, Feature, Workload

ROUND_TRIP_COUNT = 50


def prepare_call(pulses, workspace, create_job):
    """`create_job(machine, load)` returns the timed call; `load` holds random couplings."""
    words = np.random.default_rng(SEED).integers(-127, 128, (pulses, pulses), np.int8)
    np.fill_diagonal(words, 0)
    load = Load(pulses=pulses, columns=np.arange(pulses, dtype=np.int32), words=words)

    @cache
    def open_job(address):
        machine = cimcs.open_machine(address, pulses=pulses, supervised=False)
        return create_job(workspace.enter_context(machine), load)

    # A server for each size, because the open machine holds its lease until the row ends.
    return Workload(lambda address: open_job(address)(), server=("emulator", f"--pulses={pulses}"))


def prepare_upload(pulses, workspace):
    return prepare_call(pulses, workspace, lambda machine, load: lambda: machine.load(load))


def prepare_anneal(pulses, workspace):
    fields = np.random.default_rng(SEED).integers(-(10**6), 10**6, pulses)

    def create_job(machine, load):
        request = Anneal(
            couplings_id=machine.load(load),
            values=np.full(pulses, 10, np.int32),
            reference=np.abs(fields) > 520_000,
            fields=fields,
            threshold=500_000,
            gain=1e-6,
            signed=True,
            pump=np.linspace(0, 1.5, ROUND_TRIP_COUNT),
            round_trips=ROUND_TRIP_COUNT,
        )
        return lambda: machine.anneal(request)

    return prepare_call(pulses, workspace, create_job)


FEATURES = [
    Feature("upload", (256, 2560, 8192), "", prepare_upload, (SOCKET,)),
    Feature("anneal, 50 trips", (128, 800, 8000), "", prepare_anneal, (PYTHON, SOCKET)),
]
