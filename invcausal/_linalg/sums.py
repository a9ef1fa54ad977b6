"""The variance of a sum over dependent rows, for kernels."""

from invcausal._data.arrays import Floats
from invcausal._data.dependence import Dependence
from invcausal._linalg.jit import inlined, plain, routine
from invcausal._linalg.vectors import dot, fill


@inlined
def add_to_groups(dependence: Dependence, start: int, u: Floats, sums: Floats) -> None:
    """Add the contributions of the rows from `start` on to their groups' sums."""
    groups = dependence.groups[start:]
    for i in range(len(u)):
        sums[groups[i]] += u[i]


@routine
def product_of_sums(dependence: Dependence, a: Floats, b: Floats) -> float:
    """The sum of a[g] * b[h] over groups, with Bartlett's weight for the lag from g to h."""
    size, lags = dependence.size, dependence.lags
    if lags == 0:
        return dot(a[:size], b)
    of_a, of_b, total = 0.0, 0.0, 0.0
    for g in range(size + lags):  # sums over a moving window
        gone = g - lags - 1
        of_a += (a[g] if g < size else 0.0) - (a[gone] if gone >= 0 else 0.0)
        of_b += (b[g] if g < size else 0.0) - (b[gone] if gone >= 0 else 0.0)
        total += of_a * of_b
    return total / (lags + 1)


@routine
def variance_of_sum(dependence: Dependence, u: Floats, scratch: Floats) -> float:
    """The variance of sum(u), where row i contributes u[i] and the contributions have mean zero.

    It is the sum of the squares of `independent_sums`. `scratch` has room for `dependence.size`.
    """
    if dependence.size == 0:
        return dot(u, u)
    fill(scratch[: dependence.size], 0.0)
    add_to_groups(dependence, plain(0), u[: len(dependence.groups)], scratch)
    return product_of_sums(dependence, scratch, scratch) / (1 - dependence.absorbed)
