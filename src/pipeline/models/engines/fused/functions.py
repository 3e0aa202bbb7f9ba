"""Activations, the loss gradient and the optimisers, on vectors."""

import math
from typing import Any

import numpy as np

from pipeline.models.engines.fused.compiling import inlined
from pipeline.models.engines.fused.lanes import (
    WIDTH,
    absolute,
    if_less,
    load,
    multiply_add,
    power_of_two,
    sqrt,
    store,
    zeros,
)
from pipeline.models.engines.fused.layout import (
    ADAM,
    GAUSSIAN,
    MOMENTUM,
    RELU,
    SGD,
    SOFTMAX,
    TANH,
    Model,
)
from pipeline.models.heads.gaussian import LEAST_SD
from pipeline.models.settings import ADAM_BETA1, ADAM_EPSILON

# A minimax fit of x·P(x²)/Q(x²) to tanh on [−7, 7]. It is within 2e-6 of tanh everywhere.
TANH_LIMIT = 7.0
TANH_P = (0.12321705588454371, 0.002292675117950959, 3.993743063926e-06)
TANH_Q = (0.4565436778967586, 0.021149881242827386, 0.0001439367360584414)
# Anything smaller is set to zero, well before products reach the slow denormal numbers.
TINY_WEIGHT, TINY_VELOCITY, TINY_POWER = 1e-12, 1e-24, 1e-34
# Adding and subtracting this rounds a float32 to a whole number.
ROUNDER = 1.5 * 2**23


@inlined
def tanh(sums: Any) -> Any:
    sums = if_less(TANH_LIMIT, sums, TANH_LIMIT, sums)  # In this order a NaN passes through.
    sums = if_less(sums, -TANH_LIMIT, -TANH_LIMIT, sums)
    square = sums * sums
    above = multiply_add(multiply_add(TANH_P[2], square, TANH_P[1]), square, TANH_P[0])
    below = multiply_add(multiply_add(TANH_Q[2], square, TANH_Q[1]), square, TANH_Q[0])
    return sums * multiply_add(above, square, 1.0) / multiply_add(below, square, 1.0)


@inlined
def exp_of_negative(values: Any) -> Any:
    """Compute exp(x) for x ≤ 0 as 2ⁿ·exp(rest), by six terms of the series for the rest."""
    values = if_less(values, -40.0, -40.0, values)  # A share of 4e-18 is as good as none.
    whole = multiply_add(values, 1 / math.log(2), ROUNDER) - ROUNDER
    rest = multiply_add(whole, -math.log(2), values)
    series = multiply_add(rest, 1 / 720, 1 / 120)
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = multiply_add(series, rest, coefficient)
    return series * power_of_two(whole)


@inlined
def activate(sums: Any, activation: int) -> Any:
    if activation == TANH:
        return tanh(sums)
    if activation == RELU:
        return if_less(sums, 0.0, 0.0, sums)
    return multiply_add(tanh(sums * 0.5), 0.5, 0.5)


@inlined
def times_slope(errors: Any, hidden: Any, activation: int) -> Any:
    """Multiply the errors by the activation's derivative, found from its value."""
    if activation == TANH:
        return multiply_add(errors * hidden * -1.0, hidden, errors)
    if activation == RELU:
        return if_less(0.0, hidden, errors, 0.0)
    return errors * hidden * (1.0 - hidden)


@inlined
def _softmax(outputs: np.ndarray, first: int, count: int, row: int, read: Any) -> None:
    largest = read(outputs, (first, row))
    for slot in range(first + 1, first + count):
        logits = read(outputs, (slot, row))
        largest = if_less(largest, logits, logits, largest)
    mass = largest * 0.0
    for slot in range(first, first + count):
        odds = exp_of_negative(read(outputs, (slot, row)) - largest)
        store(outputs, (slot, row), odds)
        mass = mass + odds
    for slot in range(first, first + count):
        store(outputs, (slot, row), read(outputs, (slot, row)) / mass)


@inlined
def _softplus(values: Any) -> tuple[Any, Any]:
    """Return softplus and its slope. ln(1 + u) is 2·atanh(u / (2 + u)), by seven terms."""
    small = exp_of_negative(absolute(values) * -1.0)
    ratio = small / (small + np.float32(2))
    square = ratio * ratio
    series = multiply_add(square, 2 / 13, 2 / 11)
    for coefficient in (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0):
        series = multiply_add(series, square, coefficient)
    slope = if_less(values, 0.0, small, 1.0) / (small + np.float32(1))
    return multiply_add(series, ratio, if_less(values, 0.0, 0.0, values)), slope


@inlined
def _gaussian_errors(model: Model, work: Any, tile: int, row: int, lam: float, read: Any) -> None:
    """Write the gradient of heads/gaussian.py's objective. A member's slots are its μ and σ."""
    members, outputs, bagged = model.n_members, work.outputs, work.shares.shape[1] > 1
    centre, shrink = read(outputs, (2 * members, row)), np.float32(math.sqrt(1 - lam))
    missed = centre - read(work.y, (tile, 0, row))
    pulls = missed * np.float32(0)
    for member in range(members):
        sd, slope = _softplus(read(outputs, (2 * member + 1, row)))
        sd = sd + np.float32(LEAST_SD)
        inverse = np.float32(1) / sd
        z = multiply_add(read(outputs, (2 * member, row)) - centre, shrink, missed) * inverse
        # σ^(2β − 1), for a β of 0, ½ or 1.
        weight = if_less(model.nll_beta, 0.5, inverse, if_less(0.5, model.nll_beta, sd, 1.0))
        share = read(work.shares, (tile, member * bagged, row))
        by_sd = multiply_add(z * -1.0, z, 1.0) * weight
        store(work.errors, (2 * member + 1, row), by_sd * slope * share)
        store(work.errors, (2 * member, row), z * weight)
        pulls = multiply_add(z, weight, pulls)
    shared = pulls * np.float32((1 - shrink) / members)
    for member in range(members):
        error = multiply_add(read(work.errors, (2 * member, row)), shrink, shared)
        store(
            work.errors, (2 * member, row), error * read(work.shares, (tile, member * bagged, row))
        )


@inlined
def output_errors(model: Model, work: Any, tile: int, row: int, lam: float, read: Any) -> None:
    """Write share · ((1 − λ)(f − y) + λ·joint_scale·(f̄ − y)) for every member and output.

    `read` loads a vector of rows, or a single one.
    """
    members, count, outputs = model.n_members, model.n_outputs, work.outputs
    mean_slot = members * count
    for output in range(count):
        summed = read(outputs, (output, row))
        for member in range(1, members):
            summed = summed + read(outputs, (member * count + output, row))
        store(outputs, (mean_slot + output, row), summed * np.float32(1 / members))
    if model.head == GAUSSIAN:
        _gaussian_errors(model, work, tile, row, lam, read)
        return
    if model.head == SOFTMAX:
        for member in range(members + 1):
            _softmax(outputs, member * count, count, row, read)
    alone, joint = np.float32(1 - lam), np.float32(lam * model.joint_scale)
    bagged = work.shares.shape[1] > 1
    for output in range(count):
        target = read(work.y, (tile, output, row))
        shared = (read(outputs, (mean_slot + output, row)) - target) * joint
        for member in range(members):
            slot = member * count + output
            error = multiply_add(read(outputs, (slot, row)) - target, alone, shared)
            share = read(work.shares, (tile, member * bagged, row))
            store(work.errors, (slot, row), error * share)


@inlined
def _flush(values: Any, tiny: float) -> Any:
    return if_less(absolute(values), tiny, 0.0, values)


@inlined
def update(
    model: Model, state: np.ndarray, gradient: np.ndarray, rate: Any, decay: float, step: int
) -> None:
    """Take one optimiser step on state `(weights, velocity, power)`, and clear the gradient."""
    epsilon = 0.0
    if model.optimizer == ADAM:
        # Both bias corrections fold into the rate and epsilon.
        correction = math.sqrt(1 - model.beta2 ** (step + 1.0))
        rate = np.float32(rate * correction / (1 - ADAM_BETA1 ** (step + 1.0)))
        epsilon = ADAM_EPSILON * correction
    for line in range(gradient.shape[0]):
        for unit in range(0, gradient.shape[1], WIDTH):
            weights = load(state, (0, line, unit))
            slope = multiply_add(weights, decay, load(gradient, (line, unit)))
            store(gradient, (line, unit), zeros())
            if model.optimizer != SGD:
                slope = _direction(model, state, line, unit, slope, epsilon)
            store(state, (0, line, unit), _flush(multiply_add(slope, -rate, weights), TINY_WEIGHT))


@inlined
def _direction(
    model: Model, state: np.ndarray, line: int, unit: int, slope: Any, epsilon: float
) -> Any:
    velocity = load(state, (1, line, unit))
    if model.optimizer == ADAM:
        velocity = multiply_add(slope - velocity, 1 - ADAM_BETA1, velocity)
        power = load(state, (2, line, unit))
        power = multiply_add(slope * slope - power, np.float32(1 - model.beta2), power)
        store(state, (2, line, unit), _flush(power, TINY_POWER))
        direction = velocity / (sqrt(power) + epsilon)
    else:
        velocity = multiply_add(velocity, model.momentum, slope)
        ahead = multiply_add(velocity, model.momentum, slope)
        direction = velocity if model.optimizer == MOMENTUM else ahead
    store(state, (1, line, unit), _flush(velocity, TINY_VELOCITY))
    return direction
