"""Upper bounds on every set's sandwich variance, which do not read the rows.

No set gives a row more leverage than all the columns together do. With that leverage in place of
the set's own, sum(w**2 * r**2) is a polynomial in the weights of w and of the residual r. Its
terms are the columns' fourth moments, which are the same for all sets. The bound is within a few
percent, unless an environment has few rows for each column.
"""

from typing import Any, NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.gram import RIDGE_MARGIN, positive_definite
from invcausal._data.moments import POOLED, SEPARATE, WITHIN, Moments, leverages
from invcausal._data.problem import Problem
from invcausal._linalg.least_squares import FittedSets
from invcausal._models.nested_fits import INTERCEPTS, SLOPES
from invcausal._models.sandwich import HIGHEST_POWER, MOST_LEVERAGE, Rows

_BLOCK_ROWS = 504  # a power of two would crowd the same cache sets
_ROUNDING = 1e-13  # of the sum of the terms' sizes, which Hölder's inequality bounds


class Spaces(NamedTuple):
    """Each part's larger fit, on all the columns.

    Space 0 has an intercept for each environment, and serves the intercepts' part. Space 1 + e is
    environment e's own fit, and together those serve the slopes' part.
    """

    rows: Rows
    grams: Floats  # (spaces, columns, columns), without y, and made positive definite
    factors: Floats  # their Cholesky rows
    columns: Ints  # 0, 1, ..., without y
    leverage: Floats  # (parts, rows)
    hidden: Floats  # by part: the noise hidden in w adds at most this times sum(w**2)
    least_rss: float


def describe_spaces(data: Problem, moments: Moments, rows: Rows, least_rss: float) -> Spaces:
    """One pass through the rows for each part."""
    grams = positive_definite(moments.grams[WITHIN:, :-1, :-1])
    lower: np.ndarray = np.linalg.cholesky(grams)
    leverage = np.array([leverages(data, moments, factors) for factors in (lower[:1], lower[1:])])
    # No entry of w has more than its leverage's share of sum(w**2). In the intercepts' part w is a
    # combination of the columns and their environments' means, which says more if those are many.
    shares = leverage.copy()
    shares[INTERCEPTS] += rows.roots**2 * np.repeat(_leverage_of_means(rows), data.sizes)
    leverage = np.minimum(leverage + rows.roots**2 / np.repeat(rows.totals, data.sizes), 1)
    shares[SLOPES] = leverage[SLOPES]
    highest, share = np.maximum.reduceat([leverage, shares], rows.edges[:-1], axis=2)
    # `sandwich_variance` adds h**4 * w**2 and at most w**2 / n to the variance of each row.
    hidden = ((highest**4 + 1 / moments.rows) * np.minimum(share, highest)).max(axis=1)
    columns = np.arange(grams.shape[1])
    return Spaces(rows, grams, lower.mT.copy(), columns, leverage, hidden, least_rss)


def _leverage_of_means(rows: Rows) -> Floats:
    """For each environment, a unit of weight's leverage in a regression on all columns' means."""
    basis = np.linalg.qr(rows.means * np.sqrt(rows.totals)[:, None])[0]
    return RIDGE_MARGIN * (basis**2).sum(axis=1) / rows.totals


def stretch(spaces: Spaces, power: Floats | float) -> Floats:
    """By part and row, the most that `sandwich_variance` scales a residual up, at this power."""
    factors = (1 - np.minimum(spaces.leverage, MOST_LEVERAGE)) ** (-power / 2)
    return factors * spaces.rows.inflation if len(spaces.rows.inflation) else factors


def count_pairs(columns: Any) -> Any:
    """How many pairs so many columns make, each with itself included."""
    return columns * (columns + 1) // 2


def pair_products(values: Floats) -> Floats:
    """Rows i <= j multiplied, as row j * (j + 1) / 2 + i. So the pairs with the last come last."""
    products = np.empty((count_pairs(len(values)), *values.shape[1:]))
    for j, row in enumerate(values):
        np.multiply(values[: j + 1], row, out=products[count_pairs(j) : count_pairs(j + 1)])
    return products


class FourthMoments(NamedTuple):
    """Sums over the rows of one pair's product times another's, as they count in two squares."""

    shared: Floats  # space 0, as (pairs without y, pairs)
    levels: Floats  # (environments, columns, pairs): each column times the constant, which is last
    separate: Floats  # (environments, pairs without y, pairs)
    norms: Floats  # (spaces, columns): the fourth root of each column's own moment


def take_fourth_moments(data: Problem, spaces: Spaces) -> FourthMoments:
    """Two matrix products for each block of rows."""
    rows, (environments, columns) = spaces.rows, spaces.rows.centers.shape
    pairs, most = count_pairs(columns), stretch(spaces, HIGHEST_POWER)
    sums = np.zeros((1 + environments, pairs, pairs))
    levels = np.zeros((environments, columns, pairs))
    for e, block in data.blocks(_BLOCK_ROWS):
        roots = rows.roots[block]
        values = (data.values[:, block] - rows.centers[e, :, None]) * rows.scale[:, None] * roots
        products = pair_products(values * np.sqrt(most[INTERCEPTS, block]))
        sums[0] += products @ products.T
        values[-1] = roots
        levels[e] += values * (roots * most[INTERCEPTS, block]) @ products.T
        products *= most[SLOPES, block] / most[INTERCEPTS, block]
        sums[1 + e] += products @ products.T
    squares = np.cumsum(np.arange(1, columns + 1)) - 1
    norms, inner = sums[:, squares, squares] ** 0.25, count_pairs(columns - 1)
    times = np.full(pairs, 2.0)  # a square has each pair of different columns twice
    times[squares] = 1.0
    tables = sums[:, :inner] * times * times[:inner, None]
    return FourthMoments(tables[0], levels * times, tables[1:], norms)


def bound_variances(
    spaces: Spaces, moments: FourthMoments, fitted: FittedSets, part: int
) -> Floats:
    """At least `sandwich_variance`, for each set."""
    # Neighbouring sets lack many of the same columns, and the work goes with the fourth power.
    used = np.flatnonzero(np.einsum("ftsc,ftsc->c", fitted.weights, fitted.weights))
    weights = fitted.weights[:, 0].mT[:, used]  # (fits, columns, sets)
    later, earlier = np.nonzero(used[:, None] >= used)
    pairs = count_pairs(used[later]) + used[earlier]
    inner = pairs[: count_pairs(len(used) - 1), None]
    if part == INTERCEPTS:
        squares = fitted.rss[POOLED] - fitted.rss[WITHIN]
        table = moments.levels[:, used[:, None], pairs].reshape(-1, len(pairs))
        table = np.vstack([moments.shared[inner, pairs], table])
        weighted = _sum_for_intercepts(spaces.rows, used, table, moments.norms[0, used], *weights)
    else:
        squares = fitted.rss[WITHIN] - fitted.rss[SEPARATE:].sum(axis=0)
        tables, norms = moments.separate[:, inner, pairs], moments.norms[1:, None, used]
        weighted = _sum_for_slopes(tables, norms, weights[WITHIN], weights[SEPARATE:])
    known = squares > spaces.least_rss
    variances = weighted / np.where(known, squares - spaces.least_rss, 1)
    return np.where(known, variances + spaces.hidden[part] * squares, np.inf)


def _sum_for_intercepts(
    rows: Rows, used: Ints, table: Floats, norms: Floats, smaller: Floats, larger: Floats
) -> Floats:
    """sum(w**2 * r**2), where w is its slopes times the centred columns, plus a level."""
    slopes, levels = (smaller - larger)[:-1], rows.means[:, used] @ smaller
    of_slopes, of_levels = np.split(table @ pair_products(larger), [count_pairs(len(slopes))])
    of_levels = of_levels.reshape(len(levels), len(used), -1)
    crossed = np.einsum("ejs,js->es", of_levels[:, :-1], slopes)
    total = np.einsum("ps,ps->s", of_slopes, pair_products(slopes))
    total += (levels * (2 * crossed + levels * of_levels[:, -1])).sum(axis=0)
    size_of_w = norms[:-1] @ np.abs(slopes) + 4 * len(rows.roots) ** 0.25 * np.abs(levels).max(
        axis=0
    )
    return total + _ROUNDING * (size_of_w * (norms @ np.abs(larger))) ** 2


def _sum_for_slopes(tables: Floats, norms: Floats, smaller: Floats, larger: Floats) -> Floats:
    """sum(w**2 * r**2), where each environment has its own r."""
    slopes = (smaller - larger)[:, :-1]
    image = tables @ pair_products(larger.swapaxes(0, 1)).swapaxes(0, 1)
    total = np.einsum("eps,pes->s", image, pair_products(slopes.swapaxes(0, 1)))
    sizes = (norms[..., :-1] @ np.abs(slopes)) * (norms @ np.abs(larger))
    return total + _ROUNDING * (sizes**2).sum(axis=(0, 1))
