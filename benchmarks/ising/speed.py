"""Ising runs, with no local search, against simulated annealing that reaches the same mean energy.

The error is the mean energy's relative excess over the lowest of a few long annealing runs.
"""

from functools import partial

import dimod
import numpy as np
import scipy.io
import scipy.sparse

import cimcs
from cimcs.ising.generators import generate_instance
from cimcs_protocol.spec import FEEDBACK_LAWS
from harness.features import CLI, PYTHON, SEED, SOCKET, Feature, Workload
from ising.peers import Schedule, create_sa_sampler

RUN_COUNT = 16
BETA_RANGES = ((0.8, 8), (1.3, 8), (1.3, 16), (2.1, 8), (2.1, 16))
SWEEP_COUNTS = np.geomspace(2, 8000, 29)
REFERENCE_SCHEDULE = Schedule(3000, 1.3, 16)
# Of both sides of a socket row: with no profile, embedded runs are shorter than served ones.
PROFILE = "ising"
# The generator's family, and spin counts whose last has ten times the edges of the second.
GRAPHS = {"sparse": ("sparse", (60, 150, 1500)), "dense": ("glass", (40, 110, 350))}


def build_workload(weights, call):
    """`call(machine)` returns the energies of `RUN_COUNT` runs."""
    sample = create_sa_sampler(weights)
    reference_energy = sample(4, REFERENCE_SCHEDULE).min()

    def compute_error(energies):
        return float(1 - np.mean(energies) / reference_energy)

    def tune_peer(error):
        """Find the fewest sweeps at which any range of temperatures matches `error`."""
        for sweeps in SWEEP_COUNTS:
            jobs = [partial(sample, RUN_COUNT, Schedule(sweeps, *betas)) for betas in BETA_RANGES]
            errors = [compute_error(job()) for job in jobs]
            if min(errors) <= error:
                break
        return [("SA", jobs[np.argmin(errors)])]

    return Workload(call, compute_error, tune_peer, server=("emulator", f"--profile={PROFILE}"))


def prepare_law(family, law, size, workspace, profile=None):
    weights = generate_instance(family, size, seed=SEED).weights
    options = {"runs": RUN_COUNT, "feedback": law}

    def run_command():
        flags = [f"--{name}={value}" for name, value in options.items()]
        workspace.run_cli("ising", "weights.mtx", "--no-polish", "--samples=spins.npy", *flags)
        spins = np.load(workspace.directory / "spins.npy").astype(float)
        return np.vecdot(spins @ weights, spins) / 2

    def prepare_command():
        scipy.io.mmwrite(workspace.directory / "weights.mtx", weights)
        return run_command

    def sample_energies(machine):
        target = {"machine": machine} if machine else {"profile": profile}
        return cimcs.sample_ising(weights, **target, **options).machine_energies

    return build_workload(weights, sample_energies)._replace(prepare_command=prepare_command)


def prepare_sampler(size, workspace, profile=None):
    weights = generate_instance("glass", size, seed=SEED).weights
    model = dimod.BQM(scipy.sparse.triu(weights).toarray(), "SPIN")

    def sample_energies(machine):
        sampler = cimcs.CIMSampler(machine) if machine else cimcs.CIMSampler(profile=profile)
        return sampler.sample(model, num_reads=RUN_COUNT, seed=1).record.energy

    return build_workload(weights, sample_energies)


FEATURES = [
    *(
        Feature(
            f"Ising, {graph}, {law}",
            sizes,
            "",
            partial(prepare_law, family, law),
            (PYTHON, CLI) if (graph, law) == ("sparse", "momentum") else (PYTHON,),
        )
        for graph, (family, sizes) in GRAPHS.items()
        for law in FEEDBACK_LAWS
    ),
    Feature("CIMSampler", GRAPHS["dense"][1], "", prepare_sampler),
    *(
        Feature(name, GRAPHS[graph][1], "", partial(prepare, profile=PROFILE), (SOCKET,))
        for name, graph, prepare in (
            ("Ising, sparse, momentum", "sparse", partial(prepare_law, "sparse", "momentum")),
            ("CIMSampler", "dense", prepare_sampler),
        )
    ),
]
