"""`nclbench check`: what an experiment file means, in words."""

import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pipeline.data.checks import copied_share, copies_note, describe
from pipeline.data.sources import SOURCES
from pipeline.display.text import counted
from pipeline.experiment.code import text_values
from pipeline.experiment.costs import count_fits
from pipeline.experiment.disk import disk_bytes
from pipeline.experiment.plan import Experiment
from pipeline.plugins.files import is_file
from pipeline.plugins.workspace import absolute_paths
from pipeline.record.schema import Arm, Dimension, MethodSpec, Plan
from pipeline.record.store import Record
from pipeline.stages.forecast import Pace, duration, seconds_left
from pipeline.stages.jobs import all_jobs, work_jobs
from pipeline.stages.states import other_states
from pipeline.stages.survey import Survey

START_SECONDS = 4  # to plan, and to start Snakemake and the first workers
COMPILE_SECONDS = 25


def overview(experiment: Experiment, folder: Path, cores: int = 1) -> Iterator[str]:
    """Yield the lines of `check`, for a run in this results folder on so many cores."""
    survey = Survey(experiment, folder)
    plan = experiment.plan
    yield f"Default space and search: {plan.defaults}"
    for name, dataset in plan.datasets.items():
        line = f"Dataset {name}: {dataset.task}, {dataset.n_rows} rows, "
        line += f"{counted(dataset.n_features, 'feature')}, "
        line += counted(dataset.splits.total, "split")
        if dataset.splits.sample:
            line += f" of at most {dataset.splits.sample} rows"
        if dataset.splits.given_by:
            line += f" from {dataset.splits.given_by}"
        yield f"{line}, decided by {dataset.metric}" if dataset.metric else line
        if name in experiment.tables:
            lines = describe(experiment.tables[name])
            width = min(30, max(len(column) for column, _ in lines))
            yield from (f"  {column:<{width}}  {reading}" for column, reading in lines)
        elif dataset.description:
            yield f"  {dataset.description}"
        yield from (f"  Note: {note}" for note in dataset.notes)
        if table := experiment.tables.get(name) or SOURCES[dataset.kind].at_hand(dataset):
            note = copies_note(copied_share(table, dataset.splits), dataset.splits)
            yield f"  Note: {note}" if note else "  0% of the test rows have a copy in training."
    for name in plan.methods:
        budgets: dict[str, list[str]] = {}
        for arm in plan.arms:
            if arm.method == name and not arm.sweep:
                budgets.setdefault(_budget(plan, arm), []).append(arm.dataset)
        yield from (f"Method {name} on {', '.join(on)}: {budget}" for budget, on in budgets.items())
        if _is_own_estimator(spec := plan.methods[name]):
            inputs = "the columns as they are" if spec.inputs == "raw" else "standardised inputs"
            target = "a standardised target" if spec.scale_target else "the target as it is"
            yield f"The estimator {name} gets {inputs}, and {target}."
        yield from _files(experiment, plan.methods[name])
    for name, count in Counter(arm.sweep for arm in plan.arms if arm.sweep).items():
        yield f"Sweep {name}: {count} points over its datasets and methods"
        arms = [arm for arm in plan.arms if arm.sweep == name]
        for method in dict.fromkeys(arm.method for arm in arms):
            yield _others([arm for arm in arms if arm.method == method])
    yield from (f"Note: {note}" for note in plan.notes)
    yield from (f"Note: {note}" for note in survey.notices([]))
    yield _totals(plan)
    yield from _time(survey, cores)
    yield _disk(plan, folder)


def _files(experiment: Experiment, spec: MethodSpec) -> Iterator[str]:
    """List the user's files and packages whose change retrains a method."""
    arms = (arm for arm in experiment.plan.arms if arm.method == spec.name)
    texts = [text for arm in arms for text in text_values(spec, arm)]
    texts += absolute_paths({name: experiment.copies[name] for name in spec.copied})
    absolute = {text for text in texts if text.startswith("/") and is_file(Path(text))}
    kinds: dict[str, Iterable[str]] = {
        "Copied files": spec.copied,
        "Files read in place": sorted({*spec.linked, *absolute}),
        "Packages": spec.packages,
    }
    yield from (
        f"{kind} for {spec.name}: {', '.join(kinds[kind])}" for kind in kinds if kinds[kind]
    )


def _budget(plan: Plan, arm: Arm) -> str:
    if sources := plan.sources(arm):
        lines = [f"a blend with no search of its own, {arm.resampling.repeats} resamples"]
        for one in sources:
            offer = f"{one.n_trials} trials" if one.n_trials else "its one setting"
            lines.append(f"  from {one.method}: {offer}")
        return "\n".join(lines)
    lines = [f"{arm.n_trials} trials, {arm.resampling.repeats} resamples"]
    lines += [f"  {name}: {_range(dimension)}" for name, dimension in arm.search.items()]
    fixed = ", ".join(f"{name} = {value}" for name, value in arm.fixed.items())
    return "\n".join([*lines, f"  fixed: {fixed}"] if fixed else lines)


def _others(arms: list[Arm]) -> str:
    """Say what one method's points in a sweep take from elsewhere than the grid."""
    values = defaultdict[str, list[Any]](list)
    for arm in arms:
        for name, value in arm.fixed.items():
            if name not in arm.point and value not in values[name]:
                values[name].append(value)
    parts = [f"{name} = {_any_of(found)}" for name, found in values.items()]
    parts += [f"{name} as each split's search chose" for arm in arms for name in arm.inherited]
    parts += [f"{name} tuned at each point" for arm in arms for name in arm.search]
    datasets = ", ".join(dict.fromkeys(arm.dataset for arm in arms))
    return f"  {arms[0].method} on {datasets}: {', '.join(dict.fromkeys(parts)) or 'its defaults'}"


def _any_of(values: list[Any]) -> str:
    if len(values) > 2 and all(isinstance(value, int | float) for value in values):
        return f"{min(values)} to {max(values)}"
    return " or ".join(map(str, values))


def _range(dimension: Dimension) -> str:
    if dimension.choices:
        return "one of " + ", ".join(map(str, dimension.choices))
    kind = "whole numbers" if dimension.integer else "numbers"
    return f"{kind} from {dimension.low:g} to {dimension.high:g}, {dimension.scale} scale"


def _time(survey: Survey, cores: int) -> Iterator[str]:
    """Say how long the work that the folder lacks will take, and what that figure rests on."""
    record, plan = survey.record, survey.record.plan
    if not (left := survey.left(all_jobs(record))):
        yield "Time: none, since the results folder is up to date."
        return
    pace = Pace(other_states(record.folder, []))
    seconds = START_SECONDS * pace.overall + seconds_left(left, pace, cores)
    arms = [arm for job in left for arm, _ in job.pieces]
    if any(one.cost.on_kernel for arm in arms for one in plan.sources(arm) or [arm]):
        from pipeline.models.engines.fused.compiling import cache_folder

        seconds += 0 if any(cache_folder().rglob("*.nbi")) else COMPILE_SECONDS
    fits = sum(job.fits - done for job, done in left.items())
    basis = "the pace of this folder's runs" if pace.methods else "the pace of a fast processor"
    yield (
        f"Time: about {duration(seconds)} on {cores} {'cores' if cores > 1 else 'core'} for the "
        f"{fits:,} fits that are left, at {basis}."
    )
    foreign = (arm for arm in arms if arm.cost.gpu or _is_own_estimator(plan.methods[arm.method]))
    if unknown := sorted({arm.method for arm in foreign} - pace.methods.keys()):
        yield f"  It may be far out, since only a run shows the speed of {', '.join(unknown)}."


def _is_own_estimator(spec: MethodSpec) -> bool:
    return bool(spec.estimator and not spec.base)


def _disk(plan: Plan, folder: Path) -> str:
    needed = disk_bytes(plan)
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    size = " to ".join(dict.fromkeys(map(_bytes, needed)))
    line = f"Disk: about {size} for the results folder."
    if (free := shutil.disk_usage(nearest).free) < needed.most:
        line += f" Warning: only {_bytes(free)} is free. Lower resampling.repeats or splits.count."
    return line


def _bytes(size: float) -> str:
    value, unit = (size / 1e9, "GB") if size >= 1e9 else (size / 1e6, "MB")
    return f"{float(f'{value:.2g}'):,g} {unit}"


def _totals(plan: Plan) -> str:
    record = Record(Path(os.devnull))  # The count is that of a new folder.
    record.plan = plan
    jobs = work_jobs(record)
    counts = Counter(job.rule for job in jobs) + Counter(["report", "track"])
    rules = ", ".join(f"{count} {rule}" for rule, count in counts.items())
    memory, minutes, threads = (
        max(getattr(job, name) for job in jobs if job.pieces)
        for name in ("mem_mb", "minutes", "threads")
    )
    text = (
        f"{counts.total()} jobs ({rules}), {count_fits(plan):,} fits.\n"
        f"The largest request: {memory / 1000:.1f} GB, {minutes} minutes, {threads} "
    )
    text += "threads" if threads > 1 else "thread"
    if any(job.gpus for job in jobs):
        text += ", 1 GPU"
    if longer := sum(job.seconds / job.threads > 60 * plan.jobs.max_minutes for job in jobs):
        text += f". {longer} of the jobs may need longer, and would be continued"
    return f"{text}."
