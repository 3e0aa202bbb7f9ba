"""Reading a store as a user would, through MLflow's own client."""

import json
import subprocess
import sys
import time
from pathlib import Path

from records import dataset

import pipeline.tracking  # noqa: F401  (It must set MLflow's variables first.)

SMALL = {"datasets": [dataset("houses", splits=2)], "methods": ["ncl"], "trials": 2}


def client_of(where):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{where}/mlflow.db" if isinstance(where, Path) else where)


def runs_of(where, search="", *, name="made-up"):
    """The active runs by name. Two of one name fail the test."""
    client = client_of(where)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id], search)
    named = {run.info.run_name: run for run in runs}
    assert len(named) == len(runs)
    return named


def ids(where):
    return {name: run.info.run_id for name, run in runs_of(where).items()}


def contents(where, *, name="made-up"):
    """What the runs hold, without their ids and times."""
    client, runs = client_of(where), runs_of(where, name=name)
    names = {run.info.run_id: name for name, run in runs.items()}
    held = {}
    for name, run in runs.items():
        tags = dict(run.data.tags)
        parent = tags.pop("mlflow.parentRunId", None)
        held[name] = {
            "status": run.info.status,
            "parent": parent and names[parent],
            "tags": {key: value for key, value in tags.items() if key != "mlflow.user"},
            "params": run.data.params,
            "metrics": run.data.metrics,
            "files": sorted(each.path for each in client.list_artifacts(run.info.run_id)),
        }
    return held


def history(where, run, key):
    points = client_of(where).get_metric_history(run.info.run_id, key)
    return sorted((point.step, point.value) for point in points)


def artifact(where, run, path):
    return Path(client_of(where).download_artifacts(run.info.run_id, path)).read_bytes()


def table_rows(where, run, path):
    table = json.loads(artifact(where, run, path))
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def write_figures(folder, *entries, caption="On"):
    """Each entry is (stem, dataset, methods), and a figure's content is its stem."""
    (folder / "figures").mkdir(exist_ok=True)
    index = []
    for stem, name, methods in entries:
        (folder / "figures" / f"{stem}.png").write_text(stem)
        about = {"dataset": name, "methods": methods}
        index.append({"stem": stem, "caption": f"{caption} {stem}", **about})
    (folder / "figures" / "index.json").write_text(json.dumps(index))


def start(*arguments, **options):
    """The `nclbench` command in a process of its own."""
    command = [sys.executable, "-c", "from pipeline.cli import main; main()", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)
