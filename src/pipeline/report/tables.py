"""The CSV tables: built from a record, or read back from a folder that has only `tables/`.

docs/report.md lists their columns.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import METRICS
from pipeline.display.blocks import Block, TableBlock, walk
from pipeline.display.tables import inert
from pipeline.errors import InputError
from pipeline.record import migrations
from pipeline.record.files import slug
from pipeline.record.schema import FORMAT, Plan, Sweep
from pipeline.record.store import Record
from pipeline.record.versions import FIRST_VALUES
from pipeline.results.arms import headline_arms
from pipeline.results.frames import DECOMPOSITION, Results, decomposition_row, headline
from pipeline.results.leaderboard import (
    Comparison,
    Difference,
    Leaderboard,
    comparisons_of,
    leaderboards_of,
)
from pipeline.results.reduction import Reduction, Row
from pipeline.results.settings import is_number, spread_params

Tables = dict[str, pd.DataFrame]
_NETWORK_SETTINGS = {*FIRST_VALUES, "gamma"}
_NAMES = ("dataset", "method", "other", "baseline", "sweep", "source")


def csv_tables(results: Results, studies: Sequence[Block]) -> Tables:
    """Build every CSV table by its stem, with the values that `pandas.read_csv` finds in its file.

    The tables that need no study are there even when empty, so that programs can rely on them.
    """
    tables = {
        "summary": headline(results.summary),
        "scores": headline(results.scores),
        "decomposition": headline(results.decomposition),
        "diversity": headline(results.diversity),
        "best_params": spread_params(headline(results.best_params)),
        "fits": headline(results.fits),
        "blends": headline(results.blends),
        "paired": _paired(results.comparisons),
        "ranks": _ranks(results.leaderboards),
        "rank_tests": _rank_tests(results.leaderboards),
        "trials": spread_params(_with_points(results, results.trials)),
        "edges": _with_points(results, results.edges),
        "importance": headline(results.importance),
        "checkpoints": _with_points(results, results.checkpoints),
        "missing": _with_points(results, results.missing),
        "timing": _with_points(results, results.timing),
    }
    for name, sweep in results.plan.sweeps.items():
        tables[sweep_stem(name)] = _sweep(results, sweep)
    blocks = (block for block in walk(studies) if isinstance(block, TableBlock))
    tables |= {block.name: block.numbers for block in blocks if block.name}
    return {name: _plain(frame) for name, frame in tables.items()}


def sweep_stem(name: str) -> str:
    return f"sweep_{slug(name)}"


def _with_points(results: Results, frame: pd.DataFrame) -> pd.DataFrame:
    """Replace the column `arm` by the text of the arm's grid point."""
    texts = {result.index: result.point_text for result in results.arms}
    frame = frame.assign(point=[texts[index] for index in frame["arm"]]).drop(columns="arm")
    first = ["dataset", "method", "sweep", "point"]
    return frame[[*first, *(name for name in frame if name not in first)]]


def _paired(comparisons: list[Comparison]) -> pd.DataFrame:
    rows = [
        (comparison.dataset.name, *pair, comparison.metric.name, *comparison.pairs[pair])
        for comparison in comparisons
        for pair in sorted(comparison.pairs)
    ]
    return pd.DataFrame(rows, columns=["dataset", "method", "other", "metric", *Difference._fields])


def _ranks(leaderboards: list[Leaderboard]) -> pd.DataFrame:
    rows = [
        (leaderboard.name, method, rank, len(leaderboard.ranked), leaderboard.ranking.friedman_p)
        for leaderboard in leaderboards
        if leaderboard.ranking
        for method, rank in zip(leaderboard.methods, leaderboard.ranking.mean_ranks, strict=True)
    ]
    return pd.DataFrame(rows, columns=["task", "method", "mean_rank", "n_datasets", "friedman_p"])


def _rank_tests(leaderboards: list[Leaderboard]) -> pd.DataFrame:
    rows = [
        (leaderboard.name, method, other, leaderboard.ranking.pairwise_p[row, column])
        for leaderboard in leaderboards
        if leaderboard.ranking and not leaderboard.ranking.reason
        for (row, method), (column, other) in combinations(enumerate(leaderboard.methods), 2)
    ]
    return pd.DataFrame(rows, columns=["task", "method", "other", "p_holm"])


def _sweep(results: Results, sweep: Sweep) -> pd.DataFrame:
    rows, settings = [], []
    for result in (result for arms in results.sweeps[sweep.name].values() for result in arms):
        arm = result.arm
        for split, reduction in result.splits.items():
            keys = {"dataset": arm.dataset, "method": arm.method, "split": split}
            rows.append(keys | decomposition_row(arm, reduction) | _final_columns(reduction))
            settings.append(result.params[split] | arm.point)
    seen = defaultdict(set)
    for params in settings:
        for name, value in params.items():
            seen[name].add(value if is_number(value) and name in _NETWORK_SETTINGS else repr(value))
    varied = {*sweep.grid, *sweep.tuned, *(name for name in seen if len(seen[name]) > 1)}
    varied -= {"n_members", "scheme"}

    present = dict.fromkeys(name for row in rows for name in row)
    first = ["dataset", "method", "split", *DECOMPOSITION]
    order = dict.fromkeys([*(f"test_{name}" for name in METRICS), *present])
    last = [name for name in order if name in present and name not in first]
    last.sort(key=lambda name: name == "effective_members")  # New columns go at the end.
    frame = pd.DataFrame(rows, columns=[*first, *last])
    shown = [{name: params.get(name) for name in varied} for params in settings]
    frame = spread_params(frame.assign(params=shown))
    return frame[[*(name for name in frame if name not in last), *last]]


def _final_columns(reduction: Reduction) -> Row:
    """Return the final fits' scores, and a classifier's terms."""
    row: Row = {f"test_{name}": value for name, value in reduction.scores.items()}
    row |= {
        "test_n_diverged": reduction.n_diverged,
        "n_parameters": reduction.metadata.n_parameters,
    }
    terms = (term for term in reduction.diversity if term["loss"] != "squared")
    return row | {f"{term['loss']}_{term['term']}": term["value"] for term in terms}


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert every column to NumPy's numbers or to text, with NaN for whatever is absent."""
    columns = {}
    for name, column in frame.reset_index(drop=True).items():
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            columns[name] = column
            continue
        values = [_cell(value) for value in column.tolist()]
        present = [value for value in values if value is not np.nan]
        if not all(map(is_number, present)) and not all(type(v) is bool for v in present):
            values = [value if value is np.nan else str(value) for value in values]
        # To a user's code 1 and 1.0 may differ, and a column of floats would not tell them apart.
        typed = column.dtype == object and name not in _NETWORK_SETTINGS and _blurred(values)
        columns[name] = pd.Series(values, dtype=object if typed or not values else None)
    return pd.DataFrame(columns)


def _blurred(values: list[Any]) -> bool:
    """Whether a plain column's file would show a whole number as the other type."""
    floats = [value for value in values if type(value) is float and value is not np.nan]
    as_counts = np.nan in values and all(value % 1 == 0 for value in floats)
    return bool(floats) and (as_counts or int in map(type, values))


def _cell(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    absent = value is None or value is pd.NA or value == "" or value != value
    return np.nan if absent else value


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
        summary = self._columns("summary", ["dataset", "method", "metric", "mean"])
        for dataset, method, metric, mean in summary.itertuples(index=False):
            if not np.isclose(means.get((dataset, method, metric), np.nan), mean, 1e-9, 0, True):
                raise InputError(
                    f"scores.csv or summary.csv in {self.root} is cut short or altered: they "
                    f"disagree on the {metric} of {method} on {dataset}"
                )
        return comparisons

    @cached_property
    def leaderboards(self) -> list[Leaderboard]:
        return leaderboards_of(self.comparisons)

    def _columns(self, name: str, columns: list[str]) -> pd.DataFrame:
        frame = self.read(name)
        if absent := [column for column in columns if column not in frame]:
            raise InputError(f"{self.root / name}.csv has no column {absent[0]}")
        for column in {"split", "value", "mean", "n_diverged"}.intersection(columns):
            if len(frame) and not pd.api.types.is_numeric_dtype(frame[column]):
                raise InputError(f"{self.root / name}.csv has text in its column {column}")
        return frame[columns]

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
        names = {inert(name): name for name in (*plan.datasets, *plan.methods, *plan.sweeps)}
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
