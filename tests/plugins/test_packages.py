"""Which packages are the user's own, and what their keys cover."""

import ast
import importlib
import sys

import pytest
from running import run_here, write_experiment

from pipeline.errors import InputError
from pipeline.experiment.plan import load_experiment
from pipeline.plugins import files
from pipeline.plugins.files import CodeFiles, own_packages
from pipeline.stages.commands.fit import fit
from pipeline.stages.session import Session


def append(path, text):
    path.write_text(path.read_text(encoding="utf-8") + text, encoding="utf-8")


def packages_of(folder, *references):
    found = CodeFiles(folder)
    for reference in references:
        found.add_reference(reference)
    return own_packages(found.imports)


@pytest.fixture
def their_package(tmp_path, monkeypatch):
    folder = tmp_path / "site" / "their_lab"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text(
        "from sklearn.linear_model import Ridge\nfrom their_tools import ALPHA\n"
        "def Model():\n    return Ridge(ALPHA)\n"
    )
    (folder.parent / "their_tools.py").write_text("ALPHA = 1\n")
    monkeypatch.syspath_prepend(folder.parent)
    yield folder
    for name in ("their_lab", "their_tools"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


def test_an_edit_to_ones_own_package_retrains_and_a_comment_does_not(tmp_path, their_package):
    methods = {"mine": {"estimator": "their_lab.Model"}}
    run_here(tmp_path, methods=methods)
    append(their_package / "__init__.py", "# A comment.\n")
    assert run_here(tmp_path, methods=methods)[1] == []
    (their_package.parent / "their_tools.py").write_text("ALPHA = 100\n")
    assert run_here(tmp_path, methods=methods)[1] == ["resample mine on friedman"]


def test_an_edit_to_ones_own_package_during_a_run_is_refused(tmp_path, their_package):
    path = write_experiment(tmp_path, methods={"mine": {"estimator": "their_lab.Model"}})
    session = Session(load_experiment(path), tmp_path / "out")
    session.begin()
    append(their_package / "__init__.py", "ALPHA = 5\n")
    with pytest.raises(InputError, match="the code of mine changed during the run"):
        session.jobs[0].run(session.record, 1)


def test_a_model_names_ones_own_package_and_is_never_that_of_earlier_code(tmp_path, their_package):
    record, said = run_here(tmp_path, methods={"mine": {"estimator": "their_lab.Model"}})[0], []
    fit(record, tmp_path / "model", dataset=None, method=None, tell=said.append)
    assert "does not hold their_lab, their_tools" in " ".join(said)
    append(their_package / "__init__.py", "ALPHA = 5\n")
    with pytest.raises(InputError, match="the package their_lab has changed since the run"):
        fit(record, tmp_path / "other", dataset=None, method=None, tell=print)


def test_a_file_inside_ones_own_package_follows_that_package(their_package):
    (their_package / "losses.py").write_text("from their_lab import Model\ndef loss(a, b): ...\n")
    before = packages_of(their_package.parent, "their_lab/losses.py:loss")
    append(their_package / "__init__.py", "ALPHA = 5\n")
    assert packages_of(their_package.parent, "their_lab/losses.py:loss") != before


def test_a_library_is_published_wherever_pip_put_it(tmp_path, monkeypatch):
    (about := tmp_path / "far_library-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: far_library\nVersion: 1\n")
    (about / "INSTALLER").write_text("pip\n")
    (tmp_path / "far_library.py").write_text("f = print\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(files, "_distributions", lambda: {"far_library": ["far_library"]})
    assert packages_of(tmp_path, "far_library.f") == {}
    (about / "direct_url.json").write_text("{}")
    assert list(packages_of(tmp_path, "far_library.f")) == ["far_library"]


def test_a_published_library_is_no_part_of_a_key(tmp_path):
    names = ["sklearn.svm.SVR", "mlxtend.regressor.LinearRegression", "pipeline.NCLRegressor"]
    assert packages_of(tmp_path, *names) == {}


def test_the_digest_of_a_users_code_is_the_same_under_every_python():
    source = (
        "class A:\n    def f(self, x, *, k=None):\n"
        "        for (a, b) in x:\n            yield f'{a!r:>{k}} {b[\"c\"]}', u'', lambda: ...\n"
    )
    assert files.fingerprint({"a.py": source.encode()}, {}) == "3e6f6f36b7493699"


def test_the_mark_that_python_3_15_puts_on_an_import_counts_only_if_it_is_lazy(monkeypatch):
    tree = ast.parse("import torch")
    monkeypatch.setattr(ast.Import, "_fields", ("names", "is_lazy"))
    unmarked = ["Module", {"body": [["Import", {"names": [["alias", {"name": "'torch'"}]]}]]}]
    tree.body[0].is_lazy = 0
    assert files._plain(tree) == unmarked
    tree.body[0].is_lazy = 1
    assert files._plain(tree) != unmarked
