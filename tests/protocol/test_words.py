import math
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cimcs_protocol.words import derive_seed, get_coupling_dtype, get_max_signed_value, to_words


@given(st.integers(-(2**50), 2**50), st.integers(2, 52))
def test_to_words_with_any_value_rounds_half_up_and_saturates_symmetrically(quarters, bits):
    limit = 2 ** (bits - 1) - 1
    expected = min(max(math.floor(Fraction(quarters, 4) + Fraction(1, 2)), -limit), limit)
    assert to_words([quarters / 4], bits, np.int64).tolist() == [expected]


@given(st.floats(width=32, allow_nan=False), st.integers(2, 32))
def test_to_words_with_float32_matches_float64(value, bits):
    single = to_words(np.array([value], np.float32), bits, np.int32)
    assert single == to_words(np.array([value]), bits, np.int64)


@given(st.integers(2, 16))
def test_coupling_dtype_for_any_width_holds_the_maximum_word(bits):
    assert get_max_signed_value(bits) <= np.iinfo(get_coupling_dtype(bits)).max


@given(st.lists(st.lists(st.integers(0, 2**63 - 1), max_size=3).map(tuple), unique=True))
def test_derive_seed_with_distinct_components_gives_distinct_seeds(component_lists):
    seeds = {derive_seed(*components) for components in component_lists}
    assert len(seeds) == len(component_lists)
    assert all(0 <= seed < 2**63 for seed in seeds)
