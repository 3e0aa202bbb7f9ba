"""An error's kind decides whether it is stored, retried or ends a job."""

import pytest

from pipeline.errors import FitError, MachineError, StopError, at


@pytest.mark.parametrize("kind", [FitError, MachineError, StopError])
def test_a_place_changes_the_message_alone(kind):
    with pytest.raises(kind) as caught, at("methods.mine"), at("loss"):
        raise kind("it failed", "Try less")
    error = caught.value
    assert str(error) == "methods.mine: loss: it failed. Try less"
    assert (error.cause, error.advice) == ("methods.mine: loss: it failed", "Try less")
