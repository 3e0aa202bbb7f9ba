"""Which settings a search tries next. They depend on its seed and its finished trials alone."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice, product
from typing import Any

from pipeline.methods.spaces import grid_size
from pipeline.record.schema import STRETCH, Arm, Dimension, Params, Trial
from pipeline.seeds import generator, seed_from

GRID_BLOCK = 16
DIGITS = 4


def block_size(arm: Arm) -> int:
    return GRID_BLOCK if _enumerated(arm) else arm.tuning.block


def next_block(arm: Arm, trials: Sequence[Trial], seed: int) -> list[Params]:
    """A whole block, even past the budget, so that a continued search equals an unbroken one."""
    first, search, startup = len(trials), arm.search, arm.tuning.startup
    numbers = range(first, first + block_size(arm))
    if _enumerated(arm):
        grid = product(*(dimension.choices for dimension in search.values()))
        return [
            dict(zip(search, point, strict=True)) for point in islice(grid, first, numbers.stop)
        ]
    block = [_latin_hypercube(search, at, startup, seed) for at in numbers if at < startup]
    return block + _ask_optuna(search, trials, len(numbers) - len(block), seed)


def _enumerated(arm: Arm) -> bool:
    return grid_size(arm.search) <= arm.tuning.trials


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
    """Its state is rebuilt in memory, since a sampler resumed from storage does not repeat."""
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
            params={name: _position(search[name], value) for name, value in trial.params.items()},
            distributions=space,
            value=math.inf if trial.value is None else trial.value,
        )
        for trial in trials
    )
    asked = [study.ask(space).params for _ in range(count)]
    return [{name: _value(search[name], point[name]) for name in search} for point in asked]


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
