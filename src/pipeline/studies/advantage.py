"""NCL's advantage over the independent ensemble, at each point of the sweeps that hold both."""

from functools import partial

import numpy as np
import pandas as pd

from pipeline.analysis.significance import paired_test
from pipeline.display import figures
from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.text import (
    counted,
    described,
    exact,
    interval_note,
    joined,
    label,
    listed,
    shown,
    with_interval,
    with_labels,
)
from pipeline.record.schema import Plan
from pipeline.results.arms import (
    PLAIN_ERROR,
    PairedErrors,
    is_ncl,
    paired_errors,
)
from pipeline.results.comparisons import is_clear
from pipeline.results.frames import Results
from pipeline.results.reduction import Row
from pipeline.results.settings import ordered, point_columns, spread_params

_SHARES = ("share", "share_low", "share_high")
_SERIES = ["sweep", "dataset", "method", "baseline"]


def sections(results: Results) -> list[Section]:
    swept = [result for result in results.arms if result.arm.point]
    compared = [pair for pair in paired_errors(swept, PLAIN_ERROR) if is_ncl(pair.result.method)]
    frame = pd.DataFrame([_row(pair) for pair in compared])
    if frame.empty:
        return []
    named = with_labels(frame, results.plan)
    blocks: list[Block] = [
        Text(_finding(rows), finding=True) for _, rows in named.groupby(_SERIES, sort=False)
    ]
    blocks += _reversals(compared)
    caption = (
        "How much lower the test error of NCL's final fits is, as a share of the independent "
        "ensemble's. "
    ) + interval_note(
        frame["low"],
        "Bars are 95% intervals of the paired difference, corrected where splits share rows, and "
        "not for the number of points.",
    )
    blocks.append(FigureBlock("advantage", caption, partial(_draw, results.plan, named)))
    caption = (
        "Advantage is the baseline's error less the method's, paired by split. Share is that "
        "difference over the baseline's error."
    )
    keys = [*_SERIES, *point_columns(frame)]
    table = TableBlock(spread_params(frame), caption, "advantage", described_by=keys)
    blocks.append(Section("All points", [table], folded=True))
    return [Section("NCL's advantage over independent training", blocks)]


def _row(pair: PairedErrors) -> Row:
    arm, (error, baseline_error) = pair.result.arm, pair.means
    test = paired_test(pair.errors[1], pair.errors[0], overlap=pair.overlap)
    scale = baseline_error or np.nan
    return {
        "sweep": arm.sweep,
        "dataset": arm.dataset,
        "method": arm.method,
        "baseline": pair.baseline.arm.method,
        "metric": pair.metric,
        "error": error,
        "baseline_error": baseline_error,
        "advantage": test.difference,
        "low": test.low,
        "high": test.high,
        "p": test.p,
        "share": test.difference / scale,
        "share_low": test.low / scale,
        "share_high": np.minimum(test.high / scale, 1.0),  # No more than all of it can be saved.
        "n_splits": test.n,
        "n_diverged": pair.n_diverged,
        "params": arm.point,
    }


def _finding(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    clear = rows.loc[is_clear(rows["p"]), "advantage"]
    ahead, behind = (clear > 0).sum(), (clear < 0).sum()
    text = (
        f"On {first['dataset']}, in the sweep {first['sweep']}, {first['method']} is "
        f"significantly ahead of {first['baseline']} at {ahead} of {counted(len(rows), 'point')}, "
        f"and significantly behind at {behind}."
    )
    if unclear := len(rows) - len(clear):
        text += f" At {counted(unclear, 'point')} we cannot tell."
    if rows["n_splits"].max() < 2:
        text = (
            f"On {first['dataset']}, the sweep {first['sweep']} has too few splits to test "
            f"{first['method']} against {first['baseline']}."
        )
    known = rows.dropna(subset="share").sort_values("share", kind="stable").to_dict("records")
    ends = [
        f"{with_interval(row['share'], row['share_low'], row['share_high'], '.0%')} "
        f"at {described(row['params'])}"
        for row in known[:1] + known[1:][-1:]
    ]
    if ends:
        verb = "runs from" if len(ends) > 1 else "is"
        text += f" The advantage in {label(first['metric'])} {verb} {' to '.join(ends)}."
    if lost := rows["n_diverged"].sum():
        text += f" Left out, because a fit diverged: {counted(lost, 'pair')}."
    return text


def _reversals(compared: list[PairedErrors]) -> list[Text]:
    """Name the points at which the final fits and the resampled fits favour different methods."""
    places = []
    for pair in (pair for pair in compared if pair.splits):
        resampled, baseline = (
            np.mean([side.splits[split].term(pair.metric)[0] for split in pair.splits])
            for side in (pair.result, pair.baseline)
        )
        error, baseline_error = pair.means
        if (resampled - baseline) * (error - baseline_error) < 0:
            arm = pair.result.arm
            ahead = shown((pair.result if resampled < baseline else pair.baseline).method)
            places.append(
                f"{ahead} at {described(arm.point)} in the sweep {arm.sweep} on {arm.dataset}"
            )
    text = (
        "This section scores the final fits. The sweeps' figures show the MSE as a mean over many "
        "resampled fits, which depends less on the luck of one training set, so the two can differ "
        f"in sign. Unlike the final fits, the resampled ones favour {listed(places, most=6)}."
    )
    return [Text(text)] if places else []


def _draw(plan: Plan, frame: pd.DataFrame) -> "figures.Figure":
    """Draw the advantage, with one panel for the sweeps that share a setting and a data source."""
    rivals = len(frame[["method", "baseline"]].drop_duplicates()) > 1
    groups: dict[tuple[str, str], dict[str, list[Row]]] = {}
    for _, rows in frame.groupby(_SERIES, sort=False):
        points, (sweep, dataset, method, baseline) = list(rows["params"]), rows[_SERIES].iloc[0]
        x = max(points[0], key=lambda name: len(ordered(point[name] for point in points)))
        source = plan.datasets[dataset].source
        swept = frame.loc[frame["sweep"] == sweep, "dataset"].unique()
        alike = [name for name in swept if plan.datasets[name].source == source]
        pair = f"{method} over {baseline}" if rivals else ""
        series = joined(sweep, dataset if alike[1:] else "", pair)
        for row in rows.to_dict("records"):
            others = described({name: value for name, value in row["params"].items() if name != x})
            groups.setdefault((source, x), {}).setdefault(joined(series, others), []).append(row)

    look = figures.series_looks(sorted({name for lines in groups.values() for name in lines}))
    figure, panels = figures.panels(len(groups), columns=2 if len(groups) <= 4 else 3)
    for axes, (source, x) in zip(panels, sorted(groups), strict=True):
        lines = groups[source, x]
        values = ordered(row["params"][x] for line in lines.values() for row in line)
        for position, (name, line) in enumerate(lines.items()):
            shift = figures.dodge(position, len(lines), 0.25)
            at = [values.index(row["params"][x]) + shift for row in line]
            share, low, high = 100 * np.array([[row[key] for row in line] for key in _SHARES])
            marks = look[name]._asdict()
            axes.errorbar(at, share, yerr=figures.bars(share, low, high), elinewidth=0.7, **marks)
        axes.axhline(0, color=figures.GREY, linewidth=0.7)
        ticks = [figures.short(exact(at), 10) for at in values]
        axes.set_xticks(range(len(values)), ticks)
        metric = label(next(iter(lines.values()))[0]["metric"])
        axes.set(title=figures.short(source), xlabel=label(x), ylabel=f"{metric} saved (%)")
        axes.grid(axis="y")
    figures.legend(figure, figures.handles(look))
    return figure
