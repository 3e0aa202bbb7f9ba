"""The rounded tables that the page, the terminal, LaTeX and Markdown all show."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from pipeline.analysis.significance import mean_interval
from pipeline.report.blocks import Table
from pipeline.report.findings import smaller_budgets
from pipeline.report.formats import (
    ABSENT,
    counted,
    interval,
    listed,
    number,
    p_value,
    plus_minus,
    rounded,
)
from pipeline.report.results import Results, is_number
from pipeline.report.standings import Ranks, Standing
from pipeline.report.style import label

_TERMS = ("mse", "bias2", "noise", "variance", "covariance", "ambiguity")
_LOSSES = {
    "squared": (
        "the squared loss: expected loss = bias + variance − diversity + noise. Where no noise is "
        "given, bias includes it."
    ),
    "cross_entropy": "the cross-entropy: expected loss = bias + variance − diversity.",
    "zero_one": (
        "the plurality vote's error (expected loss = bias + variance effect − diversity effect; "
        "ambiguity = good − bad diversity), and the ten measures of diversity."
    ),
}


def score_text(standing: Standing, method: str) -> str:
    if method not in standing.units:
        return ABSENT
    estimate = standing.estimates[method]
    if not estimate.n:
        return "diverged" if standing.diverged[method] else "missing"
    signs = "†" * standing.is_partial(method) + "‡" * standing.has_fewer_trials(method)
    return plus_minus(estimate.mean, estimate.se) + signs


def summary_table(own: list[Standing]) -> Table:
    """One metric of one task: a row a dataset and a column a method."""
    methods = sorted({method for each in own for method in each.units})
    rows = []
    marks: dict[tuple[int, int], Literal["best", "tied"]] = {}
    for row, each in enumerate(own):
        rows.append([each.dataset.name, *(score_text(each, method) for method in methods)])
        if len(each.placed) > 1:
            marks |= {(row, 1 + methods.index(method)): "best" for method in each.best}
            marks |= {(row, 1 + methods.index(method)): "tied" for method in each.tied}
    counts = sorted({unit.n_splits for each in own for unit in each.units.values()})
    splits = counted(counts[-1], "split")
    splits = f"{counts[0]} to {splits}" if counts[1:] else splits
    caption = f"Test {label(own[0].metric)}: mean ± standard error over {splits}."
    if marks:
        caption += (
            " Bold is the lowest. Italic is not distinguishable from it (paired t-test at 5%, "
            "corrected for overlapping splits and for the number of pairs)."
        )
    partial = [
        f"{method} on {each.dataset.name} has {estimate.n} of {each.units[method].n_splits}"
        + (f" ({each.diverged[method]} diverged)" if each.diverged[method] else "")
        for each in own
        for method, estimate in each.estimates.items()
        if estimate.n and each.is_partial(method)
    ]
    if partial:
        caption += f" † Not every split has a score: {listed(partial)}."
    if any("‡" in text for row in rows for text in row[1:]):
        caption += f" ‡ {' '.join(smaller_budgets(own))}"
    return Table(pd.DataFrame(rows, columns=["dataset", *methods]), caption, marks=marks)


def paired_table(own: list[Standing]) -> Table:
    """Each method against the best of its dataset."""
    rows = [
        (
            *(each.dataset.name, method, each.placed[0]),
            rounded(pair.difference, (pair.high - pair.low) / 2),
            interval(pair.low, pair.high),
            *(p_value(pair.p), p_value(pair.p_holm), pair.n_splits),
        )
        for each in own
        if each.placed
        for method in dict.fromkeys([*each.placed, *each.units])
        if (pair := each.pairs.get((method, each.placed[0]))) and pair.n_splits
    ]
    columns = ["dataset", "method", "best", "difference", "95% interval", "p", "Holm p", "splits"]
    caption = (
        f"Each method's test {label(own[0].metric)} less the best method's, paired by split. Where "
        "splits share rows, intervals and p use Nadeau and Bengio's corrected variance. Holm p "
        "also allows for all the pairs of methods on a dataset; the interval does not."
    )
    return Table(pd.DataFrame(rows, columns=columns), caption, n_keys=3)


def ranks_table(ranks: Ranks) -> Table:
    assert ranks.ranking
    order = np.argsort(ranks.ranking.mean_ranks, kind="stable")
    rows = [(ranks.methods[at], f"{ranks.ranking.mean_ranks[at]:.2f}") for at in order]
    caption = (
        f"Mean rank over {counted(len(ranks.datasets), f'{ranks.task} dataset')}; 1 is the lowest "
        "error, and a method that diverged on a split ranks last."
    )
    if not ranks.ranking.reason:
        caption += f" The p-value of Friedman's test is {p_value(ranks.ranking.friedman_p)}."
    return Table(pd.DataFrame(rows, columns=["method", "mean rank"]), caption)


def decomposition_table(frame: pd.DataFrame) -> Table:
    """From headline rows of `Results.decomposition`."""
    terms = [term for term in _TERMS if frame[term].notna().any()]
    rows = [
        (
            *(dataset, method + _lost(own), own["scheme"].iloc[0]),
            *(_over_splits(own[term]) for term in terms),
        )
        for (dataset, method), own in frame.groupby(["dataset", "method"])
    ]
    caption = (
        "The decomposition in the target's squared units: mean ± standard error over splits. On "
        "each split, MSE = bias² + noise + variance/M + (1 − 1/M) × covariance. Where no noise is "
        "given, bias² includes it."
    ) + _lost_note(frame)
    columns = ["dataset", "method", "scheme", *map(label, terms)]
    return Table(pd.DataFrame(rows, columns=columns), caption, n_keys=3)


def terms_table(results: Results, frame: pd.DataFrame) -> Table:
    """From one dataset's rows of `Results.diversity` for one loss: a row a term."""
    methods = {method: method + _lost(own) for method, own in frame.groupby("method")}
    texts = {key: _over_splits(own) for key, own in frame.groupby(["term", "method"])["value"]}
    rows = [
        (label(term).replace("_", " "), *(texts.get((term, method), ABSENT) for method in methods))
        for term in frame["term"].unique()
    ]
    dataset, loss = frame[["dataset", "loss"]].iloc[0]
    schemes = {results.units[index].resampling.scheme for index in frame["unit"].unique()}
    caption = (
        f"On {dataset}, the terms of {_LOSSES[loss]} Mean ± standard error over splits, with "
        f"{listed(sorted(schemes))} resampling."
    ) + _lost_note(frame)
    return Table(pd.DataFrame(rows, columns=["term", *methods.values()]), caption)


def settings_table(results: Results, indices: list[int]) -> Table:
    """What tuning chose for one dataset's methods."""
    rows = []
    for index in indices:
        unit = results.units[index]
        read = (results.reductions.get((index, split)) for split in range(unit.n_splits))
        chosen = [each.facts.params for each in read if each]
        if chosen and unit.search:
            values = {name: [each.get(name) for each in chosen] for name in unit.search}
            rows.append((unit.method, {name: _typical(own) for name, own in values.items()}))
    names = sorted({name for _, texts in rows for name in texts})
    frame = pd.DataFrame(
        [(label(name), *(texts.get(name, ABSENT) for _, texts in rows)) for name in names],
        columns=["setting", *(method for method, _ in rows)],
    )
    return Table(frame, "The settings that tuning chose: the median over splits, and the range.")


def _typical(values: list[Any]) -> str:
    if not all(map(is_number, values)):
        texts = [str(each) for each in values]
        return ", ".join(f"{each} ×{texts.count(each)}" for each in sorted(set(texts)))
    low, middle, high = (number(float(f"{each:.3g}")) for each in np.quantile(values, [0, 0.5, 1]))
    return middle if low == high else f"{middle} ({low} to {high})"


def _over_splits(values: pd.Series) -> str:
    with np.errstate(over="ignore", invalid="ignore"):
        estimate = mean_interval(values.dropna().to_numpy(float))
    if estimate.se == 0:
        return number(estimate.mean)
    return plus_minus(estimate.mean, estimate.se)


def _lost(frame: pd.DataFrame) -> str:
    return "†" if frame["n_diverged"].any() else ""


def _lost_note(frame: pd.DataFrame) -> str:
    return " † Resamples that diverged are left out." if _lost(frame) else ""
