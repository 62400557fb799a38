"""The starts that the user selects by name: LASSO and extended Lasso."""

import math

import numpy as np

from cimcs.linalg.arrays import Vector
from cimcs.problems.base import Columns
from cimcs.solvers.baselines import lasso
from cimcs.solvers.extended_lasso import extended_lasso
from cimcs.utils.validation import require_memory

LASSO_START_NAMES = ("lasso", "extended-lasso")

# Without a noise level or η, the penalty is this fraction of the smallest one that gives x = 0.
_DEFAULT_PENALTY_FRACTION = 0.01


def compute_lasso_start(
    name: str, columns: Columns, y: Vector, *, noise: float, eta: float | None, nonnegative: bool
) -> Vector:
    """Return the start `name`, shape (N,), for `y` of shape (M,).

    `noise` is the standard deviation of one element of `y`, or 0 if it is unknown. It sets the
    penalty; without it, `eta` does. Both have the units of y.
    """
    dense_bytes = 16 * columns.row_count * columns.size
    require_memory(f"start={name!r}, on a dense copy of A,", dense_bytes)
    A = columns.get_columns(np.arange(columns.size)).T
    max_noise_deviations = math.sqrt(2 * math.log(max(columns.size, 2)))
    penalty = noise * max_noise_deviations or eta
    penalty = penalty or _DEFAULT_PENALTY_FRACTION * float(np.abs(y @ A).max()) or 1.0
    if name == "lasso":
        return lasso(A, y, penalty, nonnegative=nonnegative)
    noise_bound = penalty / max_noise_deviations * math.sqrt(y.size)
    return extended_lasso(A, y, noise_bound, nonnegative=nonnegative).x
