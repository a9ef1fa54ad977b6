"""The linear test's statistics, for many sets at once: of intercepts, slopes and spread."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE, WITHIN
from invcausal._linalg.jit import inlined, routine
from invcausal._linalg.tails import CHI_SQUARED, log_tail, rejects
from invcausal._linalg.vectors import aligned, fill, log
from invcausal._models.linear.kurtosis import Rows

INTERCEPTS, SLOPES, SPREAD = 0, 1, 2
PARTS = 3


class Allowances(NamedTuple):
    """What the test needs beyond the Gram matrices."""

    rows: Rows
    discount: Floats  # (grades, ranks, parts): each statistic's factor under heavy tails
    least_variance: float  # an environment's variance counts as at least this
    least_rss: float  # below this, a sum of squares is rounding


class Statistics(NamedTuple):
    """The three statistics of each set in a batch, and what is known of its kurtosis."""

    value: Floats  # (parts, sets), as log_tail takes them
    df1: Floats
    df2: Floats
    within: Floats  # (2, sets): RSS and rank with an intercept per environment
    sums: Floats  # (3, sets): sums over the environments
    grades: Ints  # (3, sets): lowest and highest grade, and the attempts made to narrow them
    weights: Floats  # scratch, by column
    members: Ints  # scratch


def new_statistics(sets: int, columns: int) -> Statistics:
    """Room for a batch."""
    value, df1, df2 = aligned(3, PARTS, sets)
    df2[SPREAD] = CHI_SQUARED
    return Statistics(
        value,
        df1,
        df2,
        aligned(2, sets),
        aligned(3, sets),
        np.empty((3, sets), np.int64),
        np.empty(columns),
        np.empty(columns, np.int64),
    )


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
    value, df1, df2, sums = statistics.value, statistics.df1, statistics.df2, statistics.sums
    within_rss, within_rank = statistics.within[0], statistics.within[1]
    total_rss, total_df, groups = value[SLOPES], df2[SLOPES], df1[SPREAD]
    floored, logs, reciprocals = sums[0], sums[1], sums[2]
    rows, sets = float(freedom[fit]), len(within_rss)
    if fit == POOLED:
        for s in range(sets):
            value[INTERCEPTS, s], df1[INTERCEPTS, s] = rss[s], rows - rank[s]
    elif fit == WITHIN:
        for s in range(sets):
            within_rss[s], within_rank[s], df2[INTERCEPTS, s] = rss[s], rank[s], rows - rank[s]
            value[INTERCEPTS, s] = (value[INTERCEPTS, s] - rss[s]) / (abs(rss[s]) + least_rss)
            df1[INTERCEPTS, s] -= rows - rank[s]
    else:
        if fit == SEPARATE:
            for total in (total_rss, total_df, groups, floored, logs, reciprocals):
                fill(total, 0.0)
        # An environment that is fitted exactly says nothing of the spread.
        for s in range(sets):
            df = rows - rank[s]
            total_rss[s] += rss[s] if (df > 0) & (rss[s] > 0) else 0.0
            total_df[s] += df
            groups[s] += df > 0
        for s in range(sets):
            df = rows - rank[s]
            reciprocal = 1 / df if df > 0 else 0.0
            variance = rss[s] * reciprocal if rss[s] * reciprocal > least else least
            floored[s] += df * variance
            logs[s] += df * log(variance)
            reciprocals[s] += reciprocal
    if fit == len(freedom) - 1:
        for s in range(sets):
            total_rss[s] = (within_rss[s] - total_rss[s]) / (total_rss[s] + least_rss)
            df1[SLOPES, s] = df2[INTERCEPTS, s] - total_df[s]
        bartlett = value[SPREAD]
        for s in range(sets):
            df, contrasts = total_df[s], groups[s] - 1
            correction = 1 + (reciprocals[s] - 1 / df) / (3 * contrasts)
            bartlett[s] = (df * log(floored[s] / df) - logs[s]) / correction
            groups[s] = contrasts


@inlined
def failing(
    statistics: Statistics, discount: Floats, memo: Floats, s: int, grade: int, log_p: float
) -> bool:
    """Whether set `s` is at or below `log_p`, if its kurtosis has this grade."""
    rank = int(statistics.within[1, s])
    for part in range(PARTS):
        value = statistics.value[part, s] * discount[grade, rank, part]
        if rejects(memo, value, statistics.df1[part, s], statistics.df2[part, s], log_p):
            return True
    return False


@inlined
def lowest_log_p(statistics: Statistics, discount: Floats, s: int, parts: int) -> float:
    """The log p-value of set `s` by its first so many statistics, each with its discount."""
    log_p = 0.0
    for part in range(parts):
        value = statistics.value[part, s] * discount[part]
        log_p = min(log_p, log_tail(value, statistics.df1[part, s], statistics.df2[part, s]))
    return log_p
