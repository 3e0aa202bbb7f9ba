"""A result records the machine that made it, and `verify` names what has changed."""

import pytest
import torch
from records import PROVENANCE
from running import run_here

from pipeline.experiment import provenance
from pipeline.stages.commands.verify import retrain

ZEN = "model\t\t: {}\nmodel name\t: AMD EPYC\ncpu family\t: 25\nflags\t: fpu fma avx2 avx_vnni{}\n"


@pytest.fixture
def move(tmp_path, monkeypatch):
    """Put this process on a processor with this description."""

    def move(text):
        (tmp_path / "cpuinfo").write_text(f"{text}\nmodel : of the second processor\n")
        monkeypatch.setattr(provenance, "_CPU_INFO", tmp_path / "cpuinfo")
        provenance.provenance.cache_clear()
        return provenance.provenance()

    yield move
    provenance.provenance.cache_clear()


def test_two_processors_of_one_name_are_told_apart(move, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    milan, genoa = move(ZEN.format(1, "")), move(ZEN.format(17, " avx512f"))
    assert provenance.changes(milan, genoa) == [
        "processor was 'AMD EPYC, cpu family 25, model 1' and is "
        "'AMD EPYC, cpu family 25, model 17'",
        "instruction set was 'x86_64 avx2 fma' and is 'x86_64 avx2 avx512f fma'",
    ]
    monkeypatch.setattr("os.cpu_count", lambda: 999)
    assert provenance.changes(milan, move(ZEN.format(1, ""))) == []


def test_a_gpu_is_recorded_only_where_it_is_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "NVIDIA A100")
    assert provenance.machine(gpu=True)["GPU"] == "NVIDIA A100"
    assert "GPU" not in provenance.machine(gpu=False)


def test_what_an_earlier_release_did_not_record_is_no_change():
    now = PROVENANCE.model_copy(update={"machine": {"OPENBLAS_CORETYPE": "Haswell"}})
    assert provenance.changes(PROVENANCE, now) == []
    now = now.model_copy(update={"packages": {"numpy": "2.5", "new": "1"}, "hardware": "another"})
    assert provenance.changes(PROVENANCE, now) == [
        "numpy was '2.4' and is '2.5'",
        "hardware was 'a CPU' and is 'another'",
    ]


def test_a_search_on_another_node_is_blamed_on_that_node(tmp_path, move, monkeypatch):
    monkeypatch.setenv("MKL_CBWR", "AUTO")
    move(ZEN.format(1, ""))
    record, _ = run_here(tmp_path)
    monkeypatch.delenv("MKL_CBWR")
    move(ZEN.format(1, ""))
    (arm,) = record.plan.arms
    record.outcome_path(arm, 0).unlink()
    assert run_here(tmp_path)[1] == ["resample ncl on friedman"]
    assert retrain(record, arm, 0) is None
    first, *rest = record.read_trials(arm, 0)
    record.write_trials(arm, 0, [first.model_copy(update={"folds": (1.0, 2.0)}), *rest])
    assert retrain(record, arm, 0).endswith("(MKL_CBWR was 'AUTO' and is 'not set')")
