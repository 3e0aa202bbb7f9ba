"""The numbered default spaces: who gets which, and how their conflicts are settled."""

import pytest
from running import plan_of, run_here, write_experiment

from pipeline.errors import InputError
from pipeline.experiment.costs import row_counts
from pipeline.methods.defaults import TABLES
from pipeline.record.schema import Dimension
from pipeline.stages.session import load_for

FIXED = {"n_members": 2, "n_hidden": 2, "activation": "tanh", "bins": 0, "epochs": 5}
FIXED |= {"learning_rate": 0.01, "weight_decay": 0}
BINS = Dimension(choices=(0, 24))


def arm_of(folder, space=None, datasets=("concrete",), defaults=2, **changes):
    plan = plan_of(folder, space=space or {}, datasets=list(datasets), defaults=defaults, **changes)
    return plan.arms[0], plan.notes


def test_the_newest_searches_length_and_depth_from_a_portfolio_that_suits_the_rows(tmp_path):
    names = ["auto-mpg", "protein", "wine"]
    plan = plan_of(tmp_path, space={}, datasets=names, tuning={}, methods=["independent", "ncl"])
    lengths = [(arm.search["steps"].low, arm.search["steps"].high) for arm in plan.arms[1::2]]
    assert lengths == [(90, 3000), (1800, 60000), (45, 1500)]
    assert [arm.first_trials[2]["steps"] for arm in plan.arms[1::2]] == [2850, 57000, 855]
    for independent, ncl in zip(plan.arms[::2], plan.arms[1::2], strict=True):
        assert {"lam", "n_members", "n_hidden", "n_layers"} <= ncl.search.keys()
        assert len(ncl.first_trials) == ncl.tuning.startup == 12
        assert [one | {"lam": 0.5} for one in independent.first_trials] == list(ncl.first_trials)
    assert plan.datasets["auto-mpg"].width == 7 + 2 + 1  # Its origins, and a mark for horsepower.


def test_what_searches_nothing_trains_for_the_usual_length(tmp_path):
    changes = {"methods": ["ncl-auto"], "sweeps": {"s": {"methods": ["ncl"], "grid": {"lam": [1]}}}}
    plan = plan_of(tmp_path, space={}, datasets=["power"], **changes)
    assert [(arm.fixed["steps"], arm.search) for arm in plan.arms] == [(14500, {})] * 2


@pytest.mark.parametrize(
    ("defaults", "space", "widest"), [(3, {}, 181), (3, {"n_layers": 1}, 512), (2, {}, 512)]
)
def test_one_network_may_be_as_large_as_the_largest_ensemble(tmp_path, defaults, space, widest):
    arm, _ = arm_of(tmp_path, space, defaults=defaults, methods=["single"])
    assert arm.search["n_hidden"].high == widest  # 181² is about 8 × 64².


def test_the_released_tables_stay_as_they_were(tmp_path):
    datasets = ["concrete", "friedman", "protein"]
    arms = plan_of(tmp_path, space={}, datasets=datasets, defaults=2).arms
    assert [(arm.fixed["batch_size"], arm.fixed["steps"]) for arm in arms] == [
        (128, 1500),
        (None, 1500),
        (128, 30000),
    ]
    assert all(arm.search["bins"] == BINS and "activation" in arm.search for arm in arms)
    first, _ = arm_of(tmp_path, defaults=1)
    assert (first.fixed, first.first_trials) == ({"epochs": 1000}, ())
    assert set(first.search) == {"lam", "n_members", "n_hidden", "learning_rate", "weight_decay"}
    with pytest.raises(InputError, match="defaults"):
        plan_of(tmp_path, defaults=4)


def test_a_folder_keeps_its_own_until_the_file_names_another(tmp_path):
    grid = {"space": FIXED | {"lam": [0, 0.5]}}
    run_here(tmp_path, defaults=1, **grid)
    assert run_here(tmp_path, **grid)[1] == []
    assert load_for(write_experiment(tmp_path), tmp_path / "new").plan.defaults == 3
    record, jobs = run_here(tmp_path, defaults=2, **grid)
    assert (record.plan.defaults, len(jobs)) == (2, 2)
    assert run_here(tmp_path, **grid)[1] == run_here(tmp_path, defaults=1, **grid)[1] == []


@pytest.mark.parametrize("dataset", ["friedman", "protein", "wine"])
@pytest.mark.parametrize("method", ["ncl", "independent", "single"])
def test_writing_any_default_out_changes_nothing(tmp_path, dataset, method):
    plan = plan_of(tmp_path, space={}, datasets=[dataset], methods=[method])
    data = plan.datasets[dataset]
    table = TABLES[plan.defaults].space_for(data, row_counts(data)[0])
    del table["epochs"]
    for written in [*({name: value} for name, value in table.items()), table]:
        again = plan_of(tmp_path, space=written, datasets=[dataset], methods=[method])
        assert (again.arms, again.notes) == (plan.arms, ()), written


def test_each_rule_settles_its_conflict_and_says_so(tmp_path):
    arm, notes = arm_of(tmp_path, {"optimizer": "lbfgs"})
    assert (arm.fixed, arm.search["bins"]) == ({"optimizer": "lbfgs", "epochs": 1000}, BINS)
    assert "ncl on concrete trains on all rows at once" in " ".join(notes)
    arm, (note,) = arm_of(tmp_path, {"batch_size": 1})
    assert arm.fixed == {"batch_size": 1, "epochs": 1000}
    assert "trains for 1,000 epochs, since the default number of steps" in note
    assert arm_of(tmp_path, {"batch_size": 1, "steps": 9})[1] == ()
    arm, notes = arm_of(tmp_path, {"max_parameters": 200})
    assert arm.fixed["bins"] == 0
    assert "no bins, since no ensemble with 24 of them is within" in " ".join(notes)
    assert arm_of(tmp_path, {"max_parameters": 2000})[0].search["bins"] == BINS


def test_any_other_conflict_is_refused_with_its_settings(tmp_path):
    methods = {"independent": {}, "ncl": {"resampling": {"estimate_variance": True}}}
    with pytest.raises(InputError, match=r"ncl: resampling\.estimate_variance.*output = gaussian"):
        arm_of(tmp_path, {"output": ["linear", "gaussian"]}, methods=methods)
    assert arm_of(tmp_path, methods=methods)[1] == ()
    with pytest.raises(InputError, match="lbfgs"):
        arm_of(tmp_path, {"optimizer": "lbfgs", "batch_size": 8})
    with pytest.raises(InputError, match=r"smallest ensemble.*bins = 24"):
        arm_of(tmp_path, {"max_parameters": 200, "bins": [0, 24]})


def test_a_method_under_a_built_in_name_is_that_method(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch.nn import Linear\n"
        "def Net(n_inputs, n_outputs):\n    return Linear(n_inputs, n_outputs)\n"
        "def loss(outputs, target):\n    return (outputs - target).square().sum((0, 2))\n"
        "def clash(outputs, target, bins=3): ...\n"
    )
    methods = {"deep-ensemble": {"network": "mine.py:Net"}, "tabm": {"loss": "mine.py:loss"}}
    deep, tabm = plan_of(tmp_path, methods=methods).arms
    assert (deep.settings["output"], deep.settings["lam"]) == ("gaussian", 0)
    assert tabm.settings["architecture"] == "tabm"
    for methods, message in [
        ({"ncl": {"base": "bagging"}}, "its base cannot be bagging"),
        ({"tabm": {"network": "mine.py:Net"}}, "has a member of its own"),
        ({"mine": {"loss": "mine.py:clash"}}, "'bins' has the name of a setting"),
    ]:
        with pytest.raises(InputError, match=message):
            plan_of(tmp_path, methods=methods)


def test_a_search_starts_at_the_nearest_good_settings(tmp_path):
    space = {"n_hidden": [2, 20, 90], "weight_decay": {"low": 0.01, "high": 0.1}}
    record, _ = run_here(tmp_path, space=space | {"steps": 5}, defaults=2)
    first, second, *_ = (trial.params for trial in record.read_trials(record.plan.arms[0], 0))
    assert (first["n_hidden"], first["weight_decay"], first["activation"]) == (20, 0.01, "relu")
    assert second == first | {"bins": 24} != first
