"""Multinomial, ordinal and Cox outcomes, and every model with a link on real kinds of table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

from invcausal import icp, invariance_test
from tests.studies import FAMILIES, fit, study

NEW = FAMILIES[2:]
REACH = stats.norm.isf(0.001 / 4)


def only_dose(family, X, y, env, **options):
    """A result whose one accepted set is {dose}."""
    result = icp(X[["dose"]], y, env, family=family, alpha=0.001, screen=None, **options)
    assert result.parents == ("dose",)
    return result


def dose_effect(family, fitted):
    """The slope and its standard error; with classes, the last one's against the first."""
    place = (0, -1) if family == "multinomial" else 0
    return np.asarray(fitted.params)[place], np.asarray(fitted.bse)[place]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["ordinal", "cox"])
def test_intervals_and_refit_follow_statsmodels(family):
    X, y, env = study(family, 0)
    result, (slope, error) = (
        only_dose(family, X, y, env),
        dose_effect(family, fit(family, y, X[["dose"]])),
    )
    expected = slope - REACH * error, slope + REACH * error
    assert result.confidence_intervals["dose"] == pytest.approx(expected, rel=1e-4)
    assert dose_effect(family, result.refit()) == pytest.approx((slope, error), rel=1e-4)


@pytest.mark.slow
def test_each_class_is_set_against_the_average_class():
    X, y, env = study("multinomial", 0)
    result = only_dose("multinomial", X, np.array(["bus", "car", "foot"])[y], env)
    fitted = fit("multinomial", y, X[["dose"]])
    covariance = np.asarray(fitted.cov_params())[::2, ::2]
    contrasts = (np.eye(3) - np.bincount(y) / len(y))[:, 1:]
    for label, contrast in zip(["bus", "car", "foot"], contrasts, strict=True):
        slope = contrast @ fitted.params.loc["dose"]
        reach = REACH * np.sqrt(contrast @ covariance @ contrast)
        assert result.class_intervals["dose"][label] == pytest.approx(
            (slope - reach, slope + reach), rel=1e-5
        )
    np.testing.assert_allclose(result.refit().params.loc["dose"], fitted.params.loc["dose"], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binomial", "poisson", "ordinal", "cox"])
def test_clustered_intervals_follow_statsmodels(family):
    X, y, env = study(family, 0, rows=1500, cluster=10)
    groups = np.arange(1500) // 10
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    fitted = fit(family, y, X[["dose"]], **{} if family == "cox" else options)
    slope, error = dose_effect(family, fitted)
    if family == "cox":  # PHReg's clustered errors are NaN on these data
        error = np.sqrt(cox_sandwich(X, y, groups))
    result = only_dose(family, X, y, env, cluster=groups)
    reach = stats.t.isf(0.001 / 4, 149) * error * np.sqrt(150 / 149)
    low, high = result.confidence_intervals["dose"]
    assert (low + high) / 2 == pytest.approx(slope, rel=1e-5)
    assert (high - low) / 2 == pytest.approx(reach, rel=1e-3)
    assert np.asarray(result.refit().bse)[int(family in FAMILIES[:2])] == pytest.approx(
        error, rel=0.01
    )


def cox_sandwich(X, y, groups):
    """Of Cox's slope, from each cluster's pull on it, by the partial likelihood with weights."""
    order = np.argsort(-y[:, 0])
    x, events, groups = X["dose"].to_numpy()[order], y[order, 1], groups[order]

    def score(slope, weights):
        risk = weights * np.exp(slope * x)
        return weights * events @ (x - np.cumsum(risk * x) / np.cumsum(risk))

    ones = np.ones(len(x))
    slope = optimize.brentq(score, -3, 3, args=(ones,))
    pulls = [score(slope, ones + 1e-6 * (groups == g)) for g in np.unique(groups)]
    return np.sum(np.square(pulls)) / score(slope + 1e-6, ones) ** 2


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_weight_counts_as_so_many_rows_in_the_estimate(family):
    X, y, env = study(family, 1, rows=300)
    weights = np.random.default_rng(0).integers(1, 4, 300)
    rows = np.repeat(np.arange(300), weights)
    if family == "cox":  # copies of a row are no ties
        expected = sm.PHReg(y[rows, 0], X.iloc[rows, :1], y[rows, 1]).fit().params[0]
    else:
        expected = dose_effect(family, fit(family, y[rows], X[["dose"]].iloc[rows]))[0]
    result = icp(X, y, env, family=family, weights=weights, screen=None)
    assert result.refit(["dose"]).params.iloc[-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_a_control_of_many_levels_follows_statsmodels(family):
    person = np.arange(600) % 100
    X, y, env = study(family, 0, offset=np.random.default_rng(1).normal(size=100)[person])
    if family == "binomial":
        mixed = pd.Series(y).groupby(person).transform("std").to_numpy() > 0
        model = ConditionalLogit(y[mixed], X[mixed], groups=person[mixed])
        expected = model.fit(method="newton", disp=False).params
    elif family == "poisson":
        design = np.hstack([X, np.eye(100)[person]])
        expected = sm.GLM(y, design, sm.families.Poisson()).fit().params[:2]
    else:
        expected = sm.PHReg(y[:, 0], X, y[:, 1], strata=person).fit().params
    result = icp(X, y, env, family=family, controls=pd.Categorical(person), screen=None)
    np.testing.assert_allclose(result.refit(list(X)).params, expected, rtol=1e-5)


@pytest.mark.parametrize("family", NEW)
def test_a_numeric_control_is_in_every_fit(family):
    age = np.random.default_rng(1).normal(2 * (np.arange(600) // 200 == 1))
    X, y, env = study(family, 0, offset=age - 1)
    result = only_dose(family, X, y, env, controls=pd.Series(age, name="age"))
    expected = dose_effect(family, fit(family, y, X[["dose"]].assign(age=age)))[0]
    if family == "multinomial":
        first, _, last = result.class_intervals["dose"].values()
        assert np.mean(last) - np.mean(first) == pytest.approx(expected, rel=1e-5)
    else:
        assert np.mean(result.confidence_intervals["dose"]) == pytest.approx(expected, rel=1e-5)
    assert icp(X[["dose"]], y, env, family=family, cluster=False).model_rejected


def test_a_few_ties_follow_efron():
    X, y, env = study("cox", 0, rows=240)
    y[:, 0] = stats.rankdata(y[:, 0]) // 5
    slope = fit("cox", y, X[["dose"]]).params[0]
    interval = only_dose("cox", X, y, env).confidence_intervals["dose"]
    assert np.mean(interval) == pytest.approx(slope, rel=1e-6)


def test_many_ties_are_grouped_times():
    X, y, env = study("cox", 0)
    y = np.column_stack([np.minimum(np.ceil(3 * y[:, 0]), 4), y[:, 1] * (y[:, 0] < 4 / 3)])
    row, visit = np.nonzero(y[:, :1] > np.arange(4))
    design = np.column_stack([X["dose"].to_numpy()[row], np.eye(4)[visit]])
    happened = y[row, 1] * (y[row, 0] == visit + 1)
    slope = sm.GLM(happened, design, sm.families.Binomial(sm.families.links.CLogLog())).fit()
    result = only_dose("cox", X, y, env)
    assert np.mean(result.confidence_intervals["dose"]) == pytest.approx(slope.params[0], rel=1e-5)
    assert np.asarray(result.refit().params)[0] == pytest.approx(slope.params[0], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cluster", [1, 5])
def test_size_and_power(family, cluster):
    options = {"family": family, "cluster": cluster > 1 and np.arange(600) // cluster}

    def rejections(runs, change):
        samples = (study(family, seed, change=change, cluster=cluster) for seed in range(runs))
        return sum(
            invariance_test(X["dose"], y, env, **options).pvalue <= 0.05 for X, y, env in samples
        )

    assert rejections(150, 0.0) <= stats.binom.isf(0.001, 150, 0.05)
    assert rejections(20, 1.0) >= 15


@pytest.mark.parametrize("family", NEW)
def test_the_parent_is_found_and_the_child_is_not(family):
    result = icp(*study(family, 0, rows=1500, noise=2), family=family)
    assert (result.family, result.parents, result.contested) == (family, ("dose",), {})
    frame = result.to_frame().set_index("variable")
    assert frame["role"].tolist() == ["parent", "other", "other", "other"]
    assert tuple(frame.loc["dose", ["low", "high"]]) == result.confidence_intervals["dose"]
    assert frame["pvalue"].to_dict() == result.pvalues


@pytest.mark.parametrize("family", NEW)
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6))
def test_order_units_and_labels_do_not_matter(family, seed):
    (X, y, env), rng = study(family, seed, rows=300, noise=1), np.random.default_rng(seed)
    recoded = {
        "multinomial": lambda: rng.permutation(list("abc"))[y],
        "ordinal": lambda: pd.Categorical.from_codes(3 - y, list("zxyw"), ordered=True),
        "cox": lambda: np.column_stack([7 * y[:, 0] ** 3, y[:, 1]]),
    }[family]()
    rows, options = rng.permutation(300), {"screen": None, "cluster": False}
    other = icp(
        1e6 * X.iloc[rows, ::-1].reset_index(drop=True) + 5,
        recoded[rows],
        -env[rows],
        family="cox" if family == "cox" else "auto",
        **options,
    )
    assert other.family == family
    assert other.pvalues == pytest.approx(icp(X, y, env, family=family, **options).pvalues, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", NEW)
@pytest.mark.parametrize("sampling", ["plain", "weights", "cluster", "controls"])
def test_the_diagnosis_names_the_site(family, sampling):
    X, y, env = study(family, 0, rows=1500, change=1.5)
    rng = np.random.default_rng(0)
    options = {
        "plain": {},
        "weights": {"weights": rng.uniform(0.5, 2, 1500)},
        "cluster": {"cluster": np.arange(1500) // 3},
        "controls": {"controls": pd.Categorical(np.arange(1500) % 50)},
    }[sampling]
    result = icp(X[["dose"]], y, env, family=family, screen=None, **options)
    diagnosis = result.diagnose()
    assert result.model_rejected
    assert (diagnosis.environment, diagnosis.kind, diagnosis.rescued) == (1, "level", True)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_own_test_gets_the_outcome_and_the_controls(family):
    (X, y, env), seen = study(family, 0, rows=60), {}
    age = np.random.default_rng(1).normal(size=60)

    def own(columns, outcome, codes):
        seen[columns.shape[1]] = columns, outcome, codes
        return 0.5

    icp(X, y, env, family=family, test=own, controls=age, screen=None)
    for found, expected in zip(seen[3], (X.assign(age=age), y, env), strict=True):
        np.testing.assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="cannot allow for weights"):
        icp(X, y, env, family=family, test=own, weights=np.exp(age))


TIMES = np.arange(1.0, 61)


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        (TIMES, "cox", "two columns, the time and then the event"),
        (np.c_[TIMES, 0 * TIMES], "cox", "no events"),
        (np.c_[TIMES - 5, TIMES % 2], "cox", "4 negative times"),
        (np.c_[TIMES % 2, TIMES], "cox", "the time first and then the event"),
        (np.c_[TIMES, TIMES % 2], "auto", "pass family='cox'"),
        (np.resize(["low", "mid", "high"], 60), "ordinal", "needs their order"),
        (np.resize(["low", "mid", "high"], 60), "gaussian", "has 3 classes"),
        (TIMES, "multinomial", "At most 30 unordered"),
    ],
)
def test_an_outcome_that_does_not_suit_its_family(y, family, message):
    with pytest.raises(ValueError, match=message):
        icp(np.sin(TIMES), y, TIMES % 4 < 2, family=family)


@pytest.mark.parametrize("gap", [1.0, 1.02, 1.1])
@pytest.mark.parametrize("rows", [60, 300])
def test_a_shifted_uniform_target_is_not_taken_for_a_binned_one(gap, rows):
    rng, env = np.random.default_rng(0), np.repeat([0, 1, 2], rows)
    dose = gap * env
    assert icp(dose, dose + rng.random(3 * rows), env, screen=None).parents == (0,)


@pytest.mark.slow
def test_a_large_table_is_diagnosed_from_a_sample_and_judged_on_all_rows():
    X, y, env = study("binomial", 0, rows=60_000, noise=6, change=0.3)
    result = icp(X.drop(columns="marker"), y, env, screen=None)
    diagnosis = result.diagnose()
    assert (diagnosis.environment, diagnosis.kind, diagnosis.rescued) == (1, "level", True)
    names, pvalue = next(iter(diagnosis.sets.items()))
    assert pvalue == pytest.approx(invariance_test(X[list(names)], y, env).pvalue, rel=1e-3)


def test_scikit_survivals_outcome_has_the_event_first():
    X, y, env = study("cox", 0)
    records = np.rec.fromarrays([y[:, 1] > 0, y[:, 0]], names=["status", "days"])
    result = icp(X, records, env, family="cox")
    assert (result.target, result.pvalues) == ("days", icp(X, y, env, family="cox").pvalues)
