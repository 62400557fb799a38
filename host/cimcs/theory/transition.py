"""Recovery limits: the critical sparseness, and the Donoho-Tanner curves."""

import numpy as np
from scipy.optimize.elementwise import find_minimum, find_root
from scipy.special import ndtr

from cimcs.theory.channel import Averages, Channel
from cimcs.theory.sources import Array

_SCAN_STEP = 0.1  # in log √(τ² − β²)
_SCAN_BLOCK_POINTS = 16
_MAX_EXCESS_STD = 30.0


def find_critical_sparseness(channel: Channel, alpha: Array, eta: Array, beta: Array) -> Array:
    """Return the first local maximum over τ of the self-consistent sparseness, or NaN.

    `alpha`, `eta`, `beta` and the result are vectors of equal length.
    """

    def compute_sparseness(averages: Averages, tau: Array, mse: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):  # MSE is linear in a.
            return (mse - averages.zero_error) / (averages.error - averages.zero_error)

    def compute_clipped_sparseness(averages: Averages, tau: Array, mse: Array) -> Array:
        return np.clip(compute_sparseness(averages, tau, mse), 0, 1)

    def compute_negative_sparseness(
        log_excess_std: Array, alpha: Array, eta: Array, beta: Array
    ) -> Array:
        excess_variance = np.exp(2 * log_excess_std)
        tau = np.sqrt(beta**2 + excess_variance)
        mse = alpha * excess_variance
        _, averages = channel.solve_reaction(tau, alpha, eta, compute_clipped_sparseness, mse)
        return -compute_sparseness(averages, tau, mse)

    peak = np.full(alpha.size, np.nan)
    block_start = np.log(eta / 100)
    remaining = np.arange(alpha.size)
    while remaining.size:  # Scan in blocks, because the peak is usually near the start.
        grid = block_start[remaining] + _SCAN_STEP * np.arange(-1, _SCAN_BLOCK_POINTS + 1)[:, None]
        a = -compute_negative_sparseness(grid, alpha[remaining], eta[remaining], beta[remaining])
        is_peak = (a[1:-1] > a[:-2]) & (a[1:-1] >= a[2:]) & (a[1:-1] > 0)
        has_peak = is_peak.any(axis=0)
        first_peaks = block_start[remaining] + _SCAN_STEP * is_peak.argmax(axis=0)
        peak[remaining[has_peak]] = first_peaks[has_peak]
        block_start += _SCAN_STEP * _SCAN_BLOCK_POINTS
        remaining = remaining[~has_peak & (block_start[remaining] < np.log(_MAX_EXCESS_STD))]
    has_peak = np.isfinite(peak)
    if has_peak.any():
        bracket = tuple(peak[has_peak] + _SCAN_STEP * offset for offset in (-1, 0, 1))
        parameters = alpha[has_peak], eta[has_peak], beta[has_peak]
        tolerances = {"xatol": 1e-4}
        peak[has_peak] = -find_minimum(
            compute_negative_sparseness, bracket, args=parameters, tolerances=tolerances
        ).f_x
    return np.where(peak <= 1, peak, np.nan)


def compute_l1_limit(alpha: Array, tail_count: int) -> Array:
    """Return max over z of (α − k b(z)) / (1 + z² − k b(z)), from its parametric form.

    k is `tail_count`: 1 for a non-negative x, and 2 for a signed one.
    """

    def evaluate_curve(z: Array) -> tuple[Array, Array]:
        density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        tail_term = tail_count * (density - z * ndtr(-z))
        return tail_count * density / (z + tail_term), tail_term / (z + tail_term)

    root = find_root(lambda z, alpha: evaluate_curve(z)[0] - alpha, (0.0, 30.0), args=(alpha,))
    return np.where(alpha >= 1, 1.0, evaluate_curve(root.x)[1])
