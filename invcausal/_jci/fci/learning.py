"""The phases of FCI, in order."""

from itertools import count
from typing import NamedTuple

import numpy as np

from invcausal._budget import Options, Runner
from invcausal._data.arrays import Bools
from invcausal._jci.fci.ancestry import closure
from invcausal._jci.fci.guided import GuidedSkeleton
from invcausal._jci.fci.orientation import orient
from invcausal._jci.fci.pag import ARROW, CIRCLE, TAIL, End, Knowledge, Pag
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
    shifts, known = None, (knowledge.direct, knowledge.forbidden)
    if system.bulk and system.moments.grams.size <= MOST_GRAM_CELLS:
        shifts = fit_system(system, system.bulk, *known, options)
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
    disputed = orient(pag)
    if shifts is not None:
        _keep_to_claims(pag, shifts.claimed)
    return Learnt(pag, disputed, skeleton.tests, proposal, shifts)


def _keep_to_claims(pag: Pag, claimed: Bools) -> None:
    """Let the marks say that one variable causes another just where the shift model claims so.

    FCI's rules take every test at its word, and have no measure of how often they err. A claim is
    left unmarked if they contradict it, or if the variables may cause the contexts.
    """
    p, forbidden = len(claimed), pag.knowledge.forbidden
    claimed = claimed & ~forbidden[:p, :p]
    reach = closure(claimed)
    for effect, cause in list(pag.ends(TAIL)):
        if max(cause, effect) < p and not reach[cause, effect]:
            pag.marks[effect][cause] = CIRCLE
    for cause, effect in np.argwhere(claimed & forbidden[:p, p:].all()).tolist():
        if pag.may_cause(cause, effect):
            pag.marks[effect][cause], pag.marks[cause][effect] = TAIL, ARROW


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
