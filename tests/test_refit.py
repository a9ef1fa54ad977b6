"""A refit keeps the table's rows, covers at its level, and predicts from the user's table."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import stdtrit

from invcausal import DataWarning, icp
from invcausal._data.dependence import Dependence
from invcausal._models.refit.results import sandwich_freedom
from tests.test_calibration import assert_at_most
from tests.test_dependent_rows import series


@pytest.fixture
def table():
    """In no order, with labels that are not the rows' positions."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 3)), rng.permutation(600) + 1000, ["x", "u", "age"])
    table["soil"] = rng.choice(["clay", "loam", "sand"], 600)
    table["site"], table["farm"] = rng.choice(list("ab"), 600), [f"f{k % 60}" for k in range(600)]
    farms = np.tile(rng.normal(size=60), 10)
    table["y"] = rng.normal(table.x + table.age + (table.soil == "loam") + farms)
    return table


def refit(table, y="y", variables=("x", "soil"), **options):
    """With the columns that are no controls as candidates."""
    own = table[[c for c in table if c in ["x", "u", "soil", "site", *options.get("controls", [])]]]
    y = table[y] if isinstance(y, str) else y
    return icp(own, y, "site", screen=None, **options).refit(list(variables))


@pytest.mark.parametrize("controls", [[], ["age"], ["age", "farm"]], ids=str)
def test_fitted_values_and_predictions_are_those_of_a_formula(table, controls):
    fit = pickle.loads(pickle.dumps(refit(table, controls=controls)))
    expected = smf.ols(" + ".join(["y ~ x + soil", *controls]), table).fit()
    new = table.iloc[::-7].assign(x=lambda own: own.x + 1).query("soil != 'clay'").iloc[:, ::-1]
    for ours, theirs in [
        (fit.fittedvalues, expected.fittedvalues),
        (fit.resid, expected.resid),
        (fit.predict(new), expected.predict(new)),
    ]:
        pd.testing.assert_series_equal(ours, theirs, check_names=False, atol=1e-7)
    np.testing.assert_allclose(fit.predict(), expected.predict(), atol=1e-7)
    if "farm" not in controls:
        np.testing.assert_allclose(fit.get_prediction(new).predicted_mean, expected.predict(new))


def test_rows_of_no_weight_leave_the_others_their_labels(table):
    weights = np.arange(600) % 3
    assert refit(table, weights=weights).resid.index.equals(table.index[weights > 0])
    arrays = icp(
        table[["x"]].to_numpy(), table.y.to_numpy(), table.site.to_numpy(), weights=weights
    )
    assert arrays.refit([0]).resid.index.tolist() == np.flatnonzero(weights).tolist()


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial", "ordinal"])
def test_each_family_predicts_from_the_table(table, family):
    y = (table.y > 0) if family == "binomial" else np.digitize(table.y, [-1, 1])
    fit = refit(table, y, family=family, controls=["age"])
    predicted = fit.predict(table)
    assert predicted.index.equals(table.index)
    np.testing.assert_allclose(predicted, fit.predict())


def test_cox_predicts_the_log_hazard_ratio(table):
    y = pd.DataFrame({"days": np.exp(-table.y), "died": table.u < 1})
    plain, clustered = (refit(table, y, ["x"], family="cox", cluster=c) for c in (None, table.farm))
    expected = plain.params[0] * table.x
    np.testing.assert_allclose(plain.predict(table).predicted_values, expected)
    pd.testing.assert_series_equal(clustered.predict(table), expected, check_names=False, rtol=1e-4)


def test_splines_arrays_and_the_design_itself(table):
    curved = refit(table, test="nonlinear")
    np.testing.assert_allclose(curved.predict(table[:9]), curved.fittedvalues[:9])
    X, age = table[["u", "x"]].to_numpy(), table.age.to_numpy()
    fit = icp(X, table.y.to_numpy(), table.site.to_numpy(), controls=age).refit([1])
    np.testing.assert_allclose(fit.predict(X, controls=age), fit.fittedvalues)
    np.testing.assert_allclose(fit.predict(fit.model.exog), fit.fittedvalues)
    with pytest.raises(ValueError, match="as controls="):
        fit.predict(X)


def test_rows_that_cannot_be_predicted(table):
    fit = refit(table, controls=["farm"])
    with pytest.raises(ValueError, match="needs 'x'"):
        fit.predict(table.drop(columns="x"))
    with pytest.raises(ValueError, match="never saw: 'peat'"):
        fit.predict(table.assign(soil="peat"))
    with pytest.warns(DataWarning, match="1 row of exog cannot be predicted"):
        predicted = fit.predict(table[:2].assign(farm=["f0", "new"]))
    assert predicted.isna().tolist() == [False, True]
    with pytest.raises(ValueError, match="no intercepts"):
        refit(table, table.y > 0, controls=["farm"]).predict(table)


def test_the_freedom_equals_its_dense_form():
    rng, groups = np.random.default_rng(0), np.repeat(range(6), [3, 5, 8, 13, 21, 34])
    design = np.c_[np.ones(84), rng.normal(rng.normal(size=(6, 2))[groups])]
    members, weights = np.eye(6)[groups], np.linalg.pinv(design)[1]
    noise = np.eye(84) + members @ members.T
    scores = members.T * weights @ (np.eye(84) - design @ np.linalg.pinv(design))
    spread = np.linalg.eigvalsh(scores @ noise @ scores.T)
    share = spread.sum() / (weights @ noise @ weights) * 6 / 5
    reach = stdtrit(spread.sum() ** 2 / (spread @ spread), 0.975) / np.sqrt(share)
    freedom = sandwich_freedom(design, None, Dependence(groups, 6, 0), [1])
    assert stdtrit(freedom, 0.975) == pytest.approx(reach)


def dependent_study(design, rng, rows=600):
    """x, the noise, and the options that declare their dependence."""
    place = np.arange(rows)
    if design == "series":
        return series(rng, rows, 0.8), series(rng, rows, 0.8), {"time": place}
    if design == "absorbed pairs":
        options = {"cluster": rng.integers(60, size=rows), "controls": pd.Categorical(place // 2)}
        return rng.normal(size=rows), rng.normal(size=rows)[place // 2], options
    groups = place % 6 if design == "six clusters" else np.log2(1 + place).astype(int)
    x, noise = rng.normal(size=(2, 10))[:, groups]
    return rng.normal(x), noise, {"cluster": groups}


@pytest.mark.parametrize("design", ["six clusters", "uneven clusters", "absorbed pairs", "series"])
def test_intervals_cover_and_exclude_zero(design):
    def interval(seed):
        x, noise, options = dependent_study(design, rng := np.random.default_rng(seed))
        result = icp({"x": x}, rng.normal(2 * x + noise), np.arange(600) // 300, **options)
        return result.refit(["x"]).conf_int().loc["x"]

    low, high = np.transpose([interval(seed) for seed in range(200)])
    assert_at_most((low > 2) | (high < 2))
    assert np.mean(low > 0) > 0.8


def test_intervals_of_counts_cover_where_absorbed_pairs_span_clusters():
    def missed(seed):
        x, noise, options = dependent_study("absorbed pairs", rng := np.random.default_rng(seed))
        y, env = rng.poisson(np.exp(noise + 0.5 * x)), np.arange(600) // 300
        fit = icp({"x": x}, y, env, family="poisson", screen=None, **options).refit(["x"])
        low, high = fit.conf_int().loc["x"]
        assert low > 0
        return not low < 0.5 < high

    assert_at_most([missed(seed) for seed in range(200)])
