"""The package as users install it: outside the checkout, from a wheel and from a git URL."""

import subprocess
import sys
import sysconfig
import venv

import pandas as pd
import pytest
from running import ROOT, command

pytestmark = pytest.mark.wheel


def install(folder, source):
    """Into a new environment that borrows this one's other packages, but not its nclbench."""
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install"]
    subprocess.run([*pip, "--quiet", "--no-deps", source], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return packages


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.stat().st_mtime_ns for path in files}


def test_quick_runs_from_a_wheel_in_an_empty_folder_and_meets_its_marks(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT], check=True)
    packages = install(tmp_path / "my env", *tmp_path.glob("dist/*.whl"))
    assert (packages / "pipeline/_shipped/workflow/profiles/slurm/config.yaml").is_file()
    before, home = contents(packages), tmp_path / "empty"
    home.mkdir()
    program, bare = tmp_path / "my env" / "bin" / "nclbench", {"NCLBENCH_MIRROR": ""}
    command(
        "run", "quick", program=program, cwd=home, NCLBENCH_CACHE=str(tmp_path / "cache"), **bare
    )
    assert contents(packages) == before
    assert [each.name for each in home.iterdir()] == ["results"]

    tables = home / "results" / "quick" / "tables"
    best = (
        pd.read_csv(tables / "summary.csv")
        .query("metric == 'rmse' and method != 'lightgbm'")
        .groupby("dataset")["mean"]
        .min()
    )
    assert best["friedman"] < 1.85
    assert best["boston"] < 3.0
    against = pd.read_csv(tables / "baseline_verdicts.csv", index_col=["dataset", "method"])
    assert against.loc[("friedman-narrow", "ncl"), "verdict"] == "ahead"
    verdicts = pd.read_csv(tables / "verdicts.csv", index_col=["dataset", "method"])
    assert verdicts.loc[("friedman-narrow", "lightgbm"), "verdict"] == "behind"
    sweep = (
        pd.read_csv(tables / "sweep_lambda.csv").query("dataset == 'friedman'").sort_values("lam")
    )
    assert sweep["covariance"].is_monotonic_decreasing
    assert sweep["variance"].is_monotonic_increasing
    assert sweep["mse_high"].min() < sweep["mse_low"].iloc[0]


def test_a_git_url_installs_the_workflow_and_the_experiments(tmp_path):
    packages = install(tmp_path / "env", f"git+{ROOT.as_uri()}")
    program = tmp_path / "env" / "bin" / "nclbench"
    assert "rule tune" in command("run", "uci", "--", "-n", program=program, cwd=tmp_path)
    command("init", program=program, cwd=tmp_path)
    assert "Method mine" in command("check", "experiment.yaml", program=program, cwd=tmp_path)
    assert (packages / "pipeline/_shipped/workflow/profiles/slurm/config.yaml").exists()
