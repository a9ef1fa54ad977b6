"""Lower bounds on the nested fits' statistics over all sets S between two sets, A and B.

The forward factor has regressed A's columns out of the Gram matrices. The backward factor starts
from their inverses, bordered with the coefficients and minus the RSS, where the same Cholesky step
takes a column out of the regression; it has taken out all but B's.
"""

import math
from typing import NamedTuple

import numpy as np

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
# Call that difference D(S). Take one end of the interval, the near one, and let w be the difference
# of the two fits' residuals there, so that D is T = w'w. The near end is A for the slopes and B for
# the intercepts. Either way w lies in the larger fit's span there, orthogonal to the smaller's.
#
# In the fit with an intercept for each environment and shared slopes, let P project on what B adds
# to A. For a set S it splits into P = M + N, where M projects on what lies between the near end and
# S, and N on what lies between S and the far end.
#
# 1. D(S) is the squared length of y's projection on what the larger fit adds to the smaller at S.
#    So D(S) >= 2 t d'y - t**2 d'd for any d in that space, and any t. One such d is w - M w. For
#    the slopes, that removes from w what the smaller fit has gained since A. For the intercepts, it
#    removes what the larger fit has lost since B.
#
# 2. With M = P - N, and z = y - t w / 2,
#
#        d'y  = T - w'P y + w'N y,                                                            (1)
#        D(S) >= 2 t (T - w'P y) - t**2 (T - w'P w) + 2 t w'N z.                              (2)
#
# 3. Only N depends on S. It is a projection, so x = N z has |x|**2 = x'c with c = P z. That puts x
#    on the sphere with centre c / 2 and radius |c| / 2 (Leamer's extreme bounds). With u = P w,
#    Cauchy and Schwarz's inequality then gives
#
#        w'N z = u'x >= (u'c - |u| |c|) / 2.                                                  (3)
#
# Putting (3) in (2) bounds D(S) for all S at once, and every t >= 0 gives a bound. Putting it in
# (1), at t = 0, bounds d'y, which is also the product of w with the residuals' difference at S.
# --------------------------------------------------------------------------------------------------


class Terms(NamedTuple):
    """What a bound is made of: T, and the products of w and y on the free columns."""

    difference: float  # T
    spread: float  # w'P w
    overlap: float  # w'P y
    gain: float  # y'P y


class LowerBounds(NamedTuple):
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
) -> LowerBounds:
    """The bounds (1) and (2), given the products of three vectors in the sphere's own axes.

    There u is as in (3), and c = v - t * w / 2. The right side of (2) is then
    t * (pull - t * curvature), where `pull` depends on t only through |c|. So a few rounds of
    maximising with `pull` held fixed find a good t. It need not be the best, as each is valid.
    """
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
    return LowerBounds(min(least, terms.difference), product)


@routine
def extreme_bound(terms: Terms, share: float) -> LowerBounds:
    """The plain bound, in which u and w are both P w, and v is P y.

    A `share` below 1 shrinks the sphere. That gives no bound, but a forecast of the weighted one.
    """
    spread, overlap = terms.spread, terms.overlap
    return _best_multiple(terms, share**2 * spread, overlap, spread, terms.gain, overlap, spread)


# --------------------------------------------------------------------------------------------------
# A tighter bound for the intercepts, from an ellipsoid with a weight on each free column.
#
# Here the near end is B, so N projects on S's own free columns. With Z the free columns given A,
# G = Z'Z and g = Z'w, that makes N z = Z b and w'N z = g'b, for S's coefficients b. For each column
# j, either b[j] is 0, or the normal equation (Z'z - G b)[j] = 0 holds. So for any diagonal matrix
# of weights W,
#
#     b'W (Z'z - G b) = 0,  that is,  b'H b = b'W Z'z,  with H = (W G + G W) / 2.
#
# If H = L L' is positive definite, x = L'b has |x|**2 = x'c with c = inv(L) W Z'z, and g'b = u'x
# with u = inv(L) g. That is the sphere of step 3 again, and (3) holds with this u and c. Equal
# weights give the plain bound. How the weights are chosen is a heuristic, on which only the
# tightness depends.
# --------------------------------------------------------------------------------------------------


class WeightedScratch(NamedTuple):
    """The arrays of a weighted bound. Vectors are by free column, each scaled to unit length."""

    columns: Ints  # the free columns that A leaves something of
    matrix: Floats  # (columns, columns + 3): G; then H, bordered; then its Cholesky rows
    scale: Floats  # the factors that give the columns unit length
    contrast: Floats  # the coefficients of w's projection on them
    products: Floats  # g
    of_w: Floats  # roughly, each one's part in w's sum of squares
    of_y: Floats  # and in y's
    weights: Floats  # the diagonal of W
    gram_row: Floats  # one column's products with all columns, given A


def new_weighted_scratch(columns: int) -> WeightedScratch:
    """Allocate the arrays for up to so many free columns."""
    matrix, vectors = np.empty((columns, columns + 3)), np.empty((7, columns))
    return WeightedScratch(np.empty(columns, np.int64), matrix, *vectors)


@routine
def _list_free_columns(
    forward: Factor, backward: Factor, free: Floats, scratch: WeightedScratch
) -> int:
    """Fill in `columns`, `scale` and `contrast`. Returns how many columns there are."""
    left, fits = forward.left[forward.depth[0], WITHIN], backward.cross[backward.depth[0]]
    m = 0
    for j in range(len(free)):
        if free[j] != 0 and left[j] > forward.tolerance[WITHIN, j]:
            scratch.columns[m], scratch.scale[m] = j, 1 / math.sqrt(left[j])
            scratch.contrast[m] = (fits[WITHIN, j] - fits[POOLED, j]) / scratch.scale[m]
            m += 1
    return m


@routine
def _correlate_free_columns(forward: Factor, scratch: WeightedScratch, m: int) -> None:
    """Put the free columns' correlations given A in `matrix`, and fill in `products`."""
    columns, scale, whole = scratch.columns, scratch.scale, scratch.gram_row
    taken = forward.rows[WITHIN]
    for i in range(m):
        row, source = scratch.matrix[i, :m], forward.grams[WITHIN, columns[i]]
        for k in range(len(source)):
            whole[k] = source[k]
        subtract_rows(whole, taken, 0, taken, columns[i], forward.depth[0])
        for k in range(m):
            row[k] = whole[columns[k]] * scale[i] * scale[k]
        scratch.products[i] = dot(row, scratch.contrast)


@routine
def _choose_weights(
    forward: Factor, backward: Factor, terms: Terms, scratch: WeightedScratch, m: int
) -> None:
    """Weight each column by its part in w over its part in y, each taken both at A and at B."""
    left, cross = forward.left[forward.depth[0], WITHIN], forward.cross[forward.depth[0], WITHIN]
    inverse = backward.left[backward.depth[0], WITHIN]
    coefficients = backward.cross[backward.depth[0], WITHIN]  # ending in minus the RSS
    noise = -coefficients[-1] / forward.freedom[WITHIN]
    of_w, of_y, scale = scratch.of_w, scratch.of_y, scratch.scale
    for i in range(m):
        j, product, slope = scratch.columns[i], scratch.products[i], scratch.contrast[i] * scale[i]
        unique = 1 / max(inverse[j], 1 / left[j])  # its sum of squares given the rest of B
        of_w[i] = product**2 + unique * slope**2 + terms.spread / (2 * m)
        of_y[i] = (cross[j] * scale[i]) ** 2 + unique * coefficients[j] ** 2 + 3 * noise
    for i in range(m):
        # Correlated columns need similar weights, so each takes in its neighbours' parts.
        row, near_w, near_y = scratch.matrix[i, :m], 0.0, 0.0
        for k in range(m):
            near_w += row[k] ** 2 * of_w[k]
            near_y += row[k] ** 2 * of_y[k]
        # The power 1/2 is exact for uncorrelated columns, and too bold for others.
        scratch.weights[i] = (near_w / near_y) ** 0.4


@routine
def _factor_ellipsoid(forward: Factor, scratch: WeightedScratch, m: int) -> bool:
    """Factor H, bordered with g, W Z'y and W g. Returns whether it is positive definite."""
    cross, products = forward.cross[forward.depth[0], WITHIN], scratch.products
    for i in range(m):
        row, later = scratch.matrix[i, i : m + 3], scratch.weights[i:]
        weight = later[0]
        for k in range(m - i):
            row[k] *= (weight + later[k]) / 2
        with_y = weight * cross[scratch.columns[i]] * scratch.scale[i]
        row[-3], row[-2], row[-1] = products[i], with_y, weight * products[i]
    return cholesky(scratch.matrix, m, m + 3, 1e-5) == m


@routine
def weighted_bound(
    forward: Factor, backward: Factor, free: Floats, terms: Terms, scratch: WeightedScratch
) -> LowerBounds:
    """The bound on the intercepts' statistic from the largest set, with a weight on each column.

    The plain bound lets the columns that explain y line up with those that tell the environments
    apart, though they are mostly different columns. Weights keep them apart, and any weights are
    valid if they give an ellipsoid. This costs a Cholesky factorisation, and returns 0 if it fails.
    """
    m = _list_free_columns(forward, backward, free, scratch)
    _correlate_free_columns(forward, scratch, m)
    _choose_weights(forward, backward, terms, scratch, m)
    if not _factor_ellipsoid(forward, scratch, m):
        return LowerBounds(0.0, 0.0)
    uu = uv = uw = vv = vw = ww = 0.0
    for i in range(m):
        # The factorisation has multiplied the border by inv(L).
        u, v, w = scratch.matrix[i, m], scratch.matrix[i, m + 1], scratch.matrix[i, m + 2]
        uu, uv, uw = uu + u * u, uv + u * v, uw + u * w
        vv, vw, ww = vv + v * v, vw + v * w, ww + w * w
    return _best_multiple(terms, uu, uv, uw, vv, vw, ww)


# --------------------------------------------------------------------------------------------------
# The bounds of one node.
#
# A part's statistic is D(S) over the larger fit's RSS. More columns only lower an RSS, so that
# denominator is at most its value at A. For the same reason D(S) is at least the smaller fit's RSS
# at B less the larger fit's at A, which is used where it beats the bound above. The statistic's
# tail probability rises with df1 and falls with df2, so the most df1 and the fewest df2 of any set
# give a p-value that no set exceeds.
#
# All this is exact where the ranks are clear. Where some column is nearly redundant, the bound is
# loosened by `borderline_rank` and `borderline_share`. Those are a generous allowance, not a proof.
# --------------------------------------------------------------------------------------------------

# A's columns count only if they are clearly independent, and B's unless they are clearly not, so
# the span that the test itself finds for S lies between the two, whatever its order of pivots.
FORWARD_TOLERANCE = 1e-8
BACKWARD_TOLERANCE = 1e-12

# Every bound is lowered by this factor, which is far more than its rounding error.
MARGIN = 0.999

# Weights seldom shrink the ellipsoid to less than this, so they are tried only if that would do.
_HOPED_SHARE = 0.55

# The columns of `Node.bound`: the least statistic, the most df1 and the fewest df2 of any set.
STATISTIC, DF1, DF2 = range(3)


class Node(NamedTuple):
    """An interval of sets, its bounds, and the scratch for finding them."""

    forward: Factor
    backward: Factor
    base_rank: Ints  # each fit's rank before the backward factor's first step
    regular: Bools  # by fit: that regression has no redundant or nearly redundant column
    borderline_rank: float  # the rank that hangs on columns between the two tolerances
    borderline_share: float  # and the share of the RSS
    free: Floats  # by column: 1 for those of B that are not in A, else 0
    bound: Floats  # (parts, 3), with the columns named above
    rss: Floats  # by part: the most that the larger fit's RSS can be
    most_df: Floats  # by part: likewise its residual df
    product: Floats  # by part: as in `LowerBounds`
    by_column: Floats  # scratch
    weighted: WeightedScratch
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
    terms = extreme_terms(backward, forward, within, pooled, node.free, node.by_column)
    least = extreme_bound(terms, 1.0)
    excess = max(-at_b[POOLED] - at_a[WITHIN], least.difference)
    # A column of A that the intercepts explain takes the place of one of them.
    contrasts = forward.freedom[POOLED] - forward.freedom[WITHIN]
    for step in range(forward.depth[0]):
        pivot = forward.pivots[step]
        explained = forward.left[step, WITHIN, pivot] <= 1e-14 * forward.left[0, WITHIN, pivot]
        contrasts -= explained and forward.rows[POOLED, step, pivot] != 0
    node.rss[INTERCEPTS] = abs(at_a[WITHIN]) + node.least_rss
    node.bound[INTERCEPTS, STATISTIC] = excess / node.rss[INTERCEPTS]
    node.product[INTERCEPTS] = least.product
    node.bound[INTERCEPTS, DF1] = contrasts
    node.most_df[INTERCEPTS] = forward.freedom[WITHIN] - ranks_at_ends(node, within)[0]
    node.bound[INTERCEPTS, DF2] = forward.freedom[WITHIN] - ranks_at_ends(node, within)[1]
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
    df1 = slopes - (shared_at_b if any_regular else shared_at_a)
    df2 = forward.freedom[WITHIN] - slopes
    excess = -backward.cross[backward.depth[0], WITHIN, -1] - rss
    node.rss[SLOPES], node.product[SLOPES] = rss + node.least_rss, 0.0
    # No bound exceeds the value at A, and that is seldom above even the statistic's mean.
    if (at_a[WITHIN] - rss) * df2 > rss * df1:
        terms = extreme_terms(forward, backward, within, fits, node.free, node.by_column)
        least = extreme_bound(terms, 1.0)
        excess, node.product[SLOPES] = max(excess, least.difference), least.product
    node.bound[SLOPES, STATISTIC] = excess / node.rss[SLOPES]
    node.bound[SLOPES, DF1], node.bound[SLOPES, DF2] = df1, df2


@routine
def bound_nested_fits(node: Node) -> Terms:
    """Bound the intercepts' part and the slopes'. Returns what `weigh_intercepts` needs."""
    node.spent[0] += 1
    terms = _bound_intercepts(node)
    _bound_slopes(node)
    for part in (INTERCEPTS, SLOPES):
        # The test may keep a borderline column in one fit and skip it in the next.
        node.bound[part, STATISTIC] -= node.borderline_share
        node.bound[part, DF1] += node.borderline_rank
    return terms


@routine
def weigh_intercepts(node: Node, terms: Terms, memo: Floats, log_p: float) -> bool:
    """Try the intercepts' dearer bound, if it may reach `log_p`. Returns whether it tried."""
    bound, rss = node.bound[INTERCEPTS], node.rss[INTERCEPTS]
    foreseen = extreme_bound(terms, _HOPED_SHARE).difference / rss
    if node.borderline_rank > 0 or not rejects(memo, foreseen, bound[DF1], bound[DF2], log_p):
        return False
    node.spent[0] += node.weighing_cost
    least = weighted_bound(node.forward, node.backward, node.free, terms, node.weighted)
    bound[STATISTIC] = max(bound[STATISTIC], least.difference / rss)
    node.product[INTERCEPTS] = max(node.product[INTERCEPTS], least.product)
    return True
