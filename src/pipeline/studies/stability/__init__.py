"""The range of λ in which training is stable, beside the bounds that theory gives."""

from functools import partial

import pandas as pd

from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.words import counted, listed, span
from pipeline.record.files import slug
from pipeline.results.frames import Results
from pipeline.studies.stability.boundaries import (
    grid_points,
    lambda_limits,
    rate_limits,
    series_keys,
)
from pipeline.studies.stability.figure import draw_boundary

_VERDICTS = {
    "agrees": "ends at its bound",
    "earlier": "ends inside its bound",
    "later": "passes its bound",
    "open": "shows no divergence",
}
_METHOD = (
    "A value is stable if no fit diverged on any split within the training budget. The bounds are "
    "those of the gradients' eigenvalues, narrowed by SGD's step-size limit where the largest "
    "stable rate was measured. A run ends at its bound if that lies between its last value and the "
    "next. Members trained together count as running apart at a finite loss only once their "
    "objective is below 0, which cannot happen inside the eigenvalue bounds, so the fits that "
    "predict worse than the test targets' mean are shown too."
)
_LIMITS = (
    "The stable run of λ around 0, and the next values that diverged. The classic bound, "
    "M/(M − 1), was derived for the ncl penalty. n_worse counts the run's values at which a finite "
    "fit predicts worse than the test targets' mean."
)
_RATES = "At λ = 0: the largest learning rate below which all were stable, and the next one."


def sections(results: Results) -> list[Section]:
    points = grid_points(results)
    if points.empty or not points["n_splits"].any():
        return []
    rates = rate_limits(points)
    limits = lambda_limits(points, rates)
    blocks: list[Block] = [Text(_METHOD)]
    if absent := int((points["n_splits"] == 0).sum()):
        text = f"There is no result at {counted(absent, 'grid point')}. A stable run ends at a gap."
        blocks.append(Text(text, warning=True))
    if len(limits):
        for (dataset, penalty), rows in limits.groupby(["dataset", "penalty"], sort=False):
            blocks += [Text(_finding(group)) for _, group in rows.groupby("optimizer", sort=False)]
            caption = (
                f"The {penalty} penalty on {dataset}: each fit's fate, the stable run around 0, "
                "and the bounds. The grid's values of λ and M are drawn at equal distances, and a "
                "bound beyond the grid is not drawn."
            )
            stem = f"stability_{slug(dataset)}_{slug(penalty)}"
            blocks.append(FigureBlock(stem, caption, partial(draw_boundary, points, rows), dataset))
    keys = series_keys(points)
    tables = [
        TableBlock(
            limits, _LIMITS, "stability", described_by=[key for key in keys if key in limits]
        ),
        TableBlock(rates, _RATES, "stability_rates", described_by=[k for k in keys if k in rates]),
        TableBlock(points, "", "stability_points"),
    ]
    blocks.append(Section("All limits", [table for table in tables if len(table.frame)], True))
    return [Section("The limits of λ", blocks)]


def _finding(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    opening = f"{first['penalty']} with {first['optimizer']} on {first['dataset']}"
    run = rows.dropna(subset="lam_high")
    if run.empty:
        return f"{opening}: no setting has a stable result at the value of λ nearest 0."
    sentences = [
        f"{opening}, over {counted(len(run), 'setting')} with M = {span(run['n_members'])}.",
        f"The highest stable λ is {span(run['lam_high'])}; {_verdicts(run['upper'])}.",
        f"The lowest is {span(run['lam_low'])}; {_verdicts(run['lower'])}.",
    ]
    if first["penalty"] == "ncl":
        inside = (run["diverged_above"] < run["classic_bound"]).sum()
        sentences.append(f"Fits diverge below the classic bound M/(M − 1) in {inside}.")
    if worse := (run["n_worse"] > 0).sum():
        sentences.append(
            f"In {worse}, the stable run holds fits that predict worse than the targets' mean."
        )
    if len(run) < len(rows):
        lost = counted(len(rows) - len(run), "more setting")
        sentences.append(f"There is no stable result nearest λ = 0 in {lost}.")
    return " ".join(sentences)


def _verdicts(verdicts: pd.Series) -> str:
    counts = verdicts.value_counts()
    parts = [f"{words} in {counts[name]}" for name, words in _VERDICTS.items() if name in counts]
    return f"there the run {listed(parts)}"
