"""The macroscopic equations, and sweeps of Algorithm 1 and of Ising runs."""

from functools import partial

import numpy as np
import tomllib

from cimcs import theory
from cimcs.studies.study import parse_study
from cimcs.studies.sweep import sweep
from harness.features import ALL_INTERFACES, CLI, SEED, Feature, Workload

ALGORITHM_1_STUDY = """
problem = { size = 600, alpha = 0.6, sparseness = 0.15, beta = 0.01 }
solver = { method = "paper", eta = 0.04, eta_start = 0.6 }
"""
ISING_STUDY = 'problem = { family = "wishart", size = 30 }'
RUN_COUNTS = (2, 8, 80)


def prepare_phase_diagram(point_count, workspace, **options):
    alpha, sparseness = np.random.default_rng(SEED).uniform(0.05, 1, (2, point_count))
    return Workload(lambda _: theory.predict(alpha, sparseness, 0.05, 0.01, **options))


def prepare_theory_command(point_count, workspace):
    arguments = "theory", "--alpha=0.6", "--sparseness=0.2", "--eta=0.18", "--beta=0.05"
    return Workload(prepare_command=lambda: partial(workspace.run_cli, *arguments))


def prepare_sweep(tables, run_count, workspace, **execution_options):
    """Each run writes a new table, because a sweep resumes an existing one."""
    text = f"trials = {run_count}\nseed = {SEED}\n{tables}"
    (workspace.directory / "study.toml").write_text(text)

    def run_sweep(machine):
        study = parse_study(tomllib.loads(text), machine=machine)
        sweep(study, workspace.create_directory() / "table.csv", **execution_options)

    def run_command():
        workspace.run_cli("sweep", "study.toml", "-o", workspace.create_directory() / "table.csv")

    return Workload(run_sweep, prepare_command=lambda: run_command)


def prepare_dask_sweep(run_count, workspace):
    import dask
    from distributed import LocalCluster

    # Dask's malloc threshold would stay in the environment, and slow every later row's processes.
    workspace.enter_context(dask.config.set({"distributed.nanny.pre-spawn-environ": {}}))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    cluster = workspace.enter_context(LocalCluster(n_workers=2, **options))
    prepare = partial(prepare_sweep, ALGORITHM_1_STUDY, run_count, workspace)
    peer = "no Dask", partial(prepare(workers=1).call, None)
    return prepare(scheduler=cluster.scheduler_address)._replace(list_peers=lambda _: [peer])


FEATURES = [
    Feature("theory, Eq. 13", (25, 1200, 12_000), "points", prepare_phase_diagram),
    Feature(
        "theory, Eq. 12",
        (25, 200, 2000),
        "points",
        partial(prepare_phase_diagram, saturation_photons=250),
    ),
    Feature("theory", (1,), "point", prepare_theory_command, (CLI,)),
    Feature(
        "sweep",
        RUN_COUNTS,
        "runs",
        partial(prepare_sweep, ALGORITHM_1_STUDY, workers=1),
        ALL_INTERFACES,
    ),
    Feature("sweep, 2 workers", RUN_COUNTS, "runs", prepare_dask_sweep),
    Feature("Ising sweep", RUN_COUNTS, "runs", partial(prepare_sweep, ISING_STUDY, workers=1)),
]
