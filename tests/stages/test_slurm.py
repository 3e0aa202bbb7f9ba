"""On a real Slurm of two nodes with one core each, which `make test-cluster` starts.

The tests are root, and every run belongs to an ordinary user.
"""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from running import (
    ROOT,
    UNTRACKED,
    command,
    numbers,
    started,
    tables,
    write_experiment,
    write_plant,
)

from pipeline.record.store import Record
from pipeline.stages.progress import status

pytestmark = pytest.mark.cluster

STATE, USER = Path("/run/slurm-test"), "researcher"
IMPATIENT = ("--slurm-init-seconds-before-status-checks", "1")
UNREPORTED = ("--", "--until", "resample")

# On a node, its fourth fit says where it is, and waits while the file `hold` exists.
HELD = """
import os, socket, time
from pathlib import Path
from sklearn.linear_model import Ridge

HOME, fits = Path(os.environ["TEST_HOME"]), []

class Held(Ridge):
    def fit(self, x, y):
        fits.append(self)
        if len(fits) == 4 and "SLURM_JOB_ID" in os.environ:
            with open(HOME / "held", "a") as file:
                print(os.environ["SLURM_JOB_ID"], socket.gethostname(), file=file)
            while (HOME / "hold").exists():
                time.sleep(0.1)
        return super().fit(x, y)
"""
ONE_JOB = {
    "methods": {"held": {"estimator": "held.py:Held"}},
    "splits": {"count": 1},
    "resampling": {"repeats": 20},
}
# It reaches Slurm, but the first time its answer does not come back.
TIMED_OUT = """#!/bin/sh
mkdir "$0.once" 2> /dev/null || exec /usr/bin/sbatch "$@"
/usr/bin/sbatch "$@" > /dev/null
echo "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation" >&2
exit 1
"""


@pytest.fixture
def home(request):
    folder = STATE / "home" / request.node.name[5:30] / "mes données"
    folder.mkdir(parents=True)
    shutil.chown(folder, USER)
    (folder / "held.py").write_text(HELD)
    (folder / "hold").touch()
    yield folder
    slurm("scancel", "--user", USER)


def start(home, *words):
    """Start a run with a user's own environment, whose settings for squeue would hide its jobs."""
    variables = {"HOME": str(STATE / "home"), "USER": USER, "LOGNAME": USER, "TEST_HOME": str(home)}
    variables |= {"SQUEUE_PARTITION": "other", "PATH": f"{home}:{os.environ['PATH']}"}
    return started(*words, cwd=home, user=USER, **variables)


def on_slurm(partition, out="cluster"):
    return ["--out", out, "--profile", "slurm", "--partition", partition]


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()


def queue(*options):
    return slurm("squeue", "--noheader", "--user", USER, "--format", "%i", *options)


def held(run, home, number):
    """Wait until a job is held for this time, and return its id and its node."""
    path = home / "held"
    lines = run.until(lambda: path.exists() and path.read_text().split("\n")[number - 1 : -1])
    return lines[0].split()


def ended(home):
    """The jobs that ran in this folder, from Slurm's own log."""
    lines = (STATE / "ended").read_text().splitlines()
    jobs = [line for line in lines if str(home.parent) in line]
    return [dict(re.findall(r"(\w+)=(\S*)", line)) for line in jobs]


def same_numbers(home, out):
    with start(home, "--out", "local", *UNREPORTED) as run:
        run.ends()
    return numbers(Record(home / out)) == numbers(Record(home / "local"))


def test_preemption_and_a_dead_node_cost_no_retry_and_change_no_table(home):
    write_plant(home / "plant.csv")
    datasets = {"plant": {"path": "plant.csv", "target": "output"}}
    sweeps = {"lam": {"methods": "ncl", "grid": {"lam": [0, 0.9]}}}
    methods = ONE_JOB["methods"] | {"ncl": {}}
    write_experiment(home, datasets=datasets, methods=methods, sweeps=sweeps)
    with start(home, "--out", "local", *UNTRACKED) as run:
        run.ends()

    def preempt(node):
        slurm("sbatch", "-p", "urgent", "-w", node, "--mem=10", "-D", STATE, "--wrap", "true")

    words = [*on_slurm("work"), "--account", "lab", "--", *IMPATIENT, "--retries", "1"]
    with start(home, *words) as run:
        first, node = held(run, home, 1)
        preempt(node)  # Slurm queues it again by itself.
        again, node = held(run, home, 2)
        assert again == first

        slurm("scontrol", "update", "PartitionName=work", "GraceTime=60")
        preempt(node)  # It stops within its grace time, which Slurm records as a failure.
        second, dead = held(run, home, 3)

        slurm("scontrol", "update", f"JobId={second}", "Requeue=0")
        os.kill(int((STATE / f"{dead}.power").read_text()), signal.SIGKILL)
        third, node = held(run, home, 4)
        assert slurm("squeue", "--noheader", "--jobs", third, "--format", "%x") == [dead]

        slurm("scancel", third)  # Only this uses the one retry.
        fourth, _ = held(run, home, 5)
        (home / "hold").unlink()
        run.ends()
    assert tables(home / "cluster") == tables(home / "local")
    assert (home / "cluster" / "mlflow.db").exists()

    jobs = {job["JobId"]: job for job in ended(home)}
    tries = [jobs.pop(number) for number in (first, second, third, fourth)]
    assert [job["JobState"] for job in tries] == ["FAILED", "NODE_FAIL", "CANCELLED", "COMPLETED"]
    memory = [float(re.search(r"mem=([\d.]+)M", job["Tres"])[1]) for job in tries]
    assert [size / memory[0] for size in memory] == [1, 1, 1, 2]
    assert [job["TimeLimit"] for job in tries] == ["11", "11", "11", "22"]
    assert [(job["JobState"], job["TimeLimit"]) for job in jobs.values()] == [
        ("COMPLETED", "11")
    ] * 3
    assert {job["NodeList"] for job in tries + list(jobs.values())} == {"node1", "node2"}
    assert {(job["Account"], job["Partition"]) for job in tries} == {("lab", "work")}


def test_a_long_job_is_continued_and_a_timed_out_sbatch_is_not_repeated(home):
    write_experiment(home, **ONE_JOB, jobs={"max_minutes": 2})
    (home / "sbatch").write_text(TIMED_OUT)
    (home / "sbatch").chmod(0o755)
    with start(home, *on_slurm("short"), *UNREPORTED, *IMPATIENT, "--retries", "0") as run:
        run.until(lambda: ended(home))
        (home / "hold").unlink()
        run.ends()
    assert [(job["JobState"], job["TimeLimit"]) for job in ended(home)] == [("COMPLETED", "1")] * 2
    assert same_numbers(home, "cluster")


def test_a_refused_submission_shows_its_reason(home):
    write_experiment(home, **ONE_JOB)
    with start(home, *on_slurm("nowhere")) as run:
        printed = run.ends(status=2)
    assert "Slurm refused it" in printed
    assert "invalid partition" in printed.lower()
    assert "Traceback" not in printed


def test_a_run_cancels_what_a_killed_one_left_and_its_own_jobs_when_stopped(home):
    write_experiment(home, **ONE_JOB)
    with start(home, *on_slurm("other")) as run:  # That partition is down.
        left = run.until(queue)
        run.process.kill()
    with start(home, *on_slurm("other"), "--", *IMPATIENT) as run:
        run.until(lambda: "Waiting: PartitionDown (1 job)" in run.log.read_text())
        assert "Waiting: PartitionDown (1 job)" in status(home / "cluster")
        assert len(set(queue()) - set(left)) == len(queue()) == 1
        run.process.terminate()
        run.ends(status=128 + signal.SIGTERM)
    assert not queue()


def test_the_manuals_profile_for_other_schedulers_gives_the_local_numbers(home):
    """`qsub` hands the script to Slurm, and passes on none of nclbench's own variables."""
    manual = (ROOT / "docs" / "cluster.md").read_text(encoding="utf-8")
    (profile,) = re.findall(r"```yaml\n(executor: cluster-generic.*?)```", manual, re.DOTALL)
    (home / "pbs").mkdir()
    settings = yaml.safe_load(profile) | {"seconds-between-status-checks": 1}
    (home / "pbs" / "config.yaml").write_text(yaml.safe_dump(settings))
    scripts = {
        "qsub": 'echo "$*" >> "$0.calls"; shift $(($# - 1))\n'
        "unset $(env | grep -o '^NCLBENCH[A-Z_]*')\n"
        'sbatch --parsable -p work --mem=2000 "$1"',
        settings["cluster-generic-status-cmd"]: 'case $(squeue -h -t all -j "$1" -o %T) in\n'
        "COMPLETED) echo success;; FAILED|CANCELLED) echo failed;; *) echo running;; esac",
    }
    for name, body in scripts.items():
        (home / name).write_text(f"#!/bin/sh\nunset SQUEUE_PARTITION\n{body}\n")
        (home / name).chmod(0o755)
    write_experiment(home, **ONE_JOB)
    words = ["--out", "pbs-run", "--profile", "pbs", *UNREPORTED]
    with start(home, *words) as run:
        held(run, home, 1)
    with start(home, *words) as run:  # The first run was stopped, and its job has to end by itself.
        second, _ = held(run, home, 2)
        run.until(lambda: len(queue()) == 1)
        slurm("scancel", second)
        held(run, home, 3)
        (home / "hold").unlink()
        run.ends()
    assert [job["JobState"] for job in ended(home)] == ["FAILED", "CANCELLED", "COMPLETED"]
    assert re.findall(r"walltime=(\d+)", (home / "qsub.calls").read_text()) == ["11", "11", "22"]
    assert same_numbers(home, "pbs-run")


def test_a_full_disk_is_named(tmp_path):
    methods = {"ridge": {"estimator": "sklearn.linear_model.Ridge"}}
    datasets = {"friedman": {"n_train": 40, "n_test": 30_000}}
    write_experiment(tmp_path, datasets=datasets, methods=methods)
    (tmp_path / "out").mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=400k", "none", tmp_path / "out"], check=True
    )
    printed = command("run", "experiment.yaml", "--out", "out", cwd=tmp_path, status=2)
    assert "is full. Finished work is kept" in printed
    assert "Traceback" not in printed
