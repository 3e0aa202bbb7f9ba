"""The methods' relative errors and mean ranks across datasets, whatever their tasks and metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pipeline.analysis.verdicts import decide
from pipeline.results.arms import mean_of
from pipeline.results.comparisons import Comparison

COLUMNS = ["method", "relative_error", "low", "high", "mean_rank", "n_datasets"]
_ZERO = 1e-12  # An error below this share of the dataset's median error is a rounded 0.


@dataclass(frozen=True, eq=False)
class Leaderboard:
    """One comparison for each dataset, summed up. docs/analysis.md gives the rules."""

    comparisons: list[Comparison]
    against: str | None = None  # the method whose error is 1; by default each dataset's lowest

    @cached_property
    def errors(self) -> pd.DataFrame:
        """The shortfalls by dataset and method: infinite if a fit diverged, and NaN if absent.

        A dataset on which no method has all its scores is left out.
        """
        errors = self._shortfalls(lambda comparison, method: comparison.estimate(method).mean)
        return errors[np.isfinite(errors).any(axis=1)]

    @cached_property
    def complete(self) -> list[str]:
        """The methods that have every score on every dataset."""
        return [name for name in self.errors if np.isfinite(self.errors[name]).all()]

    @cached_property
    def ranked(self) -> list[str]:
        """The methods that set the ranks: those that ran everywhere, or all if no two did."""
        names = [name for name in self.errors if self.errors[name].notna().all()]
        return names if names[1:] else list(self.errors)

    @cached_property
    def zeros(self) -> list[str]:
        """The datasets on which some error is 0. They count for the ranks, and give no ratios."""
        finite = self.errors[np.isfinite(self.errors)]
        return list(finite.index[finite.min(axis=1) <= _ZERO * finite.median(axis=1)])

    @cached_property
    def log_ratios(self) -> pd.DataFrame:
        """The logarithm of each error over the reference's, by dataset and method."""
        errors = self.errors[np.isfinite(self.errors)].drop(index=self.zeros)
        reference = errors[[self.against] if self.against else self.ranked].min(axis=1)
        return np.log(errors.div(reference, axis=0))

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The table `leaderboard`. The complete methods come first, each part by relative error."""
        rows = []
        for method, own in self.errors.items():
            mean, _, low, high, _ = mean_of(self.log_ratios[method].dropna())
            if not self.against and method in self.ranked:
                low = np.maximum(low, 0.0)  # No error is below the lowest.
            rivals = self.errors[self.ranked].drop(columns=method, errors="ignore")
            ahead = rivals.lt(own, axis=0).sum(axis=1) + rivals.eq(own, axis=0).sum(axis=1) / 2
            rank = 1 + ahead[own.notna()].mean()
            with np.errstate(over="ignore"):
                rows.append((method, *np.exp([mean, low, high]), rank, np.isfinite(own).sum()))
        frame = pd.DataFrame(rows, columns=COLUMNS)
        frame = frame.assign(partial=~frame["method"].isin(self.complete))
        order = ["partial", "relative_error", "mean_rank", "method"]
        return frame.sort_values(order, ignore_index=True)[COLUMNS]

    @cached_property
    def verdicts(self) -> dict[str, str]:
        """The complete methods' verdicts, by the signed ranks of their log ratios over datasets.

        With only one dataset, they are that dataset's own.
        """
        if len(self.errors) == 1:
            (only,) = (one for one in self.comparisons if one.dataset.name in self.errors.index)
            return {method: one.verdict for method, one in only.verdicts.items()}
        if not self.complete[1:] or self.errors.empty:
            return {}

        def uncopied(comparison: Comparison, method: str) -> float:
            scores = comparison.without_copies or comparison.scores
            return mean_of(scores[method].values()).mean

        with np.errstate(divide="ignore"):
            errors, also = (
                np.log(frame.loc[self.log_ratios.index, self.complete])
                for frame in (self.errors, self._shortfalls(uncopied))
            )
        margin = np.log1p(min(comparison.margin for comparison in self.comparisons))
        verdicts = decide(errors, margin=margin, also=also, by_ranks=True).verdicts
        return {name: one.word for name, one in zip(self.complete, verdicts, strict=True)}

    def _shortfalls(self, mean: Callable[[Comparison, str], float]) -> pd.DataFrame:
        def shortfall(comparison: Comparison, method: str) -> float:
            if not np.isfinite(failure := comparison.mean_or_failure(method)):
                return failure
            # Equal counts of errors must tie, in whatever order they were added.
            return float(f"{comparison.metric.shortfall(mean(comparison, method)):.12g}")

        rows = [{name: shortfall(one, name) for name in one.results} for one in self.comparisons]
        return pd.DataFrame(rows, [one.dataset.name for one in self.comparisons], dtype=float)
