"""A float32 vector type for Numba, so that kernels say what stays in registers.

The compiler's own vectoriser needs fast-math to reorder sums, which also lets it drop NaN, and it
cannot block a loop over several units. These operations are plain IEEE arithmetic on LLVM vectors,
which compile for any processor. A scalar operand is spread over all lanes.

Memory is reached through a pointer and an offset, and nothing is checked. A block is one vector
from each of BLOCK rows, and behaves as one long vector.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from pipeline.models.engines.fused.layout import BLOCK

# Numba compiles for this processor, unless its own settings name another.
_NAMED = config.CPU_FEATURES  # type: ignore[attr-defined]
FEATURES = binding.get_host_cpu_features().flatten() if _NAMED is None else _NAMED
WIDTH = 16 if "+avx512f" in FEATURES else 8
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


def repeat(builder: Any, single: Any, width: int) -> Any:
    """Fill `width` lanes from a vector of one."""
    return _pick(builder, single, single, [0] * width)


def _spread(context: Any, builder: Any, value: Any, kind: Any, width: int, to: Any = None) -> Any:
    if isinstance(kind, Lanes):
        return value
    scalar = context.cast(builder, value, kind, to or types.float32)
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INT(0))
    return repeat(builder, single, width)


def _joined(builder: Any, vectors: list[Any]) -> Any:
    while len(vectors) > 1:
        places = range(2 * vectors[0].type.count)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_pick(builder, *pair, places) for pair in pairs]
    return vectors[0]


def _rows(builder: Any, block: Any) -> list[Any]:
    starts = range(0, block.type.count, WIDTH)
    return [_pick(builder, block, block, range(start, start + WIDTH)) for start in starts]


def vector_at(builder: Any, pointer: Any, offset: Any, width: int) -> Any:
    """Return the address of `width` floats."""
    kind = ir.VectorType(FLOAT, width).as_pointer()
    return builder.bitcast(builder.gep(pointer, [offset], inbounds=True), kind)


def prefetch(builder: Any, pointer: Any) -> None:
    """Start to bring in a line of memory that will soon be written."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT, INT, INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), INT(1), INT(3), INT(1)])


def _row_addresses(builder: Any, pointer: Any, offset: Any, stride: Any, count: int) -> list[Any]:
    offsets = (builder.add(offset, builder.mul(stride, stride.type(row))) for row in range(count))
    return [vector_at(builder, pointer, offset, WIDTH) for offset in offsets]


@intrinsic
def at(_: Any, source: Any, index: Any) -> Any:
    """Point to an array's element at a tuple of indices, or further on from a pointer."""
    if isinstance(source, types.CPointer):
        return source(source, types.intp), lambda _, builder, __, values: builder.gep(
            values[0], values[1:], inbounds=True
        )

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(source)(context, builder, values[0])
        indices = cgutils.unpack_tuple(builder, values[1])
        return cgutils.get_item_pointer(context, builder, source, array, indices)

    return types.CPointer(source.dtype)(source, types.UniTuple(types.intp, source.ndim)), emit


def _loader(width: int) -> Any:
    def load(_: Any, pointer: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(vector_at(builder, values[0], values[1], width), align=4)

        return Lanes(width)(pointer, types.intp), emit

    return intrinsic(load)


def _zeros(width: int) -> Any:
    return intrinsic(lambda _: (Lanes(width)(), lambda *_: ir.VectorType(FLOAT, width)(None)))


load_four, load, load_wide = _loader(4), _loader(WIDTH), _loader(WIDE)
zeros, zeros_wide, zeros_block = _zeros(WIDTH), _zeros(WIDE), _zeros(BLOCK * WIDTH)


@intrinsic
def store(_: Any, pointer: Any, offset: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], vector_at(builder, values[0], values[1], lanes.width), align=4)

    return types.void(pointer, types.intp, lanes), emit


@intrinsic
def load_block(_: Any, pointer: Any, offset: Any, stride: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = _row_addresses(builder, values[0], values[1], values[2], BLOCK)
        return _joined(builder, [builder.load(row, align=4) for row in rows])

    return Lanes(BLOCK * WIDTH)(pointer, types.intp, types.intp), emit


@intrinsic
def spread_block(_: Any, pointer: Any, offset: Any) -> Any:
    """Load a block whose rows each repeat one of BLOCK neighbouring values."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        offsets = (builder.add(values[1], values[1].type(row)) for row in range(BLOCK))
        singles = (builder.load(vector_at(builder, values[0], offset, 1)) for offset in offsets)
        return _joined(builder, [repeat(builder, single, WIDTH) for single in singles])

    return Lanes(BLOCK * WIDTH)(pointer, types.intp), emit


@intrinsic
def spread_wide(_: Any, pointer: Any, offset: Any) -> Any:
    """Load one value into every lane of two vectors."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return repeat(builder, builder.load(vector_at(builder, values[0], values[1], 1)), WIDE)

    return Lanes(WIDE)(pointer, types.intp), emit


@intrinsic
def store_block(_: Any, pointer: Any, offset: Any, stride: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = _row_addresses(builder, values[0], values[1], values[2], BLOCK)
        for row, address in zip(_rows(builder, values[3]), addresses, strict=True):
            builder.store(row, address, align=4)

    return types.void(pointer, types.intp, types.intp, block), emit


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    """Return the signature and code of `operation(builder, *vectors)`, or of it on scalars."""
    width = max(getattr(kind, "width", 1) for kind in kinds)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values, kinds, strict=True)
        result = operation(builder, *(_spread(context, builder, *pair, width) for pair in pairs))
        return result if width > 1 else builder.extract_element(result, INT(0))

    return (Lanes(width) if width > 1 else types.float32)(*kinds), emit


def llvm_function(name: str) -> Callable[..., Any]:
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
    return _lanewise(llvm_function("fmuladd"), left, right, plus)


@intrinsic
def sqrt(_: Any, lanes: Any) -> Any:
    return _lanewise(llvm_function("sqrt"), lanes)


@intrinsic
def absolute(_: Any, lanes: Any) -> Any:
    return _lanewise(llvm_function("fabs"), lanes)


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Select `then` where left < right, and `otherwise` elsewhere, NaN included."""

    def select(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _lanewise(select, left, right, then, otherwise)


@intrinsic
def first_lanes(_: Any, count: Any, then: Any, otherwise: Any) -> Any:
    """Select `then` in the first `count` lanes of each row, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limit = _spread(context, builder, values[0], count, then.width, types.int32)
        lanes = limit.type([lane % WIDTH for lane in range(then.width)])
        return builder.select(builder.icmp_signed("<", lanes, limit), *values[1:])

    return then(count, then, otherwise), emit


@intrinsic
def unless_product_below(_: Any, left: Any, right: Any, limit: Any, lanes: Any) -> Any:
    """Zero the lanes where left · right < limit, with their bits read as unsigned integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bound = _spread(context, builder, values[2], limit, lanes.width, types.uint32)
        product = builder.mul(*(builder.bitcast(value, bound.type) for value in values[:2]))
        below = builder.icmp_unsigned("<", product, bound)
        return builder.select(below, values[3].type(None), values[3])

    return lanes(left, right, limit, lanes), emit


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
def sum_of_rows(_: Any, block: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return reduce(builder.fadd, _rows(builder, values[0]))

    return Lanes(WIDTH)(block), emit


@intrinsic
def store_totals(_: Any, pointer: Any, offset: Any, block: Any, plus: Any) -> Any:
    """Store the total of each row of a block, with `plus` added, in four neighbouring floats.

    Interleaving the rows first takes a third of the instructions of four separate sums.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def merge(left: Any, right: Any, pattern: tuple[int, ...], gap: int) -> Any:
            places = [start + place for start in range(0, WIDTH, 4) for place in pattern]
            partners = [place + gap for place in places]
            return builder.fadd(*(_pick(builder, left, right, part) for part in (places, partners)))

        rows = _rows(builder, values[2])
        pairs = [merge(rows[row], rows[row + 1], (0, WIDTH, 1, WIDTH + 1), 2) for row in (0, 2)]
        sums = merge(pairs[0], pairs[1], (0, 1, WIDTH, WIDTH + 1), 2)
        while sums.type.count > BLOCK:
            sums = _halve(builder, sums)
        sums = builder.fadd(sums, _spread(context, builder, values[3], plus, BLOCK))
        builder.store(sums, vector_at(builder, values[0], values[1], BLOCK), align=4)

    return types.void(pointer, types.intp, block, plus), emit


@intrinsic
def transpose(_: Any, source: Any, stride: Any, target: Any, target_stride: Any) -> Any:
    """Copy a square of WIDTH × WIDTH floats between two matrices, with its axes swapped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sources, targets = (
            _row_addresses(builder, pointer, stride.type(0), stride, WIDTH)
            for pointer, stride in (values[:2], values[2:])
        )
        vectors, half = [builder.load(line, align=4) for line in sources], WIDTH // 2
        woven = [lane + side * WIDTH for lane in range(WIDTH) for side in (0, 1)]
        for _round in range(WIDTH.bit_length() - 1):  # Each is a perfect shuffle of all the floats.
            vectors = [
                _pick(builder, vectors[line], vectors[line + half], places)
                for line in range(half)
                for places in (woven[:WIDTH], woven[WIDTH:])
            ]
        for vector, line in zip(vectors, targets, strict=True):
            builder.store(vector, line, align=4)

    return types.void(source, types.intp, target, types.intp), emit


@intrinsic
def flush_denormals(_: Any) -> Any:
    """Make an x86 processor take denormal numbers for zero, and return its earlier mode.

    Weight decay takes idle weights there, where these processors crawl.
    """

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        earlier = _swap_mode(builder, "stmxcsr", INT(0))
        _swap_mode(builder, "ldmxcsr", builder.or_(earlier, INT(0x8040)))
        return earlier

    return types.int32(), emit


@intrinsic
def restore_mode(_: Any, mode: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _swap_mode(builder, "ldmxcsr", values[0])

    return types.void(mode), emit


def _swap_mode(builder: Any, instruction: str, mode: Any) -> Any:
    """Run an instruction that reads or sets the mode, on a word of memory, and return that word."""
    word = cgutils.alloca_once_value(builder, mode)
    if binding.get_process_triple().startswith("x86"):
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        function = cgutils.get_or_insert_function(
            builder.module, kind, f"llvm.x86.sse.{instruction}"
        )
        builder.call(function, [builder.bitcast(word, cgutils.voidptr_t)])
    return builder.load(word)
