"""A results folder of any released format opens, whole. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from records import assert_tables_as_stored
from running import run_session

from pipeline import load_results
from pipeline.errors import InputError
from pipeline.record.schema import FORMAT
from pipeline.record.store import Record
from pipeline.report.build import build_report
from pipeline.results.frames import Results
from pipeline.stages.commands.verify import check_files
from pipeline.tracking.runs import planned_runs

HERE = Path(__file__).parent
FIXTURES = [HERE / "381d014", *sorted(HERE.glob("format-*"))]
FIXTURES += [HERE / "2a9673e" / name for name in ("first", "second", "carried")]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_released_record_gives_the_tables_that_it_gave_then(fixture, tmp_path):
    shutil.copytree(fixture / "record", tmp_path / "record")
    assert list(check_files(Record(tmp_path))) == []
    assert build_report(tmp_path).missing.empty
    assert_tables_as_stored(load_results(tmp_path), fixture)


def test_a_model_of_format_1_still_predicts_what_it_recorded():
    record = Record(HERE / "format-1")
    (run,) = [run for run in planned_runs(Results(record)) if run.key == "plant/ncl"]
    (arm,) = [arm for arm in record.plan.arms if (arm.dataset, arm.method) == ("plant", "ncl")]
    outcome = record.read_outcome(arm, 0)
    rows = pd.read_csv(HERE / "format-1" / "plant.csv").iloc[outcome.test_rows]
    assert run.model.predict(rows) == pytest.approx(outcome.final[0].mean(0))


def test_the_experiment_of_a_record_of_format_3_has_nothing_left_to_train(tmp_path):
    folder = shutil.copytree(HERE / "format-3", tmp_path / "copy")
    assert run_session(folder / "experiment.yaml", folder)[1] == []


def test_a_newer_format_is_refused_and_left_as_it_is(tmp_path):
    plan = tmp_path / "record" / "plan.json"
    plan.parent.mkdir()
    plan.write_text(text := json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match=f"has format {FORMAT + 1}.*Upgrade nclbench"):
        load_results(tmp_path)
    with pytest.raises(InputError, match="Upgrade nclbench"):
        Record(tmp_path).write_plan(Record(FIXTURES[0]).plan)
    assert plan.read_text() == text
