"""The summary in a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from pipeline.report.blocks import Table
from pipeline.report.findings import lost_work, ncl_verdict, verdict
from pipeline.report.formats import cells, column_groups, listed
from pipeline.report.paper import summary_table
from pipeline.report.reduction import METRICS
from pipeline.report.results import Results
from pipeline.report.standings import judged, standings


def print_summary(results: Results) -> None:
    """Each task's table and findings, then the work that is missing or diverged."""
    decisive = judged(standings(results))
    for task in METRICS:
        if own := [each for each in decisive if each.dataset.task == task]:
            print_table(summary_table(own))
            for each in own:
                print_text(f"{verdict(each)} {ncl_verdict(each)}".strip())
    if not decisive:
        print_text(f"This experiment has only sweeps: {listed(results.plan.sweeps)}.")
    for line in lost_work(results):
        print_text(f"Warning: {line}", style="yellow")


def print_text(text: str, *, style: str = "") -> None:
    Console().print(_inert(text, style))


def print_table(table: Table) -> None:
    """What is too wide for the terminal continues below, so that no number is cut."""
    console, styles = Console(), {"best": "bold green", "tied": "italic", "": ""}
    header, rows = [str(name) for name in table.frame.columns], cells(table)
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
    print_text(table.caption, style="dim")


def _inert(text: str, style: str = "") -> RichText:
    """Neither Rich's markup nor a terminal's control codes."""
    return RichText("".join(sign if sign.isprintable() else " " for sign in text), style)
