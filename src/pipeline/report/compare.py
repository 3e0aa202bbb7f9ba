"""Experiments side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import pandas as pd

from pipeline.analysis.significance import Paired, paired_test
from pipeline.errors import InputError
from pipeline.record.store import Record
from pipeline.report.blocks import Table, Text
from pipeline.report.findings import lost_work
from pipeline.report.formats import interval, listed, p_value, rounded
from pipeline.report.paper import score_text
from pipeline.report.results import Results, headline
from pipeline.report.standings import Standing, judged, standings
from pipeline.report.style import label
from pipeline.report.terminal import print_table, print_text


@dataclass(frozen=True)
class _Side:
    """One experiment on one dataset."""

    name: str
    standing: Standing
    test_sets: dict[tuple[str, int], str]  # by method and split


def compare(folders: Sequence[Path]) -> None:
    """Print each dataset's headline errors, and paired differences where test sets agree."""
    for block in comparison(folders):
        if isinstance(block, Table):
            print_table(block)
        else:
            print_text(block.text, style="yellow" if block.warning else "")


def comparison(folders: Sequence[Path]) -> list[Table | Text]:
    paths = [folder.resolve() for folder in folders]
    if len(paths) < 2 or len(set(paths)) < len(paths):
        raise InputError("compare takes two or more different results folders")
    distinct = len({path.name for path in paths}) == len(paths)
    sides: dict[tuple[str, str], list[_Side]] = {}
    notes: list[Text] = []
    for folder, path in zip(folders, paths, strict=True):
        name, results = path.name if distinct else str(folder), Results(Record(folder))
        test_sets: dict[str, dict[tuple[str, int], str]] = {}
        for row in headline(results.fits).itertuples():
            test_sets.setdefault(row.dataset, {})[row.method, row.split] = row.test_set
        decisive = judged(standings(results))
        for each in decisive:
            side = _Side(name, each, test_sets.get(each.dataset.name, {}))
            sides.setdefault((each.dataset.name, each.metric), []).append(side)
        if not decisive:
            notes.append(Text(f"{name} has only sweeps, which are not compared."))
        notes += [Text(f"Warning: in {name}, {line}", warning=True) for line in lost_work(results)]
    return [*(block for key in sorted(sides) for block in _dataset(sides[key])), *notes]


def _dataset(sides: list[_Side]) -> list[Table | Text]:
    name, metric = sides[0].standing.dataset.name, label(sides[0].standing.metric)
    methods = sorted({method for side in sides for method in side.standing.units})
    scores = [[each, *(score_text(side.standing, each) for side in sides)] for each in methods]
    caption = f"Test {metric} on {name}: mean ± standard error over each experiment's splits."
    for sign, meaning in ("†", "Not every split has a score."), ("‡", "Fewer tuning trials."):
        if any(sign in text for row in scores for text in row[1:]):
            caption += f" {sign} {meaning}"
    blocks: list[Table | Text] = [
        Table(pd.DataFrame(scores, columns=[name, *(side.name for side in sides)]), caption)
    ]
    for earlier, later in combinations(sides, 2):
        rows = [
            (
                *(method, other),
                rounded(pair.difference, (pair.high - pair.low) / 2),
                interval(pair.low, pair.high),
                *(p_value(pair.p), pair.n),
            )
            for method, other in _rivals(later.standing, earlier.standing)
            if (pair := _paired(later, method, earlier, other)).n
        ]
        both = listed([earlier.name, later.name])
        if rows:
            columns = [later.name, earlier.name, "difference", "95% interval", "p", "splits"]
            caption = (
                f"{later.name} less {earlier.name} on {name}, paired on the test sets that they "
                "share. Below 0 favours the former. p does not allow for the number of pairs."
            )
            blocks.append(Table(pd.DataFrame(rows, columns=columns), caption, n_keys=2))
        elif earlier.standing.dataset.digest != later.standing.dataset.digest:
            blocks.append(Text(f"Not paired: {name} is different data in {both}.", warning=True))
        else:
            blocks.append(Text(f"Not paired: {both} have scores on no common test set of {name}."))
    return blocks


def _rivals(later: Standing, earlier: Standing) -> list[tuple[str, str]]:
    """A method meets its namesake. A new one meets all, and a dropped one the later best."""
    return [
        (method, other)
        for method in later.units
        for other in earlier.units
        if method == other
        or method not in earlier.units
        or (other not in later.units and method in later.best)
    ]


def _paired(first: _Side, method: str, second: _Side, other: str) -> Paired:
    left, right = first.standing.scores[method], second.standing.scores[other]
    shared = [
        split
        for split in left
        if split in right and first.test_sets[method, split] == second.test_sets[other, split]
    ]
    return paired_test(
        [left[split] for split in shared],
        [right[split] for split in shared],
        overlap=max(side.standing.dataset.overlap for side in (first, second)),
    )
