"""Default settings of an Ising anneal, from the problem's structure and the machine's response.

The constants were fitted on generated instances, most by evolution strategies. `docs/ising.md`
gives their results on other instances.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cimcs.ising.machine_response import MachineResponse
from cimcs.ising.model import IsingModel
from cimcs.ising.quantisation import find_exact_step
from cimcs.ising.structure import Structure
from cimcs_protocol.messages import MAX_ROUND_TRIPS, Description
from cimcs_protocol.spec import MAX_SERVED_PULSES, FeedbackLaw


class LawSettings(NamedTuple):
    """Amplitudes are those in the cavity. A tuple holds points spread evenly over the run."""

    gains: tuple[float, ...]  # K times the field scale
    pumps: tuple[float, ...]
    targets: tuple[float, ...] = (1.0,)  # √a
    self_gain: float = 0.0  # g
    momentum: float = 0.0  # m times the round trip in lifetimes
    error_rate: float = 0.0  # β per lifetime
    run_error_rate: float = 0.0  # β times the round trips of a run
    integrator_limit: float = 0.0
    amplitude_limit: float = 1.0
    flip_fraction: float = 1.0  # of the spins, in one round trip
    time_exponent: float = 1.0  # The schedules advance as this power of the time.


class _Features(NamedTuple):
    """Measures of a problem that are 0 for a 100-spin glass, limited to the fitted ranges."""

    size: float  # ln of the spin count
    highest: float  # ln of the highest eigenvalue over the RMS field: large with hubs
    lowest: float  # the same for the lowest eigenvalue: small for a matrix of low rank
    sparsity: float  # 1 / √degree
    stiffness: float  # 0 to 1, as penalties make the highest eigenvalue far exceed the lowest
    # The same, but 0 for a single penalty. Many penalties have ties, which only e can break.
    constraints: float


# Each table has the settings for a 100-spin glass, by the loop delay in photon lifetimes.
# Noise is the temperature of the search, so a machine without it needs other settings.
_QUIET_MOMENTUM = {
    0.1: LawSettings((0.47, 0.76), (0.35, 0.32), (0.38, 1.47), -3.0, 0.98, run_error_rate=0.8),
    1.0: LawSettings(
        (0.38, 0.72),
        (0.02, 0.59),
        (0.51, 4.11),
        -0.46,
        1.29,
        run_error_rate=0.64,
        time_exponent=0.58,
    ),
}
_NOISY_MOMENTUM = {
    0.1: LawSettings((0.40, 0.54), (0.0, 1.58), (0.485, 2.15), -3.33, 0.515, run_error_rate=1.1),
    0.3: LawSettings(
        (0.18, 0.18, 0.31), (0.61, 1.07, 1.0), (0.33, 0.53, 1.29), -1.85, 0.61, run_error_rate=1.6
    ),
    1.0: _QUIET_MOMENTUM[1.0],
}
# Unlike the momentum term, the integrator does not amplify noise, but it tolerates no extra delay.
_INTEGRATOR_TRIP_LIFETIMES = (0.07, 0.15)
_NOISY_INTEGRATOR = LawSettings(
    (0.185, 0.47), (0.0, 0.73), (0.6, 1.96), -2.06, run_error_rate=0.95, integrator_limit=0.86
)
_AMPLITUDE = {
    0.1: LawSettings((0.14, 0.94), (0.0, 0.0), amplitude_limit=0.49),
    0.3: LawSettings((0.26, 0.58), (0.0, 0.69), amplitude_limit=0.54),
}
_AMPLITUDE_CONTROL = {
    0.1: LawSettings((0.76, 0.65), (0.0, 0.73), (0.42, 0.67), error_rate=0.5, amplitude_limit=1.09),
    0.3: LawSettings(
        (0.62, 0.56), (0.0, 0.57), (0.38, 0.66), error_rate=0.56, amplitude_limit=1.43
    ),
}
# How the momentum law's settings depend on the problem. A column is a field of `_Features`.
_SLOPES = np.array(
    [
        [-0.19, 0.42, -0.86, -1.24, -0.28, 0.00],  # ln of the first gain
        [0.05, -1.14, -0.80, -0.97, -0.55, 0.00],  # ln of the last gain
        [-0.12, 0.44, -0.93, -2.21, -3.68, 2.10],  # ln of the first target
        [-0.22, -0.67, 0.07, -4.31, -1.38, 0.90],  # ln of the last target
        [0.07, 0.42, 0.12, 0.57, 1.49, 0.00],  # the first pump
        [0.10, 0.43, 0.51, 0.12, 1.66, 0.00],  # the last pump
        [0.35, 1.22, 1.64, 1.26, -1.76, 5.00],  # ln of the error rate
        [-0.03, 0.97, 1.64, 2.57, 0.57, 0.00],  # ln of the time exponent
        [-0.19, -0.23, 1.77, -0.03, 2.89, 0.00],  # the self gain, relative
        [0.00, -0.20, -0.12, -0.31, -0.45, 0.00],  # the momentum, relative
    ]
)
# The slopes hold for round trips of a lifetime. On short ones they were measured to gain nothing.
_SLOPE_TRIP_LIFETIMES = (0.3, 1.0)
_STIFF_EIGENVALUE_RATIOS = (3.6, 5.8)  # Wishart problems stay below these.
# A matrix of rank one, such as a knapsack's constraint, and the dominances that count as one.
_SINGLE_PENALTY_FEATURES = {"highest": 0.75, "lowest": -1.1, "stiffness": 1.0, "constraints": 0.0}
_SINGLE_PENALTY_DOMINANCES = (0.35, 0.6)
_SCHEDULE_POINT_COUNT = 33
_MIN_FLIP_FRACTION = 0.25
_MIN_SELF_GAIN_FACTOR = 0.45
_MAX_QUIET_NOISE = 0.01
# Feedback is late, so spins oscillate along an eigenvector whose eigenvalue is more field scales.
_MAX_STABLE_EIGENVALUE = 3.2
_KEPT_MEAN_EIGENVALUES = (1.5, 3.0)  # in RMS fields, at `_SLOPE_TRIP_LIFETIMES`
_MIN_RUN_LIFETIMES = 100
_MAX_SCALED_SPIN_COUNT = 2000  # The run length stops growing here, so time is linear in the edges.


def build_embedded_profile(model: IsingModel, law: FeedbackLaw | None) -> dict[str, Any]:
    """Return the tables of perfect optics, with words that hold `model` and no flip limit."""
    controller = {
        "flips_per_trip": min(model.fields.size, MAX_SERVED_PULSES),
        "coupling_bits": 8 if find_exact_step(model.weights, 8) else 16,
        "sum_bits": 50,
        "gain_bits": 10,
    }
    optics: dict[str, Any] = {"saturation_photons": 250, "quantum_noise": True}
    if law in (None, "momentum"):  # Its search is chaotic: it needs neither noise nor short trips.
        optics = {"round_trip_lifetimes": 1, "step_lifetimes": 1, "quantum_noise": False}
    return {"controller": controller, "optics": optics}


def compute_uniform_coupling(structure: Structure, description: Description) -> float:
    """Return the part of the mean weight, in model units, that the drive should omit."""
    kept_eigenvalue = structure.rms_field * float(
        np.interp(description.round_trip_lifetimes, _SLOPE_TRIP_LIFETIMES, _KEPT_MEAN_EIGENVALUES)
    )
    return max(structure.mean_eigenvalue - kept_eigenvalue, 0) / structure.spin_count


def compute_field_scale(structure: Structure, mean_eigenvalue: float) -> float:
    """Return the field in whose units a gain is stated. The drive keeps `mean_eigenvalue`."""
    max_eigenvalue = max(structure.max_eigenvalue, mean_eigenvalue)
    return max(structure.rms_field, max_eigenvalue / _MAX_STABLE_EIGENVALUE)


def compute_round_trips(structure: Structure, description: Description) -> int:
    """Return the run length that about minimises the time to solution."""
    size = min(structure.spin_count, _MAX_SCALED_SPIN_COUNT)
    features = _compute_features(structure)
    trips = (60 + 1.6 * size * (size / 100) ** 0.2) * math.exp(-0.7 * min(features.lowest, 0))
    trips += 4000 * features.stiffness**2
    trip_lifetimes = min(description.round_trip_lifetimes, 1)
    trips = max(trips / trip_lifetimes**0.66, _MIN_RUN_LIFETIMES / trip_lifetimes)
    return min(8 * math.ceil(trips / 8), MAX_ROUND_TRIPS)


def compute_settings(
    law: FeedbackLaw, structure: Structure, description: Description, response: MachineResponse
) -> LawSettings:
    """Return the default settings of `law` for this problem on this machine."""
    delay_lifetimes = description.loop_delay_trips * description.round_trip_lifetimes
    if law == "sign":
        # Unpumped pulses follow their fields fastest, so the spins order there. A rising pump then
        # averages the noise over increasing times, which cools them.
        spec = description.controller
        noise = max(response.noise, spec.drive_full_scale / spec.dac_max)
        return LawSettings((1.5 * noise,), (0, 0, 0, 0.37, 0.73, 1.1), flip_fraction=1 / 3)
    if law == "amplitude":
        return _interpolate_settings(_AMPLITUDE, delay_lifetimes)
    if law == "amplitude-control":
        return _interpolate_settings(_AMPLITUDE_CONTROL, delay_lifetimes)
    min_lifetimes, max_lifetimes = _INTEGRATOR_TRIP_LIFETIMES
    if response.noise < _MAX_QUIET_NOISE:
        settings = _interpolate_settings(_QUIET_MOMENTUM, delay_lifetimes)
    elif description.loop_delay_trips == 1 and min_lifetimes <= delay_lifetimes <= max_lifetimes:
        settings = _NOISY_INTEGRATOR
    else:
        settings = _interpolate_settings(_NOISY_MOMENTUM, delay_lifetimes)
    # A negative self gain causes flips. Past the flip limit, the fields lag and no order forms.
    flip_fraction = description.controller.flips_per_trip / structure.spin_count
    flip_factor = min(max(math.sqrt(flip_fraction / _MIN_FLIP_FRACTION), _MIN_SELF_GAIN_FACTOR), 1)
    settings = settings._replace(self_gain=settings.self_gain * flip_factor)
    slope_weight = float(np.interp(description.round_trip_lifetimes, _SLOPE_TRIP_LIFETIMES, (0, 1)))
    return _apply_changes(settings, slope_weight * _SLOPES @ _compute_features(structure))


def resample_schedule(points: Sequence[float], times: ArrayLike) -> NDArray[np.float64]:
    """Interpolate evenly spaced `points` at `times`, which are fractions of the run."""
    return np.asarray(np.interp(np.asarray(times), np.linspace(0, 1, len(points)), points))


def _interpolate_settings(table: dict[float, LawSettings], delay_lifetimes: float) -> LawSettings:
    """Interpolate in the logarithm of the delay, and hold the first and last rows beyond them."""
    log_delays = np.log(list(table))
    weights = [np.interp(math.log(delay_lifetimes), log_delays, row) for row in np.eye(len(table))]

    def interpolate_column(column: tuple[Any, ...]) -> float | tuple[float, ...]:
        if not isinstance(column[0], tuple):
            return float(np.dot(weights, column))
        times = np.linspace(0, 1, max(map(len, column)))
        return tuple(np.dot(weights, [resample_schedule(points, times) for points in column]))

    return LawSettings._make(map(interpolate_column, zip(*table.values(), strict=True)))


def _compute_features(structure: Structure) -> _Features:
    def compute_log_ratio(ratio: float, minimum: float, maximum: float) -> float:
        return math.log(min(max(ratio, minimum), maximum))

    spectrum_edge = 2 * structure.rms_field  # of a random matrix
    highest = structure.max_eigenvalue / spectrum_edge
    lowest = -structure.min_eigenvalue / spectrum_edge
    eigenvalue_ratio = highest / lowest if lowest > 0 else 1
    stiffness = float(np.interp(eigenvalue_ratio, _STIFF_EIGENVALUE_RATIOS, (0, 1)))
    features = _Features(
        size=compute_log_ratio(structure.spin_count / 100, 0.4, 8),
        highest=compute_log_ratio(highest, 0.6, 2.2),
        lowest=compute_log_ratio(lowest, 0.3, 2.0),
        sparsity=min(structure.degree**-0.5, 0.5) - 0.1,
        stiffness=stiffness,
        constraints=stiffness,
    )
    # A few large coefficients hide a single penalty from the other measures.
    weight = np.interp(structure.dominance, _SINGLE_PENALTY_DOMINANCES, (0, 1))
    penalty_features = features._replace(**_SINGLE_PENALTY_FEATURES)
    return _Features._make(np.dot((1 - weight, weight), (features, penalty_features)).tolist())


def _apply_changes(settings: LawSettings, changes: NDArray[np.float64]) -> LawSettings:
    """Change the first and last point of each schedule, and the other points in proportion."""
    gain_changes, target_changes, pump_changes = changes[:6].reshape(3, 2)
    rate_change, exponent_change, self_gain_change, momentum_change = changes[6:].tolist()
    times = np.linspace(0, 1, _SCHEDULE_POINT_COUNT) ** (
        settings.time_exponent * math.exp(exponent_change)
    )

    def resample_points(points: NDArray[np.float64]) -> tuple[float, ...]:
        return tuple(resample_schedule(points.tolist(), times).clip(min=0).tolist())

    def spread_changes(ends: NDArray[np.float64], points: tuple[float, ...]) -> NDArray[np.float64]:
        return np.linspace(ends[0], ends[1], len(points))

    return settings._replace(
        gains=resample_points(
            np.exp(spread_changes(gain_changes, settings.gains)) * settings.gains
        ),
        targets=resample_points(
            np.exp(spread_changes(target_changes, settings.targets)) * settings.targets
        ),
        pumps=resample_points(settings.pumps + spread_changes(pump_changes, settings.pumps)),
        run_error_rate=settings.run_error_rate * math.exp(rate_change),
        self_gain=settings.self_gain * (1 + self_gain_change),
        momentum=settings.momentum * (1 + momentum_change),
    )
