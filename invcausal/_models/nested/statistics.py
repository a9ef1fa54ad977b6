"""Statistics that compare three nested least-squares fits, for many sets at once.

The intercepts' part compares the pooled fit with the one that has an intercept for each
environment. The slopes' part compares that with the environments' own fits. A third part, for the
models that ask for it, compares those fits' variances.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE, WITHIN
from invcausal._linalg.factor import Factor
from invcausal._linalg.jit import inlined, routine
from invcausal._linalg.tails import CHI_SQUARED, log_tail, rejects
from invcausal._linalg.vectors import aligned, fill, log

INTERCEPTS, SLOPES, SPREAD = 0, 1, 2


class Statistics(NamedTuple):
    """The statistics of each set in a batch."""

    log_shares: Floats  # (parts,): a part's p-value is divided by its share before they compare
    value: Floats  # (parts, sets), as log_tail takes them
    df1: Floats
    df2: Floats
    rss: Floats  # (2, sets): of the larger fit, in the intercepts' part and in the slopes'
    rank: Floats  # (sets,): of the fit with an intercept for each environment
    sums: Floats  # (3, sets): sums over the environments, for the spread's part
    one: Floats  # scratch for one fit's RSS and rank


def new_statistics(sets: int, log_shares: Floats) -> Statistics:
    """Room for a batch."""
    value, df1, df2 = aligned(3, len(log_shares), sets)
    df2[SPREAD:] = CHI_SQUARED
    return Statistics(
        log_shares, value, df1, df2, aligned(2, sets), aligned(sets), aligned(3, sets), np.empty(2)
    )


@routine
def _add_spread(
    statistics: Statistics, least: float, rss: Floats, rank: Floats, freedom: Ints, fit: int
) -> None:
    """Take one environment into Bartlett's statistic. A variance counts as at least `least`."""
    floored, logs, reciprocals = statistics.sums[0], statistics.sums[1], statistics.sums[2]
    bartlett, groups = statistics.value[SPREAD], statistics.df1[SPREAD]
    rows, total_df = float(freedom[fit]), statistics.df2[SLOPES]
    if fit == SEPARATE:
        for total in (groups, floored, logs, reciprocals):
            fill(total, 0.0)
    # An environment that is fitted exactly says nothing of the spread.
    for s in range(len(groups)):
        groups[s] += rows > rank[s]
    for s in range(len(groups)):
        df = rows - rank[s]
        reciprocal = 1 / df if df > 0 else 0.0
        variance = rss[s] * reciprocal if rss[s] * reciprocal > least else least
        floored[s] += df * variance
        logs[s] += df * log(variance)
        reciprocals[s] += reciprocal
    if fit == len(freedom) - 1:
        for s in range(len(groups)):
            df, contrasts = total_df[s], groups[s] - 1
            correction = 1 + (reciprocals[s] - 1 / df) / (3 * contrasts)
            bartlett[s] = (df * log(floored[s] / df) - logs[s]) / correction
            groups[s] = contrasts


@routine
def add_fit(
    statistics: Statistics,
    least: float,
    least_rss: float,
    rss: Floats,
    rank: Floats,
    freedom: Ints,
    fit: int,
) -> None:
    """Take in one fit of every set. Called for each fit in order, it completes the statistics.

    `least` and `least_rss` are the model's least variance and least sum of squares.
    """
    value, df1, df2 = statistics.value, statistics.df1, statistics.df2
    within_rss, separate_rss = statistics.rss[INTERCEPTS], statistics.rss[SLOPES]
    rows, sets = float(freedom[fit]), len(within_rss)
    if fit == POOLED:
        for s in range(sets):
            value[INTERCEPTS, s], df1[INTERCEPTS, s] = rss[s], rows - rank[s]
    elif fit == WITHIN:
        for s in range(sets):
            within_rss[s], statistics.rank[s], df2[INTERCEPTS, s] = rss[s], rank[s], rows - rank[s]
            value[INTERCEPTS, s] = (value[INTERCEPTS, s] - rss[s]) / (abs(rss[s]) + least_rss)
            df1[INTERCEPTS, s] -= rows - rank[s]
        fill(separate_rss, 0.0)
        fill(df2[SLOPES], 0.0)
    else:
        for s in range(sets):
            df = rows - rank[s]
            separate_rss[s] += rss[s] if (df > 0) & (rss[s] > 0) else 0.0
            df2[SLOPES, s] += df
        if len(value) > SPREAD:
            _add_spread(statistics, least, rss, rank, freedom, fit)
    if fit == len(freedom) - 1:
        for s in range(sets):
            value[SLOPES, s] = (within_rss[s] - separate_rss[s]) / (separate_rss[s] + least_rss)
            df1[SLOPES, s] = df2[INTERCEPTS, s] - df2[SLOPES, s]


@routine
def add_placed_set(
    statistics: Statistics, least: float, least_rss: float, factor: Factor, steps: int, column: int
) -> None:
    """Form the statistics of one set, a factor's first `steps` pivots, with `column` as target."""
    rss, rank = statistics.one[:1], statistics.one[1:]
    for fit in range(len(factor.grams)):
        rss[0], rank[0] = factor.left[steps, fit, column], factor.rank[steps, fit]
        add_fit(statistics, least, least_rss, rss, rank, factor.freedom, fit)


@inlined
def part_fails(
    statistics: Statistics, part: int, discount: float, memo: Floats, s: int, log_p: float
) -> bool:
    """Whether one part of set `s`, with its statistic times `discount`, is at or below `log_p`."""
    value, df1, df2 = statistics.value[part, s], statistics.df1[part, s], statistics.df2[part, s]
    return rejects(memo, value * discount, df1, df2, log_p + statistics.log_shares[part])


@inlined
def part_log_p(statistics: Statistics, part: int, discount: float, s: int) -> float:
    """The log p-value of one part of set `s`, with its statistic times `discount`."""
    value, df1, df2 = statistics.value[part, s], statistics.df1[part, s], statistics.df2[part, s]
    return log_tail(value * discount, df1, df2) - statistics.log_shares[part]


@inlined
def failing(statistics: Statistics, discounts: Floats, memo: Floats, s: int, log_p: float) -> bool:
    """Whether set `s` is at or below `log_p`, with a discount for each part."""
    for part in range(len(discounts)):
        if part_fails(statistics, part, discounts[part], memo, s, log_p):
            return True
    return False


@inlined
def lowest_log_p(statistics: Statistics, discounts: Floats, s: int) -> float:
    """The log p-value of set `s`, by as many of its parts as there are discounts."""
    log_p = math.inf
    for part in range(len(discounts)):
        log_p = min(log_p, part_log_p(statistics, part, discounts[part], s))
    return log_p


@inlined
def deviate(statistics: Statistics, part: int, discount: float, s: int) -> float:
    """Roughly, one part's statistic as a normal deviate. It is far cheaper than a p-value."""
    value, df1, df2 = statistics.value[part, s], statistics.df1[part, s], statistics.df2[part, s]
    if not (df1 > 0 and df2 > 0 and value > 0):
        return -math.inf
    chi = value * discount * (1.0 if part == SPREAD else df2)
    return math.sqrt(2 * chi) - math.sqrt(2 * df1 - 1)
