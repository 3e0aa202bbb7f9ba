"""Every CSV table. docs/report.md lists their columns."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pipeline.record.files import slug
from pipeline.record.schema import Sweep, Unit
from pipeline.report.blocks import Block, Table, walk
from pipeline.report.reduction import METRICS, Reduction, Row
from pipeline.report.results import (
    DECOMPOSITION,
    Results,
    decomposition_row,
    headline,
    is_number,
    spread_params,
)
from pipeline.report.standings import Difference, Ranks, Standing, ranks, standings
from pipeline.report.studies import study_blocks
from pipeline.report.tuning import edges

Tables = dict[str, pd.DataFrame]


def result_tables(results: Results) -> Tables:
    """By file stem, with the values that `pandas.read_csv` finds in the files."""
    return common_tables(results, standings(results)) | named_tables(study_blocks(results))


def common_tables(results: Results, every: list[Standing]) -> Tables:
    """The tables that need no study. All are there even when empty, for programs to rely on."""
    ranked = ranks(every)
    tables = {
        "summary": headline(results.summary),
        "scores": headline(results.scores),
        "decomposition": headline(results.decomposition),
        "diversity": headline(results.diversity),
        "best_params": spread_params(headline(results.best_params)),
        "fits": headline(results.fits),
        "paired": _paired(every),
        "ranks": _ranks(ranked),
        "rank_tests": _rank_tests(ranked),
        "trials": spread_params(_with_points(results, results.trials)),
        "edges": _with_points(results, edges(results)),
        "checkpoints": _with_points(results, results.checkpoints),
        "missing": _with_points(results, results.missing),
        "timing": _with_points(results, results.timing),
    }
    outcomes = defaultdict(list)
    for (index, split), each in results.reductions.items():
        outcomes[results.units[index].sweep].append((results.units[index], split, each))
    for name, sweep in results.plan.sweeps.items():
        tables[sweep_stem(name)] = _sweep(sweep, outcomes[name])
    return {name: _plain(frame) for name, frame in tables.items()}


def named_tables(blocks: Sequence[Block]) -> Tables:
    tables = (each for each in walk(blocks) if isinstance(each, Table))
    return {table.name: _plain(table.frame) for table in tables if table.name}


def sweep_stem(name: str) -> str:
    return f"sweep_{slug(name)}"


def point_text(unit: Unit) -> str:
    return ", ".join(f"{name}={unit.point[name]}" for name in sorted(unit.point))


def _with_points(results: Results, frame: pd.DataFrame) -> pd.DataFrame:
    """Say which sweep and grid point a row is of, in place of its unit's position."""
    texts = {index: point_text(unit) for index, unit in results.units.items()}
    frame = frame.assign(point=[texts[index] for index in frame["unit"]]).drop(columns="unit")
    first = ["dataset", "method", "sweep", "point"]
    return frame[[*first, *(name for name in frame if name not in first)]]


def _paired(every: list[Standing]) -> pd.DataFrame:
    rows = [
        (each.dataset.name, *pair, each.metric, *each.pairs[pair])
        for each in every
        for pair in sorted(each.pairs)
    ]
    return pd.DataFrame(rows, columns=["dataset", "method", "other", "metric", *Difference._fields])


def _ranks(ranked: list[Ranks]) -> pd.DataFrame:
    rows = [
        (each.task, method, rank, len(each.datasets), each.ranking.friedman_p)
        for each in ranked
        if each.ranking
        for method, rank in zip(each.methods, each.ranking.mean_ranks, strict=True)
    ]
    return pd.DataFrame(rows, columns=["task", "method", "mean_rank", "n_datasets", "friedman_p"])


def _rank_tests(ranked: list[Ranks]) -> pd.DataFrame:
    rows = [
        (each.task, method, other, each.ranking.pairwise_p[row, column])
        for each in ranked
        if each.ranking and not each.ranking.reason
        for (row, method), (column, other) in combinations(enumerate(each.methods), 2)
    ]
    return pd.DataFrame(rows, columns=["task", "method", "other", "p_holm"])


def _sweep(sweep: Sweep, outcomes: list[tuple[Unit, int, Reduction]]) -> pd.DataFrame:
    settings = [each.facts.params | unit.point for unit, _, each in outcomes]
    seen = defaultdict(set)
    for params in settings:
        for name, value in params.items():
            seen[name].add(value if is_number(value) else repr(value))
    varied = {*sweep.grid, *sweep.tuned, *(name for name in seen if len(seen[name]) > 1)}
    varied -= {"n_members", "scheme"}

    rows = [
        {"dataset": unit.dataset, "method": unit.method, "split": split}
        | decomposition_row(unit, each)
        | _final_columns(each)
        for unit, split, each in outcomes
    ]
    found = dict.fromkeys(name for row in rows for name in row)
    first = ["dataset", "method", "split", *DECOMPOSITION]
    metrics = [f"test_{name}" for names in METRICS.values() for name in names]
    last = [name for name in dict.fromkeys([*metrics, *found]) if name in found]
    last = [name for name in last if name not in first]
    frame = pd.DataFrame(rows, columns=[*first, *last])
    shown = [{name: each.get(name) for name in varied} for each in settings]
    frame = spread_params(frame.assign(params=shown))
    return frame[[*(name for name in frame if name not in last), *last]]


def _final_columns(each: Reduction) -> Row:
    """The final fits' scores, and a classifier's terms."""
    row: Row = {f"test_{name}": value for name, value in each.scores.items()}
    row |= {"test_n_diverged": each.n_diverged, "n_parameters": each.facts.n_parameters}
    terms = (term for term in each.diversity if term["loss"] != "squared")
    return row | {f"{term['loss']}_{term['term']}": term["value"] for term in terms}


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    """With NumPy's numbers, text, and NaN for whatever is absent."""
    columns = {}
    for name, column in frame.reset_index(drop=True).items():
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            columns[name] = column
            continue
        values = [_cell(value) for value in column.tolist()]
        present = [value for value in values if value is not np.nan]
        if not all(map(is_number, present)) and not all(type(v) is bool for v in present):
            values = [value if value is np.nan else str(value) for value in values]
        columns[name] = pd.Series(values, dtype=None if values else object)
    return pd.DataFrame(columns)


def _cell(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    absent = value is None or value is pd.NA or value == "" or value != value
    return np.nan if absent else value
