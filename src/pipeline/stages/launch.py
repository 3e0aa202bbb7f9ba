"""`nclbench run`: Snakemake, started in this process on the shipped workflow."""

import os
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

from pipeline.errors import InputError
from pipeline.experiment.spaces import extremes
from pipeline.shipped import SHIPPED
from pipeline.stages.session import LAUNCHED, Session

PROFILES = SHIPPED / "workflow" / "profiles"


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
        found = [each for each in (Path(profile), PROFILES / profile) if each.is_dir()]
        arguments += ["--profile", str(found[0].absolute()) if found else profile]
    elif not extra:
        _require_devices(session)
        arguments += ["--quiet", "rules", "host"]
    if cores or not profile:
        arguments = ["--cores", str(cores or _usable_cores()), *arguments]
    if resources:
        arguments += [
            "--default-resources",
            *(f"{key}={each!r}" for key, each in resources.items()),
        ]
    LAUNCHED.set(session)
    with chdir(Path.cwd()):
        parser, parsed = cli.parse_args(arguments)
        return bool(cli.args_to_api(parsed, parser))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _require_devices(session: Session) -> None:
    """On a cluster the submitting host need have none, so there each job checks for itself."""
    plan = session.experiment.plan
    for unit in plan.units:
        if plan.methods[unit.method].kind != "estimator":
            for device in set(extremes((unit.fixed | unit.search).get("device", "cpu"))) - {"cpu"}:
                from pipeline.models.torched.engine import require_device

                try:
                    require_device(device)
                except InputError as error:
                    raise InputError(f"methods.{unit.method}: {error}") from None
