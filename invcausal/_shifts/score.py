"""The log evidence for a set of parents, from each environment's moments.

A mechanism is linear, with slopes that all environments share. An environment keeps the common
slopes, level and spread but for a small drift, or it pays to change the level, the spread, both, or
the slopes too. The size of a change has Cauchy's law, so a slight misfit costs less than a gross
one. In this file k is the number of predictor columns, and column k is the one they explain.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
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


class Heterogeneity(NamedTuple):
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
    sizes: Floats  # how many independent rows each environment is worth
    level_sizes: Floats  # the same for its means alone, which may suffer less from dependence
    log_sizes: Floats
    starts: Ints  # variable j owns columns starts[j]:starts[j + 1]
    within: Floats  # by column: its variance within environments
    overall: Floats  # and over all rows
    least: Floats  # no residual variance counts as less than this
    has_spread: Bools  # an indicator has none beyond what its mean implies
    counted: Floats  # (columns, environments): 0 where the column is held constant, else 1
    roles: Ints  # (variables, environments): ACTED_ON, SPARED, or 0
    anchors: int  # the first so many environments may set the common level and spread
    size_prior: Floats  # the log prior of one set of parents, by its size
    heterogeneity: Heterogeneity


class Regression(NamedTuple):
    """One column on k others. Vectors run over the environments, unless they say otherwise."""

    columns: Ints  # the predictors, and then the column that they explain
    gram: Floats  # (columns, columns, environments), upper triangle
    mean: Floats  # (columns, environments)
    reduced: Floats  # `gram`, once each environment has been fitted on its own
    factor: Floats  # the Cholesky rows of the shared slopes' precision
    products: Floats  # by predictor: its weighted product with the explained column
    slopes: Floats  # by predictor: the shared slopes
    weights: Floats
    levels: Floats  # the mean residual, under the shared slopes
    variances: Floats  # the residual variance, likewise
    log_variances: Floats
    separate_log_variances: Floats  # the same under the environment's own slopes
    drift_gains: Floats  # the log evidence that it gains if its slopes drift
    slope_gains: Floats  # and further, if they change


class Filter(NamedTuple):
    """Kalman's filter, which foresees the level in one environment after another.

    Its state is the error of the slopes, in axes where that has unit variance, and last the error
    of the common level.
    """

    state: Floats
    covariance: Floats
    design: Floats  # how the state shows in the present environment's level
    gain: Floats  # the covariance times the design


class Findings(NamedTuple):
    """What the score finds in each environment."""

    changed: Floats  # the chance of a change
    parents_moved: Floats  # how far, from 0 to 1; NaN if that tells nothing of the heterogeneity
    misses: Floats  # the level, less the common one
    deviations: Floats  # the noise's standard deviation
    ratios: Floats  # the log variance, less the common one
    level_errors: Floats  # the sampling variance of misses / deviations
    spread_errors: Floats  # and of ratios
    new_slopes: Floats  # the chance that the slopes change


class Work(NamedTuple):
    """Room for scoring, since a kernel cannot allocate."""

    fit: Regression
    filter: Filter
    found: Findings


def new_work(evidence: Evidence, parents: int) -> Work:
    """Room for so many parents and their child, however many columns they have."""
    width = int(np.sort(np.diff(evidence.starts))[::-1][: parents + 1].sum()) + 1
    environments = len(evidence.sizes)
    gram, reduced = np.zeros((2, width, width, environments))
    factor, covariance = np.zeros((2, width, width))
    products, slopes, state, design, gain = np.zeros((5, width))
    columns, mean = np.zeros(width, np.int64), np.zeros((width, environments))
    by_environment = np.zeros((7, environments))
    return Work(
        Regression(columns, gram, mean, reduced, factor, products, slopes, *by_environment),
        Filter(state, covariance, design, gain),
        Findings(*np.zeros((len(Findings._fields), environments))),
    )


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
    k = list_columns(evidence, parents, work.fit.columns, plain(0))
    score = evidence.size_prior[len(parents)]
    for column in range(evidence.starts[variable], evidence.starts[variable + 1]):
        work.fit.columns[k] = column
        score += score_column(evidence, work, k, variable)
        k += 1
    return score


@routine
def score_column(evidence: Evidence, work: Work, k: int, variable: int) -> float:
    """The log evidence for the regression that `work.fit.columns` names. It fills `work.found`."""
    fit, found = work.fit, work.found
    counted = evidence.counted[fit.columns[k]]
    rows = dot(counted, evidence.sizes)
    _gather(evidence, fit, k)
    _regress_separately(fit, k)
    fill(found.parents_moved, math.nan)
    for values in (found.misses, found.ratios, found.deviations, found.new_slopes):
        fill(values, 0.0)
    fill(found.level_errors, 1.0)
    fill(found.spread_errors, 1.0)
    if rows < 3 * (k + 1):
        fill(fit.slopes, 0.0)
        for e in range(len(counted)):
            found.changed[e] = 1 - counted[e]
        return IMPOSSIBLE if k else 0.0

    _share_slopes(evidence, fit, k)
    score = _compare_environments(evidence, work, k, variable)
    _correct_slopes(fit, work.filter, k)
    for a in range(k):  # Schwarz's penalty
        score -= (evidence.within[fit.columns[a]] > 0) * math.log(rows) / 2
    return score


@inlined
def _gather(evidence: Evidence, fit: Regression, k: int) -> None:
    """Copy the moments of the regression's columns."""
    grams, gram, columns = evidence.grams, fit.gram, fit.columns
    for a in range(k + 1):
        for e in range(len(evidence.sizes)):
            fit.mean[a, e] = evidence.means[columns[a], e]
        for b in range(a, k + 1):
            one, other = columns[a], columns[b]
            for e in range(len(evidence.sizes)):
                gram[a, b, e] = grams[one, other, e]


@inlined
def _regress_separately(fit: Regression, k: int) -> None:
    """Gaussian elimination of the predictors, in all environments at once."""
    gram, reduced, inverse = fit.gram, fit.reduced, fit.weights
    for a in range(k + 1):
        for b in range(a, k + 1):
            for e in range(len(inverse)):
                reduced[a, b, e] = gram[a, b, e]
    for pivot in range(k):
        for e in range(len(inverse)):
            left = reduced[pivot, pivot, e]
            inverse[e] = 1 / left if left > RANK_TOLERANCE * gram[pivot, pivot, e] else 0.0
        for a in range(pivot + 1, k + 1):
            for b in range(a, k + 1):
                for e in range(len(inverse)):
                    reduced[a, b, e] -= reduced[pivot, a, e] * reduced[pivot, b, e] * inverse[e]


@inlined
def _share_slopes(evidence: Evidence, fit: Regression, k: int) -> None:
    """Fit the shared slopes by reweighted least squares, and find each environment's level.

    An environment is heeded less, the noisier it is and the more its own slopes would gain.
    """
    sizes, target = evidence.sizes, fit.columns[k]
    counted, drift = evidence.counted[target], evidence.heterogeneity.level_drift**2
    for e in range(len(sizes)):
        rss = max(fit.reduced[k, k, e] / sizes[e], evidence.least[target])
        fit.separate_log_variances[e] = log(rss * sizes[e] / (sizes[e] - 1 + 1e-9))
        fit.weights[e] = counted[e] / evidence.within[target]
    for attempt in range(_MOST_FITS):
        _weighted_slopes(evidence, fit, k)
        _residual_variances(evidence, fit, k)
        settled = attempt > 0
        for e in range(len(sizes)):
            fit.log_variances[e] = log(fit.variances[e])
            gain = sizes[e] * (fit.log_variances[e] - fit.separate_log_variances[e]) / 2
            loose = sizes[e] * drift  # the variance of a slope's drift, over that of its estimate
            fit.drift_gains[e] = max(gain * loose / (1 + loose) - k * log(1 + loose) / 2, 0.0)
            gain -= fit.drift_gains[e] + k * evidence.log_sizes[e] / 2
            fit.slope_gains[e] = gain if k and sizes[e] > 3 * (k + 2) else -math.inf
            weight = counted[e] / fit.variances[e] / (1 + max(fit.slope_gains[e], 0.0))
            settled &= abs(weight - fit.weights[e]) <= 0.2 * weight or (attempt == 1 and gain < 0)
            fit.weights[e] = weight
        if k == 0 or settled:
            break
    for e in range(len(sizes)):
        fit.levels[e] = fit.mean[k, e]
    for a in range(k):
        for e in range(len(sizes)):
            fit.levels[e] -= fit.slopes[a] * fit.mean[a, e]


@inlined
def _weighted_slopes(evidence: Evidence, fit: Regression, k: int) -> None:
    """A weak prior holds the slope of a column that varies only between environments."""
    gram, factor, weights = fit.gram, fit.factor, fit.weights
    for a in range(k):
        for b in range(a, k + 1):
            total = 0.0
            for e in range(len(weights)):
                total += weights[e] * gram[a, b, e]
            factor[a, b] = total
        factor[a, a] *= 1 + 1e-9
        factor[a, a] += evidence.overall[fit.columns[a]] / evidence.overall[fit.columns[k]]
        fit.products[a] = factor[a, k]
    cholesky(factor, k, k, 0.0)
    solve(factor, fit.products, k, fit.slopes)


@inlined
def _residual_variances(evidence: Evidence, fit: Regression, k: int) -> None:
    """Under the shared slopes. One row's worth of the pooled variance steadies a tiny one."""
    sizes, target, slopes, variances = evidence.sizes, fit.columns[k], fit.slopes, fit.variances
    slopes[k] = -1.0
    fill(variances, 0.0)
    for a in range(k + 1):
        for b in range(a, k + 1):
            factor = slopes[a] * slopes[b] * (2 if a < b else 1)
            for e in range(len(sizes)):
                variances[e] += factor * fit.gram[a, b, e]
    counted, freedom = evidence.counted[target], 1e-9
    for e in range(len(sizes)):
        freedom += counted[e] * (sizes[e] - 1)
    pooled = max(dot(counted, variances) / freedom, 0.0)
    for e in range(len(sizes)):
        variances[e] = max((variances[e] + pooled) / sizes[e], evidence.least[target])


@inlined
def _most_agreed(evidence: Evidence, values: Floats, precisions: Floats) -> int:
    """The anchor whose value the others come closest to keeping; of equals, the first."""
    best, least = -1, math.inf
    for anchor in range(len(values)):
        if precisions[anchor] and (anchor < evidence.anchors or best < 0):
            cost, precision = 0.0, precisions[anchor]
            for e in range(len(values)):
                joint = precisions[e] * precision / (precisions[e] + precision)
                squared = (values[e] - values[anchor]) ** 2 * joint
                cost += squared / (squared + 16)
            if cost < least - 1e-6:
                best, least = anchor, cost
    return best


@inlined
def _level_anchor(evidence: Evidence, fit: Regression, k: int) -> int:
    """The environment that sets the common level."""
    counted, drift = evidence.counted[fit.columns[k]], evidence.heterogeneity.level_drift**2
    for e in range(len(counted)):
        fit.weights[e] = counted[e] / (fit.variances[e] * (1 / evidence.level_sizes[e] + drift))
    return _most_agreed(evidence, fit.levels, fit.weights)


@inlined
def _common_log_variance(evidence: Evidence, fit: Regression, k: int) -> float:
    """The mean of those near the most agreed. It leaves their precisions in `fit.weights`."""
    target, logs, precisions = fit.columns[k], fit.log_variances, fit.weights
    for e in range(len(logs)):
        error = 2 / evidence.sizes[e] + evidence.heterogeneity.spread_drift**2
        precisions[e] = evidence.counted[target, e] / error
    centre = logs[_most_agreed(evidence, logs, precisions)]
    total, near = 0.0, 0.0
    for e in range(len(logs)):
        weight = precisions[e] / (1 + ((logs[e] - centre) ** 2 * precisions[e] / 16) ** 4)
        total, near = total + weight * logs[e], near + weight
    return total / near if near else centre


@inlined
def _compare_environments(evidence: Evidence, work: Work, k: int, variable: int) -> float:
    """The log evidence of all environments, each of which keeps the mechanism or changes it.

    A categorical variable changes as a whole: the chance of a change that one of its columns leaves
    is the prior for the next.
    """
    fit, found, target = work.fit, work.found, work.fit.columns[k]
    has_spread, drift = evidence.has_spread[target], evidence.heterogeneity.level_drift**2
    anchor = _level_anchor(evidence, fit, k)
    common = _common_log_variance(evidence, fit, k)
    _start_filter(
        work.filter, k, fit.variances[anchor] * (1 / evidence.level_sizes[anchor] + drift)
    )
    score = 0.0
    for e in range(len(evidence.sizes)):
        if not evidence.counted[target, e]:
            found.changed[e] = 1.0
            continue
        n, variance, role = evidence.sizes[e], fit.variances[e], evidence.roles[variable, e]
        moved = _parents_moved(evidence, fit, k, e, anchor)
        first = target == evidence.starts[variable]
        prior = _chance_of_change(evidence, role, moved) if first else found.changed[e]

        # Each likelihood is relative to that of the environment's best level and spread.
        m = evidence.level_sizes[e]
        miss, error = _foresee(work.filter, fit, k, e, anchor, variance * (1 / m + drift))
        new_level = _CAUCHY / (math.sqrt(m + 1) * (1 + miss * miss / variance))
        same_level = exp(-miss * miss / (2 * error)) * math.sqrt(variance / (m * error))
        if e == anchor:
            new_level, same_level = _CAUCHY / math.sqrt(m + 1), 1.0
        ratio, precision = fit.log_variances[e] - common, fit.weights[e]
        same_spread = new_spread = separate_spread = 1.0
        if has_spread:
            same_spread = exp(-precision * (exp(ratio) - 1 - ratio)) * math.sqrt(2 * precision / n)
            unit = _CAUCHY / math.sqrt(n / 2 + 1)
            new_spread = unit / (1 + ratio**2)
            separate_spread = unit / (1 + (fit.separate_log_variances[e] - common) ** 2)
        excess = max(fit.slope_gains[e] - 30, 0.0)  # taken out, so that nothing overflows
        new_slopes = exp(fit.slope_gains[e] - excess) * new_level * separate_spread

        # The four kinds of change are equally likely.
        unchanged = (1 - prior) * same_level * same_spread
        spread_alone = prior / 4 * same_level * new_spread
        changed = spread_alone + prior / 4 * (new_level * (same_spread + new_spread) + new_slopes)
        either = unchanged + changed
        score += log(either) + excess + fit.drift_gains[e] - n / 2 * fit.log_variances[e]

        found.changed[e], found.misses[e], found.ratios[e] = changed / either, miss, ratio
        found.deviations[e] = math.sqrt(variance)
        found.new_slopes[e] = prior / 4 * new_slopes / either
        found.level_errors[e] = max(error / variance - 2 * drift, 1 / m)
        found.spread_errors[e] = 2 / n if has_spread else 1e6
        if e != anchor:
            found.parents_moved[e] = math.nan if role == ACTED_ON else moved
            _learn(work.filter, k, miss, (unchanged + spread_alone) / either / error)
    return score


@inlined
def _parents_moved(evidence: Evidence, fit: Regression, k: int, e: int, anchor: int) -> float:
    """From 0 to 1, and a half at a distance of one standard deviation from the anchor."""
    distance = 0.0
    for a in range(k):
        column = fit.columns[a]
        if column < len(evidence.least):  # later columns are noises, which no one moves
            scale = evidence.within[column] + 1e-3 * evidence.overall[column] + 1e-300
            distance += (fit.mean[a, e] - fit.mean[a, anchor]) ** 2 / scale
    return distance / (1 + distance)


@inlined
def _chance_of_change(evidence: Evidence, role: int, parents_moved: float) -> float:
    """Before the data. A line misfits where the parents move far, and that looks like a change."""
    usual = evidence.heterogeneity
    rate = usual.change * (_SHARE_IF_SPARED if role == SPARED else 1.0)
    return _IF_ACTED_ON if role == ACTED_ON else rate + (1 - rate) * usual.misfit * parents_moved


@inlined
def _start_filter(kalman: Filter, k: int, level_error: float) -> None:
    for a in range(k + 1):
        kalman.state[a] = 0.0
        for b in range(k + 1):
            kalman.covariance[a, b] = a == b
    kalman.covariance[k, k] = level_error


@inlined
def _foresee(
    kalman: Filter, fit: Regression, k: int, e: int, anchor: int, error: float
) -> tuple[float, float]:
    """By how much this environment's level misses the forecast, and the variance of that."""
    design, gain = kalman.design, kalman.gain
    for a in range(k):
        design[a] = fit.mean[a, e] - fit.mean[a, anchor]
    solve_forward(fit.factor, design[:k])
    design[k], miss = 1.0, fit.levels[e] - fit.levels[anchor]
    for a in range(k + 1):
        gain[a] = 0.0
        for b in range(k + 1):
            gain[a] += kalman.covariance[a, b] * design[b]
        miss, error = miss - kalman.state[a] * design[a], error + gain[a] * design[a]
    return miss, error


@inlined
def _learn(kalman: Filter, k: int, miss: float, weight: float) -> None:
    """`weight` is the miss's precision, times the chance that the level is unchanged."""
    for a in range(k + 1):
        kalman.state[a] += weight * miss * kalman.gain[a]
        for b in range(k + 1):
            kalman.covariance[a, b] -= weight * kalman.gain[a] * kalman.gain[b]


@inlined
def _correct_slopes(fit: Regression, kalman: Filter, k: int) -> None:
    """Add what the environments' levels have taught of the slopes."""
    state, factor = kalman.state, fit.factor
    for a in range(k - 1, -1, -1):
        left = state[a] - dot(factor[a, a + 1 : k], state[a + 1 :])
        state[a] = left / factor[a, a] if factor[a, a] else 0.0
        fit.slopes[a] += state[a]
