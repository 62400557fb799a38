"""The learned prior of message passing: a point mass at zero and a mixture of Gaussians."""

import math

import numpy as np

from cimcs.linalg.arrays import Mask, Matrix, Vector
from cimcs.utils.jit import inlined, kernel
from cimcs.utils.kernel_arrays import allocate_zeros

# Initial variances of the Gaussians, as multiples of their mean. A mixture can model heavy tails;
# a single Gaussian is more robust.
MIXTURE_RELATIVE_VARIANCES = (0.2, 0.8, 2.0)
SINGLE_RELATIVE_VARIANCE = (1.0,)


class Prior:
    """A prior for `size` pulses and `row_count` equations, for y of unit RMS."""

    def __init__(
        self,
        size: int,
        row_count: int,
        component_count: int,
        nonnegative: bool,
        relative_variances: tuple[float, ...] = MIXTURE_RELATIVE_VARIANCES,
    ) -> None:
        density = min(0.4 * row_count / size, 0.5)
        self._weights = np.full(len(relative_variances), density / len(relative_variances))
        self._variances = np.array(relative_variances) * row_count / (size * density)
        self._component_count = component_count
        self._nonnegative = nonnegative
        self._active_probabilities = np.zeros(size // component_count)

    def denoise_fields(self, fields: Vector, noise_variance: float) -> tuple[Vector, float]:
        """Return the posterior mean of x, and its mean derivative with respect to `fields`.

        `fields` is x plus Gaussian noise, shape (size,). Each call also updates the prior by one
        expectation-maximisation step.
        """
        mixture = self._weights, self._variances, self._active_probabilities
        if self._nonnegative:
            return _denoise_nonnegative(fields, noise_variance, *mixture)
        return _denoise_signed(fields, noise_variance, *mixture)

    def get_likely_support(self) -> Mask:
        """Return which pulses are active with a probability above one half, shape (size,)."""
        return (self._active_probabilities > 0.5).repeat(self._component_count)

    def estimate_support_errors(self) -> float:
        """Return the approximate number of entries that `get_likely_support` misclassifies."""
        return float(self._active_probabilities.dot(1 - self._active_probabilities))


@kernel
def _denoise_signed(
    fields: Vector,
    noise_variance: float,
    weights: Vector,
    variances: Vector,
    active_probabilities: Vector,
) -> tuple[Vector, float]:
    size = active_probabilities.size
    component_count = fields.size // size
    powers = allocate_zeros(size, np.float64)
    for j in range(size):
        powers[j] = (
            fields[j] ** 2 if component_count == 1 else fields[2 * j] ** 2 + fields[2 * j + 1] ** 2
        )
    posteriors = _compute_likelihoods(powers, component_count, noise_variance, weights, variances)
    _normalise_likelihoods(posteriors, active_probabilities)
    shrinkages = allocate_zeros(size, np.float64)
    total_variance = 0.0
    for c in range(weights.size):
        gain = variances[c] / (variances[c] + noise_variance)
        count = 0.0
        energy = 0.0
        for j in range(size):
            shrinkages[j] += posteriors[c, j] * gain
            count += posteriors[c, j]
            energy += (
                posteriors[c, j] * gain * (gain * powers[j] + component_count * noise_variance)
            )
        total_variance += energy
        _update_mixture_component(
            weights, variances, c, count, energy / (component_count * count), noise_variance, size
        )
    means = allocate_zeros(fields.size, np.float64)
    for j in range(size):
        total_variance -= shrinkages[j] ** 2 * powers[j]
    for i in range(fields.size):
        means[i] = shrinkages[i >> (component_count - 1)] * fields[i]
    return means, max(total_variance, 0.0) / (noise_variance * fields.size)


@kernel
def _denoise_nonnegative(
    fields: Vector,
    noise_variance: float,
    weights: Vector,
    variances: Vector,
    active_probabilities: Vector,
) -> tuple[Vector, float]:
    """Each Gaussian is truncated at zero, which raises its posterior mean."""
    size = active_probabilities.size
    values = np.maximum(fields, -6 * math.sqrt(noise_variance))
    posteriors = _compute_likelihoods(values**2, 1, noise_variance, weights, variances)
    truncated_means = allocate_zeros((weights.size, size), np.float64)
    for c in range(weights.size):
        gain = variances[c] / (variances[c] + noise_variance)
        scale = math.sqrt(2 * gain * noise_variance)
        for j in range(size):
            ratio = gain * values[j] / scale
            mass = math.erfc(-ratio)
            truncated_means[c, j] = scale * (
                ratio + math.exp(-(ratio**2)) / (math.sqrt(math.pi) * mass)
            )
            posteriors[c, j] *= mass
    _normalise_likelihoods(posteriors, active_probabilities)
    means = allocate_zeros(size, np.float64)
    second_moment = 0.0
    for c in range(weights.size):
        gain = variances[c] / (variances[c] + noise_variance)
        count = 0.0
        energy = 0.0
        for j in range(size):
            means[j] += posteriors[c, j] * truncated_means[c, j]
            count += posteriors[c, j]
            energy += posteriors[c, j] * gain * (values[j] * truncated_means[c, j] + noise_variance)
        second_moment += energy
        _update_mixture_component(
            weights, variances, c, count, energy / count, noise_variance, size
        )
    return means, max(second_moment - (means**2).sum(), 0.0) / (noise_variance * size)


@inlined
def _compute_likelihoods(
    powers: Vector, component_count: int, noise_variance: float, weights: Vector, variances: Vector
) -> Matrix:
    """Return weight times likelihood, up to a factor per entry: a row per Gaussian, then zero's."""
    count = weights.size
    max_variance = 0.0
    zero_weight = 1.0
    for c in range(count):
        max_variance = max(max_variance, variances[c])
        zero_weight -= weights[c]
    likelihoods = allocate_zeros((count + 1, powers.size), np.float64)
    for c in range(count + 1):
        weight, variance = (
            (weights[c], variances[c] + noise_variance)
            if c < count
            else (zero_weight, noise_variance)
        )
        peak = (
            weight
            * math.sqrt(noise_variance / variance)
            * (math.sqrt(noise_variance / variance) if component_count == 2 else 1.0)
        )
        rate = 0.5 * (1 / variance - 1 / (max_variance + noise_variance)) / 4096
        for j in range(powers.size):
            # (1 − t/4096)^4096 is within 1% of exp(−t) where that is significant, and vectorises.
            decay = max(1 - rate * powers[j], 0.99)
            for _ in range(12):
                decay *= decay
            likelihoods[c, j] = peak * decay
    return likelihoods


@inlined
def _normalise_likelihoods(likelihoods: Matrix, active_probabilities: Vector) -> None:
    """Convert `likelihoods` to posterior probabilities in place; fill `active_probabilities`."""
    size = active_probabilities.size
    scales = allocate_zeros(size, np.float64)
    for c in range(len(likelihoods)):
        for j in range(size):
            scales[j] += likelihoods[c, j]
    for j in range(size):
        scales[j] = 1 / scales[j]
        active_probabilities[j] = 1 - likelihoods[-1, j] * scales[j]
    for c in range(len(likelihoods)):
        for j in range(size):
            likelihoods[c, j] *= scales[j]


@inlined
def _update_mixture_component(
    weights: Vector,
    variances: Vector,
    index: int,
    count: float,
    variance: float,
    noise_variance: float,
    size: int,
) -> None:
    weights[index] = (count + 0.1) / (size + 1)
    # A Gaussian that is narrower than the noise is indistinguishable from the point mass at zero.
    variances[index] = max(variance, noise_variance)
