"""Other Ising solvers, each tuned on the instance for its time to solution."""

import math
import time
from itertools import product
from typing import NamedTuple

import dimod
import numpy as np
import scipy.sparse

SEED = 1000
# The factors by which the search changes each field of `Schedule`.
STEP_FACTORS = (3, 1.6, 2)
FINALIST_COUNT = 3
MAX_MOVE_COUNT = 4


class Schedule(NamedTuple):
    """The first and last inverse temperatures are in units of 1 / (RMS field without its mean)."""

    sweeps: float
    first_beta: float
    last_beta: float


class Runs(NamedTuple):
    """The energy of each run, and the CPU time of all of them."""

    energies: np.ndarray
    cpu_s: float

    def count_successes(self, target_energy):
        return int(np.count_nonzero(self.energies <= target_energy))

    def compute_time_to_solution_s(self, target_energy):
        """Return the CPU time that reaches `target_energy` with probability 99%."""
        failure_rate = 1 - self.count_successes(target_energy) / self.energies.size
        if failure_rate == 1:
            return math.inf
        return self.cpu_s / self.energies.size * math.log(0.01) / math.log(max(failure_rate, 0.01))


def compute_rms_field(weights):
    size = weights.shape[0]
    return math.sqrt((weights.data**2).sum() / size - weights.sum() ** 2 / size**3)


def create_sa_sampler(weights):
    """Return a function of (runs, `Schedule`, seed) that returns the energy of each run."""
    from dwave.samplers import SimulatedAnnealingSampler

    upper = scipy.sparse.triu(weights, 1, format="coo")
    edges = (*upper.coords, upper.data)
    model = dimod.BQM.from_numpy_vectors(np.zeros(upper.shape[0]), edges, 0, "SPIN")
    rms_field = compute_rms_field(weights)

    def sample(runs, schedule, seed=SEED):
        betas = sorted((schedule.first_beta / rms_field, schedule.last_beta / rms_field))
        options = {"num_sweeps": max(round(schedule.sweeps), 2), "beta_range": betas, "seed": seed}
        return SimulatedAnnealingSampler().sample(model, num_reads=runs, **options).record.energy

    return sample


def tune_sa(weights, trial_s, known_energy=math.inf):
    """Return the `Runs` of the best few schedules of a coordinate search, by `Schedule`.

    Each schedule gets about `trial_s` of CPU time, and each finalist four times that.
    """
    sample = create_sa_sampler(weights)
    # Near misses count a little, so that the search has a direction when successes are rare.
    near_miss_scale = compute_rms_field(weights) / 4
    rng = np.random.default_rng(SEED)
    trials = {}

    def measure(runs, schedule):
        start = time.process_time()
        energies = sample(runs, schedule, int(rng.integers(1 << 31)))
        return Runs(energies, time.process_time() - start)

    def compute_rate(schedule):
        target = min(known_energy, *(runs.energies.min() for runs in trials.values()))
        energies, cpu_s = trials[schedule]
        success_rate = np.exp((target - energies) / near_miss_scale).mean()
        return -math.log1p(-min(success_rate, 0.99)) * energies.size / cpu_s

    best = Schedule(2 * weights.shape[0], 1.3, 8)
    sweep_s = measure(8, best).cpu_s / 8 / best.sweeps
    for _ in range(MAX_MOVE_COUNT):
        previous = best
        for name, factor in zip(Schedule._fields, STEP_FACTORS, strict=True):
            for scale in (1, factor, 1 / factor):
                schedule = best._replace(**{name: float(f"{getattr(best, name) * scale:.2g}")})
                if not any(np.allclose(schedule, tried, rtol=0.1) for tried in trials):
                    trials[schedule] = measure(
                        math.ceil(trial_s / sweep_s / schedule.sweeps), schedule
                    )
            best = max(trials, key=compute_rate)
        if best == previous:
            break
    finalists = {}
    for schedule in sorted(trials, key=compute_rate)[-FINALIST_COUNT:]:
        first = trials[schedule]
        second = measure(3 * first.energies.size, schedule)
        energies = np.concatenate((first.energies, second.energies))
        finalists[schedule] = Runs(energies, first.cpu_s + second.cpu_s)
    return finalists


def tune_bifurcation(weights):
    """Return the `Runs` of PyPI's simulated-bifurcation, by (mode, heated, time step, steps)."""
    import simulated_bifurcation
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(SEED)
    matrix = weights.toarray()
    tensor = torch.tensor(matrix, dtype=torch.float32)
    trials = {}
    grid = (("ballistic", "discrete"), (False, True), (0.1, 0.5, 1.0), (150, 600))
    for mode, heated, time_step, steps in product(*grid):
        # The pump reaches its final value at the last step.
        simulated_bifurcation.set_env(time_step=time_step, pressure_slope=1 / (time_step * steps))
        options = {"mode": mode, "heated": heated, "max_steps": steps, "early_stopping": False}
        start = time.process_time()
        spins, _ = simulated_bifurcation.minimize(
            tensor, domain="spin", agents=256, best_only=False, verbose=False, **options
        )
        cpu_s = time.process_time() - start
        spins = spins.numpy().astype(float)
        trials[mode, heated, time_step, steps] = Runs(np.vecdot(spins @ matrix, spins) / 2, cpu_s)
    return trials
