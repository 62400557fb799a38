"""Orthonormal, periodic 2-D wavelet transforms with PyWavelets' filters.

They equal `pywt.wavedec2(mode="periodization")`, and are several times faster.
"""

from typing import Any, NamedTuple

import numpy as np
import pywt
from numpy.typing import DTypeLike, NDArray

from cimcs.utils.jit import inlined, kernel
from cimcs_protocol.errors import InputError

# Real arrays of shape (components, rows, columns): one component if real, two if complex.
Planes = NDArray[np.floating[Any]]
Shift = tuple[int, int]  # in pixels, along the row and the column axis

_ORTHOGONAL_FAMILIES = ("haar", "db", "sym", "coif")


class Subband(NamedTuple):
    """A block of coefficients whose atoms are translates of one another by 2**level pixels."""

    level: int
    rows: slice
    columns: slice


def get_orthogonal_filters(name: str) -> NDArray[np.float64]:
    """Return the low-pass and high-pass filters of the wavelet `name`, shape (2, tap count)."""
    if not any(name.lower() in pywt.wavelist(family) for family in _ORTHOGONAL_FAMILIES):
        raise InputError(f"wavelet must be orthogonal (haar, dbN, symN or coifN), not {name!r}")
    wavelet = pywt.Wavelet(name.lower())
    return np.array([wavelet.rec_lo, wavelet.rec_hi])


class WaveletBasis:
    """Ψ on the smallest `grid` that contains `shape` and has sides divisible by 2**`levels`.

    Coefficients have the grid's shape, with the coarsest subband at the top left.
    """

    def __init__(self, shape: tuple[int, ...], wavelet: str, levels: int) -> None:
        self._filters = get_orthogonal_filters(wavelet)
        self.levels = levels
        row_count, column_count = (-(-length >> levels) << levels for length in shape)
        self.grid = (row_count, column_count)
        self.subbands = [
            Subband(levels, slice(0, row_count >> levels), slice(0, column_count >> levels))
        ]
        for level in range(levels, 0, -1):
            height = row_count >> level
            width = column_count >> level
            top = slice(0, height)
            bottom = slice(height, 2 * height)
            left = slice(0, width)
            right = slice(width, 2 * width)
            blocks = (top, right), (bottom, left), (bottom, right)
            self.subbands += [Subband(level, *block) for block in blocks]

    def analyse(self, image: Planes, shift: Shift = (0, 0)) -> Planes:
        """Return the coefficients of `image` rolled by `shift`. Both are (components, *grid)."""
        return _analyse_planes(np.ascontiguousarray(image), *shift, self.levels, self._filters)

    def synthesise(self, coefficients: Planes, shift: Shift = (0, 0)) -> Planes:
        """Return the image of `coefficients`: the inverse of `analyse` with the same `shift`."""
        return _synthesise_planes(coefficients.copy(), *shift, self.levels, self._filters)

    def generate_random_shift(self, rng: np.random.Generator) -> Shift:
        """Draw uniformly from the shifts that give distinct bases: below 2**levels pixels."""
        row_shift, column_shift = rng.integers(1 << self.levels, size=2).tolist()
        return row_shift, column_shift

    def compute_atom(self, subband: Subband, dtype: DTypeLike = np.float64) -> Planes:
        """Return the image of the subband's first coefficient, with shape `grid`."""
        coefficients = np.zeros((1, *self.grid), dtype)
        coefficients[0, subband.rows.start, subband.columns.start] = 1
        atom: Planes = self.synthesise(coefficients)[0]
        return atom


@kernel
def _analyse_planes(
    image: Planes, row_shift: int, column_shift: int, levels: int, filters: Planes
) -> Planes:
    """At each level, filter the rows into `halves`, then the columns. The inner loops vectorise."""
    component_count, row_count, column_count = image.shape
    tap_pair_count = filters.shape[1] // 2
    weights = filters.astype(image.dtype)
    result = np.empty_like(image)
    halves = np.empty((row_count, column_count), image.dtype)
    wrapped = np.empty(column_count + 2 * tap_pair_count, image.dtype)
    even, odd = np.empty_like(wrapped), np.empty_like(wrapped)
    for component in range(component_count):
        for level in range(levels):
            plane, top, left = (
                (result[component], 0, 0) if level else (image[component], row_shift, column_shift)
            )
            height, width = row_count >> level, column_count >> level
            for row in range(height):
                line = plane[(row - top) % height]
                copied_count = 0
                start = (1 - tap_pair_count - left) % width
                while copied_count < width + 2 * tap_pair_count:
                    count = min(width - start, width + 2 * tap_pair_count - copied_count)
                    source, target = line[start:], wrapped[copied_count:]
                    for i in range(count):
                        target[i] = source[i]
                    copied_count += count
                    start = 0
                for i in range(width // 2 + tap_pair_count):
                    even[i] = wrapped[2 * i]
                    odd[i] = wrapped[2 * i + 1]
                low = halves[row]
                high = halves[row, width // 2 :]
                for i in range(width):
                    low[i] = 0
                for pair in range(tap_pair_count):
                    a, b, c, d = _get_tap_pairs(weights, pair)
                    first, second = even[pair:], odd[pair:]
                    for i in range(width // 2):
                        x, y = first[i], second[i]
                        low[i] += a * x + b * y
                        high[i] += c * x + d * y
            for row in range(height // 2):
                low = result[component, row]
                high = result[component, height // 2 + row]
                for i in range(width):
                    low[i] = high[i] = 0
                for pair in range(tap_pair_count):
                    a, b, c, d = _get_tap_pairs(weights, pair)
                    first_row = 2 * (row + pair) + 1 - tap_pair_count
                    first = halves[first_row % height]
                    second = halves[(first_row + 1) % height]
                    for i in range(width):
                        x, y = first[i], second[i]
                        low[i] += a * x + b * y
                        high[i] += c * x + d * y
    return result


@kernel
def _synthesise_planes(
    planes: Planes, row_shift: int, column_shift: int, levels: int, filters: Planes
) -> Planes:
    """Apply the transpose, and so the inverse, of `_analyse_planes`. Overwrites `planes`."""
    component_count, row_count, column_count = planes.shape
    tap_pair_count = filters.shape[1] // 2
    weights = filters.astype(planes.dtype)
    halves = np.empty((row_count, column_count), planes.dtype)
    wrapped = np.empty(column_count + 2 * tap_pair_count, planes.dtype)
    even, odd = np.empty_like(wrapped), np.empty_like(wrapped)
    for component in range(component_count):
        for level in range(levels - 1, -1, -1):
            plane = planes[component]
            top, left = (0, 0) if level else (row_shift, column_shift)
            height, width = row_count >> level, column_count >> level
            for row in range(height // 2):
                first_row = 2 * row + 1 - tap_pair_count
                first = halves[first_row % height]
                second = halves[(first_row + 1) % height]
                for i in range(width):
                    first[i] = second[i] = 0
                for pair in range(tap_pair_count):
                    a, b, c, d = _get_tap_pairs(weights, pair)
                    band = (row - pair) % (height // 2)
                    low = plane[band]
                    high = plane[height // 2 + band]
                    for i in range(width):
                        x, y = low[i], high[i]
                        first[i] += a * x + c * y
                        second[i] += b * x + d * y
            for row in range(height):
                low = halves[row]
                high = halves[row, width // 2 :]
                for i in range(width // 2 + tap_pair_count):
                    even[i] = odd[i] = 0
                for pair in range(tap_pair_count):
                    a, b, c, d = _get_tap_pairs(weights, pair)
                    first, second = even[pair:], odd[pair:]
                    for i in range(width // 2):
                        x, y = low[i], high[i]
                        first[i] += a * x + c * y
                        second[i] += b * x + d * y
                for i in range(width // 2 + tap_pair_count):
                    wrapped[2 * i], wrapped[2 * i + 1] = even[i], odd[i]
                line = plane[(row - top) % height]
                copied_count = 0
                start = (1 - tap_pair_count - left) % width
                for i in range(width):
                    line[i] = 0
                while copied_count < width + 2 * tap_pair_count:
                    count = min(width - start, width + 2 * tap_pair_count - copied_count)
                    source, target = wrapped[copied_count:], line[start:]
                    for i in range(count):
                        target[i] += source[i]
                    copied_count += count
                    start = 0
    return planes


@inlined
def _get_tap_pairs(filters: Planes, pair: int) -> tuple[float, float, float, float]:
    """Return the even and odd taps of the low-pass filter, then those of the high-pass filter."""
    even = 2 * pair
    odd = 2 * pair + 1
    return filters[0, even], filters[0, odd], filters[1, even], filters[1, odd]
