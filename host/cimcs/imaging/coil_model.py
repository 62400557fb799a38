"""What a slice's reconstruction needs to know about its coils, from given maps or calibration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs.imaging.calibration import (
    MIN_CALIBRATION_SIZE,
    compute_compression_matrix,
    estimate_noise,
    find_calibration_size,
    get_central_region,
)
from cimcs.imaging.coils import estimate_map_sets
from cimcs.imaging.measurements import Measurements
from cimcs.imaging.scan import ComplexArray
from cimcs_protocol.errors import InputError

_MAX_CALIBRATION_ENTRY_COUNT = 8  # echoes or frames, evenly spaced in the series
# Floor on the coils' combined gain, as a fraction of its maximum, when the maps are normalised.
_MIN_RELATIVE_COIL_GAIN = 0.05
# Where a given second set has less of its norm orthogonal to the first, it is a duplicate.
_MIN_ORTHOGONAL_FRACTION = 1e-3


class CoilModel(NamedTuple):
    """The default is one uniform coil. Sets are orthogonal at each pixel, with norms up to 1."""

    map_sets: ComplexArray | None = None  # (sets, virtual coils, rows, columns)
    gains: NDArray[np.float64] | float = 1.0  # the given maps over `map_sets`
    compression: ComplexArray | None = None  # (virtual coils, coils)
    noise: float | None = None  # in the units of k-space; None if the centre is too small
    has_image_phase: bool = False  # whether `map_sets` includes the slowly varying phase


def calibrate_series(data: Measurements, indices: Sequence[int]) -> CoilModel:
    """Return the model that the slices at `indices` share. It has no maps if `data` has them."""
    if data.axes.coil_count == 1:
        return CoilModel()
    centres = _extract_centres(data, indices)
    size = centres.shape[-2:]
    if min(size) < MIN_CALIBRATION_SIZE:
        if data.has_maps:
            return CoilModel()
        raise InputError(
            "estimating coil maps needs a fully sampled centre of at least "
            f"{MIN_CALIBRATION_SIZE} x {MIN_CALIBRATION_SIZE}, but kspace has "
            f"{size[0]} x {size[1]}: pass maps"
        )
    scale = float(np.abs(centres).max()) or 1.0
    centres /= scale
    noise = estimate_noise(centres)
    compression = compute_compression_matrix(centres, noise or 0.0)
    model = CoilModel(compression=compression, noise=noise and noise * scale)
    if data.has_maps:
        return model
    centres = compress_coils(centres, compression)
    return model._replace(
        map_sets=estimate_map_sets(centres, data.axes.slice_shape, noise or 0.0),
        has_image_phase=len(indices) == 1,
    )


def _extract_centres(data: Measurements, indices: Sequence[int]) -> ComplexArray:
    """Return the largest fully sampled centres, with shape (entries, coils, rows, columns)."""
    sizes = {index: find_calibration_size(data.masks[index]) for index in indices}
    size = max(sizes.values(), key=lambda sides: (min(sides), max(sides)))
    if min(size) < MIN_CALIBRATION_SIZE and not data.has_maps:
        # Interleaved frames fill the centre only together, so use their average, as TSENSE does.
        counts = sum((data.masks[index] for index in indices), np.zeros(data.axes.slice_shape))
        rows, columns = get_central_region(counts.shape, find_calibration_size(counts > 0))
        total = sum(data.get_kspace(index)[:, rows, columns] for index in indices)
        return np.array([total / np.maximum(counts[rows, columns], 1)])
    entries = [index for index in indices if sizes[index] == size]
    entries = entries[:: -(-len(entries) // _MAX_CALIBRATION_ENTRY_COUNT)]
    rows, columns = get_central_region(data.axes.slice_shape, size)
    return np.array([data.get_kspace(index)[:, rows, columns].copy() for index in entries])


def add_given_maps(model: CoilModel, map_sets: ComplexArray) -> CoilModel:
    """Return `model` with `map_sets`, of shape (1 or 2, coils, rows, columns), orthonormalised."""
    map_sets = compress_coils(map_sets.astype(np.complex128), model.compression)
    if len(map_sets) == 2:
        first, second = map_sets
        original_norms = np.linalg.norm(second, axis=0)
        energies = np.linalg.norm(first, axis=0) ** 2
        second -= first * ((first.conj() * second).sum(axis=0) / np.where(energies, energies, 1))
        fractions = np.linalg.norm(second, axis=0) / np.where(original_norms, original_norms, 1)
        # The set keeps its gain: the first image already holds the component that was removed.
        second /= np.where(fractions > _MIN_ORTHOGONAL_FRACTION, fractions, np.inf)
        map_sets = map_sets if second.any() else map_sets[:1]
    gains = np.linalg.norm(map_sets, axis=1)
    gains = np.maximum(gains, _MIN_RELATIVE_COIL_GAIN * gains.max())
    return model._replace(map_sets=map_sets / gains[:, None], gains=gains)


def compress_coils(array: ComplexArray, compression: ComplexArray | None) -> ComplexArray:
    """Apply `compression`, if any, to the coil axis of `array`: (..., coils, rows, columns)."""
    if compression is None:
        return array
    compressed = compression @ array.reshape(*array.shape[:-2], -1)
    return compressed.reshape(*compressed.shape[:-1], *array.shape[-2:])
