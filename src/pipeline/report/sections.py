"""The page's sections, in reading order: the answer, then the evidence, then the method."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from pipeline.display.blocks import Block, FigureBlock, Listing, Section, Text
from pipeline.display.figures import method_looks
from pipeline.display.text import counted, listed
from pipeline.record.schema import Dataset
from pipeline.report import paper, protocol, settings, verdicts
from pipeline.report.plots import curves, diagnostics, errors
from pipeline.report.provenance import environments
from pipeline.report.tables import sweep_stem
from pipeline.results.arms import ArmResult
from pipeline.results.frames import Results
from pipeline.results.leaderboard import Comparison, Leaderboard

_MOST_POINTS = 60
_FRAMES = ("decomposition", "diversity", "checkpoints", "reliability", "coverage", "edges")


class Outline:
    """Builds the page's blocks from the results."""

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
        results = self.results
        blocks: list[Block] = [self._introduction()]
        blocks += [Text(line, warning=True) for line in verdicts.warnings(results)]
        blocks += [self._leaderboard(leaderboard) for leaderboard in results.leaderboards]
        comparisons = [
            comparison
            for leaderboard in results.leaderboards
            for comparison in leaderboard.comparisons
        ]
        details = [
            self._dataset(comparison, folded=len(comparisons) > 4) for comparison in comparisons
        ]
        notes = [Text(note) for note in verdicts.members_notes(results)]
        blocks += [Section("Why: each dataset in detail", [*notes, *details])] if details else notes
        blocks += studies
        sweeps = [self._sweep(name) for name in self.plan.sweeps if results.sweeps[name]]
        blocks += [Section("Sweeps", sweeps)] if sweeps else []
        return [*blocks, self._data(), self._protocol()]

    def _introduction(self) -> Text:
        methods = (self.plan.methods[name] for name in self.plan.in_order(self.plan.methods))
        lines = "; ".join(protocol.explained(method)[0] for method in methods)
        if all(method.estimator or method.blend for method in self.plan.methods.values()):
            return Text(f"Here, {lines}.")
        return Text(f"{protocol.NCL} Here, {lines}.")

    def _in_order(self, arms: Iterable[ArmResult]) -> list[ArmResult]:
        return sorted(arms, key=lambda result: list(self.looks).index(result.arm.method))

    def _leaderboard(self, leaderboard: Leaderboard) -> Section:
        comparisons = leaderboard.comparisons
        names = [comparison.dataset.name for comparison in comparisons]
        texts, table = (
            verdicts.verdicts(leaderboard),
            paper.summary_table(comparisons, self.plan.method_order),
        )
        blocks: list[Block] = [*verdicts.overview(leaderboard)]
        blocks += [table, *texts]
        blocks += [Text(text, warning=True) for text in verdicts.smaller_budgets(comparisons)]
        if at_edge := [name for name in names if any(t.warning for t in self._edges("", name))]:
            text = (
                f"On {listed(at_edge)}, some tuned values sit at the edge of their range, so a "
                "wider range might change these results. Each dataset's section names them."
            )
            blocks.append(Text(text, warning=True))
        blocks += errors.error_figure(leaderboard, self.looks)
        if len(leaderboard.methods) > 1:
            blocks.append(
                Section("Paired differences", [paper.paired_table(leaderboard)], folded=True)
            )
        others = paper.other_metrics(self.results, leaderboard)
        blocks.append(Section("Other metrics", list(others.values()), folded=True))
        if len(leaderboard.methods) > 1:
            blocks.append(self._ranks(leaderboard))
        return Section(leaderboard.name.replace("_", " by ", 1).capitalize(), blocks)

    def _ranks(self, leaderboard: Leaderboard) -> Section:
        blocks: list[Block] = []
        names = (comparison.dataset.name for comparison in leaderboard.comparisons)
        if left_out := [name for name in names if name not in leaderboard.ranked]:
            text = f"Left out of the ranks, for missing results: {listed(left_out)}."
            blocks.append(Text(text, warning=True))
        if ranking := leaderboard.ranking:
            blocks.append(paper.ranks_table(leaderboard))
            if ranking.reason:
                blocks.append(Text(f"There is no critical-difference diagram. {ranking.reason}"))
            else:
                blocks.append(errors.critical_difference(leaderboard, self.looks))
        return Section("Ranks across datasets", blocks, folded=not ranking or bool(ranking.reason))

    def _dataset(self, comparison: Comparison, *, folded: bool) -> Section:
        dataset, name = comparison.dataset, comparison.dataset.name
        arms = self._in_order(self.results.sweeps[""][name])
        blocks: list[Block] = [Text(_about(dataset)), *_schemes(arms)]
        tables: list[Block] = []
        if (frame := self.rows.get(("decomposition", "", name))) is not None:
            blocks += errors.decomposition_figure(dataset, frame, self.looks)
            tables.append(paper.decomposition_table(self.plan, frame))
        if (frame := self.rows.get(("diversity", "", name))) is not None:
            for loss, rows in frame.groupby("loss"):
                blocks.append(errors.diversity_figure(dataset, loss, rows, self.looks))
                tables.append(paper.terms_table(self.plan, rows))
        blocks += self._checkpoints("", name)
        blocks += [Section("The terms in numbers", tables, folded=True)] if tables else []
        blocks += diagnostics.learning_figure(arms, self.looks)
        if (frame := self.rows.get(("reliability", "", name))) is not None:
            blocks.append(diagnostics.calibration_figure(dataset, frame, self.looks))
        if (frame := self.rows.get(("coverage", "", name))) is not None:
            blocks.append(diagnostics.coverage_figure(dataset, frame, self.looks))
        blocks += errors.cost_figure(comparison, arms, self.looks)
        blocks += diagnostics.tuning_figure(arms, self.looks)
        blocks += self._edges("", name)
        arms = [result for result in arms if not result.arm.sources]
        chosen = [settings.settings_table(arms), settings.given_table(arms)]
        blocks.append(Section("Settings", chosen, folded=True))
        return Section(name, blocks, folded, linked=True)

    def _edges(self, sweep: str, dataset: str) -> list[Text]:
        frame = self.rows.get(("edges", sweep, dataset))
        return [] if frame is None else verdicts.at_edges(self.plan, frame)

    def _checkpoints(self, sweep: str, dataset: str) -> list[Block]:
        if (frame := self.rows.get(("checkpoints", sweep, dataset))) is None:
            return []
        arms = self.results.sweeps[sweep][dataset]
        return _capped(curves.checkpoint_figures(arms, frame, self.looks), "checkpoints")

    def _sweep(self, name: str) -> Section:
        sweep, by_dataset = self.plan.sweeps[name], self.results.sweeps[name]
        by_dataset = {dataset: self._in_order(arms) for dataset, arms in by_dataset.items()}
        text = protocol.sweep_text(self.results, name)
        blocks: list[Block] = [Text(f"{text} Its table is tables/{sweep_stem(name)}.csv.")]
        blocks += _schemes([result for arms in by_dataset.values() for result in arms])
        others = [settings.given_table(arms) for arms in by_dataset.values()]
        blocks.append(Section("Its other settings", others, folded=True))
        if sweep.analysis:
            return Section(name, blocks, linked=True)
        for dataset, arms in by_dataset.items():
            for axis in curves.sweep_axes(sweep):
                figures = curves.sweep_figures(sweep, arms, axis, self.looks)
                blocks += _capped(figures, sweep_stem(name))
                blocks += map(Text, verdicts.what_lowers_the_error(arms, axis))
            blocks += self._checkpoints(name, dataset)
            blocks += self._edges(name, dataset)
            if len(arms) <= _MOST_POINTS:
                table = paper.points_table(arms)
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
        blocks: list[Block] = [Text(protocol.protocol(self.results))]
        blocks.append(Listing("protocol.tex", protocol.protocol_latex(self.results)))
        blocks += [Text(note) for note in self.plan.notes]
        machines = [
            Text(
                f"{counted(made['results'], 'result')}: nclbench {made['version']}, commit "
                f"{made['commit'] or 'unknown'}, training code {made['code']}, on "
                f"{made['hardware']}, with "
                + ", ".join(f"{name} {version}" for name, version in made["packages"].items())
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
    return [Text(f"Resampling: {scheme}. {verdicts.SCHEMES[scheme]}") for scheme in sorted(used)]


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
