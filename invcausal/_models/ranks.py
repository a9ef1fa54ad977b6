"""Tests on the order of the pooled residuals, each environment against the rest."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import kolmogorov, ndtr

from invcausal._budget import pass_work
from invcausal._data.arrays import Floats, Ints
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._data.moments import POOLED
from invcausal._linalg.jit import inlined, kernel, routine
from invcausal._linalg.least_squares import Factor, fit_sets, most_columns, new_factor, place, solve
from invcausal._linalg.vectors import dot, fill
from invcausal._models.protocol import RowwiseModel, log_of

_BLOCK_CELLS = 1 << 16


class IndicatorRegression(NamedTuple):
    """The columns that indicators are regressed on, and the scratch for doing so."""

    values: Floats  # (columns, rows or more), centred
    sums: Floats  # (environments, columns)
    edges: Ints
    starts: Ints
    factor: Factor  # of the pooled fit
    square: Floats  # the set's own part of its rows
    slopes: Floats  # by column of the set: those of the indicator regressed last
    indicator_products: Floats  # by column of the set: its product with that indicator
    score_products: Floats  # and with the rank scores
    by_row: Floats  # (2, rows), scratch


class OrderModel(RowwiseModel):
    """Sorts each set's residuals once, and corrects for the environments by Bonferroni's rule."""

    handles_sampling = False

    @abstractmethod
    def _smallest_pvalues(
        self, regression: IndicatorRegression, sets: Ints, keys: Ints, bits: int
    ) -> Floats:
        """For each set and its sorted keys, the smallest p-value of an environment."""

    def work(self, size: int, varying: int) -> float:
        return 1.5 * pass_work(self.data.rows, size)

    def log_ps(self, sets: Ints) -> Floats:
        data, moments, environments = self.data, self.moments, len(self.data.sizes)
        steps = most_columns(data.starts, sets)
        factor = new_factor(moments.grams[:1], moments.freedom[:1], steps)
        sums = data.sizes[:, None] * moments.means
        regression = new_indicator_regression(
            self.standardised, sums, data.edges, data.starts, factor
        )
        bits, done, smallest = data.rows.bit_length(), 0, []
        for residuals in self._residuals(sets):
            keys = np.empty(residuals.shape, np.int64)
            pack(residuals, bits, keys)
            keys.sort()
            smallest.append(
                self._smallest_pvalues(regression, sets[done : done + len(keys)], keys, bits)
            )
            done += len(keys)
        comparisons = environments if environments > 2 else 1
        return log_of(np.minimum(np.concatenate(smallest) * comparisons, 1.0))

    def _residuals(self, sets: Ints) -> Iterator[Floats]:
        """The sets' pooled least-squares residuals, a few sets at a time."""
        grams, freedom = self.moments.grams[:1], self.moments.freedom[:1]
        weights = fit_sets(grams, freedom, self.data.starts, sets).weights[0, 0]
        length = max(_BLOCK_CELLS // self.data.rows, 1)
        for start in range(0, len(sets), length):
            yield weights[start : start + length] @ self.standardised[:-1, : self.data.rows]


class KSModel(OrderModel):
    """Kolmogorov and Smirnov's test, by its limiting law."""

    name = "ks"

    def work(self, size: int, varying: int) -> float:
        return (1 + len(self.data.sizes) / 5) * pass_work(self.data.rows, size)

    def _smallest_pvalues(
        self, regression: IndicatorRegression, sets: Ints, keys: Ints, bits: int
    ) -> Floats:
        distance = np.empty(len(keys))
        kolmogorov_smirnov(regression, sets, keys, bits, distance)
        return kolmogorov(distance)


class RankModel(OrderModel):
    """Wilcoxon's test of location and Ansari and Bradley's of scale, by their normal limits."""

    name = "rank"

    def _smallest_pvalues(
        self, regression: IndicatorRegression, sets: Ints, keys: Ints, bits: int
    ) -> Floats:
        z = np.empty(len(keys))
        location_and_scale(regression, sets, keys, bits, z)
        return 4 * ndtr(-z)  # two tests, each two-sided


# --------------------------------------------------------------------------------------------------
# Kolmogorov-Smirnov and rank statistics of each environment against the rest.
#
# The residuals come from estimated slopes. Their error moves a whole environment's residuals where
# its variables are shifted, and under skewed noise ranks are far more sensitive to that than to the
# noise itself. So each environment's indicator is first regressed on the set's columns. What is
# left of it weights the rows, and then the slopes' error cancels (Koul's weighted empirical
# process).
#
# Each residual becomes an integer that carries its row in the low bits. numpy sorts those several
# times faster than numba can sort anything.
# --------------------------------------------------------------------------------------------------


def new_indicator_regression(
    values: Floats, sums: Floats, edges: Ints, starts: Ints, factor: Factor
) -> IndicatorRegression:
    """Allocate the scratch for sets of as many columns as the factor can hold."""
    steps = len(factor.pivots)
    scratch = [np.empty((steps, steps)), *np.empty((3, steps)), np.empty((2, edges[-1]))]
    return IndicatorRegression(values, sums, edges, starts, factor, *scratch)


@kernel
def pack(residuals: Floats, bits: int, keys: Ints) -> None:
    """Round each vector of residuals to about 2**-42 of its length, and append the rows."""
    for row in range(len(residuals)):
        residual, key = residuals[row], keys[row]
        scale = 2.0 ** min(42, 62 - bits) / (math.sqrt(dot(residual, residual)) + 1e-100)
        for i in range(len(key)):
            key[i] = int(residual[i] * scale) << bits | i


@inlined
def _is_tied(key: Ints, i: int, bits: int) -> bool:
    """With the next. Residuals one unit apart are tied: equal ones may be rounded either way."""
    return i + 1 < len(key) and (key[i + 1] >> bits) - (key[i] >> bits) <= 1


@routine
def _place_set(regression: IndicatorRegression, variables: Ints) -> int:
    factor = regression.factor
    steps = place(factor, regression.starts, variables)
    for i in range(steps):
        for j in range(i, steps):
            regression.square[i, j] = factor.rows[POOLED, i, factor.pivots[j]]
    return steps


@routine
def _regress_indicator(regression: IndicatorRegression, steps: int, e: int) -> float:
    """Put the slopes in `regression.slopes`. Returns the RSS, or 0 if nothing is left."""
    slopes, sums = regression.slopes, regression.indicator_products
    size = regression.edges[e + 1] - regression.edges[e]
    for i in range(steps):
        sums[i] = regression.sums[e, regression.factor.pivots[i]]
    solve(regression.square, sums, steps, slopes)
    whole = size * (1 - size / regression.edges[-1])
    left = whole - dot(sums[:steps], slopes)
    return left if left > 100 * RANK_TOLERANCE * whole else 0.0


@kernel
def kolmogorov_smirnov(
    regression: IndicatorRegression, sets: Ints, keys: Ints, bits: int, out: Floats
) -> None:
    """For each set and its sorted keys, the largest scaled distance of an environment."""
    edges, weights, mask = regression.edges, regression.by_row[0], (1 << bits) - 1
    for index in range(len(sets)):
        steps, key = _place_set(regression, sets[index]), keys[index]
        out[index] = 0.0
        for e in range(len(edges) - 1):
            squares = _regress_indicator(regression, steps, e)
            share = (edges[e + 1] - edges[e]) / edges[-1]
            fill(weights, -share)
            fill(weights[edges[e] : edges[e + 1]], 1 - share)
            for step in range(steps):
                column = regression.values[regression.factor.pivots[step]]
                slope = regression.slopes[step]
                for i in range(len(weights)):
                    weights[i] -= slope * column[i]
            total, widest = 0.0, 0.0
            for i in range(len(key) if squares else 0):
                total += weights[np.uint64(key[i] & mask)]
                if abs(total) > widest and not _is_tied(key, i, bits):
                    widest = abs(total)
            out[index] = max(out[index], widest / math.sqrt(squares) if squares else 0.0)


@kernel
def location_and_scale(
    regression: IndicatorRegression, sets: Ints, keys: Ints, bits: int, out: Floats
) -> None:
    """For each set and its sorted keys, the largest |z| of a test of location or of scale."""
    edges, rows, mask = regression.edges, keys.shape[1], (1 << bits) - 1
    location, scale = regression.by_row[0], regression.by_row[1]
    for index in range(len(sets)):
        steps, key, start, total = _place_set(regression, sets[index]), keys[index], 0, 0.0
        for last in range(rows):
            if not _is_tied(key, last, bits):
                score = (start + last + 1 - rows) / 2  # the midrank, less its mean
                for i in range(start, last + 1):
                    location[key[i] & mask] = score
                total, start = total + (last + 1 - start) * abs(score), last + 1
        for i in range(rows):
            scale[i] = abs(location[i]) - total / rows
        largest, rounding = 0.0, 1e-12 * dot(location, location)
        for scores in (location, scale):
            squares, products = dot(scores, scores), regression.score_products
            for step in range(steps):
                products[step] = dot(scores, regression.values[regression.factor.pivots[step]])
            for e in range(len(edges) - 1 if squares > rounding else 0):
                left, score_sum = _regress_indicator(regression, steps, e), 0.0
                for score in scores[edges[e] : edges[e + 1]]:
                    score_sum += score
                score_sum -= dot(regression.slopes[:steps], products)
                largest = max(
                    largest, score_sum * score_sum / (left * squares / (rows - 1)) if left else 0.0
                )
        out[index] = math.sqrt(largest)
