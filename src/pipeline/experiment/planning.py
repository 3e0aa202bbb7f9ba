"""An experiment file, checked and resolved into a plan. Nothing is trained or written here."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.experiment import plugins
from pipeline.experiment.checks import check_rows
from pipeline.experiment.config import Config, MethodEntry, SweepEntry, at, unknown, validated
from pipeline.experiment.costs import refuse_excess
from pipeline.experiment.datasets import resolve_dataset
from pipeline.experiment.methods import BUILT_IN, NETWORK, TARGETS, Recipe, make_recipe
from pipeline.experiment.spaces import extremes
from pipeline.experiment.units import RESAMPLING_KEYS, Pairing
from pipeline.experiment.yaml_file import read_yaml
from pipeline.record.schema import Dataset, Method, Plan, Published, Sweep, Unit
from pipeline.shipped import SHIPPED

MOST_SPLITS = 10_000


@dataclass(frozen=True)
class Experiment:
    plan: Plan
    tables: dict[str, Table]  # the user's own files, by dataset


def find_experiment(name: str) -> Path:
    """A file, or else the shipped experiment of this name."""
    path, shipped = Path(name).expanduser(), sorted((SHIPPED / "config").glob("*.yaml"))
    if path.is_file():
        return path
    for each in shipped:
        if each.stem == name:
            return each
    names = ", ".join(each.stem for each in shipped)
    raise InputError(f"{name} is neither a file nor a shipped experiment ({names})")


def load_experiment(path: Path) -> Experiment:
    with at(path):
        config, folder = validated(Config, read_yaml(path)), path.absolute().parent
        datasets, tables = _datasets(config, folder)
        recipes = _recipes(config, folder)
        notes: set[str] = set()
        units = _units(config, datasets, recipes, folder, notes)
        plan = Plan(
            name=config.name or path.stem,
            description=config.description.strip(),
            seed=config.seed,
            datasets=datasets,
            methods={
                name: _with_code(each.method, units, folder) for name, each in recipes.items()
            },
            sweeps={name: _sweep(name, each) for name, each in sorted(config.sweeps.items())},
            units=tuple(units),
            published=_published(config.published, folder, datasets),
            tracking=config.tracking,
            jobs=config.jobs,
            notes=tuple(sorted(notes)),
        )
        refuse_excess(plan)
        layouts = {
            (each.dataset, each.tuning, each.analysis, not each.search): each for each in units
        }
        for unit in layouts.values():
            if datasets[unit.dataset].kind != "catalogue":
                with at(f"datasets.{unit.dataset}"):
                    check_rows(unit, datasets[unit.dataset], tables.get(unit.dataset))
        # As jobs will read it, so that a tuple and a list compare equal.
        return Experiment(Plan(**plan.model_dump(mode="json")), tables)


def _datasets(config: Config, folder: Path) -> tuple[dict[str, Dataset], dict[str, Table]]:
    datasets, tables = {}, {}
    for name, entry in sorted(config.datasets.items()):
        with at(f"datasets.{name}"):
            datasets[name], table = resolve_dataset(name, entry, config.splits, folder)
            if datasets[name].splits.total > MOST_SPLITS:
                raise InputError(f"splits.count gives more than {MOST_SPLITS:,} splits")
        if table is not None:
            tables[name] = table
    return datasets, tables


def _recipes(config: Config, folder: Path) -> dict[str, Recipe]:
    """A sweep may also name a built-in method that has no headline result."""
    entries = dict(config.methods)
    for name, sweep in config.sweeps.items():
        for method in sweep.methods or ():
            if method not in config.methods and method not in BUILT_IN:
                raise InputError(
                    f"sweeps.{name}: {unknown('method', method, [*entries, *BUILT_IN])}"
                )
            entries.setdefault(method, MethodEntry())
    if not entries:
        raise InputError("methods: there is none")
    recipes = {}
    for name, entry in sorted(entries.items()):
        with at(f"methods.{name}"):
            recipes[name] = make_recipe(name, entry, folder)
    own = {key for each in recipes.values() if each.method.loss for key in each.own}
    spaces = {f"datasets.{name}.space": entry.space for name, entry in config.datasets.items()}
    for place, space in ({"space": config.space} | spaces).items():
        with at(place):
            _refuse_unknown("setting", space, NETWORK | TARGETS | own)
    return recipes


def _units(
    config: Config,
    datasets: dict[str, Dataset],
    recipes: dict[str, Recipe],
    folder: Path,
    notes: set[str],
) -> list[Unit]:
    def pairings(data: Iterable[str], methods: Iterable[str]) -> list[Pairing]:
        pairs = []
        for dataset in (datasets[name] for name in sorted(set(data))):
            for name in sorted(set(methods)):
                if dataset.task in recipes[name].tasks:
                    pairs.append(Pairing(config, dataset, recipes[name], folder, notes))
                else:
                    notes.add(f"{name} is left out on {dataset.name}: it does no {dataset.task}.")
        return pairs

    units = [each.headline() for each in pairings(datasets, config.methods)]
    for name, entry in sorted(config.sweeps.items()):
        with at(f"sweeps.{name}"):
            _refuse_unknown("dataset", entry.datasets or (), datasets)
            methods = _swept_methods(entry, config, recipes)
            pairs = pairings(entry.datasets or datasets, methods)
            tasks = {pair.dataset.task for pair in pairs}
            needed = "classification" if entry.analysis == "measures" else "regression"
            if entry.analysis and tasks - {needed}:
                raise InputError(f"the analysis {entry.analysis} is for {needed} datasets alone")
            if not pairs:
                raise InputError("none of its methods suits its datasets' task")
        units += [unit for each in pairs for unit in each.sweep(name, entry)]
    for name, recipe in recipes.items():
        if not any(unit.method == name for unit in units):
            raise InputError(
                f"methods.{name}: it does {recipe.tasks[0]}, and no dataset needs that"
            )
    for name in datasets:
        if not any(unit.dataset == name for unit in units):
            raise InputError(f"datasets.{name}: no method or sweep runs on it")
    return units


def _swept_methods(entry: SweepEntry, config: Config, recipes: dict[str, Recipe]) -> list[str]:
    """Those named, or else the networks and any estimator that has one of the grid's settings."""
    methods = entry.methods or [
        name
        for name in config.methods
        if recipes[name].method.kind != "estimator" or recipes[name].open & set(entry.grid)
    ]
    settings = {key for name in methods for key in recipes[name].open}
    keys = [*entry.grid, *entry.fixed, *entry.tune]
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(f"{key} should be in only one of grid, fixed and tune")
        if key not in settings and not (key in RESAMPLING_KEYS and key in entry.grid):
            if key in NETWORK | TARGETS:
                raise InputError(f"{key} applies to none of its methods")
            raise unknown("setting", key, settings)
    return methods


def _refuse_unknown(kind: str, names: Iterable[str], valid: Iterable[str]) -> None:
    for name in names:
        if name not in valid:
            raise unknown(kind, name, valid)


def _with_code(method: Method, units: list[Unit], folder: Path) -> Method:
    """With the files of every augmentation that it may use."""
    spaces = (unit.fixed | unit.search for unit in units if unit.method == method.name)
    code = dict(method.code)
    for reference in {each for space in spaces for each in extremes(space.get("augment"))} - {None}:
        code |= plugins.collect(reference, folder)
    return method.model_copy(update={"code": dict(sorted(code.items()))})


def _sweep(name: str, entry: SweepEntry) -> Sweep:
    grid, fixed = dict(sorted(entry.grid.items())), dict(sorted(entry.fixed.items()))
    tuned = tuple(sorted(entry.tune))
    return Sweep(name=name, grid=grid, fixed=fixed, tuned=tuned, analysis=entry.analysis)


def _published(name: str | None, folder: Path, datasets: Iterable[str]) -> tuple[Published, ...]:
    """From a CSV file beside the experiment file, or a shipped one by its name alone."""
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
