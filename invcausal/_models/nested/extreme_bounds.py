"""The least that the difference between two nested fits' RSS can be, over an interval of sets.

At one end of the interval, the near one, that difference is the squared length T of w, the
difference of the fits' residuals. For any set it is a maximum over directions, so at least what
the one multiple t * w gives: (2t - t**2) T, plus t times a linear function of the coefficients in
one regression on the set's free columns. Every t gives a bound.

Whatever the set, each coefficient or its column's product with the residual is zero. Summed over
the columns, that puts the coefficients on an ellipsoid (Leamer's extreme bounds), where a linear
function has a known least value.
"""

import math
from typing import NamedTuple

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import POOLED, WITHIN
from invcausal._linalg.cholesky import cholesky, subtract_rows
from invcausal._linalg.factor import Factor
from invcausal._linalg.jit import plain, routine
from invcausal._linalg.vectors import dot


class Terms(NamedTuple):
    """What a bound is made of. The vectors are w and y, projected on the free columns."""

    difference: float  # T
    spread: float  # w'w
    overlap: float  # w'y
    gain: float  # y'y


class Least(NamedTuple):
    """What holds for every set of the interval."""

    difference: float  # the two fits' RSS differ by at least this
    product: float  # their residuals' difference has at least this product with w


@routine
def extreme_terms(
    near: Factor, far: Factor, fit: int, others: range, free: Floats, contrast: Floats
) -> Terms:
    """For `fit` against the sum of `others`.

    `fit` is the restricted fit if the near end is the smallest set, and the unrestricted one if it
    is the largest. `contrast` is scratch.
    """
    here, there = near.cross[near.depth[0]], far.cross[far.depth[0], fit]
    for j in range(len(contrast)):
        contrast[j] = here[fit, j]
    for other in others:
        for j in range(len(contrast)):
            contrast[j] -= here[other, j]
    difference, spread = contrast[-1], 0.0
    for j in range(len(contrast)):
        contrast[j] *= free[j]
    for j in range(len(contrast)):
        if contrast[j] != 0:
            spread += contrast[j] * dot(far.grams[fit, j], contrast)
    for step in range(far.depth[0]):
        spread -= dot(far.rows[fit, step], contrast) ** 2
    return Terms(difference, max(spread, 0.0), dot(contrast, there), here[fit, -1] + there[-1])


@routine
def _best_multiple(
    terms: Terms, uu: float, uv: float, uw: float, vv: float, vw: float, ww: float
) -> Least:
    """The bound at a good t. In the ellipsoid's own axes, u is the linear function, and
    v - t * w / 2 the centre."""
    curvature = max(terms.difference - terms.spread, 0.0) + uw / 2
    t, least = 0.0, 0.0
    for _ in range(4):
        reach = math.sqrt(uu * max(vv - t * vw + t * t * ww / 4, 0.0))
        pull = 2 * (terms.difference - terms.overlap) + uv - reach
        least = max(least, t * (pull - t * curvature))
        if not (pull > 0 and curvature > 0):
            break
        t = pull / (2 * curvature)
    product = terms.difference - terms.overlap + (uv - math.sqrt(uu * max(vv, 0.0))) / 2
    return Least(min(least, terms.difference), product)


@routine
def extreme_bound(terms: Terms, share: float) -> Least:
    """The bound from the plain sum. A `share` below 1 shrinks its ellipsoid, to foresee others."""
    spread, overlap = terms.spread, terms.overlap
    return _best_multiple(terms, share**2 * spread, overlap, spread, terms.gain, overlap, spread)


@routine
def weighted_bound(
    forward: Factor, backward: Factor, free: Floats, terms: Terms, room: Floats, columns: Ints
) -> Least:
    """The bound on the intercepts' statistic from the largest set, with a weight on each column.

    The plain bound lets the columns that explain y line up with those that tell the environments
    apart, though they are mostly different columns. Weights keep them apart, and any weights are
    valid if they give an ellipsoid. This costs a Cholesky factorisation, and returns 0 if it fails.
    """
    left, cross = forward.left[forward.depth[0], WITHIN], forward.cross[forward.depth[0], WITHIN]
    inverse, fits = backward.left[backward.depth[0], WITHIN], backward.cross[backward.depth[0]]
    m = 0
    for j in range(len(free)):
        if free[j] != 0 and left[j] > forward.tolerance[WITHIN, j]:
            columns[m] = j
            m += 1
    contrast, products, of_w, of_y, weights = room[-1], room[-2], room[-3], room[-4], room[-5]
    whole, scale = room[-6], room[-7]
    for i in range(m):
        j = columns[i]
        scale[i] = 1 / math.sqrt(left[j])
        contrast[i] = (fits[WITHIN, j] - fits[POOLED, j]) / scale[i]

    # The free columns' correlations given the smallest set, and each one's part in w and in y.
    noise = -fits[WITHIN, -1] / forward.freedom[WITHIN]
    for i in range(m):
        j, row, source = columns[i], room[i, :m], forward.grams[WITHIN, columns[i]]
        for k in range(len(source)):
            whole[k] = source[k]
        taken = forward.rows[WITHIN]
        subtract_rows(whole[: len(source)], taken, plain(0), taken, j, forward.depth[0])
        for k in range(m):
            row[k] = whole[columns[k]] * scale[i] * scale[k]
        products[i], own = dot(row, contrast), 1 / max(inverse[j], 1 / left[j])
        of_w[i] = products[i] ** 2 + own * (contrast[i] * scale[i]) ** 2 + terms.spread / (2 * m)
        of_y[i] = (cross[j] * scale[i]) ** 2 + own * fits[WITHIN, j] ** 2 + 3 * noise
    for i in range(m):
        # Correlated columns need similar weights, so each takes in its neighbours' parts.
        row, near_w, near_y = room[i, :m], 0.0, 0.0
        for k in range(m):
            near_w += row[k] ** 2 * of_w[k]
            near_y += row[k] ** 2 * of_y[k]
        # The power 1/2 is exact for uncorrelated columns, and too bold for others.
        weights[i] = (near_w / near_y) ** 0.4

    # Cholesky's rows of the weighted matrix, bordered with the three vectors to solve for.
    for i in range(m):
        row, later = room[i, i : m + 3], weights[i:]
        for k in range(m - i):
            row[k] *= (later[0] + later[k]) / 2
        row[-3], row[-1] = products[i], later[0] * products[i]
        row[-2] = later[0] * cross[columns[i]] * scale[i]
    if cholesky(room, plain(m), m + 3, 1e-5) < m:
        return Least(0.0, 0.0)
    uu = uv = uw = vv = vw = ww = 0.0
    for i in range(m):
        u, v, w = room[i, m], room[i, m + 1], room[i, m + 2]
        uu, uv, uw = uu + u * u, uv + u * v, uw + u * w
        vv, vw, ww = vv + v * v, vw + v * w, ww + w * w
    return _best_multiple(terms, uu, uv, uw, vv, vw, ww)
