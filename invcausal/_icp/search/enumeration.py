"""Testing every subset, and keeping those that are accepted."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from invcausal._budget import SECOND, Budget, Options, Runner
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.subsets import Subset, mask_of, members
from invcausal._linalg.jit import kernel
from invcausal._models.protocol import LOWEST_LOG_P, Chunk, Model, best_members

# --------------------------------------------------------------------------------------------------
# The accepted sets of an enumeration, at one bit a set.
# --------------------------------------------------------------------------------------------------


class AcceptedSets:
    """Chunks, each with a flag for each of its sets."""

    def __init__(self, variables: int) -> None:
        self._variables, self._count = variables, 0
        self._parts: list[tuple[Chunk, np.ndarray]] = []

    def add(self, chunk: Chunk, accepted: Bools) -> None:
        """Keep those of a chunk's batches that have an accepted set."""
        kept = accepted.any(axis=1)
        if kept.any():
            self._count += int(np.count_nonzero(accepted))
            bits = np.packbits(accepted[kept], axis=1)
            self._parts.append((Chunk(chunk.fixed[kept], chunk.varying), bits))

    def chunks(self) -> Iterator[tuple[Chunk, Bools]]:
        """The chunks with their flags."""
        return ((chunk, _unpack(chunk, bits)) for chunk, bits in self._parts)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Subset]:
        for rows, subsets, flags in self._grids():
            varying = list(map(members, subsets))
            for row, chosen in zip(rows, flags, strict=True):
                fixed = members(row)
                yield from (fixed | varying[s] for s in np.flatnonzero(chosen).tolist())

    def masks(self) -> Iterator[Bools]:
        """All of them as rows of flags, a chunk at a time."""
        for rows, subsets, flags in self._grids():
            row, subset = np.nonzero(flags)
            yield rows[row] | subsets[subset]

    def __contains__(self, subset: Any) -> bool:
        wanted = mask_of(subset, self._variables)
        for rows, subsets, flags in self._grids():
            varies = subsets[-1]
            row = (rows == (wanted & ~varies)).all(axis=1)
            if flags[row][:, (subsets == (wanted & varies)).all(axis=1)].any():
                return True
        return False

    def within(self, pool: Subset) -> "AcceptedSets":
        """Those that are subsets of `pool`."""
        allowed = np.append(mask_of(pool, self._variables), True)  # the last is for the padding
        narrowed = AcceptedSets(self._variables)
        for chunk, bits in self._parts:
            rows, varying = allowed[chunk.fixed].all(axis=1), allowed[chunk.varying]
            if rows.any():
                # One axis for each bit, the highest first.
                flags = _unpack(chunk, bits[rows]).reshape(-1, *[2] * len(varying))
                flags = flags[:, *(slice(None) if kept else 0 for kept in varying[::-1])]
                narrowed.add(
                    Chunk(chunk.fixed[rows], chunk.varying[varying]), flags.reshape(len(flags), -1)
                )
        return narrowed

    def intersection(self) -> Subset:
        """The variables that are in all of them; none if there are no sets."""
        shared = [
            rows.all(axis=0) | subsets[flags.any(axis=0)].all(axis=0)
            for rows, subsets, flags in self._grids()
        ]
        return members(np.all(shared, axis=0)) if shared else frozenset()

    def union(self) -> Subset:
        """The variables that are in any of them."""
        used = [
            rows.any(axis=0) | subsets[flags.any(axis=0)].any(axis=0)
            for rows, subsets, flags in self._grids()
        ]
        return members(np.any(used, axis=0))

    def smallest(self, among: Subset | None = None) -> Subset | None:
        """One with the fewest members, or the fewest of `among`."""
        counted = slice(None) if among is None else list(among)
        best, fewest = None, self._variables + 1
        for rows, subsets, flags in self._grids():
            sizes = np.where(flags, _sizes(rows[:, counted], subsets[:, counted]), np.int16(32767))
            b, s = np.unravel_index(sizes.argmin(), sizes.shape)
            if sizes[b, s] < fewest:
                best, fewest = members(rows[b] | subsets[s]), sizes[b, s]
        return best

    def witnesses(self) -> list[Subset]:
        """A few of them that have the same intersection as all."""
        first = self.smallest()
        if first is None:
            return []
        others = (self.smallest(frozenset([j])) for j in first - self.intersection())
        return [first, *(other for other in others if other is not None)]

    def minimal(self, most: int) -> list[Subset]:
        """Up to so many of those that hold no other, smallest first."""
        grids, size, found = list(self._grids()), 0, list[Subset]()
        while grids and len(found) < most:
            masks = [
                rows[b] | subsets[s]
                for rows, subsets, flags in grids
                for b, s in np.argwhere(flags & (_sizes(rows, subsets) == size))[:most]
            ][: most - len(found)]
            found += map(members, masks)
            for rows, subsets, flags in grids:
                varies = subsets[-1]
                for mask in masks:
                    above = rows[:, mask & ~varies].all(axis=1)
                    flags[above] &= ~subsets[:, mask & varies].all(axis=1)
            grids, size = [grid for grid in grids if grid[2].any()], size + 1
        return found

    def _grids(self) -> Iterator[tuple[Bools, Bools, Bools]]:
        """Each chunk's rows and subsets as masks, and its flags."""
        return ((*chunk.holds(self._variables), flags) for chunk, flags in self.chunks())


def _unpack(chunk: Chunk, bits: np.ndarray) -> Bools:
    return np.unpackbits(bits, axis=1, count=1 << len(chunk.varying)).view(bool)


def _sizes(rows: Bools, subsets: Bools) -> np.ndarray:
    return rows.sum(axis=1, dtype=np.int16)[:, None] + subsets.sum(axis=1, dtype=np.int16)


# --------------------------------------------------------------------------------------------------
# Planning an enumeration in batches, and carrying it out.
# --------------------------------------------------------------------------------------------------

MOST_SETS = 1 << 33  # one bit each is kept
_MOST_VARYING_COLUMNS = 40
_CHUNK_WORK = 0.06 * SECOND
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
        if fixed.size:
            next_subsets(plan.pool, current, fixed)
        yield Chunk(fixed, plan.varying)


# --------------------------------------------------------------------------------------------------
# Subsets in lexicographic order, so that neighbours share their first members.
# --------------------------------------------------------------------------------------------------


@kernel
def next_subsets(pool: Ints, current: Ints, out: Ints) -> None:
    """Fill the rows of `out` with subsets of `pool`, padded with -1, starting from `current`.

    `current` holds positions in `pool`, padded likewise, and is advanced past the last row.
    """
    size = 0
    while size < len(current) and current[size] >= 0:
        size += 1
    for row in range(len(out)):
        for i in range(len(current)):
            out[row, i] = pool[current[i]] if i < size else -1
        following = current[size - 1] + 1 if size else 0
        if size < len(current) and following < len(pool):
            current[size] = following
            size += 1
            continue
        if size and following == len(pool):
            size -= 1
            current[size] = -1
        if size:
            current[size - 1] += 1
