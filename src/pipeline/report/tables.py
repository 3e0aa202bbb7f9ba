"""The CSV tables of a record. docs/report.md lists their columns."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import METRICS
from pipeline.display.blocks import Block, TableBlock, walk
from pipeline.record.files import slug
from pipeline.record.schema import Sweep
from pipeline.record.versions import FIRST_VALUES
from pipeline.results.comparisons import PAIR_COLUMNS, Comparison, MetricGroup, Verdict, by_metric
from pipeline.results.frames import DECOMPOSITION, Results, decomposition_row, headline
from pipeline.results.reduction import Reduction, Row
from pipeline.results.settings import is_number, spread_params, with_settings

_NETWORK_SETTINGS = {*FIRST_VALUES, "gamma"}


def csv_tables(results: Results, studies: Sequence[Block]) -> dict[str, pd.DataFrame]:
    """Build every CSV table by its stem, with the values that `pandas.read_csv` finds in its file.

    The tables that need no study are there even when empty, so that programs can rely on them.
    """
    verdicts = [verdict for one in results.deciding for verdict in one.verdicts.values()]
    baselines = [verdict for one in results.deciding for verdict in one.baseline_verdicts]
    groups = by_metric(results.deciding)
    tables = {
        "leaderboard": results.leaderboard.frame,
        "verdicts": pd.DataFrame(verdicts, columns=Verdict._fields),
        "baseline_verdicts": pd.DataFrame(baselines, columns=Verdict._fields),
        "bad_rows": headline(results.bad_rows),
        "summary": headline(results.summary),
        "scores": headline(results.scores),
        "decomposition": headline(results.decomposition),
        "diversity": headline(results.diversity),
        "best_params": spread_params(headline(results.best_params)),
        "fits": headline(results.fits),
        "blends": headline(results.blends),
        "paired": _paired(results.comparisons),
        "ranks": _ranks(groups),
        "rank_tests": _rank_tests(groups),
        "trials": with_settings(_with_points(results, results.trials), results.trial_settings()),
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
    return pd.DataFrame(rows, columns=PAIR_COLUMNS)


def _ranks(groups: list[MetricGroup]) -> pd.DataFrame:
    rows = [
        (group.name, method, rank, len(group.ranked), group.ranking.friedman_p)
        for group in groups
        if group.ranking
        for method, rank in zip(group.methods, group.ranking.mean_ranks, strict=True)
    ]
    return pd.DataFrame(rows, columns=["task", "method", "mean_rank", "n_datasets", "friedman_p"])


def _rank_tests(groups: list[MetricGroup]) -> pd.DataFrame:
    rows = [
        (group.name, method, other, group.ranking.pairwise_p[row, column])
        for group in groups
        if group.ranking and not group.ranking.reason
        for (row, method), (column, other) in combinations(enumerate(group.methods), 2)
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
