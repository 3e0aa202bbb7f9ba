"""What several studies share: pairing methods with their baselines, and averaging correlations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.analysis.significance import Estimate, mean_interval
from pipeline.record.schema import MethodSpec
from pipeline.results.arms import ArmResult, overlap_among
from pipeline.results.frames import Results
from pipeline.results.settings import spread_params

# The errors that the theory of ensembles is about, whichever metric names the winner.
PLAIN_ERROR = {"regression": "mse", "classification": "error_rate"}


@dataclass(frozen=True, eq=False)
class Pair:
    """A method and its baseline at one point, with their errors on the splits that both have."""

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


def is_ncl(method: MethodSpec) -> bool:
    """Whether the method adds our penalty to independent training."""
    return method.baseline == "independent" and not method.loss


def pairs(results: Results, arms: Iterable[ArmResult], metrics: dict[str, str]) -> Iterator[Pair]:
    """Pair each arm with each baseline that shares its network, sweep, dataset and point.

    `metrics` names the error for each task. A pair is left out if its task has none, or if there
    is no split that both have run.
    """
    for result in arms:
        metric = metrics.get(result.dataset.task, "")
        for other in results.sweeps[result.arm.sweep][result.arm.dataset]:
            if other.arm.point == result.arm.point and result.has_baseline(other):
                scores = [side.scores.get(metric, {}) for side in (result, other)]
                splits = [split for split in scores[0] if split in scores[1]]
                run = result.splits.keys() & other.splits.keys()
                errors = np.array([[side[split] for split in splits] for side in scores])
                if run and metric in result.scores and metric in other.scores:
                    yield Pair(result, other, metric, splits, errors, len(run) - len(splits))


def point_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that `spread_params` adds to this frame."""
    return list(spread_params(frame).columns[frame.shape[1] - 1 :])


def interval_note(low: pd.Series, text: str) -> str:
    """A caption's sentence on bars, given their lower ends. It says so if there are none."""
    return text if low.notna().any() else "There are too few splits for intervals."


def mean_correlation(correlations: Iterable[float], *, overlap: float) -> Estimate:
    """Average the correlations that are defined, and keep the interval within ±1.

    The ranks of a small grid can repeat exactly by chance, so equal values give no interval.
    """
    mean = mean_interval([value for value in correlations if not np.isnan(value)], overlap=overlap)
    if not mean.se > 1e-12:
        return mean._replace(low=np.nan, high=np.nan)
    return mean._replace(low=max(mean.low, -1.0), high=min(mean.high, 1.0))
