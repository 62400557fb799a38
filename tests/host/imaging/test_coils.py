"""Noise, compression and maps against simulated coils, and scans from several coils."""

import numpy as np
import pytest

from cimcs import reconstruct_image
from cimcs.imaging.calibration import compute_compression_matrix, estimate_noise
from cimcs.imaging.coils import estimate_map_sets
from cimcs.imaging.masks import random_mask
from cimcs.imaging.scan import to_image, to_kspace
from cimcs.imaging.simulation import compute_psnr_db

CENTRE = np.s_[None, :, 20:44, 20:44]
LINES = (np.arange(64) % 2 == 0) | (abs(np.arange(64) - 32) < 8)


def generate_noise(shape, deviation):
    return np.random.default_rng(0).normal(0, deviation, (*shape, 2)) @ [1, 1j]


def build_maps(coil_count):
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    positions = 1.5 * np.exp(2j * np.pi * np.arange(coil_count) / coil_count)
    maps = 1 / (x + 1j * y - positions[:, None, None])
    return maps / np.linalg.norm(maps, axis=0)


def fold_columns(array):
    """Return the two parts of 64 columns that overlap in a field of view of 40."""
    outer = np.zeros_like(array[..., :40])
    outer[..., :12], outer[..., 28:] = array[..., 52:], array[..., :12]
    return np.array([array[..., 12:52], outer])


@pytest.mark.parametrize(("coil_count", "size"), [(2, 24), (4, 12), (8, 10), (32, 24)])
def test_estimate_noise_any_coil_count_and_centre_matches_deviation(head, coil_count, size):
    kspace = to_kspace(build_maps(coil_count) * head.image)
    region = slice(32 - size // 2, 32 + size // 2)
    centres = (kspace + generate_noise(kspace.shape, 0.02))[None, :, region, region]
    assert estimate_noise(centres) == pytest.approx(0.02, rel=0.2)


def test_compute_compression_matrix_mixed_coils_keeps_their_rank(head):
    mixing = generate_noise((16, 4), 1)
    kspace = np.tensordot(mixing, to_kspace(head.maps * head.image), 1)
    matrix = compute_compression_matrix((kspace + generate_noise(kspace.shape, 0.01))[CENTRE], 0.01)
    assert matrix.shape == (4, 16)
    np.testing.assert_allclose(matrix.conj().T @ matrix @ mixing, mixing, atol=0.1)


def test_estimate_map_sets_unfolded_object_gives_one_true_set(head):
    centres = to_kspace(head.maps * head.image)[CENTRE]
    (maps,) = estimate_map_sets(centres, (64, 64), 0)
    agreement = np.abs((maps.conj() * head.maps).sum(axis=0))
    assert agreement[head.image > 0.1].min() > 0.995


@pytest.mark.parametrize("has_maps", [False, True])
def test_reconstruct_image_folded_object_uses_two_sets(head, has_maps):
    maps = build_maps(8)
    coil_images = fold_columns(maps * head.image.T).sum(axis=0)
    rows = LINES[:, None] if has_maps else LINES[:, None] | (abs(np.arange(64) - 32) < 12)[:, None]
    kspace = to_kspace(coil_images) * rows
    map_sets = fold_columns(maps) if has_maps else None
    result = reconstruct_image(kspace, maps=map_sets, axes="cyx", shifts=1)
    one_set = reconstruct_image(kspace, maps=maps[..., 12:52], axes="cyx", rounds=0)
    truth = np.linalg.norm(coil_images, axis=0)
    assert (result.map_set_count[0], one_set.map_set_count[0]) == (2, 1)
    assert compute_psnr_db(result.image, truth) > max(55, compute_psnr_db(one_set.image, truth))


def test_reconstruct_image_non_orthogonal_sets_give_root_sum_of_squares(head):
    map_sets = fold_columns(build_maps(8))
    coil_images = (map_sets * fold_columns(head.image.T)[:, None]).sum(axis=0)
    image = reconstruct_image(to_kspace(coil_images), maps=5 * map_sets, axes="cyx").image
    np.testing.assert_allclose(5 * abs(image), np.linalg.norm(coil_images, axis=0), atol=1e-9)


@pytest.mark.parametrize("factor", [0, 0.5j])
def test_reconstruct_image_redundant_second_set_is_ignored(head, factor):
    kspace = to_kspace(head.maps * head.image)
    result = reconstruct_image(kspace, maps=[head.maps, factor * head.maps], axes="cyx")
    assert result.map_set_count[0] == 1
    np.testing.assert_allclose(result.image, head.image, atol=1e-9)


def test_reconstruct_image_given_maps_need_no_calibration_centre(head):
    kspace = to_kspace(head.maps * head.image) * (np.arange(64) % 2 == 0)
    image = reconstruct_image(kspace, maps=head.maps, axes="cyx", shifts=1).image
    assert compute_psnr_db(image, head.image) > 40


@pytest.mark.parametrize("scale", [2.0**-600, 1e6])
def test_reconstruct_image_two_coils_and_smallest_centre_beat_zero_filling(head, scale):
    mask = random_mask((64, 64), 0.4)
    mask[29:35, 29:35] = True
    mask[[28, 35], 32] = mask[32, [28, 35]] = False
    kspace = to_kspace(build_maps(2) * head.image) * mask
    image = reconstruct_image(kspace * scale, axes="cyx", rounds=0).image / scale
    zero_filled = np.linalg.norm(to_image(kspace), axis=0)
    assert compute_psnr_db(image, head.image) > compute_psnr_db(zero_filled, head.image) + 6


def test_reconstruct_image_echo_series_preserves_phase_between_echoes(head):
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    field = 1.5 * x + y**2
    echoes = head.image * np.exp((1j * field - 0.3) * np.arange(1, 3)[:, None, None])
    kspace = to_kspace(echoes[:, None] * head.maps) * LINES
    result = reconstruct_image(kspace, rounds=0)
    error = np.angle(result.image[1] * result.image[0].conj() / np.exp(1j * field))
    assert result.axes == "tcyx"
    assert np.sqrt(np.mean(error[head.image > 0.2] ** 2)) < 0.02


def test_reconstruct_image_frame_without_centre_uses_maps_of_its_series(head):
    masks = np.array([np.arange(64) % 2 == 0, LINES])[:, None, None]
    kspace = to_kspace(head.maps * head.image) * masks
    image = reconstruct_image(kspace, axes="tcyx", rounds=0).image
    assert compute_psnr_db(image[0], head.image) > 33
