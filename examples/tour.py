"""Four pictures of what ensembles of small networks do.

Run `python examples/tour.py FOLDER` to write them there.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from pipeline import (
    NCLClassifier,
    NCLRegressor,
    decompose,
    decompose_ambiguity,
    resample_predictions,
)

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#999999"
# One tanh layer on the plain inputs, so that its units and weights can be drawn.
SMALL = {"n_layers": 1, "activation": "tanh", "bins": 0, "standardize": True, "batch_size": None}
SMALL |= {"learning_rate": 0.03, "beta2": 0.999, "weight_decay": 1e-4}
Regressor, Classifier = partial(NCLRegressor, **SMALL), partial(NCLClassifier, **SMALL)
GRID = np.linspace(0, 1, 200)[:, None]


def sine(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * x[:, 0])


def noisy_sine() -> tuple[np.ndarray, np.ndarray]:
    """The `sine` task: 100 rows, with noise of variance 0.09."""
    rng = np.random.default_rng(0)
    x = rng.random((100, 1))
    return x, sine(x) + 0.3 * rng.standard_normal(100)


def bias_and_variance() -> Figure:
    """One network, refitted on 30 bootstrap samples: too small, about right, and too free."""
    x, y = noisy_sine()
    network = {"n_members": 1, "epochs": 3000}
    models = {
        "Under-fitted: 1 hidden unit": Regressor(**network, n_hidden=1),
        "3 hidden units": Regressor(**network, n_hidden=3, weight_decay=1e-3),
        "Over-fitted: 40 steep units, no decay": Regressor(
            **network, n_hidden=40, weight_decay=0, init_scale=8
        ),
    }
    figure = Figure(figsize=(12, 4), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for axes, (name, model) in zip(panels, models.items(), strict=True):
        predictions = resample_predictions(model, x, y, GRID, repeats=30)  # (repeat, member, row)
        terms = decompose(predictions, sine(GRID))
        axes.plot(x, y, ".", color=GREY)
        fits = axes.plot(GRID, predictions[:, 0].T, color=BLUE, alpha=0.25, linewidth=1)
        mean = axes.plot(GRID, predictions.mean(axis=(0, 1)), color=ORANGE, linewidth=2)
        truth = axes.plot(GRID, sine(GRID), "k--")
        title = f"{name}\nbias² {terms.bias2:.3f}, variance {terms.variance:.3f}"
        axes.set(title=title, xlabel="x", ylim=(-2, 2))
    panels[0].set_ylabel("y")
    panels[0].legend([fits[0], *mean, *truth], ["one resample's fit", "mean fit", "true function"])
    return figure


def members_spread() -> Figure:
    """Members too small to fit the curve alone divide it between them as λ grows."""
    x, y = noisy_sine()
    figure = Figure(figsize=(12, 4), layout="constrained")
    panels = figure.subplots(1, 4, sharey=True)
    for axes, lam in zip(panels, [0, 0.95, 0.99, 1], strict=True):
        model = Regressor(n_members=6, n_hidden=1, lam=lam, epochs=2000).fit(x, y)
        outputs = model.predict_members(GRID)  # (member, row)
        terms = decompose_ambiguity(outputs, sine(GRID))
        members = axes.plot(GRID, outputs.T, color=BLUE, alpha=0.6, linewidth=1)
        mean = axes.plot(GRID, model.predict(GRID), color=ORANGE, linewidth=2)
        truth = axes.plot(GRID, sine(GRID), "k--")
        title = f"λ = {lam}\nambiguity {terms.ambiguity:.3f}, error {terms.error:.3f}"
        axes.set(title=title, xlabel="x")
    panels[0].set_ylabel("y")
    panels[0].legend([members[0], *mean, *truth], ["member", "ensemble", "true function"])
    return figure


def xor_in_hidden_space() -> Figure:
    """Two hidden units move XOR's four corners to where one straight line separates them."""
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat(25, axis=0)
    labels = corners[:, 0] != corners[:, 1]
    x = corners + 0.1 * np.random.default_rng(0).standard_normal(corners.shape)
    model = Classifier(n_members=1, n_hidden=2, output="sigmoid", n_starts=8, weight_decay=3e-3)
    hidden = model.fit(x, labels).predict_hidden(x)[0]  # (row, unit)
    *slopes, bias = model.layers_[-1][0, 0]

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    before, after = figure.subplots(1, 2)
    plane = np.stack(np.meshgrid(*[np.linspace(-0.4, 1.4, 100)] * 2), axis=-1)
    chances = model.predict_proba(plane.reshape(-1, 2))[:, 1].reshape(100, 100)
    before.contour(plane[..., 0], plane[..., 1], chances, levels=[0.5], colors="black")
    square = np.stack(np.meshgrid(*[np.linspace(-1.1, 1.1, 2)] * 2), axis=-1)
    after.contour(square[..., 0], square[..., 1], square @ slopes + bias, [0], colors="black")
    for axes, points in ((before, x), (after, hidden)):
        axes.scatter(*points[labels].T, color=ORANGE, marker="^", s=18, label="inputs differ")
        axes.scatter(*points[~labels].T, color=BLUE, s=18, label="inputs agree")
    accuracy = model.score(x, labels)
    before.set(title=f"The inputs: {accuracy:.0%} right", xlabel="input 1", ylabel="input 2")
    after.set(title="The hidden layer: one line is enough", xlabel="unit 1", ylabel="unit 2")
    figure.legend(*after.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def digit_templates() -> Figure:
    """Each hidden unit's 64 weights, drawn as the image that excites it most."""
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x, y, stratify=y, random_state=0)
    model = Classifier(
        n_members=3, n_hidden=10, activation="relu", standardize="range", weight_decay=1e-2
    ).fit(x, y)
    first, last = (layer[..., :-1] for layer in model.layers_)  # without the biases
    limit = np.abs(first).max()

    figure = Figure(figsize=(12, 4.6), layout="constrained")
    panels = figure.subplots(3, 10, subplot_kw={"xticks": [], "yticks": []})
    for member, row in enumerate(panels):
        favourites = last[member].argmax(axis=0)
        for axes, unit in zip(row, np.argsort(favourites), strict=True):
            template = first[member, unit].reshape(8, 8)
            image = axes.imshow(template, cmap="RdBu_r", vmin=-limit, vmax=limit)
            axes.set_title(f"favours {favourites[unit]}", fontsize=10)
        row[0].set_ylabel(f"member {member + 1}")
    figure.colorbar(image, ax=panels, label="weight of ink on this pixel", shrink=0.8)
    figure.suptitle(f"First-layer weights; test accuracy {model.score(x_test, y_test):.1%}")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the PNG files go")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for draw in (bias_and_variance, members_spread, xor_in_hidden_space, digit_templates):
        path = folder / f"{draw.__name__}.png"
        draw().savefig(path, dpi=110)
        print(path)


if __name__ == "__main__":
    main()
