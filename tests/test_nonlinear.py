import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import make_lsq_spline
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import ExtraTreeRegressor

from invcausal import icp, invariance_test, simulate
from invcausal._data.reading import read_problem
from invcausal._data.splines import with_splines
from tests import reference
from tests.targets import sample
from tests.test_calibration import assert_at_most

QUADRATIC = make_pipeline(PolynomialFeatures(2), LinearRegression())


def parabola(seed):
    rng, env = np.random.default_rng(seed), np.repeat([0, 1, 2], 200)
    x = rng.normal(env - 1.0)
    y = x**2 + rng.normal(size=600)
    return pd.DataFrame({"cause": x, "effect": y + rng.normal(2 * env)}), y, env


def test_the_basis_spans_cubic_splines_and_keeps_few_values_apart():
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.normal(size=243)), rng.normal(size=243)
    X = pd.DataFrame({"x": x, "few": np.arange(243) % 4, "text": np.resize(list("abc"), 243)})
    data = with_splines(read_problem(X, y, x > 0))
    assert data.widths.tolist() == [7, 3, 2]
    knots = np.pad(np.quantile(x, np.sin(np.linspace(0, np.pi / 2, 6)) ** 2), 3, mode="edge")
    residuals = reference.fit(data.values[:7].T, y, np.zeros(243))[0]
    np.testing.assert_allclose(residuals, y - make_lsq_spline(x, y, knots)(x), atol=1e-9)


@pytest.mark.slow
def test_size_and_power_on_additive_sems():
    rejected, false, found, found_by_linear = [], [], 0, 0
    for seed in range(120):
        X, y, env, parents, _ = sample("nonlinear", seed, p=6, rows=500)
        score = simulate.score(icp(X, y, env, test="nonlinear", screen=None), parents)
        rejected.append(invariance_test(X[list(parents)], y, env, test="nonlinear").pvalue <= 0.05)
        false.append(score.any_false)
        found += len(score.found)
        found_by_linear += len(simulate.score(icp(X, y, env, test="linear"), parents).found)
    assert_at_most(rejected)
    assert_at_most(false)
    assert found > 2 * found_by_linear > 0


@pytest.mark.parametrize("test", ["nonlinear", QUADRATIC])
def test_a_result_without_coefficients(test):
    X, y, env = parabola(0)
    assert icp(X, y, env).model_rejected
    result = pickle.loads(pickle.dumps(icp(X, y, env, test=test, alpha=0.001)))
    assert (result.parents, result.confidence_intervals) == (("cause",), {})
    assert result.test in ("nonlinear", "Pipeline")
    assert "interval" not in result.summary()
    assert result.graph.edges["cause", "y"] == {
        "tier": "certified",
        "pvalue": result.pvalues["cause"],
    }
    assert result.diagnose().cause == "The model is not rejected."


def test_a_binary_target():
    X, y, env = parabola(0)
    assert icp(X[["cause"]], y > 2, env, test="nonlinear").parents == ("cause",)
    assert icp(X[["cause"]], y > 2, env).model_rejected


@pytest.mark.slow
def test_size_of_a_regressor_that_can_fit_the_truth():
    problems = map(parabola, range(150))
    assert_at_most(
        [
            invariance_test(X["cause"], y, env, test=QUADRATIC).pvalue <= 0.05
            for X, y, env in problems
        ]
    )


def test_a_regressor_is_cross_fitted_seeded_and_left_untouched():
    X, y, env = parabola(0)
    tree, order = ExtraTreeRegressor(), np.random.default_rng(0).permutation(600)
    pvalue = invariance_test(X["cause"], y, env, test=tree).pvalue
    assert pvalue == invariance_test(X["cause"].iloc[order], y[order], env[order], test=tree).pvalue
    assert pvalue != invariance_test(X["cause"], y, env, test=tree, rng=1).pvalue
    assert tree.random_state is None
    assert not hasattr(tree, "tree_")
    # In sample, this tree would leave no residuals, and so accept anything.
    assert invariance_test(X["effect"], y, env, test=tree).pvalue < 1e-6


def test_one_set_names_the_nonlinear_test_as_icp_does():
    data = sample("nonlinear", 0, p=4)
    assert invariance_test(data.X, data.y, data.env, test="nonlinear").test == "nonlinear"
