"""Tabu search over single flips, for a set whose nested fits agree.

It is only a guide: what it finds is checked by the test itself.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.jit import kernel, plain, routine
from invcausal._linalg.sweep import Sweep, flip, flip_effect
from invcausal._models.cells import Quotas, mark_blocked
from invcausal._models.nested.statistics import (
    Statistics,
    add_fit,
    deviate,
    failing,
    new_statistics,
)


class Walk(NamedTuple):
    """The neighbours of the current set, one for each variable, and last the set itself."""

    statistics: Statistics
    least_variance: float  # as add_fit takes them
    least_rss: float
    rss: Floats
    rank: Floats
    held_until: Ints  # the move from which each variable may flip again
    blocked: Bools
    best: Bools  # the members of the set that came closest to acceptance


def new_walk(variables: int, log_shares: Floats, least_variance: float, least_rss: float) -> Walk:
    """Room for one search."""
    rss, rank = np.empty((2, variables + 1))
    blocked, best = np.empty((2, variables), np.bool_)
    statistics, held_until = (
        new_statistics(variables + 1, log_shares),
        np.zeros(variables, np.int64),
    )
    return Walk(statistics, least_variance, least_rss, rss, rank, held_until, blocked, best)


@routine
def _fit_neighbours(walk: Walk, sweep: Sweep) -> None:
    statistics, rss, rank = walk.statistics, walk.rss, walk.rank
    for fit in range(len(sweep.matrices)):
        rss[-1], rank[-1] = sweep.matrices[fit, -1, -1], sweep.rank[fit]
        for variable in range(len(sweep.member)):
            change, ranks = flip_effect(sweep, fit, variable)
            rss[variable], rank[variable] = rss[-1] + change, rank[-1] + ranks
        add_fit(statistics, walk.least_variance, walk.least_rss, rss, rank, sweep.freedom, fit)


@routine
def _distance(statistics: Statistics, discounts: Floats, s: int) -> float:
    """How far a set is from acceptance."""
    total = 0.0
    for part in range(len(discounts)):
        total += max(deviate(statistics, part, discounts[part], s) - 1, 0.0) ** 2
    return total


@kernel
def tabu_search(
    walk: Walk,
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
    an `unwanted` variable. Leaves the best set in `walk.best`, and returns the moves made.
    """
    statistics, here, held_until = walk.statistics, len(movable), walk.held_until
    for j in range(here):
        held_until[j] = 0
    move, dropped, closest = 0, 0, math.inf
    while True:
        _fit_neighbours(walk, sweep)
        mark_blocked(quotas, sweep.member, walk.blocked)
        arrived = not failing(statistics, discounts, memo, here, log_p)
        distance = -1.0 if arrived else _distance(statistics, discounts, here)
        if distance <= closest:
            closest = distance
            for j in range(here):
                walk.best[j] = sweep.member[j]
        chosen, shortest = -1, math.inf
        for j in range(here):
            if arrived:
                allowed = sweep.member[j] and unwanted[j] and dropped < here
                allowed = allowed and not failing(statistics, discounts, memo, j, log_p)
            else:
                allowed = held_until[j] <= move and (sweep.member[j] or not walk.blocked[j])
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
        flip(sweep, plain(chosen))
