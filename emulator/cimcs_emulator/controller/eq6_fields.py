"""Eq. 6 in reference form: a field changes only when a pulse changes sign or amplitude."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64 as u64
from numpy.typing import NDArray

from cimcs_emulator.controller.couplings import DENSE, GROUP_ENTRIES, Columns, Words
from cimcs_emulator.controller.state import (
    APPLIED,
    DENSE_GROUP_COLUMNS,
    ENABLED,
    FLAG_BITS,
    FLIP_GROUP_PULSES,
    MAGNETISATION,
    NEXT_PULSE,
    SIGNS,
    ControllerState,
)
from cimcs_emulator.jit import inlined, kernel
from cimcs_emulator.vectors import WIDE_LANES, count_bits, load_wide, store, to_vector


@inlined
def pick_flips(state: ControllerState, flip_limit: int) -> int:
    """Mark up to `flip_limit` pending pulses as applied, round robin, and return their number.

    Their indices go to `state.changed_pulses`.
    """
    flags, counters = state.flags, state.counters
    word_count = u64(flags.shape[1])
    index = u64(counters[NEXT_PULSE]) // u64(FLAG_BITS)
    earlier_mask = (u64(1) << u64(counters[NEXT_PULSE]) % u64(FLAG_BITS)) - u64(1)
    flip_count = up_count = 0
    # The first word is visited twice: for the pulses from `NEXT_PULSE` on, and for those before.
    visit_mask = ~earlier_mask
    for _ in range(flags.shape[1] + (earlier_mask != 0)):
        index = index if index < word_count else u64(0)
        signs = flags[SIGNS, index]
        pending = (signs ^ flags[APPLIED, index]) & flags[ENABLED, index] & visit_mask
        if pending:
            if count_bits(pending) > flip_limit - flip_count:
                pending = _keep_lowest_bits(pending, flip_limit - flip_count)
            _list_set_bits(pending, u64(FLAG_BITS) * index, state.changed_pulses, flip_count)
            flags[APPLIED, index] ^= pending
            flip_count += count_bits(pending)
            up_count += count_bits(pending & signs)
        if flip_count == flip_limit:
            break
        visit_mask = ~u64(0)
        index += u64(1)
    counters[MAGNETISATION] += 4 * up_count - 2 * flip_count
    if flip_count and flip_limit < state.pulse_count:  # Without a limit the order has no effect.
        counters[NEXT_PULSE] = state.changed_pulses[u64(flip_count - 1)] + 1
    return flip_count


@inlined
def _keep_lowest_bits(bits: u64, bit_count: int) -> u64:
    """Return `bits` with only its lowest `bit_count` set bits."""
    higher_bits = bits
    for _ in range(bit_count):
        higher_bits &= higher_bits - u64(1)
    return bits ^ higher_bits


@inlined
def _list_set_bits(bits: u64, first_pulse: u64, pulses: NDArray[np.uint32], start: int) -> None:
    """Write `first_pulse` plus the index of each set bit to `pulses`, from index `start` on.

    Writes whole groups, whose excess entries are undefined, to avoid mispredicted branches.
    """
    while bits:
        for offset in range(FLIP_GROUP_PULSES):
            pulses[u64(start + offset)] = first_pulse + u64(trailing_zeros(bits))
            bits &= bits - u64(1)
        start += FLIP_GROUP_PULSES


@inlined
def add_columns(
    columns: Columns,
    state: ControllerState,
    change_count: int,
    factors: NDArray[np.int64],
    unit: int,
    sums: Words,
) -> None:
    """Add `unit` × `factors[j]` × column j to `sums`, for each j in `state.changed_pulses`.

    Negates each factor that it uses, because the pulse's next flip reverses this one.
    Dense columns are summed in groups, in the narrowest registers that cannot overflow.
    """
    group = state.dense_group
    group_size = multiplier_sum = 0
    for k in range(change_count):
        j = state.changed_pulses[k]
        multiplier = factors[j]
        factors[j] = -multiplier
        start, stop = columns.spans[j, 0], columns.spans[j, 1]
        if stop == DENSE:
            group[u64(group_size), 0], group[u64(group_size), 1] = start, multiplier
            group_size += 1
            multiplier_sum += abs(multiplier)
        else:
            factor = unit * multiplier
            while start < stop:
                for offset in range(GROUP_ENTRIES):
                    entry = u64(start + offset)
                    sums[columns.entry_rows[entry]] += factor * columns.entry_words[entry]
                start += GROUP_ENTRIES
        if group_size == DENSE_GROUP_COLUMNS or (k == change_count - 1 and group_size > 0):
            bound = multiplier_sum << (8 * columns.dense_words.itemsize - 1)
            if bound < 1 << 15:
                _add_dense_group(columns.dense_words, group, group_size, unit, sums, np.int16)
            elif bound < 1 << 31:
                _add_dense_group(columns.dense_words, group, group_size, unit, sums, np.int32)
            else:
                _add_dense_group(columns.dense_words, group, group_size, unit, sums, sums.dtype)
            group_size = multiplier_sum = 0


@inlined
def _add_dense_group(
    words: Words, group: NDArray[np.int64], group_size: int, unit: int, sums: Words, dtype: Any
) -> None:
    for i in range(0, sums.size, WIDE_LANES):
        total = to_vector(load_wide(words, group[0, 0] + i), dtype) * group[0, 1]
        for k in range(1, group_size):
            total += to_vector(load_wide(words, group[k, 0] + i), dtype) * group[k, 1]
        change = to_vector(total, sums.dtype)
        store(sums, i, load_wide(sums, i) + (change if unit == 1 else change * unit))


@kernel
def find_max_field(
    columns: Columns, values: NDArray[np.int32], fields: NDArray[np.int64], bounds: Words
) -> int:
    """Return the maximum over i of |fields_i| + Σ_j |G_ij values_j|, which bounds every sum.

    `bounds` is scratch space of `columns.dense_length` zeros.
    """
    for j in range(values.size):
        start, stop = columns.spans[j, 0], columns.spans[j, 1]
        value = abs(np.int64(values[j]))
        bounds[j] += abs(fields[j])
        if stop == DENSE:
            column = columns.dense_words[start : start + columns.dense_length]
            for i in range(column.size):
                bounds[i] += value * abs(np.int64(column[i]))
        for entry in range(start, stop):
            bounds[columns.entry_rows[entry]] += value * abs(np.int64(columns.entry_words[entry]))
    max_bound = 0
    for bound in bounds:
        max_bound = max(max_bound, bound)
    return max_bound
