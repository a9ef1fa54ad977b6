"""What the user knows before the data."""

from collections.abc import Hashable, Iterable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arguments import listed_targets
from invcausal._data.arrays import Bools, Ints
from invcausal._data.messages import listing
from invcausal._data.problem import Problem, column_positions, environment_position
from invcausal._data.subsets import closure
from invcausal._shifts.score import ACTED_ON, SPARED

Names = tuple[Hashable, ...]


class Knowledge(NamedTuple):
    """Edges are indexed by (cause, effect)."""

    allowed: Bools
    required: Bools
    roles: Ints  # (variables, environments): ACTED_ON, SPARED, or 0 if it is not known
    baseline: int | None = None
    randomized: tuple[int, ...] = ()  # variables with no cause, hidden or not


def no_knowledge(variables: int, environments: int) -> Knowledge:
    """Any edge is allowed."""
    roles = np.zeros((variables, environments), np.int64)
    return Knowledge(~np.eye(variables, dtype=bool), np.zeros((variables, variables), bool), roles)


def read_knowledge(
    data: Problem,
    targets: Any,
    baseline: Hashable | None,
    tiers: Any,
    forbidden: Any,
    required: Any,
    randomized: Any = None,
    graph: Any = None,
) -> Knowledge:
    """Check the options against the data and against each other."""
    roles = no_knowledge(len(data.names), len(data.sizes)).roles
    for label, names in listed_targets(targets, data.names).items():
        e = environment_position(data.environments, label, "targets")
        roles[:, e] = SPARED
        roles[data.positions(names, "targets"), e] = ACTED_ON
    allowed, needed = read_edge_knowledge(data.names, tiers, forbidden, required, randomized)
    if graph is not None:
        allowed, needed = _with_graph(data.names, graph, allowed, needed)
    if baseline is not None:
        baseline = environment_position(data.environments, baseline, "baseline")
    return Knowledge(allowed, needed, roles, baseline, tuple(_listed(data.names, randomized)))


def split_randomized(randomized: Any, env: Any, columns: Names) -> tuple[list[Hashable], bool]:
    """The randomised columns, and whether the option also names the column of environments."""
    names = _named(columns, randomized)
    kept = [name for name in names if env is None or not isinstance(env, Hashable) or name != env]
    return kept, len(kept) < len(names)


def read_edge_knowledge(
    columns: Names, tiers: Any, forbidden: Any, required: Any, randomized: Any = None
) -> tuple[Bools, Bools]:
    """The edges that are allowed, and those that are required."""
    barred = _backwards(columns, tiers) | _edges(columns, forbidden, "forbidden")
    barred[:, _listed(columns, randomized)] = True
    allowed = ~barred & ~np.eye(len(columns), dtype=bool)
    needed = _edges(columns, required, "required")
    if clash := np.argwhere(needed & ~allowed).tolist():
        cause, effect = (columns[j] for j in clash[0])
        raise ValueError(
            f"required has {cause!r} -> {effect!r}, which tiers, forbidden or randomized rules out."
        )
    _require_no_cycle(columns, needed, "required")
    return allowed, needed


def _require_no_cycle(columns: Names, edges: Bools, role: str) -> None:
    if (looped := closure(edges).diagonal()).any():
        raise ValueError(f"{role} has a cycle among {listing(list(compress(columns, looped)))}.")


def _listed(columns: Names, randomized: Any) -> list[int]:
    return column_positions(columns, _named(columns, randomized), "randomized")


def _named(columns: Names, randomized: Any) -> list[Hashable]:
    return listed_targets({0: () if randomized is None else randomized}, columns)[0]


def _with_graph(columns: Names, graph: Any, allowed: Bools, needed: Bools) -> tuple[Bools, Bools]:
    """Among its own nodes the graph has all the edges. A path by way of others counts as one."""
    import networkx as nx

    if not isinstance(graph, nx.DiGraph):
        raise TypeError(
            f"graph must be a networkx.DiGraph with an edge from each cause to its effect; got "
            f"{type(graph).__name__}."
        )
    places = {name: j for j, name in enumerate(columns) if name in graph}
    if len(places) < 2:
        raise ValueError(
            f"graph must have columns of X as nodes. Its nodes are {listing(list(graph))}, and the "
            f"columns {listing(columns)}."
        )
    edges, unseen = np.zeros_like(needed), graph.nodes - places.keys()
    for cause, j in places.items():
        by_way_of = nx.descendants(graph.subgraph({cause, *unseen}), cause) | {cause}
        edges[
            j, [places[b] for _, b in graph.out_edges(by_way_of) if b in places and b != cause]
        ] = True
    if clash := np.argwhere(edges & ~allowed).tolist():
        cause, effect = (columns[j] for j in clash[0])
        raise ValueError(
            f"graph has {cause!r} -> {effect!r}, which tiers, forbidden or randomized rules out."
        )
    _require_no_cycle(columns, edges | needed, "graph")
    inside = np.isin(np.arange(len(columns)), list(places.values()))
    return allowed & ~(inside & inside[:, None]) | edges | needed, edges | needed


def _backwards(columns: Names, tiers: Any) -> Bools:
    """The edges from a later tier to an earlier one. A variable in no tier is free."""
    if isinstance(tiers, str | set | dict) or not isinstance(tiers, Iterable | None):
        raise TypeError(f"tiers must be a list of lists of columns, earliest first; got {tiers!r}.")
    rank, numbered = np.full(len(columns), np.nan), dict(enumerate(() if tiers is None else tiers))
    for number, names in listed_targets(numbered, columns).items():
        members = column_positions(columns, names, "tiers")
        if twice := [columns[j] for j in members if not np.isnan(rank[j])]:
            raise ValueError(f"tiers names {listing(twice)} more than once.")
        rank[members] = number
    return rank[:, None] > rank


def _edges(columns: Names, pairs: Any, role: str) -> Bools:
    marked = np.zeros((len(columns), len(columns)), bool)
    for pair in pairs if isinstance(pairs, Iterable) else [pairs] * (pairs is not None):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{role} must be a list of (cause, effect) pairs; it has {pair!r}.")
        (cause,), (effect,) = (column_positions(columns, [name], role) for name in pair)
        marked[cause, effect] = True
    return marked
