import numpy as np
import pytest

import cimcs
from cimcs.imaging.measurements import as_measurements
from cimcs.imaging.scan import to_kspace


def build_radial_kspace(head):
    """Each spoke is the spectrum of a projection."""
    angles, radii = np.linspace(0, np.pi, 40, endpoint=False), np.arange(-32, 32) / 64
    y, x = np.mgrid[-32:32, -32:32]
    projections = (y * np.sin(angle) + x * np.cos(angle) for angle in angles)
    return [
        np.exp(-2j * np.pi * np.outer(radii, projection)) @ head.image.ravel()
        for projection in projections
    ]


def build_3d_kspace(head):
    spectrum = np.fft.fftshift(np.fft.fft(np.hanning(16)))
    return head.kspace * spectrum[:, None, None]


def build_coil_kspace(head):
    return to_kspace(head.maps * head.image) * head.mask


INVALID_INPUTS = {
    "non-Cartesian": lambda head: {"kspace": build_radial_kspace(head)},
    "list of samples.*non-Cartesian": lambda head: {"kspace": head.kspace[head.mask]},
    "only 0 and 1.*non-Cartesian": lambda head: {"mask": head.image},
    "3-D": lambda head: {"kspace": build_3d_kspace(head), "axes": "syx"},
    "along its x axis": lambda head: {"kspace": np.fft.fftshift(head.kspace, 1)},
    "centred already": lambda head: {"centred": False},
    "must be complex": lambda head: {"kspace": head.image},
    r"kspace\[0, 0\] is \(nan": lambda head: {"kspace": head.kspace * np.nan},
    "empty": lambda head: {"kspace": head.kspace[:0]},
    "zero at every sampled": lambda head: {"kspace": head.kspace * 0},
    "nothing is sampled": lambda head: {"mask": np.zeros(64)},
    "slices are 64 x 64": lambda head: {"mask": head.mask[1:]},
    "transposed": lambda head: {"mask": head.mask.T},
    "same for every coil": lambda head: {
        "kspace": build_coil_kspace(head),
        "mask": head.maps.real > 0,
    },
    "maps has shape": lambda head: {"kspace": build_coil_kspace(head), "maps": head.maps[:3]},
    "fully sampled centre": lambda head: {
        "kspace": build_coil_kspace(head) * (np.arange(64) != 33)
    },
    "a letter for each axis": lambda head: {"axes": "cyx"},
    "up to 128 coils": lambda head: {"kspace": np.ones((129, 4, 4), complex), "axes": "cyx"},
    "eta": lambda head: {"eta": -1},
    "unknown field `wavelet`": lambda head: {"wavelet": "db2"},
    "orthogonal": lambda head: {"wavelets": "db2,bior2.2"},
}


@pytest.mark.parametrize("cause", INVALID_INPUTS)
def test_reconstruct_image_invalid_input_reports_cause(head, cause):
    with pytest.raises(cimcs.InputError, match=cause):
        cimcs.reconstruct_image(**{"kspace": head.kspace} | INVALID_INPUTS[cause](head))


def test_as_measurements_per_slice_masks_are_preserved(head):
    full = to_kspace(head.maps * head.image) * np.ones((2, 1, 1, 1))
    masks = np.array([head.mask, head.mask.T])
    for mask in (masks, masks[:, None]):
        np.testing.assert_array_equal(as_measurements(full, mask, None, "scyx", True).masks, masks)
