"""The loop's side of the fused kernel: it lays out the arrays and hands over stretches of steps."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.models.architectures.mlp import MLP
from pipeline.models.architectures.tabm import TabM
from pipeline.models.batch import Batch, Part, Stretch
from pipeline.models.bins import Bins
from pipeline.models.engines.fused import layout
from pipeline.models.engines.fused.dropout import unit_keys
from pipeline.models.engines.fused.kernel import run_steps, write_outputs
from pipeline.models.engines.fused.lanes import WIDTH
from pipeline.models.engines.fused.layout import INPUT_BLOCK, TILE, UNIT_BLOCK, Data, Model, Work
from pipeline.models.engines.fused.places import PLACES
from pipeline.models.problem import ScaledRows
from pipeline.seeds import seed_from

CACHE_LINE = 64
# One more cache line a row, so that rows do not all compete for the same few places in the cache.
TILE_STRIDE = TILE + CACHE_LINE // 4


def _aligned(*shape: int) -> np.ndarray:
    """Return zeros that begin on a cache line: a vector across two lines costs two loads."""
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
        assert isinstance(network, MLP | TabM)
        ramps, starts = len(batch.bins[0]), batch.bins[0].starts
        inputs, members, outputs = network.n_inputs - ramps, settings.n_members, network.n_outputs
        self.batch, deep = batch, network.n_layers == 2
        width = _round_up(network.n_hidden, WIDTH if network.shared else UNIT_BLOCK if deep else 1)
        deep_line, deep_lines = inputs + 1 + 2 * outputs + ramps, _round_up(width + 1, INPUT_BLOCK)
        lines, units = deep_line + deep * deep_lines, _round_up(members * width, WIDTH)
        self.model = Model(
            inputs,
            ramps,
            members,
            width,
            deep_line * deep,
            lines * network.shared,
            outputs,
            activation=getattr(layout, network.activation.upper()),
            head=getattr(layout, batch.head.name.upper()),
            nll_beta=float(settings.nll_beta),
            optimizer=getattr(layout, settings.optimizer.upper()),
            momentum=float(settings.momentum),
            beta2=float(settings.beta2),
            joint_scale=float(batch.joint_scale),
            batch_size=batch.batch_size,
            drop_below=int(settings.dropout * 2**32),
            kept=np.float32(1 - settings.dropout),
            over_kept=np.float32(1 / (1 - settings.dropout)),
        )
        self.data = {part: _data(rows, batch.bins) for part, rows in batch.rows.items()}
        self.places = PLACES[network.name](self.model, network.n_hidden, units)
        lines += self.places.n_lines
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
            products=self.places.products,
            unit_keys=np.zeros((2, units), np.uint32),
            row_keys=_aligned(TILE).view(np.uint32),
            square=_aligned(WIDTH, WIDTH),
        )
        self.work.x[:, inputs] = self.work.lower[:, width] = 1
        self.seeds = np.array([seed_from(item.seed, "dropout rows") for item in batch.items])
        self.unit_keys = np.zeros((len(batch), 2, units), np.uint32)
        for keys, item in zip(
            self.unit_keys, batch.items if settings.dropout else (), strict=False
        ):
            keys[:, owners < members] = unit_keys(item.seed, members, network.n_hidden).reshape(
                2, -1
            )
        self.states = _aligned(len(batch), 3, lines, units)
        self.flat = self.states.reshape(len(batch), -1)  # The weights come first.
        self.flat[:, self.places.parameters] = batch.start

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
            self.seeds,
            self.unit_keys,
            stretch.first_step,
        )

    def weights(self) -> np.ndarray:
        return self.flat[:, self.places.parameters]

    def outputs(self, part: Part) -> np.ndarray:
        shape = len(self.batch), self.model.n_members, self.model.n_outputs, -1
        outputs = np.empty((shape[0], shape[1] * shape[2], len(self.batch.rows[part])), np.float32)
        write_outputs(
            self.model._replace(drop_below=0), self.data[part], self.work, self.states, outputs
        )
        return outputs.reshape(shape)

    def gradient_norms(self, lams: np.ndarray) -> np.ndarray:
        raise NotImplementedError("gradient_tolerance runs on the torch engine")
