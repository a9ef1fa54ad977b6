"""Branch and bound for the linear test: its bound on the spread, and its allowance for kurtosis."""

import math

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import SEPARATE, WITHIN
from invcausal._linalg.factor import residual_weights
from invcausal._linalg.jit import kernel, plain, routine, spliced
from invcausal._linalg.tails import CHI_SQUARED, rejects
from invcausal._linalg.vectors import dot
from invcausal._models.cells import Quotas
from invcausal._models.linear.kurtosis import Allowances, References, grades_near, measure, nearest
from invcausal._models.nested.bounds import (
    MARGIN,
    Node,
    bound_nested_fits,
    ranks_at_ends,
    weigh_intercepts,
)
from invcausal._models.nested.branch import Path, advance, enter, open_cells
from invcausal._models.nested.statistics import SPREAD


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
def _bound_spread(node: Node, allowances: Allowances, boxes: Floats) -> None:
    """Bartlett's statistic, with each environment's RSS anywhere between its two ends.

    The statistic ignores a factor common to all variances. If S has t more columns than A, the
    factor (longest - t) / longest nearly cancels the fall in each environment's df, which is t
    unless some columns are redundant there.
    """
    forward, backward = node.forward, node.backward
    low, high, fewest = boxes[0], boxes[1], boxes[2]
    free = dot(node.free, node.free)
    longest = free + 1
    for fit in range(SEPARATE, len(forward.grams)):
        longest = max(longest, forward.freedom[fit] - forward.rank[forward.depth[0], fit])
    last = 1 - free / longest
    groups, sure_groups, reciprocals, total_df = 0, 0, 0.0, 0.0
    for e in range(len(low)):
        fit = SEPARATE + e
        at_a, at_b = ranks_at_ends(node, fit)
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
    at_a, at_b = ranks_at_ends(node, plain(WITHIN))
    for part in range(len(node.bound)):
        discount = MARGIN
        for rank in range(at_a, at_b + 1):
            discount = min(discount, MARGIN * allowances.discount[grade, rank, part])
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
    pass_cost: int,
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
        may_read = node.spent[0] >= node.spent[1]
        if measured or angle < width / 2 + 1e-4 or not (may_read or width < 1e-4):
            break
        # The rows cost many nodes. Read them only if a reference at the centre would likely do.
        hopeful = grades_near(allowances.rows, references, slot, width)[1] if angle < 1.2 else 0
        if not _all_fail(node, allowances, memo, max(lowest, hopeful), log_p):
            break
        measure(allowances.rows, references, centre)
        node.spent[0] += pass_cost
        node.spent[1] = node.spent[0] + pass_cost  # as many nodes must come before the next pass
    return False


@kernel
def branch_linear(
    allowances: Allowances,
    references: References,
    boxes: Floats,
    pass_cost: int,
    node: Node,
    path: Path,
    memo: Floats,
    quotas: Quotas,
    cell: Ints,
    log_p: float,
    max_nodes: int,
) -> int:
    """Search a cell for a set above `log_p`, and return the count of `open_cells`.

    `boxes` is scratch, with three entries for each environment.
    """
    going = enter(node, path, quotas, cell)
    while going and node.spent[0] < max_nodes:
        terms = bound_nested_fits(node)
        _bound_spread(node, allowances, boxes)
        if not _all_fail(node, allowances, memo, allowances.rows.top_grade, log_p):
            weigh_intercepts(node, terms, memo, log_p)
        pruned = _all_fail_at_their_grade(node, allowances, references, memo, log_p, pass_cost)
        going = advance(node, path, quotas, pruned)
    return open_cells(path)
