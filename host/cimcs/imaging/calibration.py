"""The fully sampled centre of k-space, and the noise level and virtual coils that it gives.

`centres` has shape (entries, coils, rows, columns), with an entry for each echo or frame.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cimcs.imaging.masks import SamplingMask
from cimcs.imaging.scan import ComplexArray

# Side lengths, in samples, of the calibration region and of the k-space kernel.
MIN_CALIBRATION_SIZE = 6
_MAX_CALIBRATION_SIZE = 24
_MAX_KERNEL_SIZE = 6
_MIN_NOISE_KERNEL_SIZE = 3
# The noise estimate's kernel grows until its matrix has this many columns, so that some of the
# singular values are noise even with two coils.
_NOISE_COLUMN_COUNT = 72
# With fewer kernel positions, the signal alone can fill the rank of that matrix.
_MIN_NOISE_ROW_COUNT = 64
_MIN_RELATIVE_COIL_SINGULAR_VALUE = 0.01


def find_calibration_size(mask: SamplingMask) -> tuple[int, int]:
    """Return the sides of a fully sampled rectangle, grown from zero frequency axis by axis."""
    sizes = [1, 1]
    for axis in (0, 1) * _MAX_CALIBRATION_SIZE:
        larger = [size + (index == axis) for index, size in enumerate(sizes)]
        if (
            larger[axis] <= min(_MAX_CALIBRATION_SIZE, mask.shape[axis])
            and mask[get_central_region(mask.shape, tuple(larger))].all()
        ):
            sizes = larger
    return sizes[0], sizes[1]


def get_central_region(shape: tuple[int, ...], size: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the rows and columns of a rectangle of `size` around zero frequency."""
    top, left = (n // 2 - length // 2 for n, length in zip(shape, size, strict=True))
    return slice(top, top + size[0]), slice(left, left + size[1])


def get_kernel_shape(centres: ComplexArray, max_size: int = _MAX_KERNEL_SIZE) -> tuple[int, int]:
    """Return the largest kernel, up to `max_size` a side, that has enough positions in a centre."""
    height, width = (min(max_size, length // 3 + 1) for length in centres.shape[-2:])
    return height, width


def build_calibration_matrix(centres: ComplexArray, kernel_shape: tuple[int, int]) -> ComplexArray:
    """Return a row for each position of the kernel, with its samples from every coil."""
    window_shape = (centres.shape[1], *kernel_shape)
    windows = sliding_window_view(centres, window_shape, axis=(1, 2, 3))
    matrix: ComplexArray = windows.reshape(-1, math.prod(window_shape))
    return matrix


def find_signal_subspace(
    matrix: ComplexArray, noise: float, min_relative_value: float, min_rank: int
) -> ComplexArray:
    """Return the left singular vectors whose values exceed those of a matrix of pure `noise`."""
    basis, values, _ = np.linalg.svd(matrix, full_matrices=False)
    noise_edge = math.sqrt(2) * noise * sum(map(math.sqrt, matrix.shape))  # Marchenko-Pastur
    rank = np.count_nonzero(values > max(noise_edge, min_relative_value * values[0]))
    return basis[:, : max(min_rank, rank)]


def estimate_noise(centres: ComplexArray) -> float | None:
    """Return the standard deviation of the real and of the imaginary part of a sample.

    The noise eigenvalues of a calibration matrix are taken to be the longest tail of its spectrum
    that is no wider than the Marchenko-Pastur distribution. Returns None for a small centre.
    """
    kernel_size = math.ceil(math.sqrt(_NOISE_COLUMN_COUNT / centres.shape[1]))
    kernel_shape = get_kernel_shape(centres, max(_MIN_NOISE_KERNEL_SIZE, kernel_size))
    deviations = []
    for centre in centres:
        matrix = build_calibration_matrix(centre[None], kernel_shape)
        if len(matrix) < _MIN_NOISE_ROW_COUNT:
            return None
        short, long = sorted(matrix.shape)
        eigenvalues = np.linalg.svd(matrix, compute_uv=False) ** 2 / long
        ranks = np.arange(short)
        variances = np.cumsum(eigenvalues[::-1])[::-1] / (short - ranks) * long / (long - ranks)
        is_noise = eigenvalues - eigenvalues[-1] <= 4 * np.sqrt((short - ranks) / long) * variances
        deviations.append(math.sqrt(variances[is_noise.argmax()] / 2))
    return float(np.median(deviations))


def compute_compression_matrix(centres: ComplexArray, noise: float) -> ComplexArray:
    """Return orthonormal rows, shape (virtual coils, coils): those with signal, at least two."""
    matrix = centres.swapaxes(0, 1).reshape(centres.shape[1], -1)
    return find_signal_subspace(matrix, noise, _MIN_RELATIVE_COIL_SINGULAR_VALUE, 2).conj().T
