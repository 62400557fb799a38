"""The statistics by which Ising solvers are compared."""

import math

_SOLUTION_PROBABILITY = 0.99
_CONFIDENCE_LEVEL = 0.95


def compute_success_interval(success_count: int, run_count: int) -> tuple[float, float]:
    """Return the exact (Clopper-Pearson) 95% confidence interval of a success probability."""
    from scipy.special import betaincinv

    tail = (1 - _CONFIDENCE_LEVEL) / 2
    failure_count = run_count - success_count
    return (
        float(betaincinv(success_count, failure_count + 1, tail)) if success_count else 0.0,
        float(betaincinv(success_count + 1, failure_count, 1 - tail)) if failure_count else 1.0,
    )


def compute_runs_to_solution(success_probability: float) -> float:
    """Return the number of runs, at least 1, in which one succeeds with probability 99%."""
    if success_probability >= _SOLUTION_PROBABILITY:
        return 1.0
    if success_probability <= 0:
        return math.inf
    return math.log1p(-_SOLUTION_PROBABILITY) / math.log1p(-success_probability)
