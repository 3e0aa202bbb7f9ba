"""Values of a search's settings: at a share of their ranges, or from Optuna's TPE sampler."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from pipeline.record.schema import STRETCH, Dimension, Params
from pipeline.seeds import generator

DIGITS = 4


def hypercube_share(name: str, number: int, count: int, seed: int) -> float:
    """Over `count` trials, one share in each of as many equal parts. Only the name decides them."""
    rng = generator(seed, "startup", name)
    return float((rng.permutation(count) + rng.random(count))[number] / count)


def at_share(dimension: Dimension, share: float) -> Any:
    """The value this far along the dimension, on its own scale."""
    if dimension.choices:
        return dimension.choices[int(share * len(dimension.choices))]
    low, high = _bounds(dimension)
    if dimension.integer:
        low, high = low - 0.5, high + 0.5
    log = dimension.scale == "log"
    return _value(dimension, low * (high / low) ** share if log else low + share * (high - low))


def ask_tpe(
    search: Mapping[str, Dimension],
    tried: Sequence[Params],
    errors: Sequence[float],
    count: int,
    seed: int,
) -> list[Params]:
    """Its state is rebuilt in memory, since a sampler resumed from storage does not repeat."""
    if not count:
        return []
    space = {name: _distribution(dimension) for name, dimension in search.items()}
    study = _study(search, tried, errors, seed)
    asked = [study.ask(space).params for _ in range(count)]
    return [{name: _value(search[name], point[name]) for name in search} for point in asked]


def tpe_by_setting(
    search: Mapping[str, Dimension], tried: Sequence[Params], errors: Sequence[float]
) -> Callable[[str, int], Any]:
    """A function that draws one setting, by its name and a seed, with no regard to the others."""

    @cache
    def begun() -> tuple[Any, Any]:
        study = _study(search, tried, errors, 0)
        study.ask()
        return study, study.get_trials(deepcopy=False)[-1]

    def draw(name: str, seed: int) -> Any:
        position = _sampler(seed).sample_independent(*begun(), name, _distribution(search[name]))
        return _value(search[name], position)

    return draw


def _sampler(seed: int) -> Any:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.samplers.TPESampler(n_startup_trials=1, seed=seed % 2**32)


def _study(
    search: Mapping[str, Dimension], tried: Sequence[Params], errors: Sequence[float], seed: int
) -> Any:
    import optuna

    space = {name: _distribution(dimension) for name, dimension in search.items()}
    study = optuna.create_study(sampler=_sampler(seed))
    study.add_trials(
        optuna.trial.create_trial(
            params={name: _position(search[name], params[name]) for name in search},
            distributions=space,
            value=error,
        )
        for params, error in zip(tried, errors, strict=True)
    )
    return study


def _distribution(dimension: Dimension) -> Any:
    from optuna import distributions

    if dimension.choices:
        return distributions.CategoricalDistribution(range(len(dimension.choices)))
    (low, high), log = _bounds(dimension), dimension.scale == "log"
    if dimension.integer:
        return distributions.IntDistribution(int(low), int(high), log=log)
    return distributions.FloatDistribution(low, high, log=log)


def _bounds(dimension: Dimension) -> tuple[float, float]:
    return _position(dimension, dimension.low), _position(dimension, dimension.high)


def _position(dimension: Dimension, value: Any) -> Any:
    """A value as the sampler sees it."""
    if dimension.choices:
        return dimension.index(value)
    return -math.log(STRETCH - value) if dimension.scale == "stretched" else value


def _value(dimension: Dimension, position: Any) -> Any:
    """Rounded, so that a table shows exactly the setting that ran."""
    if dimension.choices:
        return dimension.choices[position]
    if dimension.integer:
        return int(min(max(round(position), dimension.low), dimension.high))
    value = STRETCH - math.exp(-position) if dimension.scale == "stretched" else position
    size = value if dimension.scale == "log" else dimension.high - dimension.low
    size = min(size, dimension.high - dimension.low)
    value = round(value, DIGITS - math.ceil(math.log10(size)))
    return float(min(max(value, dimension.low), dimension.high))
