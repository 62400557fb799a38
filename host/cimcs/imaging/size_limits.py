"""Limits on images and k-space. They need only a shape, so readers check them from a header."""

import math
from contextlib import suppress

from cimcs.imaging.axes import Axes, infer_image_axes
from cimcs.imaging.masks import MAX_PIXEL_COUNT
from cimcs.utils.validation import require_memory
from cimcs_protocol.errors import InputError

MAX_COIL_COUNT = 128
MAX_SAMPLE_COUNT = 1 << 31  # A fastMRI volume has about 2**27.
MAX_IMAGE_COUNT = 1 << 20  # Slices times coils; an fMRI series has about 2**16.
_KSPACE_BYTES_PER_SAMPLE = 16  # complex64, and its masked copy
_IMAGE_BYTES_PER_SAMPLE = 8  # float64, after a file's scaling


def check_kspace_shape(name: str, shape: tuple[int, ...], letters: str | None = None) -> None:
    """Reject k-space, a mask or maps over the limits, or too large even if fully sampled.

    `letters` name the axes, if they are known.
    """
    ordered_shape = _check_limits(name, shape, letters)
    input_bytes = _KSPACE_BYTES_PER_SAMPLE * math.prod(shape)
    work_bytes = estimate_reconstruction_bytes(ordered_shape, has_search=False)
    require_memory(f"{name} of shape {shape}", input_bytes + work_bytes)


def check_image_shape(name: str, shape: tuple[int, ...], letters: str | None = None) -> None:
    """Reject images over the limits, or too large to load and to simulate a scan of one slice."""
    slice_shape = _check_limits(name, shape, letters)[2:]
    input_bytes = _IMAGE_BYTES_PER_SAMPLE * math.prod(shape)
    work_bytes = estimate_reconstruction_bytes((1, 1, *slice_shape), has_search=True)
    require_memory(f"{name} of shape {shape}", input_bytes + work_bytes)


def _check_limits(name: str, shape: tuple[int, ...], letters: str | None) -> tuple[int, ...]:
    """Return the shape as (slices, coils, rows, columns)."""
    sample_count = math.prod(shape)
    if min(shape, default=0) < 0:
        raise InputError(f"{name} has a negative length in its shape {shape}")
    if sample_count > MAX_SAMPLE_COUNT:
        raise InputError(f"{name} has shape {shape}, and the limit is {MAX_SAMPLE_COUNT} samples")
    if letters is None and sum(length > 1 for length in shape) < 2:
        layout = Axes("yx", (1, sample_count))  # A vector, such as a mask of lines
    else:
        layout = Axes(letters or infer_image_axes(shape, name), shape)
    rows, columns = layout.slice_shape
    if rows * columns > MAX_PIXEL_COUNT:
        raise InputError(
            f"{name} has slices of {rows} x {columns}, and the limit is {MAX_PIXEL_COUNT} pixels"
        )
    if layout.coil_count > MAX_COIL_COUNT:
        raise InputError(
            f"{name} has {layout.coil_count} coils, but may have up to {MAX_COIL_COUNT} coils"
        )
    if sample_count > MAX_IMAGE_COUNT * rows * columns:
        raise InputError(
            f"{name} has shape {shape}, and the limit is {MAX_IMAGE_COUNT} slices times coils"
        )
    return (
        sample_count // (layout.coil_count * rows * columns or 1),
        layout.coil_count,
        rows,
        columns,
    )


def estimate_reconstruction_bytes(
    shape: tuple[int, ...], has_search: bool, thread_count: int = 1
) -> int:
    """Return the peak memory, excluding k-space, for a `shape` of (slices, coils, rows, columns).

    `has_search` is whether any slice is undersampled or denoised. The coefficients are bytes per
    pixel, from tracemalloc's peak, with an allowance for a second set of maps.
    """
    slice_count, coil_count, rows, columns = shape
    result_bytes = 17 * slice_count  # the image and the mask
    slice_bytes = 35 + 105 * coil_count
    if has_search:
        slice_bytes += 320 if coil_count == 1 else 1000
    return rows * columns * (result_bytes + thread_count * slice_bytes)


def limit_thread_count(shape: tuple[int, ...], has_search: bool, thread_count: int) -> int:
    """Return how many of `thread_count` threads fit in memory; raise InputError if not even one."""
    slice_count, coil_count, rows, columns = shape
    description = (
        f"reconstructing {slice_count} slice(s) of {rows} x {columns} from {coil_count} coil(s)"
    )
    for count in range(thread_count, 1, -1):
        with suppress(InputError):
            require_memory(description, estimate_reconstruction_bytes(shape, has_search, count))
            return count
    require_memory(description, estimate_reconstruction_bytes(shape, has_search))
    return 1
