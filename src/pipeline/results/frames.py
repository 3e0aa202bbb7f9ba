"""A record's results as tidy DataFrames and comparisons. Each stored file is read once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.checks import copied_rows
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.record.files import DamagedError
from pipeline.record.schema import Arm, Outcome, Params
from pipeline.record.store import Record
from pipeline.record.versions import RISEN, outdated_parts
from pipeline.results.arms import ArmResult, Searches, pack
from pipeline.results.comparisons import Comparison, comparisons_of, deciding
from pipeline.results.edges import edges
from pipeline.results.leaderboard import Leaderboard
from pipeline.results.reduction import ENDS, TERMS, Reduction, Row, reduce_outcome
from pipeline.results.settings import value_order

KEYS = ("arm", "sweep", "dataset", "method")
DECOMPOSITION = (
    *("n_members", "scheme", "repeats", "mse", "bias2", "noise", "variance", "covariance"),
    "ambiguity",
    *(term + end for term in TERMS[:5] for end in ENDS[1:]),
    *(term + end for term in TERMS[5:] for end in ENDS),
    "n_diverged",
)
_TERM = ("loss", "term", "value", "low", "high", "repeats", "n_diverged")
_ROUNDING_ERROR = 1e-12  # as a share of the error that a term belongs to


class Results:
    """A record's results, as tidy DataFrames. Everything is cached, so do not change it.

    Every frame starts with the columns `arm`, `sweep`, `dataset` and `method`. `arm` is a position
    in `plan.arms`, and `sweep` is empty for a headline arm. Rows are sorted by sweep, dataset,
    method, grid point and split.
    """

    def __init__(self, record: Record) -> None:
        self.record = record
        self.plan = record.plan

    @cached_property
    def arms(self) -> list[ArmResult]:
        """Every planned arm, in the order of the frames' rows."""
        files: dict[Path, Reduction | str] = {}
        trials: dict[Path, bytes] = {}
        arms = []
        for index, arm in sorted(enumerate(self.plan.arms), key=lambda item: _order(item[1])):
            splits, absent, packed = {}, {}, {}
            for split in range(arm.n_splits):
                if (path := self.record.outcome_path(arm, split)) not in files:
                    files[path] = self._reduce(arm, split)
                if isinstance(read := files[path], str):
                    absent[split] = read
                else:
                    splits[split] = read
                if arm.n_trials:
                    if (path := self.record.trials_path(arm, split)) not in trials:
                        trials[path] = pack(self.record.read_trials(arm, split, limited=False))
                    packed[split] = trials[path]
            about = arm, self.plan.datasets[arm.dataset], self.plan.methods[arm.method]
            arms.append(ArmResult(*about, splits, absent, Searches(packed, arm.n_trials), index))
        return arms

    @cached_property
    def sweeps(self) -> dict[str, dict[str, list[ArmResult]]]:
        """The arms by sweep and dataset. The headline arms are under the empty name."""
        names = ("", *self.plan.sweeps)
        sweeps: dict[str, dict[str, list[ArmResult]]] = {name: {} for name in names}
        for result in self.arms:
            sweeps[result.arm.sweep].setdefault(result.arm.dataset, []).append(result)
        return sweeps

    @cached_property
    def reductions(self) -> list[Reduction]:
        return [reduction for result in self.arms for reduction in result.splits.values()]

    def serving(self, study: str) -> list[ArmResult]:
        """Select the arms of the sweeps that ask for this study."""
        return [result for result in self.arms if result.arm.analysis == study]

    def outcomes(self, result: ArmResult) -> Iterator[tuple[int, Outcome]]:
        """Read an arm's outcomes again, by split, for the predictions that no frame holds."""
        for split in result.splits:
            if outcome := self.record.read_outcome(result.arm, split):
                yield split, outcome

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return comparisons_of(self.plan, headline(self.scores), headline(self.fits))

    @cached_property
    def deciding(self) -> list[Comparison]:
        """Each dataset's comparison by the metric that decides it."""
        return deciding(self.comparisons)

    @cached_property
    def leaderboard(self) -> Leaderboard:
        return Leaderboard(self.deciding)

    @cached_property
    def copied(self) -> dict[str, float]:
        """The mean share of test rows with a copy in training, by dataset with a stored table."""
        real = [not self.plan.datasets[name].generated for name in self.fits["dataset"]]
        by_split = self.fits.loc[real].drop_duplicates(["dataset", "split"])
        return by_split.groupby("dataset")["copied_share"].mean().dropna().to_dict()

    @cached_property
    def _copied_rows(self) -> dict[str, list[np.ndarray]]:
        """By dataset and split, the test rows that have a copy in training, where that is known."""
        rows = {}
        for name, dataset in self.plan.datasets.items():
            if dataset.generated:
                rows[name] = [np.arange(0)] * dataset.splits.total
                continue
            with suppress(InputError):  # The report warns of a table that cannot be read.
                table = Table.from_arrays(*self.record.read_table(dataset))
                rows[name] = copied_rows(table, dataset.splits, dataset.splits.total)
        return rows

    @cached_property
    def fits(self) -> pd.DataFrame:
        """Each outcome's size and cost. `n_diverged` counts final fits; `test_set` is a digest."""
        metadata = ("n_members", "n_parameters", "n_train", "work", "best_trial", "engine")
        later = ("n_diverged_resamples", "operations", "copied_share", "n_replaced")
        frame = self._by_split(
            (*metadata, "n_diverged", "variance_estimate", "test_set", *later),
            lambda _, reduction: [
                vars(reduction.metadata)
                | vars(reduction)
                | {"n_diverged_resamples": reduction.n_diverged_resamples}
            ],
        )
        return frame.astype({"n_parameters": "Int64", "best_trial": "Int64", "operations": "Int64"})

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The final fits' mean test score on each split, or NaN if one of them diverged."""
        return self._by_split(
            ("metric", "value", "n_diverged", "without_copies"),
            lambda _, reduction: [
                {"metric": name, "value": value, "n_diverged": reduction.n_diverged}
                | {"without_copies": reduction.without_copies.get(name, np.nan)}
                for name, value in reduction.scores.items()
            ],
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Means over the `n_splits` splits that have a score, for every planned arm.

        `n_diverged` and `n_missing` count the other splits. `low` and `high` allow for overlap.
        """
        return self._by_arm(
            ("metric", "mean", "se", "n_splits", "n_diverged", "n_missing", "low", "high"),
            lambda result: [
                (metric, mean, se, count, result.n_diverged, len(result.absent), low, high)
                for metric, (mean, se, low, high, count) in result.estimates.items()
            ],
        )

    @cached_property
    def decomposition(self) -> pd.DataFrame:
        """The terms of each resampled regression's MSE. `repeats` leaves out the `n_diverged`."""
        return self._by_split(
            (*DECOMPOSITION, "effective_members"),
            lambda arm, reduction: (
                [decomposition_row(arm, reduction)] if reduction.decomposition else []
            ),
        )

    @cached_property
    def diversity(self) -> pd.DataFrame:
        """The terms of each loss. The vote's terms and the ten measures come under `zero_one`."""
        return self._by_split(
            _TERM, lambda _, reduction: [row | reduction.resamples for row in reduction.diversity]
        )

    @cached_property
    def checkpoints(self) -> pd.DataFrame:
        """The terms of the squared error or the cross-entropy at each recorded step."""
        return self._by_split(("step", *_TERM), lambda _, reduction: reduction.checkpoints)

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """The occupied confidence bins of each final classifier."""
        columns = ("bin", "confidence", "accuracy", "rows")
        return self._by_split(columns, lambda _, reduction: reduction.reliability)

    @cached_property
    def coverage(self) -> pd.DataFrame:
        """The share of test rows inside each final fit's central interval of each level."""
        return self._by_split(
            ("level", "coverage", "rows"), lambda _, reduction: reduction.coverage
        )

    @cached_property
    def best_params(self) -> pd.DataFrame:
        """Each split's fixed and chosen settings, as a dict in the column `params`."""
        return self._by_arm(("split", "params"), lambda result: result.params.items())

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Each trial's `value`, which is NaN unless it finished."""
        return self._by_arm(
            ("split", "number", "value", "work"),
            lambda result: [
                (split, trial.number, trial.value, trial.work)
                for split, trials in result.searches.items()
                for trial in trials
            ],
        ).astype({"value": float})

    def trial_settings(self) -> Iterator[Params]:
        """Yield the searched settings of each row of `trials`."""
        for result in self.arms:
            for trials in result.searches.values():
                yield from (trial.params | trial.chosen for trial in trials)

    @cached_property
    def blends(self) -> pd.DataFrame:
        """Each blend's picks. A source that searches nothing has no `trial`."""
        return self._by_arm(
            ("split", "source", "trial", "weight"),
            lambda result: [
                (split, pick.method, pick.trial, pick.weight)
                for split in result.splits
                for pick in sorted(result.picks(split), key=lambda pick: pick.method)
            ],
        ).astype({"trial": "Int64"})

    @cached_property
    def edges(self) -> pd.DataFrame:
        """The searched settings that were chosen at one end of their range on half the splits."""
        columns = ("setting", "edge", "bound", "n_at_edge", "n_splits", "can_widen")
        return self._by_arm(columns, edges)

    @cached_property
    def bad_rows(self) -> pd.DataFrame:
        """The test rows that hold most of the loss, in each split whose loss stands out."""
        columns = ("split", "ratio", "row", "share", "target", "prediction")
        return self._by_arm(
            columns,
            lambda result: [
                [row.get(name, np.nan) for name in columns] for row in result.bad_rows()
            ],
        )

    @cached_property
    def importance(self) -> pd.DataFrame:
        """How much each searched setting mattered to a headline arm, as shares that sum to 1."""
        return self._by_arm(
            ("setting", "importance"),
            lambda result: () if result.arm.sweep else result.importance.items(),
        )

    @cached_property
    def timing(self) -> pd.DataFrame:
        """Each outcome's times in seconds. Where arms share their work, each shows all of it."""
        later = ("fit_cpu_seconds", "tune_cpu_seconds", "predict_seconds")
        columns = ("engine", "fit_seconds", "resample_seconds", "tune_seconds", *later)
        return self._by_arm(
            ("split", *columns),
            lambda result: [
                (split, *map((vars(reduction.metadata) | result.tuning_times(split)).get, columns))
                for split, reduction in result.splits.items()
            ],
        ).astype(dict.fromkeys(later, float))

    @cached_property
    def missing(self) -> pd.DataFrame:
        """Planned outcomes that cannot be used, and outcomes whose trials are cut short."""
        return self._by_arm(("split", "what", "cause"), _missing)

    @cached_property
    def outdated(self) -> pd.DataFrame:
        """The parts of nclbench whose version has risen since each outcome was made."""
        return self._by_split(
            ("part", "reason"),
            lambda _, reduction: [
                {"part": part, "reason": RISEN[part][1]}
                for part in outdated_parts(reduction.metadata.versions)
            ],
        )

    def _reduce(self, arm: Arm, split: int) -> Reduction | str:
        """Read and reduce one outcome, or return the reason that it cannot be read."""
        try:
            outcome = self.record.read_outcome(arm, split)
        except DamagedError:
            return "its file is cut short or altered"
        except OSError as error:
            return f"its file cannot be read: {error.strerror}"
        if outcome is None:
            return "not run, or its job failed"
        copied = self._copied_rows.get(arm.dataset)
        dataset = self.plan.datasets[arm.dataset]
        return reduce_outcome(outcome, dataset, copied[split] if copied else None)

    def _by_arm(
        self, columns: Sequence[str], rows_of: Callable[[ArmResult], Iterable[Sequence[Any]]]
    ) -> pd.DataFrame:
        rows = [
            (result.index, result.arm.sweep, result.arm.dataset, result.arm.method, *row)
            for result in self.arms
            for row in rows_of(result)
        ]
        return pd.DataFrame(rows, columns=[*KEYS, *columns])

    def _by_split(
        self, columns: Sequence[str], rows_of: Callable[[Arm, Reduction], Iterable[Row]]
    ) -> pd.DataFrame:
        return self._by_arm(
            ("split", *columns),
            lambda result: [
                (split, *(row.get(name, np.nan) for name in columns))
                for split, reduction in result.splits.items()
                for row in rows_of(result.arm, reduction)
            ],
        )


def decomposition_row(arm: Arm, reduction: Reduction) -> Row:
    """Return the columns of `Results.decomposition` that this outcome has."""
    row = {"n_members": reduction.metadata.n_members, "repeats": 0, "n_diverged": 0}
    scheme = {"scheme": arm.resampling.scheme} if reduction.resamples else {}
    return row | scheme | reduction.resamples | reduction.decomposition


def headline(frame: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that belong to no sweep, and drop the columns `arm` and `sweep`."""
    return frame[frame["sweep"] == ""].drop(columns=["arm", "sweep"]).reset_index(drop=True)


def _missing(result: ArmResult) -> list[tuple[int, str, str]]:
    rows = [(split, "fits", cause) for split, cause in result.absent.items()]
    for split, trials in result.searches.items():
        if split in result.splits and len(trials) < (planned := result.arm.n_trials):
            rows.append((split, "trials", f"only {len(trials)} of {planned} can be read"))
    return sorted(rows)


def _order(arm: Arm) -> tuple[Any, ...]:
    point = [(name, value_order(arm.point[name])) for name in sorted(arm.point)]
    return arm.sweep, arm.dataset, arm.method, point


def squared_shares(frame: pd.DataFrame) -> pd.DataFrame:
    """Split the MSE in each row of `Results.decomposition` into shares that sum to `total`.

    M is the effective number of members. It differs between splits, so each split's terms are
    weighted before any mean is taken. A share that does not exist is NaN.
    """
    frame = frame[frame["mse"].notna()]
    whole = frame["covariance"].isna()  # one predictor, or an ensemble that is no mean
    members = frame["effective_members"]
    variance = frame["ensemble_variance"].where(whole, frame["variance"] / members)
    shares = {
        "total": frame["mse"],
        "bias": frame["bias2"],
        "noise": frame["noise"],
        "variance": variance,
        "covariance": frame["covariance"] * (1 - 1 / members),
    }
    return pd.DataFrame(shares, dtype=float)


def has_weights(frame: pd.DataFrame) -> bool:
    """Whether some row of `Results.decomposition` is of members with unequal weights."""
    return bool((frame["effective_members"] < frame["n_members"]).any())


def without_diversity(frame: pd.DataFrame) -> list[str]:
    """Name the methods in these rows of `Results.diversity` that count as one predictor."""
    known = frame.loc[frame["term"].isin(["diversity", "diversity_effect"]), "method"]
    return sorted(set(frame["method"]) - set(known))


def is_rounding_error(term: float, total: float) -> bool:
    """Whether a term is 0 but for floating-point arithmetic, as one member's diversity is."""
    return bool(np.isfinite(total) and abs(term) <= _ROUNDING_ERROR * abs(total))
