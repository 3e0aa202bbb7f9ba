"""Mistakes that would otherwise show only once a job had started."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.experiment import plugins
from pipeline.experiment.config import at
from pipeline.experiment.methods import Recipe
from pipeline.experiment.samples import make_split
from pipeline.experiment.spaces import Parsed, corners, extremes
from pipeline.experiment.trainers import Loader, network_settings
from pipeline.models.fitting import choose_engine
from pipeline.models.network import Network, design_network
from pipeline.models.settings import Settings, lam_from_gamma
from pipeline.models.steering import checked_target
from pipeline.models.variance import require_estimable
from pipeline.record.schema import Dataset, Unit

_ROWS = 7


def lam_of(space: Parsed) -> dict[str, float]:
    """The largest λ that each setting allows. Values that are no numbers are refused elsewhere."""

    def numbers(name: str) -> list[Any]:
        return [each for each in extremes(space.get(name)) if type(each) in (int, float)]

    largest = {name: max(numbers(name)) for name in ("lam", "lam_start") if numbers(name)}
    if numbers("gamma"):
        members = max([1, *(numbers("n_members") or [Settings().n_members])])
        largest["gamma"] = lam_from_gamma(max(numbers("gamma")), members)
    return largest


def check_space(unit: Unit, dataset: Dataset, recipe: Recipe, load: Loader) -> None:
    """Try the ends of every range, and every choice."""
    for name, parameter in recipe.own.items():
        if parameter.default is parameter.empty and name not in unit.fixed | unit.search:
            raise InputError(f"its parameter {name!r} has no default: give it under `space`")
    load = cache(load)
    for params in corners(unit.fixed | unit.search):
        if recipe.method.kind == "estimator":
            with plugins.users_code(f"creating {recipe.method.estimator}"):
                _check_estimator(recipe.plugin(**params))
            continue
        settings = network_settings(recipe.method, params, load)
        choose_engine(settings)
        shape = {"n_rows": dataset.n_rows, "n_inputs": dataset.n_features}
        network = design_network(settings, n_classes=dataset.n_classes, **shape)
        if (
            unit.search
            and unit.tuning.validation == "early_stopping"
            and not settings.early_stopping
        ):
            raise InputError("tuning.validation `early_stopping` needs `early_stopping: true`")
        if recipe.method.kind == "steered":
            checked_target(params.get("variance_target"), params.get("covariance_target"))
        if unit.resampling.estimate_variance or recipe.method.kind == "steered":
            require_estimable(settings, network)
        if settings.loss:
            with at("loss"):
                _check_loss(settings.loss, settings.loss_params, settings.n_members, network)
        if settings.augment:
            with at("augment"):
                _check_augment(settings.augment, network)


def check_rows(unit: Unit, dataset: Dataset, table: Table | None) -> None:
    """That there are enough rows or groups for the split and its folds."""
    split = make_split(dataset, table, unit, 0, seed=0)
    if len(split.train) < 2:
        raise InputError(f"a split leaves {len(split.train)} row for training")
    if unit.n_trials:
        split.validations(unit)


def _check_estimator(estimator: Any) -> None:
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()


@cache
def _check_loss(
    loss: Callable[..., Any], params: tuple[tuple[str, Any], ...], members: int, network: Network
) -> None:
    """Call it on one ensemble, and then mapped over two, as the engine does."""
    import torch

    from pipeline.models.torched.losses import wants_hidden

    random = torch.Generator().manual_seed(0)
    outputs = torch.randn(members, _ROWS, network.n_outputs, generator=random, requires_grad=True)
    hidden = torch.rand(members, _ROWS, network.n_hidden, generator=random, requires_grad=True)
    target = torch.randn(_ROWS, network.n_outputs, generator=random)
    if network.output != "linear":
        target = (target == target.max(dim=1, keepdim=True).values).float()

    def call(outputs: Any, target: Any, hidden: Any) -> Any:
        return loss(
            outputs, target, **dict(params), **{"hidden": hidden} if wants_hidden(loss) else {}
        )

    given = f"outputs {tuple(outputs.shape)}, target {tuple(target.shape)}"
    given += "".join(f", {name}={value!r}" for name, value in params)
    with plugins.users_code(f"with {given}, it"):
        value = call(outputs * 1, target.clone(), hidden * 1)
        if not isinstance(value, torch.Tensor) or value.shape != (_ROWS,):
            tensor = isinstance(value, torch.Tensor)
            received = f"shape {tuple(value.shape)}" if tensor else f"a {type(value).__name__}"
            raise InputError(
                f"expected a tensor of shape ({_ROWS},), one value a row, and received {received} "
                f"for {given}. Sum over members and outputs with .sum((0, 2))"
            )
        if not value.isfinite().all():
            raise InputError(f"it gives NaN or infinity for {given}")
        if value.requires_grad:
            value.sum().backward()
        if outputs.grad is None or not outputs.grad.any():
            raise InputError(
                "it has no gradient with respect to the outputs. Compute it with torch, and "
                "without .detach(), .item() or .numpy()"
            )
        if not all(each.grad is None or each.grad.isfinite().all() for each in (outputs, hidden)):
            raise InputError(f"its gradient is NaN or infinite for {given}")
    with plugins.users_code(
        "mapped over ensembles by torch.vmap, which forbids `if` on a tensor, it"
    ):
        pairs = [torch.stack([each, each]) for each in (outputs, target, hidden)]
        torch.vmap(call, randomness="different")(*pairs)


@cache
def _check_augment(augment: Callable[..., Any], network: Network) -> None:
    import torch

    x, y = torch.ones(2, _ROWS, network.n_inputs), torch.ones(2, _ROWS, network.n_outputs)
    with plugins.users_code("it"):
        result = torch.vmap(augment, randomness="different")(x, y)
    if not isinstance(result, tuple) or [each.shape for each in result] != [x.shape, y.shape]:
        raise InputError("it should return (x, y) in the shapes that it was given")
