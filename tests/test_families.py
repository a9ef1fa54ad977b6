"""Binary and count targets, and noise whose variance depends on the parents."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from invcausal import icp, invariance_test, simulate
from invcausal._linalg import vectors
from invcausal._models.pooled_sandwich import PooledSandwiches
from tests import reference
from tests.awkward import awkward_problem
from tests.targets import FAMILY, sample
from tests.test_calibration import assert_at_most
from tests.test_kernels import compiled

KINDS = ["logistic", "poisson", "overdispersed"]


def test_the_vector_exponential_and_logarithm():
    both = compiled(lambda x: (vectors.exp(x), vectors.log(np.exp(x))))
    for x in [*np.random.default_rng(0).uniform(-300, 300, 500), 0.0, 1e-9, -0.3466, 0.3466]:
        assert both(x) == pytest.approx((np.exp(x), x), rel=1e-12, abs=1e-15 * (abs(x) < 1))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "heteroscedastic"])
@pytest.mark.parametrize("seed", range(4))
def test_pvalues_and_intervals_follow_statsmodels(kind, seed):
    X, y, env, *_ = sample(kind, seed, p=4, environments=3, rows=400)
    family = {"logistic": "binomial", "heteroscedastic": "gaussian"}.get(kind, "poisson")
    result = icp(X, y, env, test="mean", family=family, alpha=0.01)
    pvalues = {
        s: reference.mean_pvalue(X[list(s)], y, env, family) for s in reference.subsets(list(X))
    }
    accepted = [s for s, pvalue in pvalues.items() if pvalue > 0.01]
    assert set(result.accepted_sets) == set(map(frozenset, accepted)) != set()
    for name in X:
        best = max(pvalue for s, pvalue in pvalues.items() if name not in s)
        assert result.pvalues[name] == pytest.approx(best, rel=1e-4, abs=1e-300)
        ends = []
        for subset in accepted:
            law = getattr(sm.families, family.title())()
            fit = sm.GLM(y, X[list(subset)].assign(one=1), law).fit(
                tol=1e-13, cov_type="nonrobust" if family == "binomial" else "HC0"
            )
            reach = (
                2.807033768
                * fit.bse
                * (1 if family == "binomial" else (len(y) / fit.df_resid) ** 0.5)
            )
            if family == "gaussian":  # the larger of the two standard errors, and Student's t
                plain = sm.OLS(y, X[list(subset)].assign(one=1)).fit().bse
                reach = stats.t.isf(0.0025, fit.df_resid) * np.maximum(reach / 2.807033768, plain)
            ends += [(fit.params + sign * reach).get(name, 0) for sign in (-1, 1)]
        assert result.confidence_intervals[name] == pytest.approx((min(ends), max(ends)), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "heteroscedastic"])
def test_size_false_parents_and_power(kind):
    family, rejected, false, lost, recall = FAMILY.get(kind, "auto"), [], [], [], []
    for seed in range(250):
        X, y, env, parents, _ = sample(kind, seed, p=6)
        result = icp(X, y, env, family=family, screen=None)
        rejected.append(invariance_test(X[list(parents)], y, env, family=family).pvalue <= 0.05)
        false.append(simulate.score(result, parents).any_false)
        lost.append(result.model_rejected)
        recall.append(simulate.score(result, parents).recall)
    for events in (rejected, false, lost):
        assert_at_most(events)
    assert np.mean(recall) > 0.1


def test_the_default_allows_noise_that_depends_on_a_parent():
    rng, env = np.random.default_rng(0), np.repeat([0, 1], 500)
    x = rng.normal(3 * env)
    y = x + rng.normal(size=1000) * np.sqrt(0.5 + 0.5 * x**2)
    assert icp(x, y, env, test="linear").model_rejected
    result = icp(x, y, env)
    assert (result.parents, result.test, invariance_test(x, y, env).test) == ((0,), "mean", "mean")
    assert result.refit().cov_type == "HC1"


@pytest.mark.slow
def test_only_the_linear_test_rejects_a_change_of_spread():
    samples = [sample("spread", seed)[:3] for seed in range(60)]
    assert_at_most([icp(*data).model_rejected for data in samples])
    assert np.mean([icp(*data, test="linear").model_rejected for data in samples]) > 0.7


def test_any_two_values_are_the_same_binary_target():
    X, y, env, *_ = sample("logistic", 0)
    clean = icp(X, y, env)
    assert (clean.family, clean.test) == ("binomial", "mean")
    for form in (y > 0, 2 * y - 1, 1e9 + y, np.where(y, "yes", "no"), pd.Categorical(y, [0, 1])):
        result = icp(X, form, env)
        assert result.pvalues == pytest.approx(clean.pvalues)
        assert result.confidence_intervals["x1"] == pytest.approx(clean.confidence_intervals["x1"])
    expected = sm.Logit(y, sm.add_constant(X[["x1", "x2"]])).fit(disp=False).params
    np.testing.assert_allclose(clean.refit(["x1", "x2"]).params, expected, rtol=1e-6)


@pytest.mark.parametrize("test", ["auto", "classic"])
def test_a_set_that_separates_the_classes_is_invariant_with_an_infinite_effect(test):
    rng, env = np.random.default_rng(0), np.repeat([0, 1, 2], 200)
    X = pd.DataFrame({"dose": rng.normal(env - 1), "noise": rng.normal(size=600)})
    result = icp(X, X["dose"].to_numpy() > 0.2, env, test=test)
    assert (result.parents, result.model_pvalue) == (("dose",), 1.0)
    assert result.confidence_intervals["dose"] == (-np.inf, np.inf)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_level_with_no_events_leaves_the_other_effects_alone(family):
    rng, env = np.random.default_rng(0), np.repeat([0, 1, 2], 400)
    X = pd.DataFrame({"dose": rng.normal(env - 1), "immune": rng.random(1200) < 0.5 - 0.2 * env})
    y = (
        (X["dose"] + rng.logistic(size=1200) > 0) & ~X["immune"]
        if family == "binomial"
        else rng.poisson(np.exp(X["dose"])) * ~X["immune"]
    )
    result = icp(X, np.asarray(y, float), env, family=family)
    assert result.parents == ("dose", "immune")
    assert result.confidence_intervals["immune"] == (-np.inf, np.inf)
    low, high = result.confidence_intervals["dose"]
    assert 0.6 < low < 1 < high < 1.4


def test_counts_of_any_size():
    X, y, env, *_ = sample("poisson", 0)
    clean, large = icp(X, y, env, family="poisson"), icp(X * 1e9, y * 1e9, env, family="poisson")
    assert large.pvalues == pytest.approx(clean.pvalues, rel=1e-5)
    assert large.refit([]).params.iloc[0] == pytest.approx(np.log(1e9 * y.mean()))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2], {"family": "binomial"}, "two values, but 'y' has 0, 1 and 2"),
        ([-1, 1, 2], {"family": "poisson"}, "needs counts, but 'y' has -1"),
        (["a", "b"], {"family": "poisson"}, "needs counts, but 'y' has 'a'"),
        ([0, 1], {"test": "ks"}, "for a binomial target those differ"),
        ([0, 1, 2], {"test": "classic", "family": "poisson"}, "for a poisson target"),
    ],
)
def test_a_target_that_does_not_suit_the_options(y, options, message):
    with pytest.raises(ValueError, match=message):
        icp(np.arange(60.0), np.resize(y, 60), np.arange(60) // 30, **options)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_name_of_a_level_with_no_events_does_not_matter(family):
    rng, env = np.random.default_rng(0), np.repeat([0, 1, 2], 200)
    dose, group = rng.normal(env - 1), rng.choice(["m", "p"], 600)
    y = dose + rng.logistic(size=600) > 0 if family == "binomial" else rng.poisson(np.exp(dose))
    rare = np.isin(range(600), [5, 6, 300])
    y = y * ~rare
    first, last = (
        invariance_test({"dose": dose, "g": np.where(rare, name, group)}, y, env, family=family)
        for name in "az"
    )
    others = {"dose": dose[~rare], "g": group[~rare]}
    without = invariance_test(others, y[~rare], env[~rare], family=family)
    assert first.pvalue == pytest.approx(last.pvalue) == pytest.approx(without.pvalue)


@pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
@pytest.mark.parametrize("seed", range(9))
def test_sandwiches_from_the_fourth_moments_are_those_from_the_rows(seed, monkeypatch):
    X, y, env = awkward_problem(seed, 6, flaws=("categorical", "collinear", "none"))
    rows = np.arange(len(X))
    about_rows = [{}, {"cluster": rows // 3}, {"weights": 1 + rows % 4}][seed % 3]
    ends = []
    for work in (0, np.inf):
        monkeypatch.setattr(PooledSandwiches, "_work_by_moments", lambda *_, work=work: work)
        result = icp(X, y, env, alpha=1e-200, screen=None, **about_rows)
        ends.append(list(result.confidence_intervals.values()))
    assert len(ends[0]) == X.shape[1]
    np.testing.assert_allclose(*ends, rtol=1e-6, atol=1e-9)
