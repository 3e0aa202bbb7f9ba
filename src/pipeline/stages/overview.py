"""`nclbench check`: what an experiment file means, in words."""

from collections import Counter
from collections.abc import Iterator

from pipeline.data.description import describe
from pipeline.experiment.costs import cost_of, count_fits
from pipeline.experiment.planning import Experiment
from pipeline.record.schema import Dimension, Plan, Unit
from pipeline.stages.jobs import work_jobs


def overview(experiment: Experiment) -> Iterator[str]:
    plan = experiment.plan
    for name, dataset in plan.datasets.items():
        yield (
            f"Dataset {name}: {dataset.task}, {dataset.n_rows} rows, "
            f"{dataset.n_features} features, {dataset.splits.total} splits"
        )
        if name in experiment.tables:
            lines = describe(experiment.tables[name])
            width = min(30, max(len(column) for column, _ in lines))
            yield from (f"  {column:<{width}}  {reading}" for column, reading in lines)
        elif dataset.description:
            yield f"  {dataset.description}"
        yield from (f"  Note: {note}" for note in dataset.notes)
    for name in plan.methods:
        budgets: dict[str, list[str]] = {}
        for unit in plan.units:
            if unit.method == name and not unit.sweep:
                budgets.setdefault(_budget(unit), []).append(unit.dataset)
        yield from (f"Method {name} on {', '.join(on)}: {each}" for each, on in budgets.items())
    for name, count in Counter(unit.sweep for unit in plan.units if unit.sweep).items():
        yield f"Sweep {name}: {count} points over its datasets and methods"
    yield from (f"Note: {note}" for note in plan.notes)
    yield _totals(plan)


def _budget(unit: Unit) -> str:
    lines = [f"{unit.n_trials} trials, {unit.resampling.repeats} resamples"]
    lines += [f"  {name}: {_range(each)}" for name, each in unit.search.items()]
    fixed = ", ".join(f"{name} = {value}" for name, value in unit.fixed.items())
    return "\n".join([*lines, f"  fixed: {fixed}"] if fixed else lines)


def _range(dimension: Dimension) -> str:
    if dimension.choices:
        return "one of " + ", ".join(map(str, dimension.choices))
    kind = "whole numbers" if dimension.integer else "numbers"
    return f"{kind} from {dimension.low:g} to {dimension.high:g}, {dimension.scale} scale"


def _totals(plan: Plan) -> str:
    counts = Counter(job.rule for job in work_jobs(plan)) + Counter(["report", "track"])
    rules = ", ".join(f"{count} {rule}" for rule, count in counts.items())
    memory = max(cost_of(plan, unit).gigabytes for unit in plan.units)
    return (
        f"{counts.total()} jobs ({rules}), {count_fits(plan):,} fits, "
        f"and up to about {memory:.1f} GB a job."
    )
