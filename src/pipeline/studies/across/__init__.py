"""What a penalty does across datasets: against its baseline, and at each λ of a sweep."""

from functools import partial

import pandas as pd

from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.words import counted, label, listed, p_value, span, with_interval
from pipeline.record.files import slug
from pipeline.results.frames import Results
from pipeline.results.reduction import Row
from pipeline.results.standings import is_clear
from pipeline.studies.across.effects import against_baselines, along_lambda, terms_along_lambda
from pipeline.studies.across.figures import draw_baselines, draw_lambda, draw_terms

_METHOD = (
    "Each dataset counts once, with its mean over splits, and intervals are 95% t intervals over "
    "datasets. A change in % is a geometric mean of ratios, and any other is a mean difference."
)


def sections(results: Results) -> list[Section]:
    blocks = _baselines(results) + _sweeps(results)
    return [Section("The penalty's effect across datasets", blocks)] if blocks else []


def _baselines(results: Results) -> list[Block]:
    if (frame := against_baselines(results)).empty:
        return []
    groups = frame.groupby(["task", "method", "baseline"], sort=False)
    blocks: list[Block] = [Text(_finding(rows)) for _, rows in groups]
    caption = f"Each tuned method against its tuned baseline. Below 0 is better. {_METHOD}"
    blocks.append(FigureBlock("effects", caption, partial(draw_baselines, results.plan, frame)))
    caption += " p_holm corrects for all the rows of this table."
    keys = ["task", "method", "baseline", "metric"]
    table = TableBlock(frame, caption, "effects", described_by=keys)
    return [*blocks, Section("All effects", [table], folded=True)]


def _finding(rows: pd.DataFrame) -> str:
    first, effects = rows.iloc[0], rows.to_dict("records")
    counts = span(rows["n_datasets"])
    text = (
        f"Over {counts} {first.task} datasets, {first['method']} differs from {first['baseline']} "
        f"by {listed(map(_change, effects))}.{_left_out(rows)}"
    )
    if not (clear := [row for row in effects if is_clear(row["p"])]):
        return f"{text} We cannot tell any of these from 0."
    text += f" The change is clear in {listed(label(row['metric']) for row in clear)}."
    doubts = [
        f"{label(row['metric'])} (p = {p_value(row['p_holm'])})"
        for row in clear
        if not is_clear(row["p_holm"])
    ]
    return text + f" Holm's correction leaves {listed(doubts)} in doubt." * bool(doubts)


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
    if (scores := along_lambda(results)).empty:
        return []
    blocks: list[Block] = []
    terms, plan = terms_along_lambda(results), results.plan
    for sweep, rows in scores.groupby("sweep", sort=False):
        caption = (
            f"The sweep {sweep}: the final fits' test scores against those of the same method at "
            f"λ = 0. Below 0 is better. {_METHOD} They do not allow for the number of points."
        ) + _left_out(rows)
        draw = partial(draw_lambda, plan, rows)
        blocks.append(FigureBlock(f"effects_{slug(sweep)}", caption, draw))
        if len(terms) and len(swept := terms[terms["sweep"] == sweep]):
            caption = (
                f"The sweep {sweep}, from its resamples: the ensemble's loss is the members' loss "
                "less their diversity, and collusion is the share of their spread that is constant "
                "offsets. Points are medians over datasets. The ensemble's bias and variance add "
                "up to its loss on each dataset, and are known for regression alone."
            )
            draw = partial(draw_terms, plan, swept)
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
