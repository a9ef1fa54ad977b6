"""CoRe's penalty: the variance of a prediction among rows that share an ID."""

import numpy as np
from scipy.sparse import csr_array

from invcausal.data.arrays import Floats, Ints
from invcausal.data.dataset import Dataset
from invcausal.solvers.basis import Basis


def within_variance(data: Dataset, groups: Ints, basis: Basis) -> Floats:
    """The mean, over the groups of two rows or more, of that variance as a quadratic form."""
    rows = np.flatnonzero(np.bincount(groups)[groups] > 1)
    _, codes, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    values = (data.values[:-1].T[rows] - basis.moments.center[:-1]) * basis.moments.scale[:-1]
    averaging = csr_array(
        (1 / sizes[codes], (codes, np.arange(len(rows)))), (len(sizes), len(rows))
    )
    values -= (averaging @ values)[codes]
    values /= np.sqrt(sizes[codes] * len(sizes))[:, None]
    return basis.whitener[:-1].T @ (values.T @ values) @ basis.whitener[:-1]
