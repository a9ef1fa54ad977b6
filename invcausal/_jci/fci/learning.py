"""The phases of FCI, in order."""

from itertools import count
from typing import NamedTuple

import numpy as np

from invcausal._budget import Options, Runner
from invcausal._data.arrays import Bools
from invcausal._jci.contexts import System
from invcausal._jci.fci.ancestry import closure, on_paths
from invcausal._jci.fci.guided import GuidedSkeleton
from invcausal._jci.fci.orientation import orient
from invcausal._jci.fci.pag import CIRCLE, TAIL, End, Knowledge, Pag
from invcausal._jci.fci.possible_dsep import possible_dsep_tasks
from invcausal._jci.fci.skeleton import Skeleton
from invcausal._jci.fci.triples import Triples
from invcausal._jci.independence.linear import Independence
from invcausal._jci.proposal import MOST_GRAM_CELLS, Proposal, fit_system, propose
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
        shifts = fit_system(system, *known, options)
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
    claimed = _claims(shifts, knowledge)
    # The model takes the environments as given, so it directs nothing if variables may cause them.
    # Nor does it beside a column for which the tests have a better model than its lines.
    directs = claimed & skeleton.adjacent & knowledge.forbidden[:p, p:].all()
    misfits = test.misfits(proposal.edges) if proposal else np.zeros(len(claimed), bool)
    rough = misfits | misfits[:, None]
    disputed = orient(pag, directs & ~rough | knowledge.direct)
    # FCI's rules take every test at its word, so alone they cannot say that one causes another.
    backed = closure(claimed | knowledge.direct | _passed_on(pag, rough, p))
    for effect, cause in list(pag.ends(TAIL)):
        if max(cause, effect) < p and not backed[cause, effect]:
            pag.marks[effect][cause] = CIRCLE
    disputed |= _refuted_knowledge(system, knowledge, options)
    return Learnt(pag, disputed, skeleton.tests, proposal, shifts)


def _claims(shifts: Shifts, knowledge: Knowledge) -> Bools:
    """Among all nodes, the claimed edges that make no forbidden path."""
    claimed = np.pad(shifts.claimed, (0, len(knowledge.direct) - len(shifts.claimed)))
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
