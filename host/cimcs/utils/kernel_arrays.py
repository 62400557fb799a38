"""Allocation in kernels, with no compilation of its own.

numba compiles `np.zeros` as three functions for each combination of shape, dtype and options.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import _empty_nd_impl
from numpy.typing import NDArray


def _allocate_zeros(_: Any, shape: Any, dtype: Any) -> Any:
    """As `np.zeros`, for a size or a tuple of sizes."""
    is_tuple = isinstance(shape, types.BaseTuple)
    array_type = types.Array(dtype.dtype, len(shape) if is_tuple else 1, "C")
    shape_type = types.UniTuple(types.intp, array_type.ndim) if is_tuple else types.intp

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, arguments[0]) if is_tuple else arguments[:1]
        array = _empty_nd_impl(context, builder, array_type, sizes)
        cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
        return array._getvalue()

    return array_type(shape_type, dtype), generate_code


allocate_zeros: Callable[[int | tuple[int, ...], Any], NDArray[Any]] = intrinsic(_allocate_zeros)
