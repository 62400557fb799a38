"""Conversion of an Ising model to a machine's words.

With s = 2σ − 1, a flip of σ_j moves the local field of spin i by 2 W_ij. So W_ij is a coupling word
times half the value word of pulse j, in field words.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cimcs.ising.model import IsingModel, SparseRows
from cimcs.utils.jit import kernel
from cimcs_protocol.messages import Load
from cimcs_protocol.spec import ControllerSpec
from cimcs_protocol.words import get_coupling_dtype, get_max_signed_value

_SUM_HEADROOM_FACTOR = 16  # reserves accumulator range for the fields of the monitor pulses
# Field words below this let the emulator use 32-bit arithmetic.
_NARROW_FIELD_LIMIT = 1 << 20


class ProblemWords(NamedTuple):
    """A model in words. The controller's field is minus the local field."""

    couplings: SparseRows  # Row j holds the words of column j.
    values: NDArray[np.int32]  # even and positive
    linear_fields: NDArray[np.int64]
    lsb_value: float  # of a field word, in model units
    rounding_error: float  # the norm of the change in weights and fields, over their norm

    def compute_fields(self, is_up: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Return the field words, shape (n,), in the state `is_up`."""
        coupling_fields = self.couplings.sum_weighted_rows(self.values * (is_up - 0.5))
        return self.linear_fields - coupling_fields.astype(np.int64)

    def build_load(self, coupling_bits: int) -> Load:
        """Return the sparse request that loads every column."""
        return Load(
            pulses=self.values.size,
            columns=np.arange(self.values.size, dtype=np.int32),
            words=self.couplings.entries.astype(get_coupling_dtype(coupling_bits)),
            rows=self.couplings.columns.view(np.int32),
            column_starts=self.couplings.row_starts,
        )


def find_exact_step(weights: SparseRows, coupling_bits: int) -> float:
    """Return a step of which every weight is a `coupling_bits`-bit multiple, or 0 if none is."""
    max_weight = np.abs(weights.entries).max(initial=0)
    return _find_common_divisor(weights.entries, max_weight / get_max_signed_value(coupling_bits))


def quantise_model(model: IsingModel, spec: ControllerSpec, is_dense_law: bool) -> ProblemWords:
    """Quantise `model`, exactly if the words allow it, and so that no sum can overflow.

    Otherwise each column has its own step. A dense law needs the largest values that fit, because
    it rounds the product of a value and an amplitude.
    """
    weights = model.weights
    magnitudes = np.abs(weights.entries)
    max_word = get_max_signed_value(spec.coupling_bits)
    exact_step = find_exact_step(weights, spec.coupling_bits)
    column_steps = np.maximum(weights.reduce_rows(np.maximum, magnitudes) / max_word, exact_step)
    max_linear_field = float(np.abs(model.fields).max())

    max_sum = min(get_max_signed_value(spec.sum_bits), 2**63 // model.fields.size)
    sum_bound = 3 * column_steps.sum() * (max_word + 1) + max(max_linear_field, 1)
    lsb_value = min_lsb_value = max(
        float(column_steps.max()) / max(get_max_signed_value(spec.value_bits - 1), 1),
        float(_SUM_HEADROOM_FACTOR * sum_bound / max_sum),
    )
    if not is_dense_law:
        field_bound = float(weights.reduce_rows(np.add, magnitudes).max()) + max_linear_field
        lsb_value = max(lsb_value, field_bound / _NARROW_FIELD_LIMIT)
    if exact_step >= min_lsb_value:
        step = _find_common_divisor(np.append(exact_step, model.fields), min_lsb_value)
        step = step or exact_step
        lsb_value = step / 2 ** max(math.floor(math.log2(step / lsb_value)), 0)

    half_values = np.maximum(np.ceil(column_steps / lsb_value - 1e-9), 1)
    entry_steps = np.repeat(half_values * lsb_value, np.diff(weights.row_starts))
    words = np.rint(weights.entries / entry_steps)
    linear_words = np.rint(model.fields / lsb_value)
    squared_error = _sum_squared_terms(
        words * entry_steps - weights.entries, linear_words * lsb_value - model.fields
    )
    return ProblemWords(
        couplings=weights._replace(entries=words),
        values=2 * half_values.astype(np.int32),
        linear_fields=-linear_words.astype(np.int64),
        lsb_value=lsb_value,
        rounding_error=math.sqrt(
            squared_error / (_sum_squared_terms(weights.entries, model.fields) or 1)
        ),
    )


def _sum_squared_terms(entries: NDArray[np.float64], fields: NDArray[np.float64]) -> float:
    """Each pair of spins has two `entries`."""
    return float(entries @ entries / 2 + fields @ fields)


@kernel
def _find_common_divisor(numbers: NDArray[np.float64], min_divisor: float) -> float:
    """Return the greatest common divisor by Euclid's algorithm, or 0 if under `min_divisor`."""
    divisor = 0.0
    for number in numbers:
        remainder = abs(number)
        while remainder != divisor and remainder:
            divisor, remainder = remainder, np.fmod(divisor, remainder)
        if 0 < divisor < min_divisor:
            return 0.0
    return divisor
