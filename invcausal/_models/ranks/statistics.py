"""Kolmogorov-Smirnov and rank statistics of each environment against the rest, in one pass.

Each residual becomes an integer that carries its environment in the low bits. numpy sorts those
several times faster than numba can sort anything, and no permutation has to be followed.
"""

import math

from invcausal._data.arrays import Floats, Ints
from invcausal._linalg.jit import inlined, kernel
from invcausal._linalg.vectors import dot


@kernel
def pack(residuals: Floats, codes: Ints, bits: int, keys: Ints) -> None:
    """Round each row of residuals to 2**-42 of its length, and append the environments."""
    for row in range(len(residuals)):
        residual, key = residuals[row], keys[row]
        scale = 2.0 ** min(42, 61 - bits) / (math.sqrt(dot(residual, residual)) + 1e-100)
        for i in range(len(key)):
            key[i] = int(residual[i] * scale) << bits | codes[i]


@inlined
def _end_of_tie(key: Ints, start: int, bits: int) -> int:
    """Residuals one unit apart are tied: equal ones may have been rounded either way."""
    stop = start + 1
    while stop < len(key) and (key[stop] >> bits) - (key[stop - 1] >> bits) <= 1:
        stop += 1
    return stop


@kernel
def kolmogorov_smirnov(keys: Ints, bits: int, sizes: Ints, seen: Ints, out: Floats) -> None:
    """For each row of sorted keys, the largest scaled distance of an environment from the rest.

    An environment's distance peaks just before or just after one of its own rows.
    """
    rows, mask = keys.shape[1], (1 << bits) - 1
    for row in range(len(keys)):
        key, below, widest = keys[row], seen[0], seen[1]
        for e in range(len(sizes)):
            below[e] = widest[e] = 0
        start = 0
        while start < rows:
            stop = _end_of_tie(key, start, bits)
            for i in range(start, stop):
                e = key[i] & mask
                behind = start * sizes[e] - below[e] * rows
                below[e] += 1
                widest[e] = max(widest[e], behind, below[e] * rows - stop * sizes[e])
            start = stop
        out[row] = 0.0
        for e in range(len(sizes)):
            out[row] = max(
                out[row], widest[e] / math.sqrt(sizes[e] * (rows - sizes[e]) * 1.0 * rows)
            )


@kernel
def location_and_scale(keys: Ints, bits: int, sizes: Ints, sums: Floats, out: Floats) -> None:
    """For each row of sorted keys, the largest |z| of Wilcoxon's and Ansari-Bradley's tests."""
    rows, mask = keys.shape[1], (1 << bits) - 1
    for row in range(len(keys)):
        key, location, scale = keys[row], sums[0], sums[1]
        for e in range(len(sizes)):
            location[e] = scale[e] = 0.0
        start, total, squares = 0, 0.0, 0.0
        while start < rows:
            stop = _end_of_tie(key, start, bits)
            score = (start + stop - rows) / 2  # the midrank, less its mean
            for i in range(start, stop):
                location[key[i] & mask] += score
                scale[key[i] & mask] += abs(score)
            total += (stop - start) * abs(score)
            squares += (stop - start) * score * score
            start = stop
        largest, scale_squares = 0.0, squares - total * total / rows
        for e in range(len(sizes)):
            share = sizes[e] * (rows - sizes[e]) / (rows * (rows - 1.0))
            if squares > 0:
                largest = max(largest, location[e] ** 2 / (share * squares))
            if scale_squares > 1e-12 * squares:
                excess = scale[e] - sizes[e] * total / rows
                largest = max(largest, excess**2 / (share * scale_squares))
        out[row] = math.sqrt(largest)
