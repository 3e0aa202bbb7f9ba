"""Greedy selection, against a plain loop."""

import math

import numpy as np
import pytest

from pipeline.experiment.blending import STEPS, greedy_weights


def plain_weights(values, y, classes):
    def loss(picks):
        total = 0.0
        for row, target in enumerate(y):
            outputs = [values[pick][row] for pick in picks]
            if classes:
                chances = [math.exp(one[target]) / sum(map(math.exp, one)) for one in outputs]
                total -= math.log(sum(chances) / len(picks))
            else:
                total += (sum(outputs) / len(picks) - target) ** 2
        return total

    picks = []
    for _ in range(STEPS):
        picks.append(min(range(len(values)), key=lambda trial: loss([*picks, trial])))
    return [picks.count(trial) / STEPS for trial in range(len(values))]


@pytest.mark.parametrize("classes", [False, True])
def test_the_weights_are_those_of_a_plain_loop(classes):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=30) if classes else rng.normal(size=30)
    truth = 2 * np.eye(3)[y] if classes else y
    values = truth + 2 * rng.normal(size=(6, *truth.shape))
    weights = greedy_weights(values, y, classes)
    assert weights.tolist() == plain_weights(values.tolist(), y.tolist(), classes)
    assert np.count_nonzero(weights) > 2


def test_a_tie_goes_to_the_earliest_and_what_is_not_finite_is_left_out():
    values = np.array([[np.nan, 0], [1e200, 0], [1, 1], [1, 1]])
    assert greedy_weights(values, np.zeros(2), False).tolist() == [0, 0, 1, 0]
