"""A results folder as DataFrames and Optuna studies, and as files that other programs open."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pipeline.analysis.prediction import Prediction
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.record.files import write_whole
from pipeline.record.schema import Arm, Dataset
from pipeline.record.store import Record
from pipeline.report.tables import csv_tables
from pipeline.results.arms import headline_arms
from pipeline.results.searches import as_study, quiet_optuna
from pipeline.results.stored import StoredTables, open_results
from pipeline.studies import study_sections

if TYPE_CHECKING:
    import optuna

_PREDICTIONS = ("dataset", "method", "split", "row", "target", "prediction", "initialisation")


def load_results(folder: str | PathLike[str]) -> dict[str, pd.DataFrame]:
    """Load a results folder's tables by name, such as "summary", "scores" and "trials".

    They are computed from `record/`, and equal the CSV files of the same names in `tables/`. A
    folder with no record gives the CSV files that it has.
    """
    results = open_results(Path(folder))
    if isinstance(results, StoredTables):
        return results.tables()
    return csv_tables(results, study_sections(results))


def load_predictions(
    folder: str | PathLike[str], dataset: str | None = None, method: str | None = None
) -> pd.DataFrame:
    """Load what each method's final fits predicted for each split's test rows.

    The columns are `dataset`, `method`, `split`, `row`, `target`, `prediction` and
    `initialisation`, and then `sd` or each class's `probability_<class>`. `row` counts from 0 in
    the dataset's table, or for a synthetic task in that split's test rows.
    """
    record = Record(Path(folder))
    return _predictions(record, headline_arms(record.plan, dataset, method))


def load_study(
    folder: str | PathLike[str], dataset: str, method: str, split: int = 0
) -> "optuna.Study":
    """Load a copy of one split's search into memory, with its settings in their own units."""
    record = Record(Path(folder))
    (arm,) = headline_arms(record.plan, dataset, method)
    if not arm.n_trials:
        raise InputError(f"{method} has no study on {dataset}: none of its settings is searched")
    if split not in range(arm.n_splits):
        raise InputError(f"split should be from 0 to {arm.n_splits - 1}, got {split!r}")
    if not (trials := record.read_trials(arm, int(split))):
        raise InputError(f"the study of {method} on split {split} of {dataset} has not been run")
    return as_study(record.plan, arm, int(split), trials)


def export(folder: Path) -> tuple[Path, Path]:
    """Write the predictions as Parquet and the searches as SQLite, and return both paths."""
    record, paths = Record(folder), (folder / "predictions.parquet", folder / "studies.db")
    frame = _predictions(record, headline_arms(record.plan))
    contents = _one_type_a_column(record, frame).to_parquet(index=False), _searches(record)
    for path, content in zip(paths, contents, strict=True):
        write_whole(path, content)
    return paths


def _predictions(record: Record, arms: Sequence[Arm]) -> pd.DataFrame:
    """Tabulate the predictions of the test rows, for every outcome that these arms have."""
    frames = [frame for arm in arms for frame in _final_fits(record, arm)]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_PREDICTIONS)


def _final_fits(record: Record, arm: Arm) -> Iterator[pd.DataFrame]:
    classes = None
    for split in range(arm.n_splits):
        if (outcome := record.read_outcome(arm, split)) is None:
            continue
        classes = classes or _classes(record, record.plan.datasets[arm.dataset])
        known = {
            "dataset": arm.dataset,
            "method": arm.method,
            "split": split,
            "row": np.arange(len(outcome.y)) if outcome.test_rows is None else outcome.test_rows,
            "target": np.array(classes, object)[outcome.y] if classes else outcome.y,
        }
        for number, fit in enumerate(Prediction.final(outcome)):
            first = known | {"prediction": None, "initialisation": number}
            yield pd.DataFrame(first | _predicted_columns(fit, classes))


def _predicted_columns(fit: Prediction, classes: Sequence[str]) -> dict[str, Any]:
    """Return one fit's `prediction`, with its `sd` or each class's probability."""
    mean = fit.ensemble[0]
    if not classes:
        spread = {} if fit.variances is None else {"sd": np.sqrt(fit.variances[0])}
        return {"prediction": mean} | spread
    labels = np.where(fit.diverged[0], None, np.array(classes, object)[mean.argmax(axis=1)])
    chances = zip(classes, softmax(mean, axis=1).T, strict=True)
    return {"prediction": labels} | {f"probability_{name}": column for name, column in chances}


def _classes(record: Record, dataset: Dataset) -> tuple[str, ...]:
    if dataset.generated or not dataset.n_classes:
        return tuple(map(str, range(dataset.n_classes)))
    return Table.from_arrays(*record.read_table(dataset)).classes


def _one_type_a_column(record: Record, frame: pd.DataFrame) -> pd.DataFrame:
    """Move the class labels to columns of their own, if the frame holds both tasks."""
    labelled = frame["dataset"].map(lambda name: record.plan.datasets[name].n_classes > 0)
    if labelled.all() or not labelled.any():
        return frame
    for name in ("target", "prediction"):
        frame[f"{name}_label"] = frame[name].where(labelled, None)
        frame[name] = frame[name].mask(labelled).astype(float)
    return frame


def _searches(record: Record) -> bytes:
    """Build the SQLite file of the searches in memory, since Optuna commits after every trial."""
    from optuna.storages import RDBStorage

    with quiet_optuna():
        storage = RDBStorage("sqlite:///:memory:")
    for arm in record.plan.arms:
        for split in range(arm.n_splits if arm.n_trials else 0):
            if trials := record.read_trials(arm, split):
                as_study(record.plan, arm, split, trials, storage)
    with closing(storage.engine.raw_connection()) as connection:
        return connection.serialize()
