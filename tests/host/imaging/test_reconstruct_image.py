import numpy as np
import pytest

import cimcs
from cimcs import reconstruct_image
from cimcs.bases.wavelets import WaveletBasis
from cimcs.imaging.lasso import solve_lasso
from cimcs.imaging.masks import compute_frequency_radius, random_mask
from cimcs.imaging.scan import Scan, from_planes, to_image, to_kspace
from cimcs.imaging.simulation import compute_psnr_db
from cimcs.machines import served_emulator

FAST_OPTIONS = {"shifts": 1, "working_set": 512}


def reconstruct_fast(*arguments, **options):
    return reconstruct_image(*arguments, **FAST_OPTIONS | options)


def compute_gain_db(image, truth, kspace):
    """Return the reduction of the complex error relative to zero filling."""
    return 20 * np.log10(np.linalg.norm(to_image(kspace) - truth) / np.linalg.norm(image - truth))


@pytest.fixture(scope="module")
def reference(head):
    return reconstruct_fast(head.kspace)


def test_reconstruct_image_defaults_beat_best_lasso_and_preserve_samples(head):
    result = reconstruct_image(head.kspace)
    scan = Scan(head.kspace[None], head.mask)
    basis = WaveletBasis((64, 64), "db2", 3)
    start = scan.compute_zero_filled(2, basis.grid)
    rng = np.random.default_rng(0)
    path = (solve_lasso(scan, basis, start, [eta] * 200, rng) for eta in (3e-4, 1e-3, 3e-3, 1e-2))
    best = max(
        compute_psnr_db(from_planes(scan.enforce_data_consistency(image), (64, 64)), head.image)
        for image in path
    )
    assert compute_psnr_db(result.image, head.image) > best + 2
    np.testing.assert_allclose(to_kspace(result.image) * head.mask, head.kspace, atol=1e-12)
    assert (result.uploads, len(result.history)) == (3, 12)
    assert all(step.flips > 0 for step in result.history)


@pytest.mark.parametrize("scale", [2.0**-600, 1e-6, 1e6, 1j])
def test_reconstruct_image_scaled_kspace_scales_result(head, reference, scale):
    result = reconstruct_fast(head.kspace * scale)
    np.testing.assert_allclose(result.image / scale, reference.image, atol=5e-3)
    assert result.eta / abs(scale) == pytest.approx(reference.eta, rel=0.05)


def test_reconstruct_image_explicit_eta_has_kspace_units(head):
    low, high = (reconstruct_fast(head.kspace * 1e6, eta=eta).history for eta in (1e3, 1e5))
    assert high[0].eta == pytest.approx(1e5)
    assert 100 < high[0].support_size < low[0].support_size / 3


def test_reconstruct_image_positive_gamma_reduces_roughness(head, reference):
    def compute_roughness(image):
        return np.linalg.norm(np.diff(image, 2))

    assert compute_roughness(
        reconstruct_fast(head.kspace, gamma=0.1).image
    ) < 0.9 * compute_roughness(reference.image)


@pytest.mark.parametrize("shape", [(63, 51), (37, 64)])
def test_reconstruct_image_odd_size_with_phase_beats_zero_filling(head, shape):
    y, x = np.mgrid[: shape[0], : shape[1]]
    truth = head.image[: shape[0], : shape[1]] * np.exp(1j * (y / 20 + (x / 30) ** 2))
    kspace = to_kspace(truth) * random_mask(shape, 0.35)
    assert compute_gain_db(reconstruct_fast(kspace).image, truth, kspace) > 4


def test_reconstruct_image_slice_smaller_than_wavelet_beats_zero_filling():
    kspace = to_kspace(np.ones((3, 5)) + np.eye(3, 5)) * [0, 1, 1, 1, 1]
    assert (
        compute_gain_db(reconstruct_fast(kspace).image, np.ones((3, 5)) + np.eye(3, 5), kspace) > 0
    )


def test_reconstruct_image_undersampled_centre_beats_zero_filling(head):
    probability = 0.8 * np.exp(-0.5 * (compute_frequency_radius((64, 64)) / 0.3) ** 2)
    kspace = to_kspace(head.image) * (np.random.default_rng(3).random((64, 64)) < probability)
    assert compute_gain_db(reconstruct_fast(kspace).image, head.image, kspace) > 15


def test_reconstruct_image_noise_raises_eta_and_denoising_improves_psnr(head, reference):
    noise = np.random.default_rng(0).normal(0, 0.04, (64, 64, 2)) @ [1, 1j]
    kspace = (to_kspace(head.image) + noise) * random_mask((64, 64), 0.7)
    with_samples, denoised = (
        reconstruct_image(kspace, keep_samples=keep) for keep in (True, False)
    )
    assert with_samples.eta > 10 * reference.eta
    assert (
        compute_psnr_db(denoised.image, head.image)
        > compute_psnr_db(with_samples.image, head.image) + 1
    )


def test_reconstruct_image_float_mask_undersamples_full_kspace(head, reference):
    result = reconstruct_fast(to_kspace(head.image), head.mask.astype(float))
    np.testing.assert_array_equal(result.image, reference.image)


def test_reconstruct_image_vector_mask_selects_whole_lines(head):
    line = random_mask((64, 64), 0.4, "lines")[:, 0]
    for mask in (line[:, None], line[None]):
        kspace = to_kspace(head.image) * mask
        image = reconstruct_fast(kspace, line).image
        np.testing.assert_array_equal(image, reconstruct_fast(kspace).image)
        assert compute_gain_db(image, head.image, kspace) > 3


def test_reconstruct_image_fully_sampled_runs_no_anneal(head):
    result = reconstruct_image(to_kspace(head.image), np.ones(64))
    np.testing.assert_allclose(result.image, head.image, atol=1e-12)
    assert result.anneals == 0
    uneven = head.maps * np.geomspace(1e-3, 10, 64)
    image = reconstruct_image(to_kspace(uneven * head.image), maps=uneven).image
    np.testing.assert_allclose(image, head.image, atol=1e-9)


def test_reconstruct_image_uncentred_kspace_requires_centred_false(head):
    truth = head.image[:63]
    mask = random_mask(truth.shape, 0.35)
    kspace = np.fft.fft2(truth, norm="ortho") * np.fft.ifftshift(mask)
    with pytest.raises(cimcs.InputError, match=r"not centred.*centred=False \(--not-centred\)"):
        reconstruct_fast(kspace)
    assert (
        compute_gain_db(
            reconstruct_fast(kspace, centred=False).image, truth, to_kspace(truth) * mask
        )
        > 6
    )


def test_reconstruct_image_stack_preserves_axis_order(head, reference):
    stack = np.array([head.kspace, 0 * head.kspace, to_kspace(head.image.T) * head.mask.T])
    first, last = reconstruct_fast(stack), reconstruct_fast(stack.transpose(1, 2, 0)[..., None])
    assert (first.axes, last.axes) == ("syx", "yxss")
    np.testing.assert_array_equal(first.image[0], reference.image)
    np.testing.assert_array_equal(last.image[..., 0].transpose(2, 0, 1), first.image)
    assert not first.image[1].any()
    assert compute_gain_db(first.image[2], head.image.T, stack[2]) > 6


def test_reconstruct_image_several_coils_beat_one_coil(head):
    mask = np.zeros((64, 1), bool)
    mask[::3] = mask[26:38] = True
    kspace = to_kspace(head.maps * head.image) * mask
    single = compute_psnr_db(
        reconstruct_fast(to_kspace(head.image) * mask, rounds=0, wavelets="db2").image, head.image
    )
    estimated, with_true_maps = (
        reconstruct_fast(kspace),
        reconstruct_fast(kspace * 5, maps=head.maps * 5),
    )
    assert estimated.axes == with_true_maps.axes == "cyx"
    assert compute_psnr_db(estimated.image, head.image) > max(single, 33)
    assert np.abs(with_true_maps.image - head.image).std() < 0.01


def test_reconstruct_image_zero_sensitivity_gives_zero_pixels(head):
    maps = head.maps * (head.image > 0.02)
    image = reconstruct_fast(to_kspace(maps * head.image) * head.mask, maps=maps).image
    assert not image[head.image <= 0.02].any()


def test_reconstruct_image_served_machine_gives_same_image(head, reference):
    with served_emulator(pulses=600) as address:
        np.testing.assert_array_equal(
            reconstruct_fast(head.kspace, machine=address).image, reference.image
        )


def test_reconstruct_image_small_machine_gives_equal_psnr(head):
    truth = head.image[::2, ::2]
    kspace = to_kspace(truth) * random_mask(truth.shape, 0.4)
    with cimcs.open_machine(pulses=40) as machine:
        small_machine_result = reconstruct_fast(kspace, machine=machine)
    assert small_machine_result.uploads == 6
    assert compute_psnr_db(small_machine_result.image, truth) == pytest.approx(
        compute_psnr_db(reconstruct_fast(kspace).image, truth), abs=0.1
    )


def test_reconstruct_image_empty_machine_supports_get_zero_weight(head, monkeypatch):
    with cimcs.open_machine() as machine:
        anneal = machine.anneal

        def anneal_to_empty_support(request):
            result = anneal(request)
            result.signs[:] = False
            return result

        monkeypatch.setattr(machine, "anneal", anneal_to_empty_support)
        validated, unvalidated = (
            reconstruct_fast(head.kspace, machine=machine, eta=eta) for eta in (None, 1e-3)
        )
    assert (validated.l0_weight[0], unvalidated.l0_weight[0]) == (0, 1)
    np.testing.assert_array_equal(validated.image, reconstruct_fast(head.kspace, rounds=0).image)
    assert compute_gain_db(unvalidated.image, head.image, head.kspace) < 1


@pytest.mark.parametrize("pattern", ["variable", "lines"])
@pytest.mark.parametrize("coil_count", [1, 4])
def test_reconstruct_image_noisy_scan_l0_stage_costs_under_a_tenth_db(head, pattern, coil_count):
    noise = np.random.default_rng(1).normal(0, 0.03, (coil_count, 64, 64, 2)) @ [1, 1j]
    mask = random_mask((64, 64), 0.45, pattern) | (compute_frequency_radius((64, 64)) < 0.08)
    kspace = (to_kspace(head.image * (head.maps if coil_count > 1 else 1)) + noise) * mask
    warm_start, final = (
        compute_psnr_db(reconstruct_image(kspace, axes="cyx", rounds=rounds).image, head.image)
        for rounds in (0, 1)
    )
    assert final > warm_start - 0.1


def test_reconstruct_image_slow_convergence_l0_stage_costs_under_a_tenth_db(head):
    truth = np.kron(np.round(4 * head.image[::4, ::4]), np.ones((6, 6)))
    kspace = to_kspace(truth) * random_mask(truth.shape, 0.3)
    warm_start, final = (reconstruct_image(kspace, rounds=rounds) for rounds in (0, 1))
    assert compute_psnr_db(final.image, truth) > compute_psnr_db(warm_start.image, truth) - 0.1


def test_reconstruct_image_public_slice_beats_bart(shared_data):
    """docs/mri.md gives 57.51 dB on this mask, 0.14 dB of it from L0, and 50.57 dB for BART."""
    truth = np.load(shared_data / "mri" / "t1_coronal_slice.npy")
    kspace = to_kspace(truth) * random_mask(truth.shape, 0.25, seed=2027)
    warm_start, final = (
        compute_psnr_db(reconstruct_image(kspace, rounds=rounds).image, truth) for rounds in (0, 1)
    )
    assert final > max(57.51 - 0.2, warm_start + 0.05)
