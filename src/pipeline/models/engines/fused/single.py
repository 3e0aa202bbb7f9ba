"""The gradient of one row, with a vector's lanes across the hidden units."""

import numpy as np

from pipeline.models.engines.fused.compiling import inlined
from pipeline.models.engines.fused.functions import activate, output_errors, times_slope
from pipeline.models.engines.fused.lanes import WIDTH, load, load_one, multiply_add, store
from pipeline.models.engines.fused.layout import Model, Work
from pipeline.models.engines.fused.ramps import ramp_index

HIDDEN, SPARE = 0, 1


@inlined
def row_gradient(model: Model, weights: np.ndarray, work: Work, lam: float) -> None:
    """Write the gradient of the row at the tiles' first place to `work.gradient`."""
    _forward(model, weights, work)
    output_errors(model, work, 0, 0, lam, load_one)
    _backward(model, weights, work)


@inlined
def _forward(model: Model, weights: np.ndarray, work: Work) -> None:
    bias, count = model.n_inputs, model.n_outputs
    for unit in range(0, weights.shape[1], WIDTH):
        sums = load(weights, (bias, unit))
        for feature in range(model.n_inputs):
            value = load_one(work.x, (0, feature, 0))
            sums = multiply_add(load(weights, (feature, unit)), value, sums)
        for ramp in range(model.n_ramps):
            weight = load(weights, ramp_index(model, ramp, unit))
            sums = multiply_add(weight, load_one(work.ramps, (ramp,)), sums)
        store(work.single, (HIDDEN, unit), activate(sums, model.activation))
    for output in range(count):
        for member in range(model.n_members):
            value = load_one(weights, (bias + 1 + count + output, member))
            for unit in range(member * model.n_hidden, (member + 1) * model.n_hidden):
                weight = load_one(weights, (bias + 1 + output, unit))
                value = multiply_add(weight, load_one(work.single, (HIDDEN, unit)), value)
            store(work.outputs, (member * count + output, 0), value)


@inlined
def _backward(model: Model, weights: np.ndarray, work: Work) -> None:
    bias, count, gradient = model.n_inputs, model.n_outputs, work.gradient
    for output in range(count):
        line = bias + 1 + output
        for member in range(model.n_members):
            error = load_one(work.errors, (member * count + output, 0))
            store(gradient, (line + count, member), error)
            for unit in range(member * model.n_hidden, (member + 1) * model.n_hidden):
                store(work.single, (SPARE, unit), error)
        for unit in range(0, weights.shape[1], WIDTH):
            errors, hidden = load(work.single, (SPARE, unit)), load(work.single, (HIDDEN, unit))
            store(gradient, (line, unit), errors * hidden)
            deltas = times_slope(errors, hidden, model.activation)
            earlier = load(gradient, (bias, unit))
            store(
                gradient, (bias, unit), multiply_add(deltas, load(weights, (line, unit)), earlier)
            )
    for feature in range(model.n_inputs):
        value = load_one(work.x, (0, feature, 0))
        for unit in range(0, weights.shape[1], WIDTH):
            store(gradient, (feature, unit), load(gradient, (bias, unit)) * value)
    for ramp in range(model.n_ramps):
        value = load_one(work.ramps, (ramp,))
        for unit in range(0, weights.shape[1], WIDTH):
            store(gradient, ramp_index(model, ramp, unit), load(gradient, (bias, unit)) * value)
