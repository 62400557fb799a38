"""Cartesian 3-D k-space: the inverse DFT of its readout gives independent 2-D problems."""

import numpy as np

from cimcs.imaging.axes import Axes
from cimcs.imaging.layout_checks import check_readout_centring
from cimcs.imaging.masks import SamplingMask
from cimcs.imaging.scan import ComplexArray
from cimcs_protocol.errors import InputError

# Of the samples on a readout's lines. It is below 1 because a measured sample can be exactly 0.
_MIN_READOUT_FILL = 0.99


def transform_readout(
    kspace: ComplexArray, mask: SamplingMask | None, layout: Axes, centred: bool
) -> tuple[ComplexArray, SamplingMask, Axes]:
    """Return a copy of `kspace` with its readout in image space, its mask, and its new axes.

    The readout becomes an s axis, and the other two encoded axes y and x. Samples that a partial
    echo omits from every line count as zero.
    """
    letters = layout.letters
    if mask is None:
        coil_axes = tuple(axis for axis, letter in enumerate(letters) if letter == "c")
        sampled = np.asarray(kspace.any(coil_axes, keepdims=True))
    else:
        sampled = _expand_mask(mask, layout)
    if not sampled.any():
        raise InputError("kspace is zero at every sampled point")
    readout = _find_readout_axis(sampled, letters, centred)
    hybrid = np.multiply(kspace, sampled, order="C")
    lines = np.moveaxis(hybrid, readout, -1)
    peak = max(float(np.abs(plane).max()) for plane in np.moveaxis(lines, -1, 0)) or 1.0
    energy = np.full(lines.shape[-1], np.finfo(float).tiny)
    for position in np.ndindex(lines.shape[:-2]):
        plane = lines[position]
        energy += ((np.abs(plane) / peak) ** 2).sum(axis=0)
        transformed = np.fft.ifft(np.fft.ifftshift(plane, -1) if centred else plane, norm="ortho")
        plane[:] = np.fft.fftshift(transformed, -1) if centred else transformed
    check_readout_centring(energy, letters[readout], centred)
    renamed = letters.replace(letters[readout], "s").replace("z", letters[readout])
    return hybrid, np.asarray(sampled.any(readout, keepdims=True)), Axes(renamed, layout.shape)


def _expand_mask(mask: SamplingMask, layout: Axes) -> SamplingMask:
    """Return `mask` with an axis for each of k-space, and its three encoded axes at full length."""
    letters = layout.letters
    for mask_letters in (letters, letters.replace("c", ""), "xyz"):
        missing_axes = [axis for axis, letter in enumerate(letters) if letter not in mask_letters]
        if mask.ndim + len(missing_axes) != len(letters):
            continue
        expanded = np.expand_dims(mask, missing_axes)
        lengths = list(zip(letters, expanded.shape, layout.shape, strict=True))
        if all(length in (1, full_length) for _, length, full_length in lengths):
            shape = [full if letter in "xyz" else length for letter, length, full in lengths]
            return np.broadcast_to(expanded, shape)
    raise InputError(
        f"mask has shape {mask.shape}, but 3-D kspace has shape {layout.shape} ({letters}): give "
        "the mask its three encoded axes, with length 1 along the readout"
    )


def _find_readout_axis(sampled: SamplingMask, letters: str, centred: bool) -> int:
    """Return the encoded axis with the most complete lines, all of which cover the same range."""
    covered_fractions = {}
    sample_count = np.count_nonzero(sampled)
    for axis in map(letters.index, "zxy"):
        profile = sampled.any(tuple(other for other in range(sampled.ndim) if other != axis))
        indices = np.flatnonzero(profile if centred else np.fft.fftshift(profile))
        extent = int(indices[-1] - indices[0]) + 1
        if sample_count >= _MIN_READOUT_FILL * extent * np.count_nonzero(sampled.any(axis)):
            covered_fractions[axis] = extent / profile.size
    if not covered_fractions:
        raise InputError(
            "3-D kspace needs one fully sampled axis, the readout, but z, y and x are all "
            "undersampled"
        )
    return max(covered_fractions, key=covered_fractions.__getitem__)
