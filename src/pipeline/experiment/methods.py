"""A method is data: the settings that it forces, and those that it leaves open."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.experiment import plugins
from pipeline.experiment.config import MethodEntry, Space, at, unknown
from pipeline.models.settings import Settings
from pipeline.record.schema import Method

STRENGTH = frozenset({"lam", "gamma", "lam_start", "penalty"})
TARGETS = frozenset({"variance_target", "covariance_target"})
NETWORK = (frozenset(Settings.model_fields) | {"gamma"}) - {"loss", "loss_params", "boosting"}

DEFAULT_SPACE: Space = {
    "lam": {"low": 0.0, "high": 1.0},
    "n_members": {"low": 2, "high": 16},
    "n_hidden": {"low": 2, "high": 16},
    "learning_rate": {"low": 3e-3, "high": 0.1, "log": True},
    "weight_decay": {"low": 1e-6, "high": 0.1, "log": True},
    "epochs": 1000,
}


@dataclass(frozen=True)
class BuiltIn:
    forced: dict[str, Any]
    closed: frozenset[str] = frozenset()  # beside the forced ones
    regression_only: bool = False


BUILT_IN = {
    "ncl": BuiltIn({}),
    "independent": BuiltIn({"lam": 0.0}, STRENGTH | {"bootstrap"}),
    "bagging": BuiltIn({"lam": 0.0, "bootstrap": True}, STRENGTH),
    "single": BuiltIn({"lam": 0.0, "n_members": 1}, STRENGTH | {"bootstrap"}),
    "pairwise": BuiltIn({"penalty": "pairwise"}, regression_only=True),
    "rosen": BuiltIn({"penalty": "rosen"}, frozenset({"lam_start"}), regression_only=True),
    "adaboost": BuiltIn(
        {"lam": 0.0, "boosting": True}, STRENGTH | {"bootstrap"}, regression_only=True
    ),
    "ncl-auto": BuiltIn({}, STRENGTH | {"weight_decay", "bootstrap"}, regression_only=True),
}


@dataclass(frozen=True)
class Recipe:
    """A method as the planner sees it."""

    method: Method
    entry: MethodEntry
    open: frozenset[str]  # the settings that a space may give
    tasks: tuple[str, ...]
    forced: dict[str, Any] = field(default_factory=dict)
    own: dict[str, inspect.Parameter] = field(default_factory=dict)  # a loss's or an estimator's
    plugin: Any = None  # the loss, or the estimator's class

    def is_integer(self, name: str, low: float, high: float) -> bool:
        """Whether a range between these bounds means whole numbers."""
        if name not in self.own:
            return name in _COUNTS
        parameter, whole = self.own[name], isinstance(low, int) and isinstance(high, int)
        if self.method.kind == "estimator":
            return whole and not isinstance(parameter.default, float)
        return whole and parameter.annotation in (int, "int")


_COUNTS = {"n_members", "n_hidden", "n_layers", "n_starts", "batch_size", "epochs", "steps"} | {
    "patience",
    "check_every",
}


def make_recipe(name: str, entry: MethodEntry, folder: Path) -> Recipe:
    if entry.estimator:
        if entry.loss or entry.base:
            raise InputError("`estimator` goes with neither `loss` nor `base`")
        with at("estimator"):
            return _estimator(name, entry, entry.estimator, folder)
    base = entry.base or ("ncl" if entry.loss and name not in BUILT_IN else name)
    if base not in BUILT_IN:
        hint = "" if entry.base else " A method of your own needs `base`, `loss` or `estimator`"
        raise InputError(f"{unknown('method', base, BUILT_IN)}{hint}")
    built_in, steered = BUILT_IN[base], base == "ncl-auto"
    settings = NETWORK - built_in.closed - set(built_in.forced)
    tasks = ("regression",) if built_in.regression_only else ("regression", "classification")
    method = Method(name=name, kind="steered" if steered else "network", base=base)
    if not entry.loss:
        return Recipe(
            method, entry, settings | (TARGETS if steered else set()), tasks, built_in.forced
        )
    if built_in.regression_only:
        raise InputError(f"a `loss` cannot start from {base}: use ncl, bagging or single")
    with at("loss"):
        code = plugins.collect(entry.loss, folder)
        loss = plugins.load(entry.loss, folder, stored=False)
        own = loss_parameters(loss)
    method = method.model_copy(update={"loss": entry.loss, "code": code})
    forced = {key: value for key, value in built_in.forced.items() if key != "lam"}
    return Recipe(method, entry, settings - STRENGTH | set(own), tasks, forced, own, loss)


def loss_parameters(loss: Any) -> dict[str, inspect.Parameter]:
    """Those after the outputs and the target, less `hidden`."""
    parameters = list(inspect.signature(loss).parameters.values())
    if len(parameters) < 2 or parameters[1].kind is inspect.Parameter.KEYWORD_ONLY:
        raise InputError("a loss takes the outputs and the target first: loss(outputs, target)")
    own = {each.name: each for each in _named(parameters[2:]) if each.name != "hidden"}
    if clashes := sorted(set(own) & NETWORK - {"lam", "gamma"}):
        raise InputError(f"its parameter {clashes[0]!r} has the name of a setting. Rename it")
    return own


def _estimator(name: str, entry: MethodEntry, reference: str, folder: Path) -> Recipe:
    from sklearn.base import is_classifier, is_regressor

    code = plugins.collect(reference, folder) if plugins.names_file(reference) else {}
    make = plugins.load(reference, folder, stored=False)
    own = {each.name: each for each in _named(inspect.signature(make).parameters.values())}
    required = {
        key: entry.space[key]
        for key, each in own.items()
        if each.default is each.empty and key in entry.space
    }
    with plugins.users_code(f"creating {reference}"):
        example = make(**required)
        tests = {"regression": is_regressor, "classification": is_classifier}
        tasks = tuple(task for task, suits in tests.items() if suits(example))
    if not tasks:
        raise InputError(f"{reference} is neither a scikit-learn regressor nor a classifier")
    method = Method(name=name, kind="estimator", estimator=reference, code=code)
    return Recipe(method, entry, frozenset(own), tasks, own=own, plugin=make)


def _named(parameters: Any) -> list[inspect.Parameter]:
    return [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
