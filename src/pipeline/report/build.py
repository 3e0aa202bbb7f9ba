"""Write a results folder's tables, figures and page from its record."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.analysis.metrics import METRICS
from pipeline.display.blocks import Block, FigureBlock, TableBlock, walk
from pipeline.display.figures import Drawing, render_all
from pipeline.display.tables import to_csv, to_latex, to_markdown
from pipeline.display.text import labels_of
from pipeline.record.files import write_whole
from pipeline.record.store import Record
from pipeline.report import findings, protocol, scores, terms
from pipeline.report.manifest import replace_files
from pipeline.report.page import render_page
from pipeline.report.provenance import provenance
from pipeline.report.sections import Outline
from pipeline.report.tables import csv_tables
from pipeline.results.comparisons import by_metric
from pipeline.results.frames import Results
from pipeline.studies import study_sections


def build_report(folder: Path, processes: int = 1) -> Results:
    """Replace `tables/`, `figures/` and `report.html`. What the record lacks shows as missing.

    Everything is rendered before any file is replaced, so a failure leaves the last report whole.
    """
    results = Results(Record(folder))
    studies = study_sections(results)
    tables = _table_files(results, studies)
    blocks = Outline(results).sections(studies)
    shown = [block for block in walk(blocks) if isinstance(block, FigureBlock)]
    rendered = render_all([figure.draw for figure in shown], processes)
    drawings = {figure.stem: drawing for figure, drawing in zip(shown, rendered, strict=True)}
    figures = _figure_files(shown, drawings)
    page = render_page(results.plan, blocks, drawings, tables).encode()

    files = {f"tables/{name}": content for name, content in tables.items()}
    files |= {f"figures/{name}": content for name, content in figures.items()}
    replace_files(folder, files)
    write_whole(folder / "report.html", page)
    return results


def _figure_files(figures: list[FigureBlock], drawings: Mapping[str, Drawing]) -> dict[str, bytes]:
    keys = ("stem", "caption", "dataset", "methods")
    index = [{key: getattr(figure, key) for key in keys} for figure in figures]
    files = {}
    for stem, drawing in drawings.items():
        files[f"{stem}.png"], files[f"{stem}.pdf"] = drawing.png, drawing.pdf
    return files | {"index.json": _json(index).encode()}


def _table_files(results: Results, studies: Sequence[Block]) -> dict[str, bytes]:
    frames = csv_tables(results, studies)
    files = {f"{name}.csv": to_csv(frame) for name, frame in frames.items()}
    labels = labels_of(results.plan.methods.values())
    for stem, tables in _paper_tables(results, studies).items():
        if tables := [replace(table, labels=labels) for table in tables if len(table.frame)]:
            files[f"{stem}.tex"] = "\n".join(map(to_latex, tables))
            files[f"{stem}.md"] = "\n".join(map(to_markdown, tables))
    files["protocol.tex"] = protocol.protocol_latex(results)
    files["protocol.md"] = protocol.protocol_markdown(results)
    files |= protocol.bibliographies(results)
    files["provenance.json"] = _json(provenance(results))
    return {name: text.encode() for name, text in files.items()}


def _paper_tables(results: Results, studies: Sequence[Block]) -> dict[str, list[TableBlock]]:
    """Return the rounded tables by the stem of the file that holds them."""
    plan, groups = results.plan, by_metric(results.deciding)
    others = [scores.other_metrics(results, group) for group in groups]
    resampled = results.decomposition.query("sweep == ''")
    by_loss = results.diversity.query("sweep == ''").groupby(["dataset", "loss"])
    tables = {
        "leaderboard": [findings.leaderboard_table(results.leaderboard)],
        "summary": [scores.summary_table(group.comparisons, plan.method_order) for group in groups],
        "paired": [findings.verdict_table(one) for one in results.deciding if one.results],
        "ranks": [scores.ranks_table(one) for one in groups if one.ranking and one.methods[1:]],
        "decomposition": [terms.decomposition_table(plan, resampled)] if len(resampled) else [],
        "diversity": [terms.terms_table(plan, rows) for _, rows in by_loss],
    }
    for metric in METRICS:
        tables[f"summary_{metric}"] = [other[metric] for other in others if metric in other]
    for block in walk(studies):
        if isinstance(block, TableBlock) and block.paper:
            tables.setdefault(block.paper, []).append(block)
    return tables


def _json(value: Any) -> str:
    return json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
