"""BibTeX entries. references.bib holds them all, and each was checked against a source."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pipeline.record.schema import Dataset

# The datasets that have no DOI of their own, by the name of their source.
_PAPERS = {
    "boston": "harrison1978",
    **dict.fromkeys(("friedman", "friedman2", "friedman3"), "friedman1991"),
    "ishigami": "ishigami1990",
    "borehole": "morris1993",
    "jacobs": "jacobs1997",
}


def dataset_keys(datasets: Iterable[Dataset]) -> tuple[str, ...]:
    """A dataset with no credit, such as a user's file, has no entry whatever its name."""
    keys = set()
    for dataset in (dataset for dataset in datasets if dataset.credit):
        if dataset.reference:
            keys.add(dataset.reference)
        elif dataset.doi:
            keys |= {key for key, entry in _entries().items() if f"{{{dataset.doi}}}" in entry}
        elif dataset.source in _PAPERS:
            keys.add(_PAPERS[dataset.source])
    return tuple(sorted(keys))


def bibliography(keys: Iterable[str]) -> str:
    return "\n".join(_entries()[key] for key in sorted(set(keys)))


@cache
def _entries() -> dict[str, str]:
    text = Path(__file__).with_name("references.bib").read_text(encoding="utf-8")
    entries = re.finditer(r"^@\w+\{(.+?),\n.*?^\}\n", text, re.DOTALL | re.MULTILINE)
    return {entry[1]: entry[0] for entry in entries}
