"""Possible-D-SEP: the separating sets that lie beyond both nodes' neighbours.

If a and b can be separated, then D-SEP(a, b) does it: the nodes that a reaches along colliders,
all ancestors of a or b. It goes beyond a's neighbours only by some a <-> v with v an ancestor of b.
The marks found so far rule that out for most edges, and narrow the pool of the rest.
"""

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._jci.fci.ancestry import closure, possible_edges
from invcausal._jci.fci.pag import Pag
from invcausal._jci.fci.skeleton import Task


def possible_dsep_tasks(pag: Pag, fixed: Bools, nodes: int) -> list[Task]:
    """A search for each edge that may yet go, among the first so many nodes."""
    may_reach, tasks = closure(possible_edges(pag)), []
    for a in range(nodes):
        for b in pag.marks[a]:
            if a < b < nodes and not fixed[a, b] and _undirected(pag, a, b):
                sides = [(u, v, _pool(pag, may_reach, u, v, nodes)) for u, v in ((a, b), (b, a))]
                if all(pool - pag.marks[u].keys() for u, _, pool in sides):
                    least = min(len(pool) for _, _, pool in sides)
                    tasks += [
                        Task(u, np.array([v]), np.array(sorted(pool)))
                        for u, v, pool in sides
                        if len(pool) == least
                    ]
    return tasks


def _undirected(pag: Pag, a: int, b: int) -> bool:
    return not pag.causes(a, b) and not pag.causes(b, a)


def _pool(pag: Pag, may_reach: Bools, a: int, b: int, nodes: int) -> set[int]:
    ancestors = set(np.flatnonzero(may_reach[:nodes, a] | may_reach[:nodes, b]).tolist()) - {a, b}
    near = {v for v in ancestors & pag.marks[a].keys() if not pag.causes(a, v)}
    stack = [(a, v) for v in near if may_reach[v, b] and _undirected(pag, a, v)]
    seen, pool = set(stack), near
    while stack:
        before, collider = stack.pop()
        for v in ancestors & pag.marks[collider].keys() - {before}:
            if not pag.causes(collider, v) and not pag.passes(before, collider, v):
                pool.add(v)
                if _undirected(pag, collider, v) and (collider, v) not in seen:
                    seen.add((collider, v))
                    stack.append((collider, v))
    return pool
