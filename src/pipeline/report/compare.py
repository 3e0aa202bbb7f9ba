"""Experiments side by side."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import pandas as pd

from pipeline.analysis.significance import Paired
from pipeline.display.blocks import TableBlock, Text
from pipeline.display.words import direction, listed
from pipeline.errors import InputError
from pipeline.report.findings import lost_work
from pipeline.report.paper import difference_cells, score_text
from pipeline.report.stored import open_results
from pipeline.report.terminal import print_blocks
from pipeline.results.arms import ArmScores, paired
from pipeline.results.frames import Results
from pipeline.results.standings import Standing


def compare(folders: Sequence[Path]) -> None:
    """Print each dataset's headline errors, and paired differences where test sets agree."""
    print_blocks(comparison(folders))


def comparison(folders: Sequence[Path]) -> list[TableBlock | Text]:
    paths = [folder.resolve() for folder in folders]
    if len(paths) < 2 or len(set(paths)) < len(paths):
        raise InputError("compare takes two or more different results folders")
    distinct = len({path.name for path in paths}) == len(paths)
    sides: dict[tuple[str, str], dict[str, Standing]] = {}
    notes: list[Text] = []
    for folder, path in zip(folders, paths, strict=True):
        name, results = path.name if distinct else str(folder), open_results(folder)
        for contest in results.contests:
            for standing in contest.standings:
                sides.setdefault((standing.dataset.name, contest.metric.name), {})[name] = standing
        if not results.contests:
            notes.append(Text(f"{name} has only sweeps, which are not compared."))
        # Without a record, the signs in the table still show each split that has no score.
        lost = lost_work(results) if isinstance(results, Results) else []
        notes += [Text(f"Warning: in {name}, {line}", warning=True) for line in lost]
    return [*(block for key in sorted(sides) for block in _dataset(sides[key])), *notes]


def _dataset(sides: dict[str, Standing]) -> Iterator[TableBlock | Text]:
    """Compare one dataset's standings, which are given by the name of their experiment."""
    standings = list(sides.values())
    name, metric = standings[0].dataset.name, standings[0].metric
    methods = sorted({method for standing in standings for method in standing.results})
    scores = [[method, *(score_text(side, method) for side in standings)] for method in methods]
    caption = f"Test {metric.label} on {name}: mean ± standard error over each experiment's splits."
    for sign, meaning in ("†", "Not every split has a score."), ("‡", "Fewer tuning trials."):
        if any(sign in text for row in scores for text in row[1:]):
            caption += f" {sign} {meaning}"
    yield TableBlock(pd.DataFrame(scores, columns=[name, *sides]), caption)
    for (old, earlier), (new, later) in combinations(sides.items(), 2):
        rows = [
            (method, other, *difference_cells(test), test.n)
            for method, other in _rivals(later, earlier)
            if (test := _paired(later.results[method], earlier.results[other], metric.name)).n
        ]
        both = listed([old, new])
        if rows:
            columns = [new, old, "difference", "95% interval", "p", "splits"]
            caption = (
                f"{new} less {old} on {name}, paired on the test sets that they share. "
                f"{direction(metric).ahead.capitalize()} 0 favours the former. p does not allow "
                "for the number of pairs."
            )
            yield TableBlock(pd.DataFrame(rows, columns=columns), caption, n_keys=2)
        elif earlier.dataset.digest != later.dataset.digest:
            yield Text(f"Not paired: {name} is different data in {both}.", warning=True)
        else:
            yield Text(f"Not paired: {both} have scores on no common test set of {name}.")


def _rivals(later: Standing, earlier: Standing) -> list[tuple[str, str]]:
    """Pair each method with its earlier self, and a new method with all the earlier ones.

    A method that was dropped is paired with the later experiment's best.
    """
    return [
        (method, other)
        for method in later.results
        for other in earlier.results
        if method == other
        or method not in earlier.results
        or (other not in later.results and method in later.best)
    ]


def _paired(first: ArmScores, second: ArmScores, metric: str) -> Paired:
    same_rows = {
        split: score
        for split, score in first.scores.get(metric, {}).items()
        if split in second.splits and first.splits[split].test_set == second.splits[split].test_set
    }
    return paired(same_rows, second.scores.get(metric, {}), first.dataset, second.dataset)
