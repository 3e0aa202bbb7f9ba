"""A record that gives every kind of section."""

import pytest
from records import dataset, make_record

from pipeline.display.figures import Drawing
from pipeline.record.schema import Published, Sweep
from pipeline.report import build


@pytest.fixture
def undrawn(monkeypatch):
    """Reports get empty figures, since drawing takes most of their time."""
    blank = Drawing(b"", b"", (1, 1), [])
    monkeypatch.setattr(build, "render_all", lambda draws, processes: [blank] * len(draws))


@pytest.fixture(scope="session")
def every_section(tmp_path_factory):
    """A record with published values, the studies, a diverged fit, labels and awkward names."""
    source = {"metric": "rmse", "source": "Smith & Jones (50%)"}
    lams = {"lam": [-1, 0, 0.5, 1], "n_members": [2, 4]}
    return make_record(
        tmp_path_factory.mktemp("every"),
        datasets=[
            dataset("curve", kind="synthetic", splits=2),
            dataset("住宅_5%", splits=2, unit="$1000"),
        ],
        methods=["ncl", "independent", "single", "ridge"],
        labels={"ncl": r"NCL ($\lambda \le 1$)", "ridge": "R&D #1"},
        sweeps=[
            Sweep(name="lam", grid={"lam": [0, 0.5, 0.9]}),
            Sweep(name="size", grid={"n_members": [2, 4]}),
            Sweep(name="limits", grid=lams, analysis="stability"),
            Sweep(name="spread", grid={"n_hidden": [2, 4, 8]}, analysis="variance"),
        ],
        published=(
            Published(dataset="curve", published=1.0, se=0.1, **source),
            Published(dataset="curve", sweep="size", n_members=2, published=1.0, **source),
            Published(dataset="curve", sweep="size", n_members=4, published=0.9, **source),
        ),
        diverged=[("住宅_5%", "single", 1)],
    )
