"""Homodyne detection of the in-phase amplitude: loss, noise, offsets and the ADC."""

import math

import numpy as np
from numpy.typing import NDArray

from cimcs_emulator.jit import inlined
from cimcs_emulator.profile import OpticsProfile
from cimcs_emulator.vectors import LANES, Vector, clamp, floor, load, store


def compute_noise_deviation(optics: OpticsProfile, record_variance: float) -> float:
    """Return the standard deviation of the detector noise, as an amplitude of Eq. 18.

    It combines electronic noise with the vacuum that enters through the detector's inefficiency
    and through loss other than the coupler's. `record_variance` is that of the detected vacuum.
    """
    escape_efficiency = optics.escape_efficiency if optics.out_coupler else 1
    vacuum_variance = record_variance * (1 / escape_efficiency - optics.detector_efficiency)
    return math.sqrt(optics.detector_noise**2 + vacuum_variance)


@inlined
def detect_amplitudes(
    signal: NDArray[np.float32],
    transmission: float,
    deviation: float,
    normals: NDArray[np.float32],
    offsets: NDArray[np.float32],
) -> None:
    """Apply the detector's loss, noise and offsets to `signal`, in place."""
    for i in range(0, signal.size, LANES):
        noise = deviation * load(normals, i)
        store(signal, i, transmission * load(signal, i) + noise + load(offsets, i))


@inlined
def digitise_signal(signal: Vector, words_per_amplitude: float, adc_max: int) -> Vector:
    """Return `signal` scaled, rounded and clipped to the ADC range, as floats."""
    return clamp(floor(signal * words_per_amplitude + 0.5), -adc_max - 1, adc_max)
