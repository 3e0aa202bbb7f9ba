"""The passes with a vector's lanes across the hidden units, which cover every network.

Each takes a member at a time, and works on a panel of the first layer just when that member needs
it, so that most values are used while they are in the nearest cache. A vector of units may hold
the end of one member and the start of the next.
"""

from typing import Any

from pipeline.models.engines.fused.compiling import inlined, subroutine
from pipeline.models.engines.fused.dropout import dropped
from pipeline.models.engines.fused.functions import activate, by_sums
from pipeline.models.engines.fused.lanes import (
    WIDE,
    WIDTH,
    at,
    first_lanes,
    load,
    load_block,
    multiply_add,
    spread_block,
    store,
    store_block,
    store_totals,
    sum_of_rows,
    transpose,
    zeros,
    zeros_block,
)
from pipeline.models.engines.fused.layout import BLOCK, RELU, Data, Keys, Rules, Shape, Work
from pipeline.models.engines.fused.lookups import collect, finish_gradient, look_up
from pipeline.models.engines.fused.optimizers import update
from pipeline.models.engines.fused.products import NO_FLOOR, product


@inlined
def whole_blocks(count: int) -> int:
    return (count + BLOCK - 1) // BLOCK * BLOCK


@subroutine
def forward(
    shape: Shape,
    rules: Rules,
    data: Data,
    keys: Keys,
    work: Work,
    ensemble: int,
    weights: Any,
    n_rows: int,
) -> None:
    """Fill the activations and `work.outputs`."""
    rows, width, stride = whole_blocks(n_rows), shape.width, work.first.shape[1]
    x, row_keys, done = (at(work.x, (0, 0)), work.x.shape[1], 1), at(work.row_keys, (0,)), 0
    floor = 0.0 if rules.activation == RELU else NO_FLOOR
    for member in range(shape.n_members):
        first = member * shape.spacing
        while done < first + shape.n_hidden:
            count = min(WIDE, shape.n_units - done)
            panel, sums = at(weights, done * shape.n_lines), (at(work.first, (0, done)), stride)
            start = at(panel, shape.n_numbers * WIDE), 0
            if len(data.opens):
                look_up(shape, data, work, ensemble, panel, sums, rows)
                start = sums
            product(sums, start, x, (panel, WIDE), rows, shape.n_numbers, count, floor)
            _activate(rules, sums, at(keys.first, (ensemble, done)), row_keys, rows, count)
            done += WIDE
        hidden = at(work.first, (0, first // WIDTH * WIDTH)), stride
        if shape.deep:
            layer = at(weights, shape.second + member * (width + 1) * width)
            lower = at(work.first, (0, first)), stride, 1
            hidden = at(work.second, (member, 0, 0)), width
            start = at(layer, width * width), 0
            product(hidden, start, lower, (layer, width), rows, shape.n_hidden, width, floor)
            _activate(rules, hidden, at(keys.second, (ensemble, member, 0)), row_keys, rows, width)
        _write_outputs(shape, work, weights, member, hidden, rows)


@subroutine
def _activate(rules: Rules, sums: Any, keys: Any, row_keys: Any, n_rows: int, width: int) -> None:
    if rules.activation == RELU and not rules.drop_below:
        return  # The product's floor has done it.
    values, stride = sums
    for unit in range(0, width, WIDTH):
        by_unit = load_block(keys, unit, 0)
        for row in range(0, n_rows, BLOCK):
            hidden = activate(load_block(values, row * stride + unit, stride), rules.activation)
            if rules.drop_below:
                hidden = dropped(rules, by_unit, spread_block(row_keys, row), hidden)
            store_block(values, row * stride + unit, stride, hidden)


@inlined
def _write_outputs(
    shape: Shape, work: Work, weights: Any, member: int, hidden: Any, n_rows: int
) -> None:
    """Compute a member's outputs from `hidden`, which begins at the vector with its first unit."""
    (values, stride), own, first = hidden, at(work.own, (0,)), member * shape.last_spacing
    before = first % WIDTH
    end = before + shape.n_hidden
    for output in range(shape.n_outputs):
        line = at(weights, shape.last + output * shape.n_last + first - before)
        for unit in range(0, end, WIDTH):
            so_far = first_lanes(end - unit, load(line, unit), zeros())
            store(own, unit, first_lanes(before - unit, zeros(), so_far))
        slot = member * shape.n_outputs + output
        outputs, bias = at(work.outputs, (slot, 0)), weights[shape.biases + slot]
        leading = load_block(own, 0, 0)
        for row in range(0, n_rows, BLOCK):
            sums, unit = load_block(values, row * stride, stride) * leading, WIDTH
            while unit < end:
                block = load_block(values, row * stride + unit, stride)
                sums, unit = multiply_add(block, load_block(own, unit, 0), sums), unit + WIDTH
            store_totals(outputs, row, sums, bias)


@subroutine
def backward(
    shape: Shape,
    rules: Rules,
    data: Data,
    keys: Keys,
    work: Work,
    ensemble: int,
    state: Any,
    n_rows: int,
    step: Any,
    last_tile: bool,
    at_once: bool,
) -> None:
    """Add this tile's part to `work.gradient`, from `work.errors`.

    With `at_once`, the optimiser takes each panel as soon as its gradient is known, and all panels
    use the gradient's first. That spares the cache a fourth copy of the largest layer.
    """
    rows, width, stride = whole_blocks(n_rows), shape.width, work.first.shape[1]
    gradient, done = at(work.gradient, (0,)), (shape.n_units + WIDE - 1) // WIDE * WIDE
    for member in range(shape.n_members - 1, -1, -1):
        first = member * shape.spacing
        if shape.deep:
            layer = shape.second + member * (width + 1) * width
            hidden = at(work.second, (member, 0, 0)), width
            for unit in range(0, width, WIDTH):
                vector = at(hidden[0], unit), width, at(keys.second, (ensemble, member, unit))
                by_bias = _last_deltas(
                    shape, rules, work, state, member * width + unit, vector, rows
                )
                _add(gradient, layer + width * width + unit, by_bias)
            lower = at(work.first, (0, first)), stride, at(keys.first, (ensemble, first))
            by_layer, height = (at(gradient, layer), width), whole_blocks(shape.n_hidden)
            product(
                by_layer, by_layer, (lower[0], 1, stride), hidden, height, n_rows, width, NO_FLOOR
            )
            _lower_deltas(shape, rules, work, at(state, layer), hidden, lower, rows)
        while done - WIDE >= first:
            done -= WIDE
            count = min(WIDE, shape.n_units - done)
            for unit in range(done, done if shape.deep else done + count, WIDTH):
                vector = at(work.first, (0, unit)), stride, at(keys.first, (ensemble, unit))
                _last_deltas(shape, rules, work, state, unit, vector, rows)
            panel = at(gradient, 0 if at_once else done * shape.n_lines)
            deltas = at(work.first, (0, done)), stride
            by_dense, x = (panel, WIDE), (at(work.x, (0, 0)), 1, work.x.shape[1])
            product(by_dense, by_dense, x, deltas, shape.n_dense, n_rows, count, NO_FLOOR)
            if len(data.opens):
                collect(work, deltas, at(panel, shape.n_dense * WIDE), n_rows)
                if last_tile:
                    finish_gradient(shape, data, ensemble, panel)
            if at_once:
                weights = at(state, done * shape.n_lines)
                update(rules, step, weights, shape.size, panel, shape.n_lines * WIDE)


@inlined
def _last_deltas(
    shape: Shape, rules: Rules, work: Work, weights: Any, unit: int, vector: Any, n_rows: int
) -> Any:
    """Replace the last layer's activations at one vector of units by their deltas, and sum those.

    It also adds the gradient of their output weights. `vector` is a matrix, and its units' keys.
    """
    values, stride, keys = vector
    highest = min((unit + WIDTH - 1) // shape.last_spacing, shape.n_members - 1)
    owners = unit, highest, unit // shape.last_spacing
    gradient, row_keys, place = at(work.gradient, (0,)), at(work.row_keys, (0,)), shape.last + unit
    for output in range(1, shape.n_outputs):
        by_weight = zeros_block()
        for row in range(0, n_rows, BLOCK):
            errors = _errors_by_unit(shape, work, owners, output, row)
            by_weight = multiply_add(errors, load_block(values, row * stride, stride), by_weight)
        _add(gradient, place + output * shape.n_last, by_weight)
    by_weight = by_bias = zeros_block()
    weight, by_unit = load_block(weights, place, 0), load_block(keys, 0, 0)
    for row in range(0, n_rows, BLOCK):
        hidden = load_block(values, row * stride, stride)
        errors = _errors_by_unit(shape, work, owners, 0, row)
        by_weight, deltas = multiply_add(errors, hidden, by_weight), errors * weight
        for output in range(1, shape.n_outputs):
            later = load_block(weights, place + output * shape.n_last, 0)
            deltas = multiply_add(_errors_by_unit(shape, work, owners, output, row), later, deltas)
        deltas = by_sums(rules, deltas, hidden, by_unit, spread_block(row_keys, row))
        store_block(values, row * stride, stride, deltas)
        by_bias = by_bias + deltas
    _add(gradient, place, by_weight)
    return by_bias


@inlined
def _errors_by_unit(shape: Shape, work: Work, owners: Any, output: int, row: int) -> Any:
    """Return a block in which each unit has its own member's error, and padding has 0."""
    unit, member, lowest = owners
    line = at(work.errors, (member * shape.n_outputs + output, 0))
    end = member * shape.last_spacing + shape.n_hidden - unit
    errors = first_lanes(end, spread_block(line, row), zeros_block())
    while member > lowest:
        line = at(line, -shape.n_outputs * work.errors.shape[1])
        member, end = member - 1, end - shape.last_spacing
        errors = first_lanes(end, spread_block(line, row), errors)
    return errors


@inlined
def _add(gradient: Any, place: int, block: Any) -> None:
    store(gradient, place, load(gradient, place) + sum_of_rows(block))


@inlined
def _lower_deltas(
    shape: Shape,
    rules: Rules,
    work: Work,
    layer: Any,
    deltas: Any,
    lower: Any,
    n_rows: int,
) -> None:
    """Replace a member's first activations by their deltas, from those of its second layer."""
    width, turned, below = shape.width, at(work.turned, (0, 0)), at(work.below, (0, 0))
    for line in range(0, width, WIDTH):
        for unit in range(0, width, WIDTH):
            transpose(at(layer, line * width + unit), width, at(turned, unit * width + line), width)
    nothing, left = (at(work.below, (len(work.below) - 1, 0)), 0), (deltas[0], deltas[1], 1)
    product((below, width), nothing, left, (turned, width), n_rows, shape.n_hidden, width, NO_FLOOR)
    for unit in range(0, width, WIDTH):
        by_unit = load_block(lower[2], unit, 0)
        for row in range(0, n_rows, BLOCK):
            values = load_block(lower[0], row * lower[1] + unit, lower[1])
            block = load_block(below, row * width + unit, width)
            block = by_sums(
                rules, block, values, by_unit, spread_block(at(work.row_keys, (0,)), row)
            )
            block = first_lanes(shape.n_hidden - unit, block, values)
            store_block(lower[0], row * lower[1] + unit, lower[1], block)
