"""The mean test's variance where rows are dependent.

The score is sum(w * r), with w as in the sandwich and r the smaller fit's residual. Its variance
comes from its sums over groups, in three ways. Each keeps the level, and the least is used.

1. With r itself, the statistic is self-normalised. That holds however few the groups, but it can
   never exceed their number, so it misses a large change in one of many environments.
2. With the larger fit's residual it is Wald's, and follows Student's law on the groups that make up
   w. The logarithm of the likelihood ratio takes that law to chi-squared.
3. No group can vary more than if all its rows were alike. So the variance for independent rows,
   times a ceiling, will do as well. That carries the search's bounds over to dependent rows.
"""

import math

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.dependence import Dependence
from invcausal._data.problem import Problem
from invcausal._linalg.jit import routine
from invcausal._linalg.sums import product_of_sums

# What is summed over each group: w times the larger fit's residual, w**2, and the leverage.
SCORES, SQUARES, LEVERAGES = 0, 1, 2

_CEILING_LEVEL = 1e-3


@routine
def grouped_variance(dependence: Dependence, sums: Floats, squares: float) -> float:
    """The lesser of the first two variances, for each unit of `squares`, which is sum(w**2)."""
    scores, weights = sums[SCORES], sums[SQUARES]
    of_scores = product_of_sums(dependence, scores, scores)
    of_weights = product_of_sums(dependence, weights, weights)
    variance = of_scores + 2 * product_of_sums(dependence, scores, weights) + of_weights
    # The fit takes at most the sum of a group's leverages from the variance of its score.
    kept = 1 - product_of_sums(dependence, weights, sums[LEVERAGES]) / squares
    if kept > 0 and of_scores > 0:
        variance = min(variance, of_weights / (kept * math.log1p(of_weights / of_scores)))
    return variance / (squares * (1 - dependence.absorbed))


def find_ceilings(data: Problem) -> Floats:
    """By part, the most that dependence can multiply a variance by; infinite with too few groups.

    It allows for the groups that the larger fit of any set uses up, and for Student's law.
    """
    if data.dependence is None:
        return np.ones(2)
    from scipy.special import ndtri, stdtrit

    dependence, columns = data.dependence, len(data.owners)
    pairs = np.unique(data.codes * dependence.size + dependence.groups)
    groups = np.bincount(pairs // dependence.size) / (dependence.lags + 1)
    fitted = 1 + columns * np.array([groups / groups.sum(), np.ones(len(groups))])
    left = groups * (1 - dependence.absorbed) - fitted
    student = (stdtrit(np.maximum(left, 2), _CEILING_LEVEL / 2) / ndtri(_CEILING_LEVEL / 2)) ** 2
    factors = np.where(left > 2, student * groups / np.maximum(left, 2), np.inf)
    return dependence.span * factors.max(axis=1)
