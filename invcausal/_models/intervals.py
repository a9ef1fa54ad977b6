"""The union of the pooled fit's confidence intervals over many sets."""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED
from invcausal._linalg.batch import Batch, apply_contrast, fit_batch
from invcausal._linalg.factor import Factor, place
from invcausal._linalg.jit import kernel, plain, routine
from invcausal._linalg.vectors import ordered, unordered
from invcausal._models.effects import Effects
from invcausal._models.records import mark_absent


class Intervals(NamedTuple):
    """The union so far."""

    contrasts: Floats  # (effects, columns)
    owners: Ints  # the variable of each effect
    reaches: Floats  # by the rank of the fit: the squared quantile, over the residual df
    low: Floats
    high: Floats
    absent: Bools  # scratch, by variable


def new_intervals(effects: Effects, reaches: Floats) -> Intervals:
    """An empty union."""
    low, high = np.full(len(effects.owners), np.inf), np.full(len(effects.owners), -np.inf)
    absent = np.empty(effects.owners.max(initial=0) + 1, bool)
    return Intervals(effects.contrasts, effects.owners, reaches, low, high, absent)


def ends_of(intervals: Intervals, effects: Effects) -> Floats:
    """The union in the data's own units, as (effects, 2)."""
    return np.column_stack([intervals.low, intervals.high]) * effects.units[:, None]


@routine
def take_in(intervals: Intervals, c: int, batch: Batch, chosen: Bools) -> None:
    """Widen effect c by the chosen sets, once its contrast has been applied to the batch.

    `batch.variance` must hold each estimate's variance times the residual df.
    """
    negated, variance = batch.contrast[-1], batch.variance
    low, high = ordered(intervals.low[c]), ordered(intervals.high[c])
    for s in range(len(chosen)):
        reach = intervals.reaches[np.uint64(batch.rank[s])]
        half = math.sqrt(reach * variance[s]) if variance[s] > 0 else 0.0
        low = min(low, ordered(-negated[s] - half if chosen[s] else math.inf))
        high = max(high, ordered(-negated[s] + half if chosen[s] else -math.inf))
    intervals.low[c], intervals.high[c] = unordered(low), unordered(high)


@kernel
def widen_intervals(
    intervals: Intervals, batch: Batch, factor: Factor, fixed: Ints, accepted: Bools
) -> None:
    """Take in the least-squares intervals of each batch's accepted sets."""
    pooled, rss = plain(POOLED), batch.schur[-1, -1]
    for b in range(len(fixed)):
        mark_absent(intervals.absent, batch, fixed[b])
        steps = place(factor, batch.starts, fixed[b])
        fit_batch(batch, factor, steps, pooled)
        for c in range(len(intervals.contrasts)):
            if not intervals.absent[intervals.owners[c]]:
                apply_contrast(batch, factor, steps, pooled, intervals.contrasts[c])
                for s in range(len(batch.variance)):
                    batch.variance[s] *= rss[s] if rss[s] > 1e-300 else 1e-300
                take_in(intervals, c, batch, accepted[b])
