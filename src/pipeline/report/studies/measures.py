"""Which measures of diversity track a vote's test error, and its gain over the mean member.

A correlation is taken across a sweep's grid within one split. The grid's points share their rows,
so they give no interval: that comes from how the correlation varies between splits or datasets.
"""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pipeline.analysis.measures import diversity_measures
from pipeline.analysis.significance import spearman
from pipeline.analysis.voting import decompose_codes
from pipeline.record.files import slug
from pipeline.record.schema import Outcome, diverged
from pipeline.report import style
from pipeline.report.blocks import Block, Figure, Section, Table, Text
from pipeline.report.formats import counted, listed
from pipeline.report.reduction import Row
from pipeline.report.results import Results
from pipeline.report.studies.correlations import mean_correlation
from pipeline.report.studies.marks import bars, name_rows
from pipeline.report.studies.units import analysed
from pipeline.report.studies.wording import estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Drawing

MEAN = "(mean)"
_TARGETS = {"vote_error": "the vote's test error", "gain": "the vote's gain over its mean member"}
_KEYS = ["sweep", "method", "dataset", "split"]
_NAMES = {"q": "Q", "kohavi_wolpert": "Kohavi-Wolpert", "ambiguity": "0-1 ambiguity"}


def sections(results: Results) -> list[Section]:
    rows, n_diverged = [], 0
    for index, unit in analysed(results, "measures").items():
        for split, outcome in results.outcomes(index):
            if outcome.holdout is None or outcome.holdout.ndim != 4:
                continue
            if diverged(outcome.final).any() or diverged(outcome.holdout).any():
                n_diverged += 1
            else:
                keys = unit.sweep, unit.method, unit.dataset, split
                rows.append(dict(zip(_KEYS, keys, strict=True)) | _measured(outcome))
    if not rows:
        return []
    table = _correlations(results, pd.DataFrame(rows))
    blocks: list[Block] = [
        Text(
            "Each measure is taken on validation rows, and each error on test rows. Spearman's "
            "correlation is taken across the grid within a split, then averaged. A dataset's 95% "
            "interval is over its splits, corrected for the rows that they share, and that of "
            "the mean is over datasets. Neither is corrected for the number of measures."
        )
    ]
    if n_diverged:
        blocks.append(Text(f"Left out, having diverged: {counted(n_diverged, 'fit')}.", True))
    for (sweep, method), each in table.groupby(["sweep", "method"], sort=False):
        overall = each[each["dataset"] == each["dataset"].iloc[-1]]
        where = f"{method} in the sweep {sweep}"
        blocks += [Text(_finding(where, overall, target)) for target in _TARGETS]
        caption = (
            f"Rank correlations for {where}. Large marks are the mean with its 95% interval, and "
            "small ones are single datasets where there are several."
        )
        stem = f"measures_{slug(str(sweep))}_{slug(str(method))}"
        blocks.append(Figure(stem, caption, partial(_draw, each, overall)))
    caption = f"n counts the splits, or for {MEAN} the datasets, in which a correlation is defined."
    blocks.append(Section("All correlations", [Table(table, caption, "measures")], folded=True))
    return [Section("Which diversity measures track the error", blocks)]


def _measured(outcome: Outcome) -> Row:
    """Means over the initialisations in which each value is defined."""
    assert outcome.holdout is not None
    assert outcome.holdout_y is not None
    n_classes = outcome.final.shape[-1]
    fits = []
    for held, test in zip(outcome.holdout.argmax(-1), outcome.final.argmax(-1), strict=True):
        vote = decompose_codes(test, outcome.y, n_classes)
        ambiguity = decompose_codes(held, outcome.holdout_y, n_classes).ambiguity
        fits.append(
            diversity_measures(held == outcome.holdout_y)
            | {"ambiguity": ambiguity, "vote_error": vote.error, "gain": vote.ambiguity}
        )
    values = np.ma.masked_invalid([[*each.values()] for each in fits]).mean(axis=0).filled(np.nan)
    # Equal shares can differ in their last bit, and must still tie.
    return dict(zip(fits[0], values.round(12), strict=True))


def _correlations(results: Results, values: pd.DataFrame) -> pd.DataFrame:
    measures = [name for name in values if name not in (*_KEYS, *_TARGETS)]
    cells = [(measure, target) for target in _TARGETS for measure in measures]
    rows = []
    for (sweep, method), study in values.groupby(["sweep", "method"], sort=False):
        found: dict[str, list[Row]] = {}
        for dataset, data in study.groupby("dataset", sort=False):
            overlap = results.plan.datasets[str(dataset)].overlap
            splits = [dict(each.items()) for _, each in data.groupby("split")]
            found[str(dataset)] = [
                _mean([spearman(each[measure], each[target]) for each in splits], overlap)
                for measure, target in cells
            ]
        if len(found) > 1:
            found[MEAN] = [
                _mean([each["spearman"] for each in cell], 0.0)
                for cell in zip(*found.values(), strict=True)
            ]
        rows += [
            {"dataset": dataset, "measure": measure, "target": target, **row}
            | {"method": method, "sweep": sweep}
            for dataset, each in found.items()
            for (measure, target), row in zip(cells, each, strict=True)
        ]
    return pd.DataFrame(rows)


def _mean(correlations: list[float], overlap: float) -> Row:
    mean = mean_correlation(correlations, overlap=overlap)
    return {"spearman": mean.mean, "low": mean.low, "high": mean.high, "n": mean.n}


def _name(measure: str) -> str:
    return _NAMES.get(measure, style.label(measure))


def _finding(where: str, overall: pd.DataFrame, target: str) -> str:
    rows = overall[overall["target"] == target].dropna(subset="spearman")
    if rows.empty:
        return f"For {where}, too few points differ to correlate anything with {_TARGETS[target]}."
    rows = rows.sort_values("spearman", key=abs, ascending=False, kind="stable")
    best = [
        f"{_name(each['measure'])} at {estimate(each['spearman'], each['low'], each['high'])}"
        for each in rows.head(3).to_dict("records")
    ]
    clear = ((rows["low"] > 0) | (rows["high"] < 0)).sum()
    text = f"For {where}, the strongest correlations with {_TARGETS[target]} are {listed(best)}."
    if rows["low"].notna().any():
        text += f" The interval excludes 0 for {clear} of {counted(len(rows), 'measure')}."
    return text


def _draw(table: pd.DataFrame, overall: pd.DataFrame) -> "Drawing":
    measures = list(table["measure"].unique())
    single = table.drop(index=overall.index)
    figure, panels = style.panels(len(_TARGETS), height=2.9, sharey=True)
    for axes, (target, words) in zip(panels, _TARGETS.items(), strict=True):
        each, mean = single[single["target"] == target], overall[overall["target"] == target]
        at = [measures.index(name) + 0.25 for name in each["measure"]]
        axes.plot(each["spearman"], at, "o", color=style.GREY, markersize=2, alpha=0.7)
        errors = bars(mean["spearman"], mean["low"], mean["high"])
        axes.errorbar(mean["spearman"], range(len(mean)), xerr=errors, fmt="o", color="#0072B2")
        axes.axvline(0, color=style.GREY, linewidth=0.7)
        name_rows(axes, [_name(name) for name in measures])
        axes.set(xlim=(-1.04, 1.04), xlabel="Spearman correlation", title=f"With {words}")
        axes.set_xticks([-1, -0.5, 0, 0.5, 1])
    return figure
