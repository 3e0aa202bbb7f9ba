"""Who is ahead: paired differences within a dataset, and ranks across datasets."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import METRICS, Metric, metrics_of
from pipeline.analysis.significance import Estimate, Ranking, holm, rank_methods
from pipeline.record.schema import Dataset, Plan
from pipeline.results.arms import (
    ArmScores,
    Scores,
    baseline_pairs,
    headline_arms,
    mean_of,
    paired,
)
from pipeline.results.reduction import SplitScores

ALPHA = 0.05


def deciding_metric(dataset: Dataset) -> Metric:
    """Return the metric that names the winner on this dataset."""
    return METRICS[dataset.metric] if dataset.metric else metrics_of(dataset.task)[0]


def has_target_units(metric: Metric) -> bool:
    """Whether the metric is in the target's units, and so is ranked by its logarithm."""
    return metric.unit.startswith("target")


def is_clear(p: Any) -> Any:
    """Whether a paired difference's 95% interval excludes 0, which is what "clear" means."""
    return p < ALPHA


class Difference(NamedTuple):
    """One method's score minus another's, on the splits that both have."""

    difference: float
    low: float
    high: float
    p: float
    p_holm: float  # corrected for all the dataset's pairs of methods
    n_splits: int


@dataclass(frozen=True, eq=False)
class Comparison:
    """The methods' headline scores on one dataset by one metric. Dicts are keyed by method."""

    dataset: Dataset
    metric: Metric
    results: dict[str, ArmScores]

    def among(self, methods: Container[str]) -> "Comparison":
        """Restrict the comparison to these methods."""
        kept = {method: result for method, result in self.results.items() if method in methods}
        return replace(self, results=kept)

    @cached_property
    def scores(self) -> dict[str, Scores]:
        name = self.metric.name
        return {method: result.scores.get(name, {}) for method, result in self.results.items()}

    def estimate(self, method: str) -> Estimate:
        return self.results[method].estimates.get(self.metric.name) or mean_of([])

    @cached_property
    def pairs(self) -> dict[tuple[str, str], Difference]:
        """The difference of every pair of methods, in both orders."""
        tests = {
            (method, other): paired(self.scores[method], self.scores[other], self.dataset)
            for method, other in combinations(self.results, 2)
        }
        pairs = {}
        adjusted = holm([test.p for test in tests.values()]).tolist()
        for (pair, (mean, low, high, p, n)), p_holm in zip(tests.items(), adjusted, strict=True):
            pairs[pair] = Difference(mean, low, high, p, p_holm, n)
            pairs[pair[1], pair[0]] = Difference(0 - mean, 0 - high, 0 - low, p, p_holm, n)
        return pairs

    def lead(self, method: str, other: str) -> Difference:
        """Return the difference, signed so that it is positive where `method` is the better one."""
        return self.pairs[(method, other) if self.metric.higher_is_better else (other, method)]

    @cached_property
    def placed(self) -> list[str]:
        """The methods that have a score on every split that any method has, best first.

        The others are left out because means over different splits cannot be compared.
        """
        scored = {split for scores in self.scores.values() for split in scores}
        placed = [name for name, scores in self.scores.items() if scored and set(scores) == scored]
        return sorted(placed, key=lambda method: self.metric.as_error(self.estimate(method).mean))

    @cached_property
    def best(self) -> list[str]:
        means = {method: self.estimate(method).mean for method in self.placed}
        return [name for name in means if np.isclose(means[name], means[self.placed[0]], 1e-12, 0)]

    @cached_property
    def tied(self) -> list[str]:
        """The methods that are placed behind the best, but not clearly."""
        behind = self.placed[len(self.best) :]
        return [name for name in behind if not is_clear(self.pairs[self.placed[0], name].p)]

    @cached_property
    def baselines(self) -> set[tuple[str, str]]:
        """The pairs of a method and its baseline."""
        pairs = baseline_pairs(list(self.results.values()))
        return {(result.arm.method, baseline.arm.method) for result, baseline in pairs}

    def has(self, method: str) -> bool:
        """Whether the method is planned on this dataset, and the metric accepts its predictions."""
        return method in self.results and self.metric.name in self.results[method].scores

    def is_partial(self, method: str) -> bool:
        n_splits = self.results[method].arm.n_splits
        return len(self.scores[method]) < n_splits or method not in self.placed

    @property
    def most_trials(self) -> int:
        return max((result.arm.n_trials for result in self.results.values()), default=0)

    def had_fewer_trials(self, method: str) -> bool:
        """Whether another search was longer. A blend has no search of its own to compare."""
        arm = self.results[method].arm
        return not arm.sources and arm.n_trials < self.most_trials


@dataclass(frozen=True, eq=False)
class Leaderboard:
    """The datasets that one metric decides, and the methods' ranks across them."""

    name: str  # the task, followed by the metric if the task has several leaderboards
    metric: Metric
    comparisons: list[Comparison]

    @cached_property
    def methods(self) -> list[str]:
        scored = (filter(comparison.has, comparison.results) for comparison in self.comparisons)
        return sorted(set().union(*scored))

    @cached_property
    def ranked(self) -> dict[str, list[float]]:
        """By dataset, the methods' errors. Datasets with results missing are left out."""
        errors = {
            comparison.dataset.name: [_ranked_error(comparison, method) for method in self.methods]
            for comparison in self.comparisons
        }
        return {name: row for name, row in errors.items() if row and not np.isnan(row).any()}

    @cached_property
    def ranking(self) -> Ranking | None:
        return rank_methods(list(self.ranked.values()), alpha=ALPHA) if self.ranked else None


def comparisons_of(plan: Plan, scores: pd.DataFrame, fits: pd.DataFrame) -> list[Comparison]:
    """Compare the methods on each dataset, by its deciding metric and by every other that it has.

    `scores` and `fits` are the tables of those names, from a record or from a report's files.
    """
    test_sets = {(fit.dataset, fit.method, fit.split): fit.test_set for fit in fits.itertuples()}
    splits: dict[tuple[str, str], dict[int, SplitScores]] = defaultdict(dict)
    for row in scores.itertuples():
        empty = SplitScores(test_sets[row.dataset, row.method, row.split], {}, row.n_diverged)
        splits[row.dataset, row.method].setdefault(row.split, empty).scores[row.metric] = row.value
    by_dataset: dict[str, dict[str, ArmScores]] = defaultdict(dict)
    for arm in sorted(headline_arms(plan), key=lambda arm: (arm.dataset, arm.method)):
        dataset, method = plan.datasets[arm.dataset], plan.methods[arm.method]
        result = ArmScores(arm, dataset, method, splits[arm.dataset, arm.method])
        by_dataset[arm.dataset][arm.method] = result
    comparisons = []
    for name, results in by_dataset.items():
        dataset = plan.datasets[name]
        begun = [result for result in results.values() if result.splits] or results.values()
        names = {deciding_metric(dataset).name}.union(*(result.scores for result in begun))
        metrics = (metric for metric in metrics_of(dataset.task) if metric.name in names)
        comparisons += [Comparison(dataset, metric, results) for metric in metrics]
    return comparisons


def leaderboards_of(comparisons: Iterable[Comparison]) -> list[Leaderboard]:
    """Group the comparisons that name the winners by their metric, regression first."""
    by_metric: dict[Metric, list[Comparison]] = {}
    for comparison in comparisons:
        if comparison.metric == deciding_metric(comparison.dataset):
            by_metric.setdefault(comparison.metric, []).append(comparison)
    tasks, leaderboards = [metric.task for metric in by_metric], []
    for metric in sorted(by_metric, key=lambda metric: metric.task != "regression"):
        name = f"{metric.task}_{metric.name}" if tasks.count(metric.task) > 1 else metric.task
        leaderboards.append(Leaderboard(name, metric, by_metric[metric]))
    return leaderboards


def _ranked_error(comparison: Comparison, method: str) -> float:
    """Return the error to rank by: infinite if a fit diverged, and NaN if a score is missing."""
    if comparison.has(method) and comparison.results[method].n_diverged:
        return np.inf
    if not comparison.has(method) or comparison.is_partial(method):
        return np.nan
    mean, metric = comparison.estimate(method).mean, comparison.metric
    if has_target_units(metric):
        return metric.as_error(float(np.log(mean)) if mean else -np.inf)
    # Equal counts of errors must tie, in whatever order they were added.
    return metric.as_error(round(mean, 12))
