"""A saved model: a fitted final predictor, with all that it needs to predict raw rows."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax

from pipeline.analysis.metrics import LEVEL, half_width
from pipeline.data.columns import Encoder
from pipeline.data.ranges import Ranges
from pipeline.data.reader.new_rows import Columns, level_numbers
from pipeline.data.table import Floats
from pipeline.errors import InputError
from pipeline.models.ensemble import Ensemble, predicts_variance
from pipeline.plugins.loading import users_code
from pipeline.plugins.saved import SavedCode
from pipeline.record import migrations
from pipeline.record.files import Arrays, DamagedError, file_to_text, read_arrays
from pipeline.record.schema import Calibration, Dataset, Digests, MethodSpec, Outcome
from pipeline.record.store import Record

FORMAT = 2  # of a model, which is counted apart from that of a record
FILE = "data/ensemble.npz"  # in a model's folder
FLAG = "unlike_training"

Part = Callable[[Floats], tuple[Floats, Floats]]  # from rows to outputs and their own variances


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A final predictor's fits, as JSON data and arrays. docs/models.md lists what they hold.

    An array's name starts with the position of its component, as in "0/weights".
    """

    meta: dict[str, Any]
    arrays: Arrays
    home: Path | None = None  # where its code may read the files that it does not hold

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            meta, arrays = migrations.read_model(*read_arrays(path))
        except DamagedError:
            raise DamagedError(path, "Copy or fit the model again") from None
        if meta["format"] > FORMAT:
            raise InputError(f"{path} has format {meta['format']}. Upgrade nclbench to open it")
        return cls(meta, arrays)

    @cached_property
    def columns(self) -> Columns:
        return Columns.from_json(self.meta)

    @cached_property
    def ranges(self) -> Ranges | None:
        """What the training rows covered. Results of earlier releases do not say."""
        return Ranges(**self.meta["ranges"]) if "ranges" in self.meta else None

    @cached_property
    def labels(self) -> np.ndarray:
        """The classes as a DataFrame holds them: whole numbers, truth values or text."""
        classes = self.columns.classes
        if classes == ("False", "True"):
            return np.array([False, True])
        if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in classes):
            return np.array(list(map(int, classes)))
        return np.array(self.columns.labels)

    @property
    def is_brief(self) -> bool:
        """Whether it gives the prediction alone by default, as a logged model does."""
        return self.meta["brief"]

    def predict(
        self, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> np.ndarray | pd.DataFrame:
        """Predict a DataFrame's rows. MLflow calls this, with the `params` of the signature."""
        (x, _), params = self.columns.read_frame(model_input), params or {}
        full = params.get("full", not self.is_brief)
        labels = self.labels if full else self.columns.classes
        table = self.table(x, params.get("level", LEVEL), labels).set_axis(model_input.index)
        if full:
            # A server writes these gaps as null, and NaN as text that is no JSON.
            return table.astype(
                {name: "Float64" for name in ("sd", "low", "high") if name in table}
            )
        if FLAG in table and (count := table[FLAG].sum()):
            advice = 'params={"full": True} shows which'
            warnings.warn(f"{count} row(s) are unlike the training rows: {advice}", stacklevel=2)
        names = self.outputs(full=False)
        if self.columns.classes:
            table = table.rename(columns={"prediction": "label"})
        return table[names] if names[1:] else table["prediction"].to_numpy(copy=True)

    def outputs(self, *, full: bool) -> list[str]:
        """Name the columns that `predict` gives. A prediction alone comes as an array."""
        names = ["prediction", *(f"probability_{name}" for name in self.columns.classes)]
        if full:
            spread = ["sd", "low", "high"] if "calibration" in self.meta else []
            return [*names, *spread, *([FLAG] if self.ranges else [])]
        if self.columns.classes:
            return ["label", *names[1:]]
        varies = predicts_variance(self.meta["components"][0]["network"])
        return [*names, "sd"] if varies and "calibration" in self.meta else names

    def table(self, x: Floats, level: float, labels: ArrayLike) -> pd.DataFrame:
        """Predict rows `(row, column)`. A row that is unlike the training rows has no interval."""
        if not 0 < level < 1:
            raise InputError(f"level should lie between 0 and 1, got {level}")
        output, variance = self.mean_and_variance(x)
        lost = ~np.isfinite(output).reshape(len(x), len(self.labels) or 1).all(axis=1)
        flagged = lost | self.ranges.flagged(x) if self.ranges else lost
        output[lost] = np.nan
        values: list[Any] = [output]
        if len(self.labels):
            best = pd.Series(np.asarray(labels)[output.argmax(axis=1)])
            values = [best.convert_dtypes().mask(lost) if lost.any() else best, *output.T]
        elif "calibration" in self.meta:
            sd = np.sqrt(Calibration(**self.meta["calibration"]).apply(variance))
            sd[flagged] = np.nan
            reach = half_width(level) * sd
            values += [sd, output - reach, output + reach]
        return pd.DataFrame(dict(zip(self.outputs(full=True), [*values, flagged], strict=False)))

    def mean_and_variance(self, x: Floats) -> tuple[Floats, Floats]:
        """Average the components' predictions `(row,)` or probabilities, and their variances."""
        mean, variance = np.zeros((len(x), len(self.labels) or 1)), np.zeros(len(x))
        with self._code.entered(), np.errstate(all="ignore"):
            for component, part in zip(self.meta["components"], self._parts, strict=True):
                output, own = part(x) if len(x) else (mean, variance)
                if calibration := component.get("calibration"):
                    own = Calibration(**calibration).apply(own)
                output = softmax(output, axis=1) if len(self.labels) else output.reshape(-1, 1)
                mean += component["weight"] * output
                variance += component["weight"] * own
        return mean if len(self.labels) else mean[:, 0], variance

    @cached_property
    def _code(self) -> SavedCode:
        if not self.home and (lacking := self.meta.get("lacking")):
            raise InputError(
                f"this model's code reads {lacking[0]}, which the model does not hold. List it "
                "under the method's `files`. Only `nclbench fit` saves one that is over 16 MB"
            )
        return SavedCode(self.meta["files"], self.home)

    @cached_property
    def _parts(self) -> list[Part]:
        return [self._part(at, one) for at, one in enumerate(self.meta["components"])]

    def _part(self, at: int, component: dict[str, Any]) -> Part:
        prefix, reference = f"{at}/", component["code"]
        names = (name for name in self.arrays if name.startswith(prefix))
        arrays = {name.removeprefix(prefix): self.arrays[name] for name in names}
        encode = Encoder.from_json(component["encoder"]).features
        if "estimator" in component:
            from pipeline.methods.fitted import FittedEstimator

            unpickle = partial(self._code.unpickle, reference)
            fit = FittedEstimator.from_arrays(
                component["estimator"], arrays, unpickle, self.columns.inputs, encode
            )
            return lambda x: (fit.members(x).prediction.ensemble[0], fit.variance(x))
        module = {"network": self._code.load(reference)} if reference else {}
        ensemble = Ensemble.from_arrays(component["network"] | module, arrays)

        def predict(x: Floats) -> tuple[Floats, Floats]:
            inputs = encode(x)
            return ensemble.predict_averaged(inputs).mean(axis=0), ensemble.predict_variance(inputs)

        return users_code("predicting")(predict) if reference else predict

    def without_unused_levels(self) -> Self:
        """Forget the categories that have no input, which may be people's names or ids."""
        components = self.meta["components"]
        forms = {one["estimator"]["inputs"] for one in components if "estimator" in one}
        if forms - {"scaled", "encoded"}:  # It is given every category.
            return self
        encoders, kept = [Encoder.from_json(one["encoder"]) for one in components], {}
        for at, column in enumerate(self.columns.inputs):
            if column.kind == "category":
                used = {code for encoder in encoders for code in encoder.codes[at] or ()}
                # Without its own level, the label 7 would be read as 007.
                numbers = level_numbers(column)
                twins = numbers.index[numbers.isin(numbers[numbers.index.isin(used)])]
                kept[at] = sorted(used.union(twins))
        changes = self.columns.with_levels(kept).to_json()
        changes["components"] = [
            one | {"encoder": encoder.with_levels(kept).to_json()}
            for one, encoder in zip(components, encoders, strict=True)
        ]
        if self.ranges:
            changes["ranges"] = self.ranges.with_levels(kept).to_json()
        return self.with_meta(**changes)

    def with_meta(self, **changes: Any) -> Self:
        return replace(self, meta=self.meta | changes)


def numbered(position: int, arrays: Arrays) -> Arrays:
    """Name a component's arrays as a model holds them."""
    return {f"{position}/{name}": array for name, array in arrays.items()}


def first_split_model(
    record: Record, method: MethodSpec, outcome: Outcome, rows: dict[str, Any]
) -> StoredModel:
    """Make a model of the networks that split 0's result holds. `rows` is from `describe_rows`."""
    metadata = outcome.metadata
    assert metadata.model
    meta = dict(metadata.model)
    component = {
        "method": method.name,
        "settings": metadata.params,
        "weight": 1.0,
        "network": meta.pop("network"),
        "encoder": meta.pop("encoder"),
        "code": method.network,
    }
    meta |= {
        "format": FORMAT,
        "method": method.name,
        "fitted_on": "split 0",
        "brief": True,
        "n_rows": metadata.n_train,
        "components": [component],
        "files": carried_files(record, [method] if method.network else []),
        "lacking": relative_names(metadata.reads) if method.network else [],
    }
    return StoredModel(meta | rows, numbered(0, outcome.model))


def carried_files(record: Record, methods: list[MethodSpec]) -> dict[str, str]:
    """Encode the record's copies of these methods' files for a model."""
    files = {name: text for one in methods for name, text in record.read_code(one).items()}
    return {name: file_to_text(name, content) for name, content in files.items()}


def relative_names(reads: Digests) -> list[str]:
    """List the files read in place that are found from the experiment's folder."""
    return [name for name in reads if not name.startswith("/")]


def describe_rows(record: Record, dataset: Dataset) -> dict[str, Any]:
    """Return the `dataset`'s name, and how its columns were read."""
    return Columns.stored(record, dataset).to_json() | {"dataset": dataset.name}
