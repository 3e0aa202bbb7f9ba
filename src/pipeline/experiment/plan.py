"""Check an experiment file and resolve it into a plan. Nothing is fitted or stored here."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.analysis.metrics import METRICS, metrics_of
from pipeline.data.checks import as_split
from pipeline.data.columns import gapped
from pipeline.data.sources import SOURCES, describe_dataset
from pipeline.data.sources.source import Request
from pipeline.data.table import TEST, UNUSED, Table
from pipeline.errors import InputError, at, unknown
from pipeline.experiment.arms import RESAMPLING_KEYS, Pairing, study_of
from pipeline.experiment.blend_plan import blend_arms, check_blends, with_code
from pipeline.experiment.code import UserCode
from pipeline.experiment.costs import refuse_excess
from pipeline.experiment.file import (
    Config,
    DatasetEntry,
    MethodEntry,
    SweepEntry,
    merged,
    read_yaml,
)
from pipeline.experiment.notes import Notes
from pipeline.experiment.sizes import of_equal_size
from pipeline.experiment.space import KNOWN_SETTINGS
from pipeline.experiment.splits import make_split
from pipeline.experiment.suite import Customs, with_suite
from pipeline.methods import BUILT_IN, make_method
from pipeline.methods.arguments import scales_target
from pipeline.methods.defaults import NEWEST, TABLES, Defaults
from pipeline.methods.method import Method
from pipeline.record.schema import (
    Arm,
    Dataset,
    Jobs,
    MethodSpec,
    Plan,
    Published,
    Splits,
    Sweep,
    Tracking,
)
from pipeline.record.store import Record
from pipeline.shipped import SHIPPED
from pipeline.validation import validated

MOST_CHECKED = 50  # splits of a table with groups, times or given sides, whose sizes differ
SPLITS_ALLOWED = 10_000


@dataclass(frozen=True)
class Experiment:
    plan: Plan
    tables: dict[str, Table]  # the user's own files, by dataset
    home: Path  # the experiment file's folder
    copies: dict[str, bytes]  # of the user's code, by their paths from there


def find_experiment(name: str) -> Path:
    """Find a file, or else the shipped experiment of this name."""
    path, shipped = Path(name).expanduser(), sorted((SHIPPED / "config").glob("*.yaml"))
    if path.is_file():
        return path
    for file in shipped:
        if file.stem == name:
            return file
    names = ", ".join(file.stem for file in shipped)
    raise InputError(f"{name} is neither a file nor a shipped experiment ({names})")


def load_experiment(
    path: Path, record_of: Callable[[str], Record | None] = lambda name: None
) -> Experiment:
    """Plan an experiment file. `record_of` gives its results folder's record, by its name."""
    with at(path):
        config, folder = validated(Config, read_yaml(path)), path.absolute().parent
    name = config.name or path.stem
    record = record_of(name)
    defaults = config.defaults or _kept_defaults(record)
    with at(path):
        table, code, notes = TABLES[defaults], UserCode(folder), Notes()
        config, customs = with_suite(config)
        datasets, tables = _datasets(
            config, customs, folder, record if record and record.has_plan() else None
        )
        encoded = {"encoding": table.encoding}
        datasets = {name: one.model_copy(update=encoded) for name, one in datasets.items()}
        with code.workspace.entered():
            methods = _methods(config, table, code)
            arms = _arms(config, table, datasets, methods, code, notes)
            specs = {name: code.complete(method.spec) for name, method in methods.items()}
        for blend, entry in config.blends.items():
            with at(f"methods.{blend}"):
                specs[blend] = with_code(_spec(blend, entry, config), specs)
        arms += list(blend_arms(config, datasets, specs, arms, notes))
        plan = Plan(
            name=name,
            description=config.description.strip(),
            seed=config.seed,
            defaults=defaults,
            margin=config.margin,
            datasets=datasets,
            methods=dict(sorted(specs.items())),
            method_order=tuple(config.methods),
            sweeps={name: _sweep(name, entry) for name, entry in sorted(config.sweeps.items())},
            arms=tuple(arms),
            published=_published(config.published, folder, datasets),
            tracking=Tracking(**merged(config.tracking)),
            jobs=Jobs(**merged(config.jobs)),
            notes=notes.texts(),
        )
        refuse_excess(plan)
        distinct = {(a.dataset, a.tuning, a.holds_out, not a.search, a.sources): a for a in arms}
        for arm in distinct.values():
            if arm.dataset in tables or datasets[arm.dataset].generated:
                with at(f"datasets.{arm.dataset}"):
                    _check_rows(arm, datasets[arm.dataset], tables.get(arm.dataset))
        # As jobs will read it, so that a tuple and a list compare equal.
        return Experiment(Plan(**plan.model_dump(mode="json")), tables, folder, code.copies)


def _kept_defaults(record: Record | None) -> int:
    """Return the number of the defaults that a folder has, or the newest for a new folder."""
    if record and record.has_plan():
        return record.plan.defaults
    if record and record.result_folders():
        raise InputError(
            f"{record.root} holds results and no plan.json, so their default space is unknown. "
            "Put the `defaults` that they were made with in the experiment file"
        )
    return NEWEST


def _datasets(
    config: Config, customs: dict[str, Customs], folder: Path, record: Record | None
) -> tuple[dict[str, Dataset], dict[str, Table]]:
    datasets, tables = {}, {}
    for name, entry in sorted(config.datasets.items()):
        with at(f"datasets.{name}"):
            splits, options = settled_splits(config, entry), entry.model_extra or {}
            file = folder / Path(splits.given_by).expanduser() if splits.given_by else None
            request = Request(
                name, entry.base, options, DatasetEntry.model_fields, splits, folder, record, file
            )
            dataset, table = describe_dataset(request)
            usual = customs.get(name, Customs())
            if table and table.tested is not None:
                dataset = _first_splits(dataset, table.tested, config, entry, usual)
            if splits.sample and dataset.generated and not splits.folds:
                raise InputError("splits.sample cuts a table. Here set n_train and n_test instead")
            metric = chosen_metric(entry.metric or config.metric, dataset.task)
            metric = metric or usual.metric(dataset)
            datasets[name] = dataset.model_copy(update={"metric": metric} | _widths(table))
        if table is not None:
            tables[name] = table
    return datasets, tables


def _first_splits(
    dataset: Dataset, sides: np.ndarray, config: Config, entry: DatasetEntry, usual: Customs
) -> Dataset:
    """Settle how many of the given splits (row, split) are used, and their mean sizes."""
    given = sides.shape[1]
    asked = [one.splits.count for one in (entry, config) if "count" in one.splits.model_fields_set]
    if "count" in entry.splits.model_fields_set and asked[0] > given:
        raise InputError(
            f"it gives {f'{given} splits' if given > 1 else 'one split'}, so splits.count cannot "
            f"be {asked[0]}. splits.initialisations repeats a split's fit"
        )
    count = min(given, asked[0] if asked else usual.n_splits(dataset) or given)
    test, unused = (float((sides[:, :count] == side).sum() / count) for side in (TEST, UNUSED))
    splits = dataset.splits.model_copy(update={"count": count})
    sizes = {"n_test_rows": test, "n_unused_rows": unused}
    return dataset.model_copy(update={"splits": splits} | sizes)


def _widths(table: Table | None) -> dict[str, int]:
    columns = table.columns if table else ()
    levels = [len(column.levels) for column in columns if column.kind == "category"]
    counts = {"n_categories": len(levels), "n_indicators": sum(levels) - len(levels)}
    return counts | {"n_gapped": int(gapped(table).sum())} if table else {}


def _check_rows(arm: Arm, dataset: Dataset, table: Table | None) -> None:
    """Refuse too few rows or groups for a split and its folds."""
    table = table and as_split(table, dataset.splits)
    uneven = table and (table.groups is not None or table.times is not None or dataset.splits.given)
    for index in range(min(dataset.splits.total, MOST_CHECKED) if uneven else 1):
        split = make_split(dataset, table, arm, index, seed=0)
        if len(split.train) < 2:
            raise InputError(f"a split leaves {len(split.train)} row for training")
        if arm.n_trials or arm.sources:
            split.validation_rows(arm)


def _methods(config: Config, table: Defaults, code: UserCode) -> dict[str, Method]:
    """Build the methods that are no blends, with the built-in ones that only a sweep names."""
    check_blends(config)
    entries = dict(config.methods)
    for name, sweep in config.sweeps.items():
        with at(f"sweeps.{name}"):
            _refuse_unknown("method", sweep.methods or (), [*entries, *BUILT_IN])
        entries = dict.fromkeys(sweep.methods or (), MethodEntry()) | entries
    if not entries:
        raise InputError("methods: there is none")
    shown = [entry.label or name for name, entry in entries.items()]
    if len(set(shown)) < len(shown):
        raise InputError(f"methods: two would be shown as {max(shown, key=shown.count)!r}")
    methods = {}
    for name, entry in sorted(entries.items()):
        if not entry.blend:
            with at(f"methods.{name}"):
                methods[name] = _method(name, entry, config, table, code)
    shared = KNOWN_SETTINGS.union(*(method.space.shared for method in methods.values()))
    spaces = {f"datasets.{name}.space": entry.space for name, entry in config.datasets.items()}
    for place, space in ({"space": config.space} | spaces).items():
        with at(place):
            _refuse_unknown("setting", space, shared)
    return methods


def _method(
    name: str, entry: MethodEntry, config: Config, table: Defaults, code: UserCode
) -> Method:
    spec, space = _spec(name, entry, config), entry.space
    if entry.estimator:
        sweeps = [one for one in config.sweeps.values() if name in (one.methods or [name])]
        swept = [one.grid | one.fixed | one.tune for one in sweeps]
        if entry.scale_target is None and table.scale_target:
            scaled = scales_target(entry.estimator, [space, *swept])
            spec = spec.model_copy(update={"scale_target": scaled})
        # A class with **kwargs takes any name, but not one that a sweep means for other methods.
        for sweep, values in zip(sweeps, swept, strict=True):
            if sweep.methods == [name]:
                space = dict.fromkeys(values.keys() - RESAMPLING_KEYS) | space
    return make_method(spec, code.load, space)


def _spec(name: str, entry: MethodEntry, config: Config) -> MethodSpec:
    if entry.estimator and (entry.loss or entry.base or entry.network):
        raise InputError("`estimator` goes with none of `loss`, `network` and `base`")
    if name in BUILT_IN and entry.base not in (None, name):
        raise InputError(
            f"{name} is a built-in method, so its base cannot be {entry.base}. Give yours another "
            "name, which retrains nothing"
        )
    for key in ("scale_target", "inputs"):
        if getattr(entry, key) is not None and not entry.estimator:
            raise InputError(f"`{key}` goes with `estimator`: built-in methods prepare their data")
    keys = {"label", "base", "loss", "network", "estimator", "scale_target", "inputs"}
    given = entry.model_dump(include=keys, exclude_none=True)
    given["blend"] = sorted(entry.blend)
    if not isinstance(entry.baseline, str):
        return MethodSpec(name=name, baseline_at=entry.baseline, **given)
    others = [other for other in config.methods if other != name]
    if entry.baseline not in others:
        advice = "It should be another of the experiment's methods"
        raise unknown("baseline", entry.baseline, others, advice)
    return MethodSpec(name=name, baseline_method=entry.baseline, **given)


def _arms(
    config: Config,
    table: Defaults,
    datasets: dict[str, Dataset],
    methods: dict[str, Method],
    code: UserCode,
    notes: Notes,
) -> list[Arm]:
    def pairings(dataset_names: Iterable[str], method_names: Iterable[str]) -> list[Pairing]:
        pairs = []
        for dataset in (datasets[name] for name in sorted(set(dataset_names))):
            for name in sorted(set(method_names)):
                if dataset.task in methods[name].tasks:
                    pairs.append(Pairing(config, table, dataset, methods[name], code, notes))
                else:
                    notes.add(
                        f"{name} is left out on ", dataset.name, f": it does no {dataset.task}."
                    )
        return pairs

    arms = [pair.headline for pair in pairings(datasets, config.methods.keys() & methods)]
    for name, entry in sorted(config.sweeps.items()):
        with at(f"sweeps.{name}"):
            _refuse_unknown("dataset", entry.datasets or (), datasets)
            pairs = pairings(entry.datasets or datasets, _swept_methods(entry, config, methods))
            study = study_of(entry)
            if study and study.task and any(pair.dataset.task != study.task for pair in pairs):
                raise InputError(
                    f"the analysis {entry.analysis} is for {study.task} datasets alone"
                )
            if not pairs:
                raise InputError("none of its methods suits its datasets' task")
        points = [point for pair in pairs for point in pair.points(name, entry)]
        if study and study.equal_size:
            with at(f"sweeps.{name}"):
                points = of_equal_size(entry, points, arms)
        arms += [point.arm(name, entry) for point in points]
    if idle := sorted(methods.keys() - {arm.method for arm in arms}):
        task = methods[idle[0]].tasks[0]
        raise InputError(f"methods.{idle[0]}: it does {task}, and no dataset needs that")
    if idle := sorted(datasets.keys() - {arm.dataset for arm in arms}):
        raise InputError(f"datasets.{idle[0]}: no method or sweep runs on it")
    return arms


def _swept_methods(entry: SweepEntry, config: Config, methods: dict[str, Method]) -> list[str]:
    """List a sweep's methods: those named, or else those that its grid can apply to."""
    names = entry.methods or [
        name
        for name, method in methods.items()
        if name in config.methods and (method.space.shared or method.space.open & set(entry.grid))
    ]
    settings = {key for name in names for key in methods[name].space.open}
    keys = [*entry.grid, *entry.fixed, *entry.tune]
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(f"{key} should be in only one of grid, fixed and tune")
        if key not in settings and not (key in RESAMPLING_KEYS and key in entry.grid):
            if key in KNOWN_SETTINGS:
                raise InputError(f"{key} applies to none of its methods")
            raise unknown("setting", key, settings)
    return names


def _refuse_unknown(kind: str, names: Iterable[str], valid: Iterable[str]) -> None:
    for name in names:
        if name not in valid:
            raise unknown(kind, name, valid)


def _sweep(name: str, entry: SweepEntry) -> Sweep:
    grid, fixed = dict(sorted(entry.grid.items())), dict(sorted(entry.fixed.items()))
    tuned = tuple(sorted(entry.tune))
    return Sweep(
        name=name,
        grid=grid,
        fixed=fixed,
        tuned=tuned,
        inherits=entry.tuned,
        analysis=entry.analysis,
    )


def _published(name: str | None, folder: Path, datasets: Iterable[str]) -> tuple[Published, ...]:
    """Read published figures from a CSV file, or from a shipped one by its name alone."""
    if name is None:
        return ()
    path = folder / name if Path(name).suffix else SHIPPED / "config" / "published" / f"{name}.csv"
    try:
        reader = csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig")), restkey="extra")
    except (OSError, UnicodeError) as error:
        raise InputError(f"published: cannot read {path}: {error}") from None
    rows = []
    for row in reader:
        cells = {key.strip(): str(value).strip() for key, value in row.items() if value}
        with at(f"published: {path}, line {reader.line_num}"):
            rows += [validated(Published, cells)] if cells else []
    return tuple(row for row in rows if row.dataset in datasets)


def settled_splits(config: Config, entry: DatasetEntry) -> Splits:
    """Merge and check the keys about splits. Given splits override those for random ones."""
    keys, options = merged(config.splits, entry.splits), entry.model_extra or {}
    file = keys.pop("file")
    lists = {
        source.key: options.get(source.key) for source in SOURCES.values() if source.gives_splits
    }
    lists["splits.file"] = file
    ways = lists | {"test_path": options.get("test_path")}
    ways |= {f"splits.{name}": keys[name] for name in ("column", "time")}
    chosen = [name for name, value in ways.items() if value is not None]
    if chosen[1:]:
        raise InputError(f"give {chosen[0]} or {chosen[1]}, not both")
    if chosen and entry.splits.folds:
        raise InputError(f"splits.folds deals rows out at random, so it cannot go with {chosen[0]}")
    if keys["time"] is not None:
        if entry.group_duplicates or "group" in options:
            raise InputError("a split by time cannot keep groups or duplicates together")
        if keys["count"] * keys["test_fraction"] >= 1:
            raise InputError(
                f"{keys['count']} splits by time, each testing on {keys['test_fraction']:g} of the "
                "rows, leave none for the first to train on. Lower splits.count or "
                "splits.test_fraction"
            )
        keys["folds"] = None
    elif chosen:
        for layer in [entry.splits, *([config.splits] if file and not entry.splits.file else [])]:
            if chosen[0] in lists and (layer.folds or "test_fraction" in layer.model_fields_set):
                name = "folds" if layer.folds else "test_fraction"
                raise InputError(f"{chosen[0]} gives the test rows, so leave out splits.{name}")
        kept = ["column", "initialisations", *(["sample", "seed"] if keys["sample"] else [])]
        keys = {name: keys[name] for name in kept}
        keys |= {"given": True, "given_by": file or ""}
    splits = Splits(**keys, group_duplicates=entry.group_duplicates)
    if splits.total > SPLITS_ALLOWED:
        raise InputError(f"splits.count gives more than {SPLITS_ALLOWED:,} splits")
    return splits


def chosen_metric(names: Sequence[str] | None, task: str) -> str:
    """Pick the one of these metrics that is for the task, or "" if there are none."""
    if not names:
        return ""
    able = [metric.name for metric in metrics_of(task) if metric.ranks]
    offer = f"For {task}, use one of {', '.join(able)}"
    for name in names:
        if name not in METRICS:
            raise InputError(f"metric: there is no metric {name!r}. {offer}")
        if not METRICS[name].ranks:
            raise InputError(f"metric: {name} is reported, but is no measure of error. {offer}")
    suited = [name for name in names if name in able]
    if not suited:
        raise InputError(
            f"metric: {' or '.join(names)} does not suit {task}. {offer}. "
            "A list may name one for each task"
        )
    if len(suited) > 1:
        raise InputError(f"metric: {' and '.join(suited)} are both for {task}. Give one")
    return suited[0]
