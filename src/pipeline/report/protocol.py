"""How the results were made: the protocol's paragraph, its tables and its citations."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pipeline.display.blocks import TableBlock
from pipeline.display.tables import latex_text, markdown_text, to_latex, to_markdown, with_font_note
from pipeline.display.text import counted, described, every, exact, label, labels_of, listed, shown
from pipeline.methods import describe
from pipeline.methods.blend import STEPS
from pipeline.record.files import slug
from pipeline.record.schema import Arm, Dataset, Plan, grid_size
from pipeline.report import settings
from pipeline.results.arms import ArmResult, is_ncl
from pipeline.results.comparisons import by_metric
from pipeline.results.frames import Results
from pipeline.results.reduction import package_versions

_PRUNED = (
    ", ending a trial after its first fold unless that score was in the best quarter of the "
    "finished trials'"
)
NCL = (
    "Negative correlation learning (NCL) trains the M members of an ensemble together, and "
    "rewards each for differing from their mean. λ is the strength of that reward: at 0 the "
    "members train independently, and at 1 they train as one large network."
)
# The datasets that have no DOI of their own, by the name of their source.
_PAPERS = {
    "boston": "harrison1978",
    **dict.fromkeys(("friedman", "friedman2", "friedman3"), "friedman1991"),
    "ishigami": "ishigami1990",
    "borehole": "morris1993",
    "jacobs": "jacobs1997",
}


class Sentence(NamedTuple):
    text: str
    references: tuple[str, ...] = ()  # BibTeX keys


def paragraph(results: Results) -> str:
    """Write the protocol's paragraph. With `tables` it says enough to repeat the run."""
    return " ".join(sentence.text for sentence in _sentences(results))


def tables(results: Results) -> list[TableBlock]:
    """Tabulate the methods, and their settings outside any sweep and then in each."""
    sweeps = (name for name in results.sweeps if results.sweeps[name])
    return [methods_table(results.plan), *(settings_table(results.plan, name) for name in sweeps)]


def protocol_markdown(results: Results) -> str:
    return "\n".join([f"{markdown_text(paragraph(results))}\n", *map(to_markdown, tables(results))])


def protocol_latex(results: Results) -> str:
    """Write the protocol as LaTeX, a sentence a line, citing the entries of `bibliographies`."""
    labels = labels_of(results.plan.methods.values()).values()
    lines = [
        latex_text(text.removesuffix("."), labels)
        + (rf"~\cite{{{','.join(keys)}}}." if keys else ".")
        for text, keys in _sentences(results)
    ]
    text = "\n".join([r"\begin{sloppypar}", *lines, r"\end{sloppypar}", ""])
    return with_font_note(text) + "".join(map(to_latex, tables(results)))


def bibliographies(results: Results) -> dict[str, str]:
    """Return the BibTeX of the datasets, and that of the methods and tests, by file name."""
    datasets = set(dataset_keys(results.plan.datasets.values()))
    cited = {key for sentence in _sentences(results) for key in sentence.references}
    return {"datasets.bib": bibliography(datasets), "methods.bib": bibliography(cited - datasets)}


def has_ncl(plan: Plan) -> bool:
    return any(is_ncl(method) or "lam" in method.chooses for method in plan.methods.values())


def _sentences(results: Results) -> Iterator[Sentence]:
    plan, arms = results.plan, list(results.plan.arms)
    methods = [plan.methods[name] for name in plan.in_order(plan.methods)]
    used = [plan.datasets[name] for name in sorted({arm.dataset for arm in arms})]
    versions = sorted({reduction.metadata.provenance.version for reduction in results.reductions})
    cited = dict.fromkeys(key for method in methods for key in describe(method)[1])
    yield Sentence(f"We ran {every(map(shown, methods))}.", tuple(cited))
    yield Sentence(f"The data were {every(dataset.name for dataset in used)}.", dataset_keys(used))
    splits = defaultdict(list)
    for dataset in used:
        splits[_splits(dataset)].append(dataset.name)
    yield from (Sentence(f"For {every(names)} we used {text}.") for text, names in splits.items())
    yield Sentence(
        "Each method was tuned and fitted on a split's training rows alone, as the tables of "
        "settings say, and scored on its test rows.",
        _settings_keys(arms) + _search_keys(arms),
    )
    yield from map(Sentence, _inputs(used, arms))
    if any(reduction.metadata.calibration for reduction in results.reductions):
        yield Sentence(
            "Predictive variances were calibrated, by a scale and a floor, on training rows "
            "that validation fits had not seen."
        )
    if any(arm.sources and arm.calibrates for arm in arms):
        yield Sentence("For a blend, those rows were predicted with weights chosen on other rows.")
    if keys := _decomposition_keys(plan, arms):
        yield Sentence("We analysed the test error through the members' predictions.", keys)
    yield from _statistics(results)
    yield from map(Sentence, _losses(results))
    packages = package_versions(results.reductions)
    packages = {"nclbench": versions} | packages
    software = every(f"{name} {' or '.join(numbers)}".strip() for name, numbers in packages.items())
    yield Sentence(f"We used {software}, with defaults {plan.defaults} and seed {plan.seed}.")


def _inputs(datasets: list[Dataset], arms: list[Arm]) -> Iterator[str]:
    if any(one.n_gapped and one.encoding.mark_gaps for one in datasets):
        yield "In encoded inputs, a missing number became the median, and an indicator marked it."
    if (fewest := max(one.encoding.fewest_rows if one.n_categories else 1 for one in datasets)) > 1:
        yield (
            f"In encoded inputs, a level with fewer than {fewest} training rows had no indicator, "
            "unless it was among its column's commonest."
        )
    if any("robust" in _values(arm, "standardize") for arm in arms if arm.settings):
        yield (
            "Robust scaling divided each input by the 90% quantile of its distances from its "
            "median, and bounded it smoothly at ±5."
        )


def _statistics(results: Results) -> Iterator[Sentence]:
    if len(results.leaderboard.errors) > 1 and results.leaderboard.verdicts:
        yield Sentence(
            "The leaderboard's verdicts rest on Wilcoxon's signed-rank tests of the logarithms of "
            "error ratios over datasets, with Bonferroni's bound.",
            ("wilcoxon1945",),
        )
    if not any(one.dataset.splits.total > 1 and len(one.results) > 1 for one in results.deciding):
        return
    yield Sentence(
        "Methods share their splits, and a method is called behind if it leaves the 95% model "
        "confidence set, which we find by paired t-tests with Bonferroni's bound.",
        ("hansen2011",),
    )
    if any(one.dataset.overlap for one in results.deciding):
        yield Sentence("Where splits share rows, the variance is corrected.", ("nadeau2003",))
    yield Sentence(
        "A method is equal to the leader if the interval of their difference lies within "
        f"{100 * results.plan.margin:g}% of the leader's error."
    )
    if copied := [one.dataset.name for one in results.deciding if one.without_copies]:
        yield Sentence(
            f"On {every(copied)}, a finding must also hold on the test rows that have no copy in "
            "training."
        )
    if any(group.ranking and not group.ranking.reason for group in by_metric(results.deciding)):
        yield Sentence(
            "Across datasets we compare ranks by Friedman's test, and pairs of methods by "
            "Wilcoxon's signed-rank test with Holm's correction.",
            ("friedman1937", "wilcoxon1945", "holm1979", "demsar2006"),
        )


def _losses(results: Results) -> Iterator[str]:
    if carried := {shown(result.method): None for result in results.arms if _has_carried(result)}:
        yield f"The searches of {every(carried)} began with trials from earlier ranges."
    planned = sum(result.arm.n_splits for result in results.arms)
    if absent := planned - len(results.reductions):
        yield f"Of {planned} planned results, {absent} are missing."
    if lost := sum(result.n_diverged for result in results.arms):
        yield f"A final fit diverged in {lost} of {len(results.reductions)} results."
    if again := sum(bool(reduction.metadata.n_replaced) for reduction in results.reductions):
        yield (
            f"In {again} of {len(results.reductions)} results, a final fit erred more on its "
            "training rows than validation fits had, and was replaced by one from a new seed."
        )
    if lost := sum(result.n_diverged_resamples for result in results.arms):
        yield f"The decompositions leave out {counted(lost, 'fit')} that diverged or failed."


def methods_table(plan: Plan) -> TableBlock:
    rows = [(name, describe(plan.methods[name])[0]) for name in plan.in_order(plan.methods)]
    frame, labels = (
        pd.DataFrame(rows, columns=["method", "description"]),
        labels_of(plan.methods.values()),
    )
    renamed = (f"{shown(plan.methods[name])} is {name}" for name in labels)
    caption = "The methods." + (f" In the CSV files, {every(renamed)}." if labels else "")
    return TableBlock(frame, caption, n_keys=2, labels=labels, stem="methods")


def settings_table(plan: Plan, sweep: str) -> TableBlock:
    """Tabulate each value of each setting, and where it applies, in one sweep or outside any."""
    order = plan.in_order(plan.methods)
    arms = [arm for arm in plan.arms if arm.sweep == sweep]
    arms.sort(key=lambda arm: (order.index(arm.method), arm.dataset))
    places: dict[str, dict[str, list[Arm]]] = defaultdict(lambda: defaultdict(list))
    for arm, given in zip(arms, settings.notable(arms), strict=True):
        if not has_ncl(plan) and arm.settings and given.get("λ") == "0":
            del given["λ"]
        for name, text in [*_procedure(plan, arm).items(), *given.items()]:
            if text:
                places[name][text].append(arm)
    rows = [
        (name, text, _scope(plan, chosen, arms))
        for name, by_text in places.items()
        for text, chosen in by_text.items()
    ]
    return TableBlock(
        pd.DataFrame(rows, columns=["setting", "value", "for"]),
        f"The settings{f' of the sweep {sweep}' if sweep else ''}. Any other has its default.",
        n_keys=3,
        labels=labels_of(plan.methods.values()),
        stem="-".join(["settings", *([slug(sweep)] if sweep else [])]),
    )


def _procedure(plan: Plan, arm: Arm) -> dict[str, str]:
    """Describe how an arm was run. A text is empty where it does not apply."""
    method, texts = plan.methods[arm.method], {}
    if arm.sweep:
        grid = plan.sweeps[arm.sweep].grid
        texts = {f"grid of {label(name)}": every(map(exact, grid[name])) for name in arm.point}
        texts["splits"] = f"the first {arm.n_splits}"
    if method.estimator and not method.base:  # A built-in one's inputs are part of its recipe.
        texts["inputs"] = "raw" if method.inputs == "raw" else "encoded and standardised"
    if method.estimator and not plan.datasets[arm.dataset].n_classes:
        texts["target"] = "standardised" if method.scale_target else "in its own units"
    if arm.holds_out:
        texts["left out"] = f"{100 * arm.tuning.holdout_fraction:.3g}% of the training rows"
    return texts | {
        "tuning": _tuning(plan, arm),
        "first trials": _first_trials(arm),
        "search": _sampler(arm) if _is_sampled(arm) else "",
        "resampling": _resamples(arm) if arm.resampling.repeats else "",
    }


def _scope(plan: Plan, chosen: list[Arm], arms: list[Arm]) -> str:
    """Name some of the arms by their methods, and by their datasets unless it is all of those."""
    methods = defaultdict(list)
    for method in dict.fromkeys(arm.method for arm in chosen):
        some, each = ({a.dataset for a in part if a.method == method} for part in (chosen, arms))
        task = plan.datasets[min(some)].task
        where = "" if some == each else f", on {_some(sorted(some), sorted(each))}"
        if where and some == {name for name in each if plan.datasets[name].task == task}:
            where = f", in {task}"
        methods[where].append(shown(plan.methods[method]))
    everyone = list(dict.fromkeys(shown(plan.methods[arm.method]) for arm in arms))
    return "; ".join(_some(names, everyone) + where for where, names in methods.items())


def _some(names: list[str], everyone: list[str]) -> str:
    """List the names, or the others where that is shorter."""
    others = [name for name in everyone if name not in names]
    if len(others) + 1 >= len(names) and others:
        return every(names)
    return f"all but {every(others)}" if others else "all"


def _values(arm: Arm, name: str) -> tuple:
    space = arm.search.get(name)
    return (*space.choices, space.high) if space else (arm.settings.get(name),)


def _settings_keys(arms: list[Arm]) -> tuple[str, ...]:
    used = {
        "kingma2015": any("adam" in _values(arm, "optimizer") for arm in arms),
        "gorishniy2022": any(any(_values(arm, "bins")) for arm in arms if arm.settings),
    }
    return tuple(key for key in used if used[key])


def _search_keys(arms: list[Arm]) -> tuple[str, ...]:
    return ("akiba2019",) if any(map(_is_sampled, arms)) else ()


def _decomposition_keys(plan: Plan, arms: list[Arm]) -> tuple[str, ...]:
    tasks = {plan.datasets[arm.dataset].task for arm in arms if arm.resampling.repeats}
    measured = "classification" in tasks or any(arm.holds_out for arm in arms)
    used = {"ueda1996": "regression" in tasks, "wood2023": bool(tasks), "kuncheva2003": measured}
    return tuple(key for key in used if used[key])


def _is_sampled(arm: Arm) -> bool:
    """Whether its search goes beyond the first trials, and is no small grid that is tried whole."""
    proposed = arm.search.keys() - arm.as_baseline.keys()
    return bool(proposed) and arm.tuning.startup < arm.n_trials < grid_size(arm.search)


def _first_trials(arm: Arm) -> str:
    if not (count := min(len(arm.first_trials), arm.n_trials)):
        return ""
    return f"{count} fixed beforehand by the defaults, as near as the ranges allow"


def _sampler(arm: Arm) -> str:
    text = f"Optuna's TPE sampler proposed the trials after the first {arm.tuning.startup}"
    if arm.tuning.block > 1:
        text += f", {arm.tuning.block} at a time"
    if arm.tuning.search > 1:
        text += ", each setting separately"
    if arm.as_baseline:
        text += (
            f"; the first {arm.tuning.startup} and every second trial after them had "
            f"{described(arm.as_baseline)}, and the others spread "
            f"{every(map(label, arm.as_baseline))} evenly over the range"
        )
    return text


def _has_carried(result: ArmResult) -> bool:
    return any(trial.carried for trials in result.searches.values() for trial in trials)


def _splits(dataset: Dataset) -> str:
    splits, synthetic = dataset.splits, dataset.generated
    kind = "stratified" if dataset.task == "classification" else "random"
    group = dataset.options.get("group")
    together = [] if group is None else [f"rows with the same {group}"]
    if splits.group_duplicates:
        together.append("identical rows")
    kind = "grouped" if together else kind
    test = dataset.n_test_rows
    train = dataset.n_rows - dataset.n_unused_rows - test
    if splits.given_by:
        first = f"{splits.count} splits" if splits.count > 1 else "split"
        text = (
            f"the first {first} given by {splits.given_by}, with about {train / dataset.n_rows:.0%}"
            f" of the rows for training and {test / dataset.n_rows:.0%} for testing"
        )
    elif splits.given:
        text = f"the given split into {train:.0f} training and {test:.0f} test rows"
    elif splits.time is not None:
        text = (
            f"{counted(splits.count, 'split')} by {splits.time}, each testing on the next "
            f"{100 * splits.test_fraction:.3g}% of the rows after training on all earlier ones, "
            "with validation rows that also come after the rows fitted"
        )
    elif splits.folds:
        count = counted(splits.count, "independent sample" if synthetic else f"{kind} partition")
        rows = f" of {dataset.n_rows} rows" if synthetic else ""
        text = f"{splits.folds}-fold cross-validation on {count}{rows}"
    elif synthetic:
        text = (
            f"{counted(splits.count, 'independent draw')} of {dataset.options['n_train']} training "
            f"and {dataset.options['n_test']} test rows"
        )
    else:
        share = f"{100 * splits.test_fraction:.3g}%"
        text = f"{counted(splits.count, f'{kind} split')} with {share} of the rows for testing"
    if synthetic:
        text += f", with noise of variance {dataset.noise:g}"
    if splits.sample and splits.sample < dataset.n_rows:
        text += f", each cut at random to about {splits.sample} rows in all"
    if together:
        text += f", keeping {listed(together)} together"
        if splits.given:
            text += " within training"
    if splits.sample or (not splits.given and splits.time is None):
        text += f" (split seed {splits.seed})"
    if splits.initialisations > 1:
        text += f", and averaged the scores of {splits.initialisations} initialisations"
    return text


def _tuning(plan: Plan, arm: Arm) -> str:
    if sources := plan.sources(arm):
        trials = counted(sum(source.n_candidates for source in sources), "trial")
        loss = "squared error"
        if plan.datasets[arm.dataset].n_classes:
            loss = "log loss of the mean probabilities"
        return (
            f"{STEPS} picks with replacement among its sources' {trials}, each to lower "
            f"the {loss} on their held-out training rows"
        )
    if not arm.n_trials:
        chooses = plan.methods[arm.method].chooses
        return "it sets itself from the training rows" if chooses else "none"
    tuning = arm.tuning
    validation = {
        "folds": f"{tuning.folds}-fold cross-validation",
        "holdout": f"a held-out {100 * tuning.holdout_fraction:.3g}%",
        "early_stopping": "the rows held out for early stopping",
    }[tuning.validation]
    metric = label(tuning.metric(plan.datasets[arm.dataset].task))
    text = f"the best of {counted(arm.n_trials, 'trial')} by {metric}, using {validation}"
    return text + _PRUNED if tuning.pruning == tuning.validation == "folds" else text


def _resamples(arm: Arm) -> str:
    samples = {
        "fresh": "fresh training sets",
        "bootstrap": "bootstrap samples",
        "subsample": f"subsamples of {100 * arm.resampling.share:.3g}% of the training rows",
    }
    return f"{arm.resampling.repeats} {samples[arm.resampling.scheme]}"


def dataset_keys(datasets: Iterable[Dataset]) -> tuple[str, ...]:
    """Return the datasets' BibTeX keys. One with no credit, such as a user's file, has none."""
    keys = set()
    for dataset in (dataset for dataset in datasets if dataset.credit):
        if dataset.reference:
            keys.add(dataset.reference)
        elif dataset.doi:
            keys |= {key for key, entry in _entries().items() if f"{{{dataset.doi}}}" in entry}
        elif dataset.source in _PAPERS:
            keys.add(_PAPERS[dataset.source])
    return tuple(sorted(keys))


def bibliography(keys: Iterable[str]) -> str:
    return "\n".join(_entries()[key] for key in sorted(set(keys)))


@cache
def _entries() -> dict[str, str]:
    """Read references.bib by key. Each of its entries was checked against a source."""
    text = Path(__file__).with_name("references.bib").read_text(encoding="utf-8")
    entries = re.finditer(r"^@\w+\{(.+?),\n.*?^\}\n", text, re.DOTALL | re.MULTILINE)
    return {entry[1]: entry[0] for entry in entries}
