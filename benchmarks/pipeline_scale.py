"""Time all but the training of experiments with more and more datasets.

Each dataset has 12 methods and 20 splits, and 3 of the methods are tuned. The records are
generated, so each job starts, finds its results stored, and ends.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import yaml
from usage import ROOT, measure

sys.path.insert(0, str(ROOT / "tests"))
from records import make_outcome, make_trials

from pipeline.stages.session import open_session

SPACE = {"n_hidden": 4, "n_layers": 1, "activation": "tanh", "bins": 0, "steps": 100}
SPACE |= {"lam": 0.5, "learning_rate": 0.01, "weight_decay": 1e-3}
TUNED = {"learning_rate": {"low": 1e-3, "high": 0.1, "log": True}}
EXPERIMENT = {
    "methods": {
        f"m{count}": {"base": "ncl", "space": {"n_members": count} | ({} if count % 4 else TUNED)}
        for count in range(2, 14)
    },
    "space": SPACE,
    "splits": {"count": 20},
    "tuning": {"trials": 4},
    "resampling": {"repeats": 0},
}
# Every method searches the default space.
SEARCHING = {
    "methods": {f"m{n}": {"base": "ncl", "space": {"n_members": n}} for n in range(2, 14)},
    "space": {},
    "tuning": {"trials": 30},
}
RUN = ("run", "scale.yaml", "--out", "out", "--cores", 1, "--")
COMMANDS = {
    "Planning": (*RUN, "--dry-run"),
    "Planning and jobs": (*RUN, "--forcerun", "tune", "resample", "--until", "resample"),
    "Report": ("report", "out"),
    "Tracking": ("track", "out"),
    "Tracking again": ("track", "out"),
}


def generate(home: Path, n_datasets: int, experiment: dict = EXPERIMENT) -> int:
    """Write an experiment file and its finished record, and return the number of jobs."""
    datasets = {f"data{index}": {"base": "friedman"} for index in range(n_datasets)}
    (home / "scale.yaml").write_text(yaml.safe_dump(experiment | {"datasets": datasets}))
    session = open_session(str(home / "scale.yaml"), home / "out")
    session.begin()
    record = session.record
    for arm, split in record.pieces():
        if trials := make_trials(arm, split):
            record.write_trials(arm, split, trials)
        outcome = make_outcome(record.plan.datasets[arm.dataset], arm, split, trials, rows=100)
        record.write_outcome(arm, split, outcome)
    return len(session.jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=int, nargs="*", default=[10, 100], help="their numbers")
    parser.add_argument("--searches", action="store_true", help="give every method 30 trials")
    options = parser.parse_args()
    experiment = EXPERIMENT | SEARCHING if options.searches else EXPERIMENT
    # The kernel is compiled before any clock starts.
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch), 1, experiment)
        measure(*COMMANDS["Planning and jobs"], folder=Path(scratch))
    print("Each command's CPU seconds and peak memory.\n")
    print(f"| Datasets | Jobs | {' | '.join(COMMANDS)} | MLflow's files |")
    print("|--:" * (len(COMMANDS) + 3) + "|")
    for count in options.datasets:
        with tempfile.TemporaryDirectory() as scratch:
            n_jobs = generate(home := Path(scratch), count, experiment)
            print(f"| {count} | {n_jobs:,} |", end="", flush=True)
            for words in COMMANDS.values():
                _, seconds, peak = measure(*words, folder=home)
                print(f" {seconds:.1f} s, {peak:,.0f} MB |", end="", flush=True)
            files = (path for path in home.glob("out/mlflow-artifacts/**/*") if path.is_file())
            print(f" {sum(path.stat().st_size for path in files) / 1e6:,.0f} MB |")


if __name__ == "__main__":
    main()
