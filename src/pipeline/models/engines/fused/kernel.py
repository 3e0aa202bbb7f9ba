"""The compiled entry points. Each takes one ensemble at a time through all of its work."""

from typing import Any

import numpy as np

from pipeline.models.engines.fused import by_rows, by_units, single
from pipeline.models.engines.fused.compiling import entry_point, inlined
from pipeline.models.engines.fused.dropout import draw_row_keys
from pipeline.models.engines.fused.functions import output_errors
from pipeline.models.engines.fused.lanes import (
    WIDTH,
    at,
    first_lanes,
    flush_denormals,
    load,
    restore_mode,
    store,
    total,
    zeros,
    zeros_wide,
)
from pipeline.models.engines.fused.layout import (
    BY_ROWS,
    BY_UNITS,
    SINGLE,
    Data,
    Keys,
    Rules,
    Shape,
    Work,
)
from pipeline.models.engines.fused.optimizers import plan_step, update
from pipeline.models.engines.fused.tabm import factor_gradients, write_products


@entry_point
def run_steps(
    shape: Shape,
    rules: Rules,
    data: Data,
    keys: Keys,
    work: Work,
    states: np.ndarray,  # (ensemble, 3, place): the weights, their velocity and their power
    active: np.ndarray,  # the ensembles to train
    order: np.ndarray,  # (ensemble, row): the rows of these steps, from the start of a batch
    rates: np.ndarray,  # (ensemble, step)
    lams: np.ndarray,  # (ensemble, step)
    decays: np.ndarray,  # (ensemble,)
    first_step: int,
    given: np.ndarray,  # (ensemble, slot, row): a single step's errors, or empty for the head's
) -> None:
    """Train each active ensemble through some steps, in place. `order` repeats where it ends."""
    gradient, mode = at(work.gradient, (0,)), flush_denormals()
    for ensemble in active:
        n_rows = data.n_rows[ensemble]
        end = n_rows if n_rows < data.x.shape[1] else order.shape[1]
        state, position, left = at(states, (ensemble, 0, 0)), 0, min(n_rows, end)
        unit_keys = at(keys.first, (ensemble, 0))
        for index in range(rates.shape[1]):
            count, number = min(rules.batch_size, left), first_step + index
            new_rows = index == 0 or count < n_rows  # A full batch is laid out once.
            at_once = shape.passes == BY_UNITS and count <= shape.tile and not len(work.products)
            step = plan_step(rules, rates[ensemble, index], decays[ensemble], number)
            if new_rows and not len(given):
                _take_targets(shape, data, work, ensemble, at(order, (ensemble, position)), count)
            if len(work.products):
                write_products(shape, work.products, state)
            for start in range(0, count, shape.tile):
                size = min(shape.tile, count - start)
                if new_rows or shape.passes != BY_ROWS:
                    rows = at(order, (ensemble, position + start))
                    _take_inputs(shape, data, work, ensemble, rows, start, size)
                if shape.passes == SINGLE:
                    single.forward(shape, rules, work, state)
                else:
                    drawn = number * rules.batch_size + start
                    _forward(shape, rules, data, keys, work, ensemble, state, drawn, start, size)
                if len(given):
                    _take_errors(work, given, ensemble, start, size)
                else:
                    lam = lams[ensemble, index]
                    output_errors(shape, rules, work, start, _filled(shape, size), lam)
                if shape.passes == SINGLE:
                    single.backward(shape, rules, work, state)
                    continue
                _add_bias_gradients(shape, work, size)
                if shape.passes == BY_ROWS:
                    by_rows.backward(shape, rules, work, state, unit_keys, start, size)
                else:
                    last = start + size == count
                    by_units.backward(
                        shape, rules, data, keys, work, ensemble, state, size, step, last, at_once
                    )
            if len(work.products):
                factor_gradients(shape, work.products, state, gradient)
            rest = shape.second if at_once else 0
            update(rules, step, at(state, rest), shape.size, at(gradient, rest), shape.size - rest)
            position = position + count if position + count < end else 0
            left = left - count or n_rows
    restore_mode(mode)


@entry_point
def write_outputs(
    shape: Shape,
    rules: Rules,
    data: Data,
    keys: Keys,
    work: Work,
    states: np.ndarray,
    order: np.ndarray,  # (ensemble, row)
    step: int,  # whose dropout to apply, if the rules have any
    outputs: np.ndarray,  # (ensemble, slot, row)
) -> None:
    """Write every member's outputs on these rows."""
    mode, first = flush_denormals(), np.intp(0)
    for ensemble in range(len(states)):
        weights = at(states, (ensemble, 0, 0))
        write_products(shape, work.products, weights)
        for start in range(0, order.shape[1], shape.tile):
            size, drawn = min(shape.tile, order.shape[1] - start), step * rules.batch_size + start
            _take_inputs(shape, data, work, ensemble, at(order, (ensemble, start)), first, size)
            _forward(shape, rules, data, keys, work, ensemble, weights, drawn, first, size)
            for slot in range(outputs.shape[1]):
                source, target = at(work.outputs, (slot, 0)), at(outputs, (ensemble, slot, start))
                for place in range(size):
                    target[place] = source[place]
    restore_mode(mode)


@inlined
def _filled(shape: Shape, count: int) -> int:
    return (count + shape.fill - 1) & -shape.fill


@inlined
def _forward(
    shape: Shape,
    rules: Rules,
    data: Data,
    keys: Keys,
    work: Work,
    ensemble: int,
    weights: Any,
    drawn: int,
    start: int,
    count: int,
) -> None:
    if rules.drop_below:
        draw_row_keys(work.row_keys, keys.seeds[ensemble], drawn, _filled(shape, count))
    if shape.passes == BY_ROWS:
        by_rows.forward(shape, rules, work, weights, at(keys.first, (ensemble, 0)), start, count)
    else:
        by_units.forward(shape, rules, data, keys, work, ensemble, weights, count)


@inlined
def _take_inputs(
    shape: Shape, data: Data, work: Work, ensemble: int, rows: Any, start: int, count: int
) -> None:
    """Put these rows' inputs in the tile, and repeat the last as far as the passes read."""
    filled, x, tile = _filled(shape, count), at(data.x, (ensemble, 0, 0)), at(work.x, (0, 0))
    for line in range(0, shape.n_dense, WIDTH):
        for place in range(filled):
            row = rows[min(place, count - 1)]
            store(tile, place * work.x.shape[1] + line, load(x, row * shape.n_dense + line))
    if shape.passes == BY_ROWS:
        by_rows.turn_inputs(shape, work, start, filled)
    starts, spans = at(data.starts, (ensemble, 0)), at(work.spans, (0, 0))
    end = 0
    for place in range(filled if len(data.opens) else 0):
        row = rows[min(place, count - 1)]
        first, length = starts[row], starts[row + 1] - starts[row]
        for index in range(0, length, WIDTH):
            store(at(work.places, (end,)), index, load(at(data.places, (first,)), index))
            store(at(work.amounts, (end,)), index, load(at(data.amounts, (first,)), index))
        spans[2 * place], spans[2 * place + 1] = end, end + length
        end += length


@inlined
def _take_targets(
    shape: Shape, data: Data, work: Work, ensemble: int, rows: Any, count: int
) -> None:
    """Lay out a batch's targets and row weights. What follows its last row has the weight 0."""
    n_targets, share = data.y.shape[2], np.float32(1 / count)
    for line in range(n_targets):
        source, target = at(data.y, (ensemble, 0, line)), at(work.y, (line, 0))
        for place in range(count):
            target[place] = source[rows[place] * n_targets]
        store(target, count, zeros_wide())
    for line in range(len(work.shares)):
        source, target = at(data.weights, (ensemble, line, 0)), at(work.shares, (line, 0))
        for place in range(count):
            target[place] = source[rows[place]] * share
        store(target, count, zeros_wide())


@inlined
def _take_errors(work: Work, given: np.ndarray, ensemble: int, start: int, count: int) -> None:
    for slot in range(given.shape[1]):
        source, target = at(given, (ensemble, slot, start)), at(work.errors, (slot, 0))
        for place in range(count):
            target[place] = source[place]
        store(target, count, zeros_wide())


@inlined
def _add_bias_gradients(shape: Shape, work: Work, count: int) -> None:
    biases = at(work.gradient, (shape.biases,))
    for slot in range(shape.n_members * shape.n_outputs):
        errors, summed = at(work.errors, (slot, 0)), zeros()
        for row in range(0, count, WIDTH):
            summed = summed + first_lanes(count - row, load(errors, row), zeros())
        biases[slot] += total(summed)
