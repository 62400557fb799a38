"""K-space masks. All are centred: zero frequency is at n // 2."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.utils.validation import as_numbers, require_finite
from cimcs_protocol.errors import InputError

SamplingMask = NDArray[np.bool_]
Pattern = Literal["variable", "uniform", "lines"]

MAX_PIXEL_COUNT = 4096**2
NON_CARTESIAN_MESSAGE = "non-Cartesian data (radial, spiral) is not supported: regrid it first"


def as_mask(mask: ArrayLike) -> SamplingMask:
    """Validate a binary mask of any numeric dtype, and return it as booleans of the same shape."""
    values = as_numbers("mask", mask)
    require_finite("mask", values)
    sampled: SamplingMask = values != 0
    if not sampled.any():
        raise InputError("mask is zero everywhere: nothing is sampled")
    if (values[sampled] != values[sampled][0]).any():
        raise InputError(
            f"mask must hold only 0 and 1, not weights or positions; {NON_CARTESIAN_MESSAGE}"
        )
    return sampled


def compute_frequency_radius(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return each sample's distance from zero frequency, in cycles per pixel."""
    row_frequencies, column_frequencies = (
        np.fft.fftshift(np.fft.fftfreq(length)) for length in shape
    )
    return np.hypot.outer(row_frequencies, column_frequencies)


def draw_mask(density: NDArray[np.float64], fraction: float, seed: int = 0) -> SamplingMask:
    """Return a mask, shaped like `density`, that selects exactly `fraction` of the entries.

    An entry's probability is proportional to its `density`, up to 1.
    """
    if not 0 < fraction <= 1:
        raise InputError(f"fraction must be above 0 and at most 1, not {fraction}")
    priority = density / (1 - np.random.default_rng(seed).random(density.shape))
    indices = np.argsort(-priority, axis=None)[: max(1, round(fraction * density.size))]
    mask = np.zeros(density.shape, np.bool_)
    mask.flat[indices] = True
    return mask


def random_mask(
    shape: tuple[int, ...], fraction: float, pattern: Pattern = "variable", seed: int = 0
) -> SamplingMask:
    """Generate a mask of `shape` that samples `fraction` of k-space, including zero frequency.

    `pattern` selects points with density 1/k² ("variable") or constant density ("uniform"), or
    whole rows with density 1/k ("lines").
    """
    radius = compute_frequency_radius((shape[0], 1) if pattern == "lines" else shape)
    power = {"variable": 2, "lines": 1, "uniform": 0}[pattern]
    density = np.divide(1, radius**power, out=np.full_like(radius, np.inf), where=radius > 0)
    return np.broadcast_to(draw_mask(density, fraction, seed), shape).copy()
