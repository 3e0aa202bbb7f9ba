"""Which settings a search tries next. They depend on its seed and its finished trials alone."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, product

from pipeline.experiment.samplers import ask_tpe, at_share, hypercube_share, tpe_by_setting
from pipeline.record.schema import Arm, Params, Trial, grid_size, identical
from pipeline.seeds import generator, seed_from

GRID_BLOCK = 16
GOLDEN_STEP = (5**0.5 - 1) / 2  # Any number of such steps spreads evenly round a circle.
ATTEMPTS = 8  # at a trial that has not been run yet


def block_size(arm: Arm) -> int:
    return GRID_BLOCK if _enumerated(arm) else arm.tuning.block


def next_block(
    arm: Arm, trials: Sequence[Trial], errors: Sequence[float], seed: int
) -> list[Params]:
    """A whole block, even past the budget, so that a continued search equals an unbroken one."""
    numbers = range(len(trials), len(trials) + block_size(arm))
    if _enumerated(arm):
        grid = product(*(dimension.choices for dimension in arm.search.values()))
        points = (dict(zip(arm.search, point, strict=True)) for point in grid)
        carried = [trial.params for trial in trials if trial.carried]
        left = (point for point in points if not any(identical(point, old) for old in carried))
        return list(islice(left, numbers.start - len(carried), numbers.stop - len(carried)))
    propose = _joint_block if arm.tuning.search == 1 else _paired_block
    return propose(arm, [trial.params for trial in trials], errors, numbers, seed)


def _enumerated(arm: Arm) -> bool:
    return grid_size(arm.search) <= arm.tuning.trials


def _joint_block(
    arm: Arm, tried: list[Params], errors: Sequence[float], numbers: range, seed: int
) -> list[Params]:
    """The search of `defaults: 1`: a Latin hypercube, and then TPE over all settings at once."""
    startup = arm.tuning.startup
    block = [
        {
            name: at_share(dimension, hypercube_share(name, number, startup, seed))
            for name, dimension in arm.search.items()
        }
        for number in numbers
        if number < startup
    ]
    seed = seed_from(seed, "sampler", len(tried))
    return block + ask_tpe(arm.search, tried, errors, len(numbers) - len(block), seed)


def is_common(arm: Arm, number: int) -> bool:
    """Whether this is a trial that a method and the baseline that it contains both run.

    Those are the first trials and every second one after them. They learn from each other alone.
    """
    after = number - arm.tuning.startup
    return arm.tuning.search > 1 and not _enumerated(arm) and (after < 0 or after % 2 == 1)


def _paired_block(
    arm: Arm, tried: list[Params], errors: Sequence[float], numbers: range, seed: int
) -> list[Params]:
    """The search of `defaults: 2`, in which two methods have the same luck.

    Each setting is drawn apart, from a seed of its own name. Methods therefore try the same values
    of the settings that they share, for as long as their trials rank alike.
    """
    block: list[Params] = []
    for number in numbers:
        common = is_common(arm, number)
        known = [at for at in range(len(tried)) if not common or is_common(arm, at)]
        history = [tried[at] for at in known], [errors[at] for at in known]
        tpe = tpe_by_setting(arm.search, *history) if known else None
        for attempt in range(ATTEMPTS):
            draw = partial(_paired_value, arm, tpe, number, seed, attempt)
            params = {name: draw(name) for name in arm.search}
            if common and attempt < ATTEMPTS - 1:  # The baseline may have no new trial left.
                params |= arm.as_baseline
            if not any(identical(params, other) for other in (*history[0], *block)):
                break
        block.append(params)
    return block


def _paired_value(
    arm: Arm,
    tpe: Callable[[str, int], object] | None,
    number: int,
    seed: int,
    attempt: int,
    name: str,
) -> object:
    dimension, firsts, startup = arm.search[name], arm.first_trials, arm.tuning.startup
    if name in arm.as_baseline:  # Half of all trials lie at one of its values, which misleads TPE.
        offset = generator(seed, "strength", attempt).random()
        turn = (
            number // 2 if attempt < ATTEMPTS - 1 else number
        )  # The last attempt is every trial's.
        return at_share(dimension, (offset + turn * GOLDEN_STEP) % 1)
    if number < len(firsts):
        return firsts[number][name] if name in firsts[number] else at_share(dimension, 0.5)
    if attempt > ATTEMPTS // 2:
        return at_share(dimension, generator(seed, "again", name, number, attempt).random())
    if number < startup or not tpe:
        count = max(startup, number + 1) - len(firsts)
        return at_share(dimension, hypercube_share(name, number - len(firsts), count, seed))
    return tpe(name, seed_from(seed, "sampler", name, number, attempt))
