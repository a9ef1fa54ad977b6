"""All subsets of a few variables at once, on top of a fixed set of others.

Set `s` of a batch holds the fixed variables and, for each bit `b` of `s`, the varying variable
`b`. Taking in a variable doubles the sets: the old ones stay as they are, and the new ones are
their Schur complements. Only the columns still to come are updated, so a set costs four entries
on average, and the sets are the innermost axis, so the loops vectorise.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.jit import routine
from invcausal._linalg.least_squares import ALIASED, Factor
from invcausal._linalg.vectors import aligned


class Batch(NamedTuple):
    """The varying variables, and room for one fit of every set."""

    starts: Ints  # the columns of all variables, as in Problem
    varying: Ints
    columns: Ints  # those of the varying variables, then y
    sources: Ints  # for each column, the first of the sets that it is added to...
    counts: Ints  # ...and how many they are. The results go to sets counts:2 * counts.
    schur: Floats  # (columns, columns, sets), upper triangle; the last entry is the RSS
    inverse: Floats  # (columns, sets): reciprocal pivots, zero where a column is redundant
    rank: Floats  # (sets,)
    contrast: Floats  # (columns, sets)
    variance: Floats  # (sets,)
    solved: Floats  # (steps,)


def new_batch(starts: Ints, varying: Ints, steps: int) -> Batch:
    """Room for the subsets of `varying` on top of at most `steps` fixed columns."""
    columns, sources, counts = [], [], []
    for bit, variable in enumerate(varying.tolist()):
        for column in range(starts[variable], starts[variable + 1]):
            columns.append(column)
            sources.append(0 if column == starts[variable] else 1 << bit)
            counts.append(1 << bit)
    columns.append(int(starts[-1]))
    width, sets = len(columns), 1 << len(varying)
    padded = sets + 8  # a stride of a power of two would put all rows in the same cache sets
    return Batch(
        starts=starts,
        varying=varying,
        columns=np.array(columns, np.int64),
        sources=np.array(sources, np.int64),
        counts=np.array(counts, np.int64),
        schur=aligned(width, width, padded),
        inverse=aligned(width, padded),
        rank=aligned(sets),
        contrast=aligned(width, padded),
        variance=aligned(sets),
        solved=np.empty(steps),
    )


@routine
def fit_batch(batch: Batch, factor: Factor, steps: int, fit: int) -> None:
    """Fit every set, given a factor whose first `steps` pivots are the fixed columns."""
    columns, schur, rows = batch.columns, batch.schur, factor.rows[fit]
    width = len(columns)
    for i in range(width):
        for j in range(i, width):
            entry = factor.grams[fit, columns[i], columns[j]]
            for step in range(steps):
                entry -= rows[step, columns[i]] * rows[step, columns[j]]
            schur[i, j, 0] = entry
    batch.rank[0] = factor.rank[steps, fit]
    freedom = float(factor.freedom[fit])
    for pivot in range(width - 1):
        old, n = batch.sources[pivot], batch.counts[pivot]
        tolerance = factor.tolerance[fit, columns[pivot]]
        left, inverse = schur[pivot, pivot, old:], batch.inverse[pivot]
        old_rank, new_rank = batch.rank[old:], batch.rank[n:]
        for s in range(n):
            kept = (left[s] > tolerance) & (old_rank[s] < freedom)
            inverse[s] = 1 / left[s] if kept else 0.0
            new_rank[s] = old_rank[s] + kept
        for i in range(pivot + 1, width):
            with_i = schur[pivot, i, old:]
            for j in range(i, width):
                with_j, before, after = schur[pivot, j, old:], schur[i, j, old:], schur[i, j, n:]
                for s in range(n):
                    after[s] = before[s] - with_i[s] * inverse[s] * with_j[s]


@routine
def apply_contrast(batch: Batch, factor: Factor, steps: int, fit: int, contrast: Floats) -> None:
    """Evaluate a linear function of the residual's weights, for every set just fitted.

    With c the contrast, `batch.contrast[-1]` becomes c[y] - c'beta, and `batch.variance` becomes
    c' G^-1 c, or infinity where c'beta is not identified. Both come from bordering the Gram matrix
    with c and repeating the elimination on the border.
    """
    columns, rows, solved = batch.columns, factor.rows[fit], batch.solved
    variance = 0.0
    for step in range(steps):
        pivot = factor.pivots[step]
        entry = contrast[pivot]
        for earlier in range(step):
            entry -= solved[earlier] * rows[earlier, pivot]
        solved[step] = entry / rows[step, pivot] if rows[step, pivot] != 0 else 0.0
        aliased = rows[step, pivot] == 0 and abs(entry) > ALIASED
        variance += math.inf if aliased else solved[step] ** 2
    batch.variance[0] = variance
    for j in range(len(columns)):
        entry = contrast[columns[j]]
        for step in range(steps):
            entry -= solved[step] * rows[step, columns[j]]
        batch.contrast[j, 0] = entry
    for pivot in range(len(columns) - 1):
        old, n = batch.sources[pivot], batch.counts[pivot]
        border, inverse = batch.contrast[pivot, old:], batch.inverse[pivot]
        before, after = batch.variance[old:], batch.variance[n:]
        for s in range(n):
            aliased = (inverse[s] == 0) & (abs(border[s]) > ALIASED)
            after[s] = math.inf if aliased else before[s] + border[s] * border[s] * inverse[s]
        for j in range(pivot + 1, len(columns)):
            with_j = batch.schur[pivot, j, old:]
            before, after = batch.contrast[j, old:], batch.contrast[j, n:]
            for s in range(n):
                after[s] = before[s] - border[s] * inverse[s] * with_j[s]


@routine
def mark_absent(absent: Bools, batch: Batch, fixed: Ints) -> int:
    """Mark the variables that are neither fixed nor varying. Returns how many are fixed."""
    for j in range(len(absent)):
        absent[j] = True
    for j in batch.varying:
        absent[j] = False
    size = 0
    for j in fixed:
        if j >= 0:
            absent[j] = False
            size += 1
    return size
