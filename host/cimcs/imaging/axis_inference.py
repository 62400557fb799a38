"""Infer the axes of k-space from its samples, or raise InputError if they are not decisive."""

from functools import partial
from typing import Any

import numpy as np
import scipy  # loads ndimage lazily
from numpy.typing import NDArray

from cimcs.imaging.axes import Axes, infer_image_axes
from cimcs.imaging.layout_checks import (
    MIN_CONCENTRATION,
    compute_concentration,
    has_zero_frequency_peak,
)
from cimcs.imaging.scan import to_image
from cimcs.imaging.size_limits import MAX_COIL_COUNT
from cimcs_protocol.errors import InputError

# `_compute_coil_misfit` is ambiguous between these values: the axis may be coils or slices.
_MAX_COIL_MISFIT = 0.03
_MIN_SLICE_MISFIT = 0.037
# `_compute_centroid_spread` is 0.2 or more for coil arrays, and under 0.05 for echoes.
_MIN_COIL_CENTROID_SPREAD = 0.1
_MIN_SERIES_COHERENCE = 0.99
_MIN_FREQUENCY_CONCENTRATION = 0.9
_MIN_CENTRAL_ENERGY_FRACTION = 0.3  # in the three lowest frequencies of an image axis
_AXES_HINT = (
    "name its axes with axes= (--axes): c for coils, s for slices, t for echoes or frames, z for "
    "the third axis of 3-D k-space, and y and x, as in cyx"
)


def infer_kspace_axes(kspace: NDArray[Any], centred: bool, has_maps: bool) -> str:
    """Return a letter for each axis of `kspace`.

    An axis holds coils if its images show one object through smooth gains that peak at different
    positions, or if `has_maps` and it is the only candidate. Another axis is a series if its
    entries have the same coil maps.
    """
    energies = _compute_axis_energies(kspace, centred)
    labels = list(_find_image_axes(kspace.shape, energies))
    stack_axes = [axis for axis, label in enumerate(labels) if label == "s"]
    stack_axes = [axis for axis in stack_axes if kspace.shape[axis] > 1]
    stack = Axes("".join(labels), kspace.shape).to_stack_view(kspace)
    stack = stack.reshape(*(kspace.shape[axis] for axis in stack_axes), *stack.shape[-2:])
    middle_indices = {
        axis: _find_middle_index(energies[axis] if centred else np.fft.ifftshift(energies[axis]))
        for axis in stack_axes
    }

    def select_planes(*axes: int) -> NDArray[Any]:
        """Return centred k-space along `axes`, at the middle index of every other stack axis."""
        sources = [stack_axes.index(axis) for axis in axes]
        planes = np.moveaxis(stack, sources, range(-2 - len(axes), -2))
        planes = planes[tuple(middle_indices[axis] for axis in stack_axes if axis not in axes)]
        return planes if centred else np.fft.fftshift(planes, (-2, -1))

    if has_maps and len(stack_axes) == 1:
        holds_coils: list[bool | None] = [True]
    else:
        holds_coils = [_test_for_coils(select_planes(axis)) for axis in stack_axes]
    coil_axes = [axis for axis, result in zip(stack_axes, holds_coils, strict=True) if result]
    for axis in set(stack_axes) - set(coil_axes):
        if has_zero_frequency_peak(energies[axis]):
            raise InputError(f"kspace of shape {kspace.shape} may be 3-D: {_AXES_HINT}")
    if len(coil_axes) > 1 or (not coil_axes and None in holds_coils):
        raise InputError(
            f"kspace of shape {kspace.shape} may hold coils, slices or echoes: {_AXES_HINT}"
        )
    for coil_axis in coil_axes:
        labels[coil_axis] = "c"
        for axis in set(stack_axes) - {coil_axis}:
            if _compute_coil_coherence(select_planes(axis, coil_axis)) > _MIN_SERIES_COHERENCE:
                labels[axis] = "t"
    return "".join(labels)


def infer_volume_axes(kspace: NDArray[Any], centred: bool) -> str:
    """Return letters for the first three axes: all are frequencies, or one is in image space."""
    energies = _compute_axis_energies(kspace, centred)[:3]
    concentrations = [abs(compute_concentration(energy)) for energy in energies]
    image_space_axes = [
        axis
        for axis, energy in enumerate(energies)
        if concentrations[axis] < _MIN_FREQUENCY_CONCENTRATION
        and not has_zero_frequency_peak(energy)
    ]
    if not image_space_axes:
        return "yxz"
    axis, *others = image_space_axes
    if others or concentrations[axis] > MIN_CONCENTRATION:
        raise InputError(f"kspace of shape {kspace.shape} may be 3-D or slices: {_AXES_HINT}")
    return "yx"[:axis] + "s" + "yx"[axis:]


def _compute_axis_energies(kspace: NDArray[Any], centred: bool) -> list[NDArray[np.float64]]:
    """Return the relative energy at each index of each axis, with zero frequency at n // 2."""
    longest_axis = int(np.argmax(kspace.shape))
    blocks = np.array_split(kspace, min(kspace.shape[longest_axis], 32), longest_axis)
    peak = max(float(np.abs(block).max()) for block in blocks) or 1.0
    parts: list[list[NDArray[np.float64]]] = [[] for _ in kspace.shape]
    for block in blocks:  # Blocks bound the temporary memory.
        energy = (np.abs(block) / peak) ** 2
        for axis, sums in enumerate(parts):
            sums.append(energy.sum(tuple(set(range(energy.ndim)) - {axis}), dtype=float))
    energies = [
        (np.concatenate(sums) if axis == longest_axis else sum(sums)) + np.finfo(float).tiny
        for axis, sums in enumerate(parts)
    ]
    return [np.asarray(energy if centred else np.fft.fftshift(energy)) for energy in energies]


def _find_middle_index(energy: NDArray[np.float64]) -> int:
    """Return the middle one of the indices that hold data, or 0 if none does."""
    indices = np.flatnonzero(energy > np.finfo(float).tiny)
    return int(indices[indices.size // 2]) if indices.size else 0


def _find_image_axes(shape: tuple[int, ...], energies: list[NDArray[np.float64]]) -> str:
    """Return `infer_image_axes`, unless two longer axes both peak at zero frequency."""
    letters = infer_image_axes(shape, "kspace")
    peaked_axes = [
        axis
        for axis, energy in enumerate(energies)
        if shape[axis] > min(Axes(letters, shape).slice_shape)
        and energy[shape[axis] // 2 - 1 :][:3].sum() > _MIN_CENTRAL_ENERGY_FRACTION * energy.sum()
    ]
    if len(peaked_axes) != 2:
        return letters
    letters_by_axis = dict(zip(peaked_axes, "yx", strict=True))
    return "".join(letters_by_axis.get(axis, "s") for axis in range(len(shape)))


def _test_for_coils(planes: NDArray[Any]) -> bool | None:
    """Return whether the k-space `planes` are coils, or None if the evidence conflicts."""
    if len(planes) > MAX_COIL_COUNT or not planes.any():
        return False
    planes = planes[planes.any(axis=(1, 2))]  # A dead channel is no evidence.
    images = np.abs(_to_low_resolution(planes, 12))
    misfit = _compute_coil_misfit(images)
    has_spread = _compute_centroid_spread(images) > _MIN_COIL_CENTROID_SPREAD
    if ((planes != 0) != (planes[0] != 0)).mean() > 0.01:
        # Coils share one mask, but integer samples that round to 0 make their zeros differ.
        return None if has_spread and misfit < _MAX_COIL_MISFIT else False
    if has_spread:
        return True if misfit < _MAX_COIL_MISFIT else None  # Noise raises the misfit of coils.
    return False if misfit > _MIN_SLICE_MISFIT else None  # Echoes fit smooth gains too.


def _to_low_resolution(kspace: NDArray[Any], width_samples: float) -> NDArray[Any]:
    """Return images of the centre of k-space, where there is little aliasing or noise."""
    offsets = (np.arange(length) - length // 2 for length in kspace.shape[-2:])
    window = np.outer(*(np.exp(-0.5 * (offset / width_samples) ** 2) for offset in offsets))
    return to_image(kspace / (np.abs(kspace).max() or 1) * window)


def _compute_centroid_spread(images: NDArray[Any]) -> float:
    """Return the RMS scatter of the images' energy centroids, over the object's RMS radius."""
    energies = images**2 / np.sum(images**2)
    weights = energies.sum(axis=(1, 2))
    between_images = total = 0.0
    for profiles in (energies.sum(axis=2), energies.sum(axis=1)):
        positions = np.arange(profiles.shape[1]) - profiles.sum(axis=0) @ range(profiles.shape[1])
        between_images += np.sum((profiles @ positions) ** 2 / (weights + 1e-30))
        total += profiles.sum(axis=0) @ positions**2
    return float(np.sqrt(between_images / (total or 1)))


def _compute_coil_coherence(series: NDArray[Any]) -> float:
    """Return 1 if all entries of (entries, coils, rows, columns) k-space have equal coil maps.

    It is the least mean cosine between the low-resolution coil vectors of an entry and the first.
    """
    images = (_to_low_resolution(entry, 4) for entry in series)
    first = next(images)
    cosines = []
    for image in images:
        norms = np.linalg.norm(first, axis=0) * np.linalg.norm(image, axis=0)
        cosines.append(np.abs((first.conj() * image).sum(axis=0)).sum() / (norms.sum() or 1))
    return float(min(cosines))


def _compute_coil_misfit(images: NDArray[Any]) -> float:
    """Return the misfit of a model with one object and a smooth gain for each magnitude image.

    It is the product of two unexplained fractions: of the differences between the images, and of
    their edges. Both are small for coils. Adjacent slices leave their differences unexplained, and
    unrelated slices their edges.
    """
    shape = images.shape[1:]
    # Crop the border, where the periodic extension makes the gains discontinuous.
    rows, columns = (slice(n // 12, n - n // 12) for n in shape)
    images = images[:, rows, columns]
    combined_image = np.linalg.norm(images, axis=0)
    width = [max(1, length / 48) for length in shape]
    blur = partial(scipy.ndimage.gaussian_filter, sigma=width, axes=(-2, -1))
    gains = np.sum(images * combined_image, axis=(1, 2), keepdims=True) / np.sum(combined_image**2)
    difference_norm = np.linalg.norm(images - gains * combined_image)
    if not difference_norm > 1e-4 * np.linalg.norm(combined_image):
        return 1.0  # The images are proportional to each other.
    residual = images - combined_image * blur(images * combined_image) / (
        blur(combined_image**2) + 1e-30
    )
    edge_fraction = np.linalg.norm(residual - blur(residual)) / np.linalg.norm(
        images - blur(images)
    )
    return float(edge_fraction * np.linalg.norm(residual) / difference_norm)
