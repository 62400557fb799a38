"""Monitor pulses: uncoupled pulses, driven up or down, whose signs are known in advance.

Their values are zero, so they consume no flips and change none of the problem's fields. Under
every feedback law, such pulses get plain Eq. 5.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.messages import Anneal, Description
from cimcs_protocol.words import find_min_max, get_max_signed_value

# Up (0) and down (1). No shift of the pattern matches it, so a misaligned drive is detected.
_PATTERN = (0, 0, 1, 0, 1, 0, 1, 1)
MONITOR_PULSE_COUNT = len(_PATTERN)
# In the units of Eq. 18. On the noisiest shipped profile, the target gives 4σ of the detector's
# record and the minimum 2σ: a misread monitor costs one run, but an unchecked run may be wrong.
_TARGET_DRIVE = 0.5
_MIN_DECISIVE_AMPLITUDE = 0.2


class MonitorPlan(NamedTuple):
    """The monitor pulses of one request: field words and expected signs, of shape (monitors,)."""

    fields: NDArray[np.int64]
    expected: NDArray[np.bool_]
    is_decisive: bool  # False if the request allows too little drive to determine the signs

    def find_failed_runs(self, signs: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return a mask of the rows of `signs`, shape (runs, monitors), that have a wrong sign."""
        mismatches = signs != self.expected
        if not (self.is_decisive and np.count_nonzero(mismatches)):
            return np.zeros(len(signs), np.bool_)
        failed: NDArray[np.bool_] = mismatches.any(axis=1)
        return failed

    def diagnose_failure(self, signs: NDArray[np.bool_]) -> str:
        """Return the most likely cause of the failed runs in `signs`, shape (runs, monitors)."""
        expected = self.expected
        if (signs != expected).mean() > 0.9:
            return "the monitor pulses come out inverted, so the injection has the wrong polarity"
        if not 0.1 < signs.mean() < 0.9 and expected.any() and not expected.all():
            return "the monitor pulses all read alike, so a drive or detector offset dominates"
        return "the monitor pulses do not follow their drive, so it is late, weak or blocked"


def plan_monitors(request: Anneal, description: Description, count: int) -> MonitorPlan:
    """Return `count` monitor pulses, decisively driven at the request's gain, threshold and F."""
    spec = description.controller
    max_field_change = int(np.abs(request.values, dtype=np.int64).sum()) << (spec.coupling_bits - 1)
    max_field = max(get_max_signed_value(spec.sum_bits) - max_field_change, 0)
    min_field = 0 if request.signed else -max_field
    # Below the clamp even in a slot with a large calibrated gain, so no saturation is counted.
    target_drive = min(
        _TARGET_DRIVE, 0.6 * spec.drive_full_scale, spec.drive_limit * spec.drive_full_scale
    )
    excess = target_drive / request.gain if request.gain else 0.0
    threshold = min(max(request.threshold, -(2**62)), 2**62)  # The machine rejects larger values.
    fields = [
        int(min(max(threshold + offset, min_field), max_field)) for offset in (excess, -excess)
    ]
    drives = [request.gain * (field - threshold) for field in fields]
    amplitude_per_drive = _estimate_amplitude_per_drive(request, description)
    is_decisive = [
        min(abs(drive), target_drive) * amplitude_per_drive >= _MIN_DECISIVE_AMPLITUDE
        for drive in drives
    ]
    # If only one direction is decisive, as at the paper's small K η, all pulses use that direction.
    directions = (
        _PATTERN[:count] if is_decisive[0] == is_decisive[1] else [is_decisive.index(True)] * count
    )
    return MonitorPlan(
        np.array([fields[direction] for direction in directions], np.int64),
        np.array([drives[direction] > 0 for direction in directions], np.bool_),
        any(is_decisive),
    )


def _estimate_amplitude_per_drive(request: Anneal, description: Description) -> float:
    """Return a lower bound on the amplitude per unit drive in Eq. 18.

    It is divided by the growth of the vacuum noise before the first drive arrives.
    """
    undriven_trips = description.loop_delay_trips - 1
    undriven_lifetimes = undriven_trips * description.round_trip_lifetimes
    driven_lifetimes = (
        max(request.round_trips - undriven_trips, 0) * description.round_trip_lifetimes
    )
    pump = request.pump.ravel()
    early_pump = pump[: -(-undriven_trips * pump.size // request.round_trips)]
    log_noise_growth = (_find_max_pump(early_pump, 1.0) - 1) * undriven_lifetimes
    return (
        -math.expm1(-driven_lifetimes)
        * math.exp(-log_noise_growth)
        / (_find_max_pump(pump, 2.0) - 1)
    )


def _find_max_pump(pump: NDArray[np.float64], lower_bound: float) -> float:
    return float(max(find_min_max(pump)[1], lower_bound)) if pump.size else lower_bound
