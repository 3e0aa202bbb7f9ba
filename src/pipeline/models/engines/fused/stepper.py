"""The loop's side of the fused kernel: it lays out the arrays and hands over stretches of steps."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.models.architectures.mlp import MLP
from pipeline.models.architectures.tabm import TabM
from pipeline.models.batch import Batch, Part, StackedRows, Stretch
from pipeline.models.bins import Bins
from pipeline.models.engines.fused import layout
from pipeline.models.engines.fused.compiling import Bound
from pipeline.models.engines.fused.dropout import unit_keys
from pipeline.models.engines.fused.kernel import run_steps, write_outputs
from pipeline.models.engines.fused.lanes import WIDE, WIDTH
from pipeline.models.engines.fused.layout import BY_ROWS, Data, Keys, Rules, Shape, Work
from pipeline.models.engines.fused.lookups import list_lookups
from pipeline.models.engines.fused.places import Places, lay_out, round_up
from pipeline.seeds import seed_from

CACHE_LINE = 16  # floats
NO_ERRORS = np.empty((0, 0, 0), np.float32)


def _aligned(*shape: int) -> np.ndarray:
    """Return zeros that begin on a cache line, with room for a vector to reach past their end."""
    size = math.prod(shape)
    spare = np.zeros(size + 2 * CACHE_LINE, np.float32)
    offset = -spare.ctypes.data // 4 % CACHE_LINE
    return spare[offset : offset + size].reshape(shape)


def _stride(count: int) -> int:
    """Pad a row to an odd number of cache lines, so that rows spread over the whole cache."""
    return (math.ceil(count / CACHE_LINE) | 1) * CACHE_LINE


def _data(shape: Shape, rows: StackedRows, all_bins: Sequence[Bins]) -> Data:
    first, ramps, n_looked_up = rows.x[0], all_bins[0].starts, shape.n_lines - shape.n_dense
    binned = all_bins[0].among_numbers(first)[ramps[:-1]]
    plain = np.delete(np.arange(first.numbers.shape[1]), binned)
    opens = np.append(
        np.ones(len(first.on), bool), np.insert(np.zeros(ramps[-1], bool), ramps[:-1], True)
    )
    # An input takes two look-ups, but up to four where an overflow has made their amounts NaN.
    most = (2 * first.codes.shape[1] + 4 * len(binned)) * len(rows) * len(rows.x) + WIDTH
    data = Data(
        x=_aligned(len(rows.x), len(rows), shape.n_dense),
        y=rows.y,
        weights=rows.weights,
        n_rows=np.full(len(rows.x), len(rows)),
        starts=np.zeros((len(rows.x), len(rows) + 1), np.intp),
        places=np.empty(most, np.uint32),
        amounts=np.empty(most, np.float32),
        offsets=np.empty((len(rows.x), n_looked_up), np.float32),
        widths=np.zeros((len(rows.x), n_looked_up), np.float32),
        opens=opens,
    )
    data.x[..., shape.n_numbers] = 1
    for ensemble, (x, bins) in enumerate(zip(rows.x, all_bins, strict=True)):
        data.x[ensemble, :, : shape.n_numbers] = x.numbers.take(plain, axis=1)
        if n_looked_up:
            usual, *departures = x.departures()
            data.offsets[ensemble, opens] = np.append(usual, bins.lows[ramps[:-1]])
            data.offsets[ensemble, ~opens] = -bins.centres
            data.widths[ensemble, ~opens] = bins.highs - bins.lows
            data.starts[ensemble, 0] = data.starts[ensemble - 1, -1]
            lists = map(np.ascontiguousarray, [*departures, x.numbers.take(binned, axis=1)])
            list_lookups(data, ensemble, *lists, ramps, bins.lows, bins.highs)
    return data


def _merge_equal_rows(data: Data, rows: StackedRows, order: np.ndarray) -> Data:
    """Give the first of equal rows the weight of them all, and list those firsts first in `order`.

    That spares a full batch of a bootstrap sample a third of its rows.
    """
    weights, n_rows = np.zeros_like(rows.weights), data.n_rows.copy()
    for ensemble, x in enumerate(rows.x):
        table = np.ascontiguousarray(np.hstack([x.numbers, x.codes, rows.y[ensemble]]))
        as_bytes = table.view((np.void, table[0].nbytes))[:, 0]
        _, firsts, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
        n_rows[ensemble], order[ensemble, : len(firsts)] = len(firsts), np.sort(firsts)
        for merged, own in zip(weights[ensemble], rows.weights[ensemble], strict=True):
            merged[firsts] = np.bincount(kinds, own) * (len(firsts) / len(rows))
    return data._replace(weights=weights, n_rows=n_rows)


def _keys(shape: Shape, batch: Batch) -> Keys:
    members, seeds = shape.n_members, np.zeros(len(batch), np.int64)
    first = np.zeros((len(batch), shape.n_units + WIDTH), np.uint32)
    second = np.zeros((len(batch), members, shape.width), np.uint32)
    units = np.arange(members)[:, None] * shape.spacing + np.arange(shape.n_hidden)
    for ensemble, item in enumerate(batch.items if batch.settings.dropout else ()):
        seeds[ensemble] = seed_from(item.seed, "dropout rows")
        lower, last = unit_keys(item.seed, members, shape.n_hidden)
        first[ensemble, units] = lower if shape.deep else last
        second[ensemble, :, : shape.n_hidden] = last
    return Keys(seeds, first, second)


def _work(places: Places, batch: Batch, most_lookups: int) -> Work:
    shape, tile, by_rows = places.shape, places.shape.tile, places.shape.passes == BY_ROWS
    rows, batch_rows = _stride(tile + WIDE), _stride(max(batch.batch_size, tile) + WIDE)
    slots = (shape.n_members + 1) * shape.n_outputs
    first = (shape.n_units, rows) if by_rows else (tile, _stride(shape.n_units + WIDTH))
    return Work(
        x=_aligned(tile, _stride(shape.n_dense)),
        columns=_aligned(round_up(shape.n_dense, WIDTH) * by_rows, batch_rows),
        y=_aligned(shape.n_outputs, batch_rows),
        shares=_aligned(batch.rows["train"].weights.shape[1], batch_rows),
        spans=np.zeros((tile, 2), np.intp),
        places=np.zeros(tile * most_lookups + WIDTH, np.uint32),
        amounts=_aligned(tile * most_lookups),
        row_keys=np.zeros(tile, np.uint32),
        table=_aligned(shape.n_lines - shape.n_dense, WIDE),
        first=_aligned(*first),
        second=_aligned(shape.n_members * shape.deep, tile, shape.width),
        outputs=_aligned(slots, rows),
        errors=_aligned(slots, rows),
        own=_aligned(shape.width + WIDTH),
        turned=_aligned(shape.width * shape.deep, shape.width),
        below=_aligned((tile + 1) * shape.deep, shape.width),
        gradient=_aligned(shape.size),
        products=places.products,
    )


class FusedStepper:
    def __init__(self, batch: Batch) -> None:
        self.batch, settings, network = batch, batch.settings, batch.architecture
        assert isinstance(network, MLP | TabM)
        places = lay_out(network, settings, batch.rows["train"].x[0].is_number, batch.bins[0])
        self.shape, self.parameters = places.shape, places.parameters
        self.rules = Rules(
            activation=getattr(layout, network.activation.upper()),
            head=getattr(layout, batch.head.name.upper()),
            nll_beta=float(settings.nll_beta),
            joint_scale=float(batch.joint_scale),
            optimizer=getattr(layout, settings.optimizer.upper()),
            momentum=float(settings.momentum),
            beta2=float(settings.beta2),
            batch_size=batch.batch_size,
            drop_below=int(settings.dropout * 2**32),
            kept=np.float32(1 - settings.dropout),
            over_kept=np.float32(1 / (1 - settings.dropout)),
        )
        self.data = {part: _data(self.shape, rows, batch.bins) for part, rows in batch.rows.items()}
        self.in_order = {
            part: np.tile(np.arange(len(rows)), (len(batch), 1))
            for part, rows in batch.rows.items()
        }
        self.full_batch = self.in_order["train"].copy()
        # Dropout and a user's loss may treat equal rows differently.
        if batch.steps_per_epoch == 1 and not settings.dropout and not settings.loss:
            train = self.data["train"], batch.rows["train"]
            self.data["train"] = _merge_equal_rows(*train, self.full_batch)
        self.states = _aligned(len(batch), 3, self.shape.size)
        self.flat = self.states.reshape(len(batch), -1)  # The weights come first.
        for weights, start in zip(self.flat, batch.start, strict=True):
            weights[self.parameters] = start
        most_lookups = max(np.diff(data.starts).max() for data in self.data.values())
        work = _work(places, batch, most_lookups)
        self.space = _keys(self.shape, batch), work, self.states
        self.run_steps, self.write_outputs = Bound(run_steps), Bound(write_outputs)

    def run(self, stretch: Stretch) -> None:
        active, order = np.flatnonzero(stretch.active), self.order(stretch)
        self.take_steps(active, order, stretch.rates, stretch.lams, stretch.first_step, NO_ERRORS)

    def order(self, stretch: Stretch) -> np.ndarray:
        """Return the rows `(ensemble, row)` of a stretch, epoch after epoch."""
        if stretch.order is None:
            return self.full_batch
        return stretch.order.reshape(len(self.batch), -1)

    def take_steps(
        self,
        active: np.ndarray,
        order: np.ndarray,
        rates: np.ndarray,
        lams: np.ndarray,
        first_step: int,
        errors: np.ndarray,
    ) -> None:
        model = self.shape, self.rules, self.data["train"], *self.space
        self.run_steps(
            *model, active, order, rates, lams, self.batch.weight_decay, first_step, errors
        )

    def weights(self) -> np.ndarray:
        return self.flat.take(self.parameters, axis=1)

    def outputs(self, part: Part) -> np.ndarray:
        return self.forward(self.rules._replace(drop_below=0), part, self.in_order[part], 0)

    def forward(self, rules: Rules, part: Part, rows: np.ndarray, step: int) -> np.ndarray:
        """Compute the outputs `(ensemble, member, output, row)` on rows `(ensemble, row)`."""
        members, count = self.shape.n_members, self.shape.n_outputs
        outputs = np.empty((len(rows), members * count, rows.shape[1]), np.float32)
        self.write_outputs(self.shape, rules, self.data[part], *self.space, rows, step, outputs)
        return outputs.reshape(len(rows), members, count, -1)

    def gradient_norms(self, lams: np.ndarray) -> np.ndarray:
        raise NotImplementedError("gradient_tolerance runs on the torch engine")
