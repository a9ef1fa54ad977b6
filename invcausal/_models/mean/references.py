"""The noise's variance in every direction, from the residuals of a smaller set.

If a set is invariant, the residuals of any subset of it hold its noise, and more. So they give a
sandwich variance that is no less valid than the set's own, and they give it for every set that
holds the subset. Such a residual r is a reference. Its meat is the Gram matrix weighted by r**2,
and its peak is the largest variance in any direction.

A set that is not invariant can fit an outlying row far worse than its subset does, and pass its own
test for that. Such rows get a margin, so that the search and the test still agree.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import WITHIN
from invcausal._linalg.cholesky import cholesky
from invcausal._linalg.factor import Factor, residual_weights
from invcausal._linalg.jit import routine, spliced
from invcausal._linalg.vectors import fill
from invcausal._models.mean.rows import BLOCK, add_gram, combine, new_block
from invcausal._models.mean.sandwich import HIGHEST_POWER
from invcausal._models.mean.spaces import RIDGE_MARGIN, Spaces, spaces_of, stretch

_MOST_SLOTS, _MOST_CELLS = 32, 4_000_000
_OUTLYING = 3  # times the mean leverage of its environment: the usual mark of an outlying row


class References(NamedTuple):
    """The references used last. Each part has its own slots, and fills its own spaces."""

    stretch: Floats  # (parts, rows): the factor on a residual for its leverage, times its weight
    outlying: (
        Floats  # by part: the variance that outlying rows may add, for each unit of RSS gained
    )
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
    """An empty store, given `describe_leverage`."""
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


@spliced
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
                own = references.stretch[part, start:]
                for i in range(len(roots)):
                    roots[i] *= own[i]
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
