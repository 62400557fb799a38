"""Validate k-space, mask and coil maps, and read them one 2-D slice at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.imaging.axes import Axes
from cimcs.imaging.axis_inference import infer_kspace_axes
from cimcs.imaging.layout_checks import check_layout
from cimcs.imaging.masks import NON_CARTESIAN_MESSAGE, SamplingMask, as_mask
from cimcs.imaging.scan import ComplexArray, to_kspace
from cimcs.imaging.size_limits import check_kspace_shape
from cimcs.imaging.volumes import transform_readout
from cimcs.utils.validation import as_numbers, require_finite
from cimcs_protocol.errors import InputError

_MAX_MAP_SET_COUNT = 2


class Measurements(NamedTuple):
    """Views of the caller's arrays. A slice's index counts through `axes.stack_shape`."""

    kspace: ComplexArray  # (*stack_shape, coils, rows, columns), not yet masked or centred
    masks: SamplingMask  # (slices, rows, columns), centred
    map_sets: tuple[ComplexArray, ...]  # each like `kspace`
    axes: Axes  # with s for the readout of 3-D k-space
    letters: str  # the caller's axes
    centred: bool

    @property
    def has_maps(self) -> bool:
        return bool(self.map_sets)

    def get_kspace(self, index: int) -> ComplexArray:
        """Return a slice as complex128 of shape (coils, rows, columns), centred and masked."""
        kspace = self.kspace[np.unravel_index(index, self.axes.stack_shape)]
        mask = self.masks[index] if self.centred else np.fft.ifftshift(self.masks[index])
        masked = np.multiply(kspace, mask, dtype=np.complex128, order="C")
        return masked if self.centred else to_kspace(np.fft.ifft2(masked, norm="ortho"))

    def get_map_sets(self, index: int) -> ComplexArray:
        """Return a slice's given maps, with shape (sets, coils, rows, columns)."""
        position = np.unravel_index(index, self.axes.stack_shape)
        return np.array([maps[position] for maps in self.map_sets])


def as_measurements(
    kspace: ArrayLike,
    mask: ArrayLike | None,
    maps: ArrayLike | None,
    axes: str | None,
    centred: bool,
) -> Measurements:
    """Validate the arguments of `reconstruct_image`, and return them as `Measurements`."""
    if isinstance(kspace, np.ndarray):  # Check first: it may be a large memory map.
        check_kspace_shape("kspace", kspace.shape, axes)
    samples = _as_kspace(kspace)
    maps = None if maps is None else _as_finite_numbers("maps", maps)
    letters = axes or infer_kspace_axes(
        samples, centred, has_maps=maps is not None and maps.ndim > 2
    )
    layout = Axes(letters, samples.shape)
    letters = layout.letters
    check_kspace_shape("kspace", samples.shape, letters)
    sampled = None if mask is None else as_mask(mask)
    if "z" in letters:
        samples, sampled, layout = transform_readout(samples, sampled, layout, centred)
    if min(layout.slice_shape) < 2:
        rows, columns = layout.slice_shape
        raise InputError(f"kspace has slices of {rows} x {columns}, and the minimum is 2 x 2")
    stack = layout.to_stack_view(samples)
    positions = list(np.ndindex(layout.stack_shape))
    masks = np.array([(stack[position] != 0).any(axis=0) for position in positions])
    if sampled is not None:
        masks = _broadcast_mask(sampled, masks, layout)
    slices = (stack[position] * masks[index] for index, position in enumerate(positions))
    check_layout(slices, float(masks.mean()), centred)
    masks = masks if centred else np.fft.fftshift(masks, (1, 2))
    map_sets = () if maps is None else _as_map_sets(maps, layout)
    return Measurements(stack, masks, map_sets, layout, letters, centred)


def _as_finite_numbers(name: str, values: ArrayLike) -> NDArray[Any]:
    """Validate an array with no temporary of its size; complex64 stays in single precision."""
    is_single_precision = (
        isinstance(values, np.ndarray)
        and not np.ma.is_masked(values)
        and values.dtype == np.complex64
        and values.size
    )
    array = np.asarray(values) if is_single_precision else as_numbers(name, values)
    with np.errstate(over="ignore", invalid="ignore"):
        if not np.isfinite(array.sum()):
            require_finite(name, array)
    return array


def _as_kspace(kspace: ArrayLike) -> ComplexArray:
    array = _as_finite_numbers("kspace", kspace)
    if sum(length > 1 for length in array.shape) < 2:
        raise InputError(
            f"kspace must be a 2-D grid, not a list of samples of shape {array.shape}; "
            + NON_CARTESIAN_MESSAGE
        )
    if array.dtype.kind != "c":
        raise InputError(
            "kspace must be complex, but it is real. Combine real and imaginary parts that are "
            "stored separately; to undersample an image, use `cimcs mri --simulate`"
        )
    return array


def _broadcast_mask(mask: SamplingMask, nonzero_mask: SamplingMask, layout: Axes) -> SamplingMask:
    """Broadcast `mask` to (slices, rows, columns). `nonzero_mask` marks the non-zero samples."""
    rows, columns = layout.slice_shape
    planar = mask if mask.ndim <= 2 else mask.squeeze()
    if mask.ndim == len(layout.shape) and _is_broadcastable(mask.shape, layout.shape):
        if "c" in layout.letters:
            coil_axis = layout.letters.index("c")
            if (mask.any(coil_axis) != mask.all(coil_axis)).any():
                raise InputError("mask must be the same for every coil")
        candidates = [layout.to_stack_view(mask)[..., 0, :, :].reshape(nonzero_mask.shape)]
    elif mask.shape == layout.to_original_order(nonzero_mask).shape:
        by_coil = layout.to_stack_view(np.expand_dims(mask, layout.letters.index("c")))
        candidates = [by_coil[..., 0, :, :].reshape(nonzero_mask.shape)]
    else:
        # A vector selects whole columns, or rows if that matches the shape or the zeros better.
        orientations = [planar, planar[:, None]] if planar.ndim == 1 else [planar]
        compatible = [
            candidate
            for candidate in orientations
            if _is_broadcastable(candidate.shape, layout.slice_shape)
        ]
        candidates = [np.broadcast_to(candidate, nonzero_mask.shape) for candidate in compatible]
    if not candidates:
        raise InputError(
            f"mask has shape {mask.shape}, but k-space's slices are {rows} x {columns}"
        )
    masks: SamplingMask = max(
        candidates, key=lambda candidate: int(np.count_nonzero(candidate & nonzero_mask))
    )
    if (
        not nonzero_mask.all()
        and masks.sum() == nonzero_mask.sum()
        and (masks != nonzero_mask).any()
    ):
        raise InputError(
            "mask does not match the non-zero samples of kspace: one of them may be transposed "
            "or not centred"
        )
    return masks


def _as_map_sets(maps: NDArray[Any], layout: Axes) -> tuple[ComplexArray, ...]:
    """Return a view for each set. `maps` has a leading axis of sets if it has one more axis."""
    map_sets = maps if maps.ndim == len(layout.shape) + 1 else maps[None]
    if (
        len(map_sets) > _MAX_MAP_SET_COUNT
        or not _is_broadcastable(map_sets.shape[1:], layout.shape)
        or map_sets[0].size < layout.coil_count * np.prod(layout.slice_shape)
    ):
        raise InputError(
            f"maps has shape {maps.shape}, but kspace has shape {layout.shape} ({layout.letters}); "
            f"an extra first axis may hold up to {_MAX_MAP_SET_COUNT} sets"
        )
    if not maps.any():
        raise InputError("maps is zero everywhere")
    return tuple(map(layout.to_stack_view, map_sets))


def _is_broadcastable(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(
        length in (1, target_length) for length, target_length in pairs
    )
