"""Vector AMP with a two-level prior."""

import math

import numpy as np

from cimcs.solvers.levels.problem import LevelProblem, SpinFit, compute_mean_spin

_DAMPING = 0.85  # weight of the new iterate
_MAX_DENOISER_SLOPE = 0.95
_MAX_STALLED_ITERATIONS = 100
_MIN_UNDECIDED_COUNT = 0.01  # sum of the spins' posterior variances
_MIN_VARIANCE = 1e-12  # the precision of the linear step


def run_level_vamp(
    problem: LevelProblem, learn_prior: bool, variance_scale: float
) -> tuple[SpinFit, SpinFit]:
    """Return two rounded iterates: that of lowest cost, and that of least noise in its fields.

    Without `learn_prior`, the levels are equally likely. `variance_scale` multiplies the noise
    variance that is passed to the denoiser.
    """
    weights = problem.weights
    estimate = np.zeros(weights.size)
    error_variance = math.inf
    prior_field = 0.0
    lowest_variance = math.inf
    best = marginal = problem.evaluate_spins(-np.ones(weights.size))._replace(cost=math.inf)
    stalled_iteration_count = 0
    while stalled_iteration_count < _MAX_STALLED_ITERATIONS:
        fields, variance, noise_scales = problem.spectral_step(estimate, error_variance)
        variance = max(variance, _MIN_VARIANCE)
        gains = weights / (variance_scale * variance * noise_scales**2)
        means = np.tanh(gains * fields + prior_field)
        fit = problem.evaluate_spins(np.where(means > 0, 1.0, -1.0))
        stalled_iteration_count += 1
        if fit.cost < best.cost:
            best = fit
            stalled_iteration_count = 0
        if variance < lowest_variance:
            marginal = fit
            lowest_variance = variance
        spin_variances = 1 - means**2
        if not spin_variances[problem.usable_indices].sum() > _MIN_UNDECIDED_COUNT:
            break
        if learn_prior:
            prior_field = math.atanh(compute_mean_spin(means))
        slope = min(float(np.mean(gains * weights * spin_variances)), _MAX_DENOISER_SLOPE)
        damping = _DAMPING if error_variance < math.inf else 1.0
        estimate += damping * ((weights * means - slope * fields) / (1 - slope) - estimate)
        error_variance = max(variance * slope / (1 - slope), 1e-3 * _MIN_VARIANCE)
    return best, marginal
