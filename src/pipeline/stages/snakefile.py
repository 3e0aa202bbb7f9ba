"""What the Snakefile needs to know."""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.errors import MISTAKE, InputError
from pipeline.record.store import Record
from pipeline.shipped import SHIPPED
from pipeline.stages.jobs import Job
from pipeline.stages.markers import all_jobs
from pipeline.stages.session import LAUNCHED, Session, open_session

# A cluster job reads the Snakefile again, and learns the folder from this variable.
_FOLDER = "NCLBENCH_RUNNING_IN"


class JobBoard:
    """The jobs of the experiment that Snakemake was given."""

    def __init__(self, workflow: Any) -> None:
        if workflow.is_main_process:
            self.session = _or_exit(lambda: _session(workflow.config_settings))
            self.folder, jobs = self.session.folder, self.session.jobs
            os.environ[_FOLDER] = str(self.folder)
        else:
            self.folder = Path(os.environ[_FOLDER])
            jobs = all_jobs(Record(self.folder))
        self.jobs = {(job.rule, job.name): job for job in jobs}
        self.report, self.track = jobs[-2:]

    def markers(self) -> list[str]:
        return [job.marker for job in self.jobs.values()]

    def lookup(self, rule: str, value: Callable[[Job], Any]) -> Callable[..., Any]:
        """A function of the wildcards."""
        return lambda wildcards: value(self.jobs[rule, wildcards.job])

    def needs(self, rule: str) -> Callable[..., Any]:
        return self.lookup(rule, lambda job: job.needs)

    def threads(self, rule: str) -> Callable[..., Any]:
        return self.lookup(rule, lambda job: job.threads)

    def resources(self, rule: str) -> dict[str, Callable[..., Any]]:
        """Memory and minutes double at each new attempt."""

        def growing(name: str) -> Callable[..., int]:
            first = self.lookup(rule, lambda job: getattr(job, name))
            return lambda wildcards, attempt: first(wildcards) * 2 ** (attempt - 1)

        resources = {"mem_mb": growing("mem_mb"), "runtime": growing("minutes")}
        if any(job.gpus for job in self.jobs.values()):
            resources["gpu"] = self.lookup(rule, lambda job: job.gpus)
        return resources

    def captions(self, wildcards: Any) -> dict[str, str]:
        """By the figure's stem, with every sign escaped for reStructuredText."""
        index = self.folder / "figures" / "index.json"
        figures = json.loads(index.read_bytes()) if index.exists() else []
        plain = {figure["stem"]: " ".join(figure["caption"].split()) for figure in figures}
        return {stem: re.sub(r"[^\w ]|_", r"\\\g<0>", text) for stem, text in plain.items()}

    def begin(self) -> None:
        _or_exit(self.session.begin)

    def explain_failures(self) -> None:
        for failure in self.session.failures():
            print(f"{MISTAKE}{failure.message}", file=sys.stderr)


def _session(settings: Any) -> Session:
    """The file is read again by our own loader, since Snakemake's takes 1e-6 for text."""
    given, files = dict(settings.config or {}), list(settings.configfiles)
    if session := LAUNCHED.get():
        if given or files:
            raise InputError("--config and --configfile are for plain snakemake")
        return session
    out = Path(str(given.pop("out"))) if "out" in given else None
    retrain = str(given.pop("retrain", "")).lower() in ("true", "1")
    if given:
        raise InputError(
            f"--config takes only out and retrain. Put {min(given)} in the experiment file"
        )
    if len(files) > 1:
        raise InputError("give one --configfile")
    return open_session(
        str(files[0] if files else SHIPPED / "config" / "quick.yaml"), out, retrain=retrain
    )


def _or_exit(action: Callable[[], Any]) -> Any:
    try:
        return action()
    except InputError as error:
        print(f"{MISTAKE}{error}", file=sys.stderr, flush=True)
        os._exit(2)  # Snakemake would wrap any exception in a traceback.
