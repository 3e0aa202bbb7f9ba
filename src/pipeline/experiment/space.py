"""The space that one method searches on one dataset: the defaults, and what the file lays on them.

Where a default contradicts the file, one of the rules here settles it, and leaves a note. Any
other conflict is refused. docs/search.md states the rules.
"""

from collections.abc import Iterator
from typing import Any

from pipeline.errors import InputError, at, unknown
from pipeline.experiment.costs import row_counts
from pipeline.experiment.file import Config, MethodEntry, SweepEntry
from pipeline.methods import RECIPES
from pipeline.methods.defaults import Defaults
from pipeline.methods.method import Method
from pipeline.methods.spaces import (
    LIMIT,
    NETWORK_SETTINGS,
    Parsed,
    SearchSpace,
    Space,
    corners,
    extremes,
)
from pipeline.models.penalties import lam_from_gamma
from pipeline.models.settings import DEFAULTS
from pipeline.record.schema import Dataset, Dimension

KNOWN_SETTINGS = NETWORK_SETTINGS.union(
    [LIMIT], *(recipe.fitting.options for recipe in RECIPES.values() if recipe.fitting)
)


def resolve_space(
    config: Config, table: Defaults, dataset: Dataset, method: Method, sweep: SweepEntry | None
) -> tuple[Parsed, list[str]]:
    """Return a method's space, for its headline result or before a sweep's values, and notes."""
    name, space = method.spec.name, method.space
    own = config.methods.get(name, MethodEntry()).space
    with at(f"methods.{name}.space"):
        for setting in sorted(own.keys() - space.open):
            if setting in KNOWN_SETTINGS and space.shared:
                raise InputError(f"{setting} does not apply to this method")
            raise unknown("setting", setting, space.open)
        parsed = space.parse(own)
    if not space.shared:
        return space.inherit({}, []) | parsed, []
    where = config.model_dump(include={"engine", "device"}, exclude_none=True)
    layers = [where, config.space, config.datasets[dataset.name].space]
    swept = [sweep.fixed, sweep.tune, sweep.grid] if sweep else []
    given = {key: value for layer in (*layers, own, *swept) for key, value in layer.items()}
    searched = not (sweep or method.spec.chooses)
    defaults = table.space_for(dataset, row_counts(dataset)[0], searched=searched)
    notes = list(_settle_length(defaults, given))
    whole = space.overlay(space.inherit(defaults, layers), parsed)
    if not sweep and "bins" not in given and _bins_exceed_limit(space, whole, dataset):
        most, whole["bins"] = max(extremes(whole["bins"])), 0
        notes.append(f"searches no bins, since no ensemble with {most} of them is within {LIMIT}.")
    return whole, notes


def _settle_length(defaults: Space, given: Space) -> Iterator[str]:
    """Keep `steps` in the defaults at the default batch size, and `epochs` at any other."""
    usual = defaults.get("batch_size")
    if usual and "batch_size" not in given and "lbfgs" in _choices(given.get("optimizer")):
        del defaults["batch_size"]
        yield "trains on all rows at once, as L-BFGS must."
    if "steps" not in defaults:
        return
    sizes = _choices(given.get("batch_size", defaults.get("batch_size")))
    if all(size == usual for size in sizes):
        del defaults["epochs"]
        return
    del defaults["steps"]
    if not given.keys() & {"epochs", "steps"}:
        yield (
            f"trains for {defaults['epochs']:,} epochs, since the default number of steps goes "
            "with the default batch size. Give `steps` or `epochs` to choose."
        )


def _choices(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _bins_exceed_limit(space: SearchSpace, whole: Parsed, dataset: Dataset) -> bool:
    if LIMIT not in whole or not isinstance(whole.get("bins"), Dimension):
        return False
    settings = corners(whole | space.forced)
    return any(space.within_limit(one, dataset, ())[1] for one in settings if one["bins"])


def largest_lams(space: SearchSpace, parsed: Parsed) -> dict[str, float]:
    """Find the largest λ that each setting allows. What is no number is refused elsewhere."""

    def numbers(name: str) -> list[Any]:
        given = None if name in space.arguments else parsed.get(name)
        return [value for value in extremes(given) if type(value) in (int, float)]

    largest = {name: max(numbers(name)) for name in ("lam", "lam_start") if numbers(name)}
    if numbers("gamma"):
        members = max([1, *(numbers("n_members") or [DEFAULTS["n_members"]])])
        largest["gamma"] = lam_from_gamma(max(numbers("gamma")), members)
    return largest


def refuse_unbounded(space: SearchSpace, parsed: Parsed) -> None:
    for name, largest in largest_lams(space, parsed).items():
        if not space.penalty.may_search(largest):
            raise InputError(
                f"{name} lets λ reach {largest:g}. Above 1 the objective has no lower bound "
                "and the members run apart, so only a sweep's grid may go there"
            )


def bounded_gammas(space: SearchSpace, parsed: Parsed) -> Parsed:
    """Drop the choices of γ that pass its bound at this M, so that one list serves every M."""
    choices = gamma.choices if isinstance(gamma := parsed.get("gamma"), Dimension) else ()
    lams = [largest_lams(space, parsed | {"gamma": one}).get("gamma", 0) for one in choices]
    kept = [one for one, lam in zip(choices, lams, strict=True) if space.penalty.may_search(lam)]
    return parsed | space.parse({"gamma": kept}) if 0 < len(kept) < len(choices) else parsed
