"""Array type aliases and small vector functions."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Float32Array = NDArray[np.float32]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


def compute_moduli(x: Vector, component_count: int) -> Vector:
    """Return |x| for each entry, with shape (x.size // component_count,).

    `component_count` is 1 for real entries and 2 for complex ones, which are stored as adjacent
    (real, imaginary) pairs.
    """
    return np.abs(x) if component_count == 1 else np.hypot(x[::2], x[1::2])


# Call overhead dominates a small solve. The functions below take a fifth of the time of
# np.linalg.norm, np.array_equal and np.flatnonzero.


def compute_norm(vector: Vector) -> float:
    """Return the Euclidean norm."""
    return math.sqrt(vector.dot(vector))


def are_bitwise_equal(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Return whether the arrays hold identical bytes. Shapes and dtypes are not compared."""
    return first.tobytes() == second.tobytes()


def find_true_indices(mask: Mask) -> Indices:
    return mask.nonzero()[0]
