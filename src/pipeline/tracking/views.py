"""The dashboard's saved views of an experiment. Without one it hides every metric and setting."""

import json
import re
import zlib
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import Any
from urllib.parse import quote, urlencode

import numpy as np
from mlflow import MlflowClient

from pipeline.analysis.metrics import METRICS
from pipeline.record.files import digest
from pipeline.record.schema import Plan
from pipeline.tracking.client import if_supported
from pipeline.tracking.runs import ORDER, OUTDATED, PlannedRun
from pipeline.tracking.values import as_params

METHODS = "One row a dataset and method"
_TAG = "mlflow.sharedViewState."
_KEY_PREFIX = "nclbench-"
_TAG_LENGTH = 5000  # the most that servers up to MLflow 3.12 take
_NAME, _DATE = "attributes.`Run Name`", "runDateAndNestInfo"
_METHOD, _EXPERIMENT = "tags.`method`", "attributes.`Experiment Name`"  # only beside others
_UNMIXED = ("trial", "sweep", OUTDATED)  # the kinds that a view of several leaves out
_DATE_WIDTH = 36  # The dashboard cannot hide this column.

Chart = dict[str, Any]
Runs = Sequence[PlannedRun]

_DECOMPOSED = ("resampled_mse", "cross_entropy/expected_loss")
_TERMS = (
    *("bias2", "variance", "covariance"),
    *(f"cross_entropy/{term}" for term in ("bias", "variance", "diversity")),
)
_COUNTS = ("n_splits", "n_diverged", "n_missing")
_LEADING_SETTINGS = ("lam", "n_members", "n_hidden")
_MOST_SETTINGS, _MOST_COLUMNS = 12, 40  # of settings in a chart, and in a table
_LINK_WIDTH = 62  # of a name that only opens its run, as other columns say what that is
_USUAL_WIDTH = 100  # of a column that a user adds


@dataclass(frozen=True)
class View:
    """A filter, order, columns and charts of runs. The dashboard keeps it in an experiment tag."""

    title: str
    runs: Runs
    tags: Sequence[str]  # those that select its runs
    columns: Sequence[str]
    charts: dict[str, list[Chart]] = field(default_factory=dict)  # by section
    order: str = f"tags.`{ORDER}`"  # any but the date's shows runs flat, and not under parents
    ascending: bool = True

    @property
    def search(self) -> str:
        kinds = {run.tags["kind"] for run in self.runs}
        terms = [f"= '{kinds.pop()}'"] if len(kinds) == 1 else [f"!= '{kind}'" for kind in _UNMIXED]
        tags = [f"tags.{tag} = '{self.runs[0].tags[tag]}'" for tag in self.tags]
        return " and ".join([*(f"tags.kind {term}" for term in terms), *tags])

    @property
    def key(self) -> str:
        return _KEY_PREFIX + digest(self.search)[:12]

    @property
    def saved(self) -> str:
        """The value of the view's tag. If that would be too long, the last charts are left out."""
        state = "deflate;" + b64encode(zlib.compress(json.dumps(self._state).encode())).decode()
        envelope = {"name": self.title[:200], "createdAt": 0, "state": state}
        saved = json.dumps(envelope, ensure_ascii=False)
        if len(saved) <= _TAG_LENGTH or not self.charts:
            return saved
        *others, (section, charts) = self.charts.items()
        fewer = dict(others) | ({section: charts[:-1]} if charts[1:] else {})
        return replace(self, charts=fewer).saved

    def link(self, address: str, *experiments: str) -> str:
        query = {"workflowType": "machine_learning", "viewStateShareKey": self.key}
        query |= {"compareRunsMode": "CHART"} if self.charts else {}
        page = f"experiments/{experiments[0]}/runs"
        if len(experiments) > 1:
            page, query["experiments"] = "compare-experiments/s", json.dumps(experiments)
        return f"{address}/#/{page}?{urlencode(query, quote_via=quote)}"

    @cached_property
    def _widths(self) -> dict[str, int]:
        """Widths at which no value misleads, also for the columns that a user may add."""
        widths = {key: min(14 + 15 * len(key.split("`")[1]) // 2, 220) for key in self.columns}
        if _METHOD in self.columns:  # Long headings give way, for the terms to fit 1,280 pixels.
            widths |= {key: 0 for key in widths if key.split("`")[1] in _TERMS and "/" in key}
        for run in self.runs:
            for group in ("metrics", "params", "tags"):
                for name, value in getattr(run, group).items():
                    key, width = f"{group}.`{name}`", _width(value)
                    if width > widths.get(key, inf if group == "tags" else _USUAL_WIDTH):
                        widths[key] = width
        return widths

    @property
    def _state(self) -> dict[str, Any]:
        longest = max((len(run.name) for run in self.runs), default=0)
        name_width = _LINK_WIDTH if _METHOD in self.columns else min(60 + 7 * longest, 450)
        state = {
            "searchFilter": self.search,
            "orderByKey": self.order,
            "orderByAsc": self.ascending,
            "selectedColumns": self.columns,
            "columnOrder": [_NAME, _DATE, *self.columns],
            "columnWidths": {_NAME: name_width, _DATE: _DATE_WIDTH} | self._widths,
            "runsHiddenMode": "SHOW_ALL",
        }
        if not self.charts:
            return state
        shown = {"display": True, "isReordered": True}
        return state | {
            "isAccordionReordered": True,
            "compareRunSections": [
                {"uuid": section, "name": section, "columns": min(len(charts), 2), **shown}
                for section, charts in self.charts.items()
            ],
            "compareRunCharts": [
                chart | {"uuid": f"{section} {at}", "metricSectionId": section}
                for section, charts in self.charts.items()
                for at, chart in enumerate(charts)
            ],
        }


def save_views(client: MlflowClient, experiment: str, views: Sequence[View]) -> None:
    """Replace our views of an experiment with these, and leave a user's own."""
    tags, wanted = client.get_experiment(experiment).tags, {_TAG + v.key: v.saved for v in views}
    for tag, saved in wanted.items():
        if tags.get(tag) != saved:
            client.set_experiment_tag(experiment, tag, saved)
    with if_supported():
        for tag in tags.keys() - wanted.keys():
            if tag.startswith(_TAG + _KEY_PREFIX):
                client.delete_experiment_tag(experiment, tag)


def planned_views(plan: Plan, runs: Runs) -> list[View]:
    """Plan views of all methods, all splits, each dataset, each sweep and each search."""
    return [
        *(table_view(group, METHODS) for group in _groups(runs, "method")),
        *(table_view(group, "One row a split") for group in _groups(runs, "split")),
        *(_dataset(plan, group) for group in _groups(runs, "method split", "data")),
        *(_sweep(plan, group) for group in _groups(runs, "sweep", "grid")),
        *(_trials(plan, group) for group in _groups(runs, "trial", "pair", "split")),
    ]


def _groups(runs: Runs, kinds: str, *tags: str) -> list[list[PlannedRun]]:
    groups: dict[tuple[str, ...], list[PlannedRun]] = {}
    for run in runs:
        if run.tags["kind"] in kinds.split():
            groups.setdefault(tuple(run.tags[tag] for tag in tags), []).append(run)
    return list(groups.values())


def table_view(runs: Runs, title: str) -> View:
    """Plan a table of runs. A run's name gives its dataset and method, so errors come next."""
    errors = _errors(runs)
    others = ["log_loss", *_DECOMPOSED, *_TERMS, "ambiguity", *_COUNTS]
    metrics = [*errors, *(f"{name}_se" for name in errors), *others]
    return View(title, runs, [], [_EXPERIMENT, *_columns(runs, "metrics", metrics)])


def _dataset(plan: Plan, runs: Runs) -> View:
    """Plan a dataset's view: each method's mean, and under it each split with its own settings."""
    dataset = runs[0].tags["dataset"]
    differing = {
        name
        for arm in plan.arms
        if (arm.dataset, arm.sweep) == (dataset, "")
        for name in as_params(arm.fixed | arm.search)
        if len({run.params.get(name) for run in runs}) > 1 or name in as_params(arm.search)
    }
    columns = [
        *_columns(runs, "tags", ["method", "scores_of"]),
        *_columns(runs, "metrics", _errors(runs)),
        *_columns(runs, "params", ["settings_of", *_LEADING_SETTINGS]),
        *_columns(runs, "metrics", [*_TERMS, *_DECOMPOSED]),
        *_columns(runs, "params", sorted(differing - {*_LEADING_SETTINGS})[:_MOST_COLUMNS]),
    ]
    return View(f"Methods on {dataset}", runs, ["data"], columns)


def _sweep(plan: Plan, runs: Runs) -> View:
    """Plan a sweep's view: the decomposed error, its terms and the final fits' error."""
    dataset, sweep = runs[0].tags["dataset"], runs[0].tags["sweep"]
    settings = _present(runs, "params", as_params(plan.sweeps[sweep].grid))[:_MOST_SETTINGS]
    metrics = _present(runs, "metrics", [*_DECOMPOSED, *_TERMS, *_errors(runs)])
    charts = {f"Against {setting}": _scatters([setting], metrics) for setting in settings}
    if len(settings) > 1:
        charts["All settings"] = _parallel(settings, metrics)
    columns = _columns(runs, "params", settings) + _columns(runs, "metrics", metrics)
    title = f"Sweep {sweep} on {dataset}"
    return View(title, runs, ["grid"], columns, charts if metrics else {})


def _trials(plan: Plan, runs: Runs) -> View:
    """Plan the view of one split's trials, with the best first."""
    dataset, method, split = (runs[0].tags[tag] for tag in ("dataset", "method", "split"))
    place = dataset, method, ""
    search = next(arm.search for arm in plan.arms if (arm.dataset, arm.method, arm.sweep) == place)
    settings, score = list(as_params(search))[:_MOST_SETTINGS], f"validation_{runs[0].error}"
    charts = {
        "All settings": _parallel(settings, [score]),
        "Each setting": _scatters(settings, [score]),
    }
    return View(
        f"Trials of {method} on {dataset}" + ("" if split == "0" else f", split {split}"),
        runs,
        ["pair", "split"],
        _columns(runs, "metrics", [score]) + _columns(runs, "params", settings),
        charts if settings and _present(runs, "metrics", [score]) else {},
        f"metrics.`{score}`",
        not METRICS[runs[0].error].higher_is_better,
    )


def _errors(runs: Runs) -> list[str]:
    """Return the metrics that name the winners on these runs' datasets."""
    return [name for name in METRICS if any(run.error == name for run in runs)]


def _present(runs: Runs, group: str, names: Iterable[str]) -> list[str]:
    """Return the names that some run has among its "metrics", "params" or "tags"."""
    return [name for name in dict.fromkeys(names) if any(name in getattr(r, group) for r in runs)]


def _columns(runs: Runs, group: str, names: Iterable[str]) -> list[str]:
    return [f"{group}.`{name}`" for name in _present(runs, group, names)]


def _width(value: float | str) -> int:
    """Return the pixels that a cell needs. The dashboard cuts a value's end, exponent and all."""
    positional = isinstance(value, float) and 1e-6 <= abs(value) < 1e21  # as JavaScript prints it
    text = np.format_float_positional(float(value), trim="-") if positional else str(value)
    leading = re.fullmatch(r"(-?(?:0\.0*\d{3}|\d+\.\d{2}))\d+", text)
    each = 7 if text[:1].isalpha() else 8.5
    return min(max(round(26 + each * len(leading[1] + "…" if leading else text)), 75), 260)


def _parallel(settings: Sequence[str], metrics: Sequence[str]) -> list[Chart]:
    """Plan a chart of parallel coordinates that end in the first metric."""
    return [{"type": "PARALLEL", "selectedParams": settings, "selectedMetrics": metrics[:1]}]


def _scatters(settings: Sequence[str], metrics: Sequence[str]) -> list[Chart]:
    return [
        {
            "type": "SCATTER",
            "xaxis": {"key": setting, "type": "PARAM"},
            "yaxis": {"key": metric, "type": "METRIC"},
        }
        for setting in settings
        for metric in metrics
    ]
