"""A sweep with `tuned: true`, whose other settings are as each split's search chose them."""

from pipeline.errors import InputError
from pipeline.experiment.tuning import best_trial
from pipeline.record.schema import Arm, Trial
from pipeline.record.store import Record


def with_held(record: Record, arm: Arm, split: int) -> tuple[Arm, list[Trial]]:
    """The arm with this split's held settings among its fixed ones, and the trials behind them."""
    if not arm.held:
        return arm, []
    headline = record.plan.headline(arm)
    trials = record.read_trials(headline, split)
    best = best_trial(headline, record.plan.datasets[arm.dataset].task, trials)
    if best is None or len(trials) < headline.n_trials:
        raise InputError(
            f"the sweep {arm.sweep} needs the whole search of {arm.method} on split {split} of "
            f"{arm.dataset}. Run the experiment again"
        )
    chosen = best.params | best.chosen
    fixed = arm.fixed | {name: chosen[name] for name in arm.held}
    return arm.model_copy(update={"fixed": fixed}), trials
