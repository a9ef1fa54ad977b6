from types import SimpleNamespace

import networkx as nx
import pytest

from invcausal.simulate import LinearSEM, Score, score

SEM = LinearSEM(
    nx.DiGraph([("a", "y"), ("b", "y"), ("y", "c"), ("h", "y"), ("h", "a"), ("b", "h")]),
    hidden=["h"],
)


@pytest.mark.parametrize(
    ("found", "truth", "precision", "recall", "f1", "any_false"),
    [
        ("ab", "ba", 1, 1, 1, False),
        ("aax", "abcd", 1 / 2, 1 / 4, 1 / 3, True),
        ("x", "a", 0, 0, 0, True),
        ("", "a", 1, 0, 0, False),
        ("x", "", 0, 1, 0, True),
        ("", "", 1, 1, 1, False),
    ],
)
def test_rates(found, truth, precision, recall, f1, any_false):
    result = score(iter(found), iter(truth))
    assert (result.precision, result.recall, result.f1) == pytest.approx((precision, recall, f1))
    assert result.any_false is any_false


@pytest.mark.parametrize("truth", [("a", "b"), SEM, SEM.graph, SEM.sample(1, [{}], rng=0)])
@pytest.mark.parametrize("found", [["c", "a"], {"a", "c"}, SimpleNamespace(parents=("a", "c"))])
def test_every_form_of_a_parent_set_scores_alike(found, truth):
    assert score(found, truth) == Score(found=("a",), missed=("b",), false=("c",))


def test_whole_graphs_compare_directed_edges_between_observed_nodes():
    result = score(nx.DiGraph([("a", "y"), ("c", "y"), ("h", "c")]), SEM)
    assert result == Score(
        found=(("a", "y"),), missed=(("y", "c"), ("b", "y")), false=(("c", "y"),)
    )


def test_a_graph_with_a_target_is_scored_on_its_edges_into_it():
    found = nx.DiGraph([("a", "y"), ("a", "b")], target="y")
    assert score(found, SEM) == Score(found=(("a", "y"),), missed=(("b", "y"),), false=())
    assert score(found, ["a", "b"]) == Score(found=("a",), missed=("b",), false=())


def test_the_found_graph_chooses_the_target():
    assert score(nx.DiGraph([("y", "c")], target="c"), SEM) == Score((("y", "c"),), (), ())


def test_a_hidden_parent_is_neither_found_nor_false():
    assert score(["a", "b", "h"], SEM) == Score(("a", "b"), (), ())


@pytest.mark.parametrize(
    ("found", "truth", "error", "message"),
    [
        ([0, 1], SEM, ValueError, "found names 0, which is not in the true graph"),
        (nx.empty_graph([0], nx.DiGraph), SEM, ValueError, "found names 0"),
        ("ab", SEM, TypeError, "found must be a list of names"),
        (["a"], "ab", TypeError, "truth must be a list of names"),
        (SimpleNamespace(parents=lambda name: ()), SEM, TypeError, "lists its parents"),
        (["a"], nx.DiGraph([("a", "y")]), ValueError, "truth is a graph without"),
        (nx.DiGraph([("a", "y")]), ["a"], ValueError, "found is a graph without"),
        (nx.Graph([("a", "y")]), SEM, TypeError, "found must be a networkx.DiGraph"),
        (["a"], nx.Graph([("a", "y")]), TypeError, "truth must be a networkx.DiGraph"),
        (nx.DiGraph([("a", "y", {"dir": "both"})]), SEM, ValueError, "partial ancestral graph"),
    ],
)
def test_answers_that_cannot_be_compared(found, truth, error, message):
    with pytest.raises(error, match=message):
        score(found, truth)
