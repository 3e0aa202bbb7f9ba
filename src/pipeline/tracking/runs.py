"""The runs that a record should have in MLflow. Nothing here opens a store."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

from pipeline.record.files import digest, slug
from pipeline.record.schema import Unit, diverged
from pipeline.report.reduction import Reduction
from pipeline.report.results import Results
from pipeline.tracking import values
from pipeline.tracking.figures import read_figures
from pipeline.tracking.model import StoredModel, describe_rows
from pipeline.tracking.values import History


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    key: str  # what the run is about: the same for as long as that is in the plan
    parent: str = ""  # a key
    name: str
    tags: dict[str, str]
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    histories: dict[str, History] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # by path among the artifacts
    model: StoredModel | None = None

    @cached_property
    def digest(self) -> str:
        """Of all that the run holds."""
        files = {path: sha256(content).hexdigest() for path, content in self.files.items()}
        model = self.model and digest(self.model.meta, self.model.arrays)
        held = [self.name, self.tags, self.params, self.metrics, self.histories, files, model]
        return digest(held)[:32]


def planned_runs(results: Results) -> list[Run]:
    """A run for all that has a result so far. Parents come before their children."""
    return list(_Planner(results).runs())


class _Planner:
    def __init__(self, results: Results) -> None:
        self.results, self.plan = results, results.plan
        self.figures = read_figures(results.record.folder)
        self.rows: dict[str, dict[str, Any]] = {}
        self.summary: dict[int, list[dict[Any, Any]]] = {}
        for row in results.summary.to_dict("records"):
            self.summary.setdefault(row["unit"], []).append(row)

    def runs(self) -> Iterator[Run]:
        pairs: dict[tuple[str, str], list[int]] = {}
        for index, unit in self.results.units.items():
            pairs.setdefault((unit.dataset, unit.method), []).append(index)
        for indices in pairs.values():
            children = [run for index in indices for run in self._children(index)]
            if children:
                yield self._method(indices)
                yield from children

    def _children(self, index: int) -> Iterator[Run]:
        unit = self.results.units[index]
        if unit.sweep:
            if self._found(index):
                yield self._point(index)
            return
        shown = {"none": 0, "first": 1, "all": unit.n_splits}[self.plan.tracking.trials]
        for split in range(unit.n_splits):
            if (index, split) in self.results.reductions or self.results.studies.get(
                (index, split)
            ):
                yield self._split(index, split)
                if split < shown:
                    yield from self._trials(index, split)

    def _method(self, indices: list[int]) -> Run:
        """A method that only sweeps use has no headline unit, and its run just holds the points."""
        index = indices[0]
        unit = self.results.units[index]
        dataset, method = self.plan.datasets[unit.dataset], self.plan.methods[unit.method]
        about = method.model_dump(include={"base", "loss", "estimator"})
        tags = _tags(unit, "method") | {"task": dataset.task, "dataset_digest": dataset.digest}
        tags |= {name: value for name, value in about.items() if value}
        own: dict[str, Any] = {"tags": tags, "files": {}}
        if unit.sweep:
            tags |= _provenance([each for at in indices for each in self._found(at).values()])
        else:
            own = self._over_splits(index, tags) | {"model": self._model(index)}
            own["params"] |= values.as_params(dataset.splits.model_dump(), "splits.")
        own["files"] |= self.figures.files(unit.dataset, unit.method)
        return Run(key=_pair(unit), name=_title(unit), **own)

    def _point(self, index: int) -> Run:
        unit = self.results.units[index]
        point = ", ".join(f"{name}={value}" for name, value in sorted(unit.point.items()))
        tags = {"sweep": unit.sweep, "grid": f"{slug(unit.dataset)}/{slug(unit.sweep)}"}
        return Run(
            key=f"{_pair(unit)}/sweep/{slug(unit.sweep)}/{digest(unit.point)[:16]}",
            parent=_pair(unit),
            name=f"{_title(unit)} · sweep {unit.sweep}" + (f": {point}" if point else ""),
            **self._over_splits(index, _tags(unit, "sweep") | tags),
        )

    def _over_splits(self, index: int, tags: dict[str, str]) -> dict[str, Any]:
        """What a method's run and a sweep point's have in common, as fields of `Run`."""
        unit, found = self.results.units[index], self._found(index)
        splits = list(found.values())
        metrics = values.means(values.terms(each) | _sizes(each) for each in splits)
        for row in self.summary[index]:
            metrics |= {row["metric"]: row["mean"], f"{row['metric']}_se": row["se"]}
        counts = self.summary[index][0]
        metrics |= {name: counts[name] for name in ("n_splits", "n_diverged", "n_missing")}
        if unit.resampling.repeats:
            metrics["n_diverged_resamples"] = sum(s.resamples.get("n_diverged", 0) for s in splits)
        params = values.as_params(unit.fixed | unit.point) | values.protocol(unit)
        histories = values.checkpoint_histories(splits)
        if first := found.get(0):
            chosen = {k: v for k, v in first.facts.params.items() if k not in unit.fixed}
            params |= values.as_params(chosen, "first_split.")
            histories |= values.learning_curves(first, "first_split/")
        rows = [
            {"split": split, "n_diverged": each.n_diverged, **each.scores, **values.terms(each)}
            | {f"params.{name}": value for name, value in each.facts.params.items()}
            for split, each in found.items()
        ]
        files = {"splits.json": values.table(rows)} if rows else {}
        complete = {"complete": str(len(found) == unit.n_splits).lower()}
        return {
            "tags": tags | complete | _provenance(splits) | _tables(files),
            "params": params,
            "metrics": values.finite(metrics),
            "histories": histories,
            "files": files,
        }

    def _split(self, index: int, split: int) -> Run:
        unit = self.results.units[index]
        trials = self.results.studies.get((index, split), [])
        rows = [
            trial.model_dump(include={"number", "value", "work", "seconds"})
            | {f"params.{name}": value for name, value in trial.params.items()}
            for trial in trials
        ]
        files = {"trials.json": values.table(rows)} if rows else {}
        tags = _tags(unit, "split") | {"split": str(split), "complete": "false"} | _tables(files)
        params, metrics, histories = unit.fixed, dict[str, Any](), values.trial_histories(trials)
        if each := self.results.reductions.get((index, split)):
            tags |= {"complete": "true", "seed": str(each.facts.seed)} | _provenance([each])
            params = each.facts.params
            metrics = each.scores | values.terms(each, intervals=True) | _sizes(each)
            metrics["n_diverged"] = each.n_diverged
            metrics["n_diverged_resamples"] = each.resamples.get("n_diverged")
            metrics["best_trial"] = each.facts.best_trial
            histories |= values.learning_curves(each) | values.checkpoint_histories([each])
        return Run(
            key=f"{_pair(unit)}/split/{split}",
            parent=_pair(unit),
            name=f"{_title(unit)} · split {split}",
            tags=tags,
            params=values.as_params(params),
            metrics=values.finite(metrics),
            histories=histories,
            files=files,
        )

    def _trials(self, index: int, split: int) -> Iterator[Run]:
        unit = self.results.units[index]
        regression = self.plan.datasets[unit.dataset].task == "regression"
        metric = "validation_" + ("mse" if regression else unit.tuning.class_metric)
        for trial in self.results.studies.get((index, split), []):
            state = {"split": str(split), "diverged": str(trial.value is None).lower()}
            yield Run(
                key=f"{_pair(unit)}/split/{split}/trial/{trial.number}",
                parent=f"{_pair(unit)}/split/{split}",
                name=f"{_title(unit)} · split {split} · trial {trial.number}",
                tags=_tags(unit, "trial") | state,
                params=values.as_params(unit.fixed | trial.params),
                metrics=values.finite({metric: trial.value, "trial": trial.number}),
            )

    def _model(self, index: int) -> StoredModel | None:
        unit, record = self.results.units[index], self.results.record
        outcome = record.read_outcome(unit, 0) if (index, 0) in self.results.reductions else None
        if outcome is None or outcome.facts.model is None or diverged(outcome.final)[0]:
            return None
        if unit.dataset not in self.rows:
            self.rows[unit.dataset] = describe_rows(record, self.plan.datasets[unit.dataset])
        return StoredModel(outcome.facts.model | self.rows[unit.dataset], outcome.model)

    def _found(self, index: int) -> dict[int, Reduction]:
        splits, read = range(self.results.units[index].n_splits), self.results.reductions
        return {split: read[index, split] for split in splits if (index, split) in read}


def _pair(unit: Unit) -> str:
    return f"{slug(unit.dataset)}/{slug(unit.method)}"


def _title(unit: Unit) -> str:
    return f"{unit.dataset} · {unit.method}"


def _tags(unit: Unit, kind: str) -> dict[str, str]:
    """`pair` is safe in a filter, whatever the names."""
    return {"kind": kind, "dataset": unit.dataset, "method": unit.method, "pair": _pair(unit)}


def _sizes(each: Reduction) -> dict[str, float]:
    names = {"n_members", "n_parameters", "fit_seconds"}
    return values.finite(each.facts.model_dump(include=names))


def _provenance(splits: Sequence[Reduction]) -> dict[str, str]:
    """Splits that were run by different versions list them all."""
    fields = {"code_version": "version", "code_digest": "code", "commit": "commit"}
    tags = {
        tag: ", ".join(sorted({getattr(each.facts.provenance, name) for each in splits} - {""}))
        for tag, name in fields.items()
    }
    return {tag: value for tag, value in tags.items() if value}


def _tables(files: dict[str, bytes]) -> dict[str, str]:
    """The tag by which the dashboard and `load_table` know a table from other JSON."""
    listed = [{"path": path, "type": "table"} for path in files]
    return {"mlflow.loggedArtifacts": json.dumps(listed)} if listed else {}
