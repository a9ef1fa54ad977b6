"""Orienting the edges of a skeleton: FCI's rules, and what is done where they conflict."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._data.subsets import closure
from invcausal._jci.fci.pag import ARROW, CIRCLE, TAIL, End, Pag, on_paths
from invcausal._jci.fci.skeleton import Role

# --------------------------------------------------------------------------------------------------
# The orientation rules, numbered as by Zhang (2008). Rules 5 to 7 concern selection bias.
#
# A rule yields the marks that follow from the graph as it stands, and changes nothing. A tail
# brings an arrowhead at the other end with it.
# --------------------------------------------------------------------------------------------------

Marks = Iterator[tuple[End, str]]


def from_the_contexts(pag: Pag) -> Marks:
    """JCI's own: an exogenous context causes the variables that are shown to depend on it."""
    exogenous = pag.knowledge.exogenous
    yield from (
        ((b, c), TAIL)
        for c in exogenous
        for b in pag.marks[c]
        if b not in exogenous and not pag.untested[b, c]
    )


def colliders(pag: Pag) -> Marks:
    """Rule 0: a *-> b <-* c, where b connects a and c, which are separated without it."""
    for a, b, _ in pag.colliders:
        yield (a, b), ARROW


def away_from_collider(pag: Pag) -> Marks:
    """Rule 1: a *-> b o-* c, with b no collider, becomes b -> c."""
    for (a, b), onward in pag.onward.items():
        if pag.points(a, b):
            yield from (((c, b), TAIL) for c in onward)


def away_from_ancestor(pag: Pag) -> Marks:
    """Rule 2: a -> b *-> c or a *-> b -> c, with a *-o c, gives a *-> c."""
    for a, c in pag.circles():
        if any(
            (pag.causes(a, b) and pag.points(b, c)) or (pag.points(a, b) and pag.causes(b, c))
            for b in pag.marks[a]
        ):
            yield (a, c), ARROW


def double_triangle(pag: Pag) -> Marks:
    """Rule 3: a *-> b <-* c and a *-* d *-* c, with d no collider and d *-o b, give d *-> b."""
    for d, b in pag.circles():
        if any(
            pag.points(a, b) and pag.points(c, b)
            for a in pag.marks[d]
            for c in pag.onward.get((a, d), ())
        ):
            yield (d, b), ARROW


def discriminating_path(pag: Pag) -> Marks:
    """Rule 4: on d *-> ... <-> a <-* b o-* c, where all between d and b are colliders and parents
    of c, and d is not adjacent to c, what separates d from c tells whether b -> c or b <-> c.

    Unlike the others, it needs its edges to be real.
    """
    for c, b in pag.circles():

        def continues(node: int, before: int, c: int = c) -> bool:
            real = not pag.unsettled[node, c] and not pag.unsettled[node, before]
            return real and pag.causes(node, c) and pag.points(before, node)

        stack = [a for a in pag.marks[b] if continues(a, b) and not pag.unsettled[b, c]]
        seen = {b, c, *stack}
        while stack:
            node = stack.pop()
            for d in pag.marks[node].keys() - seen:
                if not pag.points(d, node) or pag.unsettled[d, node]:
                    continue
                if d not in pag.marks[c]:
                    if (role := pag.role(d, b, c)) is Role.ANCESTOR:
                        yield (c, b), TAIL
                    elif role is Role.COLLIDER:
                        yield from (((c, b), ARROW), ((b, c), ARROW))
                elif continues(d, node):
                    seen.add(d)
                    stack.append(d)


def along_a_chain(pag: Pag) -> Marks:
    """Rule 8: a -> b -> c, with a o-* c, gives a -> c."""
    for c, a in pag.circles():
        if any(pag.causes(a, b) and pag.causes(b, c) for b in pag.marks[a]):
            yield (c, a), TAIL


def around_a_path(pag: Pag) -> Marks:
    """Rule 9: a o-> c gives a -> c if a causes c or some b, and would through b cause c anyway."""
    for c, a in pag.circles():
        others = pag.onward.get((c, a), ()) if pag.points(a, c) else ()
        if any(pag.may_cause(a, b) and c in pag.downstream(a, b) for b in others):
            yield (c, a), TAIL


def around_two_paths(pag: Pag) -> Marks:
    """Rule 10: a o-> c gives a -> c if a causes one of two nodes, and each leads to c's parents."""
    for c, a in pag.circles():
        parents = {b for b in pag.marks[c] if pag.causes(b, c)}
        if pag.points(a, c) and parents:
            leading = [
                b for b in pag.marks[a] if pag.may_cause(a, b) and pag.downstream(a, b) & parents
            ]
            if any(pag.passes(b, a, d) for b, d in combinations(leading, 2)):
                yield (c, a), TAIL


def towards_the_forbidden(pag: Pag) -> Marks:
    """a o-* b becomes a <-* b if a -> b would make a an ancestor of a node that it is known not to
    cause. Zhang's rules carry such knowledge only where the two are adjacent."""
    for b, a in pag.circles():
        barred = set(np.flatnonzero(pag.knowledge.forbidden[a]).tolist())
        if barred and barred & pag.downstream(a, b, any_edge=True):
            yield (b, a), ARROW


# Each rule runs only once those before it have nothing to add.
RULES = (
    from_the_contexts,
    colliders,
    away_from_collider,
    away_from_ancestor,
    double_triangle,
    discriminating_path,
    towards_the_forbidden,
    along_a_chain,
    around_a_path,
    around_two_paths,
)


# --------------------------------------------------------------------------------------------------
# Applying the rules so that their order of visiting the edges does not matter.
# --------------------------------------------------------------------------------------------------


def orient(pag: Pag, claimed: Bools | None = None) -> set[End]:
    """Set all the marks that follow. Returns the ends on which the evidence contradicts itself.

    Those are held as circles, unless they are known, and the rules start again without them.
    The `claimed` edges count as known.
    """
    known = {(b, a): ARROW for a, b in pag.ends(CIRCLE) if pag.knowledge.forbidden[a, b]}
    for a, b in np.argwhere(pag.knowledge.direct if claimed is None else claimed).tolist():
        known |= {(b, a): TAIL, (a, b): ARROW}
    disputed: set[End] = set()
    while True:
        for a, row in enumerate(pag.marks):
            row.update({b: known.get((a, b), CIRCLE) for b in row})
        conflicts = _propagate(pag, disputed) or _impossible(pag) - known.keys()
        if not conflicts:
            return disputed
        disputed |= conflicts - known.keys() or conflicts


def _propagate(pag: Pag, disputed: set[End]) -> set[End]:
    """Apply the rules until none adds a mark, or some ends are given two. Returns those ends."""
    turn = 0
    while turn < len(RULES):
        marks = {
            ((a, b), mark)
            for (a, b), mark in RULES[turn](pag)
            if pag.marks[a][b] != mark
            and (a, b) not in disputed
            and (mark != TAIL or (b, a) not in disputed or pag.points(b, a))
        }
        if conflicts := {(a, b) for (a, b), _ in marks if pag.marks[a][b] != CIRCLE}:
            return conflicts
        marks |= {((b, a), ARROW) for (a, b), mark in marks if mark == TAIL}
        if conflicts := {end for end, mark in marks if mark == TAIL and (end, ARROW) in marks}:
            return conflicts
        for (a, b), mark in marks:
            pag.marks[a][b] = mark
        turn = 0 if marks else turn + 1
    return set()


def _impossible(pag: Pag) -> set[End]:
    """The ends of directed paths from a to b, where b is also shown to be no descendant of a."""
    tails, arrows = pag.matrix(TAIL), pag.matrix(ARROW)
    reach = closure(tails)
    clash = reach & (arrows | pag.knowledge.forbidden)
    if not clash.any():
        return set()
    return {(b, a) for a, b in np.argwhere(on_paths(tails, clash) | (clash & arrows)).tolist()}
