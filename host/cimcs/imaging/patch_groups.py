"""A non-local prior learnt from the image: each group of similar patches is one Gaussian.

Refitting the covariances and applying their Wiener filters in turn is reweighted least squares
for the sum of log det(covariance) over the groups, so it favours groups of low rank.
Planes are 2-D float32 arrays, with sides of at least `_WIDTH`.
"""

import numpy as np
from numpy.typing import NDArray

from cimcs.bases.wavelets import Planes
from cimcs.utils.jit import inlined, kernel

Corners = NDArray[np.int32]  # (groups, patches, 2): the top left pixel of each patch

# In pixels: a patch's side, the spacing of the groups' reference patches, and the search radius.
_WIDTH = 5
_STRIDE = 4
_SEARCH_RADIUS = 10
_PATCH_SIZE = _WIDTH * _WIDTH
_GROUP_SIZE = 32


@kernel
def match_patches(guide: Planes) -> Corners:
    """Return each reference patch of `guide`, followed by the most similar patches near it."""
    rows, columns = guide.shape[0] - _WIDTH + 1, guide.shape[1] - _WIDTH + 1
    group_rows = (rows + _STRIDE - 2) // _STRIDE + 1
    group_columns = (columns + _STRIDE - 2) // _STRIDE + 1
    corners = np.empty((group_rows * group_columns, _GROUP_SIZE, 2), np.int32)
    distances = np.empty(2 * _SEARCH_RADIUS + 1, np.float32)
    nearest = np.empty(_GROUP_SIZE, np.float32)
    for group in range(len(corners)):
        top = min(group // group_columns * _STRIDE, rows - 1)
        left = min(group % group_columns * _STRIDE, columns - 1)
        first = max(0, left - _SEARCH_RADIUS)
        count = min(columns, left + _SEARCH_RADIUS + 1) - first
        matches = corners[group]
        for rank in range(_GROUP_SIZE):
            matches[rank, 0], matches[rank, 1], nearest[rank] = top, left, np.inf
        nearest[0] = -1
        for row in range(max(0, top - _SEARCH_RADIUS), min(rows, top + _SEARCH_RADIUS + 1)):
            for i in range(np.uint64(count)):
                distances[i] = 0
            for row_offset in range(_WIDTH):
                reference = guide[top + row_offset, left:]
                line = guide[row + row_offset, first:]
                for i in range(np.uint64(count)):
                    distance = distances[i]
                    for offset in range(np.uint64(_WIDTH)):
                        difference = line[i + offset] - reference[offset]
                        distance += difference * difference
                    distances[i] = distance
            for i in range(count):
                if distances[i] < nearest[-1] and (row != top or first + i != left):
                    rank = _GROUP_SIZE - 1
                    while nearest[rank - 1] > distances[i]:
                        nearest[rank] = nearest[rank - 1]
                        matches[rank, 0] = matches[rank - 1, 0]
                        matches[rank, 1] = matches[rank - 1, 1]
                        rank -= 1
                    nearest[rank], matches[rank, 0], matches[rank, 1] = distances[i], row, first + i
    return corners


@inlined
def _gather_group(plane: Planes, corners: Corners, patches: Planes) -> None:
    """Write one patch to each row of `patches`, minus the group's mean intensity."""
    for index in range(_GROUP_SIZE):
        top, left = np.uint64(corners[index, 0]), np.uint64(corners[index, 1])
        for row in range(np.uint64(_WIDTH)):
            for column in range(np.uint64(_WIDTH)):
                patches[index, row * np.uint64(_WIDTH) + column] = plane[top + row, left + column]
    values = patches.reshape(-1)
    total = np.float32(0)
    for i in range(len(values)):
        total += values[i]
    mean = total / np.float32(len(values))
    for i in range(len(values)):
        values[i] -= mean


@kernel
def fit_filters(plane: Planes, corners: Corners, variance: float) -> Planes:
    """Return variance (covariance + variance)⁻¹ for each group: it extracts a patch's noise."""
    filters = np.empty((len(corners), _PATCH_SIZE, _PATCH_SIZE), np.float32)
    patches = np.empty((_GROUP_SIZE, _PATCH_SIZE), np.float32)
    covariance = np.empty((_PATCH_SIZE, _PATCH_SIZE), np.float32)
    # Rows are padded to whole SIMD vectors.
    matrix = np.zeros((_PATCH_SIZE, 32), np.float32)
    pivot_row = np.empty(32, np.float32)
    scale = np.float32(1 / (variance * _GROUP_SIZE))
    for group in range(len(corners)):
        _gather_group(plane, corners[group], patches)
        np.dot(patches.T, patches, covariance)
        for row in range(_PATCH_SIZE):
            for i in range(_PATCH_SIZE):
                matrix[row, i] = covariance[row, i] * scale
            matrix[row, row] += 1
        for pivot in range(_PATCH_SIZE):  # Gauss-Jordan in place
            # Pivots of I + covariance are at least 1, unless rounding has made them smaller.
            inverse_pivot = np.float32(1) / max(matrix[pivot, pivot], np.float32(1))
            matrix[pivot, pivot] = 1
            for i in range(32):
                pivot_row[i] = matrix[pivot, i] * inverse_pivot
            for row in range(_PATCH_SIZE):
                factor = matrix[row, pivot]
                matrix[row, pivot] = 0
                for i in range(32):
                    matrix[row, i] -= factor * pivot_row[i]
            for i in range(32):
                matrix[pivot, i] = pivot_row[i]
        for row in range(_PATCH_SIZE):
            for i in range(_PATCH_SIZE):
                filters[group, row, i] = matrix[row, i]
    return filters


@kernel
def apply_filters(plane: Planes, corners: Corners, filters: Planes) -> Planes:
    """Return `plane` minus the mean of each pixel's noise estimates."""
    noise, counts = np.zeros_like(plane), np.zeros_like(plane)
    patches = np.empty((_GROUP_SIZE, _PATCH_SIZE), np.float32)
    filtered = np.empty_like(patches)
    for group in range(len(corners)):
        _gather_group(plane, corners[group], patches)
        np.dot(patches, filters[group], filtered)
        for index in range(_GROUP_SIZE):
            top, left = np.uint64(corners[group, index, 0]), np.uint64(corners[group, index, 1])
            for row in range(np.uint64(_WIDTH)):
                for column in range(np.uint64(_WIDTH)):
                    value = filtered[index, row * np.uint64(_WIDTH) + column]
                    noise[top + row, left + column] += value
                    counts[top + row, left + column] += np.float32(1)
    return plane - noise / counts
