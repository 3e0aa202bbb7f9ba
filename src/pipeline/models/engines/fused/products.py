"""The matrix product, which does nearly all of a step's arithmetic.

A matrix is a pointer and the stride of its rows. A stride of 0 repeats one row.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pipeline.models.engines.fused.compiling import subroutine
from pipeline.models.engines.fused.lanes import (
    FLOAT,
    WIDE,
    WIDTH,
    intrinsic,
    llvm_function,
    prefetch,
    repeat,
    vector_at,
)
from pipeline.models.engines.fused.layout import BLOCK

# The rows whose sums fit in the registers, at two vectors each.
TALL = 8 if WIDTH == 16 else 6
TALL_RUN = math.lcm(TALL, BLOCK)
NO_FLOOR = -math.inf


def _patch(height: int, width: int) -> Any:
    """Build the intrinsic that computes one patch of the product, with its sums in registers."""

    def patch(
        _: Any,
        out: Any,
        start: Any,
        left: Any,
        right: Any,
        depth: Any,
        row: Any,
        column: Any,
        floor: Any,
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            out, start, left, right = (cgutils.unpack_tuple(builder, one) for one in values[:4])
            depth, top, column, floor = values[4:]
            rows = [builder.add(top, top.type(line)) for line in range(height)]

            def address(matrix: Any, row: Any, column: Any, width: int) -> Any:
                offset = builder.add(builder.mul(row, matrix[1]), column)
                return vector_at(builder, matrix[0], offset, width)

            def read(*place: Any) -> Any:
                return builder.load(address(*place), align=4)

            sums = [cgutils.alloca_once(builder, ir.VectorType(FLOAT, width)) for _ in rows]
            for row, total in zip(rows, sums, strict=True):
                builder.store(read(start, row, column, width), total)
                for lane in range(0, width, 16):
                    place = builder.add(column, column.type(lane))
                    prefetch(builder, address(out, row, place, 1))

            def add_term(index: Any) -> None:
                vector, place = read(right, index, column, width), builder.mul(index, left[2])
                for row, total in zip(rows, sums, strict=True):
                    factor = repeat(builder, read(left, row, place, 1), width)
                    added = llvm_function("fmuladd")(builder, factor, vector, builder.load(total))
                    builder.store(added, total)

            one, two = depth.type(1), depth.type(2)
            with cgutils.for_range_slice(builder, one, depth, two) as (index, _count):
                add_term(builder.sub(index, one))
                add_term(index)
            with builder.if_then(builder.trunc(depth, ir.IntType(1))):
                add_term(builder.sub(depth, one))
            floor = repeat(builder, builder.bitcast(floor, ir.VectorType(FLOAT, 1)), width)
            for row, total in zip(rows, map(builder.load, sums), strict=True):
                raised = builder.select(builder.fcmp_ordered("<", total, floor), floor, total)
                builder.store(raised, address(out, row, column, width), align=4)

        return types.void(
            out, start, left, right, types.intp, types.intp, types.intp, types.float32
        ), emit

    return intrinsic(patch)


_tall_wide, _tall, _short_wide, _short = (
    _patch(height, width) for height in (TALL, BLOCK) for width in (WIDE, WIDTH)
)


@subroutine
def product(
    out: Any, start: Any, left: Any, right: Any, height: int, depth: int, width: int, floor: float
) -> None:
    """Compute out = start + left · right, for whole blocks of rows and whole vectors of columns.

    `left` also gives the stride of its columns, so it may be a transpose. What is below `floor` is
    raised to it, which gives ReLU at no cost.
    """
    split = height // TALL_RUN * TALL_RUN
    for column in range(0, width - WIDTH, WIDE):
        for row in range(0, split, TALL):
            _tall_wide(out, start, left, right, depth, row, column, floor)
        for row in range(split, height, BLOCK):
            _short_wide(out, start, left, right, depth, row, column, floor)
    if width % WIDE:
        for row in range(0, split, TALL):
            _tall(out, start, left, right, depth, row, width - WIDTH, floor)
        for row in range(split, height, BLOCK):
            _short(out, start, left, right, depth, row, width - WIDTH, floor)
