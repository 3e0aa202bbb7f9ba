"""The rounded tables of scores, their differences and their ranks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from pipeline.display.blocks import Cell, Mark, TableBlock
from pipeline.display.text import (
    ABSENT,
    counted,
    direction,
    every,
    interval,
    labels_of,
    listed,
    p_value,
    plus_minus,
    rounded,
    shown,
    span,
)
from pipeline.record.schema import MethodSpec
from pipeline.results.comparisons import PAIR_COLUMNS, Comparison, MetricGroup, by_metric
from pipeline.results.frames import Results


def over_splits_note(counts: Iterable[int]) -> str:
    """Say what a cell holds, given the numbers of splits behind the cells."""
    distinct = sorted(set(counts)) or [1]
    fewest, most = distinct[0], distinct[-1]
    if most == 1:
        return "the value on one split"
    start = "" if fewest == most else f"{fewest} to "
    return f"mean ± standard error over {start}{most} splits"


def score_text(comparison: Comparison, method: str) -> str:
    if not comparison.has(method):
        return ABSENT
    result, estimate = comparison.results[method], comparison.estimate(method)
    if not estimate.n:
        return "diverged" if result.n_diverged else "missing"
    text = plus_minus(estimate.mean, estimate.se)
    if comparison.is_partial(method):
        text += "†"
    if comparison.had_fewer_trials(method):
        text += "‡"
    return text


def specs_of(comparisons: Iterable[Comparison]) -> dict[str, MethodSpec]:
    results = (result for comparison in comparisons for result in comparison.results.values())
    return {result.arm.method: result.method for result in results}


def marks_of(comparison: Comparison) -> dict[str, Mark]:
    """Set the best method in bold, or else those that may be the best in italics."""
    if not (comparison.metric.ranks and comparison.splits[1:] and comparison.placed[1:]):
        return {}
    words = {method: comparison.verdicts[method].verdict for method in comparison.placed}
    return {
        m: "bold" if word == "best" else "italic" for m, word in words.items() if word != "behind"
    }


def budgets_note(comparisons: list[Comparison]) -> str:
    """Return a caption's sentence on the methods that had fewer trials than another, if any."""
    trials: dict[str, list[int]] = defaultdict(list)
    most = []
    for comparison in comparisons:
        for method in filter(comparison.had_fewer_trials, comparison.results):
            result = comparison.results[method]
            trials[shown(result.method)].append(result.arm.n_trials)
            most.append(comparison.most_trials)
    if not trials:
        return ""
    counts = every(f"{name} had {span(own)}" for name, own in trials.items())
    return f" ‡ Fewer tuning trials than another method's {span(most)}: {counts}."


def summary_table(comparisons: list[Comparison], order: Sequence[str] = ()) -> TableBlock:
    """Tabulate one metric, with a row for each dataset and a column for each method.

    Methods that `order` lacks come last, by name.
    """
    specs = specs_of(comparisons)
    methods = [*(name for name in order if name in specs), *sorted(specs.keys() - set(order))]
    metric, rows = comparisons[0].metric, []
    marks: dict[Cell, Mark] = {}
    for row, comparison in enumerate(comparisons):
        rows.append([comparison.dataset.name, *(score_text(comparison, name) for name in methods)])
        marks |= {(row, 1 + methods.index(m)): mark for m, mark in marks_of(comparison).items()}
    arms = [result.arm for comparison in comparisons for result in comparison.results.values()]
    caption = f"Test {metric.label}: {over_splits_note(arm.n_splits for arm in arms)}."
    if "bold" in marks.values():
        caption += " Bold is best: every other method is behind it."
    if "italic" in marks.values():
        caption += " Italic is not shown to be behind another method."
    partial = [
        f"{shown(result.method)} on {comparison.dataset.name} has {count} of {result.arm.n_splits}"
        + (f" ({result.n_diverged} diverged)" if result.n_diverged else "")
        for comparison in comparisons
        for method, result in comparison.results.items()
        if (count := len(comparison.scores[method])) and comparison.is_partial(method)
    ]
    if partial:
        caption += f" † Not every split has a score: {listed(partial)}."
    caption += budgets_note(comparisons)
    for name in methods:
        if sources := {source for arm in arms if arm.method == name for source in arm.sources}:
            names = (shown(specs[one]) if one in specs else one for one in sorted(sources))
            caption += f" {shown(specs[name])} draws on all the trials of {listed(names)}."
    return TableBlock(
        pd.DataFrame(rows, columns=["dataset", *methods]),
        caption,
        marks=marks,
        labels=labels_of(specs.values()),
        by_method=True,
        stem=f"summary-{metric.name}",
        unrounded=_estimates(comparisons, methods),
    )


def _estimates(comparisons: list[Comparison], methods: list[str]) -> pd.DataFrame:
    """Return the rows of summary.csv that a summary table shows."""
    rows = []
    for comparison in comparisons:
        for method in filter(comparison.has, methods):
            result = comparison.results[method]
            mean, se, low, high, count = comparison.estimate(method)
            counts = count, result.n_diverged, result.arm.n_splits - len(result.splits)
            keys = comparison.dataset.name, method, comparison.metric.name
            rows.append((*keys, mean, se, *counts, low, high))
    numbers = ["mean", "se", "n_splits", "n_diverged", "n_missing", "low", "high"]
    return pd.DataFrame(rows, columns=["dataset", "method", "metric", *numbers])


def difference_table(comparisons: list[Comparison], methods: list[str], against: str) -> TableBlock:
    """Tabulate each method's score less that of one other, with a column for each method."""
    specs, metric = specs_of(comparisons), comparisons[0].metric
    rows, numbers, partial = [], [], []
    marks: dict[Cell, Mark] = {}
    for row, comparison in enumerate(comparisons):
        name, texts = comparison.dataset.name, []
        for column, method in enumerate(methods, 1):
            if not ((pair := comparison.pairs.get((method, against))) and pair.n_splits):
                texts.append(ABSENT)
                continue
            planned = comparison.results[method].arm.n_splits
            half_width = (pair.high - pair.low) / 2
            texts.append(plus_minus(pair.difference, half_width))
            ends = comparison.possible(method, against, pair.low, pair.high)
            if ends[0] > pair.low or ends[1] < pair.high:
                texts[-1] = f"{rounded(pair.difference, half_width)} ({interval(*ends)})"
            if pair.n_splits < planned:
                texts[-1] += "†"
                partial.append(f"{shown(specs[method])} on {name} has {pair.n_splits} of {planned}")
            if comparison.among({*methods, against}).had_fewer_trials(method):
                texts[-1] += "‡"
            numbers.append((name, method, against, metric.name, *pair))
            if metric.ranks and comparison.differ(method, against):
                marks[row, column] = "bold"
        rows.append([name, *texts])
    baseline = shown(specs[against])
    caption = f"Test {metric.label} less that of {baseline}, paired by split."
    if metric.ranks:
        caption += f" {direction(metric).ahead.capitalize()} 0 is better than {baseline}."
    if any(comparison.splits[1:] for comparison in comparisons):
        caption += " Each has the 95% interval of that pair alone"
        shared = any(comparison.dataset.overlap for comparison in comparisons)
        caption += ", corrected for splits that share rows." if shared else "."
    if marks:
        caption += " Bold is a difference that a verdict rests on."
    if partial:
        caption += f" † Only some splits have both scores: {listed(partial)}."
    caption += budgets_note([comparison.among({*methods, against}) for comparison in comparisons])
    return TableBlock(
        pd.DataFrame(rows, columns=["dataset", *methods]),
        caption,
        marks=marks,
        labels=labels_of(specs.values()),
        by_method=True,
        unrounded=pd.DataFrame(numbers, columns=PAIR_COLUMNS),
    )


def other_metrics(results: Results, group: MetricGroup) -> dict[str, TableBlock]:
    """Tabulate each metric that does not decide this group's datasets, by the metric's name."""
    datasets = {comparison.dataset.name for comparison in group.comparisons}
    others = by_metric(one for one in results.comparisons if one.dataset.name in datasets)
    return {
        other.metric.name: replace(
            summary_table(other.comparisons, results.plan.method_order),
            stem=f"summary-{other.metric.name}-{group.name}",
        )
        for other in others
        if other.metric != group.metric
    }


def ranks_table(group: MetricGroup) -> TableBlock:
    ranking, metric = group.ranking, group.metric
    assert ranking
    ranks = pd.DataFrame({"method": group.methods, "mean_rank": ranking.mean_ranks})
    ranks = ranks.sort_values("mean_rank", kind="stable")
    caption = (
        f"Mean rank over {counted(len(group.ranked), f'{metric.task} dataset')}; 1 is the "
        f"{direction(metric).best} {metric.label}. A method that diverged on a split ranks last."
    )
    names = (comparison.dataset.name for comparison in group.comparisons)
    if left_out := [name for name in names if name not in group.ranked]:
        caption += f" Left out, for missing results: {listed(left_out)}."
    if not ranking.reason:
        caption += f" The p-value of Friedman's test is {p_value(ranking.friedman_p)}."
    rows = [(method, f"{rank:.2f}") for method, rank in ranks.itertuples(index=False)]
    frame = pd.DataFrame(rows, columns=["method", "mean rank"])
    return TableBlock(frame, caption, stem=f"ranks-{group.name}", unrounded=ranks)
