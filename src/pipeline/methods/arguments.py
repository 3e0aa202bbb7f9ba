"""What another library's estimator takes: its arguments, their types, and labels among them."""

import inspect
import re
from collections.abc import Container, Iterable, Mapping
from itertools import compress
from numbers import Integral, Real
from typing import Any

import numpy as np

from pipeline.errors import FitError
from pipeline.methods.spaces import Space
from pipeline.record.schema import Params

Arguments = dict[str, inspect.Parameter]

# Counts of the boosting libraries, which declare no type for them.
WHOLE_NUMBERS = {
    *("n_estimators", "iterations", "num_iterations", "num_boost_round", "num_trees"),
    *("depth", "max_depth", "num_leaves", "max_leaves", "max_bin", "border_count"),
    *("min_data_in_leaf", "min_child_samples", "min_data_in_bin", "min_data_per_group"),
    *("max_cat_to_onehot", "max_cat_threshold", "one_hot_max_size", "max_ctr_complexity"),
    *("leaf_estimation_iterations", "bagging_freq", "early_stopping_rounds"),
}
# The regressors and arguments of scikit-learn that mean something else on a standardised target.
_OWN_SCALE = {
    "PoissonRegressor",
    "GammaRegressor",
    "TweedieRegressor",
    "TransformedTargetRegressor",
}
_LOG_LOSSES = ("poisson", "gamma")
_IN_TARGET_UNITS = {"constant", "y_min", "y_max", "residual_threshold"}


def scales_target(reference: str, spaces: Iterable[Space]) -> bool:
    """Tell whether an estimator gets a standardised target, from its name and its settings.

    scikit-learn's own regressors do, since their defaults assume one, unless they have a link or a
    setting in the target's units. Any other estimator gets the target as it is.
    """
    if not reference.startswith("sklearn.") or re.split("[.:]", reference)[-1] in _OWN_SCALE:
        return False
    for space in spaces:
        losses = [loss for name in ("loss", "criterion") for loss in _listed(space.get(name))]
        if space.keys() & _IN_TARGET_UNITS or any(loss in _LOG_LOSSES for loss in losses):
            return False
    return True


def named_parameters(function: Any, *, skip: int = 0) -> dict[str, inspect.Parameter]:
    """List the parameters after the first `skip`, without *args and **kwargs."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    variadic = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    return {parameter.name: parameter for parameter in parameters if parameter.kind not in variadic}


def takes_any_keyword(create: Any) -> bool:
    parameters = inspect.signature(create).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def arguments_of(create: Any, example: Any, named: Iterable[str] = ()) -> Arguments:
    """List the arguments in the signature and in `get_params`, and any `named` for **kwargs."""
    listed = dict.fromkeys(named if takes_any_keyword(create) else ()) | example.get_params()
    inherited: Arguments = {}
    kind: Any
    for kind in reversed(type(example).__mro__[:-1]):  # **kwargs go on to a base class.
        inherited |= named_parameters(kind.__init__, skip=1)
    arguments = {
        name: inspect.Parameter(
            "argument",
            inspect.Parameter.KEYWORD_ONLY,
            default=default,
            annotation=inherited[name].annotation if name in inherited else inspect.Parameter.empty,
        )
        for name, default in listed.items()
    }
    return arguments | named_parameters(create)


def is_count(name: str, argument: inspect.Parameter, example: Any) -> bool:
    """Tell whether a range between two whole numbers holds only whole numbers.

    The argument's declared type decides, and otherwise its default. None says nothing for it.
    """
    *path, name = name.split("__")
    owner = example.get_params().get("__".join(path)) if path else example
    constraints = getattr(owner, "_parameter_constraints", {}).get(name, ())
    types = {one if isinstance(one, type) else getattr(one, "type", None) for one in constraints}
    declared = set(re.findall(r"\b(int|float)\b", str(argument.annotation)))
    if isinstance(argument.default, float):
        return False
    if Integral in types or "int" in declared:
        return True
    if "float" in declared or any(isinstance(one, type) and issubclass(one, Real) for one in types):
        return False
    return argument.default is not None or name in WHOLE_NUMBERS


def labels_for(
    classes: Iterable[str], y: np.ndarray, params: Params, *, codes_only: bool
) -> tuple[np.ndarray, Params]:
    """Choose what one fit calls each class, and spell the labels in its arguments that way.

    It gets the user's labels if an argument holds one and it can take them. Otherwise the classes
    among its rows are numbered from 0, in the labels' order, and the absent ones after them.
    """
    texts = list(classes)
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts)
    labels = np.array([int(text) for text in texts] if whole else texts)
    present = np.isin(np.arange(len(texts)), y)
    for name, value in params.items():
        weighted = value if "class_weight" in name and isinstance(value, Mapping) else ()
        if others := sorted(set(weighted) - set(texts)):
            raise FitError(f"{name} names {others[0]!r}, and the classes are {', '.join(texts)}")
    holding = [name for name in params if _holds_label(name, params[name], texts)]
    if codes_only or not holding:
        labels = np.argsort(np.lexsort((labels, ~present)))
    spelt, seen = dict(params), dict(compress(zip(texts, labels.tolist(), strict=True), present))
    for name in holding:  # A YAML file's keys are text, and a fit may lack a class.
        if isinstance(params[name], Mapping):
            spelt[name] = {seen[key]: value for key, value in params[name].items() if key in seen}
    return labels, spelt


def _holds_label(name: str, value: Any, labels: Container[str]) -> bool:
    if isinstance(value, Mapping):
        return bool(value) and all(key in labels for key in value)
    values = _listed(value) if name not in WHOLE_NUMBERS else []
    return any(type(one) in (str, int) and str(one) in labels for one in values)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
