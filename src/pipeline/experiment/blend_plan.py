"""Check an experiment's blends, and give each an arm wherever one of its sources has one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from pipeline.errors import InputError, at, unknown
from pipeline.experiment.arms import with_scheme
from pipeline.experiment.costs import row_counts
from pipeline.experiment.file import Config, merged
from pipeline.experiment.keys import search_name, with_keys
from pipeline.experiment.notes import Notes
from pipeline.methods.spaces import LIMIT
from pipeline.record.files import digest
from pipeline.record.schema import Arm, Cost, Dataset, MethodSpec, Resampling, Tuning

USUAL_PICKS, MANY_PICKS = 5, 10  # for the expected time, and for requests
_OWN_KEYS = ("blend", "label", "baseline", "resampling", "resources")


def check_blends(config: Config) -> None:
    """Refuse a blend whose keys or sources make no sense, and a sweep that names one."""
    for name, entry in config.blends.items():
        with at(f"methods.{name}"):
            if key := min(entry.model_fields_set - {*_OWN_KEYS}, default=None):
                raise InputError(f"`{key}` cannot go with `blend`. Give it to a source instead")
            if entry.baseline and not isinstance(entry.baseline, str):
                raise InputError("its `baseline` should be the name of another method")
        with at(f"methods.{name}.blend"):
            for source in entry.blend:
                if source in config.blends:
                    raise InputError(f"{source} is a blend, and so has no trials to pick from")
                if source not in config.methods:
                    others = config.methods.keys() - config.blends.keys()
                    raise unknown("source", source, others, "List each source under `methods`")
                if entry.blend.count(source) > 1:
                    raise InputError(f"{source!r} is given twice")
    for name, sweep in config.sweeps.items():
        if method := min(config.blends.keys() & set(sweep.methods or ()), default=None):
            raise InputError(f"sweeps.{name}.methods: {method} is a blend, which has no settings")


def with_code(spec: MethodSpec, specs: Mapping[str, MethodSpec]) -> MethodSpec:
    """Give a blend the files, packages and libraries of its sources, since it runs their code."""
    sources = [specs[name] for name in spec.blend]
    update = {
        "files": {name: sha for one in sources for name, sha in one.files.items()},
        "linked": tuple(sorted({name for one in sources for name in one.linked})),
        "packages": {name: sha for one in sources for name, sha in one.packages.items()},
        "libraries": tuple(sorted({name for one in sources for name in one.libraries})),
    }
    return spec.model_copy(update=update)


def blend_arms(
    config: Config,
    datasets: Mapping[str, Dataset],
    specs: Mapping[str, MethodSpec],
    arms: Sequence[Arm],
    notes: Notes,
) -> Iterator[Arm]:
    """Yield the arms of the blends, given those of the other methods."""

    def order(arm: Arm) -> tuple[str, ...]:
        """Sort sources by what they are, so that no new name, list or data settles a tie."""
        spec = specs[arm.method]
        settings = digest(arm.model_dump(mode="json", include={"fixed", "search"}))
        return spec.base or spec.estimator, spec.loss, spec.network, settings, arm.method

    for dataset in datasets.values():
        present = [arm for arm in arms if arm.dataset == dataset.name and not arm.sweep]
        for name, entry in sorted(config.blends.items()):
            if sources := sorted((one for one in present if one.method in entry.blend), key=order):
                with at(f"methods.{name}.blend, on {dataset.name}"):
                    yield _arm(config, dataset, specs[name], sources, notes)
            else:
                notes.add(f"{name} is left out on ", dataset.name, ", as all of its sources are.")


def _arm(
    config: Config, dataset: Dataset, spec: MethodSpec, sources: list[Arm], notes: Notes
) -> Arm:
    name, entry, tuning = spec.name, config.methods[spec.name], _validation(sources[0])
    for source in sources:
        if _validation(source) != tuning:
            raise InputError(
                f"{sources[0].method} and {source.method} hold out different rows "
                f"({_in_words(tuning)}, and {_in_words(_validation(source))}), so their "
                "predictions cannot be averaged. Under `tuning`, give both the same `folds`, or "
                "`validation: holdout` with the same fraction"
            )
        if source.n_trials and source.tuning.pruning != "none":
            notes.add(
                f"{name} leaves out the pruned trials of ",
                source.method,
                ", which have no predictions. Set `pruning: none` to offer them, which starts "
                "those searches afresh.",
            )
        if LIMIT in source.fixed | source.search:
            notes.add(f"{LIMIT} limits each pick of {name}, and not their sum.")
    layers = (config, config.datasets[dataset.name], entry)
    resampling = with_scheme(merged(*(layer.resampling for layer in layers)), dataset)
    if resampling.pop("checkpoints"):
        notes.add(f"{name} has no checkpoints: it is not trained in one pass.")
    if resampling.pop("estimate_variance"):
        notes.add(f"{name} on {dataset.name} has no one-fit estimate of variance.")
    stated = entry.resources.model_dump(exclude_defaults=True)
    arm = Arm(
        dataset=dataset.name,
        method=name,
        fixed={},
        search={},
        sources=tuple(source.method for source in sources),
        inherited_from=", ".join(map(search_name, sources)),
        n_splits=dataset.splits.total,
        n_trials=0,
        tuning=tuning,
        resampling=Resampling(**resampling),
        calibrates=not dataset.n_classes,
        cost=_cost(dataset, sources).model_copy(update=stated),
        tune_key="",
        fit_key="",
    )
    return with_keys(arm, config.seed, dataset, spec)


def _validation(arm: Arm) -> Tuning:
    """Reduce an arm's tuning to what decides its held-out rows."""
    tuning = arm.tuning
    if tuning.validation == "folds":
        return Tuning(folds=tuning.folds)
    if tuning.validation == "holdout" or not arm.search:
        return Tuning(validation="holdout", holdout_fraction=tuning.holdout_fraction)
    if "validation_fraction" in arm.search:
        raise InputError(
            f"{arm.method} searches validation_fraction, so its trials hold out different rows"
        )
    return Tuning(validation="early_stopping", holdout_fraction=arm.settings["validation_fraction"])


def _in_words(tuning: Tuning) -> str:
    if tuning.validation == "folds":
        return f"{tuning.folds} folds"
    return f"{100 * tuning.holdout_fraction:.3g}% by `{tuning.validation}`"


def _cost(dataset: Dataset, sources: list[Arm]) -> Cost:
    """Estimate one fit of all the picks, each at the cost of its source."""
    each = math.ceil(MANY_PICKS / len(sources))
    picks = [source.cost for source in sources for _ in range(min(each, source.n_candidates))]
    values = row_counts(dataset)[0] * (dataset.n_classes or 1)
    # Selection holds the candidates' predictions about five times over.
    held_out = 40 * values * sum(source.n_candidates for source in sources)
    return Cost(
        seconds=sum(cost.seconds for cost in picks),
        expected_seconds=fmean(cost.expected_seconds for cost in picks)
        * min(USUAL_PICKS, len(picks)),
        working_bytes=held_out + sum(cost.working_bytes for cost in picks),
        n_members=1 if dataset.n_classes else sum(cost.n_members for cost in picks),
        gpu=any(cost.gpu for cost in picks),
        dense=any(cost.dense for cost in picks),
        threaded=all(cost.threaded for cost in picks),
        on_kernel=all(cost.on_kernel for cost in picks),
        batched=all(cost.batched for cost in picks),
    )
