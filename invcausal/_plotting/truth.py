"""Comparing a graph with the truth: which kind of edge each one is drawn as."""

from collections.abc import Hashable, Iterable
from typing import Any

import networkx as nx

from invcausal._data.messages import listing
from invcausal._report.graphs import find_node, hidden_nodes, target_of

Edge = tuple[Hashable, Hashable]

_KINDS = ("hidden", "contradicted", "unsettled", "context", "plain")


def graph_of(source: Any) -> nx.DiGraph | None:
    """Return `source` if it is a directed graph, or else its ``.graph`` if that is one."""
    # A networkx graph's own `.graph` is its dictionary of attributes.
    graph = source if isinstance(source, nx.Graph) else getattr(source, "graph", None)
    if isinstance(graph, nx.Graph) and (graph.is_multigraph() or not graph.is_directed()):
        raise TypeError(f"Expected a networkx.DiGraph, not a {type(graph).__name__}.")
    return graph if isinstance(graph, nx.DiGraph) else None


def parent_kinds(graph: nx.DiGraph, truth: Any) -> dict[Hashable, str]:
    """Return the kind of edge for each variable joined to the target, strongest claims first."""
    roles = dict(graph.nodes(data="role"))
    kinds = dict.fromkeys(graph.predecessors(target_of(graph)), "parent")
    for kind in ("contested", "likely"):
        kinds |= {v: kind for v, role in roles.items() if role == kind and v not in kinds}
    if truth is None:
        return kinds
    true = set(_true_parents(graph, truth))
    for name, kind in kinds.items():
        verdict = "found" if name in true else "false"
        if kind != "contested":
            kinds[name] = verdict if kind == "parent" else f"likely {verdict}"
        elif name in true:
            kinds[name] = "contested missed"
    return kinds | {v: "missed" for v in graph if v in true and v not in kinds}


def edge_kinds(graph: nx.DiGraph, truth: Any) -> dict[Edge, str]:
    """Return the kind of every edge of a general graph, and of each true edge it misses."""
    hidden, kinds = hidden_nodes(graph), {}
    contexts = {node for node, kind in graph.nodes(data="kind") if kind == "context"}
    for u, v, own in graph.edges(data=True):
        # That contexts go together is the design of the study, and would only clutter the picture.
        if not ({u, v} <= contexts and own.get("arrowtail") == "normal"):
            flags = {"hidden": hidden & {u, v}, **own, "context": contexts & {u, v}, "plain": True}
            kinds[u, v] = next(kind for kind in _KINDS if flags.get(kind))
    if truth is None:
        return kinds
    confounded: list[set[Hashable]] = []  # the effects of each hidden cause
    judged = [edge for edge in kinds if (hidden | contexts).isdisjoint(edge)]
    if (true_graph := graph_of(truth)) is None:
        target = target_of(graph)
        if target is None:
            raise ValueError("truth lists parents, but the graph has no target. Pass a DiGraph.")
        true = [(name, target) for name in _true_parents(graph, truth)]
        judged = [edge for edge in judged if edge[1] == target]
    else:
        observed = [v for v in true_graph if not true_graph.nodes[v].get("hidden")]
        node = dict(zip(observed, _nodes_called(graph, observed), strict=True))
        true = [(node[u], node[v]) for u, v in true_graph.edges if {u, v} <= node.keys() - contexts]
        effects = (true_graph.succ[v] for v in hidden_nodes(true_graph))
        confounded = [{node[v] for v in own if v in node} for own in effects]

    matched: set[Edge] = set()
    for edge in judged:
        matches = _readings(graph, edge).intersection(true)
        joined = "none" not in end_marks(graph, edge) and any({*edge} <= own for own in confounded)
        kinds[edge] = "found" if matches or joined else "false"
        matched |= matches
    return kinds | {edge: "missed" for edge in true if edge not in matched and edge not in kinds}


def end_marks(graph: nx.DiGraph, edge: Edge) -> tuple[str, str]:
    """Return the marks at an edge's tail and head, which a partial ancestral graph sets."""
    attributes = graph.get_edge_data(*edge, default={})
    return attributes.get("arrowtail", "none"), attributes.get("arrowhead", "normal")


def _readings(graph: nx.DiGraph, edge: Edge) -> set[Edge]:
    """Return the directed edges that an edge's marks allow."""
    tail, head = end_marks(graph, edge)
    forward = {edge} if tail != "normal" and head != "none" else set()
    return forward | ({edge[::-1]} if head != "normal" and tail != "none" else set())


def _true_parents(graph: nx.DiGraph, truth: Any) -> list[Hashable]:
    target = target_of(graph)
    if (true_graph := graph_of(truth)) is None:
        names = _nodes_called(graph, [truth] if isinstance(truth, str) else truth)
        if target in names:
            raise ValueError(f"truth lists the target {target!r} as its own parent.")
        return names
    # The target of an unnamed y is "y", whatever the true graph calls it.
    true_target = next((v for v in true_graph if str(v) == str(target)), target_of(true_graph))
    if true_target is None:
        raise ValueError(f"truth has no node {target!r}, and names no target of its own.")
    skipped = hidden_nodes(true_graph) | {true_target}
    return _nodes_called(graph, (v for v in true_graph.pred[true_target] if v not in skipped))


def _nodes_called(graph: nx.DiGraph, names: Iterable[Hashable]) -> list[Hashable]:
    nodes = {name: find_node(graph, name) for name in names}
    if unknown := [name for name, node in nodes.items() if node is None]:
        raise ValueError(
            f"truth names variables that the graph lacks: {listing(unknown, 5)}. "
            f"The graph has {listing(graph, 5)}."
        )
    return list(nodes.values())
