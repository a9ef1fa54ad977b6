import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from invcausal.simulate import Do, LinearSEM, Scale, Shift, random_sem


@pytest.fixture
def chain():
    """a -> b -> y -> c, with the nodes listed against the causal order."""
    graph = nx.DiGraph()
    graph.add_nodes_from(["c", "y", ("b", {"variance": 4}), "a"])
    graph.add_weighted_edges_from([("a", "b", 0.5), ("b", "y", -2)])
    graph.add_edge("y", "c")
    return graph


def noise_terms(data):
    """Undo the equations of the chain."""
    a, b, c, y = data.X.a, data.X.b, data.X.c, data.y
    return pd.DataFrame({"a": a, "b": b - 0.5 * a, "y": y + 2 * b, "c": c - y})


@pytest.mark.parametrize("hidden", [0, 2])
def test_covariance_is_the_analytic_one(hidden):
    rows = 100_000
    sem = random_sem(6, hidden=hidden, rng=0)
    effects = np.linalg.inv(np.eye(len(sem.graph)) - nx.to_numpy_array(sem.graph))
    variances = np.diag([variance for _, variance in sem.graph.nodes(data="variance")])
    expected = (effects.T @ variances @ effects)[:7, :7]
    standard_error = np.sqrt((np.outer(np.diag(expected), np.diag(expected)) + expected**2) / rows)

    data = sem.sample(rows, [{}], rng=1)
    covariance = np.cov(np.column_stack([data.X, data.y]), rowvar=False)
    assert np.abs((covariance - expected) / standard_error).max() < 5


@pytest.mark.parametrize(
    ("node", "change", "shift", "scale"),
    [
        ("b", Shift(3), 3, 1),
        ("b", Scale(2), 0, 2),
        ("b", [Shift(3), Scale(2)], 3, 2),
        ("b", [Scale(2), Shift(3)], 3, 2),
        ("b", [Shift(1), Scale(2), Shift(2), Scale(3)], 3, 6),
        ("y", Shift(-1), -1, 1),
    ],
)
def test_soft_interventions_change_one_noise_term_in_one_environment(
    chain, node, change, shift, scale
):
    sem = LinearSEM(chain)
    expected = noise_terms(sem.sample(20, [{}, {}, {}], rng=0))
    data = sem.sample(20, [{}, {node: change}, {}], rng=0)
    expected.loc[data.env == 1, node] = shift + scale * expected[node]
    np.testing.assert_allclose(noise_terms(data), expected, atol=1e-12)


@pytest.mark.parametrize("sd", [0, 3])
def test_do_cuts_incoming_edges_and_spares_other_mechanisms(chain, sd):
    sem = LinearSEM(chain)
    before = noise_terms(sem.sample(20, [{}, {}], rng=0))
    data = sem.sample(20, [{}, {"b": Do(7, sd)}], rng=0)
    after, held = noise_terms(data), data.env == 1
    np.testing.assert_allclose(data.X.b[held], 7 + sd * before.b[held] / 2)
    np.testing.assert_allclose(after[~held], before[~held])
    np.testing.assert_allclose(after[["a", "y", "c"]], before[["a", "y", "c"]], atol=1e-12)


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        ("gaussian", stats.norm()),
        ("uniform", stats.uniform()),
        ("laplace", stats.laplace()),
        ("t5", stats.t(5)),
        ("t3", stats.t(3)),
        ("lognormal", stats.lognorm(1)),
    ],
)
def test_noise_is_the_named_law_standardised(noise, law):
    # The sample variance of t3 has no standard error, so compare whole distributions.
    data = LinearSEM(nx.DiGraph([("y", "x")]), noise=noise).sample(100_000, [{}], rng=0)
    assert stats.kstest(law.mean() + law.std() * data.y, law.cdf).pvalue > 1e-4


def test_custom_noise_is_scaled_by_each_nodes_standard_deviation(chain):
    data = LinearSEM(chain, noise=lambda rng, size: np.ones(size)).sample(1, [{}])
    assert data.X.iloc[0].to_dict() == {"c": -3, "b": 2.5, "a": 1}
    assert data.y.item() == -4


def test_sample_layout(chain):
    data = LinearSEM(chain).sample([2, 1], {"control": {}, "drug": {"a": Shift(1)}}, rng=0)
    assert list(data.X) == ["c", "b", "a"]
    assert set(data.X.dtypes) == {data.y.dtype} == {np.dtype("float64")}
    assert (data.y.name, data.env.name) == ("y", "env")
    assert data.env.tolist() == ["control", "control", "drug"]
    assert list(data.X.index) == list(data.y.index) == list(data.env.index) == [0, 1, 2]
    assert (data.parents, data.coefficients) == (("b",), {"b": -2})
    assert data.interventions == {"control": {}, "drug": {"a": (Shift(1),)}}


def test_any_hashable_names_a_node_or_an_environment():
    graph = nx.DiGraph([(("gene", 2), 0), (("gene", 1), 0)])
    design = {("lab", 1): {}, ("lab", 2): {("gene", 1): Do(4)}}
    data = LinearSEM(graph, 0).sample(1, design, rng=0)
    assert data.parents == tuple(data.X) == (("gene", 2), ("gene", 1))
    assert data.X.columns.nlevels == 1
    assert data.X[("gene", 1)][1] == 4
    assert (data.y.name, data.env.tolist()) == (0, list(design))


def test_hidden_nodes_act_but_are_not_reported(chain):
    data = LinearSEM(chain, hidden=["b"]).sample(5, [{"b": Do(100)}], rng=0)
    assert list(data.X) == ["c", "a"]
    assert data.parents == ()
    assert nx.get_node_attributes(data.graph, "hidden") == {"b": True}
    assert data.y.between(-210, -190).all()


def test_model_is_independent_of_the_users_graph(chain):
    original = chain.copy()
    sem = LinearSEM(chain, hidden=["a"])
    assert nx.utils.graphs_equal(chain, original)
    chain["b"]["y"]["weight"] = 9
    sem.coefficients.clear()
    assert sem.graph["b"]["y"]["weight"] == sem.coefficients["b"] == -2


def test_models_and_samples_are_immutable(chain):
    sem = LinearSEM(chain)
    with pytest.raises(nx.NetworkXError, match="Frozen"):
        sem.graph.add_edge("a", "y")
    with pytest.raises(AttributeError):
        sem.parents = ()
    with pytest.raises(AttributeError):
        sem.sample(1, [{}]).y = None


def test_graphml_and_pickle_keep_the_model(tmp_path):
    sem = random_sem(5, hidden=1, noise="t5", rng=0)
    data = sem.sample(10, sem.random_interventions(3, rng=0), rng=0)
    nx.write_graphml(sem.graph, tmp_path / "truth.graphml")
    graph = nx.read_graphml(tmp_path / "truth.graphml")
    from_file = LinearSEM(graph, graph.graph["target"], noise="t5")
    for copy in from_file, pickle.loads(pickle.dumps(data)).sem:
        assert nx.utils.graphs_equal(copy.graph, sem.graph)
        pd.testing.assert_frame_equal(copy.sample(10, data.interventions, rng=0).X, data.X)


@pytest.mark.parametrize(
    ("graph", "error", "message"),
    [
        (nx.Graph([("x", "y")]), TypeError, "DiGraph, not a Graph"),
        (nx.MultiDiGraph([("x", "y")]), TypeError, "not a MultiDiGraph"),
        ([("x", "y")], TypeError, "not a list"),
        (nx.DiGraph([("x", "y"), ("y", "x")]), ValueError, "cycle: 'x' -> 'y' -> 'x'"),
        (nx.DiGraph([("y", "y")]), ValueError, "cycle: 'y' -> 'y'"),
        (nx.DiGraph([("a", "b")]), ValueError, "target 'y' is not a node"),
        (nx.DiGraph([("x", "y", {"weight": np.nan})]), ValueError, "'x' -> 'y' must be finite"),
        (nx.DiGraph([("x", "y", {"weight": "2"})]), TypeError, "'x' -> 'y' must be a number"),
    ],
)
def test_bad_graph(graph, error, message):
    with pytest.raises(error, match=message):
        LinearSEM(graph)


def test_negative_variance(chain):
    chain.nodes["a"]["variance"] = -1
    with pytest.raises(ValueError, match="variance of 'a' must be at least 0"):
        LinearSEM(chain)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"hidden": ["z"]}, ValueError, "hidden names 'z'"),
        ({"hidden": ["y"]}, ValueError, "'y' cannot be hidden"),
        ({"hidden": "ab"}, TypeError, "list of nodes"),
        ({"noise": "normal"}, ValueError, "'gaussian'.* not 'normal'"),
        ({"noise": lambda rng, size: 1.0}, ValueError, r"must return shape \(3,\)"),
        ({"noise": lambda rng, size: [np.inf] * size}, ValueError, "not finite"),
    ],
)
def test_bad_options(chain, options, error, message):
    with pytest.raises(error, match=message):
        LinearSEM(chain, **options).sample(3, [{}])


@pytest.mark.parametrize(
    ("rows", "interventions", "error", "message"),
    [
        (0, [{}], ValueError, "rows must be at least 1"),
        (2.5, [{}], TypeError, "rows must be an integer"),
        ({5: 10}, {5: {}}, TypeError, "not a mapping"),
        ([5, 5], [{}], ValueError, "2 counts for 1 environments"),
        (5, [], ValueError, "no environment"),
        (5, {"a": Shift(1)}, TypeError, "one mapping per environment"),
        (5, [{}, {"z": Shift(1)}], ValueError, "Environment 1 intervenes on 'z', which is not"),
        (5, [{"a": 2.0}], TypeError, "Use Shift, Scale, Do"),
        (5, [{"a": [Do(1), Shift(1)]}], ValueError, "must stand alone"),
    ],
)
def test_bad_request(chain, rows, interventions, error, message):
    with pytest.raises(error, match=message):
        LinearSEM(chain).sample(rows, interventions)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (Shift, [np.inf], "by must be finite"),
        (Scale, [-1], "by must be at least 0"),
        (Do, [np.nan], "value must be finite"),
        (Do, [0, -1], "sd must be at least 0"),
    ],
)
def test_bad_intervention(kind, arguments, message):
    with pytest.raises(ValueError, match=message):
        kind(*arguments)


def test_random_interventions_need_a_covariate():
    with pytest.raises(ValueError, match="no observed covariate"):
        LinearSEM(nx.DiGraph([("h", "y")]), hidden=["h"]).random_interventions(2)


def test_a_found_graph_is_simulated_with_its_coefficients():
    found = nx.DiGraph([("a", "y", {"coefficient": -17.0, "probability": 0.99})])
    assert LinearSEM(found).coefficients == {"a": -17}
    found.edges["a", "y"]["weight"] = 2
    assert LinearSEM(found).coefficients == {"a": 2}
    found.add_edge("b", "y", tier="certified", low=3.0, high=4.0)
    with pytest.raises(ValueError, match="'b' -> 'y' was found in data, but has no coefficient"):
        LinearSEM(found)
