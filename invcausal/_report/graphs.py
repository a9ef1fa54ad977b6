"""Results as networkx graphs: a target's parents, or a partial ancestral graph."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import networkx as nx
import numpy as np

from invcausal._data.messages import count, listing

# --------------------------------------------------------------------------------------------------
# The graph that a search for a target's parents returns.
# --------------------------------------------------------------------------------------------------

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
    caveat: str = "",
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
    caveat : str
        A few words that qualify the finding, for a figure's title.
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

    graph = nx.DiGraph(target=target, note=str(note), caveat=caveat)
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


# --------------------------------------------------------------------------------------------------
# A partial ancestral graph in networkx, with its marks in Graphviz's attributes.
# --------------------------------------------------------------------------------------------------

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
    caveat: str,
) -> nx.DiGraph:
    """Build the graph. Nodes are numbered variables first, and ``marks[a][b]`` is the mark at b."""
    names = [plain_name(name) for name in (*variables, *contexts)]
    graph = nx.DiGraph(note=note, caveat=caveat)
    graph.add_nodes_from(names[: len(variables)], kind="variable")
    graph.add_nodes_from(names[len(variables) :], kind="context")
    for a, row in enumerate(marks):
        for b, head in row.items():
            tail = marks[b][a]
            if (_ORDER.index(tail), a) < (_ORDER.index(head), b):
                evidence = attributes(a, b)
                graph.add_edge(
                    names[a], names[b], dir="both", arrowtail=tail, arrowhead=head, **evidence
                )
    return graph


def describe_edge(a: Hashable, b: Hashable, edge: Mapping[str, Any], direct: bool) -> list[str]:
    """An edge in symbols, and in words."""
    symbol, meaning = MEANINGS[edge["arrowtail"], edge["arrowhead"]]
    words = meaning.format(a=a, b=b) + " directly" * direct
    doubts = [word for word in ("contradicted", "unsettled") if edge[word]]
    return [f"{a} {symbol} {b}", "; ".join([words, *doubts])]


# --------------------------------------------------------------------------------------------------
# A graph's finding in one line. It is read from the edges, so that it also fits a part of a graph.
# --------------------------------------------------------------------------------------------------

_LONGEST_NAMES = 40  # characters: more are counted instead


def finding_of(graph: nx.DiGraph) -> str:
    """The user's `title`, or else what one of our graphs shows, or else the start of a `note`."""
    if "title" in graph.graph or "caveat" not in graph.graph:
        return str(graph.graph.get("title", str(graph.graph.get("note", "")).split(". ")[0]))
    finding = _of_parents(graph) if is_parent_graph(graph) else _of_causes(graph)
    return f"{finding} ({caveat})" if (caveat := graph.graph["caveat"]) else finding


def _of_parents(graph: nx.DiGraph) -> str:
    target = target_of(graph)
    selected = any(tier == "selected" for *_, tier in graph.edges(data="tier"))
    for role, noun in (
        ("parent", "selected variable" if selected else "parent"),
        ("likely", "likely parent"),
    ):
        if names := [name for name, its_role in graph.nodes(data="role") if its_role == role]:
            of = f"{'for' if selected else 'of'} {target}"
            if len(listed := listing(names, len(names), quote=False)) > _LONGEST_NAMES:
                return f"{count(len(names), noun)} {of}"
            return f"{noun.capitalize()}{'s' * (len(names) > 1)} {of}: {listed}"
    return f"No parent of {target} is identified"


def _of_causes(graph: nx.DiGraph) -> str:
    variables = {node for node, kind in graph.nodes(data="kind") if kind != "context"}
    edges = graph.subgraph(variables).edges(data="arrowtail", default="none")
    causes = [f"{a} causes {b}" for a, b, tail in edges if tail == "none"]
    if len(causes) == 1 and len(causes[0]) <= _LONGEST_NAMES:
        return causes[0]
    among = f"among {count(len(variables), 'variable')}"
    return (
        f"{count(len(causes), 'causal link')} {among}"
        if causes
        else f"No cause is identified {among}"
    )
