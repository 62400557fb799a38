"""Open-loop measurements that respect a machine's limits and retry after a lock loss."""

import math
import threading

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cimcs.supervision.locks import LOCK_TIMEOUT_S, MAX_CONSECUTIVE_FAILURES, wait_for_lock
from cimcs_protocol.errors import LockLostError, MachineError
from cimcs_protocol.interfaces import Machine
from cimcs_protocol.limits import get_max_drive_word, get_max_pump_word
from cimcs_protocol.messages import Probe, ProbeResult


class Prober:
    """Runs probes on one machine, and counts the probes and the lock losses."""

    def __init__(self, machine: Machine, seed: int) -> None:
        description = machine.describe()
        self._machine = machine
        self._lifetimes_per_trip = description.round_trip_lifetimes
        self.spec = spec = description.controller
        self.max_drive_word = get_max_drive_word(spec)
        self.max_pump_word = get_max_pump_word(spec)
        self.rng = np.random.default_rng(seed)
        self.probe_count = 0
        self.lock_loss_count = 0

    def count_round_trips(self, lifetimes: float) -> int:
        """Return the number of round trips that span `lifetimes` photon lifetimes, rounded up."""
        return math.ceil(lifetimes / self._lifetimes_per_trip)

    def encode_drive_words(
        self, magnitudes: NDArray[np.int16] | int, is_negative: NDArray[np.bool_]
    ) -> NDArray[np.int16]:
        """Return signed drive words, shaped as `is_negative`, in the modulator's encoding."""
        words = np.asarray(magnitudes, np.int16)
        return np.where(
            is_negative, -words if self.spec.modulator == "push_pull" else ~words, words
        )

    def run_probe(self, request: Probe) -> ProbeResult:
        """Run `request` with a new random seed, and repeat it if a lock is lost."""
        for _ in range(MAX_CONSECUTIVE_FAILURES):
            self.probe_count += 1
            try:
                return self._machine.probe(replace(request, seed=int(self.rng.integers(1 << 63))))
            except LockLostError:
                self.lock_loss_count += 1
                wait_for_lock(self._machine, LOCK_TIMEOUT_S, threading.Event())
        raise MachineError(
            f"a lock dropped during each of {MAX_CONSECUTIVE_FAILURES} consecutive probes: "
            "check the locks, and that the reserved slots are pumped above threshold"
        )
