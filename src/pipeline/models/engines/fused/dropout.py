"""Dropout without stored masks, at one whole-number product for each value.

Each hidden unit has a random key for the whole fit, and each row of each step gets a new one. A
value is dropped where the product of its two keys, modulo 2³², is below the rate's share of 2³².
The keys are odd, so every product is uniform, and the backward pass can compute it again.
"""

from typing import Any

import numpy as np

from pipeline.models.engines.fused.compiling import inlined
from pipeline.models.engines.fused.lanes import WIDE, load_wide, unless_product_below
from pipeline.models.engines.fused.layout import Model, Work
from pipeline.seeds import generator

LOWER, LAST = 0, 1  # the hidden layers


def unit_keys(seed: int, n_members: int, n_hidden: int) -> np.ndarray:
    """Draw the keys `(layer, member, unit)` of one ensemble."""
    return generator(seed, "dropout").integers(2**32, size=(2, n_members, n_hidden)) | 1


@inlined
def draw_row_keys(work: Work, seed: int, first: int, n_rows: int) -> None:
    """Fill `work.row_keys` from the stream of SplitMix64, starting at its number `first`."""
    for row in range((n_rows + WIDE - 1) // WIDE * WIDE):
        bits = np.uint64(seed) + np.uint64(first + row + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        work.row_keys[row] = bits >> np.uint64(32) | np.uint64(1)


@inlined
def dropped(model: Model, work: Work, key: int, row: int, values: Any) -> Any:
    """Multiply one unit's values on a vector of rows by 0, or by 1 over the share that is kept."""
    if not model.drop_below:
        return values
    keys = load_wide(work.row_keys, (row,))
    return unless_product_below(keys, key, model.drop_below, values * model.over_kept)


@inlined
def undropped(model: Model, hidden: Any) -> Any:
    """Return the activations behind values that `dropped` kept."""
    return hidden * model.kept if model.drop_below else hidden
