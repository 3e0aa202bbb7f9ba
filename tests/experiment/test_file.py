"""What an experiment file means, and which are refused before any job starts."""

import os
from pathlib import Path

import pytest
import yaml
from running import ROOT, plan_of, write_plant

from pipeline.errors import InputError
from pipeline.experiment.plan import load_experiment
from pipeline.record.schema import Dimension


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "e.yaml").write_bytes(text.encode(encoding))
    return load_experiment(tmp_path / "e.yaml").plan


def ncl(**space):
    return {"methods": {"ncl": {"space": space}}}


def sweep(**entry):
    return {"sweeps": {"s": entry}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tunning": {}}, "unknown key 'tunning'; did you mean 'tuning'"),
        ({"tuning": {"trails": 3}}, "tuning: unknown key 'trails'; did you mean 'trials'"),
        (
            {"methods": {"ncl": {"spaec": {}}}},
            "methods.ncl: unknown key 'spaec'; did you mean 'space'",
        ),
        ({"datasets": ["bostn"]}, "unknown dataset 'bostn'; did you mean 'boston'"),
        ({"datasets": {"boston": {"split": {}}}}, "unknown key 'split'; did you mean 'splits'"),
        ({"datasets": {"sine": {"n_trian": 9}}}, "did you mean 'n_train'"),
        ({"datasets": {"a": {"path": "no.csv", "target": "y"}}}, "no.csv: No such file"),
        ({"datasets": {"a": {"path": "no.csv"}}}, "the key 'target' is missing"),
        ({"datasets": {"sine": {"n_train": 2}}, "tuning": {"folds": 5}}, "at least 5 rows"),
        ({"datasets": []}, "datasets"),
        ({"datasets": ["sine", "sine"]}, "'sine' is given twice"),
        ({"methods": ["baging"]}, "unknown method 'baging'; did you mean 'bagging'"),
        ({"methods": [{"ncl": {}}]}, "a list holds names alone"),
        ({"methods": {"bagging": {"space": {"lam": 0.5}}}}, "lam does not apply"),
        ({"space": {"n_hiden": 3}}, "did you mean 'n_hidden'"),
        (ncl(lam={"low": 0, "high": 1.2}), "lam lets λ reach 1.2"),
        (ncl(lam=[0, 1.01]), "lam lets λ reach 1.01"),
        (ncl(lam=2), "lam lets λ reach 2"),
        (ncl(gamma={"low": 0, "high": 0.8}), "gamma lets λ reach 1.2"),
        (ncl(gamma=0.1, lam=0.1), "gamma or lam, not both"),
        (ncl(epochs=10, steps=10), "epochs or steps, not both"),
        (ncl(activation=["tanh", "swish"]), "activation: should be"),
        (ncl(n_hidden={"low": 0, "high": 4}), "n_hidden: should be greater than or equal to 1"),
        (ncl(n_hidden={"low": 1.5, "high": 4}), "whole numbers"),
        (ncl(weight_decay={"low": 0, "high": 1, "log": True}), "must start above 0"),
        (ncl(weight_decay={"low": 2, "high": 1}), "is above high"),
        (ncl(weight_decay={"min": 0, "high": 1}), "unknown key 'min'"),
        (ncl(weight_decay="0,1"), "weight_decay: should be a valid number"),
        (ncl(n_hidden=[]), "cannot be empty"),
        (ncl(optimizer=["adam", "lbfgs"], batch_size=[None, 8]), "lbfgs"),
        (ncl(engine="fused", input_noise={"low": 0, "high": 0.5}), "not cover input_noise"),
        ({"resampling": {"repeats": 1}}, "at least 2 repeats"),
        ({"datasets": ["boston"], "resampling": {"scheme": "fresh"}}, "needs synthetic data"),
        ({"tuning": {"validation": "early_stopping"}}, "needs `early_stopping: true`"),
        ({"splits": {"count": 10**9}}, "splits.count"),
        ({"tuning": {"trials": 10**9}}, "jobs.max_fits"),
        ({"resampling": {"repeats": 10**6, "checkpoints": 50}}, "jobs.max_memory_gb"),
        ({"datasets": ["wine"], "methods": ["ncl", "adaboost"]}, "adaboost: it does regression"),
        (sweep(grid={"lamb": [0]}), "did you mean 'lam'"),
        (sweep(grid={"lam": 0.5}), "should be a valid list"),
        (sweep(grid={"lam": [0]}, methods=["bagging"]), "lam applies to none of its methods"),
        (sweep(grid={"lam": [0]}, datasets=["sine"]), "unknown dataset 'sine'"),
        (sweep(grid={"lam": [0]}, fixed={"lam": 0}), "only one of grid, fixed and tune"),
        (sweep(grid={"lam": [0]}, fixed={"gamma": 0}), "not both"),
        (sweep(grid={"lam": [0]}, splits=3), "has only 2"),
        (sweep(grid={"n_members": [2]}, tune={"lam": [0, 1.5]}), "lam lets λ reach 1.5"),
        (sweep(grid={"lam": [0]}, analysis="measures"), "for classification datasets"),
        ({"methods": {"m": {"estimator": "sklearn.linear_model.Rige"}}}, "did you mean 'Ridge'"),
        (
            {"methods": {"m": {"estimator": "sklearn.linear_model.Ridge", "space": {"alpha": -1}}}},
            "'alpha' parameter of Ridge",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_place(tmp_path, changes, message):
    with pytest.raises(InputError) as error:
        plan_of(tmp_path, **changes)
    assert message in str(error.value)
    assert str(error.value).startswith(str(tmp_path / "experiment.yaml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("datasets: [sine]\nseed: 1\nseed: 2", "line 3: the key 'seed' is given twice"),
        ("datasets:\n\t- sine", "line 2"),
        ("", "the key 'datasets' is missing"),
        ("- sine", "should be a mapping"),
    ],
)
def test_bad_yaml_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scalars_mean_what_their_author_meant(tmp_path, encoding):
    write_plant(tmp_path / "p.csv").rename(columns={"output": "no"}).to_csv(
        tmp_path / "p.csv", index=False
    )
    text = (
        "name: 2024\r\ndatasets: {007: {path: p.csv, target: no}}\r\nmethods: ncl\r\n"
        "space: {weight_decay: 1e-6, epochs: 1_000}\r\n"
    )
    plan = load(tmp_path, text, encoding)
    assert (plan.name, plan.datasets["007"].target) == ("2024", "no")
    assert (plan.arms[0].fixed["weight_decay"], plan.arms[0].fixed["epochs"]) == (1e-6, 1000)


def test_later_layers_win_and_settings_apply_where_they_can(tmp_path):
    plan = plan_of(
        tmp_path,
        datasets={"sine": {"space": {"n_hidden": 5, "steps": 7}, "tuning": {"trials": 9}}},
        methods={"bagging": {"space": {"n_hidden": 9}}, "ncl": {}, "single": {}},
        space={"gamma": [0, 0.5], "n_members": 4, "n_hidden": 3},
        defaults=1,
    )
    bagging, coupled, single = plan.arms
    assert bagging.fixed == {"bootstrap": True, "lam": 0, "n_hidden": 9, "n_members": 4, "steps": 7}
    assert coupled.fixed == {"n_hidden": 5, "n_members": 4, "steps": 7}
    assert set(coupled.search) - set(bagging.search) == {"gamma"}
    assert single.search["n_hidden"] == Dimension(low=5, high=20, scale="log", integer=True)
    assert {arm.n_trials for arm in plan.arms} == {9}


def test_the_order_of_keys_changes_nothing_but_the_order_that_is_shown(tmp_path):
    def turned(value):
        is_mapping = isinstance(value, dict)
        return {key: turned(value[key]) for key in reversed(value)} if is_mapping else value

    config = {
        "datasets": {"sine": {}, "boston": {}},
        "methods": {"ncl": {"space": {"lam": [0, 1], "n_hidden": [2, 3]}}, "bagging": {}},
        "sweeps": {"a": {"grid": {"lam": [0, 1], "n_hidden": [1, 2]}}, "b": {"grid": {"lam": [2]}}},
    }
    first, second = plan_of(tmp_path, **config), plan_of(tmp_path, **turned(config))
    assert first.method_order == second.method_order[::-1] == ("ncl", "bagging")
    shown = {"method_order"}
    assert first.model_dump_json(exclude=shown) == second.model_dump_json(exclude=shown)


def test_a_sweep_is_a_full_grid_that_may_pass_the_bound(tmp_path):
    grid = {"lam": [0, 1.5], "n_members": [2, 3], "scheme": ["fresh", "bootstrap"]}
    plan = plan_of(tmp_path, **sweep(grid=grid, methods=["ncl", "bagging"], fixed={"n_hidden": 1}))
    arms = [arm for arm in plan.arms if arm.sweep]
    assert [arm.method for arm in arms] == ["bagging"] * 4 + ["ncl"] * 8
    assert all(arm.resampling.scheme == arm.point["scheme"] for arm in arms)
    assert arms[-1].fixed == {
        **{"lam": 1.5, "n_members": 3, "n_hidden": 1, "epochs": 30, "batch_size": None},
        **{"learning_rate": 0.03, "weight_decay": 1e-4, "activation": "tanh", "bins": 0},
        **{"n_layers": 1, "beta2": 0.95, "standardize": "robust"},
    }


def test_one_list_of_gammas_serves_every_size(tmp_path):
    plan = plan_of(tmp_path, **sweep(grid={"n_members": [2, 6]}, tune={"gamma": [0, 0.6, 1]}))
    assert [arm.search["gamma"].choices for arm in plan.arms[1:]] == [(0, 0.6, 1), (0, 0.6)]
    assert "not tried" in plan.notes[0]


def test_a_mixed_experiment_says_what_it_leaves_out(tmp_path):
    plan = plan_of(tmp_path, datasets=["wine", "sine"], methods=["ncl", "rosen"])
    assert [(each.dataset, each.method) for each in plan.arms] == [
        ("sine", "ncl"),
        ("sine", "rosen"),
        ("wine", "ncl"),
    ]
    assert plan.notes == ("rosen is left out on wine: it does no classification.",)


def test_notes_that_differ_only_in_their_dataset_become_one(tmp_path):
    methods = {"ncl": {"space": {"batch_size": 1}}, "rosen": {}, "both": {"blend": ["rosen"]}}
    datasets = ["wine", "sine", "vehicle"]
    blend, epochs, task = plan_of(tmp_path, datasets=datasets, methods=methods, space={}).notes
    assert blend == "both is left out on vehicle and wine, as all of its sources are."
    assert epochs.startswith("ncl on sine, vehicle and wine trains for 1,000 epochs, since")
    assert task == "rosen is left out on vehicle and wine: it does no classification."


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/**/*.yaml")), ids=lambda path: path.stem)
def test_shipped_experiments_are_valid_and_give_networks_equal_budgets(path, tmp_path):
    if (
        "pmlb:" in path.read_text()
        and not Path(os.environ.get("NCLBENCH_MIRROR", ""), "pmlb").is_dir()
    ):
        pytest.skip("needs PMLB's files: set NCLBENCH_MIRROR to a folder that holds pmlb/")
    if (config := yaml.safe_load(path.read_text())).pop("suite", None):  # Its tasks need OpenML.
        plan = plan_of(tmp_path, **config, datasets=["boston", "wine"])
    else:
        plan = load_experiment(path).plan
    networks = [
        each for each in plan.arms if each.settings and not plan.methods[each.method].chooses
    ]
    for dataset in plan.datasets:
        arms = [each for each in networks if each.dataset == dataset and not each.sweep]
        tunings = {each.tuning.model_copy(update={"pruning": "none"}) for each in arms}
        assert len(tunings) <= 1
        assert len({(each.resampling, each.n_splits) for each in arms}) <= 1
    assert networks


@pytest.mark.parametrize(
    ("space", "noted"),
    [({"batch_size": 1}, 1), ({"batch_size": 1, "repeat_rows": True}, 0), ({"batch_size": 64}, 0)],
)
def test_weighted_bags_in_small_batches_get_a_note(tmp_path, space, noted):
    notes = plan_of(tmp_path, methods=["bagging", "ncl"], space=space | {"epochs": 9}).notes
    assert ["bagging on friedman" in note and "repeat_rows" in note for note in notes] == [
        True
    ] * noted
