"""Statistics of one fit's residual, shared by the stopping rule and the error estimate."""

import math
from functools import cached_property
from itertools import islice

import numpy as np

from cimcs.linalg.arrays import Mask, Vector, compute_moduli, compute_norm, find_true_indices
from cimcs.linalg.conjugate_gradients import iterate_conjugate_gradients
from cimcs.linalg.random_vectors import generate_random_vector
from cimcs.solvers.context import Estimate, SolveContext

# Rank deficiency (tests/host/solvers/test_paper_method.py).
_MAX_ENERGY_RATIO = 2  # ‖x‖²/‖y‖², near 1 unless the support is nearly dependent
_MIN_INACTIVE_RATIO = 0.5  # inactive per active columns, for the span test to apply
_SPAN_TEST_COLUMN_COUNT = 8  # inactive columns in its random combination, approximately
_SPAN_TOLERANCE = 1e-9  # residual norm over the norm of that combination

# An inactive entry is a gross violator if its field strength exceeds both limits.
_MAX_FIELD_OVER_ETA = 2
_MAX_FIELD_OVER_VALUE_RMS = 0.03

# The conjugate gradients of `variance_inflation` end at any of these.
_MAX_INFLATION_ITERATIONS = 20
_MIN_INFLATION_INCREMENT = 0.05  # fraction of the running total
_MIN_INFLATION_RESIDUAL = 0.02  # squared residual over its initial value


class FitDiagnostics:
    """Each statistic of the least-squares fit `estimate` is computed once, on first use."""

    def __init__(self, context: SolveContext, estimate: Estimate) -> None:
        self.context = context
        self.estimate = estimate
        self.is_exact = context.is_exact(estimate)
        self.noise = context.criterion.estimate_noise(estimate.residual_norm, estimate.support_size)

    @cached_property
    def fields(self) -> Vector:
        """h = x + Aᵀ(y − A x), for each pulse."""
        return self.context.real_problem.compute_field(self.estimate.x)

    @cached_property
    def magnitudes(self) -> Vector:
        """|x|, for each entry."""
        return compute_moduli(self.estimate.x, self.context.component_count)

    @cached_property
    def inactive_mask(self) -> Mask:
        """The entries outside the support, except those whose column is excluded."""
        inverse_norms = self.context.columns.inverse_norms[:: self.context.component_count]
        mask: Mask = (self.magnitudes == 0) & (inverse_norms > 0)
        return mask

    @cached_property
    def inactive_fields(self) -> Vector:
        """h for each pulse of the entries in `inactive_mask`."""
        return self.fields[find_true_indices(self.context.to_pulse_mask(self.inactive_mask))]

    @cached_property
    def is_stationary(self) -> bool:
        """Whether no inactive entry grossly violates the threshold."""
        if self.is_exact:
            return True
        strengths = self.context.compute_field_strengths(self.inactive_fields)
        value_rms = compute_norm(self.magnitudes) / math.sqrt(max(self.estimate.support_size, 1))
        limit = max(_MAX_FIELD_OVER_ETA * self.estimate.eta, _MAX_FIELD_OVER_VALUE_RMS * value_rms)
        return not np.count_nonzero(strengths > limit)

    @cached_property
    def is_spanning(self) -> bool:
        """Whether the values cancel, and the support fits a combination of inactive columns."""
        context = self.context
        x = self.estimate.x
        if compute_norm(x) ** 2 <= _MAX_ENERGY_RATIO * context.criterion.energy:
            return False
        inactive = np.flatnonzero(context.to_pulse_mask(self.inactive_mask))
        if inactive.size <= _MIN_INACTIVE_RATIO * np.count_nonzero(x):
            return False
        sample = inactive[:: max(inactive.size // _SPAN_TEST_COLUMN_COUNT, 1)]
        combination = generate_random_vector(sample.size, 0) @ context.columns.get_columns(sample)
        problem = context.columns.create_problem(combination)
        residual_norm = problem.compute_residual_norm(problem.fit(x != 0, False))
        return residual_norm < _SPAN_TOLERANCE * compute_norm(combination)

    @cached_property
    def field_attenuation(self) -> float:
        """The factor by which the support's columns reduce the variance of the other fields."""
        fields = self.inactive_fields
        energy = float(fields @ fields)
        if not energy:
            return 1.0
        return max(self.noise**2 * fields.size / self.context.component_count / energy, 1.0)

    @cached_property
    def variance_inflation(self) -> float:
        """The mean diagonal of the support's G⁻¹, by conjugate gradients on a random vector."""
        columns = self.context.columns
        indices = find_true_indices(self.estimate.x != 0)
        support_size = indices.size
        signs = np.sign(generate_random_vector(columns.size, 0)[indices])
        iterates = iterate_conjugate_gradients(columns.select_negative_gram(indices), signs)
        total = 0.0
        for _, increment, squared_residual in islice(iterates, _MAX_INFLATION_ITERATIONS):
            total += increment
            if (
                increment < _MIN_INFLATION_INCREMENT * total
                or squared_residual < _MIN_INFLATION_RESIDUAL * support_size
            ):
                break
        return max(total / max(support_size, 1), 1.0)
