import numpy as np
import pytest
import pywt
import scipy.linalg
from click.testing import CliRunner

import cimcs
from cimcs.bases.coherence import local_coherence
from cimcs.cli import main
from cimcs.imaging.masks import compute_frequency_radius, random_mask
from cimcs.imaging.sampling_advice import assess_mask, coherence_mask, kspace_coherence
from cimcs.imaging.scan import to_kspace

DFT = np.fft.fft(np.eye(16), norm="ortho")
HADAMARD = scipy.linalg.hadamard(16) / 4


def create_wavelet_transform(name, levels):
    return lambda x: pywt.coeffs_to_array(pywt.wavedec2(x, name, "periodization", levels))[0]


def test_coherence_standard_bases_matches_known_values():
    assert cimcs.coherence(DFT) == pytest.approx(1)
    assert cimcs.coherence(DFT[:5]) == pytest.approx(1)
    assert cimcs.coherence(np.eye(16, dtype=int)) == 16
    assert cimcs.coherence(DFT, DFT) == pytest.approx(16)
    assert cimcs.is_flat_modulus(HADAMARD)
    assert not cimcs.is_flat_modulus(HADAMARD + 1e-6)


@pytest.mark.parametrize("levels", [1, 2, 4])
def test_coherence_fourier_with_haar_is_four_to_the_levels(levels):
    mu = cimcs.coherence(to_kspace, create_wavelet_transform("haar", levels), (16, 16))
    assert mu == pytest.approx(4**levels)


def test_dense_operator_function_basis_maps_pixels_to_columns():
    np.testing.assert_array_equal(cimcs.dense_operator(np.cumsum, 3), np.tril(np.ones((3, 3))))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((4 * DFT,), "norms 4 to 4"),
        ((np.full((4, 4), 0.5),), "not orthogonal"),
        ((DFT, np.eye(4)), "16 pixels"),
        ((np.fft.fft,), "shape"),
        (([[np.nan]],), "finite"),
    ],
)
def test_coherence_invalid_basis_raises_with_cause(arguments, cause):
    with pytest.raises(cimcs.InputError, match=cause):
        cimcs.coherence(*arguments)


def test_kspace_coherence_wavelet_basis_matches_dense_result():
    dense = local_coherence(to_kspace, create_wavelet_transform("db2", 2), (16, 24))
    np.testing.assert_allclose(kspace_coherence((16, 24), "db2", 2).ravel(), dense, atol=1e-12)
    assert np.sum(kspace_coherence((64, 64), "haar", 6) ** 2) == pytest.approx(10.0, abs=0.02)


def test_coherence_mask_over_seeds_follows_local_coherence():
    density = kspace_coherence((16, 16), "haar", 2) ** 2
    masks = [coherence_mask((16, 16), 1 / 16, "haar", 2, seed=seed) for seed in range(400)]
    assert {mask.sum() for mask in masks} == {16}
    np.testing.assert_allclose(np.mean(masks, axis=0), 16 * density / density.sum(), atol=0.07)
    lines = coherence_mask((33, 20), 1 / 3, lines=True)
    assert lines.all(axis=1).sum() == lines.any(axis=1).sum() == 11


def test_assess_mask_unsuitable_mask_reports_its_fault():
    shape = (64, 64)
    alternate_rows = np.zeros((64, 64))
    alternate_rows[::2] = 1
    assert assess_mask(random_mask(shape, 0.25)).faults == []
    for mask, fault in [
        (random_mask(shape, 0.25, "uniform"), "coarsest image"),
        (compute_frequency_radius(shape) < 0.15, "hardly measures level 1"),
        (alternate_rows, "less regularly"),
    ]:
        assert fault in " ".join(assess_mask(mask).faults)


def test_coherence_command_masks_and_matrices_prints_assessment(tmp_path):
    def run_coherence_command(*arguments):
        result = CliRunner().invoke(main, ["coherence", *map(str, arguments)])
        return result.exit_code, result.output

    mask, dft, hadamard = (tmp_path / f"{name}.npy" for name in ("mask", "dft", "hadamard"))
    code, output = run_coherence_command("--shape", 50, 64, "-o", mask)
    assert (code, output.count("does NOT suit"), np.load(mask).sum()) == (0, 1, 800)
    assert "NOT" not in run_coherence_command("--mask", mask)[1]
    assert "--shape is (8, 8)" in run_coherence_command("--mask", mask, "--shape", 8, 8)[1]
    np.save(dft, DFT)
    np.save(hadamard, HADAMARD)
    assert "Coherence 1 " in run_coherence_command(dft)[1]
    assert "however they are drawn" in run_coherence_command(dft, "--basis", dft)[1]
    assert "Coherence 16 " in run_coherence_command(dft, "--basis", hadamard)[1]
    assert run_coherence_command(dft, "--lines")[0] == 1
    assert run_coherence_command()[0] == 2
