"""A float32 vector type for Numba, so that kernels say what stays in registers.

The compiler's own vectoriser needs fast-math to reorder sums, which also lets it drop NaN, and it
cannot block a loop over several units. These operations are plain IEEE arithmetic on LLVM vectors,
which compile for any processor. A scalar operand is spread over all lanes.

Indices are tuples, never negative, and not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

HOST_FEATURES = binding.get_host_cpu_features().flatten()
WIDTH = 16 if "+avx512f" in HOST_FEATURES else 8
# Two registers at a time give twice the independent sums, which hides the multiply-add's latency.
WIDE = 2 * WIDTH

# Kernels call an intrinsic without its first argument, which Numba's annotations do not say.
intrinsic: Any = extending.intrinsic

FLOAT, INT = ir.FloatType(), ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Lanes({width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(FLOAT, lanes.width))


def _pick(builder: Any, left: Any, right: Any, places: Any) -> Any:
    """Select the lanes at these places of `left` followed by `right`."""
    places = list(places)
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(INT, len(places)), places))


def _spread(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Lanes):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    single = builder.insert_element(ir.VectorType(FLOAT, 1)(None), scalar, INT(0))
    return _pick(builder, single, single, [0] * width)


def _address(context: Any, builder: Any, kinds: Any, values: Any, width: int) -> Any:
    """Return a pointer to `width` floats, from the first two arguments: an array and an index."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    ]
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(pointer, ir.VectorType(FLOAT, width).as_pointer())


def _loader(width: int) -> Any:
    def load(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = _address(context, builder, signature.args, values, width)
            vector = builder.load(pointer, align=4)
            return vector if width > 1 else builder.extract_element(vector, INT(0))

        return (Lanes(width) if width > 1 else types.float32)(array, index), emit

    return intrinsic(load)


def _zeros(width: int) -> Any:
    return intrinsic(lambda _: (Lanes(width)(), lambda *_: ir.VectorType(FLOAT, width)(None)))


load_one, load, load_wide = _loader(1), _loader(WIDTH), _loader(WIDE)
zeros, zeros_wide = _zeros(WIDTH), _zeros(WIDE)


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        width = getattr(lanes, "width", 1)
        pointer = _address(context, builder, signature.args, values, width)
        builder.store(_spread(context, builder, values[2], lanes, width), pointer, align=4)

    return types.void(array, index, lanes), emit


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    """Return the signature and code of `operation(builder, *vectors)`, or of it on scalars."""
    width = max(getattr(kind, "width", 1) for kind in kinds)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values, kinds, strict=True)
        result = operation(builder, *(_spread(context, builder, *pair, width) for pair in pairs))
        return result if width > 1 else builder.extract_element(result, INT(0))

    return (Lanes(width) if width > 1 else types.float32)(*kinds), emit


def _llvm(name: str) -> Callable[..., Any]:
    def call(builder: Any, *vectors: Any) -> Any:
        kind = vectors[0].type
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        full_name = f"llvm.{name}.v{kind.count}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, full_name), vectors
        )

    return call


def _define_operator(python: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lanewise(getattr(ir.IRBuilder, instruction), left, right)

    @overload(python, jit_options={"forceinline": True})
    def on_lanes(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures.
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: apply(left, right)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, plus: Any) -> Any:
    return _lanewise(_llvm("fmuladd"), left, right, plus)


@intrinsic
def sqrt(_: Any, lanes: Any) -> Any:
    return _lanewise(_llvm("sqrt"), lanes)


@intrinsic
def absolute(_: Any, lanes: Any) -> Any:
    return _lanewise(_llvm("fabs"), lanes)


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Select `then` where left < right, and `otherwise` elsewhere, NaN included."""

    def select(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _lanewise(select, left, right, then, otherwise)


@intrinsic
def unless_product_below(_: Any, keys: Any, key: Any, limit: Any, values: Any) -> Any:
    """Zero the values where keys · key < limit, in unsigned 32 bits. `keys` holds their bits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def spread(at: int) -> Any:
            scalar = context.cast(builder, arguments[at], signature.args[at], types.uint32)
            single = builder.insert_element(ir.VectorType(INT, 1)(None), scalar, INT(0))
            return _pick(builder, single, single, [0] * values.width)

        bits = builder.bitcast(arguments[0], ir.VectorType(INT, values.width))
        below = builder.icmp_unsigned("<", builder.mul(bits, spread(1)), spread(2))
        return builder.select(below, arguments[3].type(None), arguments[3])

    return values(keys, key, limit, values), emit


@intrinsic
def power_of_two(_: Any, exponents: Any) -> Any:
    """Compute 2ⁿ for whole n from −126 to 127, by writing the exponent bits."""

    def build(builder: Any, exponents: Any) -> Any:
        integers = ir.VectorType(INT, exponents.type.count)
        # Adding 2²³ leaves n + 127 in the lowest bits, and the shift makes them the exponent.
        shifted = builder.fadd(exponents, exponents.type([2.0**23 + 127] * integers.count))
        bits = builder.shl(builder.bitcast(shifted, integers), integers([23] * integers.count))
        return builder.bitcast(bits, exponents.type)

    return _lanewise(build, exponents)


def _halve(builder: Any, vector: Any) -> Any:
    half = vector.type.count // 2
    lower, upper = range(half), range(half, 2 * half)
    return builder.fadd(*(_pick(builder, vector, vector, part) for part in (lower, upper)))


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """Sum the lanes, in a fixed order."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (vector,) = values
        while vector.type.count > 1:
            vector = _halve(builder, vector)
        return builder.extract_element(vector, INT(0))

    return types.float32(lanes), emit


@intrinsic
def add_totals(_: Any, array: Any, index: Any, four: Any) -> Any:
    """Add the totals of four vectors to four neighbouring floats.

    Interleaving them first takes a third of the instructions of four separate sums.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def merge(left: Any, right: Any, pattern: tuple[int, ...], gap: int) -> Any:
            places = [start + place for start in range(0, WIDTH, 4) for place in pattern]
            partners = [place + gap for place in places]
            return builder.fadd(*(_pick(builder, left, right, part) for part in (places, partners)))

        vectors = cgutils.unpack_tuple(builder, values[2])
        pairs = [merge(vectors[at], vectors[at + 1], (0, WIDTH, 1, WIDTH + 1), 2) for at in (0, 2)]
        sums = merge(pairs[0], pairs[1], (0, 1, WIDTH, WIDTH + 1), 2)
        while sums.type.count > 4:
            sums = _halve(builder, sums)
        pointer = _address(context, builder, signature.args, values, 4)
        builder.store(builder.fadd(builder.load(pointer, align=4), sums), pointer, align=4)

    return types.void(array, index, four), emit


@intrinsic
def transpose(_: Any, source: Any, start: Any, target: Any, corner: Any) -> Any:
    """Copy a square of WIDTH × WIDTH floats between two matrices, with its axes swapped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def lines(first: int) -> list[Any]:
            kinds, pair = signature.args[first : first + 2], values[first : first + 2]
            array = context.make_array(kinds[0])(context, builder, pair[0])
            stride = cgutils.unpack_tuple(builder, array.strides)[0]
            base = _address(context, builder, kinds, pair, WIDTH)
            offsets = (builder.mul(stride, stride.type(line)) for line in range(WIDTH))
            return [cgutils.pointer_add(builder, base, offset) for offset in offsets]

        vectors, half = [builder.load(line, align=4) for line in lines(0)], WIDTH // 2
        woven = [lane + side * WIDTH for lane in range(WIDTH) for side in (0, 1)]
        for _round in range(WIDTH.bit_length() - 1):  # Each is a perfect shuffle of all the floats.
            vectors = [
                _pick(builder, vectors[line], vectors[line + half], places)
                for line in range(half)
                for places in (woven[:WIDTH], woven[WIDTH:])
            ]
        for vector, line in zip(vectors, lines(2), strict=True):
            builder.store(vector, line, align=4)

    return types.void(source, start, target, corner), emit
