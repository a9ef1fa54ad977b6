"""The linear test on batches of sets: equal intercepts, slopes and spread in all environments."""

import math
from typing import NamedTuple

import numpy as np

from invcausal.data.arrays import Floats, Ints
from invcausal.data.moments import POOLED, SEPARATE, WITHIN
from invcausal.kernels.batch import Batch, fit_batch
from invcausal.kernels.factor import Factor, place, place_all, residual_weights
from invcausal.kernels.jit import inlined, kernel, routine
from invcausal.kernels.kurtosis import References, Rows, grades_near, measure, nearest
from invcausal.kernels.ledger import Ledger, open_batch, record
from invcausal.kernels.tails import CHI_SQUARED, log_tail, rejects

INTERCEPTS, SLOPES, SPREAD = 0, 1, 2
PARTS = 3

# Kurtosis is bracketed for runs of 2**bits sets, in shorter runs as a decision requires.
_RUN_BITS = (10, 5, 0)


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
    sums: Floats  # (6, sets): sums over the environments
    grades: Ints  # (3, sets): lowest and highest grade, and the attempts made to narrow them
    weights: Floats  # scratch, by column


def new_statistics(sets: int, columns: int) -> Statistics:
    """Room for a batch."""
    value, df1, df2 = np.empty((3, PARTS, sets))
    df2[SPREAD] = CHI_SQUARED
    return Statistics(
        value,
        df1,
        df2,
        np.empty((2, sets)),
        np.empty((6, sets)),
        np.empty((3, sets), np.int64),
        np.empty(columns),
    )


@inlined
def _log(x: float) -> float:
    """The logarithm of a positive normal number, in a form that vectorises, unlike math.log."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa within sqrt(2) of 1
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    u = (mantissa - 1) / (mantissa + 1)
    v = u * u
    series = 1 / 11 + v * (1 / 13 + v * (1 / 15 + v * (1 / 17 + v / 19)))
    series = 1 + v * (1 / 3 + v * (1 / 5 + v * (1 / 7 + v * (1 / 9 + v * series))))
    return exponent * math.log(2.0) + 2 * u * series


@routine
def clear_environments(statistics: Statistics) -> None:
    """Start the sums that `add_environment` builds."""
    for row in range(len(statistics.sums)):
        sums = statistics.sums[row]
        for s in range(len(sums)):
            sums[s] = 0.0


@routine
def add_environment(
    statistics: Statistics, model: Model, rss: Floats, rank: Floats, freedom: float
) -> None:
    """Add one environment's own fit of each set. An exact fit says nothing of the spread."""
    sums, least = statistics.sums, model.least_variance
    total_rss, total_df, floored, logs = sums[0], sums[1], sums[2], sums[3]
    reciprocals, groups = sums[4], sums[5]
    for s in range(len(groups)):
        df = freedom - rank[s]
        total_rss[s] += rss[s] if (df > 0) & (rss[s] > 0) else 0.0
        total_df[s] += df
        groups[s] += df > 0
    for s in range(len(groups)):
        df = freedom - rank[s]
        reciprocal = 1 / df if df > 0 else 0.0
        variance = rss[s] * reciprocal if rss[s] * reciprocal > least else least
        floored[s] += df * variance
        logs[s] += df * _log(variance)
        reciprocals[s] += reciprocal


@routine
def finish_statistics(
    statistics: Statistics, model: Model, rss: Floats, rank: Floats, freedom: Ints
) -> None:
    """Form the statistics from the pooled fit given here, `within`, and the environments' sums."""
    sums, value, df1, df2 = statistics.sums, statistics.value, statistics.df1, statistics.df2
    within_rss, within_rank, least = statistics.within[0], statistics.within[1], model.least_rss
    pooled_freedom, within_freedom = float(freedom[POOLED]), float(freedom[WITHIN])
    sets = len(within_rss)
    for s in range(sets):
        value[INTERCEPTS, s] = (rss[s] - within_rss[s]) / (abs(within_rss[s]) + least)
        df2[INTERCEPTS, s] = within_freedom - within_rank[s]
        df1[INTERCEPTS, s] = pooled_freedom - rank[s] - df2[INTERCEPTS, s]
    for s in range(sets):
        value[SLOPES, s] = (within_rss[s] - sums[0, s]) / (sums[0, s] + least)
        df2[SLOPES, s] = sums[1, s]
        df1[SLOPES, s] = within_freedom - within_rank[s] - sums[1, s]
    for s in range(sets):
        df, contrasts = sums[1, s], sums[5, s] - 1
        correction = 1 + (sums[4, s] - 1 / df) / (3 * contrasts)
        bartlett = (df * _log(sums[2, s] / df) - sums[3, s]) / correction
        value[SPREAD, s] = bartlett if contrasts > 0 else 0.0
        df1[SPREAD, s] = contrasts


@routine
def _fit_statistics(
    statistics: Statistics, model: Model, batch: Batch, factor: Factor, steps: int
) -> None:
    rss = batch.schur[-1, -1]
    clear_environments(statistics)
    for fit in range(len(factor.grams) - 1, -1, -1):
        fit_batch(batch, factor, steps, fit)
        if fit >= SEPARATE:
            add_environment(statistics, model, rss, batch.rank, float(factor.freedom[fit]))
        elif fit == WITHIN:
            for s in range(len(batch.rank)):
                statistics.within[0, s], statistics.within[1, s] = rss[s], batch.rank[s]
    finish_statistics(statistics, model, rss, batch.rank, factor.freedom)
    for s in range(len(batch.rank)):
        statistics.grades[0, s], statistics.grades[1, s] = 0, model.rows.top_grade
        statistics.grades[2, s] = 0


@inlined
def fails(
    statistics: Statistics, discount: Floats, memo: Floats, s: int, grade: int, level: float
) -> bool:
    """Whether set `s` is at or below `level`, if its kurtosis has this grade."""
    rank = int(statistics.within[1, s])
    for part in range(PARTS):
        value = statistics.value[part, s] * discount[grade, rank, part]
        if rejects(memo, value, statistics.df1[part, s], statistics.df2[part, s], level):
            return True
    return False


@routine
def _narrow_grades(
    statistics: Statistics,
    model: Model,
    batch: Batch,
    fixed: Ints,
    within: Factor,
    references: References,
    s: int,
) -> None:
    """Learn more of set `s`'s grade: with its neighbours, then alone, then from the rows."""
    grades, weights, rss = statistics.grades, statistics.weights, statistics.within[0]
    attempt = grades[2, s]
    bits = min(_RUN_BITS[min(attempt, len(_RUN_BITS) - 1)], len(batch.varying))
    first, stop = s >> bits << bits, (s >> bits) + 1 << bits
    steps = place_all(within, batch.starts, fixed)
    for bit in range(len(batch.varying) - 1, -1, -1):
        if first >> bit & 1:
            variable = batch.varying[bit]
            steps = place(within, steps, batch.starts[variable], batch.starts[variable + 1])
    residual_weights(within, np.int64(0), steps, len(weights) - 1, weights)
    if attempt >= len(_RUN_BITS):
        grades[0, s] = grades[1, s] = measure(model.rows, references, weights)
        for later in range(s + 1, len(rss)):
            grades[2, later] = 0
        return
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


@inlined
def _level(statistics: Statistics, discount: Floats, s: int, grade: int) -> float:
    level, rank = 0.0, int(statistics.within[1, s])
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
    last_pass = references.measured[0] + passes
    for b in range(position // sets, len(fixed)):
        _fit_statistics(statistics, model, batch, factor, place_all(factor, batch.starts, fixed[b]))
        open_batch(ledger, batch, fixed[b])
        for s in range(max(position - b * sets, 0), sets):
            if ledger.room[s] < 0:
                continue
            if references.measured[0] >= last_pass:
                return b * sets + s
            # A set matters at two levels. Failing at the lower one settles both.
            to_beat = ledger.to_beat[s]
            level, accepted, improves = min(ledger.cut, to_beat), False, False
            while not fails(statistics, discount, memo, s, grades[1, s], level):
                if grades[0, s] < grades[1, s] and (
                    level == to_beat
                    or fails(statistics, discount, memo, s, grades[0, s], level)
                ):
                    _narrow_grades(statistics, model, batch, fixed[b], within, references, s)
                    continue
                accepted |= level == ledger.cut
                improves |= level == to_beat
                if accepted and improves:
                    break
                level = max(ledger.cut, to_beat)
            ledger.accepted[b, s] = accepted
            if improves:
                record(ledger, batch, s, _level(statistics, discount, s, grades[1, s]))
    return len(fixed) * sets
