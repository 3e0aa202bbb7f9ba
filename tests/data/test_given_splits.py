"""Splits that a file lists, and OpenML's tasks and suites against a server on loopback."""

import hashlib
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
from running import numbers, run_here, write_experiment

from pipeline.data.sources import openml
from pipeline.data.splits import partition
from pipeline.data.table import Table
from pipeline.errors import InputError
from pipeline.experiment.plan import load_experiment
from pipeline.experiment.suite import TABARENA
from pipeline.record import migrations
from pipeline.record.schema import Splits
from pipeline.report.protocol import paragraph
from pipeline.results.frames import Results
from pipeline.stages.commands.check import overview
from pipeline.stages.training import split_of

N = 24
ROWS = [
    f"{row},{row * 7 % 11}.5,{'pq'[row % 2]},{'uvw'[row // 2 % 3]},{row}.25" for row in range(N)
]
TABLE = ["key,a,two,three,y", *ROWS]
# Two repeats of three folds. Each split leaves two rows on neither side.
SPLITS = [
    (rows[10:], rows[:8])
    for rows in (np.random.default_rng(seed).permutation(N).tolist() for seed in range(6))
]
LINES = [
    f"{word},{row},{index // 3},{index % 3}"
    for index, sides in enumerate(SPLITS)
    for word, rows in zip(("TRAIN", "TEST"), sides, strict=True)
    for row in rows
]
CSV = ["type,rowid,repeat,fold", *LINES]
ARFF = [
    *("@relation splits", "", "@attribute type {TRAIN,TEST}", "@attribute rowid numeric"),
    *("@attribute repeat numeric", "@attribute fold numeric", "", "@data", *LINES),
]
OWN = {"path": "all.csv", "target": "y", "drop": "key", "splits": {"file": "splits.txt"}}
QUICK = {
    "methods": {"mean": {"estimator": "sklearn.dummy.DummyRegressor"}},
    "resampling": {"repeats": 0},
}


def text(lines):
    return ("\n".join(lines) + "\n").encode()


def sides(experiment, name="d"):
    """Each split's training and test rows, known by their targets."""
    table, splits = experiment.tables[name], experiment.plan.datasets[name].splits
    found = (partition(table, splits, index) for index in range(splits.total))
    return [[table.y[rows].astype(int).tolist() for rows in pair] for pair in found]


def expected(without=()):
    return [[sorted(set(rows) - set(without)) for rows in pair] for pair in SPLITS]


@pytest.fixture
def own(tmp_path):
    def load(lines=CSV, table=TABLE, entry=OWN, **keys):
        (tmp_path / "all.csv").write_bytes(text(table))
        (tmp_path / "splits.txt").write_bytes(text(lines))
        keys = {"datasets": {"d": entry}, "splits": {}} | QUICK | keys
        return load_experiment(write_experiment(tmp_path, **keys))

    return load


def resaved(line):
    word, row, repeat, fold = line.split(",")
    return f'7;{int(fold) + 9};"{word.title()}";{row},0; {repeat}e0'


@pytest.mark.parametrize(
    "lines",
    [CSV, ARFF, ["\ufeff;Fold;Type;row_id;REPEAT", *map(resaved, reversed(LINES))]],
    ids=["csv", "arff", "resaved"],
)
def test_splits_have_the_listed_rows_in_the_order_of_repeat_and_fold(own, lines):
    experiment = own(lines)
    assert sides(experiment) == expected()
    assert experiment.plan.datasets["d"].overlap == pytest.approx(8 / 14)


def test_rows_that_the_reader_drops_shift_no_rowid(own):
    rows = [",,,,", *ROWS[1:4], "4,1.5,p,u,", "", "# checked", *ROWS[5:9], ",,,,", *ROWS[10:23]]
    table = ["A title,,,,", ",,,,", TABLE[0], *rows, ",,,,"]
    assert sides(own(table=table)) == expected(without=[0, 4, 9, 23])
    assert "1 row(s) are in none" in own(table=[*TABLE, ROWS[3]]).plan.datasets["d"].notes[0]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*CSV, f"TEST,{SPLITS[0][0][0]},0,0"], "line 134 and line 2 put rowid .* on both sides"),
        (
            [*ARFF, "% more", LINES[1]],
            "line 142 and line 10 put rowid .* twice in repeat 0, fold 0",
        ),
        ([*CSV, "TEST,24,0,0"], "line 134 has '24' as its rowid, but .* from 0 to 23"),
        ([*ARFF, "TEST,-1,0,0"], "rowid should be a whole number from 0, but line 141 has '-1'"),
        ([*CSV, "TEST,1.5,0,0"], "rowid should be .* line 134 has '1.5'"),
        ([*CSV, "TEST,1,,0"], "repeat should be .* line 134 has ''"),
        ([*CSV, "TEST,1,0,inf"], "fold should be .* line 134 has 'inf'"),
        ([*CSV, "VALID,1,0,0"], ".*train and test alone, but line 134 has 'VALID'"),
        ([*ARFF, "VALID,1,0,0"], ".*VALID.* line 141"),
        ([*CSV, "TEST,1,2,0"], "repeat 2, fold 0, from line 134, has no TRAIN row"),
        (CSV[:-8], "repeat 1, fold 2, from line 112, has no TEST row"),
        (["type,rowid,fold,fold", *LINES], "it needs .* 0 named repeat"),
        ([CSV[0] + ",sample", "TRAIN,1,0,0,0", "TRAIN,1,0,0,1"], ".*a learning curve"),
    ],
)
def test_a_bad_splits_file_is_refused_with_its_line(own, lines, message):
    with pytest.raises(InputError, match=f"splits.txt: {message}"):
        own(lines)


def test_a_side_whose_rows_all_lack_a_target_is_refused(own):
    with pytest.raises(InputError, match="split 6 has no test row with a target"):
        own([*CSV, "TRAIN,0,2,0", "TEST,24,2,0"], [*TABLE, "24,1.5,p,u,"])


@pytest.mark.parametrize(
    ("its", "shared", "outcome"),
    [
        ({}, {"folds": 4, "test_fraction": 0.5, "count": 20}, 6),
        ({"count": 4}, {"count": 2}, 4),
        ({"count": 7}, {}, "gives 6 splits, so splits.count cannot be 7"),
        ({"folds": 3}, {}, "splits.folds"),
        ({"test_fraction": 0.2}, {}, "leave out splits.test_fraction"),
        ({}, {"time": "a"}, "splits.file or splits.time, not both"),
        ({"column": "two"}, {}, "not both"),
        (None, {"file": "splits.txt", "count": 2}, 2),
        (None, {"file": "splits.txt", "folds": 2}, "leave out splits.folds"),
        (None, {"file": "absent.csv"}, "absent.csv: No such file"),
    ],
)
def test_other_keys_give_way_or_are_refused(own, its, shared, outcome):
    entry = OWN | {"splits": {} if its is None else OWN["splits"] | its}
    if isinstance(outcome, int):
        assert sides(own(entry=entry, splits=shared)) == expected()[:outcome]
    else:
        with pytest.raises(InputError, match=outcome):
            own(entry=entry, splits=shared)


def test_a_sample_keeps_rows_on_their_sides(own):
    for cut, whole in zip(sides(own(splits={"sample": 11})), expected(), strict=True):
        assert [len(rows) for rows in cut] == [7, 4]
        assert all(set(some) < set(rows) for some, rows in zip(cut, whole, strict=True))


def test_the_key_holds_the_rows_of_the_splits_and_not_their_file(own, tmp_path):
    key = own().plan.arms[0].fit_key
    shutil.copy(tmp_path / "splits.txt", tmp_path / "copy.csv")
    assert own(entry=OWN | {"splits": {"file": "copy.csv"}}).plan.arms[0].fit_key == key
    assert own(ARFF).plan.arms[0].fit_key == key
    assert own(CSV[:-1]).plan.arms[0].fit_key != key


def test_a_single_split_that_a_release_stored_keeps_its_digest(own):
    meta, arrays = own().tables["d"].to_arrays()
    table = Table.from_arrays(*migrations.read_table(meta, arrays | {"tested": np.arange(N) >= 20}))
    assert table.digest() == "96a831db4b9194590ab49de4601c61912e6183bd113cd7f9c5efe1518f99e54d"
    assert partition(table, Splits(given=True), 0)[1].tolist() == [20, 21, 22, 23]


def test_more_splits_continue_a_folder_that_needs_no_file(own, tmp_path):
    checked = "\n".join(overview(own(splits={"count": 2}), tmp_path / "out"))
    assert "2 splits from splits.txt" in checked
    assert "6 given, with 14 training and 8 test rows" in checked
    keys = {"datasets": {"d": OWN}} | QUICK
    before = numbers(run_here(tmp_path, splits={"count": 2}, **keys)[0])
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/record/fits/**/*.npz")}
    record, _ = run_here(tmp_path, splits={"count": 3}, **keys)
    assert before.items() < numbers(record).items()
    assert [path.stat().st_mtime_ns for path in stamps] == list(stamps.values())
    (tmp_path / "splits.txt").unlink()
    (arm,), (train, test) = record.plan.arms, expected()[2]
    assert split_of(record, arm, 2).train.y.astype(int).tolist() == train
    assert record.read_outcome(arm, 2).test_rows.tolist() == test
    assert "first 3 splits given by splits.txt, with about 58" in paragraph(Results(record))


DATA = text(
    [
        *("@relation toy", "@attribute key numeric", "@attribute a real", "@attribute two {p,q}"),
        *("@attribute three {u,v,w}", "@attribute y real", "@attribute 'the day' STRING", "@data"),
        *(f"{row},2020-01-{at % 20 + 1:02}" for at, row in enumerate(ROWS)),
    ]
)


@pytest.fixture
def service(server, monkeypatch, tmp_path):
    """Serves the tasks 1 to 3, on the datasets 11 to 13, as the suites 457 and 8."""
    monkeypatch.setattr(openml, "ADDRESS", server.url.rstrip("/"))
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("NCLBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("NCLBENCH_MIRROR", raising=False)

    def answer(path, **reply):
        server.replies[f"/api/v1/json/{path}"] = [json.dumps(reply).encode()]

    def data(number, name, **changes):
        about = {"id": str(number), "name": name, "version": "1", "licence": [], "creator": "Me"}
        about |= {"url": f"{server.url}table?v=1", "md5_checksum": hashlib.md5(DATA).hexdigest()}
        about |= {"default_target_attribute": [], "row_id_attribute": "key"}
        answer(f"data/{number}", data_set_description=about | changes)

    def task(number, target="y", kind="2", url=f"{server.url}splits", **changes):
        source = {"data_set_id": f"1{number}", "target_feature": target}
        inputs = [
            {"name": "cost_matrix", "cost_matrix": []},
            {"name": "estimation_procedure", "estimation_procedure": {"data_splits_url": url}},
            {"name": "source_data", "data_set": source},
        ]
        reply = {"task_id": str(number), "task_type_id": kind, "input": inputs}
        answer(f"task/{number}", task=reply | changes)

    def suite(name, number, ids=("1", "2", "3"), **changes):
        reply = {"id": number, "alias": "tabarena-v0.1" if number == "457" else []}
        answer(f"study/{name}", study=reply | {"tasks": {"task_id": ids}} | changes)

    def load(**keys):
        keys = {"datasets": None, "splits": {}, "methods": {"linear": {}}} | keys
        return load_experiment(write_experiment(tmp_path, **keys))

    server.replies |= {"/table?v=1": [DATA], "/splits": [text(ARFF)]}
    for number, name, target, kind in (
        (1, "d", "y", "2"),
        (2, "B", "two", "1"),
        (3, "c", "three", "1"),
    ):
        data(10 + number, name)
        task(number, target, kind)
    for name, number in ("tabarena-v0.1", "457"), ("457", "457"), ("8", "8"):
        suite(name, number)
    return SimpleNamespace(data=data, task=task, suite=suite, load=load)


def test_a_task_gives_its_table_and_splits_and_then_needs_no_server(
    service, server, monkeypatch, tmp_path
):
    keys = {"datasets": {"d": {"openml_task": 1}}}
    experiment = service.load(**keys)
    assert sides(experiment) == expected()
    kinds = [(column.name, column.kind) for column in experiment.tables["d"].columns]
    assert kinds == [("a", "number"), *((name, "category") for name in ("two", "three", "the day"))]
    assert service.load(**keys).plan == experiment.plan
    monkeypatch.setenv("NCLBENCH_MIRROR", str((tmp_path / "cache").rename(tmp_path / "mirror")))
    assert service.load(**keys).plan == experiment.plan
    assert len(server.asked) == 4


@pytest.mark.parametrize(
    ("entry", "inputs"),
    [
        ({"openml_task": 1}, ["a"]),
        ({"openml_task": 1, "target": 2, "task": "classification"}, ["a"]),
        ({"openml": 11, "target": "THREE", "group": "key"}, ["a", "y"]),
    ],
)
def test_no_other_target_or_ignored_column_is_an_input(service, entry, inputs):
    ignored = ['"the day"', "gone"]
    service.data(11, "d", default_target_attribute="two, three", ignore_attribute=ignored)
    table = service.load(datasets={"d": entry}).tables["d"]
    assert [column.name for column in table.columns] == inputs
    assert "what the publisher calls a target" in " ".join(table.notes)


def test_tabarena_has_its_metrics_and_repeats_unless_the_file_says_otherwise(service, server):
    def settled(**keys):
        datasets = service.load(**keys).plan.datasets
        return {name: (one.metric, one.splits.total) for name, one in datasets.items()}

    rows = [line.split(",") for line in LINES[:22]]
    lines = [f"{word},{row},{at // 3},{at % 3}" for at in range(33) for word, row, *_ in rows]
    server.replies["/splits"] = [text([*ARFF[:8], *lines])]
    usual = {"d": ("rmse", 30), "B": ("auc", 30), "c": ("log_loss", 30)}
    assert settled(suite="tabarena-v0.1") == settled(suite=457) == usual
    assert settled(suite={"name": 8, "tasks": "B"}) == {"B": ("", 33)}
    for metric, tuned_by in (({}, "log_loss"), ({"metric": "auc"}, "auc")):
        (arm,) = service.load(suite={"name": 457, "tasks": "B"}, **metric).plan.arms
        assert arm.tuning.class_metric == tuned_by
    some = {"suite": {"name": 457, "tasks": ["d", 2]}, "splits": {"count": 1}}
    options = {"B": {"metric": "brier", "splits": {"count": 31}}}
    assert settled(**some, datasets=options) == {"d": ("rmse", 1), "B": ("brier", 31)}
    sizes = [SimpleNamespace(n_rows=rows) for rows in (2_499, 2_500, 250_000, 250_001)]
    assert list(map(TABARENA.n_splits, sizes)) == [30, 9, 9, 3]


def test_a_suite_may_have_one_task_or_two_of_one_name(service):
    service.suite(8, "8", "1")
    service.data(12, "d")
    assert list(service.load(suite=8, datasets=["sine"]).plan.datasets) == ["d", "sine"]
    assert list(service.load(suite=457).plan.datasets) == ["c", "d-1", "d-2"]


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"kind": "3", "task_type": "Learning Curve"}, {}, "'Learning Curve'. Only supervised"),
        ({"url": []}, {}, "publishes no splits, as with a custom test set"),
        ({"url": "splits.arff"}, {}, "not OpenML's task for 1"),
        ({"input": {"name": "cost_matrix"}}, {}, "names no dataset"),
        ({}, {"suite": 9}, "collects runs"),
        ({}, {"suite": 10}, "has no tasks"),
        ({}, {"suite": "../8"}, "suite.name: "),
        ({}, {"suite": {"name": 8, "tasks": [4]}}, "unknown task '4'"),
        ({}, {"suite": {"name": 8, "task": [1]}}, "did you mean 'tasks'"),
        ({}, {"datasets": ["d"]}, "the suite has a task of this name"),
        ({}, {"datasets": {"d": {"openml_task": 2}}}, "the suite has a task of this name"),
        ({}, {"splits": {"time": "a"}}, "openml_task or splits.time, not both"),
    ],
)
def test_what_cannot_be_run_is_named(service, change, keys, message):
    service.task(1, **change)
    service.suite(9, "9", main_entity_type="run")
    service.suite(10, "10", tasks=[])
    with pytest.raises(InputError, match=message):
        service.load(**{"suite": {"name": 8, "tasks": 1}} | keys)


def refusal(body):
    def reply(handler):
        handler.send_response(412)
        handler.end_headers()
        handler.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    return reply


def error(code, message):
    return refusal({"error": {"code": code, "message": message}})


@pytest.mark.parametrize(
    ("address", "reply", "message", "tries"),
    [
        ("/api/v1/json/task/1", error("151", "Unknown task"), "412: code 151, Unknown task", 1),
        ("/api/v1/json/task/1", error("153", "Deprecated"), "custom test set cannot be run", 1),
        ("/api/v1/json/task/1", error("107", "Database busy"), "Database busy", 3),
        ("/splits", refusal("Task not providing datasplits."), "412: Task not providing", 1),
        ("/splits", text(ARFF)[:-4], "not the task's splits", 3),
        ("/splits", b"<html>Down, sorry, back, soon</html>", "not the task's splits", 3),
    ],
    ids=["unknown", "custom", "busy", "text", "cut off", "page"],
)
def test_an_error_shows_its_cause_and_is_not_cached(
    service, server, address, reply, message, tries
):
    keys, (good,) = {"datasets": {"d": {"openml_task": 1}}}, server.replies[address]
    server.replies[address] = [reply]
    with pytest.raises(InputError, match=message):
        service.load(**keys)
    assert server.asked.count(address) == tries
    server.replies[address] = [error("107", "Database busy"), good]
    assert sides(service.load(**keys)) == expected()
