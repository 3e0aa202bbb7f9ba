"""A stored ensemble as an MLflow model that reads raw rows. It holds JSON and arrays, no pickle.

Logged models name this module as their loader, so it keeps its name and `_load_pyfunc`.
"""

import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import yaml
from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema, TensorSpec
from scipy.special import softmax

from pipeline.data.columns import Encoder
from pipeline.data.reader.new_rows import Columns
from pipeline.data.table import Column, Table
from pipeline.errors import InputError
from pipeline.models.ensemble import Ensemble, predicts_variance
from pipeline.plugins.workspace import saved_code
from pipeline.record.files import Arrays, file_to_text, read_arrays, write_arrays
from pipeline.record.schema import Calibration, Dataset, Metadata, MethodSpec
from pipeline.record.store import Record

DATA = "data/ensemble.npz"  # what the loader is given


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A fitted ensemble. `meta` joins `Metadata.model`, `describe_code` and `describe_rows`."""

    meta: dict[str, Any]
    arrays: Arrays

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(*read_arrays(path))

    def predict(self, model_input: pd.DataFrame, params: None = None) -> np.ndarray | pd.DataFrame:
        """Predict `(row,)`; or each row's `prediction` and `sd`; or its label and probabilities."""
        if "code" not in self.meta:
            return self._predict(model_input, {})
        if lacking := self.meta.get("lacking"):
            raise InputError(
                f"this model's code reads {lacking[0]}, which the model does not hold. List it "
                "under the method's `files`, or read it by its absolute path if it is over 16 MB"
            )
        with saved_code(**self.meta["code"]) as network:
            return self._predict(model_input, {"network": network})

    def _predict(
        self, model_input: pd.DataFrame, module: dict[str, Any]
    ) -> np.ndarray | pd.DataFrame:
        rows, _ = Columns.from_json(self.meta).read_frame(model_input)
        x = Encoder.from_json(self.meta["encoder"]).transform(rows)
        ensemble = Ensemble.from_arrays(self.meta["network"] | module, self.arrays)
        output = ensemble.predict_averaged(x).mean(axis=0)
        if self._has_sd:
            variances = Calibration(**self.meta["calibration"]).apply(ensemble.predict_variance(x))
            return pd.DataFrame({"prediction": output, "sd": np.sqrt(variances)}, model_input.index)
        if not self.meta["classes"]:
            return output
        frame = pd.DataFrame(softmax(output, axis=1), model_input.index, self._chances)
        frame.insert(0, "label", np.array(self.meta["classes"])[output.argmax(axis=1)])
        return frame

    def save(self, folder: Path, *, run_id: str, model_id: str | None) -> None:
        (folder / DATA).parent.mkdir(parents=True)
        write_arrays(folder / DATA, self.meta, self.arrays)
        model = Model(run_id=run_id, model_id=model_id, signature=self._signature())
        write_package(folder, model, __name__)

    @property
    def _has_sd(self) -> bool:
        return "calibration" in self.meta and predicts_variance(self.meta["network"])

    @property
    def _chances(self) -> list[str]:
        return [f"probability_{name}" for name in self.meta["classes"]]

    def _signature(self) -> ModelSignature:
        inputs: list[Any] = [
            ColSpec(AnyType() if kind == "any" else kind, column["name"])
            for column, kind in zip(self.meta["columns"], self.meta["types"], strict=True)
        ]
        outputs: list[Any] = [TensorSpec(np.dtype(np.float64), (-1,))]
        if self._has_sd:
            outputs = [ColSpec("double", "prediction"), ColSpec("double", "sd")]
        if self.meta["classes"]:
            outputs = [ColSpec("string", "label"), *(ColSpec("double", c) for c in self._chances)]
        return ModelSignature(Schema(inputs), Schema(outputs))


def describe_code(record: Record, method: MethodSpec, metadata: Metadata) -> dict[str, Any]:
    """Return the `code` of a user's network, and the files beside it that have no copy."""
    if not method.network:
        return {}
    files = {name: file_to_text(name, text) for name, text in record.read_code(method).items()}
    code = {"code": {"reference": method.network, "files": files}}
    lacking = [name for name in metadata.reads if not name.startswith("/")]
    return code | {"lacking": lacking} if lacking else code


def describe_rows(record: Record, dataset: Dataset) -> dict[str, Any]:
    """Return a dataset's `Columns` as JSON, with their `types` in a signature."""
    columns = Columns.stored(record, dataset)
    if dataset.generated:
        return columns.to_json() | {"types": ["double"] * dataset.n_features}
    table = Table.from_arrays(*record.read_table(dataset))
    return columns.to_json() | {"types": list(map(_type, table.columns, table.x.T))}


def _type(column: Column, values: np.ndarray) -> str:
    """Choose a column's type in the signature.

    MLflow refuses integers as doubles, and pandas' categories as text, so most take any type.
    """
    fractions = column.kind == "number" and not np.isnan(values).any() and (values % 1).any()
    return "double" if fractions else "any"


def _load_pyfunc(path: str) -> StoredModel:
    return StoredModel.read(Path(path))


def write_package(folder: Path, model: Model, loader: str) -> None:
    """Write the files that make a folder an MLflow model.

    `pyfunc.save_model` writes the same, but first spends seconds reading every installed package.
    """
    python = platform.python_version()
    requirements = [f"{name}=={version(name)}" for name in ("mlflow", "nclbench")]
    conda = [f"python={python}", "pip", {"pip": requirements}]
    environments = {
        "conda.yaml": {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": conda},
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
    }
    for name, environment in environments.items():
        (folder / name).write_text(yaml.safe_dump(environment))
    (folder / "requirements.txt").write_text("\n".join(requirements))
    pyfunc.add_to_model(model, loader, DATA, conda_env="conda.yaml", python_env="python_env.yaml")
    model.save(str(folder / "MLmodel"))
