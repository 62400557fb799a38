"""Convert a request's `Feedback` to integer words, and draw each repeat's random start and gauge.

`docs/protocol.md` gives the format of each word and the arithmetic that uses it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.errors import InputError
from cimcs_protocol.messages import Anneal, Feedback
from cimcs_protocol.spec import DENSE_LAWS, ControllerSpec
from cimcs_protocol.words import to_words

# The word that represents 1.
UNIT_ERROR = 1 << 20
UNIT_WEIGHT = 1 << 11  # Also of a captured error word
UNIT_GAIN = 1 << 15

_AMPLITUDE_BITS = 16
_MAX_SELF_SHIFT = 17
_MAX_ERROR_SHIFT = 20


class FeedbackWords(NamedTuple):
    """The parameters of the feedback datapath. Arrays are per pulse, except for the two tables."""

    dense: bool
    adc_shift: int
    gain_words: NDArray[np.int32]  # A table, indexed like `Program.pump_words`
    target_words: NDArray[np.int32]  # A table, indexed like `Program.pump_words`
    current_gains: NDArray[np.int32]
    previous_gains: NDArray[np.int32]
    self_shift: int
    error_rate: int
    error_shift: int
    error_mask: int
    error_min: int
    error_max: int
    amplitude_gain: int
    integrator_limit: int
    uniform_coupling: int
    first_update_trip: int
    initial_weights: NDArray[np.int32]
    initial_levels: NDArray[np.int32]  # Zero until `prepare_run`
    linear_fields: NDArray[np.int64]  # Zero if the request has none
    start_spans: NDArray[np.int32]  # Read only by `draw_run_starts`
    random_gauge: bool  # Read only by `draw_run_starts`


class RunStarts(NamedTuple):
    """The words that differ between repeats. Both arrays have shape (repeats, pulses)."""

    initial_levels: NDArray[np.int32]
    gauges: NDArray[np.int8]  # ±1: multiplies a pulse's slot sign and all its gains


def build_feedback_words(
    request: Anneal,
    spec: ControllerSpec,
    slot_gains: NDArray[np.float64],
    table_indices: NDArray[np.intp],
) -> FeedbackWords | None:
    """Convert the `feedback` of a validated request.

    `slot_gains` has one signed gain per pulse. `table_indices` selects the entries of a schedule
    that the run has time for.
    """
    if (feedback := request.feedback) is None:
        return None
    adc_shift = _AMPLITUDE_BITS - spec.adc_bits
    amplitude_per_word = spec.adc_full_scale / (spec.adc_max << adc_shift)
    levels_per_drive = slot_gains * (spec.dac_max / spec.drive_full_scale)
    self_gains, self_shift = _quantise_self_gains(feedback, levels_per_drive * amplitude_per_word)

    def sample_schedule(schedule: NDArray[np.float64] | None) -> NDArray[np.float64]:
        return np.broadcast_to(1.0 if schedule is None else schedule, request.pump.shape)[
            table_indices
        ]

    rate_per_update = feedback.error_rate * feedback.error_period_trips
    error_shift = min(2 - math.frexp(rate_per_update)[1], _MAX_ERROR_SHIFT)
    error_rate = _round_half_up(rate_per_update * 2.0 ** (error_shift + 9))
    target_powers = (sample_schedule(feedback.target_amplitude) / amplitude_per_word) ** 2
    gain_words = to_words(UNIT_GAIN * sample_schedule(feedback.gain_schedule), 17, np.int32)

    enabled = request.values != 0
    has_start = feedback.start_trips > 0
    first_weight = 0 if has_start else _round_half_up(gain_words[0] * UNIT_WEIGHT / UNIT_GAIN)
    start_spans = np.abs(levels_per_drive) * feedback.start_drive * (enabled & has_start)
    linear_fields = feedback.linear_fields
    return FeedbackWords(
        dense=feedback.law in DENSE_LAWS,
        adc_shift=adc_shift,
        gain_words=gain_words,
        target_words=to_words(error_rate * 2.0**27 / target_powers, 17, np.int32),
        current_gains=self_gains[0],
        previous_gains=self_gains[1],
        self_shift=self_shift,
        error_rate=error_rate,
        error_shift=error_shift if error_rate else 0,
        error_mask=feedback.error_period_trips - 1,
        error_min=_round_half_up(UNIT_ERROR * feedback.error_min),
        error_max=_round_half_up(UNIT_ERROR * feedback.error_max),
        amplitude_gain=_round_half_up(
            min(2.0**25 * amplitude_per_word / feedback.amplitude_limit, 32767)
        ),
        integrator_limit=_round_half_up(min(feedback.integrator_limit / amplitude_per_word, 32768)),
        uniform_coupling=feedback.uniform_coupling,
        first_update_trip=max(feedback.start_trips - 1, 0),
        initial_weights=np.where(enabled, first_weight, UNIT_WEIGHT).astype(np.int32),
        initial_levels=np.zeros(enabled.size, np.int32),
        linear_fields=np.zeros(enabled.size, np.int64)
        if linear_fields is None
        else np.array(linear_fields, order="C"),
        start_spans=to_words(start_spans, spec.dac_bits, np.int32),
        random_gauge=feedback.random_gauge,
    )


def draw_run_starts(
    feedback: FeedbackWords, values: NDArray[np.int32], seeds: Sequence[int]
) -> RunStarts:
    """Draw one row for each of `seeds` by SplitMix64. A pulse whose value is 0 gets 0 and +1."""
    # The complement separates these streams from those of the emulated optics.
    increments = np.arange(1, values.size + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = ~np.array(seeds, np.uint64)[:, None] + increments
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(31)
    uniform_words = 2 * (bits >> np.uint64(48)).astype(np.int32) - 65535
    is_inverted = bits.astype(np.int8) & ((values != 0) & feedback.random_gauge)
    return RunStarts((feedback.start_spans * uniform_words + (1 << 15)) >> 16, 1 - 2 * is_inverted)


def _quantise_self_gains(
    feedback: Feedback, levels_per_word: NDArray[np.float64]
) -> tuple[NDArray[np.int32], int]:
    """Return the mantissas of g + m and of m, shape (2, pulses), and their common right shift."""
    gains = np.outer([feedback.self_gain + feedback.momentum, feedback.momentum], levels_per_word)
    max_gain = float(np.abs(gains).max())
    if not max_gain < 2**15:
        raise InputError(
            f"self_gain={feedback.self_gain:g} and momentum={feedback.momentum:g} are too large: "
            f"they give {max_gain:g} DAC words per amplitude word, and the maximum is 32767"
        )
    shift = min(15 - math.frexp(max_gain)[1], _MAX_SELF_SHIFT)
    return to_words(gains * 2.0**shift, 16, np.int32), shift


def _round_half_up(value: float) -> int:
    return math.floor(value + 0.5)
