"""A SIMD vector type for kernels, on portable LLVM vectors.

numba's auto-vectoriser widens integers to 64 bits, and adds alias checks and a scalar remainder to
each loop, which together cost more than a round trip's arithmetic. Vectors support the operators
`+ - * / & ^ >> < > >= !=` and `abs`. A scalar operand takes the vector's element type, the
narrower of two integer vectors is widened, and integers wrap. No function checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16  # Two AVX2 registers, so that two dependency chains overlap
WIDE_LANES = 64

Vector = Any  # For annotations: the type exists only in compiled code.


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lane_count: int = LANES) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"vector({lane_count} x {dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lane_count))


_MASK = _VectorType(types.boolean)


def _find_common_type(*operand_types: Any) -> Any:
    """Return the vector type with the widest elements, or None if no operand is a vector."""
    vectors = [operand for operand in operand_types if isinstance(operand, _VectorType)]
    return max(vectors, key=lambda vector: getattr(vector.dtype, "bitwidth", 1), default=None)


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Broadcast a scalar, or convert each element of a vector, to the vector type `target`."""
    llvm_type = context.get_value_type(target)
    if not isinstance(source, _VectorType):
        element = context.cast(builder, value, source, target.dtype)
        first = builder.insert_element(llvm_type(None), element, cgutils.int32_t(0))
        zero_indices = ir.VectorType(cgutils.int32_t, target.lane_count)(None)
        return builder.shuffle_vector(first, first, zero_indices)
    if source == target:
        return value
    if source.dtype in types.real_domain:
        return builder.fptosi(value, llvm_type)
    if target.dtype in types.real_domain:
        return builder.sitofp(value, llvm_type)
    is_wider = target.dtype.bitwidth > source.dtype.bitwidth
    return (builder.sext if is_wider else builder.trunc)(value, llvm_type)


def _lower_elementwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return a code generator that calls `emit(builder, *operands)` in their common type."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        common_type = _find_common_type(*signature.args)
        operands = [
            value if source == _MASK else _convert(context, builder, value, source, common_type)
            for value, source in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *operands)

    return generate_code


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _compare(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(left) else builder.icmp_signed)(symbol, left, right)


def _select_extreme(builder: Any, symbol: str, left: Any, right: Any) -> Any:
    return builder.select(_compare(builder, symbol, left, right), left, right)


def _emit_abs(builder: Any, value: Any) -> Any:
    subtract = builder.fsub if _is_float(value) else builder.sub
    return _select_extreme(builder, ">", value, subtract(value.type(None), value))


def _call_llvm(builder: Any, name: str, value: Any, return_type: Any = None) -> Any:
    element = value.type.element
    suffix = f"v{value.type.count}{'f32' if _is_float(value) else element}"
    function_type = ir.FunctionType(return_type or value.type, [value.type])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"{name}.{suffix}")
    return builder.call(function, [value])


def _register_operator(functions: list[Any], emit: Callable[..., Any], result: Any = None) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        common_type = _find_common_type(left, right)
        return common_type and (result or common_type)

    for function in functions:
        type_callable(function)(lambda _context: infer_type)
        for operand_types in (
            (_VectorType, _VectorType),
            (_VectorType, types.Number),
            (types.Number, _VectorType),
        ):
            lower_builtin(function, *operand_types)(_lower_elementwise(emit))


def _register_arithmetic(name: str, integer_method: str, float_method: str = "") -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, float_method if _is_float(left) else integer_method)(left, right)

    _register_operator([getattr(operator, f"__{prefix}{name}__") for prefix in ("", "i")], emit)


def _register_comparison(function: Any, symbol: str) -> None:
    _register_operator([function], lambda builder, *pair: _compare(builder, symbol, *pair), _MASK)


_register_arithmetic("add", "add", "fadd")
_register_arithmetic("sub", "sub", "fsub")
_register_arithmetic("mul", "mul", "fmul")
_register_arithmetic("truediv", "", "fdiv")
_register_arithmetic("and", "and_")
_register_arithmetic("xor", "xor")
_register_arithmetic("rshift", "ashr")
_register_comparison(operator.lt, "<")
_register_comparison(operator.gt, ">")
_register_comparison(operator.ge, ">=")
_register_comparison(operator.ne, "!=")
type_callable(abs)(lambda _context: lambda value: _find_common_type(value))
lower_builtin(abs, _VectorType)(_lower_elementwise(_emit_abs))


def _define_elementwise(emit: Callable[..., Any], *operand_types: Any) -> Any:
    return _find_common_type(*operand_types)(*operand_types), _lower_elementwise(emit)


def _minimum(_: Any, left: Any, right: Any) -> Any:
    """Return the lesser of `left` and `right` in each lane."""
    return _define_elementwise(lambda b, *pair: _select_extreme(b, "<", *pair), left, right)


def _clamp(_: Any, value: Any, low: Any, high: Any) -> Any:
    """Return `value` limited to the range from `low` to `high`. NaN gives `high`."""

    def emit(builder: Any, value: Any, low: Any, high: Any) -> Any:
        return _select_extreme(builder, ">", _select_extreme(builder, "<", value, high), low)

    return _define_elementwise(emit, value, low, high)


def _round_shift(_: Any, value: Any, shift: Any) -> Any:
    """Return `value` / 2^`shift`, rounded half up. `shift` is a scalar."""

    def emit(builder: Any, value: Any, shift: Any) -> Any:
        ones = value.type([1] * value.type.count)
        return builder.ashr(builder.add(value, builder.lshr(builder.shl(ones, shift), ones)), shift)

    return _define_elementwise(emit, value, shift)


def _where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select by `mask` in each lane. At least one alternative must be a vector."""
    return _define_elementwise(ir.IRBuilder.select, mask, if_true, if_false)


def _sqrt(_: Any, value: Any) -> Any:
    """Return the square root of each float32 lane."""
    return _define_elementwise(lambda builder, x: _call_llvm(builder, "llvm.sqrt", x), value)


def _floor(_: Any, value: Any) -> Any:
    """Round each float32 lane down."""
    return _define_elementwise(lambda builder, x: _call_llvm(builder, "llvm.floor", x), value)


def _to_vector(_: Any, value: Any, dtype: Any) -> Any:
    """Broadcast a scalar, or convert a vector, to elements of `dtype`."""
    result = _VectorType(dtype.dtype, getattr(value, "lane_count", LANES))

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _convert(context, builder, arguments[0], value, result)

    return result(value, dtype), generate_code


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    assert array_type.layout == "C"
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _define_load(array: Any, lane_count: int) -> Any:
    result = _VectorType(array.dtype, lane_count)

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address = _get_address(context, builder, array, *arguments)
        pointer_type = context.get_value_type(result).as_pointer()
        return builder.load(builder.bitcast(address, pointer_type), align=1)

    return result(array, types.intp), generate_code


def _load(_: Any, array: Any, index: Any) -> Any:
    """Load `LANES` elements of a C-ordered array, from the flat `index`."""
    return _define_load(array, LANES)


def _load_wide(_: Any, array: Any, index: Any) -> Any:
    """Load `WIDE_LANES` elements of a C-ordered array, from the flat `index`."""
    return _define_load(array, WIDE_LANES)


def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store a vector, or `LANES` copies of a scalar, at the flat `index` of a C-ordered array."""
    stored_type = _VectorType(array.dtype, getattr(value, "lane_count", LANES))

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = _convert(context, builder, arguments[2], value, stored_type)
        address = _get_address(context, builder, array, *arguments[:2])
        builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, value), generate_code


def _gather(_: Any, table: Any, indices: Any) -> Any:
    """Return `table[indices]`, for a vector of non-negative `indices`."""
    result = _VectorType(table.dtype)

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(result)(None)
        for lane in map(cgutils.int32_t, range(LANES)):
            index = builder.extract_element(arguments[1], lane)
            address = _get_address(context, builder, table, arguments[0], index)
            vector = builder.insert_element(vector, builder.load(address), lane)
        return vector

    return result(table, indices), generate_code


def _to_bits(_: Any, mask: Any) -> Any:
    """Return a uint64 whose bit k is lane k of `mask`."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.uint64(_MASK), generate_code


def _from_bits(_: Any, bits: Any) -> Any:
    """Return the mask whose lane k is bit k of `bits`."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        low_bits = builder.trunc(arguments[0], ir.IntType(LANES))
        return builder.bitcast(low_bits, context.get_value_type(_MASK))

    return _MASK(types.uint64), generate_code


def _count_bits(_: Any, bits: Any) -> Any:
    """Return the number of set bits in a uint64."""
    return types.int64(types.uint64), lambda _c, builder, _s, arguments: builder.ctpop(*arguments)


def _sum_lanes(_: Any, value: Any) -> Any:
    """Return the sum of the lanes of an integer vector, computed in 64 bits."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        widened = _convert(context, builder, arguments[0], value, _VectorType(types.int64))
        return _call_llvm(builder, "llvm.vector.reduce.add", widened, ir.IntType(64))

    return types.int64(value), generate_code


minimum, clamp, round_shift, where = map(intrinsic, (_minimum, _clamp, _round_shift, _where))
sqrt, floor, to_vector, sum_lanes = map(intrinsic, (_sqrt, _floor, _to_vector, _sum_lanes))
load, load_wide, store, gather = map(intrinsic, (_load, _load_wide, _store, _gather))
to_bits, from_bits, count_bits = map(intrinsic, (_to_bits, _from_bits, _count_bits))
