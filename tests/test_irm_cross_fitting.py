"""IRM's own choice of ridge and penalty for many columns, and more than two classes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

from invcausal import irm
from invcausal._irm.fit import RidgeGrid
from invcausal.estimators import IRMClassifier, IRMRegressor
from invcausal.simulate import chain_data, colored_mnist
from tests.colored import tinted


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([3, 20]), st.booleans())
def test_held_out_predictions_are_those_of_refits(seed, columns, intercept):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.normal(2, size=(12, columns)), rng.normal(3, size=12), rng.uniform(1, 3, 12)
    grid = RidgeGrid(X.T, slice(None), weights, intercept)
    (coef, _), held_out = grid.fit(y)
    model = Ridge(grid.ridges[8] * weights.sum(), fit_intercept=intercept)
    assert coef[8] == pytest.approx(model.fit(X, y, weights).coef_)
    for i, rest in enumerate(~np.eye(12, dtype=bool)):
        prediction = model.fit(X[rest], y[rest], weights[rest]).predict(X[[i]])[0]
        mean = np.average(y[rest], weights=weights[rest]) * intercept
        assert held_out[8, i] == pytest.approx(prediction - mean)


@pytest.mark.parametrize(
    ("options", "flips", "classes"),
    [
        ({}, (0.3, 0.05), 2),
        ({"loss": "squared"}, (0.3, 0.05), 2),
        ({}, (0.3, 0.2, 0.02, 0.1), 2),
        ({}, (0.3, 0.05), 3),
    ],
)
def test_the_colour_is_dropped(options, flips, classes):
    train, (X, y, _) = tinted(1, flips, classes=classes), tinted(2, [0.9], classes=classes)
    model = IRMClassifier(**options).fit(*train)
    assert model.score(X, y) > 0.75 > 0.5 > IRMClassifier(0, **options).fit(*train).score(X, y)
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)
    assert np.shape(model.ridge_) == np.shape(model.penalty_) == model.coef_.shape[:-1]


def test_the_colour_is_dropped_without_an_intercept():
    (X, y, env), (new, truth, _) = tinted(1), tinted(2, [0.9])
    model = IRMClassifier(fit_intercept=False).fit(X - X.mean(axis=0), y, env)
    assert model.intercept_ == 0
    assert model.score(new - X.mean(axis=0), truth) > 0.75


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No penalty")  # in one run of twenty
@pytest.mark.parametrize(("rows", "columns"), [(500, 30), (40, 120)])
def test_nothing_is_lost_where_nothing_shifts(rows, columns):
    X, y, _ = tinted(99, [0.1], columns=columns)
    losses = []
    for seed in range(20):
        train = tinted(seed, (0.1, 0.1), rows, columns)
        model, plain = IRMClassifier().fit(*train), LogisticRegression().fit(*train[:2])
        losses.append(plain.score(X, y) - model.score(X, y))
    assert np.mean(losses) < 0.01
    assert max(losses) < 0.1


def test_order_labels_and_units_change_nothing():
    X, y, env = tinted(1)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=rng.choice(list("pqr"), len(y)))
    first = IRMRegressor().fit(frame, y, env)
    moved = ((frame.iloc[:, :-1] + 1e3) * 10.0 ** rng.integers(-6, 6, 30)).iloc[:, ::-1]
    moved["kind"], rows = frame.kind.replace({"p": "z"}), rng.permutation(len(y))
    second = IRMRegressor().fit(moved.iloc[rows], 1e4 * y[rows] + 7, -env[rows])
    assert min(first.ridge_, first.penalty_) > 0
    assert (second.predict(moved) - 7) / 1e4 == pytest.approx(first.predict(frame), abs=1e-5)


def test_irm_gives_the_estimators_fit():
    train = tinted(1)
    result, model = irm(*train), IRMRegressor().fit(*train)
    assert (result.ridge, result.penalty) == pytest.approx((model.ridge_, model.penalty_))
    assert result.coef == pytest.approx(model.coef_)
    assert result.path.coef[result.path.penalties == result.penalty][0] == pytest.approx(
        model.coef_
    )
    assert "cross-fitted" in result.summary()


@pytest.mark.parametrize("options", [{"penalty": 10}, {"ridge": 0}])
def test_a_number_for_either_option_means_no_cross_fitting(options):
    train = tinted(1)
    model = IRMRegressor(**options).fit(*train)
    assert model.ridge_ == 0
    assert model.coef_ == pytest.approx(IRMRegressor(**options | {"ridge": 0}).fit(*train).coef_)


def test_columns_of_noise_do_not_hide_a_large_shift():
    data = chain_data("FEU", rng=0)
    X = np.column_stack([data.X, np.random.default_rng(0).normal(size=(3000, 40))])
    assert max(data.errors(irm(X, data.y, data.env).coef[:10])) < 0.05


@pytest.mark.slow
def test_coloured_digits(shared_data):
    images, labels = np.load(shared_data / "mnist_14x14.npz").values()
    tasks = (colored_mnist(images, labels, stride=1, rng=seed) for seed in range(3))
    assert np.mean([IRMClassifier().fit(*t.train).score(*t.test[:2]) for t in tasks]) > 0.62
