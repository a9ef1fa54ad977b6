"""The graph that a search for a target's parents returns."""

import json
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np

ROLES = ("target", "parent", "contested", "likely", "undecided", "other")


def parent_graph(
    variables: Iterable[Hashable],
    target: Hashable,
    *,
    parents: Iterable[Hashable],
    contested: Iterable[Hashable] = (),
    likely: Iterable[Hashable] = (),
    undecided: Iterable[Hashable] = (),
    intervals: Mapping[Hashable, tuple[float, float]] | None = None,
    pvalues: Mapping[Hashable, float] | None = None,
    probabilities: Mapping[Hashable, float] | None = None,
    note: str = "",
    tier: str = "certified",
) -> nx.DiGraph:
    """Build a graph of every variable, with an edge from each parent to the target.

    Parameters
    ----------
    variables : iterable of hashable
        The candidate parents, in column order.
    target : hashable
        The target's name.
    parents, contested, likely, undecided : iterable of hashable
        The variables with each ``role``. A variable listed twice takes the first of these.
    intervals, pvalues : mapping
        A parent's ``(low, high)`` and its p-value, copied to its edge where present.
    probabilities : mapping
        Copied to the edge of a parent, and to the node of a likely or contested variable.
    note : str
        A one-line statement about the result, such as that the model was rejected.
    tier : str
        Every edge's ``tier``: "selected" where a method gives no guarantee.

    Returns
    -------
    networkx.DiGraph
        Its attributes are plain Python scalars, which networkx's writers accept.

    Examples
    --------
    >>> graph = parent_graph(
    ...     ["dose", "age"], "y", parents=["dose"], likely=["dose", "age"],
    ...     intervals={"dose": (0.43, 0.59)}, pvalues={"dose": 0.001},
    ... )
    >>> list(graph.predecessors("y")), graph.nodes["age"]["role"]
    (['dose'], 'likely')
    """
    roles = dict.fromkeys(map(plain_name, variables), "other")
    target = plain_name(target)
    if target in roles:
        raise ValueError(f"The target {target!r} is also among the variables. Rename one of them.")
    groups = {"undecided": undecided, "likely": likely, "contested": contested, "parent": parents}
    for role, names in groups.items():
        for name in names:
            if name not in roles:
                raise ValueError(f"{name!r} has the role {role!r} but is not among the variables.")
            roles[name] = role

    graph = nx.DiGraph(target=target, note=str(note))
    graph.add_nodes_from((name, {"role": role}) for name, role in roles.items())
    graph.add_node(target, role="target")
    for name in (name for name, role in roles.items() if role == "parent"):
        graph.add_edge(name, target, tier=tier)
        edge = graph.edges[name, target]
        if pvalues and name in pvalues:
            edge["pvalue"] = float(pvalues[name])
        if intervals and name in intervals:
            edge["low"], edge["high"] = map(float, intervals[name])
    for name, probability in (probabilities or {}).items():
        if roles[name] == "parent":
            graph.edges[name, target]["probability"] = float(probability)
        elif roles[name] in ("contested", "likely"):
            graph.nodes[name]["probability"] = float(probability)
    return graph


def target_of(graph: nx.DiGraph) -> Hashable | None:
    """Return the target node, if any, also after a file has turned the names into strings."""
    for node, role in graph.nodes(data="role"):
        if role == "target":
            return node
    target = graph.graph.get("target")
    return None if target is None else find_node(graph, target)


def hidden_nodes(graph: nx.DiGraph) -> set[Hashable]:
    """Return the nodes marked as unobserved."""
    return {node for node, hidden in graph.nodes(data="hidden") if hidden}


def find_node(graph: nx.DiGraph, name: Hashable) -> Hashable | None:
    """Return the node called `name`, or the string that a file format made of it, or None."""
    return next((node for node in (name, str(name)) if node in graph), None)


def is_parent_graph(graph: nx.DiGraph) -> bool:
    """Tell whether `graph` has the form that `parent_graph` gives."""
    target = target_of(graph)
    return (
        target is not None
        and all(role in ROLES for _, role in graph.nodes(data="role"))
        and all(head == target != tail for tail, head in graph.edges)
    )


def plain_name(name: Hashable) -> Hashable:
    """Return a name as a Python scalar, which networkx's writers accept."""
    return name.item() if isinstance(name, np.number | np.str_) else name


def list_as_text(labels: Iterable[Hashable]) -> str:
    """A list as an attribute. It is JSON, since GraphML and GEXF hold only numbers and text."""
    return json.dumps(list(labels), default=str, ensure_ascii=False)


def listed_attribute(graph: nx.DiGraph, name: str) -> dict[Hashable, list[Any]]:
    """Each node's list of this name, from `list_as_text`. Other text counts as no list."""
    lists = {}
    for node, text in graph.nodes(data=name):
        with suppress(TypeError, ValueError):
            if isinstance(entries := json.loads(text), list):
                lists[node] = entries
    return lists
