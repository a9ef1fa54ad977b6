"""Each edge against its rival: a hidden common cause.

A hidden cause of two variables shows in the noise of each. So the parents' own noises are offered
as regressors, and an edge stands only if the parent itself is still needed: because the effect
follows it when an environment moves it, or when its own parents do. If an environment moves the
parent and the effect stays put, the rival wins. The parent may then have stood in for its own
parents, so those are offered too.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from invcausal._budget import SECOND
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.subsets import padded_sets
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import by_variable
from invcausal._shifts.score import Evidence, Mechanisms, describe_mechanisms, prune_sets
from invcausal._shifts.search import Searched
from invcausal._shifts.tasks import Workers, highest, set_work

_LOG_ODDS = math.log(0.15)  # of a hidden common cause against an edge, before the data
_MOST_PASSES = 10
_PASSES_WORK = (
    SECOND / 2
)  # a dense graph never settles, and passes beyond two then alter few claims
_MOST_STAND_INS = 5
_MOST_RIVALS = 3  # that may take over one variable's explanation in turn
_SURE = 0.95


class Pools(NamedTuple):
    """What may explain each variable. Each is indexed by (effect, cause)."""

    required: Bools
    parents: Bools  # the others, if nothing were hidden
    noises: Bools
    stand_ins: Bools  # the parents of parents


class Rivals(NamedTuple):
    """How each edge fares. Matrices are indexed by (cause, effect)."""

    odds: Floats  # the log odds of a direct cause, against the best explanation without it
    hidden: Bools  # the two seem to share a hidden cause


def weigh_rivals(
    searched: Searched, knowledge: Knowledge, moved: Floats, workers: Workers
) -> Rivals:
    """`moved` has the chance that each variable's own law differs in each environment.

    A parent that goes changes its child's noise, so this is done again until none does.
    """
    evidence, mechanisms = searched.evidence, searched.mechanisms
    direct = likely = searched.probabilities > 0.5
    allowed, required = knowledge.allowed.copy(), knowledge.required
    variables = np.flatnonzero(~searched.too_dense)
    for passes in range(1, _MOST_PASSES + 1):
        paths = direct.astype(np.float32) @ likely.astype(np.float32)
        stand_ins = highest(paths * (allowed & ~likely), _MOST_STAND_INS)
        members = required, likely & allowed & ~required, likely, stand_ins
        pools = Pools._make(marked.T.copy() for marked in members)
        sizes = 2 * likely.sum(axis=0) + 2 * stand_ins.sum(axis=0)
        sets = (sizes**2 + 1)[variables]
        task = partial(_weigh, _with_noises(evidence, mechanisms), pools)
        works = sets * set_work(evidence, 0.6 * sizes)[variables]
        odds, hidden = np.where(direct, -_LOG_ODDS, -np.inf), np.zeros_like(likely)
        odds[:, variables], hidden[:, variables] = (
            np.vstack(parts).T
            for parts in zip(*workers.share(task, variables, works, sets), strict=True)
        )
        refuted = direct & _refuted(evidence, mechanisms, moved, hidden)
        allowed &= ~refuted
        odds[refuted], odds[required] = -np.inf, np.inf
        dear = passes > 1 and passes * works.sum() > _PASSES_WORK
        if np.array_equal(odds > 0, direct) or dear or workers.budget.spent:
            break
        direct = odds > 0
        mechanisms = describe_mechanisms(evidence, direct)
    return Rivals(odds, hidden)


def _refuted(evidence: Evidence, mechanisms: Mechanisms, moved: Floats, hidden: Bools) -> Bools:
    """Where a cause moved and its effect stayed put, the edge needs a change that just undoes it.

    That is past belief if the two share noise, or if the change is larger than the effect's spread.
    """
    found, pushed = mechanisms.found, moved > _SURE
    undone = (moved < 0.5) & (by_variable(evidence, found.changed) > _SURE)
    large = by_variable(evidence, found.misses**2 - evidence.within[:, None]) > 0
    return hidden & (pushed @ undone.T) | pushed @ (undone & large).T


def _weigh(evidence: Evidence, pools: Pools, variables: Ints) -> tuple[Floats, Bools]:
    """Choose these variables' direct causes. Returns a row of log odds for each variable, and a row
    that marks those with which it shares a hidden cause. `evidence` comes from `_with_noises`."""
    size, places = len(pools.parents), np.arange(len(variables))
    best, chosen = _explain(evidence, pools, variables, np.full(len(variables), -1))
    odds = np.empty((len(variables), size))
    for attempt in range(_MOST_RIVALS):
        at, causes = np.nonzero(chosen[places, :size] & ~pools.required[variables[places]])
        odds[places], at = -np.inf, places[at]
        rivals, theirs = _explain(evidence, pools, variables[at], causes)
        odds[at, causes] = best[at] - rivals
        # The first rival that wins takes the place of the explanation.
        winners = np.flatnonzero(rivals > best[at] + 1e-6)
        if not len(winners) or attempt == _MOST_RIVALS - 1:
            break
        places, firsts = np.unique(at[winners], return_index=True)
        best[places], chosen[places] = rivals[winners[firsts]], theirs[winners[firsts]]
    return odds, chosen[:, size:]


def _explain(
    evidence: Evidence, pools: Pools, children: Ints, barred: Ints
) -> tuple[Floats, Bools]:
    """For each child, the best explanation without one direct cause, or with all for -1. Returns
    its score, and its members among the variables and then their noises.

    The search starts from the parents and their noises. If a parent is missing, it starts again
    with the stand-ins and their noises too.
    """
    required, parents, noises, stand_ins = (pool[children] for pool in pools)
    variables = np.arange(size := len(pools.parents))
    offered = variables != barred[:, None]
    lacking = (barred >= 0) | (noises & ~parents & ~required).any(axis=1)
    again = np.flatnonzero(lacking & stand_ins.any(axis=1))
    starts = np.hstack([required, parents & offered, noises, stand_ins & offered, stand_ins])
    starts = np.vstack([starts, starts[again]])
    starts[: len(children), 3 * size :] = False
    members = np.concatenate(
        [variables, variables, size + variables, variables, size + variables, [-1]]
    )
    sets, searches = members[padded_sets(starts)], np.append(np.arange(len(children)), again)
    fixed, log_priors = required.sum(axis=1)[searches], np.repeat([0.0, _LOG_ODDS], size)
    scores = prune_sets(evidence, children[searches], sets, fixed, log_priors)
    best, better = searches[: len(children)].copy(), scores[len(children) :] > scores[again]
    best[again[better]] = len(children) + np.flatnonzero(better)
    kept = np.zeros((len(children), 2 * size + 1), bool)
    np.put_along_axis(kept, sets[best], True, axis=1)
    return scores[best], kept[:, :-1]


def _with_noises(evidence: Evidence, mechanisms: Mechanisms) -> Evidence:
    """The evidence with one more variable for each: its noise, under these mechanisms.

    That is its residual, less what the environments did to it directly.
    """
    sizes, variables = evidence.sizes, len(evidence.starts) - 1
    found = mechanisms.found
    acted_on = found.changed > 0.5
    grams = evidence.grams.transpose(2, 0, 1)
    weights = np.eye(grams.shape[1]) - np.where(
        acted_on.T[..., None], mechanisms.separate_slopes, mechanisms.slopes
    )
    products = weights @ grams
    variances = np.einsum("eij,eij->ie", products, weights).clip(0) / sizes
    logs = np.log(variances + 1e-3 * evidence.within[:, None] / sizes + 1e-300)
    rows = evidence.counted * (sizes - 1) * np.where(acted_on, 1e-3, 1)
    change = ((rows * logs).sum(axis=1) / (rows.sum(axis=1) + 1e-9))[:, None] - logs
    # Added noise dilutes the hidden cause's share. A smaller spread is taken as a smaller unit.
    factor = np.exp(np.minimum(change, change / 2) * found.changed) * evidence.counted
    products *= factor.T[..., None]
    both = np.block(
        [[grams, products.mT], [products, products @ (weights * factor.T[..., None]).mT]]
    )
    return evidence._replace(
        grams=both.transpose(1, 2, 0).copy(),
        means=np.vstack([evidence.means, found.misses * (1 - found.changed)]),
        starts=np.append(evidence.starts, evidence.starts[1:] + evidence.starts[-1]),
        within=np.tile(evidence.within, 2),
        overall=np.tile(evidence.overall, 2),
        size_prior=np.arange(2 * variables + 1, dtype=float) * math.log(min(3 / variables, 0.5)),
    )
