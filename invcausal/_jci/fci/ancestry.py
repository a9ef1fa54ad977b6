"""What a partial ancestral graph says of ancestors and of direct causes."""

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._jci.fci.pag import ARROW, TAIL, Pag


def closure(edges: Bools) -> Bools:
    """Entry [a, b] is whether a path of these edges leads from a to b."""
    reach = edges.copy()
    for via in np.flatnonzero(edges.any(axis=0) & edges.any(axis=1)):
        reach[reach[:, via]] |= reach[via]
    return reach


def on_paths(edges: Bools, pairs: Bools) -> Bools:
    """The edges that lie on a path from the first to the second of one of these pairs."""
    reach = (closure(edges) | np.eye(len(edges), dtype=bool)).astype(np.float32)
    return edges & (reach.T @ pairs @ reach.T > 0)


def possible_edges(pag: Pag) -> Bools:
    """Entry [a, b] is whether a may be a direct cause of b."""
    result = np.zeros((len(pag.marks),) * 2, bool)
    for a, row in enumerate(pag.marks):
        result[a, [b for b in row if pag.may_cause(a, b)]] = True
    return result


def definite_edges(pag: Pag) -> Bools:
    """Entry [a, b] is whether a is a direct cause of b, relative to the observed nodes.

    An edge a -> b can also stand for a path on which every inner node is a collider and an ancestor
    of b. The first such node is a child of a, or confounded with it; in either case some edge into
    b is then invisible.
    """
    possible, result = possible_edges(pag), pag.knowledge.direct.copy()
    reach = closure(possible)
    for b, a in (end for end in pag.ends(TAIL) if not pag.unsettled[end]):
        detours = [v for v in pag.marks[b] if v != a and possible[v, b] and reach[a, v]]
        if not detours or (
            (a in pag.knowledge.exogenous or visible(pag, a, b))
            and all(visible(pag, v, b) for v in detours if possible[a, v])
        ):
            result[a, b] = True
    return result


def visible(pag: Pag, a: int, b: int) -> bool:
    """Whether a -> b is shown to be unconfounded: a node not adjacent to b points at a, directly
    or along colliders that are parents of b."""
    stack, seen = [a] if pag.causes(a, b) else [], {a, b}
    while stack:
        node = stack.pop()
        for other in pag.marks[node].keys() - seen:
            if pag.marks[other][node] == ARROW and not pag.unsettled[other, node]:
                if other not in pag.marks[b]:
                    return True
                if pag.causes(other, b) and pag.points(node, other):
                    seen.add(other)
                    stack.append(other)
    return False
