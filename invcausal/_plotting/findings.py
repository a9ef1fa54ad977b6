"""What the shift model says of a graph's nodes and edges, in as many words as there is room for."""

from collections.abc import Hashable, Mapping, Sequence

import networkx as nx

from invcausal._data.messages import count
from invcausal._plotting.style import GREEN_INK, MUTED
from invcausal._plotting.text import Label, typeset, wrap
from invcausal._plotting.truth import Edge
from invcausal._report.graphs import list_as_text, listed_attribute
from invcausal._report.numbers import format_number

MAX_LABELLED_EDGES = 40
# Past this many nodes, each has one short line for its environments.
MAX_DETAILED_NODES = 30


def edge_labels(graph: nx.DiGraph) -> dict[Edge, str]:
    """Return each edge's coefficient or weight, above its probability; none if they are many."""
    if graph.number_of_edges() > MAX_LABELLED_EDGES:
        return {}
    labels = {}
    for u, v, own in graph.edges(data=True):
        size, probability = own.get("coefficient", own.get("weight")), own.get("probability")
        lines = [] if size is None else [typeset(format_number(size))]
        lines += [] if probability is None else [percent(probability)]
        if lines and u != v:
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
    chances = [p for *_, p in graph.edges(data="probability") if p is not None]
    sentences = []
    if chances and labels:
        sentences.append(("On an edge: its coefficient, and its probability in %", MUTED))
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
