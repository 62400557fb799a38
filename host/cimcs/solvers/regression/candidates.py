"""The host's candidate fits: forward selection with an L2 term, and the Lasso."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from cimcs.linalg.arrays import Vector, compute_norm
from cimcs.problems.system import NormalisedSystem
from cimcs.solvers.coordinate_descent import (
    CoordinateDescentParameters,
    create_coordinate_descent,
    select_largest_violators,
)
from cimcs.solvers.subsets import moves

_L2_VALUES = (0.0, *(2.0**exponent for exponent in range(-4, 4)))  # of a column's squared norm
_L1_FRACTIONS = np.geomspace(1, 0.03, 14).tolist()  # of the smallest penalty that gives x = 0
_SIZE_RATIO = 1.15
_MAX_WIDE_FRACTION = 0.4  # the largest subset of a wide table, as a fraction of its rows
# A path to k of N columns holds a table of kN elements, and takes k²N multiplications.
_MAX_TABLE_ELEMENTS = 1e7
_MAX_PATH_MULTIPLICATIONS = 2e9
_MIN_PIVOT = 1e-11
# One pass over a dense matrix yields this many rows of G at little more than the cost of one.
_PREFETCH_ROW_COUNT = 8
_LASSO_TOLERANCE = 1e-3  # of ‖y‖
_LASSO_ROUND_COUNT = 2
_LASSO_MAX_PASSES = 100
_LASSO_MIN_ENTERING_COUNT = 64


class CandidatePath(NamedTuple):
    """A sequence of fits, each computed from the one before."""

    family: Literal["lasso", "forward"]
    l2: float
    steps: list[float]  # relative L1 penalties, or subset sizes
    prior: float  # of each fit


def build_paths(row_count: int, column_count: int) -> list[CandidatePath]:
    """Return the Lasso path, then a forward path for each L2 value. Each family has prior 1/2."""
    max_size = min(
        column_count if column_count < row_count else math.ceil(_MAX_WIDE_FRACTION * row_count),
        max(int(_MAX_TABLE_ELEMENTS / column_count), 1),
        max(int(math.sqrt(_MAX_PATH_MULTIPLICATIONS / column_count)), 1),
    )
    step_count = 2 + int(math.log(max_size, _SIZE_RATIO))
    sizes = [0.0, *np.unique(np.geomspace(1, max_size, step_count).round()).tolist()]
    forward_prior = 0.5 / (len(_L2_VALUES) * len(sizes))
    return [
        CandidatePath("lasso", 0.0, _L1_FRACTIONS, 0.5 / len(_L1_FRACTIONS)),
        *(CandidatePath("forward", l2, sizes, forward_prior) for l2 in _L2_VALUES),
    ]


def estimate_fitter_bytes(row_count: int, column_count: int) -> float:
    """Return the approximate size of a `CandidateFitter`'s table and cached rows of G."""
    return 3 * 8 * min(_MAX_TABLE_ELEMENTS, min(row_count, column_count) * column_count)


class CandidateFitter:
    """Fits one right-hand side of a real system. Each x has shape (N,), for unit columns."""

    def __init__(self, system: NormalisedSystem, y: Vector) -> None:
        self._columns = system.columns
        self._nonnegative = system.embedding.nonnegative
        self._y = y
        self._projections = self._columns.correlate(y[None])[0]
        self._gram_rows: dict[int, Vector] = {}

    def generate_fits(self, path: CandidatePath) -> Iterator[Vector]:
        """Yield one x for each of `path.steps`."""
        if path.family == "lasso":
            return self._generate_lasso_fits(path.steps)
        return self._generate_forward_fits(path.steps, path.l2)

    def _generate_forward_fits(self, sizes: list[float], l2: float) -> Iterator[Vector]:
        """Forward selection on G + l2 I. With x ≥ 0, a value that has become negative is 0."""
        max_size, column_count = int(sizes[-1]), self._columns.size
        correlations = self._projections.copy()
        pivots = np.where(self._columns.inverse_norms > 0, 1.0 + l2, 0.0)
        values, members = np.empty(max_size), np.empty(max_size, np.intp)
        regressions, inverse = np.empty((max_size, column_count)), np.empty((max_size, max_size))
        tables = regressions, inverse, values, correlations, pivots, members
        count = 0
        for size in sizes:
            while count < size:
                gains = moves.compute_gains(correlations, pivots, _MIN_PIVOT, self._nonnegative)
                column = int(gains.argmax())
                if gains[column] <= 0:
                    break
                if column not in self._gram_rows:
                    self._fetch_gram_rows(gains)
                gram_row = self._gram_rows[column].copy()
                gram_row[column] += l2
                moves.add_column(*tables, count, gram_row, column)
                count += 1
            x = np.zeros(column_count)
            x[members[:count]] = values[:count]
            yield np.maximum(x, 0) if self._nonnegative else x

    def _fetch_gram_rows(self, gains: Vector) -> None:
        """Cache the row of G for the largest gain, and for a dense matrix the next largest too."""
        columns = self._columns
        if len(self._gram_rows) * columns.size > 2 * _MAX_TABLE_ELEMENTS:
            self._gram_rows.clear()
        gains = gains.copy()
        gains[list(self._gram_rows)] = -np.inf
        indices = []
        for _ in range(_PREFETCH_ROW_COUNT if columns.kind == "dense" else 1):
            if gains[index := int(gains.argmax())] > 0:
                indices.append(index)
                gains[index] = 0
        rows = columns.correlate(columns.get_columns(np.array(indices)))
        self._gram_rows.update(zip(indices, rows, strict=True))

    def _generate_lasso_fits(self, fractions: list[float]) -> Iterator[Vector]:
        """The fits are approximate: a fixed number of rounds of coordinate descent."""
        columns = self._columns
        descent = create_coordinate_descent(columns)
        scale = compute_norm(self._y) or 1.0
        y = self._y / scale
        x = np.zeros(columns.size)
        residual, correlations = columns.compute_residual_and_correlations(x, y)
        max_penalty = max((correlations if self._nonnegative else np.abs(correlations)).max(), 0)
        for fraction in fractions:
            parameters = CoordinateDescentParameters(
                thresholds=np.full(x.size, fraction * max_penalty),
                slope=1.0,
                nonnegative=self._nonnegative,
                tolerance=_LASSO_TOLERANCE,
                max_passes=_LASSO_MAX_PASSES,
            )
            for _ in range(_LASSO_ROUND_COUNT):
                max_count = max(_LASSO_MIN_ENTERING_COUNT, int(np.count_nonzero(x)))
                entering = select_largest_violators(x, correlations, parameters, max_count)
                descent.run_passes(x, residual, correlations, entering, parameters)
                residual, correlations = columns.compute_residual_and_correlations(x, y)
            yield x * scale
