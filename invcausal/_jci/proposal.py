"""The shift model's graph over variables and contexts, from which `jci` starts.

That model allows no hidden cause. Where there is one, it makes up for it with extra edges, so the
separations in its graph still hold.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from invcausal._budget import DEFAULT_WORK, Budget, Options
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._jci.contexts import System
from invcausal._shifts.fit import Shifts, fit_shifts
from invcausal._shifts.knowledge import Knowledge, no_knowledge
from invcausal._shifts.score import ACTED_ON, SPARED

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
    system: System, direct: Bools, forbidden: Bools, options: Options, anchored: bool = True
) -> Shifts:
    """Fit the shift model, knowing that some nodes are direct causes and some no causes at all.

    Unless `anchored`, it finds a baseline for itself.
    """
    p, contexts = system.variables, system.contexts
    allowed, _, roles, _ = no_knowledge(p, len(system.data.sizes))
    if contexts.reference is not None:
        acted_on = direct[p:, :p].T @ contexts.codes.T > 0
        roles[:, acted_on.any(axis=0)], roles[acted_on] = SPARED, ACTED_ON
    # Two variables that cannot cause each other may share a hidden cause, which needs an edge here.
    allowed &= ~forbidden[:p, :p] | forbidden[:p, :p].T
    knowledge = Knowledge(allowed, direct[:p, :p], roles, contexts.reference if anchored else None)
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
