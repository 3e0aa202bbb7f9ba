"""Widths of equal size, against counts in closed form."""

from functools import partial

import pytest
from running import plan_of, run_here, write_experiment

from pipeline import load_results
from pipeline.errors import InputError
from pipeline.experiment.plan import load_experiment
from pipeline.experiment.sizes import equal_widths
from pipeline.stages.commands.check import overview

SWEEP = {
    "analysis": "size",
    "methods": ["single", "independent", "ncl"],
    "grid": {"max_parameters": [300], "n_layers": [1, 2], "lam": [1]},
    "fixed": {"n_members": 4, "steps": 2},
}


def count(width, *, members, inputs, outputs, layers):
    return members * (
        (inputs + 1) * width + (layers - 1) * (width + 1) * width + outputs * (width + 1)
    )


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize(("inputs", "outputs"), [(4, 1), (21, 1), (36, 6), (60, 2)])
@pytest.mark.parametrize("limit", [400, 3000])
def test_the_widths_are_the_largest_that_agree_and_the_nearest(limit, inputs, outputs, layers):
    shape = {"inputs": inputs, "outputs": outputs, "layers": layers}
    one, four = partial(count, members=1, **shape), partial(count, members=4, **shape)
    agreeing = [
        (-narrow, abs(one(wide) - four(narrow)), wide)
        for narrow in range(1, 130)
        for wide in range(1, 500)
        for sizes in [(one(wide), four(narrow))]
        if 0.95 * max(sizes) <= min(sizes) and max(sizes) <= limit
    ]
    narrow, _, wide = min(agreeing)
    assert equal_widths([one, four], limit) == [wide, -narrow]


def test_no_network_far_beyond_the_limit_is_counted():
    def one(width):
        size = count(width, members=1, inputs=8, outputs=1, layers=2)
        assert size < 5_000_000
        return size

    assert equal_widths([one], 1_000_000) == [994]  # 994² + 11 · 994 + 1 is 998,971.


def test_check_gives_each_method_of_a_sweep_one_line(tmp_path):
    sweep = SWEEP | {"grid": SWEEP["grid"] | {"max_parameters": [300, 3000]}}
    experiment = load_experiment(write_experiment(tmp_path, methods={}, sweeps={"size": sweep}))
    (line,) = [line for line in overview(experiment, tmp_path / "out") if "  single on" in line]
    widths = [arm.fixed["n_hidden"] for arm in experiment.plan.arms if arm.method == "single"]
    assert f"n_hidden = {min(widths)} to {max(widths)}, n_members = 1," in line


def test_the_fits_have_those_sizes_on_either_task(tmp_path):
    datasets = {"friedman": {"n_train": 40, "n_test": 10}, "flowers": {"path": "flowers.csv"}}
    datasets["flowers"]["target"] = "kind"
    rows = (f"{row % 7},{row % 5},{'xy'[row % 2]},{'abc'[row % 3]}\n" for row in range(60))
    (tmp_path / "flowers.csv").write_text("length,width,site,kind\n" + "".join(rows))
    keys = {"methods": {}, "space": {}, "resampling": {"repeats": 0}}
    record, _ = run_here(tmp_path, datasets=datasets, sweeps={"size": SWEEP}, **keys)
    points = load_results(record.folder)["size_points"]
    assert len(points) == 12
    for row in points.itertuples():
        inputs, outputs = (10, 1) if row.dataset == "friedman" else (4, 3)
        shape = {"members": row.members, "inputs": inputs, "outputs": outputs}
        assert row.members == (1 if row.method == "single" else 4)
        assert (
            200 < row.n_parameters == count(row.hidden_units, layers=row.n_layers, **shape) <= 300
        )
    sizes = points.groupby(["dataset", "n_layers"])["n_parameters"]
    assert (sizes.min() >= 0.95 * sizes.max()).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": {"lam": [1]}}, "its grid needs max_parameters"),
        ({"grid": {"max_parameters": [40]}}, "on friedman: no widths make"),
        ({"grid": {"max_parameters": ["many"]}}, "should be a whole number"),
        ({"fixed": {"n_hidden": 3}}, "n_hidden follows from"),
        ({"tune": {"bins": [0, 4]}}, "changes the size"),
        ({"methods": ["ncl", "independent"]}, "need `single`"),
        ({"methods": ["ncl", "single", "forest"]}, "forest has no built-in network"),
    ],
)
def test_a_sweep_whose_sizes_cannot_be_made_equal_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        plan_of(tmp_path, sweeps={"size": SWEEP | change})


def test_two_sweeps_cannot_give_one_size_twice(tmp_path):
    other = SWEEP | {"fixed": {"n_members": 2}}
    with pytest.raises(InputError, match="repeats a size of the sweep a on friedman"):
        plan_of(tmp_path, sweeps={"a": SWEEP, "b": other})
