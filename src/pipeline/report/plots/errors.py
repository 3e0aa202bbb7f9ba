"""Figures of the headline errors: as differences, against cost, as ranks and as sums of terms."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline.display import figures
from pipeline.display.blocks import FigureBlock
from pipeline.display.text import (
    EFFECTIVE_MEMBERS,
    bias_label,
    every,
    label,
    listed,
    one_predictor_note,
    squared,
)
from pipeline.record.files import slug
from pipeline.record.schema import Dataset
from pipeline.results.comparisons import Comparison, MetricGroup, has_target_units
from pipeline.results.frames import (
    Results,
    has_weights,
    headline,
    squared_shares,
    without_diversity,
)
from pipeline.results.leaderboard import Leaderboard

# Paul Tol's light colours, which no method has.
_COLOURS = {
    "noise": "#DDDDDD",
    "bias": "#77AADD",
    "variance": "#EEDD88",
    "covariance": "#EE8866",
    "diversity": "#44BB99",
}
_LOSSES = {"squared": "MSE", "cross_entropy": "cross-entropy", "zero_one": "vote error rate"}


def differences_figure(comparison: Comparison, looks: figures.Looks) -> list[FigureBlock]:
    """Draw the rows of one dataset's table of verdicts, but for the leader's own."""
    rows = [one for one in list(comparison.verdicts.values())[1:] if one.other is not None]
    if not rows:
        return []
    leader, metric, name = comparison.placed[0], comparison.metric, comparison.dataset.name
    names = [
        looks[row.method].label + ("" if row.other == leader else f" less {looks[row.other].label}")
        for row in rows
        if row.other is not None
    ]
    margin = metric.tolerance(comparison.estimate(leader).mean, comparison.margin)

    def draw() -> "figures.Figure":
        figure, (axes,) = figures.panels(height=0.4 + figures.row_height(names) * len(rows))
        axes.axvspan(-margin, margin, color=figures.GREY, alpha=0.25, lw=0)
        axes.axvline(0, color="black", lw=0.6)
        for at, row in enumerate(rows):
            look, face = looks[row.method], "white" if row.verdict == "unsure" else None
            bar = figures.bars([row.difference], [row.low], [row.high])
            axes.errorbar([row.difference], [at], xerr=bar, ms=5, mfc=face, **look._asdict())
        figures.name_rows(axes, names)
        axes.use_sticky_edges = False
        words = f"{label(metric.name, comparison.dataset)} less that of {looks[leader].label}"
        axes.set_xlabel(figures.short(words, 34))
        axes.locator_params(axis="x", nbins=4)
        return figure

    caption = (
        f"The table's differences on {name}. A hollow point is unsure, and grey is the margin."
    )
    if any(row.high > row.low for row in rows):
        caption += " Bars are its intervals."
    return [FigureBlock(f"differences_{slug(name)}", caption, draw, name, list(comparison.results))]


def cost_figure(results: Results, board: Leaderboard, looks: figures.Looks) -> list[FigureBlock]:
    """Draw the leaderboard's relative errors against size, operations and time."""
    shown = results.fits["dataset"].isin(board.log_ratios.index)  # Both frames have the same rows.
    rows = headline(results.fits[shown]).merge(headline(results.timing[shown]))
    rows = rows[rows["method"].isin(board.complete)]
    if rows["method"].nunique() < 2:
        return []
    seconds, clock = rows["fit_cpu_seconds"] + rows["tune_cpu_seconds"], "CPU seconds"
    if seconds.isna().any():  # One axis has one clock, and older results have no CPU time.
        seconds, clock = rows["fit_seconds"] + rows["tune_seconds"], "seconds"
    costs = {
        "parameters": rows["n_parameters"],
        "million operations in one fit": rows["operations"] / 1e6,
        f"{clock} to tune and fit": seconds,
    }
    by_dataset = pd.DataFrame(costs, dtype=float).groupby([rows["method"], rows["dataset"]]).mean()
    means = np.exp(np.log(by_dataset[by_dataset > 0]).groupby("method").mean(skipna=False))
    if (means := means.dropna(axis=1, how="all")).empty:
        return []
    errors = board.frame.set_index("method")["relative_error"]
    methods = [method for method in looks if method in means.index]

    def draw() -> "figures.Figure":
        figure, panels = figures.panels(means.shape[1], height=2.0, sharey=True)
        for axes, (words, cost) in zip(panels, means.items(), strict=True):
            for method in methods:
                axes.plot(cost[method], errors[method], ms=6, **looks[method]._asdict())
            axes.set(xlim=(cost.min() / 1.5, cost.max() * 1.5), xscale="log", xlabel=words)
            axes.grid(axis="y")
        panels[0].set(
            ylabel="relative error", yscale="log" if errors[methods].max() > 3 else "linear"
        )
        figures.legend(figure, figures.handles(looks, methods, linestyle=""))
        return figure

    name = "" if board.comparisons[1:] else board.comparisons[0].dataset.name
    where = f"on {name}" if name else "as geometric means over datasets"
    caption = (
        f"Relative error against one split's size and cost, {where}. "
        "The parameters of a tree are its leaves, and times depend on the machine."
    )
    if any(arm.cost.gpu for arm in results.plan.arms):
        caption += " CPU time leaves out the work of a GPU."
    for words, cost in means.loc[methods].items():
        if uncounted := [looks[method].label for method in cost.index[cost.isna()]]:
            caption += (
                f" There is no count of {words.removeprefix('million ')} for {listed(uncounted)}."
            )
    engines = rows.groupby("method")["engine"].agg(
        lambda own: listed(sorted({*", ".join(own).split(", ")}))
    )
    if engines.nunique() > 1:
        where = every(f"{looks[method].label} on {engine}" for method, engine in engines.items())
        caption += f" The methods ran on different engines, so times compare those too: {where}."
    return [FigureBlock(f"cost_{slug(name)}" if name else "cost", caption, draw, name, methods)]


def critical_difference(group: MetricGroup, looks: figures.Looks) -> FigureBlock:
    ranking = group.ranking
    assert ranking
    order = np.argsort(ranking.mean_ranks, kind="stable").tolist()
    cliques = [clique for clique in ranking.cliques if len(clique) > 1]
    count, half = len(order), (len(order) + 1) // 2
    top = 0.9 + 0.45 * len(cliques)

    def draw() -> "figures.Figure":
        spacing = figures.row_height((looks[name].label for name in group.methods), width=14) / 0.22
        depth = top + half * spacing
        figure, (axes,) = figures.panels(height=0.2 + 0.2 * depth)
        if len(group.methods) > 6:  # Their ranks would run together in one column.
            figure.set_figwidth(figures.PAGE)
        for place, at in enumerate(order):
            method, rank, left = group.methods[at], ranking.mean_ranks[at], place < half
            level = top + spacing * (place if left else count - 1 - place)
            end, colour = 0.8 if left else count + 0.2, looks[method].color
            axes.plot([rank, rank, end], [0, level, level], color=colour, lw=1, clip_on=False)
            text = f" {figures.short(looks[method].label, 14)} ({rank:.2f}) "
            axes.text(end, level, text, ha="right" if left else "left", va="center", size=7.5)
        for row, clique in enumerate(cliques):
            ends = ranking.mean_ranks[[clique[0], clique[-1]]] + [-0.05, 0.05]
            axes.plot(ends, [0.5 + 0.45 * row] * 2, color="black", lw=2.2)
        axes.set(xlim=(0.8, count + 0.2), ylim=(depth - 0.5, 0), yticks=[], xlabel="mean rank")
        axes.set_xticks(range(1, count + 1, 1 + count // 12))
        axes.xaxis.tick_top()
        axes.xaxis.set_label_position("top")
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.spines["top"].set_visible(True)
        return figure

    metric = group.metric
    on = f"log {metric.label}" if has_target_units(metric) else metric.label.removesuffix("s") + "s"
    caption = (
        f"Critical differences over {len(group.ranked)} {metric.task} datasets. "
        + ("A bar joins methods that " if cliques else "There is no pair of methods that ")
        + f"Wilcoxon's test on {on}, with Holm's correction, cannot tell apart at 5%."
    )
    return FigureBlock(f"ranks_{group.name}", caption, draw, methods=group.methods)


def _diversity_shares(frame: pd.DataFrame) -> pd.DataFrame:
    """Give each method's mean shares of one loss on one dataset. Diversity is negative."""
    frame = frame[frame["value"].notna()]
    terms = frame.assign(term=frame["term"].str.removesuffix("_effect"))
    wide = terms.pivot(index=["method", "split"], columns="term", values="value")
    wide = wide.reindex(columns=["noise", "bias", "variance", "diversity", "expected_loss"])
    shares = wide.fillna(0).groupby("method").mean().rename(columns={"expected_loss": "total"})
    return shares.assign(diversity=-shares["diversity"])


def decomposition_figure(
    dataset: Dataset, frame: pd.DataFrame, looks: figures.Looks
) -> list[FigureBlock]:
    shares = squared_shares(frame).fillna(0).groupby(frame["method"]).mean()
    if shares.empty:
        return []
    names = {
        "noise": "noise",
        "bias": bias_label(dataset),
        "variance": "variance / M",
        "covariance": "(1 − 1/M) covariance",
    }
    caption = (
        f"Bias, variance and covariance on {dataset.name}, as means over splits "
        f"({', '.join(sorted(set(frame['scheme'])))} resampling)."
    )
    if has_weights(frame):
        caption += f" {EFFECTIVE_MEMBERS}"
    if (shares < 0).any(axis=None):
        caption += " A bar left of zero lowers the error."
    draw = partial(_bars, shares, names, looks, squared("contribution to MSE", dataset))
    stem = f"decomposition_{slug(dataset.name)}"
    return [FigureBlock(stem, caption, draw, dataset.name, tuple(shares.index))]


def diversity_figure(
    dataset: Dataset, loss: str, frame: pd.DataFrame, looks: figures.Looks
) -> FigureBlock:
    shares = _diversity_shares(frame)
    effect = " effect" if loss == "zero_one" else ""
    bias = bias_label(dataset) if loss == "squared" else "bias"
    names = {
        "noise": "noise",
        "bias": f"members' {bias}",
        "variance": f"members' variance{effect}",
        "diversity": f"− diversity{effect}",
    }
    axis = f"contribution to {_LOSSES[loss]}" + (" (nats)" if loss == "cross_entropy" else "")
    caption = (
        f"Bias, variance and diversity of the {_LOSSES[loss]} on {dataset.name}, as means over "
        "splits. Diversity is what combining the members takes off their mean loss."
    ) + one_predictor_note([looks[name].label for name in without_diversity(frame)])
    draw = partial(
        _bars, shares, names, looks, squared(axis, dataset) if loss == "squared" else axis
    )
    stem = f"diversity_{loss}_{slug(dataset.name)}"
    return FigureBlock(stem, caption, draw, dataset.name, tuple(shares.index))


def _bars(
    shares: pd.DataFrame, names: dict[str, str], looks: figures.Looks, axis: str
) -> "figures.Figure":
    """Draw each method's error as stacked bars, which reach left of zero for a negative share."""
    shares = shares.loc[[method for method in looks if method in shares.index]]
    methods, rows = [looks[method].label for method in shares.index], np.arange(len(shares))
    figure, (axes,) = figures.panels(height=0.6 + (0.04 + figures.row_height(methods)) * len(rows))
    right, left = np.zeros(len(rows)), np.zeros(len(rows))
    handles: dict[str, Any] = {}
    for term, name in names.items():
        values = shares[term].to_numpy(float)
        if values.any():
            start = np.where(values < 0, left, right)
            handles[name] = axes.barh(rows, values, 0.65, left=start, color=_COLOURS[term])
            right, left = right + values.clip(min=0), left + values.clip(max=0)
    (handles["their sum"],) = axes.plot(shares["total"], rows, "d", color="black", ms=4)
    axes.axvline(0, color="black", lw=0.6)
    axes.use_sticky_edges = False
    figures.name_rows(axes, methods)
    axes.set_xlabel(axis)
    axes.locator_params(axis="x", nbins=5)
    figures.legend(figure, handles)
    return figure
