"""The log evidence for a set of parents, from each environment's moments.

A mechanism is linear, with slopes that all environments share. An environment keeps the common
slopes, level and spread but for a small drift, or it pays to change the level, the spread, both, or
the slopes too. The size of a change has Cauchy's law, so a slight misfit costs less than a gross
one. Every vector here runs over the environments.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import RANK_TOLERANCE
from invcausal._linalg.cholesky import cholesky, solve, solve_forward
from invcausal._linalg.jit import inlined, plain, routine
from invcausal._linalg.vectors import dot, exp, fill, log

IMPOSSIBLE = -1e12
_MOST_FITS = 8
_CAUCHY = math.sqrt(2 / math.pi)  # its density at 0, over the normal's

# What may be known of a variable in an environment, and what becomes of the chance of a change.
ACTED_ON, SPARED = 1, -1
_IF_ACTED_ON, _SHARE_IF_SPARED = 0.95, 0.2


class Habits(NamedTuple):
    """How environments tend to differ."""

    change: float  # the chance that one changes a mechanism
    misfit: float  # the further chance, where it has moved the parents far
    # Between those that do not, a level drifts by so many standard deviations of the noise. So does
    # a slope, times its parent's standard deviation.
    level_drift: float
    spread_drift: float  # of the log variance


class Evidence(NamedTuple):
    """All that the score needs of the data."""

    grams: Floats  # (columns, columns, environments)
    pooled: Floats  # (columns, columns): their sum
    means: Floats  # (columns, environments)
    sizes: Floats
    log_sizes: Floats
    starts: Ints  # variable j owns columns starts[j]:starts[j + 1]
    within: Floats  # by column: its variance within environments
    overall: Floats  # and over all rows
    least: Floats  # no residual variance counts as less than this
    tails: Floats  # (kurtosis - 1) / 2 of its noise; 0 if it has no spread beyond its mean
    counted: Floats  # (columns, environments): 0 where the column is held constant, else 1
    roles: Ints  # (variables, environments): ACTED_ON, SPARED, or 0
    anchors: int  # the first so many environments may set the common level and spread
    size_prior: Floats  # the log prior of one set of parents, by its size
    habits: Habits


class Work(NamedTuple):
    """One regression: its predictors come first, and its target last."""

    columns: Ints
    gram: Floats  # (width, width, environments), upper triangle
    mean: Floats
    reduced: Floats  # like `gram`, scratch for each environment's own fit
    vectors: Floats  # (8, environments), scratch
    shared: Floats  # the Cholesky rows of the shared slopes' precision
    covariance: Floats
    short: Floats  # (4, width), scratch
    slopes: Floats  # the shared slopes, once scored
    details: Floats  # (7, environments), once scored: the first fields of `Mechanisms`


def new_work(evidence: Evidence, predictors: int) -> Work:
    """Room for so many columns of predictors."""
    width, environments = predictors + 1, len(evidence.sizes)
    return Work(
        columns=np.zeros(width, np.int64),
        gram=np.zeros((width, width, environments)),
        mean=np.zeros((width, environments)),
        reduced=np.zeros((width, width, environments)),
        vectors=np.empty((8, environments)),
        shared=np.empty((width, width)),
        covariance=np.empty((width, width)),
        short=np.empty((4, width)),
        slopes=np.zeros(width),
        details=np.empty((7, environments)),
    )


@routine
def gather(evidence: Evidence, work: Work, width: int) -> None:
    """Copy the moments of the first so many of `work.columns`."""
    grams, gram, columns = evidence.grams, work.gram, work.columns
    for a in range(width):
        for e in range(len(evidence.sizes)):
            work.mean[a, e] = evidence.means[columns[a], e]
        for b in range(a, width):
            one, other = columns[a], columns[b]
            for e in range(len(evidence.sizes)):
                gram[a, b, e] = grams[one, other, e]


@routine
def regress_separately(work: Work, pivots: int, width: int) -> None:
    """In each environment, regress the later columns on the first `pivots`, into `work.reduced`."""
    gram, reduced, inverse = work.gram, work.reduced, work.vectors[0]
    for a in range(width):
        for b in range(a, width):
            for e in range(len(inverse)):
                reduced[a, b, e] = gram[a, b, e]
    for pivot in range(pivots):
        for e in range(len(inverse)):
            left = reduced[pivot, pivot, e]
            inverse[e] = 1 / left if left > RANK_TOLERANCE * gram[pivot, pivot, e] else 0.0
        for a in range(pivot + 1, width):
            for b in range(a, width):
                for e in range(len(inverse)):
                    reduced[a, b, e] -= reduced[pivot, a, e] * reduced[pivot, b, e] * inverse[e]


@inlined
def _fit_shared(evidence: Evidence, work: Work, k: int, weights: Floats, variances: Floats) -> None:
    """The shared slopes by weighted least squares, and each environment's residual variance.

    A weak prior holds the slope of a column that varies only between environments.
    """
    gram, shared, right, slopes = work.gram, work.shared, work.short[0], work.slopes
    sizes, target = evidence.sizes, work.columns[k]
    for a in range(k):
        for b in range(a, k + 1):
            total = 0.0
            for e in range(len(sizes)):
                total += weights[e] * gram[a, b, e]
            shared[a, b] = total
        shared[a, a] *= 1 + 1e-9
        shared[a, a] += evidence.overall[work.columns[a]] / evidence.overall[target]
        right[a] = shared[a, k]
    cholesky(shared, k, k, 0.0)
    solve(shared, right, k, slopes)
    slopes[k] = -1.0
    fill(variances, 0.0)
    for a in range(k + 1):
        for b in range(a, k + 1):
            factor = slopes[a] * slopes[b] * (2 if a < b else 1)
            for e in range(len(sizes)):
                variances[e] += factor * gram[a, b, e]
    # One row's worth of the pooled variance steadies a tiny environment's.
    counted, rows = evidence.counted[target], 1e-9
    for e in range(len(sizes)):
        rows += counted[e] * (sizes[e] - 1)
    pooled = max(dot(counted, variances) / rows, 0.0)
    for e in range(len(sizes)):
        variances[e] = max((variances[e] + pooled) / sizes[e], evidence.least[target])


@inlined
def _most_agreed(evidence: Evidence, values: Floats, precisions: Floats) -> int:
    """The anchor whose value the others come closest to keeping; of equals, the first."""
    best, least = -1, math.inf
    for anchor in range(len(values)):
        if precisions[anchor] and (anchor < evidence.anchors or best < 0):
            cost, own = 0.0, precisions[anchor]
            for e in range(len(values)):
                squared = (
                    (values[e] - values[anchor]) ** 2 * precisions[e] * own / (precisions[e] + own)
                )
                cost += squared / (squared + 16)
            if cost < least - 1e-6:
                best, least = anchor, cost
    return best


@routine
def score_column(evidence: Evidence, work: Work, k: int, variable: int) -> float:
    """The log evidence for a gathered regression of one of a variable's columns on k others."""
    sizes, target, changed, moved = (
        evidence.sizes,
        work.columns[k],
        work.details[0],
        work.details[1],
    )
    counted, tails = evidence.counted[target], evidence.tails[target]
    weights, variances, logs = work.vectors[1], work.vectors[2], work.vectors[3]
    own_logs, own_gains, levels = work.vectors[4], work.vectors[5], work.vectors[6]
    drifted = work.vectors[7]  # what each environment gains if its slopes drift
    rows, slope_cost = dot(counted, sizes), 0.0
    fill(moved, math.nan)
    fill(work.details[2], 0.0)
    habits, details = evidence.habits, work.details
    drift = habits.level_drift**2
    for e in range(len(sizes)):
        changed[e] = 1 - counted[e]
    regress_separately(work, k, k + 1)
    if rows < 3 * (k + 1):
        fill(work.slopes, 0.0)
        return IMPOSSIBLE if k else 0.0

    # Each fit is weighted by the last, and heeds an environment less the more its own slopes gain.
    for e in range(len(sizes)):
        rss = max(work.reduced[k, k, e] / sizes[e], evidence.least[target])
        own_logs[e] = log(rss * sizes[e] / (sizes[e] - 1 + 1e-9))
        weights[e] = counted[e] / evidence.within[target]
    for attempt in range(_MOST_FITS):
        _fit_shared(evidence, work, k, weights, variances)
        settled = attempt > 0
        for e in range(len(sizes)):
            logs[e] = log(variances[e])
            gain = sizes[e] * (logs[e] - own_logs[e]) / 2
            loose = sizes[e] * drift  # the variance of a slope's drift, over that of its estimate
            drifted[e] = max(gain * loose / (1 + loose) - k * log(1 + loose) / 2, 0.0)
            gain -= drifted[e] + k * evidence.log_sizes[e] / 2
            own_gains[e] = gain if k and sizes[e] > 3 * (k + 2) else -math.inf
            weight = counted[e] / variances[e] / (1 + max(own_gains[e], 0.0))
            settled &= abs(weight - weights[e]) <= 0.2 * weight or (attempt == 1 and gain < 0)
            weights[e] = weight
        if k == 0 or settled:
            break

    for e in range(len(sizes)):
        levels[e] = work.mean[k, e]
    for a in range(k):
        slope_cost += evidence.within[work.columns[a]] > 0
        for e in range(len(sizes)):
            levels[e] -= work.slopes[a] * work.mean[a, e]
    for e in range(len(sizes)):
        weights[e] = counted[e] / (variances[e] * (1 / sizes[e] + drift))
    anchor = _most_agreed(evidence, levels, weights)
    for e in range(len(sizes)):
        weights[e] = counted[e] / (2 * max(tails, 1.0) / sizes[e] + habits.spread_drift**2)
    centre = logs[_most_agreed(evidence, logs, weights)]
    total, near = 0.0, 0.0
    for e in range(len(sizes)):
        weight = weights[e] / (1 + ((logs[e] - centre) ** 2 * weights[e] / 16) ** 4)
        total, near = total + weight * logs[e], near + weight
    common = total / near if near else centre

    # The level is foreseen in one environment after another, by Kalman's filter. Its state is the
    # error of the slopes, in axes where that has unit variance, and last that of the common level.
    covariance, state, way, image = work.covariance, work.short[1], work.short[2], work.short[3]
    for a in range(k + 1):
        state[a] = 0.0
        for b in range(k + 1):
            covariance[a, b] = a == b
    covariance[k, k] = variances[anchor] * (1 / sizes[anchor] + drift)
    score = -slope_cost * math.log(rows) / 2
    for e in range(len(sizes)):
        if not counted[e]:
            continue
        n, distance = sizes[e], 0.0
        for a in range(k):
            way[a] = work.mean[a, e] - work.mean[a, anchor]
            scale = evidence.within[work.columns[a]] + 1e-3 * evidence.overall[work.columns[a]]
            observed = work.columns[a] < len(evidence.least)  # a noise is moved by no one
            distance += way[a] ** 2 / (scale + 1e-300) if observed else 0.0
        solve_forward(work.shared, way[:k])
        way[k], miss, spread = 1.0, levels[e] - levels[anchor], variances[e] * (1 / n + drift)
        for a in range(k + 1):
            image[a] = 0.0
            for b in range(k + 1):
                image[a] += covariance[a, b] * way[b]
            miss, spread = miss - state[a] * way[a], spread + image[a] * way[a]
        new_level = _CAUCHY / (math.sqrt(n + 1) * (1 + miss * miss / variances[e]))
        same_level = exp(-miss * miss / (2 * spread)) * math.sqrt(variances[e] / (n * spread))
        if e == anchor:
            new_level, same_level = _CAUCHY / math.sqrt(n + 1), 1.0

        ratio, own_ratio = logs[e] - common, own_logs[e] - common
        same_spread = new_spread = own_spread = 1.0
        if tails:
            same_spread = exp(-weights[e] * (exp(ratio) - 1 - ratio)) * math.sqrt(
                2 * weights[e] / n
            )
            unit = _CAUCHY / math.sqrt(n / 2 + 1)
            new_spread, own_spread = unit / (1 + ratio**2), unit / (1 + own_ratio**2)

        far = distance / (1 + distance)
        role = evidence.roles[variable, e]
        rate = habits.change * (_SHARE_IF_SPARED if role == SPARED else 1.0)
        rate = _IF_ACTED_ON if role == ACTED_ON else rate + (1 - rate) * habits.misfit * far
        excess = max(own_gains[e] - 30, 0.0)  # taken out, so that nothing overflows
        own = exp(own_gains[e] - excess) * new_level * own_spread
        kept = same_level * ((1 - rate) * same_spread + rate / 4 * new_spread)
        either = kept + rate / 4 * (new_level * (same_spread + new_spread) + own)
        score += log(either) + excess + drifted[e] - n / 2 * logs[e]
        changed[e] = 1 - (1 - rate) * same_level * same_spread / either
        details[2, e], details[3, e], details[4, e] = miss, math.sqrt(variances[e]), ratio
        details[5, e] = max(spread / variances[e] - 2 * drift, 1 / n)
        details[6, e] = 2 * tails / n if tails else 1e6
        if e != anchor:
            moved[e] = math.nan if role == ACTED_ON else far
            share = kept / either / spread
            for a in range(k + 1):
                state[a] += share * miss * image[a]
                for b in range(k + 1):
                    covariance[a, b] -= share * image[a] * image[b]
    for a in range(k - 1, -1, -1):
        state[a] = (
            (state[a] - dot(work.shared[a, a + 1 : k], state[a + 1 :])) / work.shared[a, a]
            if work.shared[a, a]
            else 0.0
        )
        work.slopes[a] += state[a]
    return score


@inlined
def list_columns(evidence: Evidence, variables: Ints, columns: Ints, first: int) -> int:
    """Put these variables' columns in `columns`, from place `first`. Returns the next place."""
    for variable in variables:
        for column in range(evidence.starts[variable], evidence.starts[variable + 1]):
            columns[first] = column
            first += 1
    return first


@routine
def score_parents(evidence: Evidence, work: Work, variable: int, parents: Ints) -> float:
    """The log evidence and prior of these parents. A variable's columns are taken in turn."""
    k = list_columns(evidence, parents, work.columns, plain(0))
    score = evidence.size_prior[len(parents)]
    for column in range(evidence.starts[variable], evidence.starts[variable + 1]):
        work.columns[k] = column
        gather(evidence, work, k + 1)
        score += score_column(evidence, work, k, variable)
        k += 1
    return score
