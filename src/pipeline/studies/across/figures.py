"""The figures of effects across datasets."""

import pandas as pd

from pipeline.display import style
from pipeline.display.words import label
from pipeline.record.schema import Plan

_TERMS = {
    "loss": "ensemble's loss",
    "diversity": "diversity",
    "collusion": "collusion",
    "bias_and_noise": "bias² and noise",
    "ensemble_variance": "ensemble's variance",
}


def draw_baselines(plan: Plan, frame: pd.DataFrame) -> "style.Figure":
    look, methods = _looks(plan, frame), plan.in_order(frame["method"])
    groups = list(frame.groupby("metric", sort=False))
    height = 0.7 + len(methods) * style.row_height(methods)
    figure, panels = style.panels(len(groups), height=height)
    for axes, (metric, rows) in zip(panels, groups, strict=True):
        rows = rows.sort_values("method", key=lambda names: names.map(methods.index))
        effect, low, high = _scaled(rows)
        for at, method in enumerate(rows["method"]):
            bar = style.bars([effect[at]], [low[at]], [high[at]])
            axes.errorbar([effect[at]], [at], xerr=bar, elinewidth=0.9, **look[method]._asdict())
        axes.axvline(0, color=style.GREY, linewidth=0.7)
        crowded = rows["method"].duplicated().any()
        names = [
            (look[row.method].label or row.method) + f" against {row.baseline}" * int(crowded)
            for row in rows.itertuples()
        ]
        style.name_rows(axes, names)
        axes.locator_params(axis="x", nbins=4)
        axes.set(xlabel=_change_in(metric, rows))
    return figure


def draw_lambda(plan: Plan, frame: pd.DataFrame) -> "style.Figure":
    look, groups = _looks(plan, frame), list(frame.groupby("metric", sort=False))
    figure, panels = style.panels(len(groups))
    for axes, (metric, rows) in zip(panels, groups, strict=True):
        for method, line in rows.groupby("method", sort=False):
            zero = pd.DataFrame([{"lam": 0.0, "effect": 0.0, "relative": line["relative"].all()}])
            line = pd.concat([line, zero]).sort_values("lam")
            effect, low, high = _scaled(line)
            bars = style.bars(effect, low, high)
            axes.errorbar(line["lam"], effect, bars, elinewidth=0.6, **look[method]._asdict())
        axes.axhline(0, color=style.GREY, linewidth=0.7)
        style.lambda_axis(axes, [0, *rows["lam"]])
        axes.set(xlabel="λ", ylabel=_change_in(metric, rows))
    style.legend(figure, style.handles(look, plan.in_order(frame["method"])))
    return figure


def draw_terms(plan: Plan, frame: pd.DataFrame) -> "style.Figure":
    look, shown = _looks(plan, frame), frame[frame["term"].isin(list(_TERMS))]
    groups = list(shown.groupby(["task", "term"], sort=False))
    figure, panels = style.panels(len(groups), height=1.9)
    for axes, ((task, term), rows) in zip(panels, groups, strict=True):
        for method, line in rows.groupby("method", sort=False):
            axes.plot(line["lam"], line["median"], **look[method]._asdict())
        if term == "diversity" and rows["median"].min() > 0:
            axes.set_yscale("log")
        style.lambda_axis(axes, rows["lam"])
        share = "share of the spread" if term == "collusion" else "over the loss at λ = 0"
        axes.set(title=f"{task}:\n{_TERMS[term]}", xlabel="λ", ylabel=share)
    style.legend(figure, style.handles(look, plan.in_order(frame["method"])))
    return figure


def _looks(plan: Plan, frame: pd.DataFrame) -> style.Looks:
    """No baseline is drawn, so the methods that are can have the most distinct colours."""
    usual, distinct = style.method_looks(plan), style.series_looks(plan.in_order(frame["method"]))
    return {name: look._replace(label=usual[name].label) for name, look in distinct.items()}


def _scaled(rows: pd.DataFrame) -> list[list[float]]:
    scale = 100 if rows["relative"].all() else 1
    return [list(scale * rows[name]) for name in ("effect", "low", "high")]


def _change_in(metric: str, rows: pd.DataFrame) -> str:
    return style.short(f"change in {label(metric)}" + " (%)" * bool(rows["relative"].all()), 22)
