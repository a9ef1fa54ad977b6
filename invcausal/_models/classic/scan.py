"""The classic test on batches of sets: each environment's pooled residuals against the rest."""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE
from invcausal._linalg.batch import Batch, apply_contrast, fit_batch
from invcausal._linalg.factor import Factor, place, residual_weights
from invcausal._linalg.jit import kernel, plain, routine, spliced
from invcausal._linalg.tails import log_tail, rejects
from invcausal._linalg.vectors import aligned, dot, fill, minimum
from invcausal._models.records import Records, open_batch, record

_LOG_TWO = math.log(2.0)


class Comparison(NamedTuple):
    """The environments' moments, and each set's statistics for each of them."""

    grams: Floats  # (environments, columns, columns)
    means: Floats  # (environments, columns)
    sizes: Floats
    welch: Floats  # (environments, sets): the squared t statistic
    ratio: Floats  # (environments, sets): the sum of squares inside over that outside
    squares: Floats  # like Batch.schur, for one environment under the pooled fit
    weights: Floats  # (batch columns + 1, columns), scratch


def new_comparison(grams: Floats, means: Floats, sizes: Ints, batch: Batch) -> Comparison:
    """Room for a batch. `grams` holds all fits."""
    welch, ratio = aligned(2, len(sizes), len(batch.rank))
    weights = np.empty((len(batch.columns) + 1, grams.shape[1]))
    squares = aligned(*batch.schur.shape)
    return Comparison(grams[SEPARATE:], means, sizes.astype(float), welch, ratio, squares, weights)


@routine
def _follow_pooled_fit(comparison: Comparison, batch: Batch, gram: Floats) -> None:
    """Apply the pooled fit's column operations to one environment's Gram matrix."""
    squares, pooled, weights = comparison.squares, batch.schur, comparison.weights
    width, products = len(batch.columns), comparison.weights[-1]
    for i in range(width):
        fill(products, 0.0)
        for column in range(len(products)):
            if weights[i, column] != 0:
                row, weight = gram[column], weights[i, column]
                for other in range(len(products)):
                    products[other] += weight * row[other]
        for j in range(i, width):
            squares[i, j, 0] = dot(products, weights[j])
    for pivot in range(width - 1):
        old, n = batch.sources[pivot], batch.counts[pivot]
        own, inverse = squares[pivot, pivot, old:], batch.inverse[pivot]
        for i in range(pivot + 1, width):
            own_i, pooled_i = squares[pivot, i, old:], pooled[pivot, i, old:]
            for j in range(i, width):
                own_j, pooled_j = squares[pivot, j, old:], pooled[pivot, j, old:]
                before, after = squares[i, j, old:], squares[i, j, n:]
                for s in range(n):
                    a, b = pooled_i[s] * inverse[s], pooled_j[s] * inverse[s]
                    after[s] = before[s] - a * own_j[s] - b * (own_i[s] - a * own[s])


@spliced
def _fit_comparison(
    comparison: Comparison, batch: Batch, factor: Factor, steps: int, log_p: float, suspect: int
) -> int:
    """Form a batch's statistics, unless one environment's mean puts every set below `log_p`.

    Returns that environment, or -1. It starts with `suspect`.
    """
    pooled = plain(POOLED)
    fit_batch(batch, factor, steps, pooled)
    for i in range(len(batch.columns)):
        residual_weights(factor, pooled, steps, batch.columns[i], comparison.weights[i])
    rows, least = factor.freedom[POOLED] + 1.0, 1e-14 * factor.grams[POOLED, -1, -1]
    rss, mean, own = batch.schur[-1, -1], batch.contrast[-1], comparison.squares[-1, -1]
    for turn in range(len(comparison.sizes)):
        e = (suspect + turn) % len(comparison.sizes)
        _follow_pooled_fit(comparison, batch, comparison.grams[e])
        apply_contrast(batch, factor, steps, pooled, comparison.means[e])
        n, m = comparison.sizes[e], rows - comparison.sizes[e]
        welch, ratio = comparison.welch[e], comparison.ratio[e]
        inner, outer, between = 1 / (n * (n - 1)), 1 / (m * (m - 1)), n * rows / m
        for s in range(len(welch)):
            # The residuals sum to zero, so the rest's mean follows from this one.
            inside, outside = own[s], rss[s] - own[s] - between * mean[s] ** 2
            inside = inside if inside > least else least
            outside = outside if outside > least else least
            welch[s] = (mean[s] * (rows / m)) ** 2 / (inside * inner + outside * outer)
            ratio[s] = inside / outside
        fewest = min(n, m) - 1
        if log_tail(minimum(welch) / fewest, 1.0, fewest) <= log_p:
            return e
    return -1


@routine
def welch_log_p(welch: float, ratio: float, n: float, m: float) -> float:
    """The log p-value of a squared t statistic, given the ratio of the two sums of squares."""
    inside, outside = ratio / (n * (n - 1)), 1 / (m * (m - 1))
    df = (inside + outside) ** 2 / (inside**2 / (n - 1) + outside**2 / (m - 1))
    return log_tail(welch / df, 1.0, df)


@spliced
def _failing(
    comparison: Comparison, memo: Floats, rows: float, s: int, log_p: float, suspect: int
) -> int:
    """An environment that rejects set `s` at this log p-value, trying `suspect` first; or -1."""
    e, environments = suspect, len(comparison.sizes)
    for _ in range(environments):
        n, m = comparison.sizes[e], rows - comparison.sizes[e]
        welch, ratio = comparison.welch[e, s], comparison.ratio[e, s]
        if n > 1 and m > 1:
            # Welch's degrees of freedom lie between these, and the tail falls as they grow.
            fewest, most = min(n, m) - 1, rows - 2
            if rejects(memo, welch / most, 1.0, most, log_p) and (
                rejects(memo, welch / fewest, 1.0, fewest, log_p)
                or welch_log_p(welch, ratio, n, m) <= log_p
            ):
                return e
            if rejects(memo, ratio, n - 1, m - 1, log_p - _LOG_TWO):
                return e
            if rejects(memo, 1 / ratio, m - 1, n - 1, log_p - _LOG_TWO):
                return e
        e = e + 1 if e + 1 < environments else 0
    return -1


@spliced
def _log_p(comparison: Comparison, rows: float, s: int) -> float:
    log_p = 0.0
    for e in range(len(comparison.sizes)):
        n, m = comparison.sizes[e], rows - comparison.sizes[e]
        welch, ratio = comparison.welch[e, s], comparison.ratio[e, s]
        if n > 1 and m > 1:
            spread = min(log_tail(ratio, n - 1, m - 1), log_tail(1 / ratio, m - 1, n - 1))
            log_p = min(log_p, welch_log_p(welch, ratio, n, m), spread + _LOG_TWO)
    return log_p


@kernel
def scan_classic(
    comparison: Comparison,
    batch: Batch,
    factor: Factor,
    memo: Floats,
    records: Records,
    fixed: Ints,
) -> None:
    """Enter the sets of each batch, a row of `fixed`, in the records."""
    rows, suspect = factor.freedom[POOLED] + 1.0, plain(0)
    for b in range(len(fixed)):
        steps = place(factor, batch.starts, fixed[b])
        open_batch(records, batch, fixed[b])
        lowest = min(records.cut, records.to_beat[0])
        culprit = _fit_comparison(comparison, batch, factor, steps, lowest, suspect)
        if culprit >= 0:
            suspect = culprit
            continue
        for s in range(len(batch.rank)):
            if records.room[s] < 0:
                continue
            to_beat = records.to_beat[s]
            for log_p in (min(records.cut, to_beat), max(records.cut, to_beat)):
                culprit = _failing(comparison, memo, rows, s, log_p, suspect)
                if culprit >= 0:
                    suspect = culprit
                    break
                if log_p == records.cut:
                    records.accepted[b, s] = True
                if log_p == to_beat:
                    record(records, batch, s, _log_p(comparison, rows, s))
