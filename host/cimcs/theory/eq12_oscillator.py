"""Eq. 12: the probability that an oscillator with finite A_s² ends with c > 0."""

import functools

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import expit

from cimcs.theory.sources import Array

PUMP = 1.5
MAX_BIAS = 5.0  # Kη
_MAX_LOG_ODDS = 36.0  # above this, the other outcome is below float64 precision


class Oscillator:
    """The log odds of c > 0 under the stationary density, tabulated for one A_s².

    The drive is K (F(h_p) − η) in the half-plane c > 0, and K (F(h_m) − η) in c ≤ 0. The table's
    axes are the mean of the two drives, which determines the sign, and half their difference, which
    deepens both potential wells.
    """

    def __init__(self, saturation_photons: float) -> None:
        from scipy.interpolate import RectBivariateSpline  # Slow to load, and rarely needed.

        self.drive_scale = 1 / (2 * np.sqrt(2) * saturation_photons)  # per unit of log odds
        self._saturation_photons = saturation_photons
        self._max_mean_drive = _MAX_LOG_ODDS * self.drive_scale
        biases = _build_graded_knots(0, MAX_BIAS, 8)
        while self._compute_log_odds(np.array(self._max_mean_drive), biases).min() < _MAX_LOG_ODDS:
            self._max_mean_drive *= 1.5
        means = self._max_mean_drive * np.linspace(0, 1, 28) ** 2
        half_differences = _build_graded_knots(
            -self._max_mean_drive, MAX_BIAS + self._max_mean_drive, 36
        )
        log_odds = self._compute_log_odds(means[:, None], half_differences)
        self._table = RectBivariateSpline(means, half_differences, log_odds, kx=5, ky=5)

    def compute_active_probability(self, up_drive: Array, down_drive: Array) -> Array:
        """Return P(c > 0), elementwise, for the drives in the half-planes c > 0 and c ≤ 0."""
        mean = (up_drive + down_drive) / 2
        half_difference = (up_drive - down_drive) / 2
        probability = (mean > 0).astype(float)
        is_in_table = np.abs(mean) < self._max_mean_drive
        mean = mean[is_in_table]
        log_odds = np.sign(mean) * self._table.ev(np.abs(mean), half_difference[is_in_table])
        probability[is_in_table] = expit(log_odds)
        return probability

    def _compute_log_odds(self, mean: Array, half_difference: Array) -> Array:
        power = np.full(np.broadcast(mean, half_difference).shape, 0.5)  # G_c + G_s
        for _ in range(60):
            temperature = (power + 0.5) / (2 * self._saturation_photons)
            log_up, power_up = _integrate_half_plane(half_difference + mean, temperature)
            log_down, power_down = _integrate_half_plane(half_difference - mean, temperature)
            log_odds = log_up - log_down
            previous = power
            power = power_down + expit(log_odds) * (power_up - power_down)
            if np.abs(power - previous).max() < 1e-8:
                break
        return log_odds


get_oscillator = functools.lru_cache(maxsize=64)(Oscillator)


def _build_graded_knots(low: float, high: float, count: int) -> Array:
    """Return `count` knots that are densest near zero, where the potential changes fastest."""
    knots: Array = 0.1 * np.sinh(np.linspace(np.arcsinh(low / 0.1), np.arcsinh(high / 0.1), count))
    return knots


_C_NODES, _C_WEIGHTS = leggauss(64)
_S_NODES, _S_WEIGHTS = (half[12:] for half in leggauss(24))


def _integrate_half_plane(drive: Array, temperature: Array) -> tuple[Array, Array]:
    """Return log ∫∫ exp((c drive − Ω) / temperature) over c > 0, and the mean of c² + s² there."""
    drive = drive[..., None, None]
    temperature = temperature[..., None, None]
    positive_drive = np.maximum(drive, 0)
    well_position = 1 + np.cbrt(positive_drive)
    for _ in range(40):
        well_position = np.cbrt((PUMP - 1) * well_position + positive_drive)
    width = np.sqrt(temperature / (3 * well_position**2 - PUMP + 1))
    low = np.maximum(well_position - 18 * width, 0)
    high = well_position + 8 * width
    c = low + (high - low) * (_C_NODES[:, None] + 1) / 2
    s_cutoff = 6.5 * np.sqrt(temperature / (1 + PUMP + c**2))
    c2 = c**2
    s2 = (s_cutoff * _S_NODES) ** 2
    omega = ((1 - PUMP) * c2 + (1 + PUMP) * s2) / 2 + (c2 + s2) ** 2 / 4
    exponent = (c * drive - omega) / temperature
    plane_axes = (-2, -1)
    max_exponent = exponent.max(plane_axes, keepdims=True)
    mass = (
        np.exp(exponent - max_exponent)
        * ((high - low) * _C_WEIGHTS[:, None] * s_cutoff)
        * _S_WEIGHTS
    )
    total = mass.sum(plane_axes)
    return max_exponent[..., 0, 0] + np.log(total), (mass * (c2 + s2)).sum(plane_axes) / total
