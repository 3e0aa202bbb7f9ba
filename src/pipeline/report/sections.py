"""The page's sections, in reading order: the answer, then the evidence, then the method."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pandas as pd

from pipeline.record.schema import Dataset
from pipeline.report import findings, paper, protocol
from pipeline.report.blocks import Block, Figure, Section, Table, Text
from pipeline.report.formats import counted, listed, number, plus_minus, rounded
from pipeline.report.plots import curves, errors, terms, training
from pipeline.report.reduction import METRICS
from pipeline.report.results import Results
from pipeline.report.standings import Ranks, Standing, judged, ranks
from pipeline.report.style import label, looks
from pipeline.report.tables import point_text, sweep_stem
from pipeline.report.tuning import edges

_MOST_POINTS = 60


class Outline:
    """Rows are grouped once, so that no section searches the whole record."""

    def __init__(self, results: Results, every: list[Standing]) -> None:
        self.results, self.plan, self.every = results, results.plan, every
        self.looks = looks(self.plan.methods)
        self.decisive = {each.dataset.name: each for each in judged(every)}
        self.indices: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, unit in results.units.items():
            self.indices[unit.sweep][unit.dataset].append(index)
        frames = {
            "decomposition": results.decomposition,
            "diversity": results.diversity,
            "checkpoints": results.checkpoints,
            "reliability": results.reliability,
            "edges": edges(results),
            "costs": results.fits.assign(fit_seconds=results.timing["fit_seconds"]),
        }
        self.rows: dict[tuple[Any, ...], pd.DataFrame] = {
            (name, *key): own
            for name, frame in frames.items()
            for key, own in frame.groupby(["sweep", "dataset"])
        }

    def sections(self, studies: Sequence[Block]) -> list[Block]:
        blocks: list[Block] = [*self._warnings()]
        blocks += [self._task(each) for each in ranks(self.every)]
        later = [self._sweep(name) for name in self.plan.sweeps if name in self.indices]
        details = [self._dataset(each) for each in self.decisive.values()]
        blocks += [Section("Why: each dataset in detail", details)] if details else []
        blocks += studies
        blocks += [Section("Sweeps", later)] if later else []
        return [*blocks, self._data(), self._protocol()]

    def _warnings(self) -> list[Text]:
        return [Text(line, warning=True) for line in findings.lost_work(self.results)]

    def _task(self, ranked: Ranks) -> Section:
        own = [each for each in self.decisive.values() if each.dataset.task == ranked.task]
        sentences = [findings.overview(own)] if own[1:] else []
        verdicts = [f"{findings.verdict(each)} {findings.ncl_verdict(each)}" for each in own]
        blocks: list[Block] = [Text(text.strip()) for text in sentences if text]
        blocks += [Text(text.strip()) for text in verdicts] if len(own) <= 3 else []
        blocks += [paper.summary_table(own)]
        blocks += [Text(text.strip()) for text in verdicts] if len(own) > 3 else []
        blocks += [Text(text, warning=True) for text in findings.smaller_budgets(own)]
        at_edge = [each.dataset.name for each in own if self._is_cramped(each.dataset.name)]
        if at_edge:
            text = (
                f"On {listed(at_edge)}, some tuned values sit at the edge of their range, so a "
                "wider range might change these results. Each dataset's section names them."
            )
            blocks.append(Text(text, warning=True))
        blocks += errors.error_figure(own, self.looks)
        if len(ranked.methods) > 1:
            blocks.append(Section("Paired differences", [paper.paired_table(own)], folded=True))
        others = [
            paper.summary_table([each for each in self.every if each.metric == metric])
            for metric in METRICS[ranked.task][1:]
        ]
        blocks.append(Section("Other metrics", others, folded=True))
        if len(ranked.methods) > 1:
            tested = bool(ranked.ranking and not ranked.ranking.reason)
            blocks.append(Section("Ranks across datasets", self._ranks(ranked), folded=not tested))
        return Section(ranked.task.capitalize(), blocks)

    def _ranks(self, ranked: Ranks) -> list[Block]:
        blocks: list[Block] = []
        if ranked.left_out:
            text = f"Left out of the ranks, for missing results: {listed(ranked.left_out)}."
            blocks.append(Text(text, warning=True))
        if ranked.ranking:
            blocks.append(paper.ranks_table(ranked))
            if reason := ranked.ranking.reason:
                blocks.append(Text(f"There is no critical-difference diagram. {reason}"))
            else:
                blocks.append(errors.critical_difference(ranked, self.looks))
        return blocks

    def _dataset(self, standing: Standing) -> Section:
        dataset, name = standing.dataset, standing.dataset.name
        indices = self.indices[""][name]
        blocks: list[Block] = [Text(_about(dataset)), *self._schemes(indices)]
        tables: list[Block] = []
        if (frame := self.rows.get(("decomposition", "", name))) is not None:
            blocks += terms.decomposition_figure(dataset, frame)
            tables.append(paper.decomposition_table(frame))
        if (frame := self.rows.get(("diversity", "", name))) is not None:
            for loss, own in frame.groupby("loss"):
                blocks.append(terms.diversity_figure(dataset, loss, own))
                tables.append(paper.terms_table(self.results, own))
        blocks += self._checkpoints("", dataset)
        blocks += [Section("The terms in numbers", tables, folded=True)] if tables else []
        blocks += training.learning_figure(self.results, indices, self.looks)
        if (frame := self.rows.get(("reliability", "", name))) is not None:
            blocks.append(training.calibration_figure(dataset, frame, self.looks))
        if (frame := self.rows.get(("costs", "", name))) is not None:
            blocks += errors.cost_figure(standing, frame, self.looks)
        blocks += training.tuning_figure(self.results, indices, self.looks)
        blocks += self._edges("", name)
        settings = [paper.settings_table(self.results, indices), self._spaces(indices)]
        blocks.append(Section("Settings", settings, folded=True))
        return Section(name, blocks, folded=len(self.decisive) > 4)

    def _spaces(self, indices: list[int]) -> Table:
        rows = [
            (
                unit.method,
                "; ".join(f"{label(k)} {protocol.space_text(v)}" for k, v in unit.search.items()),
                "; ".join(f"{label(k)} = {number(v)}" for k, v in unit.fixed.items()),
            )
            for unit in (self.results.units[index] for index in indices)
        ]
        frame = pd.DataFrame(rows, columns=["method", "searched", "fixed"])
        return Table(frame, "What each method was given.", n_keys=3)

    def _schemes(self, indices: list[int]) -> list[Text]:
        used = (self.results.units[index].resampling for index in indices)
        schemes = sorted({each.scheme for each in used if each.repeats})
        return [Text(f"Resampling: {each}. {findings.SCHEMES[each]}") for each in schemes]

    def _edges(self, sweep: str, dataset: str) -> list[Text]:
        frame = self.rows.get(("edges", sweep, dataset))
        return [] if frame is None else findings.at_edges(self.plan, frame)

    def _is_cramped(self, dataset: str) -> bool:
        return any(each.warning for each in self._edges("", dataset))

    def _checkpoints(self, sweep: str, dataset: Dataset) -> list[Block]:
        frame = self.rows.get(("checkpoints", sweep, dataset.name))
        if frame is None:
            return []
        units = {index: self.results.units[index] for index in self.indices[sweep][dataset.name]}
        names = {
            index: f"{unit.method}, {point_text(unit)}" if unit.point else unit.method
            for index, unit in units.items()
        }
        figures = curves.checkpoint_figure(dataset, frame, names, self.looks, sweep=sweep)
        return _capped(figures, "checkpoints")

    def _sweep(self, name: str) -> Section:
        sweep, by_dataset = self.plan.sweeps[name], self.indices[name]
        indices = [index for own in by_dataset.values() for index in own]
        text = protocol.sweep_text(self.plan, [self.results.units[index] for index in indices])
        blocks: list[Block] = [Text(f"{text} Its table is tables/{sweep_stem(name)}.csv.")]
        blocks += self._schemes(indices)
        if sweep.analysis:
            return Section(name, blocks)
        for dataset, own in by_dataset.items():
            for axis in curves.sweep_axes(sweep):
                figures = curves.sweep_figures(self.results, own, axis, self.looks)
                blocks += _capped(figures, sweep_stem(name))
            blocks += self._checkpoints(name, self.plan.datasets[dataset])
            blocks += self._edges(name, dataset)
            if len(own) <= _MOST_POINTS:
                blocks.append(Section(f"{dataset} in numbers", [self._points(own)], folded=True))
        return Section(name, blocks)

    def _points(self, indices: list[int]) -> Table:
        rows = []
        for index in indices:
            unit, row = self.results.units[index], {}
            for term, point in curves.unit_points(self.results, index).items():
                final = term.startswith("test_")
                text = (plus_minus if final else rounded)(point.value, point.half_width)
                if point.diverged:
                    text = "diverged" if pd.isna(point.value) else f"{text}†"
                if point.diverged or pd.notna(point.value):
                    row[f"test {label(term[5:])}" if final else label(term)] = text
            rows.append({"method": unit.method, "point": point_text(unit)} | row)
        caption = (
            "Test scores of the final fits, and terms over resamples, as means over splits. A "
            "point with a missing split is empty, and † leaves out resamples that diverged."
        )
        return Table(pd.DataFrame(rows), caption, n_keys=2)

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
            blocks.append(Text(" ".join(filter(None, parts))))
            blocks += [Text(f"{dataset.name}: {note}", warning=True) for note in dataset.notes]
        return Section("Data", blocks)

    def _protocol(self) -> Section:
        blocks: list[Block] = [Text(protocol.protocol(self.results))]
        blocks += [Text(note) for note in self.plan.notes]
        made = [
            Text(
                f"{counted(each['results'], 'result')}: nclbench {each['version']}, commit "
                f"{each['commit'] or 'unknown'}, training code {each['code']}, on "
                f"{each['hardware']}, with "
                + ", ".join(f"{name} {version}" for name, version in each["packages"].items())
            )
            for each in protocol.environments(self.results)
        ]
        blocks += [Section("Code and machines", made, folded=True)] if made else []
        if entries := protocol.bibliography(self.plan):
            blocks.append(Section("BibTeX", [Text(entries, verbatim=True)], folded=True))
        return Section("Protocol", blocks)


def _about(dataset: Dataset) -> str:
    size = f"{dataset.n_rows} rows"
    if dataset.kind == "synthetic" and not dataset.splits.folds:
        size = f"{dataset.options['n_train']} training and {dataset.options['n_test']} test rows"
    kind = f"{dataset.n_classes} classes" if dataset.n_classes else dataset.unit
    noise = "" if dataset.noise is None else f" The noise has variance {dataset.noise:.4g}."
    formula = "Its function: " if dataset.kind == "synthetic" and dataset.description else ""
    return (
        f"{dataset.title}, with {size} and {counted(dataset.n_features, 'input')}. The target is "
        f"{dataset.target}{f' ({kind})' if kind else ''}.{noise} {formula}{dataset.description}"
    ).strip()


def _capped(figures: list[Figure], table: str) -> list[Block]:
    blocks: list[Block] = list(figures[: curves.MOST_FIGURES])
    if left := len(figures) - len(blocks):
        text = f"Not drawn: {counted(left, 'more figure')}. tables/{table}.csv has every number."
        blocks.append(Text(text, warning=True))
    return blocks
