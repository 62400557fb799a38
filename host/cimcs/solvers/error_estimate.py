"""The expected relative error of an answer, under a spike-and-slab prior fitted to the data.

It is the root of the posterior mean of ‖x − true x‖²/‖true x‖², for unit-norm columns. That mean
has three terms:

1. Values, false entries and missed entries. With the others refitted, each entry is observed with
   the noise's variance times the mean diagonal of the support's G⁻¹. A prior of zeros and one
   Gaussian is fitted to these observations.
2. Swaps. An active column may stand in for a correlated inactive one.
3. A chance fit: the probability, from the description lengths, that y is only noise or comes from
   a dense x.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.arrays import Mask, Vector, compute_moduli, compute_norm, find_true_indices
from cimcs.solvers.context import Estimate
from cimcs.solvers.diagnostics import FitDiagnostics
from cimcs.solvers.verdict import Verdict, build_verdict
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros

_EM_ITERATION_COUNT = 8
_SWAP_SAMPLE_COUNT = 8  # active entries whose row of G is computed
_SWAP_QUANTILES = (np.arange(_SWAP_SAMPLE_COUNT) + 0.5) / _SWAP_SAMPLE_COUNT
_NEGLIGIBLE_LOG_ODDS = 25


def build_estimate_verdict(
    estimate: Estimate, reference: FitDiagnostics, reference_error: float, has_better_fit: bool
) -> Verdict:
    """Return the verdict on `estimate`, taking the fit `reference` for the posterior mean m.

    For any answer x̂, E‖x̂ − x‖² = ‖x̂ − m‖² + E‖m − x‖², and `reference_error` is the second term.
    """
    criterion = reference.context.criterion
    mean = reference.estimate
    distance = compute_norm(estimate.x - mean.x) / (compute_norm(mean.x) or math.inf)
    default_fit = f"the fit with {mean.support_size} that the data select"
    default_fit += " without eta, sparsity or l2"
    cause = ""
    if reference_error == math.inf:
        cause = f"the support's size, {mean.support_size}, reaches the rank of A, so it fits any y"
        if estimate.support_size != mean.support_size:
            cause = (
                f"x has {estimate.support_size} non-zeros, and {default_fit} reaches the rank of A"
            )
        if mean.support_size == criterion.entry_count:
            cause += "; give noise to get an estimate"
    elif distance > reference_error:
        cause = f"x has {estimate.support_size} non-zeros, and differs from {default_fit}"
    elif mean.support_size == 0:
        cause = "no sparse x explains y better than noise does"
    noise = criterion.estimate_noise(estimate.residual_norm, estimate.support_size)
    error = math.hypot(reference_error, distance)
    return build_verdict(criterion, error, noise, has_better_fit, cause)


def estimate_relative_error(fit: FitDiagnostics) -> float:
    """Estimate ‖x − true x‖ / ‖true x‖. It is infinite if the support could fit any y."""
    context = fit.context
    criterion = context.criterion
    size = fit.estimate.support_size
    norm = compute_norm(fit.estimate.x)
    if size == 0:
        return 1.0
    if size >= criterion.measurement_count:
        if size < criterion.entry_count or criterion.stated_noise is None:
            return math.inf
        return criterion.stated_noise * math.sqrt(size * fit.variance_inflation) / norm
    if fit.is_spanning:
        return math.inf
    if fit.is_exact:
        return fit.estimate.residual_norm / norm
    # With the other entries refitted, each entry is observed with variance `inflation` σ².
    inflation = max(fit.variance_inflation, fit.field_attenuation)
    strengths = compute_moduli(fit.inactive_fields, context.component_count)
    magnitudes = fit.magnitudes[find_true_indices(fit.magnitudes > 0)]
    squared_error = _sum_posterior_errors(
        np.concatenate([magnitudes, inflation * strengths]) / norm,
        size,
        inflation * (fit.noise / norm) ** 2,
        inflation * ((criterion.stated_noise or 0) / norm) ** 2,
        criterion.measurement_count,
        context.component_count,
    )
    null_cost = criterion.noise_cost - context.dense_cost_reduction
    chance_probability = to_probability(fit.estimate.cost - null_cost)
    return math.sqrt(squared_error + _estimate_swap_error(fit) + chance_probability)


def to_probability(log_odds: float) -> float:
    """Return the logistic function of `log_odds`, without overflow."""
    return (1 + math.tanh(log_odds / 2)) / 2


def _estimate_swap_error(fit: FitDiagnostics) -> float:
    """Return the expected squared error, over ‖x‖², from columns that a correlated one replaces.

    The sum over the active entries is sampled at quantiles of their energy.
    """
    context = fit.context
    component_count = context.component_count
    dtype = np.float64 if component_count == 1 else np.complex128
    cumulative = np.add.accumulate(fit.magnitudes**2)
    counts = np.bincount(cumulative.searchsorted(_SWAP_QUANTILES * cumulative[-1]))
    entries = find_true_indices(counts > 0)
    gram_rows = context.columns.compute_couplings(entries * component_count, None)
    errors = _compute_swap_errors(
        gram_rows.view(np.float32 if component_count == 1 else np.complex64),
        fit.estimate.x.view(dtype)[entries],
        fit.fields.view(dtype),
        fit.inactive_mask,
        fit.variance_inflation * fit.estimate.residual_norm**2,
        component_count / 2 * (context.criterion.measurement_count - fit.estimate.support_size),
    )
    return float(counts[entries] @ errors) / _SWAP_SAMPLE_COUNT


@kernel
def _compute_swap_errors(
    gram_rows: NDArray[Any],
    values: NDArray[Any],
    fields: NDArray[Any],
    is_inactive: Mask,
    inflated_rss: float,
    exponent: float,
) -> Vector:
    """Return each of `values`' expected squared error from a swap, over its own square.

    A swap that raises the RSS by Δ has posterior odds (1 + Δ/RSS)^−`exponent`.
    """
    errors = allocate_zeros(values.size, np.float64)
    max_increase = inflated_rss * math.expm1(_NEGLIGIBLE_LOG_ODDS / exponent)
    for i in range(values.size):
        loss = abs(values[i]) ** 2
        total_odds = 1.0
        total_error = 0.0
        for j in range(fields.size):
            field = gram_rows[i, j] * values[i] + fields[j]
            gain = field.real**2 + field.imag**2
            if loss - gain < max_increase and is_inactive[j]:
                odds = (1 + max(loss - gain, 0.0) / inflated_rss) ** -exponent
                total_odds += odds
                total_error += odds * (1 + gain / loss)
        errors[i] = total_error / total_odds
    return errors


@kernel
def _sum_posterior_errors(
    observed: Vector,
    size: int,
    fitted_variance: float,
    stated_variance: float,
    measurement_count: int,
    component_count: int,
) -> float:
    """Return E‖x − true x‖² over the larger of ‖x‖² and E‖true x‖².

    `observed` holds |true entry + Gaussian noise|. x keeps the first `size` of them, is 0 elsewhere
    and has unit norm. The prior is fitted by expectation maximisation.
    """
    expected_size = float(size)
    slab_variance = 0.0
    for j in range(size):
        slab_variance += observed[j] ** 2 / size
    degrees_of_freedom = float(size)
    squared_error = 0.0
    exponent = component_count / 2
    for _ in range(_EM_ITERATION_COUNT):
        # Generalised cross-validation: the search for the support also uses degrees of freedom.
        optimism = (measurement_count - size) / max(measurement_count - degrees_of_freedom, 0.5)
        variance = max(fitted_variance * optimism**2, stated_variance)
        shrinkage = slab_variance / (slab_variance + variance)
        prior_odds = (expected_size + 0.5) / (observed.size - expected_size + 0.5)
        base_odds = prior_odds * (variance / (slab_variance + variance)) ** exponent
        expected_size = slab_energy = total_variance = squared_bias = 0.0
        for j in range(observed.size):
            mean = shrinkage * observed[j]
            likelihood = math.exp(-exponent * mean * observed[j] / variance)
            probability = base_odds / (base_odds + likelihood)
            expected_size += probability
            slab_energy += probability * (mean**2 + shrinkage * variance)
            total_variance += probability * (shrinkage * variance + (1 - probability) * mean**2)
            squared_bias += (probability * mean - (observed[j] if j < size else 0.0)) ** 2
        slab_variance = slab_energy / expected_size
        degrees_of_freedom = max(total_variance / variance, size)
        squared_error = (total_variance + squared_bias) / max(slab_energy, 1.0)
    return squared_error
