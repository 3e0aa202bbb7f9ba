"""The results in sentences: who won, how surely, and what a reader must be warned of."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from pipeline.record.schema import Plan, Unit
from pipeline.report.blocks import Text
from pipeline.report.formats import counted, interval, listed, p_value, plus_minus, rounded
from pipeline.report.results import Results
from pipeline.report.standings import ALPHA, Difference, Standing
from pipeline.report.style import label

_MOST_WARNINGS = 12

SCHEMES = {
    "fresh": "Each repeat draws a fresh training set, so the variances are the true ones.",
    "bootstrap": (
        "Each repeat trains on a bootstrap sample, which holds about 63% of the distinct training "
        "rows. The decomposed error is therefore above the headline error, and the variances can "
        "be well above those that fresh training sets would give. Compare methods by them, and "
        "do not read them as absolute."
    ),
    "subsample": (
        "Each repeat trains on a subsample of a share s of the training rows. The decomposed error "
        "is therefore above the headline error, and the part of the variance that comes from the "
        "data is about (1 − s)/s times the true one."
    ),
}


def overview(own: list[Standing]) -> str:
    """One task's datasets in a sentence."""
    decided = [each for each in own if len(each.placed) > 1]
    if not decided:
        return ""
    wins = Counter(each.best[0] for each in decided if len(each.best) == 1)
    parts = [f"{method} on {count}" for method, count in wins.most_common()]
    if shared := len(decided) - wins.total():
        parts.append(f"a tie on {shared}")
    clear = sum(len(each.best) == 1 and not each.tied for each in decided)
    return (
        f"Lowest {label(own[0].metric)} over {counted(len(decided), 'dataset')}: {listed(parts)}. "
        f"The lead over every other method is statistically clear on {clear or 'none'} of them."
    )


def verdict(standing: Standing) -> str:
    """The winner on one dataset and its margin."""
    name, metric = standing.dataset.name, label(standing.metric)
    unplaced = [each for each in standing.units if each not in standing.placed]
    if not standing.placed:
        if any(standing.scores.values()):
            return f"On {name}, no winner is named: the methods have scores on different splits."
        return f"On {name}, no method has a score."
    best, *others = standing.placed
    estimate = standing.estimates[best]
    score = f"{plus_minus(estimate.mean, estimate.se)} over {counted(estimate.n, 'split')}"
    if not others:
        text = f"On {name}, the {metric} of {best} is {score}."
    elif len(standing.best) > 1:
        text = f"On {name}, {listed(standing.best)} share the lowest {metric}, {score}."
    else:
        lead = standing.pairs[others[0], best]
        share = lead.difference / standing.estimates[others[0]].mean
        text = (
            f"On {name}, {best} has the lowest {metric}, {score}. That is {100 * share:.1f}% below "
            f"{others[0]}, a margin of {_margin(lead)}."
        )
    behind = standing.placed[len(standing.best) :]
    clear = [each for each in behind if each not in standing.tied]
    if others and estimate.n < 2:
        text += " One split gives no measure of uncertainty."
    elif behind:
        text += f" The lead over {listed(clear)} is clear." if clear else ""
        text += f" The lead over {listed(standing.tied)} could be chance." if standing.tied else ""
    if unplaced:
        text += f" Not placed, for diverged or missing splits: {listed(unplaced)}."
    return text


def ncl_verdict(standing: Standing) -> str:
    """Whether the penalty helped. Empty unless both methods have scores on the same splits."""
    gain = standing.pairs.get(("independent", "ncl"))
    if gain is None or not gain.n_splits:
        return ""
    metric, margin = label(standing.metric), _margin(gain, size=True)
    if gain.n_splits < standing.units["ncl"].n_splits:
        margin += f", on the {counted(gain.n_splits, 'split')} where both have a score"
    rival = "the independent ensemble"
    if gain.difference <= 0:
        change = f"higher by {margin}" if gain.difference else "the same"
        return f"NCL does not beat {rival} here: its {metric} is {change}."
    if standing.diverged["ncl"] > standing.diverged["independent"]:
        lost = counted(standing.diverged["ncl"], "split")
        return f"NCL diverged on {lost}. Its {metric} is below {rival}'s by {margin}."
    if gain.p_holm < ALPHA:
        return f"NCL beats {rival}: its {metric} is lower by {margin}."
    if gain.p < ALPHA:
        return (
            f"NCL is ahead of {rival} by {margin}. That is significant taken alone (p "
            f"{_equals(gain.p)}), but not when every pair of methods is allowed for (p "
            f"{_equals(gain.p_holm)})."
        )
    return f"NCL is not shown to beat {rival}: its lead of {margin} could be chance."


def lost_work(results: Results) -> list[str]:
    """What is missing and what diverged, each by dataset, method and sweep."""
    planned: Counter[str] = Counter()
    for unit in results.units.values():
        planned[_place(unit)] += unit.n_splits
    counts: dict[tuple[str, str], int] = defaultdict(int)
    for row in results.missing.itertuples():
        what = "results are missing" if row.what == "fits" else "studies are cut short"
        cause = f" ({row.cause})" if row.what == "fits" else ""
        counts[_place(results.units[row.unit]), f"{{}} of {{}} {what}{cause}"] += 1
    for (index, _), each in results.reductions.items():
        place = _place(results.units[index])
        if each.n_diverged:
            counts[place, "the final fit diverged in {} of {} results, which have no score"] += 1
        if each.resamples.get("n_diverged"):
            counts[place, "{} of {} decompositions leave out resamples that diverged"] += 1
    lines = [
        f"{place}: {text.format(count, planned[place])}." for (place, text), count in counts.items()
    ]
    if len(lines) > _MOST_WARNINGS:
        more = len(lines) - _MOST_WARNINGS
        where = "tables/missing.csv and the n_diverged columns list everything"
        return [*lines[:_MOST_WARNINGS], f"And {more} more like these: {where}."]
    return lines


def smaller_budgets(own: list[Standing]) -> list[str]:
    """The methods that got fewer trials or resamples than another on the same dataset."""
    places = defaultdict(list)
    for standing in own:
        trials = max(unit.n_trials for unit in standing.units.values())
        repeats = max(unit.resampling.repeats for unit in standing.units.values())
        for method, unit in standing.units.items():
            parts = []
            if unit.n_trials < trials:
                whole = 0 < unit.n_trials < unit.tuning.trials
                why = " (all of its choices)" if whole else ""
                parts.append(f"{counted(unit.n_trials, 'tuning trial')}{why} against {trials}")
            if unit.resampling.repeats < repeats:
                parts.append(f"{unit.resampling.repeats} resamples against {repeats}")
            if parts:
                places[method, listed(parts)].append(standing.dataset.name)
    return [
        f"{method} had a smaller budget"
        + ("" if len(names) == len(own) else f" on {listed(names)}")
        + f": {budget}."
        for (method, budget), names in places.items()
    ]


def at_edges(plan: Plan, frame: pd.DataFrame) -> list[Text]:
    """From the `edges` of one dataset, in one sweep or in none."""
    cramped, limits = defaultdict(list), []
    for (method, setting, edge, bound), own in frame.groupby(
        ["method", "setting", "edge", "bound"]
    ):
        where = f"{own['n_at_edge'].sum()} of {counted(own['n_splits'].sum(), 'split')}"
        if own["sweep"].iloc[0]:
            where = counted(len(own), "grid point")
        strength = setting in ("lam", "gamma") and not plan.methods[method].loss
        if strength and (bound == 0 or (setting == "lam" and bound == 1)):
            meaning = "the largest that is stable" if bound else "which is independent training"
            limits.append(
                f"{method} chose {label(setting)} at or near {bound:g}, {meaning}, on {where}."
            )
        else:
            cramped[method].append(f"{label(setting)} at the {edge} end, {bound:g} ({where})")
    texts = [Text(" ".join(limits))] if limits else []
    if cramped:
        lines = " ".join(f"{method}: {listed(own)}." for method, own in cramped.items())
        start = f"At the edge of a range on {frame['dataset'].iloc[0]}; a wider one may do better."
        texts.append(Text(f"{start} {lines}", warning=True))
    return texts


def _place(unit: Unit) -> str:
    return f"{unit.method} on {unit.dataset}" + (f", sweep {unit.sweep}" if unit.sweep else "")


def _margin(pair: Difference, *, size: bool = False) -> str:
    """With `size`, a negative difference is turned round."""
    mean, low, high = pair.difference, pair.low, pair.high
    if size and mean < 0:
        mean, low, high = -mean, -high, -low
    text = rounded(mean, (high - low) / 2)
    return text if np.isnan(low) else f"{text} (95% interval {interval(low, high)})"


def _equals(p: float) -> str:
    return p_value(p) if p < 0.001 else f"= {p_value(p)}"
