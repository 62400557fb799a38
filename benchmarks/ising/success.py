"""`cimcs.sample_ising` against tuned simulated annealing, and each law on imperfect machines.

The time to solution is the CPU time, on one thread, that reaches the best known energy with
probability 99%. That energy is the published or planted one, or else the lowest that either solver
found. cimcs runs with its defaults and no local search, and its time includes the set-up.
"""

import math
import pickle
import time
from collections import defaultdict
from statistics import geometric_mean

import click
import numpy as np
from threadpoolctl import threadpool_limits

import cimcs
from cimcs.ising.generators import generate_instance
from harness.options import cache_option, data_option
from harness.tables import print_table
from ising.instances import FIRST_SEED, generate_instances, read_gset_instances
from ising.peers import SEED, Runs, Schedule, create_sa_sampler, tune_bifurcation, tune_sa

PEER_TRIAL_S_PER_SPIN = 0.002
CIMCS_TRIPS_PER_INSTANCE = 1_200_000
LAB_GLASS_COUNT = 10
# The laws that need a full product in every round trip are slow to emulate.
LAB_RUN_COUNTS = {"momentum": 200, "amplitude": 40, "amplitude-control": 40, "sign": 40}


def call_with_cache(function, path):
    """Return `function()`, which is stored at `path` unless that is None."""
    if path is None:
        return function()
    if not path.exists():
        path.write_bytes(pickle.dumps(function()))
    return pickle.loads(path.read_bytes())


def measure_peer(instance, cache_directory):
    trial_s = PEER_TRIAL_S_PER_SPIN * min(max(instance.weights.shape[0], 100), 1000)
    path = cache_directory and cache_directory / f"{instance.name}.pickle"
    return call_with_cache(lambda: tune_sa(instance.weights, trial_s, instance.known_energy), path)


def retime_peer(weights, schedule, runs):
    """Return `runs` with the time that they would take now, under the same load as cimcs."""
    sample = create_sa_sampler(weights)
    start = time.process_time()
    sample(runs.energies.size, schedule)  # Scaling up fewer runs would multiply the set-up time.
    return runs._replace(cpu_s=time.process_time() - start)


def measure_cimcs(weights):
    round_trips = cimcs.sample_ising(weights, runs=1).round_trips  # Also loads the kernels.
    run_count = math.ceil(CIMCS_TRIPS_PER_INSTANCE / round_trips)
    start = time.process_time()
    result = cimcs.sample_ising(weights, runs=run_count, seed=SEED)
    return Runs(result.machine_energies, time.process_time() - start)


def find_target(instance, *all_runs):
    if math.isfinite(instance.known_energy):
        return instance.known_energy
    return min(runs.energies.min() for runs in all_runs)


def compare_with_peer(instances, cache_directory, ratios):
    """Yield a table row for each instance, and append its speed ratio to `ratios[family]`."""
    for instance in instances:
        finalists = measure_peer(instance, cache_directory)
        runs = measure_cimcs(instance.weights)
        target = find_target(instance, runs, *finalists.values())
        schedule = min(finalists, key=lambda s: finalists[s].compute_time_to_solution_s(target))
        cimcs_s = runs.compute_time_to_solution_s(target)
        peer_runs = retime_peer(instance.weights, schedule, finalists[schedule])
        peer_s = peer_runs.compute_time_to_solution_s(target)
        ratios[instance.family].append(peer_s / cimcs_s)
        yield (
            instance.name,
            1e3 * cimcs_s,
            f"{runs.count_successes(target)} of {runs.energies.size}",
            1e3 * peer_s,
            peer_runs.count_successes(target),
            "{:g} sweeps, {:g} to {:g}".format(*schedule),
            peer_s / cimcs_s,
        )


@click.command()
@data_option()
@cache_option()
@threadpool_limits.wrap(1)
def compare_annealing(data, cache_directory):
    """Time to solution against tuned simulated annealing."""
    instances = [*generate_instances(), *read_gset_instances(data / "ising")]
    ratios = defaultdict(list)
    header = ("instance", "cimcs, ms", "successes", "SA, ms", "successes", "SA's schedule", "ratio")
    print_table(header, compare_with_peer(instances, cache_directory, ratios))
    rows = [(name, geometric_mean(values), min(values)) for name, values in ratios.items()]
    rows.append(("all", geometric_mean(row[1] for row in rows), min(row[2] for row in rows)))
    print_table(("family", "geometric mean", "lowest"), rows)


@click.command()
@cache_option()
@threadpool_limits.wrap(1)
def compare_bifurcation(cache_directory):
    """Time to solution against PyPI's simulated-bifurcation, which is not in the extra."""

    def compare(instance):
        path = cache_directory and cache_directory / f"{instance.name}.bifurcation.pickle"
        trials = call_with_cache(lambda: tune_bifurcation(instance.weights), path).values()
        runs = measure_cimcs(instance.weights)
        target = find_target(instance, runs, *trials)
        cimcs_s = runs.compute_time_to_solution_s(target)
        peer_s = min(trial.compute_time_to_solution_s(target) for trial in trials)
        return instance.name, 1e3 * cimcs_s, 1e3 * peer_s, peer_s / cimcs_s

    instances = (i for i in generate_instances() if i.name.endswith((", 100", "Wishart, 50")))
    header = ("instance", "cimcs, ms", "simulated-bifurcation, ms", "ratio")
    print_table(header, map(compare, instances))


@click.command()
def compare_laws():
    """Each feedback law's success rate on imperfect machines."""
    seeds = range(FIRST_SEED, FIRST_SEED + LAB_GLASS_COUNT)
    glasses = [generate_instance("glass", 100, seed=seed).weights for seed in seeds]
    targets = [create_sa_sampler(glass)(100, Schedule(500, 1.3, 16)).min() for glass in glasses]

    def measure_success(profile, law):
        options = {
            "profile": profile,
            "feedback": law,
            "runs": LAB_RUN_COUNTS[law],
            "round_trips": 1000,
        }
        results = (
            cimcs.sample_ising(glass, target_energy=target, seed=seed, **options)
            for seed, glass, target in zip(seeds, glasses, targets, strict=True)
        )
        return f"{np.mean([result.success_probability for result in results]):.0%}"

    laws = list(LAB_RUN_COUNTS)
    profiles = ("ntt2016", "stanford2016", "lab")
    rows = ((profile, *(measure_success(profile, law) for law in laws)) for profile in profiles)
    print_table(("profile", *laws), rows)
