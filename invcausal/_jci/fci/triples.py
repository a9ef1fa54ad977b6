"""Whether a node lies between two separated ones as their common effect, or as an ancestor."""

from collections.abc import Iterable
from enum import Enum

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._jci.fci.skeleton import Skeleton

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
        triples = []
        for b in range(test.system.variables if test.exogenous else len(adjacent)):
            near = np.flatnonzero(adjacent[b] & ~crowded[b]).tolist()
            triples += [(a, b, c) for a in near for c in near if a < c and not adjacent[a, c]]
        self._decide(triple for triple in triples if triple not in self._roles)
        return {end: self._roles[t] for t in triples for end in (t, t[::-1])}

    def _decide(self, triples: Iterable[Triple]) -> None:
        skeleton, triples = self._skeleton, list(triples)
        wanted: Bools = np.zeros_like(skeleton.adjacent)
        for a, _, c in triples:
            wanted[a, c] = True
        separators = skeleton.separators(wanted)
        cases = [(t, given) for t in triples for given in separators.get((t[0], t[2]), [])]
        width = 3 + max((len(given) for _, given in cases), default=0)
        rows = [
            [a, c, *sorted({*given} ^ {b}), *[-1] * width][:width] for (a, b, c), given in cases
        ]
        log_ps = skeleton.test.log_ps(np.array(rows, np.int64).reshape(-1, width), skeleton.floor)
        skeleton.tests += len(rows)
        seen: dict[Triple, Role] = {}
        for (triple, given), connects in zip(
            cases, (log_ps <= skeleton.floor).tolist(), strict=True
        ):
            role = Role.ANCESTOR if triple[1] in given else Role.COLLIDER
            seen[triple] = role if connects and seen.get(triple, role) is role else Role.UNCLEAR
        self._roles |= dict.fromkeys(triples, Role.UNCLEAR) | seen
