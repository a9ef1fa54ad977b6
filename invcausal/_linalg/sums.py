"""The variance of a sum over dependent rows, for kernels."""

from invcausal._data.arrays import Floats
from invcausal._data.dependence import Dependence
from invcausal._linalg.jit import routine
from invcausal._linalg.vectors import dot, fill


@routine
def variance_of_sum(dependence: Dependence, u: Floats, scratch: Floats) -> float:
    """The variance of sum(u), where row i contributes u[i] and the contributions have mean zero.

    It is the sum of the squares of `independent_sums`. `scratch` has room for `dependence.size`.
    """
    groups, size, lags = dependence.groups, dependence.size, dependence.lags
    if size == 0:
        return dot(u, u)
    sums = scratch[:size]
    fill(sums, 0.0)
    for i in range(len(groups)):
        sums[groups[i]] += u[i]
    if lags == 0:
        return dot(sums, sums)
    window, total = 0.0, 0.0
    for g in range(size + lags):
        window += (sums[g] if g < size else 0.0) - (sums[g - lags - 1] if g > lags else 0.0)
        total += window * window
    return total / (lags + 1)
