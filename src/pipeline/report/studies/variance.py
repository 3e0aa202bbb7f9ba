"""Cheap estimates of an ensemble's variance, judged against the variance found by resampling.

Each split is judged alone, on its first final fit: a mean of estimates from several fits would be
better than anything that one fit can give.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeline.analysis.significance import spearman
from pipeline.record.schema import Outcome, Plan, diverged
from pipeline.report import style
from pipeline.report.blocks import Block, Figure, Section, Table, Text
from pipeline.report.formats import counted, listed
from pipeline.report.reduction import Row
from pipeline.report.results import Results, spread_params
from pipeline.report.studies.correlations import mean_correlation
from pipeline.report.studies.marks import diagonal, series_looks
from pipeline.report.studies.units import analysed

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Drawing

_CANDIDATES = {
    "one_fit": "the one-fit estimate",
    "ambiguity": "ambiguity / M",
    "refits": "a few bootstrap refits",
}
_STUDY = ["dataset", "method", "sweep", "scheme"]
_ROOM = 4
_QUANTILES = {"ratio_10": 0.1, "ratio_median": 0.5, "ratio_90": 0.9}


def sections(results: Results) -> list[Section]:
    points = _points(results)
    if points.empty or points["truth"].isna().all():
        return []
    studies = [rows for _, rows in points.groupby(_STUDY) if rows["truth"].notna().any()]
    judged = [[_judged(results.plan, rows, name) for name in _CANDIDATES] for rows in studies]
    titles = _titles(studies)
    blocks: list[Block] = [Text(_finding(*each)) for each in zip(titles, judged, strict=True)]
    if lost := int(points[["truth", *_CANDIDATES]].isna().any(axis=1).sum()):
        text = (
            f"At {lost} of {counted(len(points), 'point')} a fit diverged or an estimate is "
            "missing. Each candidate is judged on the points that it has."
        )
        blocks.append(Text(text, warning=True))
    caption = (
        "Each estimate against the resampled variance of the ensemble, with a mark for each "
        "setting and split. A perfect one lies on the line, and one that is far off may be beyond "
        "the axes. On real data the bootstrap is itself off in level, so only the order counts."
    )
    draw = partial(_draw, results.plan, studies, titles, judged)
    blocks.append(Figure("variance_estimates", caption, draw))
    caption = (
        "Spearman's correlation with the resampled variance across the grid, as a mean over splits "
        "with its 95% interval. On synthetic data also the 10%, median and 90% ratios to it."
    )
    summary = pd.DataFrame([row for each in judged for row in each])
    blocks.append(Table(summary, caption, "variance", n_keys=2))
    blocks.append(Table(spread_params(points), "", "variance_points"))
    return [Section("Variance from one fit", blocks)]


def _points(results: Results) -> pd.DataFrame:
    rows = []
    for index, unit in analysed(results, "variance").items():
        for split, outcome in results.outcomes(index):
            each = results.reductions[index, split]
            if each.decomposition:
                keys = unit.dataset, unit.method, unit.sweep, unit.resampling.scheme
                truth = each.decomposition.get("ensemble_variance", np.nan)
                rows.append(
                    dict(zip(_STUDY, keys, strict=True))
                    | {"split": split, "repeats": each.resamples["repeats"], "truth": truth}
                    | _estimates(outcome)
                    | {"params": {k: v for k, v in unit.point.items() if k != "scheme"}}
                )
    return pd.DataFrame(rows).replace(np.inf, np.nan)


def _estimates(outcome: Outcome) -> Row:
    row = dict.fromkeys(_CANDIDATES, np.nan)
    members = outcome.final[0]
    with np.errstate(over="ignore", invalid="ignore"):
        if outcome.variance_estimates is not None:
            row["one_fit"] = float(outcome.variance_estimates[0])
        if len(members) > 1:
            row["ambiguity"] = members.var(axis=0).mean() / len(members)
        if outcome.refits is not None:
            refits = outcome.refits[~diverged(outcome.refits)]
            if len(refits) > 1:
                row["refits"] = refits.mean(axis=1).var(axis=0, ddof=1).mean()
    return row


def _judged(plan: Plan, points: pd.DataFrame, candidate: str) -> Row:
    dataset = plan.datasets[points["dataset"].iloc[0]]
    known = points.dropna(subset=["truth", candidate])
    each = [spearman(rows[candidate], rows["truth"]) for _, rows in known.groupby("split")]
    mean = mean_correlation(each, overlap=dataset.overlap)
    ratios = known[candidate] / known["truth"].replace(0, np.nan)
    synthetic = dataset.kind == "synthetic"
    return (
        {"dataset": dataset.name, "candidate": candidate}
        | {"spearman": mean.mean, "low": mean.low, "high": mean.high}
        | {name: ratios.quantile(q) if synthetic else np.nan for name, q in _QUANTILES.items()}
        | {"n_points": len(known), "n_splits": mean.n}
        | {name: points[name].iloc[0] for name in _STUDY[1:]}
    )


def _titles(studies: list[pd.DataFrame]) -> list[str]:
    """The dataset, and whatever tells two studies of it apart."""
    keys = pd.concat([rows[_STUDY].head(1) for rows in studies])
    varied = keys.groupby("dataset")[_STUDY[1:]].nunique() > 1
    return [
        ", ".join(
            each[name] for name in _STUDY if name == "dataset" or varied[name][each["dataset"]]
        )
        for each in keys.to_dict("records")
    ]


def _finding(title: str, judged: list[Row]) -> str:
    parts = [
        f"{each['spearman']:.2f} for {_CANDIDATES[each['candidate']]}"
        for each in judged
        if each["n_splits"]
    ]
    if not parts:
        return f"On {title}, too few points have a result for a rank correlation."
    text = f"On {title}, the rank correlation with the resampled variance is {listed(parts)}."
    low, median, high = (judged[0][name] for name in _QUANTILES)
    if not np.isnan(median):
        text += (
            f" The one-fit estimate is a median {median:.2f} times that variance, and between "
            f"{low:.2f} and {high:.2f} times at 80% of the points."
        )
    return text


def _draw(
    plan: Plan, studies: list[pd.DataFrame], titles: list[str], judged: list[list[Row]]
) -> "Drawing":
    from matplotlib.lines import Line2D

    look = series_looks(_CANDIDATES)
    figure, panels = style.panels(len(studies), height=2.3)
    for axes, points, title, scores in zip(panels, studies, titles, judged, strict=True):
        values = points[["truth", *_CANDIDATES]]
        positive = values.where(values > 0)
        shown = positive if positive["truth"].notna().any() else values
        diagonal(axes, shown["truth"])
        # A poor baseline can be off by many decades, which would squeeze the rest to a dot.
        low, high = axes.get_ylim()
        axes.set_ylim(low / _ROOM if low > 0 else low, high * _ROOM)
        for at, (name, score) in enumerate(zip(_CANDIDATES, scores, strict=True)):
            marks: Row = look[name]._asdict() | {"markersize": 2.6, "markeredgewidth": 0}
            alpha = 0.5 if at else 0.9
            axes.plot(shown["truth"], shown[name], ls="", alpha=alpha, zorder=5 - at, **marks)
            if score["n_splits"]:
                text, place = f"ρ = {score['spearman']:.2f}", (0.04, 0.92 - 0.08 * at)
                axes.annotate(text, place, xycoords="axes fraction", color=look[name].color)
        dataset = plan.datasets[points["dataset"].iloc[0]]
        axes.set(title=style.short(title), ylabel="estimate")
        axes.set_xlabel(style.short(style.squared("resampled variance", dataset), 34))
    style.legend(
        figure,
        {
            words: Line2D([], [], ls="", **look[name]._asdict())
            for name, words in _CANDIDATES.items()
        },
    )
    return figure
