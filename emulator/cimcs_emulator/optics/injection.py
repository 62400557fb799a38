"""The phase of the injection, relative to the pulses."""

import cmath

import numpy as np

from cimcs_emulator.profile import OpticsProfile


def draw_phase(optics: OpticsProfile, seed: int) -> complex:
    """Return one run's phase factor: 1 for a perfect lock and -1 for an inverted one."""
    phase_rad = optics.phase_error_rad
    sign = int(optics.polarity)
    if optics.has_random_phase:
        rng = np.random.default_rng([seed, 0])
        phase_rad += optics.phase_jitter_rad * rng.standard_normal()
        sign *= -1 if rng.random() < optics.inversion_probability else 1
    return cmath.rect(sign, phase_rad)
