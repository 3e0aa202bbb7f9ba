"""A method on a dataset as arms: its headline result, and the points of each sweep."""

import math
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING, Any

from pipeline.analysis.metrics import METRICS
from pipeline.errors import InputError, at, unknown
from pipeline.experiment.config import (
    Config,
    MethodEntry,
    ResamplingKeys,
    SweepEntry,
    TuningKeys,
    merged,
)
from pipeline.experiment.costs import row_counts
from pipeline.experiment.deciding import tuning_metric
from pipeline.experiment.keys import with_keys
from pipeline.methods import RECIPES, spaces
from pipeline.methods.capping import LIMIT
from pipeline.methods.defaults import NEWEST, improvements
from pipeline.methods.method import Method, Parsed, Preview, Space
from pipeline.models.settings import DEFAULTS, lam_from_gamma
from pipeline.plugins.loading import CodeFolder
from pipeline.record.schema import (
    Arm,
    Cost,
    Dataset,
    Dimension,
    Params,
    Resampling,
    Tuning,
    grid_size,
)
from pipeline.validation import validated

if TYPE_CHECKING:
    from pipeline.studies import Study

MOST_POINTS = 10_000
LARGEST_LAM = 1 + 1e-9
# Grid keys that belong to the resampling, and not to a method.
RESAMPLING_KEYS = ("scheme", "share")
KNOWN_SETTINGS = spaces.NETWORK_SETTINGS.union(
    [LIMIT], *(recipe.fitting.options for recipe in RECIPES.values() if recipe.fitting)
)

_NO_SWEEP = SweepEntry.model_construct(grid={}, splits="all")


def study_of(entry: SweepEntry) -> "Study | None":
    if entry.analysis is None:
        return None
    from pipeline.studies import STUDIES

    offered = [name for name, study in STUDIES.items() if study.on_request]
    if entry.analysis not in offered:
        raise InputError(f"analysis: should be {', '.join(offered)}, got {entry.analysis!r}")
    return STUDIES[entry.analysis]


@dataclass(frozen=True)
class Pairing:
    """One method and one dataset. What is left out is explained in `notes`."""

    config: Config
    dataset: Dataset
    method: Method
    code: CodeFolder
    notes: set[str]

    @property
    def name(self) -> str:
        return self.method.spec.name

    @property
    def entry(self) -> MethodEntry:
        return self.config.methods.get(self.name, MethodEntry())

    @cached_property
    def headline(self) -> Arm:
        def build(space: Parsed) -> list[Arm]:
            with at(f"methods.{self.name}"):
                self._refuse_unbounded(space)
                return [self._arm(space, "", _NO_SWEEP, {})]

        return self._with_defaults(build, _NO_SWEEP)[0]

    def sweep(self, name: str, entry: SweepEntry) -> list[Arm]:
        if not entry.tuned:
            return self._with_defaults(partial(self._points, name, entry), entry)
        if self.name not in self.config.methods:
            raise InputError(
                f"sweeps.{name}: `tuned` needs the search of {self.name}. List it under `methods`"
            )
        return self._points(name, entry, self.headline.fixed | self.headline.search)

    def _search_name(self) -> str:
        return f"{self.headline.tune_key} {self.headline.n_trials}"

    def _with_defaults(self, build: Callable[[Parsed], list[Arm]], entry: SweepEntry) -> list[Arm]:
        """A later default gives way to what contradicts it, so that every earlier file runs."""
        config, (n_rows, _) = self.config, row_counts(self.dataset)
        offered = improvements(config.defaults or NEWEST, self.dataset, n_rows)
        layers = config.space, config.datasets[self.dataset.name].space, self.entry.space
        if any("batch_size" in layer for layer in (*layers, entry.grid, entry.fixed, entry.tune)):
            # Their number of steps suits their own batch size alone.
            offered = [part for part in offered if "batch_size" not in part]
        with suppress(InputError):
            return build(self._space(offered))
        arms, taken = build(self._space([])), list[Space]()
        for part in offered:
            try:
                arms = build(self._space([*taken, part]))
                taken.append(part)
            except InputError:
                self.notes.add(
                    f"{self.name} does not take the default {' and '.join(part)}, "
                    "which would contradict its other settings."
                )
        return arms

    def _points(self, name: str, entry: SweepEntry, space: Parsed) -> list[Arm]:
        vocabulary = self.method.vocabulary
        grid = {
            key: spaces.distinct(values, typed=key in vocabulary.arguments)
            for key, values in sorted(entry.grid.items())
            if key in vocabulary.open or key in RESAMPLING_KEYS
        }
        with at(f"sweeps.{name}, method {self.name}"):
            if math.prod(map(len, grid.values())) > MOST_POINTS:
                raise InputError(f"its grid has more than {MOST_POINTS:,} points")
            tuned, arms = spaces.parse_space(vocabulary, entry.tune), []
            for values in product(*grid.values()):
                point = dict(zip(grid, values, strict=True))
                given = {k: v for k, v in (entry.fixed | point).items() if k in vocabulary.open}
                whole = spaces.overlay(vocabulary, space, given := given | tuned)
                rest = {key: value for key, value in whole.items() if key not in given}
                at_point = (rest if entry.tuned else spaces.unsearched(vocabulary, rest)) | given
                if entry.tuned and "gamma" in rest:
                    self._refuse_unbounded(at_point)
                if {"lam", "gamma", "lam_start"} & set(tuned):
                    at_point = self._without_unbounded_choices(at_point, name)
                    self._refuse_unbounded(at_point)
                arms.append(self._arm(at_point, name, entry, point, rest))
            return arms

    def _space(self, defaults: list[Space]) -> Parsed:
        """The defaults, then what the experiment and the dataset set, then the method's own."""
        config, vocabulary = self.config, self.method.vocabulary
        with at(f"methods.{self.name}.space"):
            for name in sorted(self.entry.space.keys() - vocabulary.open):
                if name in KNOWN_SETTINGS and vocabulary.shared:
                    raise InputError(f"{name} does not apply to this method")
                raise unknown("setting", name, vocabulary.open)
            given = spaces.parse_space(vocabulary, self.entry.space)
        where = config.model_dump(include={"engine", "device"}, exclude_none=True)
        layers = [where, config.space, config.datasets[self.dataset.name].space]
        return spaces.overlay(vocabulary, self.method.inherited_space(defaults, layers), given)

    def _largest_lams(self, space: Parsed) -> dict[str, float]:
        """The largest λ that each setting allows. What is no number is refused elsewhere."""

        def numbers(name: str) -> list[Any]:
            given = None if name in self.method.vocabulary.arguments else space.get(name)
            return [value for value in spaces.extremes(given) if type(value) in (int, float)]

        largest = {name: max(numbers(name)) for name in ("lam", "lam_start") if numbers(name)}
        if numbers("gamma"):
            members = max([1, *(numbers("n_members") or [DEFAULTS["n_members"]])])
            largest["gamma"] = lam_from_gamma(max(numbers("gamma")), members)
        return largest

    def _refuse_unbounded(self, space: Parsed) -> None:
        for name, largest in self._largest_lams(space).items():
            if largest > LARGEST_LAM:
                raise InputError(
                    f"{name} lets λ reach {largest:g}. Above 1 the objective has no lower bound "
                    "and the members run apart, so only a sweep's grid may go there"
                )

    def _without_unbounded_choices(self, space: Parsed, sweep: str) -> Parsed:
        """One list of γ can serve every M, although its bound depends on M."""
        choices = gamma.choices if isinstance(gamma := space.get("gamma"), Dimension) else ()
        lams = [self._largest_lams(space | {"gamma": choice}).get("gamma", 0) for choice in choices]
        kept = [choice for choice, lam in zip(choices, lams, strict=True) if lam <= LARGEST_LAM]
        if kept and len(kept) < len(choices):
            self.notes.add(f"In the sweep {sweep}, values of gamma that mean λ > 1 are not tried.")
            return space | spaces.parse_space(self.method.vocabulary, {"gamma": kept})
        return space

    def _arm(
        self,
        space: Parsed,
        sweep: str,
        entry: SweepEntry,
        point: Params,
        holds: Container[str] = (),
    ) -> Arm:
        config, dataset, study = self.config, self.dataset, study_of(entry)
        fixed, search = spaces.separate(space | self.method.vocabulary.forced)
        held = {name: search.pop(name) for name in list(search) if name in holds}
        previews, total = self._previews(fixed | search | held, point), dataset.splits.total
        if not (search or held):
            fixed |= self.method.lowered(fixed, dataset, point)
        if entry.splits != "all" and entry.splits > total:
            raise InputError(f"splits is {entry.splits}, and {dataset.name} has only {total}")
        layers = (config, config.datasets[dataset.name], self.entry, entry)
        tuning = self._tuning([layer.tuning for layer in layers])
        if tuning["pruning"] == "folds" and tuning["validation"] != "folds":
            raise InputError("tuning.pruning `folds` needs tuning.validation `folds`")
        if tuning["validation"] == "early_stopping":
            if previews[0].stops_early is None:
                tuning["validation"] = "holdout"
            elif search and not all(preview.stops_early for preview in previews):
                raise InputError("tuning.validation `early_stopping` needs `early_stopping: true`")
        # Without a search a variance costs fits of its own, which a sweep's points are spared.
        asked = dataset.metric and METRICS[dataset.metric].needs_more_than_points
        asked = asked or any(preview.has_variance for preview in previews)
        swept = validated(ResamplingKeys, {k: v for k, v in point.items() if k in RESAMPLING_KEYS})
        resampling = merged(*(layer.resampling for layer in layers), swept)
        resampling["estimate_variance"] |= bool(study and study.estimate_variance)
        arm = Arm(
            dataset=dataset.name,
            method=self.name,
            sweep=sweep,
            point=point,
            fixed=fixed,
            search=search,
            held=tuple(held),
            held_from=self._search_name() if held else "",
            settings=self.method.resolve(fixed, search | held),
            **self._start(search, tuning),
            n_splits=total if entry.splits == "all" else entry.splits,
            n_trials=int(min(tuning["trials"], grid_size(search))) if search else 0,
            tuning=Tuning(**tuning),
            resampling=self._settled(resampling, previews),
            analysis=entry.analysis,
            holds_out=bool(study and study.holds_out),
            refits=study.refits if study else 0,
            calibrates=not dataset.n_classes and bool(search or asked or not sweep),
            cost=self._cost(fixed | search | held, previews),
            tune_key="",
            fit_key="",
        )
        return with_keys(arm, config.seed, dataset, self.method.spec, self.code)

    def _cost(self, space: Parsed, previews: list[Preview]) -> Cost:
        """That of the dearest setting in the space, in each respect."""
        costs, stated = [preview.cost for preview in previews], self.entry.resources
        kinds = {
            name: all(getattr(cost, name) for cost in costs) for name in ("threaded", "batched")
        }
        if not stated.memory_gb:
            costs.append(self.method.measure(space, self.dataset, row_counts(self.dataset)[0]))
        sizes = ("seconds", "working_bytes", "n_members", "gpu")
        dearest = {name: max(getattr(cost, name) for cost in costs) for name in sizes}
        return Cost(**dearest | kinds | dict(stated))

    def _tuning(self, layers: list[TuningKeys]) -> Params:
        """`metric` sets the validation score, unless `class_metric` asks for another."""
        tuning = merged(*layers)
        tuning["search"] = self.config.defaults
        if tuning["search"] > 1:  # At least half of the trials follow the first ones.
            tuning["startup"] = max(1, min(tuning["startup"], tuning["trials"] // 2))
        explicit = any("class_metric" in layer.model_fields_set for layer in layers)
        return tuning | ({} if explicit and self.dataset.n_classes else tuning_metric(self.dataset))

    def _start(self, search: dict[str, Dimension], tuning: Params) -> dict[str, Any]:
        """The arm's `first_trials` and `as_baseline`."""
        if tuning["search"] == 1 or grid_size(search) <= tuning["trials"]:
            return {}
        good = self.method.good_settings(self.dataset.task)
        firsts = spaces.distinct([spaces.nearest(settings, search) for settings in good])
        values = self.method.vocabulary.baseline_at
        searched = spaces.nearest(values, {name: search[name] for name in values if name in search})
        contained = searched.items() <= values.items() and tuning["trials"] > 1
        return {
            "first_trials": firsts[: tuning["startup"]],
            "as_baseline": searched if contained else {},
        }

    def _previews(self, space: Parsed, point: Params) -> list[Preview]:
        """Tries the ends of every range and every choice, so that no job meets a mistake."""
        for name, argument in self.method.vocabulary.arguments.items():
            if argument.default is argument.empty and name not in space:
                raise InputError(f"its parameter {name!r} has no default: give it under `space`")
        n_rows, _ = row_counts(self.dataset)
        previews = []
        for params in spaces.corners(space):
            if lowered := self.method.lowered(params, self.dataset, point):
                self.notes.add(f"{self.name} is made smaller wherever it would exceed {LIMIT}.")
            previews.append(self.method.preview(params | lowered, self.dataset, n_rows))
        return previews

    def _settled(self, keys: dict[str, Any], previews: list[Preview]) -> Resampling:
        """With a definite scheme, and without what this method or task cannot give."""
        dataset, place = self.dataset, f"{self.name} on {self.dataset.name}"
        if keys["scheme"] == "fresh" and not dataset.generated:
            raise InputError(f"the scheme `fresh` needs synthetic data, and {dataset.name} is real")
        if keys["scheme"] == "auto":
            keys["scheme"] = "fresh" if dataset.generated else "bootstrap"
        for preview in previews:
            if preview.warning:
                self.notes.add(f"{place} {preview.warning}")
            if keys["checkpoints"] and not preview.has_checkpoints:
                self.notes.add(f"{self.name} has no checkpoints: it is not trained in one pass.")
                keys["checkpoints"] = 0
            if keys["estimate_variance"] and preview.require_variance:
                preview.require_variance()
            elif keys["estimate_variance"]:
                self.notes.add(f"{place} has no one-fit estimate of variance.")
                keys["estimate_variance"] = False
        return Resampling(**keys)
