"""The patch kernels and the held-out weight, against plain NumPy and SciPy."""

import numpy as np
import pytest
import scipy.stats
from numpy.lib.stride_tricks import sliding_window_view

from cimcs.imaging.held_out import draw_held_out, select_change
from cimcs.imaging.masks import compute_frequency_radius, random_mask
from cimcs.imaging.patch_groups import apply_filters, fit_filters, match_patches


@pytest.mark.parametrize("shape", [(16, 24), (31, 14)])
def test_patch_groups_random_plane_match_dense_wiener_filters(shape):
    plane = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    windows = sliding_window_view(plane.astype(float), (5, 5))
    corners = match_patches(plane)
    noise, counts = np.zeros((2, *shape))
    for group in corners:
        top, left = group[0]
        distances = ((windows - windows[top, left]) ** 2).sum(axis=(2, 3))
        nearby = distances[max(0, top - 10) : top + 11, max(0, left - 10) : left + 11]
        np.testing.assert_allclose(distances[tuple(group.T)], np.sort(nearby, None)[:32], rtol=1e-5)
        patches = windows[tuple(group.T)].reshape(32, 25)
        patches -= patches.mean()
        estimates = 0.3 * patches @ np.linalg.inv(patches.T @ patches / 32 + 0.3 * np.eye(25))
        for (row, column), estimate in zip(group, estimates, strict=True):
            noise[row : row + 5, column : column + 5] += estimate.reshape(5, 5)
            counts[row : row + 5, column : column + 5] += 1
    filtered = apply_filters(plane, corners, fit_filters(plane, corners, 0.3))
    np.testing.assert_allclose(filtered, plane - noise / counts, atol=1e-4)


@pytest.mark.parametrize("axis", [0, 1])
def test_draw_held_out_line_mask_holds_out_whole_outer_lines(axis):
    mask = random_mask((64, 64), 0.4, "lines").swapaxes(0, axis)
    held_out, groups = draw_held_out(mask, np.random.default_rng(0))
    assert held_out.all(1 - axis).sum() == 3
    assert np.bincount(groups).tolist() == [64] * 3
    assert (mask & (compute_frequency_radius(mask.shape) > 0.1))[held_out].all()


def test_select_change_informative_change_gets_lower_confidence_limit():
    rng = np.random.default_rng(0)
    useful, unrelated = np.exp(2j * np.pi * rng.random((2, 1, 200)))
    residual = 0.6 * useful + rng.normal(size=useful.shape)
    groups = np.arange(200)
    test = scipy.stats.ttest_1samp((useful.conj() * residual).real[0], 0)
    expected = pytest.approx(test.confidence_interval(0.95).low)
    assert select_change(residual, [unrelated, useful], groups) == (1, expected)
    assert select_change(residual, [-useful, 0 * useful], groups)[1] == 0
