"""The sequencer: erase trips, the tables, hold-off, capture and read-out.

A round trip is `write_outputs`, then the optics, then `read_inputs`. The functions at the end of
this module step one run from Python, as the RTL's testbenches do.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from cimcs_emulator.controller.couplings import Columns, CouplingMemory
from cimcs_emulator.controller.eq5_drive import compute_drive_words
from cimcs_emulator.controller.eq6_fields import add_columns, pick_flips
from cimcs_emulator.controller.feedback_laws import (
    ERROR_TO_WEIGHT_SHIFT,
    compute_self_levels,
    list_amplitude_changes,
    track_best_state,
    update_weights_and_errors,
)
from cimcs_emulator.controller.reset import reset_controller
from cimcs_emulator.controller.state import (
    ADC_CLIPS,
    ADC_OFFSET,
    ADC_SCALE,
    BEST_SIGNS,
    DRIVE_IS_CURRENT,
    FLAG_BITS,
    FLIPS,
    RESULT_COUNTER_COUNT,
    RUN,
    SATURATIONS,
    SIGNS,
    TABLE_INDEX,
    TRIP,
    TRIP_SATURATIONS,
    ControllerState,
    FeedbackState,
    allocate_controller_state,
    unpack_flags,
)
from cimcs_emulator.jit import inlined, kernel
from cimcs_emulator.vectors import LANES, clamp, count_bits, load, store, to_bits
from cimcs_protocol.program import Program, Readout


@inlined
def write_outputs(program: Program, state: ControllerState, feedback: FeedbackState | None) -> int:
    """Write this round trip's DAC words to the state, and return its pump word.

    `feedback` is `state.feedback`: as an argument, None removes the laws' code at compile time.
    """
    counters = state.counters
    trip = counters[TRIP]
    if trip < 0 or program.open_loop:
        is_driven = program.drive_start_trip <= trip < program.drive_stop_trip
        for i in range(state.pulse_count):
            word = program.drive_offsets[i] if is_driven else program.idle_drive_word
            state.padded_drive_words[i] = word
    else:
        # The energy changes only after a flip, and so does a drive without feedback terms.
        has_new_signs = not counters[DRIVE_IS_CURRENT]
        if feedback is not None or has_new_signs:
            counters[TRIP_SATURATIONS] = compute_drive_words(program, state, feedback)
            counters[DRIVE_IS_CURRENT] = 1
        counters[SATURATIONS] += counters[TRIP_SATURATIONS]
        if feedback is not None:  # noqa: SIM102  # numba prunes only a plain test for None.
            if has_new_signs:
                track_best_state(state, feedback, trip)
    counters[TABLE_INDEX] += trip == (counters[TABLE_INDEX] + 1) * program.trips_per_pump_word
    return 0 if trip < 0 else int(program.pump_words[u64(counters[TABLE_INDEX])])


@inlined
def read_inputs(
    program: Program,
    columns: Columns,
    state: ControllerState,
    feedback: FeedbackState | None,
    adc_words: NDArray[np.int32],
) -> None:
    """Process one round trip's padded `adc_words`, and advance the trip counter."""
    counters = state.counters
    trip = counters[TRIP]
    counters[TRIP] += 1
    if trip < 0:
        return
    if program.capture_pulses and counters[RUN] == 0 and trip % program.capture_every_trips == 0:
        row = trip // program.capture_every_trips
        _capture_words(program, adc_words, 0, state.trace[row])
        if feedback is not None:  # noqa: SIM102
            if program.capture_errors:
                error_row = feedback.error_trace[row]
                _capture_words(program, feedback.errors, ERROR_TO_WEIGHT_SHIFT, error_row)
    _measure_pulses(program, state, feedback, adc_words, trip)
    if feedback is not None:  # noqa: SIM102
        if trip >= feedback.words.first_update_trip:
            update_weights_and_errors(state, feedback, trip)
    if trip < program.hold_off_trips:
        return
    flip_count = pick_flips(state, program.flip_limit)
    if flip_count > 0:
        add_columns(columns, state, flip_count, state.flip_factors, state.value_unit, state.sums)
        counters[FLIPS] += flip_count
        counters[DRIVE_IS_CURRENT] = 0
    if feedback is not None:  # noqa: SIM102
        if feedback.words.dense:
            change_count = list_amplitude_changes(program, state, feedback)
            add_columns(columns, state, change_count, feedback.changes, 1, state.drive_sums)


@inlined
def _capture_words(
    program: Program, words: NDArray[np.int32], shift: int, trace_row: NDArray[np.int16]
) -> None:
    for i in range(trace_row.size):
        trace_row[i] = words[u64(program.capture_first_pulse + i)] >> shift


@inlined
def _measure_pulses(
    program: Program,
    state: ControllerState,
    feedback: FeedbackState | None,
    adc_words: NDArray[np.int32],
    trip: int,
) -> None:
    """Count the clipped ADC words, and store each pulse's sign, amplitude and self level."""
    slot_words = state.slot_words
    clip_count = 0
    signs = u64(0)
    for block in range(state.slot_offsets.size):
        i, slot = LANES * block, np.int64(state.slot_offsets[block])
        words = load(adc_words, i)
        clipped = to_bits((words ^ (words >> 31)) >= program.adc_max)
        if clipped:
            padding_count = max(i + LANES - state.pulse_count, 0)
            clip_count += count_bits(clipped << u64(FLAG_BITS - LANES + padding_count))
        x = (words - load(slot_words, slot + ADC_OFFSET)) * load(slot_words, slot + ADC_SCALE)
        bit = u64(i) % u64(FLAG_BITS)
        signs = (signs if bit else u64(0)) | to_bits(x > 0) << bit
        state.flags[SIGNS, u64(i) // u64(FLAG_BITS)] = signs
        if feedback is not None:
            x = clamp(x, -32767, 32767)
            first_trip = feedback.words.first_update_trip
            if trip >= first_trip:
                previous_x = x if trip == first_trip else load(feedback.amplitudes, i)
                levels = compute_self_levels(program, state, feedback, block, x, previous_x)
                store(feedback.self_levels, i, levels)
            store(feedback.amplitudes, i, x)
    state.counters[ADC_CLIPS] += clip_count


def build_readout(state: ControllerState, last_adc_words: NDArray[np.int16]) -> Readout:
    """Return the run's result. Its signs are the last measured ones, including pending flips."""
    flips, saturations, adc_clips, *best = state.counters[:RESULT_COUNTER_COUNT].tolist()
    flags = unpack_flags(state.flags[: BEST_SIGNS + 1], state.pulse_count)
    adc_words = last_adc_words.astype(np.int16)
    readout = Readout(flags[SIGNS], adc_words, flips, saturations, adc_clips, state.trace)
    if (feedback := state.feedback) is None:
        return readout
    return readout._replace(
        best_signs=flags[BEST_SIGNS],
        best_energy=best[0],
        best_trip=best[1],
        error_trace=feedback.error_trace if feedback.error_trace.size else None,
    )


_reset_kernel = kernel(reset_controller)
_write_kernel = kernel(write_outputs)
_read_kernel = kernel(read_inputs)


def create_controller_state(program: Program) -> ControllerState:
    """Return the state before the first erase trip of `program`, a result of `prepare_run`."""
    state = allocate_controller_state(program)
    _reset_kernel(program, state, state.feedback)
    return state


def compute_outputs(program: Program, state: ControllerState) -> int:
    """Set `state.drive_words` for this round trip, and return its pump word."""
    return _write_kernel(program, state, state.feedback)


def process_adc_words(
    program: Program,
    couplings: CouplingMemory,
    state: ControllerState,
    adc_words: NDArray[np.int16],
) -> None:
    """Process one round trip's `adc_words`, of shape (pulses,)."""
    padded_words = np.zeros_like(state.padded_drive_words)
    padded_words[: state.pulse_count] = adc_words
    _read_kernel(program, couplings.columns, state, state.feedback, padded_words)
