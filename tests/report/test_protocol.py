"""The protocol says enough to repeat a run, compiles, and cites real entries."""

import re

import pytest
import yaml
from running import ROOT

from pipeline.data.sources.catalogue import CATALOGUE
from pipeline.data.sources.synthetic import SYNTHETIC
from pipeline.display.tables import grid
from pipeline.experiment.plan import load_experiment
from pipeline.methods import RECIPES
from pipeline.record.store import Record
from pipeline.report import protocol
from pipeline.results.frames import Results

EXPERIMENT = """
defaults: 2
datasets:
  friedman: {n_train: 60, n_test: 20}
  boston: {space: {steps: 1234, optimizer: nesterov}, tuning: {trials: 7}}
  jacobs:
methods:
  ncl: {label: 'NCL ($\\lambda$)'}
  bagging: {space: {dropout: 0.125}}
  "trees_50%": {
    estimator: sklearn.ensemble._forest.ExtraTreesRegressor,
    space: {max_features: [1, 1.0]}}
space:
  {n_members: [2, 3], n_hidden: {low: 2, high: 9}, activation: relu, bins: 0, batch_size: 32,
   epochs: 77, learning_rate: {low: 0.00123456, high: 0.1, log: true}, weight_decay: 0}
tuning: {trials: 9}
sweeps:
  depth:
    datasets: [friedman]
    methods: [ncl, bagging]
    grid: {n_layers: [1, 2]}
    fixed: {n_members: 5, n_hidden: 4, lam: 0.25, dropout: 0}
    tune: {learning_rate: [0.01, 0.02]}
    resampling: {repeats: 4}
"""


def planned(folder, text):
    (folder / "experiment.yaml").write_text(text)
    record = Record(folder)
    record.write_plan(load_experiment(folder / "experiment.yaml").plan)
    return Results(record)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return planned(tmp_path_factory.mktemp("protocol"), EXPERIMENT)


def rows_of(results, sweep=""):
    return [" | ".join(row) for row in grid(protocol.settings_table(results.plan, sweep))]


def test_it_gives_the_training_the_ranges_and_every_override(results):
    assert "We ran NCL (λ), bagging and trees_50%." in protocol.paragraph(results)
    assert {
        "members M | searched among {2, 3} | NCL (λ) and bagging",
        "hidden units | searched from 2 to 9 | NCL (λ) and bagging",
        "learning rate | searched from 0.00123456 to 0.1 on a log scale | NCL (λ) and bagging",
        "training length | 77 epochs | NCL (λ) and bagging, on friedman and jacobs",
        "training length | 1234 steps | NCL (λ) and bagging, on boston",
        "momentum | 0.9 | NCL (λ) and bagging, on boston",
        "dropout | 0.125 | bagging",
        "max_features | searched among {1, 1.0} | trees_50%",
        "tuning | the best of 7 trials by MSE, using 3-fold cross-validation | "
        "NCL (λ) and bagging, on boston",
    } <= set(rows_of(results))


def test_a_sweep_gives_all_its_settings(results):
    assert {
        "grid of hidden layers | 1 and 2 | all",
        "members M | 5 | all",
        "learning rate | searched among {0.01, 0.02} | all",
        "λ | 0.25 | NCL (λ)",
        "resampling | 4 fresh training sets | all",
        "training length | 77 epochs | all",
    } <= set(rows_of(results, "depth"))


def test_it_compiles_whole_with_every_citation(results, typeset):
    source, files = protocol.protocol_latex(results), protocol.bibliographies(results)
    log, text = typeset(source, bib="".join(files.values()))
    assert "undefined" not in log
    assert "Overfull" not in log
    assert "too large" not in log
    assert "10% of the rows for testing" in text
    assert "Jerome H. Friedman. Multivariate adaptive regression splines. The Annals of" in text
    assert {"liu1999", "breiman1996", "nadeau2003", "hansen2011", "akiba2019"} <= set(
        re.findall(r"@\w+\{(\w+),", files["methods.bib"])
    )


def test_every_entry_compiles(typeset):
    bib = (ROOT / "src/pipeline/report/references.bib").read_text()
    _, text = typeset(r"\nocite{*}", bib=bib)
    assert f"[{len(protocol._entries())}]" in text
    assert len(protocol._entries()) == bib.count("@")


def test_every_built_in_method_is_explained_and_every_credited_dataset_is_cited(tmp_path):
    assert all(recipe.description for recipe in RECIPES.values())
    names = [*CATALOGUE, *(name for name, task in SYNTHETIC.items() if task.credit)]
    plan = planned(tmp_path, yaml.safe_dump({"datasets": names, "methods": ["single"]})).plan
    for dataset in plan.datasets.values():
        (key,) = protocol.dataset_keys([dataset])
        surname = dataset.credit.split()[0].strip(",").replace("ü", r"{\"u}")
        assert surname in protocol.bibliography([key]) or dataset.name == "borehole"
    for entry in RECIPES.values():
        assert protocol.bibliography(entry.references).count("@") == len(entry.references)


def test_it_tells_what_the_third_table_of_defaults_does(tmp_path):
    rows = "".join(f"{at % 9 or ''},{'abc'[at % 3]},{at / 7}\n" for at in range(300))
    (tmp_path / "own.csv").write_text(f"x,kind,y\n{rows}")
    text = "datasets: {own: {path: own.csv, target: y}}\nmethods: [ncl]\ndefaults: "
    results = planned(tmp_path, text + "3")
    assert {
        "training length | searched from 90 to 3000 steps on a log scale | all",
        "first trials | 12 fixed beforehand by the defaults, as near as the ranges allow | all",
        "standardize | robust | all",
        "beta2 | 0.95 | all",
    } <= set(rows_of(results))
    third, second = protocol.paragraph(results), protocol.paragraph(planned(tmp_path, text + "2"))
    for words in ("an indicator marked it", "fewer than 5 training rows", "Robust scaling"):
        assert words in third
        assert words not in second
