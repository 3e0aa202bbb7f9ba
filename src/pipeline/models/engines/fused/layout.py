"""The memory layout of the weights, data and scratch space that the kernels work on.

All hidden units of an ensemble lie side by side, member after member, padded to whole vectors.
Weights, gradients and optimiser state share one layout, `(line, unit)`:

    lines 0 to d − 1    input weights, a line for each input
    line d              hidden biases
    the next K lines    output weights, a line for each output
    the next K lines    output biases, in the first M places
    a line a ramp       the weights of the ramps of `bins`, by (vector of units, ramp, lane)
    a line a unit       the weights of any second hidden layer, and then a line of its biases
    the rest            any weights that members share: see tabm.py

Padding units have zero weights and belong to a spare member whose error is zero, so they stay zero.
"""

from typing import NamedTuple

import numpy as np

SIGMOID, TANH, RELU = range(3)
LINEAR, SOFTMAX, GAUSSIAN = range(3)
SGD, MOMENTUM, NESTEROV, ADAM = range(4)

# Rows in flight at a time: enough to pay for summing up lanes, few enough to stay in cache.
TILE = 256
# The weight gradient keeps 4 units × 3 inputs in registers. With its operands that makes 16.
UNIT_BLOCK, INPUT_BLOCK = 4, 3


class Model(NamedTuple):
    n_inputs: int  # without the ramps
    n_ramps: int
    n_members: int
    n_hidden: int  # padded to whole blocks for two layers, and to vectors for shared weights
    deep_line: int  # the first line of a second hidden layer, or 0
    shared_line: int  # that of the weights that members share, or 0
    n_outputs: int
    activation: int
    head: int
    nll_beta: float
    optimizer: int
    momentum: float
    beta2: float
    joint_scale: float
    batch_size: int
    drop_below: int  # dropout's rate times 2³²
    kept: np.float32  # the share that it keeps
    over_kept: np.float32


class Data(NamedTuple):
    """One ensemble's rows. With a leading axis, a batch's."""

    x: np.ndarray  # (row, input)
    y: np.ndarray  # (row, target)
    weights: np.ndarray  # (member or 1, row)
    knots: np.ndarray  # (row, binned input): the knot below each value, as in ramps.py
    fractions: np.ndarray  # (row, binned input): how far the value lies towards the next knot
    centres: np.ndarray  # (ramp,)


class Work(NamedTuple):
    """Scratch space, with the row index innermost. Slots are `member · K + output`."""

    owners: np.ndarray  # (unit,): each unit's first slot
    x: np.ndarray  # (tile, input and a constant 1 and zeros, row of the tile)
    y: np.ndarray  # (tile, target, row)
    shares: np.ndarray  # (tile, member or 1, row): row weights over the number of rows
    hidden: np.ndarray  # (unit, row); it also carries sums from the ramps, and their gradient back
    lower: np.ndarray  # (member, unit and a constant 1 and zeros, row): see deep.py
    outputs: np.ndarray  # (slot, row); the spare member's slots hold the ensemble's mean
    errors: np.ndarray  # (slot, row): the gradient by the outputs
    block: np.ndarray  # (unit of a block, row): weighted sums going forward, their gradient back
    single: np.ndarray  # (2, unit): activations and a spare line, for one-row steps
    gradient: np.ndarray  # (line, unit)
    starts: np.ndarray  # (binned input + 1,): each one's first ramp
    rows: np.ndarray  # (tile, row): each place's row of the data
    table: np.ndarray  # (knot · unit of a vector,)
    ramps: np.ndarray  # (ramp,): their values, for one-row steps
    products: np.ndarray  # (input of a layer, vector of units): where shared weights are written
    unit_keys: np.ndarray  # (layer, unit): see dropout.py
    row_keys: np.ndarray  # (row of the tile,)
    square: np.ndarray  # (row of a vector, unit of a vector)
