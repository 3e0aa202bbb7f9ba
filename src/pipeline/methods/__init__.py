"""The ways of training that an experiment compares. To add one, write its file and list it here."""

from pipeline.errors import InputError, at, unknown
from pipeline.methods.adaboost import ADABOOST
from pipeline.methods.bagging import BAGGING
from pipeline.methods.deep_ensemble import DEEP_ENSEMBLE
from pipeline.methods.estimator import EstimatorMethod
from pipeline.methods.independent import INDEPENDENT
from pipeline.methods.method import Method, Space
from pipeline.methods.ncl import NCL, PAIRWISE, ROSEN
from pipeline.methods.ncl_auto import NCL_AUTO
from pipeline.methods.networks import NetworkMethod
from pipeline.methods.single import SINGLE
from pipeline.methods.tabm import TABM
from pipeline.plugins.loading import CodeFolder
from pipeline.record.schema import MethodSpec

RECIPES = {
    recipe.name: recipe
    for recipe in (
        NCL,
        INDEPENDENT,
        BAGGING,
        SINGLE,
        PAIRWISE,
        ROSEN,
        ADABOOST,
        NCL_AUTO,
        DEEP_ENSEMBLE,
        TABM,
    )
}


def make_method(spec: MethodSpec, code: CodeFolder, space: Space) -> Method:
    """`space` is the method's own, which may name arguments that its code does not list."""
    if spec.estimator:
        if spec.loss or spec.base or spec.network:
            raise InputError("`estimator` goes with none of `loss`, `network` and `base`")
        if spec.baseline_at:
            raise InputError("`baseline` goes with `loss`, and not with `estimator`")
        with at("estimator"):
            return EstimatorMethod(spec, code, space)
    named = spec.name in RECIPES and RECIPES[spec.name].lends_name
    own_code = (spec.loss or spec.network) and not named
    base = spec.base or (NCL.name if own_code else spec.name)
    if base not in RECIPES:
        raise _unknown_method(base, is_base=bool(spec.base))
    return NetworkMethod(RECIPES[base], spec, code, space)


def _unknown_method(name: str, *, is_base: bool) -> InputError:
    """Who asks for boosting means boosted trees, which our boosted networks must not pass for."""
    names, advice = set(RECIPES), f"The built-in ones are {', '.join(RECIPES)}"
    if "boost" in name.lower() and not name.lower().startswith("ad"):
        names -= {ADABOOST.name, BAGGING.name}
        advice = "For gradient boosting, give `estimator: sklearn.ensemble."
        advice += "HistGradientBoostingRegressor`, or its classifier"
    if not is_base:
        advice += ". A method of your own needs `base`, `loss`, `network` or `estimator`"
    return unknown("method", name, names, advice)
