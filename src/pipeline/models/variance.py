"""The variance of an ensemble's prediction over training sets, from one fit."""

from dataclasses import replace
from math import ceil

import numpy as np

from pipeline.errors import InputError
from pipeline.models.ensemble import Ensemble
from pipeline.models.fitting import fit_prepared
from pipeline.models.network import Network
from pipeline.models.problem import Prepared, Rows
from pipeline.models.settings import Settings
from pipeline.models.smoother import smoother_trace
from pipeline.seeds import generator, seed_from

FOLDS, ROUNDS, KEPT, SHARE = 4, 2, 0.5, 0.3
MOST_PARAMETERS = 20_000


def require_estimable(settings: Settings, network: Network) -> None:
    if network.output != "linear" or settings.sequential or settings.loss:
        raise InputError("a variance from one fit needs regression with the built-in loss")
    if settings.n_members * network.n_parameters > MOST_PARAMETERS:
        raise InputError(f"a variance from one fit takes at most {MOST_PARAMETERS} parameters")


def degrees_of_freedom(item: Prepared, ensemble: Ensemble) -> float:
    require_estimable(item.settings, item.network)
    return smoother_trace(item, ensemble)


def estimate_variance(item: Prepared, ensemble: Ensemble, x: np.ndarray) -> np.ndarray:
    require_estimable(item.settings, item.network)
    rows, members = item.train, range(item.settings.n_members)
    steps = ceil(SHARE * item.settings.total_steps(len(rows)))
    settings = item.settings.model_copy(update={"steps": steps, "n_starts": 1, "lam_start": None})
    refits = []
    for turn in range(ROUNDS):
        folds = generator(item.seed, "jackknife", turn).permutation(len(rows)) % FOLDS
        for fold in range(FOLDS):
            seed, kept = seed_from(item.seed, "refit", turn, fold), folds != fold
            noise = item.network.initial_weights(seed, members, settings.init_scale)
            start = replace(ensemble, weights=KEPT * ensemble.weights + (1 - KEPT) * noise)
            part = Rows(rows.x[kept], rows.y[kept], rows.weights[:, kept])
            refits.append(Prepared(settings, seed, start, part, item.validation))
    outputs = np.array([fit.ensemble.predict_members(x).mean(0) for fit in fit_prepared(refits)])
    shared = (FOLDS - 1) * outputs.reshape(ROUNDS, FOLDS, -1).var(axis=1).mean(axis=0)
    return shared + (outputs.mean(axis=0) - ensemble.predict_members(x).mean(axis=0)) ** 2
