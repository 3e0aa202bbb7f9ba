"""`nclbench run`: Snakemake, started in this process on the shipped workflow."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import chdir, nullcontext, redirect_stderr
from pathlib import Path
from typing import Any

from pipeline.shipped import SHIPPED
from pipeline.stages.machine import usable_cores
from pipeline.stages.session import Session
from pipeline.stages.snakefile import LAUNCHED, Launch

PROFILES = SHIPPED / "workflow" / "profiles"
STOPPED = "Stopped. Finished work is kept, and the same command runs the rest."


def launch(
    session: Session,
    *,
    cores: int | None,
    profile: str | None,
    resources: dict[str, str],
    gpu_partition: str | None,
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
    """Beside the profile's and the user's. A second --default-resources would replace those."""
    from snakemake.resources import Resources

    if resources:
        parsed.default_resources = parsed.default_resources or Resources.default("full")
        given = [f"{name}={value!r}" for name, value in resources.items()]
        parsed.default_resources.update(Resources.parse(given, allow_expressions=True))


def _stop_on_signals(launched: Launch) -> None:
    """Local workers end with this process, whose pipes they watch. Slurm's jobs are cancelled."""

    def stop(number: int, frame: object) -> None:
        from pipeline.stages.slurm import cancel_all

        cancel_all()
        if launched.watcher:
            launched.watcher.stop()
        os.write(2, f"{STOPPED}\n".encode())
        os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    launched.stop = stop
