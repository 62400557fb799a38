"""A two-level x as spins s = ±1: x = centre + half_step s, and the residual is target − A (w s).

A has unit columns, so w is half a step times a column's norm. Vectors are scaled so that random
spins give measurements of unit RMS.
"""

import math
from typing import NamedTuple

import numpy as np

from cimcs.linalg.arrays import Indices, Matrix, Vector, compute_norm
from cimcs.problems.base import Columns
from cimcs.solvers.error_estimate import to_probability
from cimcs.solvers.model_selection import DescriptionLengthCriterion
from cimcs.solvers.warm_starts.vamp import SpectralStep

_MIN_NOISE_VARIANCE = 1e-28  # float64 rounding error
_MIN_CONCLUSIVE_LOG_ODDS = 5  # against a chance fit
# Whitening assumes this noise, or a larger stated one. A wrong fit's residual would overstate it.
_WHITENING_NOISE_VARIANCE = 0.01
_PAIR_BLOCK_ELEMENTS = 1 << 20


class SpinFit(NamedTuple):
    """A candidate, with what its residual implies."""

    spins: Vector  # ±1, shape (N,)
    residual: Vector  # shape (M,)
    noise_variance: float  # of one real equation
    cost: float  # description length, in nats


class LevelProblem:
    """One right-hand side `y`, shape (M,), of real unit `columns`."""

    def __init__(
        self,
        columns: Columns,
        y: Vector,
        levels: tuple[float, float],
        criterion: DescriptionLengthCriterion,
    ) -> None:
        low, high = levels
        inverse_norms = columns.inverse_norms
        norms = np.divide(1, inverse_norms, out=np.zeros(columns.size), where=inverse_norms > 0)
        half_step = (high - low) / 2
        centre = (high + low) / 2
        self.columns = columns
        self.scale = half_step * compute_norm(norms) / math.sqrt(y.size) or 1.0  # units of y
        self.weights = half_step * norms / self.scale
        self.usable_indices = np.flatnonzero(norms)
        self._matvec, self._rmatvec = columns.select_columns(None)
        self._target = (y - self._matvec(centre * norms)) / self.scale
        # Errors are relative to x less the value nearest to 0 between the levels, as a spin.
        self._origin_spin = (min(max(0.0, low), high) - centre) / half_step
        self._equation_count = max(criterion.measurement_count, 1)
        self._min_noise_variance = max(
            ((criterion.stated_noise or 0) / self.scale) ** 2, _MIN_NOISE_VARIANCE
        )
        self.spectral_step = SpectralStep(columns, self._target)

    def evaluate_spins(self, spins: Vector) -> SpinFit:
        """Return the fit of `spins`. The noise and the fraction of each level are fitted."""
        residual = self._target - self._matvec(self.weights * spins)
        rss = float(residual @ residual)
        variance = max(rss / self._equation_count, self._min_noise_variance)
        size = spins.size
        high_count = int(np.count_nonzero(spins > 0))
        index_cost = (
            math.lgamma(size + 2) - math.lgamma(high_count + 1) - math.lgamma(size - high_count + 1)
        )
        cost = (self._equation_count * math.log(variance) + rss / variance) / 2 + index_cost
        return SpinFit(spins, residual, variance, cost)

    def compute_chance_log_odds(self, fit: SpinFit) -> float:
        """Return the log odds that y comes from some unrelated spins, and not from `fit`'s."""
        mean_x = compute_mean_spin(fit.spins) * self.weights
        return fit.cost - self.spectral_step.compute_gaussian_cost(mean_x, self._equation_count)

    def is_conclusive(self, fit: SpinFit) -> bool:
        """Return whether the residual is too small for a chance fit."""
        return self.compute_chance_log_odds(fit) < -_MIN_CONCLUSIVE_LOG_ODDS

    def select_uncertain_entries(self, fit: SpinFit, count: int) -> Indices:
        """Return the `count` usable entries whose flips raise the RSS least, in ascending order."""
        increases = self._compute_flip_increases(fit)[self.usable_indices]
        return np.sort(self.usable_indices[np.argsort(increases)[:count]])

    def build_ising_problem(
        self, fit: SpinFit, entries: Indices, is_whitened: bool
    ) -> tuple[Matrix, Vector]:
        """Return W and the fields over `entries`, with the other spins fixed at those of `fit`.

        The energy is half the RSS plus the prior's term, up to a constant. With `is_whitened`, the
        residual is first multiplied by (AAᵀ + λ)^−½. That keeps a noise-free problem's minimum, and
        removes the spread of eigenvalues that traps an anneal.
        """
        x = self.weights * fit.spins
        if is_whitened:
            noise_variance = max(_WHITENING_NOISE_VARIANCE, self._min_noise_variance)
            ridge = noise_variance / np.mean(self.weights**2)
            matrix, target = self.spectral_step.whiten_system(ridge)
            residual = target - matrix @ x
            rows = matrix.T[entries]
            noise_variance *= np.vdot(rows, rows) / entries.size
        else:
            noise_variance = fit.noise_variance
            residual = fit.residual
            rows = self.columns.get_columns(entries)
        rows *= self.weights[entries, None]
        residual = residual + fit.spins[entries] @ rows
        couplings = rows @ rows.T
        np.fill_diagonal(couplings, 0)
        prior_field = noise_variance * math.atanh(compute_mean_spin(fit.spins))
        return couplings, -(rows @ residual) - prior_field

    def estimate_relative_error(self, fit: SpinFit) -> float:
        """Estimate ‖x − true x‖/‖true x‖ from the odds of single flips, pairs and a chance fit."""
        weights = self.weights
        x = weights * fit.spins
        increases = self._compute_flip_increases(fit)
        prior_costs = 2 * math.atanh(compute_mean_spin(fit.spins)) * fit.spins
        rss = fit.noise_variance * self._equation_count

        def compute_odds(rss_increases: Vector, cost_increases: Vector) -> Vector:
            """With the noise variance integrated out."""
            log_ratios = np.log1p(np.maximum(rss_increases, 0) / rss)
            return np.exp(-self._equation_count / 2 * log_ratios - cost_increases)

        odds = compute_odds(increases, prior_costs)  # of each entry being wrong
        usable = self.usable_indices
        block_size = max(_PAIR_BLOCK_ELEMENTS // x.size, 1)
        for start in range(0, usable.size, block_size):
            block = usable[start : start + block_size]
            gram = self.columns.compute_couplings(block, usable)
            pair_odds = compute_odds(
                increases[block, None] + increases[usable] + 8 * x[block, None] * gram * x[usable],
                prior_costs[block, None] + prior_costs[usable],
            )
            pair_odds[block[:, None] == usable] = 0
            odds[block] += pair_odds.sum(axis=1)
        squared_error = 4 * weights**2 @ (odds / (1 + odds))
        energy = compute_norm(x - self._origin_spin * weights) ** 2 or 4 * weights.max() ** 2 or 1.0
        return math.sqrt(squared_error / energy + to_probability(self.compute_chance_log_odds(fit)))

    def _compute_flip_increases(self, fit: SpinFit) -> Vector:
        """Return the increase of the RSS if each spin alone flips."""
        increases: Vector = (
            4 * self.weights * (self.weights + fit.spins * self._rmatvec(fit.residual))
        )
        return increases


def compute_mean_spin(spins: Vector) -> float:
    """Return the prior mean that `spins` imply by Laplace's rule, strictly between −1 and 1."""
    return float(spins.sum()) / (spins.size + 2)
