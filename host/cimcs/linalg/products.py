"""Matrix products in shapes for which BLAS is slow."""

from typing import Any

from numpy.typing import NDArray

from cimcs.utils.jit import kernel
from cimcs.utils.kernel_arrays import allocate_zeros


def compute_row_products(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Return left @ right.T, for shapes (k, M) and (n, M).

    For small k, BLAS spends longer repacking `right` than multiplying, so a kernel is used.
    """
    return _compute_thin_products(left, right) if len(left) <= 32 else left @ right.T


@kernel
def _compute_thin_products(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Compute left @ right.T in 2 x 4 tiles. An incomplete tile repeats the last row."""
    products = allocate_zeros((len(left), len(right)), left.dtype)
    for j0 in range(0, len(right), 4):
        last = len(right) - 1
        j1, j2, j3 = min(j0 + 1, last), min(j0 + 2, last), min(j0 + 3, last)
        for i0 in range(0, len(left), 2):
            i1 = min(i0 + 1, len(left) - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = left.dtype.type(0)
            for m in range(left.shape[1]):
                a, b = left[i0, m], left[i1, m]
                m0, m1, m2, m3 = right[j0, m], right[j1, m], right[j2, m], right[j3, m]
                a0, a1, a2, a3 = a0 + a * m0, a1 + a * m1, a2 + a * m2, a3 + a * m3
                b0, b1, b2, b3 = b0 + b * m0, b1 + b * m1, b2 + b * m2, b3 + b * m3
            top, bottom = products[i0], products[i1]
            top[j0], top[j1], top[j2], top[j3] = a0, a1, a2, a3
            bottom[j0], bottom[j1], bottom[j2], bottom[j3] = b0, b1, b2, b3
    return products
