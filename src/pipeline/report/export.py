"""`nclbench export`: a record's predictions and searches, in formats that other programs open."""

from contextlib import closing
from pathlib import Path

import pandas as pd

from pipeline.record.files import write_whole
from pipeline.record.store import Record
from pipeline.results.choosing import headline_arms
from pipeline.results.predictions import predictions
from pipeline.results.searches import as_study, quiet_optuna


def export(folder: Path) -> tuple[Path, Path]:
    """Write the predictions and the studies, and give their paths."""
    record, paths = Record(folder), (folder / "predictions.parquet", folder / "studies.db")
    frame = predictions(record, headline_arms(record.plan))
    contents = _one_type_a_column(record, frame).to_parquet(index=False), _studies(record)
    for path, content in zip(paths, contents, strict=True):
        write_whole(path, content)
    return paths


def _one_type_a_column(record: Record, frame: pd.DataFrame) -> pd.DataFrame:
    """Where there are both tasks, the classes move to columns of their own."""
    labelled = frame["dataset"].map(lambda name: record.plan.datasets[name].n_classes > 0)
    if labelled.all() or not labelled.any():
        return frame
    for name in ("target", "prediction"):
        frame[f"{name}_label"] = frame[name].where(labelled, None)
        frame[name] = frame[name].mask(labelled).astype(float)
    return frame


def _studies(record: Record) -> bytes:
    """An SQLite file. It is built in memory, since Optuna commits every trial on its own."""
    from optuna.storages import RDBStorage

    with quiet_optuna():
        storage = RDBStorage("sqlite:///:memory:")
    for arm in record.plan.arms:
        for split in range(arm.n_splits if arm.n_trials else 0):
            if trials := record.read_trials(arm, split):
                as_study(record.plan, arm, split, trials, storage)
    with closing(storage.engine.raw_connection()) as connection:
        return connection.serialize()
