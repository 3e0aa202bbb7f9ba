"""One network, independent members and coupled members, compared at equal numbers of parameters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np
import pandas as pd

from pipeline.analysis.squared import decompose
from pipeline.analysis.verdicts import ALPHA, decide
from pipeline.display import figures
from pipeline.display.blocks import Block, FigureBlock, Section, TableBlock, Text
from pipeline.display.text import (
    ABSENT,
    counted,
    described,
    joined,
    listed,
    shown,
    span,
)
from pipeline.methods import INDEPENDENT, SINGLE
from pipeline.record.files import slug
from pipeline.record.schema import LIMIT, Outcome, Params, Plan
from pipeline.results.arms import ArmResult, overlap_among
from pipeline.results.comparisons import Comparison, deciding_metric
from pipeline.results.frames import Results
from pipeline.results.reduction import Row, whole_cross_entropy
from pipeline.results.settings import shared_values, spread_params, value_order

POOLED = ""  # in the column `dataset`, for the real datasets together
_SHARES = ("bias", "ensemble_variance", "variance", "covariance")
_DRAWN_TERMS = {
    "bias": "bias and noise",
    "ensemble_variance": "ensemble's variance",
    "variance": "a member's variance",
    "correlation": "members' correlation",
}
_FOR_DISPLAY = ["panel", "series", "limit"]


@dataclass(frozen=True, eq=False)
class Entry:
    """One arm, and the part of its grid point that it shares with those it is compared to."""

    result: ArmResult
    shared: Params

    @property
    def about(self) -> Row:
        """The columns that are the same for this arm on every dataset."""
        point = self.result.arm.point
        own = {name: value for name, value in point.items() if name not in self.shared}
        return {
            "method": self.result.arm.method,
            "panel": described({name: one for name, one in self.shared.items() if name != LIMIT}),
            "series": joined(shown(self.result.method), described(own)),
            "limit": point[LIMIT],
            "params": point,
        }

    @property
    def key(self) -> tuple[str, str]:
        return self.result.arm.method, self.result.point_text

    @property
    def n_parameters(self) -> float:
        counts = [one.metadata.n_parameters for one in self.result.splits.values()]
        return float(np.mean(np.array(counts, dtype=float))) if counts else np.nan

    def errors(self, *, without_copies: bool = False) -> np.ndarray:
        """Return the deciding error on each planned split, with NaN where there is none."""
        metric = deciding_metric(self.result.dataset)
        alone = Comparison(self.result.dataset, metric, {"": self.result}, margin=0)
        scores = (without_copies and alone.without_copies) or alone.scores
        splits = range(self.result.arm.n_splits)
        return np.array([metric.shortfall(scores[""].get(split, np.nan)) for split in splits])

    def is_plain(self, base: str) -> bool:
        return self.result.method.base == base and not self.result.method.loss

    def is_control_of(self, other: "Entry") -> bool:
        """Whether this is one network beside an ensemble, or independent beside coupled members."""
        control, tested = self.result, other.result
        if control.arm.sweep != tested.arm.sweep or other.is_plain(SINGLE.name):
            return False
        coupled = tested.method.baseline == INDEPENDENT.name or bool(tested.method.loss)
        as_many = control.settings["n_members"] == tested.settings["n_members"]
        return control.arm.point.items() <= tested.arm.point.items() and (
            self.is_plain(SINGLE.name) or (self.is_plain(INDEPENDENT.name) and coupled and as_many)
        )


Pair = tuple[Entry, Entry]  # with the control last


def sections(results: Results) -> list[Section]:
    if not (by_dataset := _entries(results)):
        return []
    blocks: list[Block] = []
    parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for scope, names in _scopes(results, by_dataset).items():
        entries = [entry for name in names for entry in by_dataset[name]]
        pairs = [pair for name in names for pair in _pairs(by_dataset[name])]
        frames = {
            "size_effects": _effects(pairs, results.plan.margin, pooled=scope == POOLED),
            "size_points": _points(entries, pairs),
            "size_terms": _terms(results, entries, pairs),
        }
        title = counted(len(names), "real dataset") if scope == POOLED else scope
        blocks.append(Section(title, _describe(scope, title, results.plan, **frames), linked=True))
        for name, frame in frames.items():
            if len(frame):
                parts[name].append(frame if "dataset" in frame else frame.assign(dataset=scope))
    for name, tables in parts.items():
        frame = pd.concat(tables, ignore_index=True)
        frame.insert(0, "dataset", frame.pop("dataset"))
        blocks.append(TableBlock(_for_csv(frame), name=name))
    return [Section("At equal size", blocks)]


def _for_csv(frame: pd.DataFrame) -> pd.DataFrame:
    return spread_params(frame.drop(columns=[*_FOR_DISPLAY, "control"], errors="ignore"))


def _entries(results: Results) -> dict[str, list[Entry]]:
    """List each dataset's arms, by size, then by the other shared settings, then by method."""
    by_dataset, served = defaultdict(list), results.serving("size")
    for sweep in dict.fromkeys(result.arm.sweep for result in served):
        arms = [result for result in served if result.arm.sweep == sweep]
        for result, shared in zip(arms, shared_values([r.arm.point for r in arms]), strict=True):
            by_dataset[result.arm.dataset].append(Entry(result, shared))

    def order(entry: Entry) -> tuple[object, ...]:
        values = [entry.shared[LIMIT], *entry.shared.values()]
        controls = [not entry.is_plain(recipe.name) for recipe in (SINGLE, INDEPENDENT)]
        return [*map(value_order, values)], controls

    return {name: sorted(by_dataset[name], key=order) for name in sorted(by_dataset)}


def _pairs(entries: Sequence[Entry]) -> Iterator[Pair]:
    return ((one, other) for one in entries for other in entries if other.is_control_of(one))


def _scopes(results: Results, by_dataset: dict[str, list[Entry]]) -> dict[str, list[str]]:
    """Pool the real datasets, if a win on all of them would be a finding. Others stand alone."""
    real = [name for name in by_dataset if not results.plan.datasets[name].generated]
    tests = {(one.key, other.key) for name in real for one, other in _pairs(by_dataset[name])}
    pooled = real if tests and 2.0 ** (1 - len(real)) < ALPHA / len(tests) else []
    alone = {name: [name] for name in by_dataset if name not in pooled}
    return ({POOLED: pooled} if pooled else {}) | alone


def _effects(pairs: Sequence[Pair], margin: float, *, pooled: bool) -> pd.DataFrame:
    """Test each arm against each of its controls, allowing for the number of those tests."""
    tests = defaultdict(list)
    for one, control in pairs:
        tests[one.key, control.key].append((one, control))
    rows = []
    for test in tests.values():
        one, control = test[0]
        if pooled:
            errors, also = (_by_dataset(test, flag) for flag in (False, True))
            rule = partial(decide, margin=np.log1p(margin), by_ranks=True)
        else:
            errors, also = (_by_split(test[0], flag) for flag in (False, True))
            overlap = overlap_among(range(len(errors)), one.result.dataset)
            rule = partial(decide, margin=margin, overlap=overlap)
        word, _, *numbers = rule(errors, also=also, n_tests=len(tests)).verdicts[0]
        effect, low, high = np.expm1(numbers) if pooled else np.maximum(numbers, -1)
        gaps = errors[:, 0] - errors[:, 1]
        rows.append(
            one.about
            | {"against": control.result.arm.method, "control": control.about["series"]}
            | {"verdict": "ahead" if word == "best" else word}
            | {"effect": effect, "low": low, "high": high}
            | {"n": np.isfinite(gaps).sum(), "n_left_out": (~np.isfinite(gaps)).sum()}
            | {"n_better": (gaps < 0).sum(), "n_worse": (gaps > 0).sum()}
        )
    return pd.DataFrame(rows)


def _by_dataset(test: Sequence[Pair], without_copies: bool) -> np.ndarray:
    """Return the logarithms (dataset, 2) of the mean errors. An error of 0 gives no ratio."""
    means = np.array(
        [[side.errors(without_copies=without_copies).mean() for side in pair] for pair in test]
    )
    return np.log(np.where((means == 0).any(axis=1, keepdims=True), np.nan, means))


def _by_split(pair: Pair, without_copies: bool) -> np.ndarray:
    """Return the errors (split, 2) as shares of the control's mean."""
    errors = np.array([side.errors(without_copies=without_copies) for side in pair]).T
    return errors / (pd.Series(errors[:, 1]).mean() or np.nan)


def _networks(entries: Sequence[Entry], pairs: Sequence[Pair]) -> dict[Entry, Entry]:
    """Map each arm to the one network of its size."""
    found = {one: control for one, control in pairs if control.is_plain(SINGLE.name)}
    return {entry: found.get(entry, entry) for entry in entries}


def _points(entries: Sequence[Entry], pairs: Sequence[Pair]) -> pd.DataFrame:
    """Tabulate the sizes that ran, and the errors on the splits that a dataset's arms share."""
    n_splits: dict[str, int] = {}
    for arm in (entry.result.arm for entry in entries):
        n_splits[arm.dataset] = min(arm.n_splits, n_splits.get(arm.dataset, arm.n_splits))
    return pd.DataFrame(
        {"dataset": (result := entry.result).arm.dataset}
        | entry.about
        | {"members": result.settings["n_members"], "hidden_units": result.settings["n_hidden"]}
        | {"n_parameters": entry.n_parameters}
        | {"size_ratio": entry.n_parameters / network.n_parameters}
        | {"metric": deciding_metric(result.dataset).name}
        | {"error": entry.errors()[: n_splits[result.arm.dataset]].mean()}
        for entry, network in _networks(entries, pairs).items()
    )


def _terms(results: Results, entries: Sequence[Entry], pairs: Sequence[Pair]) -> pd.DataFrame:
    """Average the terms over a task's datasets, as shares of one network's loss at the same size.

    A term is its mean share of the arm's own loss, times the geometric mean of that loss over the
    network's. So the terms add up, and no one dataset swamps them.
    """
    means = {entry: _mean_terms(results, entry.result) for entry in entries}
    groups = defaultdict(list)
    for entry, network in _networks(entries, pairs).items():
        if (own := means[entry]).get("loss", 0) > 0 and means[network].get("loss", 0) > 0:
            row = {name: own[name] / own["loss"] for name in _SHARES}
            row |= {"loss": np.log(own["loss"] / means[network]["loss"])}
            groups[entry.result.dataset.task, entry.key].append((entry, own | row))
    rows = []
    for (task, _), group in groups.items():
        mean = pd.DataFrame(row for _, row in group).mean()
        loss = np.exp(mean["loss"])
        rows.append(
            group[0][0].about
            | {"task": task, "loss": loss}
            | {name: loss * mean[name] for name in _SHARES}
            | {"correlation": mean["correlation"], "n_datasets": len(group)}
        )
    return pd.DataFrame(rows)


def _mean_terms(results: Results, result: ArmResult) -> Row:
    """Average the terms over splits. If a resample diverged there are none, as the rest flatter."""
    if result.absent or result.n_diverged_resamples or not result.arm.resampling.repeats:
        return {}
    names = ("mse", "ensemble_variance", "variance", "covariance")
    rows = [{name: one.term(name)[0] for name in names} for one in result.splits.values()]
    if result.dataset.n_classes:
        outcomes = (outcome for _, outcome in results.outcomes(result))
        rows = [row | _of_logits(outcome) for row, outcome in zip(rows, outcomes, strict=False)]
    mean = {name: fmean(row[name] for row in rows) for name in rows[0]}
    mean.setdefault("correlation", mean["covariance"] / (mean["variance"] or np.nan))
    loss = mean.pop("mse")
    return mean | {"loss": loss, "bias": loss - mean["ensemble_variance"]}


def _of_logits(outcome: Outcome) -> Row:
    """Split the ensemble's cross-entropy as one predictor's, and correlate its members' logits."""
    logits, whole = outcome.resampled, whole_cross_entropy(outcome)
    assert logits is not None
    assert whole
    centred = (logits - logits.mean(axis=-1, keepdims=True)).reshape(*logits.shape[:2], -1)
    spread = decompose(centred, np.zeros(centred.shape[-1]))
    return {
        "mse": whole.terms["expected_loss"],
        "ensemble_variance": whole.terms["variance"],
        "correlation": spread.covariance / (spread.variance or np.nan),
    }


def _describe(
    scope: str,
    title: str,
    plan: Plan,
    size_effects: pd.DataFrame,
    size_points: pd.DataFrame,
    size_terms: pd.DataFrame,
) -> list[Block]:
    """Make one scope's sentences, tables and figures."""
    suffix = "" if scope == POOLED else f"_{slug(scope)}"
    look, margin = _looks(size_points, figures.method_looks(plan)), plan.margin
    blocks: list[Block] = []
    if len(size_effects):
        by_pair = size_effects.groupby(["method", "against"], sort=False)
        blocks += [Text(_finding(title, plan, rows), finding=True) for _, rows in by_pair]
        if lost := size_effects["n_left_out"].max():
            text = (
                f"Up to {counted(lost, 'dataset' if scope == POOLED else 'split')} had to be left "
                "out of a comparison, where a fit diverged, a result is missing or an error is 0."
            )
            blocks.append(Text(text, warning=True))
        how = (
            "geometric means over datasets, with intervals from Wilcoxon's signed ranks"
            if scope == POOLED
            else "means over splits, with t intervals that allow for shared rows"
        )
        notes = (
            f"Below 0 is better. These are {how}. The {len(size_effects)} intervals against all "
            "controls together have a level of at least 95%, and equal means that a whole "
            f"interval is within {100 * margin:g}%."
        )
        start = f"The change in test error on {title} against"
        text = f"{start} a control of the same size. {notes}"
        draw = partial(_draw_effects, size_effects, look, margin)
        blocks.append(FigureBlock(f"size_effects{suffix}", text, draw))
        for against, rows in size_effects.groupby("against", sort=False):
            text = f"{start} {shown(plan.methods[against])} of the same size. {notes}"
            blocks.append(_verdict_table(rows, text, f"size_verdicts{suffix}-{slug(against)}"))
    if len(curves := _curves(size_points)) and curves["limit"].nunique() > 1:
        caption = (
            "Test error over the lowest of any arm, against the parameters that ran. Both are "
            "geometric means over the datasets that have every result."
        )
        blocks.append(FigureBlock(f"size_errors{suffix}", caption, partial(_draw, curves, look)))
    if len(size_terms):
        caption = (
            "The resamples' squared error or cross-entropy, as shares of one network's at the same "
            "size. The first two columns add up to the loss. The correlation is the members' "
            "covariance over their variance, which for classes is that of their logits."
        )
        draw = partial(_draw_terms, size_terms, look)
        blocks.append(FigureBlock(f"size_terms{suffix}", caption, draw))
    if len(ran := size_points.dropna(subset="size_ratio")):
        blocks.append(_sizes_table(ran, f"size_counts{suffix}"))
    return blocks


def _finding(title: str, plan: Plan, rows: pd.DataFrame) -> str:
    """Count one method's verdicts against one control, over the sizes and other grid values."""
    method, control = (shown(plan.methods[rows[side].iloc[0]]) for side in ("method", "against"))
    counts = rows["verdict"].value_counts()
    words = (word for word in ("ahead", "behind", "equal", "unsure") if word in counts)
    text = (
        f"On {title}, {method} against {control} is "
        f"{listed(f'{word} in {counts[word]}' for word in words)} of "
        f"{counted(len(rows), 'comparison')} at equal size"
    )
    if rows["effect"].notna().any():
        text += f". Its error differs by {_percent(*rows['effect'])}"
    return f"{text}."


def _verdict_table(effects: pd.DataFrame, caption: str, stem: str) -> TableBlock:
    """Tabulate the effects against one control."""
    rows = [
        {"size": joined(f"{row['limit']:,}", row["panel"]), "arm": row["series"]}
        | {"verdict": row["verdict"], "change": _percent(row["effect"])}
        | {"interval": _percent(row["low"], row["high"])}
        for row in effects.to_dict("records")
    ]
    frame, numbers = pd.DataFrame(rows), _for_csv(effects)
    return TableBlock(frame, caption, n_keys=3, stem=stem, paper="size_verdicts", unrounded=numbers)


def _percent(*ends: float) -> str:
    """Format a relative change, or a range of them."""
    return span(ends, "+.1%").replace("-", "−") if np.isfinite(ends).any() else ABSENT


def _sizes_table(points: pd.DataFrame, stem: str) -> TableBlock:
    rows = [
        {
            "size": joined(f"{limit:,}", str(panel)),
            "members": span(group["members"]),
            "hidden units": span(group["hidden_units"]),
            "parameters": span(group["n_parameters"], ",.0f"),
            "over one network's": span(group["size_ratio"], ".3f"),
        }
        for (limit, panel, _), group in points.groupby(["limit", "panel", "members"], sort=False)
    ]
    caption = "The sizes that ran. size_points.csv has them for each dataset and arm."
    return TableBlock(pd.DataFrame(rows), caption, n_keys=2, stem=stem)


def _curves(points: pd.DataFrame) -> pd.DataFrame:
    """Average the relative errors and the sizes, over the datasets that have every arm's error."""
    n_arms = points.groupby(_FOR_DISPLAY).ngroups
    whole = points[(points["error"] > 0).groupby(points["dataset"]).transform("sum") == n_arms]
    relative = whole["error"] / whole.groupby("dataset")["error"].transform("min")
    logs = whole[_FOR_DISPLAY].assign(error=np.log(relative), size=np.log(whole["n_parameters"]))
    return logs.groupby(_FOR_DISPLAY, sort=False).mean().apply(np.exp).reset_index()


def _looks(points: pd.DataFrame, usual: figures.Looks) -> figures.Looks:
    """Give a method's series its own look, in shades from light to dark if there are several."""
    looks = {}
    for method, rows in points.groupby("method", sort=False):
        names, look = rows["series"].unique(), usual[str(method)]
        for position, name in enumerate(names):
            shade = 1.6 * figures.dodge(position, len(names), 1)  # below 0 is lighter
            rgb = np.array([*bytes.fromhex(look.color[1:])])
            rgb = rgb + abs(shade) * ((255 if shade < 0 else 0) - rgb)
            looks[name] = look._replace(color=f"#{bytes(map(round, rgb)).hex()}", label=name)
    return looks


def _name_limits(axes: "figures.Axes", limits: Sequence[int]) -> None:
    axes.set_xticks(range(len(limits)), [f"{limit:,}" for limit in limits])
    axes.set_xlim(-0.5, len(limits) - 0.5)


def _draw(curves: pd.DataFrame, look: figures.Looks) -> "figures.Figure":
    groups = list(curves.groupby("panel", sort=False))
    figure, panels = figures.panels(len(groups), columns=2, height=2.6, sharey=True)
    for axes, (panel, rows) in zip(panels, groups, strict=True):
        for series, line in rows.groupby("series", sort=False):
            axes.plot(line["size"], line["error"], **look[str(series)]._asdict())
        axes.set(title=panel, xscale="log", xlabel="parameters", ylabel="error over the lowest")
        axes.grid(axis="y")
    figures.legend(figure, figures.handles(look))
    return figure


def _draw_effects(effects: pd.DataFrame, look: figures.Looks, margin: float) -> "figures.Figure":
    limits, groups = (
        sorted(set(effects["limit"])),
        effects.groupby(["panel", "control"], sort=False),
    )
    figure, panels = figures.panels(len(groups), columns=2, height=2.4)
    for axes, ((panel, control), rows) in zip(panels, groups, strict=True):
        lines = rows.groupby("series", sort=False)
        for position, (series, line) in enumerate(lines):
            at = [limits.index(one) + figures.dodge(position, len(lines)) for one in line["limit"]]
            effect, low, high = (100 * line[name] for name in ("effect", "low", "high"))
            bars, marks = figures.bars(effect, low, high), look[str(series)]._asdict()
            axes.errorbar(at, effect, bars, linestyle="", elinewidth=0.9, **marks)
        axes.axhspan(-100 * margin, 100 * margin, color=figures.GREY, alpha=0.2, linewidth=0)
        axes.axhline(0, color=figures.GREY, linewidth=0.7)
        _name_limits(axes, limits)
        title = figures.short(joined(f"against {control}", str(panel)), 48)
        axes.set(title=title, xlabel="most parameters", ylabel="change in error (%)")
    figures.legend(figure, figures.handles(look, effects["series"].unique()))
    return figure


def _draw_terms(terms: pd.DataFrame, look: figures.Looks) -> "figures.Figure":
    limits, groups = sorted(set(terms["limit"])), terms.groupby(["task", "panel"])
    columns = len(_DRAWN_TERMS)
    figure, panels = figures.panels(len(groups) * columns, columns=columns, height=1.8)
    for index, ((task, panel), rows) in enumerate(groups):
        lines = rows.groupby("series", sort=False)
        for axes, (term, title) in zip(
            panels[index * columns :], _DRAWN_TERMS.items(), strict=False
        ):
            for position, (series, line) in enumerate(lines):
                shift = figures.dodge(position, len(lines), 0.4)
                at = [limits.index(one) + shift for one in line["limit"]]
                axes.plot(at, line[term], linewidth=0.7, **look[str(series)]._asdict())
            if term == "variance" and rows[term].min() > 0:
                axes.set_yscale("log")
            _name_limits(axes, limits)
            axes.set(title="" if index else title)
        panels[index * columns].set_ylabel(f"{task}\n{figures.short(str(panel))}")
    for axes in panels[-columns:]:
        axes.set_xlabel("most parameters")
    figures.legend(figure, figures.handles(look))
    return figure
