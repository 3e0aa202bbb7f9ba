"""Compare what jobs ask for with what they use, over unlike settings.

Each job runs in a new worker, with a kernel that is already compiled in all but the first. Its peak
memory is added to what Snakemake's wrappers take on a cluster. The exit status is 1 if a job passes
its request.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from pipeline.stages.session import open_session
from pipeline.stages.supervisor import Supervisor

WRAPPERS_MB = 330
FIXED = {"n_members": 4, "n_hidden": 32, "activation": "relu", "bins": 0, "steps": 1500}
FIXED |= {"lam": 0.5, "learning_rate": 0.02, "weight_decay": 1e-3, "batch_size": 128, "n_layers": 1}
MODULE = """
from torch import nn
def Net(n_inputs, n_outputs):
    return nn.Sequential(nn.Linear(n_inputs, 64), nn.LayerNorm(64), nn.Linear(64, n_outputs))
"""


def rows(count: int, test: int = 1000) -> dict:
    return {"base": "friedman", "n_train": count, "n_test": test}


def networks(**space: object) -> dict:
    return {"base": "ncl", "space": space}


def estimator(name: str) -> dict:
    return {"estimator": f"sklearn.{name}", "resampling": {"repeats": 2}}


CLASSES = {"path": "classes.csv", "target": "y", "task": "classification"}
CASES = {
    "the default network": (rows(2000), networks()),
    "24 bins on 50,000 rows": (rows(50_000), networks(bins=24, steps=10_000)),
    "16 × 256, full batch": (
        rows(4000),
        networks(n_members=16, n_hidden=256, batch_size=None, steps=200),
    ),
    "100,000 test rows": (
        rows(500, 100_000),
        networks(n_members=16) | {"resampling": {"repeats": 30}},
    ),
    "3,000 levels on 30,000 rows": ({"path": "sites.csv", "target": "y"}, networks(steps=300)),
    "L-BFGS": (rows(2000), networks(optimizer="lbfgs", batch_size=None, steps=300)),
    "100 sigmoid outputs": (CLASSES, networks(output="sigmoid", steps=300)),
    "100 softmax outputs": (CLASSES, networks(steps=300)),
    "two layers with dropout": (rows(2000), networks(n_layers=2, dropout=0.1)),
    "TabM": (rows(2000), networks(architecture="tabm", n_layers=2, n_members=8, n_hidden=64)),
    "an nn.Module": (rows(2000), {"network": "net.py:Net"}),
    "100 extra trees on 50,000 rows": (rows(50_000), estimator("ensemble.ExtraTreesRegressor")),
    "kernel ridge on 6,000 rows": (rows(6000), estimator("kernel_ridge.KernelRidge")),
    "gradient boosting": (rows(50_000), estimator("ensemble.HistGradientBoostingRegressor")),
}


def write_inputs(folder: Path) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(30_000, 10))).add_prefix("x")
    sites = [f"site{number % 3000}" for number in frame.index]  # None is too rare to count.
    frame.assign(site=sites, y=frame["x0"] ** 2).to_csv(folder / "sites.csv", index=False)
    frame.assign(y=frame.index % 100)[:10_000].to_csv(folder / "classes.csv", index=False)
    (folder / "net.py").write_text(MODULE)


def measure(folder: Path, number: int) -> tuple[float, float, float, float]:
    """MB asked for and used, and seconds of work allowed and taken. It needs a new process."""
    dataset, method = list(CASES.values())[number]
    experiment = {"datasets": {"data": dataset}, "methods": {"method": method}, "space": FIXED}
    experiment |= {"splits": {"count": 1}, "resampling": {"repeats": 4}}
    (file := folder / f"{number}.yaml").write_text(yaml.safe_dump(experiment))
    session = open_session(str(file), folder / str(number))
    session.begin()
    (job,) = [job for job in session.jobs if job.pieces]
    supervisor, started = Supervisor(session.folder, session.record.plan), time.monotonic()
    state = supervisor.run(job, 1)
    supervisor.close()
    if state.faults or time.monotonic() - started > 60 * job.minutes:
        sys.exit(f"{list(CASES)[number]} failed or ran out of time: {state.faults}")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    return job.mem_mb, peak + WRAPPERS_MB, job.seconds, state.spent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int, nargs="*", help="by position; all by default")
    numbers, figures = parser.parse_args().cases or range(len(CASES)), []
    print(
        "| Job | MB asked for | MB used | Seconds allowed | Seconds taken |\n|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        for number in numbers:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                figures.append(pool.submit(measure, Path(scratch), number).result())
            cells = " | ".join(f"{value:,.{int(value < 100)}f}" for value in figures[-1])
            print(f"| {list(CASES)[number]} | {cells} |", flush=True)
    memory, seconds = (np.array(figures)[:, ::2] / np.array(figures)[:, 1::2]).T
    for name, ratios in {"Memory": memory, "Time": seconds}.items():
        print(f"{name}, request over use: least {ratios.min():.2f}, median {np.median(ratios):.2f}")
    return 0 if memory.min() >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
