"""A built-in baseline as a Method: one entry for both tasks, with a search space of its own."""

import importlib
import inspect
import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from pipeline.errors import InputError
from pipeline.methods.arguments import Arguments, arguments_of, is_count
from pipeline.methods.baseline import Baseline
from pipeline.methods.estimator import fit_estimator, preview_of
from pipeline.methods.method import Preview, Sample, Trained
from pipeline.methods.recipe import BOTH_TASKS
from pipeline.methods.spaces import SearchSpace
from pipeline.plugins.loading import users_code
from pipeline.record.schema import Dataset, MethodSpec, Params
from pipeline.seeds import seed_from

# The boosting libraries' regressors take these too, and weight rows by their target's value.
_CLASS_WEIGHTS = {"class_weight", "scale_pos_weight"}
CAUTION = 10  # A request is this many expected times, since the data decide how far trees grow.


class BaselineMethod:
    tasks: tuple[str, ...] = BOTH_TASKS

    def __init__(self, baseline: Baseline, spec: MethodSpec) -> None:
        if spec.loss or spec.network or spec.baseline_at:
            raise InputError(
                f"{baseline.name} trains no network, so it takes no `loss` or `network`, and its "
                "`baseline` is a method's name. For a method of your own, choose another name"
            )
        try:
            module = importlib.import_module(baseline.module)
        except ModuleNotFoundError as error:
            raise InputError(
                f"it needs the package {error.name}. Install it with `pip install {error.name}`"
            ) from None
        self.baseline = baseline
        self.classes = getattr(module, baseline.regressor), getattr(module, baseline.classifier)
        library = () if baseline.module.startswith("sklearn.") else (baseline.module,)
        self.spec = spec.model_copy(
            update={"base": baseline.name, "estimator": baseline.name, "libraries": library}
        )
        defaults = baseline.space | baseline.first_trial
        arguments, counts, self.accepted = Arguments(), set[str](), list[set[str]]()
        for create in self.classes:
            own = arguments_of(create, example := create(), [*defaults, *baseline.extra])
            counts |= {name for name in own if is_count(name, own[name], example)}
            self.accepted.append(set(own))
            arguments |= own
        self.accepted[0] -= _CLASS_WEIGHTS
        for name in (*baseline.forced, *baseline.refused, "random_state", "random_seed"):
            arguments.pop(name, None)
        for name, value in defaults.items():
            arguments[name] = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
        self.space = SearchSpace(
            open=frozenset(arguments),
            arguments=arguments,
            counts=frozenset(counts),
            preferred=baseline.space,
            first_trial=defaults,
        )

    def preview(self, params: Params, dataset: Dataset, n_rows: int) -> Preview:
        with users_code(f"creating {self.baseline.name}"):
            estimator = self._created(bool(dataset.n_classes), 0, params)
            dense = self.baseline.inputs in ("scaled", "encoded")
            preview = preview_of(estimator, params, dataset, n_rows, dense=dense)
        fixed, a_row, a_cell = self.baseline.pass_seconds
        seconds = fixed + n_rows * (a_row + a_cell * dataset.stored_width(dense=dense))
        # A library may take None for a value of its own choice. Its fit refuses any nonsense.
        numbers = {k: v for k, v in params.items() if type(v) in (int, float) and 0 <= v < math.inf}
        seconds *= self.baseline.count_passes(
            self.space.first_trial | numbers, n_rows, dataset.n_classes
        )
        update = {"seconds": CAUTION * seconds, "expected_seconds": seconds}
        if unused := self._unused(params, dataset.n_classes):
            preview = replace(preview, warning=f"has no use for {', '.join(unused)}.")
        return replace(preview, cost=preview.cost.model_copy(update=update))

    def _unused(self, params: Params, n_classes: int) -> list[str]:
        """List the settings that have no effect on a dataset with this many classes."""
        given = self.baseline.for_classes(params) if n_classes else params
        ignored = {"scale_pos_weight"} if n_classes > 2 else set()
        return sorted(given.keys() - (self.accepted[n_classes > 0] - ignored))

    def warm_up(self, params: Params, sample: Sample) -> None:
        """Do nothing, since its library was imported when the method was made."""

    def train(
        self, requests: Iterable[tuple[Params, Sample]], *, checkpoints: int = 0, threads: int = 1
    ) -> Iterator[Trained]:
        return (self._fit(*request) for request in requests)

    def _fit(self, params: Params, sample: Sample) -> Trained:
        baseline = self.baseline
        create = partial(self._created, bool(len(sample.classes)), sample.seed)

        def fit(params: Params, x: Any, y: Any) -> Any:
            # A poor trial may warn of slow convergence.
            with warnings.catch_warnings(action="ignore"):
                estimator = baseline.fit(create, params, x, y, sample)
            estimator.n_parameters_ = baseline.count_parameters(estimator)
            return estimator

        trained = fit_estimator(
            fit,
            params,
            sample,
            inputs=baseline.inputs,
            doing=f"fitting {baseline.name}",
            scale_target=not len(sample.classes) and baseline.scales_target(params),
            codes_only=True,  # LightGBM does not encode the labels of the rows that it stops on.
        )
        engine = baseline.module if self.spec.libraries else trained.engine
        return replace(trained, parts=[*trained.parts, baseline.name], engine=engine)

    def _created(self, classifies: bool, seed: int, params: Params) -> Any:
        """Create the task's estimator. A setting that only the other task's has is left out."""
        params = self.baseline.for_classes(params) if classifies else params
        given = {name: params[name] for name in params if name in self.accepted[classifies]}
        seeded = {"random_state": seed_from(seed, "random_state") % 2**31}
        return self.classes[classifies](**given | self.baseline.forced | seeded)
