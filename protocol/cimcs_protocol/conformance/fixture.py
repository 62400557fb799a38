"""Shared by the checks: small problems sized for the machine, and retries for noisy optics."""

import itertools
import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from cimcs_protocol.errors import LockLostError
from cimcs_protocol.interfaces import Machine, read_calibration
from cimcs_protocol.messages import Anneal, AnnealResult, Load, Probe, ProbeResult
from cimcs_protocol.words import get_coupling_dtype, get_max_signed_value

Result = TypeVar("Result")

_MAX_PULSE_COUNT = 48
_DRIVE = 0.5  # In the units of Eq. 18
_SETTLING_LIFETIMES = 10
_LOCK_TIMEOUT_S = 60.0
# Some runs of a real machine are invalid: labs report that as few as a quarter are usable.
_MIN_SUCCESS_COUNT = 4
_MAX_ATTEMPT_COUNT = 24


class NonconformingError(Exception):
    """The machine failed a check. The message says how."""


class CheckSkippedError(Exception):
    """The check cannot run on this machine. The message says why."""


def assert_conforms(condition: object, failure_message: str) -> None:
    """Raise `NonconformingError(failure_message)` unless `condition` is true."""
    if not condition:
        raise NonconformingError(failure_message)


class ConformanceFixture:
    """Builds and runs requests with the pump off, so that each pulse has the sign of its drive."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.description = machine.describe()
        self.spec = spec = self.description.controller
        self.pulse_count = min(spec.pulses, _MAX_PULSE_COUNT)
        self.drive = min(_DRIVE, 0.6 * spec.drive_limit * spec.drive_full_scale)
        # A coupling and a value whose product cannot overflow the sums, even if every pulse flips.
        max_product = get_max_signed_value(spec.sum_bits) // (4 * self.pulse_count)
        max_safe_value = max_product >> (spec.coupling_bits - 1)
        self.coupling = get_max_signed_value(spec.coupling_bits)
        self.value = max(1, min(get_max_signed_value(spec.value_bits), max_safe_value))
        self.product = self.coupling * self.value
        self.half_product = max(1, self.product // 2)
        lifetime_trips = math.ceil(1 / self.description.round_trip_lifetimes)
        delay_trips = self.description.loop_delay_trips
        self.hold_off_trips = delay_trips + 2 * lifetime_trips
        flipping_trips = math.ceil(self.pulse_count / spec.flips_per_trip)
        self.trip_count = 2 * delay_trips + flipping_trips + _SETTLING_LIFETIMES * lifetime_trips
        calibration = read_calibration(machine)
        self._adc_offsets = None if calibration is None else calibration.adc_offset_words
        self._seeds = itertools.count(1)

    def load_entries(
        self, pulse_count: int, entries: dict[tuple[int, int], int], couplings_id: int | None = None
    ) -> int:
        """Load the columns that contain `entries`, a map from (row, column) to coupling word."""
        columns = sorted({column for _, column in entries})
        words = np.zeros((len(columns), pulse_count), get_coupling_dtype(self.spec.coupling_bits))
        for (row, column), word in entries.items():
            words[columns.index(column), row] = word
        return self.machine.load(
            Load(
                pulses=pulse_count,
                columns=np.array(columns, np.int32),
                words=words,
                couplings_id=couplings_id,
            )
        )

    def build_request(self, couplings_id: int, fields: NDArray[np.int64], **changes: Any) -> Anneal:
        """Build an anneal in which a field of `half_product` gives a drive of `self.drive`."""
        default_request = Anneal(
            couplings_id=couplings_id,
            values=np.zeros(fields.size, np.int32),
            reference=np.zeros(fields.size, np.bool_),
            fields=fields,
            threshold=0,
            gain=self.drive / self.half_product,
            signed=False,
            pump=np.zeros(1),
            round_trips=self.trip_count,
            hold_off_trips=self.hold_off_trips,
        )
        return replace(default_request, **changes)

    def build_uncoupled_request(self, **changes: Any) -> Anneal:
        """Load an empty matrix, and build an anneal whose fields have the signs of `pattern`."""
        fields = np.where(self.pattern, self.half_product, -self.half_product).astype(np.int64)
        return replace(
            self.build_request(self.load_entries(self.pulse_count, {}), fields), **changes
        )

    @property
    def pattern(self) -> NDArray[np.bool_]:
        """The Thue-Morse sequence, which is balanced and differs from every shift of itself."""
        return np.array([i.bit_count() % 2 == 0 for i in range(self.pulse_count)])

    def anneal(self, request: Anneal) -> AnnealResult:
        """Run `request` with a new seed, retrying on lock loss."""
        return retry_on_lock_loss(
            lambda: self.machine.anneal(replace(request, seed=next(self._seeds)))
        )

    def probe(self, request: Probe) -> ProbeResult:
        """Run `request` with a new seed, retrying on lock loss."""
        return retry_on_lock_loss(
            lambda: self.machine.probe(replace(request, seed=next(self._seeds)))
        )

    def remove_adc_offsets(self, result: AnnealResult) -> NDArray[np.int64]:
        """Return the first run's ADC words, less the calibrated offsets if they are known."""
        words: NDArray[np.int64] = result.adc_words[0].astype(np.int64)
        return words if self._adc_offsets is None else words - self._adc_offsets[: words.size]

    def assert_signs(
        self, request: Anneal, expected: NDArray[np.bool_], failure_message: str
    ) -> None:
        """Require that enough runs of `request` end with the `expected` signs, shape (pulses,)."""
        require_min_successes(
            lambda: np.array_equal(self.anneal(request).signs[0], expected), failure_message
        )

    def assert_amplifies(
        self, weak: Anneal, strong: Anneal, failure_message: str, pulses: slice = slice(None)
    ) -> None:
        """Require that enough runs of `strong` end with over 1.25 times the amplitude of `weak`.

        The amplitude is the mean magnitude over `pulses`.
        """

        def measure_mean_amplitude(request: Anneal) -> float:
            return float(np.abs(self.remove_adc_offsets(self.anneal(request))[pulses]).mean())

        require_min_successes(
            lambda: measure_mean_amplitude(strong) > 1.25 * measure_mean_amplitude(weak),
            failure_message,
        )


def require_min_successes(attempt: Callable[[], object], failure_message: str) -> None:
    """Require `_MIN_SUCCESS_COUNT` true results of `attempt` in `_MAX_ATTEMPT_COUNT` calls."""
    success_count = 0
    for _ in range(_MAX_ATTEMPT_COUNT):
        if (success_count := success_count + bool(attempt())) == _MIN_SUCCESS_COUNT:
            return
    raise NonconformingError(
        f"{failure_message} ({success_count} of {_MAX_ATTEMPT_COUNT} runs succeeded)"
    )


def retry_on_lock_loss(run: Callable[[], Result]) -> Result:
    """Call `run`, retrying on `LockLostError` for up to `_LOCK_TIMEOUT_S`."""
    deadline = time.monotonic() + _LOCK_TIMEOUT_S
    while True:
        try:
            return run()
        except LockLostError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)
