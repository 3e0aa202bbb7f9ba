"""The systems, Pythons and GPUs that are refused, each with a message. The GPUs are stand-ins."""

import re
import subprocess
import sys
import tomllib
from unittest import mock

import pytest
import torch
from packaging.requirements import Requirement
from running import ROOT, plan_of

from pipeline import NCLRegressor, cli
from pipeline.errors import InputError
from pipeline.stages.machine import shared_gpus

ON_GPU = {"ncl": {"space": {"device": "cuda"}}}
NO_CODE = "CUDA error: no kernel image is available for execution on the device"
TWO_GPUS = """
import os, torch

def ones(*shape, device, real=torch.ones):
    if device.index == 1:
        {second}
    return real(*shape)

torch.cuda.device_count, torch.ones = lambda: 2, ones
"""
(TORCH_PIN,) = re.findall(r"^torch==.*", (ROOT / "requirements.txt").read_text(), re.MULTILINE)


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """Gives new processes two GPUs, of which the second runs this statement when it is used."""

    def install(second):
        (tmp_path / "site").mkdir()
        (tmp_path / "site/sitecustomize.py").write_text(TWO_GPUS.format(second=second))
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")

    return install


def test_gpus_that_work_are_dealt_out(tmp_path, two_gpus):
    two_gpus("print('a library may print')")
    assert shared_gpus(plan_of(tmp_path, methods=ON_GPU)) == ["4", "7"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (f"raise RuntimeError('{NO_CODE}')", f'cannot use device "cuda:1": {NO_CODE}. Use'),
        ("os._exit(9)", 'crashed on device "cuda": exit status 9'),
    ],
)
def test_a_run_tries_every_gpu_before_any_job(tmp_path, two_gpus, second, message):
    two_gpus(second)
    with pytest.raises(InputError, match=rf"^methods\.ncl: torch .*{message}"):
        shared_gpus(plan_of(tmp_path, methods=ON_GPU))


def test_a_fit_on_a_gpu_that_torch_has_no_code_for_names_the_build_that_has(monkeypatch):
    def ones(*shape, device):
        raise RuntimeError(f"{NO_CODE}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.raises(InputError, match=f"{NO_CODE}. Use .*V100") as caught:
        NCLRegressor(device="cuda").fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0])
    assert f"pip install {TORCH_PIN}+cu126 " in str(caught.value)


def test_the_range_of_torch_has_a_cap_and_holds_the_pin():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (allowed,) = (
        each.specifier for each in map(Requirement, project["dependencies"]) if each.name == "torch"
    )
    assert {each.operator for each in allowed} == {">=", "<"}
    assert TORCH_PIN.removeprefix("torch==") in allowed


def test_windows_gets_a_message(monkeypatch, capsys):
    monkeypatch.setattr(cli.gc, "set_threshold", lambda _: None)
    with mock.patch("sys.platform", "win32"), pytest.raises(SystemExit, match="2"):
        cli.main()
    assert re.fullmatch(r"error: .*Windows.*WSL\n", capsys.readouterr().err)


@pytest.mark.parametrize("minor", [10, 15])
def test_make_refuses_a_python_that_the_pins_lack_before_it_installs(tmp_path, minor):
    for name in ("Makefile", "requirements.txt", "pyproject.toml"):
        (tmp_path / name).symlink_to(ROOT / name)
    # It has no venv either, so that nothing is installed if the check lets it through.
    stand_in = f"import sys; sys.version_info = (3, {minor}, 1); sys.modules['venv'] = None"
    (tmp_path / "sitecustomize.py").write_text(stand_in)
    python = f"PYTHON=env PYTHONPATH=. {sys.executable}"
    command = ["make", "--no-print-directory", "install", python]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("The pinned packages need Python 3.11 to 3.14")
