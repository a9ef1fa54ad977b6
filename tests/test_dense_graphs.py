"""Graphs in which a variable has more neighbours than the shift model has candidates."""

import networkx as nx
import numpy as np
import pytest
import statsmodels.api as sm

from invcausal import discover, icp
from invcausal._shifts.search import regress_in_order, squared_statistics, swap
from invcausal.simulate import LinearSEM, Scenario, random_data, score
from tests.test_shifts import evidence_of, table


def test_swaps_agree_with_fresh_regressions():
    data = Scenario(6)(0)
    (evidence, variables, *_), _, _ = evidence_of(data)
    fits = regress_in_order(evidence, np.arange(7))
    for place in np.random.default_rng(0).integers(6, size=40):
        before = squared_statistics(fits).clip(max=12).sum()
        added = swap(fits, place)
        after = squared_statistics(regress_in_order(evidence, fits.order.copy()))
        assert added == pytest.approx(after.clip(max=12).sum() - before, abs=1e-6)
    columns = table(data).iloc[:, variables]
    columns = (columns - columns.groupby(data.env).transform("mean")).to_numpy()
    *causes, last = fits.order
    expected = sm.OLS(columns[:, last], columns[:, causes]).fit().tvalues
    np.testing.assert_allclose(np.sqrt(after[causes, last]), np.abs(expected), atol=0.1, rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("p", "degree"), [(19, 6), (19, 8), (39, 12)])
def test_dense_graphs_are_recovered(p, degree):
    data = random_data(p, degree=degree, rows=500, rng=7)
    outcome = score(discover(table(data), data.env), data.graph)
    assert outcome.precision >= 0.97
    assert outcome.recall >= 0.6


def test_a_target_with_twenty_parents():
    sem = LinearSEM(nx.DiGraph([*((f"x{i}", "y") for i in range(20)), ("y", "child")]))
    data = sem.sample(500, sem.random_interventions(8, rng=1), rng=1)
    whole = score(discover(table(data), data.env, evidence="all"), data.graph)
    assert (whole.missed, whole.false) == ((), ())
    likely = icp(data.X, data.y, data.env, max_nodes=100).likely_parents
    assert "child" not in likely
    assert len(likely) > 10


@pytest.mark.slow
@pytest.mark.parametrize(("p", "degree"), [(39, 20), (19, 14)])
def test_a_graph_too_dense_to_search_gives_no_false_edges(p, degree):
    data = random_data(p, degree=degree, rows=200, rng=2)
    graph = discover(table(data), data.env, evidence="all")
    assert score(graph, data.graph).precision >= 0.97
    assert "too dense" in graph.graph["note"]


@pytest.mark.slow
def test_the_restart_of_a_dense_search_keeps_to_max_size():
    data = random_data(39, degree=12, rows=500, rng=0)
    graph = discover(table(data), data.env, max_size=3, evidence="all")
    assert max(parents for _, parents in graph.in_degree) <= 3
