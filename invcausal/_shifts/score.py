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
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._data.subsets import padded_sets
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.least_squares import (
    cholesky,
    most_columns,
    solve_backward,
    solve_forward,
)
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
    """What the score finds of each column, in each environment."""

    changed: Floats  # the chance of a change
    parents_moved: Floats  # how far, from 0 to 1; NaN if that tells nothing of the heterogeneity
    misses: Floats  # the level, less the common one
    deviations: Floats  # the noise's standard deviation
    ratios: Floats  # the log variance, less the common one
    level_errors: Floats  # the sampling variance of misses / deviations
    spread_errors: Floats  # and of ratios
    new_slopes: Floats  # the chance that the slopes change


# A kernel holds one column's findings as the rows of an array.
_CHANGED, _MOVED, _MISSES, _DEVIATIONS, _RATIOS, _LEVEL_ERRORS, _SPREAD_ERRORS, _NEW_SLOPES = range(
    8
)
_NOTHING_FOUND = np.array([1.0, np.nan, 0, 0, 0, 1, 1, 0])  # where a column is held constant


class Mechanisms(NamedTuple):
    """The fit of every column."""

    found: Findings
    slopes: Floats  # (columns, columns): the shared slopes, by effect and cause
    separate_slopes: Floats  # (environments, columns, columns): likewise, each environment's own


class _Outcomes(NamedTuple):
    """Where a kernel leaves the `Mechanisms`. The slopes are empty unless they are wanted."""

    found: Floats  # (columns, findings, environments)
    slopes: Floats
    separate_slopes: Floats


def score_sets(evidence: Evidence, children: Ints, sets: Ints) -> Floats:
    """The log evidence and prior of each child's set of parents, a row that is padded with -1."""
    fixed, no_priors = np.full(len(sets), sets.shape[1]), np.zeros(len(evidence.starts))
    return prune_sets(evidence, children, sets.copy(), fixed, no_priors)


def prune_sets(
    evidence: Evidence,
    children: Ints,
    sets: Ints,
    fixed: Ints,
    log_priors: Floats,
    outcomes: _Outcomes | None = None,
) -> Floats:
    """The same, once each set has lost in place the members that it is better off without.

    Its first `fixed` members stay. Each member adds its `log_priors` to the score.
    """
    widths, (columns, environments) = np.diff(evidence.starts), evidence.counted.shape
    width = most_columns(evidence.starts, sets) + int(widths.max()) + 1
    gram, reduced = np.empty((2, width, width, environments))
    factor, covariance = np.zeros((2, width, width))
    slopes, state, design, gain = np.zeros((4, width))
    listed, mean = np.empty(width, np.int64), np.empty((width, environments))
    by_environment = np.zeros((7, environments))
    fit = Regression(listed, gram, mean, reduced, factor, slopes, *by_environment)
    if outcomes is None:
        found = np.empty((columns, len(Findings._fields), environments))
        outcomes = _Outcomes(found, np.empty((0, 0)), np.empty((0, 0, 0)))
    search, scores = (children, sets, fixed, log_priors, np.empty((2, width))), np.empty(len(sets))
    _prune_sets(evidence, fit, Filter(state, covariance, design, gain), outcomes, *search, scores)
    return scores


def describe_mechanisms(evidence: Evidence, edges: Bools) -> Mechanisms:
    """Fit them, given edges by (cause, effect). With none, they say where each law differs."""
    columns, environments = evidence.means.shape
    found = np.empty((columns, len(Findings._fields), environments))
    slopes = np.zeros((columns, columns)), np.zeros((environments, columns, columns))
    variables, sets = np.arange(len(edges)), padded_sets(edges.T)
    fixed = np.full(len(sets), sets.shape[1])
    prune_sets(evidence, variables, sets, fixed, np.zeros(len(edges)), _Outcomes(found, *slopes))
    # Only a variable's last column has seen all the evidence of a change.
    changed = found[:, _CHANGED]
    changed[:] = np.repeat(changed[evidence.starts[1:] - 1], np.diff(evidence.starts), axis=0)
    changed[evidence.overall == 0] = 0  # a constant is held everywhere, by no one
    return Mechanisms(Findings(*found.swapaxes(0, 1).copy()), *slopes)


@kernel
def _prune_sets(
    evidence: Evidence,
    fit: Regression,
    kalman: Filter,
    outcomes: _Outcomes,
    children: Ints,
    sets: Ints,
    fixed: Ints,
    log_priors: Floats,
    scratch: Floats,
    scores: Floats,
) -> None:
    """Backward elimination. Every use of the score comes through here, so it is compiled once.

    A member seldom becomes less useful when another goes. So only the highest gain from dropping
    one is measured again, until none is positive.
    """
    gains, measured_at = scratch[0], scratch[1]  # by member; the latter is the size of the set then
    for s in range(len(sets)):
        members = sets[s]
        size = _close_up(members)
        fill(gains, math.inf)
        fill(measured_at, 0.0)
        tried = size  # the place of the member that is left out; at first, none
        while tried >= 0:
            score = _score(evidence, fit, kalman, outcomes, children[s], members[:size], tried)
            for place in range(size):
                score += log_priors[members[place]] if place != tried else 0.0
            if tried == size:
                scores[s] = score
            else:
                gains[tried], measured_at[tried] = score - scores[s], size
            tried = _weakest(gains, measured_at, fixed[s], size)
            while tried >= 0 and measured_at[tried] == size:
                scores[s], size = scores[s] + gains[tried], size - 1
                members[tried], members[size] = members[size], -1
                gains[tried], measured_at[tried] = gains[size], measured_at[size]
                tried = _weakest(gains, measured_at, fixed[s], size)


@routine
def _close_up(members: Ints) -> int:
    """Move the padding to the end, and return how many members there are."""
    size = 0
    for place in range(len(members)):
        member, members[place] = members[place], -1
        members[size] = member
        size += member >= 0
    return size


@routine
def _weakest(gains: Floats, measured_at: Floats, fixed: int, size: int) -> int:
    """The place with the highest gain that is no loss, or is out of date; -1 if there is none."""
    weakest = -1
    for place in range(fixed, size):
        may_go = gains[place] >= 0 or measured_at[place] != size
        if may_go and (weakest < 0 or gains[place] > gains[weakest]):
            weakest = place
    return weakest


@routine
def _score(
    evidence: Evidence,
    fit: Regression,
    kalman: Filter,
    outcomes: _Outcomes,
    child: int,
    parents: Ints,
    skipped: int,
) -> float:
    """Of these parents, but for the one in place `skipped`. The child's columns go in turn."""
    k, score = 0, evidence.size_prior[len(parents) - (skipped < len(parents))]
    for place in range(len(parents)):
        for column in range(evidence.starts[parents[place]], evidence.starts[parents[place] + 1]):
            fit.columns[k] = column
            k += place != skipped
    for column in range(evidence.starts[child], evidence.starts[child + 1]):
        fit.columns[k], found = column, outcomes.found[column]
        for e in range(len(evidence.sizes)):
            before = outcomes.found[column - 1, _CHANGED, e]
            for row in range(len(found)):
                found[row, e] = _NOTHING_FOUND[row]
            if evidence.counted[column, e]:
                found[_CHANGED, e] = before if column > evidence.starts[child] else 0.0
        score += _score_column(evidence, fit, kalman, found, k, child)
        if len(outcomes.slopes):
            _keep_slopes(fit, k, outcomes.slopes, outcomes.separate_slopes)
        k += 1
    return score


@routine
def _keep_slopes(fit: Regression, k: int, slopes: Floats, separate_slopes: Floats) -> None:
    """The shared ones, and each environment's own from its eliminated Gram matrix."""
    columns, reduced, target = fit.columns, fit.reduced, fit.columns[k]
    for a in range(k - 1, -1, -1):
        slopes[target, columns[a]] = fit.slopes[a]
        for e in range(len(separate_slopes)):
            left = reduced[a, k, e]
            for b in range(a + 1, k):
                left -= reduced[a, b, e] * separate_slopes[e, target, columns[b]]
            kept = reduced[a, a, e] > 1e-8 * fit.gram[a, a, e]
            separate_slopes[e, target, columns[a]] = left / reduced[a, a, e] if kept else 0.0


@routine
def _score_column(
    evidence: Evidence, fit: Regression, kalman: Filter, found: Floats, k: int, variable: int
) -> float:
    """The log evidence for the regression that `fit.columns` names. It fills `found`."""
    rows = dot(evidence.counted[fit.columns[k]], evidence.sizes)
    _regress_separately(evidence, fit, k)
    if rows < 3 * (k + 1):
        fill(fit.slopes, 0.0)
        return IMPOSSIBLE if k else 0.0
    _share_slopes(evidence, fit, k)
    score = _compare_environments(evidence, fit, kalman, found, k, variable)
    solve_backward(fit.factor, kalman.state[:k])
    for a in range(k):
        fit.slopes[a] += kalman.state[a]  # what the environments' levels have taught
        score -= (evidence.within[fit.columns[a]] > 0) * log(rows) / 2  # Schwarz's penalty
    return score


@routine
def _regress_separately(evidence: Evidence, fit: Regression, k: int) -> None:
    """Copy the regression's moments, and eliminate the predictors in all environments at once."""
    gram, reduced, inverse = fit.gram, fit.reduced, fit.weights
    for a in range(k + 1):
        for e in range(len(inverse)):
            fit.mean[a, e] = evidence.means[fit.columns[a], e]
        for b in range(a, k + 1):
            one, other = fit.columns[a], fit.columns[b]
            for e in range(len(inverse)):
                gram[a, b, e] = reduced[a, b, e] = evidence.grams[one, other, e]
    for pivot in range(k):
        for e in range(len(inverse)):
            left = reduced[pivot, pivot, e]
            inverse[e] = 1 / left if left > RANK_TOLERANCE * gram[pivot, pivot, e] else 0.0
        for a in range(pivot + 1, k + 1):
            for b in range(a, k + 1):
                for e in range(len(inverse)):
                    reduced[a, b, e] -= reduced[pivot, a, e] * reduced[pivot, b, e] * inverse[e]


@routine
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


@routine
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
    cholesky(factor, k, k + 1, 0.0)
    for a in range(k):
        fit.slopes[a] = factor[a, k]
    solve_backward(factor, fit.slopes[:k])


@routine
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


@routine
def _most_agreed(anchors: int, values: Floats, precisions: Floats) -> int:
    """The anchor whose value the others come closest to keeping; of equals, the first."""
    best, least = -1, math.inf
    for anchor in range(len(values)):
        if precisions[anchor] and (anchor < anchors or best < 0):
            cost, precision = 0.0, precisions[anchor]
            for e in range(len(values)):
                joint = precisions[e] * precision / (precisions[e] + precision)
                squared = (values[e] - values[anchor]) ** 2 * joint
                cost += squared / (squared + 16)
            if cost < least - 1e-6:
                best, least = anchor, cost
    return best


@routine
def _level_anchor(evidence: Evidence, fit: Regression, k: int) -> int:
    """The environment that sets the common level."""
    counted, drift = evidence.counted[fit.columns[k]], evidence.heterogeneity.level_drift**2
    for e in range(len(counted)):
        fit.weights[e] = counted[e] / (fit.variances[e] * (1 / evidence.level_sizes[e] + drift))
    return _most_agreed(evidence.anchors, fit.levels, fit.weights)


@routine
def _common_log_variance(evidence: Evidence, fit: Regression, k: int) -> float:
    """The mean of those near the most agreed. It leaves their precisions in `fit.weights`."""
    target, logs, precisions = fit.columns[k], fit.log_variances, fit.weights
    for e in range(len(logs)):
        error = 2 / evidence.sizes[e] + evidence.heterogeneity.spread_drift**2
        precisions[e] = evidence.counted[target, e] / error
    centre = logs[_most_agreed(evidence.anchors, logs, precisions)]
    total, near = 0.0, 0.0
    for e in range(len(logs)):
        weight = precisions[e] / (1 + ((logs[e] - centre) ** 2 * precisions[e] / 16) ** 4)
        total, near = total + weight * logs[e], near + weight
    return total / near if near else centre


@routine
def _compare_environments(
    evidence: Evidence, fit: Regression, kalman: Filter, found: Floats, k: int, variable: int
) -> float:
    """The log evidence of all environments, each of which keeps the mechanism or changes it.

    A categorical variable changes as a whole: the chance of a change that one of its columns leaves
    is the prior for the next.
    """
    target = fit.columns[k]
    has_spread, drift = evidence.has_spread[target], evidence.heterogeneity.level_drift**2
    anchor = _level_anchor(evidence, fit, k)
    common = _common_log_variance(evidence, fit, k)
    _start_filter(kalman, k, fit.variances[anchor] * (1 / evidence.level_sizes[anchor] + drift))
    score = 0.0
    for e in range(len(evidence.sizes)):
        if not evidence.counted[target, e]:
            continue
        n, variance, role = evidence.sizes[e], fit.variances[e], evidence.roles[variable, e]
        moved = _parents_moved(evidence, fit, k, e, anchor)
        first = target == evidence.starts[variable]
        prior = (
            _chance_of_change(evidence.heterogeneity, role, moved) if first else found[_CHANGED, e]
        )

        # Each likelihood is relative to that of the environment's best level and spread.
        m = evidence.level_sizes[e]
        miss, error = _foresee(kalman, fit, k, e, anchor, variance * (1 / m + drift))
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

        found[_CHANGED, e], found[_MISSES, e], found[_RATIOS, e] = changed / either, miss, ratio
        found[_DEVIATIONS, e] = math.sqrt(variance)
        found[_NEW_SLOPES, e] = prior / 4 * new_slopes / either
        found[_LEVEL_ERRORS, e] = max(error / variance - 2 * drift, 1 / m)
        found[_SPREAD_ERRORS, e] = 2 / n if has_spread else 1e6
        if e != anchor:
            found[_MOVED, e] = math.nan if role == ACTED_ON else moved
            _learn(kalman, k, miss, (unchanged + spread_alone) / either / error)
    return score


@routine
def _parents_moved(evidence: Evidence, fit: Regression, k: int, e: int, anchor: int) -> float:
    """From 0 to 1, and a half at a distance of one standard deviation from the anchor."""
    distance = 0.0
    for a in range(k):
        column = fit.columns[a]
        if column < len(evidence.least):  # later columns are noises, which no one moves
            scale = evidence.within[column] + 1e-3 * evidence.overall[column] + 1e-300
            distance += (fit.mean[a, e] - fit.mean[a, anchor]) ** 2 / scale
    return distance / (1 + distance)


@routine
def _chance_of_change(usual: Heterogeneity, role: int, parents_moved: float) -> float:
    """Before the data. A line misfits where the parents move far, and that looks like a change."""
    rate = usual.change * (_SHARE_IF_SPARED if role == SPARED else 1.0)
    return _IF_ACTED_ON if role == ACTED_ON else rate + (1 - rate) * usual.misfit * parents_moved


@routine
def _start_filter(kalman: Filter, k: int, level_error: float) -> None:
    for a in range(k + 1):
        kalman.state[a] = 0.0
        for b in range(k + 1):
            kalman.covariance[a, b] = a == b
    kalman.covariance[k, k] = level_error


@routine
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


@routine
def _learn(kalman: Filter, k: int, miss: float, weight: float) -> None:
    """`weight` is the miss's precision, times the chance that the level is unchanged."""
    for a in range(k + 1):
        kalman.state[a] += weight * miss * kalman.gain[a]
        for b in range(k + 1):
            kalman.covariance[a, b] -= weight * kalman.gain[a] * kalman.gain[b]
