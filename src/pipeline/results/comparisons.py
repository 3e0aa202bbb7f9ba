"""The methods' paired differences and verdicts on a dataset, and their ranks by one metric."""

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
from pipeline.analysis.verdicts import ALPHA, Decision, decide, narrowing
from pipeline.record.schema import Dataset, Plan
from pipeline.results.arms import (
    ArmScores,
    Scores,
    baseline_pairs,
    headline_arms,
    mean_of,
    overlap_among,
    paired,
)
from pipeline.results.reduction import SplitScores

MANY_COPIES = 0.05  # Above this share of test rows, a finding must also hold without them.


def deciding_metric(dataset: Dataset) -> Metric:
    """Return the metric that names the winner on this dataset."""
    return METRICS[dataset.metric] if dataset.metric else metrics_of(dataset.task)[0]


def has_target_units(metric: Metric) -> bool:
    """Whether the metric is in the target's units, and so is ranked by its logarithm."""
    return metric.unit.startswith("target")


def may_have_copies(dataset: Dataset) -> bool:
    """Whether a test row of the dataset could have a copy among the training rows."""
    return not (dataset.generated or dataset.splits.group_duplicates)


def is_clear(p: Any) -> Any:
    """Whether a study's own test is significant. Methods' test errors get verdicts instead."""
    return p < ALPHA


class Difference(NamedTuple):
    """One method's score minus another's, on the splits that both have."""

    difference: float
    low: float
    high: float
    p: float
    p_holm: float  # corrected for all the dataset's pairs of methods
    n_splits: int


PAIR_COLUMNS = ("dataset", "method", "other", "metric", *Difference._fields)


class Verdict(NamedTuple):
    """A row of the table `verdicts`: a method's score less that of the `other` one."""

    dataset: str
    method: str
    verdict: str
    other: str | None
    difference: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """The methods' headline scores on one dataset by one metric. Dicts are keyed by method."""

    dataset: Dataset
    metric: Metric
    results: dict[str, ArmScores]
    margin: float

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

    @cached_property
    def placed(self) -> list[str]:
        """The methods that have a score on every split that any method has, best first.

        The others are left out because means over different splits cannot be compared.
        """
        scored = {split for scores in self.scores.values() for split in scores}
        placed = [name for name, scores in self.scores.items() if scored and set(scores) == scored]
        return sorted(placed, key=lambda method: self.metric.as_error(self.estimate(method).mean))

    @cached_property
    def splits(self) -> list[int]:
        """The splits on which some method has a score."""
        return sorted({split for scores in self.scores.values() for split in scores})

    @cached_property
    def copied_share(self) -> float:
        """The mean share of test rows that have a copy in training, or NaN if it is unknown."""
        shares = {
            split: scores.copied_share
            for result in self.results.values()
            for split, scores in result.splits.items()
            if not np.isnan(scores.copied_share)
        }
        return mean_of(shares.values()).mean

    @cached_property
    def without_copies(self) -> dict[str, Scores]:
        """The scores on the test rows that have no copy in training. Empty if few rows have one."""
        if not self.copied_share > MANY_COPIES:
            return {}
        return {
            method: {
                split: score
                for split, scores in result.splits.items()
                if not np.isnan(score := scores.without_copies.get(self.metric.name, np.nan))
            }
            for method, result in self.results.items()
        }

    @cached_property
    def decision(self) -> Decision:
        """The rule's outcome, with the methods in the order of `results`."""

        def errors(scores: dict[str, Scores]) -> np.ndarray:
            rows = [[one.get(split, np.nan) for one in scores.values()] for split in self.splits]
            return self.metric.as_error(1.0) * np.reshape(rows, (len(rows), len(scores)))

        # Error rates tie by chance, so a copy of a method is one that ties on every metric.
        scores = [result.scores for result in self.results.values()]
        lowest = self.estimate(self.placed[0]).mean if self.placed else np.nan
        return decide(
            errors(self.scores),
            margin=self.metric.tolerance(lowest, self.margin),
            overlap=overlap_among(self.splits, self.dataset),
            also=errors(self.without_copies) if self.without_copies else None,
            groups=[*map(scores.index, scores)],
        )

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """Each method's verdict, with the placed methods first and in their order."""
        names, sign, verdicts = list(self.results), self.metric.as_error(1.0), {}
        for method, (word, at, *numbers) in zip(names, self.decision.verdicts, strict=True):
            other = None if at is None else names[at]
            difference, *ends = (sign * number + 0.0 for number in numbers)
            low, high = ends[:: int(sign)]
            if other is not None:
                low, high = self.possible(method, other, low, high)
            verdicts[method] = Verdict(
                self.dataset.name, method, word, other, difference, low, high
            )
        return {method: verdicts[method] for method in dict.fromkeys([*self.placed, *names])}

    def possible(self, method: str, other: str, low: float, high: float) -> tuple[float, float]:
        """Cut an interval of `method` less `other` to the differences that are possible."""
        shared = [score for at, score in self.scores[other].items() if at in self.scores[method]]
        return self.metric.possible(low, high, mean_of(shared).mean)

    def against(self, method: str, other: str) -> Verdict:
        """Give the verdict of one test between two methods, in which `best` reads as `ahead`."""
        verdict = self.among({method, other}).verdicts[method]
        word = "ahead" if verdict.verdict == "best" else verdict.verdict
        return verdict._replace(verdict=word, other=other)

    @cached_property
    def baseline_verdicts(self) -> list[Verdict]:
        pairs = baseline_pairs(list(self.results.values()))
        return [self.against(result.arm.method, other.arm.method) for result, other in pairs]

    def differ(self, method: str, other: str) -> bool:
        """Whether a verdict found one of the two to be behind the other."""
        first, second = map(list(self.results).index, (method, other))
        return bool(self.decision.behind[[first, second], [second, first]].any()) or any(
            {one.method, one.other} == {method, other} and one.verdict in ("ahead", "behind")
            for one in self.baseline_verdicts
        )

    def narrowing(self, n_splits: int) -> float:
        """Return the intervals' width with this many splits, as a share of their width now."""
        now, later = (
            (len(splits), overlap_among(splits, self.dataset))
            for splits in (self.splits, range(n_splits))
        )
        return narrowing(now, later, self.decision.level)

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
        result = self.results[method]
        searches = not (result.arm.sources or result.outside)
        return searches and result.arm.n_trials < self.most_trials

    def mean_or_failure(self, method: str) -> float:
        """Return the mean as an error: infinite if a fit diverged, and NaN if one is missing."""
        if self.has(method) and self.results[method].n_diverged:
            return np.inf
        if not self.has(method) or self.is_partial(method):
            return np.nan
        mean = self.estimate(method).mean
        # Equal counts of errors must tie, in whatever order they were added.
        return self.metric.as_error(mean if has_target_units(self.metric) else round(mean, 12))


@dataclass(frozen=True, eq=False)
class MetricGroup:
    """The datasets that one metric decides, and the methods' ranks across them."""

    name: str  # the task, followed by the metric if the task has several groups
    metric: Metric
    comparisons: list[Comparison]

    @cached_property
    def methods(self) -> list[str]:
        scored = (filter(comparison.has, comparison.results) for comparison in self.comparisons)
        return sorted(set().union(*scored))

    @cached_property
    def ranked(self) -> dict[str, list[float]]:
        """By dataset, the methods' errors. Datasets with results missing are left out."""
        errors = {}
        for comparison in self.comparisons:
            row = [*map(comparison.mean_or_failure, self.methods)]
            with np.errstate(divide="ignore"):
                in_units = has_target_units(self.metric)
                errors[comparison.dataset.name] = np.log(row).tolist() if in_units else row
        return {name: row for name, row in errors.items() if row and not np.isnan(row).any()}

    @cached_property
    def ranking(self) -> Ranking | None:
        return rank_methods(list(self.ranked.values()), alpha=ALPHA) if self.ranked else None


def comparisons_of(plan: Plan, scores: pd.DataFrame, fits: pd.DataFrame) -> list[Comparison]:
    """Compare the methods on each dataset, by its deciding metric and by every other that it has.

    `scores` and `fits` are the tables of those names, from a record or from a report's files.
    """
    # The tables of earlier releases say nothing of copies.
    fits = pd.DataFrame({"copied_share": np.nan} | dict(fits.items()))
    scores = pd.DataFrame({"without_copies": np.nan} | dict(scores.items()))
    about = {(fit.dataset, fit.method, fit.split): fit for fit in fits.itertuples()}
    splits: dict[tuple[str, str], dict[int, SplitScores]] = defaultdict(dict)
    for row in scores.itertuples():
        fit = about[row.dataset, row.method, row.split]
        empty = SplitScores(fit.test_set, {}, row.n_diverged, copied_share=fit.copied_share)
        split = splits[row.dataset, row.method].setdefault(row.split, empty)
        split.scores[row.metric], split.without_copies[row.metric] = row.value, row.without_copies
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
        comparisons += [Comparison(dataset, metric, results, plan.margin) for metric in metrics]
    return comparisons


def deciding(comparisons: Iterable[Comparison]) -> list[Comparison]:
    """Select each dataset's comparison by the metric that decides it."""
    return [one for one in comparisons if one.metric == deciding_metric(one.dataset)]


def by_metric(comparisons: Iterable[Comparison]) -> list[MetricGroup]:
    """Group comparisons by their metric, regression first."""
    members: dict[Metric, list[Comparison]] = {}
    for comparison in comparisons:
        members.setdefault(comparison.metric, []).append(comparison)
    tasks, groups = [metric.task for metric in members], []
    for metric in sorted(members, key=lambda metric: metric.task != "regression"):
        name = f"{metric.task}_{metric.name}" if tasks.count(metric.task) > 1 else metric.task
        groups.append(MetricGroup(name, metric, members[metric]))
    return groups
