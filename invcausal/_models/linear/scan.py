"""The linear test over batches of sets, with as little of their kurtosis as each needs."""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import POOLED, WITHIN
from invcausal._linalg.batch import Batch, fit_batch, place_member
from invcausal._linalg.factor import Factor, place, residual_weights
from invcausal._linalg.jit import kernel, plain, spliced
from invcausal._linalg.tails import log_tail
from invcausal._linalg.vectors import minimum
from invcausal._models.linear.kurtosis import Allowances, References, grades_near, measure, nearest
from invcausal._models.nested.statistics import (
    INTERCEPTS,
    Statistics,
    add_fit,
    add_placed_set,
    failing,
    lowest_log_p,
)
from invcausal._models.records import Records, open_batch, record

# Kurtosis is bracketed for runs of 2**bits sets, in shorter runs as a decision requires.
_RUN_BITS = (11, 7, 4, 0)


class Grades(NamedTuple):
    """What is known of the kurtosis of each set in a batch."""

    known: Ints  # (3, sets): lowest and highest grade, and the attempts made to narrow them
    within: Factor  # of the fit with an intercept for each environment, one set at a time
    weights: Floats  # scratch, by column
    members: Ints  # scratch


def new_grades(sets: int, within: Factor) -> Grades:
    """Room for a batch."""
    columns = within.grams.shape[1]
    return Grades(
        np.empty((3, sets), np.int64), within, np.empty(columns), np.empty(columns, np.int64)
    )


@spliced
def _fit_statistics(
    statistics: Statistics,
    allowances: Allowances,
    batch: Batch,
    factor: Factor,
    steps: int,
    log_p: float,
) -> bool:
    """Form a batch's statistics, unless its intercepts alone put every set below `log_p`."""
    rss, rank, freedom = batch.schur[-1, -1], batch.rank, factor.freedom
    for fit in range(len(freedom)):
        fit_batch(batch, factor, steps, fit)
        add_fit(
            statistics, allowances.least_variance, allowances.least_rss, rss, rank, freedom, fit
        )
        if fit == WITHIN:
            # Rank grows with the set, so the first and last sets have the extreme df.
            least = math.inf
            for k in range(int(rank[0]), int(rank[-1]) + 1):
                least = min(least, allowances.discount[-1, k, INTERCEPTS])
            least *= minimum(statistics.value[INTERCEPTS])
            contrasts = max(freedom[POOLED] - freedom[WITHIN], statistics.df1[INTERCEPTS, -1])
            if log_tail(least, contrasts, freedom[WITHIN] - rank[-1]) <= log_p:
                return False
    return True


@spliced
def _narrow_grades(
    statistics: Statistics,
    allowances: Allowances,
    batch: Batch,
    fixed: Ints,
    kurtosis: Grades,
    references: References,
    s: int,
    from_rows: bool,
) -> bool:
    """Learn more of set `s`'s grade: with its neighbours, then alone, then from the rows.

    Returns whether it read the rows.
    """
    grades, weights, rss = kurtosis.known, kurtosis.weights, statistics.rss[INTERCEPTS]
    attempt = grades[2, s]
    from_rows |= attempt >= len(_RUN_BITS)
    bits = 0 if from_rows else min(_RUN_BITS[attempt], len(batch.varying))
    first, stop = s >> bits << bits, (s >> bits) + 1 << bits
    steps = place_member(kurtosis.within, batch, fixed, first, kurtosis.members)
    residual_weights(kurtosis.within, plain(0), steps, len(weights) - 1, weights)
    if from_rows:
        grades[0, s] = grades[1, s] = measure(allowances.rows, references, weights)
        for later in range(s + 1, len(rss)):
            grades[2, later] = 0
        return True
    slot, angle = nearest(references, weights, rss[first])
    if bits:
        # The run's residuals are projections of its first, none shorter than its last.
        share = rss[stop - 1] / rss[first]
        angle += math.acos(math.sqrt(min(share, 1.0))) if share > 0 else math.pi
    lowest, highest = grades_near(allowances.rows, references, slot, angle)
    for member in range(s, stop):
        grades[0, member] = max(grades[0, member], lowest)
        grades[1, member] = min(grades[1, member], highest)
        grades[2, member] = max(grades[2, member], attempt + 1)
    return False


@kernel
def examine_linear(
    allowances: Allowances,
    statistics: Statistics,
    factor: Factor,
    references: References,
    starts: Ints,
    variables: Ints,
    weights: Floats,
) -> tuple[float, int, int]:
    """One set's log p-value, the grade of its kurtosis, and its rank. `weights` is scratch."""
    steps, target = place(factor, starts, variables), len(weights) - 1
    add_placed_set(
        statistics, allowances.least_variance, allowances.least_rss, factor, steps, target
    )
    residual_weights(factor, plain(WITHIN), steps, target, weights)
    grade, rank = measure(allowances.rows, references, weights), factor.rank[steps, WITHIN]
    return lowest_log_p(statistics, allowances.discount[grade, rank], plain(0)), grade, rank


@kernel
def scan_linear(
    allowances: Allowances,
    statistics: Statistics,
    batch: Batch,
    factor: Factor,
    kurtosis: Grades,
    references: References,
    memo: Floats,
    records: Records,
    fixed: Ints,
    position: int,
    passes: int,
) -> int:
    """Enter the sets of each batch, a row of `fixed`, in the records.

    Starts at set number `position`, and returns the next one: early, if it has been through the
    rows `passes` times.
    """
    sets, grades, discount = len(batch.rank), kurtosis.known, allowances.discount
    # Once brackets have cost as much as a pass through the rows, a closer reference pays.
    patience, brackets = 4 + allowances.rows.values.size // 1000, 0
    passed = 0  # bit q: whether the last set passed question q
    for b in range(position // sets, len(fixed)):
        steps = place(factor, batch.starts, fixed[b])
        open_batch(records, batch, fixed[b])
        lowest = min(records.cut, records.to_beat[0])
        if not _fit_statistics(statistics, allowances, batch, factor, steps, lowest):
            continue
        for s in range(sets):
            grades[0, s], grades[1, s], grades[2, s] = 0, allowances.rows.top_grade, 0
        for s in range(max(position - b * sets, 0), sets):
            if records.room[s] < 0:
                continue
            if passes <= 0:
                return b * sets + s
            # Two questions: is it accepted, and is it a record? The lower log p-value goes first.
            to_beat, rank = records.to_beat[s], int(statistics.rank[s])
            for question in range(2):
                for_record = (to_beat < records.cut) == (question == 0)
                log_p = to_beat if for_record else records.cut
                # Passing at the lowest grade decides, and so does failing at the highest.
                end, tried = 1 - (passed >> question & 1), 0
                while True:
                    failed = failing(statistics, discount[grades[end, s], rank], memo, s, log_p)
                    if grades[0, s] == grades[1, s] or (
                        failed if end else not (failed or for_record)
                    ):
                        break
                    end, tried = 1 - end, tried + 1
                    if tried % 2 == 0:
                        brackets += 1
                        if _narrow_grades(
                            statistics, allowances, batch, fixed[b], kurtosis, references, s,
                            brackets > patience,
                        ):  # fmt: skip
                            brackets, passes = 0, passes - 1
                passed = passed & ~(1 << question) | (not failed) << question
                if failed:
                    break
                if for_record:
                    own = lowest_log_p(statistics, discount[grades[0, s], rank], s)
                    record(records, batch, s, own)
                else:
                    records.accepted[b, s] = True
    return len(fixed) * sets
