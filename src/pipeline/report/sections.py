"""The page's sections, in reading order: the answer, then the evidence, then the method."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from pipeline.display.blocks import (
    Block,
    FigureBlock,
    Listing,
    Section,
    Text,
    findings_in,
    labelled,
)
from pipeline.display.figures import method_looks
from pipeline.display.text import counted, label, labels_of, listed
from pipeline.record.schema import Dataset
from pipeline.report import findings, protocol, scores, settings, terms, warnings
from pipeline.report.plots import curves, diagnostics, errors
from pipeline.report.provenance import environments
from pipeline.report.tables import sweep_stem
from pipeline.results.arms import ArmResult
from pipeline.results.comparisons import Comparison, MetricGroup, by_metric
from pipeline.results.frames import Results
from pipeline.results.leaderboard import Leaderboard

_MOST_POINTS = 60
_MOST_FINDINGS = 8  # that open the page of an experiment of only sweeps
_FRAMES = ("decomposition", "diversity", "checkpoints", "reliability", "coverage")
_SCHEMES = {
    "fresh": "Each repeat draws a fresh training set, so the variances are the true ones.",
    "bootstrap": (
        "Each repeat trains on a bootstrap sample, which holds about 63% of the distinct training "
        "rows. The decomposed error is that of these fits, so it differs from the final fits' test "
        "error, and the variances can be well above those that fresh training sets would give. "
        "Compare methods by them, and do not read them as absolute."
    ),
    "subsample": (
        "Each repeat trains on a subsample of a share s of the training rows. The decomposed error "
        "is that of these fits, so it differs from the final fits' test error. The part of the "
        "variance that comes from the data is about (1 − s)/s times the true one."
    ),
}


class Outline:
    """The builder of the page's blocks from the results."""

    def __init__(self, results: Results) -> None:
        self.results, self.plan = results, results.plan
        self.looks = method_looks(self.plan)
        # By frame, sweep and dataset. Grouping once saves each section from searching all rows.
        self.rows: dict[tuple[Any, ...], pd.DataFrame] = {
            (name, *key): rows
            for name in _FRAMES
            for key, rows in getattr(results, name).groupby(["sweep", "dataset"])
        }

    def sections(self, studies: Sequence[Block]) -> list[Block]:
        results, comparisons = self.results, self.results.deciding
        troubles = [Text(line, warning=True) for line in warnings.warnings(results)]
        swept = [self._sweep(name) for name in self.plan.sweeps if results.sweeps[name]]
        sweeps = [Section("Sweeps", swept)] if swept else []
        blocks: list[Block]
        if comparisons:
            board = results.leaderboard
            details = [self._dataset(one, folded=len(comparisons) > 4) for one in comparisons]
            blocks = [
                Text(findings.conclusion(board)),
                findings.leaderboard_table(board),
                *troubles,
            ]
            blocks += [self._verdicts(), *map(self._scores, by_metric(comparisons))]
            blocks += [self._methods(), Section("Why: each dataset in detail", details)]
            blocks += [*studies, *sweeps]
        else:
            answer = findings.first_findings(self.plan, findings_in(studies), _MOST_FINDINGS)
            blocks = [*map(Text, answer), *troubles, *studies, *sweeps, self._methods()]
        labels = labels_of(self.plan.methods.values())
        return labelled([*blocks, self._data(), self._protocol()], labels)

    def _in_order(self, arms: Iterable[ArmResult]) -> list[ArmResult]:
        return sorted(arms, key=lambda result: list(self.looks).index(result.arm.method))

    def _verdicts(self) -> Section:
        blocks: list[Block] = [Text(findings.legend(self.plan.margin))]
        for comparison in self.results.deciding:
            table = findings.verdict_table(comparison)
            figure = errors.differences_figure(comparison, self.looks)
            blocks.append(Section(comparison.dataset.name, [table, *figure], linked=True))
        if len((table := findings.baselines_table(self.results.deciding)).frame):
            blocks.append(Section("Against baselines", [table], linked=True))
        return Section("Verdicts", blocks)

    def _scores(self, group: MetricGroup) -> Section:
        blocks: list[Block] = [scores.summary_table(group.comparisons, self.plan.method_order)]
        others = scores.other_metrics(self.results, group)
        blocks.append(Section("Other metrics", list(others.values()), folded=True))
        if (ranking := group.ranking) and group.methods[1:] and len(group.ranked) > 1:
            if ranking.reason:
                last: Block = Text(f"There is no critical-difference diagram. {ranking.reason}")
            else:
                last = errors.critical_difference(group, self.looks)
            blocks.append(Section("Ranks", [scores.ranks_table(group), last], folded=True))
        return Section(f"{group.metric.task.capitalize()}: {group.metric.label}", blocks)

    def _methods(self) -> Section:
        results = self.results
        blocks: list[Block] = [Text(protocol.NCL)] if protocol.has_ncl(self.plan) else []
        blocks += [protocol.methods_table(self.plan), *map(Text, warnings.members_notes(results))]
        blocks += errors.cost_figure(results, results.leaderboard, self.looks)
        tables = {
            "Lost work": warnings.lost_work_table(results),
            "Bad splits": findings.bad_rows_table(results),
            "Settings at the end of their range": settings.edges_table(results),
        }
        for title, table in tables.items():
            blocks += (
                [Section(title, [table], folded=True, linked=True)] if len(table.frame) else []
            )
        return Section("Methods and costs", blocks)

    def _dataset(self, comparison: Comparison, *, folded: bool) -> Section:
        dataset, name = comparison.dataset, comparison.dataset.name
        arms = self._in_order(self.results.sweeps[""][name])
        blocks: list[Block] = [Text(_about(dataset)), *_schemes(arms)]
        tables: list[Block] = []
        if (frame := self.rows.get(("decomposition", "", name))) is not None:
            blocks += errors.decomposition_figure(dataset, frame, self.looks)
            tables.append(terms.decomposition_table(self.plan, frame))
        if (frame := self.rows.get(("diversity", "", name))) is not None:
            for loss, rows in frame.groupby("loss"):
                blocks.append(errors.diversity_figure(dataset, loss, rows, self.looks))
                tables.append(terms.terms_table(self.plan, rows))
        blocks += self._checkpoints("", name)
        blocks += [Section("The terms in numbers", tables, folded=True)] if tables else []
        blocks += diagnostics.learning_figure(arms, self.looks)
        if (frame := self.rows.get(("reliability", "", name))) is not None:
            blocks.append(diagnostics.calibration_figure(dataset, frame, self.looks))
        if (frame := self.rows.get(("coverage", "", name))) is not None:
            blocks.append(diagnostics.coverage_figure(dataset, frame, self.looks))
        if self.results.deciding[1:]:  # Otherwise it is the leaderboard's own.
            blocks += errors.cost_figure(self.results, Leaderboard([comparison]), self.looks)
        blocks += diagnostics.tuning_figure(arms, self.looks)
        if len((chosen := settings.chosen_table(arms)).frame):
            blocks.append(Section("Settings", [chosen], folded=True))
        return Section(name, blocks, folded)

    def _checkpoints(self, sweep: str, dataset: str) -> list[Block]:
        if (frame := self.rows.get(("checkpoints", sweep, dataset))) is None:
            return []
        arms = self.results.sweeps[sweep][dataset]
        return _capped(curves.checkpoint_figures(arms, frame, self.looks), "checkpoints")

    def _sweep(self, name: str) -> Section:
        sweep, by_dataset = self.plan.sweeps[name], self.results.sweeps[name]
        by_dataset = {dataset: self._in_order(arms) for dataset, arms in by_dataset.items()}
        text = f"It varies {listed(map(label, sweep.grid))}. See tables/{sweep_stem(name)}.csv."
        blocks: list[Block] = [Text(text)]
        blocks += _schemes([result for arms in by_dataset.values() for result in arms])
        table = protocol.settings_table(self.plan, name)
        blocks.append(Section("Its settings", [table], folded=True))
        if sweep.analysis:
            return Section(name, blocks, linked=True)
        for dataset, arms in by_dataset.items():
            for axis in curves.sweep_axes(sweep):
                figures = curves.sweep_figures(sweep, arms, axis, self.looks)
                blocks += _capped(figures, sweep_stem(name))
            blocks += self._checkpoints(name, dataset)
            if len(arms) <= _MOST_POINTS:
                table = terms.points_table(arms)
                blocks.append(Section(f"{dataset} in numbers", [table], folded=True))
        return Section(name, blocks, linked=True)

    def _data(self) -> Section:
        blocks: list[Block] = []
        for dataset in self.plan.datasets.values():
            year = f" ({dataset.year})" if dataset.year else ""
            parts = [
                f"{dataset.name}: {_about(dataset)}",
                f"Credit: {dataset.credit}{year}." if dataset.credit else "",
                f"DOI {dataset.doi}." if dataset.doi else "",
                f"Terms: {dataset.terms}" if dataset.terms else "",
            ]
            if (share := self.results.copied.get(dataset.name)) is not None:
                parts.append(f"{100 * share:.3g}% of its test rows have a copy in training.")
            blocks.append(Text(" ".join(filter(None, parts))))
            blocks += [Text(f"{dataset.name}: {note}", warning=True) for note in dataset.notes]
        return Section("Data", blocks)

    def _protocol(self) -> Section:
        blocks: list[Block] = [Text(protocol.paragraph(self.results))]
        if self.results.deciding:
            blocks.append(protocol.settings_table(self.plan, ""))
        blocks.append(Listing("protocol.tex", protocol.protocol_latex(self.results)))
        blocks += [Text(note) for note in self.plan.notes]
        machines = [
            Text(
                f"{counted(made['results'], 'result')}: nclbench {made['version']}, commit "
                f"{made['commit'] or 'unknown'}, training code {made['code']}, on "
                f"{made['hardware']}, with "
                + ", ".join(f"{name} {version}" for name, version in made["packages"].items())
                + "".join(f"; {name}: {value}" for name, value in made["machine"].items())
            )
            for made in environments(self.results)
        ]
        blocks += [Section("Code and machines", machines, folded=True)] if machines else []
        files = protocol.bibliographies(self.results).items()
        if entries := [Listing(name, text, shown=True) for name, text in files if text]:
            blocks.append(Section("BibTeX", entries, folded=True))
        return Section("Protocol", blocks)


def _schemes(arms: list[ArmResult]) -> list[Text]:
    used = {result.arm.resampling.scheme for result in arms if result.arm.resampling.repeats}
    return [Text(f"Resampling: {scheme}. {_SCHEMES[scheme]}") for scheme in sorted(used)]


def _about(dataset: Dataset) -> str:
    size = f"{dataset.n_rows} rows"
    if dataset.generated and not dataset.splits.folds:
        size = f"{dataset.options['n_train']} training and {dataset.options['n_test']} test rows"
    kind = f"{dataset.n_classes} classes" if dataset.n_classes else dataset.unit
    noise = "" if dataset.noise is None else f" The noise has variance {dataset.noise:.4g}."
    formula = "Its function: " if dataset.generated and dataset.description else ""
    return (
        f"{dataset.title}, with {size} and {counted(dataset.n_features, 'input')}. The target is "
        f"{dataset.target}{f' ({kind})' if kind else ''}.{noise} {formula}{dataset.description}"
    ).strip()


def _capped(figures: list[FigureBlock], table: str) -> list[Block]:
    blocks: list[Block] = list(figures[: curves.MOST_FIGURES])
    if left := len(figures) - len(blocks):
        text = f"Not drawn: {counted(left, 'more figure')}. tables/{table}.csv has every number."
        blocks.append(Text(text, warning=True))
    return blocks
