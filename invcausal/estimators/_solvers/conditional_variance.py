"""CoRe's penalty: the variance of a prediction among rows that share an ID."""

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import Problem
from invcausal._linalg.basis import Basis


def within_variance(data: Problem, groups: Ints, basis: Basis) -> Floats:
    """The mean, over the groups of two rows or more, of that variance as a quadratic form.

    Rows count by their weights, and a group by the mean of its rows'.
    """
    sizes = np.bincount(groups)
    rows = np.flatnonzero(sizes[groups] > 1)
    groups, values = groups[rows], data.values[:-1].take(rows, axis=1)
    own = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    shares = own / sizes[groups]
    weights = np.sqrt(shares / shares.sum())
    reciprocals = 1 / np.maximum(np.bincount(groups, own, len(sizes)), 1e-300)
    for column, center, scale in zip(
        values, basis.moments.center, basis.moments.scale, strict=False
    ):
        column -= center
        column -= (np.bincount(groups, own * column, len(sizes)) * reciprocals).take(groups)
        column *= scale * weights
    return basis.whitener[:-1].T @ (values @ values.T) @ basis.whitener[:-1]
