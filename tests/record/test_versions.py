"""A part's numbers change only together with its version.

`numbers.json` holds what tiny experiments gave, and the versions of the parts that made each. After
raising a version in record/versions.py, or adding a case, store the new numbers with

    python tests/record/test_versions.py

It leaves alone every case whose versions are as they were.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))
from running import run_here, write_plant

from pipeline.data.sources.synthetic import SYNTHETIC
from pipeline.methods import BASELINES, RECIPES
from pipeline.models.architectures import ARCHITECTURES
from pipeline.models.engines import ENGINES
from pipeline.models.heads import HEADS
from pipeline.models.settings import DEFAULTS, USER_CODE
from pipeline.record.store import outcome_arrays
from pipeline.record.versions import FIRST_VALUES, RISEN

STORED = Path(__file__).with_name("numbers.json")
SPACE = {
    "activation": "tanh",
    "bins": 0,
    "n_members": 3,
    "n_hidden": 3,
    "lam": 0.6,
    "learning_rate": 0.02,
    "weight_decay": 0.01,
}
CODE = """
from torch import nn
def Net(n_inputs, n_outputs):
    return nn.Sequential(
        nn.Linear(n_inputs, 3), nn.Tanh(), nn.Dropout(0.2), nn.Linear(3, n_outputs)
    )
"""
# Its first fit on more rows than a fold has goes wrong.
FLAKY = """
from sklearn.linear_model import Ridge
SIZES = []
class Flaky(Ridge):
    def fit(self, x, y):
        wrong = len(y) > 1.1 * max(SIZES, default=len(y))
        SIZES.append(len(y))
        return super().fit(x, -y if wrong else y)
"""
PLANT = {"path": "plant.csv", "target": "output"}
LINES = {"datasets": {"lines": {"path": "plant.csv", "target": "line"}}}
RANGES = {"lam": {"low": 0, "high": 1}, "learning_rate": {"low": 1e-3, "high": 0.1, "log": True}}
RIDGE = {"methods": {"ridge": {"estimator": "sklearn.linear_model.Ridge"}}}
FEW_TREES = {False: {"n_estimators": 8}, True: {}}
CASES = {
    **{name: {"methods": [name]} for name in RECIPES},
    "tabm with dropout": {"methods": ["tabm"], "space": {"dropout": 0.1}},
    "tabm": {"methods": ["tabm"], "space": {"dropout": 0}},
    **{name: RIDGE | {"datasets": [name]} for name in SYNTHETIC},
    **{
        name: LINES | {"space": {"output": name}}
        for name in ("softmax", "sigmoid", "sigmoid_squared")
    },
    "two layers": {"space": {"n_layers": 2}},
    "torch": {"space": {"n_layers": 2, "activation": "elu", "optimizer": "nesterov"}},
    "lbfgs": {"space": {"optimizer": "lbfgs", "steps": 3}},
    "batches": {"space": {"batch_size": 8, "early_stopping": True, "n_starts": 2}},
    "one row": {"space": {"batch_size": 1, "optimizer": "sgd", "standardize": "range"}},
    "noise": {"space": {"dropout": 0.2, "input_noise": 0.2}},
    "module": {"methods": {"mine": {"network": "net.py:Net"}}},
    "variance": {"resampling": {"repeats": 2, "scheme": "subsample", "estimate_variance": True}},
    "bins": {"space": {"bins": 4}},
    "defaults 3": {
        "defaults": 3,
        "space": RANGES | {"activation": "relu", "bins": 4},
        "tuning": {"trials": 6, "folds": 2},
    },
    "balanced": LINES | {"space": {"class_weight": "balanced"}},
    "search 2": {
        "space": RANGES | {"activation": "relu"},
        "tuning": {"trials": 7, "startup": 3, "folds": 2},
    },
    "pruning": {
        "space": RANGES | {"activation": "relu"},
        "tuning": {"trials": 7, "startup": 3, "folds": 2, "pruning": "folds"},
    },
    "blend": {
        "datasets": ["friedman"],
        "methods": RIDGE["methods"]
        | {"svr": {"estimator": "sklearn.svm.SVR"}, "blend": {"blend": ["ridge", "svr"]}},
    },
    "scaled target": {"methods": {"svr": {"estimator": "sklearn.svm.SVR"}}},
    **{
        name: {"methods": {name: {"space": baseline.first_trial | FEW_TREES[name == "linear"]}}}
        for name, baseline in BASELINES.items()
    },
    "mending": {"methods": {"mine": {"estimator": "flaky.py:Flaky"}}, "resampling": {"repeats": 0}},
    "folds": RIDGE | {"splits": {"count": 1, "folds": 2}},
}


def run_case(name, folder):
    write_plant(folder / "plant.csv")
    (folder / "net.py").write_text(CODE)
    (folder / "flaky.py").write_text(FLAKY)
    case = {"datasets": {"plant": PLANT}, "splits": {"count": 1}, "resampling": {"repeats": 2}}
    case |= (
        {"defaults": 2}
        | CASES[name]
        | {"space": SPACE | {"steps": 20} | CASES[name].get("space", {})}
    )
    record, _ = run_here(folder, **case)
    arm = record.plan.arms[-1]
    outcome, trials = record.read_outcome(arm, 0), record.read_trials(arm, 0)
    arrays = [array for _, array in sorted(outcome_arrays(outcome).items()) if array.size]
    # The first values find a change of order, and the root mean square a change anywhere.
    values = [v for a in arrays for v in (*a.flat[:2], np.sqrt(np.nanmean(np.square(a))))]
    values += [
        value
        for trial in trials
        for value in (*trial.params.values(), trial.first_score if trial.pruned else trial.value)
    ]
    numbers = [float(f"{value:.6g}") for value in values]
    return {"versions": outcome.metadata.versions, "key": arm.fit_key, "numbers": numbers}


@pytest.mark.parametrize("name", CASES)
def test_numbers_change_only_with_a_version_and_keys_never(name, tmp_path):
    then, now = json.loads(STORED.read_text())[name], run_case(name, tmp_path)
    assert now["key"] == then["key"], "This would retrain every finished experiment."
    assert now["versions"] == then["versions"], "Store the new numbers: see this file's docstring."
    # The margin is for other processors' rounding.
    assert now["numbers"] == pytest.approx(then["numbers"], rel=1e-4, abs=2e-5), (
        f"Raise the version of the part that changed, among {sorted(now['versions'])}."
    )


def test_every_part_has_stored_numbers():
    covered = {
        part for case in json.loads(STORED.read_text()).values() for part in case["versions"]
    }
    seams = {"engine": ENGINES, "head": HEADS, "architecture": ARCHITECTURES}
    assert covered >= {*RISEN, *(f"{seam} {name}" for seam in seams for name in seams[seam])}


def test_every_setting_has_a_first_value_and_keeps_it():
    assert {name: DEFAULTS[name] for name in DEFAULTS if name not in USER_CODE} == FIRST_VALUES


if __name__ == "__main__":
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    for name in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            now = run_case(name, Path(scratch))
        if now["versions"] != stored.get(name, {}).get("versions"):
            stored[name] = now | {"key": stored.get(name, now)["key"]}
            print(f"Stored {name}")
    lines = (f" {json.dumps(name)}: {json.dumps(case)}" for name, case in stored.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
