"""The controller's memories and registers. Per-pulse arrays are zero-padded to whole vectors."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs_emulator.allocation import allocate_rows, round_up
from cimcs_emulator.controller.couplings import Words
from cimcs_emulator.vectors import LANES, WIDE_LANES
from cimcs_protocol.feedback import FeedbackWords, RunStarts
from cimcs_protocol.program import Program

# Indices into `ControllerState.counters`. The first five are a run's results.
FLIPS, SATURATIONS, ADC_CLIPS, BEST_ENERGY, BEST_TRIP = range(RESULT_COUNTER_COUNT := 5)
TRIP, TABLE_INDEX, NEXT_PULSE, MAGNETISATION, TRIP_SATURATIONS = range(5, 10)
DRIVE_IS_CURRENT, WEIGHTS_INDEX, RUN = range(10, _COUNTER_COUNT := 13)

# Rows of `ControllerState.flags`. The first two are a run's results.
SIGNS, BEST_SIGNS, APPLIED, ENABLED = range(4)
FLAG_BITS = 64

# Offsets within a block of `ControllerState.slot_words`. An ADC scale is the slot's sign times
# 2^adc_shift, and an enable mask is -1 for a pulse whose value is not 0.
SLOT_BLOCK_WORDS = 7 * LANES
GAIN, DRIVE_OFFSET, ADC_OFFSET, ADC_SCALE, ENABLE_MASK, CURRENT_GAIN, PREVIOUS_GAIN = range(
    0, SLOT_BLOCK_WORDS, LANES
)

DENSE_GROUP_COLUMNS = 16
FLIP_GROUP_PULSES = 4
_IDENTITY_TABLE = np.arange(1 << 15, dtype=np.int16).tobytes()


class FeedbackState(NamedTuple):
    """What the laws add to Eq. 5-6. docs/protocol.md defines each word."""

    words: FeedbackWords
    starts: RunStarts  # One row for each run
    linear_fields: Words
    weights: NDArray[np.int32]
    self_levels: NDArray[np.int32]
    played_levels: NDArray[np.int32]
    amplitudes: NDArray[np.int32]
    errors: NDArray[np.int32]
    contributions: NDArray[np.int64]  # ±v of each column, as included in the dense sums
    changes: NDArray[np.int64]  # of `contributions`, in this round trip
    error_trace: NDArray[np.int16]


class ControllerState(NamedTuple):
    pulse_count: int
    sums: Words  # The fields of the applied signs
    drive_sums: Words  # The fields of the amplitudes under a dense law, otherwise `sums`
    flags: NDArray[np.uint64]  # One bit for each pulse
    # The words that are constant in a run, in blocks of `LANES` pulses. Equal consecutive blocks
    # share one offset, so that an uncalibrated machine's words stay in the first-level cache.
    slot_words: NDArray[np.int32]
    slot_offsets: NDArray[np.uint32]
    has_modulator_table: bool
    padded_drive_words: NDArray[np.int32]
    # The columns to add to the sums in one round trip. Each factor is a multiple of `value_unit`.
    changed_pulses: NDArray[np.uint32]
    flip_factors: NDArray[np.int64]  # of each pulse's next flip, over `value_unit`
    value_unit: int
    unit_values: NDArray[np.int64]  # values / value_unit
    dense_group: NDArray[np.int64]  # (start, multiplier) of each dense column that is pending
    trace: NDArray[np.int16]
    counters: NDArray[np.int64]
    feedback: FeedbackState | None

    @property
    def drive_words(self) -> NDArray[np.int16]:
        """A copy of the current round trip's DAC words, of shape (pulses,)."""
        return self.padded_drive_words[: self.pulse_count].astype(np.int16)


def allocate_controller_state(
    program: Program,
    starts: RunStarts | None = None,
    sum_dtype: type[np.signedinteger[Any]] = np.int64,
) -> ControllerState:
    """Return a state for runs of `program`, each of which begins with `reset_controller`.

    Without `starts` there is one run, and `program` must be a result of `prepare_run`.
    """
    pulse_count = program.values.size
    length = round_up(pulse_count, WIDE_LANES)
    block_count = -(-pulse_count // LANES)
    words = program.feedback
    sum_rows = allocate_rows(1 if words is None else 3, length, sum_dtype)
    word_rows = allocate_rows(1 if words is None else 6, length, np.int32)
    unit_values = program.values.astype(np.int64)
    feedback = None
    value_unit = 1
    if words is not None:
        value_unit = int(np.gcd.reduce(unit_values)) or 1
        unit_values //= value_unit
        sum_rows[2, :pulse_count] = words.linear_fields
        feedback = FeedbackState(
            words,
            starts or RunStarts(words.initial_levels[None], np.ones((1, pulse_count), np.int8)),
            linear_fields=sum_rows[2],
            weights=word_rows[1],
            self_levels=word_rows[2],
            played_levels=word_rows[3],
            amplitudes=word_rows[4],
            errors=word_rows[5],
            contributions=np.empty(pulse_count, np.int64),
            changes=np.empty(pulse_count, np.int64),
            error_trace=np.zeros(
                program.capture_shape if program.capture_errors else (0, 0), np.int16
            ),
        )
    return ControllerState(
        pulse_count=pulse_count,
        sums=sum_rows[0],
        drive_sums=sum_rows[1 if words is not None and words.dense else 0],
        flags=np.zeros((4, length // FLAG_BITS), np.uint64),
        slot_words=allocate_rows(block_count, SLOT_BLOCK_WORDS, np.int32, np.empty).ravel(),
        slot_offsets=np.empty(block_count, np.uint32),
        has_modulator_table=not _IDENTITY_TABLE.startswith(program.modulator_table.data),
        padded_drive_words=word_rows[0],
        changed_pulses=np.empty(pulse_count + FLIP_GROUP_PULSES, np.uint32),
        flip_factors=np.empty(pulse_count, np.int64),
        value_unit=value_unit,
        unit_values=unit_values,
        dense_group=np.empty((DENSE_GROUP_COLUMNS, 2), np.int64),
        trace=np.zeros(program.capture_shape, np.int16),
        counters=np.zeros(_COUNTER_COUNT, np.int64),
        feedback=feedback,
    )


def unpack_flags(flags: NDArray[np.uint64], pulse_count: int) -> NDArray[np.bool_]:
    """Convert the last axis of `flags` from packed bits to `pulse_count` booleans."""
    packed_bytes = flags.astype("<u8", order="C").view(np.uint8)
    return np.unpackbits(packed_bytes, -1, pulse_count, "little").view(np.bool_)
