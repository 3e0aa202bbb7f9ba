"""The rounded tables that the page, the terminal, LaTeX and Markdown all show.

Terms that add up are given to the same decimal place.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analysis.significance import Paired
from pipeline.display.blocks import Cell, Mark, TableBlock
from pipeline.display.labels import plain
from pipeline.display.text import (
    ABSENT,
    EFFECTIVE_MEMBERS,
    bias_label,
    common_places,
    counted,
    direction,
    fixed,
    interval,
    label,
    listed,
    number,
    one_predictor_note,
    p_value,
    plus_minus,
    rounded,
)
from pipeline.record.files import slug
from pipeline.record.schema import MethodSpec, Plan
from pipeline.report.plots.curves import Band, arm_bands
from pipeline.report.verdicts import smaller_budgets
from pipeline.results.arms import ArmResult, mean_of
from pipeline.results.frames import (
    Results,
    has_weights,
    headline,
    is_rounding_error,
    squared_shares,
    without_diversity,
)
from pipeline.results.leaderboard import Comparison, Difference, Leaderboard, is_clear

_PAIR = ["dataset", "method", "other", "metric", *Difference._fields]
_SUMMED = (
    *("mse", "bias2", "ensemble_variance", "expected_loss", "bias", "noise"),
    *("variance", "diversity", "variance_effect", "diversity_effect"),
)
_SUMS = {
    "squared": "the squared loss: expected loss = bias + variance − diversity",
    "cross_entropy": "the cross-entropy: expected loss = bias + variance − diversity",
    "zero_one": (
        "the plurality vote's error: expected loss = bias + variance effect − diversity effect"
    ),
}
_COLLUSION = {
    "squared": " Collusion is the share of diversity that is constant offsets.",
    "cross_entropy": " Collusion is the share of the logits' spread that is constant offsets.",
}
_SHARES = {
    "total": "MSE",
    "bias": "bias²",
    "noise": "noise",
    "variance": "variance/M",
    "covariance": "(1 − 1/M) covariance",
}


def method_labels(specs: Mapping[str, MethodSpec], names: Mapping[Cell, str]) -> dict[Cell, str]:
    """Map the cells that hold these methods' names to their labels, where they have one."""
    return {cell: specs[name].label for cell, name in names.items() if specs[name].label}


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


def difference_cells(test: Difference | Paired) -> tuple[str, str, str]:
    """Format a difference, its interval and its p-value."""
    difference = rounded(test.difference, (test.high - test.low) / 2)
    return difference, interval(test.low, test.high), p_value(test.p)


def summary_table(comparisons: list[Comparison], order: Sequence[str] = ()) -> TableBlock:
    """Tabulate one metric, with a row for each dataset and a column for each method.

    Methods that `order` lacks come last, by name.
    """
    specs = _specs(comparisons)
    methods = [*(name for name in order if name in specs), *sorted(specs.keys() - set(order))]
    metric, rows = comparisons[0].metric, []
    marks: dict[Cell, Mark] = {}
    for row, comparison in enumerate(comparisons):
        rows.append([comparison.dataset.name, *(score_text(comparison, name) for name in methods)])
        if len(comparison.placed) > 1 and metric.ranks:
            marks |= {(row, 1 + methods.index(method)): "best" for method in comparison.best}
            marks |= {(row, 1 + methods.index(method)): "tied" for method in comparison.tied}
    arms = [result.arm for comparison in comparisons for result in comparison.results.values()]
    caption = f"Test {metric.label}: {over_splits_note(arm.n_splits for arm in arms)}."
    if marks:
        caption += f" Bold is the {direction(metric).best}."
    if "tied" in marks.values():
        caption += (
            f" Italic is not clearly behind it by a paired t-test at 5%{_correction(comparisons)}."
        )
    partial = [
        f"{method} on {comparison.dataset.name} has {count} of {result.arm.n_splits}"
        + (f" ({result.n_diverged} diverged)" if result.n_diverged else "")
        for comparison in comparisons
        for method, result in comparison.results.items()
        if (count := len(comparison.scores[method])) and comparison.is_partial(method)
    ]
    if partial:
        caption += f" † Not every split has a score: {listed(partial)}."
    if any("‡" in text for row in rows for text in row[1:]):
        caption += f" ‡ {' '.join(smaller_budgets(comparisons))}"
    for name in methods:
        if sources := {source for arm in arms if arm.method == name for source in arm.sources}:
            caption += f" {name} draws on all the trials of {listed(sorted(sources))}."
    return TableBlock(
        pd.DataFrame(rows, columns=["dataset", *methods]),
        caption,
        marks=marks,
        labels=method_headings(specs, methods),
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
    specs, metric = _specs(comparisons), comparisons[0].metric
    rows, numbers, partial = [], [], []
    marks: dict[Cell, Mark] = {}
    for row, comparison in enumerate(comparisons):
        name, texts = comparison.dataset.name, []
        for column, method in enumerate(methods, 1):
            if not ((pair := comparison.pairs.get((method, against))) and pair.n_splits):
                texts.append(ABSENT)
                continue
            planned = comparison.results[method].arm.n_splits
            texts.append(plus_minus(pair.difference, (pair.high - pair.low) / 2))
            if pair.n_splits < planned:
                texts[-1] += "†"
                partial.append(f"{method} on {name} has {pair.n_splits} of {planned}")
            numbers.append((name, method, against, metric.name, *pair))
            if is_clear(pair.p):
                marks[row, column] = "clear"
        rows.append([name, *texts])
    baseline = plain(specs[against].label) or against
    caption = f"Test {metric.label} less that of {baseline}, paired by split."
    if metric.ranks:
        caption += f" {direction(metric).ahead.capitalize()} 0 is better than {baseline}."
    if any("±" in text for row in rows for text in row[1:]):
        caption += f" ± gives the 95% interval of the difference{_correction(comparisons)}."
    if marks:
        caption += " Bold is clear at 5%, with no correction for the number of comparisons."
    if partial:
        caption += f" † Only some splits have both scores: {listed(partial)}."
    return TableBlock(
        pd.DataFrame(rows, columns=["dataset", *methods]),
        caption,
        marks=marks,
        labels=method_headings(specs, methods),
        unrounded=pd.DataFrame(numbers, columns=_PAIR),
    )


def other_metrics(results: Results, leaderboard: Leaderboard) -> dict[str, TableBlock]:
    """Tabulate each metric that does not decide this leaderboard, by the metric's name."""
    datasets = {comparison.dataset.name for comparison in leaderboard.comparisons}
    by_metric: dict[str, list[Comparison]] = {}
    for comparison in results.comparisons:
        if comparison.dataset.name in datasets and comparison.metric != leaderboard.metric:
            by_metric.setdefault(comparison.metric.name, []).append(comparison)
    return {
        metric: replace(
            summary_table(comparisons, results.plan.method_order),
            stem=f"summary-{metric}-{leaderboard.name}",
        )
        for metric, comparisons in by_metric.items()
    }


def paired_table(leaderboard: Leaderboard) -> TableBlock:
    """Compare each method with the best on its dataset."""
    rows, numbers = [], []
    for comparison in leaderboard.comparisons:
        for method in dict.fromkeys(
            [*comparison.placed, *comparison.results] if comparison.placed else []
        ):
            best = comparison.placed[0]
            if (pair := comparison.pairs.get((method, best))) and pair.n_splits:
                tests = *difference_cells(pair), p_value(pair.p_holm)
                rows.append((comparison.dataset.name, method, best, *tests, pair.n_splits))
                numbers.append(
                    (comparison.dataset.name, method, best, leaderboard.metric.name, *pair)
                )
    columns = ["dataset", "method", "best", "difference", "95% interval", "p", "Holm p", "splits"]
    caption = (
        f"Each method's test {leaderboard.metric.label} less the best method's, paired by split. "
        "Where splits share rows, intervals and p use Nadeau and Bengio's corrected variance. "
        "Holm p also allows for all the pairs of methods on a dataset; the interval does not. A "
        "difference is called clear where its interval excludes 0."
    )
    names = {(at, column): str(row[column]) for at, row in enumerate(rows) for column in (1, 2)}
    return TableBlock(
        pd.DataFrame(rows, columns=columns),
        caption,
        n_keys=3,
        labels=method_labels(_specs(leaderboard.comparisons), names),
        stem=f"paired-{leaderboard.name}",
        unrounded=pd.DataFrame(numbers, columns=_PAIR),
    )


def ranks_table(leaderboard: Leaderboard) -> TableBlock:
    ranking, metric = leaderboard.ranking, leaderboard.metric
    assert ranking
    order = np.argsort(ranking.mean_ranks, kind="stable")
    rows = [(leaderboard.methods[at], f"{ranking.mean_ranks[at]:.2f}") for at in order]
    best = f"highest {metric.label}" if metric.higher_is_better else "lowest error"
    caption = (
        f"Mean rank over {counted(len(leaderboard.ranked), f'{metric.task} dataset')}; 1 is the "
        f"{best}, and a method that diverged on a split ranks last."
    )
    if not ranking.reason:
        caption += f" The p-value of Friedman's test is {p_value(ranking.friedman_p)}."
    names = {(row, 0): method for row, (method, _) in enumerate(rows)}
    return TableBlock(
        pd.DataFrame(rows, columns=["method", "mean rank"]),
        caption,
        labels=method_labels(_specs(leaderboard.comparisons), names),
        stem=f"ranks-{leaderboard.name}",
        unrounded=pd.DataFrame({"method": names.values(), "mean_rank": ranking.mean_ranks[order]}),
    )


def _specs(comparisons: list[Comparison]) -> dict[str, MethodSpec]:
    results = (result for comparison in comparisons for result in comparison.results.values())
    return {result.arm.method: result.method for result in results}


def method_headings(specs: Mapping[str, MethodSpec], methods: list[str]) -> dict[Cell, str]:
    return method_labels(specs, {(-1, column): name for column, name in enumerate(methods, 1)})


def _correction(comparisons: list[Comparison]) -> str:
    overlapping = any(comparison.dataset.overlap for comparison in comparisons)
    return ", corrected for splits that share rows" if overlapping else ""


def decomposition_table(plan: Plan, frame: pd.DataFrame) -> TableBlock:
    """Tabulate the rows of `Results.decomposition` that belong to no sweep."""
    shares = squared_shares(frame)
    summed = [name for name in _SHARES if name == "total" or shares[name].notna().any()]
    others = [name for name in ("variance", "covariance", "ambiguity") if frame[name].notna().any()]
    rows, methods = [], []
    for dataset, by_dataset in frame.groupby("dataset"):
        for method in plan.in_order(by_dataset["method"]):
            group = by_dataset[by_dataset["method"] == method]
            own = shares.reindex(group.index)
            if own["covariance"].notna().any():  # A split with one member has a share of 0.
                own["covariance"] = own["covariance"].fillna(own["total"] * 0)
            parts = _alike({name: own[name] for name in summed})
            rest = [_over_splits(group[name], group["mse"].mean()) for name in others]
            scheme = group["scheme"].iloc[0] + _lost(group)
            rows.append((dataset, method, scheme, *parts.values(), *rest))
            methods.append(method)
    names = [_SHARES[name] for name in summed]
    if "noise" not in summed:
        names = [name.replace("bias²", "bias² + noise") for name in names]
    caption = (
        f"The decomposition in the target's squared units: {over_splits_note(_counts(frame))}. "
        f"Up to rounding, MSE = {' + '.join(names[1:])}. Each split's terms are weighted by its "
        "own M."
    )
    if has_weights(frame):
        caption += f" {EFFECTIVE_MEMBERS}"
    if "noise" in summed and frame["noise"].isna().any():
        caption += " Where no noise is given, bias² includes it."
    if frame.loc[shares.index, "covariance"].isna().any():
        caption += " Where there is no covariance, variance/M is that of the whole predictor."
    columns = ["dataset", "method", "scheme", *names, *others]
    datasets = frame["dataset"].unique()
    return TableBlock(
        pd.DataFrame(rows, columns=columns),
        caption + _lost_note(frame),
        n_keys=2,
        labels=method_labels(plan.methods, {(row, 1): name for row, name in enumerate(methods)}),
        stem="decomposition" + (f"-{slug(datasets[0])}" if len(datasets) == 1 else ""),
        unrounded=headline(frame),
    )


def terms_table(plan: Plan, frame: pd.DataFrame) -> TableBlock:
    """Tabulate the rows of `Results.diversity` that belong to one dataset and one loss."""
    dataset, loss = frame[["dataset", "loss"]].iloc[0]
    present, methods = list(frame["term"].unique()), plan.in_order(frame["method"])
    summed = [term for term in _SUMMED if term in present]
    terms = [*summed, *(term for term in present if term not in summed)]
    columns = []
    for method in methods:
        rows = frame[frame["method"] == method]
        values = {term: rows.loc[rows["term"] == term, "value"] for term in terms}
        n_splits = len(values[summed[0]])
        for term in summed:
            if len(values[term]):  # A split that counts as one predictor adds no diversity.
                padded = values[term].reset_index(drop=True).reindex(range(n_splits), fill_value=0)
                values[term] = padded
        texts = _alike({term: values[term] for term in summed})
        texts[summed[0]] += _lost(rows)
        total = values[summed[0]].mean()
        columns.append([texts.get(term) or _over_splits(values[term], total) for term in terms])
    schemes = {plan.arms[index].resampling.scheme for index in frame["arm"].unique()}
    caption = f"On {dataset}, the terms of {_SUMS[loss]}"
    if "noise" in terms:
        caption += " + noise"
    caption += ", up to rounding. Bias and variance are means over the members."
    caption += one_predictor_note(without_diversity(frame))
    if loss == "squared" and "noise" not in terms:
        caption += " Bias includes the noise, which is unknown."
    if "collusion" in terms:
        caption += _COLLUSION[loss]
    if "good_diversity" in terms:
        caption += (
            " Measures of diversity follow, for members of equal weight, and ambiguity = good − "
            "bad diversity."
        )
    caption += f" With {listed(sorted(schemes))} resampling: {over_splits_note(_counts(frame))}."
    caption += _lost_note(frame)
    names = [label(term).replace("_", " ") for term in terms]
    return TableBlock(
        pd.DataFrame(zip(names, *columns, strict=True), columns=["term", *methods]),
        caption,
        labels=method_labels(plan.methods, {(-1, at): name for at, name in enumerate(methods, 1)}),
        stem=f"diversity-{loss}-{slug(dataset)}",
        unrounded=headline(frame),
    )


def points_table(arms: list[ArmResult]) -> TableBlock:
    """Tabulate one sweep's points on one dataset."""
    dataset, sweep = arms[0].dataset, arms[0].arm.sweep
    regression = dataset.task == "regression"
    summed = ("mse", "bias2", "noise", "ensemble_variance") if regression else _SUMMED[3:]

    def heading(term: str) -> str:
        if term == "bias2":
            return bias_label(dataset)
        return f"test {label(term[5:])}" if term.startswith("test_") else label(term)

    rows, numbers = [], []
    for result in arms:
        bands = arm_bands(result)
        if "mse" in bands and dataset.noise is not None:
            bands["noise"] = Band(dataset.noise, 0.0)
        finals = [term for term in bands if term.startswith("test_")]
        order = dict.fromkeys([*(term for term in summed if term in bands), *bands])
        places = common_places(*bands.get(summed[0], Band())[:2])
        keys: dict[str, Any] = {"method": result.arm.method, "point": result.point_text}
        row = dict(keys)
        for term in [*(term for term in order if term not in finals), *finals]:
            value, half_width, diverged = bands[term]
            if diverged or pd.notna(value):
                text = plus_minus(value, half_width) if term in finals else fixed(value, places)
                if diverged:
                    text = "diverged" if pd.isna(value) else f"{text}†"
                row[heading(term)] = text
        rows.append(row)
        numbers.append(keys | {term: band.value for term, band in bands.items()})
    frame = pd.DataFrame(rows)
    caption = f"Sweep {sweep} on {dataset.name}. Test scores are the final fits': "
    caption += f"{over_splits_note([result.arm.n_splits for result in arms])}."
    if heading(summed[0]) in frame:
        parts = " + ".join(heading(term) for term in summed[1:] if heading(term) in frame)
        caption += (
            f" The other columns are means over the resampled fits, and up to rounding "
            f"{heading(summed[0])} = {parts.replace('+ diversity', '− diversity')}."
        )
    if any(result.absent for result in arms):
        caption += " A point with a missing split is empty."
    if any(result.n_diverged_resamples for result in arms):
        caption += " † Resamples that diverged are left out."
    stem = f"sweep-{slug(sweep)}-{slug(dataset.name)}"
    return TableBlock(frame, caption, n_keys=2, stem=stem, unrounded=pd.DataFrame(numbers))


def _alike(terms: Mapping[str, pd.Series]) -> dict[str, str]:
    """Format the means over splits of a total and then of its terms, to the same place."""
    means = {name: mean_of(values.dropna()) for name, values in terms.items()}
    total, uncertainty, *_ = next(iter(means.values()))
    places, texts = common_places(total, uncertainty), {}
    for name, (mean, se, *_) in means.items():
        texts[name] = "0" if is_rounding_error(mean, total) else fixed(mean, places)
        if se > 0 and not is_rounding_error(se, total):
            texts[name] += f" ± {fixed(se, places)}"
    return texts


def _over_splits(values: pd.Series, total: float) -> str:
    mean, se, *_ = mean_of(values.dropna())
    if np.isnan(mean):
        return ABSENT
    if is_rounding_error(mean, total):
        return "0"
    return number(mean) if is_rounding_error(se, mean) else plus_minus(mean, se)


def _counts(frame: pd.DataFrame) -> list[int]:
    return frame.groupby(["dataset", "method"])["split"].nunique().tolist()


def _lost(frame: pd.DataFrame) -> str:
    return "†" if frame["n_diverged"].any() else ""


def _lost_note(frame: pd.DataFrame) -> str:
    return " † Resamples that diverged are left out." if _lost(frame) else ""
