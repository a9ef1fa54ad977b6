"""What the fitted mechanisms say of the environments: how they tend to differ, and what each moved.

Real runs drift, and real mechanisms misfit where their parents are moved far. Neither should count
as evidence of a direction, so the model learns how much of each is usual.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.moments import POOLED, Moments
from invcausal._data.problem import Problem
from invcausal._linalg.tails import CHI_SQUARED, log_tails
from invcausal._shifts.score import (
    Evidence,
    Findings,
    Heterogeneity,
    Mechanisms,
    describe_mechanisms,
)

# A drift of a twentieth of the noise's standard deviation is no change, however many rows show it.
LEAST_DRIFT = 0.05
FIRST_HETEROGENEITY = Heterogeneity(0.15, 0.1, LEAST_DRIFT, LEAST_DRIFT)
_DRIFTS = np.sqrt(2) ** np.arange(7)  # times the first; anything larger is a change
# The log prior against each step of drift. Without it, the one shift of a small system is a drift.
_STEP_COST = 2.0


def by_variable(evidence: Evidence, values: Floats) -> Floats:
    """The highest among each variable's columns."""
    return np.maximum.reduceat(values, evidence.starts[:-1])


def by_pair(evidence: Evidence, values: Floats) -> Floats:
    """The highest in each block of a matrix of columns."""
    return by_variable(evidence, by_variable(evidence, values).T).T


def z_scores(evidence: Evidence, found: Findings) -> tuple[Floats, Floats]:
    """By variable and environment: how far the level and the spread are from the common ones."""
    noise, drift = found.deviations**2 + 1e-3 * evidence.within[:, None], 2 * LEAST_DRIFT**2
    levels = found.misses**2 / (noise * (found.level_errors + drift) + 1e-200)
    spreads = found.ratios**2 / (found.spread_errors + drift)
    squares = np.add.reduceat([levels, spreads], evidence.starts[:-1], axis=1)
    levels, spreads = np.sqrt((squares - np.diff(evidence.starts)[:, None] + 1).clip(0, 1e4))
    return levels, spreads


def measure_heterogeneity(evidence: Evidence, mechanisms: Mechanisms) -> Heterogeneity:
    """One step of expectation and maximisation from the evidence's own.

    A variable counts by its first column alone, or one change of many levels would be a drift.
    """
    found = Findings._make(values[evidence.starts[:-1]] for values in mechanisms.found)
    told, least = ~np.isnan(found.parents_moved), FIRST_HETEROGENEITY
    changed, moved = found.changed[told], found.parents_moved[told]
    change, misfit = evidence.heterogeneity.change, evidence.heterogeneity.misfit
    for _ in range(10):  # with a few changes' worth of prior
        real = changed * change / (change + (1 - change) * misfit * moved)
        exposed = changed - real + (1 - changed) * moved * (1 - misfit) / (1 - misfit * moved)
        change = min((real.sum() + 1) / (len(real) + 7), 0.9)
        misfit = min(((changed - real).sum() + 0.3) / (exposed.sum() + 3), 0.95)
    rates = np.minimum(least.change + misfit * moved, 0.95)
    levels = found.misses[told] / found.deviations[told]
    level_drift = _drift(levels, found.level_errors[told], rates, least.level_drift)
    spread_drift = _drift(found.ratios[told], found.spread_errors[told], rates, least.spread_drift)
    return Heterogeneity(float(change), float(misfit), level_drift, spread_drift)


def differ(one: Heterogeneity, other: Heterogeneity) -> bool:
    """Whether they are far enough apart to score everything again."""

    def logs(usual: Heterogeneity) -> Floats:
        rates = np.array([usual.change, usual.change + (1 - usual.change) * usual.misfit])
        return np.log([*(rates / (1 - rates)), usual.level_drift**2, usual.spread_drift**2])

    return bool(np.abs(logs(one) - logs(other)).max() > 1)


def _drift(values: Floats, errors: Floats, rates: Floats, least: float) -> float:
    """The likeliest drift, if each value is normal but for a change of Cauchy's law."""
    variances = errors + 2 * (least * _DRIFTS[:, None]) ** 2  # the common value has drifted too
    kept = np.exp(-(values**2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)
    evidence = np.log((1 - rates) * kept + rates / (np.pi * (1 + values**2))).sum(axis=1)
    return float(least * _DRIFTS[(evidence - _STEP_COST * np.arange(len(_DRIFTS))).argmax()])


# --------------------------------------------------------------------------------------------------
# What each environment moved, judged column by column, with no graph.
#
# Whatever moves a cause moves its effects too. So of the variables that an experiment moved, its
# target is the one that the fewest other environments move. That holds however the mechanisms bend,
# and whatever is hidden.
# --------------------------------------------------------------------------------------------------

_ONE_MORE_MOVE = 3.0  # the log odds against a target that moves in one more environment
_PLAIN = 20.0  # in standard errors: a larger move is no better evidence


class Moves(NamedTuple):
    """All but the shifts are by variable and environment."""

    moved: Floats  # the chance that the variable's own law differs from its usual one
    first: Floats  # the chance that it is the first mover: that the environment acted on it
    shifts: Floats  # by column and environment: the mean, less the usual one


def find_moves(evidence: Evidence) -> Moves:
    """From mechanisms that have no parents."""
    size = len(evidence.starts) - 1
    found = describe_mechanisms(evidence, np.zeros((size, size), bool)).found
    moved = by_variable(evidence, found.changed)
    times = moved.sum(axis=1, keepdims=True)
    merit = moved * np.exp(-np.minimum(_ONE_MORE_MOVE * times, 300))
    merit *= np.minimum(np.hypot(*z_scores(evidence, found)), _PLAIN) ** 2 + 1
    first = moved * merit / (merit.sum(axis=0) + 1e-300)
    held = evidence.means - evidence.means[:, :1]
    return Moves(moved, first, np.where(evidence.counted > 0, found.misses, held))


def any_change_pvalue(data: Problem, moments: Moments, rows: int) -> float:
    """For equal laws of every column in all environments. No tail or outlier can fool it.

    It compares each environment's mean of a bounded function of a column, and of its square. For
    shuffled labels those means are close to normal, whatever the column's law. The data are
    worth so many independent `rows`.
    """
    spreads = np.sqrt(np.diag(moments.grams[POOLED]) / data.rows)
    largest = 0.0
    for column in np.flatnonzero(spreads).tolist():
        scores = moments.standardise(data, [column])[0]
        scores /= spreads[column] + np.abs(scores)
        for bounded in (scores, scores * scores):
            bounded = bounded - bounded.mean()
            between = (np.add.reduceat(bounded, data.edges[:-1]) ** 2 / data.sizes).sum()
            largest = max(largest, (rows - 1) * between / (bounded @ bounded + 1e-9))
    smallest = math.exp(log_tails(largest, len(data.sizes) - 1, CHI_SQUARED))
    return min(2 * len(spreads) * smallest, 1.0)
