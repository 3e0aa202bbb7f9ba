"""Trials keep their held-out predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from running import run_here
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pipeline.stages.training import split_of

RIDGE = {"ridge": {"estimator": "sklearn.linear_model.Ridge", "space": {"alpha": [0.1, 50.0]}}}


def test_a_trials_predictions_are_those_of_fits_that_never_saw_their_rows(tmp_path):
    record, _ = run_here(tmp_path, methods=RIDGE)
    (arm,) = record.plan.arms
    train = split_of(record, arm, 1).train
    for trial in record.read_trials(arm, 1):
        held_out = record.read_held_out(arm, 1, trial)
        assert sorted(held_out.rows) == list(range(len(train)))
        for part in np.split(np.arange(len(train)), np.cumsum(held_out.fold_sizes)[:-1]):
            rows = held_out.rows[part]
            others = np.setdiff1d(held_out.rows, rows)
            model = make_pipeline(StandardScaler(), Ridge(**trial.params))
            expected = model.fit(train.x[others], train.y[others]).predict(train.x[rows])
            assert_allclose(held_out.values[part], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("tuning", "space"),
    [
        ({"pruning": "folds", "trials": 8}, {}),
        ({"validation": "early_stopping"}, {"early_stopping": True}),
    ],
)
def test_a_classifiers_stored_logits_give_its_trials_scores(tmp_path, tuning, space):
    methods = {name: {"space": space, "tuning": tuning} for name in ("independent", "ncl")}
    record, _ = run_here(tmp_path, datasets=["wine"], methods=methods, splits={"count": 1})
    for arm in record.plan.arms:
        y = split_of(record, arm, 0).train.y
        for trial in record.read_trials(arm, 0):
            held_out = record.read_held_out(arm, 0, trial)
            assert (held_out is None) == trial.pruned
            if held_out:
                rows = slice(held_out.fold_sizes[0])
                chances = softmax(held_out.values[rows], axis=1)
                assert log_loss(y[held_out.rows[rows]], chances) == pytest.approx(trial.folds[0])
