import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from invcausal.simulate import Do, Scale, Shift, random_data, random_sem


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    p=st.integers(3, 25),
    density=st.floats(0, 1),
    min_weight=st.floats(0, 1),
    hidden=st.integers(0, 2),
    seed=st.integers(0, 2**32),
)
def test_every_draw_belongs_to_the_family(p, density, min_weight, hidden, seed):
    degree = 1.5 + density * (p - 1.5)
    data = random_data(p, rows=2, degree=degree, min_weight=min_weight, hidden=hidden, rng=seed)
    graph, columns = data.graph, [f"x{j + 1}" for j in range(p)]
    observed = graph.subgraph([*columns, "y"])

    assert list(data.X) == columns
    assert nx.is_directed_acyclic_graph(graph)
    assert observed.number_of_edges() == round(degree * (p + 1) / 2)
    assert data.parents == tuple(name for name in columns if graph.has_edge(name, "y"))
    assert len(data.parents) >= 2
    assert graph.out_degree("y") >= 1
    assert all(min_weight <= abs(weight) <= 1 for *_, weight in graph.edges(data="weight"))
    assert all(0.5 <= variance <= 1.5 for _, variance in graph.nodes(data="variance"))

    confounders = set(graph) - set(observed)
    assert len(confounders) == hidden
    for node in confounders:
        assert graph.nodes[node]["hidden"]
        assert graph.in_degree(node) == 0
        assert "y" in graph[node]
        assert len(graph[node].keys() & columns) == np.ceil(degree)

    sizes = [len(changes) for changes in data.interventions.values()]
    assert sizes == [0] + 4 * [max(1, round(p / 5))]
    assert all(set(changes) <= set(columns) for changes in data.interventions.values())


def test_column_order_says_nothing_about_causal_order():
    sems = [random_sem(8, rng=seed) for seed in range(400)]
    forward = [
        np.mean([a < b for a, b in sem.graph.subgraph(sem.covariates).edges]) for sem in sems
    ]
    assert stats.ttest_1samp(forward, 0.5).pvalue > 1e-4
    parents = pd.Series([name for sem in sems for name in sem.parents]).value_counts()
    assert len(parents) == 8
    assert stats.chisquare(parents).pvalue > 1e-4


def test_parameters_follow_their_stated_laws():
    sem = random_sem(1000, min_weight=0.2, rng=0)
    weights = np.array([weight for *_, weight in sem.graph.edges(data="weight")])
    variances = [variance for _, variance in sem.graph.nodes(data="variance")]
    shifts, scales = zip(*sem.random_interventions(2, share=1, rng=1)[1].values(), strict=True)
    assert len(shifts) == 1000
    assert stats.binomtest((weights > 0).sum(), len(weights)).pvalue > 1e-4
    for draws, law in [
        (abs(weights), stats.uniform(0.2, 0.8)),
        (variances, stats.uniform(0.5, 1)),
        ([shift.by for shift in shifts], stats.norm(0, 2)),
        ([scale.by for scale in scales], stats.uniform(1, 1)),
    ]:
        assert stats.kstest(draws, law.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("kind", "types"),
    [("shift+scale", [Shift, Scale]), ("shift", [Shift]), ("scale", [Scale]), ("do", [Do])],
)
def test_each_kind_leaves_the_targets_mechanism_alone(kind, types):
    data = random_data(rows=2000, kind=kind, noise="uniform", rng=0)
    used = {tuple(map(type, s)) for env in data.interventions.values() for s in env.values()}
    assert used == {tuple(types)}

    residuals = data.y - data.X[list(data.parents)] @ pd.Series(data.coefficients)
    half_width = np.sqrt(3 * data.graph.nodes["y"]["variance"])
    for _, group in residuals.groupby(data.env):
        assert stats.kstest(group, stats.uniform(-half_width, 2 * half_width).cdf).pvalue > 1e-4


def test_a_seed_fixes_the_draw_and_a_generator_advances():
    rng = np.random.default_rng(5)
    seeded, first, second = random_data(rng=5), random_data(rng=rng), random_data(rng=rng)
    assert seeded.X.equals(first.X)
    assert seeded.y.equals(first.y)
    assert seeded.interventions == first.interventions
    assert nx.utils.graphs_equal(seeded.graph, first.graph)
    assert not first.y.equals(second.y)


def test_wide_models_need_no_dense_matrix():
    p = 5000
    tracemalloc.start()
    try:
        data = random_data(p, environments=2, rows=5, rng=0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert data.X.shape == (10, p)
    assert peak < p * p


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"p": 2}, ValueError, "p must be at least 3"),
        ({"p": 8.5}, TypeError, "p must be an integer"),
        ({"p": 4, "degree": 5}, ValueError, "With p=4, degree must be at most 4"),
        ({"degree": 0.4}, ValueError, "2 edges on 9 nodes.*Raise degree"),
        ({"p": 5000, "degree": 0.0012}, ValueError, "3 edges on 5001 nodes.*Raise degree"),
        ({"min_weight": 2}, ValueError, "min_weight must be at most 1"),
        ({"hidden": -1}, ValueError, "hidden must be at least 0"),
        ({"environments": 0}, ValueError, "environments must be at least 1"),
        ({"kind": "soft"}, ValueError, "kind must be one of"),
    ],
)
def test_impossible_request(options, error, message):
    with pytest.raises(error, match=message):
        random_data(**options, rng=0)
