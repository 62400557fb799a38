"""Vector AMP (Rangan, Schniter and Fletcher), for correlated or ill-conditioned columns.

Its linear step whitens the residual with (AAᵀ + λ)⁻¹, where the ridge λ is the ratio of noise
variance to signal variance. Throughout, y has shape (M,) and unit RMS.
"""

from collections.abc import Callable

import numpy as np

from cimcs.linalg.arrays import Matrix, Vector
from cimcs.linalg.random_vectors import generate_random_vector
from cimcs.problems.base import Columns
from cimcs.solvers.warm_starts.amp import PARAMETERS as AMP_PARAMETERS
from cimcs.solvers.warm_starts.amp import is_support_determined
from cimcs.solvers.warm_starts.prior import Prior

# Maps an estimate and its error variance to: the fields (x plus noise), the variance of that noise,
# and each entry's factor on its standard deviation.
LinearStep = Callable[[Vector, float], tuple[Vector, float, Vector | float]]

DEFAULT_MAX_STALLED_ITERATIONS = 2
_DAMPING = 0.85  # weight of the new iterate
_MAX_DENOISER_SLOPE = 0.95
# Limits on the variance over its lowest value: for progress, for a usable iterate, and to continue.
_MAX_PROGRESS_RATIO = 0.98
_MAX_USABLE_RATIO = 1.1
_MAX_VARIANCE_GROWTH = 1e3
_MIN_RELATIVE_EIGENVALUE = 1e-13  # of the largest; a smaller one is rounding error


def run_vamp(
    linear_step: LinearStep,
    size: int,
    prior: Prior,
    max_stalled_iterations: int = DEFAULT_MAX_STALLED_ITERATIONS,
    variance_scale: float = 1.0,
) -> Vector:
    """Return x, shape (size,), on its likely support.

    `variance_scale` multiplies the noise variance that is passed to the denoiser.
    """
    estimate = np.zeros(size)
    best = np.zeros(size)
    error_variance = np.inf
    lowest_variance = np.inf
    stalled_iteration_count = 0
    while stalled_iteration_count < max_stalled_iterations:
        fields, variance, noise_scales = linear_step(estimate, error_variance)
        variance = max(variance, AMP_PARAMETERS.min_variance)
        x, slope = prior.denoise_fields(fields / noise_scales, variance_scale * variance)
        if variance < _MAX_PROGRESS_RATIO * lowest_variance:
            stalled_iteration_count = 0
            lowest_variance = variance
        else:
            stalled_iteration_count += 1
        if variance < _MAX_USABLE_RATIO * lowest_variance:
            best = x * noise_scales * prior.get_likely_support()
        has_diverged = not variance < _MAX_VARIANCE_GROWTH * lowest_variance  # or is NaN
        if has_diverged or is_support_determined(prior, variance):
            break
        slope = min(slope, _MAX_DENOISER_SLOPE)
        damping = _DAMPING if error_variance < np.inf else 1.0
        estimate += damping * ((x * noise_scales - slope * fields) / (1 - slope) - estimate)
        error_variance = max(variance * slope / (1 - slope), 1e-3 * AMP_PARAMETERS.min_variance)
    return best


class IterativeStep:
    """A matrix-free `LinearStep`: conjugate gradients at a fixed λ, for condition numbers to 30."""

    _RIDGE = 0.05
    _MAX_ITERATIONS = 30

    def __init__(self, columns: Columns, y: Vector) -> None:
        self._columns = columns
        self._y = y
        # The step's gain from an error in x to its correction, measured on a known error.
        signs = np.sign(generate_random_vector(columns.size, 0))
        _, energy = self._whiten_residual(*columns.compute_residual_and_correlations(-signs, 0 * y))
        self._response = energy / columns.size or 1.0

    def __call__(self, estimate: Vector, error_variance: float) -> tuple[Vector, float, float]:
        correction, energy = self._whiten_residual(
            *self._columns.compute_residual_and_correlations(estimate, self._y)
        )
        correction /= self._response
        power = float(correction @ correction) / estimate.size
        error_variance = min(error_variance, energy / (self._response * estimate.size))
        return estimate + correction, max(power - error_variance, 0.1 * power), 1.0

    def _whiten_residual(self, residual: Vector, correlations: Vector) -> tuple[Vector, float]:
        """Return Aᵀw and zᵀw for w = (AAᵀ + λ)⁻¹z, given z and Aᵀz."""
        direction, projected = residual, correlations  # p and Aᵀp
        correction = np.zeros(projected.size)
        energy = 0.0
        squared_residual = float(residual @ residual)
        for _ in range(self._MAX_ITERATIONS if squared_residual else 0):
            curvature = float(projected @ projected + self._RIDGE * direction @ direction)
            step_size = squared_residual / curvature
            correction += step_size * projected
            energy += step_size * squared_residual
            if step_size * squared_residual < 0.03 * energy:
                break
            residual_change, correlation_change = self._columns.compute_residual_and_correlations(
                projected, -self._RIDGE * direction
            )
            residual = residual + step_size * residual_change
            correlations = correlations + step_size * correlation_change
            previous_squared_residual = squared_residual
            squared_residual = float(residual @ residual)
            if squared_residual < 1e-3 * self._RIDGE * energy:
                break
            momentum = squared_residual / previous_squared_residual
            direction = residual + momentum * direction
            projected = correlations + momentum * projected
        return correction, energy


class SpectralStep:
    """The exact `LinearStep`, in the singular basis of A, with λ learned from the residual."""

    _RIDGES = np.logspace(-11, 3, 29)

    def __init__(self, columns: Columns, y: Vector) -> None:
        transposed = columns.get_columns(np.arange(columns.size))
        if columns.row_count <= columns.size:
            spectrum, basis = np.linalg.eigh(transposed.T @ transposed)
            rotated_matrix = (transposed @ basis).T
            rotated_y = y @ basis
            spectrum = np.maximum(spectrum, 0)
        else:
            spectrum, basis = np.linalg.eigh(transposed @ transposed.T)
            is_nonzero = spectrum > _MIN_RELATIVE_EIGENVALUE * spectrum[-1]
            spectrum, basis = spectrum[is_nonzero], basis[:, is_nonzero]
            singular_values = np.sqrt(spectrum)
            rotated_matrix = (basis * singular_values).T
            rotated_y = transposed @ y @ basis / singular_values
        self._rotated_matrix = rotated_matrix.astype(np.float32)
        self._rotated_y = rotated_y
        self._row_count = y.size
        self._energy_outside_range = max(y @ y - rotated_y @ rotated_y, 0.0)
        self._spectrum = spectrum
        self._filters = 1 / (spectrum + self._RIDGES[:, None])
        self._responses = np.maximum(self._filters @ rotated_matrix**2, 1e-12)
        self._log_determinants = (y.size - spectrum.size) * np.log(self._RIDGES)
        self._log_determinants -= np.log(self._filters).sum(axis=1)

    def __call__(self, estimate: Vector, error_variance: float) -> tuple[Vector, float, Vector]:
        residual, variances, deviances = self._fit_gaussian_errors(estimate)
        # A flat spectrum cannot separate noise from error, so `error_variance` acts as a prior.
        if error_variance < np.inf:
            penalties = 3 * np.log(variances / error_variance) ** 2
        else:
            penalties = 1e-3 * self._RIDGES
        best = np.argmin(deviances + penalties)
        response = self._responses[best]
        correction = (residual * self._filters[best]).astype(np.float32) @ self._rotated_matrix
        noise_gains = np.maximum(1 / response - 1, 1e-9)
        mean_noise_gain = 1 / response.mean() - 1 + 1e-9
        return (
            estimate + correction / response,
            variances[best] * mean_noise_gain,
            np.sqrt(noise_gains / mean_noise_gain),
        )

    def compute_gaussian_cost(self, estimate: Vector, equation_count: int) -> float:
        """Return the description length of y, in nats, if x is `estimate` plus Gaussian errors.

        `equation_count` excludes the rows that centring has made dependent.
        """
        _, variances, deviances = self._fit_gaussian_errors(estimate)
        deviances -= (self._row_count - equation_count) * np.log(variances * self._RIDGES)
        return float(deviances.min() + equation_count) / 2

    def compute_dense_cost_reduction(self) -> float:
        """Return how much shorter y's description is with a dense Gaussian x than as white noise.

        It is in nats, and large for an ill-conditioned A: y then lies near a few singular vectors,
        where a wrong support fits most of it. Repeated or centred rows must not count as evidence,
        so only the range of A is compared.
        """
        is_nonzero = self._spectrum > _MIN_RELATIVE_EIGENVALUE * self._spectrum[-1]
        powers = self._rotated_y[is_nonzero] ** 2
        if not powers.any():
            return 0.0
        filters = self._filters[:, is_nonzero]
        deviances = powers.size * np.log(filters @ powers / powers.sum())
        log_ratios = (np.log(filters).sum(axis=1) - deviances) / 2
        # Average over λ: its best value would give the dense model a free parameter.
        return max(float(np.logaddexp.reduce(log_ratios) - np.log(log_ratios.size)), 0.0)

    def whiten_system(self, ridge: float) -> tuple[Matrix, Vector]:
        """Return (AAᵀ + `ridge`)^−½ times A and times y, in the singular basis."""
        scales = 1 / np.sqrt(self._spectrum + ridge)
        return scales[:, None] * self._rotated_matrix, scales * self._rotated_y

    def _fit_gaussian_errors(self, estimate: Vector) -> tuple[Vector, Vector, Vector]:
        """Return the residual and, for each λ, the error's variance and −2 log likelihood."""
        residual = self._rotated_y - self._rotated_matrix @ estimate.astype(np.float32)
        energies = self._filters @ residual**2 + self._energy_outside_range / self._RIDGES
        variances = np.maximum(energies / self._row_count, 1e-30)
        return residual, variances, self._row_count * np.log(variances) + self._log_determinants
