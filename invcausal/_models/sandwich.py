"""The mean test of one set: two F statistics, each discounted by a sandwich variance.

Each part compares two nested fits. With w the difference of their residuals, the F statistic
divides sum(w**2) by the mean squared residual. That is right only if the noise is as large where w
is large as anywhere else. So the variance is taken again, as an average with weights w**2, and the
larger of the two is used. The statistic is then at most Wald's with a sandwich variance, which has
the same null law whatever the noise does.

The file has the passes through the rows, then the test, then its variance for dependent rows, and
last the ceilings on that variance which let a search bound it.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import INDEPENDENT, Dependence
from invcausal._data.design_effect import GroupCells
from invcausal._data.moments import POOLED, SEPARATE, WITHIN, Moments
from invcausal._data.problem import Problem
from invcausal._linalg.jit import inlined, kernel, routine
from invcausal._linalg.least_squares import Factor, place, residual_weights, subtract_rows
from invcausal._linalg.vectors import add_products, aligned, dot, exp, fill, log, product_of_sums
from invcausal._models.nested_fits import (
    INTERCEPTS,
    SLOPES,
    Statistics,
    compare_placed_set,
    part_log_p,
)

# --------------------------------------------------------------------------------------------------
# Passes through the rows, a block at a time, with each column centred in its environment.
# --------------------------------------------------------------------------------------------------

BLOCK = 256

# Past this leverage a residual says too little of its row's noise to be scaled up any further.
MOST_LEVERAGE = 0.75


class Rows(NamedTuple):
    """The columns of a weighted regression, as its Gram matrices have them. The last is y."""

    values: Floats  # (any, rows)
    sources: Ints  # for each column but y, its place in `values`
    response: Floats
    centers: Floats  # (environments, columns), in the units of `values`
    scale: Floats  # from those units to the Gram matrices'
    means: Floats  # (environments, columns): the centres less the overall one, scaled
    edges: Ints
    roots: Floats  # the square root of each row's weight
    totals: Floats  # each environment's sum of weights
    dependence: Dependence = INDEPENDENT
    inflation: Floats = np.empty(0)  # as from `inflation_of`
    ceilings: Floats = np.full(2, np.inf)  # by part, as from `find_ceilings`
    spanning: Floats = np.array([np.inf, 0.0])  # as from `find_spanning_ceiling`


def least_squares_rows(data: Problem, moments: Moments) -> Rows:
    """The rows of least squares, with the problem's own weights."""
    ceilings = find_ceilings(data)
    return Rows(
        values=data.values,
        sources=np.arange(len(data.values)),
        response=data.y,
        centers=moments.center + moments.means / moments.scale,
        scale=moments.scale,
        means=moments.means,
        edges=data.edges,
        roots=np.ones(data.rows) if data.weights is None else np.sqrt(data.weights),
        totals=data.totals,
        dependence=data.dependence or INDEPENDENT,
        inflation=inflation_of(data),
        ceilings=ceilings,
        spanning=find_spanning_ceiling(data, ceilings),
    )


def inflation_of(data: Problem) -> Floats:
    """The factor on each residual for the noise that went with the controls; empty if none did."""
    if data.absorbed is None:
        return np.empty(0)
    return (1 - np.minimum(data.absorbed, MOST_LEVERAGE)) ** -0.5


def new_block(columns: int) -> Floats:
    """A block of so many columns, and two more vectors."""
    return aligned(columns + 2, BLOCK + 8)  # a power of two would crowd the same cache sets


@inlined
def load(rows: Rows, e: int, start: int, column: int, roots: Floats, out: Floats) -> None:
    """Fill `out` with a column from row `start` of environment e: centred, and times `roots`."""
    is_response = column == len(rows.scale) - 1
    x = rows.response[start:] if is_response else rows.values[rows.sources[column], start:]
    center, scale, factors = rows.centers[e, column], rows.scale[column], roots[start:]
    for i in range(len(out)):
        out[i] = (x[i] - center) * scale * factors[i]


@routine
def combine(rows: Rows, e: int, start: int, weights: Floats, offset: float, out: Floats) -> None:
    """Fill `out` with `offset` plus the centred columns times `weights`, from row `start`."""
    fill(out, offset)
    for column in range(len(weights)):
        if weights[column] != 0:
            is_response = column == len(weights) - 1
            x = rows.response[start:] if is_response else rows.values[rows.sources[column], start:]
            center, weight = rows.centers[e, column], weights[column] * rows.scale[column]
            for i in range(len(out)):
                out[i] += weight * (x[i] - center)


@routine
def add_gram(rows: Rows, e: int, columns: Ints, roots: Floats, block: Floats, out: Floats) -> None:
    """Add environment e's Gram matrix of these columns and a constant to an upper triangle.

    Each row is taken times its entry of `roots`.
    """
    for start in range(rows.edges[e], rows.edges[e + 1], BLOCK):
        length, block_roots = min(BLOCK, rows.edges[e + 1] - start), roots[start:]
        for j in range(len(columns)):
            load(rows, e, start, columns[j], roots, block[j, :length])
        constant = block[len(columns)]
        for i in range(length):
            constant[i] = block_roots[i]
        add_products(block, len(columns) + 1, length, out)


# --------------------------------------------------------------------------------------------------
# The variance for independent rows, and the test.
# --------------------------------------------------------------------------------------------------

# Of alpha, for the intercepts and the slopes. A wrong set far more often shows in the intercepts.
LOG_SHARES = np.log([0.75, 0.25])

HIGHEST_POWER = 4.0


class Scratch(NamedTuple):
    """What a pass through the rows works in, and what it leaves."""

    block: Floats  # the set's orthonormal columns; the last three rows are named below
    weights: Floats  # by column: those of the smaller fit's residual
    sums: Floats  # (kinds, groups), as `grouped_variance` takes them
    plain_log_ps: Floats  # by part, without its discount
    discounts: Floats  # by part; 1 if it was not needed
    passes: Ints  # one entry: how many there have been


_RESIDUAL, _LEVERAGE, _DIFFERENCE = -3, -2, -1  # the larger fit's residual, its leverage, and w


def new_scratch(columns: int, dependence: Dependence = INDEPENDENT) -> Scratch:
    """For sets of up to so many columns, y included."""
    sums, passes = np.empty((KINDS, dependence.size)), np.zeros(1, np.int64)
    return Scratch(new_block(columns), np.empty(columns), sums, np.empty(2), np.ones(2), passes)


@inlined
def _compare_block(
    rows: Rows, factor: Factor, steps: int, part: int, e: int, start: int, scratch: Scratch
) -> int:
    """Fill the block's last three rows, from row `start` of environment e. Returns how far."""
    block, length = scratch.block, min(BLOCK, rows.edges[e + 1] - start)
    residual, leverage = block[_RESIDUAL, :length], block[_LEVERAGE, :length]
    w, roots, target = block[_DIFFERENCE, :length], rows.roots[start:], len(rows.scale) - 1
    larger = factor.rows[WITHIN if part == INTERCEPTS else SEPARATE + e]
    offset = dot(scratch.weights, rows.means[e]) if part == INTERCEPTS else 0.0
    combine(rows, e, start, scratch.weights, offset, w)
    unit = 1 / (rows.totals[e] + 1e-300)
    for i in range(length):
        leverage[i] = roots[i] * roots[i] * unit
    # Gram and Schmidt's steps on the rows, with the shares that the factor has found.
    for step in range(steps + 1):
        column = factor.pivots[step] if step < steps else target
        left = block[step, :length] if step < steps else residual
        load(rows, e, start, column, rows.roots, left)
        subtract_rows(left, block, 0, larger, column, step)
        if step < steps:
            unit = 1 / larger[step, column] if larger[step, column] != 0 else 0.0
            for i in range(length):
                left[i] *= unit
                leverage[i] += left[i] * left[i]
    for i in range(length):
        w[i] = w[i] * roots[i] - residual[i]
    return length


@inlined
def _sum_block(
    block: Floats, length: int, inflation: Floats, mean_leverage: float
) -> tuple[float, float, float]:
    """The sums of w**2, of w**4, and of w**2 times the row's variance."""
    residual, leverage, difference = block[_RESIDUAL], block[_LEVERAGE], block[_DIFFERENCE]
    for i in range(min(len(inflation), length)):
        residual[i] *= inflation[i]
    squares, fourth, weighted = 0.0, 0.0, 0.0
    for i in range(length):
        h, square = leverage[i], difference[i] * difference[i]
        power = h / mean_leverage if h > mean_leverage else 1.0
        power = power if power < HIGHEST_POWER else HIGHEST_POWER
        stretch = exp(-power * log(1 - (h if h < MOST_LEVERAGE else MOST_LEVERAGE)))
        squares, fourth = squares + square, fourth + square * square
        weighted += square * (stretch * residual[i] * residual[i] + h * h * h * h * square)
    return squares, fourth, weighted


@routine
def sandwich_variance(
    rows: Rows, factor: Factor, steps: int, part: int, df: float, scratch: Scratch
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
    smaller = POOLED if part == INTERCEPTS else WITHIN
    residual_weights(factor, smaller, steps, len(rows.scale) - 1, scratch.weights)
    counted, block, sums = factor.freedom[POOLED] + 1, scratch.block, scratch.sums
    mean_leverage, dependence = max(counted - df, 1.0) / counted, rows.dependence
    for kind in range(len(sums)):
        fill(sums[kind], 0.0)
    squares, weighted, student = 0.0, 0.0, 0.0
    for e in range(len(rows.totals)):
        squares_here, fourth_here = 0.0, 0.0
        for start in range(rows.edges[e], rows.edges[e + 1], BLOCK):
            length = _compare_block(rows, factor, steps, part, e, start, scratch)
            if dependence.size:
                _add_to_groups(dependence.groups[start:], rows.roots[start:], block, length, sums)
            w2, w4, w2_variance = _sum_block(block, length, rows.inflation[start:], mean_leverage)
            squares_here, fourth_here = squares_here + w2, fourth_here + w4
            weighted += w2_variance
        squares += squares_here
        student += squares_here * fourth_here / (factor.freedom[SEPARATE + e] + 1)
    if not squares > 0:
        return 0.0
    variance = (weighted + student / squares) / squares
    if dependence.size and variance > 0:
        ceiling = rows.ceilings[part]
        if part == INTERCEPTS:
            of_empty_set, per_column = rows.spanning[0], rows.spanning[1]
            ceiling = min(ceiling, of_empty_set + steps * per_column)
        return max(variance, min(grouped_variance(dependence, sums, squares), ceiling * variance))
    return variance


@routine
def lower_by_parts(
    rows: Rows,
    factor: Factor,
    steps: int,
    statistics: Statistics,
    scratch: Scratch,
    log_p: float,
    floor: float,
) -> float:
    """The lowest of `log_p` and the two parts' log p-values, or the first to reach `floor`.

    The sandwich takes a pass through the rows, and can only raise a p-value. So the part that is
    lower without it goes first, and the other is often not needed.
    """
    plain = scratch.plain_log_ps
    for part in range(2):
        plain[part], scratch.discounts[part] = part_log_p(statistics, part, 1.0, 0), 1.0
    first = INTERCEPTS if plain[INTERCEPTS] <= plain[SLOPES] else SLOPES
    for turn in range(2):
        part = first ^ turn
        if max(plain[part], floor) < log_p:
            df, noise = statistics.df2[part, 0], statistics.noise[part, 0]
            variance = sandwich_variance(rows, factor, steps, part, df, scratch)
            scratch.discounts[part] = noise / (df * variance) if df * variance > noise else 1.0
            scratch.passes[0] += 1
            log_p = min(log_p, part_log_p(statistics, part, scratch.discounts[part], 0))
    return log_p


@kernel
def examine_means(
    rows: Rows,
    factor: Factor,
    starts: Ints,
    sets: Ints,
    statistics: Statistics,
    least_rss: float,
    scratch: Scratch,
    log_ps: Floats,
) -> None:
    """Each set's log p-value. `log_ps` comes with the floors, as in `lower_by_parts`."""
    for s in range(len(sets)):
        steps = place(factor, starts, sets[s])
        compare_placed_set(statistics, factor, steps, len(rows.scale) - 1, least_rss)
        log_ps[s] = lower_by_parts(rows, factor, steps, statistics, scratch, math.inf, log_ps[s])


# --------------------------------------------------------------------------------------------------
# The mean test's variance where rows are dependent.
#
# The score is sum(w * r), with w as in the sandwich and r the smaller fit's residual. Its variance
# comes from its sums over groups, in three ways. Each keeps the level, and the least is used.
#
# 1. With r itself, the statistic is self-normalised. That holds however few the groups, but it can
#    never exceed their number, so it misses a large change in one of many environments.
# 2. With the larger fit's residual it is Wald's, and follows Student's law on the groups that make
#    up w. The logarithm of the likelihood ratio takes that law to chi-squared.
# 3. No group can vary more than if all its rows were alike. So the variance for independent rows,
#    times a ceiling, will do as well. That carries the search's bounds over to dependent rows.
#
# The first two are at least what they would be if every group had an effect of the usual size. An
# environment of a few groups may well be calm by chance, or have no events.
# --------------------------------------------------------------------------------------------------

# What is summed over each group. Here e is the larger fit's residual, and 1 the root of a weight.
KINDS = 6
W_E, W_W, LEVERAGE, ONE_E, ONE_W, ONE_ONE = range(KINDS)


@routine
def _add_to_groups(groups: Ints, roots: Floats, block: Floats, length: int, sums: Floats) -> None:
    """Add a block's rows to the sums of their groups."""
    for i in range(length):
        group, root, w, residual = groups[i], roots[i], block[_DIFFERENCE, i], block[_RESIDUAL, i]
        sums[W_E, group] += w * residual
        sums[W_W, group] += w * w
        sums[LEVERAGE, group] += block[_LEVERAGE, i]
        sums[ONE_E, group] += root * residual
        sums[ONE_W, group] += root * w
        sums[ONE_ONE, group] += root * root


@routine
def grouped_variance(dependence: Dependence, sums: Floats, squares: float) -> float:
    """The lesser of the first two variances, for each unit of `squares`, which is sum(w**2)."""
    effects = product_of_sums(dependence, sums[ONE_E], sums[ONE_E])
    effects /= product_of_sums(dependence, sums[ONE_ONE], sums[ONE_ONE])
    usual = effects * product_of_sums(dependence, sums[ONE_W], sums[ONE_W])
    of_noise = product_of_sums(dependence, sums[W_E], sums[W_E])
    of_fit = product_of_sums(dependence, sums[W_W], sums[W_W])
    variance = of_noise + 2 * product_of_sums(dependence, sums[W_E], sums[W_W]) + of_fit
    variance, of_noise = max(variance, usual), max(of_noise, usual)
    # The fit takes at most the sum of a group's leverages from the variance of its score.
    kept = 1 - product_of_sums(dependence, sums[W_W], sums[LEVERAGE]) / squares
    if kept > 1e-9 and of_noise > 0:
        variance = min(variance, of_fit / (kept * math.log1p(of_fit / of_noise)))
    return variance / (squares * (1 - dependence.absorbed))


# --------------------------------------------------------------------------------------------------
# The most that dependence can add to the mean test's variance, for any set.
#
# `sandwich_variance` cuts the variance from the groups off at a ceiling times that for independent
# rows. So the search's bounds hold by construction, whatever the ceilings are. What the arguments
# below must show is that the test keeps its level with a variance so cut. Their inequalities for
# variances are exact. Their allowances for fitting and for few groups are approximations.
# --------------------------------------------------------------------------------------------------

_CEILING_LEVEL = 1e-3
_LEAST_KEPT = 0.2  # of the noise, by the larger fit


def find_spanning_ceiling(data: Problem, ceilings: Floats) -> Floats:
    """A lower ceiling for the intercepts of a small set, if clusters span many environments.

    It is the first number, plus the second for each of the set's columns. Such clusters can swell
    one contrast of the environments, such as a trend, but not all: the contrasts' variances add up
    to at most the largest cell for each environment, and the largest cluster for each column. At
    worst that total lies in one direction, whose square follows chi-squared with 1 df.

    In full: with E environments, sum(w**2) is the squared length of the noise's projection on
    E - 1 contrasts. In units of the variance for independent rows, it is about a sum of E - 1
    chi-squared variables with 1 df, each times a design effect. The contrasts lie in the span of
    the environments' indicators and the set's k columns, so the design effects add up to no more
    than those of an orthonormal basis of that span. An indicator meets a cluster only in one cell,
    which is that cluster's part of that environment. So by the inequality in `find_ceilings`,

        total <= E * (largest cell) + k * (largest cluster).

    With q(df) the upper quantile of chi-squared, the test then needs a critical value of at most
    total * q(1), and with a ceiling it uses ceiling * q(E - 1). Equating them gives

        ceiling = total * q(1) / q(E - 1),

    which is multiplied by the same allowance for few groups as the intercepts' plain ceiling.

    Three steps are not proved. The contrasts are taken as normal, and the noise's variance as about
    the same in all rows. And one direction is the worst case only far enough in the tail. The
    quantiles are those of `_CEILING_LEVEL`: their ratio errs on the safe side at higher levels,
    and on the other at lower ones.
    """
    dependence, environments = data.dependence, len(data.sizes)
    if dependence is None or dependence.lags or environments < 2:
        return np.array([np.inf, 0.0])
    from scipy.special import chdtri

    cell = np.bincount(GroupCells.of(data, dependence.groups).of_row).max()
    quantiles = chdtri(1, _CEILING_LEVEL) / chdtri(environments - 1, _CEILING_LEVEL)
    student = ceilings[INTERCEPTS] / dependence.span
    if student == np.inf:
        return np.array([np.inf, 0.0])
    return student * quantiles * np.array([environments * cell, dependence.span])


def find_ceilings(data: Problem) -> Floats:
    """By part, the most that dependence can multiply a variance by; infinite with too few groups.

    It allows for the groups that the larger fit of any set uses up, and for Student's law.

    The score is a sum of terms a = w * r. By Cauchy and Schwarz's inequality, a group of m rows has

        sum(a)**2 <= m * sum(a**2).

    Summed over the groups, the variance is at most `span`, the largest m, times that for
    independent rows. For a series the same holds of each window of lags + 1 times, and Bartlett's
    weights average over those windows.

    That much is exact for the true noise. Two factors allow for having only residuals, and both are
    approximations, which treat an environment's G groups as so many equal observations.

    1. The larger fit uses up an intercept, and a slope for each column. The environments share
       those slopes in the intercepts' part, and each has its own in the slopes' part. With `left`
       groups remaining after that and the controls, the squared residuals are too small by about
       left / G.
    2. A variance from `left` groups calls for Student's quantile t in place of the normal z, which
       is as if it were (t / z)**2 times larger. Both are taken at `_CEILING_LEVEL`, so this errs on
       the safe side at higher levels, and on the other at lower ones.

    So the ceiling is span * (t / z)**2 * G / left, in the environment where that is largest.

    For one long series, `persistence` is an upper confidence bound on the design effect of a mean,
    for any combination of the columns. It stands in for that of the score, which is an estimate and
    no bound. Each fitted parameter then takes about so many rows' worth of the noise, and it is
    divided by the share that is kept. The lower of the two ceilings is used.
    """
    if data.dependence is None:
        return np.ones(2)
    from scipy.special import ndtri, stdtrit

    dependence, columns = data.dependence, len(data.owners)
    groups = np.bincount(GroupCells.of(data, dependence.groups).environments) / (
        dependence.lags + 1
    )
    fitted = 1 + columns * np.array([groups / groups.sum(), np.ones(len(groups))])
    left = groups * (1 - dependence.absorbed) - fitted
    student = (stdtrit(np.maximum(left, 2), _CEILING_LEVEL / 2) / ndtri(_CEILING_LEVEL / 2)) ** 2
    factors = np.where(left > 2, student * groups / np.maximum(left, 2), np.inf)
    # In one long series the factor can be measured, and is far below that of rows all alike.
    kept = (1 - data.persistence * fitted / data.sizes).min(axis=1)
    measured = np.where(
        kept > _LEAST_KEPT, data.persistence / np.maximum(kept, _LEAST_KEPT), np.inf
    )
    return np.minimum(dependence.span * factors.max(axis=1), measured)
