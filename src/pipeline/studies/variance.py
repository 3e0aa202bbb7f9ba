"""Cheap estimates of an ensemble's variance, judged against the resampled variance.

Each split is judged alone, on its first final fit: a mean of estimates from several fits would be
better than anything that one fit can give.
"""

from functools import partial

import numpy as np
import pandas as pd

from pipeline.analysis.prediction import Prediction
from pipeline.analysis.significance import spearman
from pipeline.display import figures
from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.text import counted, listed, squared, with_labels
from pipeline.record.schema import Outcome, Plan
from pipeline.results.arms import mean_correlation, overlap_among
from pipeline.results.frames import Results
from pipeline.results.reduction import Row
from pipeline.results.settings import spread_params

_CANDIDATES = {
    "one_fit": "the one-fit estimate",
    "ambiguity": "ambiguity / M",
    "refits": "a few bootstrap refits",
}
_GRID = ["dataset", "method", "sweep", "scheme"]
_ROOM = 4
_QUANTILES = {"ratio_10": 0.1, "ratio_median": 0.5, "ratio_90": 0.9}


def sections(results: Results) -> list[Section]:
    points = _points(results)
    if points.empty or points["truth"].isna().all():
        return []
    grids = [rows for _, rows in points.groupby(_GRID) if rows["truth"].notna().any()]
    judged = [[_judged(results.plan, rows, name) for name in _CANDIDATES] for rows in grids]
    titles = _titles(results.plan, grids)
    blocks: list[Block] = [Text(text, finding=True) for text in map(_finding, titles, judged)]
    if lost := int(points[["truth", *_CANDIDATES]].isna().any(axis=1).sum()):
        text = (
            f"At {lost} of {counted(len(points), 'point')} a fit diverged or an estimate is "
            "missing. Each candidate is judged on the points that it has."
        )
        blocks.append(Text(text, warning=True))
    caption = (
        "Each estimate against the resampled variance of the ensemble, with a point for each "
        "setting and split. A perfect one lies on the line, and one that is far off may be beyond "
        "the axes. On real data the bootstrap is itself off in level, so only the order counts."
    )
    draw = partial(_draw, results.plan, grids, titles, judged)
    blocks.append(FigureBlock("variance_estimates", caption, draw))
    caption = (
        "Spearman's correlation with the resampled variance across the grid, as a mean over splits "
        "with its 95% interval. On synthetic data also the 10%, median and 90% ratios to it."
    )
    summary = pd.DataFrame([row for rows in judged for row in rows])
    blocks.append(TableBlock(summary, caption, "variance", described_by=[*_GRID, "candidate"]))
    blocks.append(TableBlock(spread_params(points), "", "variance_points"))
    return [Section("Variance from one fit", blocks)]


def _points(results: Results) -> pd.DataFrame:
    rows = []
    for result in results.serving("variance"):
        arm = result.arm
        about = {name: getattr(arm, name) for name in _GRID[:3]} | {"scheme": arm.resampling.scheme}
        params = {name: value for name, value in arm.point.items() if name != "scheme"}
        for split, outcome in results.outcomes(result):
            if (reduction := result.splits[split]).decomposition:
                truth, *_ = reduction.term("ensemble_variance")
                row = {"split": split, "repeats": reduction.resamples["repeats"], "truth": truth}
                rows.append(about | row | _estimates(outcome) | {"params": params})
    return pd.DataFrame(rows).replace(np.inf, np.nan)


def _estimates(outcome: Outcome) -> Row:
    row = dict.fromkeys(_CANDIDATES, np.nan)
    members = outcome.final[0]
    with np.errstate(over="ignore", invalid="ignore"):
        if outcome.variance_estimates is not None:
            row["one_fit"] = float(outcome.variance_estimates[0])
        if len(members) > 1 and outcome.final_weights is None:
            row["ambiguity"] = members.var(axis=0).mean() / len(members)
        if outcome.refits is not None:
            refits = Prediction(outcome.metadata.prediction, outcome.refits).finite().values
            if len(refits) > 1:
                row["refits"] = refits.mean(axis=1).var(axis=0, ddof=1).mean()
    return row


def _judged(plan: Plan, points: pd.DataFrame, candidate: str) -> Row:
    dataset = plan.datasets[points["dataset"].iloc[0]]
    known = points.dropna(subset=["truth", candidate])
    by_split = [spearman(rows[candidate], rows["truth"]) for _, rows in known.groupby("split")]
    mean = mean_correlation(by_split, overlap=overlap_among(set(known["split"]), dataset))
    ratios = known[candidate] / known["truth"].replace(0, np.nan)
    levels = ratios.quantile([*_QUANTILES.values()]) if dataset.generated else [np.nan] * 3
    return (
        {"dataset": dataset.name, "candidate": candidate}
        | {"spearman": mean.mean, "low": mean.low, "high": mean.high}
        | dict(zip(_QUANTILES, levels, strict=True))
        | {"n_points": len(known), "n_splits": mean.n}
        | {name: points[name].iloc[0] for name in _GRID[1:]}
    )


def _titles(plan: Plan, grids: list[pd.DataFrame]) -> list[str]:
    """Name each grid by its dataset, and by whatever tells it from that dataset's other grids."""
    keys = with_labels(pd.concat([rows[_GRID].head(1) for rows in grids]), plan)
    varied = keys.groupby("dataset")[_GRID[1:]].nunique() > 1
    return [
        ", ".join(row[name] for name in _GRID if name == "dataset" or varied[name][row["dataset"]])
        for row in keys.to_dict("records")
    ]


def _finding(title: str, judged: list[Row]) -> str:
    parts = [
        f"{row['spearman']:.2f} for {_CANDIDATES[row['candidate']]}"
        for row in judged
        if row["n_splits"]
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
    plan: Plan, grids: list[pd.DataFrame], titles: list[str], judged: list[list[Row]]
) -> "figures.Figure":
    look = figures.series_looks(_CANDIDATES)
    figure, panels = figures.panels(len(grids), height=2.3)
    for axes, points, title, scores in zip(panels, grids, titles, judged, strict=True):
        values = points[["truth", *_CANDIDATES]]
        positive = values.where(values > 0)
        shown = positive if positive["truth"].notna().any() else values
        figures.diagonal(axes, shown["truth"])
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
        axes.set(title=figures.short(title), ylabel="estimate")
        axes.set_xlabel(figures.short(squared("resampled variance", dataset), 34))
    handles = figures.handles(look, linestyle="")
    figures.legend(figure, {words: handles[name] for name, words in _CANDIDATES.items()})
    return figure
