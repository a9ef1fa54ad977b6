"""Tabu search over single flips, for a set whose nested fits agree.

It is only a guide: what it finds is checked by the test itself.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.jit import inlined, kernel, routine
from invcausal._linalg.sweep import Sweep, flip, flip_effect
from invcausal._linalg.tails import rejects
from invcausal._models.bounds.branch import mark_blocked
from invcausal._models.nested_fits import (
    SPREAD,
    NestedModel,
    Statistics,
    compare_fits,
    compare_spreads,
    new_statistics,
)
from invcausal._models.protocol import Quotas


class Neighbourhood(NamedTuple):
    """The neighbours of the current set, one for each variable, and last the set itself."""

    statistics: Statistics
    least_variance: float  # as from `rounding_floors`
    least_rss: float
    held_until: Ints  # the move from which each variable may flip again
    blocked: Bools
    best: Bools  # the members of the set that came closest to acceptance


def new_neighbourhood(model: NestedModel) -> Neighbourhood:
    """The scratch for one search."""
    variables = len(model.data.names)
    rss, ranks = np.empty((2, len(model.moments.grams), variables + 1))
    statistics = new_statistics(rss, ranks, model.log_shares)
    held_until, (blocked, best) = np.zeros(variables, np.int64), np.empty((2, variables), np.bool_)
    return Neighbourhood(
        statistics, model.least_variance, model.least_rss, held_until, blocked, best
    )


@routine
def _fit_neighbours(neighbourhood: Neighbourhood, sweep: Sweep) -> None:
    statistics = neighbourhood.statistics
    for fit in range(len(sweep.matrices)):
        rss, ranks = statistics.rss[fit], statistics.ranks[fit]
        rss[-1], ranks[-1] = sweep.matrices[fit, -1, -1], sweep.rank[fit]
        for variable in range(len(sweep.member)):
            more_rss, more_rank = flip_effect(sweep, fit, variable)
            rss[variable], ranks[variable] = rss[-1] + more_rss, ranks[-1] + more_rank
    compare_fits(statistics, sweep.freedom, neighbourhood.least_rss)
    if len(statistics.value) > SPREAD:
        compare_spreads(statistics, sweep.freedom, neighbourhood.least_variance)


@inlined
def _failing(statistics: Statistics, discounts: Floats, memo: Floats, s: int, log_p: float) -> bool:
    """Whether set `s` is at or below `log_p`, with a discount for each part."""
    for part in range(len(discounts)):
        value, share = statistics.value[part, s] * discounts[part], statistics.log_shares[part]
        if rejects(memo, value, statistics.df1[part, s], statistics.df2[part, s], log_p + share):
            return True
    return False


@inlined
def _deviate(statistics: Statistics, part: int, discount: float, s: int) -> float:
    """Roughly, one part's statistic as a normal deviate. It is far cheaper than a p-value."""
    value, df1, df2 = statistics.value[part, s], statistics.df1[part, s], statistics.df2[part, s]
    if not (df1 > 0 and df2 > 0 and value > 0):
        return -math.inf
    chi = value * discount * (1.0 if part == SPREAD else df2)
    return math.sqrt(2 * chi) - math.sqrt(2 * df1 - 1)


@routine
def _distance(statistics: Statistics, discounts: Floats, s: int) -> float:
    """How far a set is from acceptance."""
    total = 0.0
    for part in range(len(discounts)):
        total += max(_deviate(statistics, part, discounts[part], s) - 1, 0.0) ** 2
    return total


@kernel
def tabu_search(
    neighbourhood: Neighbourhood,
    sweep: Sweep,
    discounts: Floats,
    memo: Floats,
    quotas: Quotas,
    movable: Bools,
    unwanted: Bools,
    tenures: Ints,
    log_p: float,
) -> int:
    """Move `sweep` towards a set above `log_p`, holding move i's variable for `tenures[i]` moves.

    Each part's statistic is taken times its discount. From such a set it goes on while it can drop
    an `unwanted` variable. Leaves the best set in `neighbourhood.best`, and returns the moves made.
    """
    statistics, here, held_until = neighbourhood.statistics, len(movable), neighbourhood.held_until
    for j in range(here):
        held_until[j] = 0
    move, dropped, closest = 0, 0, math.inf
    while True:
        _fit_neighbours(neighbourhood, sweep)
        mark_blocked(quotas, sweep.member, neighbourhood.blocked)
        arrived = not _failing(statistics, discounts, memo, here, log_p)
        distance = -1.0 if arrived else _distance(statistics, discounts, here)
        if distance <= closest:
            closest = distance
            for j in range(here):
                neighbourhood.best[j] = sweep.member[j]
        chosen, shortest = -1, math.inf
        for j in range(here):
            if arrived:
                allowed = sweep.member[j] and unwanted[j] and dropped < here
                allowed = allowed and not _failing(statistics, discounts, memo, j, log_p)
            else:
                allowed = held_until[j] <= move and (
                    sweep.member[j] or not neighbourhood.blocked[j]
                )
            if allowed and movable[j]:
                distance = _distance(statistics, discounts, j)
                if distance < shortest:
                    chosen, shortest = j, distance
        if chosen < 0 or (move == len(tenures) and not arrived):
            return move + dropped
        if arrived:
            dropped += 1
        else:
            held_until[chosen] = move + 1 + tenures[move]
            move += 1
        flip(sweep, chosen)
