"""A user's graph, checked and copied into the form in which the truth is reported."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import networkx as nx

from invcausal._data.validators import read_number
from invcausal._report.graphs import hidden_nodes

# What the methods write on an edge that they have found.
_EVIDENCE = {"probability", "pvalue", "qvalue", "score", "stability", "tier", "arrowhead"}


def check_digraph(name: str, graph: object) -> None:
    """Refuse anything but a directed graph without parallel edges."""
    if not isinstance(graph, nx.DiGraph) or graph.is_multigraph():
        raise TypeError(f"{name} must be a networkx.DiGraph, not a {type(graph).__name__}.")


def read_dag(graph: nx.DiGraph, target: Hashable, hidden: Iterable[Hashable]) -> nx.DiGraph:
    """Return a frozen copy with every weight, variance and hidden node spelt out.

    Other attributes are left behind and numbers become floats, so that GraphML can hold the copy.
    """
    check_digraph("graph", graph)
    if target not in graph:
        raise ValueError(f"The target {target!r} is not a node of the graph. Name one in target=.")
    if isinstance(hidden, str) or not isinstance(hidden, Iterable):
        raise TypeError(f"hidden must be a list of nodes, such as [{hidden!r}].")

    dag = nx.DiGraph(target=target)
    for node, variance in graph.nodes(data="variance", default=1):
        dag.add_node(node, variance=read_number(f"The variance of {node!r}", variance, 0))
    for cause, effect, attributes in graph.edges(data=True):
        dag.add_edge(cause, effect, weight=_weight(f"{cause!r} -> {effect!r}", attributes))
    for node in (*hidden, *hidden_nodes(graph)):
        if node not in dag:
            raise ValueError(f"hidden names {node!r}, which is not a node of the graph.")
        if node == target:
            raise ValueError(f"The target {target!r} cannot be hidden.")
        dag.nodes[node]["hidden"] = True

    if not nx.is_directed_acyclic_graph(dag):
        cycle = [repr(cause) for cause, _ in nx.find_cycle(dag)]
        raise ValueError(f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}.")
    return nx.freeze(dag)


def _weight(edge: str, attributes: Mapping[str, Any]) -> float:
    """The weight given, or else the one estimated. Only an edge drawn by hand defaults to 1."""
    for key in ("weight", "coefficient"):
        if key in attributes:
            return read_number(f"The {key} of {edge}", attributes[key])
    if _EVIDENCE & attributes.keys():
        raise ValueError(
            f"The edge {edge} was found in data, but has no coefficient to simulate. Set its "
            "attribute 'weight', or pass networkx.DiGraph(list(graph.edges)) for weights of 1."
        )
    return 1.0
