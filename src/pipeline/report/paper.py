"""The rounded tables that the page, the terminal, LaTeX and Markdown all show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analysis.significance import Paired
from pipeline.display import words
from pipeline.display.blocks import Cell, Mark, TableBlock
from pipeline.display.labels import plain
from pipeline.display.words import ABSENT, counted, label, listed, number, p_value, plus_minus
from pipeline.record.files import slug
from pipeline.record.schema import MethodSpec
from pipeline.report.findings import smaller_budgets
from pipeline.report.settings_text import notable
from pipeline.results.arms import ArmResult
from pipeline.results.frames import Results
from pipeline.results.settings import has_twins, is_number, spread_params
from pipeline.results.standings import Contest, Difference, Standing, is_clear

_PAIR = ["dataset", "method", "other", "metric", *Difference._fields]


def method_labels(specs: Mapping[str, MethodSpec], names: Mapping[Cell, str]) -> dict[Cell, str]:
    """For the cells that hold these methods' names, the labels of those that have one."""
    return {cell: specs[name].label for cell, name in names.items() if specs[name].label}


def over_splits_note(counts: Iterable[int]) -> str:
    """What a cell holds, given the numbers of splits behind the cells."""
    distinct = sorted(set(counts)) or [1]
    fewest, most = distinct[0], distinct[-1]
    if most == 1:
        return "the value on one split"
    start = "" if fewest == most else f"{fewest} to "
    return f"mean ± standard error over {start}{most} splits"


def score_text(standing: Standing, method: str) -> str:
    if not standing.has(method):
        return ABSENT
    result, estimate = standing.results[method], standing.estimate(method)
    if not estimate.n:
        return "diverged" if result.n_diverged else "missing"
    signs = "†" * standing.is_partial(method) + "‡" * (result.arm.n_trials < standing.most_trials)
    return plus_minus(estimate.mean, estimate.se) + signs


def difference_cells(test: Difference | Paired) -> tuple[str, str, str]:
    """The difference, its interval and its p-value."""
    difference = words.rounded(test.difference, (test.high - test.low) / 2)
    return difference, words.interval(test.low, test.high), p_value(test.p)


def summary_table(standings: list[Standing], order: Sequence[str] = ()) -> TableBlock:
    """Tabulate one metric, with a row for each dataset and a column for each method.

    Methods that `order` lacks come last, by name.
    """
    specs = _specs(standings)
    methods = [*(name for name in order if name in specs), *sorted(specs.keys() - set(order))]
    metric, rows = standings[0].metric, []
    marks: dict[Cell, Mark] = {}
    for row, standing in enumerate(standings):
        rows.append([standing.dataset.name, *(score_text(standing, name) for name in methods)])
        if len(standing.placed) > 1 and metric.ranks:
            marks |= {(row, 1 + methods.index(method)): "best" for method in standing.best}
            marks |= {(row, 1 + methods.index(method)): "tied" for method in standing.tied}
    arms = (result.arm for standing in standings for result in standing.results.values())
    caption = f"Test {metric.label}: {over_splits_note(arm.n_splits for arm in arms)}."
    if marks:
        caption += f" Bold is the {words.direction(metric).best}."
    if "tied" in marks.values():
        caption += (
            f" Italic is not clearly behind it by a paired t-test at 5%{_correction(standings)}."
        )
    partial = [
        f"{method} on {standing.dataset.name} has {count} of {result.arm.n_splits}"
        + (f" ({result.n_diverged} diverged)" if result.n_diverged else "")
        for standing in standings
        for method, result in standing.results.items()
        if (count := len(standing.scores[method])) and standing.is_partial(method)
    ]
    if partial:
        caption += f" † Not every split has a score: {listed(partial)}."
    if any("‡" in text for row in rows for text in row[1:]):
        caption += f" ‡ {' '.join(smaller_budgets(standings))}"
    return TableBlock(
        pd.DataFrame(rows, columns=["dataset", *methods]),
        caption,
        marks=marks,
        labels=_headings(specs, methods),
        stem=f"summary-{metric.name}",
        unrounded=_estimates(standings, methods),
    )


def _estimates(standings: list[Standing], methods: list[str]) -> pd.DataFrame:
    """The rows of summary.csv that a summary table shows."""
    rows = []
    for standing in standings:
        for method in filter(standing.has, methods):
            result, (mean, se, low, high, count) = (
                standing.results[method],
                standing.estimate(method),
            )
            counts = count, result.n_diverged, result.arm.n_splits - len(result.splits)
            keys = standing.dataset.name, method, standing.metric.name
            rows.append((*keys, mean, se, *counts, low, high))
    numbers = ["mean", "se", "n_splits", "n_diverged", "n_missing", "low", "high"]
    return pd.DataFrame(rows, columns=["dataset", "method", "metric", *numbers])


def difference_table(standings: list[Standing], methods: list[str], against: str) -> TableBlock:
    """Tabulate each method's score less that of one other, with a column for each method."""
    specs, metric = _specs(standings), standings[0].metric
    rows, numbers, partial = [], [], []
    marks: dict[Cell, Mark] = {}
    for row, standing in enumerate(standings):
        name, texts = standing.dataset.name, []
        for column, method in enumerate(methods, 1):
            if not ((pair := standing.pairs.get((method, against))) and pair.n_splits):
                texts.append(ABSENT)
                continue
            planned = standing.results[method].arm.n_splits
            if lacking := pair.n_splits < planned:
                partial.append(f"{method} on {name} has {pair.n_splits} of {planned}")
            texts.append(plus_minus(pair.difference, (pair.high - pair.low) / 2) + "†" * lacking)
            numbers.append((name, method, against, metric.name, *pair))
            if is_clear(pair.p):
                marks[row, column] = "clear"
        rows.append([name, *texts])
    baseline = plain(specs[against].label) or against
    caption = f"Test {metric.label} less that of {baseline}, paired by split."
    if metric.ranks:
        caption += f" {words.direction(metric).ahead.capitalize()} 0 is better than {baseline}."
    if any("±" in text for row in rows for text in row[1:]):
        caption += f" ± gives the 95% interval of the difference{_correction(standings)}."
    if marks:
        caption += " Bold is clear at 5%, with no correction for the number of comparisons."
    if partial:
        caption += f" † Only some splits have both scores: {listed(partial)}."
    return TableBlock(
        pd.DataFrame(rows, columns=["dataset", *methods]),
        caption,
        marks=marks,
        labels=_headings(specs, methods),
        unrounded=pd.DataFrame(numbers, columns=_PAIR),
    )


def other_metrics(results: Results, contest: Contest) -> dict[str, TableBlock]:
    """By metric, the summary tables that do not decide this contest."""
    datasets = {standing.dataset.name for standing in contest.standings}
    by_metric: dict[str, list[Standing]] = {}
    for standing in results.standings:
        if standing.dataset.name in datasets and standing.metric != contest.metric:
            by_metric.setdefault(standing.metric.name, []).append(standing)
    return {
        metric: replace(
            summary_table(standings, results.plan.method_order),
            stem=f"summary-{metric}-{contest.name}",
        )
        for metric, standings in by_metric.items()
    }


def paired_table(contest: Contest) -> TableBlock:
    """Compare each method with the best on its dataset."""
    rows, numbers = [], []
    for standing in contest.standings:
        for method in dict.fromkeys(
            [*standing.placed, *standing.results] if standing.placed else []
        ):
            best = standing.placed[0]
            if (pair := standing.pairs.get((method, best))) and pair.n_splits:
                tests = *difference_cells(pair), p_value(pair.p_holm)
                rows.append((standing.dataset.name, method, best, *tests, pair.n_splits))
                numbers.append((standing.dataset.name, method, best, contest.metric.name, *pair))
    columns = ["dataset", "method", "best", "difference", "95% interval", "p", "Holm p", "splits"]
    caption = (
        f"Each method's test {contest.metric.label} less the best method's, paired by split. Where "
        "splits share rows, intervals and p use Nadeau and Bengio's corrected variance. Holm p "
        "also allows for all the pairs of methods on a dataset; the interval does not. A "
        "difference is called clear where its interval excludes 0."
    )
    names = {(at, column): str(row[column]) for at, row in enumerate(rows) for column in (1, 2)}
    return TableBlock(
        pd.DataFrame(rows, columns=columns),
        caption,
        n_keys=3,
        labels=method_labels(_specs(contest.standings), names),
        stem=f"paired-{contest.name}",
        unrounded=pd.DataFrame(numbers, columns=_PAIR),
    )


def ranks_table(contest: Contest) -> TableBlock:
    ranking, metric = contest.ranking, contest.metric
    assert ranking
    order = np.argsort(ranking.mean_ranks, kind="stable")
    rows = [(contest.methods[at], f"{ranking.mean_ranks[at]:.2f}") for at in order]
    best = f"highest {metric.label}" if metric.higher_is_better else "lowest error"
    caption = (
        f"Mean rank over {counted(len(contest.ranked), f'{metric.task} dataset')}; 1 is the "
        f"{best}, and a method that diverged on a split ranks last."
    )
    if not ranking.reason:
        caption += f" The p-value of Friedman's test is {p_value(ranking.friedman_p)}."
    names = {(row, 0): method for row, (method, _) in enumerate(rows)}
    return TableBlock(
        pd.DataFrame(rows, columns=["method", "mean rank"]),
        caption,
        labels=method_labels(_specs(contest.standings), names),
        stem=f"ranks-{contest.name}",
        unrounded=pd.DataFrame({"method": names.values(), "mean_rank": ranking.mean_ranks[order]}),
    )


def settings_table(arms: list[ArmResult]) -> TableBlock:
    """Tabulate what tuning chose for one dataset's methods."""
    chosen = {
        result.arm.method: {
            name: _typical([params.get(name) for params in result.params.values()])
            for name in result.arm.search
        }
        for result in arms
        if result.splits and result.arm.search
    }
    names = sorted({name for texts in chosen.values() for name in texts})
    rows = [
        (label(name), *(texts.get(name, ABSENT) for texts in chosen.values())) for name in names
    ]
    dataset = arms[0].dataset.name
    by_split = [
        {"method": result.arm.method, "split": split, "params": params}
        for result in arms
        for split, params in result.params.items()
    ]
    return TableBlock(
        pd.DataFrame(rows, columns=["setting", *chosen]),
        f"The settings that tuning chose on {dataset}. A number is the median over splits, "
        "followed by the range if they differ, and other values are counted.",
        labels=_headings({result.arm.method: result.method for result in arms}, list(chosen)),
        stem=f"chosen-{slug(dataset)}",
        unrounded=spread_params(pd.DataFrame(by_split, columns=["method", "split", "params"])),
    )


def given_table(arms: list[ArmResult]) -> TableBlock:
    """Tabulate what one dataset's methods were given, in one sweep or outside any."""
    given = {method: texts for (_, method), texts in notable(result.arm for result in arms).items()}
    rows = [
        (label(name), *(texts.get(name, ABSENT).removeprefix("= ") for texts in given.values()))
        for name in dict.fromkeys(name for texts in given.values() for name in texts)
    ]
    dataset, sweep = arms[0].arm.dataset, arms[0].arm.sweep
    place = f"{dataset}, beside the grid of the sweep {sweep}" if sweep else dataset
    return TableBlock(
        pd.DataFrame(rows, columns=["setting", *given]),
        f"What each method was given on {place}. Any other setting has its default.",
        labels=_headings({result.arm.method: result.method for result in arms}, list(given)),
        stem="-".join(["given", *map(slug, filter(None, (sweep, dataset)))]),
    )


def _typical(values: list[Any]) -> str:
    if has_twins(values) or not all(map(is_number, values)):
        texts = [str(value) for value in values]
        return ", ".join(f"{text} ×{texts.count(text)}" for text in sorted(set(texts)))
    low, middle, high = (
        number(float(f"{value:.3g}")) for value in np.quantile(values, [0, 0.5, 1], method="lower")
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def _specs(standings: list[Standing]) -> dict[str, MethodSpec]:
    results = (result for standing in standings for result in standing.results.values())
    return {result.arm.method: result.method for result in results}


def _headings(specs: Mapping[str, MethodSpec], methods: list[str]) -> dict[Cell, str]:
    return method_labels(specs, {(-1, column): name for column, name in enumerate(methods, 1)})


def _correction(standings: list[Standing]) -> str:
    overlapping = any(standing.dataset.overlap for standing in standings)
    return ", corrected for splits that share rows" if overlapping else ""
