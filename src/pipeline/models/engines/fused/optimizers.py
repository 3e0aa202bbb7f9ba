"""The optimisers' steps, on runs of weights."""

import math
from typing import Any

import numpy as np

from pipeline.models.engines.fused.compiling import inlined, subroutine
from pipeline.models.engines.fused.lanes import (
    WIDTH,
    load,
    multiply_add,
    sqrt,
    store,
    zeros,
)
from pipeline.models.engines.fused.layout import ADAM, MOMENTUM, SGD, Rules
from pipeline.models.settings import ADAM_BETA1, ADAM_EPSILON


@inlined
def plan_step(rules: Rules, rate: float, decay: float, number: int) -> Any:
    """Return a step's rate, decay and epsilon, with Adam's bias corrections folded into them."""
    if rules.optimizer != ADAM:
        return rate, decay, np.float32(0)
    correction = math.sqrt(1 - rules.beta2 ** (number + 1.0))
    corrected = np.float32(rate * correction / (1 - ADAM_BETA1 ** (number + 1.0)))
    return corrected, decay, np.float32(ADAM_EPSILON * correction)


@subroutine
def update(rules: Rules, step: Any, state: Any, size: int, gradient: Any, count: int) -> None:
    """Move `count` weights and clear their gradient. `size` is the gap to their velocity."""
    rate, decay, epsilon = step
    for place in range(0, count, WIDTH):
        weights = load(state, place)
        slope = multiply_add(weights, decay, load(gradient, place))
        store(gradient, place, zeros())
        if rules.optimizer != SGD:
            velocity = load(state, size + place)
            if rules.optimizer == ADAM:
                velocity = multiply_add(slope - velocity, 1 - ADAM_BETA1, velocity)
                power = load(state, 2 * size + place)
                power = multiply_add(slope * slope - power, np.float32(1 - rules.beta2), power)
                store(state, 2 * size + place, power)
                slope = velocity / (sqrt(power) + epsilon)
            else:
                velocity = multiply_add(velocity, rules.momentum, slope)
                ahead = multiply_add(velocity, rules.momentum, slope)
                slope = velocity if rules.optimizer == MOMENTUM else ahead
            store(state, size + place, velocity)
        store(state, place, multiply_add(slope, -rate, weights))
