"""What the studies say: best values at the edge of a range, and which settings mattered."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pipeline.record.schema import Dimension, Trial, Unit
from pipeline.report.results import KEYS, Results, is_number

EDGE = 0.05  # of a range, on the scale that it was searched on
FEWEST_TRIALS = 10  # for an importance


def edges(results: Results) -> pd.DataFrame:
    """The searched settings whose chosen value is at one end of its range on half of the splits."""
    rows = []
    for index, unit in results.units.items():
        read = (results.reductions.get((index, split)) for split in range(unit.n_splits))
        chosen = [each.facts.params for each in read if each]
        for name, dimension in sorted(unit.search.items()):
            values = [params[name] for params in chosen if name in params]
            for edge, bound in _bounds(dimension).items():
                count = sum(_is_near(value, bound, dimension) for value in values)
                if count and 2 * count >= len(values):
                    keys = (index, unit.sweep, unit.dataset, unit.method)
                    rows.append((*keys, name, edge, float(bound), count, len(values)))
    return pd.DataFrame(rows, columns=[*KEYS, "setting", "edge", "bound", "n_at_edge", "n_splits"])


def importance(unit: Unit, studies: Sequence[Sequence[Trial]]) -> dict[str, float]:
    """Each setting's share by Optuna's PED-ANOVA, as a mean over the studies that are long enough.

    Empty where there is no such study, or only one setting.
    """
    sound = [[trial for trial in trials if trial.value is not None] for trials in studies]
    sound = [trials for trials in sound if len(trials) >= FEWEST_TRIALS]
    if len(unit.search) < 2 or not sound:
        return {}
    shares = [_shares(unit, trials) for trials in sound]
    return {name: float(np.mean([each[name] for each in shares])) for name in sorted(unit.search)}


def _shares(unit: Unit, trials: Sequence[Trial]) -> dict[str, float]:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    distributions: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(range(len(each.choices)))
        if each.choices
        else FloatDistribution(0, 1)
        for name, each in unit.search.items()
    }
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    optuna.logging.set_verbosity(verbosity)
    for trial in trials:
        params = {
            name: each.choices.index(trial.params[name])
            if each.choices
            else _position(trial.params[name], each)
            for name, each in unit.search.items()
        }
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=distributions, value=trial.value)
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # The default compares the best tenth with the rest, which in a short study is one trial.
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _bounds(dimension: Dimension) -> dict[str, float]:
    if not dimension.choices:
        return {"low": dimension.low, "high": dimension.high}
    # Of two choices, either is an end.
    if len(dimension.choices) > 2 and all(map(is_number, dimension.choices)):
        return {"low": min(dimension.choices), "high": max(dimension.choices)}
    return {}


def _is_near(value: Any, bound: float, dimension: Dimension) -> bool:
    if dimension.choices:
        return value == bound
    return abs(_position(value, dimension) - _position(bound, dimension)) <= EDGE


def _position(value: float, dimension: Dimension) -> float:
    """From 0 at the low end of a range to 1 at the high end."""
    low, high, at = (
        math.log(each)
        if dimension.scale == "log"
        else math.log(1.01 - each)
        if dimension.scale == "stretched"
        else each
        for each in (dimension.low, dimension.high, value)
    )
    return min(1.0, max(0.0, (at - low) / (high - low)))
