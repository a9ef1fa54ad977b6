"""CoRe's penalty: the variance of a prediction among rows that share an ID."""

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import Problem
from invcausal._linalg.basis import Basis


def within_variance(data: Problem, groups: Ints, basis: Basis) -> Floats:
    """The mean, over the groups of two rows or more, of that variance as a quadratic form."""
    sizes = np.bincount(groups)
    rows, count = np.flatnonzero(sizes[groups] > 1), np.count_nonzero(sizes > 1)
    groups, values = groups[rows], data.values[:-1].take(rows, axis=1)
    weights, reciprocals = (sizes[groups] * count) ** -0.5, 1 / np.maximum(sizes, 1)
    for column, center, scale in zip(
        values, basis.moments.center, basis.moments.scale, strict=False
    ):
        column -= center
        column -= (np.bincount(groups, column, len(sizes)) * reciprocals).take(groups)
        column *= scale * weights
    return basis.whitener[:-1].T @ (values @ values.T) @ basis.whitener[:-1]
