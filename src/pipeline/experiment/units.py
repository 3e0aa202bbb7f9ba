"""A method on a dataset as units of work: its headline result, and the points of each sweep."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.experiment import plugins
from pipeline.experiment.checks import check_space, lam_of
from pipeline.experiment.config import Config, SweepEntry, at, validated
from pipeline.experiment.identity import training_digest
from pipeline.experiment.methods import Recipe
from pipeline.experiment.spaces import (
    Parsed,
    extremes,
    grid_size,
    method_space,
    overlay,
    parse_space,
    separate,
    unsearched,
)
from pipeline.record.files import digest
from pipeline.record.schema import Dataset, Dimension, Resampling, Unit

MOST_POINTS = 10_000
SMALL_BATCH = 16
# Grid keys that belong to the resampling, and not to a method.
RESAMPLING_KEYS = ("scheme", "share")

_NO_SWEEP = SweepEntry.model_construct(grid={}, splits="all")


@dataclass(frozen=True)
class Pairing:
    """One method and one dataset. What is left out is explained in `notes`."""

    config: Config
    dataset: Dataset
    recipe: Recipe
    folder: Path
    notes: set[str]

    def headline(self) -> Unit:
        space = self._space()
        with at(f"methods.{self.recipe.method.name}"):
            self._refuse_unbounded(space)
            return self._unit(space, "", _NO_SWEEP, {})

    def sweep(self, name: str, entry: SweepEntry) -> list[Unit]:
        recipe, space = self.recipe, self._space()
        grid = {
            key: [each for index, each in enumerate(values) if each not in values[:index]]
            for key, values in sorted(entry.grid.items())
            if key in recipe.open or key in RESAMPLING_KEYS
        }
        with at(f"sweeps.{name}, method {recipe.method.name}"):
            if math.prod(map(len, grid.values())) > MOST_POINTS:
                raise InputError(f"its grid has more than {MOST_POINTS:,} points")
            fixed = {key: value for key, value in entry.fixed.items() if key in recipe.open}
            tuned = parse_space(recipe, entry.tune)
            units = []
            for values in product(*grid.values()):
                point = dict(zip(grid, values, strict=True))
                own = fixed | {key: point[key] for key in point if key in recipe.open} | tuned
                rest = {
                    key: each for key, each in overlay(recipe, space, own).items() if key not in own
                }
                at_point = unsearched(recipe, rest) | own
                if {"lam", "gamma", "lam_start"} & set(tuned):
                    at_point = self._without_unbounded_choices(at_point, name)
                    self._refuse_unbounded(at_point)
                units.append(self._unit(at_point, name, entry, point))
            return units

    def _space(self) -> Parsed:
        config = self.config
        where = {key: getattr(config, key) for key in ("engine", "device") if getattr(config, key)}
        inherited = [where, config.space, config.datasets[self.dataset.name].space]
        return method_space(self.recipe, inherited)

    def _refuse_unbounded(self, space: Parsed) -> None:
        if self.recipe.own or self.recipe.method.kind == "estimator":
            return
        name, largest = max(lam_of(space).items(), key=lambda each: each[1], default=("", 0))
        if largest > 1 + 1e-9:
            raise InputError(
                f"{name} lets λ reach {largest:g}. Above 1 the objective has no lower bound and "
                "the members run apart, so only a sweep's grid may go there"
            )

    def _without_unbounded_choices(self, space: Parsed, sweep: str) -> Parsed:
        """One list of γ can serve every M, although its bound depends on M."""
        gamma = space.get("gamma")
        if self.recipe.own or not isinstance(gamma, Dimension) or not gamma.choices:
            return space
        kept = [
            each
            for each in gamma.choices
            if lam_of(space | {"gamma": each}).get("gamma", 0) <= 1 + 1e-9
        ]
        if kept and len(kept) < len(gamma.choices):
            self.notes.add(f"In the sweep {sweep}, values of gamma that mean λ > 1 are not tried.")
            return space | parse_space(self.recipe, {"gamma": kept})
        return space

    def _unit(self, space: Parsed, sweep: str, entry: SweepEntry, point: dict[str, Any]) -> Unit:
        config, dataset, recipe = self.config, self.dataset, self.recipe
        layers = (config.datasets[dataset.name], recipe.entry, entry)
        tuning = config.tuning.overridden(*(each.tuning for each in layers))
        if tuning.validation == "early_stopping" and recipe.method.kind == "estimator":
            tuning = tuning.model_copy(update={"validation": "holdout"})
        swept = validated(Resampling, {key: point[key] for key in RESAMPLING_KEYS if key in point})
        resampling = config.resampling.overridden(*(each.resampling for each in layers), swept)
        resampling = self._settled(resampling, entry, space | recipe.forced)
        fixed, search = separate(space | recipe.forced)
        total = dataset.splits.total
        if entry.splits != "all" and entry.splits > total:
            raise InputError(f"splits is {entry.splits}, and {dataset.name} has only {total}")

        code = dict(recipe.method.code)
        for reference in extremes(space.get("augment")):
            with at("augment"):
                code |= {} if reference is None else plugins.collect(reference, self.folder)
        method = recipe.method.model_dump(exclude={"name", "base", "code"})
        enumerated = grid_size(search) <= tuning.trials
        n_trials = int(min(tuning.trials, grid_size(search))) if search else 0
        tune_key = digest(
            [
                [config.seed, dataset.name, dataset.key, training_digest(recipe.method.kind)],
                dataset.splits.model_dump(exclude={"count", "initialisations"}),
                [method, code, fixed, {key: each.model_dump() for key, each in search.items()}],
                [tuning.model_dump(exclude={"trials"}), enumerated] if search else None,
                tuning.holdout_fraction if entry.analysis == "measures" else None,
            ]
        )[:16]
        extras = [dataset.splits.initialisations, entry.analysis == "variance"]
        unit = Unit(
            dataset=dataset.name,
            method=recipe.method.name,
            sweep=sweep,
            point=point,
            fixed=fixed,
            search=search,
            n_splits=total if entry.splits == "all" else entry.splits,
            n_trials=n_trials,
            tuning=tuning,
            resampling=resampling,
            analysis=entry.analysis,
            tune_key=tune_key,
            fit_key=digest([tune_key, n_trials, resampling.model_dump(), extras])[:16],
        )
        load = partial(plugins.load, folder=self.folder, stored=False)
        check_space(unit, dataset, recipe, load)
        return unit

    def _settled(self, resampling: Resampling, entry: SweepEntry, space: Parsed) -> Resampling:
        """With a definite scheme, and without what this method or task cannot give."""
        dataset, method = self.dataset, self.recipe.method
        synthetic = dataset.kind == "synthetic"
        if resampling.scheme == "fresh" and not synthetic:
            raise InputError(f"the scheme `fresh` needs synthetic data, and {dataset.name} is real")
        changes: dict[str, Any] = {}
        if resampling.scheme == "auto":
            changes["scheme"] = "fresh" if synthetic else "bootstrap"
        bagged = space.get("boosting") or any(extremes(space.get("bootstrap")))
        repeated = bagged and any(extremes(space.get("repeat_rows")))
        small = any(type(b) is int and b < SMALL_BATCH for b in extremes(space.get("batch_size")))
        if bagged and small and not repeated and method.kind == "network":
            self.notes.add(
                f"{method.name} on {dataset.name} takes its bags as row weights, which lengthen "
                "the steps of small batches and can raise its error. Set `repeat_rows: true`."
            )
        in_turn = repeated or space.get("boosting") or "rosen" in extremes(space.get("penalty"))
        if resampling.checkpoints and (method.kind != "network" or in_turn):
            self.notes.add(f"{method.name} has no checkpoints: it is not trained in one pass.")
            changes["checkpoints"] = 0
        wanted = resampling.estimate_variance or entry.analysis == "variance"
        suits = dataset.task == "regression" and method.kind != "estimator"
        if wanted and not suits:
            self.notes.add(f"{method.name} on {dataset.name} has no one-fit estimate of variance.")
        return resampling.model_copy(update=changes | {"estimate_variance": wanted and suits})
