"""Eq. 5, with the terms that the feedback laws add: from fields to DAC words."""

import numpy as np

from cimcs_emulator.controller.state import (
    DRIVE_OFFSET,
    ENABLE_MASK,
    GAIN,
    MAGNETISATION,
    ControllerState,
    FeedbackState,
)
from cimcs_emulator.jit import inlined
from cimcs_emulator.vectors import (
    LANES,
    clamp,
    gather,
    load,
    round_shift,
    store,
    sum_lanes,
    to_vector,
    where,
)
from cimcs_protocol.program import Program


@inlined
def compute_drive_words(
    program: Program, state: ControllerState, feedback: FeedbackState | None
) -> int:
    """Write f = K(t) e (F(h) − η) + g X + m (X − X′), clamped and mapped by the modulator table.

    Returns the number of clamped words.
    """
    slot_words = state.slot_words
    dac_max = program.modulator_table.size - 1
    # Phase π is the ones' complement, and a negative push-pull word the two's complement.
    phase_step = 0 if program.push_pull else -1
    if feedback is not None:
        uniform_field = feedback.words.uniform_coupling * state.counters[MAGNETISATION]
    saturation_counts = to_vector(0, np.int32)
    for block in range(state.slot_offsets.size):
        i, slot = LANES * block, np.int64(state.slot_offsets[block])
        fields = load(state.drive_sums, i)
        excess = (abs(fields) if program.signed else fields) - program.threshold
        if feedback is not None:
            excess += to_vector(uniform_field, state.sums.dtype) & load(
                slot_words, slot + ENABLE_MASK
            )
        product = round_shift(excess * load(slot_words, slot + GAIN), program.gain_shift)
        level = to_vector(clamp(product, -2 * dac_max - 2, 2 * dac_max + 1), np.int32)
        if feedback is not None:
            level = round_shift(level * load(feedback.weights, i), 11)
            level += load(feedback.self_levels, i)
        level += load(slot_words, slot + DRIVE_OFFSET)
        word = clamp(level, -dac_max, dac_max)
        saturation_counts += where(word != level, to_vector(1, np.int32), 0)
        if feedback is not None:  # noqa: SIM102  # numba prunes only a plain test for None.
            if feedback.words.integrator_limit:
                store(feedback.played_levels, i, word - load(slot_words, slot + DRIVE_OFFSET))
        sign_mask = word >> 31
        if state.has_modulator_table:
            word = (sign_mask ^ gather(program.modulator_table, abs(word))) - sign_mask
        store(state.padded_drive_words, i, word + (sign_mask & phase_step))
    return int(sum_lanes(saturation_counts))
