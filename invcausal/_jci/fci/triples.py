"""Whether a node lies between two separated ones as their common effect, or as an ancestor."""

from collections.abc import Iterable
from enum import Enum
from itertools import compress

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._jci.fci.skeleton import Skeleton, as_questions

Triple = tuple[int, int, int]


class Role(Enum):
    """What the tests say of the middle node of a triple."""

    COLLIDER = "no ancestor of either end"
    ANCESTOR = "an ancestor of one end"
    UNCLEAR = "neither"


class Triples:
    """Decides a triple (a, b, c) by putting b in, or taking it out of, what separates a from c.

    In theory that always connects them. Where it does not, a test lacked power, and the triple
    is left unclear rather than read as the separating set alone would suggest.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        self._skeleton, self._roles = skeleton, dict[Triple, Role]()

    def role(self, a: int, b: int, c: int) -> Role:
        """The role of b between a and c, which are not adjacent."""
        triple = (a, b, c) if a < c else (c, b, a)
        if triple not in self._roles:
            self._decide([triple])
        return self._roles[triple]

    def unshielded(self, crowded: Bools) -> dict[Triple, Role]:
        """Each a - b - c with a and c not adjacent and b not crowded, in both directions."""
        adjacent, test = self._skeleton.adjacent, self._skeleton.test
        triples, telling = [], self._skeleton.telling()
        for b in range(test.system.variables if test.exogenous else len(adjacent)):
            near = np.flatnonzero(telling[b] & ~crowded[b]).tolist()
            triples += [(a, b, c) for a in near for c in near if a < c and not adjacent[a, c]]
        self._decide(triple for triple in triples if triple not in self._roles)
        return {end: self._roles[t] for t in triples for end in (t, t[::-1])}

    def _decide(self, triples: Iterable[Triple]) -> None:
        skeleton, triples = self._skeleton, list(triples)
        wanted: Bools = np.zeros_like(skeleton.adjacent)
        for a, _, c in triples:
            wanted[a, c] = True
        separators = skeleton.separators(wanted)
        claims: dict[Triple, Role] = {}
        rows: list[list[int]] = []
        owners: list[Triple] = []
        for triple in triples:
            a, b, c = triple
            sets = separators.get((a, c), [])
            inside = {b in given for given in sets}
            doubted = skeleton.doubts(b, a) or skeleton.doubts(b, c)
            if inside == {False} or (inside == {True} and not doubted):
                claims[triple] = Role.ANCESTOR if any(inside) else Role.COLLIDER
                rows += [[a, c, *own] for given in sets for own in skeleton.connectors(b, given)]
                owners += [triple] * (len(rows) - len(owners))
        floor = skeleton.floor * skeleton.strictness
        log_ps = skeleton.test.log_ps(as_questions(rows), floor)
        skeleton.tests += len(rows)
        failed = compress(owners, ~(log_ps <= floor))
        self._roles |= dict.fromkeys(triples, Role.UNCLEAR) | claims
        self._roles |= dict.fromkeys(failed, Role.UNCLEAR)
