"""The phases of FCI, in order."""

from itertools import count
from typing import NamedTuple

import numpy as np

from invcausal._budget import Options, Runner
from invcausal._data.arrays import Bools
from invcausal._jci.fci.orientation import orient
from invcausal._jci.fci.pag import End, Knowledge, Pag
from invcausal._jci.fci.possible_dsep import possible_dsep_tasks
from invcausal._jci.fci.skeleton import Skeleton
from invcausal._jci.fci.triples import Triples
from invcausal._jci.independence.linear import Independence


class Learnt(NamedTuple):
    """The graph, and how it came about."""

    pag: Pag
    disputed: set[End]
    tests: int


def learn(test: Independence, knowledge: Knowledge, options: Options) -> Learnt:
    """Find the skeleton and orient it."""
    variables, fixed = test.system.variables, knowledge.direct | knowledge.direct.T
    if test.exogenous:
        fixed[variables:, variables:] = True
    skeleton = Skeleton(test, options, fixed)
    triples = Triples(skeleton)

    def oriented(unsettled: Bools) -> Learnt:
        pag = Pag(skeleton, triples, knowledge, unsettled)
        return Learnt(pag, orient(pag), skeleton.tests)

    with Runner(options, "tests") as runner:
        for size in count():
            if not skeleton.prune(skeleton.neighbour_tasks(), size, runner):
                break
        tasks = []
        if skeleton.crowded().any():  # too dense to tell which edges Possible-D-SEP could remove
            skeleton.unsettled |= ~fixed
        else:
            first = oriented(np.ones_like(fixed)).pag
            tasks = possible_dsep_tasks(first, fixed, variables if test.exogenous else len(fixed))
        for size in count(1):
            tasks = [task for task in tasks if skeleton.adjacent[task.node, task.partners[0]]]
            if not skeleton.prune(tasks, size, runner):
                break
    return oriented(skeleton.unsettled & skeleton.adjacent)
