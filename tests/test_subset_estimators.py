"""The estimators that choose a set of variables."""

import warnings
from itertools import combinations

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from invcausal import DataWarning, draw, icp, invariance_test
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
from tests.test_calibration import assert_at_most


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
    with warnings.catch_warnings(record=True, action="always") as warned:
        model.fit(data.X, data.y, data.env)
    best, chosen = min(accepted, key=criterion), frozenset(model.subset_)
    assert (model.exact_, model.invariant_, not warned) == (True, chosen == best, chosen == best)
    # It may add what lowers the error, and is not to blame for a rejection.
    assert chosen == best or (chosen > best and criterion(chosen) < criterion(best))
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


def with_labels(estimator):
    labels = OneHotEncoder(), make_column_selector(dtype_exclude="number")
    return make_pipeline(make_column_transformer(labels, remainder="passthrough"), estimator)


def cause_and_effect(seed, rows=400):
    """The effect is shifted in the last of three environments."""
    rng, env = np.random.default_rng(seed), np.repeat(range(3), rows)
    cause = rng.normal(2 * (env == 1))
    y = rng.normal(cause)
    return pd.DataFrame({"cause": cause, "effect": rng.normal(y + 3 * (env == 2))}), y, env


@pytest.mark.filterwarnings("ignore:No invariant set")
@pytest.mark.parametrize("estimator", [None, LinearRegression()])
def test_a_column_that_only_reveals_a_shift_of_y_is_kept(estimator):
    """Without the cause, the noise hides that y is higher in the second environment."""
    rng, env, hidden = np.random.default_rng(0), np.repeat([0, 1], 100), 0
    for _ in range(10):
        X = rng.normal(size=(200, 2))
        y = rng.normal(3 * X[:, 0] + 0.4 * env, 0.5)
        hidden += invariance_test(X[:, 1:], y, env).pvalue > 0.05
        assert 0 in InvariantSubsetRegressor(estimator=estimator).fit(X, y, env).subset_
    assert hidden > 5


@pytest.mark.filterwarnings("ignore:No invariant set")
def test_two_environments_still_expose_a_shifted_effect():
    subsets = []
    for X, y, env in map(cause_and_effect, range(20)):
        subsets.append(
            InvariantSubsetRegressor().fit(X[env != 1], y[env != 1], env[env != 1]).subset_
        )
    assert subsets == [("cause",)] * 20


@pytest.mark.parametrize("column", ["y", "cause", "effect"])
def test_wild_values_decide_nothing(column):
    X, y, env = cause_and_effect(0)
    table = X.assign(y=y)
    table.loc[[5, 700], column] = 999, -9999
    with pytest.warns(
        DataWarning, match=r"2 rows with wild values of '\w+', at the positions 5, 700"
    ):
        model = InvariantSubsetRegressor().fit(table[list(X)], table.y, env)
    assert model.subset_ == ("cause",)
    assert model.predict(X) == pytest.approx(X.cause, abs=0.2)


@pytest.mark.parametrize("estimator", [None, with_labels(LinearRegression())])
def test_predictions_need_only_the_chosen_columns(estimator):
    X, y, env = cause_and_effect(0)
    X.insert(0, "device", np.where(np.random.default_rng(0).normal(y + 3 * env) > 3, "p", "q"))
    model = InvariantSubsetRegressor(estimator=estimator)
    assert model.fit_transform(X, y, env).equals(X[["cause"]])
    changed = X.assign(**dict.fromkeys(set(X) - {"cause"}, "new"))
    for new in (changed, X.assign(effect=np.nan), X[["cause"]]):
        assert model.predict(new) == pytest.approx(model.predict(X))
        assert model.transform(new).equals(X[["cause"]])
    for wrong in (X.drop(columns="cause"), X.iloc[:, ::-1], X.assign(more=1)):
        with pytest.raises(ValueError, match="feature names"):
            model.predict(wrong)
    with pytest.raises(ValueError, match="infinite values in column 'cause'"):
        model.predict(X.assign(cause=np.inf))


@pytest.mark.filterwarnings("ignore:No invariant set")
@pytest.mark.parametrize("about", ["cluster", "time"])
def test_dependent_rows_are_no_change_of_mechanism(about):
    rng, told, untold = np.random.default_rng(0), [], []
    for _ in range(60):
        rows, x = rng.permutation(1200), rng.normal(size=(1200, 1))
        if about == "cluster":
            labels, noise = rows // 20, rng.normal(size=60)[rows // 20]
        else:
            labels, noise = rows, lfilter([0.4], [1, -0.9], rng.normal(size=1200))[rows]
        data = x, x[:, 0] + noise, rows // 400
        told.append(InvariantSubsetRegressor().fit(*data, **{about: labels}))
        untold.append(InvariantSubsetRegressor().fit(*data, cluster=False))
    assert all(model.subset_ == (0,) for model in told)
    assert_at_most([not model.invariant_ for model in told], 0.05)
    assert np.mean([not model.invariant_ for model in untold]) > 0.5


def test_time_alone_cuts_a_series_into_environments():
    X, y, _ = cause_and_effect(0)
    assert InvariantSubsetRegressor().fit(X, y, time=np.arange(1200)).subset_ == ("cause",)


@pytest.mark.filterwarnings("ignore:No invariant set")
@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeRegressor(max_depth=4, random_state=0),
        make_pipeline(SimpleImputer(add_indicator=True), LinearRegression()),
    ],
)
def test_a_wrapped_model_gets_the_gaps_that_it_takes(estimator):
    for X, y, env in map(cause_and_effect, range(4)):
        X = X.mask(np.random.default_rng(0).random(X.shape) < 0.25)
        with pytest.warns(DataWarning, match="The estimator gets the gaps"):
            model = InvariantSubsetRegressor(estimator=estimator).fit(X, y, env)
        assert model.transform(X).equals(used := X[["cause"]])
        assert model.predict(X) == pytest.approx(clone(estimator).fit(used, y).predict(used))
    with pytest.raises(ValueError, match="infinite value"):
        model.fit(X.assign(cause=X.cause.mask(X.index == 3, np.inf)), y, env)


@pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
def test_gaps_in_labels_and_in_a_whole_environment():
    X, y, env = cause_and_effect(0)
    kind = np.random.default_rng(0).choice(np.array(["p", "q", "r", None]), 1200)
    X = X.assign(kind=pd.Categorical(kind), lab=X.cause.abs().mask(env == 0), empty=np.nan)
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    model = InvariantSubsetClassifier(estimator=with_labels(tree))
    assert model.fit(X, y > 1, env).score(X, y > 1) > 0.75
    assert {"cause", "effect"} & set(model.subset_) == {"cause"}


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
    with pytest.warns(DataWarning, match="missing value in y: 1 row"):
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
