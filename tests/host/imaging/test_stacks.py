"""Stacks and 3-D scans: threads, memory and the readout transform."""

import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import cimcs
from cimcs import reconstruct_image
from cimcs.imaging.masks import random_mask
from cimcs.imaging.scan import to_kspace
from cimcs.machines import served_emulator

VOLUME_AXES = (-3, -2, -1)


def to_volume_kspace(image):
    spectrum = np.fft.fftn(np.fft.ifftshift(image, VOLUME_AXES), axes=VOLUME_AXES, norm="ortho")
    return np.fft.fftshift(spectrum, VOLUME_AXES)


@pytest.fixture(scope="module")
def volume(head):
    return np.array([np.roll(head.image[::2, ::2], shift, 0) for shift in range(3)])


@pytest.mark.parametrize("open_server", [nullcontext, served_emulator])
def test_reconstruct_image_any_thread_count_equals_single_slices(head, volume, open_server):
    kspace = to_kspace(volume[:, None] * head.maps[:, ::2, ::2]) * random_mask((32, 32), 0.5)
    options = {"shifts": 1, "wavelets": "haar,db2", "working_set": 256, "eta": 0.01}
    expected = [reconstruct_image(each, axes="cyx", **options).image for each in kspace]
    with open_server() as address:
        for thread_count in (1, 3):
            with threadpool_limits(thread_count):
                result = reconstruct_image(kspace, axes="scyx", machine=address, **options)
            np.testing.assert_array_equal(result.image, expected)
            assert result.uploads == 6


def test_reconstruct_image_error_in_a_thread_is_raised(head):
    masks = np.array([head.mask, head.mask & (np.arange(64) != 33)])
    with threadpool_limits(2), pytest.raises(cimcs.InputError, match="fully sampled centre"):
        reconstruct_image(to_kspace(head.maps * head.image) * masks[:, None], axes="scyx", rounds=0)


def test_reconstruct_image_more_slices_add_only_their_output_to_memory(head):
    kspace = (to_kspace(head.maps * head.image) * head.mask).astype("c8")

    def measure_peak_bytes(slice_count):
        stack = np.array([kspace] * slice_count)
        tracemalloc.start()
        with threadpool_limits(1):
            reconstruct_image(stack, axes="scyx", rounds=0)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    _, small, large = map(measure_peak_bytes, (1, 1, 3))
    assert (large - small) / 2 < 1.5 * 16 * head.image.size


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_reconstruct_image_3d_kspace_finds_readout_on_any_axis(volume, order):
    mask = random_mask((32, 32), 0.5)
    kspace = to_volume_kspace(volume.transpose(order))
    result = reconstruct_image(kspace, mask[None].transpose(order), axes="zyx", rounds=0)
    zero_filled_error = np.linalg.norm(kspace * ~mask[None].transpose(order))
    assert (result.axes, len(result.eta), result.sampled_fraction) == ("zyx", 3, 0.5)
    assert np.linalg.norm(result.image - volume.transpose(order)) < zero_filled_error / 2


def test_reconstruct_image_fully_sampled_3d_kspace_is_exact(head, volume):
    maps = head.maps[:, None, ::2, ::2]
    mask = np.ones((1, 1, 1))
    image = reconstruct_image(to_volume_kspace(maps * volume), mask, maps=maps, axes="czyx").image
    np.testing.assert_allclose(image, volume, atol=1e-9)
    uncentred = np.fft.fftn(volume, norm="ortho")
    image = reconstruct_image(uncentred, mask, axes="zyx", centred=False).image
    np.testing.assert_allclose(image, volume, atol=1e-9)


def test_reconstruct_image_invalid_3d_kspace_reports_cause(volume):
    kspace = to_volume_kspace(np.concatenate([volume, volume[::-1]]))
    for cause, arguments in {
        "one fully sampled axis": (kspace, np.random.default_rng(0).random(kspace.shape) < 0.5),
        "three encoded axes": (kspace, np.ones((32, 32))),
        "not centred along its z axis": (np.fft.ifftshift(kspace, 0), np.ones((1, 1, 1))),
    }.items():
        with pytest.raises(cimcs.InputError, match=cause):
            reconstruct_image(*arguments, axes="zyx")
