"""A record's results as tidy DataFrames. Each stored file is read once, and reduced at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analysis.significance import mean_interval
from pipeline.record.files import DamagedError
from pipeline.record.schema import Outcome, Trial, Unit
from pipeline.record.store import Record
from pipeline.report.reduction import METRICS, TERMS, Reduction, Row, reduce_outcome

KEYS = ("unit", "sweep", "dataset", "method")
DECOMPOSITION = (
    *("n_members", "scheme", "repeats", "mse", "bias2", "noise", "variance", "covariance"),
    "ambiguity",
    *(f"{term}_{end}" for term in TERMS[:5] for end in ("low", "high")),
    *(term + end for term in TERMS[5:] for end in ("", "_low", "_high")),
    "n_diverged",
)
_TERM = ("loss", "term", "value", "low", "high", "repeats", "n_diverged")


class Results:
    """Every frame starts with the columns `unit`, `sweep`, `dataset` and `method`.

    `unit` is a position in `plan.units`, and `sweep` is empty for a headline unit. Rows are sorted
    by sweep, dataset, method, grid point and split. Frames are cached: do not change them.
    """

    def __init__(self, record: Record) -> None:
        self.record = record
        self.plan = record.plan
        self.units = dict(sorted(enumerate(self.plan.units), key=lambda each: _order(each[1])))

    def outcomes(self, index: int) -> Iterator[tuple[int, Outcome]]:
        """Read a unit's sound outcomes again, for predictions that no frame holds."""
        for split in range(self.units[index].n_splits):
            if (index, split) in self.reductions:
                outcome = self.record.read_outcome(self.units[index], split)
                if outcome is not None:
                    yield split, outcome

    @cached_property
    def reductions(self) -> dict[tuple[int, int], Reduction]:
        """By unit and split, for the outcomes that are there and sound."""
        return {key: each for key, each in self._read.items() if not isinstance(each, str)}

    @cached_property
    def studies(self) -> dict[tuple[int, int], list[Trial]]:
        """By unit and split, the trials within the budget. Units that search nothing have none."""
        read: dict[Path, list[Trial]] = {}
        studies = {}
        for index, unit, split in self._planned():
            if unit.n_trials:
                path = self.record.trials_path(unit, split)
                if path not in read:
                    read[path] = self.record.read_trials(unit, split, limited=False)
                studies[index, split] = read[path][: unit.n_trials]
        return studies

    @cached_property
    def fits(self) -> pd.DataFrame:
        """One row an outcome. `n_diverged` counts final fits; `test_set` is a digest."""
        facts = ("n_members", "n_parameters", "n_train", "work", "best_trial", "engine")
        own = ("n_diverged", "variance_estimate", "test_set")
        frame = self._by_split(
            (*facts, *own, "n_diverged_resamples"),
            lambda unit, each: [
                {name: getattr(each.facts, name) for name in facts}
                | {name: getattr(each, name) for name in own}
                | {"n_diverged_resamples": each.resamples.get("n_diverged", 0)}
            ],
        )
        return frame.astype({"n_parameters": "Int64", "best_trial": "Int64"})

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The final fits' mean test score on each split; NaN if one of them diverged."""
        return self._by_split(
            ("metric", "value", "n_diverged"),
            lambda unit, each: [
                {"metric": name, "value": value, "n_diverged": each.n_diverged}
                for name, value in each.scores.items()
            ],
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Means over the `n_splits` splits that have a score, for every planned unit.

        `n_diverged` and `n_missing` count the other splits. `low` and `high` allow for overlap.
        """
        rows = []
        for index, unit in self.units.items():
            dataset = self.plan.datasets[unit.dataset]
            read = [self.reductions.get((index, split)) for split in range(unit.n_splits)]
            found = [each for each in read if each]
            sound = [each for each in found if not each.n_diverged]
            for metric in METRICS[dataset.task]:
                with np.errstate(over="ignore", invalid="ignore"):
                    mean, se, low, high, count = mean_interval(
                        [each.scores[metric] for each in sound], overlap=dataset.overlap
                    )
                lost = (len(found) - count, unit.n_splits - len(found))
                rows.append((*self._keys(index), metric, mean, se, count, *lost, low, high))
        counts = ("n_splits", "n_diverged", "n_missing")
        return pd.DataFrame(rows, columns=[*KEYS, "metric", "mean", "se", *counts, "low", "high"])

    @cached_property
    def decomposition(self) -> pd.DataFrame:
        """Regression outcomes that were resampled. `repeats` leaves out the `n_diverged`."""
        return self._by_split(
            DECOMPOSITION,
            lambda unit, each: [decomposition_row(unit, each)] if each.decomposition else [],
        )

    @cached_property
    def diversity(self) -> pd.DataFrame:
        """One row a term. The vote's terms and the ten measures come under the loss `zero_one`."""
        return self._by_split(
            _TERM, lambda unit, each: [row | each.resamples for row in each.diversity]
        )

    @cached_property
    def checkpoints(self) -> pd.DataFrame:
        """One row a step and term: those of `decomposition`, or of the cross-entropy."""
        return self._by_split(("step", *_TERM), lambda unit, each: each.checkpoints)

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """The occupied confidence bins of each final classifier."""
        columns = ("bin", "confidence", "accuracy", "rows")
        return self._by_split(columns, lambda unit, each: each.reliability)

    @cached_property
    def best_params(self) -> pd.DataFrame:
        """`params` holds a dict of the fixed and chosen settings; see `spread_params`."""
        return self._by_split(("params",), lambda unit, each: [{"params": each.facts.params}])

    @cached_property
    def trials(self) -> pd.DataFrame:
        """`params` holds a dict of the searched settings. `value` is NaN if a fit diverged."""
        rows = [
            (*self._keys(index), split, each.number, each.value, each.work, each.params)
            for (index, split), trials in self.studies.items()
            for each in trials
        ]
        columns = [*KEYS, "split", "number", "value", "work", "params"]
        return pd.DataFrame(rows, columns=columns).astype({"value": float})

    @cached_property
    def histories(self) -> pd.DataFrame:
        """The learning curve of each split's first final fit."""
        columns = ("step", "training", "validation")
        return self._by_split(
            columns,
            lambda unit, each: [
                dict(zip(columns, row, strict=True)) for row in each.history.tolist()
            ],
        )

    @cached_property
    def timing(self) -> pd.DataFrame:
        """Seconds. Units that share their work each show all of it."""
        frame = self._by_split(
            ("engine", "fit_seconds", "resample_seconds"), lambda unit, each: [vars(each.facts)]
        )
        studies = (self.studies.get(key, []) for key in self.reductions)
        return frame.assign(tune_seconds=[sum((t.seconds for t in each), 0.0) for each in studies])

    @cached_property
    def provenance(self) -> pd.DataFrame:
        """One row an outcome. `packages` holds a dict."""
        return self._by_split(
            ("seed", "version", "commit", "code", "hardware", "packages"),
            lambda unit, each: [vars(each.facts.provenance) | {"seed": each.facts.seed}],
        )

    @cached_property
    def missing(self) -> pd.DataFrame:
        """Planned outcomes that cannot be used, and outcomes whose trials are cut short."""
        rows = []
        for (index, split), each in self._read.items():
            planned, found = self.units[index].n_trials, len(self.studies.get((index, split), []))
            if isinstance(each, str):
                rows.append((*self._keys(index), split, "fits", each))
            elif found < planned:
                cause = f"only {found} of {planned} can be read"
                rows.append((*self._keys(index), split, "trials", cause))
        return pd.DataFrame(rows, columns=[*KEYS, "split", "what", "cause"])

    @cached_property
    def _read(self) -> dict[tuple[int, int], Reduction | str]:
        """By unit and split, the reduction or the reason that there is none."""
        files: dict[Path, Reduction | str] = {}
        read = {}
        for index, unit, split in self._planned():
            path = self.record.outcome_path(unit, split)
            if path not in files:
                files[path] = self._reduce(unit, split)
            read[index, split] = files[path]
        return read

    def _reduce(self, unit: Unit, split: int) -> Reduction | str:
        try:
            outcome = self.record.read_outcome(unit, split)
        except DamagedError:
            return "its file is cut short or altered"
        except OSError as error:
            return f"its file cannot be read: {error.strerror}"
        if outcome is None:
            return "not run, or its job failed"
        return reduce_outcome(outcome, self.plan.datasets[unit.dataset])

    def _planned(self) -> Iterator[tuple[int, Unit, int]]:
        for index, unit in self.units.items():
            for split in range(unit.n_splits):
                yield index, unit, split

    def _keys(self, index: int) -> tuple[int, str, str, str]:
        unit = self.units[index]
        return index, unit.sweep, unit.dataset, unit.method

    def _by_split(
        self, columns: Sequence[str], rows_of: Callable[[Unit, Reduction], Iterable[Row]]
    ) -> pd.DataFrame:
        rows = [
            (*self._keys(index), split, *(row.get(name, np.nan) for name in columns))
            for (index, split), each in self.reductions.items()
            for row in rows_of(self.units[index], each)
        ]
        return pd.DataFrame(rows, columns=[*KEYS, "split", *columns])


def decomposition_row(unit: Unit, each: Reduction) -> Row:
    """The `DECOMPOSITION` columns that this outcome has."""
    row = {"n_members": each.facts.n_members, "repeats": 0, "n_diverged": 0}
    scheme = {"scheme": unit.resampling.scheme} if each.resamples else {}
    return row | scheme | each.resamples | each.decomposition


def headline(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows that belong to no sweep, without the columns `unit` and `sweep`."""
    return frame[frame["sweep"] == ""].drop(columns=["unit", "sweep"]).reset_index(drop=True)


def spread_params(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace the dicts in `params` by a column for each setting, in order of name.

    Values keep their types, and a setting that does not apply is None. One that has the name of
    another column gets the prefix `setting_`.
    """
    columns = {}
    for name in sorted({name for params in frame["params"] for name in params}):
        values = pd.Series([params.get(name) for params in frame["params"]], frame.index, object)
        columns[f"setting_{name}" if name in frame else name] = values
    return pd.concat([frame.drop(columns="params"), pd.DataFrame(columns, frame.index)], axis=1)


def value_order(value: Any) -> tuple[bool, float, str]:
    """A sort key for a setting's values: numbers by size, then the rest by their text."""
    return (False, value, "") if is_number(value) else (True, 0.0, str(value))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _order(unit: Unit) -> tuple[Any, ...]:
    point = [(name, value_order(unit.point[name])) for name in sorted(unit.point)]
    return unit.sweep, unit.dataset, unit.method, point
