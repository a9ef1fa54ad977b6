"""Regression by Cholesky steps, in several fits at once, with the steps kept as a stack.

The last column of every Gram matrix is the target.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import RANK_TOLERANCE
from invcausal._linalg.cholesky import subtract_rows
from invcausal._linalg.jit import kernel, plain, routine
from invcausal._linalg.vectors import dot, fill


class Factor(NamedTuple):
    """The first `depth[0]` of `pivots`, regressed out of each Gram matrix.

    Going back to an earlier step costs nothing, so neighbouring sets share their common part.
    """

    grams: Floats  # (fits, columns, columns)
    tolerance: Floats  # (fits, columns): a column with no more than this left is skipped
    freedom: Ints  # (fits,): no rank can exceed it
    rows: Floats  # (fits, steps, columns): the Cholesky rows; zero for a skipped column
    cross: Floats  # (steps + 1, fits, columns): products with y's residual, ending in the RSS
    left: Floats  # (steps + 1, fits, columns): each column's own residual sum of squares
    rank: Ints  # (steps + 1, fits)
    pivots: Ints
    depth: Ints


def new_factor(
    grams: Floats, freedom: Ints, steps: int, tolerance: float = RANK_TOLERANCE
) -> Factor:
    """An empty factor with room for `steps` columns."""
    fits, columns, _ = grams.shape
    cross, left = np.empty((2, steps + 1, fits, columns))
    cross[0], left[0] = grams[:, -1], np.einsum("fii->fi", grams)
    return Factor(
        grams=grams,
        tolerance=tolerance * left[0],
        freedom=freedom,
        rows=np.empty((fits, steps, columns)),
        cross=cross,
        left=left,
        rank=np.zeros((steps + 1, fits), np.int64),
        pivots=np.zeros(steps, np.int64),
        depth=np.zeros(1, np.int64),
    )


@routine
def restart(factor: Factor) -> None:
    """Empty the factor, after its Gram matrices have been overwritten."""
    factor.depth[0] = 0
    for fit in range(len(factor.grams)):
        gram = factor.grams[fit]
        for j in range(len(gram)):
            factor.cross[0, fit, j], factor.left[0, fit, j] = gram[-1, j], gram[j, j]
            factor.tolerance[fit, j] = RANK_TOLERANCE * gram[j, j]


@routine
def push(factor: Factor, pivot: int) -> None:
    """Regress every column on one more, in every fit."""
    step = factor.depth[0]
    for fit in range(len(factor.grams)):
        rows, row = factor.rows[fit], factor.rows[fit, step]
        left, cross = factor.left[step, fit], factor.cross[step, fit]
        rank = factor.rank[step, fit]
        kept = left[pivot] > factor.tolerance[fit, pivot] and rank < factor.freedom[fit]
        weight = 1 / math.sqrt(left[pivot]) if kept else 0.0
        source = factor.grams[fit, pivot]
        for j in range(len(row)):
            row[j] = source[j]
        subtract_rows(row, rows, plain(0), rows, pivot, step)
        new_left, new_cross = factor.left[step + 1, fit], factor.cross[step + 1, fit]
        target = weight * row[-1]
        for j in range(len(row)):
            row[j] *= weight
            new_left[j] = left[j] - row[j] * row[j]
            new_cross[j] = cross[j] - row[j] * target
        factor.rank[step + 1, fit] = rank + kept
    factor.pivots[step] = pivot
    factor.depth[0] = step + 1


@routine
def place(factor: Factor, starts: Ints, variables: Ints) -> int:
    """Start the factor with these variables, skipping any -1. Returns their number of columns.

    Pivots that are in place already are kept, and so are later ones if all of these are.
    """
    step = 0
    for variable in variables:
        for column in range(starts[variable], starts[variable + 1]):
            if step >= factor.depth[0] or factor.pivots[step] != column:
                factor.depth[0] = step
                push(factor, column)
            step += 1
    return step


@routine
def residual_weights(factor: Factor, fit: int, steps: int, column: int, out: Floats) -> None:
    """The weights on all columns that give `column`'s residual on the first `steps` pivots."""
    fill(out, 0.0)
    out[column] = 1.0
    for step in range(steps - 1, -1, -1):
        row, pivot = factor.rows[fit, step], factor.pivots[step]
        if row[pivot] != 0:
            out[pivot] = -dot(row, out) / row[pivot]


@kernel
def fit_sets(factor: Factor, starts: Ints, sets: Ints, weights: Floats) -> None:
    """For each set, a row of variables padded with -1, the weights of its residual in fit 0."""
    for i in range(len(sets)):
        steps = place(factor, starts, sets[i])
        residual_weights(factor, plain(0), steps, weights.shape[1] - 1, weights[i])
