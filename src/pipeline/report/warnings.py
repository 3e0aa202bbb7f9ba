"""What a reader must be warned of, with one warning for each kind of trouble."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import pandas as pd

from pipeline.analysis.metrics import metrics_of
from pipeline.display.blocks import TableBlock
from pipeline.display.text import described, every, joined, label, listed, shown
from pipeline.methods import default_space
from pipeline.record.schema import Arm, Plan
from pipeline.results.arms import ArmResult
from pipeline.results.comparisons import MANY_COPIES, may_have_copies
from pipeline.results.frames import Results
from pipeline.results.reduction import package_versions

_MOST_NAMED = 4
_FEW_COPIES = 0.02  # A smaller share is told only where the report describes the data.


def warnings(results: Results) -> list[str]:
    """List the warnings, with the gravest first."""
    of_record = lost_work, _lost_tables, _outdated, _mixed_versions
    of_scores = _like_guessing, _copies, _bad_rows, _edges
    return [line for kind in (*of_record, *of_scores) for line in kind(results)]


def _places(arms: Iterable[ArmResult]) -> str:
    """Name arms by their methods and then their datasets, as in "ncl (on a and b)"."""
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for result in arms:
        sweep = f" in the sweep {result.arm.sweep}" if result.arm.sweep else ""
        places[shown(result.method)][result.arm.dataset + sweep] = None
    named = (f"{name} (on {listed(on, most=_MOST_NAMED)})" for name, on in places.items())
    return listed(named, most=_MOST_NAMED)


def _troubles(result: ArmResult) -> Iterator[tuple[str, str]]:
    """Yield what went wrong and its cause, once for each split that it befell."""
    yield from (("are missing", cause) for cause in result.absent.values())
    for reduction in result.splits.values():
        if reduction.n_diverged:
            yield "have no score, since the final fit diverged", ""
        if reduction.metadata.n_replaced:
            yield "had a final fit that went wrong, and was fitted again", ""
        if failures := reduction.metadata.failures:
            yield "leave out resamples that could not be fitted", failures[0]
        if reduction.n_diverged_resamples > len(failures):
            yield "leave out resamples that diverged", ""
        if warning := reduction.metadata.warning:
            yield "have a warning from their method", joined(described(result.arm.point), warning)
    for split, trials in result.searches.items():
        if split in result.splits and len(trials) < result.arm.n_trials:
            yield "have a search that is cut short", ""
        if any(trial.carried for trial in trials):
            yield "began with trials from other ranges, and should be run again", ""
        if failed := [trial for trial in trials if trial.failure]:
            what = "had trials that could not be fitted, and so lost"
            if len(failed) == len(trials):
                what = "took the first setting, since no trial could be fitted"
            yield what, f"at {described(failed[0].params)}, {failed[0].failure}"


def lost_work(results: Results) -> Iterator[str]:
    """Say what is missing, what diverged and what failed."""
    kinds = defaultdict(list)
    for result in results.arms:
        for what, cause in _troubles(result):
            kinds[what].append((result, cause))
    planned = sum(result.arm.n_splits for result in results.arms)
    for what, cases in kinds.items():
        arms, (cause, *_) = zip(*cases, strict=True)
        text = f"{len(cases):,} of {planned:,} results {what}: {_places(arms)}."
        yield f"{text} The first cause: {cause.removesuffix('.')}." if cause else text


def lost_work_table(results: Results) -> TableBlock:
    rows = [
        (result.arm.dataset, result.arm.method, result.arm.sweep, *trouble)
        for result in results.arms
        for trouble in _troubles(result)
    ]
    frame = pd.DataFrame(rows, columns=[*(keys := ["dataset", "method", "sweep", "they"]), "cause"])
    counts = frame.groupby(keys, sort=False)["cause"].agg(results="size", cause="first")
    frame = counts.reset_index()[["dataset", "method", "sweep", "results", "they", "cause"]]
    caption = "The results that lack something, with the first cause of each kind."
    frame = frame.loc[:, (frame != "").any()]
    return TableBlock(frame, caption, n_keys=3 if "sweep" in frame else 2, stem="lost-work")


def _lost_tables(results: Results) -> Iterator[str]:
    """Name the datasets whose copies cannot be counted, since that may change their verdicts."""
    run = (results.plan.datasets[name] for name in results.fits["dataset"].unique())
    lost = [one.name for one in run if may_have_copies(one) and one.name not in results.copied]
    if lost:
        yield (
            f"The record's table of {listed(lost, most=_MOST_NAMED)} is missing or damaged, so no "
            "verdict allows for test rows that have a copy in training. Run the experiment again."
        )


def _outdated(results: Results) -> Iterator[str]:
    if older := set(results.outdated["arm"]):
        yield (
            "An older version of nclbench made results of "
            f"{_places(result for result in results.arms if result.index in older)}. It has "
            f"changed since: {'; '.join(results.outdated['reason'].unique())}. These results are "
            "kept until `nclbench run --retrain` replaces them."
        )


def _mixed_versions(results: Results) -> Iterator[str]:
    """Name the means whose splits were run under different versions of a library."""
    arms, libraries = [], set()
    for result in results.arms:
        versions = package_versions(result.splits.values())
        if mixed := {f"{name} {every(used)}" for name, used in versions.items() if used[1:]}:
            arms.append(result)
            libraries |= mixed
    if arms:
        yield f"The means of {_places(arms)} mix versions: {'; '.join(sorted(libraries))}."


def _like_guessing(results: Results) -> Iterator[str]:
    """Name the methods that the deciding metric cannot tell from a constant guess."""
    blind = [
        result
        for one in results.deciding
        for result in results.sweeps[""][one.dataset.name]
        if result.scores.get(one.metric.name) and not result.beats_guessing(one.metric)
    ]
    others = dict.fromkeys(
        metric.name
        for result in blind
        for metric in metrics_of(result.dataset.task)
        if metric.ranks and result.beats_guessing(metric)
    )
    if blind:
        text = f"Not shown to be better than a constant guess: {_places(blind)}."
        advice = (
            f" The key `metric` can choose a score that shows it for some: {', '.join(others)}."
        )
        yield text + advice if others else text


def _copies(results: Results) -> Iterator[str]:
    if not (shares := {name: x for name, x in results.copied.items() if x >= _FEW_COPIES}):
        return
    places = listed((f"{x:.0%} on {name}" for name, x in shares.items()), most=_MOST_NAMED)
    text = f"Some test rows have a copy in training, which favours methods that memorise: {places}."
    if max(shares.values()) > MANY_COPIES:
        text += f" Above {MANY_COPIES:.0%}, a verdict must also hold on the other rows."
    splits = (results.plan.datasets[name].splits for name in shares)
    if any(not one.given and one.time is None for one in splits):
        text += " `group_duplicates: true` keeps copies on one side."
    yield text


def _bad_rows(results: Results) -> Iterator[str]:
    rows = results.bad_rows.query("sweep == '' and share > 0.5")
    places = {f"row {row.row} of {row.dataset} (split {row.split})": 0 for row in rows.itertuples()}
    if places:
        yield (
            "One test row holds most of the loss in a split that stands out: "
            f"{listed(places, most=_MOST_NAMED)}. See tables/bad_rows.csv."
        )


def _edges(results: Results) -> Iterator[str]:
    """Name the ranges to widen. Good settings lie at a default range's ends by design."""
    counts = Counter(
        label(row.setting)
        for row in results.edges.itertuples()
        if row.can_widen
        and row.bound not in _default_ends(results.plan, results.plan.arms[row.arm], row.setting)
    )
    if names := listed((name for name, _ in counts.most_common()), most=_MOST_NAMED):
        yield f"Tuning often chose the end of a range that could be wider: {names}."


def _default_ends(plan: Plan, arm: Arm, name: str) -> list[float]:
    space = default_space(plan.methods[arm.method], plan.datasets[arm.dataset], plan.defaults)
    if isinstance(values := space.get(name), dict):
        return [values["low"], values["high"]]
    return [min(values), max(values)] if isinstance(values, list) else []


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
            f"{shown(results.plan.methods[method])} counts as one predictor{where}, with no "
            f"covariance, ambiguity or diversity, since {', or since '.join(reasons)}."
        )
    return notes
