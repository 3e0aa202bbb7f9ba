"""A folder that has tables/ and no record, such as those in results/reference/."""

import json
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.display.formats import inert
from pipeline.errors import InputError
from pipeline.record import format1
from pipeline.record.schema import FORMAT, Plan
from pipeline.record.store import Record
from pipeline.results.arms import ArmScores
from pipeline.results.frames import Results
from pipeline.results.reduction import SplitScores
from pipeline.results.standings import Contest, Standing, contests_of, standings_of

_NAMES = ("dataset", "method", "other", "baseline", "sweep")
_SCORES = ["dataset", "method", "split", "metric", "value", "n_diverged"]
_FITS = ["dataset", "method", "split", "test_set"]


class StoredTables:
    """The plan and the standings, as `Results` gives them, from the files of a report."""

    def __init__(self, folder: Path) -> None:
        self.root = folder / "tables"

    @cached_property
    def plan(self) -> Plan:
        path = self.root / "provenance.json"
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored["format"]) <= FORMAT:
                plan = stored["plan"]
                return Plan(**(format1.upgrade_plan(plan) if version == 1 else plan))
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is cut short or altered") from None
        raise InputError(f"{path} has format {version}. Upgrade nclbench to open it")

    def tables(self) -> dict[str, pd.DataFrame]:
        return {path.stem: self._read(path.stem) for path in sorted(self.root.glob("*.csv"))}

    @cached_property
    def standings(self) -> list[Standing[ArmScores]]:
        arms = [arm for arm in self.plan.arms if not arm.sweep]
        splits = self._splits() if arms else {}
        headline = [
            ArmScores(
                arm=arm,
                dataset=self.plan.datasets[arm.dataset],
                method=self.plan.methods[arm.method],
                splits=splits.get((arm.dataset, arm.method), {}),
            )
            for arm in sorted(arms, key=lambda arm: (arm.dataset, arm.method))
        ]
        if headline:
            self._check(headline)
        return standings_of(headline)

    @cached_property
    def contests(self) -> list[Contest]:
        return contests_of(self.standings)

    def _splits(self) -> dict[tuple[str, str], dict[int, SplitScores]]:
        """By dataset and method. The two tables must agree, or one of them has lost rows."""
        fits, scores = self._columns("fits", _FITS), self._columns("scores", _SCORES)
        test_sets = {(dataset, method, split): digest for dataset, method, split, digest in fits}
        splits: dict[tuple[str, str], dict[int, SplitScores]] = defaultdict(dict)
        if test_sets.keys() != {row[:3] for row in scores}:
            raise InputError(f"scores.csv and fits.csv in {self.root} list different results")
        for dataset, method, split, metric, value, n_diverged in scores:
            empty = SplitScores(test_sets[dataset, method, split], {}, n_diverged)
            splits[dataset, method].setdefault(split, empty).scores[metric] = value
        return splits

    def _check(self, arms: list[ArmScores]) -> None:
        """The scores must give the means that the report wrote, or one of its files has changed."""
        means = {
            (result.arm.dataset, result.arm.method, metric): estimate.mean
            for result in arms
            for metric, estimate in result.estimates.items()
        }
        for *key, mean in self._columns("summary", ["dataset", "method", "metric", "mean"]):
            if not np.isclose(means.get(tuple(key), np.nan), mean, 1e-9, 0, equal_nan=True):
                raise InputError(
                    f"scores.csv or summary.csv in {self.root} is cut short or altered: they "
                    f"disagree on the {key[2]} of {key[1]} on {key[0]}"
                )

    def _columns(self, name: str, columns: list[str]) -> list[tuple]:
        frame = self._read(name)
        if absent := [column for column in columns if column not in frame]:
            raise InputError(f"{self.root / name}.csv has no column {absent[0]}")
        for column in {"split", "value", "mean", "n_diverged"}.intersection(columns):
            if len(frame) and not pd.api.types.is_numeric_dtype(frame[column]):
                raise InputError(f"{self.root / name}.csv has text in its column {column}")
        return list(frame[columns].itertuples(index=False, name=None))

    def _read(self, name: str) -> pd.DataFrame:
        """Names such as "NA", "007" and "=x" come back as the experiment wrote them."""
        path, plan = self.root / f"{name}.csv", self.plan
        try:
            frame = pd.read_csv(
                path,
                dtype=dict.fromkeys((*_NAMES, "test_set"), str),
                keep_default_na=False,
                na_values=[""],
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {path}: {error}") from None
        names = {inert(name): name for name in (*plan.datasets, *plan.methods, *plan.sweeps)}
        return frame.replace({column: names for column in _NAMES if column in frame})


def open_results(folder: Path) -> Results | StoredTables:
    """The record where there is one, since its tables may be older."""
    record = Record(folder)
    if record.plan_path.is_file():
        return Results(record)
    if (folder / "tables" / "provenance.json").is_file():
        return StoredTables(folder)
    raise InputError(
        f"{record.folder} is no results folder: it has no record/plan.json, "
        "and no tables/provenance.json"
    )
