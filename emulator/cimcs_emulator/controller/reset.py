"""The start of a run: loads the controller's state from the program."""

import numpy as np
from numpy import uint64 as u64

from cimcs_emulator.controller.feedback_laws import STALE_WEIGHTS
from cimcs_emulator.controller.state import (
    ADC_OFFSET,
    ADC_SCALE,
    APPLIED,
    CURRENT_GAIN,
    DRIVE_OFFSET,
    ENABLE_MASK,
    ENABLED,
    FLAG_BITS,
    GAIN,
    MAGNETISATION,
    PREVIOUS_GAIN,
    RUN,
    SLOT_BLOCK_WORDS,
    TRIP,
    WEIGHTS_INDEX,
    ControllerState,
    FeedbackState,
)
from cimcs_emulator.jit import inlined
from cimcs_emulator.vectors import LANES, count_bits, load, store, to_bits
from cimcs_protocol.feedback import UNIT_ERROR
from cimcs_protocol.program import Program


@inlined
def reset_controller(
    program: Program, state: ControllerState, feedback: FeedbackState | None
) -> None:
    """Set `state` for the first erase trip of run `counters[RUN]`. `feedback` is the state's."""
    flags, counters = state.flags, state.counters
    for index in range(RUN):
        counters[index] = 0
    counters[TRIP] = -program.erase_trips
    counters[WEIGHTS_INDEX] = STALE_WEIGHTS
    for index in range(flags.shape[1]):
        applied = enabled = u64(0)
        first = FLAG_BITS * index
        for bit in range(min(FLAG_BITS, state.pulse_count - first)):
            applied |= u64(program.reference[u64(first + bit)]) << u64(bit)
            enabled |= u64(program.values[u64(first + bit)] != 0) << u64(bit)
        flags[APPLIED, index], flags[ENABLED, index] = applied, enabled
        counters[MAGNETISATION] += count_bits(applied & enabled) - count_bits(~applied & enabled)
    for i in range(state.pulse_count):
        state.sums[i] = state.drive_sums[i] = program.fields[i]
        # A flip to 1 subtracts its value times its column, and a flip to 0 adds it.
        state.flip_factors[i] = (2 * program.reference[i] - 1) * state.unit_values[i]
    if feedback is not None:
        initial_levels = feedback.starts.initial_levels[counters[RUN]]
        for i in range(state.pulse_count):
            feedback.weights[i] = feedback.words.initial_weights[i]
            feedback.self_levels[i] = initial_levels[i]
        feedback.errors.fill(UNIT_ERROR)
        feedback.contributions.fill(0)
    _write_slot_words(program, state, feedback)


@inlined
def _write_slot_words(
    program: Program, state: ControllerState, feedback: FeedbackState | None
) -> None:
    """Write each block after the last distinct one, and keep it only if it differs from that."""
    slot_words = state.slot_words
    slot = 0
    for block in range(state.slot_offsets.size):
        for row in range(0, SLOT_BLOCK_WORDS, LANES):
            store(slot_words, slot + row, 0)
        for lane in range(min(LANES, state.pulse_count - LANES * block)):
            i, index = u64(LANES * block + lane), u64(slot + lane)
            gauge = scale = 1
            if feedback is not None:
                words = feedback.words
                gauge = feedback.starts.gauges[u64(state.counters[RUN]), i]
                scale = gauge << words.adc_shift
                mask = -np.int64(program.values[i] != 0)
                slot_words[index + u64(ENABLE_MASK)] = mask
                slot_words[index + u64(CURRENT_GAIN)] = gauge * words.current_gains[i] & mask
                slot_words[index + u64(PREVIOUS_GAIN)] = gauge * words.previous_gains[i] & mask
            slot_words[index + u64(GAIN)] = gauge * program.gains[i]
            slot_words[index + u64(DRIVE_OFFSET)] = program.drive_offsets[i]
            slot_words[index + u64(ADC_OFFSET)] = program.adc_offsets[i]
            slot_words[index + u64(ADC_SCALE)] = scale * program.slot_signs[i]
        differences = u64(block == 0)
        for row in range(slot, slot + SLOT_BLOCK_WORDS if block else 0, LANES):
            differences |= to_bits(
                load(slot_words, row) != load(slot_words, row - SLOT_BLOCK_WORDS)
            )
        slot += SLOT_BLOCK_WORDS if differences else 0
        state.slot_offsets[block] = slot - SLOT_BLOCK_WORDS
