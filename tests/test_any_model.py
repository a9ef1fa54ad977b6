"""Wrapped models, feature selection, the fallback, anchors for classes, and sparse input."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from invcausal import DataWarning
from invcausal._data.reading import read_problem
from invcausal.estimators import (
    AnchorClassifier,
    CoReClassifier,
    InvariantSubsetClassifier,
    InvariantSubsetRegressor,
    IRMClassifier,
    IRMRegressor,
)
from invcausal.estimators._subset_choice import fold_of_rows, least_squares_errors, refitting_errors
from invcausal.estimators.wrapping import Wrapped
from invcausal.simulate import LinearSEM, Shift, random_data
from tests.test_estimators import CLASSES, case, output


def curved(seed, shifts=(0, 2, -2)):
    """y depends on `bend` through its square, and the environments shift its effect."""
    rng, env = np.random.default_rng(seed), np.repeat(range(len(shifts)), 400)
    cause, bend, noise, own = rng.normal(size=(4, len(env)))
    y = cause + bend**2 + noise
    return (
        pd.DataFrame({"cause": cause, "bend": bend, "effect": y + own + np.take(shifts, env)}),
        y,
        env,
    )


def quadratic():
    return make_pipeline(PolynomialFeatures(), LinearRegression())


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda X: X, pl.from_pandas, np.array, sparse.csr_array])
def test_a_wrapped_model_keeps_what_only_it_can_use(form):
    (X, y, env), (new, truth, _) = curved(0), curved(1, [8])
    model = InvariantSubsetRegressor(estimator=quadratic()).fit(form(X), y, env)
    assert model.get_support().tolist() == [True, True, False]
    assert type(model.transform(form(new))) is type(form(new))
    expected = quadratic().fit(X.iloc[:, :2], y).predict(new.iloc[:, :2])
    assert model.predict(form(new)) == pytest.approx(expected)
    assert model.score(form(new), truth) > 0.7 > quadratic().fit(X, y).score(new, truth)


def test_selection_in_a_pipeline():
    X, y, env = curved(0)
    pipeline = make_pipeline(InvariantSubsetRegressor(estimator=quadratic()), quadratic())
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline.fit(X, y, env=env)
    assert pipeline[0].get_feature_names_out().tolist() == ["cause", "bend"]
    assert pipeline.predict(X) == pytest.approx(pipeline[0].predict(X))


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [None, LinearSVC(), DecisionTreeClassifier(max_depth=3)])
def test_three_classes_lose_their_shifted_effect(estimator):
    rng, env = np.random.default_rng(0), np.repeat(range(3), 500)
    cause = rng.normal(size=1500)
    y = (np.outer(cause, [-2, 0, 2]) + rng.gumbel(size=(1500, 3))).argmax(axis=1)
    X, labels = np.column_stack([cause, y + rng.normal(2 * env)]), np.array(list("bca"))[y]
    model = InvariantSubsetClassifier(estimator=estimator).fit(X, labels, env)
    assert model.subset_ == (0,)
    assert model.predict([[-3, 0], [3, 0]]).tolist() == ["b", "a"]
    assert hasattr(model, "predict_proba") != isinstance(estimator, LinearSVC)


@pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks_of_a_wrapper():
    assert len(check_estimator(InvariantSubsetRegressor(estimator=LinearRegression()))) > 45


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (InvariantSubsetRegressor(LinearRegression()), "as estimator="),
        (InvariantSubsetRegressor(estimator=LogisticRegression()), "a scikit-learn regressor"),
        (InvariantSubsetClassifier(estimator=LinearSVC), "a scikit-learn classifier"),
    ],
)
def test_a_wrong_model_is_named(model, message):
    with pytest.raises(TypeError, match=message):
        model.fit(*curved(0))


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([2, 13]), st.sets(st.integers(0, 3)))
def test_left_out_errors_from_moments_are_those_of_refits(seed, environments, subset):
    X, y, env = (
        (sample := random_data(4, environments=environments, rows=30, rng=seed)).X,
        sample.y,
        sample.env,
    )
    weights = np.random.default_rng(seed).uniform(1, 3, len(y))
    data = read_problem(X, y, env, weights=weights, cluster=False)
    wrapped = Wrapped(LinearRegression(), X, data.y, data, True)
    naive = refitting_errors(data, wrapped.row_errors)(frozenset(subset))
    quick = least_squares_errors([data], fold_of_rows(data))(frozenset(subset))
    variance = np.cov(y, aweights=weights, ddof=0)
    assert quick * variance == pytest.approx(naive)


@pytest.mark.parametrize("estimator", [None, LinearRegression()])
def test_the_fallback_keeps_a_strong_cause_and_drops_a_shifted_effect(estimator):
    sem = LinearSEM(nx.DiGraph([("cause", "y"), ("y", "effect")]))
    design = [{}, {"y": Shift(0.5)}, {"cause": Shift(2)}, {"effect": Shift(6)}]
    data = sem.sample(1000, design, rng=0)
    with pytest.warns(DataWarning, match="No invariant set"):
        model = InvariantSubsetRegressor(estimator=estimator).fit(data.X, data.y, data.env)
    assert (model.subset_, model.invariant_) == (("cause",), False)


def test_the_fallback_keeps_a_cause_whose_slope_drifts():
    rng, env = np.random.default_rng(0), np.repeat(range(4), 1000)
    x = rng.normal(size=(4000, 1))
    y = x[:, 0] * (2 + env / 5) + env / 3 + rng.normal(size=4000)
    with pytest.warns(DataWarning, match="No invariant set"):
        assert InvariantSubsetRegressor().fit(x, y, env).subset_ == (0,)


def test_the_anchor_classifier_minimises_its_objective():
    data, rng = random_data(3, environments=4, kind="shift", rng=0), np.random.default_rng(0)
    y, design = (data.y > 0).to_numpy(float), np.column_stack([data.X, np.ones(800)])
    anchor = data.y.to_numpy() + rng.normal(size=800)
    anchors = np.column_stack([pd.get_dummies(data.env, dtype=float), anchor])
    anchors -= anchors.mean(axis=0)
    plain = LogisticRegression(C=1e9, tol=1e-9).fit(data.X, y)
    variance = np.mean((y - plain.predict_proba(data.X)[:, 1]) ** 2)

    def objective(v, gamma):
        f = design @ v
        explained = anchors @ np.linalg.lstsq(anchors, y - expit(f), 1e-9)[0]
        return np.mean(np.logaddexp(0, f) - y * f + (gamma - 1) / (2 * variance) * explained**2)

    for gamma in (1, 30):
        model = AnchorClassifier(gamma).fit(data.X, y, data.env, anchors=anchor)
        point = np.append(model.coef_, model.intercept_)
        assert np.abs(approx_fprime(point, objective, 1e-8, gamma)).max() < 1e-4
    assert np.abs(approx_fprime(point, objective, 1e-8, 1)).max() > 1e-3


def test_the_anchor_classifier_survives_a_larger_shift():
    sem = LinearSEM(nx.DiGraph([("cause", "y"), ("y", "effect")]))
    data = sem.sample(2000, [{}, {"effect": Shift(1)}, {"effect": Shift(-1)}], rng=0)
    new = sem.sample(2000, [{"effect": Shift(6)}], rng=1)
    plain, large, chosen = (
        AnchorClassifier(gamma).fit(data.X, data.y > 0, data.env).score(new.X, new.y > 0)
        for gamma in (1, np.inf, "auto")
    )
    assert large > 0.7 > 0.6 > plain
    assert chosen >= plain


@pytest.mark.filterwarnings("ignore:No penalty")
@pytest.mark.parametrize("kind", [AnchorClassifier, CoReClassifier, IRMClassifier])
def test_each_of_many_classes_is_fitted_against_the_rest(kind):
    model, X, _, groups, _ = case(kind)
    y = np.digitize(X.x1 + np.random.default_rng(0).normal(size=600), X.x1.quantile([0.3, 0.6]))
    groups = 3 * groups + y if kind is CoReClassifier else groups
    odds = model.fit(X, y, groups).decision_function(X)
    assert odds[:, 2] == pytest.approx(model.fit(X, y == 2, groups).decision_function(X))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
@pytest.mark.parametrize("kind", CLASSES)
def test_sparse_input_and_mixed_names(kind):
    model, X, y, env, _ = case(kind)
    levels = OneHotEncoder().fit_transform(np.arange(600)[:, None] % 3)
    wide = sparse.hstack([X.to_numpy(), levels])
    expected = output(model.fit(wide.toarray(), y, env), wide.toarray())
    assert output(model.fit(wide, y, env), wide) == pytest.approx(expected)
    mixed = pd.DataFrame(wide.toarray(), columns=[*X, 0, 1, ("a", 2)])
    assert output(model.fit(mixed, y, env), mixed) == pytest.approx(expected)
    with pytest.raises(ValueError, match="same order"):
        model.predict(mixed.iloc[:, ::-1])


def test_select_from_model_takes_a_categorical_column_whole():
    rng, kind = np.random.default_rng(0), np.arange(600) % 3
    X = pd.DataFrame({"kind": pd.Categorical(kind), "noise": rng.normal(size=600)})
    selector = SelectFromModel(IRMRegressor()).set_output(transform="pandas")
    selector.fit(X, 3.0 * (kind == 2) + rng.normal(size=600), env=np.arange(600) // 300)
    assert selector.transform(X).equals(X[["kind"]])
