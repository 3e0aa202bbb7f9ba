"""Build a mirror of OpenML that holds TabArena's rebuilt tasks, and check how they are read.

TABARENA holds `tasks.csv` and `tasks/ID/{table.arff.gz,table.parquet,folds.csv}`. OPENML holds two
of OpenML's replies, `tasks/task_363621.json` and `tasks/task_363698.json`, whose form the others
take. Set NCLBENCH_MIRROR to OUT, and NCLBENCH_CACHE to a folder of its own: the suite lists only
these tasks, and should not stand for OpenML's in your usual cache.
"""

import argparse
import gzip
import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.reader.cells import as_labels, spelt
from pipeline.data.splits import partition
from pipeline.experiment.plan import Experiment, load_experiment

NOWHERE = "https://mirror.invalid"  # A file that the mirror lacks is not sought elsewhere.
SUITE = {"id": "457", "alias": "tabarena-v0.1", "main_entity_type": "task"}
METRICS = {"regression": "rmse", "binary": "auc", "multiclass": "log_loss"}
HEADER = """@relation splits

@attribute type {TRAIN,TEST}
@attribute rowid numeric
@attribute repeat numeric
@attribute fold numeric

@data
"""


def write(path: Path, content: bytes | dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def test_folds(folder: Path) -> np.ndarray:
    """Return each row's test fold, as (repeat, row)."""
    return pd.read_csv(folder / "folds.csv", index_col="row").sort_index().to_numpy().T


def build(task: pd.Series, folder: Path, replies: Path, out: Path) -> None:
    """Write one task's four files."""
    number, data = str(task["task_id"]), str(task["dataset_id"])
    table = gzip.decompress((folder / "table.arff.gz").read_bytes())
    about = {"id": data, "name": task["name"], "version": "1", "licence": task["licence"]}
    about |= {"creator": task["credit"], "default_target_attribute": task["target"]}
    about |= {"url": f"{NOWHERE}/{data}.arff", "md5_checksum": hashlib.md5(table).hexdigest()}
    write(out / data / "dataset.arff", table)
    write(out / data / "description.json", {"data_set_description": about})

    sample = 363698 if task["problem_type"] == "regression" else 363621
    reply = json.loads((replies / "tasks" / f"task_{sample}.json").read_bytes())["task"]
    reply |= {"task_id": number, "task_name": f"Task {number}: {task['name']}"}
    source, procedure = reply["input"][:2]
    source["data_set"] = {"data_set_id": data, "target_feature": task["target"]}
    procedure["estimation_procedure"]["data_splits_url"] = f"{NOWHERE}/{number}_splits.arff"
    write(out / "tasks" / number / "task.json", {"task": reply})
    lines = (
        f"{side},{row},{repeat},{fold}\n"
        for repeat, folds in enumerate(test_folds(folder))
        for fold in range(3)
        for side, rows in (("TRAIN", folds != fold), ("TEST", folds == fold))
        for row in np.flatnonzero(rows)
    )
    write(out / "tasks" / number / "splits.arff", (HEADER + "".join(lines)).encode())


def differences(task: pd.Series, folder: Path, experiment: Experiment) -> list[str]:
    """Name all in which our reading of a task differs from its Parquet file and its folds."""
    table, dataset = experiment.tables[task["name"]], experiment.plan.datasets[task["name"]]
    frame, folds = pd.read_parquet(folder / "table.parquet"), test_folds(folder)
    ours = {one.name: (one.levels, x) for one, x in zip(table.columns, table.x.T, strict=True)}
    ours[table.target] = table.classes, table.y
    same = {
        "columns": list(ours) == [*frame.columns.drop(task["target"]), task["target"]],
        "metric": dataset.metric == METRICS[task["problem_type"]],
        "number of splits": dataset.splits.total == 3 * task["repeats"],
    }
    for name in ours.keys() & frame.columns:
        (levels, values), theirs = ours[name], frame[name]
        if theirs.dtype == "category":  # We spell the label 2.0 as 2, and an empty one is missing.
            labels = [levels[int(at)] if levels and at == at else "" for at in values.tolist()]
            same[name] = labels == as_labels(spelt(theirs.astype(object))).tolist()
        else:
            same[name] = not levels and np.array_equal(values, theirs, equal_nan=True)
    for index in range(dataset.splits.total):
        tested = folds[index // 3] == index % 3
        sides = np.flatnonzero(~tested), np.flatnonzero(tested)
        found = partition(table, dataset.splits, index)
        same[f"split {index}"] = all(map(np.array_equal, found, sides))
    return [name for name in same if not same[name]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tabarena", "openml", "out"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    options = parser.parse_args()
    tasks = {
        options.tabarena / "tasks" / str(task["task_id"]): task
        for _, task in pd.read_csv(options.tabarena / "tasks.csv").iterrows()
    }
    for folder, task in tasks.items():
        build(task, folder, options.openml, options.out / "openml")
    study = SUITE | {"tasks": {"task_id": [folder.name for folder in tasks]}}
    for name in (SUITE["id"], SUITE["alias"]):
        write(options.out / "openml" / "suites" / name / "suite.json", {"study": study})
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(NCLBENCH_MIRROR=str(options.out), NCLBENCH_CACHE=scratch)
        write(path := Path(scratch, "all.yaml"), {"suite": SUITE["alias"], "methods": "linear"})
        experiment = load_experiment(path)
    found = {task["name"]: differences(task, folder, experiment) for folder, task in tasks.items()}
    for name, faults in found.items():
        print(f"{name}: {'differs in ' + ', '.join(faults) if faults else 'equal'}")
    raise SystemExit(any(found.values()))


if __name__ == "__main__":
    main()
