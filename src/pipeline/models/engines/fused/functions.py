"""The activations and the gradients of the losses, on vectors."""

import math
from typing import Any

import numpy as np

from pipeline.models.engines.fused.compiling import inlined
from pipeline.models.engines.fused.dropout import dropped
from pipeline.models.engines.fused.lanes import (
    WIDTH,
    absolute,
    at,
    if_less,
    load,
    multiply_add,
    power_of_two,
    store,
)
from pipeline.models.engines.fused.layout import GAUSSIAN, RELU, SOFTMAX, TANH, Rules, Shape, Work
from pipeline.models.heads.gaussian import LEAST_SD

# A minimax fit of x·(c + P(x²)/Q(x²)) to tanh on [−7, 7], where Q's highest coefficient is 1. That
# form needs the fewest multiplications. It is within 2e-6 of tanh everywhere.
TANH_LIMIT = 7.0
TANH_C = 0.027746516791269007
TANH_P = (6754.727874432106, 768.0426976956604, 11.851314887541259)
TANH_Q = (6947.496708512123, 3171.8356994797496, 146.93873031996557)
# Adding and subtracting this rounds a float32 to a whole number.
ROUNDER = 1.5 * 2**23


@inlined
def tanh(sums: Any) -> Any:
    sums = if_less(TANH_LIMIT, sums, TANH_LIMIT, sums)  # In this order a NaN passes through.
    sums = if_less(sums, -TANH_LIMIT, -TANH_LIMIT, sums)
    square = sums * sums
    above = multiply_add(multiply_add(TANH_P[2], square, TANH_P[1]), square, TANH_P[0])
    below = multiply_add(multiply_add(square + TANH_Q[2], square, TANH_Q[1]), square, TANH_Q[0])
    return sums * (above / below + TANH_C)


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
        return errors * multiply_add(hidden * -1.0, hidden, 1.0)
    if activation == RELU:
        return if_less(0.0, hidden, errors, 0.0)
    return errors * hidden * (1.0 - hidden)


@inlined
def by_sums(rules: Rules, errors: Any, hidden: Any, unit_keys: Any, row_keys: Any) -> Any:
    """Turn the gradient by activations, after any dropout, into that by their weighted sums."""
    if rules.drop_below:
        errors, hidden = dropped(rules, unit_keys, row_keys, errors), hidden * rules.kept
    return times_slope(errors, hidden, rules.activation)


@inlined
def _read(array: np.ndarray, line: int, row: int) -> Any:
    return load(at(array, (line, 0)), row)


@inlined
def _write(array: np.ndarray, line: int, row: int, values: Any) -> None:
    store(at(array, (line, 0)), row, values)


@inlined
def _softmax(outputs: np.ndarray, first: int, count: int, row: int) -> None:
    largest = _read(outputs, first, row)
    for slot in range(first + 1, first + count):
        logits = _read(outputs, slot, row)
        largest = if_less(largest, logits, logits, largest)
    mass = largest * 0.0
    for slot in range(first, first + count):
        odds = exp_of_negative(_read(outputs, slot, row) - largest)
        _write(outputs, slot, row, odds)
        mass = mass + odds
    for slot in range(first, first + count):
        _write(outputs, slot, row, _read(outputs, slot, row) / mass)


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
def _gaussian_errors(
    shape: Shape, rules: Rules, work: Work, start: int, row: int, lam: float
) -> None:
    """Write the gradient of heads/gaussian.py's objective. A member's slots are its μ and σ."""
    members, outputs, bagged = shape.n_members, work.outputs, work.shares.shape[0] > 1
    centre, shrink = _read(outputs, 2 * members, row), np.float32(math.sqrt(1 - lam))
    missed = centre - _read(work.y, 0, start + row)
    pulls = missed * np.float32(0)
    for member in range(members):
        sd, slope = _softplus(_read(outputs, 2 * member + 1, row))
        sd = sd + np.float32(LEAST_SD)
        inverse = np.float32(1) / sd
        z = multiply_add(_read(outputs, 2 * member, row) - centre, shrink, missed) * inverse
        # σ^(2β − 1), for a β of 0, ½ or 1.
        weight = if_less(rules.nll_beta, 0.5, inverse, if_less(0.5, rules.nll_beta, sd, 1.0))
        share = _read(work.shares, member * bagged, start + row)
        by_sd = multiply_add(z * -1.0, z, 1.0) * weight
        _write(work.errors, 2 * member + 1, row, by_sd * slope * share)
        _write(work.errors, 2 * member, row, z * weight)
        pulls = multiply_add(z, weight, pulls)
    shared = pulls * np.float32((1 - shrink) / members)
    for member in range(members):
        error = multiply_add(_read(work.errors, 2 * member, row), shrink, shared)
        _write(
            work.errors, 2 * member, row, error * _read(work.shares, member * bagged, start + row)
        )


@inlined
def output_errors(
    shape: Shape, rules: Rules, work: Work, start: int, n_rows: int, lam: float
) -> None:
    """Write share · ((1 − λ)(f − y) + λ·joint_scale·(f̄ − y)) for every member and output.

    The tile begins at the batch's row `start`. Each stage has its own loop over the rows: under one
    loop for all, the compiled code spends most of its time on addresses.
    """
    members, count, outputs = shape.n_members, shape.n_outputs, work.outputs
    mean_slot, rows = members * count, range(0, n_rows, WIDTH)
    for output in range(count):
        for row in rows:
            summed, slot = _read(outputs, output, row), output + count
            while slot < mean_slot:
                summed, slot = summed + _read(outputs, slot, row), slot + count
            _write(outputs, mean_slot + output, row, summed * np.float32(1 / members))
    if rules.head == GAUSSIAN:
        for row in rows:
            _gaussian_errors(shape, rules, work, start, row, lam)
        return
    if rules.head == SOFTMAX:
        for member in range(members + 1):
            for row in rows:
                _softmax(outputs, member * count, count, row)
    alone, joint = np.float32(1 - lam), np.float32(lam * rules.joint_scale)
    bagged = work.shares.shape[0] > 1
    for output in range(count):
        for member in range(members):
            slot = member * count + output
            for row in rows:
                target = _read(work.y, output, start + row)
                shared = (_read(outputs, mean_slot + output, row) - target) * joint
                error = multiply_add(_read(outputs, slot, row) - target, alone, shared)
                share = _read(work.shares, member * bagged, start + row)
                _write(work.errors, slot, row, error * share)
