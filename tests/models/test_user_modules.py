"""A user's nn.Module as the member, against a plain loop of such modules under torch.optim."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import tabm
import torch
from models.plain import curve, fit, make_optimizer, own_error, problem
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from torch import nn

from pipeline import NCLClassifier, NCLRegressor, decompose, resample_predictions
from pipeline.errors import InputError
from pipeline.models.problem import prepare


class Gated(nn.Module):
    def __init__(self, n_inputs, n_outputs, width=5):
        super().__init__()
        self.value, self.gate = nn.Linear(n_inputs, width), nn.Linear(n_inputs, width)
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, n_outputs)

    def forward(self, x):
        return self.out(self.norm(self.value(x) * self.gate(x).sigmoid()))


class Odd(nn.Module):
    """A scalar, a frozen layer, random and whole-number buffers, and one layer used twice."""

    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.7))
        self.frozen = nn.Linear(n_inputs, 4).requires_grad_(False)
        self.register_buffer("phase", torch.randn(4))
        self.register_buffer("order", torch.randperm(4))
        self.first = self.second = nn.Linear(4, 4)
        self.out = nn.Linear(4, n_outputs)

    def forward(self, x):
        waves = (self.frozen(x.mul_(2)) + self.phase).cos()[:, self.order]
        return self.gain * self.out(self.second(self.first(waves).tanh()))


class Viewed(nn.Module):
    """It relies on the order of a linear layer's output in memory."""

    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        self.first, self.out = nn.Linear(n_inputs, 6), nn.Linear(3, n_outputs, bias=False)

    def forward(self, x):
        return self.out(self.first(x).view(-1, 2).prod(1).view(len(x), 3))


class Joined(nn.Module):
    """It calls column_stack on inputs, on hidden units and on a vector."""

    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        self.first, self.out = nn.Linear(2 * n_inputs, 4), nn.Linear(n_inputs + 5, n_outputs)

    def forward(self, x):
        hidden = self.first(torch.column_stack([x, x**2])).tanh()
        return self.out(torch.column_stack((x, hidden, hidden.prod(1))))


def stack(n_inputs, n_outputs, middle=(), widths=(4,)):
    layers = [nn.Linear(n_inputs, widths[0]), *(make() for make in middle), nn.Tanh()]
    return nn.Sequential(*layers, nn.Linear(widths[0], n_outputs))


def task_of(network, **options):
    return problem(network=network, n_hidden=6, **options)


def tensors(module):
    return [*module.parameters(), *module.buffers()]


def loop_of_modules(task):
    item, settings = prepare(task), task.settings
    members = [settings.network(3, item.train.y.shape[1]).double() for _ in item.start.weights]
    for member, weights in zip(members, item.start.weights, strict=True):
        sizes = [tensor.numel() for tensor in tensors(member)]
        for tensor, values in zip(tensors(member), torch.tensor(weights).split(sizes), strict=True):
            tensor.data.copy_(values.view(tensor.shape))
    x, y, shares = (torch.tensor(array).double() for array in vars(item.train).values())
    trained = [p for member in members for p in member.parameters() if p.requires_grad]
    optimizer = make_optimizer(settings, trained)
    optimizer.param_groups[0] |= {
        "lr": settings.learning_rate,
        "weight_decay": settings.weight_decay,
    }
    batches = torch.arange(len(x)).split(settings.batch_size or len(x))
    for step in range(settings.steps):
        optimizer.zero_grad()
        rows = batches[step % len(batches)]
        outputs = [member(x[rows]) for member in members]
        if settings.loss:
            settings.loss(torch.stack(outputs), y[rows]).mean().backward()
        for index in range(0 if settings.loss else len(members)):
            kind = {"penalty": settings.penalty, "kind": item.start.output}
            errors = own_error(index, outputs, y[rows], settings.lam, **kind)
            (shares[index % len(shares), rows] * errors).mean().backward()
        optimizer.step()
    return members


def spread(outputs, target):
    return ((outputs - target) ** 2 - 0.3 * (outputs - outputs.mean(0)).abs()).sum((0, 2))


@pytest.mark.parametrize("network", [Gated, Odd, Viewed, Joined])
@pytest.mark.parametrize(
    "options",
    [
        {"lam": 0.8},
        {"lam": 0, "bootstrap": True, "batch_size": 16},
        {"optimizer": "nesterov", "penalty": "pairwise", "learning_rate": 0.01},
        {"n_classes": 3},
        {"loss": spread},
    ],
    ids="-".join,
)
def test_it_equals_a_loop_of_modules_after_20_steps(network, options):
    task = task_of(
        network, steps=20, shuffle=False, schedule="constant", weight_decay=0.05, **options
    )
    result, members = fit(task), loop_of_modules(task)
    assert result.engine == "autograd"
    expected = [torch.cat([t.detach().flatten() for t in tensors(member)]) for member in members]
    assert_allclose(result.ensemble.weights, np.array(expected), atol=1e-4)
    x = prepare(task).train.x
    outputs = [member(torch.tensor(x).double()).detach().T for member in members]
    stacked = result.ensemble.architecture.outputs(result.ensemble.weights, x)
    assert_allclose(stacked, np.array(outputs), atol=1e-3)


def test_members_start_apart_and_keep_their_starts_as_more_join():
    three, five = (prepare(task_of(Gated, n_members=count)).start.weights for count in (3, 5))
    assert_array_equal(three, five[:3])
    assert len({row.tobytes() for row in five}) == 5


def test_dropout_in_a_module_drops_its_share_apart_for_each_member_and_only_in_training():
    seen = []

    class Bare(nn.Module):
        def __init__(self, n_inputs, n_outputs):
            super().__init__()
            self.one, self.drop = nn.Parameter(torch.ones(1)), nn.Dropout(0.25)

        def forward(self, x):
            return self.drop(self.one.expand(len(x), 1))

    def listen(outputs, target):
        seen.append(torch._C._functorch.get_unwrapped(outputs).detach())
        return outputs.sum((0, 2)) * 0

    task = task_of(Bare, data=curve(4000), loss=listen, weight_decay=0, steps=2, chunk_size=1)
    ensemble = fit(task).ensemble
    values = torch.stack(seen).flatten(0, 2)[..., 0].numpy()  # (step and member, row)
    assert_allclose(np.unique(values), [0, 4 / 3])
    assert_allclose((values == 0).mean(axis=1), 0.25, atol=0.03)
    assert np.abs(np.corrcoef(values) - np.eye(6)).max() < 0.07
    assert (ensemble.architecture.outputs(ensemble.weights, task.x) == 1).all()


def test_the_estimators_fit_pickle_clone_and_decompose(tmp_path):
    (x, y), (x_test, y_test) = curve(200), curve(300, seed=1)
    model = NCLRegressor(network=Gated, network_params={"width": 8}, n_members=3, epochs=200)
    assert model.fit(x, y).score(x_test, y_test) > 0.9
    assert [layer.shape for layer in model.layers_][:2] == [(3, 8, 3), (3, 8)]
    for copy in (pickle.loads(pickle.dumps(model)), clone(model).fit(x, y)):
        assert_array_equal(copy.predict(x_test), model.predict(x_test))
    terms = decompose(resample_predictions(model, x, y, x_test, repeats=3), y_test)
    assert 0 < terms.ensemble_variance < terms.mse < 0.3 * y_test.var()
    labels = np.where(y > np.median(y), "high", "low")
    classifier = NCLClassifier(network=stack, network_params={"widths": [9]}, epochs=100)
    assert classifier.fit(x, labels).score(x, labels) > 0.85


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "lbfgs", "epochs": 40},
        {"boosting": True, "lam": 0},
        {"early_stopping": True, "n_starts": 2},
        {"penalty": "rosen"},
    ],
    ids=str,
)
def test_every_way_of_training_takes_a_module(options):
    model = NCLRegressor(network=Gated, n_members=5, **{"epochs": 100} | options)
    assert model.fit(*curve(100)).score(*curve(100)) > 0.7


def module_of(forward, **attributes):
    class Made(nn.Linear):
        def __init__(self, n_inputs, n_outputs):
            super().__init__(n_inputs, n_outputs)
            vars(self).update({name: make() for name, make in attributes.items()})

        def forward(self, x):
            return forward(self, super().forward(x))

    return {"network": Made}


def from_numpy(n_inputs, n_outputs):
    layer = nn.Linear(n_inputs, n_outputs)
    layer.register_buffer("shift", torch.tensor(np.random.default_rng().random(1)))
    return layer


def test_dropout_may_work_in_place_on_the_input():
    def network(n_inputs, n_outputs, inplace):
        return nn.Sequential(nn.Dropout(0.3, inplace), nn.Linear(n_inputs, n_outputs))

    tasks = (task_of(network, network_params=(("inplace", flag),)) for flag in (True, False))
    assert_array_equal(*(fit(task).ensemble.weights for task in tasks))


def with_layer(make):
    return {"network": stack, "network_params": {"middle": [make]}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (with_layer(lambda: nn.BatchNorm1d(4)), "running_mean.*BatchNorm.*Use LayerNorm"),
        (with_layer(lambda: nn.BatchNorm1d(4, track_running_stats=False)), "other rows"),
        (with_layer(lambda: nn.LazyLinear(4)), "lazy layer"),
        (with_layer(nn.Dropout) | {"optimizer": "lbfgs"}, "without dropout"),
        (with_layer(lambda: nn.Linear(9, 4)), "running stack.*RuntimeError"),
        (module_of(lambda _, y: y[:, 0]), r"shape \(7, 1\).*gave \(7,\)"),
        (module_of(lambda _, y: y.detach()), "no gradient"),
        (module_of(lambda _, y: y if y.sum() > -99 else -y), "torch.vmap"),
        (module_of(lambda m, y: y if m.training or y.sum() > -99 else -y), "vmap in evaluation"),
        (module_of(lambda m, y: y if m.training else y[:, 0]), r"gave \(7,\) in evaluation mode"),
        (module_of(lambda m, y: y if m.training else (y, y)), "gave tuple in evaluation mode"),
        (module_of(lambda _, y: y.squeeze()[..., None]), r"shape \(1, 1\).*gave \(1,\)"),
        (module_of(lambda _, y: y.exp().add_(1)), "modified by an inplace operation"),
        (
            module_of(lambda m, y: y if m.training else y.detach()) | {"gradient_tolerance": 1},
            "evaluation mode.*does not require grad",
        ),
        (module_of(lambda _, y: y.softmax(1)), "final softmax.*takes the predicted values"),
        (module_of(lambda _, y: y.log_softmax(1)), "final log-softmax"),
        (module_of(lambda _, y: y + missing), r"NameError \(test_user_modules.py, line"),  # noqa: F821
        (module_of(lambda m, y: y + m.shift, shift=lambda: torch.randn(1)), "register_buffer"),
        (module_of(lambda _, y: nn.functional.dropout(y)), "only while self.training"),
        ({"network": lambda a, b: nn.Identity()}, "no parameter"),
        ({"network": lambda a, b: torch.manual_seed(0) and nn.Linear(a, b)}, "same starting"),
        ({"network": from_numpy}, "no seed decides"),
        ({"network": lambda a, b: 3}, "should give an nn.Module"),
        ({"network": Gated(3, 1)}, "the class itself"),
        ({"network": Gated, "network_params": {"widht": 3}}, "widht"),
        ({"network": Gated, "n_hidden": 16}, "n_hidden shapes the built-in member"),
        ({"network": Gated, "dropout": 0.1}, "dropout shapes the built-in member"),
        ({"network": Gated, "engine": "torch"}, 'does not cover your own network.*"autograd"'),
        ({"network": Gated, "loss": lambda outputs, target, hidden: 0}, "cannot take `hidden`"),
        ({"network_params": {"width": 3}}, "needs a network"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(options, message):
    with pytest.raises(InputError, match=message):
        NCLRegressor(epochs=1, **options).fit(*curve())


def test_a_module_that_reads_its_inputs_values_is_refused_before_training():
    class Guarded(nn.Linear):
        def forward(self, x):
            assert x.isfinite().all()
            return super().forward(x)

    with pytest.raises(InputError, match=r"vmap in evaluation mode, Guarded.*test_user_modules"):
        NCLRegressor(network=Guarded, epochs=1).fit(*curve())


def test_a_module_may_hold_the_tabm_packages_model():
    class Packaged(nn.Module):
        def __init__(self, n_inputs, n_outputs):
            super().__init__()
            shape = {"k": 2, "n_blocks": 1, "d_block": 16}
            self.model = tabm.TabM.make(n_num_features=n_inputs, d_out=n_outputs, **shape)

        def forward(self, x):
            return self.model(x).mean(1)

    model = NCLRegressor(network=Packaged, n_members=2, epochs=100)
    assert model.fit(*curve(100)).score(*curve(100)) > 0.7


def classify(n_classes=3, epochs=1, **options):
    x, y = curve(90)
    labels = y.argsort().argsort() * n_classes // len(y)
    return NCLClassifier(n_members=2, epochs=epochs, **options).fit(x, labels).predict_proba(x)


def ending_in(last):
    return {"network": lambda a, b: nn.Sequential(stack(a, b), last)}


@pytest.mark.parametrize(
    ("options", "layer"),
    [
        (ending_in(nn.Softmax(dim=-1)), "softmax"),
        (ending_in(nn.Sequential(nn.Softmax(dim=1), nn.Dropout())), "softmax"),
        (module_of(lambda _, y: nn.functional.softmax(y, 1)), "softmax"),
        (module_of(lambda _, y: y.exp() / y.exp().sum(1, keepdim=True)), "softmax"),
        (module_of(lambda _, y: y.log_softmax(1).exp()), "softmax"),
        (module_of(lambda _, y: (y.softmax(1) + y.tanh().softmax(1)) / 2), "softmax"),
        (module_of(lambda m, y: y if m.training else torch.softmax(y, 1)), "softmax"),
        (module_of(lambda m, y: torch.softmax(y, 1) if m.training else y), "softmax"),
        (ending_in(nn.Softmax(dim=-1)) | {"loss": spread}, "softmax"),
        (ending_in(nn.Softmax(dim=-1)) | {"output": "sigmoid", "n_classes": 2}, "softmax"),
        (ending_in(nn.Sigmoid()), "sigmoid"),
        (ending_in(nn.Hardsigmoid()), "sigmoid"),
        (module_of(lambda _, y: 1 / (1 + (-y).exp())), "sigmoid"),
        (ending_in(nn.Sigmoid()) | {"output": "sigmoid", "n_classes": 2}, "sigmoid"),
        (ending_in(nn.Sigmoid()) | {"output": "sigmoid_squared"}, "sigmoid"),
        (ending_in(nn.LogSigmoid()) | {"output": "sigmoid", "n_classes": 2}, "log-sigmoid"),
        (ending_in(nn.LogSoftmax(dim=1)) | {"output": "sigmoid"}, "log-softmax"),
    ],
)
def test_a_classifier_that_returns_probabilities_is_refused(options, layer):
    with pytest.raises(InputError, match=f"final {layer}.*takes logits. Leave out the {layer}"):
        classify(**options)


class Calm(nn.Module):
    """Its outputs start as probabilities, and can leave that range."""

    def __init__(self, n_inputs, n_outputs, form):
        super().__init__()
        self.gates, self.form = nn.Linear(n_inputs, n_outputs), form
        self.gain = nn.Parameter(torch.ones(n_outputs))
        self.offset = nn.Parameter(torch.zeros(n_outputs))

    def forward(self, x):
        return self.form(self.gates(x), self.gain, self.offset)


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
@pytest.mark.parametrize(
    "form",
    [
        lambda y, gain, offset: y.softmax(1) * gain,
        lambda y, gain, offset: y.sigmoid() + offset,
        lambda y, gain, offset: y.sigmoid() * offset.exp(),
        lambda y, gain, offset: y.sigmoid() * gain.sqrt(),
        lambda y, gain, offset: y * offset,
        lambda y, gain, offset: y.relu(),
        lambda y, gain, offset: 10 * y.sigmoid() - 5,
    ],
)
def test_a_module_whose_outputs_can_be_logits_is_accepted(form, output):
    classify(network=Calm, network_params={"form": form}, output=output)


def test_a_final_log_softmax_changes_nothing_under_a_softmax():
    plain, logged = (ending_in(last) for last in (nn.Identity(), nn.LogSoftmax(dim=1)))
    assert_allclose(classify(epochs=30, **logged), classify(epochs=30, **plain), atol=1e-3)


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.ReLU(), nn.Softplus()], ids=str)
def test_a_regressor_may_bound_its_outputs(last):
    x, y = curve(100)
    shares = (y - y.min()) / np.ptp(y)
    model = NCLRegressor(standardize=False, epochs=200, **ending_in(last))
    assert model.fit(x, shares).score(x, shares) > 0.5


def test_the_built_in_member_predicts_without_torch():
    code = (
        "import sys; from pipeline import NCLRegressor\n"
        "NCLRegressor(epochs=1).fit([[0], [1]], [0, 1]).predict([[2]])\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("y.softmax(1)", "Leave out the softmax"),
        ("y if self.training or y.sum() > 0 else -y", "torch.vmap in evaluation mode"),
    ],
)
def test_nclbench_check_refuses_a_module_as_the_estimators_do(result, message, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\n"
        "class Mine(nn.Linear):\n"
        "    def __init__(self, n_inputs, n_outputs):\n"
        "        super().__init__(n_inputs, n_outputs)\n"
        "    def forward(self, x):\n"
        "        y = super().forward(x)\n"
        f"        return {result}\n"
    )
    x, _ = curve(90)
    rows = [f"{a},{b},{'xyz'[index % 3]}\n" for index, (a, b, _) in enumerate(x)]
    (tmp_path / "rows.csv").write_text("".join(["a,b,kind\n", *rows]))
    (tmp_path / "experiment.yaml").write_text(
        "datasets: {rows: {path: rows.csv, target: kind}}\n"
        "methods: {mine: {network: 'mine.py:Mine'}}\n"
    )
    command = [sys.executable, "-c", "from pipeline.cli import main; main()"]
    done = subprocess.run(
        [*command, "check", tmp_path / "experiment.yaml"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
