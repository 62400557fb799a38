import numpy as np
import pytest
import pywt
from hypothesis import given, settings
from hypothesis import strategies as st

from cimcs import InputError
from cimcs.bases.wavelets import WaveletBasis


@pytest.mark.filterwarnings("ignore:Level value")
@settings(max_examples=60)
@given(
    wavelet=st.sampled_from(["haar", "db2", "db3", "sym4", "coif2", "db10"]),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    levels=st.integers(1, 4),
    shift=st.tuples(st.integers(0, 9), st.integers(0, 9)),
)
def test_wavelet_basis_any_shape_matches_pywavelets_and_inverts(wavelet, shape, levels, shift):
    basis = WaveletBasis(shape, wavelet, levels)
    image = np.random.default_rng(0).standard_normal((2, *basis.grid))
    coefficients = basis.analyse(image, shift)
    for plane, actual in zip(image, coefficients, strict=True):
        expected = pywt.wavedec2(np.roll(plane, shift, (0, 1)), wavelet, "periodization", levels)
        np.testing.assert_allclose(actual, pywt.coeffs_to_array(expected)[0], atol=1e-10)
    np.testing.assert_allclose(basis.synthesise(coefficients, shift), image, atol=1e-9)


@pytest.mark.parametrize("name", ["bior2.2", "dmey", "morl", ""])
def test_wavelet_basis_non_orthogonal_wavelet_raises(name):
    with pytest.raises(InputError, match="orthogonal"):
        WaveletBasis((8, 8), name, 1)
