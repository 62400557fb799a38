"""Allocation in kernels equals NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros


@kernel
def allocate_like(shape, template):
    return allocate_zeros(shape, template.dtype)


@pytest.mark.parametrize(("shape", "dtype"), [(5, np.int16), ((3, 7), np.complex128)])
def test_allocate_zeros_equals_numpy_zeros(shape, dtype):
    expected = np.zeros(shape, dtype)
    allocate_like(shape, expected).fill(1)  # The next call may reuse this memory.
    assert_array_equal(allocate_like(shape, expected), expected, strict=True)
