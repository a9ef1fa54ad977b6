"""Applying the rules so that their order of visiting the edges does not matter."""

import numpy as np

from invcausal._data.arrays import Bools
from invcausal._jci.fci.ancestry import closure, on_paths
from invcausal._jci.fci.pag import ARROW, CIRCLE, TAIL, End, Pag
from invcausal._jci.fci.rules import RULES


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
