from functools import partial

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest

from invcausal import discover, draw, icp, simulate
from invcausal.simulate import LinearSEM, Shift
from tests.test_calibration import assert_at_most

certified = partial(discover, evidence="certified")


def experiment(seed, rows=300):
    """One environment for each variable, and a baseline."""
    sem = simulate.random_sem(5, degree=2, rng=seed)
    design = {"rest": {}} | {f"on {name}": {name: Shift(2)} for name in sem.graph}
    data = sem.sample(rows, design, rng=seed)
    return data.X.join(data.y), data.env, {f"on {name}": name for name in sem.graph}, sem.graph


@pytest.mark.slow
@pytest.mark.parametrize("test", ["auto", "classic", "mean"])
def test_equals_icp_on_each_column(test):
    X, env, targets, _ = experiment(0)
    X["switch"] = X["x1"] + np.random.default_rng(0).logistic(size=len(X)) > 0
    graph = certified(X, env, targets=targets, test=test)
    assert graph.number_of_edges() > 3
    for name in X:
        rows = env != f"on {name}"
        result = icp(
            X[rows].drop(columns=name),
            X[rows][name],
            env[rows],
            test="mean" if test == "auto" else test,
            alpha=0.05 / 7,
        )
        assert graph.nodes[name]["rejected"] == (result.model_pvalue <= 0.05)
        expected = () if graph.nodes[name]["rejected"] else result.parents
        assert tuple(graph.predecessors(name)) == expected
        for parent in expected:
            assert graph.edges[parent, name]["pvalue"] == pytest.approx(
                7 * result.pvalues[parent], rel=1e-5
            )


@pytest.mark.slow
@pytest.mark.parametrize("baseline", [None, "rest"])
def test_false_edges_are_rare_in_the_whole_graph(baseline):
    scores = []
    for seed in range(100 if baseline else 200):
        X, env, targets, truth = experiment(seed)
        graph = certified(X, env, targets=targets, baseline=baseline)
        scores.append(simulate.score(graph, truth))
    assert_at_most([score.any_false for score in scores])
    assert np.mean([score.recall for score in scores]) > (0.2 if baseline else 0.8)


def test_unknown_interventions_reject_their_targets_and_a_baseline_rescues_them():
    design = {"rest": {}, "A": {"a": Shift(3)}, "Y": {"y": Shift(3)}}
    data = LinearSEM(nx.DiGraph([("a", "y")])).sample(500, design, rng=0)
    X = data.X.join(data.y)
    graph = certified(X, data.env)
    assert dict(graph.nodes(data="status")) == {"a": "rejected", "y": "rejected"}
    assert graph.graph == {
        "cycles": 0,
        "note": "Model rejected for a, y",
        "caveat": "no answer for 2",
    }
    assert list(certified(X, data.env, baseline="rest").edges) == [("a", "y")]


def test_a_cycle_is_reported_drawn_and_saved(tmp_path):
    rng, env = np.random.default_rng(0), np.repeat(["rest", "A", "B"], 2000)
    noise = rng.normal(size=(6000, 2)) + 3 * np.column_stack([env == "A", env == "B"])
    # The baseline fits either direction, and each experiment is made to favour another.
    X = pd.DataFrame({"a": noise[:, 0], "b": noise[:, 1]})
    X["b"] = np.where(env == "B", X["b"], 0.6 * X["a"] + 0.8 * rng.normal(size=6000))
    X["a"] = np.where(env == "B", 0.6 * X["b"] + 0.8 * rng.normal(size=6000), X["a"])
    graph = certified(X, env, targets={"A": ["a"], "B": {"b"}})
    assert set(graph.edges) == {("a", "b"), ("b", "a")}
    assert all(flag for *_, flag in graph.edges(data="in_cycle"))
    assert graph.graph == {
        "cycles": 1,
        "note": "A cycle, so some edge is wrong: a, b",
        "caveat": "with a cycle",
    }
    nx.write_graphml(graph, tmp_path / "graph.graphml")
    assert any(
        "(with a cycle)" in text.get_text()
        for text in draw(nx.read_graphml(tmp_path / "graph.graphml")).texts
    )
    plt.close("all")


@pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
def test_columns_that_cannot_be_explained_are_skipped():
    X, env, targets, _ = experiment(0)
    X = X.assign(soil=np.resize(list("abc"), len(X)), fixed=1.0, total=X["x1"] + X["x2"])
    graph = certified(
        X, env, targets=targets | {label: [name, "x3"] for label, name in targets.items()}
    )
    skipped = [name for name, status in graph.nodes(data="status") if status == "skipped"]
    assert skipped == ["x1", "x2", "x3", "soil", "fixed", "total"]


def test_sachs_is_rejected_for_every_target(shared_data):
    cells = pd.read_csv(shared_data / "sachs.csv").query("env != 'cd3_cd28+icam2'")
    graph = certified(np.log(cells.drop(columns="env")), cells["env"], test="classic")
    assert [flag for _, flag in graph.nodes(data="rejected")] == [True] * 11


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"targets": ["x1"]}, TypeError, "targets must map each environment"),
        ({"targets": {"x1": "on x1"}}, ValueError, "targets names the environment 'x1'"),
        ({"targets": {"rest": "x9"}}, ValueError, "targets names 'x9'"),
        ({"baseline": "control"}, ValueError, "baseline names the environment 'control'"),
    ],
)
def test_bad_knowledge_is_named(options, error, message):
    with pytest.raises(error, match=message):
        certified(*experiment(0, rows=20)[:2], **options)
