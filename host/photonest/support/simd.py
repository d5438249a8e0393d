"""SIMD vectors for Numba code, as LLVM vector types, which LLVM maps to the registers of any processor.

Vectors take Python's operators, with a vector or a number on the right. Unlike Numba's scalars they never
widen: arithmetic stays in the type of the lanes. Loads and stores do not check bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

compile_kernel = njit(cache=True, nogil=True, error_model="numpy", forceinline=True, _nrt=False)
"""For small functions that allocate nothing. Reference counts would cost as much as their arithmetic."""


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _broadcast_scalar(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    index = ir.IntType(32)
    undefined = context.get_value_type(vector)(ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector.dtype)
    inserted = builder.insert_element(undefined, scalar, index(0))
    return builder.shuffle_vector(inserted, undefined, ir.VectorType(index, vector.lanes)(None))


def _compute_address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    element = builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])
    return builder.bitcast(element, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load_vector(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`array.flat[offset : offset + lanes]`, where `lanes` is a constant."""
    vector = Vector(array.dtype, lanes.literal_value)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_compute_address(context, builder, signature, args, vector), align=1)

    return vector(array, offset, lanes), emit_code


@intrinsic
def load_word(_: Any, array: Any, offset: Any) -> Any:
    """The eight bytes from `array.flat[offset]` on, as a uint64. Numba's targets are little-endian."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _compute_address(context, builder, signature, args, Vector(types.uint8, 8))
        return builder.bitcast(builder.load(address, align=1), ir.IntType(64))

    return types.uint64(array, offset), emit_code


@intrinsic
def fuse_multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend` for scalar floats, rounded once."""
    return left(left, left, left), lambda _, builder, __, args: builder.fma(*args)


@intrinsic(prefer_literal=True)
def load_every(_: Any, array: Any, offset: Any, lanes: Any, step: Any) -> Any:
    """`array.flat[offset : offset + lanes * step : step]`, where `lanes` is a constant."""
    vector = Vector(array.dtype, lanes.literal_value)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(vector)(ir.Undefined)
        address = _compute_address(context, builder, signature, args, vector)
        base = builder.bitcast(address, result.type.element.as_pointer())
        for lane in map(args[3].type, range(vector.lanes)):
            element = builder.load(builder.gep(base, [builder.mul(lane, args[3])]))
            result = builder.insert_element(result, element, lane)
        return result

    return vector(array, offset, lanes, types.intp), emit_code


@intrinsic(prefer_literal=True)
def repeat_pair(_: Any, array: Any, offset: Any, repeats: Any) -> Any:
    """`np.tile(array.flat[offset : offset + 2], repeats)` for 16-bit integers and a constant `repeats`."""
    pairs = Vector(types.int32, repeats.literal_value)
    vector = Vector(array.dtype, 2 * pairs.lanes)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _compute_address(context, builder, signature, args, vector)
        pair = builder.load(builder.bitcast(address, ir.IntType(32).as_pointer()), align=1)
        repeated = _broadcast_scalar(context, builder, pair, types.int32, pairs)
        return builder.bitcast(repeated, context.get_value_type(vector))

    return vector(array, offset, repeats), emit_code


@intrinsic
def add_pairs(_: Any, vector: Any) -> Any:
    """`vector[0::2] + vector[1::2]`. On products of 16-bit integers, x86 does it all in one instruction."""
    result = Vector(vector.dtype, vector.lanes // 2)

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        masks = _make_even_odd_masks(result.lanes)
        return builder.add(*(builder.shuffle_vector(args[0], args[0], mask) for mask in masks))

    return result(vector), emit_code


@intrinsic
def multiply_bytes(_: Any, unsigned: Any, signed: Any) -> Any:
    """For each lane of 16 bits, the sum of its two bytes' products, saturating. x86 has one instruction."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count, int32_vector = signed.lanes, ir.VectorType(ir.IntType(32), signed.lanes)
        left, right = (builder.bitcast(value, ir.VectorType(ir.IntType(8), 2 * count)) for value in args)
        products = [
            builder.mul(
                builder.zext(builder.shuffle_vector(left, left, mask), int32_vector),
                builder.sext(builder.shuffle_vector(right, right, mask), int32_vector),
            )
            for mask in _make_even_odd_masks(count)
        ]
        total = builder.add(*products)
        for comparison, bound in ((">", -(2**15)), ("<", 2**15 - 1)):
            limit = int32_vector([bound] * count)
            total = builder.select(builder.icmp_signed(comparison, total, limit), total, limit)
        return builder.trunc(total, args[0].type)

    return signed(signed, signed), emit_code


def _make_even_odd_masks(pairs: int) -> list[Any]:
    return [ir.VectorType(ir.IntType(32), pairs)(list(range(start, 2 * pairs, 2))) for start in (0, 1)]


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write the bits of `vector` to `array.flat` starting at `offset`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _compute_address(context, builder, signature, args, vector), align=1)

    return types.none(array, offset, vector), emit_code


@intrinsic(prefer_literal=True)
def fill_vector(_: Any, lanes: Any, value: Any) -> Any:
    """`value` in every lane."""
    vector = Vector(value, lanes.literal_value)
    return vector(lanes, value), lambda context, builder, _, args: _broadcast_scalar(
        context, builder, args[1], value, vector
    )


@intrinsic
def convert_vector(_: Any, vector: Any, dtype: Any) -> Any:
    """The same values in another type: another integer, a float or a narrower float. Integers are signed."""
    result = Vector(dtype.instance_type, vector.lanes)
    resize = "sext" if result.dtype.bitwidth > vector.dtype.bitwidth else "trunc"
    instruction = "fptrunc" if vector.is_float else "sitofp" if result.is_float else resize
    return result(vector, dtype), lambda context, builder, _, args: getattr(builder, instruction)(
        args[0], context.get_value_type(result)
    )


@intrinsic
def view_vector(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as another type of the same width."""
    result = Vector(dtype.instance_type, vector.lanes)
    return result(vector, dtype), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def round_to_integer(_: Any, vector: Any) -> Any:
    """The nearest integers, with ties to even."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.rint.v{vector.lanes}f{vector.dtype.bitwidth}"
        function_type = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(get_or_insert_function(builder.module, function_type, name), args)

    return vector(vector), emit_code


@intrinsic
def find_greater(_: Any, vector: Any, threshold: Any) -> Any:
    """A uint64 whose bit i is set if lane i of at most 32 floats exceeds `threshold`."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limits = _broadcast_scalar(context, builder, args[1], threshold, vector)
        bits = builder.bitcast(builder.fcmp_ordered(">", args[0], limits), ir.IntType(vector.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(vector, threshold), emit_code


def _define_reduction(name: str, *start: float) -> Any:
    def type_reduction(_: Any, vector: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            lane = args[0].type.element
            operands = [*map(lane, start), *args]
            function_type = ir.FunctionType(lane, [operand.type for operand in operands])
            full_name = f"llvm.vector.reduce.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
            function = get_or_insert_function(builder.module, function_type, full_name)
            return builder.call(function, operands, fastmath=("fast",))

        return vector.dtype(vector), emit_code

    return intrinsic(type_reduction)


reduce_sum, reduce_maximum = _define_reduction("fadd", 0.0), _define_reduction("fmax")
"""The sum, in any order, and the maximum of a vector's finite floats."""


def _define_operator(function: Any, emit: Callable[[Any, Vector, Any, Any], Any]) -> None:
    """Register `function(vector, vector or number)` with Numba."""

    def infer_result_type(left: Any, right: Any) -> Any:
        matches = isinstance(left, Vector) and (right == left or isinstance(right, types.Number))
        return left if matches else None

    def lower_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        return emit(builder, left, args[0], _broadcast_scalar(context, builder, args[1], right, left))

    type_callable(function)(lambda _: infer_result_type)
    lower_builtin(function, Vector, Vector)(lower_call)
    lower_builtin(function, Vector, types.Number)(lower_call)


def _make_instruction_emitter(name: str) -> Callable[[Any, Vector, Any, Any], Any]:
    def emit_code(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        if vector.is_float:
            # "contract" lets a product and a sum fuse into one instruction.
            return getattr(builder, f"f{name}")(left, right, flags=["contract"])
        return getattr(builder, name)(left, right)

    return emit_code


def _make_select_emitter(comparison: str) -> Callable[[Any, Vector, Any, Any], Any]:
    def emit_code(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        compare = builder.fcmp_ordered if vector.is_float else builder.icmp_unsigned
        return builder.select(compare(comparison, left, right), left, right)

    return emit_code


def select_minimum(vector: Any, other: Any) -> Any:
    """The smaller of each pair of floats or unsigned integers."""


def select_maximum(vector: Any, other: Any) -> Any:
    """The larger of each pair of floats or unsigned integers."""


_define_operator(select_minimum, _make_select_emitter("<"))
_define_operator(select_maximum, _make_select_emitter(">"))
for _name in ("add", "sub", "mul", "and_", "or_", "xor"):
    _define_operator(getattr(operator, _name), _make_instruction_emitter(_name))
_define_operator(operator.lshift, _make_instruction_emitter("shl"))
_define_operator(operator.rshift, _make_instruction_emitter("lshr"))
