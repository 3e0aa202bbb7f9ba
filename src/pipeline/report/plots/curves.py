"""Terms against a setting or against the training step, with bands."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.analysis.significance import mean_interval
from pipeline.record.files import slug
from pipeline.record.schema import Dataset, Sweep
from pipeline.report import style
from pipeline.report.blocks import Figure
from pipeline.report.formats import number
from pipeline.report.reduction import METRICS, Reduction
from pipeline.report.results import Results, is_number, value_order

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Drawing

Looks = dict[str, style.Look]
MOST_FIGURES = 12  # for one sweep, dataset and axis
_MOST_LINES = 8
_DASHES = ("-", "--", "-.", ":")
_FIRST_AXES = ("lam", "gamma", "n_members", "n_hidden")
_TERMS = {
    "regression": ("mse", "bias2", "variance", "covariance"),
    "classification": ("expected_loss", "bias", "variance", "diversity"),
}


class Point(NamedTuple):
    value: float
    half_width: float
    diverged: bool


class Line(NamedTuple):
    method: str
    variant: int  # which combination of the other settings
    points: dict[Any, dict[str, Point]]  # by x, then by term


def over_splits(terms: Sequence[tuple[float, float, float]], *, diverged: bool) -> Point:
    """From each split's (value, low, high). Given the splits, their resamples are independent."""
    values, lows, highs = np.array(terms, dtype=float).reshape(-1, 3).T
    if not len(values):
        return Point(np.nan, np.nan, diverged)
    with np.errstate(over="ignore", invalid="ignore"):
        return Point(values.mean(), np.linalg.norm(highs - lows) / 2 / len(values), diverged)


def unit_points(results: Results, index: int) -> dict[str, Point]:
    """One grid point's terms. It has none unless every split is there, so that points compare."""
    unit = results.units[index]
    task = results.plan.datasets[unit.dataset].task
    read = [results.reductions.get((index, split)) for split in range(unit.n_splits)]
    found = [each for each in read if each]
    if len(found) < len(read):
        return {}
    points = {}
    for metric in METRICS[task]:
        with np.errstate(over="ignore", invalid="ignore"):
            estimate = mean_interval([each.scores[metric] for each in found])
        lost = any(each.n_diverged for each in found)
        points[f"test_{metric}"] = Point(estimate.mean, estimate.se, lost)
    lost = any(each.resamples.get("n_diverged") for each in found)
    for term in (*_TERMS[task], "ambiguity") if unit.resampling.repeats else ():
        points[term] = over_splits([_term(each, term) for each in found], diverged=lost)
    return points


def _term(each: Reduction, name: str) -> tuple[Any, ...]:
    for row in each.diversity:
        if (row["loss"], row["term"]) == ("cross_entropy", name):
            return row["value"], row["low"], row["high"]
    return tuple(each.decomposition.get(name + end, np.nan) for end in ("", "_low", "_high"))


def sweep_axes(sweep: Sweep) -> list[str]:
    """λ where it varies; else M and hidden units; else the setting with the most values."""
    varied = [name for name in _FIRST_AXES if len(sweep.grid.get(name, ())) > 2]
    if varied:
        return varied[:1] if varied[0] in ("lam", "gamma") else varied
    names = [*(name for name in _FIRST_AXES if name in sweep.grid), *sorted(sweep.grid)]
    return [max(names, key=lambda name: len(sweep.grid[name]))]


def sweep_figures(results: Results, indices: list[int], axis: str, looks: Looks) -> list[Figure]:
    """From one sweep's units on one dataset. Too many lines for one figure make several."""
    first = results.units[indices[0]]
    sweep, dataset = results.plan.sweeps[first.sweep], results.plan.datasets[first.dataset]
    series: dict[tuple[str, str], dict[Any, dict[str, Point]]] = defaultdict(dict)
    for index in indices:
        unit = results.units[index]
        others = sorted(name for name in unit.point if name != axis and len(sweep.grid[name]) > 1)
        text = ", ".join(f"{style.label(name)} = {number(unit.point[name])}" for name in others)
        x = _key(unit.point[axis]) if axis in unit.point else ...
        series[unit.method, text][x] = unit_points(results, index)
    series = {key: own for key, own in series.items() if any(own.values())}
    if not series:
        return []
    methods = sorted({method for method, _ in series})
    variants = list(dict.fromkeys(text for _, text in series if text)) or [""]
    size = max(1, _MOST_LINES // len(methods)) if methods[1:] else _MOST_LINES
    groups = [variants[start : start + size] for start in range(0, len(variants), size)]
    resampled = any(results.units[index].resampling.repeats for index in indices)
    finals = [f"test_{METRICS[dataset.task][0]}"]
    finals += ["test_log_loss"] if dataset.task == "classification" else []
    terms = list(_TERMS[dataset.task]) if resampled else finals
    if resampled and (first.n_splits > 1 or dataset.task == "classification"):
        terms = [*finals, *terms, "ambiguity"][:6]
    schemes = sorted({results.units[index].resampling.scheme for index in indices})
    xs = sorted({_key(each) for each in sweep.grid[axis]}, key=value_order)

    def figure(part: int, group: list[str]) -> Figure:
        lines = {
            ", ".join(filter(None, [method if methods[1:] or not text else "", text])): Line(
                method, group.index(text) if text else 0, own
            )
            for (method, text), own in series.items()
            if not text or text in group
        }
        caption = f"Sweep {sweep.name} on {dataset.name}, against {style.label(axis)}"
        caption += " (the axis is stretched near 1)." if axis == "lam" else "."
        if resampled:
            caption += f" {_band_note(dataset)} Resampling: {', '.join(schemes)}."
        if terms[0] in finals:
            caption += " Test scores are the final fits'"
            caption += ", with one standard error over splits." if first.n_splits > 1 else "."
        if any(... in line.points for line in lines.values()):
            caption += " A level line is a method without this setting."
        stem = f"sweep_{slug(sweep.name)}.{slug(dataset.name)}.{slug(axis)}"
        return Figure(
            stem + (f".{part + 1}" if groups[1:] else ""),
            caption + _divergence_note(lines),
            lambda: _draw(lines, terms, axis, xs, dataset, looks),
            dataset.name,
            tuple(methods),
        )

    return [figure(part, group) for part, group in enumerate(groups)]


def checkpoint_figure(
    dataset: Dataset, frame: pd.DataFrame, names: dict[int, str], looks: Looks, *, sweep: str = ""
) -> list[Figure]:
    """From one dataset's rows of `Results.checkpoints`. `names` says what to call each unit."""
    lines: dict[str, Line] = {}
    for index, own in frame.groupby("unit"):
        # Tuning can give splits different budgets. Their checkpoints then do not line up.
        if own.groupby("step")["split"].nunique().min() < own["split"].nunique():
            own = own[own["split"] == own["split"].min()]
        points: dict[Any, dict[str, Point]] = defaultdict(dict)
        rows = defaultdict(list)
        for row in own.itertuples():
            rows[row.step, row.term].append(row)
        for (step, term), found in rows.items():
            lost = any(row.n_diverged for row in found)
            triples = [(row.value, row.low, row.high) for row in found]
            points[step][term] = over_splits(triples, diverged=lost)
        method = own["method"].iloc[0]
        variant = sum(line.method == method for line in lines.values())
        lines[names[index]] = Line(method, variant, points)
    extra = ("ambiguity", "ensemble_variance", "variance_estimate")
    terms = [term for term in (*_TERMS[dataset.task], *extra) if term in set(frame["term"])]
    items = list(lines.items())

    def figure(part: int, shown: dict[str, Line]) -> Figure:
        steps = sorted({step for line in shown.values() for step in line.points})
        stem = f"checkpoints_{slug(dataset.name)}" + (f".{slug(sweep)}" if sweep else "")
        caption = (
            f"The decomposition during training on {dataset.name}. {_band_note(dataset)} Where "
            "splits took different numbers of steps, only the first is shown."
        )
        return Figure(
            stem + (f"+{part + 1}" if part else ""),
            caption + _divergence_note(shown),
            lambda: _draw(shown, terms, "step", steps, dataset, looks),
            dataset.name,
            tuple(sorted({line.method for line in shown.values()})),
        )

    starts = range(0, len(items), _MOST_LINES)
    return [figure(part, dict(items[at : at + _MOST_LINES])) for part, at in enumerate(starts)]


def _key(value: Any) -> Any:
    return value if is_number(value) else str(value)


def _band_note(dataset: Dataset) -> str:
    terms = "Terms" if dataset.task == "regression" else "Terms of the cross-entropy"
    return f"{terms} are means over resamples and splits, with 95% bands given the test rows."


def _divergence_note(lines: dict[str, Line]) -> str:
    points = (
        each for line in lines.values() for at in line.points.values() for each in at.values()
    )
    lost = any(each.diverged for each in points)
    return " A cross at the top marks fits that diverged." if lost else ""


def _draw(
    lines: dict[str, Line], terms: list[str], axis: str, xs: list[Any], data: Dataset, looks: Looks
) -> "Drawing":
    columns = {4: 2, 7: 4}.get(len(terms), 3)
    figure, panels = style.panels(len(terms), columns=columns, height=1.75 if terms[2:] else 2.1)
    numeric = all(map(is_number, xs))
    places = {x: x if numeric else at for at, x in enumerate(xs)}
    n_variants = 1 + max(line.variant for line in lines.values())
    handles = {}
    for axes, term in zip(panels, terms, strict=True):
        values = []
        for name, line in lines.items():
            look = looks[line.method]
            colour = _shade(look.color, line.variant, n_variants)
            dash = _DASHES[line.variant % len(_DASHES)]
            level = ... in line.points
            own = xs if level else [x for x in xs if x in line.points]
            absent = Point(np.nan, np.nan, False)
            points = [line.points[... if level else x].get(term, absent) for x in own]
            at, (y, half, lost) = np.array([places[x] for x in own]), np.array(points, float).T
            marker = "" if (level and xs[1:]) or len(own) > 16 else look.marker
            if numeric or level:
                axes.fill_between(at, y - half, y + half, color=colour, alpha=0.16, lw=0)
            else:
                at, dash = at + 0.4 * (list(lines).index(name) + 0.5) / len(lines) - 0.2, ""
                axes.vlines(at, y - half, y + half, color=colour, lw=1)
            (handles[name],) = axes.plot(at, y, color=colour, marker=marker, ls=dash)
            if lost.any():
                top, marked = axes.get_xaxis_transform(), at[lost > 0]
                axes.plot(marked, marked * 0 + 1, "x", color=colour, transform=top, clip_on=False)
            values += y[np.isfinite(y)].tolist()
        _x_axis(axes, axis, xs, numeric=numeric)
        _y_axis(axes, term, np.array(values), data)
    style.legend(figure, handles)
    return figure


def _shade(colour: str, variant: int, count: int) -> Any:
    """One method's lines keep its hue, from light to dark."""
    from matplotlib.colors import to_rgb

    amount = 0.0 if count == 1 else 0.3 - 0.85 * variant / (count - 1)
    rgb = np.array(to_rgb(colour))
    return tuple(rgb + amount * (1 - rgb if amount > 0 else rgb))


def _x_axis(axes: "Axes", axis: str, xs: list[Any], *, numeric: bool) -> None:
    axes.set_xlabel(style.short(style.label(axis)))
    if not numeric:
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(xs) > 3 else {}
        axes.set_xticks(range(len(xs)), [style.short(number(x), 12) for x in xs], **slant)
        axes.set_xlim(-0.5, len(xs) - 0.5)
    elif axis == "lam":
        style.lambda_axis(axes, xs)
    else:
        positive, gaps = [x for x in xs if x > 0], np.diff(xs)
        if xs[0] >= 0 and len(positive) > 1 and gaps[-1] >= 3.9 * gaps[0]:
            scale: dict[str, Any] = {"linthresh": positive[0]} if xs[0] == 0 else {}
            axes.set_xscale("symlog" if scale else "log", **scale)
            axes.minorticks_off()
        if len(xs) <= (4 if axis == "step" else 7) and gaps.size and axis != "gamma":
            axes.set_xticks(xs, [f"{x:g}" for x in xs])
        elif axes.get_xscale() == "linear":
            axes.locator_params(axis="x", nbins=4, integer=all(type(x) is int for x in xs))


def _y_axis(axes: "Axes", term: str, values: np.ndarray, dataset: Dataset) -> None:
    words = style.label(term.removeprefix("test_"), dataset)
    if term == "variance_estimate":
        words = style.squared(words, dataset)
    words = style.short(f"test {words}" if term.startswith("test_") else words, 24)
    axes.grid(axis="y")
    sizes = np.abs(values[values != 0])
    if len(sizes) and values.min() > 0 and sizes.max() > 20 * sizes.min():
        axes.set_yscale("log")
        axes.set_ylim(sizes.min() / 1.5, sizes.max() * 1.5)
    elif len(sizes) and sizes.max() > 20 * np.median(sizes):
        axes.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(np.median(sizes))))
        axes.autoscale(axis="y")
    else:
        axes.locator_params(axis="y", nbins=5)
    axes.set_ylabel(
        words if axes.get_yscale() == "linear" else f"{words},\n{axes.get_yscale()} scale"
    )
    if len(values) and values.min() < 0:
        axes.axhline(0, color=style.GREY, lw=0.6)
