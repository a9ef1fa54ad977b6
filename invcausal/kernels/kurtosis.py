"""The kurtosis of a set's residuals, from the rows where it must be and from bounds elsewhere.

The linear test needs only the kurtosis' grade, a step on a geometric scale. Kurtosis depends on
the residual's direction alone, so a residual measured once brackets the grade of all those at a
small angle to it, and most sets never touch the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal.data.arrays import Floats, Ints
from invcausal.kernels.jit import routine
from invcausal.kernels.vectors import dot, fill

REFERENCES = 8
_BLOCK = 2048


class Rows(NamedTuple):
    """The data, for residuals of the fit with an intercept per environment."""

    values: Floats  # (columns, rows), in the user's units
    center: Floats
    scale: Floats
    edges: Ints
    gram: Floats
    whitener: Floats  # W with W'W just under the inverse of `gram`
    leverage: Floats  # d[i]**2 <= leverage[i] for any unit vector d in the columns' span
    top_fourth: float  # bounds sum(d**4) likewise
    informative: float  # rows that are not alone in their environment
    step: float  # grade g stands for (kurtosis - 1) / 2 = exp(g * step)
    top_grade: int  # no residual has a higher one


class References(NamedTuple):
    """The residuals measured last, each scaled to unit length and called r."""

    products: Floats  # (references, columns): the columns' products with r
    fourth: Floats  # sum of r**4
    slope: Floats  # bounds sum(r**3 * d) over unit d orthogonal to r in the columns' span
    curvature: Floats  # bounds sum(r**2 * d**2) likewise
    measured: Ints  # how many there have been
    residual: Floats  # scratch, by row
    gradient: Floats  # scratch, by column


def new_references(rows: Rows) -> References:
    """An empty store."""
    columns, length = rows.values.shape
    return References(
        np.zeros((REFERENCES, columns)),
        np.zeros(REFERENCES),
        np.zeros(REFERENCES),
        np.zeros(REFERENCES),
        np.zeros(1, np.int64),
        np.empty(length),
        np.empty(columns),
    )


@routine
def _grade(rows: Rows, fourth: float) -> int:
    inflation = (rows.informative * fourth - 1) / 2
    return min(int(math.log(inflation) / rows.step + 0.5), rows.top_grade) if inflation > 1 else 0


@routine
def _centre_by_environment(vector: Floats, edges: Ints) -> None:
    for e in range(len(edges) - 1):
        part = vector[edges[e] : edges[e + 1]]
        total = 0.0
        for i in range(len(part)):
            total += part[i]
        mean = total / len(part)
        for i in range(len(part)):
            part[i] -= mean


@routine
def measure(rows: Rows, references: References, weights: Floats) -> int:
    """The grade of the residual with these weights, which becomes a reference."""
    residual, gradient = references.residual, references.gradient
    length, columns = len(residual), len(weights)
    for start in range(0, length, _BLOCK):
        part = residual[start : start + _BLOCK]
        fill(part, 0.0)
        for j in range(columns):
            if weights[j] != 0:
                x, center, weight = rows.values[j, start:], rows.center[j], weights[j]
                weight *= rows.scale[j]
                for i in range(len(part)):
                    part[i] += weight * (x[i] - center)
    _centre_by_environment(residual, rows.edges)
    squares = dot(residual, residual)
    if not squares > 1e-20 * rows.gram[-1, -1] + 1e-300:
        return 0

    # Any threshold bounds the curvature, as d**2 sums to 1; this one suits Gaussian tails.
    threshold = max(2 * math.log(length / columns) - 2.6, 1.0) / length
    unit, fourth, curvature = 1 / math.sqrt(squares), 0.0, threshold
    for i in range(length):
        r = residual[i] * unit
        fourth += r * r * r * r
        curvature += (r * r - threshold) * rows.leverage[i] if r * r > threshold else 0.0
        residual[i] = r * r * r
    _centre_by_environment(residual, rows.edges)

    slot = references.measured[0] % len(references.fourth)
    products = references.products[slot]
    for j in range(columns):
        x, center, total = rows.values[j], rows.center[j], 0.0
        for i in range(length):
            total += residual[i] * (x[i] - center)
        products[j] = unit * dot(rows.gram[j], weights)
        gradient[j] = total * rows.scale[j] - fourth * products[j]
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
