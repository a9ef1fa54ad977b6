"""The mean test's variance where rows are dependent.

The score is sum(w * r), with w as in the sandwich and r the smaller fit's residual. Its variance
comes from its sums over groups, in three ways. Each keeps the level, and the least is used.

1. With r itself, the statistic is self-normalised. That holds however few the groups, but it can
   never exceed their number, so it misses a large change in one of many environments.
2. With the larger fit's residual it is Wald's, and follows Student's law on the groups that make up
   w. The logarithm of the likelihood ratio takes that law to chi-squared.
3. No group can vary more than if all its rows were alike. So the variance for independent rows,
   times a ceiling, will do as well. That carries the search's bounds over to dependent rows.

The first two are at least what they would be if every group had an effect of the usual size. An
environment of a few groups may well be calm by chance, or have no events.
"""

import math

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import Dependence
from invcausal._linalg.jit import routine
from invcausal._linalg.sums import product_of_sums

# What is summed over each group. Here e is the larger fit's residual, and 1 the root of a weight.
KINDS = 6
W_E, W_W, LEVERAGE, ONE_E, ONE_W, ONE_ONE = range(KINDS)


@routine
def add_rows(
    groups: Ints, roots: Floats, w: Floats, residual: Floats, leverage: Floats, sums: Floats
) -> None:
    """Add as many rows as `w` has to the sums of their groups."""
    for i in range(len(w)):
        group = groups[i]
        sums[W_E, group] += w[i] * residual[i]
        sums[W_W, group] += w[i] * w[i]
        sums[LEVERAGE, group] += leverage[i]
        sums[ONE_E, group] += roots[i] * residual[i]
        sums[ONE_W, group] += roots[i] * w[i]
        sums[ONE_ONE, group] += roots[i] * roots[i]


@routine
def grouped_variance(dependence: Dependence, sums: Floats, squares: float) -> float:
    """The lesser of the first two variances, for each unit of `squares`, which is sum(w**2)."""
    effects = product_of_sums(dependence, sums[ONE_E], sums[ONE_E])
    effects /= product_of_sums(dependence, sums[ONE_ONE], sums[ONE_ONE])
    usual = effects * product_of_sums(dependence, sums[ONE_W], sums[ONE_W])
    of_noise = product_of_sums(dependence, sums[W_E], sums[W_E])
    of_fit = product_of_sums(dependence, sums[W_W], sums[W_W])
    variance = of_noise + 2 * product_of_sums(dependence, sums[W_E], sums[W_W]) + of_fit
    variance, of_noise = max(variance, usual), max(of_noise, usual)
    # The fit takes at most the sum of a group's leverages from the variance of its score.
    kept = 1 - product_of_sums(dependence, sums[W_W], sums[LEVERAGE]) / squares
    if kept > 1e-9 and of_noise > 0:
        variance = min(variance, of_fit / (kept * math.log1p(of_fit / of_noise)))
    return variance / (squares * (1 - dependence.absorbed))
