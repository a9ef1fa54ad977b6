"""Branch and bound as a search: questions about the accepted sets, and their answer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller

import numpy as np

from invcausal._budget import CALL_WORK, SECOND, Budget, Options, Runner
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.subsets import Subset, mask_of
from invcausal._icp.search.answer import FIGURE_WORK, MOST_LISTED, Answer, Listed, Partial, Verdict
from invcausal._icp.search.enumeration import Plan, enumerate_sets
from invcausal._models.protocol import FREE, IN, OUT, Bounds, Finding, Model, Question, Quotas

# --------------------------------------------------------------------------------------------------
# Settling questions about the accepted sets in rounds, without listing the sets.
#
# What a round does depends only on its width and the rounds before it, never on who runs its tasks.
# --------------------------------------------------------------------------------------------------

_FIRST_TASK_WORK = SECOND / 1000
_TASK_WORK = SECOND / 20
_LOCAL_SHARE = 0.4  # of the work that proving gets, at first


@dataclass
class Inquiry:
    """A question, and how far its search has come."""

    question: Question
    cells: list[Ints]  # every set that might still answer it is in one of these
    witness: Subset | None = None
    rounds: int = 0
    walks: int = 0
    credit: float = 0.0  # the work that local search was given, less the least that it takes

    @property
    def open(self) -> bool:
        return self.witness is None and bool(self.cells)

    @property
    def refuted(self) -> bool:
        return self.witness is None and not self.cells

    def require(self, variable: int) -> None:
        """Take note that every accepted set holds this variable."""
        self.cells = [cell for cell in self.cells if cell[variable] != OUT]
        for cell in [*self.cells, self.question.cell]:
            cell[variable] = IN if cell[variable] == FREE else cell[variable]


class Prover:
    """Branch and bound, with local search for witnesses."""

    def __init__(self, model: Model, options: Options, pool: Subset, blanket: Subset) -> None:
        bounds = model.bounds()
        assert bounds is not None
        self.bounds, self.options = bounds, options
        p = self.variables = len(model.data.names)
        self._outside = ~mask_of(pool, p)
        self._origins = [mask_of(blanket, p), np.ones(p, bool), np.zeros(p, bool)]

    def ask(
        self,
        holding: Iterable[int] = (),
        lacking: Iterable[int] = (),
        quotas: Iterable[tuple[Subset, int]] = (),
        alpha: float | None = None,
    ) -> Inquiry:
        """Is any set accepted that holds and lacks these, and at most so many of each group?"""
        p = self.variables
        cell = np.where(self._outside, OUT, FREE).astype(np.int64)
        cell[list(holding)], cell[list(lacking)] = IN, OUT
        limits = [*quotas]
        if self.options.largest(p) < p:
            limits.append((frozenset(range(p)), self.options.largest(p)))
        groups = np.array([mask_of(group, p) for group, _ in limits], bool).reshape(len(limits), p)
        counts = np.array([limit for _, limit in limits], np.int64)
        question = Question(cell, Quotas(groups, counts), alpha or self.options.alpha)
        possible = (groups[:, cell == IN].sum(axis=1) <= counts).all()
        return Inquiry(question, [cell.copy()] if possible else [])

    def settle(self, inquiry: Inquiry, budget: Budget, known: Sequence[Subset] = ()) -> Inquiry:
        """Pursue one inquiry as far as the budget goes, preferring a small witness."""
        with Runner(self.options, "nodes") as runner:
            while inquiry.open and not budget.spent:
                self._round([inquiry], known, np.ones(self.variables, bool), budget, runner)
        return inquiry

    def intersect(self, known: list[Subset], budget: Budget) -> tuple[Subset, bool]:
        """The variables proved to be in every accepted set, and whether no set is accepted.

        `known` holds accepted sets, and gains those found.
        """
        if not known:
            first = self.settle(self.ask(), budget)
            if first.witness is None:
                return frozenset(), first.refuted
            known.append(first.witness)
        certified: set[int] = set()
        inquiries = {j: self.ask(lacking=[j]) for j in sorted(frozenset.intersection(*known))}
        with Runner(self.options, "nodes") as runner:
            while inquiries and not budget.spent:
                # Those that have had least go first, and a few at a time: one witness often
                # answers for many.
                chosen = sorted(inquiries.values(), key=lambda inquiry: inquiry.rounds)
                most = min(runner.width(budget) // 2, 1 + budget.work / (2 * self.bounds.task_work))
                chosen = chosen[: int(most) if chosen[0].rounds else 1]
                unwanted = mask_of(frozenset(inquiries), self.variables)
                self._round(chosen, known, unwanted, budget, runner)
                known += [i.witness for i in chosen if i.witness is not None]
                candidates = frozenset.intersection(*known)
                inquiries = {j: inquiry for j, inquiry in inquiries.items() if j in candidates}
                while proved := [j for j, inquiry in inquiries.items() if inquiry.refuted]:
                    certified.add(proved[0])
                    del inquiries[proved[0]]
                    for inquiry in inquiries.values():
                        inquiry.require(proved[0])
        return frozenset(certified), False

    def _round(
        self,
        inquiries: list[Inquiry],
        known: Sequence[Subset],
        unwanted: Bools,
        budget: Budget,
        runner: Runner,
    ) -> None:
        bounds, share = self.bounds, runner.width(budget) // len(inquiries)
        origins = [mask_of(s, self.variables) for s in known[-2:]] + self._origins
        tasks: list[Callable[[Bounds], Finding]] = []
        owners, planned = [], 0.0
        for inquiry in inquiries:
            work = min(_FIRST_TASK_WORK * 2 ** min(inquiry.rounds, 20), share * _TASK_WORK)
            work = min(work, budget.work / len(inquiries))
            work = min(work, budget.nodes / len(inquiries) * bounds.node_work)
            piles = min(
                int(work / max(_TASK_WORK / 4, bounds.task_work)) + 1, share, len(inquiry.cells)
            )
            each, nodes = min(work / piles, _TASK_WORK), budget.nodes / len(inquiries) / piles
            local = work * max(_LOCAL_SHARE * 0.9**inquiry.rounds, _LOCAL_SHARE / 4)
            walks = int(local / max(_TASK_WORK, bounds.task_work)) + 1
            # Where one walk costs more than a round gives, it has to be saved up for.
            walks *= inquiry.credit >= 0
            inquiry.credit = min(inquiry.credit + local - walks * bounds.task_work, 0.0)
            for _ in range(walks):
                arguments = origins, unwanted, inquiry.walks, local / walks
                tasks.append(methodcaller("search_locally", inquiry.question, *arguments))
                inquiry.walks += 1
            cells = sorted(inquiry.cells, key=np.count_nonzero)
            for pile in range(piles):
                tasks.append(
                    methodcaller("prove", inquiry.question, cells[pile::piles], each, nodes)
                )
            owners += [inquiry] * (walks + piles)
            inquiry.cells, inquiry.rounds, planned = [], inquiry.rounds + 1, planned + work
        for inquiry, finding in zip(owners, runner.run(tasks, planned, bounds), strict=True):
            inquiry.cells += finding.open_cells
            if inquiry.witness is None:
                inquiry.witness = finding.witness
            budget.spend(finding.work, finding.nodes)
            runner.advance(finding.nodes)


# --------------------------------------------------------------------------------------------------
# The answer of branch and bound, with conservative figures where listing is out of reach.
# --------------------------------------------------------------------------------------------------

_LISTING_WORK = 3 * SECOND
_PVALUE_GRID = (1e-2, 1e-3, 1e-4, 1e-6, 1e-9, 1e-12, 1e-20, 1e-50, 1e-100, 1e-300)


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
        budget.spend(CALL_WORK * (3 + len(quotas) / 20), 0)
        inquiry = prover.ask(self.certified, lacking, quotas)
        return prover.settle(inquiry, budget, self.witnesses)

    def _pvalue_bound(self, prover: Prover, lacking: list[int], work: float) -> float:
        """The lowest grid value that every set without these variables is proved not to exceed."""
        budget, bound = Budget(work), self.options.alpha
        for level in (level for level in _PVALUE_GRID if level < self.options.alpha):
            if not prover.settle(prover.ask(lacking=lacking, alpha=level), budget).refuted:
                break
            bound = level
        return bound

    def _pvalue(self, subset: Subset) -> float:
        return self.model.pvalue(sorted(subset))
