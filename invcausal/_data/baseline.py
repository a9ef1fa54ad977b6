"""The environment that serves as the baseline when the user names none."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import precision_of, unexplained_shares
from invcausal._data.moments import SEPARATE, WITHIN, Moments

_RIDGE = 1e-6
_MOST_COMPARED = 64


class Profiles(NamedTuple):
    """What sets the environments apart. Each column is taken given all the other columns, so that
    a change shows near its origin, and not in all its descendants."""

    levels: Floats  # (environments, columns), in standard deviations of the noise
    spreads: Floats  # the logarithms of those standard deviations
    fixed: Ints  # by environment: how many variables it holds constant


def default_baseline(
    sizes: Ints, found: Profiles | None = None, unlikely: Bools | None = None
) -> int:
    """The environment whose mechanisms differ from the others' in the fewest places.

    Those that are `unlikely`, less than half the usual size, or hold variables constant come last.
    Of equals the largest wins, then the calmest, and then the first label.
    """
    nothing = np.empty((len(sizes), 0))
    levels, spreads, fixed = found or Profiles(nothing, nothing, 0 * sizes)
    typical = np.median(sizes)

    def changes(e: int) -> Floats:
        """From each environment to this one. The logarithm counts more than it weighs."""
        level, spread = ((each[e] - each) * np.sqrt(typical / 8) for each in (levels, spreads))
        # An intervention seldom takes noise away, so a fall of the spread by more than
        # about two standard errors counts twice.
        twice = np.where(spread < -0.7, 2, 1)
        return (np.log1p(level**2) + np.log1p(spread**2) * twice).sum(axis=1)

    # Of very many environments, an even sample stands for the others, so that the work is linear.
    order = np.argsort((levels**2 + spreads).sum(axis=1).round(6), kind="stable")
    distance = np.sum([changes(e) for e in order[:: -(-len(order) // _MOST_COMPARED)]], axis=0)
    keys = (
        spreads.sum(axis=1).round(6),
        -sizes,
        distance.round(3),  # two environments are equally far from each other, but for rounding
        fixed,
        2 * sizes < typical,
        np.zeros(len(sizes)) if unlikely is None else unlikely,
    )
    return int(np.lexsort(keys)[0])


def mechanisms(moments: Moments, owners: Ints) -> Profiles:
    """`owners` gives each column's variable. One that earlier ones determine is left out, as it
    would hide them."""
    correlation, factor = moments.correlation(WITHIN)
    left = unexplained_shares(correlation)
    kept = np.flatnonzero((np.bincount(owners, left > _RIDGE) > 0)[owners])
    precision = precision_of(correlation[np.ix_(kept, kept)], _RIDGE)
    sizes = moments.freedom[SEPARATE:] + 1
    weights = np.zeros((len(kept), len(factor)))
    weights[:, kept] = precision / np.sqrt(np.diag(precision))[:, None]
    weights *= factor * np.sqrt(sizes.sum())
    squares = (weights @ moments.grams[SEPARATE:] * weights).sum(axis=2)
    varies = np.einsum("eii->ei", moments.grams[SEPARATE:])[:, kept] > 0
    members = owners[kept, None] == np.unique(owners[kept])
    fixed = (~(varies @ members)).sum(axis=1)
    return Profiles(moments.means @ weights.T, np.log(squares / sizes[:, None] + 0.01) / 2, fixed)
