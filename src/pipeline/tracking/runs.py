"""The runs that a record should have in MLflow. Nothing here opens a store."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.analysis.prediction import Prediction
from pipeline.display.figures import joint_looks
from pipeline.errors import InputError
from pipeline.record.files import content_digest, digest, slug
from pipeline.record.schema import Arm, Params, Plan
from pipeline.record.store import Record
from pipeline.results.arms import ArmResult
from pipeline.results.comparisons import deciding_metric
from pipeline.results.frames import Results
from pipeline.results.model import StoredModel, describe_rows, first_split_model
from pipeline.results.reduction import Reduction, Row
from pipeline.tracking import values
from pipeline.tracking.values import History

OUTDATED = "outdated"  # the kind of a run that stays only for its registered model
MODEL_PATH = "model"  # among a run's artifacts
CAPTIONS = "figures/captions.txt"
COLOUR, TABLES = "mlflow.runColor", "mlflow.loggedArtifacts"  # tags that the dashboard reads
ORDER = "nclbench.order"  # the tag by which views sort
_FEW_DATASETS = 5  # that each get a copy of a figure that shows them all
Pair = tuple[str, str]  # a dataset and a method


@dataclass(frozen=True, eq=False, kw_only=True)
class PlannedRun:
    """The contents that one MLflow run should have."""

    key: str  # what the run is about: the same for as long as that is in the plan
    parent: str = ""  # a key
    name: str
    tags: dict[str, str]
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    histories: dict[str, History] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # by path among the artifacts
    model: StoredModel | None = None
    error: str = ""  # the metric by which it is judged
    seconds: float = 0.0  # of training, which MLflow shows as the duration

    @property
    def points(self) -> dict[str, History]:
        """The metrics and the histories, which are one thing to MLflow."""
        return {name: [(0, value)] for name, value in self.metrics.items()} | self.histories

    @property
    def paths(self) -> list[str]:
        return [*self.files, *([MODEL_PATH] if self.model else [])]

    @cached_property
    def model_digest(self) -> str:
        return digest(self.model.meta, self.model.arrays)[:32] if self.model else ""

    @cached_property
    def digest(self) -> str:
        """A digest of everything that the run holds."""
        files = {path: content_digest(content) for path, content in self.files.items()}
        contents = [self.name, self.tags, self.params, self.points, self.seconds]
        return digest([contents, files, self.model_digest])[:32]


def planned_runs(results: Results, beside: Sequence[Plan] = ()) -> Iterator[PlannedRun]:
    """Plan a run for each result so far, parents first. Colours differ from those `beside` too."""
    record, looks = results.record, joint_looks([results.plan, *beside])
    rows_of = cache(lambda dataset: describe_rows(record, results.plan.datasets[dataset]))
    pairs: dict[Pair, list[ArmResult]] = {}
    for result in results.arms:
        pairs.setdefault((result.arm.dataset, result.arm.method), []).append(result)
    trials = results.plan.tracking.trials
    begun = [pair for pair, arms in pairs.items() if any(_children(arms, trials))]
    for pair, figures in _figures(record.folder, begun).items():
        parent, model = _method_run(pairs[pair]), _model(record, pairs[pair][0], rows_of)
        parent = replace(parent, files=parent.files | figures, model=model)
        for run in (parent, *_children(pairs[pair], trials)):
            # Trials are compared within a method, so they have no colour of ours.
            colour = {} if run.tags["kind"] == "trial" else {COLOUR: looks[pair[1]].color}
            yield replace(run, tags=run.tags | colour)


def _model(record: Record, result: ArmResult, rows_of: Callable[[str], Row]) -> StoredModel | None:
    """Return a headline arm's first final fit, if it was stored and did not diverge."""
    arm = result.arm
    outcome = record.read_outcome(arm, 0) if 0 in result.splits and not arm.sweep else None
    if outcome is None or outcome.metadata.model is None:
        return None
    if Prediction.final(outcome).diverged[0]:
        return None
    return first_split_model(record, result.method, outcome, rows_of(arm.dataset))


def _children(arms: list[ArmResult], trials: str) -> Iterator[PlannedRun]:
    """Yield the runs under a method's: its splits with their trials, and its sweeps' points."""
    for at, result in enumerate(arms):
        if result.arm.sweep and result.splits:
            yield _point_run(result, at)
        for split in range(0 if result.arm.sweep else result.arm.n_splits):
            if split in result.splits or result.searches.get(split):
                yield _split_run(result, split)
                if trials == "all" or (trials, split) == ("first", 0):
                    yield from _trial_runs(result, split)


def _method_run(arms: list[ArmResult]) -> PlannedRun:
    """Plan a method's run. If only sweeps use the method, the run just holds their points."""
    arm, dataset = arms[0].arm, arms[0].dataset
    about = arms[0].method.model_dump(include={"base", "loss", "network", "estimator"})
    about["blend"] = ", ".join(sorted(arm.sources))
    tags = _tags(arm, "method") | {"task": dataset.task, "dataset_digest": dataset.digest}
    tags |= {name: value for name, value in about.items() if value} | {ORDER: _pair(arm)}
    run = PlannedRun(key=_pair(arm), name=_title(arm), tags=tags)
    if arm.sweep:
        splits = [split for result in arms for split in result.splits.values()]
        return replace(run, tags=tags | _provenance(splits))
    return _over_splits(arms[0], replace(run, params=values.split_params(dataset.splits)))


def _point_run(result: ArmResult, at: int) -> PlannedRun:
    arm = result.arm
    tags = {"sweep": arm.sweep, "grid": f"{slug(arm.dataset)}/{slug(arm.sweep)}"}
    run = PlannedRun(
        key=f"{_pair(arm)}/sweep/{slug(arm.sweep)}/{digest(arm.point)[:16]}",
        parent=_pair(arm),
        name=f"{_title(arm)} · sweep {arm.sweep}" + (f": {result.point_text}" if arm.point else ""),
        tags=_tags(arm, "sweep") | tags | {ORDER: f"{_pair(arm)} {at:06}"},
    )
    return _over_splits(result, run)


def _over_splits(result: ArmResult, run: PlannedRun) -> PlannedRun:
    """Add an arm's settings and its means over splits to a method's run or a sweep point's."""
    arm, splits = result.arm, list(result.splits.values())
    terms = [values.terms(one) | _costs(result, split) for split, one in result.splits.items()]
    metrics = pd.DataFrame(terms).mean().to_dict()
    for name, estimate in result.estimates.items():
        metrics |= {name: estimate.mean, f"{name}_se": estimate.se}
    metrics["n_splits"] = len(splits) - result.n_diverged
    metrics |= {"n_diverged": result.n_diverged, "n_missing": len(result.absent)}
    if arm.resampling.repeats:
        metrics["n_diverged_resamples"] = result.n_diverged_resamples
    settings = _settings(result, 0)
    params = values.as_params(settings | arm.point) | values.protocol(arm)
    # Beside means over splits, one split's settings must say whose they are.
    same = all(settings.items() <= _settings(result, at).items() for at in result.splits)
    params["settings_of"] = "picks.json" if arm.sources else "all splits" if same else "split 0"
    histories = values.checkpoint_histories(splits)
    if first := result.splits.get(0):
        histories |= values.learning_curves(first, "first_split/")
    rows = [
        {"split": split, "n_diverged": reduction.n_diverged, **reduction.scores}
        | values.terms(reduction)
        | {f"params.{name}": value for name, value in result.params[split].items()}
        for split, reduction in result.splits.items()
    ]
    files = values.table("splits.json", rows) | _picks(result, result.splits)
    scores_of = f"mean of {metrics['n_splits']}"
    scores_of += f" of {arm.n_splits}" if metrics["n_splits"] < arm.n_splits else ""
    tags = {"complete": str(not result.absent).lower(), "scores_of": scores_of}
    return replace(
        run,
        tags=run.tags | tags | _provenance(splits) | _tables(files),
        params=params | run.params,
        metrics=values.finite(metrics),
        histories=histories,
        files=files,
        error=deciding_metric(result.dataset).name,
        seconds=sum(_seconds(result, split) for split in range(arm.n_splits)),
    )


def _split_run(result: ArmResult, split: int) -> PlannedRun:
    arm, trials = result.arm, result.searches.get(split, [])
    rows = [
        trial.model_dump(include={"number", "value", "work", "seconds"})
        | {f"params.{name}": value for name, value in (trial.params | trial.chosen).items()}
        for trial in trials
    ]
    files = values.table("trials.json", rows) | _picks(result, result.splits.keys() & {split})
    tags = _tags(arm, "split") | {"split": str(split), "complete": "false"} | _tables(files)
    tags |= {"scores_of": f"split {split}", ORDER: f"{_pair(arm)} {split:06}"}
    metrics, histories = dict[str, Any](), values.trial_histories(trials, result.tuning_metric)
    if reduction := result.splits.get(split):
        tags |= {"complete": "true", "seed": str(reduction.metadata.seed)}
        tags |= _provenance([reduction])
        metrics = reduction.scores | values.terms(reduction, intervals=True) | _costs(result, split)
        metrics["n_diverged"] = reduction.n_diverged
        metrics["n_diverged_resamples"] = reduction.resamples.get("n_diverged")
        metrics["best_trial"] = reduction.metadata.best_trial
        histories |= values.learning_curves(reduction) | values.checkpoint_histories([reduction])
    return PlannedRun(
        key=f"{_pair(arm)}/split/{split}",
        parent=_pair(arm),
        name=f"{_title(arm)} · split {split}",
        tags=tags,
        params=values.as_params(_settings(result, split)),
        metrics=values.finite(metrics),
        histories=histories,
        files=files,
        error=deciding_metric(result.dataset).name,
        seconds=_seconds(result, split),
    )


def _picks(result: ArmResult, splits: Iterable[int]) -> dict[str, bytes]:
    """Return the table of what a blend picked on these splits, with each pick's settings."""
    rows = [
        {"split": split, "source": pick.method, "trial": pick.trial, "weight": pick.weight}
        | {f"params.{name}": value for name, value in pick.settings.items()}
        for split in splits
        for pick in result.picks(split)
    ]
    return values.table("picks.json", rows)


def _trial_runs(result: ArmResult, split: int) -> Iterator[PlannedRun]:
    arm = result.arm
    metric = f"validation_{result.tuning_metric.name}"
    for trial in result.searches.get(split, []):
        diverged = trial.value is None and not trial.pruned
        state = {"split": str(split), "diverged": str(diverged).lower()}
        if trial.pruned:
            state["pruned"] = "true"
        yield PlannedRun(
            key=f"{_pair(arm)}/split/{split}/trial/{trial.number}",
            parent=f"{_pair(arm)}/split/{split}",
            name=f"{_title(arm)} · split {split} · trial {trial.number}",
            tags=_tags(arm, "trial") | state,
            params=values.as_params(result.settings | trial.params | trial.chosen),
            metrics=values.finite({metric: trial.value, "trial": trial.number}),
            error=result.tuning_metric.name,
            seconds=trial.seconds,
        )


def _settings(result: ArmResult, split: int) -> Params:
    """Return the default, fixed and chosen settings under the same names."""
    if reduction := result.splits.get(split):
        return result.settings | reduction.metadata.settings | result.params[split]
    return result.settings


def _seconds(result: ArmResult, split: int) -> float:
    """Return the time of one split's trials, final fits and resamples."""
    seconds = sum(trial.seconds for trial in result.searches.get(split, []))
    if reduction := result.splits.get(split):
        final_fits = reduction.metadata.fit_seconds * result.dataset.splits.initialisations
        seconds += final_fits + reduction.metadata.resample_seconds
    return seconds


def _pair(arm: Arm) -> str:
    return f"{slug(arm.dataset)}/{slug(arm.method)}"


def _title(arm: Arm) -> str:
    return f"{arm.dataset} · {arm.method}"


def _tags(arm: Arm, kind: str) -> dict[str, str]:
    """Return the tags of every run. `pair` and `data` are slugs, and so are safe in a filter."""
    names = {"dataset": arm.dataset, "method": arm.method}
    return {"kind": kind, **names, "pair": _pair(arm), "data": slug(arm.dataset)}


def _costs(result: ArmResult, split: int) -> dict[str, float]:
    """Return the sizes and times that a split's result has."""
    names = {"n_members", "n_parameters", "fit_seconds", "fit_cpu_seconds", "predict_seconds"}
    costs = result.splits[split].metadata.model_dump(include=names)
    if costs["fit_cpu_seconds"] is not None:
        costs["tune_cpu_seconds"] = result.tuning_times(split)["tune_cpu_seconds"]
    return values.finite(costs)


def _provenance(splits: Sequence[Reduction]) -> dict[str, str]:
    """Return tags for the code that ran the splits. Each lists every version that took part."""
    fields = {"code_version": "version", "code_digest": "code", "commit": "commit"}
    ran = [split.metadata.provenance for split in splits]
    found = {tag: {getattr(one, name) for one in ran} - {""} for tag, name in fields.items()}
    return {tag: ", ".join(sorted(texts)) for tag, texts in found.items() if texts}


def _tables(files: dict[str, bytes]) -> dict[str, str]:
    """Return the tag by which the dashboard and `load_table` know a table from other JSON."""
    listed = [{"path": path, "type": "table"} for path in files]
    return {TABLES: json.dumps(listed)} if listed else {}


def _figures(folder: Path, pairs: Sequence[Pair]) -> dict[Pair, dict[str, bytes]]:
    """Give each pair the report's figures that show it, and their captions, by path.

    A figure of many datasets goes to each method's first pair alone, since it grows with them.
    """
    index, files = folder / "figures" / "index.json", {pair: dict[str, bytes]() for pair in pairs}
    showing: dict[str, list[Pair]] = defaultdict(list)  # by a figure's dataset
    for pair in pairs:
        showing[pair[0]].append(pair)
    firsts = {pair[1]: pair for pair in reversed(pairs)}
    showing[""] = [*(pairs if len(showing) <= _FEW_DATASETS else firsts.values())]
    captions: dict[Pair, str] = defaultdict(str)
    try:
        entries = json.loads(index.read_bytes()) if index.exists() else []
        for entry in sorted(entries, key=lambda entry: bool(entry["dataset"])):
            if not (path := index.with_name(f"{entry['stem']}.png")).exists():
                continue
            content = path.read_bytes()
            for pair in showing[entry["dataset"] or ""]:
                if not entry["methods"] or pair[1] in entry["methods"]:
                    files[pair][f"figures/{path.name}"] = content
                    captions[pair] += f"{path.name}\n{entry['caption']}\n\n"
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{index} is damaged. Run `nclbench report` to write it again") from error
    for pair, text in captions.items():
        files[pair][CAPTIONS] = text.encode()
    return files
