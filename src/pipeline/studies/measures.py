"""Which measures of diversity track a vote's test error, and its gain over the mean member.

A correlation is taken across a sweep's grid within one split. The grid's points share their rows,
so they give no interval: that comes from how the correlation varies between splits or datasets.
"""

from functools import partial

import numpy as np
import pandas as pd

from pipeline.analysis.measures import diversity_measures
from pipeline.analysis.prediction import Prediction
from pipeline.analysis.significance import spearman
from pipeline.analysis.voting import decompose_codes
from pipeline.display import figures
from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.text import counted, interval_note, label, listed, shown, with_interval
from pipeline.record.files import slug
from pipeline.record.schema import Outcome
from pipeline.results.arms import mean_correlation, overlap_among
from pipeline.results.frames import Results
from pipeline.results.reduction import Row

MEAN = "(mean)"
_TITLE = "Which diversity measures track the error"
_TARGETS = {"vote_error": "the vote's test error", "gain": "the vote's gain over its mean member"}
_KEYS = ["sweep", "method", "dataset", "split"]
_NAMES = {"q": "Q", "kohavi_wolpert": "Kohavi-Wolpert", "ambiguity": "0-1 ambiguity"}


def sections(results: Results) -> list[Section]:
    rows, n_diverged, unsuited = [], 0, set()
    for result in results.serving("measures"):
        arm = result.arm
        for split, outcome in results.outcomes(result):
            if outcome.holdout is None or outcome.metadata.prediction != "logits":
                continue
            parts = (Prediction("logits", logits) for logits in (outcome.final, outcome.holdout))
            if any(part.diverged.any() for part in parts):
                n_diverged += 1
            elif outcome.holdout.shape[1] < outcome.metadata.n_members:
                unsuited.add(shown(result.method))
            else:
                keys = arm.sweep, arm.method, arm.dataset, split
                rows.append(dict(zip(_KEYS, keys, strict=True)) | _measured(outcome))
    text = f"Left out, since the measures need members of equal weight: {listed(sorted(unsuited))}."
    notes = [Text(text)] if unsuited else []
    if not rows:
        return [Section(_TITLE, notes)] if notes else []
    table = _correlations(results, pd.DataFrame(rows))
    blocks: list[Block] = [
        Text(
            "Each measure is taken on validation rows, and each error on test rows. Spearman's "
            "correlation is taken across the grid within a split, then averaged. A dataset's 95% "
            "interval is over its splits, corrected for the rows that they share, and that of "
            "the mean is over datasets. Neither is corrected for the number of measures."
        ),
        *notes,
    ]
    if n_diverged:
        blocks.append(Text(f"Left out, having diverged: {counted(n_diverged, 'fit')}.", True))
    for (sweep, method), group in table.groupby(["sweep", "method"], sort=False):
        overall = group[group["dataset"] == group["dataset"].iloc[-1]]
        where = f"{shown(results.plan.methods[method])} in the sweep {sweep}"
        blocks += [Text(_finding(where, overall, target), finding=True) for target in _TARGETS]
        caption = (
            f"Rank correlations for {where}. Large points are means"
            + (", and small ones are single datasets. " if len(group) > len(overall) else ". ")
            + interval_note(overall["low"], "Bars are 95% intervals.")
        )
        stem = f"measures_{slug(sweep)}_{slug(method)}"
        blocks.append(FigureBlock(stem, caption, partial(_draw, group, overall)))
    caption = f"n counts the splits, or for {MEAN} the datasets, in which a correlation is defined."
    names = ["sweep", "method", "dataset", "measure", "target"]
    block = TableBlock(table, caption, "measures", described_by=names)
    blocks.append(Section("All correlations", [block], folded=True))
    return [Section(_TITLE, blocks)]


def _measured(outcome: Outcome) -> Row:
    """Average each measure and error over the initialisations in which it is defined."""
    assert outcome.holdout is not None
    assert outcome.holdout_y is not None
    n_classes = outcome.final.shape[-1]
    fits = []
    for votes, test in zip(outcome.holdout.argmax(-1), outcome.final.argmax(-1), strict=True):
        vote = decompose_codes(test, outcome.y, n_classes)
        ambiguity = decompose_codes(votes, outcome.holdout_y, n_classes).ambiguity
        fits.append(
            diversity_measures(votes == outcome.holdout_y)
            | {"ambiguity": ambiguity, "vote_error": vote.error, "gain": vote.ambiguity}
        )
    values = np.ma.masked_invalid([[*fit.values()] for fit in fits]).mean(axis=0).filled(np.nan)
    # Equal shares can differ in their last bit, and must still tie.
    return dict(zip(fits[0], values.round(12), strict=True))


def _correlations(results: Results, values: pd.DataFrame) -> pd.DataFrame:
    measures = [name for name in values if name not in (*_KEYS, *_TARGETS)]
    cells = [(measure, target) for target in _TARGETS for measure in measures]
    rows = []
    for (sweep, method), grid in values.groupby(["sweep", "method"], sort=False):
        by_dataset: dict[str, list[Row]] = {}
        for dataset, points in grid.groupby("dataset", sort=False):
            overlap = overlap_among(set(points["split"]), results.plan.datasets[dataset])
            splits = [dict(split.items()) for _, split in points.groupby("split")]
            by_dataset[dataset] = [
                _mean([spearman(split[measure], split[target]) for split in splits], overlap)
                for measure, target in cells
            ]
        if len(by_dataset) > 1:
            by_cell = zip(*by_dataset.values(), strict=True)
            by_dataset[MEAN] = [_mean([row["spearman"] for row in cell], 0.0) for cell in by_cell]
        rows += [
            {"dataset": dataset, "measure": measure, "target": target, **mean}
            | {"method": method, "sweep": sweep}
            for dataset, means in by_dataset.items()
            for (measure, target), mean in zip(cells, means, strict=True)
        ]
    return pd.DataFrame(rows)


def _mean(correlations: list[float], overlap: float) -> Row:
    mean = mean_correlation(correlations, overlap=overlap)
    return {"spearman": mean.mean, "low": mean.low, "high": mean.high, "n": mean.n}


def _name(measure: str) -> str:
    return _NAMES.get(measure, label(measure))


def _finding(where: str, overall: pd.DataFrame, target: str) -> str:
    rows = overall[overall["target"] == target].dropna(subset="spearman")
    if rows.empty:
        return f"For {where}, too few points differ to correlate anything with {_TARGETS[target]}."
    rows = rows.sort_values("spearman", key=abs, ascending=False, kind="stable")
    best = [
        f"{_name(row['measure'])} at {with_interval(row['spearman'], row['low'], row['high'])}"
        for row in rows.head(3).to_dict("records")
    ]
    clear = ((rows["low"] > 0) | (rows["high"] < 0)).sum()
    text = f"For {where}, the strongest correlations with {_TARGETS[target]} are {listed(best)}."
    if rows["low"].notna().any():
        text += f" The interval excludes 0 for {clear} of {counted(len(rows), 'measure')}."
    return text


def _draw(table: pd.DataFrame, overall: pd.DataFrame) -> "figures.Figure":
    measures = list(table["measure"].unique())
    single = table.drop(index=overall.index)
    figure, panels = figures.panels(len(_TARGETS), height=2.9, sharey=True)
    for axes, (target, words) in zip(panels, _TARGETS.items(), strict=True):
        points, mean = single[single["target"] == target], overall[overall["target"] == target]
        at = [measures.index(name) + 0.25 for name in points["measure"]]
        axes.plot(points["spearman"], at, "o", color=figures.GREY, markersize=2, alpha=0.7)
        errors = figures.bars(mean["spearman"], mean["low"], mean["high"])
        axes.errorbar(mean["spearman"], range(len(mean)), xerr=errors, fmt="o", color="#0072B2")
        axes.axvline(0, color=figures.GREY, linewidth=0.7)
        figures.name_rows(axes, [_name(name) for name in measures], width=26, margin=0.6)
        axes.set(xlim=(-1.04, 1.04), xlabel="Spearman correlation", title=f"With {words}")
        axes.set_xticks([-1, -0.5, 0, 0.5, 1])
    return figure
