"""Unit columns quantised to int16, with a relative error of 3e-6 √M: 1e-4 at M = 1000.

A pass over them has a quarter of float64's memory traffic, and their products are faster than
float32 BLAS.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.aligned_memory import allocate_aligned
from cimcs.linalg.arrays import Float32Array, Indices, Matrix, Vector, are_bitwise_equal
from cimcs.linalg.simd import (
    LANE_COUNT,
    REGISTER_WORDS,
    add_products,
    create_accumulator,
    load_words,
    sum_lanes,
)
from cimcs.utils.jit import inlined, kernel
from cimcs.utils.kernel_arrays import allocate_zeros
from cimcs.utils.validation import MIN_NORM
from cimcs_protocol.threads import run_in_threads

Int16Array = NDArray[np.int16]

# Fewer int16 multiplications than this take less time than starting a thread.
_MIN_MULTIPLICATIONS_PER_THREAD = 10**8
# Bound on the Euclidean norm of a vector's words in one SIMD lane. By the Cauchy-Schwarz
# inequality, the lane's int32 dot product then cannot overflow.
_MAX_LANE_NORM = 32767
_CACHE_LINE_WORDS = 32
# A block of left columns of this size stays in the CPU cache while the right columns are streamed.
_BLOCK_WORDS = 700_000
# Adding this to a float64 rounds it, and leaves the integer in the low bits.
_ROUNDING_OFFSET = 1.5 * 2.0**52


class QuantisedMatrix:
    """An int16 copy of a real (M, N) matrix. In the methods, A has unit-norm columns."""

    def __init__(self, A: NDArray[Any]) -> None:
        row_count, size = A.shape
        stride = -(-row_count // _CACHE_LINE_WORDS) * _CACHE_LINE_WORDS
        self._words = allocate_aligned((size, stride), np.int16)
        quantise_columns = _quantise_by_column if A.flags.f_contiguous else _quantise_by_row
        # `norms` are exact. `_scales` holds the LSB value of each normalised column.
        self.norms, self._scales = quantise_columns(A, self._words)
        self._all_indices = np.arange(size)
        # Expected Euclidean error of the most coarsely quantised unit column.
        self.relative_error = self._scales.item(self._scales.argmax()) * math.sqrt(row_count / 12)

    def compute_residual_and_correlations(
        self, x: Vector, target: Vector, columns: Indices | None = None
    ) -> tuple[Vector, Vector]:
        """Return z = target − A x, shape (M,), and Aᵀz, with the shape of `x`.

        `columns` restricts A to those indices. The product A x skips the zeros of `x`.
        """
        indices = self._all_indices if columns is None else columns
        return _compute_residual_and_correlations(self._words, self._scales, indices, x, target)

    def compute_residual(self, x: Vector, target: Vector) -> Vector:
        """Return target − A x, for `x` of shape (N,) and `target` of shape (M,)."""
        return _residual_kernel(self._words, self._scales, self._all_indices, x, target)

    def compute_gram_block(self, left: Indices, right: Indices) -> Float32Array:
        """Return G[left][:, right] for G = AᵀA.

        If `right` starts with `left`, only half of that symmetric block is computed.
        """
        products = allocate_aligned((left.size, right.size), np.float32)
        is_symmetric = are_bitwise_equal(left, right[: left.size])
        job = partial(
            _compute_gram_chunk, self._words, self._scales, left, right, is_symmetric, products
        )
        run_in_threads(job, products.size * self._words.shape[1] // _MIN_MULTIPLICATIONS_PER_THREAD)
        if is_symmetric:
            _copy_upper_to_lower(products)
        return products


@kernel
def _quantise_by_column(A: NDArray[Any], words: Int16Array) -> tuple[Vector, Vector]:
    """Fill `words` from a Fortran-ordered A. Return the column norms and the scales."""
    norms, scales = allocate_zeros(len(words), np.float64), allocate_zeros(len(words), np.float64)
    for j in range(len(words)):
        norms[j], lsb_value = _quantise_vector(A.T[j], words[j])
        scales[j] = lsb_value / norms[j] if norms[j] >= MIN_NORM else 0
    return norms, scales


@inlined
def _quantise_vector(values: NDArray[Any], words: Int16Array) -> tuple[float, float]:
    """Fill `words`, padded with zeros. Return the norm of `values` and the LSB value."""
    squares = allocate_zeros(REGISTER_WORDS, np.float64)
    tail_start = values.size - values.size % REGISTER_WORDS
    for start in range(0, tail_start, REGISTER_WORDS):
        for k in range(np.uint64(squares.size)):
            squares[k] += np.float64(values[np.uint64(start) + k]) ** 2
    for m in range(tail_start, values.size):
        squares[m - tail_start] += np.float64(values[m]) ** 2
    energy = max_lane_energy = 0.0
    for lane in range(LANE_COUNT):
        lane_energy = squares[2 * lane] + squares[2 * lane + 1]
        energy = energy + lane_energy
        max_lane_energy = max(max_lane_energy, lane_energy)
    gain = _MAX_LANE_NORM / np.sqrt(max_lane_energy) if max_lane_energy else 0.0
    for m in range(values.size):
        words[m] = _round_to_word(values[m] * gain)
    for m in range(values.size, words.size):
        words[m] = 0
    return np.sqrt(energy), np.sqrt(max_lane_energy) / _MAX_LANE_NORM


def _quantise_by_row(A: NDArray[Any], words: Int16Array) -> tuple[Vector, Vector]:
    """As `_quantise_by_column`, for a C-ordered A."""
    size = A.shape[1]
    norms, scales, gains = np.zeros((3, size))
    _compute_scales(A, np.zeros((LANE_COUNT, size)), norms, scales, gains)
    line = np.empty((_CACHE_LINE_WORDS // 4, size), np.uint64)
    _transpose_to_words(A, gains, line, words.view(np.uint64))
    return norms, scales


@kernel
def _transpose_to_words(
    A: NDArray[Any], gains: Vector, line: NDArray[np.uint64], quads: NDArray[np.uint64]
) -> None:
    """Transpose four words at a time, and write whole cache lines. `line` is scratch space."""
    row_count, size = A.shape
    # Iterate backwards: the last rows of A are still in the CPU cache.
    for start in range(4 * quads.shape[1] - _CACHE_LINE_WORDS, -1, -_CACHE_LINE_WORDS):
        for quad in range(len(line)):
            m = start + 4 * quad
            packed = line[quad]
            a, b = A[min(m, row_count - 1)], A[min(m + 1, row_count - 1)]
            c, d = A[min(m + 2, row_count - 1)], A[min(m + 3, row_count - 1)]
            row_mask = np.uint64(
                -1 if m + 4 <= row_count else (1 << 16 * max(row_count - m, 0)) - 1
            )
            for j in range(size):
                low = _round_to_word(a[j] * gains[j]) | _round_to_word(b[j] * gains[j]) << 16
                high = _round_to_word(c[j] * gains[j]) | _round_to_word(d[j] * gains[j]) << 16
                packed[j] = (low | high << 32) & row_mask
        for j in range(size):
            for quad in range(_CACHE_LINE_WORDS // 4):
                quads[j, np.uint64(start // 4 + quad)] = line[quad, j]


@kernel
def _compute_scales(
    A: NDArray[Any], squares: Matrix, norms: Vector, scales: Vector, gains: Vector
) -> None:
    """Fill the four zeroed arrays. `squares` gets each column's energy in each SIMD lane."""
    row_count, size = A.shape
    for m in range(0, row_count, 2):
        has_pair = m + 1 < row_count
        a, b, lane_squares = A[m], A[m + has_pair], squares[m // 2 % LANE_COUNT]
        for j in range(size):
            lane_squares[j] += np.float64(a[j]) ** 2 + (np.float64(b[j]) ** 2 if has_pair else 0)
    for j in range(size):
        energy = max_lane_energy = 0.0
        for lane in range(LANE_COUNT):
            energy = energy + squares[lane, j]
            max_lane_energy = max(max_lane_energy, squares[lane, j])
        norms[j] = np.sqrt(energy)
        if norms[j] >= MIN_NORM:
            gains[j] = _MAX_LANE_NORM / np.sqrt(max_lane_energy)
            scales[j] = 1 / (gains[j] * norms[j])


@inlined
def _round_to_word(value: float) -> Any:
    return np.float64(value + _ROUNDING_OFFSET).view(np.uint64) & np.uint64(0xFFFF)


@kernel
def _compute_residual_and_correlations(
    words: Int16Array, scales: Vector, columns: Indices, x: Vector, target: Vector
) -> tuple[Vector, Vector]:
    residual = _compute_residual(words, scales, columns, x, target)
    stride = words.shape[1]
    residual_words = allocate_zeros(stride, np.int16)
    correlations = allocate_zeros(columns.size, np.float64)
    lsb_value = _quantise_vector(residual, residual_words)[1]
    last = columns.size - 1
    # Read four sequential streams, backwards so as to start with the columns that are still cached.
    quarter = (columns.size + 3) // 4
    for k0 in range(quarter - 1, -1, -1):
        k1, k2 = min(k0 + quarter, last), min(k0 + 2 * quarter, last)
        k3 = min(k0 + 3 * quarter, last)
        a, b, c, d = columns[k0], columns[k1], columns[k2], columns[k3]
        sa = sb = sc = sd = create_accumulator()
        for m in range(0, stride, REGISTER_WORDS):
            z = load_words(residual_words, m)
            sa = add_products(sa, z, load_words(words, a * stride + m))
            sb = add_products(sb, z, load_words(words, b * stride + m))
            sc = add_products(sc, z, load_words(words, c * stride + m))
            sd = add_products(sd, z, load_words(words, d * stride + m))
        for k, sums in (k0, sa), (k1, sb), (k2, sc), (k3, sd):
            correlations[k] = sum_lanes(sums) * scales[columns[k]] * lsb_value
    return residual, correlations


@inlined
def _compute_residual(
    words: Int16Array, scales: Vector, columns: Indices, x: Vector, target: Vector
) -> Vector:
    """Return target − A[:, columns] x, summed in float32 relative to max|x|."""
    nonzero_positions = allocate_zeros(x.size, np.intp)
    count = 0
    max_magnitude = 0.0
    for k in range(x.size):
        nonzero_positions[count] = k
        max_magnitude = max(max_magnitude, abs(x[k]))
        count += x[k] != 0
    active, weights = allocate_zeros(count + 3, np.intp), allocate_zeros(count + 3, np.float32)
    for k in range(count):
        active[k] = columns[nonzero_positions[k]]
        weights[k] = x[nonzero_positions[k]] / max_magnitude * scales[active[k]]
    sums = allocate_zeros(words.shape[1], np.float32)
    float32 = np.float32
    quarter = (count + 3) // 4
    for k0 in range(quarter):
        k1, k2, k3 = k0 + quarter, k0 + 2 * quarter, k0 + 3 * quarter
        a, b, c, d = words[active[k0]], words[active[k1]], words[active[k2]], words[active[k3]]
        wa, wb, wc, wd = weights[k0], weights[k1], weights[k2], weights[k3]
        for m in range(sums.size):
            sums[m] += (
                wa * float32(a[m]) + wb * float32(b[m]) + wc * float32(c[m]) + wd * float32(d[m])
            )
    residual = allocate_zeros(target.size, np.float64)
    for m in range(target.size):
        residual[m] = target[m] - max_magnitude * sums[m]
    return residual


_residual_kernel = kernel(_compute_residual)


@kernel
def _compute_gram_chunk(
    words: Int16Array,
    scales: Vector,
    left: Indices,
    right: Indices,
    is_symmetric: bool,
    out: Float32Array,
    chunk_index: int,
    chunk_count: int,
) -> None:
    """Fill one chunk of `out` in 2 x 5 tiles, which use all the SIMD registers.

    An incomplete tile repeats the last column.
    """
    stride = words.shape[1]
    last = right.size - 1
    block_size = 2 * max(_BLOCK_WORDS // (2 * stride), 4)
    tile_count = (right.size + 4) // 5
    chunk_start = tile_count * chunk_index // chunk_count * 5
    chunk_stop = tile_count * (chunk_index + 1) // chunk_count * 5
    for block_start in range(0, left.size, block_size):
        for j0 in range(chunk_start, chunk_stop, 5):
            j1, j2 = min(j0 + 1, last), min(j0 + 2, last)
            j3, j4 = min(j0 + 3, last), min(j0 + 4, last)
            stop = min(block_start + block_size, j0 + 5 if is_symmetric else left.size, left.size)
            for i0 in range(block_start, stop, 2):
                i1 = min(i0 + 1, left.size - 1)
                s0 = s1 = s2 = s3 = s4 = create_accumulator(), create_accumulator()
                for m in range(0, stride, REGISTER_WORDS):
                    pair = (
                        load_words(words, left[i0] * stride + m),
                        load_words(words, left[i1] * stride + m),
                    )
                    s0 = _accumulate_pair(s0, pair, load_words(words, right[j0] * stride + m))
                    s1 = _accumulate_pair(s1, pair, load_words(words, right[j1] * stride + m))
                    s2 = _accumulate_pair(s2, pair, load_words(words, right[j2] * stride + m))
                    s3 = _accumulate_pair(s3, pair, load_words(words, right[j3] * stride + m))
                    s4 = _accumulate_pair(s4, pair, load_words(words, right[j4] * stride + m))
                for j, sums in (j0, s0), (j1, s1), (j2, s2), (j3, s3), (j4, s4):
                    out[i0, j] = sum_lanes(sums[0]) * scales[left[i0]] * scales[right[j]]
                    out[i1, j] = sum_lanes(sums[1]) * scales[left[i1]] * scales[right[j]]


@kernel
def _copy_upper_to_lower(out: Float32Array) -> None:
    for i in range(len(out)):
        for j in range(i):
            out[i, j] = out[j, i]


@inlined
def _accumulate_pair(sums: Any, pair: Any, other: Any) -> Any:
    return add_products(sums[0], pair[0], other), add_products(sums[1], pair[1], other)
