"""The linear test: equal intercepts, slopes and residual spread in all environments.

It is two F-tests and Bartlett's test, combined by Šidák's rule. Heavy tails inflate all three, so
each statistic is discounted by the kurtosis of the residuals within environments. `jci` uses the
same test to ask whether a variable changes with a context.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from invcausal._budget import pass_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import positive_definite
from invcausal._data.moments import POOLED, SEPARATE, WITHIN, Moments, leverages
from invcausal._data.problem import Problem
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.least_squares import (
    Factor,
    most_columns,
    new_factor,
    place,
    residual_weights,
)
from invcausal._linalg.vectors import dot, fill
from invcausal._models.nested_fits import (
    INTERCEPTS,
    SLOPES,
    SPREAD,
    Bracket,
    Examined,
    NestedModel,
    Statistics,
    compare_placed_set,
    compare_spreads,
    part_log_p,
    rounding_floors,
    statistics_for_one,
)
from invcausal._models.protocol import Bounds

LOG_SHARES = np.zeros(3)  # the three parts count alike
_BLOCK_ROWS = 512


class ComparedCells(NamedTuple):
    """The groups of environments that are compared, and their rows."""

    values: Floats  # (columns, rows), in the user's units
    center: Floats
    scale: Floats
    means: Floats  # (cells, columns)
    runs: Ints  # for each environment: its first row, the row after its last, and its cell
    informative: float  # how many rows are not alone in their cell
    most_kurtosis: float  # of any residual
    least_variance: Floats  # by column, like the next two: as from `rounding_floors`
    least_rss: Floats
    has_spread: Bools


def new_cells(
    data: Problem, moments: Moments, groups: Sequence[Sequence[int]], by_column: Sequence[Any]
) -> ComparedCells:
    """`moments` are those of the groups, and `by_column` has the last three fields."""
    sizes = np.array([data.sizes[group].sum() for group in map(list, groups)])
    runs = [(*data.edges[e : e + 2], cell) for cell, group in enumerate(groups) for e in group]
    rows, place = float(sizes[sizes > 1].sum()), (moments.center, moments.scale, moments.means)
    return ComparedCells(data.values, *place, np.array(runs), rows, rows, *by_column)


def compare_cells(
    cells: ComparedCells, moments: Moments, starts: Ints, targets: Ints, sets: Ints, floors: Floats
) -> tuple[Examined, Bools]:
    """For each target column given its set: the lowest log p-value of the parts, as in `examine`.

    Also returns whether each had any noise, and enough rows, to tell a change by.
    """
    factor = new_factor(moments.grams, moments.freedom, most_columns(starts, sets))
    statistics, log_ps = statistics_for_one(len(moments.grams), LOG_SHARES), floors.copy()
    discounts = np.ones(3)
    scratch = np.empty(_BLOCK_ROWS), np.empty(len(cells.center)), discounts
    telling = np.empty(len(sets), bool)
    passes = _compare_cells(
        cells, factor, statistics, starts, targets, sets, scratch, log_ps, telling
    )
    return Examined(log_ps, discounts, passes), telling


@kernel
def _compare_cells(
    cells: ComparedCells,
    factor: Factor,
    statistics: Statistics,
    starts: Ints,
    targets: Ints,
    sets: Ints,
    scratch: tuple[Floats, Floats, Floats],
    log_ps: Floats,
    telling: Bools,
) -> int:
    (block, weights, discounts), passes = scratch, 0
    for s in range(len(sets)):
        y, steps, floor = targets[s], place(factor, starts, sets[s]), log_ps[s]
        rank, least_rss = factor.rank[steps, WITHIN], cells.least_rss[y]
        compare_placed_set(statistics, factor, steps, y, least_rss)
        compare_spreads(statistics, factor.freedom, cells.least_variance[y])
        noisy = factor.left[steps, POOLED, y] > max(factor.tolerance[POOLED, y], least_rss)
        compared = statistics.df1[INTERCEPTS, 0] > 0 or statistics.df1[SLOPES, 0] > 0
        telling[s] = noisy and compared and factor.freedom[WITHIN] - rank > 1
        # Most sets fail even with the heaviest tails that any residual can have.
        for from_rows in range(2):
            kurtosis = cells.most_kurtosis
            if from_rows:
                residual_weights(factor, WITHIN, steps, y, weights)
                kurtosis, passes = _kurtosis(cells, weights, block), passes + 1
            discount_for_tails(factor.freedom, rank, kurtosis, discounts)
            log_ps[s] = math.inf
            for part in range(SPREAD + cells.has_spread[y]):
                log_ps[s] = min(log_ps[s], part_log_p(statistics, part, discounts[part], 0))
            if log_ps[s] <= floor:
                break
    return passes


@routine
def _kurtosis(cells: ComparedCells, weights: Floats, block: Floats) -> float:
    """Of the residual with these weights, centred in each cell."""
    squares, fourth = 0.0, 0.0
    for run in range(len(cells.runs)):
        first, stop, cell = cells.runs[run, 0], cells.runs[run, 1], cells.runs[run, 2]
        mean = dot(weights, cells.means[cell])
        for start in range(first, stop, len(block)):
            part = block[: min(len(block), stop - start)]
            fill(part, -mean)
            for j in range(len(weights)):
                if weights[j] != 0:
                    x, center = cells.values[j, start:], cells.center[j]
                    weight = weights[j] * cells.scale[j]
                    for i in range(len(part)):
                        part[i] += weight * (x[i] - center)
            for i in range(len(part)):
                square = part[i] * part[i]
                squares, fourth = squares + square, fourth + square * square
    return cells.informative * fourth / (squares * squares)


@kernel
def discount_for_tails(freedom: Ints, rank: int, kurtosis: float, discounts: Floats) -> None:
    """The factor on each part's statistic, for a set of this rank. It falls as the kurtosis rises.

    With D = (kurtosis - 1) / 2, Bartlett's statistic is D times too large. An F statistic keeps
    its mean, but its variance is 1 + (D - 1) * w times too large, where w measures how unequal
    the rows' leverages are (Box and Watson's argument).
    """
    inflation = (kurtosis - 1) / 2 if kurtosis > 3 else 1.0
    rows, groups = freedom[POOLED] + 1.0, len(freedom) - SEPARATE
    slopes, of_means, of_slopes = 0, 0.0, 0.0  # the last two are sums of squared leverages
    for fit in range(SEPARATE, len(freedom)):
        n, k = freedom[fit] + 1.0, min(rank, freedom[fit])
        slopes, of_means = slopes + k, of_means + 1 / n
        # On average, if the columns have tails like the noise's.
        of_slopes += k * (2 * inflation + 1) / (n + 2 * inflation) + k * (k - 1) / (n + 2)
    discounts[INTERCEPTS] = _discount_f(
        inflation, of_means - groups * groups / rows, groups - 1, rows - groups - rank
    )
    discounts[SLOPES] = _discount_f(
        inflation, of_slopes - slopes * slopes / rows, slopes - rank, rows - groups - slopes
    )
    discounts[SPREAD] = 1 / inflation


@routine
def _discount_f(inflation: float, unequal: float, df1: int, df2: float) -> float:
    """It takes the point 2.5 standard deviations out back to where it lies for Gaussian noise."""
    spread = 1 / max(df1, 1) + 1 / max(df2, 1.0)
    reach, w = 2.5 * math.sqrt(2 * spread), min(max(unequal * spread, 0.0), 1.0)
    return (1 + reach) / (1 + reach * math.sqrt(1 + (inflation - 1) * w))


class LinearModel(NestedModel):
    """The test, for a target and sets of its possible causes."""

    name = "linear"
    handles_sampling = False
    log_shares = LOG_SHARES

    @cached_property
    def least_variance(self) -> float:  # type: ignore[override]
        return rounding_floors(np.unique(self.data.y), self.moments, -1)[0]

    @cached_property
    def cells(self) -> ComparedCells:
        """A residual of unit length has entries whose squares are at most their leverages. So the
        sum of their fourth powers is at most the highest leverage."""
        data, moments = self.data, self.moments
        of_target = self.least_variance, self.least_rss, True
        by_column = [np.full(len(data.values), value) for value in of_target]
        cells = new_cells(data, moments, [[e] for e in range(len(data.sizes))], by_column)
        factor: np.ndarray = np.linalg.cholesky(positive_definite(moments.grams[WITHIN, None]))
        highest = min(float(leverages(data, moments, factor).max()), 1.0)
        return cells._replace(most_kurtosis=cells.informative * highest)

    def examine(self, sets: Ints, floors: Floats) -> Examined:
        targets = np.full(len(sets), len(self.data.values) - 1)
        return compare_cells(self.cells, self.moments, self.data.starts, targets, sets, floors)[0]

    def brackets(self, sets: int, size: int) -> list[Bracket]:
        return [self._bracket] if sets > 1 else []

    def _bracket(self, sets: Ints) -> tuple[Floats, Floats]:
        """Under an infinite floor no row is read."""
        floors = np.full(len(sets), np.inf)
        return -floors, self.examine(sets, floors).log_ps

    def bounds(self) -> Bounds:
        from invcausal._models.bounds.explorer import ConstantVarianceExplorer

        by_rank = np.empty((len(self.data.values), 3))
        for rank, discounts in enumerate(by_rank):
            discount_for_tails(self.moments.freedom, rank, self.cells.most_kurtosis, discounts)
        return ConstantVarianceExplorer(self, by_rank.min(axis=0))

    def pass_work(self, size: int) -> float:
        return pass_work(self.data.rows / 3, self.columns_in(size))

    def work(self, size: int, varying: int) -> float:
        typical = size + varying // 2
        return 2**varying * (2 * self.fitting_work(typical) + self.pass_work(typical) / 4)

    def foreseen_passes(self, sets: int, size: int) -> int:
        return sets // 4

    def to_pvalue(self, log_p: Floats) -> Floats:
        smallest = np.exp(log_p)
        return np.minimum(smallest * (3 - smallest * (3 - smallest)), 1.0)  # 1 - (1 - p)**3

    def to_log_p(self, pvalue: float) -> float:
        return math.log(-math.expm1(math.log1p(-pvalue) / len(LOG_SHARES)))
