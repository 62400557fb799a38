"""Embedding of complex values and an intercept in a real problem without an intercept."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.aligned_memory import allocate_aligned
from cimcs.linalg.arrays import Vector


class RealEmbedding(NamedTuple):
    """A complex number is two adjacent real ones. An intercept is fitted by centring A and y."""

    is_complex: bool
    nonnegative: bool  # x is then real, even if A and y are not
    centred: bool
    row_scales: Vector | None = None  # √weight of each measurement, all positive; None for all 1

    @property
    def row_component_count(self) -> int:
        """The number of real equations per measurement."""
        return 1 + self.is_complex

    @property
    def component_count(self) -> int:
        """The number of pulses per entry of x."""
        return 1 if self.nonnegative else self.row_component_count

    def to_entries(self, pulses: Vector) -> NDArray[Any]:
        """Convert N × `component_count` real pulses to the N entries of x."""
        return _join_components(pulses, self.component_count)

    def to_pulses(self, entries: NDArray[Any]) -> Vector:
        """Convert the N entries of x to N × `component_count` real pulses."""
        return _split_components(entries, self.component_count)

    def to_measurements(self, equations: Vector) -> NDArray[Any]:
        """Convert M × `row_component_count` real values to M measurements."""
        return _join_components(equations, self.row_component_count)

    def to_equations(self, measurements: NDArray[Any]) -> Vector:
        """Convert M measurements to M × `row_component_count` real values."""
        return _split_components(measurements, self.row_component_count)

    def subtract_means(self, values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return `values` minus their weighted means along axis 0, and the means.

        The means are 0 unless `centred`.
        """
        if not self.centred:
            return values, np.zeros(values.shape[1:])
        # Subtract the first row first, so that a constant column becomes exactly zero.
        shifted = np.subtract(values, values[0], dtype=np.result_type(values, np.float64))
        if self.row_scales is None:
            means = shifted.mean(axis=0)
        else:
            means = self.row_scales**2 @ shifted / (self.row_scales @ self.row_scales)
        shifted -= means
        return shifted, means + values[0]

    def scale_rows(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return `values`, shape (M,) or (M, N), with each row multiplied by its √weight."""
        return values if self.row_scales is None else (values.T * self.row_scales).T

    def get_intercept_column(self, row_count: int) -> Vector:
        """Return the constant column with scaled rows, shape (`row_count`,)."""
        return self.scale_rows(np.ones(row_count))

    def to_real_matrix(self, A: NDArray[Any]) -> NDArray[Any]:
        """Convert an (M, N) matrix to shape (M × `row_component_count`, N × `component_count`)."""
        if self.row_component_count == 1:
            return A
        if self.component_count == 1:
            return np.stack([A.real, A.imag], axis=1, dtype=np.float64).reshape(2 * len(A), -1)
        # a + ib becomes the block [[a, −b], [b, a]], whose rows are its conjugate and i times that.
        blocks = allocate_aligned((len(A), 2, A.shape[1]), np.complex128)
        np.multiply(np.conjugate(A, out=blocks[:, 0]), 1j, out=blocks[:, 1])
        return blocks.view(np.float64).reshape(2 * len(A), -1)


def _join_components(real: Vector, component_count: int) -> NDArray[Any]:
    return real if component_count == 1 else np.ascontiguousarray(real).view(np.complex128)


def _split_components(values: NDArray[Any], component_count: int) -> Vector:
    if component_count == 1:
        return np.ascontiguousarray(values.real, np.float64)
    return np.ascontiguousarray(values, np.complex128).view(np.float64)
