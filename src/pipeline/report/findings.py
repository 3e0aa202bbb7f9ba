"""The answer: the leaderboard with its conclusion, and the tables of verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from pipeline.display.blocks import TableBlock
from pipeline.display.text import (
    ABSENT,
    brief,
    counted,
    interval,
    labels_of,
    listed,
    number,
    plus_minus,
    rounded,
    shown,
)
from pipeline.record.files import slug
from pipeline.record.schema import MethodSpec, Plan
from pipeline.report.scores import budgets_note, marks_of, over_splits_note, score_text, specs_of
from pipeline.results.arms import mean_of
from pipeline.results.comparisons import Comparison, Verdict
from pipeline.results.frames import Results, headline
from pipeline.results.leaderboard import Leaderboard

_USUAL_SPLITS = 20
_NAMED_DATASETS = 2  # that share a verdict against a baseline. More are counted.
_LARGE_SHARE = 0.1  # of a split's loss, for a row to be named


def legend(margin: float) -> str:
    return (
        "The leader has the best mean. It is best if every other method is behind. A method is "
        "behind if it is shown to be worse than another, and equal if it is shown to be within "
        f"{100 * margin:g}% of the leader's error. Otherwise it is unsure. Methods that are all "
        "alike get a best or a behind on at most 5% of datasets."
    )


def _sentence(words: Mapping[str, str], specs: Mapping[str, MethodSpec], margin: float) -> str:
    """Put verdicts into a sentence. They are keyed by method, with the leader first."""
    leader, *rivals = words

    def named(word: str) -> str:
        return listed((shown(specs[name]) for name in rivals if words[name] == word), most=4)

    if words[leader] == "best":
        return f"{shown(specs[leader])} is best."
    parts = [f"equal within {100 * margin:g}% to {named('equal')}"] if named("equal") else []
    parts += [f"not shown to be better than {named('unsure')}"] if named("unsure") else []
    return f"{shown(specs[leader])} leads, but is {', and '.join(parts)}."


def finding(comparison: Comparison) -> str:
    """Sum up one dataset's verdicts."""
    if not comparison.placed:
        return "no method has a score on every split."
    specs = specs_of([comparison])
    words = {m: one.verdict for m, one in comparison.verdicts.items() if one.other is not None}
    if not words:
        only, metric = comparison.placed[0], comparison.metric.label
        score = plus_minus(*comparison.estimate(only)[:2])
        return f"only {shown(specs[only])} has a score: its {metric} is {score}."
    if not comparison.splits[1:]:
        return f"{shown(specs[comparison.placed[0]])} leads, but one split settles nothing."
    return _sentence(words, specs, comparison.margin)


def conclusion(board: Leaderboard) -> str:
    """Say which method leads overall, and whether that is settled."""
    used = [one for one in board.comparisons if one.dataset.name in board.errors.index]
    if not used:
        return "So far no method has a score on every split of any dataset."
    if not used[1:]:
        return f"On {used[0].dataset.name}, {finding(used[0])}"
    specs, start = specs_of(used), f"Over {len(used)} datasets"
    if len(specs) == 1:
        return f"{start}, {shown(*specs.values())} is the only method, so there are no verdicts."
    words = {name: board.verdicts[name] for name in board.frame["method"] if name in board.verdicts}
    if not words:
        text = f"{start}, no two methods have every score, so none is named as the best."
    else:
        among = ", of the methods that have every score" if len(words) < len(specs) else ""
        text = f"{start}{among}, {_sentence(words, specs, used[0].margin)}"
    wins = Counter(m for one in used for m in one.verdicts if one.verdicts[m].verdict == "best")
    counts = listed((f"{shown(specs[m])} on {count}" for m, count in wins.most_common()), most=4)
    return f"{text} Best on a dataset: {counts}." if wins else text


def first_findings(plan: Plan, found: list[str], most: int) -> list[str]:
    """Keep the first findings and count the rest. Only sweeps without a study give none."""
    if not found:
        names = listed(plan.sweeps, most=4)
        return [f"This experiment has only sweeps, which the report draws: {names}."]
    more = f"The report's sections have {counted(len(found) - most, 'more finding')}."
    return [*found[:most], more] if found[most:] else found


def leaderboard_table(board: Leaderboard) -> TableBlock:
    comparisons, frame, count = board.comparisons, board.frame, len(board.errors)
    specs, rows = specs_of(comparisons), []
    for method, error, low, high, rank, n_datasets in frame.itertuples(index=False):
        signs = "" if method in board.complete else "†"
        if any(method in one.results and one.had_fewer_trials(method) for one in comparisons):
            signs += "‡"
        row = {"method": method, "relative error": _ratio(error) + signs}
        if len(comparisons) == 1:
            row[comparisons[0].metric.label] = score_text(comparisons[0], method).rstrip("†‡")
        else:
            row["95% interval"] = ABSENT if np.isnan(low) else f"{_ratio(low)} to {_ratio(high)}"
            row["mean rank"] = f"{rank:.2f}" if pd.notna(rank) else ABSENT
        if len(set(frame["n_datasets"])) > 1:
            row["datasets"] = n_datasets
        rows.append(row | {"verdict": board.verdicts.get(method, ABSENT)})
    reference = f"that of {shown(specs[board.against])}" if board.against else "the lowest"
    caption = f"Relative error is a method's test error over {reference}"
    has_ratio = board.log_ratios.notna().any(axis=1)
    if count > 1:
        caption += (
            f", as a geometric mean over {counted(has_ratio.sum(), 'dataset')}, with an "
            "interval over datasets. The verdicts rest on each pair's signed ranks over datasets, "
            "and a lead takes at least six"
        )
    caption += "."
    for metric in dict.fromkeys(one.metric for one in comparisons):
        if metric.higher_is_better or not metric.has_zero:
            error = f"{metric.bounds[1]:g} − {{}}" if metric.has_zero else "exp({})"
            caption += f" The error by {metric.label} is {error.format(metric.label)}."
    if board.zeros:
        caption += f" An error of 0 gives no ratio, so {listed(board.zeros)} counts only for ranks."
    if lacking := listed(has_ratio.index[~has_ratio]):
        caption += f" The reference lacks a score on {lacking}, which gives no ratio."
    if empty := [
        one.dataset.name for one in comparisons if one.dataset.name not in board.errors.index
    ]:
        caption += f" Left out, since no method has every score there: {listed(empty)}."
    if len(board.complete) < len(frame):
        caption += (
            " † Lacks a score somewhere, so its figures cover other datasets and do not compare. "
            f"Ranks are among {counted(len(board.ranked), 'method')}. One that diverged is last."
        )
    best = [at for at, row in enumerate(rows) if row["verdict"] == "best"]
    return TableBlock(
        pd.DataFrame(rows),
        caption + budgets_note(comparisons),
        marks={(at, column): "bold" for at in best for column in (0, len(rows[at]) - 1)},
        labels=labels_of(specs.values()),
        stem="leaderboard",
        unrounded=frame,
    )


def _ratio(value: float) -> str:
    if np.isnan(value):
        return ABSENT
    return f"{value:.3f}" if 0.1 <= value < 10 else format(value, ".3g")


def _difference(verdict: Verdict) -> dict[str, str]:
    difference = rounded(verdict.difference, (verdict.high - verdict.low) / 2)
    return {"difference": difference, "interval": interval(verdict.low, verdict.high)}


def verdict_table(comparison: Comparison) -> TableBlock:
    """Tabulate one dataset's scores and verdicts, with the leader first."""
    dataset, metric, count = comparison.dataset, comparison.metric, len(comparison.splits)
    rows, marks = [], marks_of(comparison)
    for method, verdict in comparison.verdicts.items():
        row = {"method": method, "verdict": verdict.verdict}
        row[metric.label] = score_text(comparison, method)
        if comparison.without_copies:
            row["without copies"] = number(mean_of(comparison.without_copies[method].values()).mean)
        rows.append(row | {"against": verdict.other or ABSENT} | _difference(verdict))
    caption = f"On {dataset.name}, {finding(comparison)} Test {metric.label} is "
    caption += f"{over_splits_note([count])}."
    unsure = [one for one in comparison.verdicts.values() if one.verdict == "unsure"]
    if any(one.high > one.low for one in comparison.verdicts.values()):
        caption += (
            f" Differences are paired by split, with {brief(100 * comparison.decision.level, 4)}% "
            "intervals, which allow for the number of methods in contention."
        )
    if comparison.without_copies:
        caption += (
            f" {comparison.copied_share:.0%} of the test rows have a copy in training, so each "
            "interval also covers the difference on the other rows."
        )
    if any(one.high > one.low for one in unsure) and not dataset.splits.given:
        more = max(_USUAL_SPLITS, 2 * count)
        caption += (
            f" With {more} splits they would be about {comparison.narrowing(more):.0%} as wide."
        )
    if any("†" in row[metric.label] for row in rows):
        caption += " † Lacks a score on some split, so it cannot lead."
    return TableBlock(
        pd.DataFrame(rows),
        caption + budgets_note([comparison]),
        n_keys=2,
        marks={
            (at, 2): marks[row["method"]] for at, row in enumerate(rows) if row["method"] in marks
        },
        stem=f"verdicts-{slug(dataset.name)}",
        unrounded=pd.DataFrame(comparison.verdicts.values()),
    )


def baselines_table(comparisons: Iterable[Comparison]) -> TableBlock:
    verdicts = [(one, verdict) for one in comparisons for verdict in one.baseline_verdicts]
    rows = [
        {"dataset": verdict.dataset, "method": verdict.method, "baseline": verdict.other}
        | {"verdict": verdict.verdict, "metric": one.metric.label}
        | _difference(verdict)
        for one, verdict in verdicts
    ]
    caption = (
        "Each method's score less that of its baseline. The pair was named beforehand, so it is "
        "one test with a 96% interval, and may settle what a search among all methods cannot."
    )
    unrounded = pd.DataFrame(verdict for _, verdict in verdicts)
    return TableBlock(pd.DataFrame(rows), caption, n_keys=3, stem="baselines", unrounded=unrounded)


def baseline_findings(comparisons: list[Comparison]) -> list[str]:
    """Write a sentence on each method against its baseline, those that differ somewhere first."""
    specs = specs_of(comparisons)
    pairs: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for one in (verdict for comparison in comparisons for verdict in comparison.baseline_verdicts):
        pair = f"{shown(specs[one.method])} against its baseline {shown(specs[str(one.other)])}"
        pairs[pair][one.verdict].append(one.dataset)

    def part(word: str, datasets: list[str]) -> str:
        if not comparisons[1:]:
            return word
        is_named = word != "unsure" and len(datasets) <= _NAMED_DATASETS
        return f"{word} on {listed(datasets) if is_named else counted(len(datasets), 'dataset')}"

    sentences = []
    for pair in sorted(pairs, key=lambda pair: pairs[pair].keys().isdisjoint({"ahead", "behind"})):
        words = (word for word in ("ahead", "behind", "equal", "unsure") if word in pairs[pair])
        sentences.append(f"{pair}: {'; '.join(part(word, pairs[pair][word]) for word in words)}.")
    return sentences


def bad_rows_table(results: Results) -> TableBlock:
    """Tabulate the splits whose loss stands out, worst first, with the rows that hold it."""
    frame, rows = (
        headline(results.bad_rows).sort_values("ratio", ascending=False, kind="stable"),
        [],
    )
    for (*keys, ratio), own in frame.groupby(["dataset", "method", "split", "ratio"], sort=False):
        texts = [
            f"row {row.row}: {row.share:.0%}"
            + (
                f" ({brief(row.prediction)} for {brief(row.target)})"
                if pd.notna(row.target)
                else ""
            )
            for row in own[own["share"] >= _LARGE_SHARE].itertuples()
        ]
        rows.append((*keys, brief(ratio, 2), "; ".join(texts) or "no single row"))
    caption = (
        "The splits whose MSE or log loss is over twice the median of the method's other splits, "
        "and the test rows that hold a tenth or more of it, with the prediction for the target. "
        "Rows count from 0, as in load_predictions."
    )
    shown_rows = pd.DataFrame(
        rows, columns=["dataset", "method", "split", "times the median", "rows"]
    )
    return TableBlock(shown_rows, caption, n_keys=3, stem="bad-rows", unrounded=frame)
