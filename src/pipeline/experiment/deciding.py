"""The key `metric`: which score tunes the methods and names the winner on each dataset."""

from collections.abc import Sequence
from typing import Any

from pipeline.analysis.metrics import METRICS, metrics_of
from pipeline.errors import InputError
from pipeline.record.schema import Dataset


def chosen_metric(names: Sequence[str] | None, task: str) -> str:
    """The one of these names that is for the task. It is empty if there are no names."""
    if not names:
        return ""
    able = [metric.name for metric in metrics_of(task) if metric.ranks]
    offer = f"For {task}, use one of {', '.join(able)}"
    for name in names:
        if name not in METRICS:
            raise InputError(f"metric: there is no metric {name!r}. {offer}")
        if not METRICS[name].ranks:
            raise InputError(f"metric: {name} is reported, but is no measure of error. {offer}")
    suited = [name for name in names if name in able]
    if not suited:
        raise InputError(
            f"metric: {' or '.join(names)} does not suit {task}. {offer}. "
            "A list may name one for each task"
        )
    if len(suited) > 1:
        raise InputError(f"metric: {' and '.join(suited)} are both for {task}. Give one")
    return suited[0]


def tuning_metric(dataset: Dataset) -> dict[str, Any]:
    """The fields of `Tuning` that the dataset's metric sets."""
    if dataset.metric in ("", "rmse"):  # The MSE, which is the default, stands for the RMSE.
        return {}
    return {"class_metric" if dataset.n_classes else "regression_metric": dataset.metric}
