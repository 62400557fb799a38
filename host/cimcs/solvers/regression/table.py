"""A regression's rows, and a shorter table that gives every fold the same fits and errors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from cimcs.linalg.arrays import Indices, Matrix, Vector
from cimcs.problems.layout import RealEmbedding
from cimcs.problems.system import NormalisedSystem
from cimcs.problems.weights import merge_repeated_rows

Splits = Sequence[tuple[Indices, Indices]]  # (training, held-out) rows

_QR_BLOCK_SIZE = 32


class Table(NamedTuple):
    """Validated data. `X` is an array or a CSR matrix, shape (M, N), and `y` has shape (M, K)."""

    X: Any
    y: Matrix
    weights: Vector | None

    def select_rows(self, rows: Indices) -> "Table":
        """Return a copy of `rows`."""
        weights = None if self.weights is None else self.weights[rows]
        return Table(self.X[rows], self.y[rows], weights)

    def build_system(self, intercept: bool, nonnegative: bool) -> NormalisedSystem:
        """Return the weighted unit columns and right-hand sides."""
        X, y, weights = merge_repeated_rows(*self)
        return NormalisedSystem(
            X, y, intercept=intercept, nonnegative=nonnegative, sample_weight=weights
        )


def compress_table(table: Table, splits: Splits) -> tuple[Table, Splits]:
    """Return a table and splits in which every set of rows keeps its weighted moments.

    A linear fit and its squared error depend only on the total weight, the means and the
    covariance of X and y. So rows that every split treats alike are replaced by N + K + 1 rows,
    where that at least halves their number. A sparse table would become dense, and is unchanged.
    """
    row_count, column_count = table.X.shape
    min_group_size = 2 * (column_count + table.y.shape[1] + 1)
    if not isinstance(table.X, np.ndarray):
        return table, splits
    weights = np.ones(row_count) if table.weights is None else table.weights
    labels = (weights > 0).astype(np.intp)
    for rows in (rows for split in splits for rows in split):
        counts = _count_occurrences(rows, row_count)
        _, labels, group_sizes = np.unique(
            labels * (counts.max() + 1) + counts, return_inverse=True, return_counts=True
        )
        if group_sizes.max() < min_group_size:
            return table, splits

    blocks, source_rows = [], []
    for rows in np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1]):
        block = Table(table.X, table.y, weights).select_rows(rows)
        if rows.size >= min_group_size and weights[rows[0]]:
            block = _compress_rows(block.X, block.y, weights[rows])
        blocks.append(block)
        source_rows.append(rows[: len(block.y)])
    sources = np.concatenate(source_rows)

    def map_rows(rows: Indices) -> Indices:
        return np.arange(sources.size).repeat(_count_occurrences(rows, row_count)[sources])

    compressed = Table(*map(np.concatenate, zip(*blocks, strict=True)))
    return compressed, [(map_rows(train), map_rows(test)) for train, test in splits]


def _count_occurrences(rows: Indices, row_count: int) -> Indices:
    """`rows` is any NumPy index, such as a mask or a bootstrap sample."""
    return np.bincount(np.arange(row_count)[rows], minlength=row_count)


def _compress_rows(X: Matrix, y: Matrix, weights: Vector) -> Table:
    """Return N + K + 1 equally weighted rows. QR, unlike a Gram matrix, keeps small residuals."""
    embedding = RealEmbedding(False, False, centred=True, row_scales=np.sqrt(weights))
    centred, means = embedding.subtract_means(np.hstack([X, y]))
    size = means.size
    scaled = embedding.scale_rows(centred)
    factor = np.triu(lapack.dgeqrt(min(_QR_BLOCK_SIZE, size), scaled, overwrite_a=True)[0][:size])
    # Reflect [0; R] so that the first axis maps to a constant vector: each column then sums to 0.
    root = math.sqrt(size + 1)
    sums = factor.sum(axis=0)
    deviations = np.vstack([sums / root, factor - sums / (root * (root - 1))])
    weight = weights.sum() / (size + 1)
    rows = means + deviations / math.sqrt(weight)
    return Table(rows[:, : X.shape[1]], rows[:, X.shape[1] :], np.full(size + 1, weight))
