"""Extended Lasso (Zhang, Li, Yu and Gu 2011): a lightly penalised LASSO, then one pruning step."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from cimcs.linalg.arrays import Vector
from cimcs.problems.dense import DenseColumns
from cimcs.solvers.baselines import solve_normalised_lasso, validate_real_system
from cimcs.solvers.result import Result, Step
from cimcs_protocol.schema import Positive, Record, validate_record


class ExtendedLassoSettings(Record, frozen=True):
    """The valid ranges of the parameters of `extended_lasso`."""

    noise_bound: Positive
    penalty: Positive | None
    confidence: Annotated[float, Meta(gt=0, lt=1)]
    nonnegative: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class ExtendedLassoResult(Result):
    """`eta` is the pruning threshold, and `noise` the deviation that the bound implies."""

    penalty: float  # the paper's h
    unpruned: Vector  # the LASSO solution


def extended_lasso(
    A: ArrayLike,
    y: ArrayLike,
    noise_bound: float,
    *,
    penalty: float | None = None,
    confidence: float = 0.9,
    nonnegative: bool = False,
) -> ExtendedLassoResult:
    """Recover the support and signs of x from y = A x + e, given ‖e‖₂ ≤ `noise_bound`.

    It solves LASSO with a penalty h under the noise bound, then zeroes every entry that noise and
    shrinkage could explain with probability `confidence`. The rest are not refitted. h and the
    threshold are in the units of y, for unit-norm columns. A has shape (M, N) and y has shape (M,).
    """
    validate_record(ExtendedLassoSettings(noise_bound, penalty, confidence, nonnegative))
    A, y = validate_real_system(A, y)
    row_count, size = A.shape
    deviation = noise_bound / math.sqrt(row_count)
    if penalty is None:
        # The bound grows as √M, but noise correlates with no column by more than the second term.
        penalty = min(noise_bound / 2, deviation * math.sqrt(2 * math.log(max(size, 2))))
    unit_columns = DenseColumns(A, drop_negligible=True)
    unpruned = solve_normalised_lasso(unit_columns, y, np.full(size, penalty), nonnegative)
    scales = unit_columns.inverse_norms
    active = np.flatnonzero(unpruned)
    columns = unit_columns.get_columns(active).T
    values = unpruned[active]
    threshold = compute_pruning_threshold(columns, np.sign(values), penalty, deviation, confidence)
    is_retained = np.abs(values) >= threshold
    stages = (
        ("lasso", penalty, values, active.size),
        ("prune", threshold, values * is_retained, np.count_nonzero(~is_retained)),
    )
    history = tuple(
        Step(
            stage=stage,
            eta=float(eta),
            support_size=int(np.count_nonzero(weights)),
            changes=int(changes),
            residual_norm=float(np.linalg.norm(y - columns @ weights)),
        )
        for stage, eta, weights, changes in stages
    )
    converged = bool(is_retained.any()) or active.size == 0
    verdict = f"pruning kept {is_retained.sum()} of LASSO's {active.size} entries"
    if not converged:
        verdict += ": x is not sparse enough, or noise_bound is wrong"
    return ExtendedLassoResult(
        x=np.where(np.abs(unpruned) >= threshold, unpruned * scales, 0.0),
        eta=threshold,
        converged=converged,
        verdict=verdict,
        history=history,
        noise=deviation,
        residual_norm=history[-1].residual_norm,
        penalty=float(penalty),
        unpruned=unpruned * scales,
    )


def compute_pruning_threshold(
    columns: NDArray[np.float64], signs: Vector, penalty: float, deviation: float, confidence: float
) -> float:
    """Return their Eq. 18: a bound on the noise in an active entry, plus the largest shrinkage.

    `columns` are the k active unit-norm columns, shape (M, k), and `signs` has shape (k,).
    `penalty`, the noise's standard `deviation` and the result have the units of y.
    """
    if signs.size == 0:
        return 0.0
    eigenvalues, vectors = np.linalg.eigh(columns.T @ columns)
    is_nonzero = eigenvalues > 1e-14 * signs.size * eigenvalues[-1]  # Columns may repeat.
    eigenvalues, vectors = eigenvalues[is_nonzero], vectors[:, is_nonzero]
    noise = deviation * math.sqrt(2 * math.log(2 * signs.size / (1 - confidence)) / eigenvalues[0])
    shrinkage = penalty * np.abs(vectors @ (signs @ vectors / eigenvalues)).max()
    return float(noise + shrinkage)
