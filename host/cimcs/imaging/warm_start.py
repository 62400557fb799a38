"""The warm start without a known noise level: LASSO, then reweighted L1, in shifted bases.

Thresholds are fractions of the image's intensity, so nothing depends on the units of k-space.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cimcs.bases.wavelets import Planes, WaveletBasis
from cimcs.imaging.couplings import SubbandCouplings
from cimcs.imaging.lasso import Fista, solve_lasso
from cimcs.imaging.masks import compute_frequency_radius
from cimcs.imaging.scan import (
    ComplexArray,
    Scan,
    from_planes,
    split_sets,
    to_image,
    to_kspace,
    to_planes,
)
from cimcs.utils.jit import kernel
from cimcs.utils.progress import track_progress

# Thresholds decrease: only high ones recover unsampled frequencies near the centre of k-space.
_LASSO_THRESHOLDS = np.geomspace(1, 0.02, 48)
_REWEIGHTED_THRESHOLDS = np.geomspace(0.06, 2e-4, 96)
# A resumed run starts at a multiple of the RMS change that the added samples make to a pixel.
_RESUMED_THRESHOLD_PER_CHANGE = 0.5
# It needs more steps if the added samples are a large fraction, as whole lines are.
_RESUMED_STEP_COUNT = 72
_LONG_RESUMED_STEP_COUNT = 132
_MAX_SHORT_RUN_SAMPLE_RATIO = 1.05
# The noise floor is estimated once per block, and the last block's images are averaged.
_STEPS_PER_BLOCK = 12
_THRESHOLD_PER_FLOOR = 0.5
# Shrinkage decreases for coefficients above the knee, which must stay well above the noise.
_MIN_KNEE = 0.02
_KNEE_PER_THRESHOLD = 15
_MIN_ETA = 1.6e-3
_ETA_PER_THRESHOLD = 3
_MAX_MOMENTUM = 0.9
_PHASE_CYCLES_PER_PIXEL = 0.03


class WarmStart(Protocol):
    """An estimate of the image divided by `phase`, in the units of `scan`."""

    scan: Scan  # with `phase` absorbed into its maps
    phase: ComplexArray
    image: Planes
    eta: float  # for the L0 problems

    def resume(self, scan: Scan) -> None:
        """Repeat the last steps on `scan`, which has more samples."""


class WaveletStart:
    """A `WarmStart` that estimates the noise level itself. Its steps cycle through `sources`."""

    def __init__(
        self, scan: Scan, sources: Sequence[SubbandCouplings], rng: np.random.Generator
    ) -> None:
        self._sources = sources
        self._rng = rng
        basis = sources[-1].basis
        image = scan.compute_zero_filled(2 * scan.set_count, basis.grid)
        self._intensity = estimate_intensity(from_planes(image, scan.shape))
        image = scan.enforce_data_consistency(
            solve_lasso(scan, basis, image, self._intensity * _LASSO_THRESHOLDS, rng)
        )
        self.phase = estimate_phase(from_planes(image, scan.shape), basis)
        self.image = remove_phase(image, self.phase)
        self.scan = scan.apply_phase(self.phase)
        self._take_steps(self._intensity * _REWEIGHTED_THRESHOLDS)

    def resume(self, scan: Scan) -> None:
        """Repeat the last steps on `scan`, which has more samples."""
        scan = scan.apply_phase(self.phase)
        before, after = (each.enforce_data_consistency(self.image) for each in (self.scan, scan))
        change = float(np.linalg.norm(after - before)) / math.sqrt(math.prod(scan.shape))
        last = self._intensity * _REWEIGHTED_THRESHOLDS[-1]
        first = max(last, _RESUMED_THRESHOLD_PER_CHANGE * change)
        is_long = scan.sampled_fraction > _MAX_SHORT_RUN_SAMPLE_RATIO * self.scan.sampled_fraction
        step_count = _LONG_RESUMED_STEP_COUNT if is_long else _RESUMED_STEP_COUNT
        self.scan = scan
        self._take_steps(np.geomspace(first, last, step_count))

    def _take_steps(self, schedule: NDArray[np.float64]) -> None:
        scan, sources, intensity = self.scan, self._sources, self._intensity
        fista = Fista(scan, self.image, _MAX_MOMENTUM)
        threshold_blocks = schedule.reshape(-1, _STEPS_PER_BLOCK)
        for block in track_progress(threshold_blocks, "Warm start"):
            consistent_image = scan.enforce_data_consistency(fista.image)
            noise_floor = _estimate_noise_floor(consistent_image, scan, sources[-1])
            thresholds = np.maximum(block, _THRESHOLD_PER_FLOOR * noise_floor).tolist()
            total = np.zeros_like(self.image)
            for step, threshold in enumerate(thresholds):
                basis = sources[step % len(sources)].basis
                knee = max(_MIN_KNEE * intensity, _KNEE_PER_THRESHOLD * threshold)
                total += fista.take_step(
                    basis,
                    basis.generate_random_shift(self._rng),
                    partial(_shrink_by_neighbourhood, knee),
                    threshold,
                )
        self.image = total / _STEPS_PER_BLOCK
        self.eta: float = max(_MIN_ETA * intensity, _ETA_PER_THRESHOLD * threshold)


def estimate_intensity(image: ComplexArray) -> float:
    """Return the object's intensity, robust to one outlier pixel and to a large background."""
    moduli = np.abs(image)
    return float(max(np.quantile(moduli, 0.95), 0.05 * moduli.max()))


def estimate_phase(image: ComplexArray, basis: WaveletBasis) -> ComplexArray:
    """Return a constant or a smooth phase, whichever leaves `image` the smaller wavelet L1 norm.

    The imaginary part of an MR image is nearly zero without it, which halves the unknowns.
    """
    window = np.exp(-0.5 * (compute_frequency_radius(image.shape) / _PHASE_CYCLES_PER_PIXEL) ** 2)
    smooth = np.angle(to_image(to_kspace(image) * window))
    constant = np.full(image.shape, np.angle(np.sum(image**2)) / 2)
    phases: list[ComplexArray] = [
        np.exp(1j * angle).astype(image.dtype) for angle in (constant, smooth)
    ]
    norms = [np.abs(basis.analyse(to_planes(image / phase, basis.grid))).sum() for phase in phases]
    return phases[np.argmin(norms)]


def remove_phase(image: Planes, phase: ComplexArray) -> Planes:
    """Return `image` divided by `phase`, which has the slice's shape and unit moduli."""
    return to_planes(split_sets(image, phase.shape) * phase.conj(), image.shape[1:])


def _estimate_noise_floor(image: Planes, scan: Scan, source: SubbandCouplings) -> float:
    """Return the RMS field in low-energy regions of the finest subbands: noise and aliasing."""
    energies = (source.basis.analyse(image[:2]) * source.inverse_norms) ** 2
    finest = [energies[:, band.rows, band.columns] for band in source.basis.subbands[-3:]]
    padded = np.pad(finest, [(0, 0), (0, 0), (2, 2), (2, 2)], "symmetric")
    # The means of 5 x 5 coefficients, centred on every second one.
    row_sums = np.sum([padded[:, :, top : top + padded.shape[2] - 4 : 2] for top in range(5)], 0)
    local_means = (
        np.sum([row_sums[..., left : left + row_sums.shape[3] - 4 : 2] for left in range(5)], 0)
        / 25
    )
    coverage = scan.coverage[0, ::4, ::4]
    rows, columns = np.nonzero(coverage >= coverage.max() / 2)
    lower_quartiles = np.quantile(local_means[..., rows, columns], 0.25, axis=-1)
    return float(np.sqrt(lower_quartiles.min()))


@kernel
def _shrink_by_neighbourhood(knee: float, coefficients: Planes, threshold: float) -> Planes:
    """Shrink each real coefficient by its neighbourhood's RMS, as large coefficients cluster."""
    component_count, rows, columns = coefficients.shape
    shrunk = np.empty_like(coefficients)
    energy = np.empty(columns + 2, np.float32)
    neighbour_weight = np.float32(0.7 / 16)
    centre_weight = np.float32(0.3)
    shrinkage = np.float32(2 * threshold * knee)
    knee_float32 = np.float32(knee)
    for component in range(component_count):
        for row in range(rows):
            line = coefficients[component, row]
            target = shrunk[component, row]
            above = coefficients[component, row - 1]
            below = coefficients[component, (row + 1) % rows]
            middle, right = energy[1:], energy[2:]
            for i in range(columns):
                square = line[i] * line[i]
                middle[i] = above[i] * above[i] + square + square + below[i] * below[i]
            energy[0], energy[-1] = energy[-2], energy[1]
            for i in range(columns):
                neighbour_energy = energy[i] + middle[i] + middle[i] + right[i]
                local_rms = np.sqrt(
                    centre_weight * line[i] * line[i] + neighbour_weight * neighbour_energy
                )
                target[i] = line[i] - line[i] * (
                    shrinkage / max(local_rms * (knee_float32 + local_rms), shrinkage)
                )
    return shrunk
