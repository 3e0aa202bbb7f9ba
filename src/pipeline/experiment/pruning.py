"""`tuning.pruning`: a trial whose first fold goes badly is not fitted on the others."""

from collections.abc import Sequence

from pipeline.analysis.metrics import Metric
from pipeline.experiment.proposals import is_common
from pipeline.record.schema import Arm, Trial

PERCENTILE = 25  # of the finished trials' first scores, that a trial must reach
FEWEST_FINISHED = 2


def is_pruned(arm: Arm, metric: Metric, trials: Sequence[Trial], number: int, score: float) -> bool:
    """Optuna decides, from the finished `trials` alone, so a resumed search decides alike.

    A trial that the baseline runs too is judged against such trials, so that both judge alike.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.PercentilePruner(PERCENTILE, n_startup_trials=FEWEST_FINISHED)
    study = optuna.create_study(pruner=pruner, sampler=optuna.samplers.RandomSampler(0))
    study.add_trials(
        optuna.trial.create_trial(
            value=metric.as_error(trial.value),
            intermediate_values={0: metric.as_error(trial.first_score)},
        )
        for trial in trials
        if trial.value is not None and trial.first_score is not None
        if is_common(arm, trial.number) or not is_common(arm, number)
    )
    asked = study.ask()
    asked.report(metric.as_error(score), 0)
    return asked.should_prune()
