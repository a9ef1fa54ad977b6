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

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.jit import inlined, kernel, plain, routine
from invcausal._linalg.vectors import fill
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import Mechanisms, by_variable, describe_mechanisms
from invcausal._shifts.score import Evidence, Work, new_work, score_parents
from invcausal._shifts.search import Searched
from invcausal._shifts.tasks import Workers, highest, set_work

_LOG_ODDS = math.log(0.15)  # of a hidden common cause against an edge, before the data
_MOST_PASSES = 10
_MOST_STAND_INS = 5
_SURE = 0.95


class Scratch(NamedTuple):
    """Room for the search among one variable's explanations."""

    members: Ints
    gains: Floats  # (2, members)
    kept: Bools  # (2, variables and their noises)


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
    for _ in range(_MOST_PASSES):
        paths = direct.astype(np.float32) @ likely.astype(np.float32)
        stand_ins = highest(paths * (allowed & ~likely), _MOST_STAND_INS)
        members = required, likely & allowed & ~required, likely, stand_ins
        pools = Pools._make(marked.T.copy() for marked in members)
        sizes = 2 * likely.sum(axis=0) + 2 * stand_ins.sum(axis=0)
        sets, most = (sizes**2 + 1)[variables], int(sizes[variables].max(initial=0))
        task = partial(_weigh, _with_noises(evidence, mechanisms), pools, most)
        works = sets * set_work(evidence, 0.6 * sizes)[variables]
        odds, hidden = np.where(direct, -_LOG_ODDS, -np.inf), np.zeros_like(likely)
        odds[:, variables], hidden[:, variables] = (
            np.vstack(parts).T
            for parts in zip(*workers.share(task, variables, works, sets), strict=True)
        )
        refuted = direct & _refuted(evidence, mechanisms, moved, hidden)
        allowed &= ~refuted
        odds[refuted], odds[required] = -np.inf, np.inf
        if np.array_equal(odds > 0, direct) or workers.budget.spent:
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


def _weigh(evidence: Evidence, pools: Pools, most: int, variables: Ints) -> tuple[Floats, Bools]:
    size = len(pools.parents)
    odds, hidden = np.empty((len(variables), size)), np.empty((len(variables), size), bool)
    room = Scratch(np.empty(most, np.int64), np.empty((2, most)), np.empty((2, 2 * size), bool))
    _weigh_each(evidence, new_work(evidence, most), pools, variables, room, odds, hidden)
    return odds, hidden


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


@routine
def _prune(
    evidence: Evidence, work: Work, j: int, members: Ints, fixed: int, gains: Floats
) -> tuple[float, int]:
    """Drop the least useful member while that is no loss, but never one of the first `fixed`.

    Returns the score, and how many members are left. `gains` has two rows of scratch: what dropping
    each member gains, and the size at which that was measured. A member seldom becomes less useful
    when another goes, so only the highest gain is measured again, until none is positive.
    """
    variables, size = (len(evidence.starts) - 1) // 2, len(members)
    gain, measured_at = gains[0], gains[1]
    best = score_parents(evidence, work, j, members)
    for place in range(size):
        best += (members[place] >= variables) * _LOG_ODDS
        gain[place], measured_at[place] = math.inf, 0
    while True:
        weakest, last, noises = -1, size - 1, 0
        for place in range(size):
            noises += members[place] >= variables
            open_ = place >= fixed and (gain[place] >= 0 or measured_at[place] != size)
            if open_ and (weakest < 0 or gain[place] > gain[weakest]):
                weakest = place
        if weakest < 0:
            return best, size
        if measured_at[weakest] == size:
            best += gain[weakest]
            members[weakest], size = members[last], last
            gain[weakest], measured_at[weakest] = gain[last], measured_at[last]
        else:
            prior = (noises - (members[weakest] >= variables)) * _LOG_ODDS
            members[weakest], members[last] = members[last], members[weakest]
            gain[weakest] = score_parents(evidence, work, j, members[:last]) + prior - best
            members[weakest], members[last] = members[last], members[weakest]
            measured_at[weakest] = size


@inlined
def _append(members: Ints, size: int, marked: Bools, offset: int, skipped: int) -> int:
    for i in range(len(marked)):
        if marked[i] and i != skipped:
            members[size] = offset + i
            size += 1
    return size


@routine
def _best_without(
    evidence: Evidence, work: Work, pools: Pools, j: int, skipped: int, room: Scratch, kept: Bools
) -> float:
    """The best score that does without one direct cause. `kept` marks that explanation's members.

    The search starts from the parents and their noises. If a parent is missing, it starts again
    with the stand-ins and their noises too.
    """
    variables, best, members = len(kept) // 2, -math.inf, room.members
    lacking = skipped >= 0
    for i in range(variables):
        lacking |= pools.noises[j, i] and not (pools.parents[j, i] or pools.required[j, i])
    for attempt in range(1 + lacking):
        fixed = _append(members, plain(0), pools.required[j], plain(0), plain(-1))
        size = _append(members, fixed, pools.parents[j], plain(0), skipped)
        size = first = _append(members, size, pools.noises[j], variables, plain(-1))
        if attempt:
            size = _append(members, size, pools.stand_ins[j], plain(0), skipped)
            size = _append(members, size, pools.stand_ins[j], variables, plain(-1))
        if attempt and size == first:
            break
        score, size = _prune(evidence, work, j, members[:size], fixed, room.gains)
        if score > best:
            best = score
            for i in range(len(kept)):
                kept[i] = False
            for member in members[:size]:
                kept[member] = True
    return best


@kernel
def _weigh_each(
    evidence: Evidence,
    work: Work,
    pools: Pools,
    variables: Ints,
    room: Scratch,
    odds: Floats,
    hidden: Bools,
) -> None:
    """Choose each of these variables' direct causes, and put their log odds in a row of `odds`.

    `evidence` comes from `_with_noises`. `hidden` marks those that share a hidden cause with each.
    """
    for place, j in enumerate(variables):
        chosen, other = room.kept[0], room.kept[1]
        best = _best_without(evidence, work, pools, j, plain(-1), room, chosen)
        for attempt in range(3):  # a rival that wins takes the place of the first explanation
            winner = False
            fill(odds[place], -math.inf)
            for cause in range(odds.shape[1]):
                if chosen[cause] and not pools.required[j, cause]:
                    rival = _best_without(evidence, work, pools, j, cause, room, other)
                    odds[place, cause] = best - rival
                    if rival > best + 1e-6 and attempt < 2:
                        best, winner, chosen, other = rival, True, other, chosen
                        break
            if not winner:
                break
        for cause in range(odds.shape[1]):
            hidden[place, cause] = chosen[odds.shape[1] + cause]
