from typing import NamedTuple

import numpy as np
import pytest

from cimcs.imaging.masks import random_mask
from cimcs.imaging.paper_experiment import sample_slice
from cimcs.imaging.scan import to_kspace


class HeadScan(NamedTuple):
    image: np.ndarray
    mask: np.ndarray
    kspace: np.ndarray  # zero where not sampled
    maps: np.ndarray  # of four coils


@pytest.fixture(scope="session")
def head():
    """A real slice at 64 x 64, and 35% of its k-space. All arrays are read-only."""
    image = sample_slice().reshape(64, 4, 64, 4).mean(axis=(1, 3))
    mask = random_mask(image.shape, 0.35, seed=7)
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    offsets = x + 1j * y - 1.5 * 1j ** np.arange(4)[:, None, None]
    maps = 1 / offsets / np.linalg.norm(1 / offsets, axis=0)
    arrays = HeadScan(image, mask, to_kspace(image) * mask, maps)
    for array in arrays:
        array.flags.writeable = False
    return arrays
