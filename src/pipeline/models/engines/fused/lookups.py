"""Indicators and the ramps of `bins`, at a look-up or two for each column of the table.

A row's ramps of one input are ones, then one fraction, then zeros. So a unit's sum over them lies
between two neighbouring prefix sums of its weights. A panel's table holds those sums, and the
weights' gradient is a suffix sum of what the table's lines collect.

The input itself is its lowest edge plus each ramp times that bin's width, so it joins those sums
and needs no product. Its own line comes before its ramps, and is looked up only by a value beyond
the edges. An indicator is an input without ramps. Look-ups whose amount is 0 are left out, and each
row has an even number of the rest.
"""

from typing import Any

import numpy as np

from pipeline.models.engines.fused.compiling import entry_point, inlined
from pipeline.models.engines.fused.lanes import (
    WIDE,
    at,
    load_wide,
    multiply_add,
    store,
    zeros_wide,
)
from pipeline.models.engines.fused.layout import Data, Shape, Work


@entry_point
def list_lookups(
    data: Data,
    ensemble: int,
    indicators: np.ndarray,  # (row, place), as `Features.departures` gives them
    amounts: np.ndarray,
    values: np.ndarray,  # (row, binned input)
    ramps: np.ndarray,  # (binned input + 1,): its first ramp
    lows: np.ndarray,  # (ramp,)
    highs: np.ndarray,
) -> None:
    """Write the look-ups of one ensemble's rows, from where `data.starts` says that they begin."""
    count, first_line = data.starts[ensemble, 0], len(data.opens) - len(lows) - values.shape[1]
    for row in range(len(amounts)):
        for place in range(amounts.shape[1]):
            count = _listed(data, count, indicators[row, place], amounts[row, place])
        for binned in range(values.shape[1]):
            value = values[row, binned]
            ramp, left = ramps[binned], ramps[binned + 1] - ramps[binned]
            while left > 1:  # It finds the last ramp that begins below the value.
                half = left >> 1
                ramp += half * (lows[np.uintp(ramp + half)] < value)
                left -= half
            within = min(max(value, lows[ramp]), highs[ramp])
            rise = (within - lows[ramp]) / (highs[ramp] - lows[ramp])
            below = (np.float32(1) - rise) * np.float32(ramp > ramps[binned])
            count = _listed(data, count, first_line + binned + ramps[binned], value - within)
            count = _listed(data, count, first_line + binned + ramp, below)
            count = _listed(data, count, first_line + binned + ramp + 1, rise)
        data.places[count], data.amounts[count] = 0, 0
        count += count & 1
        data.starts[ensemble, row + 1] = count


@inlined
def _listed(data: Data, count: int, line: int, amount: float) -> int:
    data.places[np.uintp(count)], data.amounts[np.uintp(count)] = line * WIDE, amount
    return count + (amount != 0)


@inlined
def look_up(
    shape: Shape, data: Data, work: Work, ensemble: int, panel: Any, sums: Any, n_rows: int
) -> None:
    """Write a panel's biases and its sums over the looked-up lines to the matrix `sums`."""
    table, offsets = at(work.table, (0, 0)), at(data.offsets, (ensemble, 0))
    bias, widths = load_wide(panel, shape.n_numbers * WIDE), at(data.widths, (ensemble, 0))
    slope = height = zeros_wide()
    for line in range(len(data.opens)):
        weight = load_wide(panel, (shape.n_dense + line) * WIDE)
        bias = multiply_add(weight, offsets[line], bias)
        if data.opens[np.uintp(line)]:
            slope, height = weight, zeros_wide()
            store(table, line * WIDE, weight)
        else:
            height = height + multiply_add(slope, widths[line], weight)
            store(table, line * WIDE, height)
    places, amounts = at(work.places, (0,)), at(work.amounts, (0,))
    for row in range(n_rows):
        even, odd = bias, zeros_wide()
        index, end = work.spans[row, 0], work.spans[row, 1]
        while index < end:
            even = multiply_add(load_wide(table, places[index]), amounts[index], even)
            odd = multiply_add(load_wide(table, places[index + 1]), amounts[index + 1], odd)
            index += 2
        store(sums[0], row * sums[1], even + odd)


@inlined
def collect(work: Work, deltas: Any, table: Any, n_rows: int) -> None:
    """Add a panel's deltas to the lines of `table` that their rows looked up."""
    places, amounts = at(work.places, (0,)), at(work.amounts, (0,))
    for row in range(n_rows):
        delta = load_wide(deltas[0], row * deltas[1])
        index, end = work.spans[row, 0], work.spans[row, 1]
        while index < end:
            even, odd = places[index], places[index + 1]
            store(table, even, multiply_add(delta, amounts[index], load_wide(table, even)))
            store(table, odd, multiply_add(delta, amounts[index + 1], load_wide(table, odd)))
            index += 2


@inlined
def finish_gradient(shape: Shape, data: Data, ensemble: int, panel: Any) -> None:
    """Turn what `collect` left in a panel of the gradient into the gradient by its weights."""
    by_bias, above, by_input = load_wide(panel, shape.n_numbers * WIDE), zeros_wide(), zeros_wide()
    offsets, widths = at(data.offsets, (ensemble, 0)), at(data.widths, (ensemble, 0))
    for line in range(len(data.opens) - 1, -1, -1):
        place = (shape.n_dense + line) * WIDE
        if data.opens[np.uintp(line)]:
            collected = by_input + load_wide(panel, place)
            above = by_input = zeros_wide()
        else:
            collected = above = above + load_wide(panel, place)
            by_input = multiply_add(above, widths[line], by_input)
        store(panel, place, multiply_add(by_bias, offsets[line], collected))
