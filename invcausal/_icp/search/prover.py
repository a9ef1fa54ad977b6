"""Settling questions about the accepted sets in rounds, without listing the sets.

What a round does depends only on its width and the rounds before it, never on who runs its tasks.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from invcausal._budget import Budget, Options, Runner
from invcausal._data.arrays import Bools, Ints
from invcausal._data.subsets import Subset, mask_of
from invcausal._models.cells import FREE, IN, OUT, Bounds, Finding, Question, Quotas
from invcausal._models.protocol import Model

_FIRST_TASK_WORK = 1e6
_TASK_WORK = 5e7
_WANDERING = 0.4  # of the work that proving gets, at first


@dataclass
class Inquiry:
    """A question, and how far its search has come."""

    question: Question
    cells: list[Ints]  # every set that might still answer it is in one of these
    witness: Subset | None = None
    rounds: int = 0
    walks: int = 0
    credit: float = 0.0  # the work that wandering was given, less the least that it takes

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
        self._until_tightening = self.bounds.tightening_work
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
                most = min(runner.width(budget) // 2, 1 + budget.work / (2 * self.bounds.step_work))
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
        if self._until_tightening <= 0 and budget.work > 2 * bounds.tightening_work:
            # Only a search that has already cost as much is likely to gain from it.
            bounds = self.bounds = copy(bounds)  # a new object, which a cluster is sent afresh
            bounds.tighten()
            budget.spend(bounds.tightening_work, 0)
            self._until_tightening = math.inf
        origins = [mask_of(s, self.variables) for s in known[-2:]] + self._origins
        tasks: list[Callable[[Bounds], Finding]] = []
        owners, planned = [], 0.0
        for inquiry in inquiries:
            work = min(_FIRST_TASK_WORK * 2 ** min(inquiry.rounds, 20), share * _TASK_WORK)
            work = min(work, budget.work / len(inquiries))
            work = min(work, budget.nodes / len(inquiries) * bounds.node_work)
            piles = min(
                int(work / max(_TASK_WORK / 4, bounds.step_work)) + 1, share, len(inquiry.cells)
            )
            each, nodes = min(work / piles, _TASK_WORK), budget.nodes / len(inquiries) / piles
            wandering = work * max(_WANDERING * 0.9**inquiry.rounds, _WANDERING / 4)
            walks = int(wandering / max(_TASK_WORK, bounds.step_work)) + 1
            # Where one walk costs more than a round gives, it has to be saved up for.
            walks *= inquiry.credit >= 0
            inquiry.credit = min(inquiry.credit + wandering - walks * bounds.step_work, 0.0)
            for _ in range(walks):
                arguments = origins, unwanted, inquiry.walks, wandering / walks
                tasks.append(methodcaller("wander", inquiry.question, *arguments))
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
            self._until_tightening -= finding.work
