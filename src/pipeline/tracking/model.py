"""A saved model as an MLflow model, and as an estimator for scikit-learn's tools.

Saved models name this module as their loader, so it keeps its name and `_load_pyfunc`.
"""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec

from pipeline.analysis.metrics import LEVEL
from pipeline.record.files import write_arrays
from pipeline.results.model import FILE, FLAG, StoredModel

LABELS = ("dataset", "method", "fitted_on", "n_rows")  # that the file MLmodel shows


class _Loaded(StoredModel):
    def get_raw_model(self) -> Any:
        """Return the model as a fitted estimator. MLflow's method of this name calls it."""
        from pipeline.tracking.estimator import SavedClassifier, SavedRegressor

        return (SavedClassifier if self.columns.classes else SavedRegressor)(self)


def _load_pyfunc(path: str) -> StoredModel:
    return _Loaded.read(Path(path))


def save_model(
    stored: StoredModel, folder: Path, *, run_id: str | None = None, model_id: str | None = None
) -> None:
    """Write the files that make a folder an MLflow model.

    `pyfunc.save_model` writes the same, but first spends seconds reading every installed package.
    """
    write_arrays(folder / FILE, stored.without_unused_levels().meta, stored.arrays)
    python = platform.python_version()
    versions = {name: version(name) for name in ("mlflow", "nclbench")}
    versions |= stored.meta.get("libraries", {})
    requirements = [f"{name}=={number}" for name, number in versions.items()]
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
    components = stored.meta["components"]
    about = {name: stored.meta[name] for name in LABELS}
    about["runs_code"] = any(one["code"] or "estimator" in one for one in components)
    model = Model(run_id=run_id, model_id=model_id, signature=_signature(stored), metadata=about)
    pyfunc.add_to_model(model, __name__, FILE, conda_env="conda.yaml", python_env="python_env.yaml")
    model.save(str(folder / "MLmodel"))


def _signature(stored: StoredModel) -> ModelSignature:
    """Describe a model's inputs, outputs and options.

    MLflow refuses integers as doubles, and pandas' categories as text, so inputs take any type.
    """
    inputs: list[Any] = [ColSpec(AnyType(), column.name) for column in stored.columns.inputs]
    types = {"label": "string", FLAG: "boolean"}
    if stored.columns.classes:
        types["prediction"] = {"i": "long", "b": "boolean"}.get(stored.labels.dtype.kind, "string")
    names = stored.outputs(full=not stored.is_brief)
    outputs: list[Any] = [ColSpec(types.get(name, "double"), name) for name in names]
    params = [ParamSpec("level", "double", LEVEL)]
    if stored.is_brief:
        outputs = outputs if names[1:] else [TensorSpec(np.dtype(np.float64), (-1,))]
        params.append(ParamSpec("full", "boolean", False))
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params))
