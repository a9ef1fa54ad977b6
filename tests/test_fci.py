"""FCI's logic, with d-separation as its test."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from invcausal._jci.adaptation import open_walk
from invcausal._jci.fci import orientation
from tests.worlds import World, class_marks, false_marks, marks_of, random_world, true_skeleton


def world_of(directed, confounded="", contexts=("c",), assumptions=0):
    """Edges as pairs of letters, such as "ab bc"."""
    graph = nx.DiGraph(map(tuple, directed.split()))
    graph.add_nodes_from(contexts)
    graph.add_edges_from((f"h{pair}", node) for pair in confounded.split() for node in pair)
    variables = sorted(node for node in graph if len(node) == 1 and node not in contexts)
    return World(graph, variables, list(contexts), assumptions)


@pytest.mark.parametrize("assumptions", [0, 1, 123])
@pytest.mark.slow
def test_every_finding_is_true(assumptions):
    definite = 0
    for seed in range(150):
        world = random_world(seed, assumptions)
        result, truth = world.learn(), world.graph
        assert not false_marks(result.graph, truth)
        assert not result.contradictions
        assert set(map(frozenset, result.graph.edges)) == true_skeleton(world)
        assert all(nx.has_path(truth, *edge) for edge in result.ancestors.edges)
        for name in world.variables:
            parents, true = {*result.parents(name)}, {*truth.pred[name]} & {*world.variables}
            assert parents <= true <= parents | {*result.possible_parents(name)}
            definite += len(parents)
        for context, targets in result.targets.items():
            true = {*truth[context]} & {*world.variables}
            assert {*targets} <= true <= {*targets, *result.possible_targets[context]}
    assert definite > 20


@pytest.mark.parametrize("assumptions", [0, 123])
@pytest.mark.slow
def test_a_search_cut_short_has_extra_edges_but_no_false_mark(assumptions):
    cut = 0
    for seed in range(100):
        world = random_world([1, seed], assumptions)
        result = world.learn(**({"max_size": seed % 2} if seed % 4 < 2 else {"max_tests": 60}))
        assert not false_marks(result.graph, world.graph)
        edges = {frozenset(edge[:2]): edge[2] for edge in result.graph.edges(data="unsettled")}
        assert true_skeleton(world) <= edges.keys()
        assert all(edges[edge] for edge in edges.keys() - true_skeleton(world))
        assert result.exact == (not any(edges.values()))
        cut += not result.exact
    assert cut > 30


@pytest.mark.slow
def test_the_marks_are_complete():
    worlds = (random_world([2, seed], 0, 6) for seed in range(60))
    small = [world for world in worlds if len(true_skeleton(world)) <= 6]
    assert len(small) > 25
    for world in small:
        assert marks_of(world.learn().graph) == class_marks(world)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "world"),
    [
        (orientation.colliders, world_of("ab cb")),
        (orientation.away_from_collider, world_of("ab cb bd")),
        (orientation.away_from_ancestor, world_of("ab", "db ca da")),
        (orientation.double_triangle, world_of("da dc ab cb db")),
        (orientation.discriminating_path, world_of("ca ad bd", "ab")),
        (orientation.around_a_path, world_of("ab ad bc dc")),
        (orientation.around_two_paths, world_of("ab ad ac eb ed bc dc", "ae")),
    ],
)
def test_a_graph_that_needs_each_rule(rule, world, monkeypatch):
    assert marks_of(world.learn().graph) == class_marks(world)
    stand_ins = [(lambda pag: ()) if own is rule else own for own in orientation.RULES]
    monkeypatch.setattr(orientation, "RULES", stand_ins)
    assert marks_of(world.learn().graph) != class_marks(world)


def test_a_chain_orients_its_shortcut(monkeypatch):
    world = world_of("ca cd ab eb bd ad fa fd")
    others = [r for r in orientation.RULES if r is not orientation.discriminating_path]
    for kept, mark in [
        (others, "none"),
        (others[: others.index(orientation.along_a_chain)], "odot"),
    ]:
        monkeypatch.setattr(orientation, "RULES", kept)
        assert marks_of(world.learn().graph)["d", "a"] == mark


def test_a_pair_that_only_possible_d_sep_separates():
    # Spirtes, Glymour and Scheines' example: a and e need {b, d, f}, and f is adjacent to neither.
    world = world_of("be da fb fd", "ab de")
    neighbours = [{"b", "d"}, {"b"}, {"d"}, set()]
    assert not any(nx.is_d_separator(world.graph, "a", "e", given) for given in neighbours)
    skeleton = set(map(frozenset, world.learn().graph.edges))
    assert skeleton == true_skeleton(world)
    assert frozenset("ae") not in skeleton


@pytest.mark.parametrize("assumptions", [0, 1, 123])
@pytest.mark.slow
def test_true_knowledge_adds_only_true_marks(assumptions):
    gained = 0
    for seed in range(80):
        world, rng = random_world([3, seed], assumptions), np.random.default_rng(seed)
        pairs = [(a, b) for a in world.observed for b in world.variables if a != b]
        forbidden = [p for p in pairs if not nx.has_path(world.graph, *p) and rng.random() < 0.2]
        targets = {
            c: [v for v in world.graph[c] if v in world.variables][:1] for c in world.contexts
        }
        result, plain = (
            world.learn(forbidden=forbidden, targets=targets),
            marks_of(world.learn().graph),
        )
        assert not false_marks(result.graph, world.graph)
        assert not result.contradictions
        marks = marks_of(result.graph)
        assert all(marks[end] == mark for end, mark in plain.items() if mark != "odot")
        gained += marks != plain
    assert gained > 20


def test_a_forbidden_cause_gives_an_arrowhead_and_no_tail():
    marks = marks_of(world_of("", "ab").learn(forbidden=[("a", "b")]).graph)
    assert marks == {("b", "a"): "normal", ("a", "b"): "odot"}


def test_a_forbidden_cause_counts_where_the_two_are_not_adjacent():
    marks = marks_of(world_of("db ba").learn(forbidden=[("a", "d")]).graph)
    assert marks["b", "a"] == "normal"


def test_knowledge_that_the_tests_deny_is_reported_and_kept():
    result = world_of("ca ab", assumptions=123).learn(forbidden=[("a", "b")])
    assert result.contradictions == (("a", "b"), ("a", "c"))
    assert marks_of(result.graph)["b", "a"] == "normal"
    assert not result.ancestors.edges
    assert "Contradictory evidence on a - b" in result.summary()


@pytest.mark.slow
def test_a_set_with_no_open_walk_separates():
    shown = 0
    for seed in range(150):
        world = random_world([4, seed], 123, 7)
        pag, context, *others = world.learn()._learnt.pag, *world.contexts
        y, node = len(world.variables) - 1, len(world.variables)
        if world.graph.has_edge(context, world.variables[y]):
            continue
        pag.unsettled[node] = pag.unsettled[:, node] = True
        for given in (s for size in range(y + 1) for s in combinations(range(y), size)):
            if open_walk(pag, node, y, given) is None:
                names = {*others, *(world.variables[j] for j in given)}
                assert nx.is_d_separator(world.graph, context, world.variables[y], names)
                shown += any(world.graph[context])
    assert shown > 100
