"""A user's nn.Module, named in an experiment file."""

import numpy as np
import pytest
from running import TINY, numbers, plan_of, run_here, write_plant

from pipeline import load_results
from pipeline.errors import InputError
from pipeline.models.architectures.stacked import StackedModule
from pipeline.record.schema import Dimension
from pipeline.results.frames import Results
from pipeline.stages.commands.verify import retrain
from pipeline.tracking.runs import planned_runs

NET = """
from torch import nn
from net_parts import block

def Net(n_inputs, n_outputs, width=4, dropout=0.0):
    return nn.Sequential(*block(n_inputs, width), nn.Dropout(dropout), nn.Linear(width, n_outputs))

def Loose(n_inputs, n_outputs, n_hidden, **options):
    return Net(n_inputs, n_outputs, n_hidden, **options)

def Normed(n_inputs, n_outputs, batch=False):
    return nn.Sequential(*[nn.BatchNorm1d(n_inputs)] * batch, nn.Linear(n_inputs, n_outputs))

def Clashing(n_inputs, n_outputs, momentum=0.1): ...

def loss(outputs, target, *, strength):
    spread = outputs - outputs.mean(0)
    return ((outputs - target) ** 2 - strength * spread**2).sum((0, 2))
"""
PARTS = (
    "from torch import nn\ndef block(a, b):\n    return nn.Linear(a, b), nn.LayerNorm(b), nn.{}()\n"
)
PLANT = {"plant": {"path": "plant.csv", "target": "output"}}


@pytest.fixture
def home(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    (tmp_path / "net_parts.py").write_text(PARTS.format("Tanh"))
    write_plant(tmp_path / "plant.csv")
    return tmp_path


def test_it_is_tuned_decomposed_counted_and_saved(home):
    space = {"width": {"low": 3, "high": 9}, "dropout": [0.0, 0.1]}
    methods = {
        "mine": {"network": "net.py:Net", "space": space},
        "bagging": {"network": "net.py:Net"},
        "lossy": {"network": "net.py:Net", "loss": "net.py:loss", "space": {"strength": 0.5}},
    }
    record, _ = run_here(
        home,
        datasets=PLANT,
        methods=methods,
        space=TINY["space"] | {"bins": 0},
        splits={"count": 1},
    )
    tables = load_results(record.folder)
    fits = tables["fits"].merge(tables["best_params"].drop(columns="n_members"))
    width = fits["width"].fillna(4)
    inputs = 4  # a number, the mark of its gap, and two levels
    assert (
        fits["n_parameters"] == fits["n_members"] * ((inputs + 1) * width + 2 * width + width + 1)
    ).all()
    assert set(fits["engine"]) == {"autograd"}
    assert tables["decomposition"]["covariance"].notna().sum() == 3
    assert "n_hidden" not in tables["best_params"]
    rows = write_plant(home / "plant.csv")
    for name in ("net.py", "net_parts.py"):
        (home / name).unlink()
    models = {run.key: run.model for run in planned_runs(Results(record))}
    for arm in record.plan.arms:
        outcome = record.read_outcome(arm, 0)
        predicted = models[f"plant/{arm.method}"].predict(rows.iloc[outcome.test_rows])
        np.testing.assert_allclose(predicted, outcome.final[0].mean(0), rtol=1e-6)
        assert retrain(record, arm, 0) is None


def test_an_edit_beside_the_network_changes_its_numbers(home):
    options = {"methods": {"mine": {"network": "net.py:Net"}}, "splits": {"count": 1}}
    before = numbers(run_here(home, **options)[0])
    (home / "net_parts.py").write_text(PARTS.format("ReLU"))
    assert numbers(run_here(home, **options)[0]) != before


def test_it_takes_shared_settings_only_by_naming_them(home):
    methods = {
        "loose": {"network": "net.py:Loose", "space": {"dropout": {"low": 0.0, "high": 0.5}}},
        "net": {"network": "net.py:Net"},
    }
    loose, net = plan_of(home, methods=methods).arms
    assert loose.search["n_hidden"] == Dimension(choices=(2, 3))
    assert loose.search["dropout"] == Dimension(low=0, high=0.5)
    assert set(net.search) == {"bins", "lam", "n_members", "learning_rate", "weight_decay"}
    assert not {"n_hidden", "activation", "dropout"} & set(net.settings)


def test_planning_tries_each_distinct_module_once(home, monkeypatch):
    tried, try_out = [], StackedModule._try_out

    def counted(module, *arguments, **options):
        tried.append(module.call)
        return try_out(module, *arguments, **options)

    monkeypatch.setattr(StackedModule, "_try_out", counted)
    plan_of(home, methods={"mine": {"network": "net.py:Net", "space": {"width": [3, 5]}}})
    assert len(tried) == len(set(tried))
    assert {call.partition("width=")[2][0] for call in tried} == {"3", "5"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"network": "net.py:Nett"}, "did you mean 'Net'"),
        ({"network": "net.py:Net", "space": {"widht": 3}}, "did you mean 'width'"),
        ({"network": "net.py:Net", "space": {"n_hidden": 3}}, "n_hidden does not apply"),
        ({"network": "net.py:Net", "space": {"width": [3, -1]}}, r"net_parts.py, line 3"),
        ({"network": "net.py:Normed", "space": {"batch": [False, True]}}, "BatchNorm"),
        ({"network": "net.py:Clashing"}, "'momentum' has the name of a setting"),
        ({"network": "net.py:Net", "base": "ncl-auto"}, "do not cover networks other than"),
        ({"network": "net.py:Net", "estimator": "sklearn.svm.SVR"}, "`estimator` goes with none"),
    ],
)
def test_check_builds_it_and_names_what_is_wrong(home, entry, message):
    with pytest.raises(InputError, match=f"methods.mine.*{message}"):
        plan_of(home, methods={"mine": entry})


def test_it_is_no_evidence_about_the_penalty_on_another_network_and_stands_beside_published(home):
    methods = {"ncl": {"network": "net.py:Loose"}, "independent": {}}
    options = {"datasets": {"boston": {"base": "friedman", "n_train": 40}}, "published": "uci"}
    record, _ = run_here(home, methods=methods, resampling={"repeats": 0}, **options)
    assert Results(record).comparisons[0].baseline_verdicts == []
    assert len(load_results(record.folder)["published"])
