"""The screen behind the second tier: a few variables that should include all the parents.

It starts from the Markov blanket, and then takes out the children it can recognise. A child brings
its other parents into the blanket, where they stand in for the target's own, and its effect can
cancel a parent's, which then drops out.
"""

from collections.abc import Callable
from typing import NamedTuple

from invcausal._data.subsets import Subset
from invcausal._icp.search.answer import Answer
from invcausal._icp.search.ranking import Ranker

# A member that had this much evidence, and leaves the blanket when another does, was only in it
# as that one's other parent...
_SPOUSE_EVIDENCE = 20.0
# ...or so it seems: among more members than this, some pair does that by coincidence.
_MOST_FOR_COLLIDERS = 10


class Screened(NamedTuple):
    """The search within the screen, and the variables that it gives as likely parents."""

    answer: Answer
    likely: Subset


class Screen:
    """Builds the screen, given a way to search within any set of variables."""

    def __init__(self, ranker: Ranker, search: Callable[[Subset], Answer]) -> None:
        self._ranker, self._search = ranker, search

    def run(self) -> Screened:
        barred = frozenset[int]()
        answer = self._widened(barred)
        while answer.found:
            # A member of no accepted set is no parent.
            children = answer.pool - answer.used - barred
            narrower = self._widened(barred | children) if children else answer
            if not (children and narrower.found):
                children, narrower = self._without_a_sink(answer, barred)
            if not children:
                break
            barred, answer = barred | children, narrower
        # A likely parent that looks like a child stays only if the screen without it agrees.
        likely = answer.certified
        for _, rival, _ in self._colliders(answer, barred, answer.certified):
            if (other := self._search(rival)).found:
                likely &= other.certified
        return Screened(answer, likely)

    def _blanket(self, barred: Subset) -> Subset:
        order, size = self._ranker.rank(barred)
        return self._with_stand_ins(order[:size], barred)

    def _with_stand_ins(self, members: list[int], barred: Subset) -> Subset:
        return (frozenset(members) | self._ranker.stand_ins(frozenset(members))) - barred

    def _widened(self, barred: Subset) -> Answer:
        """The search within the blanket, which is doubled while it holds no accepted set."""
        order, size = self._ranker.rank(barred)
        while (answer := self._search(self._with_stand_ins(order[:size], barred))).rejected:
            if size >= len(order):
                break
            size = 2 * size + 1
        return answer

    def _colliders(
        self, answer: Answer, barred: Subset, suspects: Subset
    ) -> list[tuple[float, Subset, int]]:
        """The suspects that take spouses with them, strongest first, with the blanket without."""
        evidence, found = self._ranker.evidence(answer.pool), []
        for suspect in sorted(suspects):
            rival = self._blanket(barred | {suspect})
            lost = [evidence[j] for j in answer.pool - rival - {suspect}]
            if max(lost, default=0) > _SPOUSE_EVIDENCE:
                found.append((sum(lost), rival, suspect))
        return sorted(found, key=lambda entry: -entry[0])

    def _without_a_sink(self, answer: Answer, barred: Subset) -> tuple[Subset, Answer]:
        """A collider whose going reveals no new variable, as a parent's going would."""
        if len(answer.pool) <= _MOST_FOR_COLLIDERS:
            for _, rival, child in self._colliders(answer, barred, answer.pool):
                if rival < answer.pool and (narrower := self._search(rival)).found:
                    return frozenset([child]), narrower
        return frozenset(), answer
