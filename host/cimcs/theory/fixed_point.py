"""Solve τ² = β² + MSE/α together with the equation for V, at many points at once."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs.theory.channel import Averages, Channel
from cimcs.theory.sources import Array

Branch = Literal["low", "high"]

_MIN_VARIANCE = 1e-60
_MAX_RELATIVE_VARIANCE = 1e8  # τ² / (1 + β²) above this counts as divergence
_HIGH_START_MSE = 10.0
_TOLERANCE = 1e-8
_FINITE_DIFFERENCE_STEP = 1e-6
# Limit on a step that is longer than the fixed-point update, in log τ² near 0.
_MAX_STEP_SIZE = 0.5
_MAX_NEWTON_STEPS = 60
_SCAN_POINTS = 200


class ParameterPoints(NamedTuple):
    """The model's parameters, as vectors of equal length."""

    alpha: Array
    sparseness: Array
    eta: Array
    beta: Array

    def select_points(self, indices: NDArray[np.intp]) -> "ParameterPoints":
        return ParameterPoints(*(parameter[indices] for parameter in self))

    def compute_log_variance(self, mse: Array) -> Array:
        """Return log τ² = log(β² + MSE/α)."""
        logarithm: Array = np.log(self.beta**2 + mse / self.alpha + _MIN_VARIANCE)
        return logarithm

    def compute_max_log_variance(self) -> Array:
        return np.log(_MAX_RELATIVE_VARIANCE * (1 + self.beta**2))


def solve_fixed_point(channel: Channel, branch: Branch, points: ParameterPoints) -> Array:
    """Return the rows MSE, τ and V of the fixed point on `branch`, shape (3, point count).

    The values are infinite where the iteration diverges.
    """
    is_high = branch == "high" and channel.model != "lasso"  # LASSO is convex: one solution.
    start = points.compute_log_variance(np.where(is_high, _HIGH_START_MSE, 1e-12 * points.eta**2))
    solution = _solve_by_newton(channel, points, start)
    is_unsolved = np.isinf(solution[0]) & (channel.model == "lasso") | np.isnan(solution[0])
    if is_unsolved.any():
        indices = np.flatnonzero(is_unsolved)
        solution[:, indices] = _solve_by_bracketing(
            channel, points.select_points(indices), start[indices]
        )
    return solution


def _solve_by_newton(channel: Channel, points: ParameterPoints, start: Array) -> Array:
    """Iterate on (log τ², log(1 + V)). The result is NaN where that does not converge.

    Fixed-point iteration is slow near a transition, and for LASSO at small η. Where the map is a
    contraction, Newton steps replace it, limited in size so as to stay in the basin of attraction.
    """

    def compute_update(state: Array) -> tuple[Array, Array]:
        reaction = np.expm1(state[1])
        averages = channel.compute_averages(np.exp(state[0] / 2), reaction, points.eta)
        response = averages.compute_mean_response(points.sparseness) / points.alpha
        mse = averages.compute_mse(points.sparseness)
        reaction = channel.compute_next_reaction(reaction, response)
        return np.stack([points.compute_log_variance(mse), np.log1p(reaction)]) - state, mse

    solution = np.full((3, start.size), np.nan)
    indices = np.arange(start.size)
    state = np.stack([start, np.log1p(points.sparseness / points.alpha)])
    for _ in range(_MAX_NEWTON_STEPS):
        update, mse = compute_update(state)
        (a, c), (b, d) = (
            (update - compute_update(state + offset[:, None])[0]) / _FINITE_DIFFERENCE_STEP
            for offset in _FINITE_DIFFERENCE_STEP * np.eye(2)
        )
        determinant = a * d - b * c
        is_contracting = (determinant > 0) & (a + d > 0)
        newton = np.stack([d * update[0] - b * update[1], a * update[1] - c * update[0]])
        step = np.where(is_contracting, newton / np.where(is_contracting, determinant, 1), update)
        step_size = np.abs(step).max(axis=0)
        update_size = np.abs(update).max(axis=0)
        has_converged = step_size <= _TOLERANCE
        has_diverged = state[0] > points.compute_max_log_variance()
        current = np.stack([mse, np.exp(state[0] / 2), np.expm1(state[1])])
        solution[:, indices[has_converged]] = current[:, has_converged]
        solution[:, indices[has_diverged]] = np.inf
        max_step_size = np.maximum(update_size, _MAX_STEP_SIZE * (1 + np.maximum(state[0], 0)))
        step *= np.minimum(1, max_step_size / np.maximum(step_size, _TOLERANCE))
        # Once V has converged, a diverging τ takes steps of the maximum size.
        is_diverging = ~is_contracting & (np.abs(update[1]) < update[0])
        step[0, is_diverging] = max_step_size[is_diverging]
        remaining = np.flatnonzero(~(has_converged | has_diverged))
        if remaining.size == 0:
            break
        state = np.maximum(state + step, [[np.log(_MIN_VARIANCE)], [0]])[:, remaining]
        indices = indices[remaining]
        points = points.select_points(remaining)
    return solution


def _solve_by_bracketing(channel: Channel, points: ParameterPoints, start: Array) -> Array:
    """Slow fallback: solve for V on a grid of τ, and find the root that attracts `start`."""
    from scipy.optimize.elementwise import find_root

    def solve_reaction(log_variance: Array, points: ParameterPoints) -> tuple[Array, Averages]:
        tau = np.exp(log_variance / 2)
        return channel.solve_reaction(
            tau, points.alpha, points.eta, lambda _, __, a: a, points.sparseness
        )

    def compute_growth(log_variance: Array, *parameters: Array) -> Array:
        points = ParameterPoints(*parameters)
        _, averages = solve_reaction(log_variance, points)
        return points.compute_log_variance(averages.compute_mse(points.sparseness)) - log_variance

    # For τ below η/100 no zero entry is active, and there is at most one root.
    scan_start = points.compute_log_variance(1e-4 * points.alpha * points.eta**2)
    scan = np.linspace(scan_start, points.compute_max_log_variance(), _SCAN_POINTS)
    scan = np.vstack([points.compute_log_variance(0 * scan_start) - 1, scan])
    is_growing = compute_growth(scan, *points) > 0
    has_stable_root = is_growing[:-1] & ~is_growing[1:]
    columns = np.arange(start.size)
    cells = np.arange(_SCAN_POINTS)[:, None]
    start_cell = (scan < start).sum(axis=0) - 1
    has_stable_root &= np.where(
        is_growing[start_cell, columns], cells >= start_cell, cells < start_cell
    )
    nearest = np.where(has_stable_root, np.abs(cells - start_cell), _SCAN_POINTS).argmin(axis=0)

    solution = np.full((3, start.size), np.inf)
    solvable = np.flatnonzero(has_stable_root.any(axis=0))
    bracket = scan[nearest[solvable], solvable], scan[nearest[solvable] + 1, solvable]
    points = points.select_points(solvable)
    if solvable.size:
        log_variance = find_root(
            compute_growth, bracket, args=points, tolerances={"xatol": _TOLERANCE}
        ).x
        reaction, averages = solve_reaction(log_variance, points)
        mse = averages.compute_mse(points.sparseness)
        solution[:, solvable] = mse, np.exp(log_variance / 2), reaction
    return solution
