"""Assign each axis of an array to the image, to slices or to coils."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cimcs_protocol.errors import InputError


class Axes:
    """One letter for each axis of an array.

    y and x are the image plane, z a third Fourier-encoded axis, and c the coils. s is for slices,
    which have their own coil maps, and t for a series of echoes or frames, which share theirs.
    """

    def __init__(self, letters: str, shape: tuple[int, ...]) -> None:
        self.letters = letters.lower()
        self.shape = shape
        if len(letters) != len(shape) or not re.fullmatch(
            "c?s*t*xyz?", "".join(sorted(self.letters))
        ):
            raise InputError(
                f"axes must have a letter for each axis of shape {shape}: y, x, at most one z "
                "(3-D k-space) and one c (coils), and any number of s (slices) and t (echoes or "
                f"frames); not {letters!r}"
            )
        # A stable sort: y and x keep their order, so swapping their letters has no effect.
        ranks = [{"s": 0, "z": 0, "t": 1, "c": 2}.get(letter, 3) for letter in self.letters]
        self._order = np.argsort(ranks, stable=True)
        sizes = [shape[axis] for axis in self._order]
        self.slice_shape = sizes[-2], sizes[-1]
        self.coil_count = sizes[-3] if "c" in self.letters else 1
        self.stack_shape = tuple(sizes[: sum(rank < 2 for rank in ranks)])  # t varies fastest
        self.series_length = math.prod(shape[axis] for axis, rank in enumerate(ranks) if rank == 1)

    def to_stack_view(self, array: NDArray[Any]) -> NDArray[Any]:
        """Broadcast `array` to `shape`, as a view of shape (*stack_shape, coils, rows, columns)."""
        ordered = np.broadcast_to(array, self.shape).transpose(self._order)
        return ordered if "c" in self.letters else np.expand_dims(ordered, -3)

    def to_standard_order(self, array: NDArray[Any]) -> NDArray[Any]:
        """Broadcast `array` to `shape`, and reorder it to (slices, coils, rows, columns)."""
        return self.to_stack_view(array).reshape(
            math.prod(self.stack_shape), self.coil_count, *self.slice_shape
        )

    def to_original_order(self, images: NDArray[Any]) -> NDArray[Any]:
        """Reorder (slices, rows, columns) to the caller's axis order, without the coil axis."""
        order = [axis for axis in self._order if self.letters[axis] != "c"]
        return images.reshape(*self.stack_shape, *self.slice_shape).transpose(np.argsort(order))


def infer_image_axes(shape: tuple[int, ...], name: str) -> str:
    """Return axis letters with y and x on the first or last two non-unit axes, and s elsewhere.

    `name` identifies the array in error messages.
    """
    non_unit_axes = [axis for axis, length in enumerate(shape) if length > 1]
    if len(non_unit_axes) < 2:
        raise InputError(f"{name} must be at least 2-D, but its shape is {shape}")
    first, last = (
        min(shape[axis] for axis in pair) for pair in (non_unit_axes[:2], non_unit_axes[-2:])
    )
    letters = ["s"] * len(shape)
    rows, columns = non_unit_axes[:2] if first > last else non_unit_axes[-2:]
    letters[rows], letters[columns] = "y", "x"
    return "".join(letters)
