"""The tests of conditional independence behind jci and lcd."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from invcausal import invariance_test
from invcausal._jci.contexts import read_with_contexts
from invcausal._jci.independence.linear import LinearIndependence
from invcausal._jci.independence.typed import mantel_haenszel_log_p
from invcausal.simulate import random_data
from invcausal.simulate.interventions import LAWS
from tests import reference
from tests.test_calibration import assert_at_most


def pvalue(X, env, question, exogenous=True, floor=-np.inf):
    system = read_with_contexts(X, env, 0 if np.ndim(env) == 1 else None)
    return np.exp(LinearIndependence(system, exogenous).log_ps(np.array([question]), floor)[0])


@given(st.integers(0, 10**6), st.integers(0, 3), st.sampled_from([(), (7,), (6, 7, 8)]))
def test_two_variables_are_tested_within_the_strata_of_the_given_contexts(seed, size, contexts):
    data = random_data(6, environments=4, rows=[150, 90, 200, 60], degree=1.5, rng=seed)
    X, env = data.X.to_numpy(), data.env.to_numpy()
    strata = np.where(np.isin(env + 5, contexts), env, 0)
    expected = reference.partial_correlation_pvalue(X[:, 0], X[:, 1], X[:, 2 : 2 + size], strata)
    found = pvalue(X, env, [0, 1, *range(2, 2 + size), *contexts], exogenous=False)
    found, expected = np.log(np.maximum([found, expected], 1e-12))
    assert found == pytest.approx(expected, rel=0.01, abs=1e-3)


@given(st.integers(0, 10**6), st.integers(0, 3), st.sampled_from(["gaussian", "lognormal"]))
def test_a_context_is_tested_as_invariance_against_the_baseline(seed, size, noise):
    data = random_data(6, environments=3, rows=[200, 80, 600], noise=noise, rng=seed)
    X, env = data.X.to_numpy(), data.env.to_numpy()
    rows = env != 1
    expected = invariance_test(X[rows, 1 : 1 + size], X[rows, 0], env[rows], test="linear").pvalue
    question = [0, 7, *range(1, 1 + size)]
    assert pvalue(X, env, question) == pytest.approx(expected, rel=1e-6, abs=1e-300)
    assert (pvalue(X, env, question, floor=np.log(0.01)) <= 0.01) == (expected <= 0.01)


def test_the_strata_of_a_design_are_combined_by_fishers_method():
    rng = np.random.default_rng(0)
    env, X = (
        pd.DataFrame(rng.integers(3, size=(900, 2)), columns=["a", "b"]),
        rng.normal(size=(900, 2)),
    )
    parts = [
        invariance_test(X[rows, 1:], X[rows, 0], env.a[rows].to_numpy(), test="linear").pvalue
        for rows in (env.b == value for value in range(3))
    ]
    assert pvalue(X, env, [0, 2, 1]) == pytest.approx(stats.combine_pvalues(parts).pvalue)


def chain(rng, noise, change=None):
    """context -> x0 -> x1 -> x2, and perhaps the context changes x1 too."""
    env = np.repeat([0, 1], 300)
    x0 = (1 + env) * LAWS[noise](rng, 600) + (change != "slope") * env
    slope, spread = 1 + 0.5 * env * (change == "slope"), 1 + 0.6 * env * (change == "spread")
    x1 = slope * x0 + spread * LAWS[noise](rng, 600) + 0.6 * env * (change == "level")
    return np.column_stack([x0, x1, x1 + LAWS[noise](rng, 600)]), env


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["gaussian", "t3", "lognormal"])
@pytest.mark.parametrize("question", [[1, 3, 0], [2, 3, 1], [0, 2, 1]])
def test_size(noise, question):
    rng = np.random.default_rng(1)
    assert_at_most([pvalue(*chain(rng, noise), question) <= 0.05 for _ in range(400)], 0.05)


@pytest.mark.parametrize("change", ["level", "slope", "spread"])
def test_a_context_shows_in_each_kind_of_change(change):
    rng = np.random.default_rng(2)
    assert (
        np.mean([pvalue(*chain(rng, "gaussian", change), [1, 3, 0]) <= 0.01 for _ in range(50)])
        > 0.9
    )


def test_a_correlation_that_changes_sign_is_seen():
    rng, env = np.random.default_rng(3), np.repeat([0, 1], 300)
    x, noise = rng.normal(size=(2, 600))
    assert pvalue(np.column_stack([x, (env - 0.5) * x + noise]), env, [0, 1]) < 1e-6


@pytest.mark.slow
def test_independent_contexts_meet_in_their_common_effect():
    rng, rejected = np.random.default_rng(4), []
    for _ in range(200):
        env = pd.DataFrame({"a": rng.integers(2, size=600), "b": rng.integers(3, size=600)})
        X = (2 * env.a + env.b + rng.normal(size=600)).to_frame("x")
        rejected.append(pvalue(X, env, [1, 2], False) <= 0.05)
        assert pvalue(X, env, [1, 2, 0], False) < 1e-6
    assert_at_most(rejected, 0.05)


def test_a_variable_that_the_given_ones_determine_has_no_answer():
    X, env = chain(np.random.default_rng(5), "gaussian")
    X = np.column_stack([X, X[:, 0] - X[:, 1]])
    assert np.isnan(pvalue(X, env, [3, 2, 0, 1]))
    assert np.isnan(pvalue(X, env, [3, 4, 0, 1]))


@pytest.mark.slow
def test_a_categorical_variable_is_tested_whatever_its_first_level():
    rng, rejected = np.random.default_rng(6), []
    for _ in range(200):
        kind, env = rng.choice(4, 600, p=[0.05, 0.15, 0.3, 0.5]), np.repeat([0, 1], 300)
        a = 2.0 * (kind == 0) + env + rng.normal(size=600)
        X = pd.DataFrame({"kind": pd.Categorical(kind), "a": a, "b": a + rng.normal(size=600)})
        X["c"] = kind + rng.normal(size=600)
        rejected.append([pvalue(X, env, q) <= 0.05 for q in ([0, 2, 1], [0, 4], [1, 3, 0])])
        assert pvalue(X, env, [0, 1]) < 1e-3
    for events in np.transpose(rejected):
        assert_at_most(events, 0.05)
    renamed = X.assign(kind=pd.Categorical(3 - kind))
    assert pvalue(renamed, env, [0, 2, 1]) == pytest.approx(pvalue(X, env, [0, 2, 1]))


def test_the_table_test_is_mantel_and_haenszels():
    from statsmodels.stats.contingency_tables import StratifiedTable

    rng = np.random.default_rng(0)
    cells, first = rng.integers(30, size=400), rng.integers(2, size=400)
    second = 1 * (rng.random(400) < 0.2 + 0.1 * first + cells / 60)
    tables = np.zeros((2, 2, 30))
    np.add.at(tables, (first, second, cells), 1)
    expected = StratifiedTable(tables).test_null_odds().pvalue
    assert np.exp(mantel_haenszel_log_p(first, second, cells)) == pytest.approx(expected)


@pytest.mark.parametrize("cells", [3, 150])
def test_the_table_tests_size_and_power_with_three_labels(cells):
    def rejects(seed, copied):
        rng = np.random.default_rng(seed)
        cell = rng.integers(cells, size=600)
        first, second = (cell + rng.binomial(2, 0.3, (2, 600))) % 3
        second = np.where(rng.random(600) < copied, first, second)
        return mantel_haenszel_log_p(first, second, cell) < np.log(0.05)

    assert 0.03 < np.mean([rejects(seed, 0) for seed in range(1000)]) < 0.07
    assert np.mean([rejects(seed, 0.2) for seed in range(100)]) > 0.8
