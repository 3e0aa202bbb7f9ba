"""The results of a folder that has only `tables/`, as those in results/reference/ do."""

import json
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.errors import InputError
from pipeline.record import migrations
from pipeline.record.schema import FORMAT, Plan
from pipeline.record.store import Record
from pipeline.results.arms import headline_arms
from pipeline.results.comparisons import Comparison, comparisons_of
from pipeline.results.frames import Results

_NAMES = ("dataset", "method", "other", "baseline", "sweep", "source")
_NUMBERS = {"split", "value", "mean", "n_diverged", "copied_share", "without_copies"}
# Signs with nothing to act on, as in "+" and "+/-", and numbers with a sign.
_NO_FORMULA = re.compile(r"[=@]|[+-][-+/]*|[+-][0-9.,]+([eE][+-]?[0-9]+)?%?")


def inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str) or _NO_FORMULA.fullmatch(value):
        return value
    # A spreadsheet that splits at semicolons or tabs starts a cell after each.
    text = re.sub(r"([;\t\n]\s*)(?=[=+@-])", r"\1'", value.replace("\r", " "))
    return f"'{text}" if re.match(r"\s*[=+@-]|\t", text) else text


class StoredTables:
    """A report's plan and CSV tables, which stand in for `Results` where there is no record."""

    def __init__(self, folder: Path) -> None:
        self.root = folder / "tables"

    @cached_property
    def plan(self) -> Plan:
        path = self.root / "provenance.json"
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored["format"]) <= FORMAT:
                return migrations.read_plan(stored["plan"], version)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is cut short or altered") from None
        raise InputError(f"{path} has format {version}. Upgrade nclbench to open it")

    def tables(self) -> dict[str, pd.DataFrame]:
        return {path.stem: self.read(path.stem) for path in sorted(self.root.glob("*.csv"))}

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The comparisons of the stored scores, which must agree with the other tables."""
        if not headline_arms(self.plan):
            return []
        keys = ["dataset", "method", "split"]
        fits = self._columns("fits", [*keys, "test_set"])
        scores = self._columns("scores", [*keys, "metric", "value", "n_diverged"])
        if set(fits.set_index(keys).index) != set(scores.set_index(keys).index):
            raise InputError(f"scores.csv and fits.csv in {self.root} list different results")
        comparisons = comparisons_of(self.plan, scores, fits)
        means = {
            (comparison.dataset.name, method, comparison.metric.name): comparison.estimate(
                method
            ).mean
            for comparison in comparisons
            for method in comparison.results
        }
        summary = self._columns("summary", columns := ["dataset", "method", "metric", "mean"])
        for dataset, method, metric, mean in summary[columns].itertuples(index=False):
            if not np.isclose(means.get((dataset, method, metric), np.nan), mean, 1e-9, 0, True):
                raise InputError(
                    f"scores.csv or summary.csv in {self.root} is cut short or altered: they "
                    f"disagree on the {metric} of {method} on {dataset}"
                )
        return comparisons

    def _columns(self, name: str, columns: list[str]) -> pd.DataFrame:
        frame = self.read(name)
        if absent := [column for column in columns if column not in frame]:
            raise InputError(f"{self.root / name}.csv has no column {absent[0]}")
        for column in _NUMBERS.intersection(frame):
            if len(frame) and not pd.api.types.is_numeric_dtype(frame[column]):
                raise InputError(f"{self.root / name}.csv has text in its column {column}")
        return frame

    def read(self, name: str) -> pd.DataFrame:
        """Read one table, keeping names such as "NA", "007" and "=x" as the user wrote them."""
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
        listed = *plan.datasets, *plan.methods, *plan.sweeps
        names = {f"'{name}": name for name in listed}  # Earlier releases guarded more names.
        names |= {inert(name): name for name in listed}
        return frame.replace({column: names for column in _NAMES if column in frame})


def open_results(folder: Path) -> Results | StoredTables:
    """Open a folder's record, or its tables if it has none. The tables may be older."""
    record = Record(folder)
    if record.plan_path.is_file():
        return Results(record)
    if (folder / "tables" / "provenance.json").is_file():
        return StoredTables(folder)
    raise InputError(
        f"{record.folder} is no results folder: it has no record/plan.json, "
        "and no tables/provenance.json"
    )
