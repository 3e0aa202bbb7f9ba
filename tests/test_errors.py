"""An error's kind decides whether it is stored, retried or ends a job."""

import pytest

from pipeline.errors import FitError, MachineError, StopError, at
from pipeline.plugins.loading import users_code


@pytest.mark.parametrize("kind", [FitError, MachineError, StopError])
def test_a_place_changes_the_message_alone(kind):
    with pytest.raises(kind) as caught, at("methods.mine"), at("loss"):
        raise kind("it failed", "Try less")
    error = caught.value
    assert str(error) == "methods.mine: loss: it failed. Try less"
    assert (error.cause, error.advice) == ("methods.mine: loss: it failed", "Try less")


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("bad_malloc: Failed to allocate 4096 bytes.", MachineError),  # XGBoost's
        ("std::bad_alloc", MachineError),
        ("DefaultCPUAllocator: can't allocate memory", MachineError),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED", MachineError),
        ("more than one element refers to a single memory location", FitError),
        ("alpha should be positive", FitError),
    ],
)
def test_a_librarys_lack_of_memory_is_the_machines_fault(message, kind):
    with pytest.raises(kind), users_code("fitting"):
        raise RuntimeError(message)
