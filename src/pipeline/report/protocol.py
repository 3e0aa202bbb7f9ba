"""How the results were made: the protocol's paragraph, its citations and the provenance."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.display.labels import plain
from pipeline.display.tables import latex_text, with_font_note
from pipeline.display.text import counted, described, every, label, listed
from pipeline.methods import describe
from pipeline.methods.blend import STEPS
from pipeline.record.schema import Arm, Dataset, MethodSpec, Plan, grid_size
from pipeline.report import settings
from pipeline.results.arms import ArmResult
from pipeline.results.frames import Results
from pipeline.results.reduction import package_versions

_PRUNED = (
    ", and ended a trial after its first fold unless that score was in the best quarter of the "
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


def protocol(results: Results) -> str:
    """Write a paragraph for a paper that says enough to repeat the run."""
    return " ".join(sentence.text for sentence in _sentences(results))


def protocol_latex(results: Results) -> str:
    """Write the protocol as LaTeX, a sentence a line, citing the entries of `bibliographies`."""
    lines = [
        latex_text(text.removesuffix(".")) + (rf"~\cite{{{','.join(keys)}}}" if keys else "") + "."
        for text, keys in _sentences(results)
    ]
    return with_font_note("".join(f"{line}\n" for line in lines))


def bibliographies(results: Results) -> dict[str, str]:
    """Return the BibTeX of the datasets, and that of the methods and tests, by file name."""
    datasets = set(dataset_keys(results.plan.datasets.values()))
    cited = {key for sentence in _sentences(results) for key in sentence.references}
    return {"datasets.bib": bibliography(datasets), "methods.bib": bibliography(cited - datasets)}


def _sentences(results: Results) -> Iterator[Sentence]:
    plan = results.plan
    arms = _in_order(plan, [result.arm for result in results.arms])
    main, methods = [arm for arm in arms if not arm.sweep], plan.in_order(plan.methods)
    used = [plan.datasets[name] for name in sorted({arm.dataset for arm in arms})]
    versions = sorted({reduction.metadata.provenance.version for reduction in results.reductions})
    yield Sentence(
        f"We ran {every(methods)} on {every(dataset.name for dataset in used)} with nclbench "
        f"{every(versions)}".rstrip()
        + f", defaults {plan.defaults} and seed {plan.seed}.",
        dataset_keys(used),
    )
    for text, references in (explained(plan.methods[name]) for name in methods):
        yield Sentence(f"The method {text}.", references)
    yield from map(Sentence, _scaling(plan, arms))
    packages = package_versions(results.reductions)
    if packages and any(method.estimator or method.libraries for method in plan.methods.values()):
        libraries = (f"{name} {' or '.join(numbers)}" for name, numbers in packages.items())
        yield Sentence(f"The software was {every(libraries)}.")
    splits = defaultdict(list)
    for dataset in used:
        splits[_splits(dataset)].append(dataset.name)
    yield from (Sentence(f"For {every(names)} we used {text}.") for text, names in splits.items())
    if main:
        yield from _training(results, main)
        yield from _statistics(results, main)
    said = set(_keys(plan, main))
    for name in sorted(plan.sweeps):
        if swept := [arm for arm in arms if arm.sweep == name]:
            cited = _keys(plan, swept)
            yield Sentence(sweep_text(results, name), tuple(k for k in cited if k not in said))
            said.update(cited)
    yield from map(Sentence, _losses(results))


def _scaling(plan: Plan, arms: list[Arm]) -> Iterator[str]:
    """Say what each estimator was fitted to. A built-in one's inputs are part of its recipe."""
    regressors = {arm.method for arm in arms if plan.datasets[arm.dataset].task == "regression"}
    inputs = {"scaled": "encoded and standardised inputs", "raw": "the raw inputs"}
    methods = defaultdict(list)
    for name in plan.in_order(arm.method for arm in arms):
        method, parts = plan.methods[name], []
        if method.estimator and not method.base:
            parts.append(inputs[method.inputs])
        if name in regressors and method.scale_target:
            parts.append("a standardised numeric target")
        elif name in regressors and parts:
            parts.append("the target in its own units")
        if parts:
            methods[", and ".join(parts)].append(name)
    return (f"We gave {every(names)} {text}." for text, names in methods.items())


def _training(results: Results, arms: list[Arm]) -> Iterator[Sentence]:
    plan = results.plan
    if networks := [arm for arm in arms if arm.settings]:
        first, *rest = _settings(networks, "Where they apply, the networks' settings were")
        yield Sentence(first, _settings_keys(networks))
        yield from map(Sentence, rest)
    estimators = settings.notable(arm for arm in arms if not arm.settings)
    yield from map(_sentence, settings.departures(estimators, defaultdict(dict)))
    yield from map(Sentence, _grouped(arms, [_tuning(plan, arm) for arm in arms]))
    if sampled := [arm for arm in arms if _is_sampled(arm)]:
        *rest, last = _grouped(sampled, [_sampler(arm) for arm in sampled], among=arms)
        yield from map(Sentence, rest)
        yield Sentence(last, _search_keys(arms))
    yield Sentence(
        "The resulting setting was fitted on each split's training rows and scored on its test "
        "rows."
    )
    if any(reduction.metadata.calibration for reduction in results.reductions):
        yield Sentence(
            "Predictive variances were calibrated, by a scale and a floor, on training rows "
            "that validation fits had not seen."
        )
    if any(arm.sources and arm.calibrates for arm in arms):
        yield Sentence("For a blend, those rows were predicted with weights chosen on other rows.")
    *rest, last = _grouped(arms, [_resampling(arm) for arm in arms])
    yield from map(Sentence, rest)
    yield Sentence(last, _decomposition_keys(plan, arms))


def _statistics(results: Results, arms: list[Arm]) -> Iterator[Sentence]:
    if max(arm.n_splits for arm in arms) == 1:
        return
    yield Sentence("We report means and standard errors over splits.")
    if len({arm.method for arm in arms}) == 1:
        return
    text = "Methods share their splits and are compared by paired t-tests"
    if any(results.plan.datasets[arm.dataset].overlap for arm in arms):
        text += ", with Nadeau and Bengio's corrected variance where splits share rows."
        yield Sentence(text, ("nadeau2003",))
    else:
        yield Sentence(f"{text}.")
    yield Sentence(
        "A difference is called clear where its 95% interval excludes 0, and Holm's correction "
        "within each dataset is reported beside it.",
        ("holm1979",),
    )
    if any(
        leaderboard.ranking and not leaderboard.ranking.reason
        for leaderboard in results.leaderboards
    ):
        yield Sentence(
            "Across datasets we compare ranks by Friedman's test, and pairs of methods by "
            "Wilcoxon's signed-rank test with Holm's correction.",
            ("friedman1937", "wilcoxon1945", "demsar2006"),
        )


def _losses(results: Results) -> Iterator[str]:
    if carried := sorted({r.arm.method for r in results.arms if _has_carried(r)}):
        yield f"The searches of {every(carried)} began with trials from earlier ranges."
    planned = sum(result.arm.n_splits for result in results.arms)
    if absent := planned - len(results.reductions):
        yield f"Of {planned} planned results, {absent} are missing."
    if lost := sum(result.n_diverged for result in results.arms):
        yield f"A final fit diverged in {lost} of {len(results.reductions)} results."
    if lost := sum(result.n_diverged_resamples for result in results.arms):
        yield f"The decompositions leave out {counted(lost, 'fit')} that diverged or failed."


def sweep_text(results: Results, name: str) -> str:
    """Describe a sweep's grid, and each setting that differs from the method's own outside it."""
    plan, sweep = results.plan, results.plan.sweeps[name]
    arms = _in_order(plan, [arm for arm in plan.arms if arm.sweep == name])
    grid = (
        f"{label(setting)} over {every(map(settings.exact, values))}"
        for setting, values in sorted(sweep.grid.items())
    )
    counts = " or ".join(map(str, sorted({arm.n_splits for arm in arms})))
    text = (
        f"The sweep {sweep.name} varied {', and '.join(grid)}, for "
        f"{every(plan.in_order(arm.method for arm in arms))} on {counts} "
        f"split{'' if counts == '1' else 's'} of {every(sorted({arm.dataset for arm in arms}))}"
    )
    if sweep.inherits:
        text += ", holding the other settings where each split's own search put them"
    sentences = [f"{text}."]
    main = [arm for arm in plan.arms if not arm.sweep]
    outside = settings.notable(main, beside=arms)
    inside = settings.notable(arms, beside=main)
    if inside.keys() <= outside.keys():
        if clauses := settings.departures(inside, outside):
            sentences.append(f"It kept the methods' own settings, except: {clauses[0]}.")
            sentences += [_sentence(clause).text for clause in clauses[1:]]
    else:
        sentences += _settings(arms, "Where they apply, its other settings were")
    if tuned := [arm for arm in arms if arm.n_trials]:
        texts = [f"at each point {_tuning(plan, arm)}" for arm in tuned]
        sentences += _grouped(tuned, texts, among=arms)
    if resampled := [arm for arm in arms if arm.resampling.repeats]:
        # A grid may vary the resampling itself.
        ways: dict[settings.Place, set[str]] = defaultdict(set)
        for arm in resampled:
            ways[arm.dataset, arm.method].add(_resamples(arm))
        texts = [" or ".join(sorted(ways[arm.dataset, arm.method])) for arm in resampled]
        texts = [f"each point was refitted on {text}" for text in texts]
        sentences += _grouped(resampled, texts, among=arms)
    if held_out := sorted({arm.tuning.holdout_fraction for arm in arms if arm.holds_out}):
        shares = " or ".join(f"{100 * share:.3g}%" for share in held_out)
        sentences.append(f"Its fits left out {shares} of the training rows, for validation.")
    return " ".join(sentences)


def _settings(arms: list[Arm], opening: str) -> list[str]:
    """State the settings that most of the arms share, and then the exceptions."""
    places = settings.notable(arms)
    usual = settings.usual(places)
    exceptions = settings.departures(places, dict.fromkeys(places, usual))
    first = f"{opening}: {settings.phrases(usual) or 'the defaults'}."
    return [first, *(_sentence(clause).text for clause in exceptions)]


def _sentence(clause: str) -> Sentence:
    start = clause[0].upper() if clause.startswith(("for ", "on ")) else f"Also, {clause[0]}"
    return Sentence(f"{start}{clause[1:]}.")


def _in_order(plan: Plan, arms: list[Arm]) -> list[Arm]:
    methods = plan.in_order(plan.methods)
    return sorted(arms, key=lambda arm: (arm.dataset, methods.index(arm.method)))


def _keys(plan: Plan, arms: list[Arm]) -> tuple[str, ...]:
    return _settings_keys(arms) + _search_keys(arms) + _decomposition_keys(plan, arms)


def _settings_keys(arms: list[Arm]) -> tuple[str, ...]:
    def values(arm: Arm, name: str) -> tuple:
        space = arm.search.get(name)
        return (*space.choices, space.high) if space else (arm.settings.get(name),)

    used = {
        "kingma2015": any("adam" in values(arm, "optimizer") for arm in arms),
        "gorishniy2022": any(any(values(arm, "bins")) for arm in arms if arm.settings),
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
            f"we made {STEPS} picks with replacement among its sources' {trials}, each to lower "
            f"the {loss} on their held-out training rows"
        )
    if not arm.n_trials:
        chooses = plan.methods[arm.method].chooses
        return "the method set itself from the training rows" if chooses else "nothing was tuned"
    tuning = arm.tuning
    validation = {
        "folds": f"{tuning.folds}-fold cross-validation on",
        "holdout": f"a held-out {100 * tuning.holdout_fraction:.3g}% of",
        "early_stopping": "the rows held out for early stopping from",
    }[tuning.validation]
    metric = label(tuning.metric(plan.datasets[arm.dataset].task))
    text = (
        f"we chose among {counted(arm.n_trials, 'trial')} by {metric}, using {validation} each "
        "split's training rows alone"
    )
    return text + _PRUNED if tuning.pruning == tuning.validation == "folds" else text


def _resampling(arm: Arm) -> str:
    if not arm.resampling.repeats:
        return "the error was not decomposed"
    return f"we refitted that setting on {_resamples(arm)} to decompose the test error"


def _resamples(arm: Arm) -> str:
    samples = {
        "fresh": "fresh training sets",
        "bootstrap": "bootstrap samples",
        "subsample": f"subsamples of {100 * arm.resampling.share:.3g}% of the training rows",
    }
    return f"{arm.resampling.repeats} {samples[arm.resampling.scheme]}"


def _grouped(arms: list[Arm], texts: list[str], *, among: list[Arm] | None = None) -> list[str]:
    """Write one sentence for the methods and datasets that share a text."""
    everywhere = {(arm.dataset, arm.method) for arm in among or arms}
    places: dict[str, dict[settings.Place, None]] = defaultdict(dict)
    for arm, text in zip(arms, texts, strict=True):
        places[text][arm.dataset, arm.method] = None
    return [
        _sentence(f"{scope}, {text}").text if scope else f"{text[0].upper()}{text[1:]}."
        for text, chosen in places.items()
        for scope in settings.scopes(list(chosen), everywhere)
    ]


def explained(method: MethodSpec) -> tuple[str, tuple[str, ...]]:
    """Describe a method in a clause that begins with its name, and say whom to cite."""
    name = f"{method.name}, shown as {plain(method.label)}," if method.label else method.name
    text, references = describe(method)
    return f"{name} {text}", references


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
