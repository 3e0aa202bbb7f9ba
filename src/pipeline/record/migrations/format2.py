"""Convert format 2 to format 3. This states what release 2a9673e did, so it never changes."""

import posixpath
from typing import Any

from pipeline.record.files import Arrays, content_digest, file_from_text
from pipeline.record.schema import Arm, Plan

_RENAMED = {"held": "inherited", "held_from": "inherited_from", "holds": "inherits"}


def upgrade_plan(plan: dict[str, Any]) -> dict[str, Any]:
    """Convert a plan. It held the contents of the user's files, and now holds their digests."""
    methods = {}
    for name, method in plan["methods"].items():
        files = {file: content_digest(content) for file, content in code(method).items()}
        methods[name] = {key: method[key] for key in method if key != "code"} | {"files": files}
    sweeps = {name: _renamed(sweep) for name, sweep in plan["sweeps"].items()}
    datasets = {name: one | {"form": _form(one)} for name, one in plan["datasets"].items()}
    arms = [_renamed(arm) | {"cost": _cost(arm.get("cost", {}))} for arm in plan["arms"]]
    return plan | {"datasets": datasets, "methods": methods, "sweeps": sweeps, "arms": arms}


def _cost(cost: dict[str, Any]) -> dict[str, Any]:
    """Convert a cost. It had one estimate of time, and only the kernel was threaded."""
    seconds, threaded = cost.get("seconds", 0.0), cost.get("threaded", False)
    return cost | {"expected_seconds": seconds, "on_kernel": threaded}


def _form(dataset: dict[str, Any]) -> dict[str, Any]:
    """Recover what a dataset's options and notes tell of its file's form."""
    options = dataset.get("options", {})
    dropped = options.get("drop", [])
    found_none = any(note.startswith("Found no header") for note in dataset.get("notes", ()))
    form: dict[str, Any] = {"names": list(map(str, dropped)), "delimiter": options.get("delimiter")}
    if "path" in options:
        form |= {"decimal": options.get("decimal"), "thousands": True}
    if dataset["target"].isdigit() and (found_none or options.get("header") is False):
        width = dataset["n_features"] + 1 + len(dropped) + (options.get("group") is not None)
        return form | {"header": False, "names": list(map(str, range(width)))}
    return form | {"sparse": dataset["target"] == "label"}


def code(method: dict[str, Any]) -> dict[str, bytes]:
    """Decode the files that the plan held, whose paths had `_up` for `..` and no leading `/`."""
    references = (method.get(key, "") for key in ("loss", "network", "estimator"))
    absolute = tuple(posixpath.dirname(name) + "/" for name in references if name.startswith("/"))
    files = {}
    for stored, text in method.get("code", {}).items():
        name = "/".join(".." if part == "_up" else part for part in stored.split("/"))
        files[f"/{name}" if f"/{name}".startswith(absolute) else name] = file_from_text(name, text)
    return files


def upgrade_trial(trial: dict[str, Any], arm: Arm, plan: Plan) -> dict[str, Any]:
    if "has_predictions" in trial:
        return trial
    return trial | {"versions": _versions(trial["versions"], arm, plan)}


def upgrade_metadata(metadata: dict[str, Any], arm: Arm, plan: Plan) -> dict[str, Any]:
    """Add the final predictor and versions, and drop a model's copy of the user's files."""
    if "predictor" in metadata:
        return metadata
    tuned = {"method": arm.method, "settings": metadata["params"], "trial": metadata["best_trial"]}
    if model := metadata.get("model"):
        model = {key: model[key] for key in model if key != "code"}
        model["encoder"] = model["encoder"] | {"marked": []}
    versions = _versions(metadata["versions"], arm, plan)
    if (arm.search or arm.calibrates) and plan.datasets[arm.dataset].splits.time is None:
        versions["mending"] = 0
    return metadata | {"predictor": [tuned], "model": model, "versions": versions}


def _versions(versions: dict[str, int], arm: Arm, plan: Plan) -> dict[str, int]:
    """Give version 0 to each of a result's parts that may now compute it differently."""
    dataset, changed = plan.datasets[arm.dataset], {"estimator"}
    if dataset.options.get("group") is not None or dataset.splits.group_duplicates:
        changed.add("variance estimate")
        if {"variance_target", "covariance_target"} & {*arm.fixed, *arm.search, *arm.inherited}:
            changed.add("steering")
    return {part: 0 if part in changed else version for part, version in versions.items()}


def upgrade_table(arrays: Arrays) -> Arrays:
    """Convert a given split from a mark of its test rows `(row,)` to sides `(row, split)`."""
    if "tested" not in arrays or arrays["tested"].ndim == 2:
        return arrays
    return arrays | {"tested": arrays["tested"][:, None].astype("int8")}


def _renamed(fields: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED.get(name, name): value for name, value in fields.items()}
