"""Our changes to Snakemake's Slurm executor. They use its private names, hence its version cap.

The plugin writes each `sbatch` call, and Snakemake counts the retries. We replace two things:

- Its look at the queue. That waits for ever at a site without accounting, and for a job that is
  hidden, forgotten, cancelled or preempted, and it does not read why a job waits.
- Its one answer to every setback, which is to spend a retry. A job that paused, lost its node or
  met a busy Slurm is submitted again as the same attempt, and what no retry can mend gets none.
"""

import asyncio
import os
import re
import shlex
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from snakemake_executor_plugin_slurm import Executor
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from pipeline.record.files import digest
from pipeline.stages import slurm, states
from pipeline.stages.jobs import Job
from pipeline.stages.states import WHOLE, Fault


class SiteExecutor(Executor):
    """Snakemake makes the instance, so a run sets the first four attributes on a subclass."""

    folder: Path
    jobs: dict[str, Job]  # by their markers
    gpu_partition: str | None
    reasons: dict[str, str]  # why each job waits, by its marker
    started: ClassVar[list["SiteExecutor"]] = []

    def __post_init__(self) -> None:
        super().__post_init__()
        self.array_jobs: set[str] = set()  # An array would give every job the first one's requests.
        self.lost_nodes: set[str] = set()
        # A folder has one run at a time, so any jobs under its name are left from a killed one.
        prefix = self.executor_settings.jobname_prefix or "nclbench"
        self.run_uuid = f"{prefix}_{digest(str(self.folder.resolve()))[:12]}"
        slurm.cancel(self.run_uuid, ())
        self.started.append(self)

    @classmethod
    def cancel_all(cls) -> None:
        """Submit no more, and cancel the jobs. It takes no lock, since a signal calls it."""
        for executor in cls.started:
            executor.wait = False
            slurm.cancel(executor.run_uuid, executor._submitted_job_clusters)

    def run_job(self, job: Any) -> None:
        self._note(job, None)
        job.attempt = job.attempt  # This makes Snakemake ask for its resources again.
        asked = job.resources
        if self.gpu_partition and asked.get("gpu"):
            asked.slurm_partition = self.gpu_partition
        elif self.gpu_partition:  # Default resources reach every job.
            asked.gpu_model = ""
            asked.gres = re.sub(r"^gpu\b.*", "", asked.get("gres", ""))
        if cluster := asked.get("cluster") or asked.get("clusters") or asked.get("slurm_cluster"):
            self._submitted_job_clusters.add(cluster)  # The plugin does so only if sbatch answers.
        try:
            partition = shlex.split(self.get_partition_arg(job))[-1]
            limit = slurm.partition_minutes(partition, frozenset(self._submitted_job_clusters))
            asked.runtime = min(asked.runtime, limit)
        except Exception as error:  # Unless Slurm is busy, sbatch will say what is wrong.
            if slurm.PASSING.search(str(error)):
                self.report_job_error(SubmittedJobInfo(job), msg=str(error))
                return
        if self.wait:
            super().run_job(job)

    def report_job_error(self, job_info: Any, msg: str | None = None, **others: Any) -> None:
        job = job_info.job
        if job_info.external_jobid is None:
            said, _, call = (msg or "").partition("sbatch call:")
            if reason := self._passing_reason(said, call):
                self._note(job, reason)
                self.report_job_submission(SubmittedJobInfo(job, aux={}))
                return
            self._blame(
                job, Fault(cause=f"Slurm refused it. {' '.join(said.split())}", mistake=True)
            )
        if (faults := self._faults(job)) and all(one.mistake and not one.machine for one in faults):
            job.attempt = job.restart_times + 1
        super().report_job_error(job_info, msg=msg, **others)

    def _passing_reason(self, said: str, call: str) -> str | None:
        """Return why a submission failed, if a later one may succeed."""
        if found := slurm.PASSING.search(said):
            return found[0]
        excluded = re.search(r"--exclude=(\S+)", call)
        if excluded and self.lost_nodes.intersection(excluded[1].split(",")):
            # They may be the only nodes that fit, so let Slurm wait for them to come back.
            self._failed_nodes: set[str] = self._failed_nodes - self.lost_nodes
            return "NodeDown"
        return None

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        try:
            queue = slurm.queue(self.run_uuid, self._submitted_job_clusters) if active_jobs else {}
        except slurm.SlurmError as error:
            for info in active_jobs:
                if info.external_jobid:
                    self._note(info.job, str(error))
                yield info
            return
        at_work = {entry.comment: entry.id for entry in queue.values() if entry.at_work}
        full: set[bool] = set()  # whether Slurm has just refused a job with a GPU, or one without
        for info in active_jobs:
            job = info.job
            if not info.external_jobid:  # An sbatch that timed out may have worked all the same.
                comment = f"rule_{job.name}_wildcards_{self._planned(job)[0].name}"
                info.external_jobid = at_work.get(comment)
            if info.external_jobid:
                if not self._settled(info, queue.get(info.external_jobid)):
                    yield info
            elif (gpu := bool(job.resources.get("gpu"))) in full or not info.aux.get("missed"):
                info.aux["missed"] = True  # It must be missing twice, as Slurm may be slow.
                yield info
            elif not self._finished(info):
                self.run_job(job)
                if self._planned(job)[0].marker in self.reasons:
                    full.add(gpu)

    async def sleep(self) -> None:
        """Wait between two looks at the queue, unless the run ends first."""
        for _ in range(self.executor_settings.init_seconds_before_status_checks):
            if self.wait:
                await asyncio.sleep(1)

    def _settled(self, info: Any, entry: slurm.Entry | None) -> bool:
        """Act on a job if it has ended, and say whether it has."""
        job, number = info.job, info.external_jobid
        if not (entry and entry.at_work) and self._finished(info):
            return True
        entry = entry or slurm.accounted(number, self._submitted_job_clusters)
        self._note(job, entry.waits_for if entry else None)
        if entry and entry.alive:
            info.aux.pop("ended_at", None)
            return False
        faults, state = self._faults(job), entry.state if entry else "unknown"
        if entry and entry.state in slurm.NODE_FAULTS and entry.nodes:
            self.lost_nodes.add(entry.nodes)
            self._failed_nodes = self._failed_nodes | {entry.nodes}
        if (entry and entry.displaced) or states.ORPHANED in faults:
            self._blame(job, None)
            self.run_job(job)
            return True
        if state == "COMPLETED" or not (entry or faults):
            # Its files may take a while to show on this host, and one that still beats is alive.
            waited = time.monotonic() - info.aux.setdefault("ended_at", time.monotonic())
            beats = any(states.read_state(self.folder, one).running for one in self._planned(job))
            if beats or waited < self.workflow.execution_settings.latency_wait:
                return False
        cause = f"Slurm's job {number} ended as {state} (its log is {self._log(info)})"
        if not faults or state not in ("FAILED", "unknown"):
            self._blame(job, Fault(cause=cause))
        self.report_job_error(info, msg=cause, aux_logs=[str(self._log(info))])
        return True

    def _finished(self, info: Any) -> bool:
        """Report a job that has left its marker, or continue it if it paused."""
        markers = {job: states.read_marker(self.folder, job) for job in self._planned(info.job)}
        if None in markers.values():
            return False
        self._note(info.job, None)
        if not self.executor_settings.keep_successful_logs:
            with suppress(OSError):
                self._log(info).unlink()
        if paused := [job for job, marker in markers.items() if marker == states.PAUSED]:
            for job in paused:
                (self.folder / job.marker).unlink(missing_ok=True)
            self.run_job(info.job)
        else:
            self.report_job_success(info)
        return True

    def _planned(self, job: Any) -> list[Job]:
        return [self.jobs[path] for path in map(os.fspath, job.output) if path in self.jobs]

    def _log(self, info: Any) -> Path:
        folder = self.slurm_logdir / f"rule_{info.job.name}" / self._planned(info.job)[0].name
        return info.aux.get("slurm_logfile", folder / f"{info.external_jobid}.log")

    def _note(self, job: Any, reason: str | None) -> None:
        for planned in self._planned(job):
            if reason:
                self.reasons[planned.marker] = reason
            else:
                self.reasons.pop(planned.marker, None)

    def _faults(self, job: Any) -> list[Fault]:
        found = (states.read_state(self.folder, one) for one in self._planned(job))
        return [fault for state in found for fault in state.faults.values()]

    def _blame(self, job: Any, fault: Fault | None) -> None:
        """Replace what a job has recorded of its end."""
        for planned in self._planned(job):
            state = states.read_state(self.folder, planned).afresh()
            state.faults = {WHOLE: fault} if fault else {}
            states.write_state(self.folder, planned, state)
