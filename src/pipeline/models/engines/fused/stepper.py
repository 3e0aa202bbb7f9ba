"""The loop's side of the fused kernel: it lays out the arrays and hands over stretches of steps."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.models.architectures.mlp import MLP
from pipeline.models.batch import Batch, Part, Stretch
from pipeline.models.bins import Bins
from pipeline.models.engines.fused import layout
from pipeline.models.engines.fused.kernel import run_steps, write_outputs
from pipeline.models.engines.fused.lanes import WIDTH
from pipeline.models.engines.fused.layout import INPUT_BLOCK, TILE, UNIT_BLOCK, Data, Model, Work
from pipeline.models.problem import ScaledRows

CACHE_LINE = 64
# One more cache line a row, so that rows do not all compete for the same few places in the cache.
TILE_STRIDE = TILE + CACHE_LINE // 4


def _aligned(*shape: int) -> np.ndarray:
    """Zeros that begin on a cache line: a vector across two lines costs two loads."""
    size = math.prod(shape)
    spare = np.zeros(size + CACHE_LINE // 4, np.float32)
    offset = -spare.ctypes.data % CACHE_LINE // 4
    return spare[offset : offset + size].reshape(shape)


def _round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _data(rows: ScaledRows, all_bins: Sequence[Bins]) -> Data:
    shape = *rows.x.shape[:2], len(all_bins[0].starts) - 1
    knots, fractions = np.empty(shape, np.uint32), np.empty(shape, np.float32)
    for ensemble, bins in enumerate(all_bins if knots.size else ()):
        ramps, fractions[ensemble] = bins.locate(rows.x[ensemble])
        knots[ensemble] = ramps + np.arange(shape[-1])
    centres = np.stack([bins.centres for bins in all_bins])
    return Data(rows.x, rows.y, rows.weights, knots, fractions, centres)


class FusedStepper:
    def __init__(self, batch: Batch) -> None:
        settings, network = batch.settings, batch.architecture
        assert isinstance(network, MLP)
        ramps, starts = len(batch.bins[0]), batch.bins[0].starts
        inputs, members, outputs = network.n_inputs - ramps, settings.n_members, network.n_outputs
        self.batch, deep = batch, network.n_layers == 2
        width = _round_up(network.n_hidden, UNIT_BLOCK) if deep else network.n_hidden
        deep_line, deep_lines = inputs + 1 + 2 * outputs + ramps, _round_up(width + 1, INPUT_BLOCK)
        self.model = Model(
            inputs,
            ramps,
            members,
            width,
            deep_line * deep,
            outputs,
            activation=getattr(layout, network.activation.upper()),
            head=getattr(layout, batch.head.name.upper()),
            nll_beta=float(settings.nll_beta),
            optimizer=getattr(layout, settings.optimizer.upper()),
            momentum=float(settings.momentum),
            joint_scale=float(batch.joint_scale),
            batch_size=batch.batch_size,
        )
        self.data = {part: _data(rows, batch.bins) for part, rows in batch.rows.items()}
        lines, units = deep_line + deep * deep_lines, _round_up(members * width, WIDTH)
        owners, places = np.divmod(np.arange(units), width)
        owners[places >= network.n_hidden] = members
        tiles, slots = math.ceil(batch.batch_size / TILE), (members + 1) * outputs
        self.work = Work(
            owners=np.minimum(owners, members) * outputs,
            x=_aligned(tiles, _round_up(inputs + 1, INPUT_BLOCK), TILE_STRIDE),
            y=_aligned(tiles, outputs, TILE_STRIDE),
            shares=_aligned(tiles, batch.rows["train"].weights.shape[1], TILE_STRIDE),
            hidden=_aligned(units, TILE_STRIDE),
            lower=_aligned(members * deep, deep_lines, TILE_STRIDE),
            outputs=_aligned(slots, TILE_STRIDE),
            errors=_aligned(slots, TILE_STRIDE),
            block=_aligned(UNIT_BLOCK, TILE_STRIDE),
            single=_aligned(2, units),
            gradient=_aligned(lines, units),
            starts=starts,
            rows=np.zeros((tiles, TILE), np.uint32),
            table=_aligned((ramps + len(starts)) * WIDTH),
            ramps=_aligned(ramps + 1),
            square=_aligned(WIDTH, WIDTH),
        )
        self.work.x[:, inputs] = self.work.lower[:, width] = 1
        self.lines, self.units = self._places()
        self.states = _aligned(len(batch), 3, lines, units)
        self.states[:, 0, self.lines, self.units] = batch.start

    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """The line and the unit of each `(member, parameter)` in the kernel's layout."""
        model = self.model
        lines, units = np.empty((2, *self.batch.start.shape[1:]), dtype=np.intp)
        (first_lines, *deep_lines, last_lines), (first_units, *deep_units, last_units) = map(
            self.batch.architecture.layers, (lines, units)
        )
        member_units = np.arange(model.n_members * model.n_hidden).reshape(model.n_members, -1)
        member_units = member_units[:, : (count := first_lines.shape[1])]
        for layer_lines, layer_units in zip(deep_lines, deep_units, strict=True):
            layer_lines[:] = model.deep_line + np.array([*range(count), model.n_hidden])
            layer_units[:] = member_units[..., None]
        output_lines = model.n_inputs + 1 + np.arange(model.n_outputs)
        first_lines[:] = np.minimum(np.arange(first_lines.shape[-1]), model.n_inputs)
        first_units[:] = member_units[..., None]
        vectors, lanes = np.divmod(member_units[..., None], WIDTH)
        offsets = (vectors * model.n_ramps + np.arange(model.n_ramps)) * WIDTH + lanes
        ramps, width = np.s_[..., model.n_inputs : -1], self.work.gradient.shape[1]
        first_lines[ramps] = model.n_inputs + 1 + 2 * model.n_outputs + offsets // width
        first_units[ramps] = offsets % width
        last_lines[..., :-1], last_units[..., :-1] = output_lines[:, None], member_units[:, None]
        last_lines[..., -1] = output_lines + model.n_outputs
        last_units[..., -1] = np.arange(model.n_members)[:, None]
        return lines, units

    def run(self, stretch: Stretch) -> None:
        order = stretch.order
        if order is None:
            rows = np.arange(len(self.batch.rows["train"]), dtype=np.int32)
            order = np.tile(rows, (len(self.batch), 1, 1))
        run_steps(
            self.model,
            self.data["train"],
            self.work,
            self.states,
            np.flatnonzero(stretch.active),
            order,
            stretch.rates,
            stretch.lams,
            self.batch.weight_decay,
            stretch.first_step,
        )

    def weights(self) -> np.ndarray:
        return self.states[:, 0, self.lines, self.units]

    def outputs(self, part: Part) -> np.ndarray:
        shape = len(self.batch), self.model.n_members, self.model.n_outputs, -1
        outputs = np.empty((shape[0], shape[1] * shape[2], len(self.batch.rows[part])), np.float32)
        write_outputs(self.model, self.data[part], self.work, self.states, outputs)
        return outputs.reshape(shape)

    def gradient_norms(self, lams: np.ndarray) -> np.ndarray:
        raise NotImplementedError("gradient_tolerance runs on the torch engine")
