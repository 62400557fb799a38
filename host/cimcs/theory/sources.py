"""Distributions of a non-zero entry x, and their convolutions with Gaussian noise.

Signed distributions are folded onto x > 0. Their estimators are symmetric, so the averages are
unchanged.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.synthetic import GAMMA_SCALE, NONNEGATIVE_SOURCES, Source
from cimcs.utils.jit import inlined, kernel
from cimcs.utils.kernel_arrays import allocate_zeros

Array = NDArray[np.float64]

NOISE_CUTOFF = 8.0  # in standard deviations; the density is negligible beyond it
SOURCE_CUTOFF = 11.0  # the same bound for |x|
_SQRT_2PI = math.sqrt(2 * math.pi)


def is_gamma(source: Source) -> bool:
    return source in ("gamma", "bilateral-gamma")


def density(x: ArrayLike, source: Source) -> Array:
    """Return the probability density of a non-zero entry at `x`, elementwise."""
    magnitude = np.abs(np.asarray(x, dtype=float))
    if is_gamma(source):
        folded = magnitude * np.exp(-magnitude / GAMMA_SCALE) / GAMMA_SCALE**2
    else:
        folded = 2 * np.exp(-(magnitude**2) / 2) / _SQRT_2PI
    return np.where(np.less(x, 0), 0, folded) if source in NONNEGATIVE_SOURCES else folded / 2


@inlined
def _compute_positive_moments(t: float) -> tuple[float, float, float, float]:
    """Return ∫ uᵏ φ(u − t) du over u > 0, for k = 0 to 3; divided by φ(t) if t < −6."""
    if t >= -6:
        m0 = 0.5 * math.erfc(-t / math.sqrt(2))
        m1 = t * m0 + math.exp(-0.5 * t * t) / _SQRT_2PI
        m2 = t * m1 + m0
        return m0, m1, m2, t * m2 + 2 * m1
    # The backward recurrence gives each ratio m_k / m_(k−1) without cancellation.
    r3 = 0.0
    for k in range(24, 2, -1):
        r3 = k / (r3 - t)
    r2 = 2 / (r3 - t)
    r1 = 1 / (r2 - t)
    m0 = 1 / (r1 - t)
    return m0, m0 * r1, m0 * r1 * r2, m0 * r1 * r2 * r3


@inlined
def _compute_field_density(
    is_gamma_source: bool, h: float, tau: float, noise_density: float
) -> tuple[float, float, float, float]:
    """Return the density w of h = x + τz, its first two derivatives, and w E[x² | h].

    `noise_density` is the density of τz at h.
    """
    if is_gamma_source:
        rate = 1 / GAMMA_SCALE
        t = h / tau - rate * tau
        m0, m1, _, m3 = _compute_positive_moments(t)
        prefactor = rate**2 * (
            tau * noise_density if t < -6 else math.exp(rate * (0.5 * rate * tau**2 - h))
        )
        w = prefactor * tau * m1
        slope = prefactor * m0 - rate * w
        curvature = rate**2 * noise_density - rate * (prefactor * m0 + slope)
        return w, slope, curvature, prefactor * tau**3 * m3
    field_std = math.sqrt(1 + tau * tau)
    posterior_std = tau / field_std
    t = h / (tau * field_std)
    m0, m1, m2, _ = _compute_positive_moments(t)
    peak = 2 / _SQRT_2PI
    prefactor = (
        peak
        / field_std
        * (tau * noise_density if t < -6 else math.exp(-0.5 * (h / field_std) ** 2))
    )
    w = prefactor * m0
    second_moment = prefactor * posterior_std**2 * m2
    slope = peak * noise_density - prefactor * posterior_std * m1
    curvature = second_moment - w - peak * noise_density * h / tau**2
    return w, slope, curvature, second_moment


@kernel
def integrate_estimator(
    is_gamma_source: bool,
    taus: Array,
    shifts: Array,
    magnitudes: Array,
    weights: Array,
    active_probability: Array,
) -> Array:
    """Return the squared error e and the response d of an estimator, by quadrature.

    At the field h = ±magnitudes[point, node], the estimator outputs h ∓ shifts[point] with
    probability active_probability[0 or 1, point, node], and otherwise 0. The result has
    shape (4, taus.size). Its rows are ⟨e(x)⟩, e(0), ⟨d(x)⟩ and d(0), with ⟨·⟩ the mean over x ≠ 0.
    """
    sums = allocate_zeros((4, taus.size), np.float64)
    for point in range(taus.size):
        tau = taus[point]
        for node in range(magnitudes.shape[1]):
            magnitude, weight = magnitudes[point, node], weights[point, node]
            is_within_noise = magnitude < NOISE_CUTOFF * tau
            noise_density = (
                math.exp(-0.5 * (magnitude / tau) ** 2) / (tau * _SQRT_2PI)
                if is_within_noise
                else 0.0
            )
            for sign_index in range(2 if is_within_noise else 1):
                sign = 1.0 - 2 * sign_index
                h = sign * magnitude
                shift = sign * shifts[point]
                probability = active_probability[sign_index, point, node]
                w, slope, curvature, second_moment = _compute_field_density(
                    is_gamma_source, h, tau, noise_density
                )
                # Stein: w E[τz | h] = −τ² w′ and w E[τ²z² | h] = τ² w + τ⁴ w″.
                active_error = tau**2 * (w + tau**2 * curvature + 2 * shift * slope) + shift**2 * w
                if probability < 1:  # After reassociation, the term for 1 may not be exactly 0.
                    sums[0, point] += weight * (1 - probability) * second_moment
                sums[0, point] += weight * probability * active_error
                sums[1, point] += weight * probability * (h - shift) ** 2 * noise_density
                sums[2, point] -= weight * probability * (h - shift) * slope
                sums[3, point] += weight * probability * (h - shift) * h * noise_density / tau**2
    return sums
