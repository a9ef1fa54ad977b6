"""Lower bounds on the linear test's statistics over all sets S between two sets, A and B.

The forward factor has regressed A's columns out of the Gram matrices. The backward factor starts
from their inverses, bordered with the coefficients and minus the RSS, where the same Cholesky step
takes a column out of the regression; it has taken out all but B's.
"""

import math
from typing import NamedTuple

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE, WITHIN
from invcausal._linalg.factor import Factor, residual_weights
from invcausal._linalg.jit import plain, routine, spliced
from invcausal._linalg.tails import CHI_SQUARED, rejects
from invcausal._linalg.vectors import dot
from invcausal._models.linear.kurtosis import References, grades_near, measure, nearest
from invcausal._models.linear.statistics import INTERCEPTS, PARTS, SLOPES, SPREAD, Allowances
from invcausal._models.nested.extreme_bounds import (
    Terms,
    extreme_bound,
    extreme_terms,
    weighted_bound,
)

# A's columns count only if they are clearly independent, and B's unless they are clearly not, so
# the span that the test itself finds for S lies between the two, whatever its order of pivots.
FORWARD_TOLERANCE = 1e-8
BACKWARD_TOLERANCE = 1e-12

# Every bound is lowered by this factor, which is far more than its rounding error.
_MARGIN = 0.999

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
    boxes: Floats  # (3, environments): least and greatest variance, and fewest df
    vectors: Floats  # (2, columns), scratch
    room: Floats  # (columns + 7, columns + 3), scratch
    columns: Ints  # scratch
    weighings: Ints  # how many weighted bounds there have been


@routine
def _environment_ranks(node: Node, fit: int) -> tuple[int, int]:
    """One fit's rank at A and at B."""
    forward, backward = node.forward, node.backward
    at_a = forward.rank[forward.depth[0], fit]
    return at_a, max(node.base_rank[fit] - backward.rank[backward.depth[0], fit], at_a)


@spliced
def _bound_intercepts(node: Node, allowances: Allowances) -> Terms:
    forward, backward = node.forward, node.backward
    at_a, at_b = forward.cross[forward.depth[0], :, -1], backward.cross[backward.depth[0], :, -1]
    within = plain(WITHIN)
    pooled = range(POOLED, POOLED + 1)
    terms = extreme_terms(backward, forward, within, pooled, node.free, node.vectors[0])
    excess = max(-at_b[POOLED] - at_a[WITHIN], extreme_bound(terms, 1.0))
    # A column of A that the intercepts explain takes the place of one of them.
    contrasts = forward.freedom[POOLED] - forward.freedom[WITHIN]
    for step in range(forward.depth[0]):
        pivot = forward.pivots[step]
        explained = forward.left[step, WITHIN, pivot] <= 1e-14 * forward.left[0, WITHIN, pivot]
        contrasts -= explained and forward.rows[POOLED, step, pivot] != 0
    node.bound[INTERCEPTS, 0] = excess / (abs(at_a[WITHIN]) + allowances.least_rss)
    node.bound[INTERCEPTS, 1] = contrasts
    node.bound[INTERCEPTS, 2] = forward.freedom[WITHIN] - _environment_ranks(node, within)[1]
    return terms


@spliced
def _bound_slopes(node: Node, allowances: Allowances) -> None:
    forward, backward, within = node.forward, node.backward, plain(WITHIN)
    at_a, fits = forward.cross[forward.depth[0], :, -1], range(SEPARATE, len(forward.grams))
    rss, slopes, any_regular = 0.0, 0, False
    for fit in fits:
        rss += max(at_a[fit], 0.0)
        slopes += _environment_ranks(node, fit)[1]
        any_regular |= node.regular[fit]
    # If one environment takes every column, no column lowers the number of contrasts.
    shared_at_a, shared_at_b = _environment_ranks(node, within)
    df1, df2 = (
        slopes - (shared_at_b if any_regular else shared_at_a),
        forward.freedom[WITHIN] - slopes,
    )
    excess = -backward.cross[backward.depth[0], WITHIN, -1] - rss
    # No bound exceeds the value at A, and that is seldom above even the statistic's mean.
    if (at_a[WITHIN] - rss) * df2 > rss * df1:
        terms = extreme_terms(forward, backward, within, fits, node.free, node.vectors[0])
        excess = max(excess, extreme_bound(terms, 1.0))
    node.bound[SLOPES, 0] = excess / (rss + allowances.least_rss)
    node.bound[SLOPES, 1], node.bound[SLOPES, 2] = df1, df2


@routine
def _least_bartlett(low: Floats, high: Floats, df: Floats) -> float:
    """The least sum of df * (v/c - 1 - log(v/c)) over a common c and each v in its box."""
    left, right = math.inf, 0.0
    for e in range(len(df)):
        if df[e] > 0:
            left, right = min(left, high[e]), max(right, low[e])
    if left >= right:
        return 0.0
    for _ in range(16):
        common, pull = math.sqrt(left * right), 0.0
        for e in range(len(df)):
            pull += df[e] * (min(max(common, low[e]), high[e]) - common)
        left, right = (common, right) if pull > 0 else (left, common)
    total = 0.0
    for e in range(len(df)):
        # Each term takes the end of c's last bracket that favours it.
        ratio = low[e] / right if low[e] > right else min(high[e] / left, 1.0)
        total += df[e] * (ratio - 1 - math.log(ratio)) if df[e] > 0 else 0.0
    return total


@spliced
def _bound_spread(node: Node, allowances: Allowances) -> None:
    """Bartlett's statistic, with each environment's RSS anywhere between its two ends.

    The statistic ignores a factor common to all variances. If S has t more columns than A, the
    factor (longest - t) / longest nearly cancels the fall in each environment's df, which is t
    unless some columns are redundant there.
    """
    forward, backward = node.forward, node.backward
    low, high, fewest = node.boxes[0], node.boxes[1], node.boxes[2]
    free = dot(node.free, node.free)
    longest = free + 1
    for fit in range(SEPARATE, len(forward.grams)):
        longest = max(longest, forward.freedom[fit] - forward.rank[forward.depth[0], fit])
    last = 1 - free / longest
    groups, sure_groups, reciprocals, total_df = 0, 0, 0.0, 0.0
    for e in range(len(low)):
        fit = SEPARATE + e
        at_a, at_b = _environment_ranks(node, fit)
        df_a, df_b = forward.freedom[fit] - at_a, max(forward.freedom[fit] - at_b, 0)
        if df_a > 0:
            groups, reciprocals, total_df = (
                groups + 1,
                reciprocals + 1 / max(df_b, 1),
                total_df + df_a,
            )
        fewest[e] = df_b
        if df_b > 0:
            sure_groups += 1
            least = min(1 / df_a, last / (df_b if node.regular[fit] else df_a))
            most = max(1 / df_a, (1 - min(at_b - at_a, free) / longest) / df_b)
            rss_a = forward.cross[forward.depth[0], fit, -1]
            rss_b = -backward.cross[backward.depth[0], fit, -1]
            low[e] = max(rss_b * least, allowances.least_variance * last)
            high[e] = max(rss_a * most, allowances.least_variance, low[e])
        else:
            low[e] = high[e] = 1.0
    node.bound[SPREAD, 0], node.bound[SPREAD, 1], node.bound[SPREAD, 2] = 0, groups - 1, CHI_SQUARED
    if sure_groups > 1:
        correction = 1 + (reciprocals - 1 / total_df) / (3 * (sure_groups - 1))
        node.bound[SPREAD, 0] = _least_bartlett(low, high, fewest) / correction


@routine
def _all_fail(node: Node, allowances: Allowances, memo: Floats, grade: int, log_p: float) -> bool:
    at_a, at_b = _environment_ranks(node, plain(WITHIN))
    for part in range(PARTS):
        discount = _MARGIN
        for rank in range(at_a, at_b + 1):
            discount = min(discount, _MARGIN * allowances.discount[grade, rank, part])
        bound = node.bound[part]
        if rejects(memo, bound[0] * discount, bound[1], bound[2], log_p):
            return True
    return False


@spliced
def _all_fail_at_their_grade(
    node: Node,
    allowances: Allowances,
    references: References,
    memo: Floats,
    log_p: float,
    may_read: bool,
) -> bool:
    if not _all_fail(node, allowances, memo, plain(0), log_p):
        return False
    if _all_fail(node, allowances, memo, allowances.rows.top_grade, log_p):
        return True

    # It depends on the kurtosis. Look from the centre of the sphere that holds the residuals.
    forward, at_b = node.forward, node.backward.cross[node.backward.depth[0], WITHIN]
    centre, target = node.vectors[1], len(at_b) - 1
    residual_weights(forward, plain(WITHIN), forward.depth[0], target, centre)
    for j in range(target):
        centre[j] = (centre[j] - at_b[j]) / 2
    radius = max(forward.cross[forward.depth[0], WITHIN, -1] + at_b[-1], 0.0) / 4
    squares = radius - at_b[-1]
    if not radius < squares:
        return False
    width = math.asin(math.sqrt(radius / squares))
    for measured in (False, True):
        slot, angle = nearest(references, centre, squares)
        lowest, highest = grades_near(allowances.rows, references, slot, angle + width)
        if _all_fail(node, allowances, memo, highest, log_p):
            return True
        if measured or angle < width / 2 + 1e-4 or not (may_read or width < 1e-4):
            break
        # The rows cost many nodes. Read them only if a reference at the centre would likely do.
        hopeful = grades_near(allowances.rows, references, slot, width)[1] if angle < 1.2 else 0
        if not _all_fail(node, allowances, memo, max(lowest, hopeful), log_p):
            break
        measure(allowances.rows, references, centre)
    return False


@spliced
def all_rejected(
    node: Node,
    allowances: Allowances,
    references: References,
    memo: Floats,
    log_p: float,
    may_read: bool,
) -> bool:
    """Whether the bounds prove every set of the interval to be at or below `log_p`.

    Unless it `may_read` the rows, it does so only for a single set.
    """
    terms = _bound_intercepts(node, allowances)
    _bound_slopes(node, allowances)
    _bound_spread(node, allowances)
    for part in (INTERCEPTS, SLOPES):
        # The test may keep a doubtful column in one fit and skip it in the next.
        node.bound[part, 0] -= node.doubt[1]
        node.bound[part, 1] += node.doubt[0]
    bound, forward = node.bound[INTERCEPTS], node.forward
    rss = abs(forward.cross[forward.depth[0], WITHIN, -1]) + allowances.least_rss
    hope = extreme_bound(terms, _HOPED_SHARE) / rss
    if (
        node.doubt[0] == 0
        and not _all_fail(node, allowances, memo, allowances.rows.top_grade, log_p)
        and rejects(memo, hope, bound[1], bound[2], log_p)
    ):
        node.weighings[0] += 1
        least = weighted_bound(forward, node.backward, node.free, terms, node.room, node.columns)
        bound[0] = max(bound[0], least / rss)
    return _all_fail_at_their_grade(node, allowances, references, memo, log_p, may_read)
