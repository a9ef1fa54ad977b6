"""A partial ancestral graph: the marks that the orientation rules set, and what they imply."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._data.subsets import ancestry, closure
from invcausal._jci.fci.skeleton import Role, Skeleton, Triples

# The mark at b on the edge a - b. An arrowhead says that b is no ancestor of a; a tail, that it is.
CIRCLE, ARROW, TAIL = "odot", "normal", "none"

End = tuple[int, int]  # (a, b): the end at b of the edge a - b


class Knowledge(NamedTuple):
    """What is assumed. Entry [a, b] speaks of a as a cause of b."""

    direct: Bools  # a is a direct cause
    forbidden: Bools  # a is no ancestor
    exogenous: range  # contexts that no variable causes or shares a hidden cause with
    randomized: tuple[int, ...] = ()  # variables of which the same is true


class Pag:
    """Marks on the edges of a skeleton. `marks[a][b]` is the mark at b."""

    def __init__(
        self, skeleton: Skeleton, decided: Triples, knowledge: Knowledge, unsettled: Bools
    ) -> None:
        self.marks = [
            dict.fromkeys(np.flatnonzero(neighbours).tolist(), CIRCLE)
            for neighbours in skeleton.adjacent
        ]
        self.unsettled, self.untested = unsettled, skeleton.untested
        self.knowledge, self.role, self.crowded = knowledge, decided.role, skeleton.crowded()
        calm = ~self.crowded
        self._to_settle = np.argwhere(skeleton.telling() & calm & calm[:, None]).tolist()
        triples = decided.unshielded(self.crowded)
        self.colliders = [triple for triple, role in triples.items() if role is Role.COLLIDER]
        # For each (a, b), the nodes c not adjacent to a such that b is an ancestor of a or c.
        self.onward: dict[End, list[int]] = {}
        for (a, b, c), role in triples.items():
            if role is Role.ANCESTOR:
                self.onward.setdefault((a, b), []).append(c)

    def ends(self, mark: str) -> Iterator[End]:
        """The ends that have this mark."""
        return (
            (a, b) for a, row in enumerate(self.marks) for b, found in row.items() if found == mark
        )

    def circles(self) -> list[End]:
        """The ends that the rules try to settle: circles, unless a node of the edge is crowded."""
        return [(a, b) for a, b in self._to_settle if self.marks[a][b] == CIRCLE]

    def matrix(self, mark: str) -> Bools:
        """Entry [b, a] is whether the edge a - b has this mark at b."""
        result = np.zeros((len(self.marks),) * 2, bool)
        for a, b in self.ends(mark):
            result[b, a] = True
        return result

    def passes(self, a: int, b: int, c: int) -> bool:
        """Whether a - b - c is unshielded, and b is shown not to be a collider on it."""
        return c in self.onward.get((a, b), ())

    def points(self, a: int, b: int) -> bool:
        """Whether a *-> b."""
        return self.marks[a].get(b) == ARROW

    def causes(self, a: int, b: int) -> bool:
        """Whether a -> b."""
        return self.marks[b].get(a) == TAIL

    def may_cause(self, a: int, b: int) -> bool:
        """Whether there is an edge that could be a -> b."""
        return b in self.marks[a] and not self.points(b, a) and not self.causes(b, a)

    def downstream(self, a: int, b: int, any_edge: bool = False) -> set[int]:
        """The nodes that are b or its descendants if a -> b, along uncovered paths from that edge.

        Unless `any_edge`, only along edges that could point that way.
        """
        seen, stack = {(a, b)}, [(a, b)]
        while stack:
            before, node = stack.pop()
            for after in self.onward.get((before, node), ()):
                if (node, after) not in seen and (any_edge or self.may_cause(node, after)):
                    seen.add((node, after))
                    stack.append((node, after))
        return {node for _, node in seen}


# --------------------------------------------------------------------------------------------------
# What a partial ancestral graph says of ancestors and of direct causes.
# --------------------------------------------------------------------------------------------------


def on_paths(edges: Bools, pairs: Bools) -> Bools:
    """The edges that lie on a path from the first to the second of one of these pairs."""
    reach = ancestry(edges).astype(np.float32)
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
