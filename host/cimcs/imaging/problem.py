"""Eq. 14 as a `Problem`: the unknowns are wavelet coefficients, scaled to unit columns."""

from typing import cast

import numpy as np

from cimcs.bases.wavelets import Planes, Shift
from cimcs.imaging.couplings import SubbandCouplings
from cimcs.imaging.scan import Scan
from cimcs.linalg.arrays import Mask, Vector
from cimcs.linalg.conjugate_gradients import solve_conjugate_gradients
from cimcs_protocol.errors import InputError

_FIT_TOLERANCE = 1e-7


class ImageProblem:
    """One slice in one cyclic shift of the basis. A fit starts from the previous one, or `start`.

    Vectors have shape (size,) and the precision of `scan`.
    """

    def __init__(
        self,
        scan: Scan,
        source: SubbandCouplings,
        start: Planes,
        shift: Shift = (0, 0),
        max_fit_steps: int = 500,
    ) -> None:
        self._scan = scan
        self._source = source
        self._shift = shift
        self._max_fit_steps = max_fit_steps
        self.size = source.size
        self.equation_count = scan.equation_count
        self.compute_couplings = source.compute_couplings
        self.start: Vector = (source.basis.analyse(start, shift) * source.norms).ravel()
        self._previous_fit = self.start

    def synthesise_image(self, x: Vector) -> Planes:
        """Return the image whose scaled coefficients are `x`."""
        source = self._source
        return source.basis.synthesise(x.reshape(source.shape) * source.inverse_norms, self._shift)

    def compute_field(self, x: Vector) -> Vector:
        """Return the local fields x + Aᵀ(y − Ax)."""
        return x + self._compute_correlations(
            self._scan.compute_negative_gradient(self.synthesise_image(x))
        )

    def fit(self, support: Mask, nonnegative: bool = False) -> Vector:
        """Fit the values on `support` by at most `max_fit_steps` conjugate-gradient steps."""
        if nonnegative:
            raise InputError(
                "nonnegative does not apply to an image: wavelet coefficients are signed"
            )
        x = self._previous_fit * support
        gradient = (
            self._compute_correlations(
                self._scan.compute_negative_gradient(self.synthesise_image(x))
            )
            * support
        )

        def apply_negative_gram(direction: Vector) -> Vector:
            return (
                self._compute_correlations(
                    self._scan.apply_normal_operator(self.synthesise_image(-direction))
                )
                * support
            )

        # Relative to x too, since the gradient at an exact start is only rounding error.
        tolerance = _FIT_TOLERANCE * max(
            1, float(np.linalg.norm(x) / (np.linalg.norm(gradient) or 1))
        )
        step, _ = solve_conjugate_gradients(
            apply_negative_gram, gradient, tolerance, self._max_fit_steps
        )
        self._previous_fit = x + step.astype(x.dtype)
        return self._previous_fit

    def compute_residual_norm(self, x: Vector) -> float:
        return self._scan.compute_residual_norm(self.synthesise_image(x))

    def _compute_correlations(self, image: Planes) -> Vector:
        coefficients = self._source.basis.analyse(image, self._shift)
        coefficients *= self._source.inverse_norms
        return cast(Vector, coefficients.ravel())
