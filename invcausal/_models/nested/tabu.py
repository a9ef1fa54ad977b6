"""Tabu search over single flips, for a set that the linear test accepts.

It is only a guide: what it finds is checked by the test itself.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import WITHIN
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.sweep import Sweep, flip, flip_effect
from invcausal._models.cells import Quotas, mark_blocked
from invcausal._models.linear.kurtosis import References, grades_near, measure, nearest
from invcausal._models.linear.statistics import (
    PARTS,
    SPREAD,
    Allowances,
    Statistics,
    add_fit,
    failing,
    new_statistics,
)

# Beyond this angle, a reference's kurtosis is no guide to a residual's.
_STALE = 0.35


class Walk(NamedTuple):
    """The neighbours of the current set, one for each variable, and last the set itself."""

    statistics: Statistics
    rss: Floats
    rank: Floats
    held_until: Ints  # the move from which each variable may flip again
    blocked: Bools


def new_walk(variables: int, columns: int) -> Walk:
    """Room for one search."""
    rss, rank = np.empty((2, variables + 1))
    return Walk(
        new_statistics(variables + 1, columns),
        rss,
        rank,
        np.zeros(variables, np.int64),
        np.empty(variables, np.bool_),
    )


@routine
def _fit_neighbours(walk: Walk, allowances: Allowances, sweep: Sweep) -> None:
    statistics, rss, rank = walk.statistics, walk.rss, walk.rank
    for fit in range(len(sweep.matrices)):
        rss[-1], rank[-1] = sweep.matrices[fit, -1, -1], sweep.rank[fit]
        for variable in range(len(sweep.member)):
            change, ranks = flip_effect(sweep, fit, variable)
            rss[variable], rank[variable] = rss[-1] + change, rank[-1] + ranks
        add_fit(
            statistics,
            allowances.least_variance,
            allowances.least_rss,
            rss,
            rank,
            sweep.freedom,
            fit,
        )


@routine
def _grade(
    walk: Walk, allowances: Allowances, sweep: Sweep, references: References, stale: float
) -> int:
    weights, swept = walk.statistics.weights, sweep.matrices[WITHIN, -1]
    for j in range(len(weights)):
        weights[j] = -swept[j] if sweep.swept[WITHIN, j] else 0.0
    weights[-1] = 1.0
    slot, angle = nearest(references, weights, swept[-1])
    if angle > stale:
        return measure(allowances.rows, references, weights)
    return grades_near(allowances.rows, references, slot, 0.0)[1]


@routine
def _distance(statistics: Statistics, discount: Floats, s: int, grade: int) -> float:
    """How far a set is from acceptance, from its statistics' rough normal deviates."""
    total, rank = 0.0, int(statistics.within[1, s])
    for part in range(PARTS):
        df1, df2 = statistics.df1[part, s], statistics.df2[part, s]
        if df1 > 0 and df2 > 0 and statistics.value[part, s] > 0:
            chi = statistics.value[part, s] * discount[grade, rank, part]
            chi *= 1.0 if part == SPREAD else df2
            total += max(math.sqrt(2 * chi) - math.sqrt(2 * df1 - 1) - 1, 0.0) ** 2
    return total


@kernel
def tabu_search(
    allowances: Allowances,
    walk: Walk,
    sweep: Sweep,
    references: References,
    memo: Floats,
    quotas: Quotas,
    movable: Bools,
    unwanted: Bools,
    tenures: Ints,
    log_p: float,
) -> tuple[bool, int]:
    """Move `sweep` towards a set above `log_p`, holding move i's variable for `tenures[i]` moves.

    From such a set it goes on while it can drop an `unwanted` variable. Returns whether it ended
    on one, and the moves made.
    """
    statistics, here, held_until = walk.statistics, len(movable), walk.held_until
    for j in range(here):
        held_until[j] = 0
    move, dropped = 0, 0
    while True:
        _fit_neighbours(walk, allowances, sweep)
        grade = _grade(walk, allowances, sweep, references, _STALE)
        mark_blocked(quotas, sweep.member, walk.blocked)
        arrived = not failing(statistics, allowances.discount, memo, here, grade, log_p)
        for settled in (False, True):
            chosen, shortest = -1, math.inf
            for j in range(here):
                if arrived:
                    allowed = sweep.member[j] and unwanted[j] and dropped < here
                    allowed = allowed and not failing(
                        statistics, allowances.discount, memo, j, grade, log_p
                    )
                else:
                    allowed = held_until[j] <= move and (sweep.member[j] or not walk.blocked[j])
                if allowed and movable[j]:
                    distance = _distance(statistics, allowances.discount, j, grade)
                    if distance < shortest:
                        chosen, shortest = j, distance
            if chosen >= 0 or not arrived or settled:
                break
            grade = _grade(walk, allowances, sweep, references, 1e-4)
            arrived = not failing(statistics, allowances.discount, memo, here, grade, log_p)
        if chosen < 0 or (move == len(tenures) and not arrived):
            return arrived, move + dropped
        if arrived:
            dropped += 1
        else:
            held_until[chosen] = move + 1 + tenures[move]
            move += 1
        flip(sweep, chosen)
