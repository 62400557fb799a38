"""The DAC and the modulators: from drive words to a field."""

import math

import numpy as np
from numpy.typing import NDArray

from cimcs_emulator.jit import inlined
from cimcs_emulator.optics.filters import apply_filters
from cimcs_emulator.profile import Profile
from cimcs_emulator.vectors import LANES, Vector, clamp, floor, gather, load, store, to_vector


def compute_transfer_curve(profile: Profile) -> NDArray[np.float32]:
    """Return the field of each DAC word in ascending order; empty for perfect modulators."""
    spec = profile.controller
    optics = profile.optics
    if not optics.modulator_depth_rad and optics.extinction_db is None:
        return np.empty(0, np.float32)
    words = np.arange(-spec.dac_max - 1, spec.dac_max + 1)
    push_pull = spec.modulator == "push_pull"
    field = (words if push_pull else np.where(words < 0, ~words, words)) / spec.dac_max
    if depth_rad := optics.modulator_depth_rad:
        field = np.sin(depth_rad * field) / math.sin(min(depth_rad, math.pi / 2))
    leak = 0.0 if optics.extinction_db is None else 10 ** (-optics.extinction_db / 20)
    if push_pull:
        field = (1 - leak) * field + leak
    else:
        field = np.copysign(np.sqrt((1 - leak**2) * field**2 + leak**2), words)
    return np.array(spec.drive_full_scale * field, np.float32)


@inlined
def to_signed_levels(drive_words: Vector, push_pull: bool) -> Vector:
    """Return the signed level of each drive word as a float. IM/PM word ~m has level -m."""
    return to_vector(drive_words - ((drive_words >> 31) & (0 if push_pull else -1)), np.float32)


@inlined
def filter_drive_words(
    drive_words: NDArray[np.int32],
    filters: NDArray[np.float64],
    push_pull: bool,
    dac_max: int,
    pulse_count: int,
    voltages: NDArray[np.float32],
) -> None:
    """Replace each word with the one that an ideal DAC needs for the filtered voltage.

    For IM/PM only the intensity is filtered, since the phase is a digital line. `voltages` is
    scratch space.
    """
    for i in range(0, voltages.size, LANES):
        levels = to_signed_levels(load(drive_words, i), push_pull)
        store(voltages, i, levels if push_pull else abs(levels))
    apply_filters(filters, voltages, pulse_count)
    for i in range(0, voltages.size, LANES):
        words = to_vector(clamp(floor(load(voltages, i) + 0.5), -dac_max, dac_max), np.int32)
        if not push_pull:  # A negative voltage reverses the field, as phase π does.
            words = (words + (words >> 31)) ^ (load(drive_words, i) >> 31)
        store(drive_words, i, words)


@inlined
def modulate_field(
    drive_words: NDArray[np.int32],
    curve: NDArray[np.float32],
    push_pull: bool,
    drive_per_word: float,
    gains_and_offsets: NDArray[np.float32],
    field: NDArray[np.float32],
) -> None:
    """Write the injected field of each drive word to `field`.

    It comes from `curve`, and gets each slot's gain and offset, unless those arrays are empty.
    """
    for i in range(0, field.size, LANES):
        words = load(drive_words, i)
        if curve.size:
            values = gather(curve, (words + curve.size // 2) & (curve.size - 1))
        else:
            values = to_signed_levels(words, push_pull) * drive_per_word
        if gains_and_offsets.size:
            values = load(gains_and_offsets, i) * values + load(gains_and_offsets, field.size + i)
        store(field, i, values)
