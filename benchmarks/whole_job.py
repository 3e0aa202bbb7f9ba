"""Time whole runs under release 2a9673e and under this code, one after the other.

It needs a git checkout. Both have compiled their kernel before the clock starts.
"""

import argparse
import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from usage import ROOT, Usage, measure

from pipeline.data.columns import as_frame
from pipeline.data.splits import partition
from pipeline.experiment.plan import Experiment, load_experiment
from pipeline.record.store import Record

RELEASE = "2a9673e"
SIDES = (f"Release {RELEASE}", "This code")
ONE_FIT = {"methods": ["ncl"], "splits": {"count": 1}, "resampling": {"repeats": 0}}
WARM_UP = ONE_FIT | {"datasets": ["sine"], "tuning": {"trials": 1}}
SUITE = "tabarena-v0.1"


class Bench:
    """Runs experiments under both codes, in a scratch folder."""

    def __init__(self, scratch: Path, cores: int | None) -> None:
        self.scratch, self.release = scratch, scratch / "release"
        self.options = ["--cores", cores] if cores else []
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(self.release, filter="data")
        self.run("warm-up", WARM_UP, WARM_UP)

    def run(self, name: str, *experiments: dict[str, Any]) -> list[Usage]:
        """Run the release's experiment and then ours."""
        used, codes = [], (self.release, ROOT)
        for code, experiment, out in zip(codes, experiments, self.folders(name), strict=True):
            (file := out.with_suffix(".yaml")).write_text(yaml.safe_dump(experiment))
            words = "run", file, "--out", out, *self.options
            used.append(measure(*words, folder=self.scratch, code=code))
        return used

    def folders(self, name: str) -> list[Path]:
        return [self.scratch / f"{name}-{side}" for side in ("then", "now")]

    def tables(self, name: str, table: str) -> list[pd.DataFrame]:
        return [pd.read_csv(out / "tables" / f"{table}.csv") for out in self.folders(name)]

    def errors(self, name: str, metrics: list[str]) -> pd.DataFrame:
        """Set the two codes' mean test scores side by side."""
        keys = ["dataset", "method", "metric"]
        means = [frame.set_index(keys)["mean"] for frame in self.tables(name, "summary")]
        return pd.concat(means, axis=1, keys=SIDES).query("metric in @metrics")


def print_usage(used: list[Usage]) -> None:
    print("| Code | Seconds | CPU seconds | Peak MB |\n|---|--:|--:|--:|")
    for side, (seconds, cpu_seconds, peak) in zip(SIDES, used, strict=True):
        print(f"| {side} | {seconds:.1f} | {cpu_seconds:.1f} | {peak:,.0f} |")
    shares = (f"{ours / theirs:.2f}" for theirs, ours in zip(*used, strict=True))
    print(f"| Share | {' | '.join(shares)} |")


def as_markdown(errors: pd.DataFrame) -> str:
    return errors.reset_index().to_markdown(index=False, floatfmt=".4g")


def rows_visited(folder: Path) -> int:
    """Count the training rows that all trials and final fits visited."""
    record = Record(folder)
    trials = (trial for piece in record.pieces() for trial in record.read_trials(*piece))
    finals = (record.read_outcome(*piece).metadata for piece in record.pieces())
    return sum(one.work for one in (*trials, *finals))


def quick(bench: Bench, options: argparse.Namespace) -> None:
    """The release's `quick`, whose file writes out its space, at equal work."""
    experiment = yaml.safe_load((bench.release / "config" / "quick.yaml").read_text())
    print("\n### The release's `quick`\n")
    print_usage(bench.run("quick", experiment, experiment | {"defaults": 2}))
    errors = bench.errors("quick", ["rmse", "log_loss"])
    print(f"\n{as_markdown(errors)}")
    if len(set(map(rows_visited, bench.folders("quick")))) > 1:
        sys.exit("The two runs did unequal work.")
    if not (errors[SIDES[1]] < 1.15 * errors[SIDES[0]]).all():
        sys.exit("An error is more than 15% above the release's.")


def tabarena(bench: Bench, options: argparse.Namespace) -> None:
    """Each code's default `ncl` on split 0 of TabArena's tasks, with no resamples.

    Without a network, set NCLBENCH_MIRROR to a mirror that tabarena_mirror.py has built.
    """
    ours = ONE_FIT | {"suite": {"name": SUITE, "tasks": options.tasks} if options.tasks else SUITE}
    (file := bench.scratch / "suite.yaml").write_text(yaml.safe_dump(ours))
    experiment = load_experiment(file)
    datasets = {name: as_files(experiment, name, bench.scratch) for name in experiment.tables}
    theirs = {key: ONE_FIT[key] for key in ("methods", "resampling")} | {"datasets": datasets}
    print(f"\n### Default `ncl` on split 0 of {len(datasets)} of TabArena's tasks\n")
    print_usage(bench.run("tabarena", theirs, ours))
    if options.errors:
        errors = bench.errors("tabarena", [one["metric"] for one in datasets.values()])
        judged = [(name, "ncl", one["metric"]) for name, one in datasets.items()]
        print(f"\n{as_markdown(errors.loc[judged])}")


def as_files(experiment: Experiment, name: str, folder: Path) -> dict[str, Any]:
    """Write a task's split 0 as two files, and return its entry for the release."""
    table, dataset = experiment.tables[name], experiment.plan.datasets[name]
    frame = as_frame(table.x, table.columns)
    classes = table.classes
    frame[table.target] = pd.Categorical.from_codes(table.y, classes) if classes else table.y
    entry = {"target": table.target, "task": dataset.task, "metric": dataset.metric}
    for key, rows in zip(("path", "test_path"), partition(table, dataset.splits, 0), strict=True):
        entry[key] = f"{dataset.key}-{key}.parquet"
        frame.iloc[rows].to_parquet(folder / entry[key], index=False)
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, help="of each run; all by default")
    parser.set_defaults(row=quick)
    rows = parser.add_subparsers(title="what to run; quick by default")
    rows.add_parser("quick", help=quick.__doc__)
    suite = rows.add_parser("tabarena", help=tabarena.__doc__)
    suite.add_argument("tasks", nargs="*", help="by name or number; all by default")
    suite.add_argument("--errors", action="store_true", help="print the test scores too")
    suite.set_defaults(row=tabarena)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.row(Bench(Path(scratch), options.cores), options)


if __name__ == "__main__":
    main()
