"""The kurtosis of a set's residuals, from the rows where it must be and from bounds elsewhere.

The linear test needs only the kurtosis' grade, a step on a geometric scale. Kurtosis depends on
the residual's direction alone, so a residual measured once brackets the grade of all those at a
small angle to it, and most sets never touch the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._linalg.jit import inlined, routine
from invcausal._linalg.vectors import dot, fill

REFERENCES = 8
_BLOCK = 512


class Rows(NamedTuple):
    """The data, for residuals of the fit with an intercept per environment."""

    values: Floats  # (columns, rows), in the user's units
    center: Floats
    scale: Floats
    means: Floats
    edges: Ints
    gram: Floats
    whitener: Floats  # W with W'W just under the inverse of `gram`
    leverage: Floats  # d[i]**2 <= leverage[i] for any unit vector d in the columns' span
    top_fourth: float  # bounds sum(d**4) likewise
    informative: float  # rows that are not alone in their environment
    step: float  # grade g stands for (kurtosis - 1) / 2 = exp(g * step)
    top_grade: int  # no residual has a higher one


class Allowances(NamedTuple):
    """What the linear test needs beyond the Gram matrices."""

    rows: Rows
    discount: Floats  # (grades, ranks, parts): each statistic's factor under heavy tails
    least_variance: float  # an environment's variance counts as at least this
    least_rss: float  # below this, a sum of squares is rounding


class References(NamedTuple):
    """The residuals measured last, each scaled to unit length and called r."""

    products: Floats  # (references, columns): the columns' products with r
    fourth: Floats  # sum of r**4
    slope: Floats  # bounds sum(r**3 * d) over unit d orthogonal to r in the columns' span
    curvature: Floats  # bounds sum(r**2 * d**2) likewise
    measured: Ints  # how many there have been
    residual: Floats  # scratch, for a block of rows
    gradient: Floats  # scratch, by column


def new_references(rows: Rows) -> References:
    """An empty store."""
    columns = len(rows.values)
    return References(
        np.zeros((REFERENCES, columns)),
        np.zeros(REFERENCES),
        np.zeros(REFERENCES),
        np.zeros(REFERENCES),
        np.zeros(1, np.int64),
        np.empty(_BLOCK),
        np.empty(columns),
    )


@inlined
def grade_of(kurtosis: float, step: float, top_grade: int) -> int:
    """The nearest grade."""
    inflation = (kurtosis - 1) / 2
    return min(int(math.log(inflation) / step + 0.5), top_grade) if inflation > 1 else 0


@routine
def _grade(rows: Rows, fourth: float) -> int:
    return grade_of(rows.informative * fourth, rows.step, rows.top_grade)


@routine
def measure(rows: Rows, references: References, weights: Floats) -> int:
    """The grade of the residual with these weights, which becomes a reference.

    It takes the rows a block at a time, so that each is read from memory once.
    """
    slot, edges = references.measured[0] % REFERENCES, rows.edges
    products, gradient = references.products[slot], references.gradient
    length, columns, expected = edges[-1], len(weights), 0.0
    for j in range(columns):
        gradient[j] = dot(rows.gram[j], weights)
        expected += weights[j] * gradient[j]
    if not expected > 1e-14 * rows.gram[-1, -1] + 1e-150:
        return 0
    unit = 1 / math.sqrt(expected)
    for j in range(columns):
        products[j], gradient[j] = unit * gradient[j], 0.0

    # Any threshold bounds the curvature, as d**2 sums to 1; this one suits Gaussian tails.
    threshold = max(2 * math.log(length / columns) - 2.6, 1.0) / length
    squares, fourth, curvature, e = 0.0, 0.0, threshold, 0
    for start in range(0, length, _BLOCK):
        block = references.residual[: min(_BLOCK, length - start)]
        fill(block, 0.0)
        for j in range(columns):
            if weights[j] != 0:
                x, center = rows.values[j, start:], rows.center[j]
                weight = unit * weights[j] * rows.scale[j]
                for i in range(len(block)):
                    block[i] += weight * (x[i] - center)
        first = 0
        while first < len(block):
            stop = min(edges[e + 1] - start, len(block))
            part, leverage, means = block[first:stop], rows.leverage[start + first :], rows.means[e]
            mean, cubes = unit * dot(weights, means), 0.0
            for i in range(len(part)):
                r = part[i] - mean
                part[i] = r * r * r
                squares, cubes, fourth = squares + r * r, cubes + part[i], fourth + r * part[i]
                curvature += (r * r - threshold) * leverage[i] if r * r > threshold else 0.0
            for j in range(columns):
                gradient[j] -= cubes * means[j]
            first, e = stop, e + (start + stop == edges[e + 1])
        for j in range(columns):
            x, center, total = rows.values[j, start:], rows.center[j], 0.0
            for i in range(len(block)):
                total += block[i] * (x[i] - center)
            gradient[j] += total * rows.scale[j]
    for j in range(columns):
        gradient[j] -= fourth * products[j]
    fourth /= squares**2  # the Gram matrix gives the length less exactly than the rows
    slope = 0.0
    for j in range(columns):
        slope += dot(rows.whitener[j], gradient) ** 2
    references.fourth[slot] = fourth
    references.slope[slot] = math.sqrt(slope)
    references.curvature[slot] = min(curvature, math.sqrt(fourth * rows.top_fourth))
    references.measured[0] += 1
    return _grade(rows, fourth)


@routine
def nearest(references: References, weights: Floats, squares: float) -> tuple[int, float]:
    """The reference closest to a residual with this sum of squares, and the angle to it."""
    slot, overlap = 0, 0.0
    for candidate in range(min(references.measured[0], len(references.fourth))):
        product = abs(dot(references.products[candidate], weights))
        if product > overlap:
            slot, overlap = candidate, product
    if not squares > 0:
        return slot, math.pi / 2
    return slot, math.acos(min(overlap / math.sqrt(squares), 1.0))


@routine
def grades_near(rows: Rows, references: References, slot: int, angle: float) -> tuple[int, int]:
    """The lowest and highest grade of a residual within `angle` of a reference.

    Such a residual is a multiple of r + t * d, with d a unit vector orthogonal to r and t at most
    tan(angle). Expand sum((r + t * d)**4) in t and bound each term; the cubic one by
    Cauchy-Schwarz between its neighbours. Dividing by the length, (1 + t**2)**2, takes at least
    2 * t**2 * fourth off. From below, the sum is convex in t.
    """
    if not angle < 1.2:
        return 0, rows.top_grade
    t = math.tan(angle + 1e-5)
    fourth, slope = references.fourth[slot], references.slope[slot]
    curvature, top = references.curvature[slot], rows.top_fourth
    quadratic, cubic = max(6 * curvature - 2 * fourth, 0.0), 4 * math.sqrt(curvature * top)
    rise = 4 * slope * t + t * t * (quadratic + t * (cubic + t * top))
    lowest = (fourth - 4 * slope * t) / (1 + t * t) ** 2
    return _grade(rows, lowest), _grade(rows, fourth + rise)
