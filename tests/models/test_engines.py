"""The engines against a plain loop of modules and against each other."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from models.plain import ACTIVATIONS, ENGINES, curve, fit, mse, plain_weights, problem, weights_of
from numpy.testing import assert_allclose, assert_array_equal

from pipeline.errors import InputError
from pipeline.models import fitting, loop
from pipeline.models.batch import Batch
from pipeline.models.engines import choose_engine
from pipeline.models.engines.torch.passes import AutogradPass, HandPass
from pipeline.models.engines.torch.stepper import TorchStepper
from pipeline.models.fitting import fit_many
from pipeline.models.problem import Problem, prepare
from pipeline.models.settings import Settings

# After 20 float32 steps, on weights of about 0.5. docs/settings.md states it.
TOLERANCE = 1e-4

SHARED = [
    {},
    {"activation": "sigmoid"},
    {"activation": "relu"},
    {"schedule": "constant"},
    {"weight_decay": 0.1},
    {"weight_decay": 0.1, "optimizer": "sgd"},
    {"beta2": 0.8, "standardize": "robust"},
    {"optimizer": "momentum", "momentum": 0.7},
    {"optimizer": "nesterov", "momentum": 0.7},
    {"batch_size": 16},
    {"batch_size": 1, "optimizer": "sgd"},
    {"batch_size": 1, "n_classes": 3},
    {"bootstrap": True, "lam": 0},
    {"bootstrap": True, "batch_size": 7},
    {"penalty": "pairwise"},
    {"penalty": "rosen"},
    {"penalty": "rosen", "bootstrap": True},
    {"n_classes": 2},
    {"n_classes": 5, "lam": 0.9},
    {"n_members": 1},
    {"n_layers": 2, "activation": "sigmoid", "n_hidden": 5},
    {"n_layers": 2, "bins": 5, "n_classes": 3, "batch_size": 1},
    {"bins": 5},
    {"bins": 5, "batch_size": 16, "n_classes": 3, "n_hidden": 7},
    {"bins": 5, "batch_size": 1, "optimizer": "sgd"},
    {"bins": 3, "penalty": "rosen"},
    *({"output": "gaussian", "lam": lam} for lam in (-0.5, 0, 0.9, 1)),
    *({"output": "gaussian", "nll_beta": beta, "bins": 4} for beta in (0, 1)),
    {"output": "gaussian", "batch_size": 1, "optimizer": "sgd"},
    {"output": "gaussian", "bootstrap": True, "batch_size": 16, "lam_start": 0},
]
TORCH_ONLY = [
    {"n_layers": 0},
    {"output": "gaussian", "nll_beta": 0.3, "n_layers": 2, "bins": 4},
    *({"activation": name, "n_layers": depth} for name in ACTIVATIONS for depth in (1, 3)),
    *(
        {"output": output, "n_classes": count}
        for output in ("sigmoid", "sigmoid_squared")
        for count in (2, 3)
    ),
]


@pytest.mark.parametrize(
    "options",
    [{"engine": engine} | options for engine in [*ENGINES, "autograd"] for options in SHARED]
    + [{"engine": engine} | options for engine in ("torch", "autograd") for options in TORCH_ONLY],
    ids=lambda options: "-".join(f"{name}={value}" for name, value in options.items()),
)
def test_an_engine_equals_a_loop_of_modules_under_torch_optim(options):
    task = problem(steps=20, shuffle=False, **options)
    result = fit(task)
    assert result.engine == options["engine"]
    assert_allclose(result.ensemble.weights, plain_weights(task), atol=TOLERANCE)


FUSED_SETTINGS = st.fixed_dictionaries(
    {
        "n_members": st.integers(1, 9),
        "n_hidden": st.integers(1, 19),
        "n_layers": st.integers(1, 2),
        "activation": st.sampled_from(["tanh", "sigmoid", "relu"]),
        "optimizer": st.sampled_from(["adam", "sgd", "momentum", "nesterov"]),
        "momentum": st.sampled_from([0.9, 0.5]),
        "schedule": st.sampled_from(["cosine", "constant"]),
        "batch_size": st.sampled_from([None, 1, 2, 7, 33, 257]),
        "shuffle": st.booleans(),
        "weight_decay": st.sampled_from([1e-4, 0.0, 0.1]),
        "lam": st.sampled_from([0.5, 0.0, 1.0, -0.1]),
        "lam_start": st.sampled_from([None, 0.2]),
        "bootstrap": st.booleans(),
        "standardize": st.sampled_from([True, "range"]),
        "bins": st.sampled_from([0, 0, 1, 7, 24]),
    }
)
TASKS = [{}, {"penalty": "pairwise"}, {"n_classes": 2}, {"n_classes": 3}, {"n_classes": 7}]
TASKS += [{"penalty": "rosen", "lam_start": None}, {"output": "gaussian"}]


@settings(max_examples=120)
@given(
    options=FUSED_SETTINGS,
    task=st.sampled_from(TASKS),
    n_rows=st.sampled_from([37, 8, 15, 16, 17, 255, 256, 257, 531]),
    n_inputs=st.integers(1, 23),
    weighted=st.booleans(),
)
def test_the_engines_agree_after_20_steps(options, task, n_rows, n_inputs, weighted):
    extras = {"row_weights": np.linspace(0.5, 2, n_rows)} if weighted else {}
    options = options | task | {"steps": 20, "learning_rate": 0.003, "extras": extras}
    data = curve(n_rows, n_inputs)
    torched, fused = (fit(problem(data, engine=engine, **options)) for engine in ENGINES)
    assert not torched.diverged
    assert_allclose(fused.ensemble.weights, torched.ensemble.weights, atol=TOLERANCE)
    assert_allclose(fused.history, torched.history, rtol=1e-3)


@settings(max_examples=60)
@given(
    options=FUSED_SETTINGS,
    task=st.sampled_from([task for task in TASKS if task.get("penalty") != "rosen"]),
    n_rows=st.sampled_from([37, 16, 257]),
    n_inputs=st.integers(1, 23),
)
def test_the_fused_tabm_agrees_with_autograd_after_20_steps(options, task, n_rows, n_inputs):
    options = options | task | {"steps": 20, "learning_rate": 0.003, "architecture": "tabm"}
    data = curve(n_rows, n_inputs)
    slow, fused = (fit(problem(data, engine=name, **options)) for name in ("autograd", "fused"))
    assert_allclose(fused.ensemble.weights, slow.ensemble.weights, atol=TOLERANCE)
    assert_allclose(fused.history, slow.history, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["mlp", "tabm"])
@pytest.mark.parametrize("n_layers", [1, 2])
@pytest.mark.parametrize(
    "more",
    [
        {"bins": 5},
        {"bins": 5, "batch_size": 1},
        {"batch_size": 7, "bootstrap": True, "output": "gaussian", "weight_decay": 1},
        {"bins": 3, "batch_size": 20, "n_classes": 3, "weight_decay": 1},
    ],
)
def test_a_fit_that_overflows_leaves_nothing_in_the_kernels_padding(architecture, n_layers, more):
    options = {"architecture": architecture, "n_layers": n_layers, "n_hidden": 6} | more
    options |= {"activation": "tanh", "optimizer": "sgd", "engine": "fused", "steps": 200}
    wild, stable = (problem(learning_rate=rate, **options) for rate in (1e12, 0.01))
    first, second = fit_many([wild, stable])
    assert (first.diverged, second.diverged) == (True, False)
    assert (second.ensemble.weights == fit(stable).ensemble.weights).all()


@pytest.mark.parametrize(
    "options",
    [
        {"lam": 0.7},
        {"bootstrap": True, "n_classes": 3},
        {"n_layers": 2, "bins": 4, "extras": {"row_weights": np.linspace(0.5, 2, 600)}},
        {"output": "gaussian", "early_stopping": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_kernel_merges_equal_rows_without_changing_the_fit(options):
    x, y = curve(600)
    draws = [np.random.default_rng(0).integers(count, size=600) for count in (600, 20)]
    samples = [(x[rows], y[rows] + 3 * (np.arange(600) % 7 == 0)) for rows in draws]
    options = {"optimizer": "sgd", "learning_rate": 0.05, "check_every": 5} | options
    fused, plain = (
        list(fit_many(problem(data, engine=name, **options) for data in samples))
        for name in ("fused", "autograd")
    )
    for data, one, other in zip(samples, fused, plain, strict=True):
        assert_allclose(one.ensemble.weights, other.ensemble.weights, atol=2e-5)
        assert_allclose(one.history, other.history, rtol=1e-4)
        assert_array_equal(one.ensemble.weights, weights_of(problem(data, **options)))


def test_the_engines_reach_the_same_test_error_after_full_training():
    test, errors = curve(500, seed=99), {}
    for engine in ENGINES:
        tasks = [
            problem(curve(100, seed=seed), seed=seed, engine=engine, epochs=500, lam=0.9)
            for seed in range(24)
        ]
        errors[engine] = np.array([mse(result, test) for result in fit_many(tasks)])
    gaps = np.log(errors["fused"] / errors["torch"])
    assert errors["torch"].mean() < 0.15 * test[1].var()
    # The whole 99% interval of the paired ratio lies within 2%.
    assert abs(gaps.mean()) + 2.8 * gaps.std(ddof=1) / np.sqrt(len(gaps)) < 0.02


def mixed_tasks(engine, **options):
    """Fits that share a batch, with all that may differ in one differing. The third diverges."""
    return [
        problem(
            curve(37, seed=seed),
            seed=seed,
            engine=engine,
            optimizer="momentum",
            lam=seed / 6,
            learning_rate=1e6 if seed == 2 else 0.01 * (1 + seed),
            weight_decay=0.01 * seed,
            **options,
        )
        for seed in range(7)
    ]


def assert_same_fits(left, right):
    for one, other in zip(left, right, strict=True):
        assert (one.diverged, one.steps) == (other.diverged, other.steps)
        assert_array_equal(one.ensemble.weights, other.ensemble.weights)
        assert_array_equal(one.history, other.history)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 1},
        {"dropout": 0.2, "n_layers": 2, "batch_size": 10},
        {"bins": 6, "batch_size": 10, "early_stopping": True},
        {"batch_size": 10, "activation": "relu", "n_classes": 3},
        {"early_stopping": True, "patience": 2, "bootstrap": True},
    ],
)
def test_a_fused_fit_depends_neither_on_threads_nor_on_its_batch(options):
    tasks = mixed_tasks("fused", **options)
    alone = [fit(task) for task in tasks]
    assert [each.diverged for each in alone] == [seed == 2 for seed in range(7)]
    for threads in (1, 2, 3):
        assert_same_fits(fit_many(tasks, threads=threads), alone)
    assert_same_fits(fit_many(tasks[::-1]), alone[::-1])


@pytest.mark.parametrize("batch_size", [None, 20])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_padding_and_neighbours_change_a_torch_fit_by_rounding_only(batch_size, early_stopping):
    options = {"batch_size": batch_size, "early_stopping": early_stopping}
    tasks = mixed_tasks("torch", **options)
    tasks += [
        problem(curve(count), engine="torch", optimizer="momentum", **options) for count in (30, 40)
    ]
    for together, task in zip(fit_many(tasks), tasks, strict=True):
        alone = fit(task)
        assert together.diverged == alone.diverged
        if not alone.diverged:
            assert_allclose(together.ensemble.weights, alone.ensemble.weights, atol=TOLERANCE)
            assert_allclose(together.history, alone.history, rtol=1e-3)


def test_a_torch_fit_ignores_the_callers_threads_and_random_state_and_leaves_them_alone():
    tasks, before = mixed_tasks("torch", dropout=0.2, input_noise=0.1), torch.get_num_threads()
    first = list(fit_many(tasks))
    try:
        torch.set_num_threads(2)
        state = torch.manual_seed(123).get_state()
        with torch.no_grad():
            assert_same_fits(fit_many(tasks, threads=2), first)
        assert torch.get_num_threads() == 2
        assert torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("engine", ENGINES)
def test_cutting_the_steps_into_stretches_changes_nothing(engine, monkeypatch):
    options = {"engine": engine, "batch_size": 7, "lam_start": 0.0}
    whole = weights_of(problem(check_every=1000, **options))
    assert_array_equal(weights_of(problem(check_every=3, **options)), whole)
    monkeypatch.setattr(loop, "STRETCH_ELEMENTS", 1)
    assert_array_equal(weights_of(problem(check_every=1000, **options)), whole)


def test_fits_come_back_in_order_whatever_their_engine_and_method():
    kinds = [{"penalty": "rosen"}, {"engine": "torch"}, {}, {"boosting": True, "lam": 0}]
    tasks = [problem(seed=seed, **kind) for seed, kind in enumerate([*kinds, {"n_hidden": 2}, {}])]
    assert_same_fits(fit_many(tasks), map(fit, tasks))


def test_problems_are_read_a_window_at_a_time(monkeypatch):
    monkeypatch.setattr(fitting, "WINDOW_FITS", 3)
    tasks = iter([problem(seed=seed) for seed in range(10)])
    next(fit_many(tasks))
    assert len(list(tasks)) == 7


def test_chunk_size_bounds_a_torch_batch(monkeypatch):
    sizes = []

    def counted(batch, *engine):
        sizes.append(len(batch))
        return loop.train(batch, *engine)

    monkeypatch.setattr(fitting, "train", counted)
    list(fit_many(mixed_tasks("torch", chunk_size=3)))
    assert sizes == [3, 3, 1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_layers", 3),
        ("activation", "elu"),
        ("output", "sigmoid"),
        ("optimizer", "lbfgs"),
        ("device", "cuda"),
        ("input_noise", 0.1),
        ("gradient_tolerance", 0.1),
        ("augment", print),
        ("loss", lambda outputs, target, hidden: outputs),
    ],
)
def test_beyond_the_kernel_auto_takes_torch_and_fused_is_refused(name, value):
    assert choose_engine(problem().settings).name == "fused"
    assert choose_engine(problem(**{name: value}).settings).name == "torch"
    with pytest.raises(InputError, match=f'engine "fused" does not cover.*{name}'):
        choose_engine(problem(engine="fused", **{name: value}).settings)


def test_an_absent_device_is_a_clear_error():
    absent = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(InputError, match=f'device "{absent}" is not available'):
        fit(problem(device=absent))


def squared_error(outputs, target):
    return (outputs - target).square().sum((0, 2))


@pytest.mark.parametrize(
    "options",
    [
        {"n_classes": 3},
        {"output": "gaussian", "bins": 4},
        {"batch_size": 16, "bootstrap": True, "dropout": 0.1, "input_noise": 0.1},
        {"loss": squared_error, "optimizer": "nesterov", "activation": "maxout", "n_layers": 2},
    ],
)
@pytest.mark.parametrize("passes", [HandPass, AutogradPass])
def test_a_step_never_asks_the_device_for_a_value(options, passes):
    """Torch's meta device holds shapes and no values, so any transfer to the host fails."""
    batch = Batch([prepare(problem(**options))])
    engine = TorchStepper(batch, passes, torch.device("meta"))
    engine.run(loop._Schedule(batch).stretch(0, 3, np.ones(1, dtype=bool)))
    with pytest.raises(NotImplementedError, match="meta tensor"):
        engine.weights()


def test_a_users_own_tensors_follow_the_fit_to_its_device():
    kept = torch.ones(1)

    def loss(outputs, target):
        return ((outputs - target) ** 2 * kept + torch.zeros(len(target), 1)).sum((0, 2))

    class Net(torch.nn.Linear):
        def __init__(self, n_inputs, n_outputs):
            super().__init__(n_inputs, n_outputs)
            self.mask = torch.ones(n_inputs)

        def forward(self, x):
            return super().forward(torch.cat([x, x[:, :0]], 1) * self.mask + torch.zeros(x.shape))

    x = np.random.default_rng(0).normal(size=(9, 3))
    settings = Settings(network=Net, loss=loss, lam=0, augment=lambda x, y: (x * kept, y))
    batch = Batch([prepare(Problem(settings, x, x[:, 0], 0))])
    engine = TorchStepper(batch, AutogradPass, torch.device("meta"))
    engine.run(loop._Schedule(batch).stretch(0, 2, np.ones(1, dtype=bool)))
    assert engine.forward(engine.all_rows.x).outputs.is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_equals_the_loop_of_modules():
    task = problem(device="cuda", batch_size=16, shuffle=False, steps=20)
    assert_allclose(weights_of(task), plain_weights(task), atol=TOLERANCE)
