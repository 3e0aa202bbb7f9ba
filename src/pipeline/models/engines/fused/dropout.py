"""Dropout without stored masks, at one whole-number product for each value.

Each hidden unit has a random key for the whole fit, and each row of each step gets a new one. A
value is dropped where the product of its two keys, modulo 2³², is below the rate's share of 2³².
The keys are odd, so every product is uniform, and the backward pass can compute it again.
"""

from typing import Any

import numpy as np

from pipeline.models.engines.fused.compiling import inlined
from pipeline.models.engines.fused.lanes import unless_product_below
from pipeline.models.engines.fused.layout import Rules
from pipeline.seeds import generator


def unit_keys(seed: int, n_members: int, n_hidden: int) -> np.ndarray:
    """Draw the keys `(layer, member, unit)` of one ensemble. A single layer takes the last."""
    return generator(seed, "dropout").integers(2**32, size=(2, n_members, n_hidden)) | 1


@inlined
def draw_row_keys(keys: np.ndarray, seed: int, first: int, n_rows: int) -> None:
    """Fill `keys` from the stream of SplitMix64, starting at its number `first`."""
    for row in range(n_rows):
        bits = np.uint64(seed) + np.uint64(first + row + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        keys[np.uintp(row)] = bits >> np.uint64(32) | np.uint64(1)


@inlined
def dropped(rules: Rules, by_unit: Any, by_row: Any, values: Any) -> Any:
    """Multiply values by 0, or by 1 over the share that is kept, as their two keys decide."""
    return unless_product_below(by_unit, by_row, rules.drop_below, values * rules.over_kept)
