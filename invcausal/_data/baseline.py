"""The environment that serves as the baseline when the user names none."""

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import SEPARATE, WITHIN, Moments

_RIDGE = 1e-6


def default_baseline(
    sizes: Ints, features: tuple[Floats, Floats] | None = None, unlikely: Bools | None = None
) -> int:
    """The environment whose mechanisms differ from the others' in the fewest places.

    `features` comes from `mechanisms`, and without it all are equally far from each other. Those
    that are `unlikely`, or less than half the usual size, come last. Of equals the largest wins,
    then the calmest, as an intervention seldom takes noise away, and then the first label.
    """
    levels, spreads = features or np.empty((2, len(sizes), 0))
    both, typical = np.hstack([levels, spreads]), np.median(sizes)
    # The logarithm counts changes more than it weighs them.
    distance = np.array([np.log1p(typical / 8 * (both - own) ** 2).sum() for own in both])
    keys = (
        spreads.sum(axis=1).round(6),
        -sizes,
        distance.round(3),  # two environments are equally far from each other, but for rounding
        2 * sizes < typical,
        np.zeros(len(sizes)) if unlikely is None else unlikely,
    )
    return int(np.lexsort(keys)[0])


def mechanisms(moments: Moments, owners: Ints) -> tuple[Floats, Floats]:
    """Each environment's level and log spread for each column, given all the other columns.

    So a change shows near its origin, and not in all its descendants. `owners` gives each column's
    variable. A variable that earlier ones determine is left out, as it would hide them.
    """
    correlation, factor = moments.correlation(WITHIN)
    left = np.diag(np.linalg.cholesky(correlation + 1e-11 * np.eye(len(factor)))) ** 2
    kept = np.flatnonzero((np.bincount(owners, left > _RIDGE) > 0)[owners])
    precision = np.linalg.inv(correlation[np.ix_(kept, kept)] + _RIDGE * np.eye(len(kept)))
    sizes = moments.freedom[SEPARATE:] + 1
    weights = np.zeros((len(kept), len(factor)))
    weights[:, kept] = precision / np.sqrt(np.diag(precision))[:, None]
    weights *= factor * np.sqrt(sizes.sum())
    squares = (weights @ moments.grams[SEPARATE:] * weights).sum(axis=2)
    return moments.means @ weights.T, np.log(squares / sizes[:, None] + 0.01) / 2
