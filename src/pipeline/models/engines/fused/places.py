"""Lays out an architecture for the kernel, and finds the place of each of its parameters."""

import math
from typing import Any, NamedTuple

import numpy as np

from pipeline.models.architectures.mlp import MLP
from pipeline.models.architectures.tabm import TabM
from pipeline.models.bins import Bins
from pipeline.models.engines.fused.lanes import WIDE, WIDTH
from pipeline.models.engines.fused.layout import (
    BLOCK,
    BY_ROWS,
    BY_UNITS,
    LINE_BLOCK,
    SINGLE,
    TILES,
    Shape,
)
from pipeline.models.settings import Settings


class Places(NamedTuple):
    shape: Shape
    parameters: np.ndarray  # in the shape of one ensemble's weights
    products: np.ndarray  # as `Work.products`


def round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def lay_out(network: MLP | TabM, settings: Settings, is_number: np.ndarray, bins: Bins) -> Places:
    """Place an ensemble's weights. `is_number` covers the inputs before any ramps."""
    inputs, bias = np.arange(len(is_number)), network.n_inputs
    numbers = np.setdiff1d(inputs[is_number], bins.columns)
    starts = bins.starts[:-1]
    binned = np.insert(np.arange(len(inputs), bias), starts, bins.columns[starts])
    shape, lines = _shape(network, settings, len(numbers)), np.empty(bias + 1, np.intp)
    lines[np.append(numbers, bias)] = range(len(numbers) + 1)
    lines[np.append(inputs[~is_number], binned)] = range(shape.n_dense, shape.n_lines)
    layers = _layers(shape, lines)
    if network.shared:
        return _tabm(shape, layers)
    parameters = np.hstack([layer.reshape(shape.n_members, -1) for layer in layers])
    return Places(shape, parameters, np.empty((0, 0), np.intp))


def _passes(network: MLP | TabM, settings: Settings, n_numbers: int) -> int:
    if network.shared or network.n_layers == 2 or n_numbers < network.n_inputs:
        return BY_UNITS
    return SINGLE if settings.batch_size == 1 and not settings.dropout else BY_ROWS


def _shape(network: MLP | TabM, settings: Settings, n_numbers: int) -> Shape:
    n_members, passes = settings.n_members, _passes(network, settings, n_numbers)
    fill, line_block = (WIDE, LINE_BLOCK) if passes == BY_ROWS else (BLOCK, BLOCK)
    deep, width = network.n_layers == 2, round_up(network.n_hidden, WIDTH)
    spacing = width if network.shared else network.n_hidden
    n_units, n_dense = round_up(n_members * spacing, WIDTH), round_up(n_numbers + 1, line_block)
    n_lines, slots = n_dense + network.n_inputs - n_numbers, n_members * network.n_outputs
    n_sources = network.n_inputs + deep * network.n_hidden
    last_spacing, n_last = (width, n_members * width) if deep else (spacing, n_units)
    sizes = (
        round_up(n_units, WIDE) * n_lines,
        deep * n_members * (width + 1) * width,
        network.n_outputs * n_last,
        slots,
        network.shared * (2 * n_members * width + n_sources * (width + n_members)),
    )
    ends = np.cumsum([round_up(size, WIDE) for size in sizes]).tolist()
    members = n_members, network.n_hidden, network.n_outputs, deep, width, spacing
    return Shape(
        passes,
        TILES[passes],
        fill,
        *members,
        n_units,
        last_spacing,
        n_last,
        n_numbers,
        n_dense,
        n_lines,
        *ends,
    )


def _layers(shape: Shape, lines: np.ndarray) -> list[np.ndarray]:
    """Return the places of each layer's weights, `(member, unit, input + 1)`, bias last."""
    members, units = np.arange(shape.n_members)[:, None, None], np.arange(shape.n_hidden)
    panels, lanes = np.divmod(members * shape.spacing + units[:, None], WIDE)
    layers = [panels * shape.n_lines * WIDE + lanes + lines * WIDE]
    if shape.deep:
        starts = shape.second + members * (shape.width + 1) * shape.width + units[:, None]
        layers.append(starts + np.append(units, shape.width) * shape.width)
    outputs = np.arange(shape.n_outputs)[:, None]
    last = (
        shape.last + outputs * shape.n_last + members * shape.last_spacing + units,
        shape.biases + members * shape.n_outputs + outputs,
    )
    return [*layers, np.concatenate(last, axis=-1)]


def _tabm(shape: Shape, layers: list[np.ndarray]) -> Places:
    """Return the places of TabM's factors, in the order that tabm.py describes."""
    *hidden, last = layers
    products = np.concatenate([layer[:, ::WIDTH, :-1] for layer in hidden], axis=-1)
    members, units = np.arange(shape.n_members)[:, None], np.arange(shape.n_hidden)
    n_sources, w_start = products.shape[-1], shape.shared + 2 * shape.n_members * shape.width
    r_start, parts = w_start + n_sources * shape.width, list[Any]()
    by_layer = np.split(np.arange(n_sources), [hidden[0].shape[-1] - 1])
    for depth, (layer, sources) in enumerate(zip(hidden, by_layer, strict=False)):
        parts += [
            w_start + sources * shape.width + units[:, None],
            r_start + sources * shape.n_members + members,
            shape.shared + (depth * shape.n_members + members) * shape.width + units,
            layer[..., -1],
        ]
    parameters = np.concatenate([*parts, last[..., :-1], last[..., -1]], axis=None)
    return Places(shape, parameters[None], products.reshape(-1, n_sources).T.copy())
