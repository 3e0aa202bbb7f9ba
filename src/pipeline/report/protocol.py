"""How the results were made: a paragraph for a paper, the datasets' citations, and provenance."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from pipeline.record.files import slug
from pipeline.record.schema import FORMAT, Dataset, Dimension, Plan, Unit
from pipeline.report.formats import counted, latex_text, listed, number
from pipeline.report.results import Results
from pipeline.report.style import label

_ALL = 10**6


def protocol(results: Results) -> str:
    plan, units = results.plan, list(results.units.values())
    main = [unit for unit in units if not unit.sweep]
    used = [plan.datasets[name] for name in sorted({unit.dataset for unit in units})]
    versions = sorted({each.facts.provenance.version for each in results.reductions.values()})
    sentences = [
        f"We ran {_all(sorted({unit.method for unit in units}))} on "
        f"{_all(each.name for each in used)} with nclbench {_all(versions)}".rstrip()
        + f" and seed {plan.seed}."
    ]
    splits = defaultdict(list)
    for dataset in used:
        splits[_splits(dataset)].append(dataset.name)
    sentences += [f"For {_all(names)} we used {text}." for text, names in splits.items()]
    if main:
        sentences += _grouped(main, [_tuning(plan, unit) for unit in main])
        sentences.append(
            "The resulting setting was fitted on each split's training rows and scored on its test "
            "rows."
        )
        sentences += _grouped(main, [_resampling(unit) for unit in main])
        sentences.append(
            "We report means and standard errors over splits. Methods share their splits and are "
            "compared by paired t-tests, with Holm's correction within each dataset"
            + (
                " and Nadeau and Bengio's corrected variance where splits share rows."
                if any(plan.datasets[unit.dataset].overlap for unit in main)
                else "."
            )
        )
    by_sweep = defaultdict(list)
    for unit in units:
        by_sweep[unit.sweep].append(unit)
    sentences += [sweep_text(plan, own) for name, own in by_sweep.items() if name]
    planned = sum(unit.n_splits for unit in units)
    if absent := planned - len(results.reductions):
        sentences.append(f"Of {planned} planned results, {absent} are missing.")
    if lost := sum(bool(each.n_diverged) for each in results.reductions.values()):
        sentences.append(f"A final fit diverged in {lost} of {len(results.reductions)} results.")
    if lost := sum(each.resamples.get("n_diverged", 0) for each in results.reductions.values()):
        sentences.append(f"The decompositions leave out {counted(lost, 'diverged fit')}.")
    return " ".join(sentences)


def sweep_text(plan: Plan, units: list[Unit]) -> str:
    """One sweep, from its units."""
    sweep = plan.sweeps[units[0].sweep]
    grid = (
        f"{label(name)} over {listed(map(number, values), most=16)}"
        for name, values in sorted(sweep.grid.items())
    )
    counts = " or ".join(map(str, sorted({unit.n_splits for unit in units})))
    text = (
        f"The sweep {sweep.name} varied {', and '.join(grid)}, for "
        f"{_all(sorted({unit.method for unit in units}))} on {counts} "
        f"split{'' if counts == '1' else 's'} of {_all(sorted({unit.dataset for unit in units}))}"
    )
    if fixed := [f"{label(name)} = {number(value)}" for name, value in sorted(sweep.fixed.items())]:
        text += f", with {_all(fixed)}"
    if tuned := sorted({name for unit in units for name in unit.search}):
        text += f", choosing {_all(map(label, tuned))} on validation rows at each point"
    resampled = sorted({_resamples(unit) for unit in units if unit.resampling.repeats})
    return text + (f"; each point was refitted on {' or '.join(resampled)}." if resampled else ".")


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
            "howpublished": "UCI Machine Learning Repository"
            if dataset.kind == "catalogue"
            else "Synthetic task",
            "doi": dataset.doi,
            "note": latex_text(f"Credit: {dataset.credit}") if ";" in dataset.credit else "",
        }
        lines = "".join(f"  {key} = {{{value}}},\n" for key, value in fields.items() if value)
        entries[dataset.source] = f"@misc{{{slug(dataset.source)},\n{lines}}}\n"
    return "\n".join(entries[source] for source in sorted(entries))


def environments(results: Results) -> list[dict[str, Any]]:
    """Each combination of code, packages and machine, with the number of results that it made."""
    made = (each.facts.provenance.model_dump() for each in results.reductions.values())
    counts = Counter(json.dumps(each, sort_keys=True) for each in made)
    return [json.loads(key) | {"results": counts[key]} for key in sorted(counts)]


def provenance(results: Results) -> dict[str, Any]:
    seeds: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for (index, split), each in results.reductions.items():
        seeds[results.units[index].dataset][split].add(each.facts.seed)
    plan = results.plan
    return {
        "format": FORMAT,
        "environments": environments(results),
        "data_digests": {name: each.digest for name, each in plan.datasets.items()},
        "seeds": {
            "experiment": plan.seed,
            "splits": {name: each.splits.seed for name, each in plan.datasets.items()},
            "fits": {
                name: {split: sorted(own) for split, own in by_split.items()}
                for name, by_split in seeds.items()
            },
        },
        # How work is packed into jobs changes no result.
        "plan": plan.model_dump(mode="json", exclude={"jobs"}),
    }


def _all(names: Iterable[str]) -> str:
    return listed(names, most=_ALL)


def _splits(dataset: Dataset) -> str:
    splits, synthetic = dataset.splits, dataset.kind == "synthetic"
    kind = "stratified" if dataset.task == "classification" else "random"
    if group := dataset.options.get("group"):
        kind = "grouped"
    if splits.folds:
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
    text += f", keeping rows with the same {group} together" if group else ""
    text += f" (split seed {splits.seed})"
    if splits.initialisations > 1:
        text += f", and averaged the scores of {splits.initialisations} initialisations"
    return text


def _tuning(plan: Plan, unit: Unit) -> str:
    if not unit.n_trials:
        steered = plan.methods[unit.method].kind == "steered"
        return "the method set itself from the training rows" if steered else "nothing was tuned"
    tuning = unit.tuning
    validation = {
        "folds": f"{tuning.folds}-fold cross-validation on",
        "holdout": f"a held-out {100 * tuning.holdout_fraction:.3g}% of",
        "early_stopping": "the rows held out for early stopping from",
    }[tuning.validation]
    regression = plan.datasets[unit.dataset].task == "regression"
    return (
        f"we chose among {counted(unit.n_trials, 'trial')} by "
        f"{label('mse' if regression else tuning.class_metric)}, using {validation} each split's "
        "training rows alone"
    )


def _resampling(unit: Unit) -> str:
    if not unit.resampling.repeats:
        return "the error was not decomposed"
    return f"we refitted it on {_resamples(unit)} to decompose the test error"


def _resamples(unit: Unit) -> str:
    resampling = unit.resampling
    return (
        f"{resampling.repeats} "
        + {
            "fresh": "fresh training sets",
            "bootstrap": "bootstrap samples",
            "subsample": f"subsamples of {100 * resampling.share:.3g}% of the training rows",
        }[resampling.scheme]
    )


def _grouped(units: list[Unit], texts: list[str]) -> list[str]:
    """One sentence for the methods and datasets that share a text."""
    every_method = {unit.method for unit in units}
    every_dataset = {unit.dataset for unit in units}
    datasets = defaultdict(list)
    for unit, text in zip(units, texts, strict=True):
        datasets[text, unit.method].append(unit.dataset)
    methods = defaultdict(list)
    for (text, method), names in datasets.items():
        methods[text, tuple(names)].append(method)
    sentences = []
    for (text, where), who in methods.items():
        subject = "every method" if set(who) == every_method and who[1:] else _all(who)
        place = "" if set(where) == every_dataset else f" on {_all(where)}"
        sentences.append(f"For {subject}{place}, {text}.")
    return sentences
