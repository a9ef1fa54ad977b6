"""The test of one set: two F statistics, each discounted by a variance that assumes nothing.

Each part compares two nested fits. With w the difference of their residuals, the F statistic
divides sum(w**2) by the mean squared residual. That is right only if the noise is as large where w
is large as anywhere else. So the variance is taken again, as an average with weights w**2, and the
larger of the two is used. The statistic is then at most Wald's with a sandwich variance, which has
the same null law whatever the noise does.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import INDEPENDENT, Dependence
from invcausal._data.moments import POOLED, SEPARATE, WITHIN
from invcausal._linalg.cholesky import subtract_rows
from invcausal._linalg.factor import Factor, place, residual_weights
from invcausal._linalg.jit import inlined, kernel, plain, routine
from invcausal._linalg.vectors import dot, exp, fill, log
from invcausal._models.mean.groups import KINDS, add_rows, grouped_variance
from invcausal._models.mean.rows import (
    BLOCK,
    MOST_LEVERAGE,
    Rows,
    add_leverage,
    combine,
    load,
    new_block,
)
from invcausal._models.nested.statistics import (
    INTERCEPTS,
    SLOPES,
    Statistics,
    add_placed_set,
    lowest_log_p,
)

# Of alpha, for the intercepts and the slopes. A wrong set far more often shows in the intercepts.
LOG_SHARES = np.log([0.75, 0.25])

HIGHEST_POWER = 4.0


class Room(NamedTuple):
    """Scratch for a pass through the rows."""

    block: Floats
    weights: Floats  # by column
    sums: Floats  # (kinds, groups), as `grouped_variance` takes them


def new_room(columns: int, dependence: Dependence = INDEPENDENT) -> Room:
    """Room for sets of up to so many columns, y included."""
    return Room(new_block(columns), np.empty(columns), np.empty((KINDS, dependence.size)))


@routine
def sandwich_variance(
    rows: Rows, factor: Factor, steps: int, part: int, df: float, room: Room
) -> float:
    """The noise's variance where one part's two fits differ, for the factor's first pivots.

    `df` is the larger fit's residual degrees of freedom.

    A row's variance is the square of the larger fit's residual, scaled up for its leverage h. As
    in Cribari-Neto's HC4, it is divided by 1 - h to the power of h over the mean h, from 1 to 4.
    The fit also hides some of the noise in w, so shares of w**2 are added. One is h**4, for a row
    that the fit nearly passes through. The other is 1/n for an environment of n rows, as far as
    that environment alone makes up w: it does the work of Student's t.

    For dependent rows, the variance from their groups is used if it is larger.
    """
    block, smaller, target = room.block, room.weights, len(room.weights) - 1
    residual_weights(factor, POOLED if part == INTERCEPTS else WITHIN, steps, target, smaller)
    squares, weighted, student, counted = 0.0, 0.0, 0.0, factor.freedom[POOLED] + 1
    per_mean = counted / max(counted - df, 1.0)
    dependence, sums = rows.dependence, room.sums
    for kind in range(len(sums)):
        fill(sums[kind], 0.0)
    for e in range(len(rows.totals)):
        larger = factor.rows[WITHIN if part == INTERCEPTS else SEPARATE + e]
        offset = dot(smaller, rows.means[e]) if part == INTERCEPTS else 0.0
        own_squares, own_fourth, unit = 0.0, 0.0, 1 / (rows.totals[e] + 1e-300)
        for start in range(rows.edges[e], rows.edges[e + 1], BLOCK):
            length, roots = min(BLOCK, rows.edges[e + 1] - start), rows.roots[start:]
            first, leverage, residual = (
                block[-1, :length],
                block[-2, :length],
                block[steps, :length],
            )
            combine(rows, e, start, smaller, offset, first)
            for i in range(length):
                leverage[i] = roots[i] * roots[i] * unit
            add_leverage(rows, e, start, larger, factor.pivots[:steps], block, leverage)
            load(rows, e, start, target, rows.roots, residual)
            subtract_rows(residual, block, plain(0), larger, target, steps)
            for i in range(length):
                first[i] = first[i] * roots[i] - residual[i]
            if dependence.size:
                add_rows(dependence.groups[start:], roots, first, residual, leverage, sums)
            inflation = rows.inflation[start : start + length]
            for i in range(len(inflation)):
                residual[i] *= inflation[i]
            for i in range(length):
                h, w = leverage[i], first[i]
                power = h * per_mean if h * per_mean > 1 else 1.0
                power = power if power < HIGHEST_POWER else HIGHEST_POWER
                stretch = exp(-power * log(1 - (h if h < MOST_LEVERAGE else MOST_LEVERAGE)))
                own_squares, own_fourth = own_squares + w * w, own_fourth + w**4
                weighted += w * w * (stretch * residual[i] ** 2 + h**4 * w * w)
        squares += own_squares
        student += own_squares * own_fourth / (factor.freedom[SEPARATE + e] + 1)
    if not squares > 0:
        return 0.0
    variance = (weighted + student / squares) / squares
    if dependence.size and variance > 0:
        grouped = grouped_variance(dependence, sums, squares)
        ceiling = rows.ceilings[part]
        if part == INTERCEPTS:
            ceiling = min(ceiling, rows.spanning[0] + steps * rows.spanning[1])
        return max(variance, min(grouped, ceiling * variance))
    return variance


@inlined
def discount_for(rss: float, df: float, variance: float) -> float:
    """The factor on an F statistic that puts `variance` in place of rss / df, if it is larger."""
    return rss / (df * variance) if df * variance > rss else 1.0


@kernel
def examine_mean(
    rows: Rows,
    factor: Factor,
    starts: Ints,
    sets: Ints,
    statistics: Statistics,
    least_rss: float,
    room: Room,
    discounts: Floats,
    log_ps: Floats,
) -> None:
    """Each set's log p-value. `discounts` is left with the last one's, for each part."""
    for i in range(len(sets)):
        steps = place(factor, starts, sets[i])
        add_placed_set(statistics, 0.0, least_rss, factor, steps, len(room.weights) - 1)
        for part in (INTERCEPTS, SLOPES):
            rss, df = abs(statistics.rss[part, 0]) + least_rss, statistics.df2[part, 0]
            variance = sandwich_variance(rows, factor, steps, part, df, room)
            discounts[part] = discount_for(rss, df, variance)
        log_ps[i] = lowest_log_p(statistics, discounts, plain(0))
