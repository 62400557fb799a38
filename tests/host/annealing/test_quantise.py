import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cimcs.annealing.quantise import quantise_couplings, quantise_fields
from cimcs_protocol.spec import ControllerSpec

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(2, 16))
def test_quantise_couplings_any_width_uses_full_range_within_half_lsb(seed, bits):
    rng = np.random.default_rng(seed)
    couplings = (rng.standard_normal((5, 33)) * np.logspace(-6, 0, 5)[:, None]).astype(np.float32)
    diagonal = rng.permutation(33)[:5]
    expected = couplings.copy()
    expected[np.arange(5), diagonal] = 0
    words, scales = quantise_couplings(couplings, diagonal, bits)
    assert (np.abs(words - expected / scales[:, None]) <= 0.51).all()
    assert (np.abs(words).max(axis=1) == 2 ** (bits - 1) - 1).all()


@given(seeds, st.integers(-12, 12), st.integers(-9, 3), st.integers(26, 46))
def test_quantise_fields_any_scale_avoids_overflow_and_resolves_threshold(
    seed, decade, eta_decade, sum_bits
):
    rng = np.random.default_rng(seed)
    weights, fields = rng.standard_normal((2, 300)) * 10.0**decade
    eta = 10.0 ** (decade + eta_decade)
    words = quantise_fields(weights / 1000, fields, eta, ControllerSpec(sum_bits=sum_bits))
    max_sum = int(np.abs(words.fields).max()) + 128 * int(np.abs(words.values).sum())
    assert max_sum < 2 ** (sum_bits - 1)
    assert abs(words.threshold * words.lsb_value - eta) <= eta / 1000
    is_unambiguous = np.abs(np.abs(fields) - eta) > eta / 100
    assert ((np.abs(words.fields) > words.threshold) == (np.abs(fields) > eta))[
        is_unambiguous
    ].all()
