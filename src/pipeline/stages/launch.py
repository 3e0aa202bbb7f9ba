"""`nclbench run`: Snakemake, started in this process on the shipped workflow."""

import io
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext, redirect_stderr
from pathlib import Path

from pipeline.errors import at
from pipeline.methods.spaces import extremes
from pipeline.shipped import SHIPPED
from pipeline.stages.session import LAUNCHED, Session

PROFILES = SHIPPED / "workflow" / "profiles"
POLL_SECONDS = 1


def launch(
    session: Session,
    *,
    cores: int | None,
    profile: str | None,
    resources: dict[str, str],
    extra: Sequence[str],
) -> bool:
    """Whether Snakemake succeeded."""
    from snakemake import cli

    arguments = [*extra, "--snakefile", str(SHIPPED / "Snakefile")]
    arguments += ["--directory", str(session.folder)]
    arguments += ["--workflow-profile", str(PROFILES / "default")]
    if profile:
        folders = [path for path in (Path(profile), PROFILES / profile) if path.is_dir()]
        arguments += ["--profile", str(folders[0].absolute()) if folders else profile]
    plain = not (profile or extra)
    if plain:
        _require_devices(session)
        arguments += ["--quiet", "all"]
    if cores or not profile:
        arguments = ["--cores", str(cores or _usable_cores()), *arguments]
    if resources:
        arguments += [
            "--default-resources",
            *(f"{key}={value!r}" for key, value in resources.items()),
        ]
    LAUNCHED.set(session)
    # Even when quiet, the parser prints the path of our profile.
    with redirect_stderr(io.StringIO()) if plain else nullcontext():
        parser, parsed = cli.parse_args(arguments)
    with chdir(Path.cwd()), _progress(session) if plain else nullcontext():
        return bool(cli.args_to_api(parsed, parser))


@contextmanager
def _progress(session: Session) -> Iterator[None]:
    """A line for each job as it ends, in place of Snakemake's six."""
    waiting, total, ended = session.waiting(), len(session.jobs), threading.Event()
    todo = f"{len(waiting)} of {total} jobs to run" if waiting else "nothing to be done"
    print(f"{session.experiment.plan.name}: {todo}", file=sys.stderr)

    def watch() -> None:
        running = True
        while running:
            running = not ended.wait(POLL_SECONDS)
            for job in [job for job in waiting if (session.folder / job.marker).exists()]:
                waiting.remove(job)
                print(f"[{total - len(waiting)}/{total}] {job.title}", file=sys.stderr)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _require_devices(session: Session) -> None:
    """On a cluster the submitting host need have none, so there each job checks for itself."""
    for arm in (arm for arm in session.experiment.plan.arms if arm.cost.gpu):
        from pipeline.models.engines.torched.stepper import require_device

        with at(f"methods.{arm.method}"):
            for device in extremes((arm.fixed | arm.search)["device"]):
                require_device(device)
