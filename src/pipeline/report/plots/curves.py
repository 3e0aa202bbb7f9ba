"""Terms against a setting or against the training step, with bands."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pipeline.display import figures
from pipeline.display.blocks import FigureBlock
from pipeline.display.text import exact, joined, label, number, squared
from pipeline.record.files import slug
from pipeline.record.schema import Dataset, Sweep
from pipeline.results.arms import ArmResult
from pipeline.results.comparisons import deciding_metric
from pipeline.results.frames import is_rounding_error
from pipeline.results.settings import has_twins, is_number, ordered

MOST_FIGURES = 12  # for one sweep, dataset and axis
_MOST_LINES = 8
_DASHES = ("-", "--", "-.", ":")
_FIRST_AXES = ("lam", "gamma", "n_members", "n_hidden")
_TERMS = {
    "regression": ("mse", "bias2", "ambiguity", "ensemble_variance", "variance", "covariance"),
    "classification": ("expected_loss", "bias", "variance", "diversity"),
}


class Band(NamedTuple):
    """A mean over splits, with the half-width of its uncertainty."""

    value: float = np.nan
    half_width: float = np.nan
    diverged: bool = False


class Line(NamedTuple):
    method: str
    variant: int  # which combination of the other settings
    points: dict[Any, dict[str, Band]]  # by x, then by term


def _over_splits(terms: Sequence[Sequence[float]], *, diverged: bool) -> Band:
    """Average each split's (value, low, high), taking the splits' resamples as independent."""
    values, lows, highs = np.array(terms, dtype=float).T
    with np.errstate(over="ignore", invalid="ignore"):
        return Band(values.mean(), np.linalg.norm(highs - lows) / 2 / len(values), diverged)


def arm_bands(result: ArmResult) -> dict[str, Band]:
    """Average one grid point's scores and terms over splits. It has none if a split is missing."""
    if result.absent:
        return {}
    bands = {
        f"test_{metric}": Band(diverged=True) if result.n_diverged else Band(mean, se)
        for metric, (mean, se, *_) in result.estimates.items()
    }
    terms = {}
    for term in _TERMS[result.dataset.task] if result.arm.resampling.repeats else ():
        by_split = [reduction.term(term) for reduction in result.splits.values()]
        terms[term] = _over_splits(by_split, diverged=result.n_diverged_resamples > 0)
    return bands | _with_exact_zeros(terms)


def _with_exact_zeros(terms: dict[str, Band]) -> dict[str, Band]:
    """Set rounding errors to 0, or they would stretch a logarithmic axis over twenty decades."""
    total = terms.get("mse", terms.get("expected_loss", Band())).value
    return {
        term: Band(0.0, 0.0, band.diverged) if is_rounding_error(band.value, total) else band
        for term, band in terms.items()
    }


def sweep_axes(sweep: Sweep) -> list[str]:
    """Choose λ if it varies, else M and the hidden units, else the setting with most values."""
    varied = [name for name in _FIRST_AXES if len(sweep.grid.get(name, ())) > 2]
    if varied:
        return varied[:1] if varied[0] in ("lam", "gamma") else varied
    names = [*(name for name in _FIRST_AXES if name in sweep.grid), *sorted(sweep.grid)]
    return [max(names, key=lambda name: len(sweep.grid[name]))]


def sweep_figures(
    sweep: Sweep, arms: list[ArmResult], axis: str, looks: figures.Looks
) -> list[FigureBlock]:
    """Draw one sweep's arms on one dataset, in several figures if there are too many lines."""
    first, dataset = arms[0].arm, arms[0].dataset
    series: dict[tuple[str, str], dict[Any, dict[str, Band]]] = defaultdict(dict)
    twins = {name for name in sweep.grid if has_twins(r.arm.point.get(name) for r in arms)}
    key = partial(_key, twins=axis in twins)
    for result in arms:
        point = result.arm.point
        others = sorted(name for name in point if name != axis and len(sweep.grid[name]) > 1)
        shown = {name: str(point[name]) if name in twins else point[name] for name in others}
        text = ", ".join(f"{label(name)} = {exact(value)}" for name, value in shown.items())
        x = key(point[axis]) if axis in point else ...
        series[result.arm.method, text][x] = arm_bands(result)
    series = {key: points for key, points in series.items() if any(points.values())}
    if not series:
        return []
    methods = sorted({method for method, _ in series})
    variants = list(dict.fromkeys(text for _, text in series if text)) or [""]
    size = max(1, _MOST_LINES // len(methods)) if methods[1:] else _MOST_LINES
    groups = [variants[start : start + size] for start in range(0, len(variants), size)]
    resampled = any(result.arm.resampling.repeats for result in arms)
    metrics = [deciding_metric(dataset).name, *(["log_loss"] if dataset.n_classes else [])]
    finals = [f"test_{metric}" for metric in dict.fromkeys(metrics)]
    terms = list(_TERMS[dataset.task]) if resampled else finals
    if resampled and (first.n_splits > 1 or dataset.task == "classification"):
        terms = [*finals, *(term for term in terms if term != "ambiguity")]
    schemes = sorted({result.arm.resampling.scheme for result in arms})
    xs = ordered(map(key, sweep.grid[axis]))

    def figure(part: int, group: list[str]) -> FigureBlock:
        lines = {}
        for (method, text), points in series.items():
            if not text or text in group:
                name = joined(looks[method].label if methods[1:] or not text else "", text)
                lines[name] = Line(method, group.index(text) if text else 0, points)
        caption = f"Sweep {sweep.name} on {dataset.name}, against {label(axis)}"
        caption += " (the axis is stretched near 1)." if axis == "lam" else "."
        if resampled:
            caption += f" {_band_note(dataset, lines, bars=not all(map(is_number, xs)))}"
            caption += f" Resampling: {', '.join(schemes)}."
        if terms[0] in finals:
            caption += " Test scores are the final fits'"
            caption += ", with one standard error over splits." if first.n_splits > 1 else "."
        caption += (
            " Other settings are as each split's search chose them."
            if sweep.inherits
            else " Some other settings are tuned at each point."
            if sweep.tuned
            else " Other settings are fixed, and not tuned."
        )
        if any(... in line.points for line in lines.values()):
            caption += " A level line is a method without this setting."
        stem = f"sweep_{slug(sweep.name)}.{slug(dataset.name)}.{slug(axis)}"
        stem += f".{part + 1}" if groups[1:] else ""
        draw = partial(_draw, lines, terms, axis, xs, dataset, looks)
        return FigureBlock(stem, caption + _divergence_note(lines), draw, dataset.name, methods)

    return [figure(part, group) for part, group in enumerate(groups)]


def checkpoint_figures(
    arms: list[ArmResult], frame: pd.DataFrame, looks: figures.Looks
) -> list[FigureBlock]:
    """Draw the rows of `Results.checkpoints` that belong to one dataset and one sweep, or none."""
    dataset, sweep = arms[0].dataset, arms[0].arm.sweep
    names = {
        result.index: joined(looks[result.arm.method].label, result.point_text) for result in arms
    }
    lines: dict[str, Line] = {}
    for index, rows in frame.groupby("arm"):
        # Tuning can give splits different budgets. Their checkpoints then do not line up.
        if rows.groupby("step")["split"].nunique().min() < rows["split"].nunique():
            rows = rows[rows["split"] == rows["split"].min()]
        points: dict[Any, dict[str, Band]] = defaultdict(dict)
        values, lost = rows[["value", "low", "high"]].to_numpy(), rows["n_diverged"].to_numpy()
        for (step, term), at in rows.groupby(["step", "term"]).indices.items():
            points[int(step)][term] = _over_splits(values[at], diverged=lost[at].any())
        method = rows["method"].iloc[0]
        variant = sum(line.method == method for line in lines.values())
        exact = {step: _with_exact_zeros(bands) for step, bands in points.items()}
        lines[names[index]] = Line(method, variant, exact)
    wanted = (*_TERMS[dataset.task], "variance_estimate")
    terms = [term for term in wanted if term in set(frame["term"])]
    caption = f"The decomposition during training on {dataset.name}."
    if terms != ["variance_estimate"]:
        caption += f" {_band_note(dataset, lines)}"
    if frame["split"].nunique() > 1:
        caption += " Where splits took different numbers of steps, only the first is shown."
    blocks = []
    for part, start in enumerate(range(0, len(lines), _MOST_LINES)):
        shown = dict(list(lines.items())[start : start + _MOST_LINES])
        steps = sorted({step for line in shown.values() for step in line.points})
        stem = f"checkpoints_{slug(dataset.name)}" + (f".{slug(sweep)}" if sweep else "")
        stem += f"+{part + 1}" if part else ""
        draw = partial(_draw, shown, terms, "step", steps, dataset, looks)
        methods = sorted({line.method for line in shown.values()})
        note = _divergence_note(shown)
        blocks.append(FigureBlock(stem, caption + note, draw, dataset.name, methods))
    return blocks


def _key(value: Any, *, twins: bool) -> Any:
    return value if is_number(value) and not twins else str(value)


def _band_note(dataset: Dataset, lines: dict[str, Line], *, bars: bool = False) -> str:
    terms = "Terms" if dataset.task == "regression" else "Terms of the cross-entropy"
    text = f"{terms} are means over the resampled fits and splits"
    points = (point for line in lines.values() for point in line.points.values())
    if any(point.get(_TERMS[dataset.task][0], Band()).half_width > 0 for point in points):
        text += f", with 95% {'bars' if bars else 'bands'} given the test rows"
    if dataset.task != "regression":
        return f"{text}. Expected loss = bias + members' variance − diversity."
    noise = "" if dataset.noise is None else f" ({number(dataset.noise)})"
    return (
        f"{text}. MSE = bias² + noise{noise} + ensemble variance, and the ensemble variance is "
        "the members' variance/M + (1 − 1/M) × covariance."
    )


def _divergence_note(lines: dict[str, Line]) -> str:
    points = (point for line in lines.values() for point in line.points.values())
    lost = any(band.diverged for point in points for band in point.values())
    return " A cross at the top shows fits that diverged." if lost else ""


def _draw(
    lines: dict[str, Line],
    terms: list[str],
    axis: str,
    xs: list[Any],
    data: Dataset,
    looks: figures.Looks,
) -> "figures.Figure":
    columns = {4: 2, 7: 4}.get(len(terms), 3)
    figure, panels = figures.panels(len(terms), columns=columns, height=1.75 if terms[2:] else 2.1)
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
            shown = xs if level else [x for x in xs if x in line.points]
            bands = [line.points[... if level else x].get(term, Band()) for x in shown]
            at, (y, half, lost) = np.array([places[x] for x in shown]), np.array(bands, float).T
            marker = "" if (level and xs[1:]) or len(shown) > 16 else look.marker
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
    figures.legend(figure, handles)
    return figure


def _shade(colour: str, variant: int, count: int) -> Any:
    """Shade a method's colour, from light to dark over its lines."""
    from matplotlib.colors import to_rgb

    amount = 0.0 if count == 1 else 0.3 - 0.85 * variant / (count - 1)
    rgb = np.array(to_rgb(colour))
    return tuple(rgb + amount * (1 - rgb if amount > 0 else rgb))


def _x_axis(axes: "figures.Axes", axis: str, xs: list[Any], *, numeric: bool) -> None:
    axes.set_xlabel(figures.short(label(axis)))
    if not numeric:
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(xs) > 3 else {}
        axes.set_xticks(range(len(xs)), [figures.short(exact(x), 12) for x in xs], **slant)
        axes.set_xlim(-0.5, len(xs) - 0.5)
    elif axis == "lam":
        figures.lambda_axis(axes, xs)
    else:
        positive, gaps = [x for x in xs if x > 0], np.diff(xs)
        if xs[0] >= 0 and len(positive) > 1 and gaps[-1] >= 3.9 * gaps[0]:
            scale: dict[str, Any] = {"linthresh": positive[0]} if xs[0] == 0 else {}
            axes.set_xscale("symlog" if scale else "log", **scale)
            axes.minorticks_off()
        if len(xs) <= (4 if axis == "step" else 7) and gaps.size and axis != "gamma":
            axes.set_xticks(xs, [exact(x) for x in xs])
        elif axes.get_xscale() == "linear":
            axes.locator_params(axis="x", nbins=4, integer=all(type(x) is int for x in xs))


def _y_axis(axes: "figures.Axes", term: str, values: np.ndarray, dataset: Dataset) -> None:
    words = label(term.removeprefix("test_"), dataset)
    if term == "variance_estimate":
        words = squared(words, dataset)
    words = f"members' {words}" if term == "variance" else words
    words = figures.short(f"test {words}" if term.startswith("test_") else words, 24)
    axes.grid(axis="y")
    sizes = np.abs(values[values != 0])
    if len(sizes) and values.min() > 0 and sizes.max() > 20 * sizes.min():
        axes.set_yscale("log")
        axes.set_ylim(sizes.min() / 1.5, sizes.max() * 1.5)
    elif len(sizes) and sizes.max() > 20 * np.median(sizes):
        linear = 10 ** np.ceil(np.log10(np.median(sizes)))
        axes.set_yscale("symlog", linthresh=linear, linscale=0.6)
        axes.autoscale(axis="y")
        ticks = figures.symlog_ticks(values.min(), values.max(), linear)
        axes.set_yticks(ticks, [f"{tick:g}".replace("-", "−") for tick in ticks])
    else:
        axes.locator_params(axis="y", nbins=5)
    axes.set_ylabel(
        words if axes.get_yscale() == "linear" else f"{words},\n{axes.get_yscale()} scale"
    )
    if len(values) and values.min() < 0:
        axes.axhline(0, color=figures.GREY, lw=0.6)
