"""The compiled entry points. Each takes one ensemble at a time through all of its work."""

import numpy as np

from pipeline.models.engines.fused import deep
from pipeline.models.engines.fused.compiling import entry_point, inlined
from pipeline.models.engines.fused.dropout import draw_row_keys
from pipeline.models.engines.fused.functions import update
from pipeline.models.engines.fused.lanes import load_one, store
from pipeline.models.engines.fused.layout import TILE, Data, Model, Work
from pipeline.models.engines.fused.ramps import ramp_gradients, ramp_sums, row_ramps
from pipeline.models.engines.fused.single import row_gradient
from pipeline.models.engines.fused.tabm import factor_gradients, write_products
from pipeline.models.engines.fused.tiles import backward, clear_padding, copy_row, forward


@entry_point
def run_steps(
    model: Model,
    batch: Data,
    work: Work,
    states: np.ndarray,  # (ensemble, 3, line, unit)
    active: np.ndarray,  # the ensembles to train
    order: np.ndarray,  # (ensemble, epoch, row)
    rates: np.ndarray,  # (ensemble, step)
    lams: np.ndarray,  # (ensemble, step)
    decays: np.ndarray,  # (ensemble,)
    seeds: np.ndarray,  # (ensemble,)
    unit_keys: np.ndarray,  # (ensemble, layer, unit)
    first_step: int,
) -> None:
    """Train each active ensemble through one stretch of steps, in place."""
    n_rows = batch.x.shape[1]
    by_row = model.batch_size == 1 and not (
        model.deep_line or model.shared_line or model.drop_below
    )
    for ensemble in active:
        data, state = _rows_of(batch, ensemble), states[ensemble]
        weights = state[0]
        epoch = start = 0
        for layer, unit in np.ndindex(work.unit_keys.shape):
            work.unit_keys[layer, unit] = unit_keys[ensemble, layer, unit]
        for step in range(rates.shape[1]):
            count = min(model.batch_size, n_rows - start)
            if step == 0 or model.batch_size < n_rows:  # A full batch is laid out once.
                share = np.float32(1 / count)
                for place in range(count):
                    copy_row(model, data, work, order[ensemble, epoch, start + place], place, share)
                if not by_row:
                    clear_padding(work, count)
            lam = lams[ensemble, step]
            if model.shared_line:
                write_products(model, weights, work)
            if by_row:
                row_ramps(data, work)
                row_gradient(model, weights, work, lam)
            else:
                for tile in range((count + TILE - 1) // TILE):
                    rows = min(TILE, count - tile * TILE)
                    if model.drop_below:
                        drawn = (first_step + step) * model.batch_size + tile * TILE
                        draw_row_keys(work, seeds[ensemble], drawn, rows)
                    if model.n_ramps:
                        ramp_sums(model, weights, data, work, tile, rows)
                    if model.deep_line:
                        deep.forward(model, weights, work, tile, rows)
                        deep.backward(model, weights, work, tile, rows, lam)
                    else:
                        forward(model, weights, work, tile, rows)
                        backward(model, weights, work, tile, rows, lam)
                    if model.n_ramps:
                        ramp_gradients(model, data, work, tile, rows)
            if model.shared_line:
                factor_gradients(model, weights, work)
            rate, decay = rates[ensemble, step], decays[ensemble]
            update(model, state, work.gradient, rate, decay, first_step + step)
            start += count
            if start == n_rows:
                epoch, start = epoch + 1, 0


@entry_point
def write_outputs(
    model: Model, batch: Data, work: Work, states: np.ndarray, outputs: np.ndarray
) -> None:
    """Write every member's outputs on these rows to `outputs`, `(ensemble, slot, row)`."""
    n_rows, tile = batch.x.shape[1], np.intp(0)
    for ensemble in range(len(states)):
        data = _rows_of(batch, ensemble)
        if model.shared_line:
            write_products(model, states[ensemble, 0], work)
        for start in range(0, n_rows, TILE):
            count = min(TILE, n_rows - start)
            for place in range(count):
                work.rows[0, place] = start + place
                for feature in range(model.n_inputs):
                    store(work.x, (0, feature, place), load_one(data.x, (start + place, feature)))
            if model.n_ramps:
                ramp_sums(model, states[ensemble, 0], data, work, tile, count)
            if model.deep_line:
                deep.forward(model, states[ensemble, 0], work, tile, count)
            else:
                forward(model, states[ensemble, 0], work, tile, count)
            for slot in range(outputs.shape[1]):
                for place in range(count):
                    value = load_one(work.outputs, (slot, place))
                    store(outputs, (ensemble, slot, start + place), value)


@inlined
def _rows_of(batch: Data, ensemble: int) -> Data:
    return Data(
        batch.x[ensemble],
        batch.y[ensemble],
        batch.weights[ensemble],
        batch.knots[ensemble],
        batch.fractions[ensemble],
        batch.centres[ensemble],
    )
