"""Calibration errors on random `lab` machines, and Algorithm 1's RMSE after calibration."""

import click
import numpy as np

import cimcs
from cimcs.lab.calibration import calibrate
from cimcs.supervision.monitor_pulses import MONITOR_PULSE_COUNT
from cimcs.synthetic import random_instance
from cimcs_emulator.machine import EmulatorMachine
from harness.options import first_seed_option
from harness.tables import print_table
from lab.machines import build_profile, compute_calibration_errors, generate_lab_profile

SIZE = 1000
ALPHA = 0.6
SPARSENESS = 0.15
NOISES_AND_THRESHOLDS = ((0.0, 0.01), (0.05, 0.18))
PROBLEMS_PER_MACHINE = 3


def solve_problems(machine, seed):
    """Return the mean RMSE at each noise level, then the fraction of runs discarded."""
    rmse = []
    accepted_count = 0
    discarded_count = 0
    for beta, eta in NOISES_AND_THRESHOLDS:
        for index in range(PROBLEMS_PER_MACHINE * seed, PROBLEMS_PER_MACHINE * (seed + 1)):
            A, y, _ = problem = random_instance(SIZE, ALPHA, SPARSENESS, beta, seed=index)
            result = cimcs.reconstruct(
                A, y, method="paper", eta=eta, eta_start=0.6, machine=machine, seed=index
            )
            rmse.append(problem.rmse(result.x))
            accepted_count = accepted_count + result.anneals
            discarded_count = discarded_count + result.discarded_runs
    mean_rmse = np.reshape(rmse, (-1, PROBLEMS_PER_MACHINE)).mean(axis=1)
    return *mean_rmse, discarded_count / (accepted_count + discarded_count)


@click.command(help=__doc__)
@first_seed_option(1000)
@click.option("--machines", "machine_count", default=10, show_default=True)
def main(first_seed, machine_count):
    seeds = range(first_seed, first_seed + machine_count)
    pulses = SIZE + MONITOR_PULSE_COUNT
    ideal_machine = EmulatorMachine(build_profile("ideal", pulses))
    ideal = np.mean([solve_problems(ideal_machine, seed) for seed in seeds], axis=0)
    calibration_rows = []
    solve_rows = [("ideal", ideal[0], 1, ideal[1], 1, f"{ideal[2]:.0%}")]
    for name, optics in (("lab", {}), ("lab, 30% inverted", {"inversion_probability": 0.3})):
        errors = []
        measurements = []
        for seed in seeds:
            machine = EmulatorMachine(profile := generate_lab_profile(pulses, seed, **optics))
            calibration = calibrate(machine, seed=seed).calibration
            errors.append(compute_calibration_errors(profile, machine, calibration))
            measurements.append(solve_problems(machine, seed))
        exact_count = sum(error.timing_is_exact for error in errors)
        max_errors = (f"{error:.1%}" for error in np.max(errors, axis=0)[1:])
        calibration_rows.append((name, f"{exact_count} of {len(seeds)}", *max_errors))
        clean, noisy, discarded = np.mean(measurements, axis=0)
        solve_rows.append(
            (name, clean, clean / ideal[0], noisy, noisy / ideal[1], f"{discarded:.0%}")
        )
    columns = ("delays and polarity exact", "threshold", "gain", "drive offset", "ADC offset")
    print_table(("machine", *columns), calibration_rows)
    columns = ("RMSE, β = 0", "over ideal", "RMSE, β = 0.05", "over ideal", "runs discarded")
    print_table(("machine", *columns), solve_rows)
