"""The estimators that choose a set of variables."""

from itertools import combinations

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from invcausal import DataWarning, draw, icp
from invcausal.estimators import (
    InvariantSubsetClassifier,
    InvariantSubsetRegressor,
    JCIAdaptationRegressor,
)
from invcausal.simulate import (
    LinearSEM,
    Scale,
    Shift,
    random_data,
    random_sem,
    unit_test_data,
)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([None, 3]))
def test_the_best_of_icps_accepted_sets(seed, max_size):
    data = random_data(6, rng=seed)
    accepted = icp(data.X, data.y, data.env, test="linear", max_size=max_size).accepted_sets

    def criterion(names):
        design = np.column_stack([np.ones(1000), data.X[list(names)]])
        return 1000 * np.log(np.linalg.lstsq(design, data.y)[1][0]) + np.log(1000) * len(names)

    model = InvariantSubsetRegressor(test="linear", max_size=max_size)
    if not accepted:
        with pytest.warns(DataWarning, match="No invariant set"):
            assert not model.fit(data.X, data.y, data.env).invariant_
        return
    model.fit(data.X, data.y, data.env)
    assert (frozenset(model.subset_), model.exact_, model.invariant_) == (
        min(accepted, key=criterion),
        True,
        True,
    )
    assert tuple(model.graph_.pred["y"]) == model.subset_ == tuple(data.X.columns[model.coef_ != 0])


def test_more_parents_than_can_be_enumerated():
    causes = [f"x{j}" for j in range(25)]
    sem = LinearSEM(nx.DiGraph([*((x, "y") for x in causes), ("y", "effect")]))
    data = sem.sample(1000, [{}, {"effect": Shift(3)}, {x: Shift(1) for x in causes}], rng=0)
    model = InvariantSubsetRegressor().fit(data.X, data.y, data.env)
    assert (model.subset_, model.exact_, model.invariant_) == (tuple(causes), False, True)


def test_a_nonlinear_test_cannot_vouch_for_a_line():
    data = random_data(4, rng=0)
    with pytest.raises(ValueError, match="The fit is linear"):
        InvariantSubsetRegressor(test="nonlinear").fit(data.X, data.y, data.env)


def test_more_columns_than_rows():
    data = LinearSEM(nx.DiGraph([("cause", "y"), ("y", "effect")])).sample(
        150, [{}, {"effect": Shift(3)}], rng=0
    )
    X = np.column_stack([np.random.default_rng(0).normal(size=(300, 600)), data.X])
    assert {600, 601} & {*InvariantSubsetRegressor().fit(X, data.y, data.env).subset_} == {600}


def test_noise_that_changes_leaves_the_mean_test_to_choose():
    sem = LinearSEM(nx.DiGraph([("cause", "y"), ("y", "effect")]))
    data = sem.sample(1000, [{}, {"y": Scale(2), "cause": Shift(1)}], rng=0)
    model = InvariantSubsetRegressor().fit(data.X, data.y, data.env)
    assert (model.subset_, model.invariant_) == (data.parents, True)
    ax = draw(model.graph_)
    assert "not all need be causes" in " ".join(text.get_text() for text in ax.texts).replace(
        "\n", " "
    )
    plt.close(ax.figure)


@pytest.mark.slow
@pytest.mark.parametrize("example", ["2", "3"])
def test_the_classification_unit_tests(example):
    task = unit_test_data(example, rows=1500, rng=0)
    assert InvariantSubsetClassifier().fit(*task.train).score(*task.test[:2]) > 0.95


def test_a_deterministic_class_keeps_its_shifted_cause():
    env = np.repeat([0, 1], 500)
    X = np.random.default_rng(0).normal(size=(1000, 2)) + np.outer(env, [1, 0])
    assert InvariantSubsetClassifier().fit(X, X[:, 0] > 0.5, env).subset_ == (0,)


def adapt(graph, design, hidden=(), **options):
    data = LinearSEM(nx.DiGraph(map(tuple, graph.split())), hidden=hidden).sample(
        2000, design, rng=0
    )
    return JCIAdaptationRegressor(**options).fit(
        data.X, data.y.mask(data.env == "new"), data.env
    ), data


def test_adaptation_keeps_a_steady_effect_and_drops_a_shifted_one():
    model, data = adapt(
        "ay ys yz", {"old": {}, "other": {"a": Shift(2)}, "new": {"z": Shift(9)}}, baseline="old"
    )
    assert (model.subset_, model.sources_, model.abstained_) == (
        ("a", "s"),
        ("old", "other"),
        False,
    )
    named = JCIAdaptationRegressor("new", baseline="old").fit(data.X, data.y, data.env)
    assert named.coef_ == pytest.approx(model.coef_)


def test_adaptation_uses_a_shifted_cause_that_a_source_shows_to_be_unconfounded():
    model, _ = adapt(
        "ay", {"old": {}, "other": {"a": Shift(2)}, "new": {"a": Shift(9)}}, baseline="old"
    )
    assert model.subset_ == ("a",)


def test_adaptation_leaves_out_a_source_that_acts_on_y():
    model, _ = adapt(
        "ay yz", {"old": {}, "odd": {"y": Shift(2)}, "new": {"z": Shift(9)}}, baseline="old"
    )
    assert (model.subset_, model.sources_) == (("a",), ("old",))


@pytest.mark.parametrize("graph", ["ay", "ya"])
def test_adaptation_abstains_where_cause_and_effect_look_alike(graph):
    with pytest.warns(DataWarning, match="abstains. The target domain may act on 'a'"):
        model, data = adapt(graph, {"old": {}, "new": {"a": Shift(9)}})
    assert model.abstained_
    with pytest.raises(ValueError, match="abstained"):
        model.predict(data.X)


def test_adaptation_needs_one_target():
    data = random_data(4, rng=0)
    for missing in ([], *combinations(range(3), 2)):
        with pytest.raises(ValueError, match="missing in all rows of one domain"):
            JCIAdaptationRegressor().fit(data.X, data.y.mask(data.env.isin(missing)), data.env)
    with pytest.raises(ValueError, match="y has 1 missing value"):
        JCIAdaptationRegressor().fit(
            data.X, data.y.mask((data.env == 1) | (data.y.index == 0)), data.env
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:JCIAdaptationRegressor abstains")
def test_adaptation_beats_pooled_least_squares():
    errors = []
    for seed in range(40):
        rng = np.random.default_rng([9, seed])
        sem = random_sem(6, degree=2, rng=rng)
        design = sem.random_interventions(3, rng=rng) | {
            "new": {next(iter(sem.graph["y"])): Shift(10)}
        }
        data = sem.sample(1000, design, rng=rng)
        new, model = data.env == "new", JCIAdaptationRegressor("new").fit(data.X, data.y, data.env)
        if not model.abstained_:
            fits = model, LinearRegression().fit(data.X[~new], data.y[~new])
            errors.append([np.mean((fit.predict(data.X[new]) - data.y[new]) ** 2) for fit in fits])
    ours, pooled = np.median(errors, axis=0)
    assert len(errors) > 25
    assert ours < pooled / 2
