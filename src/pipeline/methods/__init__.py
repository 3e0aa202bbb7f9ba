"""The built-in methods. To add one, write its file and list it here."""

from pipeline.errors import at, unknown
from pipeline.methods import blend
from pipeline.methods.adaboost import ADABOOST
from pipeline.methods.bagging import BAGGING
from pipeline.methods.baseline import Baseline
from pipeline.methods.boosting import CATBOOST, LIGHTGBM, XGBOOST
from pipeline.methods.deep_ensemble import DEEP_ENSEMBLE
from pipeline.methods.defaults import TABLES
from pipeline.methods.forests import EXTRA_TREES, FOREST
from pipeline.methods.independent import INDEPENDENT
from pipeline.methods.linear import LINEAR
from pipeline.methods.method import Method
from pipeline.methods.ncl import NCL, PAIRWISE, ROSEN
from pipeline.methods.ncl_auto import NCL_AUTO
from pipeline.methods.recipe import Recipe
from pipeline.methods.single import SINGLE
from pipeline.methods.spaces import Space
from pipeline.methods.tabm import TABM
from pipeline.plugins.loading import Loader
from pipeline.record.schema import Dataset, MethodSpec

RECIPES = {
    recipe.name: recipe
    for recipe in (
        *(NCL, BAGGING, INDEPENDENT, ADABOOST, SINGLE),
        *(PAIRWISE, ROSEN, NCL_AUTO, DEEP_ENSEMBLE, TABM),
    )
}
BASELINES = {one.name: one for one in (LIGHTGBM, XGBOOST, CATBOOST, FOREST, EXTRA_TREES, LINEAR)}
BUILT_IN: dict[str, Recipe | Baseline] = {**RECIPES, **BASELINES}


def make_method(spec: MethodSpec, load: Loader, space: Space) -> Method:
    """Build a method. `space` is its own, which may name arguments that its code does not list."""
    # Reports describe methods and should not import what trains them, nor networks scikit-learn.
    if spec.estimator and not spec.base:
        from pipeline.methods.estimator import EstimatorMethod

        with at("estimator"):
            return EstimatorMethod(spec, load, space)
    if (name := _base_of(spec)) in BASELINES:
        from pipeline.methods.baseline_method import BaselineMethod

        return BaselineMethod(BASELINES[name], spec)
    from pipeline.methods.networks import NetworkMethod

    return NetworkMethod(RECIPES[name], spec, load, space)


def _base_of(spec: MethodSpec) -> str:
    """Name the built-in method that this one is or varies. One under a built-in name is that."""
    own_code = (spec.loss or spec.network) and spec.name not in BUILT_IN
    name = spec.base or (NCL.name if own_code else spec.name)
    if name in BUILT_IN:
        return name
    names, advice = set(BUILT_IN), f"The built-in ones are {', '.join(BUILT_IN)}"
    # Whoever asks for boosting means trees, which our boosted networks must not pass for.
    if "boost" in name.lower() and not name.lower().startswith("ad"):
        names -= {ADABOOST.name, BAGGING.name}
        advice = "Gradient boosting is built in as lightgbm, xgboost and catboost"
    if not spec.base:
        advice += ". A method of your own needs `base`, `loss`, `network`, `estimator` or `blend`"
    raise unknown("method", name, names, advice)


def default_space(method: MethodSpec, dataset: Dataset, defaults: int) -> Space:
    """Look up the values that a method has where the experiment file gives none."""
    if method.estimator:
        return BASELINES[method.base].space if method.base else {}
    return TABLES[defaults].space_for(dataset, dataset.most_rows)


def describe(method: MethodSpec) -> tuple[str, tuple[str, ...]]:
    """Return the clause that follows a method's name in a report, and the works to cite for it."""
    if method.blend:
        sources = " and ".join(filter(None, [", ".join(method.blend[:-1]), method.blend[-1]]))
        return blend.DESCRIPTION.format(sources), blend.REFERENCES
    if not method.base:
        cited = ("pedregosa2011",) if method.estimator.startswith("sklearn.") else ()
        return f"is the estimator {method.estimator}", cited
    recipe = BUILT_IN[method.base]
    text, references = recipe.description, recipe.references
    if method.loss:
        text, references = f"trains its members on the loss {method.loss}", ()
        if recipe is not NCL:
            text += f", and otherwise as {recipe.name} does"
    if method.network:
        text += f", with {method.network} as the member"
    return text, references
