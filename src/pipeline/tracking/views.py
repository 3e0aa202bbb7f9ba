"""The views that an experiment gets. Without one the dashboard hides every metric and setting."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pipeline.analysis.metrics import METRICS
from pipeline.record.schema import Plan
from pipeline.results.standings import deciding_metric
from pipeline.tracking.runs import PlannedRun
from pipeline.tracking.saved import Chart, View
from pipeline.tracking.values import as_params

Runs = Sequence[PlannedRun]

_DECOMPOSED = ("resampled_mse", "cross_entropy/expected_loss")
_TERMS = (
    *("bias2", "variance", "covariance"),
    *(f"cross_entropy/{term}" for term in ("bias", "variance", "diversity")),
)
_COUNTS = ("n_splits", "n_diverged", "n_missing")
_LEADING_SETTINGS = ("lam", "n_members", "n_hidden")
_MOST_SETTINGS = 12  # in a chart or a table
_LINK_WIDTH = 70  # of a name that only opens its run, as other columns say what that is
_BY_PAIR = "tags.`pair`"


def planned_views(plan: Plan, runs: Runs) -> list[View]:
    """Plan views of all methods, all splits, each dataset, each sweep and each study."""
    return [
        *(_table(plan, group, "One row a dataset and method") for group in _groups(runs, "method")),
        *(_table(plan, group, "One row a split") for group in _groups(runs, "split")),
        *(_dataset(plan, group) for group in _groups(runs, "method", "data")),
        *(_sweep(plan, group) for group in _groups(runs, "sweep", "grid")),
        *(_study(plan, group) for group in _groups(runs, "trial", "pair", "split")),
    ]


def joint_view(tables: Sequence[View]) -> View:
    """Join several experiments' first views. Each column keeps its best place among them."""
    places = sorted(
        (at, column, width)
        for table in tables
        for at, (column, width) in enumerate(table.columns.items())
    )
    columns = {"attributes.`Experiment Name`": 150} | {column: width for _, column, width in places}
    return replace(
        tables[0],
        topic="experiments",
        title="Every experiment's methods in one table",
        name_width=max(table.name_width for table in tables),
        columns=columns,
    )


def _groups(runs: Runs, kind: str, *tags: str) -> list[list[PlannedRun]]:
    groups: dict[tuple[str, ...], list[PlannedRun]] = {}
    for run in runs:
        if run.tags["kind"] == kind:
            groups.setdefault(tuple(run.tags[tag] for tag in tags), []).append(run)
    return list(groups.values())


def _search(runs: Runs, *tags: str) -> str:
    return " and ".join(f"tags.{tag} = '{runs[0].tags[tag]}'" for tag in ("kind", *tags))


def _table(plan: Plan, runs: Runs, title: str) -> View:
    """A run's name gives its dataset and method, so the errors come straight after it."""
    errors = _errors(plan, runs)
    others = ["log_loss", *_DECOMPOSED, *_TERMS, "ambiguity", *_COUNTS]
    metrics = _present(runs, [*errors, *(f"{name}_se" for name in errors), *others])
    columns = _columns("metrics", metrics)
    return View(runs[0].tags["kind"], title, _search(runs), _BY_PAIR, _name_width(runs), columns)


def _dataset(plan: Plan, runs: Runs) -> View:
    """The error, the main settings and the terms, and then the other settings that differ."""
    dataset, errors = runs[0].tags["dataset"], _errors(plan, runs)
    differing = {
        name
        for arm in plan.arms
        if (arm.dataset, arm.sweep) == (dataset, "")
        for name in as_params(arm.fixed | arm.search)
        if len({run.params.get(name) for run in runs}) > 1 or name in as_params(arm.search)
    }
    leading = [name for name in _LEADING_SETTINGS if any(name in run.params for run in runs)]
    columns = (
        {"tags.`method`": min(_width(max((run.tags["method"] for run in runs), key=len)), 150)}
        | _columns("metrics", _present(runs, errors))
        | _columns("params", leading)
        | _columns("metrics", _present(runs, _TERMS), widest=125)
        | _columns("metrics", _present(runs, _DECOMPOSED))
        | _columns("params", sorted(differing - {*leading})[:_MOST_SETTINGS])
    )
    title = f"Methods on {dataset}"
    return View("datasets", title, _search(runs, "data"), _BY_PAIR, _LINK_WIDTH, columns)


def _sweep(plan: Plan, runs: Runs) -> View:
    """Without resampling there is no decomposed error, and the final fits' comes first."""
    dataset, sweep = runs[0].tags["dataset"], runs[0].tags["sweep"]
    grid = as_params(plan.sweeps[sweep].grid)
    settings = [name for name in grid if any(name in run.params for run in runs)][:_MOST_SETTINGS]
    metrics = _present(runs, [*_DECOMPOSED, *_TERMS, *_errors(plan, runs)])
    charts = {f"Against {setting}": _scatters([setting], metrics) for setting in settings}
    if len(settings) > 1:
        charts["All settings"] = _parallel(settings, metrics)
    return View(
        "sweeps",
        f"Sweep {sweep} on {dataset}",
        _search(runs, "grid"),
        _BY_PAIR,
        _name_width(runs),
        _columns("params", settings) | _columns("metrics", metrics),
        charts if metrics else {},
    )


def _study(plan: Plan, runs: Runs) -> View:
    dataset, method, split = (runs[0].tags[tag] for tag in ("dataset", "method", "split"))
    place = dataset, method, ""
    search = next(arm.search for arm in plan.arms if (arm.dataset, arm.method, arm.sweep) == place)
    settings = list(as_params(search))[:_MOST_SETTINGS]
    metrics = sorted({name for run in runs for name in run.metrics} - {"trial"})
    charts = {
        "All settings": _parallel(settings, metrics),
        "Each setting": _scatters(settings, metrics),
    }
    return View(
        "studies",
        f"Trials of {method} on {dataset}" + ("" if split == "0" else f", split {split}"),
        _search(runs, "pair", "split"),
        f"metrics.`{metrics[0] if metrics else 'trial'}`",
        _name_width(runs),
        _columns("metrics", metrics) | _columns("params", settings),
        charts if settings and metrics else {},
    )


def _errors(plan: Plan, runs: Runs) -> list[str]:
    """The metrics that name the winners on these runs' datasets."""
    deciding = {deciding_metric(plan.datasets[run.tags["dataset"]]).name for run in runs}
    return [name for name in METRICS if name in deciding]


def _present(runs: Runs, metrics: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(metrics) if any(name in run.metrics for run in runs)]


def _name_width(runs: Runs) -> int:
    return min(60 + 7 * max(len(run.name) for run in runs), 450)


def _columns(group: str, names: Iterable[str], widest: int = 220) -> dict[str, int]:
    """Each column is as wide as its heading."""
    return {f"{group}.`{name}`": min(_width(name), widest) for name in names}


def _width(text: str) -> int:
    return max(28 + 7 * len(text), 75)


def _parallel(settings: Sequence[str], metrics: Sequence[str]) -> list[Chart]:
    """Parallel coordinates that end in the first metric."""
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
