"""The forward and backward pass over a tile of rows, with a vector's lanes across the rows."""

from typing import Any

import numpy as np

from pipeline.models.engines.fused.compiling import inlined, subroutine
from pipeline.models.engines.fused.dropout import LAST, dropped, undropped
from pipeline.models.engines.fused.functions import activate, output_errors, times_slope
from pipeline.models.engines.fused.lanes import (
    WIDE,
    WIDTH,
    add_totals,
    load,
    load_one,
    load_wide,
    multiply_add,
    store,
    total,
    zeros,
    zeros_wide,
)
from pipeline.models.engines.fused.layout import INPUT_BLOCK, TILE, UNIT_BLOCK, Data, Model, Work


@inlined
def copy_row(model: Model, data: Data, work: Work, row: int, place: int, share: float) -> None:
    """Put a row of the data at this place of the tiles."""
    tile, column = place // TILE, place % TILE
    for feature in range(model.n_inputs):
        store(work.x, (tile, feature, column), load_one(data.x, (row, feature)))
    work.rows[tile, column] = row
    for target in range(data.y.shape[1]):
        store(work.y, (tile, target, column), load_one(data.y, (row, target)))
    for member in range(len(data.weights)):
        store(work.shares, (tile, member, column), load_one(data.weights, (member, row)) * share)


@inlined
def clear_padding(work: Work, count: int) -> None:
    """Give weight 0 to the places beyond `count` rows, since passes run over whole vectors."""
    for place in range(count, (count + WIDE - 1) // WIDE * WIDE):
        for member in range(work.shares.shape[1]):
            store(work.shares, (place // TILE, member, place % TILE), 0.0)


@inlined
def _add_input(weights: np.ndarray, line: int, unit: int, inputs: Any, sums: Any) -> Any:
    return (
        multiply_add(load_one(weights, (line, unit)), inputs, sums[0]),
        multiply_add(load_one(weights, (line, unit + 1)), inputs, sums[1]),
        multiply_add(load_one(weights, (line, unit + 2)), inputs, sums[2]),
        multiply_add(load_one(weights, (line, unit + 3)), inputs, sums[3]),
    )


@subroutine
def forward(model: Model, weights: np.ndarray, work: Work, tile: int, n_rows: int) -> None:
    """Fill `work.hidden` and `work.outputs`. With bins, `ramp_sums` comes first."""
    start_outputs(model, weights, work, n_rows)
    for unit in range(0, model.n_members * model.n_hidden, UNIT_BLOCK):
        block_sums(weights, 0, model.n_inputs, work.x[tile], unit, work, n_rows)
        for offset in range(UNIT_BLOCK):
            add_ramp_sums(model, work, unit + offset, offset, n_rows)
            finish_unit(model, weights, work, unit + offset, offset, n_rows)


@inlined
def start_outputs(model: Model, weights: np.ndarray, work: Work, n_rows: int) -> None:
    line, count = model.n_inputs + 1 + model.n_outputs, model.n_outputs
    for member in range(model.n_members):
        for output in range(count):
            start = zeros_wide() + load_one(weights, (line + output, member))
            for row in range(0, n_rows, WIDE):
                store(work.outputs, (member * count + output, row), start)


@inlined
def block_sums(
    weights: np.ndarray, line: int, count: int, x: np.ndarray, unit: int, work: Work, n_rows: int
) -> None:
    """Fill `work.block` for four units, whose weights on `count` inputs `x` start at `line`."""
    bias = line + count
    for row in range(0, n_rows, WIDE):
        sums = (
            zeros_wide() + load_one(weights, (bias, unit)),
            zeros_wide() + load_one(weights, (bias, unit + 1)),
            zeros_wide() + load_one(weights, (bias, unit + 2)),
            zeros_wide() + load_one(weights, (bias, unit + 3)),
        )
        for feature in range(count):
            sums = _add_input(weights, line + feature, unit, load_wide(x, (feature, row)), sums)
        for offset in range(UNIT_BLOCK):
            store(work.block, (offset, row), sums[offset])


@inlined
def add_ramp_sums(model: Model, work: Work, unit: int, place: int, n_rows: int) -> None:
    for row in range(0, n_rows if model.n_ramps else 0, WIDE):
        sums = load_wide(work.block, (place, row)) + load_wide(work.hidden, (unit, row))
        store(work.block, (place, row), sums)


@inlined
def finish_unit(
    model: Model, weights: np.ndarray, work: Work, unit: int, place: int, n_rows: int
) -> None:
    """Activate the unit and add it to its member's outputs, while it is in the nearest cache."""
    line, slot = model.n_inputs + 1, work.owners[unit]
    weight, key = load_one(weights, (line, unit)), work.unit_keys[LAST, unit]
    for row in range(0, n_rows, WIDE):
        hidden = activate(load_wide(work.block, (place, row)), model.activation)
        hidden = dropped(model, work, key, row, hidden)
        store(work.hidden, (unit, row), hidden)
        _add_to(work.outputs, slot, row, hidden, weight)
    for output in range(1, model.n_outputs):
        weight = load_one(weights, (line + output, unit))
        for row in range(0, n_rows, WIDE):
            _add_to(work.outputs, slot + output, row, load_wide(work.hidden, (unit, row)), weight)


@inlined
def _add_to(outputs: np.ndarray, slot: int, row: int, hidden: Any, weight: float) -> None:
    store(outputs, (slot, row), multiply_add(hidden, weight, load_wide(outputs, (slot, row))))


@subroutine
def backward(
    model: Model, weights: np.ndarray, work: Work, tile: int, n_rows: int, lam: float
) -> None:
    """Add this tile's part to `work.gradient`. With bins, `ramp_gradients` follows."""
    output_gradients(model, work, tile, n_rows, lam)
    for unit in range(0, model.n_members * model.n_hidden, UNIT_BLOCK):
        for offset in range(UNIT_BLOCK):
            unit_deltas(model, weights, work, unit + offset, offset, n_rows)
            if model.n_ramps:
                copy_line(work.block, offset, work.hidden, unit + offset, n_rows)
        for feature in range(0, model.n_inputs + 1, INPUT_BLOCK):
            input_gradients(work, 0, work.x[tile], unit, feature, n_rows)


@inlined
def copy_line(source: np.ndarray, line: int, target: np.ndarray, to: int, n_rows: int) -> None:
    for row in range(0, n_rows, WIDE):
        store(target, (to, row), load_wide(source, (line, row)))


@inlined
def output_gradients(model: Model, work: Work, tile: int, n_rows: int, lam: float) -> None:
    """Fill `work.errors`, and add the gradient of the output biases."""
    count = model.n_outputs
    for row in range(0, n_rows, WIDE):
        output_errors(model, work, tile, row, lam, load_wide)
    for member in range(model.n_members):
        for output in range(count):
            summed = zeros_wide()
            for row in range(0, n_rows, WIDE):
                summed = summed + load_wide(work.errors, (member * count + output, row))
            work.gradient[model.n_inputs + 1 + count + output, member] += total(summed)


@inlined
def unit_deltas(
    model: Model, weights: np.ndarray, work: Work, unit: int, place: int, n_rows: int
) -> None:
    """Compute the gradients by a unit's output weights and by its weighted sum, in one pass."""
    key = work.unit_keys[LAST, unit]
    for output in range(model.n_outputs):
        line, slot = model.n_inputs + 1 + output, work.owners[unit] + output
        weight, summed = load_one(weights, (line, unit)), zeros_wide()
        for row in range(0, n_rows, WIDE):
            hidden = load_wide(work.hidden, (unit, row))
            errors = load_wide(work.errors, (slot, row))
            summed = summed + errors * hidden
            deltas = times_slope(errors, undropped(model, hidden), model.activation) * weight
            deltas = dropped(model, work, key, row, deltas)
            if output > 0:
                deltas = deltas + load_wide(work.block, (place, row))
            store(work.block, (place, row), deltas)
        work.gradient[line, unit] += total(summed)


@inlined
def _add_products(deltas: Any, inputs: Any, sums: Any) -> Any:
    return (
        multiply_add(deltas, inputs[0], sums[0]),
        multiply_add(deltas, inputs[1], sums[1]),
        multiply_add(deltas, inputs[2], sums[2]),
    )


@inlined
def input_gradients(
    work: Work, line: int, x: np.ndarray, unit: int, feature: int, n_rows: int
) -> None:
    """Add the gradient of the weights from three inputs to four units.

    Twelve sums, three inputs and one unit's deltas at a time fill the sixteen registers. The last
    block may reach two lines past the biases. Those inputs are zero, and add nothing.
    """
    first = second = third = fourth = (zeros(), zeros(), zeros())
    for row in range(0, n_rows, WIDTH):
        inputs = load(x, (feature, row)), load(x, (feature + 1, row)), load(x, (feature + 2, row))
        first = _add_products(load(work.block, (0, row)), inputs, first)
        second = _add_products(load(work.block, (1, row)), inputs, second)
        third = _add_products(load(work.block, (2, row)), inputs, third)
        fourth = _add_products(load(work.block, (3, row)), inputs, fourth)
    line += feature
    add_totals(work.gradient, (line, unit), (first[0], second[0], third[0], fourth[0]))
    add_totals(work.gradient, (line + 1, unit), (first[1], second[1], third[1], fourth[1]))
    add_totals(work.gradient, (line + 2, unit), (first[2], second[2], third[2], fourth[2]))
