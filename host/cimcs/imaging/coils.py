"""Coil sensitivities from the centre of k-space, by ESPIRiT (Uecker et al. 2014)."""

import numpy as np
from numpy.typing import NDArray

from cimcs.imaging.calibration import (
    build_calibration_matrix,
    find_signal_subspace,
    get_central_region,
    get_kernel_shape,
)
from cimcs.imaging.scan import ComplexArray, to_image

_MIN_RELATIVE_SINGULAR_VALUE = 0.02
_POWER_ITERATION_COUNT = 10
_ROWS_PER_BLOCK = 8
# Two sets are used if the second eigenvalue exceeds this value on this fraction of the energy.
_OVERLAP_EIGENVALUE = 0.9
_MIN_OVERLAP_FRACTION = 0.01
_MIN_SECOND_EIGENVALUE = 0.5  # The second set is zero where its eigenvalue is lower.


def estimate_map_sets(centres: ComplexArray, shape: tuple[int, ...], noise: float) -> ComplexArray:
    """Return maps of shape (sets, coils, *shape), orthonormal at each pixel.

    `centres` has shape (entries, coils, rows, columns), and `noise` has its units. There is a
    second set if the object folds over the edge of the field of view. The first set includes the
    first entry's slowly varying phase. It is not cropped, so faint anatomy is never set to zero.
    """
    taps = _compute_projection_taps(centres, noise)
    row_dft, column_dft = map(_build_fourier_matrix, shape, taps.shape[:2])
    coil_count = centres.shape[1]
    taps = (column_dft @ taps.reshape(*taps.shape[:2], -1)).reshape(len(taps), -1)
    windowed = np.zeros((coil_count, *shape), np.complex64)
    rows, columns = get_central_region(shape, centres.shape[2:])
    windowed[:, rows, columns] = centres[0] * np.outer(
        *(np.hanning(n + 2)[1:-1] for n in centres.shape[2:])
    )
    coil_images = np.moveaxis(to_image(windowed), 0, -1)
    map_sets = np.empty((2, *shape, coil_count), np.complex64)
    eigenvalues = np.empty(shape, np.float32)
    for top in range(0, shape[0], _ROWS_PER_BLOCK):
        block = slice(top, top + _ROWS_PER_BLOCK)
        operators = (row_dft[block] @ taps).reshape(-1, shape[1], coil_count, coil_count)
        first, _ = _find_leading_eigenvectors(operators, coil_images[block])
        operators -= (operators @ first[..., None]) * first[..., None, :].conj()
        second, eigenvalues[block] = _find_leading_eigenvectors(operators, np.ones_like(first))
        map_sets[:, block] = first, second - first * np.vecdot(first, second)[..., None]
    energies = np.vecdot(coil_images, coil_images).real
    overlap_energy = energies[eigenvalues > _OVERLAP_EIGENVALUE].sum()
    map_sets[1, eigenvalues <= _MIN_SECOND_EIGENVALUE] = 0
    set_count = 2 if overlap_energy > _MIN_OVERLAP_FRACTION * energies.sum() else 1
    return np.ascontiguousarray(np.moveaxis(map_sets[:set_count], -1, 1))


def _find_leading_eigenvectors(
    operators: ComplexArray, vectors: ComplexArray
) -> tuple[ComplexArray, NDArray[np.float32]]:
    """Return each pixel's leading eigenvector and eigenvalue, by power iteration from `vectors`."""
    for _ in range(_POWER_ITERATION_COUNT):
        vectors = (operators @ vectors[..., None])[..., 0]
        eigenvalues = np.sqrt(np.vecdot(vectors, vectors).real)
        vectors *= 1 / np.maximum(eigenvalues, 1e-20)[..., None]
    return vectors, eigenvalues


def _compute_projection_taps(centres: ComplexArray, noise: float) -> ComplexArray:
    """Return the projection onto the span of the patches, as a convolution between coils.

    Its shape is (row taps, column taps, coils, coils).
    """
    coil_count = centres.shape[1]
    height, width = get_kernel_shape(centres)
    matrix = build_calibration_matrix(centres, (height, width)).T
    basis = find_signal_subspace(matrix, noise, _MIN_RELATIVE_SINGULAR_VALUE, 1)
    kernels = basis.reshape(coil_count, height, width, -1).astype(np.complex64)
    flipped = kernels[:, ::-1, ::-1].conj().transpose(1, 2, 3, 0) / (height * width)
    taps = np.zeros((2 * height - 1, 2 * width - 1, coil_count, coil_count), np.complex64)
    for row, column in np.ndindex(height, width):
        taps[row : row + height, column : column + width] += kernels[:, row, column] @ flipped
    return taps


def _build_fourier_matrix(length: int, tap_count: int) -> ComplexArray:
    """Return the inverse DFT matrix from centred taps to pixels, of shape (length, tap_count)."""
    pixels, offsets = np.arange(length) - length // 2, np.arange(tap_count) - tap_count // 2
    matrix: ComplexArray = np.exp(2j * np.pi * np.outer(pixels, offsets) / length).astype(
        np.complex64
    )
    return matrix
