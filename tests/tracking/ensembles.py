"""Made-up records that hold a model."""

from dataclasses import replace

import numpy as np
from records import dataset, make_record

from pipeline.data.columns import Encoder
from pipeline.data.table import Column, Table
from pipeline.models.architectures.mlp import MLP
from pipeline.models.ensemble import Ensemble, Scaling
from pipeline.models.settings import Settings
from pipeline.record.schema import Encoding

ROWS = 20


def store_models(folder, tables, *, seed=0, **options):
    """A record whose first splits hold an untrained ensemble, and its predictions."""

    def change(arm, split, outcome):
        if split:
            return outcome
        table = tables[arm.dataset]
        encoder = Encoder.fit(table.take(np.arange(ROWS, 40)), Encoding())
        x = np.asarray(encoder.features(table.x))
        output = "softmax" if table.classes else "linear"
        network = MLP(x.shape[1], 3, 1, len(table.classes) or 1, "tanh")
        ensemble = Ensemble(
            network,
            output,
            network.initial_weights(seed, Settings(n_members=2, init_scale=1.0)),
            Scaling.fit(x, np.ones(40), True),
            Scaling(np.array([3.0]), np.array([2.0])),
        )
        described, arrays = ensemble.to_arrays()
        model = {"network": described, "encoder": encoder.to_json()}
        final = ensemble.predict_members(x[:ROWS])[None] + 0 * outcome.final.sum()
        metadata = outcome.metadata.model_copy(update={"model": model})
        return replace(outcome, metadata=metadata, final=final, model=arrays)

    datasets = [
        dataset(name, kind="synthetic" if name == "curve" else "file", task=table.task, splits=1)
        for name, table in tables.items()
    ]
    record = make_record(
        folder, datasets=datasets, methods=["ncl"], trials=0, repeats=0, change=change, **options
    )
    for name in tables.keys() - {"curve"}:
        record.write_table(record.plan.datasets[name], *tables[name].to_arrays())
    return record


def curve():
    x = np.random.default_rng(1).random((40, 4))
    return Table(x, x[:, 0], tuple(Column(f"x{at}", "number") for at in (1, 2, 3, 4)), "y")


def recorded(record, name):
    arm = next(arm for arm in record.plan.arms if arm.dataset == name)
    return record.read_outcome(arm, 0).final[0].mean(axis=0)
