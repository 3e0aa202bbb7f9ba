"""What our small Slurm cannot show, with stand-ins for its commands that run no job."""

import os
import shlex

import pytest
from running import started, write_experiment

from pipeline.errors import MachineError
from pipeline.record.store import Record
from pipeline.stages import slurm, states
from pipeline.stages.jobs import work_jobs
from pipeline.stages.progress import status
from pipeline.stages.worker import fault_event

# A command logs its call. It fails with the text in NAME.error, and else prints that in NAME.out.
# Only the node n1 fits a job.
COMMAND = """#!/bin/sh
exec 9> "$0.lock"; flock 9
error=$(cat "$0.error" 2> /dev/null)
case $* in *--exclude=n1*) error="Requested node configuration is not available";; esac
[ -n "$error" ] && log=$0.refused || log=$0.calls
printf '%s\\n' "$*" >> "$log"
[ -n "$error" ] && echo "$error" >&2 && exit 1
case $0 in *sbatch) wc -l < "$log";; *) cat "$0.out";; esac
"""
PRINTS = {"sinfo": "2-00:00:00", "scontrol": "MaxArraySize = 1001", "sacctmgr": "lab"}
PROFILE = """
executor: slurm
jobs: 10
retries: 1
latency-wait: 1
slurm-init-seconds-before-status-checks: 1
slurm-array-jobs: all
default-resources:
  {slurm_account: "'lab'", qos: "'normal'", constraint: "'zen3'", gpu_model: "'a100'"}
"""
POLICY = (
    "sbatch: error: {}\nsbatch: error: Batch job submission failed: Job violates accounting/QOS "
    "policy (job submit limit, user's size and/or time limits)"
)
ONE_JOB = {"methods": ["linear"], "space": {}}


class Site:
    def __init__(self, folder):
        self.folder = folder
        for name in ("sbatch", "squeue", "scancel", "sacct", *PRINTS):
            (folder / name).write_text(COMMAND)
            (folder / name).chmod(0o755)
            self.say(f"{name}.out", PRINTS.get(name, ""))
        (folder / "site").mkdir()
        (folder / "site" / "config.yaml").write_text(PROFILE)

    def start(self, *words):
        words = ["--out", "out", "--profile", "site", "--partition", "cpus", *words]
        return started(*words, cwd=self.folder, PATH=f"{self.folder}:{os.environ['PATH']}")

    def say(self, name, text):
        (self.folder / "next").write_text(text)
        (self.folder / "next").replace(self.folder / name)

    def queue(self, *jobs):
        """List these (id, state, reason) in the queue."""
        lines = [f"{number}|{state}|n1|{reason}|N/A|(null)\n" for number, state, reason in jobs]
        self.say("squeue.out", "".join(lines))

    def calls(self, name, kind="calls"):
        path = self.folder / f"{name}.{kind}"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line.partition("--wrap")[0] for line in lines]

    def asked(self, option):
        """The value of one option in each submission."""
        return [shlex.split(call.split(f" {option} ")[1])[0] for call in self.calls("sbatch")]

    def look_again(self, run):
        """Wait until the run has acted on several looks at the queue as it is now."""
        before = len(self.calls("squeue") + self.calls("squeue", "refused"))
        run.until(lambda: len(self.calls("squeue") + self.calls("squeue", "refused")) > before + 3)

    def shows(self, run, text):
        """Wait for a reason in the progress line, and for the whole text in the status."""
        run.until(lambda: text.rpartition(" (")[0] in run.log.read_text())
        run.until(lambda: text in status(self.folder / "out"))


@pytest.mark.cluster
def test_a_busy_day_is_waited_out_and_its_reasons_are_shown(tmp_path):
    site, methods = Site(tmp_path), {"single": {}, "ncl": {"space": {"device": "cuda"}}}
    write_experiment(tmp_path, methods=methods)
    site.say("sinfo.error", "slurm_load_partitions: Unable to contact slurm controller (x)")
    site.say("sbatch.error", POLICY.format("QOSMaxSubmitJobPerUserLimit"))
    with site.start("--gpu-partition", "gpus") as run:
        site.shows(run, "Waiting: Unable to contact slurm controller (2 jobs)")
        site.say("sinfo.error", "")
        run.until(lambda: len(site.calls("sbatch", "refused")) > 4)  # more than the retries
        site.shows(run, "Waiting: QOSMaxSubmitJobPerUserLimit (2 jobs)")
        site.queue((1, "PENDING", "InvalidAccount"), (2, "PENDING", "InvalidAccount"))
        site.say("sbatch.error", "")
        run.until(lambda: site.calls("sbatch")[1:])
        site.look_again(run)
        for reason in ("PartitionNodeLimit", "ReqNodeNotAvail, UnavailableNodes:n[1-2]"):
            site.queue((1, "PENDING", reason), (2, "PENDING", reason))
            site.shows(run, f"Waiting: {reason} (2 jobs)")
        site.say("squeue.error", "slurm_load_jobs error: Socket timed out")
        site.shows(run, "Waiting: slurm_load_jobs error: Socket timed out (2 jobs)")
        site.look_again(run)
        assert len(site.calls("scancel")) == 1  # at the start, for what a killed run has left
    calls = site.calls("sbatch")
    gpus = {at: "--gpus=a100:1" in call for at, call in zip(site.asked("-p"), calls, strict=True)}
    assert (len(calls), gpus) == (2, {"cpus": False, "gpus": True})
    assert sum("--gpus" in call for call in calls) == 1
    assert all(words in call for call in calls for words in ("-A lab", "normal", "zen3"))
    assert site.asked("-t") == ["11", "11"]


@pytest.mark.cluster
def test_only_a_jobs_own_failure_uses_a_retry(tmp_path):
    site = Site(tmp_path)
    write_experiment(tmp_path, **ONE_JOB)
    site.queue((1, "PREEMPTED", "None"), (2, "PREEMPTED", "None"), (3, "RUNNING", "None"))
    with site.start() as run:
        run.until(lambda: site.calls("sbatch")[2:])
        (job,) = [job for job in work_jobs(Record(tmp_path / "out")) if job.rule == "tune"]
        # It has left the queue, and only its beat shows that it is alive.
        states.write_state(tmp_path / "out", job, states.JobState(alive_at=1e12))
        site.queue((4, "RUNNING", "None"))
        site.look_again(run)
        assert len(site.calls("sbatch")) == 3

        # The accounts say that its node failed, and no other node fits.
        site.say("sacct.out", "NODE_FAIL|n1")
        run.until(lambda: site.calls("sbatch")[3:])

        site.queue((4, "OUT_OF_MEMORY", "None"), (5, "RUNNING", "None"))
        run.until(lambda: site.calls("sbatch")[4:])
        site.say("sacct.out", "CANCELLED by 0|n2")
        site.queue()
        assert "Slurm's job 5 ended as CANCELLED" in run.ends(status=1)
    assert ["--exclude=n1" in call for call in site.calls("sbatch", "refused")] == [True]
    assert not any("--exclude" in call for call in site.calls("sbatch"))
    assert site.asked("--mem") == [str(job.mem_mb)] * 4 + [str(2 * job.mem_mb)]


@pytest.mark.cluster
def test_a_job_that_only_the_accounts_call_running_is_awaited_while_it_beats(tmp_path):
    site, out = Site(tmp_path), tmp_path / "out"
    write_experiment(tmp_path, **ONE_JOB)
    site.queue((1, "RUNNING", "None"))
    site.say("sacct.out", "RUNNING|n1")
    with site.start() as run:
        run.until(lambda: site.calls("sbatch"))
        (job,) = [job for job in work_jobs(Record(out)) if job.rule == "tune"]
        states.write_state(out, job, states.JobState(alive_at=1e12))
        site.queue()
        site.look_again(run)
        assert len(site.calls("sbatch")) == 1
        states.write_state(out, job, states.JobState())
        assert "ended as unknown" in run.ends(status=1)
    assert len(site.calls("sbatch")) == 2


@pytest.mark.cluster
def test_a_lack_of_memory_is_retried_and_a_sick_node_holds_nothing_up(tmp_path):
    site, out = Site(tmp_path), tmp_path / "out"
    write_experiment(tmp_path, **ONE_JOB)
    site.queue((1, "RUNNING", "None"))
    with site.start() as run:
        run.until(lambda: site.calls("sbatch"))
        (job,) = [job for job in work_jobs(Record(out)) if job.rule == "tune"]
        fault = states.Fault(**fault_event(MachineError("fitting raised MemoryError")))
        states.write_state(out, job, states.JobState(faults={0: fault}))
        site.queue((1, "FAILED", "None"), (2, "RUNNING", "None"))
        run.until(lambda: site.calls("sbatch")[1:])
        site.look_again(run)

        # It has finished, but its node cannot clean up. A killed run's job of its name waits.
        namesake = f"99|PENDING||Priority|N/A|rule_tune_wildcards_{job.name}"
        site.say("squeue.out", f"2|COMPLETING|n1|None|N/A|\n3|RUNNING|n2|None|N/A|\n{namesake}\n")
        job.mark_done(Record(out))
        run.until(lambda: site.calls("sbatch")[2:])
    assert site.asked("--mem")[:2] == [str(job.mem_mb), str(2 * job.mem_mb)]
    assert site.asked("--comment")[2].startswith("rule_resample")


@pytest.mark.parametrize(
    ("said", "passes"),
    [
        *[
            (POLICY.format(limit), True)
            for limit in (
                "AssocMaxSubmitJobLimit",
                "QOSGrpSubmitJobsLimit",
                "MaxSubmitJobsPerAccount",
            )
        ],
        ("Batch job submission failed: Socket timed out on send/recv operation", True),
        (POLICY.format("QOSMaxWallDurationPerJobLimit"), False),
        ("Invalid account or account/partition combination specified", False),
    ],
)
def test_a_refusal_that_passes_is_told_from_one_that_lasts(said, passes):
    assert bool(slurm.PASSING.search(said)) == passes


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0:42", 42), ("1:00:00", 3600), ("2-03:04:05\n", 183_845), ("infinite", float("inf"))],
)
def test_slurms_times_are_read(text, seconds):
    assert slurm.seconds_of(text) == seconds
