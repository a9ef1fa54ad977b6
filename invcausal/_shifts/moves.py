"""What each environment moved, judged column by column, with no graph.

Whatever moves a cause moves its effects too. So of the variables that an experiment moved, its
target is the one that the fewest other environments move. That holds however the mechanisms bend,
and whatever is hidden.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._data.moments import POOLED, Moments
from invcausal._data.problem import Problem
from invcausal._linalg.tails import CHI_SQUARED, log_tail
from invcausal._shifts.mechanisms import by_variable, describe_mechanisms, z_scores
from invcausal._shifts.score import Evidence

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
        for own in (scores, scores * scores):
            own = own - own.mean()
            between = (np.add.reduceat(own, data.edges[:-1]) ** 2 / data.sizes).sum()
            largest = max(largest, (rows - 1) * between / (own @ own + 1e-9))
    smallest = math.exp(log_tail(largest, len(data.sizes) - 1.0, CHI_SQUARED))
    return min(2 * len(spreads) * smallest, 1.0)
