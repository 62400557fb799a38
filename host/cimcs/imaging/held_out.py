"""Validation on held-out samples: how much of a change to the image do they support?"""

from collections.abc import Sequence

import numpy as np
import scipy  # loads special lazily

from cimcs.imaging.masks import SamplingMask, compute_frequency_radius
from cimcs.imaging.scan import ComplexArray
from cimcs.linalg.arrays import Indices

_HELD_OUT_FRACTION = 0.02
_MIN_CYCLES_PER_PIXEL = 0.1
_MIN_GROUP_COUNT = 3
_CONFIDENCE = 0.975


def draw_held_out(mask: SamplingMask, rng: np.random.Generator) -> tuple[SamplingMask, Indices]:
    """Return a mask of held-out samples, and for each one the index of its group.

    A group is a sample, or a whole line if `mask` consists of lines: a sample of a measured line is
    easier to predict than a missing line. The mask is empty if there are too few groups.
    """
    radius = compute_frequency_radius(mask.shape)
    labels = np.arange(mask.size).reshape(mask.shape)
    for axis in (0, 1):
        if (mask & mask.all(axis, keepdims=True)).sum() > mask.sum() / 2:
            radius = radius.min(axis, keepdims=True)
            labels = np.broadcast_to(labels.min(axis, keepdims=True), mask.shape)
            break
    candidates = np.unique(labels[mask & (radius > _MIN_CYCLES_PER_PIXEL)])
    count = max(_MIN_GROUP_COUNT, round(_HELD_OUT_FRACTION * len(candidates)))
    selected = rng.permutation(candidates)[: count if len(candidates) >= 2 * count else 0]
    held_out = mask & np.isin(labels, selected)
    return held_out, np.unique(labels[held_out], return_inverse=True)[1]


def select_change(
    residual: ComplexArray, changes: Sequence[ComplexArray], groups: Indices
) -> tuple[int, float]:
    """Return the index of the change that best predicts `residual`, and its weight in [0, 1].

    `residual` and each change have shape (coils, held-out samples). The weight is the lower
    confidence limit of the least-squares weight, with errors clustered by `groups`.
    """
    fits = [_fit_weight(residual, change, groups) for change in changes]
    index = int(np.argmax([error_reduction for _, error_reduction in fits]))
    return index, fits[index][0]


def _fit_weight(
    residual: ComplexArray, change: ComplexArray, groups: Indices
) -> tuple[float, float]:
    """Return the weight, and the squared error that it removes from `residual`."""
    energies = np.bincount(groups, (np.abs(change) ** 2).sum(axis=0))
    products = np.bincount(groups, (change.conj() * residual).real.sum(axis=0))
    energy, product = float(energies.sum()), float(products.sum())
    if energy == 0:
        return 0.0, 0.0
    degrees_of_freedom = len(energies) - 1
    scatter = np.sum((products - product / energy * energies) ** 2)
    deviation = np.sqrt(scatter * len(energies) / degrees_of_freedom)
    margin = scipy.special.stdtrit(degrees_of_freedom, _CONFIDENCE) * deviation
    weight = float(np.clip((product - margin) / energy, 0, 1))
    return weight, weight * (2 * product - weight * energy)
