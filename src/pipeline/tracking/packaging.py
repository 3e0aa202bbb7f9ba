"""The files that make a folder an MLflow model.

`pyfunc.save_model` writes the same, but first spends seconds reading every installed package.
"""

import platform
from importlib.metadata import version
from pathlib import Path

import yaml
from mlflow import pyfunc
from mlflow.models import Model

DATA = "data/ensemble.npz"  # what the loader is given


def write_package(folder: Path, model: Model, loader: str) -> None:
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
