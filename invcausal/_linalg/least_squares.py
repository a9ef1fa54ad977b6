"""Least squares on Gram matrices, by Cholesky steps.

One step regresses every column on one more. It leaves a row of the Cholesky factor: the products
of the new orthonormal direction with each column. A redundant column's row is zero. Whole
factorisations, the fits of lists of sets, and the passes through the rows all take this one step.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._linalg.jit import inlined, kernel, routine
from invcausal._linalg.vectors import dot, fill

# A contrast that puts more than this on a redundant column is not identified.
ALIASED = 1e-4


@inlined
def subtract_rows(
    out: Floats, rows: Floats, first: int, shares: Floats, pivot: int, count: int
) -> None:
    """Take from `out` each of `count` rows, from column `first`, times its `shares[:, pivot]`."""
    for i in range(count % 4):
        row, share = rows[i, first:], shares[i, pivot]
        for j in range(len(out)):
            out[j] -= share * row[j]
    for i in range(count % 4, count, 4):  # four at a time, to load and store less
        a, b, c, d = rows[i, first:], rows[i + 1, first:], rows[i + 2, first:], rows[i + 3, first:]
        of_a, of_b = shares[i, pivot], shares[i + 1, pivot]
        of_c, of_d = shares[i + 2, pivot], shares[i + 3, pivot]
        for j in range(len(out)):
            out[j] -= of_a * a[j] + of_b * b[j] + of_c * c[j] + of_d * d[j]


@routine
def cholesky(matrix: Floats, pivots: int, width: int, tolerance: float) -> int:
    """Factor the first `pivots` rows of an upper triangle in place, and return their rank.

    Further columns, up to `width`, are solved for on the way. A column is redundant if no more
    than `tolerance` of its diagonal entry is left.
    """
    rank = 0
    for i in range(pivots):
        row, whole = matrix[i, i:width], matrix[i, i]
        subtract_rows(row, matrix, i, matrix, i, i)
        kept = row[0] > tolerance * abs(whole) + 1e-280
        unit = 1 / math.sqrt(row[0]) if kept else 0.0
        for j in range(len(row)):
            row[j] *= unit
        rank += kept
    return rank


@routine
def solve_forward(rows: Floats, vector: Floats) -> bool:
    """Turn products with the columns into products with the orthonormal directions, in place.

    Returns False if a redundant column's product does not follow from the others'.
    """
    solvable = True
    for i in range(len(vector)):
        solvable &= rows[i, i] != 0 or abs(vector[i]) <= ALIASED
        vector[i] = share = vector[i] / rows[i, i] if rows[i, i] != 0 else 0.0
        later, row = vector[i + 1 :], rows[i, i + 1 :]
        for j in range(len(later)):
            later[j] -= share * row[j]
    return solvable


@routine
def solve_backward(rows: Floats, vector: Floats) -> None:
    """Turn weights on the orthonormal directions into weights on the columns, in place."""
    for i in range(len(vector) - 1, -1, -1):
        left = vector[i]
        for j in range(i + 1, len(vector)):
            left -= rows[i, j] * vector[j]
        vector[i] = left / rows[i, i] if rows[i, i] != 0 else 0.0


@routine
def solve(rows: Floats, right: Floats, width: int, out: Floats) -> float:
    """Solve with a factored matrix. Returns right'out, or infinity if there is no solution."""
    for i in range(width):
        out[i] = right[i]
    solvable = solve_forward(rows, out[:width])
    solve_backward(rows, out[:width])
    return dot(right[:width], out) if solvable else math.inf


# --------------------------------------------------------------------------------------------------
# Regression by Cholesky steps, in several fits at once, with the steps kept as a stack.
#
# The last column of every Gram matrix is the target.
# --------------------------------------------------------------------------------------------------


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
        subtract_rows(row, rows, 0, rows, pivot, step)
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


class FittedSets(NamedTuple):
    """The regressions on each set of a list, in each fit."""

    weights: Floats  # (fits, targets, sets, columns): on all columns, giving a target's residual
    rss: Floats  # (fits, sets): of the last column
    ranks: Floats


def fit_sets(
    grams: Floats, freedom: Ints, starts: Ints, sets: Ints, targets: Sequence[int] = (-1,)
) -> FittedSets:
    """Regress the `targets` columns on each set, which is a row of variables padded with -1."""
    fits, columns = grams.shape[:2]
    fitted = FittedSets(
        np.empty((fits, len(targets), len(sets), columns)), *np.empty((2, fits, len(sets)))
    )
    factor = new_factor(grams, freedom, most_columns(starts, sets))
    _fit_sets(factor, starts, sets, np.array(targets, np.int64), fitted)
    return fitted


def most_columns(starts: Ints, sets: Ints) -> int:
    """The number of columns in the widest set."""
    return int(np.append(np.diff(starts), 0)[sets].sum(axis=1).max(initial=0))


@kernel
def _fit_sets(factor: Factor, starts: Ints, sets: Ints, targets: Ints, fitted: FittedSets) -> None:
    for s in range(len(sets)):
        steps = place(factor, starts, sets[s])
        for fit in range(len(fitted.rss)):
            fitted.rss[fit, s] = factor.left[steps, fit, -1]
            fitted.ranks[fit, s] = factor.rank[steps, fit]
            for t in range(len(targets)):
                residual_weights(factor, fit, steps, targets[t], fitted.weights[fit, t, s])
