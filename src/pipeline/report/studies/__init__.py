"""The parts of a report that only some experiments have. One module a study."""

from pipeline.report.blocks import Block
from pipeline.report.results import Results
from pipeline.report.studies import (
    advantage,
    measures,
    published,
    stability,
    steering,
    targets,
    variance,
)


def study_blocks(results: Results) -> list[Block]:
    """The sections of each study that applies to this record."""
    studies = (published, advantage, stability, measures, variance, steering, targets)
    return [section for study in studies for section in study.sections(results)]
