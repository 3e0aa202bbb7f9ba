"""Who won, and how surely, in sentences that say no more than the evidence does."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from pipeline.analysis.significance import MOST_SPLITS, splits_needed
from pipeline.display import words
from pipeline.display.blocks import Text
from pipeline.display.words import counted, direction, listed, p_value, plus_minus, rounded
from pipeline.results.standings import Contest, Difference, Standing, is_clear

_IN_WORDS = {"ncl": "NCL", "independent": "the independent ensemble"}
_MOST_IN_FULL = 3  # of the methods that the winner does not clearly lead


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
    partial = any(len(standing.placed) < len(standing.results) for standing in won)
    text = (
        f"{direction(contest.metric).best.capitalize()} {contest.metric.label} over "
        f"{counted(len(decided), 'dataset')}: {listed(parts)}. The lead over every other method "
        f"{'with all its scores ' * partial}is clear on {clear or 'none'} of them."
    )
    return [Text(text)]


def verdicts(contest: Contest) -> list[Text]:
    return [
        Text(" ".join([verdict(standing), *baseline_verdicts(standing)]))
        for standing in contest.standings
    ]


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
    if others and estimate.n < 2:
        text += " One split gives no measure of uncertainty."
    else:
        text += "".join(f" {sentence}" for sentence in _leads(standing, best))
    unplaced = [method for method in standing.results if method not in standing.placed]
    if partial := [method for method in unplaced if standing.has(method)]:
        text += f" Not placed, for diverged or missing splits: {listed(partial)}."
    if unscored := [method for method in unplaced if not standing.has(method)]:
        text += f" The {metric} does not apply to {listed(unscored)}."
    return text


def _leads(standing: Standing, best: str) -> Iterator[str]:
    behind = standing.placed[len(standing.best) :]
    if clear := [method for method in behind if method not in standing.tied]:
        yield f"The lead over {listed(clear)} is clear."
    if fragile := [name for name in clear if not is_clear(standing.pairs[best, name].p_holm)]:
        yield f"Holm's correction for all pairs of methods leaves {listed(fragile)} in doubt."
    rivals = [
        method
        for method in standing.tied
        if not (_adds_to(standing, best, method) or _adds_to(standing, method, best))
    ]
    for method in rivals[:_MOST_IN_FULL]:
        yield _cannot_tell(standing, best, method)
    if rest := rivals[_MOST_IN_FULL:]:
        yield f"Its lead over {listed(rest)} is not clear either: see tables/paired.csv."


def baseline_verdicts(standing: Standing) -> list[str]:
    """For each method whose baseline has scores on the same splits, whether it does better."""
    return [
        _against_baseline(standing, method, other)
        for method, other in sorted(standing.pairs)
        if _adds_to(standing, method, other)
        if standing.pairs[method, other].n_splits
    ]


def _adds_to(standing: Standing, method: str, other: str) -> bool:
    results = standing.results
    return results[other] in results[method].nearest_baselines(results.values())


def _against_baseline(standing: Standing, method: str, other: str) -> str:
    result, gain = standing.results[method], standing.lead(method, other)
    metric, sense, margin = standing.metric.label, direction(standing.metric), _margin(gain)
    name, rival = _IN_WORDS.get(method, method), _IN_WORDS.get(other, other)
    change = sense.better if gain.difference > 0 else sense.worse
    if gain.n_splits < result.arm.n_splits:
        margin += f", on the {counted(gain.n_splits, 'split')} where both have a score"
    if result.n_diverged > standing.results[other].n_diverged:
        lost = counted(result.n_diverged, "split")
        return f"{name} diverged on {lost}. Its {metric} is {change} than {rival}'s by {margin}."
    if not is_clear(gain.p):
        return _cannot_tell(standing, method, other)
    verb = "beats" if gain.difference > 0 else "loses to"
    text = f"{name} clearly {verb} {rival}: its {metric} is {change} by {margin}."
    if not is_clear(gain.p_holm):
        text += f" Holm's correction for all pairs of methods gives p = {p_value(gain.p_holm)}."
    return text


def _cannot_tell(standing: Standing, method: str, other: str) -> str:
    """With the differences that the data still allow, and what it would take to know."""
    pair, metric = standing.pairs[method, other], standing.metric
    name, rival = _IN_WORDS.get(method, method), _IN_WORDS.get(other, other)
    start = f"We cannot tell {name} from {rival}"
    if pair.low == pair.high == 0:
        return f"{start}: their {metric.label} is the same on every split."
    if np.isnan(pair.low):
        return f"{start} on {counted(pair.n_splits, 'split')}."
    half_width, mean = (pair.high - pair.low) / 2, abs(standing.estimate(other).mean)
    # No score can be more than 100% lower, though an interval may reach that far.
    as_share = metric.has_zero and abs(pair.low) < mean
    lower, higher = (
        rounded(abs(end), half_width) + (f" ({abs(end) / mean:.1%})" if as_share else "")
        for end in (pair.low, pair.high)
    )
    # More splits of a synthetic task bring new rows, so nothing keeps its interval from narrowing.
    overlap = 0.0 if standing.dataset.generated else standing.dataset.overlap
    needed = splits_needed(pair.difference, half_width, pair.n_splits, overlap=overlap)
    if needed < np.inf:
        about = max(pair.n_splits + 1, int(float(f"{needed:.2g}")))
        remedy = f"About {about} splits would settle a difference of the size seen."
    elif overlap:
        remedy = "More splits of these rows would not settle a difference as small as that seen."
    else:
        remedy = f"A difference as small as that seen would take over {MOST_SPLITS:,} splits."
    return f"{start}: its {metric.label} may be from {lower} lower to {higher} higher. {remedy}"


def _margin(pair: Difference) -> str:
    """The size of a difference, whatever its sign, with its interval."""
    mean, low, high = pair.difference, pair.low, pair.high
    if mean < 0:
        mean, low, high = -mean, -high, -low
    text = rounded(mean, (high - low) / 2)
    return text if np.isnan(low) else f"{text} (95% interval {words.interval(low, high)})"
