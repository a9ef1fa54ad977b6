"""The rows that a set is chosen on: without wild values."""

import numpy as np

from invcausal._data.messages import count, listing, warn
from invcausal._data.problem import Problem

# A wild value is so many times as far from its environment's median as all but this share of rows.
_WILD, _FURTHEST = 10.0, 0.02


def without_wild_rows(data: Problem) -> Problem:
    """One wild value can hold nearly all of a column's variance, and so hide what it goes with."""
    wild, names = np.zeros(data.rows, bool), []
    for name, column in zip([*data.owners, None], data.values, strict=True):
        medians = [np.median(own) for own in np.split(column, data.edges[1:-1])]
        distances = np.abs(column - np.repeat(medians, data.sizes))
        if (apart := distances[distances > 0]).size > 2:
            far = distances / _WILD > np.quantile(apart, 1 - _FURTHEST, method="lower")
            wild |= far
            names += [data.target if name is None else data.names[name]] * bool(far.any())
    wild &= np.logical_or.reduceat(~wild, data.edges[:-1])[data.codes]  # no environment is emptied
    if not wild.any():
        return data
    warn(
        f"Set aside {count(int(wild.sum()), 'row')} with wild values of {listing(names)}, at the "
        f"positions {listing(np.sort(data.source_rows[wild]).tolist())}."
    )
    return data.take(np.flatnonzero(~wild))
