"""The passes over a tile of rows for members with two hidden layers.

The first layer's activations are in `work.lower`, laid out for each member as `work.x` is, and the
second's in `work.hidden`. A member's units are padded to whole blocks, so that a block has one
member's inputs. A padding unit's weights are zero, and stay so: in the first layer its activation
is zero, and in the second it belongs to the spare member.
"""

from typing import Any

import numpy as np

from pipeline.models.engines.fused import tiles
from pipeline.models.engines.fused.compiling import inlined, subroutine
from pipeline.models.engines.fused.dropout import LOWER, dropped, undropped
from pipeline.models.engines.fused.functions import activate, times_slope
from pipeline.models.engines.fused.lanes import (
    WIDE,
    load_one,
    load_wide,
    multiply_add,
    store,
    zeros_wide,
)
from pipeline.models.engines.fused.layout import INPUT_BLOCK, UNIT_BLOCK, Model, Work


@subroutine
def forward(model: Model, weights: np.ndarray, work: Work, tile: int, n_rows: int) -> None:
    tiles.start_outputs(model, weights, work, n_rows)
    for member in range(model.n_members):
        lower, first = work.lower[member], member * model.n_hidden
        for unit in range(first, first + model.n_hidden, UNIT_BLOCK):
            tiles.block_sums(weights, 0, model.n_inputs, work.x[tile], unit, work, n_rows)
            for offset in range(UNIT_BLOCK):
                if work.owners[unit + offset] == member * model.n_outputs:
                    tiles.add_ramp_sums(model, work, unit + offset, offset, n_rows)
                    key = work.unit_keys[LOWER, unit + offset]
                    for row in range(0, n_rows, WIDE):
                        hidden = activate(load_wide(work.block, (offset, row)), model.activation)
                        hidden = dropped(model, work, key, row, hidden)
                        store(lower, (unit + offset - first, row), hidden)
        for unit in range(first, first + model.n_hidden, UNIT_BLOCK):
            tiles.block_sums(weights, model.deep_line, model.n_hidden, lower, unit, work, n_rows)
            for offset in range(UNIT_BLOCK):
                tiles.finish_unit(model, weights, work, unit + offset, offset, n_rows)


@subroutine
def backward(
    model: Model, weights: np.ndarray, work: Work, tile: int, n_rows: int, lam: float
) -> None:
    """Add this tile's part to `work.gradient`. Deltas overwrite the activations once used."""
    tiles.output_gradients(model, work, tile, n_rows, lam)
    for member in range(model.n_members):
        lower, first = work.lower[member], member * model.n_hidden
        for unit in range(first, first + model.n_hidden, UNIT_BLOCK):
            for offset in range(UNIT_BLOCK):
                tiles.unit_deltas(model, weights, work, unit + offset, offset, n_rows)
                tiles.copy_line(work.block, offset, work.hidden, unit + offset, n_rows)
            for feature in range(0, model.n_hidden + 1, INPUT_BLOCK):
                tiles.input_gradients(work, model.deep_line, lower, unit, feature, n_rows)
        for place in range(0, model.n_hidden, UNIT_BLOCK):
            _lower_deltas(model, weights, work, member, place, n_rows)
            for feature in range(0, model.n_inputs + 1, INPUT_BLOCK):
                tiles.input_gradients(work, 0, work.x[tile], first + place, feature, n_rows)
            for offset in range(UNIT_BLOCK if model.n_ramps else 0):
                # Nothing rewrites a padding unit's line, so a NaN there would reach other fits.
                if work.owners[first + place + offset] == member * model.n_outputs:
                    tiles.copy_line(work.block, offset, lower, place + offset, n_rows)
        for place in range(model.n_hidden if model.n_ramps else 0):
            tiles.copy_line(lower, place, work.hidden, first + place, n_rows)


@inlined
def _lower_deltas(
    model: Model, weights: np.ndarray, work: Work, member: int, place: int, n_rows: int
) -> None:
    """Fill `work.block` for four units of the first layer, from this place in their member."""
    line, first = model.deep_line + place, member * model.n_hidden
    for row in range(0, n_rows, WIDE):
        sums = zeros_wide(), zeros_wide(), zeros_wide(), zeros_wide()
        for unit in range(first, first + model.n_hidden):
            sums = _add_deltas(weights, line, unit, load_wide(work.hidden, (unit, row)), sums)
        for offset in range(UNIT_BLOCK):
            hidden = load_wide(work.lower, (member, place + offset, row))
            deltas = times_slope(sums[offset], undropped(model, hidden), model.activation)
            key = work.unit_keys[LOWER, first + place + offset]
            store(work.block, (offset, row), dropped(model, work, key, row, deltas))


@inlined
def _add_deltas(weights: np.ndarray, line: int, unit: int, deltas: Any, sums: Any) -> Any:
    return (
        multiply_add(load_one(weights, (line, unit)), deltas, sums[0]),
        multiply_add(load_one(weights, (line + 1, unit)), deltas, sums[1]),
        multiply_add(load_one(weights, (line + 2, unit)), deltas, sums[2]),
        multiply_add(load_one(weights, (line + 3, unit)), deltas, sums[3]),
    )
