"""Row weights: their validation, and their equivalence to repeated rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.linalg.arrays import Vector
from cimcs.utils.validation import as_vector
from cimcs_protocol.errors import InputError


def as_weights(sample_weight: ArrayLike, row_count: int) -> Vector:
    """Return `sample_weight` as non-negative float64 values, shape (row_count,), not all 0."""
    weights = as_vector("sample_weight", sample_weight, row_count, f"there are {row_count} rows")
    if np.iscomplexobj(weights):
        raise InputError("sample_weight must be real, but it is complex")
    if weights[index := weights.argmin()] < 0:
        raise InputError(
            f"sample_weight must be non-negative, but sample_weight[{index}] is {weights[index]}"
        )
    if not weights.any():
        raise InputError("sample_weight is zero for every row that is fitted")
    return weights


def merge_repeated_rows(
    X: Any, y: NDArray[Any], weights: Vector | None
) -> tuple[Any, NDArray[Any], Vector | None]:
    """If there are fewer distinct rows of (X, y) than columns, replace copies by a summed weight.

    Such a table can be interpolated, and copies would make that pass for an exact fit of more
    measurements. A taller one is returned unchanged: its equal rows can be independent
    observations of discrete values. `X` is an array or a CSR matrix, of shape (M, N).
    """
    copies: dict[tuple[bytes, ...], list[int]] = {}
    for row in range(len(y)) if weights is None else np.flatnonzero(weights).tolist():
        if isinstance(X, np.ndarray):
            parts = [X[row]]
        else:
            stored = slice(*X.indptr[row : row + 2])
            parts = [X.indices[stored], X.data[stored]]
        copies.setdefault(tuple(part.tobytes() for part in (y[row], *parts)), []).append(row)
        if len(copies) >= X.shape[1]:
            return X, y, weights
    if not copies or (weights is None and len(copies) == len(y)):
        return X, y, weights
    # Sorted, so that weights and repetition give identical arrays.
    groups = [copies[key] for key in sorted(copies)]
    totals = [len(group) if weights is None else weights[group].sum() for group in groups]
    rows = [group[0] for group in groups]
    return X[rows], y[rows], np.array(totals, np.float64)
