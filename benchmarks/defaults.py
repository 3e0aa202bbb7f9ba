"""Choose the defaults, by cross-validation on the training rows of design_tables.py.

    python benchmarks/defaults.py portfolio    # the first trials; 40 CPU minutes
    python benchmarks/defaults.py ablations    # each other choice of the newest table; 5
    python benchmarks/defaults.py estimators   # the estimators' defaults and their neighbours; 20

The first two keep their work in results/defaults, so a run that is stopped goes on.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from design_tables import DEFAULTS, DesignTable, design_tables
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from pipeline import NCLClassifier, NCLRegressor
from pipeline.experiment.blending import greedy_weights
from pipeline.record.schema import Params
from pipeline.seeds import generator

TASKS = ("regression", "classification")
POOL = 120  # random settings for each task
# Wider members and ReLU are drawn more often, since they win more often.
CHOICES = {
    "n_members": [4],
    "n_hidden": [16, 32, 32, 64, 64],
    "n_layers": [1, 2, 2],
    "activation": ["relu", "relu", "relu", "tanh"],
    "bins": [0, 0, 8, 24],
}
ABLATED_TRIALS = 3  # of the portfolio
ABLATIONS: dict[str, Params] = {
    "Inputs scaled to variance 1, and plain quantiles for bins": {"standardize": True},
    "No marks for gaps, and an indicator for every level": {"encoding": {}},
    "`beta2: 0.999`": {"beta2": 0.999},
    "One hidden layer": {"n_layers": 1},
    "No bins": {"bins": 0},
    "12 members in place of 4": {"n_members": 12},
}
NEIGHBOURS: list[Params] = [
    *({}, {"n_layers": 1}, {"n_layers": 2}, {"bins": 0}, {"bins": 24}),
    *({"steps": 1000}, {"weight_decay": 1e-3}, {"weight_decay": 1e-2}),
]
FEW_ROWS = 150  # The estimators are tried on this many of a table's rows, and on all of them.


def random_setting(task: str, number: int) -> Params:
    rng = generator("pool", task, number)
    space = DEFAULTS.space | (DEFAULTS.for_classes if task == "classification" else {})
    setting = {name: choices[rng.integers(len(choices))] for name, choices in CHOICES.items()}
    for name in ("learning_rate", "weight_decay", "steps"):
        value = np.exp(rng.uniform(*np.log([space[name]["low"], space[name]["high"]])))
        setting[name] = float(f"{value:.1e}")
    return setting


def predictions(table: DesignTable, settings: Sequence[Params]) -> np.ndarray:
    return np.array([table.validate(setting) for setting in settings])


def errors(table: DesignTable, values: np.ndarray) -> np.ndarray:
    """Return the log of the best setting's RMSE or log loss, and that of the blend's."""
    y, classes = table.split.train.y, table.task == "classification"
    terms = softmax(values, axis=-1)[:, np.arange(len(y)), y] if classes else values - y
    terms = np.vstack([terms, greedy_weights(values, y, classes) @ terms])
    losses = -np.log(terms).mean(axis=1) if classes else np.sqrt((terms**2).mean(axis=1))
    return np.log([losses[:-1].min(), losses[-1]])


def choose_portfolio(tables: Sequence[DesignTable], pool: Sequence[np.ndarray]) -> list[int]:
    """Add, one at a time, the setting that most helps the best trial and the blend (as TabRepo).

    A table's errors count in units of the gap between its median setting and its best, so that
    tables with little noise do not decide everything.
    """
    gaps = []
    for table, values in zip(tables, pool, strict=True):
        alone = [errors(table, one[None])[0] for one in values]
        gaps.append(np.median(alone) - min(alone))

    def loss(picks: list[int]) -> float:
        triples = zip(tables, pool, gaps, strict=True)
        return sum(errors(table, values[picks]).sum() / gap for table, values, gap in triples)

    chosen: list[int] = []
    while len(chosen) < DEFAULTS.startup:
        chosen = min(([*chosen, one] for one in range(POOL) if one not in chosen), key=loss)
    return chosen


def portfolio(tables: Sequence[DesignTable]) -> None:
    settings = [random_setting(tables[0].task, number) for number in range(POOL)]
    for pick in choose_portfolio(tables, [predictions(table, settings) for table in tables]):
        print(settings[pick])


def ablations(tables: Sequence[DesignTable]) -> None:
    """Print how the errors of the first trials' best and of their blend change, as ratios."""
    firsts = DEFAULTS.first_trials[tables[0].task][:ABLATED_TRIALS]
    usual = [
        {name: one[name] for name in random_setting(tables[0].task, 0)} | {"n_members": 4}
        for one in firsts
    ]
    for label, change in ABLATIONS.items():
        changed = [setting | change for setting in usual]
        logs = np.array(
            [
                errors(table, predictions(table, changed))
                - errors(table, predictions(table, usual))
                for table in tables
            ]
        )
        print(label, np.exp(logs.mean(axis=0)).round(3), f"worse on {(logs[:, 1] > 0).sum()}")


def estimators(tables: Sequence[DesignTable], neighbours: Sequence[Params] = NEIGHBOURS) -> None:
    """Print the ratio of an estimator's error to the better of a linear model's and boosting's."""
    classes = tables[0].task == "classification"
    linear = make_pipeline(
        StandardScaler(), LogisticRegression(max_iter=1000) if classes else Ridge()
    )
    boosting = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    cases = []
    for table in tables:
        sample, judge, _ = table.split.validations(table.arm)[0]
        few = generator("few rows").permutation(len(sample.y))[:FEW_ROWS]
        few = np.union1d(few, np.unique(sample.y, return_index=True)[1]) if classes else few
        x, held = np.asarray(sample.x), (np.asarray(sample.encode(judge.x)), judge.y)
        cases += [(x[few], sample.y[few], *held), (x, sample.y, *held)]

    def scores(model: Any) -> np.ndarray:
        return np.array(
            [
                log_loss(held_y, model.fit(x, y).predict_proba(held_x))
                if classes
                else root_mean_squared_error(held_y, model.fit(x, y).predict(held_x))
                for x, y, held_x, held_y in cases
            ]
        )

    rivals = np.minimum(scores(linear), scores(boosting(random_state=0)))
    for options in neighbours:
        ratios = scores((NCLClassifier if classes else NCLRegressor)(**options)) / rivals
        print(options, f"mean {np.exp(np.log(ratios).mean()):.3f}, worst {ratios.max():.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (portfolio, ablations, estimators)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--out", type=Path, default=Path("results/defaults"))
    options = parser.parse_args()
    tables = design_tables(options.out)
    with threadpool_limits(1):
        for task in TASKS:
            own = [table for table in tables if table.task == task]
            print(f"{task}, {len(own)} tables", flush=True)
            parts[options.part](own)


if __name__ == "__main__":
    main()
