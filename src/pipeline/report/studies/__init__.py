"""The parts of a report that only some experiments have. One module a study."""

from pipeline.report.blocks import Block
from pipeline.report.results import Results


def study_blocks(results: Results) -> list[Block]:
    """The sections of each study that applies to this record."""
    return []
