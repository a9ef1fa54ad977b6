"""Confidence intervals for the pooled fit that allow for noise of any variance.

An estimate's variance is the larger of least squares' and the sandwich's (HC1, or its form
for clusters or a series). The residuals of a
smaller set hold the noise and more, so they may stand in for a set's own. Sets that differ only in
variables that explain next to nothing therefore share one pass through the rows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED
from invcausal._linalg.batch import Batch, apply_contrast, fit_batch
from invcausal._linalg.factor import Factor, place, residual_weights, restart
from invcausal._linalg.jit import kernel, plain
from invcausal._linalg.sums import add_to_groups, product_of_sums
from invcausal._linalg.vectors import fill
from invcausal._models.intervals import Intervals, take_in
from invcausal._models.mean.rows import BLOCK, Rows, add_gram, combine, load, new_block
from invcausal._models.protocol import Chunk
from invcausal._models.records import mark_absent

# Of the residual variance. Variables that together explain less do not get a pass of their own.
NEGLIGIBLE = 0.02


def few_runs(chunk: Chunk, accepted: Bools, rss: Floats, most: float) -> list[tuple[Chunk, Bools]]:
    """`alike_runs`, with more counted as negligible until the runs are few enough or whole."""
    negligible = NEGLIGIBLE
    while True:
        runs = list(alike_runs(chunk, accepted, rss, negligible))
        if negligible >= 1 or sum(len(flags) for _, flags in runs) <= most:
            return runs
        negligible *= 2


def alike_runs(
    chunk: Chunk, accepted: Bools, rss: Floats, negligible: float
) -> Iterator[tuple[Chunk, Bools]]:
    """The accepted sets again, in batches whose residuals are nearly those of their first set."""
    left = accepted.copy()
    for bits in range(len(chunk.varying), -1, -1):
        flags = left.reshape(len(left), -1, 1 << bits)
        own = rss.reshape(flags.shape)
        alike = own[..., -1] >= (1 - negligible) * own[..., 0] if bits else True
        row, run = np.nonzero(flags.any(axis=2) & alike)
        if len(row):
            higher = chunk.varying[bits:][::-1]
            held = run[:, None] >> np.arange(len(higher))[::-1] & 1
            fixed = np.hstack([chunk.fixed[row], np.where(held, higher, -1)])
            yield Chunk(fixed, chunk.varying[:bits]), flags[row, run]
            flags[row, run] = False


@kernel
def pooled_rss(batch: Batch, factor: Factor, fixed: Ints, out: Floats) -> None:
    """The pooled fit's RSS, for every set of each batch."""
    for b in range(len(fixed)):
        fit_batch(batch, factor, place(factor, batch.starts, fixed[b]), plain(POOLED))
        for s in range(out.shape[1]):
            out[b, s] = batch.schur[-1, -1, s]


class Meat(NamedTuple):
    """The middle of a sandwich, and the room to find it."""

    matrix: Floats  # an upper triangle
    residuals: Floats  # by row, each times its weight
    block: Floats
    sums: Floats  # (columns, groups)
    span: int  # the most rows that may depend on each other
    correction: float  # for the size of the sample: a factor on the matrix, times the residual df


def new_meat(rows: Rows, counted: int) -> Meat:
    """Room for any of the columns. `counted` is the rows less the df that the controls took."""
    columns, dependence, length = len(rows.scale), rows.dependence, len(rows.roots)
    span, correction = 1, float(length)
    if dependence.size:
        # For clusters this is G / (G - 1) * (n - 1), as in Stata and statsmodels.
        kept = 1 - (dependence.lags + 1) / max(dependence.size, dependence.lags + 2)
        span, correction = dependence.span, (counted - 1) / (kept * (1 - dependence.absorbed))
    matrix, sums = np.empty((columns, columns)), np.empty((columns, dependence.size))
    return Meat(matrix, np.empty(length), new_block(columns), sums, span, correction)


@kernel
def find_meat(rows: Rows, weights: Floats, columns: Ints, meat: Meat) -> float:
    """The covariance of these columns' products with a residual, given by its `weights`.

    `rows` has one environment. Returns a multiple of the Gram matrix that is no smaller.
    """
    residuals, dependence, largest = meat.residuals, rows.dependence, 0.0
    for start in range(0, len(residuals), BLOCK):
        combine(rows, plain(0), start, weights, 0.0, residuals[start : start + BLOCK])
    for i in range(len(residuals)):
        largest = max(largest, (residuals[i] * rows.roots[i]) ** 2)
        residuals[i] *= rows.roots[i] ** 2
    if dependence.size == 0:
        for i in range(len(columns) + 1):
            fill(meat.matrix[i], 0.0)
        add_gram(rows, plain(0), columns, residuals, meat.block, meat.matrix)
        return largest
    for j in range(len(columns)):
        fill(meat.sums[j], 0.0)
        for start in range(0, len(residuals), BLOCK):
            scores = meat.block[0, : min(BLOCK, len(residuals) - start)]
            load(rows, plain(0), start, columns[j], residuals, scores)
            add_to_groups(dependence, start, scores, meat.sums[j])
        for i in range(j + 1):
            meat.matrix[i, j] = product_of_sums(dependence, meat.sums[i], meat.sums[j])
    return largest * meat.span


@kernel
def widen_robust_intervals(
    intervals: Intervals,
    rows: Rows,
    batches: tuple[Batch, Batch],
    factors: tuple[Factor, Factor],
    fixed: Ints,
    accepted: Bools,
    scratch: tuple[Floats, Ints, Meat],
) -> None:
    """Take in the accepted sets of each batch. `scratch` is the arguments of `find_meat`.

    With G the Gram matrix and K the meat, the sandwich is the derivative of the inverse of G - t K.
    The second batch and factor fit that matrix for a small t, and the inverse is convex in t, so
    the difference quotient errs only on the safe side.
    """
    (batch, moved_batch), (factor, moved), pooled = batches, factors, plain(POOLED)
    weights, columns, meat = scratch
    for b in range(len(fixed)):
        mark_absent(intervals.absent, batch, fixed[b])
        steps, target = place(factor, batch.starts, fixed[b]), len(weights) - 1
        residual_weights(factor, pooled, steps, target, weights)
        width = steps + len(batch.columns) - 1
        for i in range(width):
            columns[i] = factor.pivots[i] if i < steps else batch.columns[i - steps]
        t = 1e-3 / (find_meat(rows, weights, columns[:width], meat) + 1e-200)
        for i in range(width):
            for j in range(i, width):
                one, other = columns[i], columns[j]
                entry = factor.grams[POOLED, one, other] - t * meat.matrix[i, j]
                moved.grams[POOLED, one, other] = moved.grams[POOLED, other, one] = entry
        restart(moved)
        place(moved, batch.starts, fixed[b])
        fit_batch(batch, factor, steps, pooled)
        fit_batch(moved_batch, moved, steps, pooled)
        rss, scale = batch.schur[-1, -1], meat.correction / t
        for c in range(len(intervals.contrasts)):
            if intervals.absent[intervals.owners[c]]:
                continue
            apply_contrast(batch, factor, steps, pooled, intervals.contrasts[c])
            apply_contrast(moved_batch, moved, steps, pooled, intervals.contrasts[c])
            for s in range(len(batch.rank)):
                variance = batch.variance[s]
                assumed = variance * (rss[s] if rss[s] > 1e-300 else 1e-300)
                sandwich = (moved_batch.variance[s] - variance) * scale
                batch.variance[s] = sandwich if assumed < sandwich < math.inf else assumed
            take_in(intervals, c, batch, accepted[b])
