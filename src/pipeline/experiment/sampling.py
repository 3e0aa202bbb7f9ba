"""Which settings a study tries next. They depend on its seed and its finished trials alone."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice, product
from typing import Any

from pipeline.experiment.spaces import grid_size
from pipeline.record.schema import Dimension, Trial, Unit
from pipeline.seeds import generator, seed_from

Params = dict[str, Any]

GRID_BLOCK = 16
STRETCH = 1.01
DIGITS = 4


def block_size(unit: Unit) -> int:
    return GRID_BLOCK if _enumerated(unit) else unit.tuning.block


def next_block(unit: Unit, trials: Sequence[Trial], seed: int) -> list[Params]:
    """A whole block, even past the budget, so that a continued study equals an unbroken one."""
    first, search, startup = len(trials), unit.search, unit.tuning.startup
    numbers = range(first, first + block_size(unit))
    if _enumerated(unit):
        grid = product(*(each.choices for each in search.values()))
        return [dict(zip(search, each, strict=True)) for each in islice(grid, first, numbers.stop)]
    block = [_latin_hypercube(search, each, startup, seed) for each in numbers if each < startup]
    return block + _ask_optuna(search, trials, len(numbers) - len(block), seed)


def _enumerated(unit: Unit) -> bool:
    return grid_size(unit.search) <= unit.tuning.trials


def _latin_hypercube(search: Mapping[str, Dimension], number: int, count: int, seed: int) -> Params:
    """A few trials that cover every range. Methods get equal values where they share a setting."""
    params = {}
    for name, dimension in search.items():
        rng = generator(seed, "startup", name)
        share = float((rng.permutation(count) + rng.random(count))[number] / count)
        if dimension.choices:
            params[name] = dimension.choices[int(share * len(dimension.choices))]
            continue
        low, high = _bounds(dimension)
        if dimension.integer:
            low, high = low - 0.5, high + 0.5
        log = dimension.scale == "log"
        position = low * (high / low) ** share if log else low + share * (high - low)
        params[name] = _value(dimension, position)
    return params


def _ask_optuna(
    search: Mapping[str, Dimension], trials: Sequence[Trial], count: int, seed: int
) -> list[Params]:
    """From a study rebuilt in memory, since one that is resumed from storage does not repeat."""
    if not count:
        return []
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {name: _distribution(dimension) for name, dimension in search.items()}
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=1, seed=seed_from(seed, "sampler", len(trials)) % 2**32
    )
    study = optuna.create_study(sampler=sampler)
    study.add_trials(
        optuna.trial.create_trial(
            params={name: _position(search[name], each) for name, each in trial.params.items()},
            distributions=space,
            value=math.inf if trial.value is None else trial.value,
        )
        for trial in trials
    )
    asked = [study.ask(space).params for _ in range(count)]
    return [{name: _value(search[name], each[name]) for name in search} for each in asked]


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
        return dimension.choices.index(value)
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
    return min(max(value, dimension.low), dimension.high)
