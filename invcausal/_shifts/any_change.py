"""Do the environments differ at all? A test that no tail or outlier can fool."""

import math

import numpy as np

from invcausal._data.moments import POOLED, Moments
from invcausal._data.problem import Problem
from invcausal._linalg.tails import CHI_SQUARED, log_tail


def any_change_pvalue(data: Problem, moments: Moments) -> float:
    """For equal laws of every column in all environments.

    It compares each environment's mean of a bounded function of a column, and of its square. For
    shuffled labels those means are close to normal, whatever the column's law. `moments` say how
    many independent rows the data are worth.
    """
    spreads = np.sqrt(np.diag(moments.grams[POOLED]) / data.rows)
    largest = 0.0
    for column in np.flatnonzero(spreads).tolist():
        scores = moments.standardise(data, [column])[0]
        scores /= spreads[column] + np.abs(scores)
        for own in (scores, scores * scores):
            own = own - own.mean()
            between = (np.add.reduceat(own, data.edges[:-1]) ** 2 / data.sizes).sum()
            largest = max(largest, (moments.rows.sum() - 1) * between / (own @ own + 1e-9))
    smallest = math.exp(log_tail(largest, len(data.sizes) - 1.0, CHI_SQUARED))
    return min(2 * len(spreads) * smallest, 1.0)
