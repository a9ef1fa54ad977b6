"""Enumeration against the naive reference."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from invcausal import icp, invariance_test, simulate
from invcausal._icp.search import enumeration
from invcausal._models.mean import MeanModel
from invcausal._models.nested_fits import NestedModel
from tests import reference
from tests.awkward import FLAWS, awkward_problem

pytestmark = pytest.mark.filterwarnings("ignore::invcausal.DataWarning")

# Where a column is independent to within the rank tolerance, there is no single right answer.
CLEAR_FLAWS = tuple(flaw for flaw in FLAWS if flaw != "nearly collinear")


def assert_matches(result, pvalues):
    accepted = {subset for subset, pvalue in pvalues.items() if pvalue > result.alpha}
    assert set(result.accepted_sets) == accepted
    assert len(result.accepted_sets) == len(accepted)
    assert {subset for subset in pvalues if subset in result.accepted_sets} == accepted
    assert result.model_rejected == (not accepted)
    assert result.model_pvalue == pytest.approx(max(pvalues.values()), rel=1e-6, abs=1e-300)
    assert set(result.parents) == (frozenset.intersection(*accepted) if accepted else set())
    assert set(result.minimal_sets) == reference.minimal(accepted)
    for name in result.variables:
        best = max(pvalue for subset, pvalue in pvalues.items() if name not in subset)
        assert result.pvalues[name] == pytest.approx(best if accepted else 1, rel=1e-6, abs=1e-300)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test", "seed"),
    [
        (t, s)
        for t, n in [("linear", 60), ("classic", 15), ("ks", 10), ("rank", 10), ("mean", 60)]
        for s in range(n)
    ],
)
def test_awkward_problems(test, seed, monkeypatch):
    # Small batches and chunks, so that small problems cross their seams.
    monkeypatch.setattr(NestedModel, "most_varying", seed % 7)
    monkeypatch.setattr("invcausal._models.nested_fits.WORK_PER_CALL", 1 + seed % 2 * 10**9)
    if seed % 3:  # the fourth moments, even where they do not pay
        monkeypatch.setattr(MeanModel, "foreseen_passes", lambda *_: 0)
    monkeypatch.setattr(enumeration, "_CHUNK_WORK", 30_000)
    X, y, env = awkward_problem(seed, 6, rows=60, flaws=CLEAR_FLAWS)
    max_size = 2 if seed % 5 == 4 else None
    result = icp(X, y, env, test=test, max_size=max_size, alpha=[0.05, 0.01, 0.3][seed % 3])
    assert_matches(result, reference.all_pvalues(X, y, env, test, max_size))


@pytest.mark.slow
@pytest.mark.parametrize("test", ["linear", "mean"])
@pytest.mark.parametrize("noise", ["gaussian", "t5", "lognormal"])
def test_bounds_in_place_of_the_rows_change_no_decision(noise, test):
    data = simulate.random_data(9, rows=1500, noise=noise, rng=1)
    X, y, env = data.X, data.y, data.env
    alone = {
        frozenset(s): invariance_test(X[list(s)], y, env, test=test).pvalue
        for s in reference.subsets(list(X))
    }
    assert_matches(icp(X, y, env, test=test), alone)


@pytest.mark.parametrize("test", ["mean", "linear", "classic", "ks", "rank"])
def test_ties_in_discrete_data(test):
    rng = np.random.default_rng(0)
    env = np.repeat([0, 1, 2], 70)
    X = pd.DataFrame({"a": rng.binomial(3, 0.3 + 0.2 * env), "b": rng.integers(2, size=210)})
    y = X["a"].to_numpy() + rng.integers(4, size=210)
    assert_matches(icp(X, y, env, test=test), reference.all_pvalues(X, y, env, test))


def test_rank_test_is_scipys_without_ties():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=80), rng.normal(scale=1.6, size=120)
    result = invariance_test(np.empty((200, 0)), [*a, *b], [0] * 80 + [1] * 120, test="rank")
    assert result.pvalue == pytest.approx(2 * stats.ansari(a, b).pvalue)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_intervals_are_the_union_of_statsmodels(seed, monkeypatch):
    monkeypatch.setattr(NestedModel, "most_varying", seed % 6)
    X, y, env = awkward_problem(seed, 6, flaws=("categorical", "none"))
    result = icp(X, y, env, test="linear", alpha=0.01)
    ends = {}
    for subset in result.accepted_sets:
        design = pd.get_dummies(X[list(subset)], drop_first=True) if subset else X[[]]
        fit = sm.OLS(y, design.astype(float).assign(constant=1.0)).fit()
        for name in X:
            levels = sorted(set(X[name])) if isinstance(X[name][0], str) else []
            own = np.array([c == name or c.startswith(f"{name}_") for c in fit.params.index])
            for level in levels if len(levels) > 2 else [None]:
                contrast = own.astype(float)
                if level is not None:
                    contrast *= (fit.params.index == f"{name}_{level}") - fit.model.exog.mean(
                        axis=0
                    )
                interval = fit.t_test(contrast).conf_int(0.005)[0] if name in subset else [0, 0]
                ends.setdefault((name, level), []).extend(interval)
    assert bool(ends) != result.model_rejected
    for (name, level), values in ends.items():
        found = result.level_intervals[name][level] if level else result.confidence_intervals[name]
        assert found == pytest.approx((min(values), max(values)), abs=1e-9)
