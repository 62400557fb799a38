"""Reproducible pseudo-random vectors, without the set-up cost of a NumPy generator."""

import numpy as np

from cimcs.linalg.arrays import Vector
from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros


@kernel
def generate_random_vector(size: int, stream_index: int) -> Vector:
    """Return `size` values uniform on [−1, 1], from the SplitMix64 hash.

    Vectors of one size are independent for different values of `stream_index`.
    """
    values = allocate_zeros(size, np.float64)
    uint64 = np.uint64
    for k in range(size):
        bits = uint64(stream_index * size + k + 1) * uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
        values[k] = np.int64(bits ^ bits >> uint64(31)) / 2.0**63
    return values
