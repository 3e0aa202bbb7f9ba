"""Turn a method on a dataset into arms: its headline result, and the points of each sweep."""

import math
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.analysis.metrics import METRICS
from pipeline.errors import InputError, at
from pipeline.experiment.code import UserCode
from pipeline.experiment.costs import mean_rows, row_counts
from pipeline.experiment.file import (
    Config,
    MethodEntry,
    ResamplingKeys,
    SweepEntry,
    TuningKeys,
    merged,
)
from pipeline.experiment.keys import search_name, with_keys
from pipeline.experiment.notes import Notes
from pipeline.experiment.search import at_share, hypercube_share
from pipeline.experiment.space import bounded_gammas, refuse_unbounded, resolve_space
from pipeline.methods import spaces
from pipeline.methods.defaults import Defaults
from pipeline.methods.method import Method, Preview
from pipeline.methods.spaces import LIMIT, Parsed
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
LIKELY_SETTINGS = 24  # of a search, at most, over which its expected time is averaged
# Grid keys that belong to the resampling, and not to a method.
RESAMPLING_KEYS = ("scheme", "share")

_NO_SWEEP = SweepEntry.model_construct(grid={}, splits="all")
_share = cache(hypercube_share)  # Every arm asks for the same few.


def study_of(entry: SweepEntry) -> "Study | None":
    if entry.analysis is None:
        return None
    from pipeline.studies import STUDIES

    offered = [name for name, study in STUDIES.items() if study.on_request]
    if entry.analysis not in offered:
        raise InputError(f"analysis: should be {', '.join(offered)}, got {entry.analysis!r}")
    return STUDIES[entry.analysis]


def with_scheme(keys: Params, dataset: Dataset) -> Params:
    """Give the keys of `resampling` a definite scheme that suits the dataset."""
    if keys["scheme"] == "fresh" and not dataset.generated:
        raise InputError(f"the scheme `fresh` needs synthetic data, and {dataset.name} is real")
    usual = "fresh" if dataset.generated else "bootstrap"
    return keys | {"scheme": usual} if keys["scheme"] == "auto" else keys


class Point(NamedTuple):
    """One method on one dataset at one point of a sweep, before it becomes an arm."""

    pair: "Pairing"
    values: Params  # the grid's
    space: Parsed
    inherits: Container[str]

    def arm(self, sweep: str, entry: SweepEntry) -> Arm:
        with at(f"sweeps.{sweep}, method {self.pair.name}"):
            return self.pair._arm(self.space, sweep, entry, self.values, self.inherits)


@dataclass(frozen=True)
class Pairing:
    """One method and one dataset. What is left out is explained in `notes`."""

    config: Config
    table: Defaults
    dataset: Dataset
    method: Method
    code: UserCode
    notes: Notes

    @property
    def name(self) -> str:
        return self.method.spec.name

    def _note(self, text: str, sweep: str | None = None) -> None:
        start = f"In the sweep {sweep}, " if sweep else ""
        self.notes.add(f"{start}{self.name} on ", self.dataset.name, f" {text}")

    @property
    def entry(self) -> MethodEntry:
        return self.config.methods.get(self.name, MethodEntry())

    @cached_property
    def headline(self) -> Arm:
        space = self._space(None)
        with at(f"methods.{self.name}"):
            refuse_unbounded(self.method.space, space)
            return self._arm(space, "", _NO_SWEEP, {})

    def points(self, name: str, entry: SweepEntry) -> list[Point]:
        if entry.tuned and self.name not in self.config.methods:
            raise InputError(
                f"sweeps.{name}: `tuned` needs the search of {self.name}. List it under `methods`"
            )
        base = self.headline.fixed | self.headline.search if entry.tuned else self._space(name)
        space = self.method.space
        grid = {
            key: spaces.distinct(values, typed=key in space.arguments)
            for key, values in sorted(entry.grid.items())
            if key in space.open or key in RESAMPLING_KEYS
        }
        with at(f"sweeps.{name}, method {self.name}"):
            if math.prod(map(len, grid.values())) > MOST_POINTS:
                raise InputError(f"its grid has more than {MOST_POINTS:,} points")
            points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
            return [self._at_point(name, entry, base, point) for point in points]

    def _at_point(self, sweep: str, entry: SweepEntry, base: Parsed, point: Params) -> Point:
        space = self.method.space
        tuned = space.parse(entry.tune)
        given = {key: value for key, value in (entry.fixed | point).items() if key in space.open}
        given |= tuned
        rest = {key: value for key, value in space.overlay(base, given).items() if key not in given}
        whole = (rest if entry.tuned else space.unsearched(rest)) | given
        if entry.tuned and "gamma" in rest:
            refuse_unbounded(space, whole)
        if {"lam", "gamma", "lam_start"} & set(tuned):
            if (bounded := bounded_gammas(space, whole)) != whole:
                self.notes.add(
                    f"In the sweep {sweep}, values of gamma that mean λ > 1 are not tried."
                )
            refuse_unbounded(space, whole := bounded)
        return Point(self, point, whole, rest)

    def _space(self, sweep: str | None) -> Parsed:
        entry = self.config.sweeps[sweep] if sweep else None
        space, notes = resolve_space(self.config, self.table, self.dataset, self.method, entry)
        for note in notes:
            self._note(note, sweep)
        return space

    def _arm(
        self,
        space: Parsed,
        sweep: str,
        entry: SweepEntry,
        point: Params,
        inherits: Container[str] = (),
    ) -> Arm:
        config, dataset, study = self.config, self.dataset, study_of(entry)
        fixed, search = spaces.separate(space | self.method.space.forced)
        inherited = {name: search.pop(name) for name in list(search) if name in inherits}
        layers = (config, config.datasets[dataset.name], self.entry, entry)
        swept = validated(ResamplingKeys, {k: v for k, v in point.items() if k in RESAMPLING_KEYS})
        resampling = merged(*(layer.resampling for layer in layers), swept)
        resampling["estimate_variance"] |= bool(study and study.estimate_variance)
        previews = self._previews(fixed, search | inherited, point, resampling["estimate_variance"])
        if not (search or inherited):
            fixed |= self.method.space.lowered(fixed, dataset, point)
        total = dataset.splits.total
        if entry.splits != "all" and entry.splits > total:
            raise InputError(f"splits is {entry.splits}, and {dataset.name} has only {total}")
        tuning = self._tuning([layer.tuning for layer in layers])
        if tuning["validation"] == "early_stopping":
            if previews[0].stops_early is None:
                tuning["validation"] = "holdout"
            elif search and not all(preview.stops_early for preview in previews):
                raise InputError("tuning.validation `early_stopping` needs `early_stopping: true`")
        # Without a search a variance costs fits of its own, which a sweep's points are spared.
        asked = dataset.metric and METRICS[dataset.metric].needs_more_than_points
        asked = asked or any(preview.has_variance for preview in previews)
        arm = Arm(
            dataset=dataset.name,
            method=self.name,
            sweep=sweep,
            point=point,
            fixed=fixed,
            search=search,
            inherited=tuple(inherited),
            inherited_from=search_name(self.headline) if inherited else "",
            settings=self.method.space.resolve(fixed, search | inherited),
            **self._start(search, tuning),
            n_splits=total if entry.splits == "all" else entry.splits,
            n_trials=int(min(tuning["trials"], grid_size(search))) if search else 0,
            tuning=Tuning(**tuning),
            resampling=self._settled(resampling, previews),
            analysis=entry.analysis,
            holds_out=bool(study and study.holds_out),
            refits=study.refits if study else 0,
            calibrates=not dataset.n_classes and bool(search or asked or not sweep),
            cost=self._cost([preview.cost for preview in previews]),
            tune_key="",
            fit_key="",
        )
        spec = self.method.spec
        reachable = arm.model_copy(update={"search": search | inherited})
        code, cost = self.code.digest(spec, reachable, self.entry.files), arm.cost
        if times := self._likely_seconds(reachable):
            cost = cost.model_copy(update={"expected_seconds": fmean(times)})
        arm = arm.model_copy(update={"code": code, "cost": cost})
        return with_keys(arm, config.seed, dataset, spec)

    def _likely_seconds(self, arm: Arm) -> list[float]:
        """Estimate a fit's time at a search's first trials, and at settings across its space."""
        if not arm.search:
            return []
        count, times = min(arm.n_trials or LIKELY_SETTINGS, LIKELY_SETTINGS), []
        n_rows, firsts = mean_rows(self.dataset, arm), arm.first_trials
        for number in range(count):
            params = arm.fixed | {
                name: at_share(dimension, _share(name, number, count, seed=0))
                for name, dimension in arm.search.items()
            }
            params |= firsts[number] if number < len(firsts) else {}
            with suppress(InputError):  # Inside the ranges, that is only a trial that fails.
                params |= self.method.space.lowered(params, self.dataset, arm.point)
                cost = self.method.preview(params, self.dataset, n_rows).cost
                times.append(cost.expected_seconds)
        return times

    def _cost(self, costs: list[Cost]) -> Cost:
        """Return the cost of the dearest setting in each respect, and what the method states."""
        flags = ("threaded", "on_kernel", "batched")
        kinds = {name: all(getattr(cost, name) for cost in costs) for name in flags}
        sizes = ("seconds", "expected_seconds", "working_bytes", "n_members", "n_parameters")
        dearest = {
            name: max(getattr(cost, name) for cost in costs) for name in (*sizes, "gpu", "dense")
        }
        stated = self.entry.resources.model_dump(exclude_defaults=True)
        return Cost(**dearest | kinds | stated)

    def _tuning(self, layers: list[TuningKeys]) -> Params:
        """Merge the keys. The file's `metric` is the validation score, unless `class_metric` is."""
        tuning, dataset = merged(*layers) | {"search": self.table.search}, self.dataset
        if tuning["pruning"] == "folds" and tuning["validation"] != "folds":
            raise InputError("tuning.pruning `folds` needs tuning.validation `folds`")
        if not any("startup" in layer.model_fields_set for layer in layers):
            tuning["startup"] = self.table.startup
        most = self.table.startup_share * tuning["trials"]
        tuning["startup"] = max(1, int(min(tuning["startup"], most)))
        # The MSE, which is the default, stands for the RMSE. A suite's metric only judges.
        named = self.config.datasets[dataset.name].metric or self.config.metric or ()
        if dataset.metric == "rmse" or dataset.metric not in named:
            return tuning
        if not dataset.n_classes:
            return tuning | {"regression_metric": dataset.metric}
        explicit = any("class_metric" in layer.model_fields_set for layer in layers)
        return tuning if explicit else tuning | {"class_metric": dataset.metric}

    def _start(self, search: dict[str, Dimension], tuning: Params) -> dict[str, Any]:
        """Choose the search's first trials, and the values at which it runs its baseline's."""
        good = self.table.first_trials_for(self.dataset.task, row_counts(self.dataset)[0])
        if not good or grid_size(search) <= tuning["trials"]:
            return {}
        values = self.method.space.baseline_at
        searched = spaces.nearest(values, {name: search[name] for name in values if name in search})
        contained = searched.items() <= values.items() and tuning["trials"] > 1
        return {
            "first_trials": self.method.space.first_trials(good, search)[: tuning["startup"]],
            "as_baseline": searched if contained else {},
        }

    def _previews(
        self, fixed: Params, search: Parsed, point: Params, estimates_variance: bool
    ) -> list[Preview]:
        """Check the ends of every range and every choice, so that no job meets a mistake."""
        space, (n_rows, _) = self.method.space, row_counts(self.dataset)
        for name, argument in space.arguments.items():
            if argument.default is argument.empty and name not in fixed | search:
                raise InputError(f"its parameter {name!r} has no default: give it under `space`")
        previews: list[Preview] = []
        passed: list[Params] = []
        for params in spaces.corners(fixed | search):
            try:
                if lowered := space.lowered(params, self.dataset, point):
                    self.notes.add(f"{self.name} is made smaller wherever it would exceed {LIMIT}.")
                previews.append(self.method.preview(params | lowered, self.dataset, n_rows))
                if estimates_variance and (require := previews[-1].require_variance):
                    with at("resampling.estimate_variance"):
                        require()
            except InputError as error:
                if not passed:
                    raise
                unlike = [name for name in search if params[name] != passed[0][name]]
                where = ", ".join(f"{name} = {params[name]}" for name in unlike)
                raise InputError(
                    f"{str(error).rstrip('.')}. Its search reaches this at {where}. To narrow a "
                    "default range for all methods alike, use the experiment's `space`"
                ) from None
            passed.append(params)
        return previews

    def _settled(self, keys: dict[str, Any], previews: list[Preview]) -> Resampling:
        """Choose a definite scheme, and leave out what this method or task cannot give."""
        keys = with_scheme(keys, self.dataset)
        for preview in previews:
            if preview.warning:
                self._note(preview.warning)
            if keys["checkpoints"] and not preview.has_checkpoints:
                self.notes.add(f"{self.name} has no checkpoints: it is not trained in one pass.")
                keys["checkpoints"] = 0
            if keys["estimate_variance"] and not preview.require_variance:
                self._note("has no one-fit estimate of variance.")
                keys["estimate_variance"] = False
        return Resampling(**keys)
