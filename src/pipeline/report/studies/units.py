"""Finding the units of a study, their settings, and those that can be compared in pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.models.settings import Settings, lam_from_gamma
from pipeline.record.schema import Analysis, Plan, Unit
from pipeline.report.results import Results


@dataclass(frozen=True, eq=False)
class Pair:
    """Two units at one point, and their errors on the splits where both have one."""

    indices: tuple[int, int]
    units: tuple[Unit, Unit]
    splits: list[int]
    errors: np.ndarray  # (2, split)
    n_diverged: int  # splits left out because one of the two diverged


def analysed(results: Results, analysis: Analysis) -> dict[int, Unit]:
    return {index: unit for index, unit in results.units.items() if unit.analysis == analysis}


def based_on(plan: Plan, base: str) -> list[str]:
    """The built-in method and its variants, less those with a loss of their own."""
    return [name for name, each in plan.methods.items() if each.base == base and not each.loss]


def setting(unit: Unit, name: str) -> Any:
    """A network's value, the default if it was not set; None if it was searched."""
    if name in unit.fixed:
        return unit.fixed[name]
    if name == "lam" and "gamma" in {*unit.fixed, *unit.search}:
        gamma, members = setting(unit, "gamma"), setting(unit, "n_members")
        return None if gamma is None or members is None else lam_from_gamma(gamma, members)
    if name in unit.search or name not in Settings.model_fields:
        return None
    return Settings.model_fields[name].default


def pairs(
    results: Results, methods: list[str], baselines: list[str], metrics: dict[str, str]
) -> Iterator[Pair]:
    """Each method with each baseline that shares its sweep, dataset and point.

    `metrics` names the error for each task. A pair with no split that both have run is left out.
    """
    others: dict[tuple[str, str], list[int]] = {}
    for index, unit in results.units.items():
        if unit.method in baselines:
            others.setdefault((unit.sweep, unit.dataset), []).append(index)
    for index, unit in results.units.items():
        if unit.method in methods:
            metric = metrics[results.plan.datasets[unit.dataset].task]
            for other in others.get((unit.sweep, unit.dataset), []):
                if results.units[other].point == unit.point:
                    pair = _pair(results, (index, other), metric)
                    if pair.splits or pair.n_diverged:
                        yield pair


def _pair(results: Results, indices: tuple[int, int], metric: str) -> Pair:
    first, second = (results.units[index] for index in indices)
    found = results.reductions
    run = [
        split
        for split in range(first.n_splits)
        if all((index, split) in found for index in indices)
    ]
    sound = [split for split in run if not any(found[index, split].n_diverged for index in indices)]
    errors = np.array(
        [[found[index, split].scores[metric] for split in sound] for index in indices]
    )
    return Pair(indices, (first, second), sound, errors, len(run) - len(sound))
