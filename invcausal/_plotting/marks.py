"""How each edge and node of a graph is marked, and in what words."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx

from invcausal._data.messages import count, listing
from invcausal._plotting.style import GREEN_INK, MUTED, Label, typeset, wrap
from invcausal._report.graphs import (
    find_node,
    hidden_nodes,
    list_as_text,
    listed_attribute,
    target_of,
)
from invcausal._report.report import format_number

# --------------------------------------------------------------------------------------------------
# Comparing a graph with the truth: which kind of edge each one is drawn as.
# --------------------------------------------------------------------------------------------------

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
    for u, v, attributes in graph.edges(data=True):
        # That contexts go together is the design of the study, and would only clutter the picture.
        if not ({u, v} <= contexts and attributes.get("arrowtail") == "normal"):
            flags = {
                "hidden": hidden & {u, v},
                **attributes,
                "context": contexts & {u, v},
                "plain": True,
            }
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
        confounded = [{node[v] for v in siblings if v in node} for siblings in effects]

    matched: set[Edge] = set()
    for edge in judged:
        matches = _readings(graph, edge).intersection(true)
        joined = "none" not in end_marks(graph, edge) and any(
            {*edge} <= siblings for siblings in confounded
        )
        kinds[edge] = "found" if matches or joined else "false"
        matched |= matches
    return kinds | {edge: "missed" for edge in true if edge not in matched and edge not in kinds}


def end_marks(graph: nx.DiGraph, edge: Edge) -> tuple[str, str]:
    """Return the marks at an edge's tail and head, which a partial ancestral graph sets."""
    attributes = graph.get_edge_data(*edge, default={})
    return attributes.get("arrowtail", "none"), attributes.get("arrowhead", "normal")


def is_symmetric(graph: nx.DiGraph, edge: Edge) -> bool:
    """Tell whether an edge has the same mark at both ends, and so no direction."""
    return len(set(end_marks(graph, edge))) == 1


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


# --------------------------------------------------------------------------------------------------
# What the shift model says of a graph's nodes and edges, in as many words as there is room for.
# --------------------------------------------------------------------------------------------------

MAX_LABELLED_EDGES = 40
# Past this many nodes, each has one short line for its environments.
MAX_DETAILED_NODES = 30


def edge_labels(graph: nx.DiGraph) -> dict[Edge, str]:
    """Return each edge's coefficient or weight, above its probability; none if they are many."""
    if graph.number_of_edges() > MAX_LABELLED_EDGES:
        return {}
    labels = {}
    for u, v, edge in graph.edges(data=True):
        size, probability = edge.get("coefficient", edge.get("weight")), edge.get("probability")
        lines = [] if size is None else [typeset(format_number(size))]
        lines += [] if probability is None else [percent(probability)]
        if lines and u != v and not is_symmetric(graph, (u, v)):
            labels[u, v] = "\n".join(lines)
    return labels


def shift_labels(graph: nx.DiGraph) -> dict[Hashable, Label]:
    """Return the environments that changed each node, for the nodes that any did."""
    columns, lines = (22, 3) if len(graph) <= MAX_DETAILED_NODES else (14, 1)
    return {
        node: Label(_fitted(shifted, columns, lines), 7.5, GREEN_INK)
        for node, shifted in listed_attribute(graph, "shifted").items()
        if shifted
    }


def associated_pairs(graph: nx.DiGraph) -> list[Edge]:
    """Return each pair of associated nodes once, in the graph's order."""
    place = {node: i for i, node in enumerate(graph)}
    nodes = {list_as_text([node]): node for node in graph}
    pairs = {
        (u, v) if place[u] < place[v] else (v, u): None
        for u, others in listed_attribute(graph, "associated").items()
        for other in others
        # A subgraph's nodes still name those left out.
        if (v := nodes.get(list_as_text([other]), u)) != u
    }
    return list(pairs)


def keys(graph: nx.DiGraph, labels: Mapping[Edge, str], columns: int) -> list[Label]:
    """Return sentences that explain the labels, or stand in for those left out."""
    claims = nx.get_edge_attributes(graph, "probability").items()
    chances = [p for edge, p in claims if labels or end_marks(graph, edge)[0] == "none"]
    sentences = []
    if chances and labels:
        sizes = "its coefficient, and " * any("\n" in label for label in labels.values())
        sentences.append((f"On an edge: {sizes}the probability that it is a direct cause", MUTED))
    elif chances:
        sentences.append((f"Lowest probability of an edge: {percent(min(chances))}", MUTED))
    if any(listed_attribute(graph, "shifted").values()):
        sentences.append(("Under a name: the environments that changed its mechanism", GREEN_INK))
    return [Label(wrap(text, columns), 8, color) for text, color in sentences]


def percent(probability: float) -> str:
    """Write a probability so that it is taken neither for a p-value nor for a certainty."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def _fitted(environments: Sequence[Hashable], columns: int, lines: int) -> str:
    """Name as many environments as fit, and count the rest."""
    names = [wrap(label, columns - 1, 1) for label in environments[: columns * lines]]
    for shown in range(len(names), 0, -1):
        rest = len(environments) - shown
        rows = [names[0]]
        for name in names[1:shown] + [f"{rest:,} more"] * bool(rest):
            joined = f"{rows[-1]}, {name}"
            rows[-1:] = [joined] if len(joined) <= columns else [f"{rows[-1]},", name]
        if len(rows) <= lines:
            return "\n".join(rows)
    return count(len(environments), "environment")
