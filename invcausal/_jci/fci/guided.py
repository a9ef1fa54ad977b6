"""A skeleton that starts from the shift model's graph, as GFCI starts from a scored one.

The shift model proposes a graph. Tests of independence then restore the edges that it missed, and
remove those that a hidden cause or a misfit explains.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, compress

import numpy as np

from invcausal._budget import DEFAULT_WORK, Budget, Options, Runner
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.subsets import closure, padded_sets
from invcausal._jci.contexts import System
from invcausal._jci.fci.skeleton import Pair, Skeleton, Task, as_questions
from invcausal._jci.independence.linear import Independence
from invcausal._shifts.fit import Shifts, fit_shifts
from invcausal._shifts.knowledge import Knowledge, no_knowledge
from invcausal._shifts.score import ACTED_ON, SPARED

# --------------------------------------------------------------------------------------------------
# The shift model's graph over variables and contexts, from which `jci` starts.
#
# That model allows no hidden cause. Where there is one, it makes up for it with extra edges, so the
# separations in its graph still hold.
# --------------------------------------------------------------------------------------------------

MOST_GRAM_CELLS = 60_000_000
_MOST_WORK = 10 * DEFAULT_WORK


@dataclass(frozen=True)
class Proposal:
    """A graph with no cycle. Matrices are indexed by nodes, as (cause, effect)."""

    edges: Bools
    ranks: Ints  # each node's place in an order that the edges follow, with the contexts first
    excused: Bools  # contexts' changes to variables that are put down to misfit
    too_dense: Bools  # by node: the graph is too dense around it to be trusted
    contexts_first: bool  # whether that order is known to be right: no variable causes a context
    odds: Floats | None = None  # between variables: as `Rivals.odds`


def fit_system(
    system: System,
    direct: Bools,
    forbidden: Bools,
    options: Options,
    anchored: bool = True,
    randomized: tuple[int, ...] = (),
) -> Shifts:
    """Fit the shift model, knowing that some nodes are direct causes and some no causes at all.

    Unless `anchored`, it finds a baseline for itself.
    """
    p, contexts = system.variables, system.contexts
    allowed, _, roles, *_ = no_knowledge(p, len(system.data.sizes))
    if contexts.reference is not None:
        acted_on = direct[p:, :p].T @ contexts.codes.T > 0
        roles[:, acted_on.any(axis=0)], roles[acted_on] = SPARED, ACTED_ON
    # Two variables that cannot cause each other may share a hidden cause, which needs an edge here.
    allowed &= ~forbidden[:p, :p] | forbidden[:p, :p].T
    allowed[:, list(randomized)] = False
    baseline = contexts.reference if anchored else None
    knowledge = Knowledge(allowed, direct[:p, :p], roles, baseline, randomized)
    budget = Budget(_MOST_WORK, math.inf, options.budget().deadline)
    assert system.bulk is not None
    options = replace(options, alpha=options.claim_alpha)
    return fit_shifts(system.bulk, knowledge, options, budget, retested=True)


def propose(system: System, shifts: Shifts, direct: Bools, forbidden: Bools) -> Proposal:
    """The edges and changes that are more likely than not under the model itself."""
    p, model = system.variables, shifts.model
    among_variables, ranks = _without_cycles(model.posterior)
    edges, excused = direct.copy(), np.zeros_like(direct)
    edges[:p, :p] |= among_variables
    for context, compared in enumerate(system.contexts.compared(), start=p):
        edges[context, :p] |= (model.changed & ~model.misfits)[:, compared].any(axis=1)
        excused[context, :p] = model.misfits[:, compared].any(axis=1)
    ranks = np.append(ranks, np.full(len(edges) - p, -1))
    too_dense = np.pad(model.too_dense, (0, len(edges) - p))
    return Proposal(edges, ranks, excused, too_dense, bool(forbidden[:p, p:].all()), model.odds)


def _without_cycles(chances: Floats) -> tuple[Bools, Ints]:
    """The likely edges, each in its likelier direction if surer ones allow it; and their order."""
    edges, reach = np.zeros(chances.shape, bool), np.eye(len(chances), dtype=bool)
    chances = chances.round(6)
    pairs = np.argwhere((chances + chances.T > 0.5) & (chances >= chances.T))
    for pair in pairs[np.argsort(-chances[tuple(pairs.T)], kind="stable")].tolist():
        cause, effect = pair[::-1] if reach[pair[1], pair[0]] else pair
        edges[cause, effect] = True
        reach[reach[:, cause]] |= reach[effect]
    return edges, np.argsort(np.argsort(reach.sum(axis=0), kind="stable"))


# --------------------------------------------------------------------------------------------------
# Correcting the proposal by tests of independence.
#
# Plain FCI deletes an edge as soon as any set makes its ends look independent, and on real data
# some set usually does. But a hidden cause adds an edge to the model's graph in only one way: by
# making it condition on a collider. So an edge a -> c goes only if it vanishes without such parents
# of c.
# --------------------------------------------------------------------------------------------------

_LIKELY = 3.0  # as log odds, about 20 to 1
_ALL_SUBSETS = 6  # of more nodes than this, only one, two or all are tried
_MOST_MISSED = 0.25  # of the proposal's separations


class GuidedSkeleton(Skeleton):
    """The proposal's edges, less those that a hidden cause or a misfit explains."""

    # Where effects are barely seen, a missing edge is as likely to be one that was barely missed.
    strictness = 2.0

    def __init__(
        self, test: Independence, options: Options, fixed: Bools, proposal: Proposal
    ) -> None:
        super().__init__(test, options, fixed)
        p = test.system.variables
        self.proposal, self._p = proposal, p
        self._edges = proposal.edges.copy()
        self._reach = closure(self._edges)
        self.adjacent[:p] = (self._edges | self._edges.T)[:p]
        self.adjacent[:, :p] = self.adjacent[:p].T
        self._parents = [np.flatnonzero(is_parent).tolist() for is_parent in self._edges[:p, :p].T]
        self._screens = np.zeros_like(fixed)  # [a, c]: c's parents separate a from c
        self._odds = np.full(fixed.shape, np.inf)  # of an edge against a hidden common cause
        self._weighed = np.zeros(len(fixed), bool)  # the effects for which those decide removals
        # The nodes that the model does not fit; and those that it may have put in the wrong order:
        # the same, their neighbours, and contexts that need not come first.
        self._misfits, self._rough = np.zeros((2, len(fixed)), bool)
        self._linked = self.adjacent.copy()  # before any removal
        self._indicators = test.system.contexts.reference is not None
        self._contexts = [] if test.exogenous else list(range(p, len(fixed)))

    def search(self, runner: Runner) -> bool:
        """Check the proposal's separations, and then its edges. False if it is too poor to use."""
        if not self._restore_missed(runner):
            return False
        self._linked, too_dense = self.adjacent.copy(), self.proposal.too_dense
        self.unsettled |= (too_dense | too_dense[:, None]) & ~self.fixed
        self._edges &= ~too_dense
        self._remove_explained(runner)
        self._add_look_alikes(runner)
        # The model says nothing of edges between contexts.
        open_, size = self.adjacent & ~self.fixed, 0
        while self.prune(self._context_tasks(open_ & self.adjacent), size, runner):
            size += 1
        return True

    def separators(self, pairs: Bools) -> dict[Pair, list[list[int]]]:
        sets = super().separators(pairs)
        for a, c in np.argwhere(self._screens & (pairs | pairs.T)).tolist():
            given = self._parents[c] + self._others(a)
            sets.setdefault((min(a, c), max(a, c)), []).append(given)
        return sets

    def crowded(self) -> Bools:
        return super().crowded() | self.proposal.too_dense

    def connectors(self, middle: int, given: list[int]) -> Iterator[list[int]]:
        """Without the middle node, the ends must be dependent whichever colliders are left out."""
        (rest,) = super().connectors(middle, given)
        variables = [v for v in rest if v < self._p]
        for dropped in _subsets(self._suspects(middle, variables) if middle in given else []):
            yield [v for v in rest if v not in dropped]

    def doubts(self, cause: int, effect: int) -> bool:
        """Whether the model's edge between them may well be a hidden common cause instead."""
        return bool(self._edges[cause, effect] and self._odds[cause, effect] < _LIKELY)

    def _restore_missed(self, runner: Runner) -> bool:
        """Test each variable, given its parents, against the nodes that do not descend from it.

        An edge comes back if the test finds a clear dependence, or has no answer. Returns whether
        few enough did for the rest of the proposal to be believed.
        """
        p, test, design = self._p, self.test, self.test.system.contexts
        c, a = np.nonzero(
            (~self.adjacent & ~self._reach & ~np.eye(len(self.fixed), dtype=bool))[:p]
        )
        given = padded_sets(self._edges[:p, :p].T)[c]
        contexts = np.array(self._contexts, np.int64)
        others = np.where(contexts == a[:, None], -1, contexts)
        floor = self.floor - math.log(len(self.fixed))
        log_ps = self.ask(np.column_stack([a, c, given, others]), floor, runner)

        self._screens[a, c] = log_ps > floor
        missed = ~(self._screens[a, c] | self._screens[c, a])
        self._restore(a[missed & (a < p)], c[missed & (a < p)], log_ps[missed & (a < p)])
        self._misfits = test.misfits(self._edges)
        self._rough = self._misfits | self.adjacent[:, :p] @ self._misfits[:p]
        self._rough[p:] = not self.proposal.contexts_first

        # Where it fits, the model is the better judge of a context, as it allows for drift. But a
        # context with many comparisons can show in their sum, and in no one of them.
        simple = np.append(
            np.zeros(p, bool), [len(compared) == 2 for compared in design.compared()]
        )
        trusted = ((simple[a] & ~self._rough[c]) | self.proposal.excused[a, c]) & ~np.isnan(log_ps)
        self._screens[a[trusted], c[trusted]] = True
        changed = missed & ~trusted & (a >= p)
        self._restore(a[changed], c[changed], log_ps[changed])
        wrong = (missed & ~np.isnan(log_ps))[(a < p) & ~self.proposal.too_dense[c]]
        return bool(wrong.sum() <= max(_MOST_MISSED * len(wrong), p))

    def _restore(self, a: Ints, c: Ints, log_ps: Floats) -> None:
        _mark(self.adjacent, a, c)
        for pairs in (self.unsettled, self.untested):
            _mark(pairs, a[np.isnan(log_ps)], c[np.isnan(log_ps)])
        ranks = self.proposal.ranks
        self._edges |= self.adjacent & ~self.unsettled & (ranks[:, None] < ranks)
        self._reach = closure(self._edges)

    def _remove_explained(self, runner: Runner) -> None:
        """Remove an edge if a test finds it needless, and the parents left out are no causes."""
        pairs = np.argwhere(self._edges & ~self.fixed).tolist()
        cases = [(a, c, *explanation) for a, c in pairs for explanation in self._explanations(a, c)]
        questions = as_questions([[a, c, *given] for a, c, given, _ in cases])
        sizes = ((questions[:, 2:] >= 0) & (questions[:, 2:] < self._p)).sum(axis=1)
        allowed = sizes <= self.options.largest(self._p)
        work = self.test.work(len(cases), int(sizes.sum()) // (len(cases) + 1), 0)
        if self.budget.late or not self.budget.covers(work, len(cases)):
            allowed[:], self.stopped = False, True
        log_ps = np.full(len(cases), np.nan)
        log_ps[allowed] = self.ask(questions[allowed], self.floor, runner)
        _mark(self.unsettled, *questions[np.isnan(log_ps), :2].T)

        passed = np.flatnonzero(log_ps > self.floor).tolist()
        _mark(self.untested, *questions[passed, :2].T)
        effects, lacking = [c for _, c, _, _ in cases], [left_out for *_, left_out in cases]
        self._weigh([effects[i] for i in passed if lacking[i]])
        agreed = [i for i in passed if not self._has_direct_cause(effects[i], lacking[i])]
        self.separate(questions[agreed], log_ps[agreed])

    def _add_look_alikes(self, runner: Runner) -> None:
        """If a target's neighbour explains its change as well as the other way round, the two are
        too alike to tell which one the context acts on. Both get an edge that claims nothing."""
        p, new = self._p, np.argwhere((self.adjacent & ~self.fixed)[self._p :, : self._p]).tolist()
        while new:
            cases = [
                (p + k, b, a)
                for k, b in new
                for a in np.flatnonzero(self.adjacent[b, :p] & ~self.adjacent[p + k, :p]).tolist()
                if a not in self._parents[b]
            ]
            rows = [
                [
                    c,
                    b,
                    a,
                    *(v for v in self._parents[b] if not self.untested[c, v]),
                    *self._others(c),
                ]
                for c, b, a in cases
            ]
            passed = self.ask(as_questions(rows), self.floor, runner) > self.floor
            alike = list(compress(cases, passed))
            for c, b, a in alike:
                self.adjacent[c, a] = self.adjacent[a, c] = True
                _mark(self.untested, np.array([a, b]), np.array([c, c]))
            new = [[c - p, a] for c, _, a in alike]

    def _explanations(self, a: int, c: int) -> Iterator[tuple[list[int], list[int]]]:
        """The sets that might show a -> c to be needless, and the parents that each lacks.

        Where the order may be wrong, common neighbours are tried as well.
        """
        parents = [v for v in np.flatnonzero(self._edges[:, c]).tolist() if v != a]
        variables = [v for v in parents if v < self._p]
        rest = variables + self._others(a)
        choices = self._suspects(a, parents if self._contexts else variables)
        if self._rough[a] or self._rough[c]:
            common = self._linked[a] & self._linked[c] & ~self._edges[:, c]
            choices += np.flatnonzero(common[: self._p]).tolist()
        for changed in _subsets(choices):
            lacking = [v for v in variables if v in changed]
            yield sorted({*rest} ^ {*changed}), lacking

    def _suspects(self, node: int, given: list[int]) -> list[int]:
        """The given nodes that may lie on a path of colliders from this one, or descend from it."""
        # To leave out an indicator is to merge its environment with the baseline. That is worth
        # trying only for one that this variable itself is linked to.
        path, p = [node], self._p
        for u in path:
            any_kind = u == node < p or not self._indicators
            near = (v for v in given if self._linked[u, v] and (v < p or any_kind))
            path += [v for v in near if v not in path]
        return [v for v in given if v in path or any(self._reach[u, v] for u in path)]

    def _weigh(self, effects: list[int]) -> None:
        """Weigh these variables' parents against hidden common causes."""
        p = self._p
        wanted = np.isin(range(p), effects)
        wanted = (wanted | self._edges[:p, :p][wanted].any(axis=0)) & ~self._misfits[:p]
        if self.proposal.odds is not None and wanted.any():
            weighed = wanted | self._edges[:p, :p][:, wanted].any(axis=1)
            self._odds[:p, :p] = np.where(weighed, self.proposal.odds, np.inf)
            self._odds[:, self._misfits] = np.inf
            self._weighed[:p] = wanted

    def _has_direct_cause(self, effect: int, nodes: list[int]) -> bool:
        """If so, leaving it out shows only that two effects cancel."""
        return bool(self._weighed[effect]) and any(self._odds[v, effect] > 0 for v in nodes)

    def _others(self, node: int) -> list[int]:
        """The contexts that a question about this node lists as given."""
        return [v for v in self._contexts if v != node]

    def _context_tasks(self, open_: Bools) -> list[Task]:
        p = self._p
        return [
            Task(c, p + np.flatnonzero(open_[c, p:]), np.flatnonzero(self.adjacent[c]))
            for c in self._contexts
        ]


def _subsets(nodes: list[int]) -> Iterator[tuple[int, ...]]:
    sizes = range(len(nodes) + 1) if len(nodes) <= _ALL_SUBSETS else (0, 1, 2, len(nodes))
    for size in sizes:
        yield from combinations(nodes, size)


def _mark(pairs: Bools, a: Ints, b: Ints) -> None:
    pairs[a, b] = pairs[b, a] = True
