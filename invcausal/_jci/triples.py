"""Cooper's triples: a context, a cause and an effect."""

from collections.abc import Callable

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints

# A weak change is easily lost in a test, so the cause must take away all but this share of it.
_MOST_LEFT = 0.1


def screened_off(
    test: Callable[[Ints], Floats],
    context: int,
    changed: Ints,
    alone: Floats,
    causes: int,
    floor: float,
) -> Bools:
    """For each of the first so many `changed` variables, which of them all it is shown to cause.

    `alone` has the log p-value of each one's change. `test` takes rows of nodes (a, b, given...).
    """

    def log_ps(*columns: Ints | int) -> Floats:
        return test(np.column_stack(np.broadcast_arrays(*columns)))

    a, b = np.nonzero(~np.eye(causes, len(changed), dtype=bool))
    given, found = np.full((causes, len(changed)), np.nan), np.zeros((causes, len(changed)), bool)
    given[a, b] = log_ps(changed[b], context, changed[a])
    separates = given > floor
    a, b = np.nonzero(given > np.maximum(floor, _MOST_LEFT * alone))
    one_way = log_ps(changed[a], context, changed[b]) <= floor
    a, b = a[one_way], b[one_way]
    found[a, b] = log_ps(changed[a], changed[b]) <= floor
    # A rival z also screens b off, does not come after a, and leaves nothing between the two.
    pair, z = np.nonzero(separates[:, b].T & ~separates[a, :causes] & (a[:, None] != range(causes)))
    explained = pair[log_ps(changed[a[pair]], changed[b[pair]], changed[z]) > floor]
    found[a[explained], b[explained]] = False
    return found
