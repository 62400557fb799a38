"""How often `converged` accepts wrong and good answers."""

import math
from collections import defaultdict

import click
import numpy as np
import scipy.fft

import cimcs
from cimcs.synthetic import Instance, random_instance
from harness.options import first_seed_option
from harness.tables import print_table

FIRST_SEED = 200_000  # The estimate was developed on lower ones.
MIN_WRONG_ERROR = 0.5
MAX_GOOD_ERROR = 0.1
CORRELATED_TABLE = "100 x 60, AR 0.9, SNR 2"
PROBLEM_COUNTS = {
    "wide, 20 to 100 columns": 900,
    "wide, 300 columns": 100,
    "wide, complex": 100,
    "wide, sparse or partial DCT": 80,
    "wide, 0/1 or ill-conditioned": 100,
    "tall": 400,
    CORRELATED_TABLE: 150,
}
OPTION_NAMES = ("sparsity", "eta", "l2", "noise", "nonnegative", "intercept", "paper", "paper, eta")


def generate_matrix(family, rng):
    def generate_gaussian(size, alpha, correlation):
        return random_instance(size, alpha, 0, correlation=correlation, seed=rng.integers(2**31)).A

    size = rng.choice([20, 30, 50, 70, 100])
    alpha = rng.uniform(0.3, 0.9)
    correlation = rng.choice([0, 0, 0.5, 0.7, 0.9])
    is_first_kind = rng.random() < 0.5
    match family:
        case "wide, 20 to 100 columns":
            return generate_gaussian(size, alpha, correlation)
        case "wide, 300 columns":
            return generate_gaussian(300, alpha - 0.15, correlation)
        case "wide, complex":
            real, imaginary = (generate_gaussian(size, alpha, correlation) for _ in range(2))
            return real + 1j * imaginary
        case "wide, sparse or partial DCT" if is_first_kind:
            return generate_gaussian(300, 1 / 3, 0) * (rng.random((100, 300)) < 0.12)
        case "wide, sparse or partial DCT":
            rows = rng.permutation(256)[: round(200 * alpha)]
            return scipy.fft.dct(np.eye(256), norm="ortho", axis=0)[rows]
        case "wide, 0/1 or ill-conditioned" if is_first_kind:
            return (generate_gaussian(100, alpha, 0) > 0).astype(float)
        case "wide, 0/1 or ill-conditioned":
            left, _, right = np.linalg.svd(generate_gaussian(100, alpha, 0), full_matrices=False)
            return left * np.geomspace(1, 100, len(left)) @ right
        case "tall":
            aspect_ratio = rng.choice([1, 1.3, 1.7, 3, 10])
            return generate_gaussian(rng.choice([10, 30, 60]), aspect_ratio, correlation)
    return generate_gaussian(60, 100 / 60, 0.9)


def generate_problem(family, seed, option_name):
    """Return a problem on either side of the recovery limit, and the options to solve it with."""
    rng = np.random.default_rng([seed, list(PROBLEM_COUNTS).index(family)])
    A = generate_matrix(family, rng)
    row_count, size = A.shape
    snr = rng.choice([2, 10, 100, 1e3, 1e4, np.inf])
    support_size = max(1, round(min(0.65 * row_count, size) * rng.random() ** 1.5))
    if family == CORRELATED_TABLE:
        snr = 2
        support_size = int(rng.integers(1, 16))
    values = rng.standard_normal(support_size)
    distribution = rng.choice(["gaussian", "gaussian", "sign", "power law"])
    if distribution != "gaussian":
        values = np.sign(values) / np.arange(1, support_size + 1) ** (distribution == "power law")
    noise = rng.standard_normal(row_count)
    if np.iscomplexobj(A):
        values = values * np.exp(2j * np.pi * rng.random(support_size))
        noise = (noise + 1j * rng.standard_normal(row_count)) / np.sqrt(2)
    if option_name == "nonnegative":
        values = np.abs(values)
    x = np.zeros(size, values.dtype)
    x[rng.choice(size, support_size, replace=False)] = values
    deviation = np.sqrt(np.mean(np.abs(A @ x) ** 2) / snr)
    y = A @ x + deviation * noise
    eta = np.linalg.norm(y) * rng.choice([0.01, 0.03, 0.1])
    options = {
        "default": {},
        "sparsity": {"sparsity": min(math.ceil(support_size * rng.choice([0.5, 1, 1, 1.3])), size)},
        "eta": {"eta": eta},
        "l2": {"l2": rng.choice([0.01, 0.1, 1])},
        "noise": {"noise": deviation},
        "nonnegative": {"nonnegative": True},
        "intercept": {"intercept": True},
        "paper": {"method": "paper"},
        "paper, eta": {"method": "paper", "eta": eta},
    }[option_name]
    return Instance(A, y + 3 * (option_name == "intercept"), x), options


def generate_runs(first_seed):
    """Yield the row labels, the true error and the result of each solve."""
    for family, count in PROBLEM_COUNTS.items():
        for seed in range(first_seed, first_seed + count):
            for option_name in ("default", *OPTION_NAMES[seed % 2 :: 2]):
                (A, y, x), options = generate_problem(family, seed, option_name)
                result = cimcs.reconstruct(A, y, **options)
                error = np.linalg.norm(result.x - x) / np.linalg.norm(x)
                shape = "wide" if family.startswith("wide") else "tall"
                labels = [f"all {shape}, {option_name}"] + [family] * (option_name == "default")
                yield labels, error, result


def format_row(label, runs):
    errors, estimates, converged, search_failed = np.array(runs, float).T
    masks = errors > MIN_WRONG_ERROR, errors < MAX_GOOD_ERROR
    is_inexact = errors > 1e-6
    ratios = estimates[is_inexact] / errors[is_inexact]
    return [
        label,
        *(f"{converged[mask].sum():.0f} of {mask.sum()}" for mask in masks),
        ", ".join(f"{q:.2g}" for q in np.quantile(ratios, [0.1, 0.5, 0.9], method="nearest")),
        f"{search_failed.sum():.0f} of {errors.size}",
    ]


@click.command(help=__doc__)
@first_seed_option(FIRST_SEED)
def main(first_seed):
    groups = defaultdict(list)
    for labels, error, result in generate_runs(first_seed):
        for label in labels:
            groups[label].append(
                (error, result.relative_error, result.converged, result.search_failed)
            )
    header = ["problems", "wrong, converged", "good, converged", "estimate/error", "search failed"]
    print_table(header, (format_row(label, groups[label]) for label in sorted(groups)))
