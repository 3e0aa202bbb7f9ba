"""The summary in a terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from pipeline.display.blocks import TableBlock, Text
from pipeline.display.formats import column_groups, grid
from pipeline.display.words import listed
from pipeline.report import findings
from pipeline.report.paper import summary_table
from pipeline.report.verdicts import verdicts
from pipeline.results.frames import Results


def print_summary(results: Results) -> None:
    """Print each task's table and findings, and then what is missing, diverged or outdated."""
    for contest in results.contests:
        table = summary_table(contest.standings, results.plan.method_order)
        print_blocks([table, *verdicts(contest)])
    if not results.contests:
        print_blocks([Text(f"This experiment has only sweeps: {listed(results.plan.sweeps)}.")])
    print_blocks(Text(f"Warning: {line}", warning=True) for line in findings.warnings(results))


def print_blocks(blocks: Iterable[TableBlock | Text]) -> None:
    for block in blocks:
        if isinstance(block, TableBlock):
            _print_table(block)
        else:
            Console().print(_inert(block.text, "yellow" if block.warning else ""))


def _print_table(table: TableBlock) -> None:
    """Columns that do not fit the terminal continue below, so that no number is cut."""
    console, styles = Console(), {"best": "bold green", "tied": "italic", "": ""}
    header, *rows = grid(table)
    for columns in column_groups([header, *rows], table.n_keys, width=console.width, gap=3):
        shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for at in columns:
            justify = "left" if at < table.n_keys else "right"
            shown.add_column(_inert(header[at]), justify=justify, overflow="fold")  # type: ignore[arg-type]
        for row, texts in enumerate(rows):
            shown.add_row(
                *(_inert(texts[at], styles[table.marks.get((row, at), "")]) for at in columns)
            )
        console.print()
        console.print(shown)
    console.print(_inert(table.caption, "dim"))


def _inert(text: str, style: str = "") -> RichText:
    """Show text as it is, without obeying Rich's markup or a terminal's control codes."""
    return RichText("".join(sign if sign.isprintable() else " " for sign in text), style)
