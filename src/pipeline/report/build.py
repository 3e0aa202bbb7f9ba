"""Write a results folder's tables, figures and page from its record."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline.record.files import write_whole
from pipeline.record.store import Record
from pipeline.report import formats, paper, protocol
from pipeline.report.blocks import Figure, Table, walk
from pipeline.report.page import render_page
from pipeline.report.reduction import METRICS
from pipeline.report.results import Results, headline
from pipeline.report.sections import Outline
from pipeline.report.standings import Standing, judged, ranks, standings
from pipeline.report.studies import study_blocks
from pipeline.report.style import render
from pipeline.report.tables import Tables, common_tables, named_tables


def build_report(folder: Path) -> Results:
    """Replace `tables/`, `figures/` and `report.html`. What the record lacks shows as missing."""
    results = Results(Record(folder))
    every, studies = standings(results), study_blocks(results)
    texts = table_files(results, every, common_tables(results, every) | named_tables(studies))
    tables = {name: text.encode() for name, text in texts.items()}
    _replace(folder / "tables", tables, kinds=(".csv", ".tex", ".md", ".bib"))

    blocks = Outline(results, every).sections(studies)
    figures = [block for block in walk(blocks) if isinstance(block, Figure)]
    files = {}
    for figure in figures:
        files[f"{figure.stem}.png"], files[f"{figure.stem}.pdf"] = render(figure.draw)
    index = [
        {key: getattr(figure, key) for key in ("stem", "caption", "dataset", "methods")}
        for figure in figures
    ]
    files["index.json"] = _json(index).encode()
    _replace(folder / "figures", files, kinds=(".png", ".pdf"))

    images = {figure.stem: files[f"{figure.stem}.png"] for figure in figures}
    write_whole(folder / "report.html", render_page(results.plan, blocks, images).encode())
    return results


def table_files(results: Results, every: list[Standing], frames: Tables) -> dict[str, str]:
    """What `tables/` holds, by file name."""
    files = {f"{name}.csv": formats.to_csv(frame) for name, frame in frames.items()}
    writers: dict[str, Callable[[Table], str]] = {
        "tex": formats.to_latex,
        "md": formats.to_markdown,
    }
    for stem, tables in _paper_tables(results, every):
        if tables := [table for table in tables if not table.frame.empty]:
            files |= {f"{stem}.{end}": "\n".join(map(to, tables)) for end, to in writers.items()}
    paragraph = protocol.protocol(results)
    return files | {
        "protocol.tex": formats.latex_text(paragraph) + "\n",
        "protocol.md": formats.markdown_text(paragraph) + "\n",
        "datasets.bib": protocol.bibliography(results.plan),
        "provenance.json": _json(protocol.provenance(results)),
    }


def _paper_tables(results: Results, every: list[Standing]) -> Iterator[tuple[str, list[Table]]]:
    """A file holds a table for each task."""
    tasks = [[each for each in judged(every) if each.dataset.task == task] for task in METRICS]
    yield "summary", [paper.summary_table(own) for own in tasks if own]
    yield "paired", [paper.paired_table(own) for own in tasks if own]
    for metric in (metric for metrics in METRICS.values() for metric in metrics[1:]):
        if own := [each for each in every if each.metric == metric]:
            yield f"summary_{metric}", [paper.summary_table(own)]
    ranked = [each for each in ranks(every) if each.ranking and each.methods[1:]]
    yield "ranks", [paper.ranks_table(each) for each in ranked]
    yield "decomposition", [paper.decomposition_table(headline(results.decomposition))]
    by_loss = results.diversity.query("sweep == ''").groupby(["dataset", "loss"])
    yield "diversity", [paper.terms_table(results, own) for _, own in by_loss]


def _replace(folder: Path, files: Mapping[str, bytes], *, kinds: tuple[str, ...]) -> None:
    """Write these files, and remove the folder's other files of these kinds."""
    for name, content in files.items():
        write_whole(folder / name, content)
    for path in folder.iterdir():
        if path.suffix in kinds and path.name not in files and path.is_file():
            path.unlink(missing_ok=True)


def _json(value: Any) -> str:
    return json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
