"""A stored search as an Optuna study, with its settings in their own units."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pipeline.analysis.metrics import METRICS
from pipeline.record.schema import Arm, Dimension, Plan, Trial
from pipeline.results.settings import has_twins

if TYPE_CHECKING:
    import optuna


@contextmanager
def quiet_optuna() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def as_study(
    plan: Plan, arm: Arm, split: int, trials: Sequence[Trial], storage: Any = None
) -> "optuna.Study":
    """A trial that diverged or could not be fitted has the state FAIL."""
    import optuna
    from optuna.trial import TrialState, create_trial

    metric = METRICS[arm.tuning.metric(plan.datasets[arm.dataset].task)]
    point = [f"{name}={value}" for name, value in sorted(arm.point.items())]
    name = " / ".join(filter(None, [arm.dataset, arm.method, arm.sweep, *point, f"split {split}"]))
    direction: Any = "maximize" if metric.higher_is_better else "minimize"
    with quiet_optuna():
        study = optuna.create_study(storage=storage, study_name=name, direction=direction)
    for key, value in {"validation score": metric.name, "fixed": arm.fixed}.items():
        study.set_user_attr(key, value)
    space = {name: _distribution(dimension) for name, dimension in arm.search.items()}
    ended = {True: TrialState.PRUNED, False: TrialState.FAIL}
    study.add_trials(
        create_trial(
            state=TrialState.COMPLETE if trial.value is not None else ended[trial.pruned],
            intermediate_values={} if trial.first_score is None else {0: trial.first_score},
            value=trial.value,
            params={name: _shown(arm.search[name], trial.params[name]) for name in space},
            distributions=space,
            user_attrs=trial.model_dump(
                mode="json", include={"folds", "chosen", "failure"}, exclude_defaults=True
            ),
        )
        for trial in trials
    )
    return study


def _distribution(dimension: Dimension) -> Any:
    from optuna import distributions

    low, high, log = dimension.low, dimension.high, dimension.scale == "log"
    if dimension.choices:
        return distributions.CategoricalDistribution(
            [_shown(dimension, choice) for choice in dimension.choices]
        )
    if dimension.integer:
        return distributions.IntDistribution(int(low), int(high), log=log)
    return distributions.FloatDistribution(low, high, log=log)


def _shown(dimension: Dimension, value: Any) -> Any:
    """Optuna takes no list as a choice, nor tells 1 from 1.0, so such choices become JSON."""
    as_text = isinstance(value, list | dict) or has_twins(dimension.choices)
    return json.dumps(value) if as_text else value
