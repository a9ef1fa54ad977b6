"""The phases of FCI in order, its search of Possible-D-SEP, and a bootstrap of the whole."""

from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from invcausal._budget import Options, Runner, default_jobs
from invcausal._data.arrays import Bools, Floats
from invcausal._data.subsets import closure
from invcausal._jci.contexts import System
from invcausal._jci.fci.guided import MOST_GRAM_CELLS, GuidedSkeleton, Proposal, fit_system, propose
from invcausal._jci.fci.orientation import orient
from invcausal._jci.fci.pag import (
    ARROW,
    CIRCLE,
    TAIL,
    End,
    Knowledge,
    Pag,
    on_paths,
    possible_edges,
)
from invcausal._jci.fci.skeleton import Skeleton, Task, Triples
from invcausal._jci.independence.linear import Independence
from invcausal._shifts.fit import Shifts


class Learnt(NamedTuple):
    """The graph, and how it came about."""

    pag: Pag
    disputed: set[End]
    tests: int
    proposal: Proposal | None = None  # the graph that the search started from, if any
    shifts: Shifts | None = None  # the shift model, if it was fitted


def learn(
    test: Independence, knowledge: Knowledge, options: Options, proposal: Proposal | None = None
) -> Learnt:
    """Find the skeleton and orient it. A test on data starts from the shift model's proposal."""
    system, fixed = test.system, knowledge.direct | knowledge.direct.T
    if test.exogenous or (test.guided and system.contexts.reference is not None):
        fixed[system.variables :, system.variables :] = True  # indicators exclude each other
    p, shifts, known = system.variables, None, (knowledge.direct, knowledge.forbidden)
    if system.bulk and system.moments.grams.size <= MOST_GRAM_CELLS:
        shifts = fit_system(system, *known, options, randomized=knowledge.randomized)
        proposal = propose(system, shifts, *known)
    with Runner(options, "tests") as runner:
        guided = proposal and GuidedSkeleton(test, options, fixed, proposal)
        if guided and guided.search(runner):
            skeleton: Skeleton = guided
            triples = Triples(skeleton)
        else:
            proposal, skeleton = None, Skeleton(test, options, fixed)
            triples = Triples(skeleton)
            _search_all_sets(skeleton, triples, knowledge, runner)
    pag = Pag(skeleton, triples, knowledge, skeleton.unsettled & skeleton.adjacent)
    if shifts is None:
        return Learnt(pag, orient(pag), skeleton.tests, proposal)
    claimed = _claims(shifts, knowledge, skeleton.adjacent & ~skeleton.unsettled)
    # The model takes the environments as given, so it directs nothing if variables may cause them.
    # Nor does it beside a column for which the tests have a better model than its lines.
    directs = claimed & skeleton.adjacent & knowledge.forbidden[:p, p:].all()
    misfits = test.misfits(proposal.edges) if proposal else np.zeros(len(claimed), bool)
    rough = misfits | misfits[:, None]
    rough[list(knowledge.randomized)] = False
    disputed = orient(pag, directs & ~rough | knowledge.direct)
    # FCI's rules take every test at its word, so alone they cannot say that one causes another.
    backed = closure(claimed | knowledge.direct | _passed_on(pag, rough, p))
    for effect, cause in list(pag.ends(TAIL)):
        if max(cause, effect) < p and not backed[cause, effect]:
            pag.marks[effect][cause] = CIRCLE
    disputed |= _refuted_knowledge(system, knowledge, options)
    return Learnt(pag, disputed, skeleton.tests, proposal, shifts)


def _claims(shifts: Shifts, knowledge: Knowledge, adjacent: Bools) -> Bools:
    """Among all nodes, the claimed edges that make no forbidden path.

    A link of a randomised variable can only be its effect, so there the model need only agree.
    """
    p, randomized = len(shifts.claimed), list(knowledge.randomized)
    claimed = np.pad(shifts.claimed, (0, len(adjacent) - p))
    claimed[randomized, :p] |= adjacent[randomized, :p] & (shifts.probabilities[randomized] > 0.5)
    return claimed & ~on_paths(claimed | knowledge.direct, knowledge.forbidden)


def _passed_on(pag: Pag, rough: Bools, variables: int) -> Bools:
    """The causes that the shift model cannot judge, and that Cooper's triples show.

    If an edge is known to point at b, and b screens its other end off from c, then b causes c. The
    first edge is the user's, or else a context's where the second is `rough`.
    """
    knowledge, shown = pag.knowledge, np.zeros_like(rough)
    known = [(a, b) for a, b in pag.onward if knowledge.forbidden[b, a] or knowledge.direct[a, b]]
    starts = [(a, b, max(a, b) < variables) for a, b in known]
    while starts:
        a, b, told = starts.pop()
        for c in pag.onward.get((a, b), ()):
            if pag.causes(b, c) and (told or rough[b, c]) and not shown[b, c]:
                shown[b, c] = True
                starts.append((b, c, told))
    return shown


def _refuted_knowledge(system: System, knowledge: Knowledge, options: Options) -> set[End]:
    """The edges that the shift model claims against the user's knowledge, if it is not told it."""
    p = system.variables
    denied = (knowledge.forbidden | closure(knowledge.direct).T)[:p, :p]
    if not denied.any():
        return set()
    targets = knowledge.direct.copy()
    targets[:p] = False
    claimed = fit_system(system, targets, np.zeros_like(targets), options, anchored=False).claimed
    return {(a, b) for a, b in np.argwhere(on_paths(claimed, denied)).tolist()}


def _search_all_sets(
    skeleton: Skeleton, triples: Triples, knowledge: Knowledge, runner: Runner
) -> None:
    """Plain FCI: the subsets of each node's neighbours, and then of Possible-D-SEP."""
    test, fixed = skeleton.test, skeleton.fixed
    for size in count():
        if not skeleton.prune(skeleton.neighbour_tasks(), size, runner):
            break
    if skeleton.crowded().any():  # too dense to tell which edges Possible-D-SEP could remove
        skeleton.unsettled |= ~fixed
        return
    orient(first := Pag(skeleton, triples, knowledge, np.ones_like(fixed)))
    tasks = possible_dsep_tasks(
        first, fixed, test.system.variables if test.exogenous else len(fixed)
    )
    for size in count(1):
        tasks = [task for task in tasks if skeleton.adjacent[task.node, task.partners[0]]]
        if not skeleton.prune(tasks, size, runner):
            break


# --------------------------------------------------------------------------------------------------
# Possible-D-SEP: the separating sets that lie beyond both nodes' neighbours.
#
# If a and b can be separated, then D-SEP(a, b) does it: the nodes that a reaches along colliders,
# all ancestors of a or b. It goes beyond a's neighbours only by some a <-> v with v an ancestor of
# b. The marks found so far rule that out for most edges, and narrow the pool of the rest.
# --------------------------------------------------------------------------------------------------


def possible_dsep_tasks(pag: Pag, fixed: Bools, nodes: int) -> list[Task]:
    """A search for each edge that may yet go, among the first so many nodes."""
    may_reach, tasks = closure(possible_edges(pag)), []
    for a in range(nodes):
        for b in pag.marks[a]:
            if a < b < nodes and not fixed[a, b] and _undirected(pag, a, b):
                sides = [(u, v, _pool(pag, may_reach, u, v, nodes)) for u, v in ((a, b), (b, a))]
                if all(pool - pag.marks[u].keys() for u, _, pool in sides):
                    least = min(len(pool) for _, _, pool in sides)
                    tasks += [
                        Task(u, np.array([v]), np.array(sorted(pool)))
                        for u, v, pool in sides
                        if len(pool) == least
                    ]
    return tasks


def _undirected(pag: Pag, a: int, b: int) -> bool:
    return not pag.causes(a, b) and not pag.causes(b, a)


def _pool(pag: Pag, may_reach: Bools, a: int, b: int, nodes: int) -> set[int]:
    ancestors = set(np.flatnonzero(may_reach[:nodes, a] | may_reach[:nodes, b]).tolist()) - {a, b}
    near = {v for v in ancestors & pag.marks[a].keys() if not pag.causes(a, v)}
    stack = [(a, v) for v in near if may_reach[v, b] and _undirected(pag, a, v)]
    seen, pool = set(stack), near
    while stack:
        before, collider = stack.pop()
        for v in ancestors & pag.marks[collider].keys() - {before}:
            if not pag.causes(collider, v) and not pag.passes(before, collider, v):
                pool.add(v)
                if _undirected(pag, collider, v) and (collider, v) not in seen:
                    seen.add((collider, v))
                    stack.append((collider, v))
    return pool


# --------------------------------------------------------------------------------------------------
# How often a graph's findings recur in resampled data.
# --------------------------------------------------------------------------------------------------

_A_ROUND = 8


class Stability(NamedTuple):
    """Shares of the resamples, for each pair of nodes."""

    adjacent: Floats
    same_marks: Floats
    ancestors: Floats


def resampled(test: Independence, pag: Pag, options: Options, times: int, rng: Any) -> Stability:
    """Learn the graph so many times more."""
    inner, totals = replace(options, n_jobs=1, progress=False), np.zeros((3, *pag.unsettled.shape))
    tasks = [
        partial(_once, test, pag, inner, stream)
        for stream in np.random.default_rng(rng).spawn(times)
    ]
    # Most of the time is Python's, so threads gain nothing unless the user has a backend in mind.
    outer = replace(options, n_jobs=options.n_jobs or default_jobs(alone=1))
    with Runner(outer, "resamples", times) as runner:
        for start in range(0, times, _A_ROUND):
            outcomes = runner.run(tasks[start : start + _A_ROUND], np.inf)
            totals += np.sum(outcomes, axis=0)
            runner.advance(len(outcomes))
    return Stability(*totals / times)


def _once(test: Independence, pag: Pag, options: Options, rng: np.random.Generator) -> Floats:
    system = test.system.resampled(rng)
    other = learn(test.on(system), pag.knowledge, options).pag
    ends = [(other.matrix(mark), pag.matrix(mark)) for mark in (CIRCLE, ARROW, TAIL)]
    same = np.any([theirs & ours for theirs, ours in ends], axis=0)
    adjacent = np.any([theirs for theirs, _ in ends], axis=0)
    return np.array([adjacent, same & same.T, closure(other.matrix(TAIL))], float)
