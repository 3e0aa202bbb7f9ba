"""Both ends of Snakemake: what the Snakefile asks of us, and how `nclbench run` starts it."""

import io
import json
import math
import os
import re
import shutil
import signal
import sys
import uuid
from collections.abc import Callable, Sequence
from contextlib import chdir, nullcontext, redirect_stderr
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.errors import MISTAKE, InputError
from pipeline.record.files import write_whole
from pipeline.record.store import Record
from pipeline.shipped import SHIPPED
from pipeline.stages import slurm, states
from pipeline.stages.jobs import Job, all_jobs, find_job
from pipeline.stages.progress import Watcher, job_failures
from pipeline.stages.supervisor import Allocation, Supervisor

if TYPE_CHECKING:  # A cluster job reads this file twice, and should not import pandas for it.
    from pipeline.stages.session import Session

# A cluster job reads the Snakefile again, and learns from these variables the folder, the name of
# its run, and the executor that submitted it.
_FOLDER, _RUN, _EXECUTOR = "NCLBENCH_RUNNING_IN", "NCLBENCH_RUN", "NCLBENCH_EXECUTOR"
PROFILES = SHIPPED / "workflow" / "profiles"
_DEFAULT_RATE = 100, 1  # Snakemake's limit: so many jobs in so many seconds
STOPPED = "Stopped. Finished work is kept, and the same command runs the rest."


@dataclass
class Launch:
    """What `nclbench run` hands to the Snakefile, which it runs in the same process."""

    session: "Session"
    quiet: bool = False  # whether Snakemake prints nothing, which leaves room for a live bar
    gpu_partition: str | None = None
    watcher: Watcher | None = None
    stop: Callable[[int, Any], None] | None = None  # the handler of signals


LAUNCHED: ContextVar[Launch | None] = ContextVar("launched", default=None)


class JobBoard:
    """The jobs of the experiment that Snakemake was given."""

    def __init__(self, workflow: Any) -> None:
        self.workflow, self.is_main = workflow, workflow.is_main_process
        if self.is_main:
            self.launch = _or_exit(lambda: _launch(workflow.config_settings))
            record, jobs = self.launch.session.record, self.launch.session.jobs
        else:  # It is asked for one job, which `job` finds.
            folder = Path(os.environ[_FOLDER])
            if (run := states.read_run(folder)) and run.name != os.environ[_RUN]:
                sys.exit(states.ORPHANED.cause)  # Snakemake would delete a later run's marker.
            record = Record(folder).excerpt()
            jobs = all_jobs(record)
        self.folder, self.plan = record.folder, record.plan
        self.jobs = {(job.rule, job.name): job for job in jobs}
        self.report, self.track = jobs[-2:]
        self.supervisor, self.name = Supervisor(self.folder, self.plan), uuid.uuid4().hex
        self.reasons: dict[str, str] = {}  # why each job waits on a cluster, by its marker
        if self.is_main:
            self._adapt_slurm()

    def _adapt_slurm(self) -> None:
        from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

        from pipeline.stages.slurm_executor import SiteExecutor

        jobs = {job.marker: job for job in self.jobs.values()}
        site = {"folder": self.folder, "jobs": jobs, "reasons": self.reasons}
        site["gpu_partition"] = self.launch.gpu_partition
        executor = type("Executor", (SiteExecutor,), site)
        ExecutorPluginRegistry().get_plugin("slurm").executor = executor

    def markers(self) -> list[str]:
        return [job.marker for job in self.jobs.values()]

    def job(self, rule: str, name: str) -> Job:
        if (rule, name) not in self.jobs:
            self.jobs[rule, name] = find_job(self.folder, rule, name)[1]
        return self.jobs[rule, name]

    def lookup(self, rule: str, value: Callable[[Job], Any]) -> Callable[..., Any]:
        """Make a function of the wildcards, from one of the job."""
        return lambda wildcards: value(self.job(rule, wildcards.job))

    def needs(self, rule: str) -> Callable[..., Any]:
        """Give a job's inputs. Their age says nothing, as the session removes stale markers."""
        from snakemake.io import ancient

        return self.lookup(rule, lambda job: ancient(list(job.needs)))

    def threads(self, rule: str) -> Callable[..., Any]:
        return self.lookup(rule, lambda job: job.threads)

    def resources(self, rule: str) -> dict[str, Callable[..., Any]]:
        """Give a job's requests. They double at each retry, and a paused job gets the most time."""

        def memory(wildcards: Any, attempt: int) -> int:
            return self.job(rule, wildcards.job).mem_mb * 2 ** (attempt - 1)

        def minutes(wildcards: Any, attempt: int) -> int:
            job, most = self.job(rule, wildcards.job), math.ceil(self.plan.jobs.max_minutes)
            paused = states.read_state(self.folder, job).paused
            return most if paused else min(job.minutes * 2 ** (attempt - 1), most)

        resources: dict[str, Callable[..., Any]] = {"mem_mb": memory, "runtime": minutes}
        if not self.is_main or any(job.gpus for job in self.jobs.values()):
            resources["gpu"] = self.lookup(rule, lambda job: job.gpus)
        return resources

    def captions(self, wildcards: Any) -> dict[str, str]:
        """Give the captions by the figures' stems, escaped for reStructuredText."""
        index = self.folder / "figures" / "index.json"
        figures = json.loads(index.read_bytes()) if index.exists() else []
        plain = {figure["stem"]: " ".join(figure["caption"].split()) for figure in figures}
        return {stem: re.sub(r"[^\w ]|_", r"\\\g<0>", text) for stem, text in plain.items()}

    def begin(self) -> None:
        _or_exit(self._begin)

    def _begin(self) -> None:
        from pipeline.stages import machine

        executor = self.workflow.executor_plugin.name
        os.environ.update({_FOLDER: str(self.folder), _RUN: self.name, _EXECUTOR: executor})
        self.workflow.register_envvars(_FOLDER, _RUN, _EXECUTOR)  # PBS passes on no others.
        if self.workflow.local_exec:
            gpus = machine.shared_gpus(self.plan)
            self.supervisor = Supervisor(self.folder, self.plan, gpus)
            largest = max(job.mem_mb for job in self.jobs.values() if job.pieces)
            # A job that may not fit is still tried, alone.
            limits = {"mem_mb": max(machine.usable_mb(), largest), "gpu": len(gpus) or 1}
            for name in limits.keys() - self.workflow.resource_settings.resources.keys():
                self.workflow.register_resource(name, limits[name])
        elif executor == "slurm":
            for device, method in machine.devices(self.plan).items():
                if device not in ("cuda", "cuda:0"):
                    raise InputError(f"methods.{method}: on Slurm a job has one GPU. Write `cuda`")
        if self.launch.stop:  # Snakemake has put in its own, which waits for the jobs to finish.
            signal.signal(signal.SIGTERM, self.launch.stop)
        _lighten(self.workflow.scheduler, self.workflow.nodes or self.workflow.cores)
        self.launch.session.begin()
        live = self.launch.quiet and sys.stderr.isatty()
        jobs = list(self.jobs.values())
        self.launch.watcher = Watcher(self.folder, jobs, self.name, self.reasons, live=live)
        self.launch.watcher.start()

    def work(self, rule: str, name: str, threads: int = 1) -> None:
        """Have a worker process do one job. Snakemake calls this in a thread."""
        from snakemake.exceptions import WorkflowError

        job = self.job(rule, name)
        state = self.supervisor.run(job, threads, None if self.is_main else self._allocation())
        if self.is_main:
            self.launch.session.ended[job] = state
        if state.paused:
            write_whole(self.folder / job.marker, states.PAUSED)
        elif state.faults:
            raise WorkflowError("\n".join(message for message, _ in job_failures(job, state)))

    def _allocation(self) -> Allocation:
        """Describe this cluster job. Only our Slurm executor continues one that pauses."""
        if os.environ[_EXECUTOR] != "slurm":
            return Allocation(os.environ[_RUN])
        left = slurm.seconds_left(os.environ["SLURM_JOB_ID"])
        return Allocation.lasting(os.environ[_RUN], min(left, 60 * self.plan.jobs.max_minutes))

    def show_report(self) -> None:
        """Copy the figures for Snakemake's own report, since it deletes a job's outputs."""
        shown = self.folder / ".work" / "shown"
        shutil.copytree(self.folder / "figures", shown / "figures", dirs_exist_ok=True)
        shutil.copyfile(self.folder / "report.html", shown / "report.html")

    def end(self) -> None:
        self.supervisor.close()
        if self.launch.watcher:
            self.launch.watcher.stop()
        for message in self.launch.session.failures():
            print(f"{MISTAKE}{message}", file=sys.stderr)


def _lighten(scheduler: Any, slots: int) -> None:
    """Keep the cost of scheduling one job from growing with the number of jobs.

    Snakemake would weigh all ready jobs in each round. Under a limit on their rate, each job that
    ends would also add a round every second, for the rest of the run. A user's own limit stays.
    """
    scheduler.subsample = scheduler.subsample or max(32, 2 * slots)
    limiter = scheduler.job_rate_limiter
    if limiter and (limiter.max_jobs, limiter.timespan) == _DEFAULT_RATE:
        scheduler.job_rate_limiter = None


def _launch(settings: Any) -> Launch:
    """Open the session. Our loader reads the file again, since Snakemake's takes 1e-6 for text."""
    from pipeline.stages.session import open_session

    given, files = dict(settings.config or {}), list(settings.configfiles)
    if launch := LAUNCHED.get():
        if given or files:
            raise InputError("--config and --configfile are for plain snakemake")
        return launch
    out = Path(str(given.pop("out"))) if "out" in given else None
    retrain = str(given.pop("retrain", "")).lower() in ("true", "1")
    if given:
        raise InputError(
            f"--config takes only out and retrain. Put {min(given)} in the experiment file"
        )
    if len(files) > 1:
        raise InputError("give one --configfile")
    experiment = files[0] if files else SHIPPED / "config" / "quick.yaml"
    return Launch(open_session(str(experiment), out, retrain=retrain))


def _or_exit(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except InputError as error:
        print(f"{MISTAKE}{error}", file=sys.stderr, flush=True)
        os._exit(2)  # Snakemake would wrap any exception in a traceback.


def launch(
    session: "Session",
    *,
    cores: int | None,
    profile: str | None,
    resources: dict[str, str],
    gpu_partition: str | None,
    extra: Sequence[str],
) -> bool:
    """Run Snakemake in this process on the shipped workflow, and say whether it succeeded."""
    from snakemake import cli

    from pipeline.stages.machine import usable_cores

    arguments = [*extra, "--snakefile", str(SHIPPED / "Snakefile")]
    arguments += ["--directory", str(session.folder)]
    arguments += ["--workflow-profile", str(PROFILES / "default")]
    if profile:
        folders = [path for path in (Path(profile), PROFILES / profile) if path.is_dir()]
        arguments += ["--profile", str(folders[0].absolute()) if folders else profile]
    elif ignored := os.environ.pop("SNAKEMAKE_PROFILE", None):
        print(f"SNAKEMAKE_PROFILE is ignored. To use it, add --profile {ignored}", file=sys.stderr)
    if quiet := not extra:
        arguments += ["--quiet", "all"]
        waiting, total = len(session.waiting()), len(session.jobs)
        todo = f"{waiting} of {total} jobs to run" if waiting else "nothing to be done"
        print(f"{session.experiment.plan.name}: {todo}", file=sys.stderr)
        if not waiting:
            return True
    if cores or not profile:
        arguments = ["--cores", str(cores or usable_cores()), *arguments]
    LAUNCHED.set(launched := Launch(session, quiet, gpu_partition))
    # Even when quiet, the parser prints the path of our profile.
    with redirect_stderr(io.StringIO()) if quiet else nullcontext():
        parser, parsed = cli.parse_args(arguments)
    _add_defaults(parsed, resources)
    _stop_on_signals(launched)
    with chdir(Path.cwd()):
        return bool(cli.args_to_api(parsed, parser))


def _add_defaults(parsed: Any, resources: dict[str, str]) -> None:
    """Add to the default resources, which a second --default-resources would replace."""
    from snakemake.resources import Resources

    if resources:
        parsed.default_resources = parsed.default_resources or Resources.default("full")
        given = [f"{name}={value!r}" for name, value in resources.items()]
        parsed.default_resources.update(Resources.parse(given, allow_expressions=True))


def _stop_on_signals(launched: Launch) -> None:
    """Cancel Slurm's jobs and exit on a signal. Other jobs see that the run has ended, and stop."""

    def stop(number: int, frame: object) -> None:
        from pipeline.stages.slurm_executor import SiteExecutor

        SiteExecutor.cancel_all()
        if launched.watcher:
            launched.watcher.stop()
        os.write(2, f"{STOPPED}\n".encode())
        os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    launched.stop = stop
