"""jci's route through the shift model: kinds of column, prior knowledge, and real tables."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from invcausal import jci, lcd
from invcausal._jci.contexts import read_with_contexts
from invcausal._jci.independence.choice import choose_independence
from invcausal.simulate import LinearSEM, Scenario, Shift, random_data
from tests.test_calibration import assert_at_most
from tests.worlds import false_marks, marks_of, random_world

CHAIN = {("a", "m"), ("a", "z"), ("m", "z")}
CHILDREN = {
    "binary": lambda a, rng: rng.logistic(1.5 * a) > 0,
    "labels": lambda a, rng: np.array(list("pqr"))[
        (np.outer(a, [0, 1.5, -1]) + rng.gumbel(size=(len(a), 3))).argmax(axis=1)
    ],
    "counts": lambda a, rng: rng.poisson(np.exp(0.6 * a)),
    "square": lambda a, rng: rng.normal(a * a),
    "saturating": lambda a, rng: rng.normal(2 * np.tanh(a), 0.5),
}
TESTS = dict.fromkeys(CHILDREN, "linear") | {"square": "nonlinear", "saturating": "nonlinear"}


def chain(kind, seed, rows=1000):
    """The drug shifts a, which causes m, which causes z."""
    rng, env = np.random.default_rng(seed), np.repeat(["rest", "drug"], rows)
    a = rng.normal(1.5 * (env == "drug"))
    m = CHILDREN[kind](a, rng) if kind in CHILDREN else rng.normal(a)
    push = m == "q" if kind == "labels" else m
    return pd.DataFrame({"a": a, "m": m, "z": rng.normal(push / push.std())}), env


@pytest.mark.slow
@pytest.mark.parametrize("assumptions", [1, 123])
def test_from_a_perfect_proposal_the_graph_is_that_of_plain_fci(assumptions):
    removed = 0
    for seed in range(40):
        world = random_world([6, seed], assumptions, 7)
        result = world.learn_from_proposal()
        assert marks_of(result.graph) == marks_of(world.learn().graph)
        pag, edges = result._learnt.pag, result._learnt.proposal.edges
        removed += sum(b not in pag.marks[a] for a, b in np.argwhere(edges).tolist())
    assert removed > 5


def test_from_a_perfect_proposal_no_mark_is_false_where_variables_cause_contexts():
    worlds = [random_world([6, seed], 0, 7) for seed in range(40)]
    graphs = [world.learn_from_proposal().graph for world in worlds]
    assert not any(false_marks(g, w.graph) for g, w in zip(graphs, worlds, strict=True))
    assert sum(mark != "odot" for graph in graphs for mark in marks_of(graph).values()) > 50


@pytest.mark.slow
@pytest.mark.parametrize(("hidden", "precision", "recall"), [(0, 0.96, 0.5), (1, 0.93, 0.35)])
def test_ancestors_from_few_rows(hidden, precision, recall):
    found = false = wanted = 0
    for seed in range(30):
        data = Scenario(hidden=hidden)([5, seed])
        edges = set(jci(data.X.join(data.y), data.env).ancestors.edges)
        true = {edge for edge in nx.transitive_closure(data.graph).edges if edge[0] != "h1"}
        found, false = found + len(edges & true), false + len(edges - true)
        wanted += len(true)
    assert found / (found + false) >= precision
    assert found / wanted >= recall


def test_a_context_is_not_lost_in_a_nearly_deterministic_chain():
    env, lost = np.repeat(["rest", "drug"], 500), []
    for rng in map(np.random.default_rng, range(60)):
        a = rng.normal(2 * (env == "drug"))
        y = rng.normal(a, 0.1)
        result = jci({"a": a, "y": y, "b": rng.normal(y, 0.1)}, env, baseline="rest")
        lost.append("a" not in result.targets["env=drug"] + result.possible_targets["env=drug"])
    assert_at_most(lost, 0.05)


def test_two_paths_that_cancel_keep_their_edge():
    weights = [("w", "m", 1), ("a", "m", 1), ("m", "y", 1), ("a", "y", -1)]
    graph = nx.DiGraph([(u, v, {"weight": w}) for u, v, w in weights])
    data = LinearSEM(graph).sample(1000, [{}, {"a": Shift(2)}, {"m": Shift(2)}], rng=0)
    assert {("m", "y"), ("a", "y")} <= set(jci(data.X.join(data.y), data.env).ancestors.edges)


@pytest.mark.slow
@pytest.mark.parametrize("kind", CHILDREN)
def test_a_child_of_any_kind_is_no_target(kind):
    results = [jci(*chain(kind, seed), baseline="rest", test=TESTS[kind]) for seed in range(60)]
    assert_at_most([own.targets["env=drug"] != ("a",) for own in results], 0.05)
    assert_at_most([not set(own.ancestors.edges) <= CHAIN for own in results])
    assert np.mean([len(own.ancestors.edges) for own in results]) >= 2.25


@pytest.mark.slow
@pytest.mark.parametrize("kind", CHILDREN)
def test_size_and_power_for_each_kind(kind):
    true, false = [], []
    for seed in range(60):
        X, env = chain(kind, seed, 300)
        X["twin"] = CHILDREN[kind](X["a"].to_numpy(), np.random.default_rng([1, seed]))
        test = choose_independence(read_with_contexts(X, env, "rest"), True, TESTS[kind])
        # m against the context and its twin given a; then against the context and z given the twin.
        questions = np.array([[1, 4, 0], [1, 3, 0], [1, 4, 3], [1, 2, 3]])
        rejected = test.log_ps(questions, np.log(0.05)) <= np.log(0.05)
        true.append(rejected[:2])
        false.append(rejected[2:])
    for own in np.transpose(true):
        assert_at_most(own, 0.05)
    assert np.mean(false, axis=0).min() > 0.6


def test_tiers_and_required_edges_add_marks():
    X, env = chain("number", 0)
    X, env = X[env == "rest"], np.arange(1000) % 2
    assert set(marks_of(jci(X, env).graph).values()) == {"odot"}
    assert set(jci(X, env, tiers=[["a"], ["m", "z"]]).ancestors.edges) == {("m", "z")}
    result = jci(X, env, required=[("a", "m")])
    assert (set(result.ancestors.edges), result.parents("m")) == (CHAIN, ("a",))


def test_two_variables_that_cannot_cause_each_other_keep_their_edge():
    marks = marks_of(jci(*chain("number", 0), forbidden=[("m", "z"), ("z", "m")]).graph)
    assert marks["m", "z"] == marks["z", "m"] == "normal"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tiers": [["a"], ["q"]]}, "tiers names 'q'"),
        ({"tiers": [["m"], ["a"]], "required": [("a", "m")]}, "rules out"),
        ({"required": [("a", "m"), ("m", "a")]}, "cycle"),
        ({"required": [("a", "m"), ("m", "z")], "forbidden": [("a", "z")]}, "forbidden denies"),
        ({"weights": -np.ones(200)}, "negative"),
    ],
)
def test_bad_knowledge_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        jci(*chain("number", 0, 100), **options)


@pytest.mark.parametrize("kind", ["number", "binary"])
def test_columns_by_name_and_a_control(kind):
    X, env = chain(kind, 1)
    batch = np.random.default_rng(2).random(len(env)) < 0.3 + 0.4 * (env == "drug")
    table = X.assign(z=X["z"] + 2 * batch, batch=batch, arm=env)
    assert "z" in jci(table.drop(columns="batch"), "arm", baseline="rest").targets["arm=drug"]
    result = jci(table, "arm", baseline="rest", controls="batch")
    assert (result.variables, result.targets) == (("a", "m", "z"), {"arm=drug": ("a",)})
    assert set(result.ancestors.edges) == CHAIN
    assert "Adjusted for batch" in result.summary()
    assert ("m", "z") in lcd(table, "arm", baseline="rest", controls="batch").edges


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cluster", "time", "weights"])
def test_what_is_told_of_the_rows_prevents_false_targets(kind):
    rng, env, told, untold = np.random.default_rng(0), np.repeat([0, 1], 600), [], []
    for _ in range(60):
        X = rng.normal(size=(1200, 3))
        if kind == "cluster":
            about = np.arange(1200) // 30
            X += 2 * rng.normal(size=(40, 3))[about]
        elif kind == "time":
            X, about = lfilter([1], [1, -0.93], X, axis=0), np.arange(1200)
        else:
            high = rng.random(1200) < 0.3 + 0.4 * env
            X[:, 0] += 2 * high
            about = 1 / np.where(high, 0.3 + 0.4 * env, 0.7 - 0.4 * env)
        told.append(bool(jci(X, env, **{kind: about}).graph.edges))
        untold.append(bool(jci(X, env, cluster=False).graph.edges))
    assert_at_most(told, 0.05)
    assert np.mean(untold) > 0.7


def test_frames_have_a_row_for_each_edge():
    X, env = chain("number", 0)
    result = pickle.loads(pickle.dumps(jci(X, env, baseline="rest")))
    frame = result.to_frame()
    assert frame[["source", "edge", "target", "direct", "context"]].to_numpy().tolist() == [
        ["a", "-->", "m", True, False],
        ["m", "-->", "z", True, False],
        ["env=drug", "-->", "a", True, True],
    ]
    assert result.bootstrap(3, rng=0).to_frame()["stability"].eq(1).all()
    graph = lcd(X, env, baseline="rest")
    assert set(graph.to_frame()[["cause", "effect"]].itertuples(index=False)) == set(graph.edges)
    assert graph.to_frame()["score"].is_monotonic_decreasing


def test_one_variable_is_enough():
    X, env = chain("number", 0)
    assert jci(X[["a"]], env, baseline="rest").targets == {"env=drug": ("a",)}


@pytest.mark.slow
def test_a_graph_too_dense_for_the_shift_model_says_so():
    data = random_data(39, degree=20, rows=500, rng=0)
    result = jci(data.X.join(data.y), data.env)
    assert "Search incomplete" in result.summary()
    assert all(nx.has_path(data.graph, *edge) for edge in result.ancestors.edges)


def test_plain_fci_takes_over_from_a_proposal_that_the_tests_reject():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1)) + rng.normal(size=(600, 8))
    result = jci(X, np.arange(600) % 2, max_size=1)
    assert "plain FCI" in result.summary()
    assert len(result.graph.edges) == 28


def test_a_column_that_is_constant_in_clusters_does_not_silence_the_others():
    X, env = chain("number", 0)
    wells = np.arange(len(env)) // 200
    X["well"] = np.random.default_rng(1).normal(size=10)[wells]
    result = jci(X, env, baseline="rest", cluster=wells)
    assert set(result.ancestors.edges) == CHAIN
    assert result.targets == {"env=drug": ("a",)}


@pytest.mark.slow
def test_the_light_tunnel(shared_data):
    rows = pd.read_csv(shared_data / "light_tunnel.csv.gz")
    true = set(pd.read_csv(shared_data / "light_tunnel_graph.csv").itertuples(index=False))
    found = set(jci(rows, "env").ancestors.edges)
    assert len(found & true) >= 20
    assert len(found - true) <= 2
