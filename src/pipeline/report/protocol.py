"""How the results were made: a paragraph for a paper, the datasets' citations, and provenance."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import Any

from pipeline.display.formats import latex_text
from pipeline.display.words import counted, label, listed, number
from pipeline.record.files import slug
from pipeline.record.schema import FORMAT, Arm, Dataset, Dimension, Params, Plan
from pipeline.results.arms import ArmResult
from pipeline.results.frames import Results

_REPOSITORY = "UCI Machine Learning Repository"


def protocol(results: Results) -> str:
    plan, arms = results.plan, [result.arm for result in results.arms]
    main = [arm for arm in arms if not arm.sweep]
    used = [plan.datasets[name] for name in sorted({arm.dataset for arm in arms})]
    versions = sorted({reduction.facts.provenance.version for reduction in results.reductions})
    sentences = [
        f"We ran {_all(sorted({arm.method for arm in arms}))} on "
        f"{_all(dataset.name for dataset in used)} with nclbench {_all(versions)}".rstrip()
        + f", defaults {plan.defaults} and seed {plan.seed}."
    ]
    splits = defaultdict(list)
    for dataset in used:
        splits[_splits(dataset)].append(dataset.name)
    sentences += [f"For {_all(names)} we used {text}." for text, names in splits.items()]
    if main:
        sentences += _grouped(main, [_tuning(plan, arm) for arm in main])
        sentences.append(
            "The resulting setting was fitted on each split's training rows and scored on its test "
            "rows."
        )
        if any(reduction.facts.calibration for reduction in results.reductions):
            sentences.append(
                "Predictive variances were calibrated, by a scale and a floor, on training rows "
                "that validation fits had not seen."
            )
        if scaled := [name for name, method in plan.methods.items() if method.scale_target]:
            sentences.append(
                f"For {_all(scaled)}, a numeric target was standardised if it could be."
            )
        sentences += _grouped(main, [_resampling(arm) for arm in main])
        sentences.append(
            "We report means and standard errors over splits. Methods share their splits and are "
            "compared by paired t-tests"
            + (
                ", with Nadeau and Bengio's corrected variance where splits share rows."
                if any(plan.datasets[arm.dataset].overlap for arm in main)
                else "."
            )
            + " A difference is called clear where its 95% interval excludes 0, and Holm's "
            "correction within each dataset is reported beside it."
        )
    sentences += [sweep_text(results, name) for name in sorted(plan.sweeps) if results.sweeps[name]]
    if carried := sorted({r.arm.method for r in results.arms if _has_carried(r)}):
        sentences.append(f"The searches of {_all(carried)} began with trials from earlier ranges.")
    planned = sum(arm.n_splits for arm in arms)
    if absent := planned - len(results.reductions):
        sentences.append(f"Of {planned} planned results, {absent} are missing.")
    if lost := sum(result.n_diverged for result in results.arms):
        sentences.append(f"A final fit diverged in {lost} of {len(results.reductions)} results.")
    if lost := sum(result.n_diverged_resamples for result in results.arms):
        sentences.append(
            f"The decompositions leave out {counted(lost, 'fit')} that diverged or failed."
        )
    return " ".join(sentences)


def sweep_text(results: Results, name: str) -> str:
    sweep = results.plan.sweeps[name]
    arms = [arm for arm in results.plan.arms if arm.sweep == name]
    grid = (
        f"{label(name)} over {listed(map(number, values), most=16)}"
        for name, values in sorted(sweep.grid.items())
    )
    counts = " or ".join(map(str, sorted({arm.n_splits for arm in arms})))
    text = (
        f"The sweep {sweep.name} varied {', and '.join(grid)}, for "
        f"{_all(sorted({arm.method for arm in arms}))} on {counts} "
        f"split{'' if counts == '1' else 's'} of {_all(sorted({arm.dataset for arm in arms}))}"
    )
    if fixed := [f"{label(name)} = {number(value)}" for name, value in sorted(sweep.fixed.items())]:
        text += f", with {_all(fixed)}"
    if tuned := sorted({name for arm in arms for name in arm.search}):
        text += f", choosing {_all(map(label, tuned))} on validation rows at each point"
    if sweep.holds:
        text += ", holding the other settings where each split's own study put them"
    elif shared := shared_settings([arm.fixed for arm in arms], {*sweep.grid, *sweep.fixed}):
        text += f", and with no tuning of the other settings ({shared})"
    resampled = sorted({_resamples(arm) for arm in arms if arm.resampling.repeats})
    return text + (f"; each point was refitted on {' or '.join(resampled)}." if resampled else ".")


def shared_settings(settings: list[Params], but: Container[str]) -> str:
    """The values on which all that have a setting agree, as in "λ = 0.5, epochs = 100"."""
    values = defaultdict(set)
    for name, value in (item for params in settings for item in params.items()):
        values[name].add("none" if value is None else number(value))
    agreed = (name for name in sorted(values) if len(values[name]) == 1 and name not in but)
    return ", ".join(f"{label(name)} = {min(values[name])}" for name in agreed)


def space_text(dimension: Dimension) -> str:
    if dimension.choices:
        return "one of " + ", ".join(map(str, dimension.choices))
    scale = {"linear": "", "log": ", log scale", "stretched": ", stretched near 1"}[dimension.scale]
    return f"{dimension.low:g} to {dimension.high:g}{scale}"


def bibliography(plan: Plan) -> str:
    """One BibTeX entry for each source that has a credit."""
    entries = {}
    for dataset in plan.datasets.values():
        if not dataset.credit:
            continue
        years = re.findall(r"\((\d{4})\)", dataset.credit)
        credit = re.sub(r" \(\d{4}\)", "", dataset.credit.split(";")[0])
        names = re.split(r", | and ", credit)
        fields = {
            "author": " and ".join(f"{{{latex_text(name)}}}" for name in names),
            "title": f"{{{latex_text(dataset.title)}}}",
            "year": str(dataset.year or (years[0] if years else "")),
            "howpublished": "Synthetic task"
            if dataset.generated
            else dataset.repository or _REPOSITORY,
            "doi": dataset.doi,
            "note": latex_text(f"Credit: {dataset.credit}") if ";" in dataset.credit else "",
        }
        lines = "".join(f"  {key} = {{{value}}},\n" for key, value in fields.items() if value)
        entries[dataset.source] = f"@misc{{{slug(dataset.source)},\n{lines}}}\n"
    return "\n".join(entries[source] for source in sorted(entries))


def environments(results: Results) -> list[dict[str, Any]]:
    """Each combination of code, packages and machine, with the number of results that it made."""
    made = (reduction.facts.provenance.model_dump() for reduction in results.reductions)
    counts = Counter(json.dumps(environment, sort_keys=True) for environment in made)
    return [json.loads(key) | {"results": counts[key]} for key in sorted(counts)]


def provenance(results: Results) -> dict[str, Any]:
    seeds: dict[str, dict[int, list[int]]] = defaultdict(dict)
    for result in results.arms:
        for split, reduction in result.splits.items():
            by_split = seeds[result.arm.dataset]
            by_split[split] = sorted({*by_split.get(split, ()), reduction.facts.seed})
    plan = results.plan
    return {
        "format": FORMAT,
        "environments": environments(results),
        "data_digests": {name: dataset.digest for name, dataset in plan.datasets.items()},
        "seeds": {
            "experiment": plan.seed,
            "splits": {name: dataset.splits.seed for name, dataset in plan.datasets.items()},
            "fits": seeds,
        },
        # How work is packed into jobs changes no result.
        "plan": plan.without_costs("jobs"),
    }


def _has_carried(result: ArmResult) -> bool:
    return any(trial.carried for trials in result.searches.values() for trial in trials)


def _all(names: Iterable[str]) -> str:
    return listed(names, most=10**6)


def _splits(dataset: Dataset) -> str:
    splits, synthetic = dataset.splits, dataset.generated
    kind = "stratified" if dataset.task == "classification" else "random"
    group = dataset.options.get("group")
    together = [f"rows with the same {group}"] * (group is not None)
    together += ["identical rows"] * splits.group_duplicates
    kind = "grouped" if together else kind
    if splits.given:
        training = dataset.n_rows - dataset.n_test_rows
        text = f"the given split into {training} training and {dataset.n_test_rows} test rows"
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
    if together:
        text += f", keeping {listed(together)} together" + " within training" * splits.given
    if not splits.given and splits.time is None:
        text += f" (split seed {splits.seed})"
    if splits.initialisations > 1:
        text += f", and averaged the scores of {splits.initialisations} initialisations"
    return text


def _tuning(plan: Plan, arm: Arm) -> str:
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
    return (
        f"we chose among {counted(arm.n_trials, 'trial')} by {metric}, using {validation} each "
        "split's training rows alone"
    )


def _resampling(arm: Arm) -> str:
    if not arm.resampling.repeats:
        return "the error was not decomposed"
    return f"we refitted it on {_resamples(arm)} to decompose the test error"


def _resamples(arm: Arm) -> str:
    samples = {
        "fresh": "fresh training sets",
        "bootstrap": "bootstrap samples",
        "subsample": f"subsamples of {100 * arm.resampling.share:.3g}% of the training rows",
    }
    return f"{arm.resampling.repeats} {samples[arm.resampling.scheme]}"


def _grouped(arms: list[Arm], texts: list[str]) -> list[str]:
    """One sentence for the methods and datasets that share a text."""
    every_method = {arm.method for arm in arms}
    every_dataset = {arm.dataset for arm in arms}
    datasets = defaultdict(list)
    for arm, text in zip(arms, texts, strict=True):
        datasets[text, arm.method].append(arm.dataset)
    methods = defaultdict(list)
    for (text, method), names in datasets.items():
        methods[text, tuple(names)].append(method)
    sentences = []
    for (text, where), who in methods.items():
        subject = "every method" if set(who) == every_method and who[1:] else _all(who)
        place = "" if set(where) == every_dataset else f" on {_all(where)}"
        sentences.append(f"For {subject}{place}, {text}.")
    return sentences
