"""SIMD intrinsics with which kernels compute int16 dot products.

BLAS has no integer products, and numba's loops widen each word before multiplying. These intrinsics
use portable LLVM vectors: `add_products` compiles to two instructions on x86, and to the available
equivalents on other CPUs.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

# A register holds this many words, or half as many 32-bit sums. Lane k sums words 2k and 2k + 1.
REGISTER_WORDS = 16
LANE_COUNT = REGISTER_WORDS // 2


class _Register(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int, count: int) -> None:
        self.vector = ir.VectorType(ir.IntType(bits), count)
        super().__init__(f"{count} x int{bits}")


@register_model(_Register)
class _RegisterModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, register: _Register) -> None:
        super().__init__(manager, register, register.vector)


_WORD_REGISTER = _Register(16, REGISTER_WORDS)
_SUM_REGISTER = _Register(32, LANE_COUNT)


def _load_words(_: Any, words: Any, offset: Any) -> Any:
    """Load a register from a C-ordered int16 array at the flat `offset`. Bounds are unchecked."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(words)(context, builder, arguments[0]).data
        address = builder.bitcast(
            builder.gep(data, [arguments[1]]), _WORD_REGISTER.vector.as_pointer()
        )
        return builder.load(address, align=2)

    is_supported = words.dtype == types.int16 and words.layout == "C"
    return (_WORD_REGISTER(words, types.intp), generate_code) if is_supported else None


def _create_accumulator(_: Any) -> Any:
    """Return a register of zeroed int32 sums."""
    return _SUM_REGISTER(), lambda *_: ir.Constant(_SUM_REGISTER.vector, None)


def _add_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """Return `sums` plus, in each lane, the dot product of two words of `left` and `right`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int32_vector = ir.VectorType(ir.IntType(32), REGISTER_WORDS)
        products = builder.mul(*(builder.sext(words, int32_vector) for words in arguments[1:]))
        pairs = (
            _select_elements(builder, products, range(first, REGISTER_WORDS, 2)) for first in (0, 1)
        )
        return builder.add(arguments[0], builder.add(*pairs))

    return _SUM_REGISTER(_SUM_REGISTER, _WORD_REGISTER, _WORD_REGISTER), generate_code


def _sum_lanes(_: Any, sums: Any) -> Any:
    """Return the sum of the lanes as a float32, which cannot overflow."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.sitofp(arguments[0], ir.VectorType(ir.FloatType(), LANE_COUNT))
        count = LANE_COUNT
        while count := count // 2:
            halves = (
                _select_elements(builder, values, range(first, first + count))
                for first in (0, count)
            )
            values = builder.fadd(*halves)
        return builder.extract_element(values, ir.IntType(32)(0))

    return types.float32(_SUM_REGISTER), generate_code


def _select_elements(builder: Any, vector: Any, positions: range) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), list(positions))
    return builder.shuffle_vector(vector, vector, mask)


load_words = intrinsic(_load_words)
create_accumulator = intrinsic(_create_accumulator)
add_products = intrinsic(_add_products)
sum_lanes = intrinsic(_sum_lanes)
