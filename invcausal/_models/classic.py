"""The test of Peters, Bühlmann and Meinshausen (2016), as R and causalicp carry it out.

After the model come its kernels, which test a batch of sets from the moments alone, and keep only
which are accepted and the best p-values.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from invcausal._budget import step_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import POOLED, SEPARATE
from invcausal._linalg.batch import Batch, apply_contrast, fit_batch, mark_absent, new_batch
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.least_squares import (
    Factor,
    new_factor,
    place,
    residual_weights,
)
from invcausal._linalg.tails import log_tail, new_memo, rejects
from invcausal._linalg.vectors import aligned, dot, fill, minimum
from invcausal._models.protocol import Chunk, Model, Scan


class ClassicModel(Model):
    """Welch's t-test and the F-test of variances, on each environment against the rest.

    Its level holds only for Gaussian noise. An environment of one row counts only among the rest.
    """

    name = "classic"
    handles_sampling = False
    caveat = "The classic test rejects too often unless the noise is Gaussian; try test='auto'."
    most_varying = 11

    @property
    def comparisons(self) -> int:
        # The paper corrects for all environments; R, which published results follow, for one less.
        return 2 * (len(self.data.sizes) - 1)

    def work(self, size: int, varying: int) -> float:
        fits, steps = len(self.data.sizes) + 1, 1 + size + varying**2 / 3
        return steps * step_work(len(self.data.values), size, fits) + step_work(
            2**varying, 0, fits + 5
        )

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        moments, steps = self.moments, chunk.most_columns(self.data)
        batch = new_batch(self.data.starts, chunk.varying, steps)
        records = new_records(
            self.to_log_p(alpha), max_size, best, len(chunk.fixed), len(batch.rank)
        )
        scan_classic(
            new_two_sample_tests(moments.grams, moments.means, self.data.sizes, batch),
            batch,
            new_factor(moments.grams[:1], moments.freedom[:1], steps),
            new_memo(min(9 + len(self.data.sizes).bit_length(), 18)),
            records,
            chunk.fixed,
        )
        return Scan(records.accepted, records.best)

    def quantiles(self, alpha: float, df: Floats) -> Floats:
        return np.full_like(df, -NormalDist().inv_cdf(alpha / 4))


# --------------------------------------------------------------------------------------------------
# What an enumeration keeps of the sets it has seen: which are accepted, and the best p-values.
#
# A set's `log_p` is the logarithm of its smallest partial p-value, before its parts are combined.
# --------------------------------------------------------------------------------------------------


class Records(NamedTuple):
    """The record so far, and the state of the batch in hand."""

    cut: float  # a set is accepted above this log p-value
    max_size: int
    best: Floats  # the best log p-value of a set without each variable, and last of any set
    accepted: Bools  # (batches, sets)
    absent: Bools  # the variables in no set of the batch, and a last entry that is always True
    to_beat: Floats  # (sets,): the log p-value that a set must exceed to improve on `best`
    vacancies: Ints  # (sets,): max_size less the set's size


def new_records(cut: float, max_size: int, best: Floats, batches: int, sets: int) -> Records:
    """Records that start from a copy of `best`."""
    return Records(
        cut=cut,
        max_size=max_size,
        best=best.copy(),
        accepted=np.zeros((batches, sets), np.bool_),
        absent=np.empty(len(best), np.bool_),
        to_beat=np.empty(sets),
        vacancies=np.empty(sets, np.int64),
    )


@routine
def _set_records_to_beat(records: Records, batch: Batch) -> None:
    lowest = math.inf
    for j in range(len(records.best)):
        if records.absent[j]:
            lowest = min(lowest, records.best[j])
    to_beat = records.to_beat
    to_beat[0] = lowest
    for bit in range(len(batch.varying)):
        best, holding = records.best[batch.varying[bit]], to_beat[1 << bit :]
        for s in range(1 << bit):
            holding[s] = to_beat[s]
            to_beat[s] = min(to_beat[s], best)


@routine
def open_batch(records: Records, batch: Batch, fixed: Ints) -> None:
    """Prepare for the sets that hold `fixed`."""
    vacancies = records.vacancies
    vacancies[0] = records.max_size - mark_absent(records.absent, batch, fixed)
    for bit in range(len(batch.varying)):
        holding = vacancies[1 << bit :]
        for s in range(1 << bit):
            holding[s] = vacancies[s] - 1
    _set_records_to_beat(records, batch)


@routine
def record(records: Records, batch: Batch, s: int, log_p: float) -> None:
    """Credit set `s`'s log p-value to every variable that it lacks."""
    best = records.best
    for j in range(len(best)):
        if records.absent[j]:
            best[j] = max(best[j], log_p)
    for bit in range(len(batch.varying)):
        if not s >> bit & 1:
            best[batch.varying[bit]] = max(best[batch.varying[bit]], log_p)
    _set_records_to_beat(records, batch)


# --------------------------------------------------------------------------------------------------
# The classic test on batches of sets: each environment's pooled residuals against the rest.
# --------------------------------------------------------------------------------------------------

_LOG_TWO = math.log(2.0)


class TwoSampleTests(NamedTuple):
    """The environments' moments, and each set's statistics for each of them."""

    grams: Floats  # (environments, columns, columns)
    means: Floats  # (environments, columns)
    sizes: Floats
    welch: Floats  # (environments, sets): the squared t statistic
    ratio: Floats  # (environments, sets): the sum of squares inside over that outside
    squares: Floats  # like Batch.schur, for one environment under the pooled fit
    weights: Floats  # (batch columns + 1, columns), scratch


def new_two_sample_tests(grams: Floats, means: Floats, sizes: Ints, batch: Batch) -> TwoSampleTests:
    """Allocate the statistics of one batch. `grams` holds all fits."""
    welch, ratio = aligned(2, len(sizes), len(batch.rank))
    weights = np.empty((len(batch.columns) + 1, grams.shape[1]))
    squares = aligned(*batch.schur.shape)
    return TwoSampleTests(
        grams[SEPARATE:], means, sizes.astype(float), welch, ratio, squares, weights
    )


@routine
def _follow_pooled_fit(comparison: TwoSampleTests, batch: Batch, gram: Floats) -> None:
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
        local, inverse = squares[pivot, pivot, old:], batch.inverse[pivot]
        for i in range(pivot + 1, width):
            local_i, pooled_i = squares[pivot, i, old:], pooled[pivot, i, old:]
            for j in range(i, width):
                local_j, pooled_j = squares[pivot, j, old:], pooled[pivot, j, old:]
                before, after = squares[i, j, old:], squares[i, j, n:]
                for s in range(n):
                    a, b = pooled_i[s] * inverse[s], pooled_j[s] * inverse[s]
                    after[s] = before[s] - a * local_j[s] - b * (local_i[s] - a * local[s])


@routine
def _fit_comparison(
    comparison: TwoSampleTests, batch: Batch, factor: Factor, steps: int, log_p: float, suspect: int
) -> int:
    """Form a batch's statistics, unless one environment's mean puts every set below `log_p`.

    Returns that environment, or -1. It starts with `suspect`.
    """
    pooled = POOLED
    fit_batch(batch, factor, steps, pooled)
    for i in range(len(batch.columns)):
        residual_weights(factor, pooled, steps, batch.columns[i], comparison.weights[i])
    rows, least = factor.freedom[POOLED] + 1.0, 1e-14 * factor.grams[POOLED, -1, -1]
    rss, mean, local_rss = batch.schur[-1, -1], batch.contrast[-1], comparison.squares[-1, -1]
    for turn in range(len(comparison.sizes)):
        e = (suspect + turn) % len(comparison.sizes)
        _follow_pooled_fit(comparison, batch, comparison.grams[e])
        apply_contrast(batch, factor, steps, pooled, comparison.means[e])
        n, m = comparison.sizes[e], rows - comparison.sizes[e]
        welch, ratio = comparison.welch[e], comparison.ratio[e]
        inner, outer, between = 1 / (n * (n - 1)), 1 / (m * (m - 1)), n * rows / m
        for s in range(len(welch)):
            # The residuals sum to zero, so the rest's mean follows from this one.
            inside, outside = local_rss[s], rss[s] - local_rss[s] - between * mean[s] ** 2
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


@routine
def _failing(
    comparison: TwoSampleTests, memo: Floats, rows: float, s: int, log_p: float, suspect: int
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


@routine
def _log_p(comparison: TwoSampleTests, rows: float, s: int) -> float:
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
    comparison: TwoSampleTests,
    batch: Batch,
    factor: Factor,
    memo: Floats,
    records: Records,
    fixed: Ints,
) -> None:
    """Enter the sets of each batch, a row of `fixed`, in the records."""
    rows, suspect = factor.freedom[POOLED] + 1.0, 0
    for b in range(len(fixed)):
        steps = place(factor, batch.starts, fixed[b])
        open_batch(records, batch, fixed[b])
        lowest = min(records.cut, records.to_beat[0])
        culprit = _fit_comparison(comparison, batch, factor, steps, lowest, suspect)
        if culprit >= 0:
            suspect = culprit
            continue
        for s in range(len(batch.rank)):
            if records.vacancies[s] < 0:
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
