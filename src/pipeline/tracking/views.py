"""Saved views of an experiment's runs: a filter, the columns that matter, and charts.

Without one the dashboard hides every metric and setting. MLflow keeps them as experiment tags.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from pipeline.analysis.metrics import METRICS
from pipeline.record.files import digest, slug
from pipeline.record.schema import Plan
from pipeline.results.standings import deciding_metric
from pipeline.tracking.runs import PlannedRun
from pipeline.tracking.values import as_params

VIEW = "mlflow.sharedViewState.nclbench-"

_TERMS = ("bias2", "variance", "covariance", "ambiguity")
_CLASS_TERMS = tuple(f"cross_entropy/{term}" for term in ("bias", "variance", "diversity"))
_COUNTS = ("n_splits", "n_diverged", "n_missing")
_MOST_SETTINGS = 12  # in a chart or a table; a tag holds 20,000 characters

Chart = dict[str, Any]


@dataclass(frozen=True)
class View:
    kind: str  # of its runs
    title: str
    search: str
    order: str  # any order but the date's shows runs as a flat list, without their parents
    columns: tuple[str, ...]
    charts: tuple[Chart, ...] = ()

    @property
    def tag(self) -> str:
        return VIEW + digest(self.search)[:12]

    @property
    def saved(self) -> str:
        """The tag's value."""
        state = {
            "searchFilter": self.search,
            "orderByKey": self.order,
            "orderByAsc": True,
            "selectedColumns": self.columns,
            "runsHiddenMode": "SHOW_ALL",
        }
        if self.charts:
            shown = {"display": True, "isReordered": True}
            state |= {
                "isAccordionReordered": True,
                "compareRunSections": [
                    {"uuid": "PARALLEL", "name": "All settings", "columns": 1, **shown},
                    {"uuid": "SCATTER", "name": "Each setting", "columns": 2, **shown},
                ],
                "compareRunCharts": [
                    chart | {"uuid": f"chart-{at}", "metricSectionId": chart["type"]}
                    for at, chart in enumerate(self.charts)
                ],
            }
        return json.dumps({"name": self.title[:200], "createdAt": 0, "state": json.dumps(state)})

    def link(self, address: str, experiment: str) -> str:
        query = {
            "workflowType": "machine_learning",
            "viewStateShareKey": self.tag.removeprefix("mlflow.sharedViewState."),
        }
        query |= {"compareRunsMode": "CHART"} if self.charts else {}
        return f"{address}/#/experiments/{experiment}/runs?{urlencode(query)}"


def planned_views(plan: Plan, runs: Sequence[PlannedRun]) -> list[View]:
    """Plan views of the methods, the splits, each method's trials and each sweep."""
    groups: dict[tuple[str, ...], list[PlannedRun]] = {}
    for run in runs:
        tags = run.tags
        within = {"trial": ("dataset", "method"), "sweep": ("dataset", "sweep")}.get(tags["kind"])
        groups.setdefault((tags["kind"], *(tags[name] for name in within or ())), []).append(run)
    return list(_views(plan, groups))


def _views(plan: Plan, groups: dict[tuple[str, ...], list[PlannedRun]]) -> Iterator[View]:
    searched = {(arm.dataset, arm.method): arm.search for arm in plan.arms if not arm.sweep}
    decisive = {deciding_metric(dataset).name for dataset in plan.datasets.values()}
    errors = [name for name in METRICS if name in decisive]
    for (kind, *names), runs in groups.items():
        search = f"tags.kind = '{kind}'"
        if kind == "trial":
            dataset, method = names
            settings = list(as_params(searched[dataset, method]))[:_MOST_SETTINGS]
            metrics = sorted({name for run in runs for name in run.metrics} - {"trial"})
            yield View(
                kind,
                f"Trials of {method} on {dataset}",
                f"{search} and tags.pair = '{runs[0].tags['pair']}'",
                _columns("metrics", metrics or ["trial"])[0],
                _columns("metrics", metrics) + _columns("params", settings),
                _charts(settings, metrics),
            )
        elif kind == "sweep":
            dataset, sweep = names
            grid = as_params(plan.sweeps[sweep].grid)
            settings = [x for x in grid if any(x in run.params for run in runs)][:_MOST_SETTINGS]
            metrics = _present(runs, (*errors, *_TERMS[:3], *_CLASS_TERMS))
            yield View(
                kind,
                f"Sweep {sweep} on {dataset}",
                f"{search} and tags.grid = '{slug(dataset)}/{slug(sweep)}'",
                "tags.`pair`",
                _columns("params", settings) + _columns("metrics", metrics),
                _charts(settings, metrics),
            )
        else:
            scores = [name + end for name in errors for end in ("", "_se")]
            metrics = _present(runs, (*scores, "log_loss", *_TERMS, *_COUNTS))
            title = "One row a dataset and method" if kind == "method" else "One row a split"
            yield View(kind, title, search, "tags.`pair`", _columns("metrics", metrics))


def _present(runs: Sequence[PlannedRun], metrics: Sequence[str]) -> list[str]:
    return [name for name in dict.fromkeys(metrics) if any(name in run.metrics for run in runs)]


def _columns(group: str, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{group}.`{name}`" for name in names)


def _charts(settings: Sequence[str], metrics: Sequence[str]) -> tuple[Chart, ...]:
    """Parallel coordinates that end in the first metric, and each metric against each setting."""
    parallel = {"type": "PARALLEL", "selectedParams": settings, "selectedMetrics": metrics[:1]}
    scatters = (
        {
            "type": "SCATTER",
            "xaxis": {"key": setting, "type": "PARAM"},
            "yaxis": {"key": metric, "type": "METRIC"},
        }
        for setting in settings
        for metric in metrics
    )
    return (parallel, *scatters) if settings and metrics else ()
