"""Whether a set separates a context from a variable, in every graph that the marks allow."""

from collections import deque
from collections.abc import Container, Iterator
from typing import NamedTuple

from invcausal._jci.fci.ancestry import visible
from invcausal._jci.fci.pag import Pag

Step = tuple[int, int, bool]  # from a node, to a node, and whether with an arrowhead there


class Walk(NamedTuple):
    """A walk is open when all its colliders are given, and none of its other inner nodes."""

    colliders: set[int]
    others: set[int]


def open_walk(pag: Pag, context: int, end: int, given: Container[int]) -> Walk | None:
    """A shortest walk that may be open, not counting an edge between the two themselves.

    The other contexts are given. Each step reads its edge in any way that the marks allow, so a
    walk may be found that no single graph has, but none is missed.
    """
    queue = deque((context, node, True) for node in pag.marks[context] if _inner(pag, node, end))
    source: dict[Step, Step | None] = dict.fromkeys(queue)
    while queue:
        step = queue.popleft()
        for following in _onward(pag, step, end, step[1] in given):
            if following[1] == end:
                walk, last = Walk(set(), set()), step
                while True:
                    (walk.colliders if last[1] in given else walk.others).add(last[1])
                    if (earlier := source[last]) is None:
                        return walk
                    last = earlier
            if following not in source:
                source[following] = step
                queue.append(following)
    return None


def _inner(pag: Pag, node: int, end: int) -> bool:
    return node != end and node not in pag.knowledge.exogenous


def _onward(pag: Pag, step: Step, end: int, given: bool) -> Iterator[Step]:
    before, node, into = step
    for after in pag.marks[node].keys() - set(pag.knowledge.exogenous):
        # Without its edge from the context, the end may be confounded with a parent unnoticed.
        hidden = after == end and pag.causes(node, end) and not visible(pag, node, end)
        both = hidden or not (pag.causes(node, after) or pag.causes(after, node))
        if not given and pag.may_cause(node, after):
            yield node, after, True
        if given == into and not (given and pag.passes(before, node, after)):
            if both:
                yield node, after, True
            if pag.may_cause(after, node):
                yield node, after, False
