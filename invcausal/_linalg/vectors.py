"""Small operations on vectors, written so that they vectorise; and sums over dependent rows."""

import math

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.dependence import Dependence
from invcausal._linalg.jit import inlined, routine


def aligned(*shape: int) -> Floats:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    buffer = np.empty(size + 7)
    start = -buffer.__array_interface__["data"][0] // 8 % 8
    return buffer[start : start + size].reshape(shape)


@routine
def fill(vector: Floats, value: float) -> None:
    for i in range(len(vector)):
        vector[i] = value


@routine
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@routine
def add_products(block: Floats, count: int, length: int, out: Floats) -> None:
    """Add the products of a block's first `count` rows, so far along, to an upper triangle."""
    last = count - 1
    for i in range(0, count, 2):  # two rows by four, to load less; past the end, the last repeats
        a, b = block[i, :length], block[min(i + 1, last)]
        for j in range(i, count, 4):
            p, q = block[j], block[min(j + 1, last)]
            r, s = block[min(j + 2, last)], block[min(j + 3, last)]
            ap = aq = ar = as_ = bp = bq = br = bs = 0.0
            for n in range(len(a)):
                ap = ap + a[n] * p[n]
                aq = aq + a[n] * q[n]
                ar = ar + a[n] * r[n]
                as_ = as_ + a[n] * s[n]
                bp = bp + b[n] * p[n]
                bq = bq + b[n] * q[n]
                br = br + b[n] * r[n]
                bs = bs + b[n] * s[n]
            with_a, with_b = (ap, aq, ar, as_), (bp, bq, br, bs)
            for k in range(min(4, count - j)):
                out[i, j + k] += with_a[k]
                if j + k > i:
                    out[i + 1, j + k] += with_b[k]


@inlined
def ordered(x: float) -> int:
    """An integer that sorts as x does: the least of integers vectorises, that of floats not."""
    bits = np.float64(x).view(np.int64)
    return int(bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF))


@inlined
def unordered(key: int) -> float:
    """The inverse of `ordered`."""
    return np.int64(key ^ (key >> 63 & 0x7FFFFFFFFFFFFFFF)).view(np.float64)


@routine
def minimum(vector: Floats) -> float:
    least = ordered(vector[0])
    for i in range(len(vector)):
        least = min(least, ordered(vector[i]))
    return unordered(least)


@inlined
def log(x: float) -> float:
    """The logarithm of a positive normal number, in a form that vectorises, unlike math.log."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a mantissa within sqrt(2) of 1
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    u = (mantissa - 1) / (mantissa + 1)
    v = u * u
    series = 1 / 11 + v * (1 / 13 + v * (1 / 15 + v * (1 / 17 + v / 19)))
    series = 1 + v * (1 / 3 + v * (1 / 5 + v * (1 / 7 + v * (1 / 9 + v * series))))
    return exponent * math.log(2.0) + 2 * u * series


@inlined
def exp(x: float) -> float:
    """The exponential of x, held within +-300, in a form that vectorises, unlike math.exp."""
    x = x if x > -300.0 else -300.0
    x = x if x < 300.0 else 300.0
    power = np.int64(x / math.log(2.0) + 1023.5)  # the biased exponent of the nearest power of two
    u = x - (power - 1023) * math.log(2.0)
    series = 1 / 5040 + u * (1 / 40320 + u * (1 / 362880 + u * (1 / 3628800 + u / 39916800)))
    series = 1 / 6 + u * (1 / 24 + u * (1 / 120 + u * (1 / 720 + u * series)))
    return (1 + u * (1 + u * (0.5 + u * series))) * np.int64(power << 52).view(np.float64)


# --------------------------------------------------------------------------------------------------
# The variance of a sum over dependent rows, for kernels.
# --------------------------------------------------------------------------------------------------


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
    add_to_groups(dependence, 0, u[: len(dependence.groups)], scratch)
    return product_of_sums(dependence, scratch, scratch) / (1 - dependence.absorbed)
