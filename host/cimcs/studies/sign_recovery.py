"""The experiment of Zhang et al.: the signs of k entries among 30, from 10 measurements."""

import math

import numpy as np
from numpy.typing import NDArray

from cimcs.solvers.baselines import lasso
from cimcs.solvers.extended_lasso import extended_lasso
from cimcs.synthetic import Instance
from cimcs.utils.optional_imports import require_extra

EQUATION_COUNT = 10
SIZE = 30
NOISE_BOUND = 0.1
_PENALTY_STEP = 0.01
METHODS = ("extended Lasso", "Lasso at its best h", "BPDN")
_BPDN_PENALTY = NOISE_BOUND * math.sqrt(2 * math.log(EQUATION_COUNT) / EQUATION_COUNT)


def generate_instance(nonzero_count: int, rng: np.random.Generator) -> Instance:
    """Generate Gaussian unit columns, amplitudes ±1, and noise of norm `NOISE_BOUND`."""
    A = rng.standard_normal((EQUATION_COUNT, SIZE))
    noise = rng.standard_normal(EQUATION_COUNT)
    A /= np.linalg.norm(A, axis=0)
    x = np.zeros(SIZE)
    x[rng.choice(SIZE, nonzero_count, replace=False)] = rng.choice([-1, 1], nonzero_count)
    return Instance(A, A @ x + noise * NOISE_BOUND / np.linalg.norm(noise), x)


def compute_lasso_path(problem: Instance, penalties: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return solutions of shape (len(penalties), SIZE), interpolated between LARS's knots."""
    with require_extra("studies"):
        from sklearn.linear_model import lars_path

    min_alpha = penalties.min() / EQUATION_COUNT  # scikit-learn divides the squared error by M.
    knots, _, path = lars_path(problem.A, problem.y, method="lasso", alpha_min=min_alpha / 2)
    return np.transpose([np.interp(-penalties, -knots * EQUATION_COUNT, entry) for entry in path])


def measure_recovery_errors(
    nonzero_count: int, trial_count: int, seed: int = 0
) -> NDArray[np.float64]:
    """Return squared errors of shape (trial_count, len(METHODS)); NaN if the signs are wrong.

    The second method is an oracle: it reports the best result over a grid of penalties h.
    """
    rng = np.random.default_rng([seed, nonzero_count])
    errors = np.empty((trial_count, len(METHODS)))
    for row in errors:
        A, y, truth = problem = generate_instance(nonzero_count, rng)
        grid = np.arange(_PENALTY_STEP, np.abs(y @ A).max() + _PENALTY_STEP, _PENALTY_STEP)
        estimates = (
            extended_lasso(A, y, NOISE_BOUND).x,
            compute_lasso_path(problem, grid),
            lasso(A, y, _BPDN_PENALTY),
        )
        for method_index, x in enumerate(map(np.atleast_2d, estimates)):
            correct = x[(np.sign(np.round(x, 12)) == truth).all(axis=1)]
            row[method_index] = (
                ((correct - truth) ** 2).sum(axis=1).min() if correct.size else np.nan
            )
    return errors
