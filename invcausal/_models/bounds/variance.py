"""Bounds on the mean test's sandwich variance, for all the sets of a cell.

A part of the test compares two nested fits. With w the difference of their residuals, r the larger
fit's residual and s the factor on it for a row's leverage, `sandwich_variance` is

    V = sum(w**2 * (s * r)**2) / sum(w**2) + (at most `Spaces.hidden` times sum(w**2)).

The statistic is the lesser of the plain one and sum(w**2) / (df * V), where dependence between rows
can multiply V by at most a ceiling. `statistics.py` bounds the plain one and sum(w**2) from below.
This file bounds V from above, in two steps.

1. Replace r by the residual of a subset of the cell's smallest set. This step is statistical, not
   algebraic: it gives another valid variance for an invariant set, and need not exceed the set's
   own V in a given sample. So a set that its own test only just accepts could be pruned.
2. With that residual fixed, bound V over all the w that the cell allows. This step is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import RIDGE_MARGIN
from invcausal._data.moments import POOLED, WITHIN
from invcausal._linalg.jit import inlined, routine
from invcausal._linalg.least_squares import Factor, cholesky, residual_weights, solve_forward
from invcausal._linalg.tails import rejects
from invcausal._linalg.vectors import dot, fill
from invcausal._models.bounds.statistics import DF1, DF2, MARGIN, STATISTIC, Node
from invcausal._models.fourth_moments import Spaces, stretch
from invcausal._models.nested_fits import INTERCEPTS
from invcausal._models.sandwich import (
    BLOCK,
    HIGHEST_POWER,
    LOG_SHARES,
    add_gram,
    combine,
    new_block,
)

# --------------------------------------------------------------------------------------------------
# The noise's variance in every direction, from the residuals of a smaller set.
#
# If a set is invariant, the residuals of any subset of it hold its noise, and more. So they give a
# sandwich variance that is no less valid than the set's own, and they give it for every set that
# holds the subset. Such a residual r is a reference. Its meat is the Gram matrix weighted by r**2,
# and its peak is the largest variance in any direction.
#
# For let X be the larger fit's design on all the columns, G = X'X, and K = X' diag((s * r)**2) X
# the meat. Every set's w is X b for some b, and so
#
#     sum(w**2 * (s * r)**2) / sum(w**2) = b'K b / b'G b <= peak,
#
# if peak * G - K is positive definite. A Cholesky factorisation checks that. Here s comes from each
# row's leverage h on all the columns, which no set's exceeds. Its power comes from those leverages
# too, and so only approximates the power that a set's own test uses.
#
# A set that is not invariant can fit an outlying row far worse than its subset does, and pass its
# own test for that. Such rows get a margin, so that the search and the test still agree. The set's
# residual is r - d, where sum(d**2) is at most the RSS gained from the subset to the cell's largest
# set. By Minkowski's inequality, d adds at most the root of sum(w**2 * (s * d)**2) / sum(w**2) to
# the root of the variance. Both w and d lie in X's span, so no row has more than the share h of
# either's sum of squares, and one row's term is at most s**2 * h**2 times the gain. The margin
# takes the worst single row, and in one of the two factors h counts only the excess over
# `_OUTLYING` times the mean. So it is an allowance for outliers, and not a bound on the whole sum.
# --------------------------------------------------------------------------------------------------

_MOST_SLOTS, _MOST_CELLS = 32, 4_000_000
_OUTLYING = 3  # times the mean leverage of its environment: the usual mark of an outlying row


class References(NamedTuple):
    """The references used last. Each part has its own slots, and fills its own spaces."""

    stretch: Floats  # (parts, rows): the factor on a residual for its leverage, times its weight
    outlying: Floats  # by part: the variance that outlying rows may add, per unit of RSS gained
    holds: Bools  # (parts, slots, columns): the subset
    rss: Floats  # (parts, slots); infinite for an empty slot
    peaks: Floats
    used: Ints  # (parts, slots): when last, by `clock`
    clock: Ints
    meats: Floats  # (slots, spaces, columns, columns), upper triangles
    borders: Floats  # (slots, environments, columns): space 0's, for each intercept; itself last
    roots: Floats  # scratch, by row
    block: Floats
    trial: Floats


def describe_leverage(spaces: Spaces) -> tuple[Floats, Floats]:
    """`References.stretch` and `References.outlying`."""
    leverage, edges = spaces.leverage, spaces.rows.edges
    factors = stretch(spaces, np.clip(leverage / leverage.mean(axis=1)[:, None], 1, HIGHEST_POWER))
    usual = np.add.reduceat(leverage, edges[:-1], axis=1) / np.diff(edges)
    excess = leverage - _OUTLYING * np.repeat(usual, np.diff(edges), axis=1)
    # A row has at most its leverage's share of sum(w**2), and likewise of the RSS gained.
    outlying = (factors**2 * leverage * excess).max(axis=1, initial=0)
    return factors * spaces.rows.roots**2, outlying


def new_references(spaces: Spaces, factors: Floats, outlying: Floats) -> References:
    """Allocate the slots, all empty, given `describe_leverage`."""
    environments, columns = spaces.rows.centers.shape
    slots = int(np.clip(_MOST_CELLS // spaces.grams.size, 1, _MOST_SLOTS))
    return References(
        stretch=factors,
        outlying=outlying,
        holds=np.zeros((2, slots, columns), np.bool_),
        rss=np.full((2, slots), np.inf),
        peaks=np.empty((2, slots)),
        used=np.zeros((2, slots), np.int64),
        clock=np.zeros(1, np.int64),
        meats=np.empty((slots, environments + 1, columns, columns)),
        borders=np.empty((slots, environments, columns)),
        roots=np.empty(len(spaces.rows.roots)),
        block=new_block(columns),
        trial=np.empty((columns, columns)),
    )


@routine
def best_reference(references: References, part: int, held: Bools) -> int:
    """The slot with the least RSS of those whose subset is within these columns; or -1."""
    best, rss = -1, references.rss[part]
    for slot in range(len(rss)):
        if rss[slot] < (rss[best] if best >= 0 else np.inf):
            holds, outside = references.holds[part, slot], False
            for j in range(len(held)):
                outside |= holds[j] & (not held[j])
            best = best if outside else slot
    if best >= 0:
        references.clock[0] += 1
        references.used[part, best] = references.clock[0]
    return best


@routine
def _is_above_peak(
    spaces: Spaces, references: References, slot: int, space: int, value: float
) -> bool:
    """Whether `value` times the Gram matrix, less the meat, is positive definite."""
    trial, width = references.trial, len(spaces.columns)
    for i in range(width):
        row, gram = trial[i, i:width], spaces.grams[space, i, i:]
        meat = references.meats[slot, space, i, i:]
        for j in range(len(row)):
            row[j] = value * gram[j] - meat[j]
    # The intercepts are orthogonal to each other, so they are eliminated one by one.
    for e in range(0 if space else len(spaces.rows.totals)):
        border = references.borders[slot, e]
        left = value * spaces.rows.totals[e] - border[-1]
        for i in range(width):
            row, later, share = trial[i, i:width], border[i:], border[i] / left
            for j in range(len(row)):
                row[j] -= share * later[j]
    return cholesky(trial, width, width, 0.0) == width


@routine
def measure(spaces: Spaces, references: References, part: int, factor: Factor, steps: int) -> None:
    """Make the residual on a factor's first pivots a reference, in place of the stalest."""
    rows, width, used, slot = spaces.rows, len(spaces.columns), references.used[part], 0
    for other in range(len(used)):
        slot = other if used[other] < used[slot] else slot
    for j in range(width):
        references.holds[part, slot, j] = False
    for column in factor.pivots[:steps]:
        references.holds[part, slot, column] = True
    rss, peak, weights = 0.0, 1e-200, references.trial[-1]
    for space in spaces_of(spaces, part):
        meat, mean_square = references.meats[slot, space], 0.0
        rss += max(factor.cross[steps, WITHIN + space, -1], 0.0)
        residual_weights(factor, WITHIN + space, steps, width, weights)
        for i in range(width + 1):
            fill(meat[i], 0.0)
        for e in range(max(space - 1, 0), space if space else len(rows.totals)):
            for start in range(rows.edges[e], rows.edges[e + 1], BLOCK):
                roots = references.roots[start : min(start + BLOCK, rows.edges[e + 1])]
                combine(rows, e, start, weights, 0.0, roots)
                factors = references.stretch[part, start:]
                for i in range(len(roots)):
                    roots[i] *= factors[i]
            add_gram(rows, e, spaces.columns, references.roots, references.block, meat)
            mean_square = max(mean_square, meat[width, width] / rows.totals[e])
            for i in range(0 if space else width + 1):
                references.borders[slot, e, i], meat[i, width] = meat[i, width], 0.0
        # Upwards from the largest mean square, in steps that soon grow.
        peak, step, tries = max(peak, 1.1 * mean_square), 1.1, 0
        while peak < 1e200 and not _is_above_peak(spaces, references, slot, space, peak):
            peak, step, tries = peak * step, step * step if tries > 3 else step, tries + 1
    references.rss[part, slot], references.peaks[part, slot] = rss, RIDGE_MARGIN * peak
    used[slot] = references.clock[0] = references.clock[0] + 1


@inlined
def spaces_of(spaces: Spaces, part: int) -> range:
    """The spaces that serve a part."""
    return range(part, 1 if part == INTERCEPTS else len(spaces.grams))


# --------------------------------------------------------------------------------------------------
# Pruning by a reference.
#
# The statistics' numerators have bounds over a cell. Their variance comes from a reference within
# the cell's smallest set. Its peak allows for the worst direction of w, and in a wide cell that has
# to do. In a narrow one, every w is at a small angle to that of the cell's near end. There the
# variance in that one direction counts, and the peak only for the rest.
#
# With q = sum(w**2) and a variance of at most v, the ratio q / V is at least q / (v + hidden * q).
# That rises with q, so with the peak as v it is enough to try the least q.
# --------------------------------------------------------------------------------------------------

_STEP = 1.02  # from one value of sum(w**2) that is tried to the next

# A new reference leaves out the last columns, so as to serve more cells, while they explain less
# than this of the RSS. One whose RSS is further off is replaced: if that is foreseen to prune the
# cell, or if it is so far off that nothing can be foreseen.
_NEAR, _FAR = 1.02, 1.25


class ReferenceCache(NamedTuple):
    """What one task keeps between nodes."""

    references: References
    held: Bools  # scratch: the columns of the smallest set
    vectors: Floats  # (3, columns): scratch that `_follow_near_end` names
    reference_cost: int  # in nodes
    space_cost: int  # of following a direction in one space


def new_reference_cache(
    spaces: Spaces, references: References, reference_cost: int, space_cost: int
) -> ReferenceCache:
    """Allocate the scratch that goes with these references."""
    held, vectors = np.empty(len(spaces.columns), np.bool_), np.empty((3, len(spaces.columns) + 1))
    return ReferenceCache(references, held, vectors, reference_cost, space_cost)


@inlined
def _rejects(
    spaces: Spaces, node: Node, part: int, memo: Floats, ratio: float, log_p: float
) -> bool:
    """Whether the cell fails, if sum(w**2) is at least `ratio` times its sandwich variance."""
    bound, most_df = node.bound[part], node.most_df[part]
    statistic = MARGIN * min(bound[STATISTIC], ratio / (most_df * spaces.rows.ceilings[part]))
    return rejects(memo, statistic, bound[DF1], bound[DF2], log_p + LOG_SHARES[part])


@routine
def _follow_near_end(
    spaces: Spaces, cache: ReferenceCache, slot: int, node: Node, part: int
) -> tuple[float, float, float]:
    """For the near end's w and a reference's meat K: w'w, w'Kw, and the squared length of Kw."""
    forward, rows = node.forward, spaces.rows
    at_a, at_b = forward.cross[forward.depth[0]], node.backward.cross[node.backward.depth[0]]
    smaller, w, image = cache.vectors[0], cache.vectors[1], cache.vectors[2]
    width = len(w) - 1
    if part == INTERCEPTS:
        squares = at_b[WITHIN, -1] - at_b[POOLED, -1]
        for j in range(width):
            smaller[j], w[j] = -at_b[POOLED, j], at_b[WITHIN, j] - at_b[POOLED, j]
        smaller[width] = 1.0
    else:
        squares = at_a[WITHIN, -1]
        residual_weights(forward, WITHIN, forward.depth[0], width, smaller)
    weighted, image_squares = 0.0, 0.0
    for space in spaces_of(spaces, part):
        if space:
            squares -= at_a[WITHIN + space, -1]
            residual_weights(forward, WITHIN + space, forward.depth[0], width, w)
            for j in range(width):
                w[j] = smaller[j] - w[j]
        meat = cache.references.meats[slot, space]
        fill(image, 0.0)
        for i in range(width):
            row, later = meat[i, i + 1 : width], image[i + 1 :]
            image[i] += meat[i, i] * w[i] + dot(row, w[i + 1 :])
            for j in range(len(row)):
                later[j] += row[j] * w[i]
        for e in range(0 if space else len(rows.totals)):
            border, intercept = cache.references.borders[slot, e], dot(smaller, rows.means[e])
            on_intercept = dot(border[:width], w) + border[width] * intercept
            weighted += on_intercept * intercept
            image_squares += on_intercept * on_intercept / rows.totals[e]
            for j in range(width):
                image[j] += border[j] * intercept
        weighted += dot(image[:width], w)
        solve_forward(spaces.factors[space], image[:width])
        image_squares += RIDGE_MARGIN * dot(image[:width], image)
        node.spent[0] += cache.space_cost
    return squares, weighted, image_squares


@routine
def _least_ratio_by_angle(
    spaces: Spaces, cache: ReferenceCache, slot: int, node: Node, part: int, margin: float
) -> float:
    """The least that sum(w**2) can be, in units of its sandwich variance.

    Every w has at least a known product with the near end's. So a w at a wide angle to that one,
    whose variance may be larger, is also longer. `margin` is added to the root of a variance.

    Work in orthonormal axes, with e the unit vector along the near end's w. Any other w has the
    direction cos * e + sin * f, for a unit vector f orthogonal to e. Let `along` be e'K e, and
    `across` the length of the part of K e that is orthogonal to e. As f'K f is at most the peak,

        variance = cos**2 * e'K e + 2 * cos * sin * e'K f + sin**2 * f'K f
                 <= along + 2 * across * sin + (peak - along) * sin**2.

    The known product says that (w'e)**2 >= `projection`. So with q = sum(w**2),

        sin**2 <= 1 - projection / q.

    And q is at `most` the smaller fit's RSS at the smallest set, less the larger fit's at the
    largest. Its range is cut into steps. Each takes the numerator from its lower end and the angle
    from its upper one, so the ratio holds for all q between. The loop stops once even the peak
    could not bring a larger q below the least so far.
    """
    forward, backward, peak = node.forward, node.backward, cache.references.peaks[part, slot]
    near, weighted, image_squares = _follow_near_end(spaces, cache, slot, node, part)
    along, projection = weighted / near, node.product[part] ** 2 / near
    across = math.sqrt(max(image_squares / near - along * along, 0.0))
    most = forward.cross[forward.depth[0], POOLED if part == INTERCEPTS else WITHIN, -1]
    for space in spaces_of(spaces, part):
        most += backward.cross[backward.depth[0], WITHIN + space, -1]
    squares, least = max(node.bound[part, STATISTIC] * node.rss[part], projection), math.inf
    worst = (math.sqrt(peak) + margin) ** 2
    for _ in range(100):
        hidden = spaces.hidden[part] * squares
        if squares / (worst + hidden) >= least:
            return least
        sine = math.sqrt(max(1 - projection / min(_STEP * squares, most), 0.0))
        variance = min(along + 2 * across * sine + max(peak - along, 0.0) * sine * sine, peak)
        least = min(least, squares / ((math.sqrt(variance) + margin) ** 2 + hidden))
        squares *= _STEP
        if squares > most:
            return least
    return min(least, squares / (worst + spaces.hidden[part] * squares))


@inlined
def _rss(spaces: Spaces, node: Node, part: int, steps: int) -> float:
    total = spaces.least_rss
    for space in spaces_of(spaces, part):
        total += max(node.forward.cross[steps, WITHIN + space, -1], 0.0)
    return total


@routine
def part_rejects_all(
    spaces: Spaces, cache: ReferenceCache, node: Node, part: int, memo: Floats, log_p: float
) -> bool:
    """Whether one part puts every set of the cell at or below `log_p`."""
    references, forward, steps = cache.references, node.forward, node.forward.depth[0]
    squares = node.bound[part, STATISTIC] * node.rss[part]
    hidden = spaces.hidden[part] * squares
    if not (squares > 0 and _rejects(spaces, node, part, memo, squares / hidden, log_p)):
        return False
    for j in range(len(cache.held)):
        cache.held[j] = False
    for column in forward.pivots[:steps]:
        cache.held[column] = True
    rss = _rss(spaces, node, part, steps)
    for attempt in range(2):
        slot = best_reference(references, part, cache.held)
        if slot >= 0:
            gained = references.rss[part, slot]
            for space in spaces_of(spaces, part):
                gained += node.backward.cross[node.backward.depth[0], WITHIN + space, -1]
            margin = math.sqrt(references.outlying[part] * max(gained, 0.0))
            ratio = squares / ((math.sqrt(references.peaks[part, slot]) + margin) ** 2 + hidden)
            aimed = node.borderline_rank == 0 and node.product[part] > 0
            if aimed and not _rejects(spaces, node, part, memo, ratio, log_p):
                ratio = max(ratio, _least_ratio_by_angle(spaces, cache, slot, node, part, margin))
            if _rejects(spaces, node, part, memo, ratio, log_p):
                return True
            excess = references.rss[part, slot] / rss
            foreseen = excess > _NEAR**2 and _rejects(
                spaces, node, part, memo, ratio * excess / _NEAR, log_p
            )
            if attempt or not (foreseen or excess > _FAR):
                break
        while steps and _rss(spaces, node, part, steps - 1) < _NEAR * rss:
            steps -= 1
        measure(spaces, references, part, forward, steps)
        node.spent[0] += cache.reference_cost
    return False
