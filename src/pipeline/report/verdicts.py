"""The report's findings in words: who won and how surely, and what a reader must be warned of."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from pipeline.analysis.metrics import metrics_of
from pipeline.analysis.significance import MOST_SPLITS, splits_needed
from pipeline.data.checks import copies_note
from pipeline.display.blocks import Text
from pipeline.display.text import (
    bias_label,
    common_places,
    counted,
    described,
    direction,
    every,
    fixed,
    interval,
    label,
    listed,
    p_value,
    plus_minus,
    rounded,
)
from pipeline.methods import RECIPES
from pipeline.record.schema import Arm, Plan, Trial
from pipeline.report.plots.curves import arm_bands
from pipeline.results.arms import ArmResult
from pipeline.results.frames import Results
from pipeline.results.leaderboard import Comparison, Difference, Leaderboard, is_clear
from pipeline.results.reduction import package_versions

_MOST_IN_FULL = 3  # of the methods that the winner does not clearly lead
_MOST_WARNINGS = 12
_MANY_COPIES = 0.02  # A smaller share is told only where the report describes the data.
_FINAL_DIVERGED = "the final fit diverged in {} of {} results, which have no score"
_RESAMPLES_DIVERGED = "{} of {} decompositions leave out resamples that diverged"
_RESAMPLES_FAILED = "{} of {} decompositions leave out resamples that could not be fitted"
_TRIALS_FAILED = "{} of {} searches have trials that could not be fitted, and so lost"
_CARRIED = "{} of {} searches began with trials from other ranges. Run the experiment again"
_SEARCH_FAILED = "in {} of {} searches no trial could be fitted, so the first setting was taken"
SCHEMES = {
    "fresh": "Each repeat draws a fresh training set, so the variances are the true ones.",
    "bootstrap": (
        "Each repeat trains on a bootstrap sample, which holds about 63% of the distinct training "
        "rows. The decomposed error is that of these fits, so it differs from the final fits' test "
        "error, and the variances can be well above those that fresh training sets would give. "
        "Compare methods by them, and do not read them as absolute."
    ),
    "subsample": (
        "Each repeat trains on a subsample of a share s of the training rows. The decomposed error "
        "is that of these fits, so it differs from the final fits' test error. The part of the "
        "variance that comes from the data is about (1 − s)/s times the true one."
    ),
}


def overview(leaderboard: Leaderboard) -> list[Text]:
    """Sum up several datasets in one paragraph."""
    decided = [comparison for comparison in leaderboard.comparisons if len(comparison.placed) > 1]
    if not decided or len(leaderboard.comparisons) == 1:
        return []
    won = [comparison for comparison in decided if len(comparison.best) == 1]
    wins = Counter(comparison.best[0] for comparison in won)
    parts = [f"{method} on {count}" for method, count in wins.most_common()]
    if shared := len(decided) - len(won):
        parts.append(f"a tie on {shared}")
    clear = sum(not comparison.tied for comparison in won)
    partial = any(len(comparison.placed) < len(comparison.results) for comparison in won)
    rivals = "every other method with all its scores" if partial else "every other method"
    text = (
        f"{direction(leaderboard.metric).best.capitalize()} {leaderboard.metric.label} over "
        f"{counted(len(decided), 'dataset')}: {listed(parts)}. The lead over {rivals} "
        f"is clear on {clear or 'none'} of them."
    )
    return [Text(text)]


def verdicts(leaderboard: Leaderboard) -> list[Text]:
    return [
        Text(" ".join([verdict(comparison), *baseline_verdicts(comparison)]))
        for comparison in leaderboard.comparisons
    ]


def verdict(comparison: Comparison) -> str:
    """Name the winner on one dataset, and its margin."""
    name, metric, sense = (
        comparison.dataset.name,
        comparison.metric.label,
        direction(comparison.metric),
    )
    if not comparison.placed:
        if any(comparison.scores.values()):
            return f"On {name}, no winner is named: the methods have scores on different splits."
        return f"On {name}, no method has a score."
    best, *others = comparison.placed
    estimate = comparison.estimate(best)
    score = f"{plus_minus(estimate.mean, estimate.se)} over {counted(estimate.n, 'split')}"
    if not others:
        text = f"On {name}, the {metric} of {best} is {score}."
    elif len(comparison.best) > 1:
        text = f"On {name}, {listed(comparison.best)} share the {sense.best} {metric}, {score}."
    else:
        lead = comparison.lead(best, others[0])
        share = lead.difference / (abs(comparison.estimate(others[0]).mean) or np.nan)
        size = f"{100 * share:.1f}% " if comparison.metric.has_zero else ""
        text = (
            f"On {name}, {best} has the {sense.best} {metric}, {score}. That is "
            f"{size}{sense.ahead} {others[0]}, a margin of {_margin(lead)}."
        )
    if others and estimate.n < 2:
        text += " One split gives no measure of uncertainty."
    else:
        text += "".join(f" {sentence}" for sentence in _leads(comparison, best))
    unplaced = [method for method in comparison.results if method not in comparison.placed]
    if partial := [method for method in unplaced if comparison.has(method)]:
        text += f" Not placed, for diverged or missing splits: {listed(partial)}."
    if unscored := [method for method in unplaced if not comparison.has(method)]:
        text += f" The {metric} does not apply to {listed(unscored)}."
    return text


def _leads(comparison: Comparison, best: str) -> Iterator[str]:
    behind = comparison.placed[len(comparison.best) :]
    if clear := [method for method in behind if method not in comparison.tied]:
        yield f"The lead over {listed(clear)} is clear."
    if fragile := [name for name in clear if not is_clear(comparison.pairs[best, name].p_holm)]:
        yield f"Holm's correction for all pairs of methods leaves {listed(fragile)} in doubt."
    rivals = [
        method
        for method in comparison.tied
        if not {(best, method), (method, best)} & comparison.baselines
    ]
    for method in rivals[:_MOST_IN_FULL]:
        yield _cannot_tell(comparison, best, method)
    if rest := rivals[_MOST_IN_FULL:]:
        yield f"Its lead over {listed(rest)} is not clear either: see tables/paired.csv."


def baseline_verdicts(comparison: Comparison) -> list[str]:
    """Say whether each method beats its baseline, where both have scores on some split."""
    return [
        _against_baseline(comparison, method, other)
        for method, other in sorted(comparison.baselines)
        if comparison.pairs[method, other].n_splits
    ]


def _against_baseline(comparison: Comparison, method: str, other: str) -> str:
    result, gain = comparison.results[method], comparison.lead(method, other)
    metric, sense, margin = comparison.metric.label, direction(comparison.metric), _margin(gain)
    name, rival = _in_words(comparison, method), _in_words(comparison, other)
    change = sense.better if gain.difference > 0 else sense.worse
    if gain.n_splits < result.arm.n_splits:
        margin += f", on the {counted(gain.n_splits, 'split')} where both have a score"
    if result.n_diverged > comparison.results[other].n_diverged:
        lost = counted(result.n_diverged, "split")
        return f"{name} diverged on {lost}. Its {metric} is {change} than {rival}'s by {margin}."
    if not is_clear(gain.p):
        return _cannot_tell(comparison, method, other)
    verb = "beats" if gain.difference > 0 else "loses to"
    text = f"{name} clearly {verb} {rival}: its {metric} is {change} by {margin}."
    if not is_clear(gain.p_holm):
        text += f" Holm's correction for all pairs of methods gives p = {p_value(gain.p_holm)}."
    return text


def _cannot_tell(comparison: Comparison, method: str, other: str) -> str:
    """Say that two methods are not told apart, what difference is possible, and what would tell."""
    pair, metric = comparison.pairs[method, other], comparison.metric
    name, rival = _in_words(comparison, method), _in_words(comparison, other)
    start = f"We cannot tell {name} from {rival}"
    if pair.low == pair.high == 0:
        return f"{start}: their {metric.label} is the same on every split."
    if np.isnan(pair.low):
        return f"{start} on {counted(pair.n_splits, 'split')}."
    half_width, mean = (pair.high - pair.low) / 2, abs(comparison.estimate(other).mean)
    # No score can be more than 100% lower, though an interval may reach that far.
    as_share = metric.has_zero and abs(pair.low) < mean
    lower, higher = (
        rounded(abs(end), half_width) + (f" ({abs(end) / mean:.1%})" if as_share else "")
        for end in (pair.low, pair.high)
    )
    # More splits of a synthetic task bring new rows, so nothing keeps its interval from narrowing.
    overlap = 0.0 if comparison.dataset.generated else comparison.dataset.overlap
    needed = splits_needed(pair.difference, half_width, pair.n_splits, overlap=overlap)
    if needed < np.inf:
        about = max(pair.n_splits + 1, int(float(f"{needed:.2g}")))
        remedy = f"About {about} splits would settle a difference of the size seen."
    elif overlap:
        remedy = "More splits of these rows would not settle a difference as small as that seen."
    else:
        remedy = f"A difference as small as that seen would take over {MOST_SPLITS:,} splits."
    return f"{start}: its {metric.label} may be from {lower} lower to {higher} higher. {remedy}"


def _in_words(comparison: Comparison, method: str) -> str:
    """Name a method in a sentence. An estimator or a blend may bear a built-in name."""
    if method in RECIPES and comparison.results[method].method.base:
        return RECIPES[method].in_words or method
    return method


def _margin(pair: Difference) -> str:
    """Format the size of a difference, whatever its sign, with its interval."""
    mean, low, high = pair.difference, pair.low, pair.high
    if mean < 0:
        mean, low, high = -mean, -high, -low
    text = rounded(mean, (high - low) / 2)
    return text if np.isnan(low) else f"{text} (95% interval {interval(low, high)})"


def warnings(results: Results) -> list[str]:
    """List what a reader must know first: lost work, blind metrics, copies and versions."""
    lines = [*lost_work(results), *like_guessing(results), *mixed_versions(results)]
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


def mixed_versions(results: Results) -> list[str]:
    """Name the means whose splits were run under different versions of a library."""
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results.arms:
        versions = package_versions(result.splits.values())
        if mixed := [f"{name} {every(used)}" for name, used in versions.items() if used[1:]]:
            places["; ".join(mixed)][_place(result.arm).replace(", sweep", " in the sweep")] = None
    return [
        f"The means of {every(where)} mix results from different versions: {mixed}."
        for mixed, where in places.items()
    ]


def members_notes(results: Results) -> list[str]:
    """Say which methods' members cannot be analysed and why, once for each method."""
    notes = []
    for method in results.plan.in_order(results.plan.methods):
        arms = [result for result in results.arms if result.arm.method == method and result.splits]
        splits = [
            (result.arm.dataset, reduction.members_note)
            for result in arms
            for reduction in result.splits.values()
        ]
        if not (reasons := dict.fromkeys(note for _, note in splits if note)):
            continue
        whole = {name for name, note in splits if note}
        apart = {name for name, note in splits if not note}
        where = ""
        if apart:
            where = f" on {'some fits to ' if whole & apart else ''}{listed(sorted(whole))}"
        notes.append(
            f"{method} counts as one predictor{where}, with no covariance, ambiguity or diversity, "
            f"since {', or since '.join(reasons)}."
        )
    return notes


def like_guessing(results: Results) -> Iterator[str]:
    """Name the methods that the deciding metric cannot tell from a constant guess."""
    for comparison in (each for board in results.leaderboards for each in board.comparisons):
        dataset, metric = comparison.dataset, comparison.metric
        scored = [arm for arm in results.sweeps[""][dataset.name] if arm.scores.get(metric.name)]
        if not (blind := [result for result in scored if not result.beats_guessing(metric)]):
            continue
        others = [
            other.name
            for other in metrics_of(dataset.task)
            if other.ranks and any(result.beats_guessing(other) for result in blind)
        ]
        text = (
            f"On {dataset.name}, the {metric.label} does not show "
            f"{listed(result.arm.method for result in blind)} to be better than a constant guess."
        )
        if others:
            text += f" The key `metric` can choose one that does for some: {', '.join(others)}."
        yield text


def lost_work(results: Results) -> list[str]:
    """Say what is missing, what diverged and what failed, by dataset, method and sweep."""
    planned: Counter[str] = Counter()
    counts: Counter[tuple[str, str]] = Counter()
    causes: dict[tuple[str, str], str] = {}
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
            if warning := reduction.metadata.warning:
                at = f" at {described(result.arm.point)}" if result.arm.point else ""
                rest = f"{result.arm.n_splits} results{at}, {warning}"
                counts[place, f"in {{}} of {_literal(rest)}"] += 1
            if failures := reduction.metadata.failures:
                counts[place, _RESAMPLES_FAILED] += 1
                causes.setdefault((place, _RESAMPLES_FAILED), failures[0])
            if reduction.n_diverged_resamples > len(failures):
                counts[place, _RESAMPLES_DIVERGED] += 1
        for trials in result.searches.values():
            if any(trial.carried for trial in trials):
                counts[place, _CARRIED] += 1
            if failed := [_failure(trial) for trial in trials if trial.failure]:
                what = _TRIALS_FAILED if len(failed) < len(trials) else _SEARCH_FAILED
                counts[place, what] += 1
                causes.setdefault((place, what), failed[0])
    lines = [
        f"{place}: {text.format(count, planned[place])}."
        + (f" The first cause: {causes[place, text]}" if (place, text) in causes else "")
        for (place, text), count in counts.items()
    ]
    if len(lines) > _MOST_WARNINGS:
        more = len(lines) - _MOST_WARNINGS
        where = "tables/missing.csv and the n_diverged columns list everything"
        return [*lines[:_MOST_WARNINGS], f"And {more} more like these: {where}."]
    return lines


def _literal(text: str) -> str:
    """Escape text for use in a format string."""
    return text.replace("{", "{{").replace("}", "}}")


def smaller_budgets(comparisons: list[Comparison]) -> list[str]:
    """Name the methods that got fewer trials or resamples than another on the same dataset."""
    places = defaultdict(list)
    for comparison in comparisons:
        arms = [result.arm for result in comparison.results.values()]
        trials, repeats = comparison.most_trials, max(arm.resampling.repeats for arm in arms)
        for arm in arms:
            parts = []
            if comparison.had_fewer_trials(arm.method):
                whole = 0 < arm.n_trials < arm.tuning.trials
                why = " (all of its choices)" if whole else ""
                parts.append(f"{counted(arm.n_trials, 'tuning trial')}{why} against {trials}")
            if arm.resampling.repeats < repeats:
                parts.append(f"{arm.resampling.repeats} resamples against {repeats}")
            if parts:
                places[arm.method, listed(parts)].append(comparison.dataset.name)
    return [
        f"{method} had a smaller budget"
        + ("" if len(names) == len(comparisons) else f" on {listed(names)}")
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
        spec = plan.methods[method]
        strength = setting in ("lam", "gamma") and not (spec.loss or spec.estimator)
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


def what_lowers_the_error(arms: list[ArmResult], axis: str) -> Iterator[str]:
    """Trace the fall in MSE to its terms, for each method that a sweep varies in λ or γ alone."""
    if axis not in ("lam", "gamma") or arms[0].dataset.task != "regression":
        return
    for method in dict.fromkeys(result.arm.method for result in arms):
        swept = [result for result in arms if result.arm.method == method]
        if any(set(result.arm.point) != {axis} for result in swept):
            continue
        bands = {result.arm.point[axis]: arm_bands(result) for result in swept}
        finite = {
            value: terms
            for value, terms in bands.items()
            if "mse" in terms and np.isfinite(terms["mse"].value) and not terms["mse"].diverged
        }
        if 0 not in finite or len(finite) < 2:
            continue
        dataset, best = swept[0].dataset, min(finite, key=lambda value: finite[value]["mse"].value)
        start = f"On {dataset.name}, the resampled MSE of {method} is lowest at "
        start += f"{label(axis)} = {best:g}"
        if len(finite) < len(bands):
            start += ", among the points with no fit diverged or missing"
        if best == 0:
            yield f"{start}."
            continue
        places = common_places(finite[0]["mse"].value, np.nan)
        mse, bias, variance = (
            " to ".join(fixed(finite[value][term].value, places) for value in (0, best))
            for term in ("mse", "bias2", "ensemble_variance")
        )
        yield (
            f"{start}. From {label(axis)} = 0 to there it falls from {mse}: {bias_label(dataset)} "
            f"goes from {bias}, and the ensemble variance from {variance}."
        )


def _failure(trial: Trial) -> str:
    return f"at {described(trial.params)}, {trial.failure}"


def _place(arm: Arm) -> str:
    return f"{arm.method} on {arm.dataset}" + (f", sweep {arm.sweep}" if arm.sweep else "")
