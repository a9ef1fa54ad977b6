"""irm, its solver and its generators."""

import json
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import expit

from invcausal import DataWarning, draw, irm
from invcausal._data.moments import compute_moments
from invcausal._data.reading import read_problem
from invcausal._irm.losses import LogisticLoss, SquaredLoss
from invcausal.estimators import IRMClassifier, IRMRegressor
from invcausal.simulate import (
    LinearSEM,
    Shift,
    chain_data,
    colored_mnist,
    random_data,
    score,
    unit_test_data,
)
from tests.test_calibration import assert_at_most

# The mean errors, on causes and on effects, in the logs of Arjovsky et al.'s repository.
REFERENCE = json.loads((Path(__file__).parent / "fixtures" / "chain_reference.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("setup", REFERENCE)
def test_the_chain_sem(setup):
    samples = [chain_data(setup, rng=[3, seed]) for seed in range(100)]
    results = [irm(data.X, data.y, data.env) for data in samples]
    errors = np.mean([d.errors(r.coef) for d, r in zip(samples, results, strict=True)], axis=0)
    assert (errors < np.array(REFERENCE[setup]) / 2).all()
    if setup.endswith("U"):
        assert np.mean([score(result.selected, samples[0].parents).f1 for result in results]) > 0.88
        scores = [score(result, samples[0].parents) for result in results]
        assert_at_most([own.any_false for own in scores])
        assert np.mean([own.recall for own in scores]) > 0.4
        if setup[1] == "O":
            assert np.mean([own.recall for own in scores]) > 0.75


@pytest.mark.parametrize(
    ("setup", "erm"), [("FOU", 0.0091), ("FES", 0.82), ("POU", 0.019), ("PEU", 0.77)]
)
def test_the_chain_sem_gives_least_squares_its_published_error(setup, erm):
    samples = (chain_data(setup, rng=seed) for seed in range(40))
    errors = [data.errors(np.linalg.lstsq(data.X, data.y)[0])[0] for data in samples]
    assert np.mean(errors) == pytest.approx(erm, rel=0.15)


def plain_objective(coef, X, y, env, penalty, logistic=False):
    terms = []
    for rows in (env == e for e in np.unique(env)):
        f, own = X[rows] @ coef, y[rows]
        risk = np.mean(np.logaddexp(0, f) - own * f) if logistic else np.mean((f - own) ** 2)
        slope = np.mean((expit(f) - own) * f) if logistic else 2 * np.mean((f - own) * f)
        terms.append(risk + penalty * slope**2)
    return np.mean(terms)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.5, 30, 1e3]), st.sampled_from([0, 0.3]))
def test_a_given_penalty_minimises_the_papers_objective(seed, penalty, ridge):
    data = random_data(4, environments=3, rows=[50, 200, 90], rng=seed)
    X, y, env = (part.to_numpy() for part in (data.X, data.y, data.env))
    y = y / np.sqrt(np.mean([np.mean(y[env == e] ** 2) for e in range(3)]))
    coef = irm(X, y, env, penalty=penalty, ridge=ridge, intercept=False).coef

    def objective(v):
        return plain_objective(v, X, y, env, penalty) + ridge * v @ v

    steps = 1e-5 * np.vstack([np.eye(4), -np.eye(4), np.random.default_rng(0).normal(size=(20, 4))])
    assert min(map(objective, coef + steps)) > objective(coef)
    doubled = irm(
        np.tile(X, (2, 1)),
        np.tile(y, 2),
        np.tile(env, 2),
        penalty=penalty,
        ridge=ridge,
        intercept=False,
    )
    assert doubled.coef == pytest.approx(coef, abs=1e-7)


def test_the_classifier_minimises_the_logistic_objective():
    data = random_data(4, environments=3, rng=0)
    X, y, env = data.X.to_numpy(), (data.y > 0).to_numpy(float), data.env.to_numpy()
    model, design = IRMClassifier(20).fit(X, y, env), np.column_stack([X, np.ones(600)])
    point = np.append(model.coef_, model.intercept_)
    gradient = approx_fprime(point, plain_objective, 1e-8, design, y, env, 20, True)
    assert np.abs(gradient).max() < 1e-4
    assert np.abs(approx_fprime(point, plain_objective, 1e-8, design, y, env, 0, True)).max() > 1e-3


@pytest.mark.parametrize("logistic", [False, True])
def test_derivatives_match_differences(logistic):
    sample = random_data(3, environments=3, rows=[30, 50, 70], rng=1)
    data = read_problem(sample.X, sample.y > 0, sample.env)
    options = compute_moments(data), True, 0.0
    loss, weights = (
        LogisticLoss(data, *options) if logistic else SquaredLoss(data, *options),
        np.array([1, 2, 3.0]),
    )
    v = np.random.default_rng(0).normal(size=len(loss.quadratic)) / 2
    gradient, hessian = loss.derivatives(v, weights)
    numeric = approx_fprime(v, lambda v: loss.terms(v)[0].mean() + weights @ loss.terms(v)[1] ** 2)
    assert gradient == pytest.approx(numeric, rel=1e-4, abs=1e-5)
    assert hessian == pytest.approx(
        approx_fprime(v, lambda v: loss.derivatives(v, weights)[0]), rel=1e-4, abs=1e-4
    )


def test_order_labels_units_and_offsets_change_nothing():
    data, rng = chain_data("PEU", rng=0), np.random.default_rng(0)
    first, units, rows = (
        irm(data.X, data.y, data.env),
        10.0 ** rng.integers(-9, 9, 10),
        rng.permutation(3000),
    )
    X = (data.X + 1e5) * units
    second = irm(
        X.iloc[rows, ::-1],
        1e3 * data.y.iloc[rows] + 1e9,
        data.env.iloc[rows].map(lambda e: f"s{-e}"),
    )
    assert second.coef[::-1] * units / 1e3 == pytest.approx(first.coef, abs=1e-6)
    assert set(second.selected) == set(first.selected) == set(data.parents)
    assert set(second.parents) == set(first.parents)


def test_no_parents_where_irm_passes_its_own_check_on_children():
    misled = 0
    for seed in range(30):
        rng, env = np.random.default_rng(seed), np.repeat(range(3), 1000)
        x = rng.normal(size=(3000, 5))
        between = x + rng.normal(size=(3000, 5))
        z = between * rng.uniform(0.5, 1.5, (3, 5))[env] + rng.normal(size=(3000, 5))
        result = irm(np.hstack([x, z]), between.sum(axis=1), env)
        if set(result.selected) - set(range(5)):
            misled += result.path.pvalues.max() > 0.05
            assert (result.invariant, result.parents, len(result.graph.edges)) == (False, (), 0)
            assert result.summary().startswith("Not invariant")
    assert misled > 20


def test_a_shifted_target_is_said_to_fail():
    data = LinearSEM(nx.DiGraph([("x", "y")])).sample(
        2000, [{}, {"y": Shift(2), "x": Shift(1)}, {"x": Shift(3)}], rng=0
    )
    result = irm(data.X, data.y, data.env)
    assert not result.parents
    assert "No penalty passed" in result.summary()


def test_the_result():
    data = chain_data("FOU", rng=0)
    X = data.X.rename(columns={"x1": "$<a>^$"}).assign(kind=list("pqr") * 1000)
    result = irm(X, data.y, data.env)
    assert result.columns[-2:] == (("kind", "q"), ("kind", "r"))
    assert result.intercept + X.iloc[:, :10].mean() @ result.coef[:10] + result.coef[
        10:
    ].sum() / 3 == pytest.approx(data.y.mean())
    assert "lack ICP's guarantee" in " ".join(result.summary().split())
    assert "<a>" not in result._repr_html_()
    assert tuple(result.graph.pred["y"]) == result.parents
    assert set() < set(result.parents) <= set(result.selected) == set(X.columns[:5])
    penalties, coef, _ = result.path
    assert coef[penalties == result.penalty][0] == pytest.approx(result.coef)
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary()
    model = IRMRegressor().fit(X, data.y, data.env)
    assert [*model.coef_[:10], *model.level_effects_["kind"].values()] == pytest.approx(
        np.insert(result.coef, 10, 0)
    )
    for figure in (result.plot(), irm(X, data.y, data.env, penalty=0).plot(), draw(result).figure):
        figure.canvas.draw()
        assert "$<a>^$" in {text.get_text() for text in figure.axes[0].texts}
        plt.close(figure)


def test_failure_to_converge_is_a_warning(monkeypatch):
    data = chain_data("FEU", rng=0)
    monkeypatch.setattr("invcausal._irm.path.MOST_STEPS", 1)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert "did not converge" in irm(data.X, data.y, data.env, penalty=1e4).summary()


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": -1},
        {"penalty": 1e300},
        {"intercept": "no"},
        {"penalty": "best"},
        {"ridge": np.nan},
        {"alpha": 2},
    ],
)
def test_bad_options_are_named(options):
    data = chain_data(rows=20, rng=0)
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        irm(data.X, data.y, data.env, **options)


@pytest.mark.parametrize("example", ["1", "1s"])
def test_the_regression_unit_tests(example):
    task = unit_test_data(example, rng=0)
    fits = [
        IRMRegressor().fit(*task.train),
        IRMRegressor(0).fit(*task.oracle_train),
        IRMRegressor(0).fit(*task.train),
    ]
    ours, oracle, erm = (np.mean((fit.predict(task.test.X) - task.test.y) ** 2) for fit in fits)
    assert ours < 1.01 * oracle < erm / 1.05
    assert oracle == pytest.approx(5 * (0.1**2 + 1.5**2 + 2**2) / 3, rel=0.03)


def test_the_unit_tests_shuffle_only_the_spurious_features():
    task = unit_test_data(2, rng=0)
    train, test = (split.X.corrwith(split.y) for split in (task.train, task.test))
    assert min(train.min(), test.iloc[:5].min()) > 0.85
    assert test.iloc[5:].abs().max() < 0.15  # the classes' shares differ between environments
    assert task.train.y.groupby(task.train.env).mean().tolist() == pytest.approx(
        [0.3, 0.5, 0.7], abs=0.02
    )


def test_colored_mnist():
    labels = np.arange(36_000) % 10
    images = (labels[:, None, None] + 1) * np.ones((4, 4), np.uint8)
    task = colored_mnist(images, labels, rng=0)
    for split, grey, flips in [
        (task.train, task.oracle_train, [0.2, 0.1]),
        (task.test, task.oracle_test, [0.9]),
    ]:
        assert np.array_equal(split.X[:, :4] + split.X[:, 4:], grey.X)
        disagrees = pd.Series((split.X[:, 4] > 0) != split.y)
        assert disagrees.groupby(split.env).mean().tolist() == pytest.approx(flips, abs=0.015)
        assert np.mean((grey.X[:, 0] <= 0.5) != split.y) == pytest.approx(0.25, abs=0.015)
    with pytest.raises(ValueError, match="one label each"):
        colored_mnist(images, labels[1:])


@pytest.mark.slow
@pytest.mark.parametrize("columns", [20, 28, 50])
def test_noise_gives_no_parents_however_many_the_columns(columns):
    rngs = map(np.random.default_rng, range(60))
    results = (
        irm(g.normal(size=(30, columns)), g.normal(size=30), np.arange(30) % 3) for g in rngs
    )
    assert_at_most([bool(result.parents) for result in results])


def collider(seed):
    graph = nx.DiGraph([("a", "y"), ("b", "y"), ("y", "effect")])
    graph.add_node("noise")
    return LinearSEM(graph).sample(
        200, [{}, *({name: Shift(2)} for name in ("a", "b", "effect"))], rng=seed
    )


@pytest.mark.parametrize("rows", [4, 8])
def test_tiny_environments_still_expose_a_shifted_effect(rows):
    results = (irm(d.X, d.y, np.arange(800) // rows) for d in map(collider, range(20)))
    assert not any("effect" in result.parents for result in results)


def test_noise_that_only_serves_the_constraints_is_not_selected():
    results = (irm(d.X, d.y > 0, d.env) for d in map(collider, range(60)))
    assert_at_most(["noise" in result.selected for result in results])


def test_a_predictor_that_shrinks_to_a_constant_does_not_pass():
    rng, env = np.random.default_rng(0), np.repeat(range(40), 100)
    x = rng.normal(size=4000)
    y = x * rng.uniform(0.2, 3, 40)[env] + rng.normal(size=4000)
    with pytest.warns(DataWarning, match="No penalty"):
        assert IRMRegressor().fit(x[:, None], y, env).coef_[0] > 0.1


def test_the_selection_does_not_depend_on_the_first_level():
    for seed in range(10):
        rng, env = np.random.default_rng(seed), np.arange(600) % 2
        kind = rng.choice(3, 600, p=[0.01, 0.495, 0.495])
        y = 0.6 * (kind == 1) - 0.6 * (kind == 2) + rng.normal(size=600)
        assert {
            irm({"kind": pd.Categorical(own)}, y, env).selected for own in (kind, 2 - kind)
        } == {("kind",)}


def test_the_closest_penalty_is_used_however_far_all_are():
    design = [{}, {"y": Shift(2), "x": Shift(1)}, {"x": Shift(3)}, {"z": Shift(5)}]
    data = LinearSEM(nx.DiGraph([("x", "y"), ("y", "z")])).sample(30_000, design, rng=0)
    result = irm(data.X, data.y, data.env)
    assert result.path.pvalues.max() < 1e-100 < 1 < result.penalty
