"""Eq. 18: the truncated Wigner equation of each OPO pulse, and the out-coupler that measures it.

A coupler of reflectance R mixes a vacuum field v into both paths: the pulse keeps
c′ = √(1 − R) c + √R v, and the detector, scaled to unit gain, sees c′ − v / √R. The coupler is the
round trip's linear loss, so v is part of Eq. 18's noise and no extra sample is drawn. R is 0.19 for
a trip of 0.1 lifetimes, and the record's variance is (1 − R) / R times the cavity's.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from cimcs_emulator.jit import inlined
from cimcs_emulator.profile import OpticsProfile
from cimcs_emulator.vectors import LANES, Vector, load, sqrt, store

_MAX_EULER_STEP_LIFETIMES = 0.1  # The step of Aonishi et al.'s code
# The probability that noise raises c² + s² by n / A_s² falls as e^−n.
_MAX_NOISE_PHOTONS = 30


class Steps(NamedTuple):
    """The integration steps of one round trip."""

    step_count: int
    lifetimes: float
    implicit: bool


class QuantumNoise(NamedTuple):
    """The noise's coefficients, as amplitudes of Eq. 18."""

    step_deviation: float  # √(dt) / A_s
    vacuum_decay: float  # of an unpumped amplitude over one step
    vacuum_gain: float  # A step's share of v / √R, per unit of its normal sample
    record_variance: float  # of the detected vacuum, with no loss outside the coupler


def plan_steps(optics: OpticsProfile, max_pump: float, max_drive: float) -> Steps:
    """Divide a round trip into integration steps.

    The steps are stable up to `max_pump` and `max_drive`, both in the units of Eq. 18. Implicit
    steps have approximate transients: in a step of 1, an unpumped pulse keeps 0.33 of its amplitude
    where Eq. 18 keeps 0.37, and near threshold a sudden drive of 0.3 gives an error of up to 0.03.
    """
    trip_lifetimes = optics.round_trip_lifetimes
    q_from_pump = max(max_pump - 1, 0)
    q_from_drive = max_drive ** (2 / 3)
    implicit = min(trip_lifetimes, optics.step_lifetimes) > _MAX_EULER_STEP_LIFETIMES
    if implicit:
        max_stable_step = 1 / max(q_from_pump, q_from_drive)
    else:
        # In a steady state c² ≤ q_from_pump + q_from_drive, which bounds the decay rates of c and
        # s. Euler's method is stable while step × rate < 2.
        q_from_noise = optics.quantum_noise * _MAX_NOISE_PHOTONS / optics.saturation_photons
        max_decay_rate = 1 + max_pump + 2 * q_from_pump + 3 * q_from_drive + q_from_noise
        max_stable_step = 1.5 / max_decay_rate
    count = math.ceil(trip_lifetimes / min(optics.step_lifetimes, max_stable_step) - 1e-9)
    return Steps(count, trip_lifetimes / count, implicit)


def compute_quantum_noise(optics: OpticsProfile, steps: Steps) -> QuantumNoise:
    """Return the coefficients for `steps`. The integrator's own decay keeps the record white."""
    photon_variance = optics.quantum_noise / optics.saturation_photons
    step_deviation = math.sqrt(steps.lifetimes * photon_variance)
    if not optics.out_coupler:
        return QuantumNoise(step_deviation, 0.0, 0.0, photon_variance / 4)
    divisor = 1 + steps.lifetimes / 2 if steps.implicit else 1
    decay = 1 - steps.lifetimes / divisor
    loss_deviation = step_deviation * math.sqrt(0.5) / divisor
    reflectance = 1 - decay ** (2 * steps.step_count)
    cavity_variance = loss_deviation**2 / (1 - decay**2)
    return QuantumNoise(
        step_deviation,
        decay,
        loss_deviation / reflectance,
        cavity_variance * (1 - reflectance) / reflectance,
    )


@inlined
def advance_quadrature(
    amplitude: Vector, power: Vector, gain: f32, force: Vector, noise: Vector | None, steps: Steps
) -> Vector:
    """Return c or s of Eq. 18 one step later. `power` is c² + s², and `gain` is ±p − 1.

    The method is Euler-Maruyama or, if implicit, the trapezoidal rule linearised about each
    pulse. The latter is stable, with the exact steady-state mean and variance, at any step length.
    """
    dt = f32(steps.lifetimes)
    change = ((gain - power) * amplitude + force) * dt
    if noise is not None:
        change += noise
    if steps.implicit:
        change /= (f32(1) - f32(0.5) * dt * gain) + dt * (0.5 * power + amplitude * amplitude)
    return amplitude + change


@inlined
def advance_pulses(
    amplitudes: NDArray[np.float32],
    field: NDArray[np.float32],
    phase: complex,
    normals: NDArray[np.float32],
    pump: float,
    steps: Steps,
    noise: QuantumNoise,
    step_index: int,
    record: NDArray[np.float32],
) -> None:
    """Advance `amplitudes`, rows c and s, by one step under the injection `phase` × `field`.

    `record` accumulates v / √R, and after a round trip's last step holds the detected c − v / √R.
    """
    length = amplitudes.shape[1]
    loss_deviation = noise.step_deviation * math.sqrt(0.5)
    for i in range(0, length, LANES):
        c, s = load(amplitudes, i), load(amplitudes, length + i)
        first, second = load(normals, i), load(normals, length + i)
        power = c * c + s * s
        # A rotation of two normals: each noise has Eq. 18's variance, and they are independent.
        two_photon_deviation = noise.step_deviation * sqrt(power)
        noise_c = loss_deviation * first + two_photon_deviation * second
        noise_s = loss_deviation * second - two_photon_deviation * first
        force = load(field, i)
        c = advance_quadrature(c, power, f32(pump - 1), force * phase.real, noise_c, steps)
        s = advance_quadrature(s, power, f32(-pump - 1), force * phase.imag, noise_s, steps)
        store(amplitudes, i, c)
        store(amplitudes, length + i, s)
        vacuum = noise.vacuum_gain * first
        if step_index:
            vacuum += noise.vacuum_decay * load(record, i)
        store(record, i, c - vacuum if step_index == steps.step_count - 1 else vacuum)
