"""The shift model, through `discover` and `icp`, and its fast paths against slow ones."""

import json
from itertools import combinations, permutations

import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

from invcausal import discover, icp, irm, simulate
from invcausal._budget import Budget, Options, Runner
from invcausal._data.arguments import environment_table
from invcausal._data.moments import compute_moments
from invcausal._data.reading import read_system
from invcausal._shifts import search, tasks
from invcausal._shifts.evidence import sort_evidence
from invcausal._shifts.knowledge import no_knowledge
from invcausal._shifts.orders import sample_orders
from invcausal._shifts.score import describe_mechanisms
from invcausal._shifts.search import Candidates
from invcausal.simulate import Do, LinearSEM, Scale, Scenario, Shift
from tests.awkward import awkward_problem
from tests.test_calibration import assert_at_most

pytestmark = pytest.mark.filterwarnings("ignore::invcausal.DataWarning")

CHAIN = LinearSEM(nx.DiGraph([("a", "y", {"weight": 0.8}), ("y", "b", {"weight": -1.5})]))


def table(data):
    return data.X.join(data.y)


def listed(graph, node, name):
    return json.loads(graph.nodes[node][name])


def evidence_of(data):
    system = read_system(table(data), environment_table(data.env))
    knowledge = no_knowledge(len(system.names), len(system.sizes))
    found = sort_evidence(system, compute_moments(system), knowledge, len(system.names), None)
    return found, system, knowledge


@pytest.mark.parametrize("seed", range(8))
def test_sampled_orders_agree_with_the_sum_over_all_orders(seed):
    found, _, knowledge = evidence_of(Scenario(3, environments=2, rows=40, degree=2)(seed))
    workers = tasks.Workers(Runner(Options(0.05), "sets"), Budget())
    given = knowledge.required.copy()
    given[2, 0] = seed % 2
    free = knowledge.allowed & ~given & ~given.T
    tables = search._score(found.evidence, Candidates(free, given), {}, workers)
    weights, edges = [], []
    for order in permutations(range(4)):
        if given[2, 0] and order.index(0) < order.index(2):
            continue
        total, chances = 0.0, 1.0 * given
        for place, j in enumerate(order):
            before = [i for i in order[:place] if free[i, j]]
            sets = [s for size in range(4) for s in combinations(before, size)]
            entries = [sum(1 << list(tables.candidates[j]).index(i) for i in s) for s in sets]
            scores = tables.scores[tables.offsets[j] + np.array(entries)]
            total += logsumexp(scores)
            for subset, score in zip(sets, scores, strict=True):
                chances[list(subset), j] += np.exp(score - logsumexp(scores))
        weights.append(total)
        edges.append(chances)
    exact = np.tensordot(np.exp(weights - logsumexp(weights)), edges, 1)
    orders = sample_orders(tables, 80, workers)
    np.testing.assert_allclose(orders.edge_probabilities(), exact, atol=0.2)
    graphs = orders.draw_graphs(6000, np.random.default_rng(0))
    np.testing.assert_allclose(graphs.mean(axis=0), orders.edge_probabilities(), atol=0.03)
    assert all(nx.is_directed_acyclic_graph(nx.DiGraph(graph)) for graph in graphs[::30])


def test_own_slopes_are_each_environments_least_squares():
    found, system, _ = evidence_of(Scenario(4)(0))
    fitted = describe_mechanisms(found.evidence, np.triu(np.ones((5, 5), bool), 1))
    scaled = system.values[found.variables] * found.units[:, None]
    for place, e in enumerate(found.environments):
        rows = scaled[:, system.codes == e].T
        slopes = np.linalg.lstsq(np.column_stack([rows[:, :4], np.ones(len(rows))]), rows[:, 4])[0]
        np.testing.assert_allclose(fitted.separate_slopes[place, 4, :4], slopes[:4])


@pytest.mark.parametrize("change", [Shift(2), Scale(3), Do(1.0)])
def test_edges_coefficients_and_changed_mechanisms(change, tmp_path):
    data = CHAIN.sample(1000, {"rest": {}, "A": {"a": change}, "B": {"b": change}}, rng=0)
    graph = discover(table(data) * [1, 1000, 1], data.env)
    assert dict(nx.get_edge_attributes(graph, "coefficient")) == {
        ("a", "y"): pytest.approx(0.8, rel=0.1),
        ("y", "b"): pytest.approx(-1500, rel=0.1),
    }
    assert [listed(graph, node, "shifted") for node in "ayb"] == [["A"], [], ["B"]]
    for save in (nx.write_graphml, nx.write_gml, nx.write_gexf):
        save(graph, tmp_path / "graph")
    json.dumps(nx.node_link_data(graph, edges="edges"))


def test_a_hidden_common_cause_gives_no_edge():
    sem = LinearSEM(nx.DiGraph([("h", "a"), ("h", "y"), ("c", "y")]), hidden=["h"])
    data = sem.sample(1000, [{}, {"a": Shift(3)}, {"c": Shift(3)}], rng=0)
    graph = discover(table(data), data.env)
    assert (list(graph.edges), listed(graph, "a", "associated")) == ([("c", "y")], ["y"])


def test_a_cause_that_nothing_moves_needs_the_assumption_that_nothing_is_hidden():
    sem = LinearSEM(nx.DiGraph([("a", "y"), ("c", "y")]))
    data = sem.sample(1000, [{}, {"c": Shift(3)}], rng=0)
    assert list(discover(table(data), data.env).edges) == [("c", "y")]
    assert set(discover(table(data), data.env, evidence="all").edges) == set(sem.graph.edges)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "precision", "recall"),
    [
        (Scenario(), 0.97, 0.65),
        (Scenario(19), 0.97, 0.65),
        (Scenario(kind="do"), 0.97, 0.6),
        (Scenario(19, hidden=1), 0.92, 0.6),
    ],
)
def test_precision_and_recall(scenario, precision, recall):
    true = claimed = possible = 0
    for seed in range(20):
        data = scenario(seed)
        edges = set(discover(table(data), data.env).edges)
        truth = set(data.graph.subgraph(table(data)).edges)
        true, claimed, possible = (
            true + len(edges & truth),
            claimed + len(edges),
            possible + len(truth),
        )
    assert true >= precision * claimed
    assert true >= recall * possible


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["gaussian", "t5", "lognormal"])
def test_shuffled_labels_give_no_claim(noise):
    claims = []
    for seed in range(100):
        data = Scenario(5, noise=noise)(seed)
        env = np.random.default_rng(seed).permutation(data.env.to_numpy())
        claims.append(discover(table(data), env).number_of_edges() > 0)
    assert_at_most(claims)


@pytest.mark.parametrize("seed", range(20))
def test_names_units_and_order_change_nothing(seed):
    X, y, env = awkward_problem(seed, 8, flaws=("none", "tiny", "categorical", "by environment"))
    rng = np.random.default_rng(seed)
    cause = rng.normal(3 * (env == env[0]))  # so that every problem has an edge to compare
    X = X.assign(y=y, cause=cause, effect=rng.normal(2 * cause))
    other, rows = X[rng.permutation(X.columns)].copy(), rng.permutation(len(X))
    for name in X:
        text = not pd.api.types.is_numeric_dtype(X[name])
        other[name] = (
            X[name].map(dict(zip("pqrs", "dbca", strict=True))) if text else 5 - 30 * X[name]
        )
    one, two = discover(X, env, alpha=0.4), discover(other.iloc[rows], -env[rows], alpha=0.4)
    first, second = (g.to_frame().set_index(["cause", "effect"])["probability"] for g in (one, two))
    assert ("cause", "effect") in first
    assert second.to_dict() == pytest.approx(first.to_dict(), abs=1e-4)


def test_categorical_binary_constant_and_copied_columns():
    rng, env = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [600, 600, 600, 2])
    soil = np.where(env == 1, rng.choice(3, len(env), p=[0.1, 0.2, 0.7]), rng.choice(3, len(env)))
    treated = rng.random(len(env)) < np.where(env == 2, 0.85, 0.3)
    crop = np.array([0, 2, -1])[soil] + 1.5 * treated + rng.normal(size=len(env))
    noise = rng.normal(size=len(env))
    X = {"soil": np.array(list("abc"))[soil], "treated": treated, "crop": crop, "one": 0 * crop}
    graph = discover(X | {"noise": noise, "copy": 2 * noise}, env)
    assert set(graph.edges) == {("soil", "crop"), ("treated", "crop")}
    assert "coefficient" not in graph.edges["soil", "crop"]
    assert graph.edges["treated", "crop"]["coefficient"] == pytest.approx(1.5, abs=0.2)


def test_a_cause_that_is_set_with_a_tiny_error():
    rng, env = np.random.default_rng(0), np.repeat(range(8), 100)
    dose = rng.normal(env, 1e-3)
    X = {"dose": dose, "y": rng.normal(dose), "other": rng.normal(size=800)}
    graph = discover(X, env, evidence="all", tiers=["dose", "y"])
    assert dict(nx.get_edge_attributes(graph, "coefficient")) == {
        ("dose", "y"): pytest.approx(1, abs=0.1)
    }


def test_precise_environments_with_slopes_of_their_own_do_not_set_the_shared_one():
    rng, env = np.random.default_rng(0), np.repeat(range(8), 500)
    a, odd = rng.normal(size=4000), env >= 6
    y = rng.normal(np.where(odd, 1, 0.5) * a, np.where(odd, 0.1, 1))
    graph = discover({"a": a, "y": y}, env, required=[("a", "y")], alpha=0.25)
    assert graph.edges["a", "y"]["coefficient"] == pytest.approx(0.5, abs=0.06)
    assert listed(graph, "y", "shifted") == [6, 7]


def test_more_columns_than_rows():
    data = CHAIN.sample(40, [{}, {"a": Shift(4)}, {"b": Shift(4)}], rng=0)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 200)))
    graph = discover(table(data).join(noise), data.env)
    likely = graph.to_frame().query("probability > 0.9")
    assert graph.has_edge("a", "y")
    assert set(zip(likely["cause"], likely["effect"], strict=True)) == set(CHAIN.graph.edges)


def test_prior_knowledge():
    data = CHAIN.sample(20_000, [{}, {}], rng=0)

    def edges(**knowledge):
        return set(discover(table(data), data.env, evidence="all", **knowledge).edges)

    assert edges() == set()
    assert edges(tiers=["a", ["y"], ["b"]]) == {("a", "y"), ("y", "b")}
    assert edges(required=[("b", "y")]) == {("b", "y"), ("y", "a")}
    assert edges(forbidden=[("y", "a")]) == {("a", "y"), ("y", "b")}
    assert edges(tiers=["a", "y", "b"], max_size=0) == set()


def test_known_targets_settle_what_the_changes_leave_open():
    data = LinearSEM(nx.DiGraph([("a", "y")])).sample(
        500, [{}, {"a": Shift(2), "y": Shift(2)}, {"a": Shift(0.5)}], rng=0
    )
    assert not discover(table(data), data.env).edges
    known = discover(table(data), data.env, targets={1: ["a", "y"], 2: "a"}, baseline=0)
    assert list(known.edges) == [("a", "y")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evidence": "some"}, "evidence must be one of"),
        ({"test": "classic"}, "evidence='certified'"),
        ({"evidence": "certified", "tiers": ["a"]}, "takes no tiers"),
        ({"tiers": [["a"], ["a", "b"]]}, "tiers names 'a' more than once"),
        ({"tiers": "ab"}, "list of lists"),
        ({"forbidden": ("a", "b")}, "pairs"),
        ({"required": [("a", "q")]}, "required names 'q'"),
        ({"required": [("a", "b"), ("b", "a"), ("b", "y")]}, "cycle among 'a', 'b'"),
        ({"required": [("b", "a")], "tiers": ["a", "b"]}, "rules out"),
    ],
)
def test_bad_knowledge_is_named(options, message):
    data = CHAIN.sample(20, [{}, {}], rng=0)
    with pytest.raises((TypeError, ValueError), match=message):
        discover(table(data), data.env, **options)


def test_workers_and_the_budget(monkeypatch):
    data = Scenario(12)(0)
    alone = discover(table(data), data.env, n_jobs=1)
    monkeypatch.setattr(tasks, "_ROUND_WORK", 2.4e7)
    monkeypatch.setattr("invcausal._budget._BRIEF_WORK", 0)
    with joblib.parallel_config(backend="threading", n_jobs=2):
        assert nx.utils.graphs_equal(discover(table(data), data.env), alone)
    assert alone.graph["complete"]
    assert "budget" in discover(table(data), data.env, max_nodes=10).graph["note"]


def test_a_rejected_model_still_gets_an_answer():
    design = {"rest": {}, "A": {"a": Shift(3)}, "Y": {"y": Shift(3)}}
    data = CHAIN.sample(500, design, rng=0)
    result = icp(data.X, data.y, data.env)
    assert (result.model_rejected, result.likely_parents, result.shifted) == (True, ("a",), ("Y",))
    assert result.probabilities["a"] > 0.99 > 0.01 > result.probabilities["b"]
    assert "seems to change in 1 environment: Y" in " ".join(result.summary().split())


@pytest.mark.slow
@pytest.mark.parametrize("broken", [{"target_shift": 1}, {"hidden": 1}, {"bend": 1}])
def test_contested_variables_end_most_false_parents(broken):
    plain, checked = [], []
    for data in map(Scenario(**broken), range(150)):
        result = icp(data.X, data.y, data.env)
        checked.append(simulate.score(result.parents, data).any_false)
        plain.append(simulate.score([*result.parents, *result.contested], data).any_false)
        assert all(f"Contested: {name}" in result.summary() for name in result.contested)
    assert_at_most(checked)
    assert sum(plain) > 2 * sum(checked)


def test_irm_keeps_only_the_parents_that_the_shift_model_supports():
    samples = list(map(Scenario(kind="scale"), range(60)))
    results = [irm(data.X, data.y, data.env) for data in samples]
    scores = [simulate.score(r.parents, data) for r, data in zip(results, samples, strict=True)]
    assert_at_most([score.any_false for score in scores])
    assert np.mean([score.recall for score in scores]) > 0.1


@pytest.mark.slow
def test_the_light_tunnel(shared_data):
    rows = pd.read_csv(shared_data / "light_tunnel.csv.gz")
    truth = pd.read_csv(shared_data / "light_tunnel_graph.csv")
    truth, X = set(zip(truth["cause"], truth["effect"], strict=True)), rows.drop(columns="env")
    edges = set(discover(X, rows["env"]).edges)
    assert len(edges & truth) >= 27
    assert len(edges - truth) <= 1
    few = rows.groupby("env").sample(100, random_state=0)
    assert set(discover(few[X.columns], few["env"]).edges) <= truth
    # One experiment sets this column to the next stretch of its range, which is no binning.
    assert icp(X.drop(columns="l_11"), X["l_11"], rows["env"], max_nodes=10).shifted == (
        "l_11_mid",
    )


def test_the_one_shift_of_a_small_system_is_no_drift():
    sem = LinearSEM(nx.DiGraph([("a", "y")]))
    samples = [sem.sample(500, [{}, {"a": Shift(1)}], rng=seed) for seed in range(100)]
    graphs = [discover(table(d), d.env) for d in samples]
    assert all(g.to_frame().loc[0].tolist()[:2] == ["a", "y"] for g in graphs)
    assert_at_most([list(g.edges) != [("a", "y")] for g in graphs])


def test_a_tie_in_the_shift_model_contests_no_parent():
    env, contested = np.repeat(range(3), 2000), []
    for rng in map(np.random.default_rng, range(100)):
        cause = rng.normal(0.15 * (env == 1))  # plain in so many rows, but near the usual drift
        contested.append(bool(icp({"cause": cause}, rng.normal(cause), env).contested))
    assert np.mean(contested) <= 0.15
