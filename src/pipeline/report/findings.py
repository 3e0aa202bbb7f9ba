"""The results in sentences: who won, how surely, and what a reader must be warned of."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from pipeline.data.copies import copies_note
from pipeline.display import words
from pipeline.display.blocks import Text
from pipeline.display.words import counted, direction, label, listed, p_value, plus_minus, rounded
from pipeline.record.schema import Arm, Plan
from pipeline.results.frames import Results
from pipeline.results.standings import ALPHA, Contest, Difference, Standing

_MOST_WARNINGS = 12
_MANY_COPIES = 0.02  # A smaller share is told only where the report describes the data.
_FINAL_DIVERGED = "the final fit diverged in {} of {} results, which have no score"
_RESAMPLES_DIVERGED = "{} of {} decompositions leave out resamples that diverged"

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


def overview(contest: Contest) -> list[Text]:
    """Sum up several datasets in one paragraph."""
    decided = [standing for standing in contest.standings if len(standing.placed) > 1]
    if not decided or len(contest.standings) == 1:
        return []
    won = [standing for standing in decided if len(standing.best) == 1]
    wins = Counter(standing.best[0] for standing in won)
    parts = [f"{method} on {count}" for method, count in wins.most_common()]
    if shared := len(decided) - len(won):
        parts.append(f"a tie on {shared}")
    clear = sum(not standing.tied for standing in won)
    text = (
        f"{direction(contest.metric).best.capitalize()} {contest.metric.label} over "
        f"{counted(len(decided), 'dataset')}: {listed(parts)}. The lead over every other method "
        f"is statistically clear on {clear or 'none'} of them."
    )
    return [Text(text)]


def verdicts(contest: Contest) -> list[Text]:
    texts = (f"{verdict(standing)} {ncl_verdict(standing)}" for standing in contest.standings)
    return [Text(text.strip()) for text in texts]


def verdict(standing: Standing) -> str:
    """Name the winner on one dataset, and its margin."""
    name, metric, sense = standing.dataset.name, standing.metric.label, direction(standing.metric)
    if not standing.placed:
        if any(standing.scores.values()):
            return f"On {name}, no winner is named: the methods have scores on different splits."
        return f"On {name}, no method has a score."
    best, *others = standing.placed
    estimate = standing.estimate(best)
    score = f"{plus_minus(estimate.mean, estimate.se)} over {counted(estimate.n, 'split')}"
    if not others:
        text = f"On {name}, the {metric} of {best} is {score}."
    elif len(standing.best) > 1:
        text = f"On {name}, {listed(standing.best)} share the {sense.best} {metric}, {score}."
    else:
        lead = standing.lead(best, others[0])
        share = lead.difference / (abs(standing.estimate(others[0]).mean) or np.nan)
        size = f"{100 * share:.1f}% " if standing.metric.has_zero else ""
        text = (
            f"On {name}, {best} has the {sense.best} {metric}, {score}. That is "
            f"{size}{sense.ahead} {others[0]}, a margin of {_margin(lead)}."
        )
    behind = standing.placed[len(standing.best) :]
    clear = [method for method in behind if method not in standing.tied]
    if others and estimate.n < 2:
        text += " One split gives no measure of uncertainty."
    elif behind:
        text += f" The lead over {listed(clear)} is clear." if clear else ""
        text += f" The lead over {listed(standing.tied)} could be chance." if standing.tied else ""
    unplaced = [method for method in standing.results if method not in standing.placed]
    if partial := [method for method in unplaced if standing.has(method)]:
        text += f" Not placed, for diverged or missing splits: {listed(partial)}."
    if unscored := [method for method in unplaced if not standing.has(method)]:
        text += f" The {metric} does not apply to {listed(unscored)}."
    return text


def ncl_verdict(standing: Standing) -> str:
    """Say whether the penalty helped, if both methods have scores on the same splits."""
    names = "ncl", "independent"
    if names not in standing.pairs or not (gain := standing.lead(*names)).n_splits:
        return ""
    ncl, independent = (standing.results[name] for name in names)
    if not ncl.has_baseline(independent):
        return ""
    metric, sense, margin = standing.metric.label, direction(standing.metric), _margin(gain)
    if gain.n_splits < ncl.arm.n_splits:
        margin += f", on the {counted(gain.n_splits, 'split')} where both have a score"
    rival = "the independent ensemble"
    if gain.difference <= 0:
        change = f"{sense.worse} by {margin}" if gain.difference else "the same"
        return f"NCL does not beat {rival} here: its {metric} is {change}."
    if ncl.n_diverged > independent.n_diverged:
        lost = counted(ncl.n_diverged, "split")
        return f"NCL diverged on {lost}. Its {metric} is {sense.ahead} {rival}'s by {margin}."
    if gain.p_holm < ALPHA:
        return f"NCL beats {rival}: its {metric} is {sense.better} by {margin}."
    if gain.p < ALPHA:
        return (
            f"NCL is ahead of {rival} by {margin}. That is significant taken alone (p "
            f"{_equals(gain.p)}), but not when every pair of methods is allowed for (p "
            f"{_equals(gain.p_holm)})."
        )
    return f"NCL is not shown to beat {rival}: its lead of {margin} could be chance."


def warnings(results: Results) -> list[str]:
    """What a reader must know before any result: lost work, blind metrics and older results."""
    lines = [*lost_work(results), *like_guessing(results)]
    lines += [
        f"On {name}, {copies_note(share, results.plan.datasets[name].splits)}"
        for name, share in results.copied.items()
        if share >= _MANY_COPIES
    ]
    if results.outdated.empty:
        return lines
    places = listed(
        f"{method} (on {listed(sorted(set(datasets)))})"
        for method, datasets in results.outdated.groupby("method")["dataset"]
    )
    return [
        *lines,
        f"An older version of nclbench made results of {places}. It has changed since: "
        f"{'; '.join(results.outdated['reason'].unique())}. These results are kept until "
        "`nclbench run --retrain` replaces them.",
    ]


def like_guessing(results: Results) -> Iterator[str]:
    """Name the methods that the deciding metric cannot tell from a constant guess."""
    for standing in (standing for contest in results.contests for standing in contest.standings):
        scored = [method for method, scores in standing.scores.items() if scores]
        if not (blind := [method for method in scored if not standing.beats_guessing(method)]):
            continue
        others = [
            other.metric.name
            for other in results.standings
            if other.dataset is standing.dataset and other.metric.ranks
            if any(other.scores[method] and other.beats_guessing(method) for method in blind)
        ]
        text = (
            f"On {standing.dataset.name}, the {standing.metric.label} does not show "
            f"{listed(blind)} to be better than a constant guess."
        )
        if others:
            text += f" The key `metric` can choose one that does for some: {', '.join(others)}."
        yield text


def lost_work(results: Results) -> list[str]:
    """Say what is missing and what diverged, by dataset, method and sweep."""
    planned: Counter[str] = Counter()
    counts: Counter[tuple[str, str]] = Counter()
    for row in results.missing.itertuples():
        what = (
            f"results are missing ({row.cause})" if row.what == "fits" else "searches are cut short"
        )
        counts[_place(results.plan.arms[row.arm]), f"{{}} of {{}} {what}"] += 1
    for result in results.arms:
        place = _place(result.arm)
        planned[place] += result.arm.n_splits
        for reduction in result.splits.values():
            if reduction.n_diverged:
                counts[place, _FINAL_DIVERGED] += 1
            if reduction.n_diverged_resamples:
                counts[place, _RESAMPLES_DIVERGED] += 1
    lines = [
        f"{place}: {text.format(count, planned[place])}." for (place, text), count in counts.items()
    ]
    if len(lines) > _MOST_WARNINGS:
        more = len(lines) - _MOST_WARNINGS
        where = "tables/missing.csv and the n_diverged columns list everything"
        return [*lines[:_MOST_WARNINGS], f"And {more} more like these: {where}."]
    return lines


def smaller_budgets(standings: list[Standing]) -> list[str]:
    """The methods that got fewer trials or resamples than another on the same dataset."""
    places = defaultdict(list)
    for standing in standings:
        arms = [result.arm for result in standing.results.values()]
        trials, repeats = standing.most_trials, max(arm.resampling.repeats for arm in arms)
        for arm in arms:
            parts = []
            if arm.n_trials < trials:
                whole = 0 < arm.n_trials < arm.tuning.trials
                why = " (all of its choices)" if whole else ""
                parts.append(f"{counted(arm.n_trials, 'tuning trial')}{why} against {trials}")
            if arm.resampling.repeats < repeats:
                parts.append(f"{arm.resampling.repeats} resamples against {repeats}")
            if parts:
                places[arm.method, listed(parts)].append(standing.dataset.name)
    return [
        f"{method} had a smaller budget"
        + ("" if len(names) == len(standings) else f" on {listed(names)}")
        + f": {budget}."
        for (method, budget), names in places.items()
    ]


def at_edges(plan: Plan, frame: pd.DataFrame) -> list[Text]:
    """Describe the rows of `Results.edges` that belong to one dataset and one sweep, or none."""
    cramped, limits = defaultdict(list), []
    keys = ["method", "setting", "edge", "bound"]
    for (method, setting, edge, bound), rows in frame.groupby(keys):
        where = f"{rows['n_at_edge'].sum()} of {counted(rows['n_splits'].sum(), 'split')}"
        if rows["sweep"].iloc[0]:
            where = counted(len(rows), "grid point")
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
        lines = " ".join(f"{method}: {listed(parts)}." for method, parts in cramped.items())
        start = f"At the edge of a range on {frame['dataset'].iloc[0]}; a wider one may do better."
        texts.append(Text(f"{start} {lines}", warning=True))
    return texts


def _place(arm: Arm) -> str:
    return f"{arm.method} on {arm.dataset}" + (f", sweep {arm.sweep}" if arm.sweep else "")


def _margin(pair: Difference) -> str:
    """The size of a difference, whatever its sign, with its interval."""
    mean, low, high = pair.difference, pair.low, pair.high
    if mean < 0:
        mean, low, high = -mean, -high, -low
    text = rounded(mean, (high - low) / 2)
    return text if np.isnan(low) else f"{text} (95% interval {words.interval(low, high)})"


def _equals(p: float) -> str:
    return p_value(p) if p < 0.001 else f"= {p_value(p)}"
