"""The saved views, as the dashboard reads them from an experiment's tags."""

import json
import zlib
from base64 import b64decode

from records import dataset, make_record

from pipeline.record.files import digest
from pipeline.record.schema import Sweep, Tracking
from pipeline.results.frames import Results
from pipeline.tracking.runs import planned_runs
from pipeline.tracking.views import planned_views


def saved_views(folder, **options):
    record = make_record(folder, methods=["ncl"], **options)
    views = planned_views(record.plan, [*planned_runs(Results(record))])
    assert len({view.key for view in views}) == len(views)
    return {view.title: view.saved for view in views}


def state(saved):
    packed = json.loads(saved)["state"].removeprefix("deflate;")
    return json.loads(zlib.decompress(b64decode(packed)))


def charted(saved):
    return state(saved)["compareRunCharts"][0]["yaxis"]["key"]


def test_a_sweep_charts_the_decomposed_error_first_where_there_is_one(tmp_path):
    datasets = [dataset("a", splits=1), dataset("b", task="classification", splits=1)]
    options = {"datasets": datasets, "sweeps": [Sweep(name="s", grid={"lam": [0, 1]})]}
    views = saved_views(tmp_path / "resampled", **options)
    assert charted(views["Sweep s on a"]) == "resampled_mse"
    assert charted(views["Sweep s on b"]) == "cross_entropy/expected_loss"
    assert charted(saved_views(tmp_path / "not", repeats=0, **options)["Sweep s on a"]) == "rmse"


def test_each_study_has_its_own_view(tmp_path):
    views = saved_views(tmp_path, datasets=[dataset("a")], tracking=Tracking(trials="all"))
    filters = [state(views[title])["searchFilter"] for title in views if "Trials" in title]
    study = "tags.kind = 'trial' and tags.pair = 'a/ncl' and tags.split = "
    assert filters == [f"{study}'{split}'" for split in range(3)]


def test_the_widest_sweep_fits_the_tags_of_older_servers(tmp_path):
    grid = {"".join(digest([at, part]) for part in range(4))[:200]: [1] for at in range(14)}
    sweeps = [Sweep(name="語" * 300, grid=grid)]
    views = saved_views(tmp_path, datasets=[dataset("a", splits=1)], sweeps=sweeps)
    assert max(map(len, views.values())) <= 5000
    assert charted(views[f"Sweep {'語' * 300} on a"]) == "resampled_mse"
