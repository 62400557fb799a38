"""Selection of the support size from the data: the cost of a fit, and the threshold it implies."""

import math
from dataclasses import dataclass
from functools import cached_property

from cimcs.linalg.arrays import Vector
from cimcs.problems.system import NormalisedSystem

# The smallest entry that a float64 fit resolves, as a fraction of ‖y‖.
_RELATIVE_RESOLUTION = 4e-15
# An exact fit has at most this RSS, as a fraction of ‖y‖²: the precision of float32.
_MAX_EXACT_RELATIVE_RSS = 1e-13
_MIN_TALL_ASPECT_RATIO = 1.5  # M / N


@dataclass(frozen=True)
class DescriptionLengthCriterion:
    """The length, in nats, of y described as k of N entries, their values, and Gaussian noise.

    Both variances are fitted, as in Hansen and Yu's gMDL, so there is no tuning parameter. Norms,
    deviations and thresholds have the units of y.
    """

    entry_count: int  # N
    measurement_count: int  # M
    component_count: int  # real numbers per entry and per measurement: 1, or 2 if complex
    energy: float  # ‖y‖²
    stated_noise: float | None = None  # the user's standard deviation of one measurement

    @cached_property
    def is_tall(self) -> bool:
        """Whether least squares on all columns is well posed, which rules out a chance fit."""
        return (
            self.measurement_count >= _MIN_TALL_ASPECT_RATIO * self.entry_count
            or self.measurement_count >= self.entry_count == 1
        )

    @property
    def max_exact_residual_norm(self) -> float:
        """The largest residual norm that is only rounding error."""
        return math.sqrt(_MAX_EXACT_RELATIVE_RSS * self.energy)

    @cached_property
    def noise_cost(self) -> float:
        """The description length of y as noise alone, in nats."""
        return self.compute_cost(math.sqrt(self.energy), 0)

    @cached_property
    def _min_noise(self) -> float:
        rounding_noise = _RELATIVE_RESOLUTION * math.sqrt(self.energy / self.measurement_count) / 4
        return max(self.stated_noise or 0.0, rounding_noise)

    def estimate_noise(self, residual_norm: float, support_size: int) -> float:
        """Return the standard deviation of one measurement, if the residual is only noise."""
        return residual_norm / math.sqrt(max(self.measurement_count - support_size, 1))

    def compute_cost(self, residual_norm: float, support_size: int) -> float:
        """Return the description length in nats. Lower is better."""
        if support_size >= self.measurement_count:
            # Such a support fits any y. It just beats x = 0 if it is the only solution.
            is_unique = self.measurement_count in (1, self.entry_count)
            return self.noise_cost - 1e-3 if is_unique else math.inf
        noise_variance, signal_variance = self._estimate_variances(residual_norm, support_size)
        value_cost = (self.measurement_count - support_size) * math.log(noise_variance)
        value_cost += support_size * (math.log(signal_variance) + 1)
        index_cost = 0.0
        if support_size:
            index_cost = support_size * (1 + math.log(self.entry_count / support_size))
        residual_cost = residual_norm**2 / noise_variance
        return 0.5 * self.component_count * (value_cost + residual_cost) + index_cost

    def compute_threshold(
        self, residual_norm: float, support_size: int, min_magnitude: float = math.inf
    ) -> float:
        """Return η = √(2λ) for the λ at which one more entry leaves the cost unchanged.

        `min_magnitude` is that of the smallest active entry. If the values span decades, it shows
        that more of them are likely to lie near zero, and lowers the threshold.
        """
        noise_variance, signal_variance = self._estimate_variances(residual_norm, support_size)
        variance_limit = max((max(support_size, 4) * min_magnitude) ** 2, noise_variance)
        signal_variance = min(signal_variance, variance_limit)
        index_cost = 2 / self.component_count * math.log(self.entry_count / max(support_size, 1))
        entry_cost = math.log(signal_variance / noise_variance) + index_cost
        resolution = _RELATIVE_RESOLUTION * math.sqrt(self.energy)
        return max(math.sqrt(noise_variance * max(entry_cost, 1.0)), resolution)

    def _estimate_variances(self, residual_norm: float, support_size: int) -> tuple[float, float]:
        """Return the variance of the noise, and that of an active entry plus noise."""
        noise_variance = max(self.estimate_noise(residual_norm, support_size), self._min_noise) ** 2
        signal_variance = (self.energy - residual_norm**2) / (support_size or 1)
        return noise_variance, max(signal_variance, noise_variance)


def create_criterion(
    system: NormalisedSystem, y: Vector, noise: float | None
) -> DescriptionLengthCriterion:
    """Return the criterion for the real, centred `y` and the user's `noise` option."""
    return DescriptionLengthCriterion(
        entry_count=system.size,
        measurement_count=system.measurement_count,
        component_count=system.embedding.component_count,
        energy=float(y @ y),
        stated_noise=None if noise is None else noise / system.noise_scale,
    )
