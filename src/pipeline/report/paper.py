"""The rounded tables that the page, the terminal, LaTeX and Markdown all show."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from pipeline.analysis.significance import Paired
from pipeline.display import words
from pipeline.display.blocks import TableBlock
from pipeline.display.words import ABSENT, counted, label, listed, number, p_value, plus_minus
from pipeline.record.schema import Plan
from pipeline.report.findings import smaller_budgets
from pipeline.results.arms import ArmResult, mean_of
from pipeline.results.frames import Results
from pipeline.results.settings import has_twins, is_number
from pipeline.results.standings import Contest, Difference, Standing

_TERMS = ("mse", "bias2", "noise", "variance", "covariance", "ambiguity")
_LOSSES = {
    "squared": (
        "the squared loss: expected loss = bias + variance − diversity + noise. Where no noise is "
        "given, bias includes it. Collusion is the share of diversity that is constant offsets."
    ),
    "cross_entropy": (
        "the cross-entropy: expected loss = bias + variance − diversity. Collusion is the share "
        "of the logits' spread that is constant offsets."
    ),
    "zero_one": (
        "the plurality vote's error (expected loss = bias + variance effect − diversity effect; "
        "ambiguity = good − bad diversity), and the ten measures of diversity."
    ),
}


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


def summary_table(standings: list[Standing]) -> TableBlock:
    """Tabulate one metric, with a row for each dataset and a column for each method."""
    methods = sorted({method for standing in standings for method in standing.results})
    metric, rows = standings[0].metric, []
    marks: dict[tuple[int, int], Literal["best", "tied"]] = {}
    for row, standing in enumerate(standings):
        rows.append([standing.dataset.name, *(score_text(standing, name) for name in methods)])
        if len(standing.placed) > 1 and metric.ranks:
            marks |= {(row, 1 + methods.index(method)): "best" for method in standing.best}
            marks |= {(row, 1 + methods.index(method)): "tied" for method in standing.tied}
    arms = (result.arm for standing in standings for result in standing.results.values())
    counts = sorted({arm.n_splits for arm in arms})
    splits = counted(counts[-1], "split")
    splits = f"{counts[0]} to {splits}" if counts[1:] else splits
    caption = f"Test {metric.label}: mean ± standard error over {splits}."
    if marks:
        caption += (
            f" Bold is the {words.direction(metric).best}. Italic is not clearly behind it: the "
            "95% interval of the paired difference, corrected for overlapping splits, holds 0."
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
    return TableBlock(pd.DataFrame(rows, columns=["dataset", *methods]), caption, marks=marks)


def other_metrics(results: Results, contest: Contest) -> dict[str, TableBlock]:
    """By metric, the summary tables that do not decide this contest."""
    datasets = {standing.dataset.name for standing in contest.standings}
    by_metric: dict[str, list[Standing]] = {}
    for standing in results.standings:
        if standing.dataset.name in datasets and standing.metric != contest.metric:
            by_metric.setdefault(standing.metric.name, []).append(standing)
    return {metric: summary_table(standings) for metric, standings in by_metric.items()}


def paired_table(contest: Contest) -> TableBlock:
    """Compare each method with the best on its dataset."""
    rows = []
    for standing in contest.standings:
        for method in dict.fromkeys(
            [*standing.placed, *standing.results] if standing.placed else []
        ):
            best = standing.placed[0]
            if (pair := standing.pairs.get((method, best))) and pair.n_splits:
                tests = *difference_cells(pair), p_value(pair.p_holm)
                rows.append((standing.dataset.name, method, best, *tests, pair.n_splits))
    columns = ["dataset", "method", "best", "difference", "95% interval", "p", "Holm p", "splits"]
    caption = (
        f"Each method's test {contest.metric.label} less the best method's, paired by split. Where "
        "splits share rows, intervals and p use Nadeau and Bengio's corrected variance. Holm p "
        "also allows for all the pairs of methods on a dataset; the interval does not. A "
        "difference is called clear where its interval excludes 0."
    )
    return TableBlock(pd.DataFrame(rows, columns=columns), caption, n_keys=3)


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
    return TableBlock(pd.DataFrame(rows, columns=["method", "mean rank"]), caption)


def decomposition_table(frame: pd.DataFrame) -> TableBlock:
    """Tabulate headline rows of `Results.decomposition`."""
    terms = [term for term in _TERMS if frame[term].notna().any()]
    rows = [
        (
            *(dataset, method + _lost(group), group["scheme"].iloc[0]),
            *(_over_splits(group[term]) for term in terms),
        )
        for (dataset, method), group in frame.groupby(["dataset", "method"])
    ]
    caption = (
        "The decomposition in the target's squared units: mean ± standard error over splits. On "
        "each split, MSE = bias² + noise + variance/M + (1 − 1/M) × covariance. Where no noise is "
        "given, bias² includes it."
    ) + _lost_note(frame)
    columns = ["dataset", "method", "scheme", *map(label, terms)]
    return TableBlock(pd.DataFrame(rows, columns=columns), caption, n_keys=3)


def terms_table(plan: Plan, frame: pd.DataFrame) -> TableBlock:
    """Tabulate the rows of `Results.diversity` that belong to one dataset and one loss."""
    methods = {method: method + _lost(group) for method, group in frame.groupby("method")}
    texts = {key: _over_splits(group) for key, group in frame.groupby(["term", "method"])["value"]}
    rows = [
        (label(term).replace("_", " "), *(texts.get((term, method), ABSENT) for method in methods))
        for term in frame["term"].unique()
    ]
    dataset, loss = frame[["dataset", "loss"]].iloc[0]
    schemes = {plan.arms[index].resampling.scheme for index in frame["arm"].unique()}
    caption = (
        f"On {dataset}, the terms of {_LOSSES[loss]} Mean ± standard error over splits, with "
        f"{listed(sorted(schemes))} resampling."
    ) + _lost_note(frame)
    return TableBlock(pd.DataFrame(rows, columns=["term", *methods.values()]), caption)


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
    caption = "The settings that tuning chose: the median over splits, and the range."
    return TableBlock(pd.DataFrame(rows, columns=["setting", *chosen]), caption)


def _typical(values: list[Any]) -> str:
    if has_twins(values) or not all(map(is_number, values)):
        texts = [str(value) for value in values]
        return ", ".join(f"{text} ×{texts.count(text)}" for text in sorted(set(texts)))
    low, middle, high = (
        number(float(f"{value:.3g}")) for value in np.quantile(values, [0, 0.5, 1])
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def _over_splits(values: pd.Series) -> str:
    estimate = mean_of(values.dropna())
    return number(estimate.mean) if estimate.se == 0 else plus_minus(estimate.mean, estimate.se)


def _lost(frame: pd.DataFrame) -> str:
    return "†" if frame["n_diverged"].any() else ""


def _lost_note(frame: pd.DataFrame) -> str:
    return " † Resamples that diverged are left out." if _lost(frame) else ""
