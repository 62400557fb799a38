"""The steps that the feedback laws add to a round trip. docs/protocol.md gives the arithmetic."""

import numpy as np
from numpy import uint64 as u64

from cimcs_emulator.controller.state import (
    APPLIED,
    BEST_ENERGY,
    BEST_SIGNS,
    BEST_TRIP,
    CURRENT_GAIN,
    ENABLE_MASK,
    FLAG_BITS,
    PREVIOUS_GAIN,
    TABLE_INDEX,
    WEIGHTS_INDEX,
    ControllerState,
    FeedbackState,
)
from cimcs_emulator.jit import inlined
from cimcs_emulator.vectors import (
    LANES,
    Vector,
    clamp,
    from_bits,
    load,
    minimum,
    round_shift,
    store,
    sum_lanes,
    to_vector,
    where,
)
from cimcs_protocol.feedback import UNIT_ERROR, UNIT_WEIGHT
from cimcs_protocol.program import Program

ERROR_TO_WEIGHT_SHIFT = (UNIT_ERROR // UNIT_WEIGHT).bit_length() - 1
STALE_WEIGHTS = -1
_UNIT_U_BITS = 14


@inlined
def track_best_state(state: ControllerState, feedback: FeedbackState, trip: int) -> None:
    """Compute the energy of the applied signs, and store them if it is the run's lowest."""
    flags, counters = state.flags, state.counters
    up_total = total = to_vector(0, state.sums.dtype)
    for block in range(state.slot_offsets.size):
        i = u64(LANES * block)
        is_up = from_bits(flags[APPLIED, i // u64(FLAG_BITS)] >> i % u64(FLAG_BITS))
        terms = load(state.sums, i) + load(feedback.linear_fields, i)
        total += terms
        up_total += where(is_up, terms, 0)
    energy = sum_lanes(total - up_total - up_total)
    if trip == 0 or energy < counters[BEST_ENERGY]:
        counters[BEST_ENERGY], counters[BEST_TRIP] = energy, trip
        for index in range(flags.shape[1]):
            flags[BEST_SIGNS, index] = flags[APPLIED, index]


@inlined
def compute_self_levels(
    program: Program,
    state: ControllerState,
    feedback: FeedbackState,
    block: int,
    x: Vector,
    previous_x: Vector,
) -> Vector:
    """Return g X + m (X − X′) plus the integrator's term, for one block of pulses."""
    words, slot_words = feedback.words, state.slot_words
    slot = np.int64(state.slot_offsets[u64(block)])
    current_term = load(slot_words, slot + CURRENT_GAIN) * x
    previous_term = load(slot_words, slot + PREVIOUS_GAIN) * previous_x
    levels = round_shift(current_term - previous_term, words.self_shift)
    if words.integrator_limit:
        played = load(feedback.played_levels, LANES * block) & load(slot_words, slot + ENABLE_MASK)
        levels += where(abs(x) < words.integrator_limit, played, 0)
    limit = 2 * program.modulator_table.size
    return clamp(levels, -limit, limit - 1)


@inlined
def update_weights_and_errors(state: ControllerState, feedback: FeedbackState, trip: int) -> None:
    """Set each weight to e K(t) / K, and then, if due, e ← e (1 − β (X² / a − 1))."""
    words, counters = feedback.words, state.counters
    table_index = counters[TABLE_INDEX]
    if counters[WEIGHTS_INDEX] != table_index:
        counters[WEIGHTS_INDEX] = table_index
        gain_word = words.gain_words[table_index]
        for block in range(state.slot_offsets.size):
            i, slot = LANES * block, np.int64(state.slot_offsets[block])
            coarse_errors = load(feedback.errors, i) >> ERROR_TO_WEIGHT_SHIFT
            weights = round_shift(coarse_errors * gain_word, 15)
            is_enabled = load(state.slot_words, slot + ENABLE_MASK) < 0
            store(feedback.weights, i, where(is_enabled, weights, UNIT_WEIGHT))
    if words.error_rate and trip & words.error_mask == words.error_mask:
        counters[WEIGHTS_INDEX] = STALE_WEIGHTS
        target_word = words.target_words[table_index]
        for block in range(state.slot_offsets.size):
            i, slot = LANES * block, np.int64(state.slot_offsets[block])
            errors, x = load(feedback.errors, i), load(feedback.amplitudes, i)
            ratios = minimum(round_shift(round_shift(x * x, 15) * target_word, 12), 32767)
            changes = round_shift(
                (errors >> ERROR_TO_WEIGHT_SHIFT) * (words.error_rate - ratios), words.error_shift
            )
            errors += changes & load(state.slot_words, slot + ENABLE_MASK)
            store(feedback.errors, i, clamp(errors, words.error_min, words.error_max))


@inlined
def list_amplitude_changes(
    program: Program, state: ControllerState, feedback: FeedbackState
) -> int:
    """List the columns whose factor changes under a dense law, like `pick_flips`.

    Returns the number of changes. Adding them gives the same sums as the full product.
    """
    unit_u = 1 << _UNIT_U_BITS
    change_count = 0
    for j in range(state.pulse_count):
        scaled_x = (feedback.amplitudes[j] * feedback.words.amplitude_gain + (1 << 11)) >> 12
        u = min(max(unit_u // 2 + scaled_x, 0), unit_u)
        distance = unit_u - u if program.reference[j] else u
        value = (program.values[j] * distance + unit_u // 2) >> _UNIT_U_BITS
        contribution = value if program.reference[j] else -value
        change = contribution - feedback.contributions[j]
        feedback.contributions[j] = contribution
        state.changed_pulses[u64(change_count)] = j
        feedback.changes[j] = change
        change_count += change != 0
    return change_count
