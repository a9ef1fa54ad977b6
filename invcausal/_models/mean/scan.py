"""The mean test over batches of sets, reading the rows for as few of them as may be.

A discount only raises a p-value. So a set that the plain F-tests accept is accepted, and one that
fails even with a bound on its sandwich variance is rejected. The rows decide the rest, and give the
p-values that are records.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import SEPARATE, Moments
from invcausal._linalg.batch import Batch, fit_batch, place_member
from invcausal._linalg.factor import Factor, new_factor, place
from invcausal._linalg.jit import inlined, kernel, plain, routine
from invcausal._models.mean.fourth_moments import FourthMoments, Terms, new_terms, variance_bound
from invcausal._models.mean.sandwich import Room, discount_for, new_room, sandwich_variance
from invcausal._models.mean.spaces import Spaces
from invcausal._models.nested.statistics import (
    INTERCEPTS,
    SLOPES,
    Statistics,
    add_fit,
    deviate,
    failing,
    lowest_log_p,
    part_fails,
    part_log_p,
)
from invcausal._models.records import Records, open_batch, record

_UNKNOWN, _BOUNDED, _EXACT = 0, 1, 2


class Discounts(NamedTuple):
    """What is known of the discounts of the set in hand, and the means to learn more."""

    least: Floats  # by part: the discount is at least this
    known: Ints  # by part: _UNKNOWN, _BOUNDED or _EXACT
    read: Floats  # the work so far on the rows
    read_work: Floats  # of reading them once, by the set's number of columns
    spaces: Spaces
    moments: FourthMoments  # may be empty
    factors: tuple[Factor, Factor]  # by part, of the fits that it needs
    terms: Terms
    room: Room
    members: Ints  # scratch


def new_discounts(
    spaces: Spaces, moments: Moments, fourth: FourthMoments, steps: int, read_work: Floats
) -> Discounts:
    """Room for sets of up to `steps` columns."""
    grams, freedom, columns = moments.grams, moments.freedom, len(moments.scale)
    return Discounts(
        least=np.empty(2),
        known=np.empty(2, np.int64),
        read=np.zeros(1),
        read_work=read_work,
        spaces=spaces,
        moments=fourth,
        factors=(new_factor(grams[:SEPARATE], freedom, steps), new_factor(grams, freedom, steps)),
        terms=new_terms(fourth),
        room=new_room(columns, spaces.rows.dependence),
        members=np.empty(columns, np.int64),
    )


@routine
def _learn(
    discounts: Discounts,
    statistics: Statistics,
    batch: Batch,
    fixed: Ints,
    s: int,
    part: int,
    wanted: int,
) -> None:
    """Make one discount of set `s` bounded or exact."""
    spaces, factor = discounts.spaces, discounts.factors[part]
    steps = place_member(factor, batch, fixed, s, discounts.members)
    df = statistics.df2[part, s]
    if (
        wanted == _BOUNDED
        and len(discounts.moments.norms)
        and spaces.rows.ceilings[part] < math.inf
    ):
        variance = variance_bound(spaces, discounts.moments, discounts.terms, factor, steps, part)
        discounts.known[part] = _BOUNDED
    else:
        variance = sandwich_variance(spaces.rows, factor, steps, part, df, discounts.room)
        discounts.known[part] = _EXACT
        discounts.read[0] += discounts.read_work[steps]
    rss = abs(statistics.rss[part, s]) + spaces.least_rss
    discounts.least[part] = discount_for(rss, df, variance)


@inlined
def _open_part(
    discounts: Discounts, statistics: Statistics, memo: Floats, s: int, log_p: float
) -> int:
    """The part to learn more of, in order to put set `s` at or below `log_p`; -1 if none can.

    Bounds come before the rows, and the intercepts' bound is the cheaper.
    """
    chosen = -1
    for part in range(2):
        known = discounts.known[part]
        sooner = known < (_EXACT if chosen < 0 else discounts.known[chosen])
        if sooner and part_fails(statistics, part, 1.0, memo, s, log_p):
            chosen = part
    return chosen


@inlined
def _raise_records(
    statistics: Statistics, batch: Batch, memo: Floats, records: Records, ones: Floats
) -> None:
    """Enter p-values with no discount. They are too low, and spare most sets an exact one."""
    for s in range(len(batch.rank) - 1, -1, -1):
        if records.room[s] >= 0 and not failing(statistics, ones, memo, s, records.to_beat[s]):
            log_p = lowest_log_p(statistics, ones, s)
            record(records, batch, s, log_p - 1e-9 * (1 + abs(log_p)))


@kernel
def scan_mean(
    discounts: Discounts,
    statistics: Statistics,
    batch: Batch,
    factor: Factor,
    memo: Floats,
    records: Records,
    fixed: Ints,
    position: int,
    until: float,
) -> int:
    """Enter the sets of each batch, a row of `fixed`, in the records.

    Starts at set number `position`, and returns the next one: early, if the work on the rows has
    reached `until`.
    """
    sets, rss, freedom = len(batch.rank), batch.schur[-1, -1], factor.freedom
    least, known = discounts.least, discounts.known
    for b in range(position // sets, len(fixed)):
        steps = place(factor, batch.starts, fixed[b])
        open_batch(records, batch, fixed[b])
        for fit in range(len(freedom)):
            fit_batch(batch, factor, steps, fit)
            add_fit(statistics, 0.0, discounts.spaces.least_rss, rss, batch.rank, freedom, fit)
        least[INTERCEPTS] = least[SLOPES] = 1.0
        _raise_records(statistics, batch, memo, records, least)
        for s in range(max(position - b * sets, plain(0)), sets):
            if records.room[s] < 0:
                continue
            if discounts.read[0] >= until:
                return b * sets + s
            least[INTERCEPTS] = least[SLOPES] = 0.0
            known[INTERCEPTS] = known[SLOPES] = _UNKNOWN
            # Two questions: is it accepted, and is it a record? The lower log p-value goes first.
            to_beat = records.to_beat[s]
            for question in range(2):
                for_record = (to_beat < records.cut) == (question == 0)
                log_p = to_beat if for_record else records.cut
                while True:
                    failed = failing(statistics, least, memo, s, log_p)
                    part = -1 if failed else _open_part(discounts, statistics, memo, s, log_p)
                    if part < 0:
                        break
                    _learn(discounts, statistics, batch, fixed[b], s, part, known[part] + 1)
                if failed:
                    break
                if not for_record:
                    records.accepted[b, s] = True
                    continue
                # The second part's rows are read only if it may be the lower.
                slopes = deviate(statistics, plain(SLOPES), 1.0, s)
                first = int(slopes > deviate(statistics, plain(INTERCEPTS), 1.0, s))
                log_p = math.inf
                for part in (first, 1 - first):
                    if part_log_p(statistics, part, 1.0, s) < log_p:
                        if known[part] != _EXACT:
                            _learn(discounts, statistics, batch, fixed[b], s, part, plain(_EXACT))
                        log_p = min(log_p, part_log_p(statistics, part, least[part], s))
                record(records, batch, s, log_p)
    return len(fixed) * sets
