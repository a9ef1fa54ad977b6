"""The effects that intervals are reported for, and their intervals by least squares."""

import math
from collections.abc import Hashable
from itertools import product
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, Moments
from invcausal._data.problem import Problem
from invcausal._linalg.batch import Batch, apply_contrast, fit_batch, mark_absent
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.least_squares import Factor, place
from invcausal._linalg.vectors import ordered, unordered


class Effects(NamedTuple):
    """Linear functions of the coefficients that do not depend on any reference level.

    A variable of one column has one effect, its coefficient. A variable with more than two levels
    has one for each level: its difference from the average over all rows. If the outcome has
    unordered classes, each of those effects comes once for each class.
    """

    owners: Ints
    contrasts: Floats  # (effects, columns), on the scale of the moments
    units: Floats  # from that scale to the data's own


def effect_counts(data: Problem) -> Ints:
    """How many effects each variable has."""
    return (data.widths + (data.widths > 1)) * max(len(data.outcome.classes), 1)


def by_variable(data: Problem, ends: Floats) -> list[Floats]:
    """The rows of a table of effects, for each variable."""
    return np.split(ends, np.cumsum(effect_counts(data))[:-1])


def effect_labels(data: Problem, variable: int) -> list[tuple[Hashable | None, Hashable | None]]:
    """For each of a variable's effects, its level and the outcome's class, where it has them."""
    levels = data.levels[variable]
    shown = levels[1:] if len(levels) == 2 else levels
    return list(product(shown or [None], data.outcome.classes or [None]))


def effect_name(
    data: Problem, variable: int, level: Hashable | None, of_class: Hashable | None
) -> str:
    """One of `effect_labels`, in words."""
    name = str(data.names[variable]) + ("" if level is None else f" = {level}")
    return name if of_class is None else f"{name}, for {of_class}"


def list_effects(data: Problem, moments: Moments) -> Effects:
    """The effects of all variables, in column order."""
    owners = np.repeat(np.arange(len(data.names)), effect_counts(data))
    repeats = max(len(data.outcome.classes), 1)
    contrasts = np.zeros((len(owners) // repeats, len(data.values)))
    row = 0
    for first, width in zip(data.starts.tolist(), data.widths.tolist(), strict=False):
        columns = slice(first, first + width)
        if width > 1:
            contrasts[row : row + width + 1, columns] = -moments.center[columns]
            row += 1
        contrasts[row : row + width, columns] += np.eye(width)
        row += width
    units = moments.scale[data.starts[owners]] / moments.scale[-1]
    return Effects(owners, np.repeat(contrasts, repeats, axis=0), units)


# --------------------------------------------------------------------------------------------------
# The union of the pooled fit's confidence intervals over many sets.
# --------------------------------------------------------------------------------------------------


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


@kernel
def widen_intervals(
    intervals: Intervals, batch: Batch, factor: Factor, fixed: Ints, accepted: Bools
) -> None:
    """Take in the least-squares intervals of each batch's accepted sets."""
    pooled, rss = POOLED, batch.schur[-1, -1]
    for b in range(len(fixed)):
        mark_absent(intervals.absent, batch, fixed[b])
        steps = place(factor, batch.starts, fixed[b])
        fit_batch(batch, factor, steps, pooled)
        for c in range(len(intervals.contrasts)):
            if not intervals.absent[intervals.owners[c]]:
                apply_contrast(batch, factor, steps, pooled, intervals.contrasts[c])
                for s in range(len(batch.variance)):
                    batch.variance[s] *= rss[s] if rss[s] > 1e-300 else 1e-300
                _take_in(intervals, c, batch, accepted[b])


@routine
def _take_in(intervals: Intervals, c: int, batch: Batch, chosen: Bools) -> None:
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
