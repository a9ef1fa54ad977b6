"""Small operations on vectors, written so that they vectorise."""

import math

import numpy as np

from invcausal.data.arrays import Floats
from invcausal.kernels.jit import inlined, routine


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


@inlined
def ordered(x: float) -> int:
    """An integer that sorts as x does: the least of integers vectorises, that of floats not."""
    bits = np.float64(x).view(np.int64)
    return bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)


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
