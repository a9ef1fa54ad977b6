"""Which nodes are adjacent, which sets separate the others, and which triples are colliders."""

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from itertools import chain, combinations, compress, islice, repeat
from typing import NamedTuple

import numpy as np

from invcausal._budget import SECOND, Budget, Options, Runner
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._jci.independence.linear import Independence

Pair = tuple[int, int]  # the lower node first

_BATCH_WORK = 0.03 * SECOND
_BATCHES_A_ROUND = 8
_MOST_TRIPLES, _TRIPLES_WORK = 20_000, 2 * SECOND


class Task(NamedTuple):
    """Try to separate `node` from each of `partners`, by subsets of `pool`."""

    node: int
    partners: Ints
    pool: Ints

    def tests(self, size: int) -> int:
        inside = len(set(self.partners.tolist()).intersection(self.pool.tolist()))
        outside = (len(self.partners) - inside) * math.comb(len(self.pool), size)
        return outside + inside * math.comb(max(len(self.pool) - 1, 0), size)

    def questions(self, size: int, most: int) -> Iterator[Ints]:
        """About so many at a time."""
        subsets, at_once = combinations(self.pool.tolist(), size), most // len(self.partners) + 1
        while chunk := list(islice(subsets, at_once)):
            sets = np.fromiter(chain.from_iterable(chunk), np.int64).reshape(len(chunk), size)
            which, partner = np.nonzero((sets[:, :, None] != self.partners).all(axis=1))
            rows = np.empty((len(which), 2 + size), np.int64)
            rows[:, 0], rows[:, 1], rows[:, 2:] = self.node, self.partners[partner], sets[which]
            yield rows


class Passed(NamedTuple):
    """The questions of a batch that found independence, and the pairs that got no answer."""

    rows: Ints
    log_ps: Floats
    unanswered: Ints


class Skeleton:
    """Edges are removed by sets of growing size, so every separating set is minimal.

    All removals of one size are made together, so the order of the nodes does not matter.
    """

    strictness = 1.0  # the tests that decide a triple have alpha to this power as their level

    def __init__(self, test: Independence, options: Options, fixed: Bools) -> None:
        self.test, self.options, self.fixed = test, options, fixed
        self.floor = math.log(options.alpha)
        self.budget: Budget = options.budget()
        self.adjacent = ~np.eye(len(fixed), dtype=bool)
        self.unsettled = np.zeros_like(fixed)  # edges that could not be fully tested
        self.untested = np.zeros_like(fixed)  # those not shown to stand for any dependence
        self.stopped = False  # at a limit
        self.tests = 0
        self._found: list[Ints] = []

    def separators(self, pairs: Bools) -> dict[Pair, list[list[int]]]:
        """For those of these pairs that were separated, the sets with the highest p-value."""
        sets: dict[Pair, list[list[int]]] = {}
        for rows in self._found:
            for a, b, *given in rows[pairs[rows[:, 0], rows[:, 1]]].tolist():
                given = [node for node in given if node >= 0]
                if given not in (known := sets.setdefault((a, b), [])):
                    known.append(given)
        return sets

    def connectors(self, middle: int, given: list[int]) -> Iterator[list[int]]:
        """The sets that must connect a triple's ends, if `given` separates them."""
        yield sorted({*given} ^ {middle})

    def doubts(self, cause: int, effect: int) -> bool:
        """Whether anything but those tests speaks against the one node causing the other."""
        return False

    def ask(self, questions: Ints, floor: float, runner: Runner) -> Floats:
        """The log p-values of these questions, whatever the budget has left."""
        work = self.test.work(len(questions), questions.shape[1] - 2, 0)
        parts = np.array_split(questions, int(min(work / _BATCH_WORK, len(questions))) + 1)
        log_ps = runner.run([partial(self.test.log_ps, part, floor) for part in parts], work)
        runner.advance(len(questions))
        self.tests += len(questions)
        return np.concatenate(log_ps)

    def separate(self, questions: Ints, log_ps: Floats) -> None:
        """Remove the edges of these questions. Each pair keeps its set with the highest p-value."""
        rows = np.hstack([np.sort(questions[:, :2]), questions[:, 2:]])
        self._found.append(_best(rows, log_ps, len(self.adjacent))[0])
        self.adjacent[rows[:, 0], rows[:, 1]] = self.adjacent[rows[:, 1], rows[:, 0]] = False

    def telling(self) -> Bools:
        """The edges, less those between contexts that the design itself ties together."""
        edges, p = self.adjacent.copy(), self.test.system.variables
        edges[p:, p:] &= ~self.fixed[p:, p:]
        return edges

    def crowded(self) -> Bools:
        """The nodes that a stopped search left with too many neighbours to decide their triples."""
        degrees = self.adjacent.sum(axis=1)
        if not self.stopped:
            return degrees < 0
        most = min(_MOST_TRIPLES, _TRIPLES_WORK / self.test.work(1, 2, 0))
        ordered = np.sort(degrees)
        return degrees >= ordered[np.cumsum(ordered**2 / 2) > most].min(initial=len(degrees))

    def neighbour_tasks(self) -> list[Task]:
        """For each node, to separate it from its neighbours by the others."""
        nodes = self.test.system.variables if self.test.exogenous else len(self.adjacent)
        # An exogenous context that its own neighbours separate from a variable is no ancestor of
        # it, and then the other contexts do so too.
        open_, pools = self.adjacent & ~self.fixed, self.adjacent[:, :nodes]
        return [Task(a, np.flatnonzero(open_[a]), np.flatnonzero(pools[a])) for a in range(nodes)]

    def prune(self, tasks: Sequence[Task], size: int, runner: Runner) -> bool:
        """Try all sets of one size, if the limits allow. Returns whether to go on to the next."""
        counts = [task.tests(size) for task in tasks]
        tasks = [task for task, count in zip(tasks, counts, strict=True) if count]
        if not tasks:
            return False
        # A count past any budget must still fit a float.
        counts, p = [min(count, 10**30) for count in counts if count], self.test.system.variables
        contexts = (int((task.pool >= p).sum()) for task in tasks)
        work = sum(map(self.test.work, counts, repeat(size), contexts))
        allowed = size <= self.options.largest(size) and (
            not size or self.budget.covers(work, sum(counts))
        )
        if allowed and self._try(tasks, size, work / sum(counts), runner):
            self.budget.spend(work, sum(counts))
            return True
        for node, partners, _ in tasks:
            self.unsettled[node, partners] = self.unsettled[partners, node] = True
        self.stopped = True
        return False

    def _try(self, tasks: Sequence[Task], size: int, test_work: float, runner: Runner) -> bool:
        batches = _batches(tasks, size, int(_BATCH_WORK / test_work) + 1)
        found, log_ps, late = np.empty((0, 2 + size), np.int64), np.empty(0), False
        while not late and (round_ := list(islice(batches, _BATCHES_A_ROUND))):
            tests = sum(map(len, round_))
            passed = runner.run([partial(self._passing, b) for b in round_], tests * test_work)
            found, log_ps = _best(
                np.vstack([found, *(batch.rows for batch in passed)]),
                np.concatenate([log_ps, *(batch.log_ps for batch in passed)]),
                len(self.adjacent),
            )
            a, b = np.vstack([batch.unanswered for batch in passed]).T
            for flags in [self.unsettled, self.untested][: 1 + (size == 0)]:
                flags[a, b] = flags[b, a] = True
            runner.advance(tests)
            self.tests, late = self.tests + tests, size > 0 and self.budget.late
        self.separate(found, log_ps)
        return not late

    def _passing(self, questions: Ints) -> Passed:
        log_ps = self.test.log_ps(questions, self.floor)
        passed = log_ps > self.floor
        rows = questions[passed]
        rows[:, :2].sort(axis=1)
        return Passed(rows, log_ps[passed], questions[np.isnan(log_ps), :2])


def as_questions(rows: list[list[int]]) -> Ints:
    """Lists of two nodes and those given, padded to one length."""
    width = max(map(len, rows), default=2)
    padded = [row + [-1] * (width - len(row)) for row in rows]
    return np.array(padded, np.int64).reshape(-1, width)


def _batches(tasks: Sequence[Task], size: int, most: int) -> Iterator[Ints]:
    parts: list[Ints] = []
    held = 0
    for part in chain.from_iterable(task.questions(size, most) for task in tasks):
        parts.append(part)
        if (held := held + len(part)) >= most:
            yield np.vstack(parts)
            parts, held = [], 0
    if held:
        yield np.vstack(parts)


def _best(rows: Ints, log_ps: Floats, nodes: int) -> tuple[Ints, Floats]:
    """The rows that have their pair's highest log p-value, or tie with it."""
    pairs, highest = rows[:, 0] * nodes + rows[:, 1], np.full(nodes**2, -np.inf)
    np.maximum.at(highest, pairs, log_ps)
    kept = log_ps >= highest[pairs] - 1e-7
    return rows[kept], log_ps[kept]


# --------------------------------------------------------------------------------------------------
# Whether a node lies between two separated ones as their common effect, or as an ancestor.
# --------------------------------------------------------------------------------------------------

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
                rows += [
                    [a, c, *nodes] for given in sets for nodes in skeleton.connectors(b, given)
                ]
                owners += [triple] * (len(rows) - len(owners))
        floor = skeleton.floor * skeleton.strictness
        log_ps = skeleton.test.log_ps(as_questions(rows), floor)
        skeleton.tests += len(rows)
        failed = compress(owners, ~(log_ps <= floor))
        self._roles |= dict.fromkeys(triples, Role.UNCLEAR) | claims
        self._roles |= dict.fromkeys(failed, Role.UNCLEAR)
