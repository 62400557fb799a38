"""First-order filters that run through every slot of the ring: AC coupling and limited bandwidth.

Each keeps an exponential average of its input. A low-pass filter outputs that average, and a
high-pass filter subtracts it. The slots outside a run move it between consecutive round trips.
"""

import math

import numpy as np
from numpy.typing import NDArray

from cimcs_emulator.jit import inlined
from cimcs_emulator.profile import Profile

FILTER_SIZE = 6
AVERAGE, INITIAL_AVERAGE, DECAY, GAP_DECAY, GAP_RISE, IS_HIGH_PASS = range(FILTER_SIZE)


def create_filters(
    profile: Profile,
    ac_coupling_slots: float | None,
    bandwidth: float | None,
    pulse_count: int,
    idle_signal: float = 0.0,
    reserved_signal: float = 0.0,
) -> NDArray[np.float64]:
    """Return one row for each filter that is not None, in its steady state between runs.

    `bandwidth` is in units of the slot rate. Outside a run every slot carries `idle_signal`, to
    which the reserved slots add `reserved_signal`.
    """
    spec = profile.controller
    slot_count = spec.slots or spec.first_slot + spec.pulses + spec.reserved_slots
    unused_slots = slot_count - spec.pulses - spec.reserved_slots
    decays = {}
    if bandwidth is not None:
        decays[False] = math.exp(-2 * math.pi * bandwidth)
    if ac_coupling_slots is not None:
        decays[True] = 1 - 1 / ac_coupling_slots
    rows = []
    for is_high_pass, decay in decays.items():
        rise = reserved_signal * (1 - decay**spec.reserved_slots) * decay**unused_slots
        average = idle_signal + rise / (1 - decay**slot_count)
        gap_decay = decay ** (slot_count - pulse_count)
        gap_rise = idle_signal * (1 - gap_decay) + rise
        rows.append((average, average, decay, gap_decay, gap_rise, is_high_pass))
    return np.array(rows, np.float64).reshape(-1, FILTER_SIZE)


@inlined
def apply_filters(
    filters: NDArray[np.float64], signal: NDArray[np.float32], pulse_count: int
) -> None:
    """Filter one round trip's `signal` in place, and advance `filters` to the next trip."""
    for k in range(filters.shape[0]):
        average, decay = filters[k, AVERAGE], filters[k, DECAY]
        rate, is_high_pass = 1 - decay, filters[k, IS_HIGH_PASS] != 0
        for i in range(pulse_count):
            high_pass_output = signal[i] - average
            average = decay * average + rate * signal[i]
            signal[i] = high_pass_output if is_high_pass else average
        filters[k, AVERAGE] = filters[k, GAP_DECAY] * average + filters[k, GAP_RISE]
