"""A fit's noise comes from its own seed, whatever else is being trained."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models.plain import curve, problem, weights_of
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from pipeline import NCLRegressor, resample_predictions
from pipeline.models.engines.torch.noise import Noise


def mixup(x, y):
    share, other = torch.distributions.Beta(2.0, 2.0).sample(), torch.randperm(len(x))
    return share * x + (1 - share) * x[other], share * y + (1 - share) * y[other]


def shaken(outputs, target):
    return (outputs - target + 0.3 * torch.randn_like(target)).square().sum((0, 2))


def network(n_inputs, n_outputs, kinds):
    noise = (kind(0.2) for kind in kinds)
    return nn.Sequential(nn.Linear(n_inputs, 5), nn.SiLU(), *noise, nn.Linear(5, n_outputs))


NOISY = pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.2},
        {"dropout": 0.2, "n_layers": 2, "batch_size": 16, "engine": "autograd"},
        {"input_noise": 0.2, "early_stopping": True},
        {"augment": mixup},
        {"loss": shaken},
        {"network": network, "network_params": {"kinds": [nn.Dropout]}},
        {"network": network, "network_params": {"kinds": [nn.Dropout, nn.AlphaDropout]}},
    ],
    ids=["dropout", "autograd", "input", "augment", "loss", "module", "module's own draws"],
)
X, Y = curve(48)


@NOISY
def test_a_fourth_repeat_leaves_the_first_three_as_they_were(options):
    model = NCLRegressor(n_members=4, epochs=25, **options)
    three, four = (resample_predictions(model, X, Y, X[:9], repeats=count) for count in (3, 4))
    assert_array_equal(four[:3], three)


@NOISY
def test_threads_leave_each_other_and_the_callers_generator_alone(options):
    def predict(seed):
        return NCLRegressor(epochs=25, random_state=seed, **options).fit(X, Y).predict(X)

    alone, state = [predict(seed) for seed in range(3)], torch.manual_seed(5).get_state()
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(predict, range(3))), alone)
    assert torch.equal(torch.get_rng_state(), state)


def test_both_torch_engines_draw_the_same_noise():
    options = {"dropout": 0.3, "input_noise": 0.2, "n_layers": 2, "batch_size": 16, "steps": 20}
    by_hand, oracle = (weights_of(problem(engine=e, **options)) for e in ("torch", "autograd"))
    assert_allclose(by_hand, oracle, atol=1e-4)


def test_a_lack_of_memory_does_not_change_how_a_function_is_called():
    noise, calls = Noise([0, 1], 0.0, torch.device("cpu")), []

    def hungry_at_first(fit, values):
        calls.append(fit)
        return (values + torch.empty(1 if calls[1:] else 1 << 50).numel(),)

    with pytest.raises(RuntimeError, match="memory"):
        noise.map("loss", hungry_at_first, torch.zeros(2))
