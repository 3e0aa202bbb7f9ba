"""An arm's results over its splits, and its pairing with a baseline."""

import pickle
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from pipeline.analysis.metrics import METRICS, Metric, metrics_of
from pipeline.analysis.significance import Estimate, Paired, mean_interval, paired_test
from pipeline.errors import InputError, unknown
from pipeline.record.schema import Arm, Component, Dataset, MethodSpec, Params, Plan, Trial
from pipeline.results.reduction import Reduction, Row, SplitScores
from pipeline.results.searches import importance

Scores = Mapping[int, float]  # by split

# The errors that the theory of ensembles is about, whichever metric names the winner.
PLAIN_ERROR = {"regression": "mse", "classification": "error_rate"}
ROW_LOSS = {"regression": "mse", "classification": "log_loss"}  # by which rows are called bad


@dataclass(frozen=True, eq=False)
class ArmScores:
    """An arm's test scores by split."""

    arm: Arm
    dataset: Dataset
    method: MethodSpec
    splits: Mapping[int, SplitScores]
    outside: bool = field(default=False, kw_only=True)  # whether someone else ran it

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The scores by metric and split, without the splits that have none.

        A metric that does not accept the arm's predictions is left out. While the arm has no
        result, every metric of its task is there.
        """
        scored = {name for reduction in self.splits.values() for name in reduction.scores}
        return {
            metric.name: {
                split: score
                for split, reduction in self.splits.items()
                if not np.isnan(score := reduction.scores.get(metric.name, np.nan))
            }
            for metric in metrics_of(self.dataset.task)
            if metric.name in scored or not self.splits
        }

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Each metric's mean over splits, with its standard error and interval."""
        return {
            name: mean_of(scores.values(), overlap_among(scores, self.dataset))
            for name, scores in self.scores.items()
        }

    @property
    def n_diverged(self) -> int:
        """The number of splits on which a final fit diverged."""
        return sum(reduction.n_diverged > 0 for reduction in self.splits.values())

    @property
    def point_text(self) -> str:
        return ", ".join(f"{name}={self.arm.point[name]}" for name in sorted(self.arm.point))

    @property
    def settings(self) -> Params:
        """The settings that are known before any search, including the defaults."""
        return self.arm.settings | self.arm.fixed


@dataclass(frozen=True, eq=False)
class Searches(Mapping[int, list[Trial]]):
    """An arm's trials within its budget, by split.

    They are held packed, since as objects a large experiment's trials take gigabytes.
    """

    packed: Mapping[int, bytes]  # from `pack`
    budget: int

    def __getitem__(self, split: int) -> list[Trial]:
        return _unpack(self.packed[split])[: self.budget]

    def __iter__(self) -> Iterator[int]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)


def pack(trials: list[Trial]) -> bytes:
    return zlib.compress(pickle.dumps(trials), level=1)


@lru_cache(maxsize=64)  # A view comes back to one arm's searches several times.
def _unpack(packed: bytes) -> list[Trial]:
    return pickle.loads(zlib.decompress(packed))


@dataclass(frozen=True, eq=False)
class ArmResult(ArmScores):
    """All that a record holds of an arm. The dicts are keyed by split."""

    splits: dict[int, Reduction]  # the outcomes that can be read
    absent: dict[int, str]  # why each of the others cannot
    searches: Mapping[int, list[Trial]]  # empty if the arm searches nothing
    index: int  # the arm's position in the plan

    @cached_property
    def params(self) -> dict[int, Params]:
        """By split, the fixed and chosen settings."""
        return {split: self._as_planned(one.metadata.params) for split, one in self.splits.items()}

    def _as_planned(self, stored: Params) -> Params:
        """Spell stored settings as today's file does, whichever defaults were written out then."""
        known = self.arm.settings | self.arm.fixed
        if "gamma" in stored:  # Its λ is always shown.
            known.pop("lam", None)
        return self.arm.fixed | {
            name: value for name, value in stored.items() if (name, value) not in known.items()
        }

    def picks(self, split: int) -> list[Component]:
        """List what a blend picked on a split, under the names that its sources have today."""
        components = self.splits[split].metadata.predictor
        return [
            one.model_copy(update={"method": self.arm.sources[one.source]})
            for one in components
            if one.source is not None
        ]

    @cached_property
    def importance(self) -> dict[str, float]:
        return importance(self.arm, self.tuning_metric, self.searches.values())

    @property
    def tuning_metric(self) -> Metric:
        return METRICS[self.arm.tuning.metric(self.dataset.task)]

    @property
    def n_diverged_resamples(self) -> int:
        return sum(reduction.n_diverged_resamples for reduction in self.splits.values())

    def tuning_times(self, split: int) -> dict[str, float]:
        """Sum a split's trials' seconds. The CPU time is NaN unless every trial stored its own.

        A blend's trials are those of all its sources.
        """
        if split in self.splits and (picked := self.splits[split].metadata.selection):
            return {"tune_seconds": picked.seconds, "tune_cpu_seconds": picked.cpu_seconds}
        trials = self.searches.get(split, [])
        cpu = (np.nan if trial.cpu_seconds is None else trial.cpu_seconds for trial in trials)
        return {
            "tune_seconds": sum((trial.seconds for trial in trials), 0.0),
            "tune_cpu_seconds": sum(cpu, 0.0),
        }

    def bad_rows(self) -> Iterator[Row]:
        """Yield the worst rows of each split whose loss is over twice the median of the others."""
        losses = self.scores.get(ROW_LOSS[self.dataset.task], {})
        for split, loss in losses.items() if len(losses) > 2 else ():
            usual = np.median([losses[other] for other in losses if other != split])
            if loss > 2 * usual > 0:
                about = {"split": split, "ratio": loss / usual}
                yield from (about | row for row in self.splits[split].worst_rows)

    def beats_guessing(self, metric: Metric) -> bool:
        """Whether its mean lead over a constant guess is more than twice its standard error."""
        if not (scores := self.scores.get(metric.name)):
            return False
        lead = mean_of(
            metric.as_error(self.splits[split].constant_scores[metric.name] - score)
            for split, score in scores.items()
        )
        return lead.mean > 1e-9 * abs(self.estimates[metric.name].mean) + 2 * np.nan_to_num(lead.se)


Scored = TypeVar("Scored", bound=ArmScores)


def overlap_among(splits: Iterable[int], dataset: Dataset) -> float:
    """Return the `overlap` that corrects an interval or a test over these splits.

    Each repeat of a synthetic task's cross-validation draws new rows, so only the folds of one
    repeat share any. The dataset's overlap is then scaled by the fraction of pairs of splits that
    come from the same repeat.
    """
    if not (dataset.generated and dataset.splits.folds):
        return dataset.overlap
    sizes = Counter(split // dataset.splits.folds for split in splits).values()
    return dataset.overlap * sum(size**2 for size in sizes) / max(1, sum(sizes)) ** 2


def mean_of(values: Iterable[float], overlap: float = 0.0) -> Estimate:
    """Estimate a mean and its interval, with no warning if the values overflow when squared."""
    with np.errstate(over="ignore", invalid="ignore"):
        return mean_interval(list(values), overlap=overlap)


def mean_correlation(correlations: Iterable[float], *, overlap: float) -> Estimate:
    """Average the correlations that are defined, and keep the interval within ±1.

    The ranks of a small grid can repeat exactly by chance, so equal values give no interval.
    """
    mean = mean_interval([value for value in correlations if not np.isnan(value)], overlap=overlap)
    if not mean.se > 1e-12:
        return mean._replace(low=np.nan, high=np.nan)
    return mean._replace(low=max(mean.low, -1.0), high=min(mean.high, 1.0))


def paired(first: Scores, second: Scores, *datasets: Dataset) -> Paired:
    """Test `first` minus `second` on the splits that both have."""
    shared = [split for split in first if split in second]
    left, right = ([scores[split] for split in shared] for scores in (first, second))
    overlap = max(overlap_among(shared, dataset) for dataset in datasets)
    with np.errstate(over="ignore", invalid="ignore"):
        return paired_test(left, right, overlap=overlap)


def is_ncl(method: MethodSpec) -> bool:
    """Whether the method adds a built-in penalty to independent training."""
    return method.baseline == "independent" and not method.loss


def baseline_pairs(arms: Sequence[Scored], *, nearest: bool = True) -> list[tuple[Scored, Scored]]:
    """Pair each arm with its baselines among these arms, as (arm, baseline).

    A baseline has the same dataset, sweep and grid point. It is the method that the arm's own
    names, or else a built-in baseline. `nearest` keeps only those that differ in the fewest
    settings and ranges.
    """
    neighbours = defaultdict(list)
    for result in arms:
        neighbours[_place(result)].append(result)
    pairs = []
    for result in arms:
        others = neighbours[_place(result)]
        if named := result.method.baseline_method:
            baselines = [other for other in others if other.arm.method == named]
        else:
            baselines = [other for other in others if _is_built_in_pair(result, other)]
        counts = {other: _n_differences(result, other) for other in baselines}
        fewest = min(counts.values(), default=0)
        pairs += [(result, other) for other in baselines if counts[other] == fewest or not nearest]
    return pairs


def _is_built_in_pair(result: ArmScores, baseline: ArmScores) -> bool:
    """Whether `baseline` is the recipe that the arm adds its penalty or its steering to."""
    method, other = result.method, baseline.method
    same_recipe = bool(other.base) and other.base == method.baseline and not other.loss
    return same_recipe and other.network == method.network


def _place(result: ArmScores) -> tuple[object, ...]:
    return result.arm.dataset, result.arm.sweep, result.point_text


def _n_differences(first: ArmScores, second: ArmScores) -> int:
    left, right = (result.settings | result.arm.search for result in (first, second))
    return sum(left.get(name) != right.get(name) for name in left | right)


@dataclass(frozen=True, eq=False)
class PairedErrors:
    """The errors of a method and its baseline, on the splits where both have one."""

    result: ArmResult
    baseline: ArmResult
    metric: str
    splits: list[int]
    errors: np.ndarray  # (2, split), with the baseline second
    n_diverged: int  # the splits left out because one of the two diverged

    @property
    def means(self) -> Iterable[float]:
        return self.errors.mean(axis=1) if self.splits else (np.nan, np.nan)

    @property
    def overlap(self) -> float:
        return overlap_among(self.splits, self.result.dataset)


def paired_errors(arms: Sequence[ArmResult], metrics: Mapping[str, str]) -> Iterator[PairedErrors]:
    """Yield the errors of each arm and each of its baselines, where both have run some split.

    `metrics` names the error for each task. Pairs that lack that error are left out. So is a named
    baseline that is not also a built-in one, since more than the penalty or the steering differs.
    """
    for result, baseline in baseline_pairs(arms, nearest=False):
        if not _is_built_in_pair(result, baseline):
            continue
        metric = metrics.get(result.dataset.task, "")
        run = result.splits.keys() & baseline.splits.keys()
        if run and metric in result.scores and metric in baseline.scores:
            scores = result.scores[metric], baseline.scores[metric]
            splits = [split for split in scores[0] if split in scores[1]]
            errors = np.array([[side[split] for split in splits] for side in scores])
            yield PairedErrors(result, baseline, metric, splits, errors, len(run) - len(splits))


def one_of(kind: str, name: str | None, names: Iterable[str]) -> str:
    """Check a user's choice among `names`. It may be left out where there is only one."""
    valid = sorted(set(names))
    if not valid:
        raise InputError("this experiment has only sweeps, and no method with a result of its own")
    if name is None and valid[1:]:
        raise InputError(f"name a {kind}: the experiment has {', '.join(valid)}")
    if name is not None and name not in valid:
        raise unknown(kind, name, valid, f"The experiment has {', '.join(valid)}")
    return valid[0] if name is None else name


def headline_arms(plan: Plan, dataset: str | None = None, method: str | None = None) -> list[Arm]:
    """Select the arms outside any sweep, by dataset and method where those are given."""
    arms = [arm for arm in plan.arms if not arm.sweep]
    for kind, name in (("dataset", dataset), ("method", method)):
        if name is not None:
            one_of(kind, name, (getattr(arm, kind) for arm in arms))
            arms = [arm for arm in arms if getattr(arm, kind) == name]
    return arms
