"""What a search has learnt of the accepted sets, and the questions it can still answer.

The answer is `Listed` if every set was tested, and `Partial` if only some were.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from invcausal._budget import SECOND, Budget, Options, quiet_blas
from invcausal._data.arrays import Floats
from invcausal._data.subsets import Subset
from invcausal._icp.search.enumeration import Enumeration
from invcausal._linalg.tails import LOG_ZERO
from invcausal._models.effects import effect_counts, list_effects
from invcausal._models.protocol import Model, best_members

# The work allowed for each figure that is computed on first use.
FIGURE_WORK = SECOND
MOST_LISTED = 1000
_MOST_GROUPS, _LARGEST_GROUP, _MOST_GROUP_QUESTIONS = 12, 3, 100


class Verdict(NamedTuple):
    """The reply to "is there such an accepted set?". With neither field, the budget ran out."""

    witness: Subset | None
    refuted: bool


class Answer(ABC):
    """The outcome of a search over the subsets of `pool`."""

    listed: bool  # every set was tested, so all figures are exact
    certified: Subset  # proved to be in every accepted set
    rejected: bool  # proved: no set is accepted

    def __init__(self, model: Model, options: Options, pool: Subset) -> None:
        self.model, self.options, self.pool = model, options, pool

    @property
    @abstractmethod
    def witnesses(self) -> list[Subset]:
        """Accepted sets that rule out every variable that is known not to be in all."""

    @property
    def found(self) -> bool:
        """Whether some set is known to be accepted."""
        return not self.rejected and (self.listed or bool(self.witnesses))

    @property
    def undecided(self) -> Subset:
        """The variables that are neither certified nor ruled out."""
        if self.listed or self.rejected:
            return frozenset()
        return self.pool.intersection(*self.witnesses) - self.certified

    @property
    def exact(self) -> bool:
        return self.rejected or (self.found and not self.undecided)

    @property
    def detailed(self) -> "Answer":
        """The same answer, in the form that gives the best figures."""
        return self

    @property
    def used(self) -> Subset:
        """The variables that may be in an accepted set."""
        return self.pool

    @property
    @abstractmethod
    def pvalues(self) -> Floats:
        """The best p-value of a set without each variable, and last of any set."""

    @property
    @abstractmethod
    def intervals(self) -> Floats:
        """The lowest and highest end of each effect's intervals."""

    @abstractmethod
    def known(self) -> Collection[Subset]:
        """The sets known to be accepted: all of them if `listed`."""

    @abstractmethod
    def accepts(self, subset: Subset) -> bool:
        """Whether this set is among those searched, and accepted."""

    @property
    @abstractmethod
    def minimal(self) -> tuple[list[Subset], bool]:
        """Accepted sets that hold no other, and whether these are all."""

    @abstractmethod
    def fewest_among(self, group: Subset) -> int:
        """A number of members of `group` that every accepted set has."""

    @abstractmethod
    def avoiding(self, group: Subset, budget: Budget) -> Verdict:
        """Look for a small accepted set with no member of `group`."""

    @cached_property
    def groups(self) -> list[Subset]:
        """Small groups, beyond single variables, of which every accepted set holds a member."""
        budget = Budget(FIGURE_WORK, deadline=self.options.budget().deadline)
        groups: list[Subset] = []
        witnesses: list[Subset] = []
        candidates, questions = [frozenset[int]()], 0
        for size in range(_LARGEST_GROUP + 1):
            following: set[Subset] = set()
            for group in candidates:
                if any(smaller <= group for smaller in groups):
                    continue
                missed = min((w for w in witnesses if not w & group), key=len, default=None)
                if missed is None and questions < _MOST_GROUP_QUESTIONS:
                    missed, refuted = self.avoiding(group, budget)
                    questions += 1
                    witnesses += [] if missed is None else [missed]
                    groups += [group] if refuted and size > 1 else []
                following.update(group | {j} for j in (missed or set()) - self.certified)
            candidates = sorted(following, key=sorted)[: 50 * _MOST_GROUP_QUESTIONS]
        return groups[:_MOST_GROUPS]


class Listed(Answer):
    """The answer of a complete enumeration."""

    listed = True

    def __init__(
        self, model: Model, options: Options, pool: Subset, enumeration: Enumeration
    ) -> None:
        super().__init__(model, options, pool)
        self._enumeration, self._accepted = enumeration, enumeration.accepted
        self.rejected, self.certified = not self._accepted, self._accepted.intersection()

    @property
    def witnesses(self) -> list[Subset]:
        return self._accepted.witnesses()

    def within(self, pool: Subset) -> "Listed":
        """The answer for fewer variables. Its p-values are not to be used."""
        enumeration = self._enumeration._replace(accepted=self._accepted.within(pool))
        return Listed(self.model, self.options, pool, enumeration)

    @property
    def closest(self) -> Subset | None:
        """The set with the highest p-value; None if even that is too small to be held."""
        best = self._enumeration.best
        return None if best[-1] <= LOG_ZERO else best_members(best, self.pool)

    @cached_property
    def used(self) -> Subset:
        return self._accepted.union()

    @cached_property
    def pvalues(self) -> Floats:
        return self.model.to_pvalue(self._enumeration.best)

    @cached_property
    def intervals(self) -> Floats:
        alpha, owners = self.options.alpha, list_effects(self.model.data, self.model.moments).owners
        per_set = self.options.default_work / max(len(self._accepted), 1)
        with quiet_blas(self.options):
            ends = [
                self.model.intervals(chunk, flags, alpha, per_set * np.count_nonzero(flags))
                for chunk, flags in self._accepted.chunks()
            ]
        # A set that lacks a variable says that its effect is zero.
        lacked = ~np.isin(owners, list(self.certified))[:, None]
        stack = np.array([*ends, np.where(lacked, 0.0, [np.inf, -np.inf])])
        return np.column_stack([stack[..., 0].min(axis=0), stack[..., 1].max(axis=0)])

    def known(self) -> Collection[Subset]:
        return self._accepted

    def accepts(self, subset: Subset) -> bool:
        return subset in self._accepted

    @cached_property
    def minimal(self) -> tuple[list[Subset], bool]:
        sets = self._accepted.minimal(MOST_LISTED + 1)
        return sets[:MOST_LISTED], len(sets) <= MOST_LISTED

    def fewest_among(self, group: Subset) -> int:
        return len(group & (self._accepted.smallest(among=group) or frozenset()))

    def avoiding(self, group: Subset, budget: Budget) -> Verdict:
        witness = self._accepted.within(self.pool - group).smallest()
        return Verdict(witness, witness is None)


# --------------------------------------------------------------------------------------------------
# The answer when only some sets could be tested, and no bound speaks for the others.
# --------------------------------------------------------------------------------------------------


class Partial(Answer):
    """Accepted sets rule variables out; nothing can be ruled in."""

    listed, rejected, certified = False, False, frozenset()

    def __init__(self, model: Model, options: Options, pool: Subset) -> None:
        super().__init__(model, options, pool)
        self._witnesses: list[Subset] = []

    @property
    def witnesses(self) -> list[Subset]:
        """A list to add to."""
        return self._witnesses

    @cached_property
    def pvalues(self) -> Floats:
        """Upper bounds, but for the last: a lower bound unless the model is rejected."""
        best = max(map(self._pvalue, self.witnesses), default=0.0)
        return np.append(np.ones(len(self.model.data.names)), best)

    @cached_property
    def intervals(self) -> Floats:
        return np.tile([-np.inf, np.inf], (effect_counts(self.model.data).sum(), 1))

    def known(self) -> Collection[Subset]:
        return list(dict.fromkeys(self.witnesses))

    def accepts(self, subset: Subset) -> bool:
        allowed = len(subset) <= self.options.largest(len(subset))
        return allowed and self._pvalue(subset) > self.options.alpha

    @property
    def minimal(self) -> tuple[list[Subset], bool]:
        return [], False

    def fewest_among(self, group: Subset) -> int:
        return 0

    def avoiding(self, group: Subset, budget: Budget) -> Verdict:
        return Verdict(None, False)

    def _pvalue(self, subset: Subset) -> float:
        # On its own columns, since the moments of all may be out of reach.
        return self.model.on(self.model.data.select(sorted(subset))).pvalue(range(len(subset)))
