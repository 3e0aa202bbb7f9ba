"""Headline errors: by method, against size and time, and as ranks across datasets."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeline.record.files import slug
from pipeline.report import style
from pipeline.report.blocks import Figure
from pipeline.report.standings import Ranks, Standing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Drawing

Looks = dict[str, style.Look]


def error_figure(own: list[Standing], looks: Looks) -> list[Figure]:
    """One task, with a panel a dataset."""
    shown = [each for each in own if any(each.scores.values())]
    if not shown:
        return []
    methods = sorted({method for each in shown for method in each.units})

    def draw() -> "Drawing":
        height = 0.75 + style.row_height(methods) * len(methods)
        figure, panels = style.panels(len(shown), height=height, sharey=True)
        for axes, standing in zip(panels, shown, strict=True):
            _errors(axes, standing, methods, looks)
        return figure

    caption = (
        f"Test {style.label(own[0].metric)} by method. Large marks are means, bars are one "
        "standard error, and faint marks are single splits."
    )
    dataset = shown[0].dataset.name if len(shown) == 1 else ""
    return [Figure(f"errors_{own[0].dataset.task}", caption, draw, dataset, tuple(methods))]


def _errors(axes: "Axes", standing: Standing, methods: list[str], looks: Looks) -> None:
    for row, method in enumerate(methods):
        if values := list(standing.scores.get(method, {}).values()):
            look, estimate = looks[method]._asdict(), standing.estimates[method]
            axes.plot(values, [row + 0.25] * len(values), ls="", ms=2.5, alpha=0.4, mew=0, **look)
            axes.errorbar(estimate.mean, row, xerr=np.nan_to_num(estimate.se), ms=5, **look)
        if method in standing.units and len(values) < standing.units[method].n_splits:
            cause = "diverged" if standing.diverged[method] else "missing"
            note = f"{len(values)} of {standing.units[method].n_splits} splits" if values else cause
            place = axes.get_yaxis_transform()
            axes.text(1, row - 0.25, note, transform=place, ha="right", va="center", size=6.5)
    style.method_rows(axes, methods)
    axes.set_title(style.short(standing.dataset.name))
    axes.set_xlabel(f"test {style.label(standing.metric, standing.dataset)}")
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="x")


def cost_figure(standing: Standing, costs: pd.DataFrame, looks: Looks) -> list[Figure]:
    """`costs` has a row for each method and split, with `n_parameters` and `fit_seconds`."""
    methods = [method for method, scores in standing.scores.items() if scores]
    if len(methods) < 2:
        return []
    by_method = {method: own.set_index("split") for method, own in costs.groupby("method")}
    columns = {"n_parameters": "parameters in all", "fit_seconds": "seconds for one fit"}
    columns = {name: text for name, text in columns.items() if (costs[name] > 0).any()}

    def draw() -> "Drawing":
        figure, panels = style.panels(len(columns), height=1.9, sharey=True)
        for axes, (column, text) in zip(panels, columns.items(), strict=True):
            for method in methods:
                scores, estimate = standing.scores[method], standing.estimates[method]
                cost = by_method[method].loc[list(scores), column].to_numpy(float, na_value=np.nan)
                if (cost > 0).all():
                    look, se = looks[method]._asdict(), np.nan_to_num(estimate.se)
                    axes.plot(cost, list(scores.values()), ls="", ms=2.5, alpha=0.4, mew=0, **look)
                    axes.errorbar(np.median(cost), estimate.mean, yerr=se, ms=5, **look)
            axes.set(xscale="log", xlabel=text)
            axes.grid(axis="y")
        panels[0].set_ylabel(f"test {style.label(standing.metric, standing.dataset)}")
        style.method_legend(figure, looks, methods)
        return figure

    name = standing.dataset.name
    caption = (
        f"Error against size and training time on {name}. Large marks show the mean error, with "
        "one standard error, at the median cost; faint marks are single splits. Times leave out "
        "tuning and depend on the machine. Only networks have a count of parameters."
    )
    return [Figure(f"cost_{slug(name)}", caption, draw, name, tuple(methods))] if columns else []


def critical_difference(ranks: Ranks, looks: Looks) -> Figure:
    ranking = ranks.ranking
    assert ranking
    order = np.argsort(ranking.mean_ranks, kind="stable").tolist()
    cliques = [clique for clique in ranking.cliques if len(clique) > 1]
    count, half = len(order), (len(order) + 1) // 2
    top = 0.9 + 0.45 * len(cliques)

    def draw() -> "Drawing":
        spacing = style.row_height(ranks.methods, width=14) / 0.22
        depth = top + half * spacing
        figure, (axes,) = style.panels(height=0.2 + 0.2 * depth)
        for place, at in enumerate(order):
            method, rank, left = ranks.methods[at], ranking.mean_ranks[at], place < half
            level = top + spacing * (place if left else count - 1 - place)
            end, colour = 0.8 if left else count + 0.2, looks[method].color
            axes.plot([rank, rank, end], [0, level, level], color=colour, lw=1, clip_on=False)
            text = f" {style.short(method, 14)} ({rank:.2f}) "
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

    on = "log RMSE" if ranks.task == "regression" else "error rates"
    caption = (
        f"Critical differences over {len(ranks.datasets)} {ranks.task} datasets. A bar joins "
        f"methods that Wilcoxon's test on {on}, with Holm's correction, cannot tell apart at 5%."
    )
    return Figure(f"ranks_{ranks.task}", caption, draw, methods=tuple(ranks.methods))
