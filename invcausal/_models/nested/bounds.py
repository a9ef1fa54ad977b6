"""Lower bounds on the nested fits' statistics over all sets S between two sets, A and B.

The forward factor has regressed A's columns out of the Gram matrices. The backward factor starts
from their inverses, bordered with the coefficients and minus the RSS, where the same Cholesky step
takes a column out of the regression; it has taken out all but B's.
"""

from typing import NamedTuple

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE, WITHIN
from invcausal._linalg.factor import Factor
from invcausal._linalg.jit import plain, routine, spliced
from invcausal._linalg.tails import rejects
from invcausal._models.nested.extreme_bounds import (
    Terms,
    extreme_bound,
    extreme_terms,
    weighted_bound,
)
from invcausal._models.nested.statistics import INTERCEPTS, SLOPES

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
    spent: Ints  # the work so far in nodes, and the count from which the rows may be read again


@routine
def ranks_at_ends(node: Node, fit: int) -> tuple[int, int]:
    """One fit's rank at A and at B."""
    forward, backward = node.forward, node.backward
    at_a = forward.rank[forward.depth[0], fit]
    return at_a, max(node.base_rank[fit] - backward.rank[backward.depth[0], fit], at_a)


@spliced
def _bound_intercepts(node: Node) -> Terms:
    forward, backward = node.forward, node.backward
    at_a, at_b = forward.cross[forward.depth[0], :, -1], backward.cross[backward.depth[0], :, -1]
    within = plain(WITHIN)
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


@spliced
def _bound_slopes(node: Node) -> None:
    forward, backward, within = node.forward, node.backward, plain(WITHIN)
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
