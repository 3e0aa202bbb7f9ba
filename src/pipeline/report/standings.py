"""Who is ahead: paired differences within a dataset, and ranks across datasets."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pipeline.analysis.significance import (
    Estimate,
    Ranking,
    holm,
    mean_interval,
    paired_test,
    rank_methods,
)
from pipeline.record.schema import Dataset, Unit
from pipeline.report.reduction import METRICS
from pipeline.report.results import Results

ALPHA = 0.05


class Difference(NamedTuple):
    """One method's score less another's, on the splits that both have."""

    difference: float
    low: float
    high: float
    p: float
    p_holm: float  # allowing for all the dataset's pairs of methods
    n_splits: int


@dataclass(frozen=True)
class Standing:
    """The headline results of one dataset by one metric. Every dict is by method."""

    dataset: Dataset
    metric: str
    units: dict[str, Unit]
    scores: dict[str, dict[int, float]]  # by split, where there is a score
    diverged: dict[str, int]
    estimates: dict[str, Estimate]
    pairs: dict[tuple[str, str], Difference]  # in both orders
    # Means over different splits do not compare, so only methods with a score on every split that
    # any method has are placed. The lowest mean comes first.
    placed: list[str]

    @property
    def best(self) -> list[str]:
        means = {name: self.estimates[name].mean for name in self.placed}
        return [name for name in means if np.isclose(means[name], means[self.placed[0]], 1e-12, 0)]

    @property
    def tied(self) -> list[str]:
        """Placed behind the best, and not distinguishable from it."""
        behind = self.placed[len(self.best) :]
        return [name for name in behind if not self.pairs[self.placed[0], name].p_holm < ALPHA]

    def is_partial(self, method: str) -> bool:
        return len(self.scores[method]) < self.units[method].n_splits or method not in self.placed

    def has_fewer_trials(self, method: str) -> bool:
        return self.units[method].n_trials < max(each.n_trials for each in self.units.values())


@dataclass(frozen=True)
class Ranks:
    """One task's methods across its datasets. `ranking` is None if no dataset is complete."""

    task: str
    methods: list[str]
    datasets: list[str]
    left_out: list[str]  # datasets with work missing
    ranking: Ranking | None


def standings(results: Results) -> list[Standing]:
    """By dataset, then by metric."""
    by_dataset: dict[str, dict[str, int]] = defaultdict(dict)
    for index, unit in results.units.items():
        if not unit.sweep:
            by_dataset[unit.dataset][unit.method] = index
    return [
        _standing(results, results.plan.datasets[name], metric, indices)
        for name, indices in by_dataset.items()
        for metric in METRICS[results.plan.datasets[name].task]
    ]


def judged(every: list[Standing]) -> list[Standing]:
    """Those of the metric that decides, regression first."""
    return [
        each
        for task, metrics in METRICS.items()
        for each in every
        if (each.dataset.task, each.metric) == (task, metrics[0])
    ]


def ranks(every: list[Standing]) -> list[Ranks]:
    """A method that diverged on any split of a dataset ranks last there."""
    found = []
    for task in METRICS:
        own = [each for each in judged(every) if each.dataset.task == task]
        if not own:
            continue
        methods = sorted({name for each in own for name in each.units})
        errors = {each.dataset.name: [_ranked(each, name) for name in methods] for each in own}
        complete = {name: row for name, row in errors.items() if not np.isnan(row).any()}
        ranking = rank_methods(list(complete.values()), alpha=ALPHA) if complete else None
        left_out = [name for name in errors if name not in complete]
        found.append(Ranks(task, methods, list(complete), left_out, ranking))
    return found


def _ranked(standing: Standing, method: str) -> float:
    if standing.diverged.get(method):
        return np.inf
    if method not in standing.units or standing.is_partial(method):
        return np.nan
    mean = standing.estimates[method].mean
    if standing.metric != "rmse":
        return round(mean, 12)  # equal counts of errors must tie, in whatever order they were added
    # The logarithm keeps a target's unit from deciding how much its dataset counts.
    return float(np.log(mean)) if mean else -np.inf


def _standing(results: Results, dataset: Dataset, metric: str, indices: dict[str, int]) -> Standing:
    units = {method: results.units[index] for method, index in indices.items()}
    scores: dict[str, dict[int, float]] = {method: {} for method in units}
    diverged = dict.fromkeys(units, 0)
    for method, index in indices.items():
        for split in range(units[method].n_splits):
            each = results.reductions.get((index, split))
            if each and each.n_diverged:
                diverged[method] += 1
            elif each:
                scores[method][split] = each.scores[metric]

    tests = {}
    with np.errstate(over="ignore", invalid="ignore"):
        estimates = {
            method: mean_interval(list(own.values()), overlap=dataset.overlap)
            for method, own in scores.items()
        }
        for pair in combinations(units, 2):
            shared = [split for split in scores[pair[0]] if split in scores[pair[1]]]
            first, second = ([scores[method][split] for split in shared] for method in pair)
            tests[pair] = paired_test(first, second, overlap=dataset.overlap)
    pairs = {}
    adjusted = holm([test.p for test in tests.values()]).tolist()
    for (pair, (mean, low, high, p, count)), p_holm in zip(tests.items(), adjusted, strict=True):
        pairs[pair] = Difference(mean, low, high, p, p_holm, count)
        pairs[pair[1], pair[0]] = Difference(0 - mean, 0 - high, 0 - low, p, p_holm, count)

    scored = {split for own in scores.values() for split in own}
    placed = [method for method in units if scored and len(scores[method]) == len(scored)]
    placed.sort(key=lambda method: estimates[method].mean)
    return Standing(dataset, metric, units, scores, diverged, estimates, pairs, placed)
