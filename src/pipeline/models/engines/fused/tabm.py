"""TabM in the kernel. Member m is an ordinary network whose hidden weights are sₘ ⊙ W ⊙ rₘ.

Those products are written out before each step, and their gradient is passed back to the three
factors after it. Both cost as much as a few rows. The factors follow the other weights: s for each
of two layers, then a row of W for each input of either layer, and then each input's r.
"""

from typing import Any

import numpy as np

from pipeline.models.engines.fused.compiling import inlined, subroutine
from pipeline.models.engines.fused.lanes import WIDTH, load, multiply_add, store, total, zeros
from pipeline.models.engines.fused.layout import Shape


@inlined
def _factors(shape: Shape, n_sources: int, source: int) -> tuple[int, int, int]:
    """Return where the s of one input's layer begins, and where its own W and r do."""
    units = shape.n_members * shape.width
    layer, w_start = source >= n_sources - shape.deep * shape.n_hidden, shape.shared + 2 * units
    r_start = w_start + n_sources * shape.width + source * shape.n_members
    return shape.shared + layer * units, w_start + source * shape.width, r_start


@subroutine
def write_products(shape: Shape, products: np.ndarray, weights: Any) -> None:
    for source in range(len(products)):
        s_start, w_start, r_start = _factors(shape, len(products), source)
        for member in range(shape.n_members):
            r = weights[r_start + member]
            for place in range(0, shape.width, WIDTH):
                unit = member * shape.width + place
                product = load(weights, s_start + unit) * load(weights, w_start + place) * r
                store(weights, products[source, unit // WIDTH], product)


@subroutine
def factor_gradients(shape: Shape, products: np.ndarray, weights: Any, gradient: Any) -> None:
    for source in range(len(products)):
        s_start, w_start, r_start = _factors(shape, len(products), source)
        for member in range(shape.n_members):
            r, by_r = weights[r_start + member], zeros()
            for place in range(0, shape.width, WIDTH):
                unit = member * shape.width + place
                s, w = s_start + unit, w_start + place
                slope = load(gradient, products[source, unit // WIDTH])
                times_s, times_w = slope * load(weights, s), slope * load(weights, w)
                store(gradient, w, multiply_add(times_s, r, load(gradient, w)))
                store(gradient, s, multiply_add(times_w, r, load(gradient, s)))
                by_r = multiply_add(times_s, load(weights, w), by_r)
            gradient[r_start + member] = total(by_r)
