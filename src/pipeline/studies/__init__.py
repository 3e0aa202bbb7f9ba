"""The parts of a report that only some experiments have.

To add a study, write a module with a `sections` function and list it in STUDIES.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pipeline.display.blocks import Block
from pipeline.results.frames import Results
from pipeline.studies import (
    advantage,
    blends,
    effects,
    measures,
    published,
    size,
    stability,
    steering,
    targets,
    variance,
)


@dataclass(frozen=True)
class Study:
    """A part of the report, and what the sweeps that ask for it must record."""

    sections: Callable[[Results], Sequence[Block]]  # empty where the study does not apply
    on_request: bool = False  # whether a sweep asks for it by `analysis: NAME`
    task: str | None = None  # the only task that it suits
    holds_out: bool = False  # whether it needs predictions on rows that no fit saw
    refits: int = 0  # the fits on bootstrap samples that it needs
    estimate_variance: bool = False  # whether it needs the one-fit estimate of the variance
    equal_size: bool = False  # whether its methods must have equally many parameters


# In the order of the page.
STUDIES: dict[str, Study] = {
    "blends": Study(blends.sections),
    "published": Study(published.sections),
    "size": Study(size.sections, on_request=True, equal_size=True),
    "effects": Study(effects.sections),
    "advantage": Study(advantage.sections),
    "stability": Study(stability.sections, on_request=True, task="regression"),
    "measures": Study(measures.sections, on_request=True, task="classification", holds_out=True),
    "variance": Study(
        variance.sections, on_request=True, task="regression", refits=4, estimate_variance=True
    ),
    "steering": Study(steering.sections),
    "targets": Study(targets.sections),
}


def study_sections(results: Results) -> list[Block]:
    return [section for study in STUDIES.values() for section in study.sections(results)]
