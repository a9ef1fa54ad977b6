"""The likelihood ratio test of a model with a link, and the search by its bound."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from invcausal import icp
from invcausal._data.reading import read_problem
from invcausal._icp.search import solver
from invcausal._icp.search.enumeration import Plan
from invcausal._models.choice import choose_model
from invcausal._models.glm import invariance
from invcausal._models.glm.ratio import deviance_and_stakes, ratio_log_p
from invcausal._models.protocol import Chunk
from tests import reference
from tests.studies import FAMILIES, fit, study


def model_of(family, X, y, env):
    return choose_model(read_problem(X, y, env, family=family), "auto", family).model


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_ratio_follows_statsmodels(family):
    # Changes for which the p-value lies in the range that the test reports.
    X, y, env = study(family, 0, rows=300, change={"binomial": 2, "poisson": 0.7}.get(family, 1.2))
    X, sets = X[["dose"]], np.array([[0]])
    model = model_of(family, X, y, env)
    test, stakes = model.new_ratio_test(sets), np.empty(1)
    pooled = model.new_fit(model.tested, sets)
    ratio = deviance_and_stakes(model.tested, model.design, pooled, sets[0], stakes)
    ratio -= deviance_and_stakes(model.tested, test.design, test.fit, sets[0], stakes)

    within = X.assign(first=1.0 * (env == 1), second=1.0 * (env == 2))
    statistic = fit(family, y, within).llf - fit(family, y, X).llf
    if family == "poisson":
        lines = [sm.OLS(y[env == e], X[env == e].assign(one=1)).fit() for e in range(3)]
        statistic /= max(line.scale / line.model.endog.mean() for line in lines)
    expected = stats.chi2.sf(statistic, 4 if family == "multinomial" else 2) / 0.75
    assert 1e-9 < expected < 0.1
    assert model.to_pvalue(ratio_log_p(test, ratio, sets[0], 1)) == pytest.approx(expected, 1e-4)
    assert model.pvalue([0]) <= expected * 1.001


@pytest.mark.parametrize("family", FAMILIES)
def test_a_scan_skips_nothing_that_matters(family):
    model = model_of(family, *study(family, 0, noise=4))
    sets = [list(own) for own in reference.subsets(range(6))]
    log_ps = np.array([model.log_p(own) for own in sets])
    scan = model.scan(Chunk.of(sets), 0.05, 6, model.no_records())
    assert scan.accepted[:, 0].tolist() == (log_ps > model.to_log_p(0.05)).tolist()
    best = [log_ps[[j not in own for own in sets]].max() for j in range(7)]
    np.testing.assert_allclose(scan.best, best, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 10**6),
    change=st.sampled_from([0.0, 0.0, 1.5]),
    max_size=st.sampled_from([None, 2]),
)
def test_bounds_give_what_enumeration_gives(family, seed, change, max_size):
    data = study(family, seed, noise=5, change=change)
    options = {"family": family, "max_size": max_size, "screen": None, "max_nodes": None}
    listed = icp(*data, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(invariance, "DEFAULT_WORK", 0)
        patch.setattr(invariance, "_MOST_LISTED", 1)
        patch.setattr(solver, "_QUICK_WORK", 0)
        patch.setattr(Plan, "fits", lambda plan, budget: False)
        bounded = icp(*data, **options)
        assert bounded.exact
        assert bounded.model_rejected or bounded.conservative
        assert (bounded.parents, bounded.model_rejected) == (listed.parents, listed.model_rejected)
        assert bounded.min_parents_among(list(data.X)) == listed.min_parents_among(list(data.X))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_twenty_variables_are_searched_exactly(family):
    result = icp(*study(family, 0, rows=1500, noise=18), family=family, screen=None)
    assert (result.exact, result.parents) == (True, ("dose",))
    assert result.pvalues["dose"] <= 0.05
