"""Effects across datasets: of a method against its baseline, and of each λ of a sweep."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import METRICS
from pipeline.analysis.significance import holm, paired_test
from pipeline.display import figures
from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.text import counted, label, listed, shown, span, with_interval
from pipeline.record.files import slug
from pipeline.record.schema import Plan
from pipeline.results.arms import ArmResult, baseline_pairs
from pipeline.results.comparisons import is_clear
from pipeline.results.frames import Results
from pipeline.results.reduction import Reduction, Row

_METHOD = (
    "Each dataset counts once, with its mean over splits, and intervals are 95% t intervals over "
    "datasets. A change in % is a geometric mean of ratios, and any other is a mean difference."
)
FEWEST_DATASETS = 5
# The error, a proper score of the whole prediction, and one that calibration weighs on most.
SCORES = {
    "regression": ("rmse", "crps", "nll"),
    "classification": ("error_rate", "log_loss", "calibration_error"),
}
_TERMS = {
    "loss": "ensemble's loss",
    "diversity": "diversity",
    "collusion": "collusion",
    "bias_and_noise": "bias² and noise",
    "ensemble_variance": "ensemble's variance",
}
Key = tuple[tuple[str, Any], ...]  # the leading columns of a row
Compared = tuple[Key, ArmResult, ArmResult]  # with the baseline last


def sections(results: Results) -> list[Section]:
    blocks = _baselines(results) + _sweeps(results)
    return [Section("Effects across datasets", blocks)] if blocks else []


def _baselines(results: Results) -> list[Block]:
    if (frame := _against_baselines(results)).empty:
        return []
    groups = frame.groupby(["task", "method", "baseline"], sort=False)
    blocks: list[Block] = [Text(_finding(results.plan, rows)) for _, rows in groups]
    caption = f"Each method against its baseline. Below 0 is better. {_METHOD}"
    blocks.append(FigureBlock("effects", caption, partial(_draw_baselines, results.plan, frame)))
    caption += " p_holm corrects for all the rows of this table."
    keys = ["task", "method", "baseline", "metric"]
    table = TableBlock(frame, caption, "effects", described_by=keys)
    return [*blocks, Section("All effects", [table], folded=True)]


def _finding(plan: Plan, rows: pd.DataFrame) -> str:
    first, effects = rows.iloc[0], rows.to_dict("records")
    method, baseline = (shown(plan.methods[first[side]]) for side in ("method", "baseline"))
    text = (
        f"Over {span(rows['n_datasets'])} {first.task} datasets, {method} differs from {baseline} "
        f"by {listed(map(_change, effects))}.{_left_out(rows)} Allowing for the number of effects,"
    )
    if clear := [label(row["metric"]) for row in effects if is_clear(row["p_holm"])]:
        return f"{text} the change is significant in {listed(clear)}."
    return f"{text} we cannot tell any of these from 0."


def _left_out(rows: pd.DataFrame) -> str:
    if not (most := rows["n_left_out"].max()):
        return ""
    return (
        f" Up to {counted(most, 'dataset')} had to be left out, where a fit diverged or a score is "
        "missing. That flatters the side that failed."
    )


def _change(row: Row) -> str:
    form = "+.1%" if row["relative"] else "+.2g"
    change = with_interval(row["effect"], row["low"], row["high"], form)
    return f"{change} in {label(row['metric'])}"


def _sweeps(results: Results) -> list[Block]:
    if (scores := _along_lambda(results)).empty:
        return []
    blocks: list[Block] = []
    terms, plan = _terms_along_lambda(results), results.plan
    for sweep, rows in scores.groupby("sweep", sort=False):
        caption = (
            f"The sweep {sweep}: the final fits' test scores against those of the same method at "
            f"λ = 0. Below 0 is better. {_METHOD} They do not allow for the number of points."
        ) + _left_out(rows)
        draw = partial(_draw_lambda, plan, rows)
        blocks.append(FigureBlock(f"effects_{slug(sweep)}", caption, draw))
        if len(terms) and len(swept := terms[terms["sweep"] == sweep]):
            caption = (
                f"The sweep {sweep}, from its resamples: the ensemble's loss is the members' loss "
                "less their diversity, and collusion is the share of their spread that is constant "
                "offsets. Points are medians over datasets. The ensemble's bias and variance add "
                "up to its loss on each dataset, and are known for regression alone."
            )
            draw = partial(_draw_terms, plan, swept)
            blocks.append(FigureBlock(f"effects_{slug(sweep)}_terms", caption, draw))
    keys = ["sweep", "task", "method", "lam"]
    caption = f"Test scores against those at λ = 0. {_METHOD}"
    tables = [TableBlock(scores, caption, "lambda_effects", described_by=[*keys, "metric"])]
    if len(terms):
        caption = (
            "Quartiles over datasets. Every term but collusion is a share of the ensemble's loss "
            "at λ = 0."
        )
        tables.append(TableBlock(terms, caption, "lambda_terms", described_by=[*keys, "term"]))
    return [*blocks, Section("All effects of λ", tables, folded=True)]


def _against_baselines(results: Results) -> pd.DataFrame:
    order = results.plan.in_order(results.plan.methods)
    pairs = baseline_pairs([result for result in results.arms if not result.arm.sweep])
    pairs.sort(key=lambda pair: (pair[0].arm.dataset, order.index(pair[0].arm.method)))
    frame = _effects(
        ((("method", result.arm.method), ("baseline", other.arm.method)), result, other)
        for result, other in pairs
    )
    return frame.assign(p_holm=holm(frame["p"])) if len(frame) else frame


def _along_lambda(results: Results) -> pd.DataFrame:
    return _effects(item for item in _against_zero(results) if item[1] is not item[2])


def _terms_along_lambda(results: Results) -> pd.DataFrame:
    values: dict[Key, list[float]] = defaultdict(list)
    for key, result, zero in _against_zero(results):
        loss_at_zero = _mean_terms(zero).get("loss") or np.nan
        for term, value in _mean_terms(result).items():
            share = value if term == "collusion" else value / loss_at_zero
            if np.isfinite(share):
                values[("task", result.dataset.task), *key, ("term", term)].append(share)
    names = ("lower_quartile", "median", "upper_quartile")
    return pd.DataFrame(
        dict(key)
        | dict(zip(names, np.percentile(shares, [25, 50, 75]), strict=True))
        | {"n_datasets": len(shares)}
        for key, shares in values.items()
        if len(shares) >= FEWEST_DATASETS
    )


def _against_zero(results: Results) -> Iterator[Compared]:
    """Pair each point of the sweeps that vary λ alone with that method's point at λ = 0."""
    for sweep, by_dataset in results.sweeps.items():
        for arms in by_dataset.values():
            zeros = {result.arm.method: result for result in arms if result.arm.point == {"lam": 0}}
            for result in (result for result in arms if result.arm.method in zeros):
                method, lam = result.arm.method, float(result.arm.point["lam"])
                yield (("sweep", sweep), ("method", method), ("lam", lam)), result, zeros[method]


def _effects(compared: Iterable[Compared]) -> pd.DataFrame:
    """Tabulate the mean change in each score over datasets.

    A dataset is left out where either side lacks a split's score, which may be the hardest.
    """
    means: dict[tuple[Key, str], list[list[float]]] = defaultdict(list)
    for key, result, baseline in compared:
        task = result.dataset.task
        for metric in SCORES[task]:
            sides = [side.scores.get(metric, {}) for side in (result, baseline)]
            whole = all(len(scores) == result.arm.n_splits for scores in sides)
            pair = [fmean(scores.values()) if whole else np.nan for scores in sides]
            means[(("task", task), *key), metric].append(pair)
    rows = (dict(key) | _effect(name, np.array(pairs)) for (key, name), pairs in means.items())
    return pd.DataFrame(row for row in rows if row["n_datasets"] >= FEWEST_DATASETS)


def _effect(name: str, means: np.ndarray) -> Row:
    """Test one score's change, by ratio if it has a unit and a zero. `means` is (dataset, 2)."""
    relative = bool(METRICS[name].unit) and METRICS[name].has_zero
    with np.errstate(divide="ignore"):
        values = np.log(means) if relative else means
    method, baseline = values[np.isfinite(values).all(axis=1)].T
    test, undo = paired_test(method, baseline), np.expm1 if relative else float
    return {
        "metric": name,
        "relative": relative,
        "effect": undo(test.difference),
        "low": undo(test.low),
        "high": undo(test.high),
        "p": test.p,
        "median": undo(np.median(method - baseline)) if len(method) else np.nan,
        "n_better": int(np.sum(method < baseline - 1e-12)),
        "n_worse": int(np.sum(method > baseline + 1e-12)),
        "n_datasets": len(method),
        "n_left_out": len(means) - len(method),
    }


def _mean_terms(result: ArmResult) -> dict[str, float]:
    """Average the terms over splits. If a resample diverged there are none, as the rest flatter."""
    if result.absent or result.n_diverged_resamples or not result.arm.resampling.repeats:
        return {}
    return pd.DataFrame(map(_terms, result.splits.values())).mean().to_dict()


def _terms(reduction: Reduction) -> dict[str, float]:
    terms = {row["term"]: row["value"] for row in reduction.diversity if row["loss"] != "zero_one"}
    loss, diversity = terms.get("expected_loss", np.nan), terms.get("diversity", np.nan)
    variance = reduction.decomposition.get("ensemble_variance", np.nan)
    return {
        "loss": loss,
        "member_loss": loss + diversity,
        "diversity": diversity,
        "bias_and_noise": loss - variance,
        "ensemble_variance": variance,
        "collusion": terms.get("collusion", np.nan),
    }


def _draw_baselines(plan: Plan, frame: pd.DataFrame) -> "figures.Figure":
    look, methods = _looks(plan, frame), plan.in_order(frame["method"])
    groups = list(frame.groupby("metric", sort=False))
    labels = {name: usual.label for name, usual in figures.method_looks(plan).items()}
    row_names = frame["method"].map(labels)
    if frame["baseline"].nunique() > 1:
        row_names += " against " + frame["baseline"].map(labels)
    height = 0.7 + row_names.nunique() * figures.row_height(row_names)
    figure, panels = figures.panels(len(groups), height=height)
    for axes, (metric, rows) in zip(panels, groups, strict=True):
        rows = rows.sort_values("method", key=lambda names: names.map(methods.index))
        effect, low, high = _scaled(rows)
        for at, method in enumerate(rows["method"]):
            bar = figures.bars([effect[at]], [low[at]], [high[at]])
            axes.errorbar([effect[at]], [at], xerr=bar, elinewidth=0.9, **look[method]._asdict())
        axes.axvline(0, color=figures.GREY, linewidth=0.7)
        figures.name_rows(axes, list(row_names[rows.index]))
        axes.locator_params(axis="x", nbins=4)
        axes.set(xlabel=_change_in(metric, rows))
    return figure


def _draw_lambda(plan: Plan, frame: pd.DataFrame) -> "figures.Figure":
    look, groups = _looks(plan, frame), list(frame.groupby("metric", sort=False))
    figure, panels = figures.panels(len(groups))
    for axes, (metric, rows) in zip(panels, groups, strict=True):
        for method, line in rows.groupby("method", sort=False):
            zero = pd.DataFrame([{"lam": 0.0, "effect": 0.0, "relative": line["relative"].all()}])
            line = pd.concat([line, zero]).sort_values("lam")
            effect, low, high = _scaled(line)
            bars = figures.bars(effect, low, high)
            axes.errorbar(line["lam"], effect, bars, elinewidth=0.6, **look[method]._asdict())
        axes.axhline(0, color=figures.GREY, linewidth=0.7)
        figures.lambda_axis(axes, [0, *rows["lam"]])
        axes.set(xlabel="λ", ylabel=_change_in(metric, rows))
    figures.legend(figure, figures.handles(look, plan.in_order(frame["method"])))
    return figure


def _draw_terms(plan: Plan, frame: pd.DataFrame) -> "figures.Figure":
    look, shown = _looks(plan, frame), frame[frame["term"].isin(list(_TERMS))]
    groups = list(shown.groupby(["task", "term"], sort=False))
    figure, panels = figures.panels(len(groups), height=1.9)
    for axes, ((task, term), rows) in zip(panels, groups, strict=True):
        for method, line in rows.groupby("method", sort=False):
            axes.plot(line["lam"], line["median"], **look[method]._asdict())
        if term == "diversity" and rows["median"].min() > 0:
            axes.set_yscale("log")
        figures.lambda_axis(axes, rows["lam"])
        share = "share of the spread" if term == "collusion" else "over the loss at λ = 0"
        axes.set(title=f"{task}:\n{_TERMS[term]}", xlabel="λ", ylabel=share)
    figures.legend(figure, figures.handles(look, plan.in_order(frame["method"])))
    return figure


def _looks(plan: Plan, frame: pd.DataFrame) -> figures.Looks:
    """Give the methods the most distinct colours, which are free since no baseline is drawn."""
    usual, distinct = (
        figures.method_looks(plan),
        figures.series_looks(plan.in_order(frame["method"])),
    )
    return {name: look._replace(label=usual[name].label) for name, look in distinct.items()}


def _scaled(rows: pd.DataFrame) -> list[list[float]]:
    scale = 100 if rows["relative"].all() else 1
    return [list(scale * rows[name]) for name in ("effect", "low", "high")]


def _change_in(metric: str, rows: pd.DataFrame) -> str:
    unit = " (%)" if rows["relative"].all() else ""
    return figures.short(f"change in {label(metric)}{unit}", 22)
