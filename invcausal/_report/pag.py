"""A partial ancestral graph in networkx, with its marks in Graphviz's attributes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import networkx as nx

from invcausal._report.graphs import plain_name

# An edge runs from the end that is likelier the cause.
_ORDER = ("none", "odot", "normal")
# For the marks at an edge's tail and head: its symbol, and what it says.
MEANINGS = {
    ("none", "normal"): ("-->", "{a} causes {b}"),
    ("odot", "normal"): ("o->", "{b} does not cause {a}"),
    ("normal", "normal"): ("<->", "neither causes the other"),
    ("odot", "odot"): ("o-o", "direction unknown"),
}


def pag_graph(
    variables: Sequence[Hashable],
    contexts: Sequence[Hashable],
    marks: Sequence[Mapping[int, str]],
    attributes: Callable[[int, int], dict[str, Any]],
    note: str,
) -> nx.DiGraph:
    """Build the graph. Nodes are numbered variables first, and ``marks[a][b]`` is the mark at b."""
    names, graph = [plain_name(name) for name in (*variables, *contexts)], nx.DiGraph(note=note)
    graph.add_nodes_from(names[: len(variables)], kind="variable")
    graph.add_nodes_from(names[len(variables) :], kind="context")
    for a, row in enumerate(marks):
        for b, head in row.items():
            tail = marks[b][a]
            if (_ORDER.index(tail), a) < (_ORDER.index(head), b):
                own = attributes(a, b)
                graph.add_edge(
                    names[a], names[b], dir="both", arrowtail=tail, arrowhead=head, **own
                )
    return graph


def describe_edge(a: Hashable, b: Hashable, edge: Mapping[str, Any], direct: bool) -> list[str]:
    """An edge in symbols, and in words."""
    symbol, meaning = MEANINGS[edge["arrowtail"], edge["arrowhead"]]
    words = meaning.format(a=a, b=b) + " directly" * direct
    doubts = [word for word in ("contradicted", "unsettled") if edge[word]]
    return [f"{a} {symbol} {b}", "; ".join([words, *doubts])]
