"""Per-slot errors, drawn from the profile's seed, and their drift."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cimcs_emulator.profile import Profile

GAIN, OFFSET, GAIN_PHASE, OFFSET_PHASE, DETECTOR_OFFSET = range(5)


class SlotErrors:
    """A slot's errors depend on the seed and its index in the ring, not on the capacity."""

    def __init__(self, profile: Profile) -> None:
        self._spec = profile.controller
        self._optics = optics = profile.optics
        self._spreads = optics.gain_spread, optics.offset_spread
        self._drifts = optics.gain_drift, optics.offset_drift
        self.has_injection_errors = any(self._spreads + self._drifts)

    def compute_gains_and_offsets(self, run_index: int, pulse_count: int) -> NDArray[np.float64]:
        """Return the injection gains and offsets, of shape (2, pulse_count), with their drift."""
        samples = self._uniform_samples[:, :pulse_count]
        errors: NDArray[np.float64] = np.array(self._spreads)[:, None] * samples[GAIN : OFFSET + 1]
        if any(self._drifts):
            angle = 2 * math.pi * (run_index / self._optics.drift_period_runs % 1)
            phases = angle + math.pi * samples[GAIN_PHASE : OFFSET_PHASE + 1]
            errors += np.array(self._drifts)[:, None] * np.cos(phases.astype(np.float32))
        errors[0] += 1
        return errors

    @cached_property
    def detector_offsets(self) -> NDArray[np.float32]:
        spread = self._optics.detector_offset_spread
        return np.array(spread * self._uniform_samples[DETECTOR_OFFSET], np.float32)

    @cached_property
    def _uniform_samples(self) -> NDArray[np.float64]:
        """Samples on [-1, 1) of shape (5, pulses), with one row for each quantity."""
        rng = np.random.Generator(
            np.random.PCG64(self._optics.seed).advance(5 * self._spec.first_slot)
        )
        return np.ascontiguousarray(rng.uniform(-1, 1, (self._spec.pulses, 5)).T)
