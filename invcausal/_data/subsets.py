"""Sets of variables, as positions and as masks."""

import numpy as np

from invcausal._data.arrays import Bools

Subset = frozenset[int]


def members(mask: Bools) -> Subset:
    """The positions that a mask marks."""
    return frozenset(np.flatnonzero(mask).tolist())


def mask_of(subset: Subset, variables: int) -> Bools:
    """The mask that marks these positions."""
    mask = np.zeros(variables, bool)
    mask[list(subset)] = True
    return mask
