"""When a range changes, the trials that lie within the new one begin the new search."""

from collections.abc import Iterator

from pipeline.record.schema import Arm, Plan, Trial, identical
from pipeline.record.store import Record
from pipeline.record.versions import outdated_parts


def carried_trials(before: Record, now: Record) -> Iterator[tuple[Arm, int, list[Trial]]]:
    """For each search that has not begun, by its arm and split, the earlier trials that it keeps.

    The search of `defaults: 1` keeps none, so that its results follow from the file alone.
    """
    earlier = {_place(arm): arm for arm in before.plan.arms}
    for arm, split in now.pieces():
        old = earlier.get(_place(arm))
        if not old or arm.tuning.search == 1 or now.trials_path(arm, split).exists():
            continue
        if not identical(_scoring(before.plan, old), _scoring(now.plan, arm)):
            continue
        valid = [
            trial
            for trial in before.read_trials(old, split)
            if all(arm.search[name].holds(value) for name, value in trial.params.items())
            if not outdated_parts(trial.versions)
        ]
        marked = (
            trial.model_copy(update={"number": number, "carried": True})
            for number, trial in enumerate(valid[: arm.n_trials])
        )
        if trials := list(marked):
            yield arm, split, trials


def _place(arm: Arm) -> tuple[str, ...]:
    return arm.dataset, arm.method, arm.sweep, repr(sorted(arm.point.items()))


def _scoring(plan: Plan, arm: Arm) -> list[object]:
    """All that decides a trial's score, beside its own settings."""
    dataset = plan.datasets[arm.dataset]
    splits = dataset.splits.model_dump(exclude={"initialisations"})
    if dataset.splits.time is None:
        del splits["count"]
    return [
        [plan.seed, dataset.key, splits],
        plan.methods[arm.method].model_dump(exclude={"label", "code", "baseline", "baseline_at"}),
        arm.model_dump(include={"code", "fixed", "settings", "held_from", "holds_out"}),
        arm.tuning.model_dump(exclude={"trials", "startup", "block"}),
        sorted(arm.search),
    ]
