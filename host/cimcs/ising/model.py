"""MAX-CUT, Ising and QUBO in one form: E = Σ_{i<j} W_ij s_i s_j + Σ h_i s_i + constant."""

import math
from typing import Any, NamedTuple, get_args

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, NDArray

from cimcs.ising.inputs import Kind
from cimcs.linalg.sparse_products import multiply_columns
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros
from cimcs.utils.validation import as_matrix, as_vector, require_finite
from cimcs_protocol.errors import InputError
from cimcs_protocol.spec import MAX_PULSES

Spins = NDArray[np.int8]

# Asymmetry allowed, relative to the largest weight: the rounding of a matrix saved in float32.
_SYMMETRY_TOLERANCE = 1e-6
_ENERGY_TOLERANCE = 1e-14  # relative to the sum of the magnitudes of all terms
_BLOCK_SAMPLE_COUNT = 64  # With 32, the loop over a block is too short for numba's vector code.


class SparseRows(NamedTuple):
    """A square matrix in CSR form. On a small one, SciPy's overhead is ten times the product."""

    row_starts: NDArray[np.int64]
    columns: NDArray[np.uint32]  # ascending within each row
    entries: NDArray[np.float64]

    @classmethod
    def from_csr(cls, csr: Any) -> "SparseRows":
        csr.sort_indices()
        return cls(csr.indptr.astype(np.int64), csr.indices.astype(np.uint32), csr.data)

    def sum_weighted_rows(self, factors: NDArray[Any]) -> NDArray[np.float64]:
        """Return `factors @ matrix`, of shape (size,). CSR rows are the transpose's CSC columns."""
        rows = np.arange(factors.size)
        weights = factors.astype(np.float64)
        return multiply_columns(
            self.entries, self.columns, self.row_starts, rows, rows.size, weights
        )

    def reduce_rows(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[np.float64]:
        """Reduce `values`, one for each entry, over each row. An empty row gives 0."""
        is_filled = self.row_starts[:-1] < self.row_starts[1:]
        reduced = np.zeros(is_filled.size)
        reduced[is_filled] = operation.reduceat(values, self.row_starts[:-1][is_filled])
        return reduced


class IsingModel(NamedTuple):
    """Values are in units of `unit`, a power of two, so scaling is exact and cannot overflow."""

    weights: SparseRows  # symmetric, with a zero diagonal
    fields: NDArray[np.float64]
    constant: float
    unit: float
    is_graph: bool  # whether a spin configuration has a cut value
    offset: float = 0.0  # added to every energy, in the units of the user's weights

    def compute_energies(self, samples: Spins) -> NDArray[np.float64]:
        """Return the energy of each row of `samples` (±1), in the units of the user's weights."""
        energies = _sum_energies(*self.weights, self.fields, np.ascontiguousarray(samples))
        return (energies + self.constant) * self.unit + self.offset

    def compute_energy_tolerance(self) -> float:
        """Return the difference below which two energies may differ by rounding alone."""
        magnitude = np.abs(self.weights.entries).sum() + np.abs(self.fields).sum()
        scaled_tolerance = _ENERGY_TOLERANCE * float(magnitude + abs(self.constant)) * self.unit
        return scaled_tolerance + _ENERGY_TOLERANCE * abs(self.offset)

    def compute_cut(self, spins: Spins) -> float | None:
        """Return the total weight of the edges between opposite spins; None unless `is_graph`."""
        if not self.is_graph:
            return None
        return float((spins > 0) @ self.weights.sum_weighted_rows(spins < 0)) * self.unit


@kernel
def _sum_energies(
    row_starts: NDArray[np.int64],
    columns: NDArray[np.uint32],
    entries: NDArray[np.float64],
    fields: NDArray[np.float64],
    samples: Spins,
) -> NDArray[np.float64]:
    """Each vector lane holds one sample, so an energy does not depend on the other samples."""
    energies = allocate_zeros(len(samples) + _BLOCK_SAMPLE_COUNT, np.float64)
    block = allocate_zeros((fields.size, _BLOCK_SAMPLE_COUNT), np.int8)
    local_fields = allocate_zeros(_BLOCK_SAMPLE_COUNT, np.float64)
    for start in range(0, len(samples), _BLOCK_SAMPLE_COUNT):
        lane_count = min(len(samples) - start, _BLOCK_SAMPLE_COUNT)
        block_energies = energies[start:]
        for i in range(fields.size):
            for lane in range(lane_count):
                block[i, lane] = samples[start + lane, i]
            local_fields[:] = fields[i]
            for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
                j, weight = columns[k], entries[k]
                if j > i:
                    break
                for lane in range(local_fields.size):
                    local_fields[lane] += weight * block[j, lane]
            for lane in range(local_fields.size):
                block_energies[lane] += local_fields[lane] * block[i, lane]
    return energies[: len(samples)]


def build_ising_model(
    weights: Any, kind: Kind, fields: ArrayLike | None, offset: float = 0.0
) -> IsingModel:
    """Validate `weights`, shape (n, n), and `fields`, shape (n,), and convert to Ising form."""
    if kind not in get_args(Kind):
        raise InputError(f"kind must be one of {', '.join(get_args(Kind))}, not {kind!r}")
    matrix = _to_square_csr(weights)
    size = matrix.shape[0]
    if fields is not None and kind != "ising":
        raise InputError(f"fields are for kind 'ising', not {kind!r}")
    reason = f"weights has {size} spins"
    linear = np.zeros(size) if fields is None else as_vector("fields", fields, size, reason)
    if np.iscomplexobj(linear):
        raise InputError("fields must be real")
    max_magnitude = max(np.abs(matrix.data).max(initial=0), np.abs(linear).max())
    exponent = math.frexp(max_magnitude)[1] - 1
    matrix.data = np.ldexp(matrix.data, -exponent)
    linear = np.ldexp(linear, -exponent)
    unit = math.ldexp(1, exponent)
    diagonal = matrix.diagonal()
    if diagonal.any():
        matrix = matrix - scipy.sparse.diags_array(diagonal)
    if kind == "qubo":  # xᵀQx at x = (1 + s) / 2
        pair_weights = (matrix + matrix.T) / 4
        constant = float(pair_weights.sum() + diagonal.sum()) / 2
        linear = pair_weights.sum(axis=1) + diagonal / 2
        rows = SparseRows.from_csr(pair_weights.tocsr())
        return IsingModel(rows, linear, constant, unit, False, offset)
    if kind == "ising" and diagonal.any():
        raise InputError(
            "weights has a non-zero diagonal: pass linear terms as fields, or choose kind 'qubo' "
            "(whose diagonal holds them) or 'maxcut' (which ignores the diagonal)"
        )
    is_graph = not (linear.any() or offset)
    return IsingModel(SparseRows.from_csr(_symmetrise(matrix)), linear, 0.0, unit, is_graph, offset)


def _to_square_csr(weights: Any) -> Any:
    """Validate `weights` and return a float64 CSR copy."""
    if not scipy.sparse.issparse(weights):
        weights = as_matrix("weights", weights)
        require_finite("weights", weights)
    size = weights.shape[0]
    if weights.shape != (size, size) or not 1 <= size <= MAX_PULSES:
        raise InputError(
            f"weights must be square, of 1 to {MAX_PULSES} spins, but its shape is {weights.shape}"
        )
    if weights.dtype.kind == "c":
        raise InputError("weights must be real")
    matrix = scipy.sparse.csr_array(weights, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise InputError("weights must be finite")
    return matrix


def _symmetrise(matrix: Any) -> Any:
    """Return the symmetric form of a symmetric or triangular matrix. Any other is ambiguous."""
    transposed = matrix.T.tocsr()
    is_upper = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)) < matrix.indices
    if is_upper.all() or not is_upper.any():
        return matrix + transposed
    difference = matrix - transposed
    if not difference.nnz:
        return matrix
    if difference.max() > _SYMMETRY_TOLERANCE * np.abs(matrix.data).max():
        i, j = sorted(divmod(int(difference.argmax()), matrix.shape[0]))
        raise InputError(
            f"weights must be symmetric or triangular, but weights[{i}, {j}] differs from "
            f"weights[{j}, {i}]"
        )
    return (matrix + transposed) / 2
