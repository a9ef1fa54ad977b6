"""The penalty for PyTorch, and the neural estimators."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from tests.colored import tinted

torch = pytest.importorskip("torch", reason="install the torch extra")

from invcausal.torch import IRMNetClassifier, IRMNetRegressor, irm_penalty  # noqa: E402

nn, functional = torch.nn, torch.nn.functional
SMALL = {"hidden": [32], "folds": 2, "steps": 100, "learning_rate": 0.01, "random_state": 0}
LOSSES = {
    ("squared", 1): functional.mse_loss,
    ("logistic", 1): functional.binary_cross_entropy_with_logits,
    ("logistic", 3): functional.cross_entropy,
}


def slope(loss, outputs, targets):
    scale = torch.ones((), dtype=torch.double, requires_grad=True)
    return torch.autograd.grad(loss(outputs * scale, targets), scale, create_graph=True)[0]


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(list(LOSSES)), st.booleans())
def test_the_penalty_and_its_gradient_are_the_papers(seed, kind, unbiased):
    rng, (name, width), loss = np.random.default_rng(seed), kind, LOSSES[kind]
    outputs = torch.tensor(rng.normal(size=(10, width)), requires_grad=True)
    labels = torch.tensor(rng.integers(max(width, 2), size=10))
    targets = labels if width > 1 else labels[:, None].double()
    terms = []
    for rows in ({0, 1, 2, 3}, {4, 5, 6, 7, 8, 9}):
        halves = [(h, rows - set(h)) for h in combinations(rows, len(rows) // 2)]
        products = [
            slope(loss, outputs[list(a)], targets[list(a)])
            * slope(loss, outputs[list(b)], targets[list(b)])
            for a, b in (halves if unbiased else [(rows, rows)])
        ]
        terms.append(sum(products) / len(products))
    ours = irm_penalty(outputs, labels, [7] * 4 + [-1] * 6, loss=name, unbiased=unbiased)
    assert ours.item() == pytest.approx(sum(terms).item() / 2)
    gradients = (torch.autograd.grad(own, outputs)[0] for own in (ours, sum(terms) / 2))
    assert torch.allclose(*gradients)
    with torch.inference_mode():
        again = irm_penalty(outputs + 0, labels, [7] * 4 + [-1] * 6, loss=name, unbiased=unbiased)
    assert again.item() == pytest.approx(ours.item())


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_the_defaults_drop_the_colour(classes):
    train, (X, y, _) = tinted(1, classes=classes), tinted(2, [0.9], classes=classes)
    ours, plain = (IRMNetClassifier(penalty=p, **SMALL).fit(*train) for p in ("auto", 0))
    assert ours.score(X, y) > 0.72 > 0.5 > plain.score(X, y)
    assert ours.predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_the_regressor_drops_the_colour_in_any_units():
    (X, y, env), (new, truth, _) = tinted(1), tinted(2, [0.9])
    model = IRMNetRegressor(**SMALL).fit(1e6 * X, 1e-4 * y + 5, env)
    assert np.mean((model.predict(1e6 * new) > 5 + 5e-5) == truth) > 0.72


@pytest.mark.slow
def test_a_harmless_colour_is_kept():
    model = IRMNetClassifier(**SMALL).fit(*tinted(1, (0.05, 0.05)))
    assert model.penalty_ == 0
    assert model.score(*tinted(2, [0.05])[:2]) > 0.93


def test_a_given_penalty_takes_the_papers_steps():
    X, y, env = tinted(1, rows=40)
    network = nn.Sequential(nn.Linear(30, 5), nn.ReLU(), nn.Linear(5, 1)).double()
    options = {"steps": 8, "warmup": 4, "batch_size": None, "learning_rate": 0.01, "ridge": 0.1}
    model = IRMNetClassifier(network, penalty=50, **options).fit(X, y, env)
    optimiser, loss = torch.optim.Adam(network.parameters(), 0.01), LOSSES["logistic", 1]
    inputs, targets = torch.tensor(X), torch.tensor(y).double()[:, None]
    for weight in [1] * 4 + [50] * 4:
        parts = [(network(inputs[env == e]), targets[env == e]) for e in (0, 1)]
        total = sum(loss(*part) + weight * slope(loss, *part) ** 2 for part in parts) / 2
        total = total + 0.1 * sum(own.square().sum() for own in network.parameters())
        optimiser.zero_grad()
        (total / weight).backward()
        optimiser.step()
    assert model.decision_function(X) == pytest.approx(network(inputs)[:, 0].tolist(), abs=1e-6)


def test_any_module_on_images():
    (X, y, env), (new, truth, _) = tinted(1), tinted(2, [0.9])
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 16, (3, 5)), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16, 1)
    network = nn.Sequential(*layers)
    before = [own.clone() for own in network.state_dict().values()]
    tensors = torch.tensor(X).reshape(-1, 2, 3, 5), torch.tensor(y), torch.tensor(env)
    model = clone(IRMNetClassifier(network, **SMALL | {"steps": 25})).fit(*tensors)
    assert pickle.loads(pickle.dumps(model)).score(new.reshape(-1, 2, 3, 5), truth) > 0.72
    assert all(map(torch.equal, before, model.module.state_dict().values()))
    with pytest.raises(ValueError, match="rows of the shape"):
        model.predict(new)


def test_a_seed_repeats_and_leaves_the_callers_stream(capsys):
    X, y, env = tinted(1, (0.1, 0.1), rows=100)
    X = pd.DataFrame(X[:, :3]).assign(kind=list("pqrs") * 50)
    state = torch.get_rng_state()
    first, again, other = (
        IRMNetRegressor(**SMALL | {"steps": 10, "random_state": seed}, progress=seed == 1)
        .fit(X, y, env)
        .predict(X)
        for seed in (0, 0, 1)
    )
    assert first.tolist() == again.tolist() != other.tolist()
    assert torch.equal(state, torch.get_rng_state())
    assert capsys.readouterr().err.count("Network 2 of 2: 0 steps") == 1


@pytest.mark.parametrize("own_module", [False, True])
def test_fits_in_threads_repeat_and_seed_no_device(own_module, monkeypatch):
    X, y, env = tinted(1, (0.1, 0.1), rows=200)
    module = nn.Sequential(nn.Linear(30, 8), nn.Dropout(), nn.Linear(8, 1)) if own_module else None
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("CUDA was reseeded"))

    def predictions(seed):
        options = SMALL | {"steps": 25, "batch_size": 32, "random_state": seed}
        return IRMNetRegressor(module, **options).fit(X, y, env).predict(X).tolist()

    state, alone = torch.get_rng_state(), list(map(predictions, range(3)))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(predictions, range(3))) == alone
    assert torch.equal(state, torch.get_rng_state())


def test_one_model_predicts_in_several_threads():
    X, y, env = tinted(1)
    model, parts = IRMNetClassifier(**SMALL).fit(X, y, env), np.split(X[:1000], 100)
    assert model.penalty_ > 0
    with ThreadPoolExecutor(4) as pool:
        together = np.concatenate(list(pool.map(model.decision_function, parts)))
    assert together == pytest.approx(model.decision_function(X[:1000]), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": nn.Linear(30, 2)}, "gives 2 outputs"),
        ({"module": nn.Sequential(nn.Unflatten(1, (30, 1)), nn.Conv1d(30, 1, 1))}, "nn.Linear"),
        ({"module": "mlp"}, "module must be"),
        ({"hidden": 10}, "hidden must be"),
        ({"folds": 1}, "folds must be"),
        ({"learning_rate": 0}, "learning_rate must be"),
        ({"learning_rate": 1e30}, "not finite"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        IRMNetRegressor(**SMALL | options).fit(*tinted(1, rows=20))


@pytest.mark.slow
def test_only_this_package_needs_pytorch():
    code = (
        "import sys, invcausal.estimators; assert 'torch' not in sys.modules;"
        "sys.modules['torch'] = None; import invcausal.torch"
    )
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "pip install 'invcausal[torch]'" in error.splitlines()[-1]
