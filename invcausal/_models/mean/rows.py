"""Passes through the rows, a block at a time, with each column centred in its environment."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.dependence import INDEPENDENT, Dependence
from invcausal._data.moments import Moments
from invcausal._data.problem import Problem
from invcausal._linalg.cholesky import subtract_rows
from invcausal._linalg.jit import inlined, plain, routine, spliced
from invcausal._linalg.vectors import add_products, aligned, fill
from invcausal._models.mean.ceilings import find_ceilings, find_spanning_ceiling

BLOCK = 256

# Past this leverage a residual says too little of its row's noise to be scaled up any further.
MOST_LEVERAGE = 0.75


class Rows(NamedTuple):
    """The columns of a weighted regression, as its Gram matrices have them. The last is y."""

    values: Floats  # (any, rows)
    sources: Ints  # for each column but y, its place in `values`
    response: Floats
    centers: Floats  # (environments, columns), in the units of `values`
    scale: Floats  # from those units to the Gram matrices'
    means: Floats  # (environments, columns): the centres less the overall one, scaled
    edges: Ints
    roots: Floats  # the square root of each row's weight
    totals: Floats  # each environment's sum of weights
    dependence: Dependence = INDEPENDENT
    inflation: Floats = np.empty(0)  # as from `inflation_of`
    ceilings: Floats = np.full(2, np.inf)  # by part, as from `find_ceilings`
    spanning: Floats = np.array([np.inf, 0.0])  # as from `find_spanning_ceiling`


def least_squares_rows(data: Problem, moments: Moments) -> Rows:
    """The rows of least squares, with the problem's own weights."""
    ceilings = find_ceilings(data)
    return Rows(
        values=data.values,
        sources=np.arange(len(data.values)),
        response=data.y,
        centers=moments.center + moments.means / moments.scale,
        scale=moments.scale,
        means=moments.means,
        edges=data.edges,
        roots=np.ones(data.rows) if data.weights is None else np.sqrt(data.weights),
        totals=data.totals,
        dependence=data.dependence or INDEPENDENT,
        inflation=inflation_of(data),
        ceilings=ceilings,
        spanning=find_spanning_ceiling(data, ceilings),
    )


def inflation_of(data: Problem) -> Floats:
    """The factor on each residual for the noise that went with the controls; empty if none did."""
    if data.absorbed is None:
        return np.empty(0)
    return (1 - np.minimum(data.absorbed, MOST_LEVERAGE)) ** -0.5


def new_block(columns: int) -> Floats:
    """Room for a block of so many columns, and two more vectors."""
    return aligned(columns + 2, BLOCK + 8)  # a power of two would crowd the same cache sets


@spliced  # only so can a routine return an array
def _source(rows: Rows, column: int, start: int) -> Floats:
    if column == len(rows.scale) - 1:
        return rows.response[start:]
    return rows.values[rows.sources[column], start:]


@inlined
def load(rows: Rows, e: int, start: int, column: int, roots: Floats, out: Floats) -> None:
    """Fill `out` with a column from row `start` of environment e: centred, and times `roots`."""
    x, center, scale = _source(rows, column, start), rows.centers[e, column], rows.scale[column]
    own = roots[start:]
    for i in range(len(out)):
        out[i] = (x[i] - center) * scale * own[i]


@routine
def combine(rows: Rows, e: int, start: int, weights: Floats, offset: float, out: Floats) -> None:
    """Fill `out` with `offset` plus the centred columns times `weights`, from row `start`."""
    fill(out, offset)
    for column in range(len(weights)):
        if weights[column] != 0:
            x, center = _source(rows, column, start), rows.centers[e, column]
            weight = weights[column] * rows.scale[column]
            for i in range(len(out)):
                out[i] += weight * (x[i] - center)


@routine
def add_leverage(
    rows: Rows, e: int, start: int, factor: Floats, pivots: Ints, block: Floats, out: Floats
) -> None:
    """Add to `out` each row's leverage in a regression on the pivots, given its Cholesky rows.

    `block` is left with the orthonormal columns.
    """
    for step in range(len(pivots)):
        z, pivot = block[step, : len(out)], pivots[step]
        load(rows, e, start, pivot, rows.roots, z)
        subtract_rows(z, block, plain(0), factor, pivot, step)
        unit = 1 / factor[step, pivot] if factor[step, pivot] != 0 else 0.0
        for i in range(len(z)):
            z[i] *= unit
            out[i] += z[i] * z[i]


@routine
def add_gram(rows: Rows, e: int, columns: Ints, roots: Floats, block: Floats, out: Floats) -> None:
    """Add environment e's Gram matrix of these columns and a constant to an upper triangle.

    Each row is taken times its entry of `roots`.
    """
    for start in range(rows.edges[e], rows.edges[e + 1], BLOCK):
        length, own = min(BLOCK, rows.edges[e + 1] - start), roots[start:]
        for j in range(len(columns)):
            load(rows, e, start, columns[j], roots, block[j, :length])
        constant = block[len(columns)]
        for i in range(length):
            constant[i] = own[i]
        add_products(block, len(columns) + 1, length, out)
