"""The linear test over batches of sets, with as little of their kurtosis as each needs."""

import math

from invcausal.data.arrays import Floats, Ints
from invcausal.data.moments import POOLED, WITHIN
from invcausal.kernels.batch import Batch, fit_batch
from invcausal.kernels.factor import Factor, place, residual_weights
from invcausal.kernels.jit import kernel, plain, spliced
from invcausal.kernels.kurtosis import References, grades_near, measure, nearest
from invcausal.kernels.ledger import Ledger, open_batch, record
from invcausal.kernels.linear import (
    INTERCEPTS,
    PARTS,
    Model,
    Statistics,
    add_fit,
    failing,
    lowest_level,
)
from invcausal.kernels.tails import log_tail
from invcausal.kernels.vectors import minimum

# Kurtosis is bracketed for runs of 2**bits sets, in shorter runs as a decision requires.
_RUN_BITS = (11, 7, 4, 0)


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
        add_fit(statistics, model.least_variance, model.least_rss, rss, rank, freedom, fit)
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
    own = discount[statistics.grades[0, s], int(statistics.within[1, s])]
    return lowest_level(statistics, own, s, plain(PARTS))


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
