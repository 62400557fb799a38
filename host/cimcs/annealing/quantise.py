"""Conversion of a problem's floating-point couplings and fields to a machine's words."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs.linalg.arrays import Float32Array, Indices, Vector
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.words import get_coupling_dtype, get_max_signed_value, to_words

# η spans at least this many LSBs, even if the largest values then saturate.
_MIN_THRESHOLD_LSBS = 1024


class FieldWords(NamedTuple):
    """The fixed-point operands of one anneal."""

    values: NDArray[np.int32]
    fields: NDArray[np.int64]
    threshold: int
    lsb_value: float  # of `fields` and `threshold`, in the units of y


def quantise_couplings(
    couplings: Float32Array, diagonal: Indices, bits: int
) -> tuple[NDArray[np.signedinteger[Any]], Vector]:
    """Return signed `bits`-bit words, shape (k, N), and each column's scale factor, shape (k,).

    Row i of `couplings` is one column of G. Its element `diagonal[i]` is zeroed in place.

    The value of a column's pulse is multiplied by that column's scale factor. Columns can thus be
    loaded independently, and a pair of near-duplicates does not reduce the others' precision.
    """
    couplings[np.arange(diagonal.size), diagonal] = 0
    words = np.empty(couplings.shape, get_coupling_dtype(bits))
    rows = np.ascontiguousarray(couplings)
    return words, _round_rows(rows, rows.view(np.int32), get_max_signed_value(bits), words)


@kernel
def _round_rows(
    rows: Float32Array,
    bit_patterns: NDArray[np.int32],
    max_word: int,
    words: NDArray[np.signedinteger[Any]],
) -> Vector:
    scales = allocate_zeros(rows.shape[0], np.float64)
    for k in range(rows.shape[0]):
        row, row_words = rows[k], words[k]
        # Float magnitudes sort like their bit patterns, and an integer maximum vectorises.
        row_bits = bit_patterns[k]
        max_bits = np.int32(0)
        for i in range(row.size):
            max_bits = max(max_bits, np.int32(row_bits[i] & 0x7FFFFFFF))
        max_magnitude = max(np.int32(max_bits).view(np.float32), np.float32(1e-30))
        scales[k] = max_magnitude / max_word
        gain = np.float32(max_word / max_magnitude)
        for i in range(row.size):
            row_words[i] = np.int32(np.floor(row[i] * gain + np.float32(0.5)))
    return scales


def quantise_fields(
    weights: Vector, fields: Vector, eta: float, spec: ControllerSpec
) -> FieldWords:
    """Quantise the operands of one anneal so that no sum in the controller can overflow.

    `weights` are the values times their columns' scale factors. `weights` and `fields` have one
    element per pulse; they and `eta` have the units of y.
    """
    half_range = get_max_signed_value(spec.sum_bits - 1)
    max_lsb_value = eta / _MIN_THRESHOLD_LSBS
    lsb_value = min(np.abs(weights).max() / get_max_signed_value(spec.value_bits), max_lsb_value)
    lsb_value = float(max(lsb_value, 8 * eta / half_range))
    values = to_words(weights / lsb_value, spec.value_bits, np.int32)
    max_value_sum = half_range >> (spec.coupling_bits - 1)
    while int(np.abs(values).sum()) > max_value_sum:
        # The accumulator is too narrow: coarsen the LSB as far as η allows, then clip the values.
        if 2 * lsb_value <= max_lsb_value:
            lsb_value *= 2
            values = to_words(weights / lsb_value, spec.value_bits, np.int32)
        else:
            limit = np.abs(values).max() // 2
            values = values.clip(-limit, limit)
    field_words = to_words(fields / lsb_value, spec.sum_bits - 1, np.int64)
    return FieldWords(values, field_words, int(eta / lsb_value + 0.5), lsb_value)
