"""Everything that can be set on an ensemble of networks, checked in one place."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pipeline.errors import InputError, unknown
from pipeline.models.heads import DEFAULT_HEADS, HEADS
from pipeline.models.heads.head import Head
from pipeline.models.penalties import NCL, PENALTIES, lam_from_gamma


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Integer = Annotated[int, BeforeValidator(_no_boolean)]
Real = Annotated[float, BeforeValidator(_no_boolean), Field(allow_inf_nan=False)]
Count = Annotated[Integer, Field(ge=1)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Activation = Literal["sigmoid", "tanh", "relu", "leaky_relu", "elu", "maxout"]

# These shape the built-in member, and mean nothing to a user's own network.
MLP_SETTINGS = ("architecture", "n_hidden", "n_layers", "activation", "init_scale", "dropout")
# These hold a user's code, which an experiment file names and the record keeps apart.
USER_CODE = ("loss", "loss_params", "network", "network_params")
COUNTS = {
    *("n_members", "n_hidden", "n_layers", "n_starts", "batch_size", "epochs", "steps"),
    *("patience", "check_every", "bins"),
}
USUAL_CHECKS = 20
MOST_BINS = 1024
ADAM_BETA1 = 0.9
ADAM_EPSILON = 1e-8


class Settings(BaseModel):
    """One ensemble's settings. docs/settings.md describes each."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    n_members: Count = 6
    architecture: str = "mlp"
    n_hidden: Count | Literal["auto"] = 6
    n_layers: Annotated[Integer, Field(ge=0)] = 1
    activation: Activation = "tanh"
    network: Callable[..., Any] | None = None
    network_params: tuple[tuple[str, Any], ...] = ()
    bins: Annotated[Integer, Field(ge=0, le=MOST_BINS)] = 0
    output: str = "auto"
    nll_beta: Annotated[NonNegative, Field(le=1)] = 0.5
    class_weight: Literal["balanced"] | None = None
    init_scale: Positive | None = None
    n_starts: Count = 1
    standardize: bool | Literal["range", "robust"] = True

    lam: Real = 0.5
    lam_start: Real | None = None
    penalty: str = NCL.name
    bootstrap: bool = False
    boosting: bool = False
    repeat_rows: bool = False
    loss: Callable[..., Any] | None = None
    loss_params: tuple[tuple[str, Any], ...] = ()

    optimizer: Literal["sgd", "momentum", "nesterov", "adam", "lbfgs"] = "adam"
    learning_rate: Positive = 0.03
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.9
    beta2: Annotated[Positive, Field(lt=1)] = 0.999
    schedule: Literal["cosine", "constant"] = "cosine"
    batch_size: Count | None = None
    shuffle: bool = True

    weight_decay: NonNegative = 1e-4
    dropout: Annotated[NonNegative, Field(lt=1)] = 0.0
    input_noise: NonNegative = 0.0
    augment: Callable[..., Any] | None = None

    epochs: Count = 500
    steps: Count | None = None
    gradient_tolerance: Positive | None = None
    early_stopping: bool = False
    validation_fraction: Annotated[Positive, Field(lt=1)] = 0.2
    patience: Count = 50
    stop_rule: Literal["patience", "window"] = "patience"
    check_every: Count | None = None

    engine: str = "auto"
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"
    chunk_size: Count | None = None

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.penalty not in PENALTIES:
            raise ValueError(f"penalty: should be {', '.join(PENALTIES)}, got {self.penalty!r}")
        penalty = PENALTIES[self.penalty]
        if self.output not in ("auto", *HEADS):
            raise ValueError(f"output: should be auto, {', '.join(HEADS)}, got {self.output!r}")
        if self.output in HEADS and (conflict := HEADS[self.output].conflict(self)):
            raise ValueError(f"output {self.output} {conflict}")
        if self.network_params and not self.network:
            raise ValueError("network_params needs a network")
        if self.network and (ignored := [name for name in MLP_SETTINGS if name in self.changed]):
            raise ValueError(
                f"{ignored[0]} shapes the built-in member, and does not apply to your own network. "
                "Give your network's arguments in network_params"
            )
        if self.optimizer == "lbfgs" and (self.batch_size or self.noisy):
            raise ValueError(
                "optimizer lbfgs needs the same objective at every step: "
                "leave out batch_size, dropout, input_noise and augment"
            )
        if self.optimizer == "lbfgs" and self.lam_start is not None:
            raise ValueError("optimizer lbfgs needs a fixed lam: leave out lam_start")
        if self.optimizer == "lbfgs" and self.bootstrap and not self.independent:
            raise ValueError(
                "optimizer lbfgs needs one objective, which coupled members on different "
                "rows do not have: leave out bootstrap"
            )
        if self.boosting and (self.lam != 0 or self.bootstrap):
            raise ValueError("boosting chooses its own rows and has no penalty: it needs lam=0")
        if self.repeats_rows and not penalty.sequential and not self.independent:
            raise ValueError("repeat_rows trains each member alone on its bag: it needs lam=0")
        if self.sequential and (self.lam_start is not None or self.loss):
            raise ValueError("members trained one after another take no lam_start and no loss")
        if penalty.sequential and self.augment:
            raise ValueError(
                f"penalty {penalty.name} needs the earlier members' errors on fixed rows"
            )
        return self

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Unpickle, with the default for each setting that the pickle lacks."""
        super().__setstate__(state | {"__dict__": DEFAULTS | state["__dict__"]})

    @property
    def changed(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        return {name: value for name, value in vars(self).items() if value != DEFAULTS[name]}

    @property
    def noisy(self) -> bool:
        """Whether a step draws random numbers beyond the order of the rows."""
        return bool(self.dropout or self.input_noise or self.augment)

    @property
    def repeats_rows(self) -> bool:
        """Whether members train on copies of the rows in their bags, in place of row weights."""
        return self.repeat_rows and (self.bootstrap or self.boosting)

    @property
    def sequential(self) -> bool:
        return self.boosting or PENALTIES[self.penalty].sequential or self.repeats_rows

    @property
    def independent(self) -> bool:
        """Whether no member's gradient depends on another member."""
        uncoupled = self.lam == 0 and not self.lam_start and self.loss is None
        return uncoupled or self.n_members == 1

    def steps_per_epoch(self, n_rows: int) -> int:
        return math.ceil(n_rows / (self.batch_size or n_rows))

    def total_steps(self, n_rows: int) -> int:
        return self.steps or self.epochs * self.steps_per_epoch(n_rows)

    def epochs_between_checks(self, n_rows: int) -> int:
        if self.check_every:
            return self.check_every
        if self.early_stopping or self.gradient_tolerance:
            return 1
        return math.ceil(self.total_steps(n_rows) / self.steps_per_epoch(n_rows) / USUAL_CHECKS)

    def head(self, n_classes: int) -> Head:
        """Return the head for this task, or refuse settings that do not suit it.

        `n_classes` is 0 for regression.
        """
        task = "classification" if n_classes else "regression"
        if n_classes and (self.boosting or not PENALTIES[self.penalty].any_loss):
            method = "boosting" if self.boosting else f"penalty {self.penalty}"
            raise InputError(f"{method} is defined for regression only")
        head = HEADS.get(self.output, DEFAULT_HEADS[task])
        if head.task != task:
            raise InputError(f"output {self.output} does not suit {task}")
        return head


DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()}


def wants_hidden(loss: Callable[..., Any]) -> bool:
    """Return whether a user's loss takes the last hidden layer too."""
    return "hidden" in inspect.signature(loss).parameters


def make_settings(values: Mapping[str, Any]) -> Settings:
    """Build checked Settings from `values`, which may hold `gamma` in place of `lam`."""
    values = dict(values)
    gamma = values.pop("gamma", None)
    if gamma is not None:
        if "lam" in values:
            raise InputError("give lam or gamma, not both: lam = 2·gamma·(1 − 1/n_members)")
        if isinstance(gamma, bool) or not isinstance(gamma, int | float):
            raise InputError(f"gamma: should be a number, got {gamma!r}")
        members = make_settings({"n_members": values.get("n_members", DEFAULTS["n_members"])})
        values["lam"] = lam_from_gamma(gamma, members.n_members)
    try:
        return Settings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not first["loc"]:
            raise InputError(reason) from None
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            raise unknown("setting", name, DEFAULTS) from None
        raise InputError(f"{name}: {reason}, got {first['input']!r}") from None
