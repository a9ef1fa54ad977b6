"""A close upper bound on a set's sandwich variance that does not read the rows.

With each row's greatest leverage in place of its own, sum(w**2 * r**2) is a polynomial in the
coefficients of w and r. Its terms are the columns' fourth moments, which are the same for all sets.
Columns i <= j are pair number j * (j + 1) / 2 + i, so the pairs without y come first.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import POOLED, WITHIN
from invcausal._linalg.factor import Factor, residual_weights
from invcausal._linalg.jit import inlined, kernel, routine
from invcausal._linalg.vectors import dot, fill
from invcausal._models.mean.rows import Rows, load
from invcausal._models.mean.sandwich import HIGHEST_POWER
from invcausal._models.mean.spaces import Spaces, spaces_of, stretch
from invcausal._models.nested.statistics import INTERCEPTS, SLOPES

_LENGTH = 504  # of a block of rows; a power of two would crowd the same cache sets
_ROUNDING = 1e-13  # of the sum of the terms' sizes, which Hölder's inequality bounds


class FourthMoments(NamedTuple):
    """A row for each pair of the residual's columns, and a column for each pair of w's."""

    shared: Floats  # space 0: the pairs; then for each intercept, with each column and with itself
    separate: Floats  # (environments, pairs, pairs without y)
    norms: Floats  # (spaces, columns): the fourth root of each column's own moment


class Terms(NamedTuple):
    """Scratch for one set."""

    columns: Ints  # the set's, then y
    smaller: Floats  # the weights of the smaller fit's residual
    weights: Floats  # (2, columns)
    pairs: Ints
    coefficients: Floats  # by entry of `pairs`
    image: Floats  # by column of a table


def count_pairs(columns: int) -> int:
    """How many pairs so many columns make, each with itself included."""
    return columns * (columns + 1) // 2


def no_fourth_moments() -> FourthMoments:
    """For a scan that is better off reading the rows."""
    return FourthMoments(np.empty((0, 0)), np.empty((0, 0, 0)), np.empty((0, 0)))


def new_terms(moments: FourthMoments) -> Terms:
    """Room to use these moments."""
    columns, (pairs, width) = moments.norms.shape[1], moments.shared.shape
    return Terms(
        np.empty(columns, np.int64),
        np.empty(columns),
        np.empty((2, columns)),
        np.zeros(pairs + 3, np.int64),
        np.empty(pairs + 3),
        np.empty(width),
    )


@kernel
def _multiply_pairs(rows: Rows, e: int, start: int, factors: Floats, out: Floats) -> None:
    """For some rows, each pair's product, each column but y, and a constant: all stretched."""
    columns, pair, own, roots = len(rows.scale), 0, factors[start:], rows.roots[start:]
    singles = out[len(out) - columns :]
    for j in range(columns):
        load(rows, e, start, j, rows.roots, singles[j])
        for i in range(j + 1):
            product, one, other = out[pair], singles[i], singles[j]
            for n in range(len(product)):
                product[n] = one[n] * other[n] * own[n]
            pair += 1
    constant = singles[-1]
    for n in range(len(constant)):
        constant[n] = roots[n]
    for j in range(columns):
        single = singles[j]
        for n in range(len(single)):
            single[n] *= own[n] * roots[n]


def take_fourth_moments(spaces: Spaces) -> FourthMoments:
    """Two matrix products for each block of rows."""
    rows, edges = spaces.rows, spaces.rows.edges.tolist()
    environments, columns = rows.centers.shape
    pairs, inner = count_pairs(columns), count_pairs(columns - 1)
    shared = np.zeros((pairs, inner + environments * columns))
    separate, own_moments = (
        np.zeros((environments, pairs, inner)),
        np.zeros((environments + 1, pairs)),
    )
    most = stretch(spaces, HIGHEST_POWER)
    buffer = np.empty((pairs + columns) * _LENGTH)
    for e in range(environments):
        for start in range(edges[e], edges[e + 1], _LENGTH):
            length = min(_LENGTH, edges[e + 1] - start)
            block = buffer[: (pairs + columns) * length].reshape(-1, length)
            _multiply_pairs(rows, e, start, most[INTERCEPTS], block)
            products = (block @ block.T)[:pairs]
            shared[:, :inner] += products[:, :inner]
            shared[:, inner + e * columns :][:, :columns] += products[:, pairs:]
            own_moments[0] += products.diagonal()
            _multiply_pairs(rows, e, start, most[SLOPES], block)
            products = block[:pairs] @ block[:pairs].T
            separate[e] += products[:, :inner]
            own_moments[1 + e] += products.diagonal()
    squares = np.cumsum(np.arange(1, columns + 1)) - 1
    return FourthMoments(shared, separate, np.ascontiguousarray(own_moments[:, squares] ** 0.25))


@inlined
def _list_pairs(terms: Terms, weights: Floats, count: int) -> int:
    """The terms of a square, of the first so many columns with these weights. Returns how many."""
    columns, listed = terms.columns, 0
    for b in range(count):
        j = columns[b]
        for a in range(b + 1):
            terms.pairs[listed] = j * (j + 1) // 2 + columns[a]
            terms.coefficients[listed] = (2 if a < b else 1) * weights[j] * weights[columns[a]]
            listed += 1
    return listed


@routine
def _weighted_squares(
    table: Floats, norms: Floats, terms: Terms, steps: int, intercepts: float
) -> float:
    """Sum(w**2 * r**2) without intercepts, and the most that rounding can have taken off it.

    `terms.weights` has those of w and r, and `intercepts` bounds the norm of w's intercepts.
    """
    w, r, pairs, shares = terms.weights[0], terms.weights[1], terms.pairs, terms.coefficients
    listed, image = _list_pairs(terms, r, steps + 1), terms.image[: table.shape[1]]
    fill(shares[listed : listed + 3], 0.0)
    fill(image, 0.0)
    for i in range(0, listed, 4):  # four at a time, to load and store less
        a, b, c, d = table[pairs[i]], table[pairs[i + 1]], table[pairs[i + 2]], table[pairs[i + 3]]
        of_a, of_b, of_c, of_d = shares[i], shares[i + 1], shares[i + 2], shares[i + 3]
        for j in range(len(image)):
            image[j] += of_a * a[j] + of_b * b[j] + of_c * c[j] + of_d * d[j]
    total, size_of_w, size_of_r = 0.0, intercepts, 0.0
    for i in range(_list_pairs(terms, w, steps)):
        total += shares[i] * image[pairs[i]]
    for j in range(len(w)):
        size_of_w, size_of_r = size_of_w + abs(w[j]) * norms[j], size_of_r + abs(r[j]) * norms[j]
    return total + _ROUNDING * (size_of_w * size_of_r) ** 2


@routine
def variance_bound(
    spaces: Spaces, moments: FourthMoments, terms: Terms, factor: Factor, steps: int, part: int
) -> float:
    """At least `sandwich_variance`, for the factor's first pivots."""
    w, r, columns, means = terms.weights[0], terms.weights[1], terms.columns, spaces.rows.means
    target, smaller = len(w) - 1, POOLED if part == INTERCEPTS else WITHIN
    for i in range(steps + 1):  # by insertion, in order
        column, place = factor.pivots[i] if i < steps else target, i
        while place and columns[place - 1] > column:
            columns[place], place = columns[place - 1], place - 1
        columns[place] = column
    residual_weights(factor, smaller, steps, target, terms.smaller)
    squares, weighted, largest = factor.cross[steps, smaller, -1], 0.0, 0.0
    for e in range(len(means) if part == INTERCEPTS else 0):
        largest = max(largest, abs(dot(terms.smaller, means[e])))
    for space in spaces_of(spaces, part):
        residual_weights(factor, WITHIN + space, steps, target, r)
        for j in range(len(w)):
            w[j] = terms.smaller[j] - r[j]
        squares -= factor.cross[steps, WITHIN + space, -1]
        table = moments.separate[space - 1] if space else moments.shared
        intercepts = 4 * largest * math.sqrt(math.sqrt(len(spaces.rows.roots)))
        weighted += _weighted_squares(table, moments.norms[space], terms, steps, intercepts)
    for e in range(len(means) if part == INTERCEPTS else 0):
        own = terms.image[moments.separate.shape[2] + e * len(w) :]
        intercept = dot(terms.smaller, means[e])
        weighted += intercept * (2 * dot(w[:target], own) + intercept * own[target])
    if not squares > spaces.least_rss:
        return math.inf
    variance = weighted / (squares - spaces.least_rss) + spaces.hidden[part] * squares
    return spaces.rows.ceilings[part] * variance
