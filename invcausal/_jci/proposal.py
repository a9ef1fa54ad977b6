"""The shift model's graph over variables and contexts, from which `jci` starts.

That model allows no hidden cause. Where there is one, it makes up for it with extra edges, so the
separations in its graph still hold.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from invcausal._budget import DEFAULT_WORK, Budget, Options, Runner
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._jci.contexts import System
from invcausal._shifts.direct import choose_direct_causes
from invcausal._shifts.evidence import sort_evidence
from invcausal._shifts.knowledge import Knowledge, no_knowledge
from invcausal._shifts.mechanisms import by_variable, marginal_changes
from invcausal._shifts.score import ACTED_ON
from invcausal._shifts.search import Searched, search_graphs
from invcausal._shifts.tasks import Workers

MOST_GRAM_CELLS = 60_000_000
LIKELY = 3.0  # as log odds, about 20 to 1
_MOST_WORK = 10 * DEFAULT_WORK
_CANDIDATES = 7  # for the parents of each variable, until it needs more
_MISFIT = 0.25  # of a variable's move: if its parents explain the rest, this much may be misfit


class Rivals(NamedTuple):
    """What is needed to weigh the model's edges against hidden common causes."""

    searched: Searched
    knowledge: Knowledge
    variables: Ints  # where each of the model's variables stands in the system

    def weigh(self, effects: Bools, runner: Runner) -> tuple[Floats, Bools]:
        """The log odds that each edge is a direct cause, and the variables with a hidden cause.

        Only the edges into `effects` and their parents are weighed. The others' odds are infinite.
        """
        marginal, back = marginal_changes(self.searched.evidence), np.argsort(self.variables)
        workers = Workers(runner, Budget(_MOST_WORK))
        odds, confounded, _ = choose_direct_causes(
            self.searched, self.knowledge, marginal, effects[self.variables], workers
        )
        return odds[np.ix_(back, back)], confounded[back]


@dataclass(frozen=True)
class Proposal:
    """A graph with no cycle. Matrices are indexed by nodes, as (cause, effect)."""

    edges: Bools
    ranks: Ints  # each node's place in an order that the edges follow, with the contexts first
    excused: Bools  # contexts' changes to variables that are put down to misfit
    tangled: Bools  # by node: the graph is too dense around it to be trusted
    contexts_first: bool  # whether that order is known to be right: no variable causes a context
    rivals: Rivals | None = None


def propose(
    system: System, direct: Bools, forbidden: Bools, options: Options, runner: Runner
) -> Proposal:
    """Fit the shift model, knowing that some nodes are direct causes and some no causes at all."""
    p, known = system.variables, _for_the_model(system, direct, forbidden)
    evidence, variables, environments, affinity, _ = sort_evidence(
        system.data, system.moments, known, p, options.max_size
    )
    inward, back = np.ix_(variables, variables), np.argsort(variables)
    known = known._replace(allowed=known.allowed[inward], required=known.required[inward])
    workers = Workers(runner, Budget(_MOST_WORK, math.inf, options.budget().deadline))
    searched = search_graphs(evidence, known, affinity, workers, _CANDIDATES)
    among_variables, ranks = _without_cycles(searched.probabilities)

    edges, excused = direct.copy(), np.zeros_like(direct)
    edges[:p, :p] |= among_variables[np.ix_(back, back)]
    changed, misfits = (own[np.ix_(back, np.argsort(environments))] for own in _changes(searched))
    for context, compared in enumerate(system.contexts.compared(), start=p):
        edges[context, :p] |= changed[:, compared].any(axis=1)
        excused[context, :p] = misfits[:, compared].any(axis=1)
    ranks = np.append(ranks[back], np.full(len(edges) - p, -1))
    tangled = np.pad(searched.tangled[back], (0, len(edges) - p))
    contexts_first = bool(forbidden[:p, p:].all())
    return Proposal(
        edges, ranks, excused, tangled, contexts_first, Rivals(searched, known, variables)
    )


def _for_the_model(system: System, direct: Bools, forbidden: Bools) -> Knowledge:
    p, contexts = system.variables, system.contexts
    allowed, _, roles, _ = no_knowledge(p, len(system.data.sizes))
    if contexts.reference is not None:
        roles[direct[p:, :p].T @ contexts.codes.T > 0] = ACTED_ON
    # Two variables that cannot cause each other may share a hidden cause, which needs an edge here.
    allowed &= ~forbidden[:p, :p] | forbidden[:p, :p].T
    return Knowledge(allowed, direct[:p, :p], roles, contexts.reference)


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


def _changes(searched: Searched) -> tuple[Bools, Bools]:
    """By variable and environment: whether the mechanism changes, and whether it only misfits.

    A change is put down to misfit if the model finds that the likelier reason where parents move so
    far, and the variable has nearly followed them.
    """
    evidence, found = searched.evidence, searched.mechanisms
    change, misfit = evidence.habits.change, evidence.habits.misfit
    usual = (1 - change) * misfit * np.nan_to_num(found.moved) > change
    slight = np.abs(found.misses) < _MISFIT * np.abs(evidence.means - evidence.means[:, :1])
    misfits = usual & slight
    return by_variable(evidence, found.changed * ~misfits) > 0.5, by_variable(
        evidence, misfits.astype(float)
    ) > 0
