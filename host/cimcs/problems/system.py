"""Conversion of a user's A and y to real, centred unit columns, and of a solution back."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.linalg.arrays import Vector, compute_norm
from cimcs.problems.base import Columns
from cimcs.problems.dense import DenseColumns
from cimcs.problems.layout import RealEmbedding
from cimcs.problems.weights import as_weights
from cimcs.utils.validation import (
    as_matrix,
    as_numbers,
    as_vector,
    check_norm_range,
    check_problem_shapes,
    require_finite,
    require_memory,
    to_dense_array,
)
from cimcs_protocol.errors import InputError

# A sparse matrix or an operator with M × N up to this is solved faster as a dense array.
_MAX_DENSIFIED_ENTRIES = 1 << 18
# Approximate number of vectors of length M, and of length N, that a solve holds at once.
_WORK_VECTOR_COUNT = 40


class RightHandSide(NamedTuple):
    """One column of the user's y, which equals `mean` + `phase` × `y`.

    `y` is stored in its real embedding.
    """

    y: Vector
    mean: complex
    phase: complex


class NormalisedSystem:
    """A validated A of shape (`row_count`, `size`) as `columns`, with its right-hand sides."""

    def __init__(
        self,
        A: Any,
        y: ArrayLike,
        *,
        intercept: bool,
        nonnegative: bool,
        densify: bool = False,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """With `densify`, a sparse matrix or an operator of any size becomes a dense array.

        Rows are multiplied by √`sample_weight`, and those of weight 0 are removed.
        """
        self._densify = densify
        is_implicit = hasattr(A, "tocsc") or hasattr(A, "matvec")
        if not is_implicit and not isinstance(A, np.ndarray):
            A = as_matrix("A", A)
        if not hasattr(y, "shape"):
            y = as_numbers("y", y)
        shape = tuple(map(int, A.shape))
        y_shape = np.shape(y)
        check_problem_shapes(shape, y_shape)
        self.row_count, self.size = shape
        self._description = f"a problem of {self.row_count:,} x {self.size:,}"
        rhs_count = math.prod(y_shape) // self.row_count
        require_memory(self._description, 8 * (_WORK_VECTOR_COUNT + 3 * rhs_count) * sum(shape))
        self._y_columns = _to_rhs_matrix(y, self.row_count)
        is_complex = "c" in (self._y_columns.dtype.kind, np.dtype(A.dtype).kind)
        self._kept_rows = row_scales = None
        if sample_weight is not None:
            weights = as_weights(sample_weight, self.row_count)
            self._kept_rows = np.flatnonzero(weights)
            self._y_columns = self._y_columns[self._kept_rows]
            self.row_count = self._kept_rows.size
            row_scales = np.sqrt(weights[self._kept_rows])
        self.embedding = RealEmbedding(is_complex, nonnegative, intercept, row_scales)
        build_columns = self._build_implicit_columns if is_implicit else self._build_dense_columns
        self.columns, self._means = build_columns(A)

    @property
    def measurement_count(self) -> int:
        """The independent measurements. With a real x, a complex one counts as two real ones."""
        embedding = self.embedding
        equation_count = (self.row_count - embedding.centred) * embedding.row_component_count
        return equation_count // embedding.component_count

    @property
    def noise_scale(self) -> float:
        """The noise's standard deviation in one row of the user's y, over that in a measurement."""
        return math.sqrt(self.embedding.row_component_count / self.embedding.component_count)

    def build_right_hand_sides(self) -> list[RightHandSide]:
        """Return the centred real form of each column of y."""
        return [self._build_right_hand_side(column) for column in self._y_columns.T]

    def to_pulses(self, name: str, x: ArrayLike, rhs_index: int, rhs: RightHandSide) -> Vector:
        """Convert a user's `x` to pulse values for unit columns, in the units of y.

        `x` has shape (N,), or (N, K) for K right-hand sides, of which column `rhs_index` is used.
        `name` is the argument's name in error messages.
        """
        values = as_numbers(name, x)
        if values.shape == (self.size, self._y_columns.shape[1]):
            values = values[:, rhs_index]
        values = as_vector(name, values, self.size, f"A has {self.size} columns")
        if self.embedding.component_count == 2:
            values = (values.astype(np.complex128) / rhs.phase).view(np.float64)
        elif np.iscomplexobj(values):
            raise InputError(f"{name} is complex, but x is real")
        scales = self.columns.inverse_norms
        pulses = np.zeros(scales.size)
        np.divide(values, scales, out=pulses, where=scales > 0)
        return pulses

    def from_pulses(self, pulses: Vector, rhs: RightHandSide) -> tuple[NDArray[Any], Any]:
        """Return x, shape (N,), in the user's units, and the intercept."""
        x = self.embedding.to_entries(pulses * self.columns.inverse_norms) * rhs.phase
        return x, self.compute_intercept(x, rhs)

    def compute_intercept(self, x: NDArray[Any], rhs: RightHandSide) -> Any:
        """Return the best constant for `x`, in the user's units, or 0 if none is fitted."""
        return np.subtract(rhs.mean, self._means @ x).item() if self.embedding.centred else 0.0

    def _build_right_hand_side(self, measurements: NDArray[Any]) -> RightHandSide:
        y, mean = self.embedding.subtract_means(measurements)
        y = self.embedding.scale_rows(y)
        phase = 1.0
        if self.embedding.component_count == 2:
            phase = np.exp(1j * np.angle(y[np.abs(y).argmax()]))
        real_y = self.embedding.to_equations(y / phase)
        max_magnitude = np.abs(real_y).max()
        norm = max_magnitude * compute_norm(real_y / (max_magnitude or 1))
        check_norm_range("y", norm, max_magnitude > 0)
        return RightHandSide(real_y, mean.item(), phase)

    def _build_dense_columns(self, A: NDArray[Any]) -> tuple[Columns, NDArray[Any]]:
        reals_per_entry = self.embedding.row_component_count * self.embedding.component_count
        needs_conversion = A.dtype not in (np.float32, np.float64)
        is_weighted = self._kept_rows is not None
        copy_count = needs_conversion + self.embedding.centred + is_weighted + (reals_per_entry > 1)
        # The int16 matrix, any float64 copies, and the cached columns of a large support.
        size_bytes = reals_per_entry * (
            A.size * (2 + 8 * copy_count) + 8 * self.row_count * min(A.shape) / 2
        )
        require_memory(self._description, size_bytes)
        A = as_matrix("A", A)
        if self.embedding.centred or is_weighted or reals_per_entry > 1:
            require_finite("A", A)  # Before the embedding changes the indices in the message.
        A, means = self.embedding.subtract_means(A[self._kept_rows] if is_weighted else A)
        return DenseColumns(self.embedding.to_real_matrix(self.embedding.scale_rows(A))), means

    def _build_implicit_columns(self, A: Any) -> tuple[Columns, NDArray[Any]]:
        from cimcs.problems import operators, sparse  # Defers loading scipy.sparse.

        adapter = sparse if hasattr(A, "tocsc") else operators
        if self._densify or math.prod(A.shape) <= _MAX_DENSIFIED_ENTRIES:
            require_memory(self._description, 32 * math.prod(A.shape))
            return self._build_dense_columns(adapter.as_array(A))
        if self._kept_rows is not None:
            scales = self.embedding.get_intercept_column(self.row_count)
            selector = sparse.build_row_selector(self._kept_rows, scales, A.shape[0])
            A = adapter.premultiply(selector, A)
        columns: tuple[Columns, NDArray[Any]] = adapter.as_columns(A, self.embedding)
        return columns


def _to_rhs_matrix(y: Any, row_count: int) -> NDArray[Any]:
    """Return y as a finite (M, K) array. Its shape has passed `check_problem_shapes`."""
    values = as_numbers("y", to_dense_array(y))
    require_finite("y", values)
    return values.reshape(row_count, -1).astype(np.result_type(values, np.float64), copy=False)
