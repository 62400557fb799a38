"""Reject k-space whose layout contradicts its options. Energy must peak at zero frequency."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from cimcs.imaging.masks import NON_CARTESIAN_MESSAGE
from cimcs.imaging.scan import ComplexArray
from cimcs_protocol.errors import InputError

# Thresholds on `compute_concentration`, which is about 0.9 for MR images and 0 for white noise.
MIN_CONCENTRATION = 0.5
_MAX_DIFFUSE_CONCENTRATION = 0.2
_MIN_CHECKED_SLICE_COUNT = 8  # Fewer cannot contradict a caller who names them as slices.


def check_layout(slices: Iterable[ComplexArray], sampled_fraction: float, centred: bool) -> None:
    """Check a stack whose `slices` have shape (coils, rows, columns), one slice at a time."""
    peaks, row_energies, column_energies = [], [], []
    for coils in slices:
        moduli = np.abs(coils)
        peaks.append(float(moduli.max()))
        energy = ((moduli / (peaks[-1] or 1)) ** 2).sum(axis=0, dtype=float)
        row_energies.append(energy.sum(axis=1))
        column_energies.append(energy.sum(axis=0))
    if max(peaks) == 0:
        raise InputError("kspace is zero at every sampled point")
    weights = (np.array(peaks) / max(peaks)) ** 2
    y_concentration = compute_concentration(weights @ row_energies)
    x_concentration = compute_concentration(weights @ column_energies)
    weaker, stronger = sorted((abs(y_concentration), abs(x_concentration)))
    if (
        sampled_fraction > 0.99
        and weaker < _MAX_DIFFUSE_CONCENTRATION
        and stronger > 1 - _MAX_DIFFUSE_CONCENTRATION
    ):
        raise InputError(
            f"each line of kspace passes through zero frequency; {NON_CARTESIAN_MESSAGE}"
        )
    at_edge = [value.real < -MIN_CONCENTRATION for value in (y_concentration, x_concentration)]
    in_middle = [value.real > MIN_CONCENTRATION for value in (y_concentration, x_concentration)]
    if any(at_edge) and any(in_middle):
        raise InputError(
            f"kspace is not centred along its {'y' if at_edge[0] else 'x'} axis, though it is "
            "along the other: apply numpy.fft.fftshift to that axis"
        )
    if centred and any(at_edge):
        raise InputError(
            "kspace is not centred: its energy is in the corners, as numpy.fft.fft2 leaves it. "
            "Pass centred=False (--not-centred)"
        )
    if not centred and any(in_middle):
        raise InputError("kspace is centred already: omit centred=False (--not-centred)")
    slice_energies = weights * np.sum(row_energies, axis=1)
    if len(peaks) >= _MIN_CHECKED_SLICE_COUNT and has_zero_frequency_peak(slice_energies):
        raise InputError(
            "kspace is 3-D: its slices are frequencies too. Name that axis z with axes= "
            "(--axes), as in zyx or czyx"
        )


def check_readout_centring(energy: NDArray[np.float64], letter: str, centred: bool) -> None:
    """Check the `energy` at each index of axis `letter`, the readout of 3-D k-space."""
    concentration = compute_concentration(energy).real
    if (concentration if centred else -concentration) < -MIN_CONCENTRATION:
        raise InputError(
            f"kspace is {'not ' if centred else ''}centred along its {letter} axis, which "
            f"contradicts centred={centred} (--not-centred)"
        )


def has_zero_frequency_peak(energy: NDArray[np.float64]) -> bool:
    """Return whether index n // 2 dominates `energy`, as along an axis of centred k-space."""
    others = np.delete(energy, energy.size // 2)
    return bool(energy[energy.size // 2] > max(10 * np.median(others), 1.5 * others.max()))


def compute_concentration(energy: NDArray[np.float64]) -> complex:
    """Return the circular mean of `energy`: 1 if all is at index n // 2, −1 if all is at 0."""
    angles = 2 * np.pi * (np.arange(energy.size) - energy.size // 2) / energy.size
    return complex(energy @ np.exp(1j * angles) / energy.sum())
