"""An ensemble of networks as a Method: a built-in recipe, with the user's loss and network."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import tee
from typing import Any

from pipeline.errors import InputError, at, unknown
from pipeline.methods.arguments import Arguments, named_parameters, takes_any_keyword
from pipeline.methods.fits import as_problem, as_trained, train_networks
from pipeline.methods.method import Preview, Sample, Trained
from pipeline.methods.recipe import BOTH_TASKS, PENALTY_SETTINGS, Recipe
from pipeline.methods.spaces import LIMIT, NETWORK_SETTINGS, SearchSpace, Space
from pipeline.models.architectures import Architecture, design
from pipeline.models.engines import choose_engine
from pipeline.models.heads import HEADS
from pipeline.models.settings import (
    COUNTS,
    DEFAULTS,
    MLP_SETTINGS,
    USER_CODE,
    Settings,
    make_settings,
)
from pipeline.models.variance import require_estimable
from pipeline.plugins.loading import Loader, require_file, users_code
from pipeline.record.schema import Dataset, MethodSpec, Params

SMALL_BATCH = 16


class NetworkMethod:
    def __init__(self, recipe: Recipe, spec: MethodSpec, load: Loader, space: Space) -> None:
        if spec.network and recipe.forced.keys() & MLP_SETTINGS:
            raise InputError(
                f"{recipe.name} has a member of its own. Give your method another name or base"
            )
        self.recipe = recipe
        self.tasks, self.load = recipe.tasks, cache(load)
        self._modules: dict[str, Architecture] = {}  # a user's, as previews have tried them
        if (head := HEADS.get(str(space.get("output")))) and head.task in recipe.tasks:
            self.tasks = (head.task,)
        chooses = recipe.fitting.chooses if recipe.fitting else ()
        options = recipe.fitting.options if recipe.fitting else frozenset()
        baseline = "" if spec.loss else recipe.baseline
        if spec.baseline_at:  # Without its penalty, the loss trains as its recipe does with none.
            baseline = recipe.baseline or recipe.name
        self.spec = spec.model_copy(
            update={"base": recipe.name, "baseline": baseline, "chooses": chooses}
        )
        # The settings that the user's code takes the place of.
        self.replaced = {*PENALTY_SETTINGS} if spec.loss else set()
        self.replaced |= {*MLP_SETTINGS} if spec.network else set()
        with at("loss"):
            self.for_loss = self._loss_arguments() if spec.loss else {}
        with at("network"):
            self.for_network = self._network_arguments(space) if spec.network else {}
        with at("baseline"):
            self._check_baseline()
        arguments = self.for_network | self.for_loss
        names = NETWORK_SETTINGS - recipe.closed - set(recipe.forced) - self.replaced
        names |= options | {LIMIT, *arguments}
        counts = {name for name, given in self.for_loss.items() if given.annotation in (int, "int")}
        counts |= {name for name, given in self.for_network.items() if not _is_real(given)}
        unused = {*chooses, *self.replaced, *USER_CODE}
        self.space = SearchSpace(
            open=names,
            shared=names,
            forced={key: value for key, value in recipe.forced.items() if key not in self.replaced},
            defaults={name: value for name, value in DEFAULTS.items() if name not in unused},
            arguments=arguments,
            counts=frozenset({*COUNTS, LIMIT} - set(arguments) | counts),
            baseline_at=spec.baseline_at if spec.loss else recipe.baseline_at,
            preferred=recipe.space,
            first_trial=recipe.first_trial,
            adapt=recipe.adapt_space,
            count_parameters=self._count_parameters,
        )

    def preview(self, params: Params, dataset: Dataset, n_rows: int) -> Preview:
        settings, fitting = self._settings(params), self.recipe.fitting
        engine, head = choose_engine(settings), settings.head(dataset.n_classes)
        with at("network") if settings.network else nullcontext():
            architecture = _largest(settings, dataset, n_rows)
            if settings.network:
                architecture = self._modules.setdefault(repr(architecture), architecture)
            architecture.check(settings)
        if settings.loss or settings.augment:
            from pipeline.models.engines.torch.user_code import try_out

            try_out(settings, architecture, n_inputs=dataset.width, one_hot=bool(dataset.n_classes))
        estimable = partial(require_estimable, settings, architecture, head)
        size = {"n_parameters": _n_parameters(settings, architecture)}
        cost = engine.cost(settings, architecture, n_rows, dataset)
        cost = cost.model_copy(update=size)
        if fitting and dataset.splits.time is not None:
            raise InputError(
                f"{self.recipe.name} judges each training row by all the others, later ones "
                "included, so it cannot follow a split by time"
            )
        if fitting:
            fitting.check(params)
            estimable()
            times = cost.model_dump(include={"seconds", "expected_seconds"})
            cost = cost.model_copy(update={name: times[name] * fitting.n_fits for name in times})
        weighted = (settings.bootstrap or settings.boosting) and not settings.repeats_rows
        return Preview(
            cost,
            has_checkpoints=not (fitting or settings.sequential),
            has_variance=head.variance is not None,
            stops_early=settings.early_stopping,
            require_variance=None if dataset.n_classes else estimable,
            warning="takes its bags as row weights, which lengthen the steps of small batches and "
            "can raise its error. Set `repeat_rows: true`."
            if weighted and (settings.batch_size or SMALL_BATCH) < SMALL_BATCH
            else "",
        )

    def warm_up(self, params: Params, sample: Sample) -> None:
        list(self._blamed(train_networks([(self._settings(params | {"steps": 1}), sample)])))

    def train(
        self, requests: Iterable[tuple[Params, Sample]], *, checkpoints: int = 0, threads: int = 1
    ) -> Iterator[Trained]:
        ahead, behind = tee((params, self._settings(params), rows) for params, rows in requests)
        if fitting := self.recipe.fitting:
            fits: Iterator[Trained] = (
                fitting.fit(as_problem(settings, rows), params, partial(as_trained, rows), threads)
                for params, settings, rows in ahead
            )
        else:
            jobs = (request[1:] for request in ahead)
            fits = train_networks(jobs, checkpoints=checkpoints, threads=threads)
        for fit, (params, settings, _) in zip(self._blamed(fits), behind, strict=True):
            converted = {"lam": settings.lam} if "gamma" in params.keys() - self.for_loss else {}
            used = {
                name: value for name, value in fit.settings.items() if name not in self.replaced
            }
            yield replace(fit, chosen=converted | fit.chosen, settings=used | params)

    def _count_parameters(self, params: Params, dataset: Dataset) -> int:
        settings = self._settings(params)
        return _n_parameters(settings, _largest(settings, dataset, dataset.n_rows))

    def _blamed(self, fits: Iterator[Trained]) -> Iterator[Trained]:
        """Name the user's line in whatever their code raises in training."""
        with users_code("training") if self.spec.files or self.spec.network else nullcontext():
            yield from fits

    def _settings(self, params: Params) -> Settings:
        values = {name: params[name] for name in params.keys() & NETWORK_SETTINGS - self.replaced}
        values |= self.space.forced
        for key, arguments in (("loss", self.for_loss), ("network", self.for_network)):
            if reference := getattr(self.spec, key):
                given = tuple((name, params[name]) for name in arguments if name in params)
                values |= {key: self.load(reference), f"{key}_params": given}
        if values.get("augment") is not None:
            with at("augment"):
                require_file(values["augment"])
                values["augment"] = self.load(values["augment"])
        return make_settings(values | ({"lam": 0.0} if self.spec.loss else {}))

    def _check_baseline(self) -> None:
        for name, value in self.spec.baseline_at.items():
            if not self.spec.loss:
                raise InputError("it goes with `loss`, and says at which values that is plain")
            if name not in self.for_loss:
                raise unknown("parameter of the loss", name, self.for_loss)
            if isinstance(value, list | dict):
                raise InputError(f"{name} should be one value, got {value!r}")

    def _loss_arguments(self) -> Arguments:
        if self.recipe.tasks != BOTH_TASKS:
            raise InputError(f"it cannot start from {self.recipe.name}: use ncl, bagging or single")
        require_file(self.spec.loss)
        arguments = self._arguments(self.spec.loss, "loss(outputs, target)", {"lam", "gamma"})
        return {name: parameter for name, parameter in arguments.items() if name != "hidden"}

    def _network_arguments(self, space: Space) -> Arguments:
        network = self.spec.network
        arguments = self._arguments(network, "Network(n_inputs, n_outputs)", {*MLP_SETTINGS})
        if takes_any_keyword(self.load(network)):
            taken = NETWORK_SETTINGS - {*MLP_SETTINGS} | {
                *arguments,
                *self.for_loss,
                *self.recipe.forced,
                LIMIT,
            }
            keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None)
            arguments |= {name: keyword("extra") for name in sorted(space.keys() - taken)}
        return arguments

    def _arguments(self, reference: str, call: str, free_names: set[str]) -> Arguments:
        """List the parameters after the two that we pass."""
        function = self.load(reference)
        try:
            inspect.signature(function).bind_partial(None, None)
        except TypeError:
            raise InputError(f"it must take two arguments first, as in {call}") from None
        arguments = named_parameters(function, skip=2)
        if clashes := sorted(arguments.keys() & {*NETWORK_SETTINGS, LIMIT} - free_names):
            raise InputError(f"its parameter {clashes[0]!r} has the name of a setting. Rename it")
        return arguments


def _largest(settings: Settings, dataset: Dataset, n_rows: int) -> Architecture:
    """Design the member for every input. A fit has fewer where its rows lack a category."""
    shape = {"n_inputs": dataset.width, "n_classes": dataset.n_classes}
    ramps = [0] * ((dataset.n_features - dataset.n_categories) * settings.bins)
    return design(settings, n_rows=n_rows, **shape, ramps=ramps)


def _n_parameters(settings: Settings, architecture: Architecture) -> int:
    return int(architecture.trained.sum()) * (1 if architecture.shared else settings.n_members)


def _is_real(parameter: Any) -> bool:
    return isinstance(parameter.default, float) or parameter.annotation in (float, "float")
