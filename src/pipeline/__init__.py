"""nclbench: tune, decompose and compare neural ensembles.

Each name is imported on first use, so that `import pipeline` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.analysis.diversity import decompose_diversity
    from pipeline.analysis.measures import diversity_measures
    from pipeline.analysis.squared import decompose, decompose_ambiguity
    from pipeline.analysis.voting import decompose_vote
    from pipeline.api.estimators import NCLClassifier, NCLRegressor
    from pipeline.api.resampling import resample_predictions
    from pipeline.api.results import load_predictions, load_results, load_study

__all__ = [
    "NCLClassifier",
    "NCLRegressor",
    "decompose",
    "decompose_ambiguity",
    "decompose_diversity",
    "decompose_vote",
    "diversity_measures",
    "load_predictions",
    "load_results",
    "load_study",
    "resample_predictions",
]

_HOMES = {
    "NCLClassifier": "api.estimators",
    "NCLRegressor": "api.estimators",
    "decompose": "analysis.squared",
    "decompose_ambiguity": "analysis.squared",
    "decompose_diversity": "analysis.diversity",
    "decompose_vote": "analysis.voting",
    "diversity_measures": "analysis.measures",
    "load_predictions": "api.results",
    "load_results": "api.results",
    "load_study": "api.results",
    "resample_predictions": "api.resampling",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
