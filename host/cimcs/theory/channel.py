"""The scalar channel of one entry as N → ∞: h = x + τz and its estimator (Eq. 12, 13 and 37)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from cimcs.synthetic import NONNEGATIVE_SOURCES, Source
from cimcs.theory.eq12_oscillator import get_oscillator
from cimcs.theory.sources import NOISE_CUTOFF, SOURCE_CUTOFF, Array, integrate_estimator, is_gamma

Model = Literal["cim", "lasso", "lasso-printed"]

_NODES, _WEIGHTS = leggauss(12)
_BLOCK_POINTS = 256  # so that the nodes stay in cache
_TRANSITION_BREAKPOINTS = np.array([-32.0, -14, -5, 5, 14, 32])[:, None]  # in log odds
_ROOT_TOLERANCES = {"xatol": 1e-11, "fatol": 1e-13}
_MAX_EQ12_PHOTONS = 1e12  # Above this A_s², Eq. 12 equals Eq. 13 to rounding error.


class Averages(NamedTuple):
    """The squared error e and the response d = E[zG]/τ, of a non-zero entry and of a zero one."""

    error: Array
    zero_error: Array
    response: Array
    zero_response: Array

    def compute_mse(self, sparseness: Array) -> Array:
        return sparseness * self.error + (1 - sparseness) * self.zero_error

    def compute_mean_response(self, sparseness: Array) -> Array:
        return sparseness * self.response + (1 - sparseness) * self.zero_response


@dataclass(frozen=True)
class Channel:
    """A source distribution and an estimator. `saturation_photons` and `gain` enter Eq. 12."""

    source: Source
    model: Model
    saturation_photons: float
    gain: float

    @property
    def is_eq12(self) -> bool:
        return self.model == "cim" and self.saturation_photons < _MAX_EQ12_PHOTONS

    def compute_next_reaction(self, reaction: Array, response: Array) -> Array:
        """Return the next V from `response`, which is D. The printed Eq. 37 omits 1 + V."""
        return response * (1 + reaction) if self.model == "lasso" else response

    def solve_reaction(
        self,
        tau: Array,
        alpha: Array,
        eta: Array,
        get_sparseness: Callable[..., Array],
        *args: Array,
    ) -> tuple[Array, Averages]:
        """Solve for V at fixed τ, and return V and the averages there.

        The sparseness a is `get_sparseness(averages, tau, *args)`. All arrays broadcast.
        """
        from scipy.optimize.elementwise import find_root

        def compute_mismatch(
            log1p_reaction: Array, tau: Array, alpha: Array, eta: Array, *args: Array
        ) -> Array:
            reaction = np.expm1(log1p_reaction)
            averages = self.compute_averages(tau, reaction, eta)
            response = averages.compute_mean_response(get_sparseness(averages, tau, *args)) / alpha
            return np.log1p(self.compute_next_reaction(reaction, response)) - log1p_reaction

        # LASSO's effective threshold η (1 + V) rises until at most M entries exceed it.
        is_lasso = self.model == "lasso"
        max_reaction = (NOISE_CUTOFF * tau + SOURCE_CUTOFF) / eta if is_lasso else 10 / alpha
        bracket = (-1e-3, np.log(2 + max_reaction))
        root = find_root(
            compute_mismatch, bracket, args=(tau, alpha, eta, *args), tolerances=_ROOT_TOLERANCES
        )
        reaction = np.expm1(root.x)
        return reaction, self.compute_averages(tau, reaction, eta)

    def compute_averages(self, tau: Array, reaction: Array, eta: Array) -> Averages:
        """Return the averages over x and z, in the broadcast shape of τ, V and η."""
        shape = np.broadcast(tau, reaction, eta).shape
        tau, reaction, eta = (array.ravel() for array in np.broadcast_arrays(tau, reaction, eta))
        sums = np.empty((4, tau.size))
        for start in range(0, tau.size, _BLOCK_POINTS):
            block = slice(start, start + _BLOCK_POINTS)
            sums[:, block] = self._integrate_block(tau[block], reaction[block], eta[block])
        return Averages(*sums.reshape(4, *shape))

    def _integrate_block(self, tau: Array, reaction: Array, eta: Array) -> Array:
        if self.model == "cim":  # Active if F(h_p) + F(h_m) > 2η, where h_m = h_p / (1 + V).
            threshold = 2 * eta * (1 + reaction) / (2 + reaction)
            shift = np.zeros_like(eta)
        else:
            threshold = shift = eta * (1 + reaction)
        noise_cutoff = NOISE_CUTOFF * tau
        breakpoints = [0 * tau, 0.4 * noise_cutoff, noise_cutoff, threshold]
        breakpoints += [noise_cutoff + 0.25 * SOURCE_CUTOFF, noise_cutoff + SOURCE_CUTOFF]
        is_signed = self.source not in NONNEGATIVE_SOURCES
        if self.is_eq12:
            oscillator = get_oscillator(self.saturation_photons)
            width = threshold / eta * oscillator.drive_scale / self.gain
            breakpoints.extend(np.abs(threshold + _TRANSITION_BREAKPOINTS * width))
            magnitudes, weights = _build_quadrature(breakpoints)
            fields = magnitudes[None] if is_signed else np.stack([magnitudes, -magnitudes])
            up_field = fields - eta[:, None]
            down_field = fields / (1 + reaction[:, None]) - eta[:, None]
            probability = oscillator.compute_active_probability(
                self.gain * up_field, self.gain * down_field
            )
            active_probability = probability * np.ones((2, 1, 1))
        else:
            magnitudes, weights = _build_quadrature(breakpoints)
            is_active = magnitudes > threshold[:, None]
            active_probability = is_active * np.array([1.0, is_signed])[:, None, None]
        return integrate_estimator(
            is_gamma(self.source), tau, shift, magnitudes, weights, active_probability
        )


def _build_quadrature(breakpoints: list[Array]) -> tuple[Array, Array]:
    """Return composite Gauss-Legendre nodes and weights, each of shape (points, nodes).

    Each point has its own breakpoints, because the scales of τ, η and x differ widely.
    """
    edges = np.sort(np.stack(breakpoints, axis=1))[:, :, None]
    half_widths = np.diff(edges, axis=1) / 2
    nodes = edges[:, :-1] + half_widths * (_NODES + 1)
    return nodes.reshape(len(edges), -1), (half_widths * _WEIGHTS).reshape(len(edges), -1)
