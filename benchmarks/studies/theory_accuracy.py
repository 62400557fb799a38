"""The macroscopic equations against solver runs. Several minutes."""

import click
import numpy as np

import cimcs
from cimcs import theory
from cimcs.solvers.baselines import lasso
from cimcs.studies import sign_recovery
from cimcs.synthetic import NONNEGATIVE_SOURCES, random_instance
from harness.tables import print_table

SIZE = 4000
# source, α, a, η, β
NOISY = [
    ("gaussian", 0.8, 0.1, 0.35, 0.1),
    ("gaussian", 0.6, 0.2, 0.18, 0.05),
    ("half-gaussian", 0.4, 0.1, 0.037, 0.01),
    ("gamma", 0.6, 0.2, 0.18, 0.05),
    ("bilateral-gamma", 0.7, 0.15, 0.18, 0.05),
]
NOISELESS = [
    ("gaussian", 0.6, 0.1, 0.1, 0),
    ("gaussian", 0.6, 0.2, 0.05, 0),
    ("half-gaussian", 0.6, 0.2, 0.1, 0),
    ("half-gaussian", 0.8, 0.3, 0.01, 0),
]


def generate_agreement_rows(solver, trial_count):
    for source, alpha, a, eta, beta in NOISY + NOISELESS:
        nonnegative = source in NONNEGATIVE_SOURCES
        errors = []
        for seed in range(100, 100 + trial_count):
            A, y, truth = problem = random_instance(SIZE, alpha, a, beta, source, seed=seed)
            if solver == "LASSO":
                x = lasso(A, y, eta, nonnegative=nonnegative)
            else:
                start = {"eta_start": 0.6} if beta else {"eta_start": eta, "start": truth}
                options = {"eta": eta, "gain": 0.25, "nonnegative": nonnegative, "seed": seed}
                x = cimcs.reconstruct(A, y, method="paper", **options, **start).x
            errors.append(problem.rmse(x))
        model = "lasso" if solver == "LASSO" else "cim"
        expected = theory.predict(alpha, a, eta, beta, source=source, model=model).rmse
        mean = np.mean(errors)
        error = np.std(errors, ddof=1) / np.sqrt(trial_count)
        relative_difference = f"{expected / mean - 1:+.1%} ± {error / mean:.1%}"
        yield source, alpha, a, eta, beta, float(expected), float(mean), relative_difference


@click.command(help=__doc__)
def main():
    for solver in ("LASSO", "Algorithm 1"):
        header = ["source", "α", "a", "η", "β", "theory", solver, "theory is off by"]
        print_table(header, generate_agreement_rows(solver, trial_count=10))
    recovered = np.isfinite(sign_recovery.measure_recovery_errors(3, 10_000, seed=100)).mean(axis=0)
    print_table(sign_recovery.METHODS, [recovered.tolist()])
