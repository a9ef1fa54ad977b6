"""Lower bounds on the nested fits' statistics over all sets S between two sets, A and B.

The forward factor has regressed A's columns out of the Gram matrices. The backward factor starts
from their inverses, bordered with the coefficients and minus the RSS, where the same Cholesky step
takes a column out of the regression; it has taken out all but B's.
"""

import math
from typing import NamedTuple

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE, WITHIN
from invcausal._linalg.jit import routine
from invcausal._linalg.least_squares import Factor, cholesky, subtract_rows
from invcausal._linalg.tails import rejects
from invcausal._linalg.vectors import dot
from invcausal._models.nested_fits import INTERCEPTS, SLOPES

# --------------------------------------------------------------------------------------------------
# The least that the difference between two nested fits' RSS can be, over an interval of sets.
#
# At one end of the interval, the near one, that difference is the squared length T of w, the
# difference of the fits' residuals. For any set it is a maximum over directions, so at least what
# the one multiple t * w gives: (2t - t**2) T, plus t times a linear function of the coefficients in
# one regression on the set's free columns. Every t gives a bound.
#
# Whatever the set, each coefficient or its column's product with the residual is zero. Summed over
# the columns, that puts the coefficients on an ellipsoid (Leamer's extreme bounds), where a linear
# function has a known least value.
# --------------------------------------------------------------------------------------------------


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
        subtract_rows(whole[: len(source)], taken, 0, taken, j, forward.depth[0])
        for k in range(m):
            row[k] = whole[columns[k]] * scale[i] * scale[k]
        products[i], unique = dot(row, contrast), 1 / max(inverse[j], 1 / left[j])
        of_w[i] = products[i] ** 2 + unique * (contrast[i] * scale[i]) ** 2 + terms.spread / (2 * m)
        of_y[i] = (cross[j] * scale[i]) ** 2 + unique * fits[WITHIN, j] ** 2 + 3 * noise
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
    if cholesky(room, m, m + 3, 1e-5) < m:
        return Least(0.0, 0.0)
    uu = uv = uw = vv = vw = ww = 0.0
    for i in range(m):
        u, v, w = room[i, m], room[i, m + 1], room[i, m + 2]
        uu, uv, uw = uu + u * u, uv + u * v, uw + u * w
        vv, vw, ww = vv + v * v, vw + v * w, ww + w * w
    return _best_multiple(terms, uu, uv, uw, vv, vw, ww)


# --------------------------------------------------------------------------------------------------
# The bounds of one node.
# --------------------------------------------------------------------------------------------------

# A's columns count only if they are clearly independent, and B's unless they are clearly not, so
# the span that the test itself finds for S lies between the two, whatever its order of pivots.
FORWARD_TOLERANCE = 1e-8
BACKWARD_TOLERANCE = 1e-12

# Every bound is lowered by this factor, which is far more than its rounding error.
MARGIN = 0.999

# Weights seldom shrink the ellipsoid to less than this, so they are tried only if that would do.
_HOPED_SHARE = 0.55


class Node(NamedTuple):
    """An interval of sets, and room to bound it."""

    forward: Factor
    backward: Factor
    base_rank: Ints  # each fit's rank before the backward factor's first step
    regular: Bools  # by fit: that regression has no redundant or nearly redundant column
    doubt: Floats  # the rank and share of RSS that hang on columns between the two tolerances
    free: Floats  # by column: 1 for those of B that are not in A, else 0
    bound: Floats  # (parts, 3): the least statistic, most df1 and fewest df2
    rss: Floats  # by part: the most that the larger fit's RSS can be
    most_df: Floats  # by part: likewise its residual df
    product: Floats  # by part: as in extreme_bounds.Least
    vectors: Floats  # (2, columns), scratch
    room: Floats  # (columns + 7, columns + 3), scratch
    columns: Ints  # scratch
    least_rss: float  # below this, a sum of squares is rounding
    weighing_cost: int  # of a weighted bound, in nodes
    spent: Ints  # one entry: the work so far, in nodes


@routine
def ranks_at_ends(node: Node, fit: int) -> tuple[int, int]:
    """One fit's rank at A and at B."""
    forward, backward = node.forward, node.backward
    at_a = forward.rank[forward.depth[0], fit]
    return at_a, max(node.base_rank[fit] - backward.rank[backward.depth[0], fit], at_a)


@routine
def _bound_intercepts(node: Node) -> Terms:
    forward, backward = node.forward, node.backward
    at_a, at_b = forward.cross[forward.depth[0], :, -1], backward.cross[backward.depth[0], :, -1]
    within = WITHIN
    pooled = range(POOLED, POOLED + 1)
    terms = extreme_terms(backward, forward, within, pooled, node.free, node.vectors[0])
    least = extreme_bound(terms, 1.0)
    excess = max(-at_b[POOLED] - at_a[WITHIN], least.difference)
    # A column of A that the intercepts explain takes the place of one of them.
    contrasts = forward.freedom[POOLED] - forward.freedom[WITHIN]
    for step in range(forward.depth[0]):
        pivot = forward.pivots[step]
        explained = forward.left[step, WITHIN, pivot] <= 1e-14 * forward.left[0, WITHIN, pivot]
        contrasts -= explained and forward.rows[POOLED, step, pivot] != 0
    node.rss[INTERCEPTS] = abs(at_a[WITHIN]) + node.least_rss
    node.bound[INTERCEPTS, 0] = excess / node.rss[INTERCEPTS]
    node.product[INTERCEPTS] = least.product
    node.bound[INTERCEPTS, 1] = contrasts
    node.most_df[INTERCEPTS] = forward.freedom[WITHIN] - ranks_at_ends(node, within)[0]
    node.bound[INTERCEPTS, 2] = forward.freedom[WITHIN] - ranks_at_ends(node, within)[1]
    return terms


@routine
def _bound_slopes(node: Node) -> None:
    forward, backward, within = node.forward, node.backward, WITHIN
    at_a, fits = forward.cross[forward.depth[0], :, -1], range(SEPARATE, len(forward.grams))
    rss, slopes, any_regular = 0.0, 0, False
    node.most_df[SLOPES] = forward.freedom[WITHIN]
    for fit in fits:
        node.most_df[SLOPES] -= ranks_at_ends(node, fit)[0]
        rss += max(at_a[fit], 0.0)
        slopes += ranks_at_ends(node, fit)[1]
        any_regular |= node.regular[fit]
    # If one environment takes every column, no column lowers the number of contrasts.
    shared_at_a, shared_at_b = ranks_at_ends(node, within)
    df1, df2 = (
        slopes - (shared_at_b if any_regular else shared_at_a),
        forward.freedom[WITHIN] - slopes,
    )
    excess = -backward.cross[backward.depth[0], WITHIN, -1] - rss
    node.rss[SLOPES], node.product[SLOPES] = rss + node.least_rss, 0.0
    # No bound exceeds the value at A, and that is seldom above even the statistic's mean.
    if (at_a[WITHIN] - rss) * df2 > rss * df1:
        terms = extreme_terms(forward, backward, within, fits, node.free, node.vectors[0])
        least = extreme_bound(terms, 1.0)
        excess, node.product[SLOPES] = max(excess, least.difference), least.product
    node.bound[SLOPES, 0] = excess / node.rss[SLOPES]
    node.bound[SLOPES, 1], node.bound[SLOPES, 2] = df1, df2


@routine
def bound_nested_fits(node: Node) -> Terms:
    """Bound the intercepts' part and the slopes'. Returns what `weigh_intercepts` needs."""
    node.spent[0] += 1
    terms = _bound_intercepts(node)
    _bound_slopes(node)
    for part in (INTERCEPTS, SLOPES):
        # The test may keep a doubtful column in one fit and skip it in the next.
        node.bound[part, 0] -= node.doubt[1]
        node.bound[part, 1] += node.doubt[0]
    return terms


@routine
def weigh_intercepts(node: Node, terms: Terms, memo: Floats, log_p: float) -> bool:
    """Try the intercepts' dearer bound, if it may reach `log_p`. Returns whether it tried."""
    bound, rss = node.bound[INTERCEPTS], node.rss[INTERCEPTS]
    hope = extreme_bound(terms, _HOPED_SHARE).difference / rss
    if node.doubt[0] > 0 or not rejects(memo, hope, bound[1], bound[2], log_p):
        return False
    node.spent[0] += node.weighing_cost
    least = weighted_bound(node.forward, node.backward, node.free, terms, node.room, node.columns)
    bound[0] = max(bound[0], least.difference / rss)
    node.product[INTERCEPTS] = max(node.product[INTERCEPTS], least.product)
    return True
