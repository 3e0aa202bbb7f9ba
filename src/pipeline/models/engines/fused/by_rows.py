"""The passes with a vector's lanes across the rows, for one hidden layer on numbers alone.

No lane is wasted on a narrow member, and four units stay in the nearest cache from their deltas to
their gradient. The activation waits until the outputs are summed, where tanh hides the time that
it takes to fetch the weighted sums.
"""

from typing import Any

from pipeline.models.engines.fused.compiling import inlined
from pipeline.models.engines.fused.dropout import dropped
from pipeline.models.engines.fused.functions import activate, by_sums
from pipeline.models.engines.fused.lanes import (
    WIDE,
    WIDTH,
    at,
    load_block,
    load_four,
    load_wide,
    multiply_add,
    spread_block,
    spread_wide,
    store,
    store_block,
    store_totals,
    total,
    transpose,
    zeros_block,
    zeros_wide,
)
from pipeline.models.engines.fused.layout import BLOCK, LINE_BLOCK, TANH, Rules, Shape, Work


@inlined
def turn_inputs(shape: Shape, work: Work, start: int, n_rows: int) -> None:
    """Copy `work.x` to `work.columns`, from this row of the batch on."""
    for row in range(0, n_rows, WIDTH):
        for line in range(0, shape.n_dense, WIDTH):
            source, target = at(work.x, (row, line)), at(work.columns, (line, start + row))
            transpose(source, work.x.shape[1], target, work.columns.shape[1])


@inlined
def first_line(shape: Shape, unit: int) -> int:
    """Return the place of a unit's weight on the first line of its panel."""
    return unit // WIDE * WIDE * shape.n_lines + unit % WIDE


@inlined
def forward(
    shape: Shape, rules: Rules, work: Work, weights: Any, keys: Any, start: int, n_rows: int
) -> None:
    """Fill `work.first`, as `(unit, row)`, and `work.outputs`."""
    x, x_stride, stride = at(work.columns, (0, start)), work.columns.shape[1], work.first.shape[1]
    done = 0
    for member in range(shape.n_members):
        first = member * shape.n_hidden
        while done < first + shape.n_hidden:
            lines, sums = at(weights, first_line(shape, done)), at(work.first, (done, 0))
            for row in range(0, n_rows, WIDE):
                left = right = spread_block(lines, shape.n_numbers * WIDE)
                for line in range(shape.n_numbers):
                    weight, place = spread_block(lines, line * WIDE), line * x_stride + row
                    left = multiply_add(weight, load_block(x, place, 0), left)
                    right = multiply_add(weight, load_block(x, place + WIDTH, 0), right)
                store_block(sums, row, stride, left)
                store_block(sums, row + WIDTH, stride, right)
            done += BLOCK
        hidden, slot = at(work.first, (first, 0)), member * shape.n_outputs
        last = at(weights, shape.last + first)
        if _is_plain_tanh(rules):
            _activate(shape, _plain_tanh(rules), work, weights, keys, member, n_rows)
        else:
            _activate(shape, rules, work, weights, keys, member, n_rows)
        for output in range(1, shape.n_outputs):
            last = at(last, shape.n_last)
            for row in range(0, n_rows, WIDE):
                outputs = spread_wide(weights, shape.biases + slot + output)
                for unit in range(shape.n_hidden):
                    values = load_wide(hidden, unit * stride + row)
                    outputs = multiply_add(values, last[unit], outputs)
                store(at(work.outputs, (slot + output, 0)), row, outputs)


@inlined
def _is_plain_tanh(rules: Rules) -> bool:
    return rules.activation == TANH and not rules.drop_below


@inlined
def _plain_tanh(rules: Rules) -> Rules:
    """Restate such rules as constants, so that a loop is compiled without its branches."""
    return Rules(
        TANH,
        rules.head,
        rules.nll_beta,
        rules.joint_scale,
        rules.optimizer,
        rules.momentum,
        rules.beta2,
        rules.batch_size,
        0,
        rules.kept,
        rules.over_kept,
    )


@inlined
def _activate(
    shape: Shape, rules: Rules, work: Work, weights: Any, keys: Any, member: int, n_rows: int
) -> None:
    """Replace a member's weighted sums by their activations, and write its first output."""
    first, slot, stride = member * shape.n_hidden, member * shape.n_outputs, work.first.shape[1]
    hidden, last = at(work.first, (first, 0)), at(weights, shape.last + first)
    for row in range(0, n_rows, WIDE):
        outputs = spread_wide(weights, shape.biases + slot)
        for unit in range(shape.n_hidden):
            values = activate(load_wide(hidden, unit * stride + row), rules.activation)
            if rules.drop_below:
                key = spread_wide(keys, first + unit)
                values = dropped(rules, key, load_wide(at(work.row_keys, (0,)), row), values)
            store(hidden, unit * stride + row, values)
            outputs = multiply_add(values, last[unit], outputs)
        store(at(work.outputs, (slot, 0)), row, outputs)


@inlined
def backward(
    shape: Shape, rules: Rules, work: Work, weights: Any, keys: Any, start: int, n_rows: int
) -> None:
    """Add this tile's part to `work.gradient`, from `work.errors`."""
    x, x_stride, stride = at(work.columns, (0, start)), work.columns.shape[1], work.first.shape[1]
    gradient, n_units = at(work.gradient, (0,)), shape.n_members * shape.n_hidden
    for first in range((n_units - 1) // BLOCK * BLOCK, -1, -BLOCK):
        for unit in range(first, min(first + BLOCK, n_units)):
            key = spread_wide(keys, unit)
            if _is_plain_tanh(rules) and shape.n_outputs == 1:
                _deltas(shape, _plain_tanh(rules), work, weights, key, unit, n_rows)
            else:
                _deltas(shape, rules, work, weights, key, unit, n_rows)
        deltas, lines = at(work.first, (first, 0)), at(gradient, first_line(shape, first))
        for line in range(0, shape.n_dense, LINE_BLOCK):
            one = two = three = zeros_block()
            for row in range(0, n_rows, WIDTH):
                block, place = load_block(deltas, row, stride), line * x_stride + row
                one = multiply_add(block, load_block(x, place, 0), one)
                two = multiply_add(block, load_block(x, place + x_stride, 0), two)
                three = multiply_add(block, load_block(x, place + 2 * x_stride, 0), three)
            for place, sums in ((line, one), (line + 1, two), (line + 2, three)):
                store_totals(lines, place * WIDE, sums, load_four(lines, place * WIDE))


@inlined
def _deltas(
    shape: Shape, rules: Rules, work: Work, weights: Any, key: Any, unit: int, n_rows: int
) -> None:
    """Replace a unit's activations by their deltas, and add the gradient of its output weights."""
    values, stride = at(work.first, (unit, 0)), work.errors.shape[1]
    errors = at(work.errors, (unit // shape.n_hidden * shape.n_outputs, 0))
    gradient, last = at(work.gradient, (shape.last + unit,)), at(weights, shape.last + unit)
    for output in range(1, shape.n_outputs):
        summed = zeros_wide()
        for row in range(0, n_rows, WIDE):
            error = load_wide(errors, output * stride + row)
            summed = multiply_add(error, load_wide(values, row), summed)
        gradient[output * shape.n_last] += total(summed)
    summed, weight = zeros_wide(), last[0]
    for row in range(0, n_rows, WIDE):
        hidden, error = load_wide(values, row), load_wide(errors, row)
        summed, deltas = multiply_add(error, hidden, summed), error * weight
        for output in range(1, shape.n_outputs):
            error = load_wide(errors, output * stride + row)
            deltas = multiply_add(error, last[output * shape.n_last], deltas)
        by_row = load_wide(at(work.row_keys, (0,)), row)
        store(values, row, by_sums(rules, deltas, hidden, key, by_row))
    gradient[0] += total(summed)
