"""`nclbench fit`: one method, tuned and fitted on all of a dataset's rows, as a saved model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from pipeline.data.ranges import Ranges
from pipeline.data.table import Floats
from pipeline.errors import InputError, StopError, at
from pipeline.experiment.final import with_calibration
from pipeline.experiment.predictor import Predictor
from pipeline.experiment.provenance import code_digest, library_versions, provenance
from pipeline.experiment.search import require_proposals
from pipeline.experiment.splits import ALL_ROWS, Split
from pipeline.experiment.trials import Search, advance
from pipeline.methods.method import Trained
from pipeline.plugins.files import changed_files, package_digest
from pipeline.plugins.saved import pickled
from pipeline.record.files import (
    Arrays,
    DamagedError,
    digest,
    file_to_text,
    read_arrays,
    write_arrays,
)
from pipeline.record.schema import Arm
from pipeline.record.store import Record
from pipeline.record.versions import outdated_parts
from pipeline.results.arms import headline_arms, one_of
from pipeline.results.frames import Results
from pipeline.results.model import (
    FORMAT,
    StoredModel,
    carried_files,
    describe_rows,
    numbered,
    relative_names,
)
from pipeline.stages.training import Bench, open_bench, require_files, split_of

Tell = Callable[[str], None]  # shows a line to the user

CHECKED_ROWS = 200  # about as many training rows show that a saved model predicts as its fit did
_EXPECTED = "expected"  # the fit's predictions of them, which stay in the results folder


def fit(record: Record, out: Path, *, dataset: str | None, method: str | None, tell: Tell) -> None:
    """Write a model that needs neither the results folder nor the data."""
    _require_unused(out)
    arm = chosen_arm(record, dataset, method)
    model = fitted_model(record, arm, tell, portable=True)
    from pipeline.tracking.model import save_model

    _require_unused(out)
    save_model(model, out)
    needed = [*model.meta["packages"], *model.meta["read_in_place"]]
    if needed:
        tell(f"Warning: the model does not hold {', '.join(needed)}, which its code may need.")
    tell(
        f"Saved {arm.method}, fitted on all {model.meta['n_rows']} rows of {arm.dataset}, in {out}."
    )


def _require_unused(out: Path) -> None:
    if (out.exists() or out.is_symlink()) and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists already. Choose a new or empty folder with --out")


def chosen_arm(record: Record, dataset: str | None, method: str | None) -> Arm:
    """Find the arm that a user names. The method is by default the one with the best mean."""
    dataset = one_of("dataset", dataset, (arm.dataset for arm in headline_arms(record.plan)))
    (arm,) = headline_arms(record.plan, dataset, method or _leader(record, dataset))
    return arm


def _leader(record: Record, dataset: str) -> str:
    methods = [arm.method for arm in headline_arms(record.plan, dataset)]
    for comparison in Results(record).deciding if methods[1:] else []:
        if comparison.dataset.name == dataset and comparison.placed:
            return comparison.placed[0]
    return one_of("method", None, methods)


def fitted_model(record: Record, arm: Arm, tell: Tell, *, portable: bool) -> StoredModel:
    """Return an arm's model on all rows. It is fitted once, and kept in the results folder.

    Unless it is `portable`, its code may read what lies beside the experiment file.
    """
    require_files(record, arm)
    _require_packages(record, arm)
    split, spec = split_of(record, arm, ALL_ROWS), record.plan.methods[arm.method]
    about = describe_rows(record, split.dataset) | {"method": arm.method}
    # Our code and the libraries are in the key, since a pickle is good for one version of them.
    versions = [code_digest(views=True), provenance(*spec.libraries).packages]
    key = digest([arm.fit_key, arm.tuning.model_dump(), about, versions])
    checked = split.train.x[:: 1 + len(split.train) // CHECKED_ROWS]
    if (sample := split.dataset.splits.sample) and sample < len(split.train):
        tell(f"Warning: its steps and batch size are those that were set for {sample} rows.")
    if kept := _kept(record, arm, key, tell):
        tell(f"Using the fit of {arm.method} on all rows of {arm.dataset} that the folder keeps.")
    else:
        tell(f"Fitting {arm.method} on all {len(split.train)} rows of {arm.dataset}.")
        meta, arrays = _fit(record, arm, split, checked)
        kept = meta | {"key": key, "model": about | meta["model"]}, arrays
        try:
            write_arrays(record.model_path(arm), *kept)
        except StopError:
            tell(f"Warning: {record.folder} cannot be written to, so it does not keep this fit.")
    meta, arrays = kept
    expected = arrays.pop(_EXPECTED, None)
    model = StoredModel(meta["model"], arrays)
    if portable:
        model = _with_large_files(model, record, spec.linked)
    elif model.meta["files"] or model.meta["packages"]:
        model = replace(model, home=record.home)
    if warning := model.meta["warning"]:
        tell(f"Warning: {warning}.")
    with at(f"the saved model of {arm.method} does not work"):
        _require_same(model.mean_and_variance(checked)[0], expected)
    return model


def _kept(record: Record, arm: Arm, key: str, tell: Tell) -> tuple[dict[str, Any], Arrays] | None:
    """Return the fit that the folder keeps, if it is whole and up to date."""
    path = record.model_path(arm)
    try:
        meta, arrays = read_arrays(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, DamagedError):
        tell(f"Warning: the fit in {path} is damaged or cannot be read, so it is made again.")
        return None
    is_current = meta["key"] == key and not changed_files(record.home, meta["reads"])
    return (meta, arrays) if is_current else None


def _require_packages(record: Record, arm: Arm) -> None:
    """Refuse a user's package that is no longer the one that the arm's keys cover."""
    if packages := record.plan.methods[arm.method].packages:
        with open_bench(record, [arm], "fit"):
            if changed := [name for name, sha in packages.items() if package_digest(name) != sha]:
                raise InputError(
                    f"the package {changed[0]} has changed since the run. Run the experiment again"
                )


def _with_large_files(model: StoredModel, record: Record, linked: tuple[str, ...]) -> StoredModel:
    """Add the method's files that were too large for the record."""
    lacking, home = model.meta["lacking"], record.home or Path()
    large = {
        name: file_to_text(name, (home / name).read_bytes()) for name in lacking if name in linked
    }
    rest = [name for name in lacking if name not in large]
    return model.with_meta(files=model.meta["files"] | large, lacking=rest)


def _require_same(output: Floats, expected: Floats | None) -> None:
    if expected is not None and not np.allclose(output, expected, 1e-6, 1e-4 * np.ptp(expected)):
        raise InputError(
            "it predicts other values than its fit did. An estimator must keep what it learns in "
            "its own attributes, and the files that it reads must be under the method's `files`"
        )


def _fit(record: Record, arm: Arm, split: Split, checked: Floats) -> tuple[dict[str, Any], Arrays]:
    """Tune and fit on all rows. The search is stored like that of any split, so it runs once."""
    arm = arm.model_copy(update={"calibrates": not split.dataset.n_classes})
    for searched in record.plan.sources(arm) or [arm]:
        _search(record, searched, split, for_blend=bool(arm.sources))
    with open_bench(record, [arm], "fit") as bench:
        predictor = with_calibration(arm, split, bench.predictor(arm, split))
        (fits,) = predictor.train_apart([split.final(0)], 0, 1)
        fits = predictor.mend(fits, split, 0, 0)
        whole = predictor.join(fits)
        first, second = (whole.predict(checked) for _ in range(2))
        if first.diverged[0]:
            raise InputError(f"{arm.method} gives no finite prediction: it diverged")
        reads = {name: sha for trial in predictor.trials for name, sha in trial.reads.items()}
        model, arrays = _described(bench, predictor, fits, split)
        reads |= bench.reads()
    runs_code = any(component["code"] for component in model["components"])
    needed = reads if runs_code else {}
    model |= {"lacking": relative_names(needed), "warning": whole.warning}
    model["read_in_place"] = sorted(needed.keys() - model["lacking"])
    if np.array_equal(first.values, second.values):  # Some estimators predict at random.
        output = first.ensemble[0]
        arrays[_EXPECTED] = softmax(output, axis=1) if split.train.classes else output
    return {"model": model, "reads": reads}, arrays


def _described(
    bench: Bench, predictor: Predictor, fits: list[Trained], split: Split
) -> tuple[dict[str, Any], Arrays]:
    """Describe a predictor's fits as a StoredModel holds them."""
    components, arrays, with_code = [], Arrays(), []
    encoder = split.encoder.to_json()
    for position, (component, trained) in enumerate(zip(predictor.components, fits, strict=True)):
        spec = bench.record.plan.methods[component.method]
        code = spec.network or ("" if spec.base else spec.estimator)
        if trained.model:
            kind, (described, own) = "network", trained.model()
        else:
            assert trained.estimator
            pickle = partial(pickled, bench.workspace)
            kind, (described, own) = "estimator", trained.estimator.to_arrays(pickle)
        entry = component.model_dump(mode="json", exclude={"source", "trial"})
        entry["settings"] |= trained.chosen
        components.append(entry | {kind: described, "encoder": encoder, "code": code})
        arrays |= numbered(position, own)
        with_code += [spec] if code else []
    specs = [bench.record.plan.methods[one.method] for one in predictor.components]
    model = {
        "format": FORMAT,
        "fitted_on": "all rows",
        "brief": False,
        "n_rows": len(split.train),
        "components": components,
        "ranges": Ranges.fit(split.train).to_json(),
        "files": carried_files(bench.record, with_code),
        "packages": sorted({name for spec in with_code for name in spec.packages}),
        "libraries": library_versions(
            {name for spec in specs for name in spec.libraries}
            | {"sklearn" for spec in specs if spec.estimator}
        ),
    }
    if predictor.calibration:
        model["calibration"] = predictor.calibration.model_dump()
    return model, arrays


def _search(record: Record, arm: Arm, split: Split, *, for_blend: bool) -> None:
    """Finish an arm's search on all rows. Stored trials that cannot be used are set aside."""
    trials = record.whole_trials(arm, ALL_ROWS)
    reads = {name: sha for trial in trials for name, sha in trial.reads.items()}
    if changed_files(record.home, reads) or any(
        outdated_parts(one.versions)
        or (for_blend and one.value is not None and not one.has_predictions)
        for one in trials
    ):
        require_proposals(arm)
        record.set_aside(record.trials_path(arm, ALL_ROWS))
        trials = []
    if (search := Search(arm, split, trials)).done:
        return
    with open_bench(record, [arm], "fit") as bench:
        method = bench.method(arm)
        while not search.done:
            advance([search], method)
            search.save(record, bench.reads())
