"""The answer of branch and bound, with conservative figures where listing is out of reach."""

from collections.abc import Sequence
from functools import cached_property

from invcausal._budget import Budget, Options
from invcausal._data.arrays import Floats
from invcausal._data.subsets import Subset
from invcausal._icp.search.answer import FIGURE_WORK, MOST_LISTED, Answer, Listed, Verdict
from invcausal._icp.search.enumeration import Plan, enumerate_sets
from invcausal._icp.search.partial import Partial
from invcausal._icp.search.prover import Inquiry, Prover
from invcausal._models.protocol import Model

_LISTING_WORK = 3e9
_ASKING_WORK, _QUOTA_WORK = 2e5, 3e3  # of putting a question, and each of its quotas
_LADDER = (1e-2, 1e-3, 1e-4, 1e-6, 1e-9, 1e-12, 1e-20, 1e-50, 1e-100, 1e-300)


class Bounded(Partial):
    """Witnesses rule variables out, and bounds rule them in.

    Each further figure gets a prover of its own, so none depends on which were asked for before.
    """

    def __init__(
        self, model: Model, options: Options, plan: Plan, blanket: Subset, budget: Budget
    ) -> None:
        super().__init__(model, options, frozenset([*plan.pool.tolist(), *plan.varying.tolist()]))
        self._plan, self._blanket = plan, blanket
        self.certified, self.rejected = self._new_prover().intersect(self.witnesses, budget)

    def _new_prover(self) -> Prover:
        return Prover(self.model, self.options, self.pool, self._blanket)

    @cached_property
    def detailed(self) -> Answer:
        nodes = self.options.max_nodes
        asked_for = isinstance(nodes, int) and self._plan.sets <= nodes
        budget = Budget() if asked_for else Budget(_LISTING_WORK)
        if not (self.exact and self._plan.fits(budget)):
            return self
        enumeration = enumerate_sets(self.model, self._plan, self.options, budget)
        return (
            Listed(self.model, self.options, self.pool, enumeration)
            if enumeration.complete
            else self
        )

    @cached_property
    def pvalues(self) -> Floats:
        pvalues, prover = super().pvalues, self._new_prover()
        if self.rejected:
            pvalues[-1] = self._pvalue_bound(prover, [], FIGURE_WORK)
        for j in self.certified:
            pvalues[j] = self._pvalue_bound(prover, [j], FIGURE_WORK / len(self.certified))
        return pvalues

    @cached_property
    def intervals(self) -> Floats:
        prover = self._new_prover()
        return prover.bounds.intervals(prover.ask(holding=self.certified).question, FIGURE_WORK)

    @cached_property
    def minimal(self) -> tuple[list[Subset], bool]:
        prover, budget, sets = self._new_prover(), self.options.budget(), list[Subset]()
        while len(sets) < MOST_LISTED:
            # A set that holds none of those found so far holds a new minimal one.
            inquiry = self._settle(prover, budget, quotas=[(s, len(s) - 1) for s in sets])
            if inquiry.witness is None:
                return sets, inquiry.refuted
            while (smallest := inquiry.witness) is not None:
                found = smallest
                inquiry = self._settle(prover, budget, self.pool - found, [(found, len(found) - 1)])
            if not inquiry.refuted:
                break
            sets.append(found)
        return sets, False

    def fewest_among(self, group: Subset) -> int:
        budget, fewest = self.options.budget(), len(group & self.certified)
        prover = self._new_prover()
        most = min((len(group & witness) for witness in self.witnesses), default=0)
        while fewest < most and self._settle(prover, budget, quotas=[(group, fewest)]).refuted:
            fewest += 1
        return fewest

    def avoiding(self, group: Subset, budget: Budget) -> Verdict:
        with budget.portion(0.2) as portion:
            allowed = portion if budget.work > FIGURE_WORK / 100 else Budget(0)
            inquiry = self._settle(self._group_prover, allowed, group)
        return Verdict(inquiry.witness, inquiry.refuted)

    @cached_property
    def _group_prover(self) -> Prover:
        """One for all the questions of `groups`, since making one reads the rows."""
        return self._new_prover()

    def _settle(
        self,
        prover: Prover,
        budget: Budget,
        lacking: Subset = frozenset(),
        quotas: Sequence[tuple[Subset, int]] = (),
    ) -> Inquiry:
        budget.spend(_ASKING_WORK + _QUOTA_WORK * len(quotas), 0)
        inquiry = prover.ask(self.certified, lacking, quotas)
        return prover.settle(inquiry, budget, self.witnesses)

    def _pvalue_bound(self, prover: Prover, lacking: list[int], work: float) -> float:
        """The lowest rung that every set without these variables is proved not to exceed."""
        budget, bound = Budget(work), self.options.alpha
        for rung in (rung for rung in _LADDER if rung < self.options.alpha):
            if not prover.settle(prover.ask(lacking=lacking, alpha=rung), budget).refuted:
                break
            bound = rung
        return bound

    def _pvalue(self, subset: Subset) -> float:
        return self.model.pvalue(sorted(subset))
