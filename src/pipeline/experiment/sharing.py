"""A method and the baseline that it contains run many of the same trials. One of them trains each.

A trial's numbers follow from its settings and rows, so it makes no difference which one does.
"""

from collections.abc import Callable

from pipeline.experiment.proposals import block_size
from pipeline.record.schema import Arm, Params, Plan, Trial, identical
from pipeline.record.store import Record
from pipeline.record.versions import outdated_parts

Lookup = Callable[[Params], Trial | None]  # by all of a trial's settings


def shared_trials(record: Record, arm: Arm, split: int) -> Lookup:
    """It reads the others' files anew each time, since their jobs may be running."""
    partners = [other for other in record.plan.arms if _are_partners(record.plan, arm, other)]

    def lookup(settings: Params) -> Trial | None:
        for other in partners:
            for trial in record.read_trials(other, split):
                theirs = other.settings | other.fixed | trial.params | trial.chosen
                sound = trial.value is not None and not outdated_parts(trial.versions)
                if sound and _same(arm.settings | settings, theirs):
                    return trial
        return None

    return lookup


def _same(ours: Params, theirs: Params) -> bool:
    """One arm may fix λ at 0 where the other draws 0.0. A user's argument keeps its type."""
    return ours == theirs and identical(ours | {"lam": 0}, theirs | {"lam": 0})


def _are_partners(plan: Plan, arm: Arm, other: Arm) -> bool:
    first, second = plan.methods[arm.method], plan.methods[other.method]
    related = first.baseline == second.base or second.baseline == first.base
    plain = not any(spec.loss or spec.estimator or spec.chooses for spec in (first, second))
    protocol = ("dataset", "sweep", "point", "tuning", "code", "calibrates", "holds_out", "held")
    # In torch a block's trials round with each other.
    exact = all(one.cost.threaded or block_size(one) == 1 for one in (arm, other))
    return (
        related
        and plain
        and first.network == second.network
        and all(getattr(arm, name) == getattr(other, name) for name in protocol)
        and not arm.held
        and exact
    )
