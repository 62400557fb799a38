"""Conjugate gradients for a Gram matrix G that is given as a matrix-vector product."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from cimcs.linalg.arrays import Vector, compute_norm
from cimcs.utils.jit import kernel


class Iterate(NamedTuple):
    x: Vector  # overwritten by the next step
    increment: float  # the increase of xᵀb in this step
    squared_residual: float  # ‖b − G x‖²


def iterate_conjugate_gradients(
    apply_negative_gram: Callable[[Vector], Vector], b: Vector
) -> Iterator[Iterate]:
    """Yield the iterates for G x = b from x = 0, where `apply_negative_gram(v)` returns −G v.

    The iteration ends only if the residual is zero or G is singular in the search direction.
    """
    x = np.zeros(b.size)
    gradient = b.copy()
    direction = b.copy()
    squared_residual = float(b @ b)
    while squared_residual:
        increment, squared_residual = _advance_iterate(
            x, gradient, direction, apply_negative_gram(direction), squared_residual
        )
        if not increment:
            return
        yield Iterate(x, increment, squared_residual)


def solve_conjugate_gradients(
    apply_negative_gram: Callable[[Vector], Vector],
    b: Vector,
    relative_tolerance: float,
    max_steps: int,
) -> tuple[Vector, bool]:
    """Solve G x = b, where `apply_negative_gram(v)` returns −G v.

    Returns x, and whether ‖b − G x‖ ≤ `relative_tolerance` × ‖b‖ within `max_steps` iterations.
    """
    scale = compute_norm(b) or 1.0
    iterate = Iterate(0 * b, 0.0, float(b.any()))
    for iterate in islice(iterate_conjugate_gradients(apply_negative_gram, b / scale), max_steps):
        if iterate.squared_residual <= relative_tolerance**2:
            break
    return scale * iterate.x, iterate.squared_residual <= relative_tolerance**2


@kernel
def _advance_iterate(
    x: Vector,
    gradient: Vector,
    direction: Vector,
    negative_product: Vector,
    previous_squared_residual: float,
) -> tuple[float, float]:
    """Update the first three vectors in place. Return the increase of xᵀb, and ‖b − G x‖²."""
    curvature = squared_residual = 0.0
    for j in range(x.size):
        curvature -= direction[j] * negative_product[j]
    if not curvature > 0:
        return 0.0, previous_squared_residual
    step_size = previous_squared_residual / curvature
    for j in range(x.size):
        x[j] += step_size * direction[j]
        gradient[j] += step_size * negative_product[j]
        squared_residual += gradient[j] ** 2
    for j in range(x.size):
        direction[j] = gradient[j] + squared_residual / previous_squared_residual * direction[j]
    return step_size * previous_squared_residual, squared_residual
