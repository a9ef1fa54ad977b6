"""Testing every subset."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from invcausal._budget import Budget, Options, Runner
from invcausal._data.arrays import Floats, Ints
from invcausal._data.subsets import Subset
from invcausal._icp.search.accepted import AcceptedSets
from invcausal._icp.search.subsets import next_subsets
from invcausal._models.protocol import LOWEST_LOG_P, Chunk, Model

MOST_SETS = 1 << 33  # one bit each is kept
_MOST_VARYING_COLUMNS = 40
_CHUNK_WORK = 6e7
_CHUNK_CELLS = 1 << 22


class Plan(NamedTuple):
    """How the subsets are split into batches, and what they cost."""

    pool: Ints  # the variables that are fixed within a batch
    varying: Ints
    max_size: int
    batches: int
    batch_work: float
    sets: int

    @property
    def work(self) -> float:
        return self.batches * self.batch_work if self.sets <= MOST_SETS else math.inf

    def fits(self, budget: Budget) -> bool:
        return self.sets <= MOST_SETS and budget.covers(self.work, self.sets)


class Enumeration(NamedTuple):
    """What the test said of all sets, or of those reached before the deadline."""

    accepted: AcceptedSets
    best: Floats  # as in Scan
    complete: bool


def plan_enumeration(model: Model, ranking: Sequence[int], options: Options) -> Plan:
    """The cheapest plan. `ranking` lists the variables, most important first.

    The least important ones vary within a batch, so its sets have much the same residuals.
    """
    order = np.array(ranking, np.int64)
    p, max_size = len(order), options.largest(len(order))
    narrow = int((np.cumsum(model.data.widths[order[::-1]]) <= _MOST_VARYING_COLUMNS).sum())
    sets = _count_subsets(p, max_size)
    most = min(model.most_varying, narrow)
    plans = (
        Plan(
            pool=order[: p - m],
            varying=order[::-1][:m].copy(),
            max_size=max_size,
            batches=_count_subsets(p - m, max_size),
            batch_work=model.work(min(max_size, (p - m) // 2), m),
            sets=sets,
        )
        for m in (range(most + 1) if max_size < p else [most])
    )
    return min(plans, key=lambda plan: plan.work)


def enumerate_sets(model: Model, plan: Plan, options: Options, budget: Budget) -> Enumeration:
    """Carry out a plan, unless the deadline comes or unforeseen work uses up the budget.

    That work may always take half the budget, since a plan given up near its end proves nothing.
    """
    best, accepted, done = model.no_records(), AcceptedSets(len(model.data.names)), 0
    chunks, unfinished = _chunks(plan, len(best)), list[Chunk]()
    allowed = max(budget.work - plan.work, budget.work / 2) if budget.work < math.inf else math.inf
    with Runner(options, "sets", plan.batches << len(plan.varying)) as runner:
        # The first chunk goes alone: it sets the records that spare the others most of their work.
        width, overrun = 1, 0.0
        # A chunk that needed more than its share of what is left goes again, alone.
        while round_ := [unfinished.pop(0)] if unfinished else list(islice(chunks, width)):
            arguments = options.alpha, plan.max_size, best, (allowed - overrun) / len(round_)
            tasks = [methodcaller("scan", chunk, *arguments) for chunk in round_]
            work = sum(len(chunk.fixed) for chunk in round_) * plan.batch_work
            scans = runner.run(tasks, work, model)
            for chunk, scan in zip(round_, scans, strict=True):
                best, overrun = np.maximum(best, scan.best), overrun + scan.extra_work
                if scan.complete or len(round_) == 1:
                    accepted.add(chunk, scan.accepted)
                if scan.complete:
                    runner.advance(len(chunk.fixed) << len(plan.varying))
                    done += len(chunk.fixed)
                else:
                    unfinished.append(chunk)
            stuck = len(round_) == 1 and not scans[0].complete
            if done == plan.batches or budget.late or overrun > allowed or stuck:
                break
            width = runner.width(budget)
    budget.spend(done * plan.batch_work + overrun, min(done << len(plan.varying), plan.sets))
    return Enumeration(accepted, best, done == plan.batches)


def best_set(model: Model, ranking: Sequence[int], options: Options, spare: float) -> Subset:
    """The subset of a few variables with the highest p-value, however low.

    If that takes `spare` more work than planned, it is the best of those reached.
    """
    plan, best = plan_enumeration(model, ranking, options), model.no_records()
    best[:] = LOWEST_LOG_P
    for chunk in _chunks(plan, len(best)):
        _, best, extra_work, _ = model.scan(chunk, options.alpha, plan.max_size, best, spare)
        if (spare := spare - extra_work) <= 0:
            break
    return best_members(best, ranking)


def best_members(best: Floats, variables: Iterable[int]) -> Subset:
    """The best set, which holds just the variables that no set can lack and do as well."""
    return frozenset(j for j in variables if best[j] < best[-1])


def affordable(model: Model, ranking: Sequence[int], options: Options, work: float) -> list[int]:
    """As many of the first variables as can be enumerated with this much work."""
    size = min(len(ranking), 20)
    while size > 1 and plan_enumeration(model, ranking[:size], options).work > work:
        size -= 1
    return list(ranking[:size])


def _count_subsets(variables: int, max_size: int) -> int:
    if max_size >= variables:
        return 1 << variables
    # Larger sizes are past every limit already.
    return sum(math.comb(variables, size) for size in range(min(max_size, 40) + 1))


def _chunks(plan: Plan, variables: int) -> Iterator[Chunk]:
    length = max(int(min(_CHUNK_WORK / plan.batch_work, _CHUNK_CELLS / variables)), 1)
    current = np.full(min(plan.max_size, len(plan.pool)), -1, np.int64)
    for start in range(0, plan.batches, length):
        fixed = np.empty((min(length, plan.batches - start), len(current)), np.int64)
        next_subsets(plan.pool, current, fixed)
        yield Chunk(fixed, plan.varying)
