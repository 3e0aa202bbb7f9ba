"""On a real one-node Slurm, which `make test-cluster` starts."""

import subprocess
import time

import pytest
from running import BIN, TINY, UNTRACKED, command, tables, write_experiment, write_plant

pytestmark = pytest.mark.cluster

IMPATIENT = (
    "--slurm-init-seconds-before-status-checks",
    "2",
    "--seconds-between-status-checks",
    "2",
)


def queue(columns, *options):
    words = ["squeue", "--noheader", "--format", columns, *options]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()


def test_slurm_gives_the_local_tables_even_after_a_job_is_cancelled(tmp_path):
    home = tmp_path / "mes données"
    write_plant(home / "plant.csv")
    datasets = TINY["datasets"] | {"plant": {"path": "plant.csv", "target": "output"}}
    sweeps = {"lam": {"datasets": "friedman", "grid": {"lam": [0, 0.9]}}}
    write_experiment(home, datasets=datasets, sweeps=sweeps)
    command("run", "experiment.yaml", "--out", "local", *UNTRACKED, cwd=home)

    arguments = ["run", "experiment.yaml", "--out", "cluster", "--profile", "slurm"]
    arguments += ["--account", "lab", "--partition", "work", "--", *IMPATIENT]
    log = tmp_path / "log"
    with log.open("w") as file:
        process = subprocess.Popen(
            [BIN / "nclbench", *arguments], cwd=home, stdout=file, stderr=file
        )
    try:
        while not (running := queue("%i", "--states", "RUNNING")):
            assert process.poll() is None, log.read_text()
            time.sleep(0.2)
        subprocess.run(["scancel", running[0]], check=True)
        assert process.wait(timeout=900) == 0, log.read_text()
    finally:
        process.kill()
    assert tables(home / "cluster") == tables(home / "local")
    assert (home / "cluster" / "mlflow.db").exists()

    jobs = [line.split() for line in queue("%T %a %P %k %l", "--states", "all")]
    assert sorted(job[0] for job in jobs) == ["CANCELLED"] + ["COMPLETED"] * 5
    assert {(job[1], job[2]) for job in jobs} == {("lab", "work")}
    assert {job[3].split("_")[1] for job in jobs} == {"tune", "resample", "sweep"}
    assert sorted(job[4] for job in jobs) == ["11:00"] * 5 + ["22:00"]
