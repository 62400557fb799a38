"""`Columns` and `Problem` for a sparse matrix or an operator. No M × N array is formed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.arrays import (
    Float32Array,
    Indices,
    Mask,
    Matrix,
    Vector,
    are_bitwise_equal,
    compute_norm,
    find_true_indices,
)
from cimcs.linalg.iterative_fit import FINAL_TOLERANCE, refine_least_squares
from cimcs.linalg.random_vectors import generate_random_vector
from cimcs.problems.base import Kind, LinearMap
from cimcs.problems.layout import RealEmbedding

_MAX_FIT_STEPS = 1000
_MAX_ACTIVE_SET_ROUNDS = 20


class MatrixFreeColumns:
    """`create_map(indices)` returns the map of those unscaled columns; None selects all."""

    kind: Kind = "operator"
    relative_error = 0.0

    def __init__(
        self,
        create_map: Callable[[Indices | None], LinearMap],
        row_count: int,
        inverse_norms: Vector,
    ) -> None:
        self._create_map = create_map
        self.row_count = row_count
        self.size = inverse_norms.size
        self.inverse_norms = inverse_norms
        self.full_map = self.select_columns(None)

    def select_columns(self, indices: Indices | None) -> LinearMap:
        matvec, rmatvec = self._create_map(indices)
        scales = self.inverse_norms if indices is None else self.inverse_norms[indices]
        return LinearMap(lambda x: matvec(x * scales), lambda z: rmatvec(z) * scales)

    def get_columns(self, indices: Indices) -> Matrix:
        columns = np.empty((indices.size, self.row_count))
        matvec = self.select_columns(indices).matvec
        for k in range(indices.size):
            columns[k] = matvec(np.eye(1, indices.size, k)[0])
        return columns

    def compute_couplings(self, columns: Indices, rows: Indices | None) -> Float32Array:
        matvec = self.select_columns(columns).matvec
        rmatvec = self.select_columns(rows).rmatvec
        couplings = np.empty((columns.size, self.size if rows is None else rows.size), np.float32)
        for k in range(columns.size):
            couplings[k] = rmatvec(matvec(np.eye(1, columns.size, k)[0]))
        return couplings

    def correlate(self, vectors: Matrix) -> Matrix:
        return np.array([self.full_map.rmatvec(vector) for vector in vectors])

    def compute_residual_and_correlations(self, x: Vector, target: Vector) -> tuple[Vector, Vector]:
        residual = target - self.full_map.matvec(x)
        return residual, self.full_map.rmatvec(residual)

    def select_negative_gram(self, indices: Indices) -> Callable[[Vector], Vector]:
        matvec, rmatvec = self.select_columns(indices)
        return lambda x: -rmatvec(matvec(x))

    def create_problem(self, y: Vector) -> "MatrixFreeProblem":
        return MatrixFreeProblem(self, y)


class MatrixFreeProblem:
    """A `MatrixProblem` that fits by conjugate gradients, from the previous fit."""

    def __init__(self, columns: MatrixFreeColumns, y: Vector) -> None:
        self._columns = columns
        self._y = y
        self.size = columns.size
        self.equation_count = y.size
        self.compute_couplings = columns.compute_couplings
        self._fitted_support = np.zeros(self.size, np.bool_)
        self._last_fit = np.zeros(self.size)
        self._cached_x = self._last_fit
        self._cached_residual = y
        self._cached_correlations: Vector | None = None

    def set_initial_guess(self, x: Vector, component_count: int) -> None:
        self._fitted_support = np.zeros(0, np.bool_)
        self._last_fit = x

    def refine_fit(self, x: Vector, nonnegative: bool) -> Vector:
        return x

    def compute_field(self, x: Vector) -> Vector:
        residual = self._compute_residual(x)
        if self._cached_correlations is None:
            self._cached_correlations = self._columns.full_map.rmatvec(residual)
        return x + self._cached_correlations

    def compute_residual_norm(self, x: Vector) -> float:
        return compute_norm(self._compute_residual(x))

    def fit(self, support: Mask, nonnegative: bool) -> Vector:
        """Return the least-squares x on `support`.

        With `nonnegative`, all negative entries are removed at once, because Lawson and Hanson's
        method needs one solve per removal.
        """
        x = self._fit_signed(support)
        for _ in range(_MAX_ACTIVE_SET_ROUNDS if nonnegative else 0):
            is_free = support & (self.compute_field(x) > 1e-12 * np.abs(x).max())
            if are_bitwise_equal(is_free, x != 0):
                break
            x = self._fit_signed(is_free)
        while nonnegative and (x < 0).any():
            x = self._fit_signed(x > 0)
        return x

    def _fit_signed(self, support: Mask) -> Vector:
        if not are_bitwise_equal(support, self._fitted_support):
            x = self._last_fit * support
            indices = find_true_indices(support)
            linear_map = self._columns.select_columns(indices)
            x[indices] = _solve_least_squares(linear_map, self._y, x[indices])
            self._fitted_support = support.copy()
            self._last_fit = x
        return self._last_fit.copy()

    def _compute_residual(self, x: Vector) -> Vector:
        if not are_bitwise_equal(x, self._cached_x):
            self._cached_x = x.copy()
            self._cached_residual = self._y - self._columns.full_map.matvec(x)
            self._cached_correlations = None
        return self._cached_residual


def _solve_least_squares(linear_map: LinearMap, y: Vector, x: Vector) -> Vector:
    matvec, rmatvec = linear_map

    def compute_exact_residual(x: Vector) -> tuple[Vector, Vector]:
        residual = y - matvec(x)
        return residual, rmatvec(residual)

    def apply_negative_gram(x: Vector) -> Vector:
        return -rmatvec(matvec(x))

    return refine_least_squares(
        compute_exact_residual, apply_negative_gram, y, x, FINAL_TOLERANCE, 0, _MAX_FIT_STEPS
    ).x


def apply_centring(linear_map: LinearMap, embedding: RealEmbedding) -> LinearMap:
    """Return the map of the mean-subtracted columns, or `linear_map` if there is no intercept.

    The rows of `linear_map` are already multiplied by `embedding.row_scales`.
    """
    if not embedding.centred:
        return linear_map

    def subtract_mean(z: Vector) -> Vector:
        values = embedding.to_measurements(z)
        if embedding.row_scales is not None:
            values = values / embedding.row_scales
        return embedding.to_equations(embedding.scale_rows(embedding.subtract_means(values)[0]))

    return LinearMap(
        lambda x: subtract_mean(linear_map.matvec(x)),
        lambda z: linear_map.rmatvec(subtract_mean(z)),
    )


def compute_inverse_norms(
    linear_map: LinearMap,
    norms: Vector,
    means: NDArray[Any],
    row_count: int,
    embedding: RealEmbedding,
) -> Vector:
    """Return 1 / `norms` for each pulse, or 0 for an excluded column.

    A constant column is excluded if there is an intercept. So is a multiple of another column,
    because conjugate gradients would split the value between the two. `means` has one value per
    column of the original matrix, which has `row_count` rows.
    """
    equation_count = row_count * embedding.row_component_count
    probes = (generate_random_vector(equation_count, stream_index) for stream_index in (0, 1))
    first, second = (embedding.to_entries(linear_map.rmatvec(probe)) for probe in probes)
    intercept_norm = compute_norm(embedding.get_intercept_column(row_count))
    is_included = norms[:: embedding.component_count] > 1e-13 * intercept_norm * np.abs(means)
    # Two columns are parallel if their projections on two random vectors have the same ratio.
    angles = np.arctan2(np.abs(first), np.abs(second))
    relative_phases = np.sign(first * second.conj())
    is_close = np.diff(np.sort(angles[is_included])) < 1e-13
    if is_close.any():
        order = find_true_indices(is_included)[np.argsort(angles[is_included], kind="stable")]
        originals = order[:-1][is_close]
        candidates = order[1:][is_close]
        is_parallel = np.abs(relative_phases[originals] - relative_phases[candidates]) < 1e-9
        if embedding.nonnegative:
            is_parallel &= first[originals] * first[candidates] > 0
        is_included[candidates[is_parallel]] = False
    pulse_mask = np.repeat(is_included, embedding.component_count)
    return np.divide(1, norms, out=np.zeros(norms.size), where=pulse_mask)
