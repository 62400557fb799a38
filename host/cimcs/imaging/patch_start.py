"""The warm start for several coils: LASSO, then proximal gradient steps with the patch prior."""

import math
from collections.abc import Sequence

import numpy as np

from cimcs.imaging.couplings import SubbandCouplings
from cimcs.imaging.lasso import solve_lasso
from cimcs.imaging.patch_groups import apply_filters, fit_filters, match_patches
from cimcs.imaging.scan import Scan, from_planes
from cimcs.imaging.warm_start import estimate_intensity, estimate_phase, remove_phase
from cimcs.utils.progress import track_progress

_LASSO_STEP_COUNT = 48
_FIRST_THRESHOLD_PER_INTENSITY = 0.3
_MIN_THRESHOLD_PER_INTENSITY = 0.005
_LAST_THRESHOLD_PER_NOISE = 0.3
_FIT_COUNT = 10
_STEPS_PER_FIT = 4
_FITS_PER_MATCH = 3
_MOMENTUM = 0.92
# The filters' deviation decreases to a multiple of the noise that a gradient step adds to a pixel.
_LAST_DEVIATION_PER_PIXEL_NOISE = 1.6
_FIRST_DEVIATION_PER_LAST = 4
_MIN_FIRST_DEVIATION_PER_INTENSITY = 0.03
_RESUMED_DEVIATIONS = np.geomspace(2.5, 1, 6)  # relative to the last
_MIN_NOISE_PER_INTENSITY = 0.001


class PatchStart:
    """A `WarmStart` for a scan whose `noise`, in its own units, is known.

    The real and imaginary planes have separate filters, so an imaginary plane that is nearly zero
    acts as a phase constraint. Unless `has_image_phase`, the phase is estimated after LASSO.
    """

    def __init__(
        self,
        scan: Scan,
        sources: Sequence[SubbandCouplings],
        rng: np.random.Generator,
        noise: float,
        has_image_phase: bool,
    ) -> None:
        basis = sources[-1].basis
        image = scan.compute_zero_filled(2 * scan.set_count, basis.grid)
        intensity = estimate_intensity(from_planes(image, scan.shape))
        self.eta = max(noise, _MIN_NOISE_PER_INTENSITY * intensity)
        thresholds = np.geomspace(
            _FIRST_THRESHOLD_PER_INTENSITY * intensity,
            max(_MIN_THRESHOLD_PER_INTENSITY * intensity, _LAST_THRESHOLD_PER_NOISE * self.eta),
            _LASSO_STEP_COUNT,
        )
        image = solve_lasso(scan, basis, image, thresholds, rng)
        self.phase = (
            np.ones(scan.shape, np.complex64)
            if has_image_phase
            else estimate_phase(from_planes(image, scan.shape), basis)
        )
        self.image = remove_phase(image, self.phase)
        last = self._compute_last_deviation(scan)
        first = max(
            _FIRST_DEVIATION_PER_LAST * last, _MIN_FIRST_DEVIATION_PER_INTENSITY * intensity
        )
        self._take_steps(scan, np.geomspace(first, last, _FIT_COUNT).tolist())

    def resume(self, scan: Scan) -> None:
        """Repeat the last steps on `scan`, which has more samples."""
        self._take_steps(scan, (self._compute_last_deviation(scan) * _RESUMED_DEVIATIONS).tolist())

    def _compute_last_deviation(self, scan: Scan) -> float:
        return _LAST_DEVIATION_PER_PIXEL_NOISE * self.eta * math.sqrt(scan.sampled_fraction)

    def _take_steps(self, scan: Scan, deviations: list[float]) -> None:
        self.scan = scan = scan.apply_phase(self.phase)
        image = extrapolated = self.image
        for index, deviation in enumerate(track_progress(deviations, "Warm start")):
            if index % _FITS_PER_MATCH == 0:
                corners = match_patches(image[0])
            # A gradient step restores the detail that the previous filters removed.
            variance = scan.step_size * deviation**2
            filters = [
                fit_filters(plane, corners, variance) for plane in scan.take_gradient_step(image)
            ]
            for _ in range(_STEPS_PER_FIT):
                previous, image = image, scan.take_gradient_step(extrapolated)
                for component, plane in enumerate(image):
                    plane[:] = apply_filters(plane, corners, filters[component])
                extrapolated = image + _MOMENTUM * (image - previous)
            del filters  # They are the largest array: release them before the next fit.
        self.image = image
