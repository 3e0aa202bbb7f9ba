"""The memory layout of the weights, data and scratch space that the kernels work on.

The first layers of all members lie side by side as one wide layer, which is cut into panels of two
vectors of units. Weights, gradients and the optimiser's state share one flat layout:

    (panel, line, unit)      the first layer. Its lines are the numbers without bins, the bias,
                             padding to a whole block, and then the lines of lookups.py
    (member, line, unit)     any second layer: a line for each padded unit, and then the bias
    (output, unit)           the output weights, with the last layer's units side by side
    (member, output)         the output biases
    the rest                 any weights that members share: see tabm.py

Padding may learn anything, since no weight leads from it to an output.
"""

from typing import NamedTuple

import numpy as np

SIGMOID, TANH, RELU = range(3)
LINEAR, SOFTMAX, GAUSSIAN = range(3)
SGD, MOMENTUM, NESTEROV, ADAM = range(4)

BY_UNITS, BY_ROWS, SINGLE = range(3)  # the modules with a forward and a backward pass

# Rows in flight at a time: enough to pay for summing up lanes, few enough to stay in cache.
TILES = 128, 256, 128
BLOCK = 4  # vectors that are worked on together, which hides the latency of a sum
LINE_BLOCK = 3  # lines whose gradient by_rows.py keeps in registers, for a block of units


class Shape(NamedTuple):
    """The sizes of an ensemble, and where each part of its weights begins."""

    passes: int
    tile: int
    fill: int  # The passes take a multiple of this many rows.
    n_members: int
    n_hidden: int
    n_outputs: int
    deep: bool  # whether there is a second hidden layer
    width: int  # `n_hidden`, padded to whole vectors
    spacing: int  # between members in the first layer: `n_hidden`, or `width` if they share weights
    n_units: int  # of the whole first layer, padded to whole vectors
    last_spacing: int
    n_last: int  # the units of the whole last layer
    n_numbers: int  # without bins
    n_dense: int  # the lines of a panel before those that are looked up
    n_lines: int
    second: int
    last: int
    biases: int
    shared: int
    size: int


class Rules(NamedTuple):
    """How an ensemble is computed and trained."""

    activation: int
    head: int
    nll_beta: float
    joint_scale: float
    optimizer: int
    momentum: float
    beta2: float
    batch_size: int
    drop_below: int  # dropout's rate times 2³²
    kept: np.float32  # the share that it keeps
    over_kept: np.float32


class Data(NamedTuple):
    """The rows of a batch of ensembles."""

    x: np.ndarray  # (ensemble, row, dense line): the numbers without bins, a constant 1 and zeros
    y: np.ndarray  # (ensemble, row, target)
    weights: np.ndarray  # (ensemble, member or 1, row)
    n_rows: np.ndarray  # (ensemble,): of an epoch, in which a full batch's equal rows count as one
    starts: np.ndarray  # (ensemble, row + 1): each row's first look-up
    places: np.ndarray  # (look-up,): where it reads a panel's table
    amounts: np.ndarray  # (look-up,): what it multiplies by
    offsets: np.ndarray  # (ensemble, looked-up line): its input in a row without look-ups
    widths: np.ndarray  # (ensemble, looked-up line): of a ramp's bin
    opens: np.ndarray  # (looked-up line,): whether it is an input's own line, and no ramp's


class Keys(NamedTuple):
    """What decides the dropout of a batch of ensembles: see dropout.py."""

    seeds: np.ndarray  # (ensemble,)
    first: np.ndarray  # (ensemble, unit of the first layer)
    second: np.ndarray  # (ensemble, member, unit)


class Work(NamedTuple):
    """Scratch space for one tile of rows. Slots are `member · n_outputs + output`."""

    x: np.ndarray  # (row, dense line)
    columns: np.ndarray  # (dense line, row of the batch), for by_rows.py
    y: np.ndarray  # (target, row of the batch)
    shares: np.ndarray  # (member or 1, row of the batch): row weights over the number of rows
    spans: np.ndarray  # (row, 2): where its look-ups begin and end
    places: np.ndarray  # (look-up,): a copy for these rows alone, which fills less of the cache
    amounts: np.ndarray
    row_keys: np.ndarray  # (row,)
    table: np.ndarray  # (looked-up line, unit of a panel)
    # Activations, which the backward pass replaces with the gradient by their weighted sums.
    first: np.ndarray  # (row, unit), or for by_rows.py (unit, row)
    second: np.ndarray  # (member, row, unit)
    outputs: np.ndarray  # (slot, row), and then the slots of the members' mean
    errors: np.ndarray  # (slot, row): the gradient by the outputs
    own: np.ndarray  # (unit,): one member's output weights, with zeros for its neighbours
    turned: np.ndarray  # (unit, unit): the transpose of one member's second layer
    below: np.ndarray  # (row, unit): the gradient by one member's first layer, then a row of zeros
    gradient: np.ndarray  # flat, and all zeros between steps
    products: np.ndarray  # (input of a layer, vector of units): where shared weights are written
