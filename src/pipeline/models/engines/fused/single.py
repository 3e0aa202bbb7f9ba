"""The passes for a step on one row, for one hidden layer on numbers alone."""

from typing import Any

from pipeline.models.engines.fused.by_rows import first_line
from pipeline.models.engines.fused.compiling import inlined
from pipeline.models.engines.fused.functions import activate, times_slope
from pipeline.models.engines.fused.lanes import WIDE, WIDTH, at, load, multiply_add, store, zeros
from pipeline.models.engines.fused.layout import Rules, Shape, Work


@inlined
def forward(shape: Shape, rules: Rules, work: Work, weights: Any) -> None:
    x, hidden = at(work.x, (0, 0)), at(work.first, (0, 0))
    for unit in range(0, shape.n_units, WIDTH):
        lines = at(weights, first_line(shape, unit))
        sums = load(lines, shape.n_numbers * WIDE)
        for line in range(shape.n_numbers):
            sums = multiply_add(load(lines, line * WIDE), x[line], sums)
        store(hidden, unit, activate(sums, rules.activation))
    for output in range(shape.n_outputs):
        last = at(weights, shape.last + output * shape.n_last)
        for member in range(shape.n_members):
            slot = member * shape.n_outputs + output
            value = weights[shape.biases + slot]
            for unit in range(member * shape.n_hidden, (member + 1) * shape.n_hidden):
                value = multiply_add(last[unit], hidden[unit], value)
            store(at(work.outputs, (slot, 0)), 0, zeros() + value)


@inlined
def backward(shape: Shape, rules: Rules, work: Work, weights: Any) -> None:
    """Write the row's gradient to `work.gradient`, from `work.errors`."""
    x, hidden, spread = at(work.x, (0, 0)), at(work.first, (0, 0)), at(work.first, (1, 0))
    gradient, bias = at(work.gradient, (0,)), shape.n_numbers * WIDE
    for output in range(shape.n_outputs):
        last = shape.last + output * shape.n_last
        for member in range(shape.n_members):
            slot = member * shape.n_outputs + output
            error = gradient[shape.biases + slot] = at(work.errors, (slot, 0))[0]
            for unit in range(0, shape.n_hidden, WIDTH):
                store(spread, member * shape.n_hidden + unit, zeros() + error)
        store(spread, shape.n_members * shape.n_hidden, zeros())
        for unit in range(0, shape.n_units, WIDTH):
            errors, values = load(spread, unit), load(hidden, unit)
            store(gradient, last + unit, errors * values)
            deltas, place = (
                times_slope(errors, values, rules.activation),
                first_line(shape, unit) + bias,
            )
            store(
                gradient,
                place,
                multiply_add(deltas, load(weights, last + unit), load(gradient, place)),
            )
    for unit in range(0, shape.n_units, WIDTH):
        lines = at(gradient, first_line(shape, unit))
        deltas = load(lines, bias)
        for line in range(shape.n_numbers):
            store(lines, line * WIDE, deltas * x[line])
