"""What a terminal shows: the end of a run, and `nclbench compare`."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, combinations
from pathlib import Path

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from pipeline.analysis.metrics import Metric
from pipeline.display.blocks import TableBlock, Text, findings_in
from pipeline.display.tables import column_groups, grid
from pipeline.display.text import counted, direction, interval, listed, p_value, rounded
from pipeline.report.findings import (
    baseline_findings,
    conclusion,
    finding,
    first_findings,
    leaderboard_table,
)
from pipeline.report.scores import score_text
from pipeline.report.warnings import lost_work, members_notes, warnings
from pipeline.results.arms import ArmScores, mean_of, paired
from pipeline.results.comparisons import Comparison, deciding
from pipeline.results.frames import Results
from pipeline.results.joins import folder_names
from pipeline.results.stored import open_results
from pipeline.studies import study_sections

_WIDTH, _HEIGHT = 80, 20  # of a screen, less three lines of paths and the prompt
_FEWEST_METHODS = 5  # that are shown, however many warnings there are
_FEWEST_BASELINES = 2  # likewise, of the methods' verdicts against their baselines
_FEWEST_LINES = 8  # likewise, of the findings that stand in for a leaderboard


def print_summary(results: Results) -> None:
    """Print the leaderboard, the main findings and the warnings, and what else fits one screen."""
    console = Console(width=min(_WIDTH, Console().width))
    board = results.leaderboard

    def wrapped(text: str, style: str = "", most: int | None = None) -> list[RichText]:
        parts = textwrap.wrap(text, console.width, max_lines=most, placeholder=" …")
        return [_inert(part, style) for part in parts]

    texts = [f"Warning: {line}" for line in warnings(results)]
    baselines = baseline_findings(results.deciding)
    spare = _HEIGHT - sum(len(wrapped(text, most=2)) for text in texts)
    by_dataset = [f"On {one.dataset.name}, {finding(one)}" for one in results.deciding]
    extras = [[f"Note: {note}" for note in members_notes(results)]]
    if len(board.frame) > 1:
        extras = [baselines[_FEWEST_BASELINES:], by_dataset if by_dataset[1:] else [], *extras]
        lines = wrapped(conclusion(board), most=4)
        lines += [line for text in baselines[:_FEWEST_BASELINES] for line in wrapped(text, most=2)]
        room = spare - 2 - len(lines)
        table = leaderboard_table(board)
        lines = _leaderboard_lines(table, console.width, max(room, _FEWEST_METHODS)) + lines
    else:
        found = by_dataset + findings_in(study_sections(results))
        room = max(spare - 1, _FEWEST_LINES)
        ends = accumulate(len(wrapped(text, most=_FEWEST_LINES)) for text in found)
        answer = first_findings(results.plan, found, sum(end <= room for end in ends))
        lines = [line for text in answer for line in wrapped(text, most=_FEWEST_LINES)]
    if len(texts) > (room := _HEIGHT - len(lines)):
        texts[room - 1 :] = [f"The report has {len(texts) - room + 1} more warnings."]
    for at, text in enumerate(texts):
        lines += wrapped(text, "yellow", most=(_HEIGHT - len(lines)) // (len(texts) - at))
    for extra in ([line for text in texts for line in wrapped(text)] for texts in extras):
        lines += extra if len(lines) + len(extra) <= _HEIGHT else []
    console.print(*lines, sep="\n", no_wrap=True, overflow="ellipsis")


def _leaderboard_lines(table: TableBlock, width: int, most: int) -> list[RichText]:
    """Lay out the first rows of the leaderboard, cutting the names and never a number."""
    rows = grid(table)
    rows, hidden = rows[: 1 + most], len(rows) - 1 - most
    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    first, lines = max(6, min(first, width - sum(widths) - 2 * len(widths))), []
    for at, (name, *cells) in enumerate(rows, start=-1):
        line = _inert(name, "underline" if at < 0 else table.marks.get((at, 0), ""))
        line.truncate(first, overflow="ellipsis", pad=True)
        lines.append(
            line.append("".join(f"  {c:>{w}}" for c, w in zip(cells, widths, strict=True)))
        )
    signs = {"†": "lacks some scores", "‡": "had fewer trials"}
    notes = [f"{sign} {words}" for sign, words in signs.items() if sign in str(rows)]
    notes += [f"The report has {counted(hidden, 'more method')}"] if hidden > 0 else []
    return [*lines, _inert(". ".join(notes), "dim")]


def _print_table(table: TableBlock) -> None:
    """Print a table, continuing below the columns that do not fit, so that no number is cut."""
    console = Console()
    header, *rows = grid(table)
    for columns in column_groups([header, *rows], table.n_keys, width=console.width, gap=3):
        shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in columns:
            justify = "left" if column < table.n_keys else "right"
            shown.add_column(_inert(header[column]), justify=justify, overflow="fold")  # type: ignore[arg-type]
        for texts in rows:
            shown.add_row(*(_inert(texts[column]) for column in columns))
        console.print()
        console.print(shown)
    console.print(_inert(table.caption, "dim"))


def _inert(text: str, style: str = "") -> RichText:
    """Show text as it is, without obeying Rich's markup or a terminal's control codes."""
    return RichText("".join(sign if sign.isprintable() else " " for sign in text), style)


def compare(folders: Sequence[Path]) -> None:
    """Print each dataset's headline errors, and paired differences where test sets agree."""
    for block in side_by_side(folders):
        if isinstance(block, TableBlock):
            _print_table(block)
        else:
            Console().print(_inert(block.text, "yellow" if block.warning else ""))


def side_by_side(folders: Sequence[Path]) -> list[TableBlock | Text]:
    sides: dict[tuple[str, str], dict[str, Comparison]] = defaultdict(dict)
    notes: list[Text] = []
    for name, folder in zip(folder_names(folders), folders, strict=True):
        results = open_results(folder)
        for comparison in deciding(results.comparisons):
            sides[comparison.dataset.name, comparison.metric.name][name] = comparison
        if not results.comparisons:
            notes.append(Text(f"{name} has only sweeps, which are not compared."))
        # Without a record, the signs in the table still show each split that has no score.
        lost = lost_work(results) if isinstance(results, Results) else []
        notes += [Text(f"Warning: in {name}, {line}", warning=True) for line in lost]
    return [*(block for key in sorted(sides) for block in _dataset(sides[key])), *notes]


def _dataset(sides: dict[str, Comparison]) -> Iterator[TableBlock | Text]:
    """Compare one dataset's comparisons, which are given by the name of their experiment."""
    comparisons = list(sides.values())
    name, metric = comparisons[0].dataset.name, comparisons[0].metric
    methods = sorted({method for comparison in comparisons for method in comparison.results})
    scores = [[method, *(score_text(side, method) for side in comparisons)] for method in methods]
    caption = f"Test {metric.label} on {name}: mean ± standard error over each experiment's splits."
    for sign, meaning in ("†", "Not every split has a score."), ("‡", "Fewer tuning trials."):
        if any(sign in text for row in scores for text in row[1:]):
            caption += f" {sign} {meaning}"
    yield TableBlock(pd.DataFrame(scores, columns=[name, *sides]), caption)
    for (old, earlier), (new, later) in combinations(sides.items(), 2):
        rows = [
            (method, other, *cells)
            for method, other in _rivals(later, earlier)
            if (cells := _paired(later.results[method], earlier.results[other], metric))[-1]
        ]
        both = listed([old, new])
        if rows:
            columns = [new, old, "difference", "95% interval", "p", "splits"]
            caption = (
                f"{new} less {old} on {name}, paired on the test sets that they share. "
                f"{direction(metric).ahead.capitalize()} 0 favours the former. p does not allow "
                "for the number of pairs, so for verdicts give the folders to `nclbench table`."
            )
            yield TableBlock(pd.DataFrame(rows, columns=columns), caption, n_keys=2)
        elif earlier.dataset.digest != later.dataset.digest:
            yield Text(f"Not paired: {name} is different data in {both}.", warning=True)
        else:
            yield Text(f"Not paired: {both} have scores on no common test set of {name}.")


def _rivals(later: Comparison, earlier: Comparison) -> list[tuple[str, str]]:
    """Pair each method with its earlier self, and a new method with all the earlier ones.

    A method that was dropped is paired with the later experiment's leader.
    """
    return [
        (method, other)
        for method in later.results
        for other in earlier.results
        if method == other
        or method not in earlier.results
        or (other not in later.results and method in later.placed[:1])
    ]


def _paired(first: ArmScores, second: ArmScores, metric: Metric) -> tuple[str, str, str, int]:
    """Format the difference on the test sets that both have: its interval, p and splits too."""
    earlier = second.scores.get(metric.name, {})
    later = {
        split: score
        for split, score in first.scores.get(metric.name, {}).items()
        if split in earlier and first.splits[split].test_set == second.splits[split].test_set
    }
    difference, low, high, p, count = paired(later, earlier, first.dataset, second.dataset)
    ends = metric.possible(low, high, mean_of(earlier[split] for split in later).mean)
    return rounded(difference, (high - low) / 2), interval(*ends), p_value(p), count
