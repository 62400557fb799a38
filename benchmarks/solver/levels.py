"""`reconstruct(levels=(0, 1))` against VAMP with the true prior."""

import time

import click
import numpy as np

import cimcs
from harness.options import first_seed_option
from harness.tables import print_table

FIRST_SEED = 5000  # The solver was developed on lower ones.
# N, α, the fraction of ones, β, and the number of problems.
MODELS = [
    (100, 0.42, 0.5, 0.02, 60),
    (200, 0.42, 0.5, 0.02, 20),
    (200, 0.5, 0.5, 0.02, 20),
    (200, 0.3, 0.15, 0.02, 20),
    (200, 0.8, 0.5, 0.15, 20),
    (500, 0.49, 0.5, 0.02, 12),
    (1000, 0.5, 0.5, 0.02, 12),
]
PEER_DAMPINGS = (0.5, 0.7, 0.9)
PEER_ITERATION_COUNT = 300


def generate_problem(size, alpha, fraction, beta, seed):
    rng = np.random.default_rng(seed)
    row_count = round(alpha * size)
    A = rng.standard_normal((row_count, size)) / np.sqrt(row_count)
    x = (rng.permutation(size) < round(fraction * size)).astype(float)
    return A, A @ x + beta * rng.standard_normal(row_count), x


def solve_with_oracle_vamp(A, y, fraction, beta, damping):
    """Return two rounded iterates: that of least residual, and the last."""
    left, singular_values, right = np.linalg.svd(A, full_matrices=False)
    rotated = singular_values[:, None] * right
    rotated_y = left.T @ y
    mean = np.full(A.shape[1], fraction)
    variance = fraction * (1 - fraction)
    iterates = []
    for _ in range(PEER_ITERATION_COUNT):
        filters = 1 / (singular_values**2 + beta**2 / variance)
        response = singular_values**2 @ filters / mean.size
        fields = mean + (rotated_y - rotated @ mean) * filters @ rotated / response
        field_variance = variance * (1 / response - 1)
        log_odds = (fields - 0.5) / field_variance + np.log(fraction / (1 - fraction))
        probabilities = (1 + np.tanh(log_odds / 2)) / 2
        iterates.append((log_odds > 0).astype(float))
        if (posterior_variance := np.mean(probabilities * (1 - probabilities))) < 1e-9:
            break
        slope = min(posterior_variance / field_variance, 0.95)
        mean += damping * ((probabilities - slope * fields) / (1 - slope) - mean)
        variance += damping * (field_variance * slope / (1 - slope) - variance)
    return min(iterates, key=lambda x: np.linalg.norm(y - A @ x)), iterates[-1]


def measure_model(size, alpha, fraction, beta, count, first_seed):
    rows = []
    peer_rows = []
    for seed in range(first_seed, first_seed + count):
        A, y, x = generate_problem(size, alpha, fraction, beta, seed)
        start_s = time.process_time()
        result = cimcs.reconstruct(A, y, levels=(0, 1))
        cpu_s = time.process_time() - start_s
        is_from_vamp = result.stages["vamp"].residual_norm == result.residual_norm
        is_wrong = np.linalg.norm(result.x - x) > 0.5 * np.linalg.norm(x)
        rows.append((np.mean(result.x != x), is_wrong, is_from_vamp, result.converged, cpu_s))
        peers = [solve_with_oracle_vamp(A, y, fraction, beta, each) for each in PEER_DAMPINGS]
        peer_rows.append(np.mean(np.concatenate(peers) != x, axis=1))
    error_rates, is_wrong, is_from_vamp, converged, cpu_s = map(np.array, zip(*rows, strict=True))
    is_exact = error_rates == 0
    return [
        *(size, alpha, fraction, beta, count),
        f"{is_exact.sum()} ({(is_exact & is_from_vamp).sum()})",
        np.equal(peer_rows, 0).sum(axis=0).max(),
        f"{error_rates.mean():.1%}, {np.mean(peer_rows, axis=0).min():.1%}",
        f"{converged[is_exact].sum()}, {converged[is_wrong].sum()}",
        f"{cpu_s.mean():.2f}",
    ]


@click.command(help=__doc__)
@first_seed_option(FIRST_SEED)
def main(first_seed):
    header = ["N", "α", "ones", "β", "problems", "exact (before the machine)", "VAMP exact"]
    header += ["wrong entries: cimcs, VAMP", "converged: exact, wrong", "mean CPU s"]
    print_table(header, (measure_model(*model, first_seed) for model in MODELS))
