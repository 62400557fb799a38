"""An L2 term as extra rows: ‖y − A x‖² + l2 ‖x‖² is least squares on [A; √l2 I] and [y; 0]."""

import math

import numpy as np

from cimcs.linalg.arrays import Indices, Matrix, Vector
from cimcs.problems.base import Columns, LinearMap
from cimcs.problems.matrix_free import MatrixFreeColumns


class RidgeColumns(MatrixFreeColumns):
    """The unit columns of [A; √l2 I], which have M + N rows.

    Their couplings are those of `columns` over 1 + l2, and their pulses hold √(1 + l2) x. A block
    of vectors is passed to `columns` whole, so a dense A is read once per block.
    """

    def __init__(self, columns: Columns, l2: float) -> None:
        self._upper = columns
        self._diagonal = math.sqrt(l2)
        inverse_norms = (columns.inverse_norms > 0) / math.sqrt(1 + l2)
        super().__init__(self._create_stacked_map, columns.row_count + columns.size, inverse_norms)

    def get_columns(self, indices: Indices) -> Matrix:
        row_count = self._upper.row_count
        scales = self.inverse_norms[indices]
        stacked = np.zeros((indices.size, self.row_count))
        np.multiply(self._upper.get_columns(indices), scales[:, None], out=stacked[:, :row_count])
        stacked[np.arange(indices.size), row_count + indices] = self._diagonal * scales
        return stacked

    def correlate(self, vectors: Matrix) -> Matrix:
        row_count = self._upper.row_count
        upper = self._upper.correlate(vectors[:, :row_count])
        return (upper + self._diagonal * vectors[:, row_count:]) * self.inverse_norms

    def _create_stacked_map(self, indices: Indices | None) -> LinearMap:
        row_count = self._upper.row_count
        selection = slice(None) if indices is None else indices
        upper = self._upper.select_columns(indices)

        def matvec(x: Vector) -> Vector:
            lower = np.zeros(self.size)
            lower[selection] = self._diagonal * x
            return np.concatenate([upper.matvec(x), lower])

        def rmatvec(z: Vector) -> Vector:
            return upper.rmatvec(z[:row_count]) + self._diagonal * z[row_count:][selection]

        return LinearMap(matvec, rmatvec)
