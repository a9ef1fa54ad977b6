"""The linear test on batches of sets: equal intercepts, slopes and spread in all environments."""

import math
from typing import NamedTuple

import numpy as np

from invcausal.data.arrays import Floats, Ints
from invcausal.data.moments import POOLED, SEPARATE, WITHIN
from invcausal.kernels.batch import Batch, fit_batch
from invcausal.kernels.factor import Factor, place, residual_weights
from invcausal.kernels.jit import inlined, kernel, plain, routine, spliced
from invcausal.kernels.kurtosis import References, Rows, grades_near, measure, nearest
from invcausal.kernels.ledger import Ledger, open_batch, record
from invcausal.kernels.tails import CHI_SQUARED, log_tail, rejects
from invcausal.kernels.vectors import aligned, fill, log, minimum

INTERCEPTS, SLOPES, SPREAD = 0, 1, 2
PARTS = 3

# Kurtosis is bracketed for runs of 2**bits sets, in shorter runs as a decision requires.
_RUN_BITS = (11, 7, 4, 0)


class Model(NamedTuple):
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
    statistics: Statistics, model: Model, rss: Floats, rank: Floats, freedom: Ints, fit: int
) -> None:
    """Take in one fit of every set. Called for each fit in order, it completes the statistics."""
    value, df1, df2, sums = statistics.value, statistics.df1, statistics.df2, statistics.sums
    within_rss, within_rank = statistics.within[0], statistics.within[1]
    total_rss, total_df, groups = value[SLOPES], df2[SLOPES], df1[SPREAD]
    floored, logs, reciprocals = sums[0], sums[1], sums[2]
    rows, sets, least = float(freedom[fit]), len(within_rss), model.least_variance
    if fit == POOLED:
        for s in range(sets):
            value[INTERCEPTS, s], df1[INTERCEPTS, s] = rss[s], rows - rank[s]
    elif fit == WITHIN:
        for s in range(sets):
            within_rss[s], within_rank[s], df2[INTERCEPTS, s] = rss[s], rank[s], rows - rank[s]
            value[INTERCEPTS, s] = (value[INTERCEPTS, s] - rss[s]) / (abs(rss[s]) + model.least_rss)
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
            total_rss[s] = (within_rss[s] - total_rss[s]) / (total_rss[s] + model.least_rss)
            df1[SLOPES, s] = df2[INTERCEPTS, s] - total_df[s]
        bartlett = value[SPREAD]
        for s in range(sets):
            df, contrasts = total_df[s], groups[s] - 1
            correction = 1 + (reciprocals[s] - 1 / df) / (3 * contrasts)
            bartlett[s] = (df * log(floored[s] / df) - logs[s]) / correction
            groups[s] = contrasts


@spliced
def _fit_statistics(
    statistics: Statistics,
    model: Model,
    batch: Batch,
    factor: Factor,
    steps: int,
    level: float,
) -> bool:
    """Form a batch's statistics, unless its intercepts alone put every set below `level`."""
    rss, rank, freedom = batch.schur[-1, -1], batch.rank, factor.freedom
    for fit in range(len(freedom)):
        fit_batch(batch, factor, steps, fit)
        add_fit(statistics, model, rss, rank, freedom, fit)
        if fit == WITHIN:
            # Rank grows with the set, so the first and last sets have the extreme df.
            least = math.inf
            for k in range(int(rank[0]), int(rank[-1]) + 1):
                least = min(least, model.discount[-1, k, INTERCEPTS])
            least *= minimum(statistics.value[INTERCEPTS])
            contrasts = max(freedom[POOLED] - freedom[WITHIN], statistics.df1[INTERCEPTS, -1])
            if log_tail(least, contrasts, freedom[WITHIN] - rank[-1]) <= level:
                return False
    return True


@inlined
def failing(
    statistics: Statistics, discount: Floats, memo: Floats, s: int, grade: int, level: float
) -> bool:
    """Whether set `s` is at or below `level`, if its kurtosis has this grade."""
    rank = int(statistics.within[1, s])
    for part in range(PARTS):
        value = statistics.value[part, s] * discount[grade, rank, part]
        if rejects(memo, value, statistics.df1[part, s], statistics.df2[part, s], level):
            return True
    return False


@spliced
def _narrow_grades(
    statistics: Statistics,
    model: Model,
    batch: Batch,
    fixed: Ints,
    within: Factor,
    references: References,
    s: int,
    from_rows: bool,
) -> bool:
    """Learn more of set `s`'s grade: with its neighbours, then alone, then from the rows.

    Returns whether it read the rows.
    """
    grades, weights, rss = statistics.grades, statistics.weights, statistics.within[0]
    attempt = grades[2, s]
    from_rows |= attempt >= len(_RUN_BITS)
    bits = 0 if from_rows else min(_RUN_BITS[attempt], len(batch.varying))
    first, stop = s >> bits << bits, (s >> bits) + 1 << bits
    members, last = statistics.members, len(fixed) + len(batch.varying) - 1
    for i in range(len(fixed)):
        members[i] = fixed[i]
    for bit in range(len(batch.varying)):
        members[last - bit] = batch.varying[bit] if first >> bit & 1 else -1
    steps = place(within, batch.starts, members[: last + 1])
    residual_weights(within, plain(0), steps, len(weights) - 1, weights)
    if from_rows:
        grades[0, s] = grades[1, s] = measure(model.rows, references, weights)
        for later in range(s + 1, len(rss)):
            grades[2, later] = 0
        return True
    slot, angle = nearest(references, weights, rss[first])
    if bits:
        # The run's residuals are projections of its first, none shorter than its last.
        share = rss[stop - 1] / rss[first]
        angle += math.acos(math.sqrt(min(share, 1.0))) if share > 0 else math.pi
    lowest, highest = grades_near(model.rows, references, slot, angle)
    for member in range(s, stop):
        grades[0, member] = max(grades[0, member], lowest)
        grades[1, member] = min(grades[1, member], highest)
        grades[2, member] = max(grades[2, member], attempt + 1)
    return False


@spliced
def _level(statistics: Statistics, discount: Floats, s: int) -> float:
    level, rank, grade = 0.0, int(statistics.within[1, s]), statistics.grades[0, s]
    for part in range(PARTS):
        value = statistics.value[part, s] * discount[grade, rank, part]
        level = min(level, log_tail(value, statistics.df1[part, s], statistics.df2[part, s]))
    return level


@kernel
def scan_linear(
    model: Model,
    statistics: Statistics,
    batch: Batch,
    factor: Factor,
    within: Factor,
    references: References,
    memo: Floats,
    ledger: Ledger,
    fixed: Ints,
    position: int,
    passes: int,
) -> int:
    """Enter the sets of each batch, a row of `fixed`, in the ledger.

    Starts at set number `position`, and returns the next one: early, if it has been through the
    rows `passes` times.
    """
    sets, grades, discount = len(batch.rank), statistics.grades, model.discount
    # Once brackets have cost as much as a pass through the rows, a closer reference pays.
    patience, brackets = 4 + model.rows.values.size // 1000, 0
    passed = 0  # bit q: whether the last set passed question q
    for b in range(position // sets, len(fixed)):
        steps = place(factor, batch.starts, fixed[b])
        open_batch(ledger, batch, fixed[b])
        lowest = min(ledger.cut, ledger.to_beat[0])
        if not _fit_statistics(statistics, model, batch, factor, steps, lowest):
            continue
        for s in range(sets):
            grades[0, s], grades[1, s], grades[2, s] = 0, model.rows.top_grade, 0
        for s in range(max(position - b * sets, 0), sets):
            if ledger.room[s] < 0:
                continue
            if passes <= 0:
                return b * sets + s
            # Two questions: is it accepted, and is it a record? The lower level goes first.
            to_beat = ledger.to_beat[s]
            for question in range(2):
                for_record = (to_beat < ledger.cut) == (question == 0)
                level = to_beat if for_record else ledger.cut
                # Passing at the lowest grade decides, and so does failing at the highest.
                end, tried = 1 - (passed >> question & 1), 0
                while True:
                    failed = failing(statistics, discount, memo, s, grades[end, s], level)
                    if grades[0, s] == grades[1, s] or (
                        failed if end else not (failed or for_record)
                    ):
                        break
                    end, tried = 1 - end, tried + 1
                    if tried % 2 == 0:
                        brackets += 1
                        if _narrow_grades(
                            statistics, model, batch, fixed[b], within, references, s,
                            brackets > patience,
                        ):  # fmt: skip
                            brackets, passes = 0, passes - 1
                passed = passed & ~(1 << question) | (not failed) << question
                if failed:
                    break
                if for_record:
                    record(ledger, batch, s, _level(statistics, discount, s))
                else:
                    ledger.accepted[b, s] = True
    return len(fixed) * sets
