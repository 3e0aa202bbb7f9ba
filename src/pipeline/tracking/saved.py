"""A view of runs in the form in which the dashboard keeps one: a tag of the experiment."""

import json
import zlib
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urlencode

from mlflow import MlflowClient
from mlflow.entities import Experiment

from pipeline.record.files import digest
from pipeline.tracking.store import if_supported

_TAG = "mlflow.sharedViewState."
_OURS = "nclbench-"
_TAG_LENGTH = 5000  # the most that servers up to MLflow 3.12 take
_NAME, _DATE = "attributes.`Run Name`", "runDateAndNestInfo"
_DATE_WIDTH = 50  # The dashboard cannot hide this column.

Chart = dict[str, Any]


@dataclass(frozen=True)
class View:
    topic: str  # views of one topic are alike, and only the first few are linked
    title: str
    search: str
    order: str  # any order but the date's shows runs as a flat list, without their parents
    name_width: int
    columns: dict[str, int]  # in order, with their widths in pixels
    charts: dict[str, list[Chart]] = field(default_factory=dict)  # by section

    @property
    def key(self) -> str:
        """`navigation.js` reads the ending."""
        return _OURS + digest([self.topic, self.search])[:12] + ("-charts" if self.charts else "")

    @property
    def saved(self) -> str:
        """The tag's value. Where that would be too long, it goes without its last charts."""
        state = "deflate;" + b64encode(zlib.compress(json.dumps(self._state).encode())).decode()
        envelope = {"name": self.title[:200], "createdAt": 0, "state": state}
        saved = json.dumps(envelope, ensure_ascii=False)
        if len(saved) <= _TAG_LENGTH or not self.charts:
            return saved
        *others, (section, charts) = self.charts.items()
        fewer = dict(others) | ({section: charts[:-1]} if charts[1:] else {})
        return replace(self, charts=fewer).saved

    def link(self, address: str, experiments: Sequence[str]) -> str:
        query = {"workflowType": "machine_learning", "viewStateShareKey": self.key}
        query |= {"compareRunsMode": "CHART"} if self.charts else {}
        page = f"experiments/{experiments[0]}/runs"
        if len(experiments) > 1:
            page, query["experiments"] = "compare-experiments/s", json.dumps(experiments)
        return f"{address}/#/{page}?{urlencode(query, quote_via=quote)}"

    @property
    def _state(self) -> dict[str, Any]:
        widths = {_NAME: self.name_width, _DATE: _DATE_WIDTH} | self.columns
        state = {
            "searchFilter": self.search,
            "orderByKey": self.order,
            "orderByAsc": True,
            "selectedColumns": list(self.columns),
            "columnOrder": list(widths),
            "columnWidths": widths,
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


def save_views(client: MlflowClient, experiment: Experiment, views: Sequence[View]) -> None:
    """Make these our views of the experiment. A user's own stay."""
    for view in views:
        if experiment.tags.get(_TAG + view.key) != view.saved:
            save_view(client, experiment.experiment_id, view)
    with if_supported():
        for tag in experiment.tags.keys() - {_TAG + view.key for view in views}:
            if tag.startswith(_TAG + _OURS):
                client.delete_experiment_tag(experiment.experiment_id, tag)


def save_view(client: MlflowClient, experiment: str, view: View) -> None:
    client.set_experiment_tag(experiment, _TAG + view.key, view.saved)
