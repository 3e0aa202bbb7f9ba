"""What each blend picked and cost, and how its bias and variance differ from its sources'."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from pipeline.analysis.significance import holm
from pipeline.display.blocks import Block, Section, TableBlock
from pipeline.display.text import ABSENT, brief, plus_minus, span
from pipeline.results.arms import ArmResult, paired
from pipeline.results.comparisons import is_clear
from pipeline.results.frames import Results
from pipeline.results.reduction import Row, whole_cross_entropy

_TERMS = ("bias", "variance")


def sections(results: Results) -> list[Section]:
    blends = [result for result in results.arms if result.arm.sources and result.splits]
    if not blends:
        return []
    blocks: list[Block] = [_costs(results, blends), _sources(results, blends)]
    return [Section("Blends", blocks)]


def _costs(results: Results, blends: list[ArmResult]) -> TableBlock:
    rows = []
    for blend in blends:
        fits = [reduction.metadata for reduction in blend.splits.values()]
        tuning = [blend.tuning_times(split)["tune_cpu_seconds"] for split in blend.splits]
        seconds = np.mean(tuning), np.mean([fit.fit_cpu_seconds or 0 for fit in fits])
        rows.append(
            (
                blend.arm.dataset,
                blend.arm.method,
                sum(source.n_candidates for source in results.plan.sources(blend.arm)),
                span([len(fit.predictor) for fit in fits]),
                *(brief(float(value)) for value in seconds),
            )
        )
    columns = ["dataset", "blend", "trials", "picks", "CPU seconds to search", "to fit"]
    caption = (
        "What a blend costs on one split. It needs all of its sources' trials, and one fit trains "
        "all of its picks. tables/blends.csv lists every pick."
    )
    return TableBlock(pd.DataFrame(rows, columns=columns), caption, n_keys=2, stem="blend-costs")


def _sources(results: Results, blends: list[ArmResult]) -> TableBlock:
    rows, numbers = [], []
    for blend in blends:
        changes = pd.DataFrame(_changes(results, blend))
        changes["p_holm"] = holm(changes["p"].to_numpy())
        numbers.append(changes)
        for source in results.plan.in_order(blend.arm.sources):
            own = changes[changes["source"] == source]
            clear = (
                f"{row.term} {'fell' if row.difference < 0 else 'rose'}"
                for row in own[is_clear(own["p_holm"])].itertuples()
            )
            scale = 100 / own["source_error"].where(own["source_error"] > 0)
            cells = map(plus_minus, scale * own["difference"], scale * (own.high - own.low) / 2)
            keys = blend.arm.dataset, blend.arm.method, source
            rows.append((*keys, f"{own['weight'].iloc[0]:.2f}", *cells, ", ".join(clear) or ABSENT))
    columns = ["dataset", "blend", "source", "weight", "bias, %", "variance, %", "clear"]
    caption = (
        "Each source's mean weight, and the blend's bias and variance less those of the source's "
        "best setting. Both are of the whole predictor, and in percent of the source's resampled "
        "MSE or log loss, so they add up to the change in that. ± gives the 95% interval over "
        "splits. A change is clear at 5% after Holm's correction for a blend's rows on one "
        "dataset. It needs several splits, and both methods resampled in the same way. It is a "
        "change in one term of resampled fits, and only the verdicts say which method is better."
    )
    frame, unrounded = pd.DataFrame(rows, columns=columns), pd.concat(numbers)
    return TableBlock(frame, caption, "blend_terms", n_keys=3, unrounded=unrounded)


def _changes(results: Results, blend: ArmResult) -> Iterator[Row]:
    """Yield the paired difference between a blend and each source, in each term."""
    arm, picks = blend.arm, results.blends[results.blends["arm"] == blend.index]
    own = _whole_terms(results, blend)
    sources = [one for one in results.sweeps[""][arm.dataset] if one.arm.method in arm.sources]
    terms = {source: _whole_terms(results, source) for source in sources}
    for source, term in product(sources, _TERMS):
        ways = {(one.resampling.scheme, one.resampling.share) for one in (arm, source.arm)}
        other = terms[source][terms[source].index.isin(own.index) & (len(ways) == 1)]
        weight = picks.loc[picks["source"] == source.arm.method, "weight"].sum()
        test = paired(dict(own[term]), dict(other[term]), blend.dataset)
        yield {
            "dataset": arm.dataset,
            "method": arm.method,
            "source": source.arm.method,
            "weight": weight / len(blend.splits),
            "term": term,
            "source_error": other["error"].mean(),
            **dict(zip(("difference", "low", "high", "p", "n_splits"), test, strict=True)),
        }


def _whole_terms(results: Results, result: ArmResult) -> pd.DataFrame:
    """Decompose each split's resampled error, with the ensemble taken as one predictor."""
    rows = {}
    if not result.dataset.n_classes:
        for split, reduction in result.splits.items():
            rows[split] = [reduction.term(one)[0] for one in ("mse", "bias2", "ensemble_variance")]
    else:  # The stored terms of an ensemble of logits are means over its members.
        for split, outcome in results.outcomes(result):
            if terms := whole_cross_entropy(outcome):
                rows[split] = [terms.expected_loss, terms.bias, terms.variance]
    frame = pd.DataFrame(rows.values(), index=list(rows), columns=["error", *_TERMS], dtype=float)
    return frame.dropna()
