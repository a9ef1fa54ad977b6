"""What holds for the sandwich variance of every set: each row's greatest leverage.

Each part's variance is taken in its larger fit, here called a space. Space 0 has an intercept for
each environment, and serves the intercepts' part. Space 1 + e is environment e's own fit, and
together those serve the slopes' part.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import WITHIN, Moments
from invcausal._linalg.cholesky import cholesky
from invcausal._linalg.jit import inlined, kernel
from invcausal._models.mean.rows import BLOCK, MOST_LEVERAGE, Rows, add_leverage, new_block
from invcausal._models.nested.statistics import INTERCEPTS, SLOPES

# The ridge is a hundredth of the rank tolerance, and the margin covers what it takes off.
_RIDGE, RIDGE_MARGIN = 1e-12, 1.01


class Spaces(NamedTuple):
    """No set gives a row more leverage than all the columns together do."""

    rows: Rows
    grams: Floats  # (spaces, columns, columns), without y, and made positive definite
    factors: Floats  # their Cholesky rows
    columns: Ints  # 0, 1, ..., without y
    leverage: Floats  # (parts, rows)
    hidden: Floats  # by part: the noise hidden in w adds at most this times sum(w**2)
    least_rss: float


@inlined
def spaces_of(spaces: Spaces, part: int) -> range:
    """The spaces that serve a part."""
    return range(part, 1 if part == INTERCEPTS else len(spaces.grams))


@kernel
def _add_leverages(spaces: Spaces, block: Floats, out: Floats) -> None:
    rows, width = spaces.rows, len(spaces.columns)
    for space in range(len(spaces.factors)):
        cholesky(spaces.factors[space], width, width, 0.0)
    for part in range(len(out)):
        for e in range(len(rows.totals)):
            factor, stop = spaces.factors[part * (1 + e)], rows.edges[e + 1]
            for start in range(rows.edges[e], stop, BLOCK):
                own = out[part, start : min(start + BLOCK, stop)]
                add_leverage(rows, e, start, factor, spaces.columns, block, own)


def describe_spaces(rows: Rows, moments: Moments, least_rss: float) -> Spaces:
    """One pass through the rows for each part."""
    grams, sizes = moments.grams[WITHIN:, :-1, :-1].copy(), np.diff(rows.edges)
    diagonals = np.einsum("fii->fi", grams)
    diagonals += np.where(diagonals > 0, _RIDGE * diagonals, 1.0)
    leverage, columns = np.zeros((2, len(rows.roots))), np.arange(grams.shape[1])
    spaces = Spaces(rows, grams, grams.copy(), columns, leverage, np.empty(2), least_rss)
    _add_leverages(spaces, new_block(len(columns)), leverage)
    leverage *= RIDGE_MARGIN
    # No entry of w has more than its leverage's share of sum(w**2). In the intercepts' part w is a
    # combination of the columns and their environments' means, which says more if those are many.
    shares = leverage.copy()
    shares[INTERCEPTS] += rows.roots**2 * np.repeat(_leverage_of_means(rows), sizes)
    leverage += rows.roots**2 / np.repeat(rows.totals, sizes)
    np.minimum(leverage, 1, out=leverage)
    shares[SLOPES] = leverage[SLOPES]
    highest, share = (
        np.maximum.reduceat(own, rows.edges[:-1], axis=1) for own in (leverage, shares)
    )
    spaces.hidden[:] = ((highest**4 + 1 / moments.rows) * np.minimum(share, highest)).max(axis=1)
    return spaces


def _leverage_of_means(rows: Rows) -> Floats:
    """For each environment, a unit of weight's leverage in a regression on all columns' means."""
    basis = np.linalg.qr(rows.means * np.sqrt(rows.totals)[:, None])[0]
    return RIDGE_MARGIN * (basis**2).sum(axis=1) / rows.totals


def stretch(spaces: Spaces, power: Floats | float) -> Floats:
    """By part and row, the most that `sandwich_variance` scales a residual up, at this power."""
    factors = (1 - np.minimum(spaces.leverage, MOST_LEVERAGE)) ** (-power / 2)
    return factors * spaces.rows.inflation if len(spaces.rows.inflation) else factors
