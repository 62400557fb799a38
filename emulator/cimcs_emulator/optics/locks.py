"""The cavity and phase locks. They are lost at random, or when the reserved slots go dark."""

import sys
import time

import numpy as np

from cimcs_emulator.profile import Profile


class Locks:
    """The run's seed determines the trip at which a lock is lost. Relocking takes real time."""

    def __init__(self, profile: Profile) -> None:
        self._optics = profile.optics
        self._needs_reserved_light = profile.controller.reserved_slots > 0
        self.loss_trip = sys.maxsize
        self.is_run_invalid = False
        self._relock_time_s: float | None = 0.0  # None: lost, and not yet polled

    @property
    def is_locked(self) -> bool:
        # Relocking starts at the first poll, so that a slow controller cannot miss a loss.
        if self._relock_time_s is None:
            self._relock_time_s = time.monotonic() + self._optics.relock_s
            return False
        return time.monotonic() >= self._relock_time_s

    def begin_run(self, seed: int, reserved_pump: float) -> None:
        """Set `loss_trip` for a new run. `reserved_pump` is p of Eq. 18 in the reserved slots."""
        self.is_run_invalid = not self.is_locked
        self.loss_trip = sys.maxsize
        if self.is_run_invalid:
            self.loss_trip = 0
        elif self._needs_reserved_light and reserved_pump <= 1:
            self.loss_trip = 1
        elif lifetime_trips := self._optics.lock_lifetime_trips:
            self.loss_trip = int(np.random.default_rng([seed, 1]).geometric(1 / lifetime_trips))

    def advance_to(self, trip_count: int) -> None:
        """Lose the lock if `trip_count`, the run's completed round trips, reaches `loss_trip`."""
        if trip_count >= self.loss_trip and not self.is_run_invalid:
            self.is_run_invalid = True
            self._relock_time_s = None
