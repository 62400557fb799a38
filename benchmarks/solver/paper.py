"""Algorithm 1's RMSE on the paper's two examples."""

import click
import numpy as np

import cimcs
from cimcs.synthetic import random_instance
from harness.tables import print_table


def solve_with_cimcs(problem, eta, gain):
    options = {"method": "paper", "eta": eta, "eta_start": 0.6, "gain": gain}
    return cimcs.reconstruct(problem.A, problem.y, **options).x


def measure_accuracy(alpha, sparseness, beta, eta):
    problems = [random_instance(2000, alpha, sparseness, beta, seed=s) for s in range(100, 112)]
    errors = [
        np.mean([p.rmse(solve_with_cimcs(p, eta, gain)) for p in problems]) for gain in (None, 0.25)
    ]
    return f"α = {alpha}, a = {sparseness}, β = {beta}, η = {eta}", *map(float, errors)


@click.command(help=__doc__)
def main():
    print_table(
        ["N = 2000, mean of 12", "RMSE, default gain", "RMSE, gain 0.25"],
        [measure_accuracy(0.6, 0.2, 0, 0.01), measure_accuracy(0.8, 0.1, 0.1, 0.35)],
    )
