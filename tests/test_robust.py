"""Anchor regression, DRIG, group DRO and CoRe, against their definitions."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize

from invcausal import DataWarning
from invcausal.estimators import (
    AnchorRegressor,
    CoReClassifier,
    CoReRegressor,
    DRIGRegressor,
    GroupDRORegressor,
    augment,
)
from invcausal.estimators._anchor_solvers import GAMMAS
from invcausal.simulate import LinearSEM, Scale, Shift, random_data

seeds = st.integers(0, 10**6)


def arrays(seed, **options):
    data = random_data(4, **{"environments": 4, "rows": [60, 30, 200, 45], "rng": seed} | options)
    return data.X.to_numpy(), data.y.to_numpy(), data.env.to_numpy()


def naive_anchor(X, y, anchors, gamma):
    table, anchors = np.column_stack([X, y]), anchors - anchors.mean(axis=0)
    centred = table - table.mean(axis=0)
    centred += (np.sqrt(gamma) - 1) * anchors @ np.linalg.lstsq(anchors, centred, 1e-10)[0]
    coef = np.linalg.lstsq(centred[:, :-1], centred[:, -1])[0]
    return np.append(coef, y.mean() - X.mean(axis=0) @ coef)


def weights(model):
    return np.append(model.coef_, model.intercept_)


@given(seeds, st.sampled_from([0, 0.3, 1, 7, 1e4]), st.sampled_from(["labels", "columns", "both"]))
def test_anchor_regression(seed, gamma, kind):
    X, y, env = arrays(seed)
    columns = X[:, :2] + np.random.default_rng(seed).normal(size=(len(y), 2))
    given = {"labels": [np.eye(4)[env]], "columns": [columns], "both": [np.eye(4)[env], columns]}[
        kind
    ]
    model = AnchorRegressor(gamma).fit(
        X, y, None if kind == "columns" else env, anchors=None if kind == "labels" else columns
    )
    expected = naive_anchor(X, y, np.hstack(given), gamma)
    assert weights(model) == pytest.approx(expected, abs=1e-8)
    assert model.path([2, gamma])[1][1] == pytest.approx(expected[:-1], abs=1e-8)


@pytest.mark.parametrize("environments", [3, 12])
def test_an_infinite_gamma_is_the_limit(environments):
    X, y, env = arrays(0, environments=environments, rows=100)
    expected = naive_anchor(X, y, np.eye(environments)[env], 1e12)
    assert weights(AnchorRegressor(np.inf).fit(X, y, env)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_gamma_is_chosen_by_leaving_environments_out(seed):
    X, y, env = arrays(seed, environments=7, rows=[20, 40, 60, 30, 50, 25, 35])

    def error(gamma, out):
        fit = naive_anchor(X[~out], y[~out], np.eye(7)[env[~out]], gamma)
        return np.mean((y[out] - X[out] @ fit[:-1] - fit[-1]) ** 2)

    errors = np.array([[error(gamma, env == e) for e in range(7)] for gamma in GAMMAS])
    scores = np.quantile(errors, 0.9, axis=1)
    good = GAMMAS[scores <= scores.min() + stats.sem(errors[scores.argmin()])]
    assert AnchorRegressor().fit(X, y, env).gamma_ == min(good, key=lambda gamma: abs(gamma - 1))


def test_the_automatic_gamma_does_not_chase_the_drift_of_three_environments():
    """Each year moves y by itself, and every column a little. A large gamma blames the columns."""
    rng, env, gammas = np.random.default_rng(0), np.repeat(range(3), 500), []
    for _ in range(30):
        X = rng.normal(rng.normal(0, 0.3, (3, 4))[env])
        y = rng.normal(X.sum(axis=1) + rng.normal(0, 0.7, 3)[env])
        gammas.append(AnchorRegressor().fit(X, y, env).gamma_)
    assert np.mean(np.equal(gammas, 1)) >= 0.8


def test_gamma_is_chosen_for_continuous_anchors_and_not_for_two_environments():
    rng = np.random.default_rng(0)
    anchor, hidden, first, second = rng.normal(size=(4, 5000))
    x = anchor + hidden + first
    y = x + 2 * hidden + second
    assert AnchorRegressor().fit(x[:, None], y, anchors=anchor).gamma_ > 1
    with pytest.warns(DataWarning, match="two environments"):
        assert AnchorRegressor().fit(x[:, None], y, anchor > 0).gamma_ == 2
    with pytest.warns(DataWarning, match="1 missing value"):
        AnchorRegressor().fit(x[:, None], y, anchors=np.append(anchor[1:], np.nan))


@given(seeds, st.sampled_from([0, 0.5, 1, 1.3]))
def test_drig(seed, gamma):
    X, y, env = arrays(seed)
    x0, y0 = X[env == 0].mean(axis=0), y[env == 0].mean()

    def objective(coef):
        """The paper's: the observational risk, and gamma times the others' excess over it."""
        risks = [np.mean((y - y0 - (X - x0) @ coef)[env == e] ** 2) for e in range(4)]
        return risks[0] + gamma * np.average(np.subtract(risks, risks[0]), weights=np.bincount(env))

    model = DRIGRegressor(gamma, baseline=0).fit(X, y, env)
    # The objective is quadratic, so central differences give its slopes exactly.
    slopes = [objective(model.coef_ + step) - objective(model.coef_ - step) for step in np.eye(4)]
    assert slopes == pytest.approx(np.zeros(4), abs=1e-8)
    assert model.predict([x0]) == pytest.approx([y0])


def test_drig_chooses_gamma_by_the_errors_of_fits_without_each_environment():
    X, y, env = arrays(0, kind="shift")
    gammas = np.array([0, 0.5, 1.2])
    errors = DRIGRegressor(1, baseline=0).fit(X, y, env)._problem.left_out_errors(gammas)
    for e, own in enumerate(errors, start=1):
        rest = X[env != e], y[env != e], env[env != e]
        fits = [DRIGRegressor(gamma, baseline=0).fit(*rest) for gamma in gammas]
        expected = [np.mean((y - fit.predict(X))[env == e] ** 2) for fit in fits]
        assert own * np.ptp(y) ** 2 == pytest.approx(expected)


def test_drig_finds_the_effect_from_changes_of_variance_and_refuses_a_saddle():
    sem = LinearSEM(nx.DiGraph([("h", "x"), ("h", "y"), ("x", "y")]), hidden=["h"])
    data = sem.sample(20_000, [{}, {"x": Scale(2)}, {"x": Scale(3)}], rng=0)
    model = DRIGRegressor(np.inf).fit(data.X, data.y, data.env)
    assert (model.baseline_, model.coef_[0]) == (0, pytest.approx(1, abs=0.03))
    assert AnchorRegressor(100).fit(data.X, data.y, data.env).coef_[0] > 1.1
    with pytest.raises(ValueError, match=r"leaves no minimum.*at most"):
        DRIGRegressor(50, baseline=2).fit(data.X, data.y, data.env)


@settings(max_examples=30)
@given(seeds, st.sampled_from(["minimax", "maximin"]), st.booleans())
def test_group_dro_reaches_a_general_solvers_optimum(seed, objective, intercept):
    X, y, env = arrays(seed, environments=6, rows=[60, 30, 200, 45, 3, 1])
    null = np.mean([y[env == e].mean() for e in range(6)]) * intercept

    def risks(v):
        errors = (y - X @ v[:4] - v[4] * intercept) ** 2 - (objective == "maximin") * (
            y - null
        ) ** 2
        return np.bincount(env, errors) / np.bincount(env)

    constraint = {"type": "ineq", "fun": lambda z: z[-1] - risks(z)}
    general = minimize(
        lambda z: z[-1], np.zeros(6), constraints=constraint, tol=1e-12, options={"maxiter": 500}
    )
    model = GroupDRORegressor(objective, fit_intercept=intercept).fit(X, y, env)
    worst = risks(weights(model)).max()
    assert worst == pytest.approx(risks(general.x).max(), abs=1e-5)
    assert worst - model.gap_ <= risks(general.x).max() + 1e-10
    assert abs(model.objective_) == pytest.approx(abs(worst), abs=1e-9)
    assert sum(model.weights_.values()) == pytest.approx(1)


def test_as_shifts_grow_the_worst_case_risk_is_least_at_the_causal_coefficients():
    sem = LinearSEM(
        nx.DiGraph([("h", "a"), ("h", "y"), ("a", "y", {"weight": 2}), ("y", "b")]), hidden=["h"]
    )
    distances = []
    for size in (0.1, 2, 5, 50):
        design = [{name: Shift(sign * size)} for name in "ab" for sign in (-1, 1)]
        data = sem.sample(20_000, design, rng=0)
        model = GroupDRORegressor().fit(data.X, data.y, data.env)
        distances.append(np.abs(model.coef_ - [2, 0]).max())
    assert distances == sorted(distances, reverse=True)
    assert distances[0] > 0.5 > 0.01 > distances[-1]
    causal = ((data.y - 2 * data.X.a) ** 2).groupby(data.env).mean().max()
    assert model.objective_ == pytest.approx(causal, rel=0.01)


@given(seeds, st.sampled_from([0, 1, 50]), st.sampled_from([0, 0.2]))
def test_core_regression(seed, penalty, ridge):
    X, y, _ = arrays(seed)
    ids = np.random.default_rng(seed).integers(200, size=len(y))
    within = np.mean(
        [np.cov(X[ids == i].T, bias=True) for i in set(ids) if (ids == i).sum() > 1], axis=0
    )
    moments = np.cov(X.T, y, bias=True)
    expected = np.linalg.solve(
        moments[:-1, :-1] + penalty * within + ridge * np.eye(4), moments[-1, :-1]
    )
    assert CoReRegressor(penalty, ridge=ridge).fit(X, y, ids).coef_ == pytest.approx(
        expected, abs=1e-8
    )


def test_core_classification_ignores_the_style_that_pairs_vary():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    X = pd.DataFrame({"shape": y + rng.normal(size=2000), "style": 3 * y + rng.normal(size=2000)})
    pairs = augment(X, y, lambda X: X.assign(style=3 - X["style"]), rows=50, rng=0)
    model = CoReClassifier().fit(*pairs)
    assert model.groups_ == 50
    assert abs(model.coef_[1]) < 0.01 < 0.8 < model.coef_[0]

    def objective(v):
        f = pairs.X.to_numpy() @ v[:2] + v[2]
        within = np.mean((f[pairs.ids[2000:]] - f[2000:]) ** 2) / 4
        return np.mean(np.logaddexp(0, f) - pairs.y * f) + 0.5 * within + 0.1 * v[:2] @ v[:2]

    expected = minimize(objective, np.zeros(3), tol=1e-9).x
    assert weights(CoReClassifier(0.5, ridge=0.1).fit(*pairs)) == pytest.approx(expected, abs=1e-5)
    with pytest.warns(DataWarning, match="No two rows share"):  # a group has one class
        CoReClassifier().fit(X[:4], [0, 1, 0, 1], [7, 7, 8, 8])


@pytest.mark.parametrize("library", [pd, pl])
def test_augment_keeps_frames(library):
    X, y = library.DataFrame({"a": [1, 2, 3], "b": ["p", "q", "p"]}), library.Series([5, 6, 7])
    half = [lambda X: library.DataFrame({"b": X["b"], "a": X["a"] / 2})] * 2
    more, labels, ids = augment(X, y, half)
    assert (type(more), type(labels)) == (type(X), type(y))
    assert list(more["a"]) == [1, 2, 3, *[0.5, 1, 1.5] * 2]
    assert (list(labels), list(ids)) == ([5, 6, 7] * 3, [0, 1, 2] * 3)
    with pytest.raises(ValueError, match="must return rows like"):
        augment(X, y, lambda X: X[["a"]])


def test_a_transform_cannot_change_the_users_images():
    images = np.ones((3, 2, 2))
    more = augment(images, [0, 1, 0], lambda X: np.negative(X, out=X)).X
    assert (images.sum(), more.shape, more.sum()) == (12, (6, 2, 2), 0)


def test_augment_keeps_integer_names_and_mixed_lists():
    more = augment(pd.DataFrame({3: [-1.0], 0: [-2.0]}), [0], abs).X
    assert more.to_dict("list") == {3: [-1, 1], 0: [-2, 2]}
    assert augment([[1.5, "a"]], ["p"], lambda X: X).X.tolist() == [[1.5, "a"]] * 2
    with pytest.raises(ValueError, match="indexes"):
        augment(more, more[0][::-1], abs)
    with pytest.raises(TypeError, match="transforms must be"):
        augment(more, [0, 1], "flip")
