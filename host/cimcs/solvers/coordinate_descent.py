"""Coordinate descent on ½‖y − A x‖² plus the L1 penalty or the minimax concave penalty (MCP)."""

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.arrays import Float32Array, Indices, Matrix, Vector
from cimcs.problems.base import Columns
from cimcs.problems.dense import DenseColumns
from cimcs.utils.jit import inlined, kernel
from cimcs.utils.kernel_arrays import allocate_zeros

if TYPE_CHECKING:
    from cimcs.problems.sparse import SparseColumns


class CoordinateDescentParameters(NamedTuple):
    """An entry is 0 up to its threshold, then rises with `slope` until it equals its field."""

    thresholds: Vector  # shape (N,), in the units of y
    slope: float  # 1 is LASSO, and infinity is a hard threshold
    nonnegative: bool
    tolerance: float  # on the largest step of a pass, in the units of y
    max_passes: int


class DenseCoordinateDescent:
    """Works on the Gram matrix of the active set: every column that has entered so far."""

    def __init__(self, columns: DenseColumns) -> None:
        self._columns = columns
        self._active_set: Indices = np.zeros(0, np.intp)
        self._is_outside = np.ones(columns.size, np.bool_)
        self._gram = np.empty((0, 0), np.float32)

    def run_passes(
        self,
        x: Vector,
        residual: Vector,
        correlations: Vector,
        entering: Indices,
        parameters: CoordinateDescentParameters,
    ) -> bool:
        """Update `x` in place, and return whether it converged within `parameters.max_passes`.

        `residual` is z = y − A x, shape (M,), and `correlations` is Aᵀz, shape (N,). `entering`
        are the indices of zeros of `x` that may become non-zero.
        """
        added = entering[self._is_outside[entering]]
        count = self._active_set.size
        if added.size:
            if count + added.size > len(self._gram):
                capacity = min(2 * (count + added.size), x.size)
                filled_block = self._gram[:count, :count]
                self._gram = np.empty((capacity, capacity), np.float32)
                self._gram[:count, :count] = filled_block
            rows = np.concatenate([added, self._active_set])
            _extend_gram(self._gram, self._columns.compute_couplings(added, rows))
            self._active_set = np.concatenate([self._active_set, added])
            self._is_outside[added] = False
        return _run_dense_passes(self._gram, self._active_set, x, correlations, *parameters)


class SparseCoordinateDescent:
    """Works on the residual, with the columns in CSC format."""

    def __init__(self, columns: "SparseColumns") -> None:
        self._arrays = *columns.csc_arrays, columns.inverse_norms, columns.scaled_means

    def run_passes(
        self,
        x: Vector,
        residual: Vector,
        correlations: Vector,
        entering: Indices,
        parameters: CoordinateDescentParameters,
    ) -> bool:
        """See `DenseCoordinateDescent.run_passes`."""
        active_set = np.concatenate([entering, np.flatnonzero(x != 0)])
        return _run_sparse_passes(*self._arrays, active_set, x, residual.copy(), *parameters)


def create_coordinate_descent(
    columns: Columns,
) -> DenseCoordinateDescent | SparseCoordinateDescent:
    """`columns` must be dense or sparse: single columns of an operator are too expensive."""
    if isinstance(columns, DenseColumns):
        return DenseCoordinateDescent(columns)
    return SparseCoordinateDescent(cast("SparseColumns", columns))


def select_largest_violators(
    x: Vector, correlations: Vector, parameters: CoordinateDescentParameters, max_count: int
) -> Indices:
    """Return up to `max_count` indices j with x[j] == 0, sorted by decreasing excess.

    Only those whose correlation exceeds `parameters.thresholds[j]` qualify.
    """
    indices, excesses = _find_violators(
        x, correlations, parameters.thresholds, parameters.nonnegative
    )
    return indices[np.argsort(-excesses)[:max_count]]


@kernel
def _extend_gram(gram: Float32Array, products: Float32Array) -> None:
    """Append rows and columns. `products` pairs the new columns with the new, then the old ones."""
    new_count = len(products)
    old_count = products.shape[1] - new_count
    for k in range(new_count):
        for j in range(old_count):
            gram[old_count + k, j] = gram[j, old_count + k] = products[k, new_count + j]
        for j in range(new_count):
            gram[old_count + k, old_count + j] = products[k, j]


@inlined
def _apply_threshold(field: float, threshold: float, slope: float, nonnegative: bool) -> float:
    strength = field if nonnegative else abs(field)
    if strength <= threshold:
        return 0.0
    return float(np.copysign(min(strength, slope * (strength - threshold)), field))


@kernel
def _run_dense_passes(
    gram: Float32Array,
    active_set: Indices,
    x: Vector,
    correlations: Vector,
    thresholds: Vector,
    slope: float,
    nonnegative: bool,
    tolerance: float,
    max_passes: int,
) -> bool:
    """Only the change in the correlations is float32, so small steps keep their precision."""
    changes = allocate_zeros(active_set.size, np.float32)
    for _ in range(max_passes):
        max_step = 0.0
        for k, j in enumerate(active_set):
            value = _apply_threshold(
                x[j] + correlations[j] + changes[k], thresholds[j], slope, nonnegative
            )
            step = np.float32(value - x[j])
            x[j] = value
            if step:
                max_step = max(max_step, abs(float(step)))
                for i in range(changes.size):
                    changes[i] -= step * gram[k, i]
        if max_step <= tolerance:
            return True
    return False


@kernel
def _run_sparse_passes(
    data: Vector,
    row_indices: NDArray[Any],
    column_starts: NDArray[Any],
    scales: Vector,
    means: Matrix,
    active_set: Indices,
    x: Vector,
    residual: Vector,
    thresholds: Vector,
    slope: float,
    nonnegative: bool,
    tolerance: float,
    max_passes: int,
) -> bool:
    """The columns stay sparse: `offsets` is what centring them would add to the residual."""
    offsets = allocate_zeros(len(means), np.float64)
    for _ in range(max_passes):
        max_step = 0.0
        for j in active_set:
            data_indices = range(np.uint64(column_starts[j]), np.uint64(column_starts[j + 1]))
            field = 0.0
            for index in data_indices:
                field += data[index] * residual[row_indices[index]]
            field = x[j] + field * scales[j]
            for component in range(offsets.size):
                field += means[component, j] * offsets[component]
            value = _apply_threshold(field, thresholds[j], slope, nonnegative)
            step = value - x[j]
            x[j] = value
            if step:
                max_step = max(max_step, abs(step))
                weight = step * scales[j]
                for index in data_indices:
                    residual[row_indices[index]] -= weight * data[index]
                for component in range(offsets.size):
                    offsets[component] += means[component, j] * step
        if max_step <= tolerance:
            return True
    return False


@kernel
def _find_violators(
    x: Vector, correlations: Vector, thresholds: Vector, nonnegative: bool
) -> tuple[Indices, Vector]:
    indices = allocate_zeros(x.size, np.intp)
    excesses = allocate_zeros(x.size, np.float64)
    count = 0
    for j in range(x.size):
        excess = (correlations[j] if nonnegative else abs(correlations[j])) - thresholds[j]
        indices[count], excesses[count] = j, excess
        count += (excess > 0) & (x[j] == 0)
    return indices[:count], excesses[:count]
