"""The L1 methods for images: the paper's two baselines, and the steps of the warm start."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from cimcs.bases.wavelets import Planes, Shift, WaveletBasis
from cimcs.imaging.scan import Scan


class Fista:
    """Accelerated proximal gradient descent on the smooth part of Eq. 14."""

    def __init__(self, scan: Scan, start: Planes, max_momentum: float = 1.0) -> None:
        self._scan = scan
        self._max_momentum = max_momentum
        self._step_count = 0
        self.image = self._extrapolated = start

    def take_step(
        self,
        basis: WaveletBasis,
        shift: Shift,
        shrink: Callable[[Planes, float], Planes],
        eta: float,
    ) -> Planes:
        """Take one step, with `shrink` as the proximal operator, and return the new image."""
        updated = self._scan.take_gradient_step(self._extrapolated)
        shrunk = shrink(basis.analyse(updated, shift), self._scan.step_size * eta)
        previous, self.image = self.image, basis.synthesise(shrunk, shift)
        momentum = min(self._step_count / (self._step_count + 3), self._max_momentum)
        self._extrapolated = np.subtract(self.image, previous, out=updated)
        self._extrapolated *= momentum
        self._extrapolated += self.image
        self._step_count += 1
        return self.image


def apply_soft_threshold(coefficients: Planes, threshold: float) -> Planes:
    """Shrink each coefficient's modulus by `threshold`."""
    moduli = np.sqrt(np.einsum("pij,pij->ij", coefficients, coefficients))
    shrunk: Planes = coefficients * (1 - threshold / np.maximum(moduli, threshold))
    return shrunk


def solve_lasso(
    scan: Scan,
    basis: WaveletBasis,
    start: Planes,
    etas: ArrayLike,
    shift_rng: np.random.Generator | None = None,
) -> Planes:
    """Minimise Eq. 14 with η‖Ψx‖₁ as its last term, taking one step for each of `etas`.

    With `shift_rng`, each step shrinks in a randomly shifted basis, which removes block artefacts.
    """
    fista = Fista(scan, start)
    for eta in np.ravel(etas).tolist():
        shift = (0, 0) if shift_rng is None else basis.generate_random_shift(shift_rng)
        fista.take_step(basis, shift, apply_soft_threshold, eta)
    return fista.image


def minimise_l1(scan: Scan, basis: WaveletBasis, start: Planes, step_count: int) -> Planes:
    """Minimise ‖Ψx‖₁ subject to one coil's samples, by Douglas-Rachford splitting."""
    # The limit is independent of the threshold; convergence is fastest near the small coefficients.
    threshold = 0.02 * float(np.sqrt(np.mean(start**2)))
    state = start
    for _ in range(step_count):
        image = scan.enforce_data_consistency(state)
        sparse = basis.synthesise(apply_soft_threshold(basis.analyse(2 * image - state), threshold))
        state = state + sparse - image
    return scan.enforce_data_consistency(state)
