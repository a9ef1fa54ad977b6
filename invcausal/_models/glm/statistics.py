"""Tests of whether a pooled model's mean holds in every environment."""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.moments import RANK_TOLERANCE
from invcausal._linalg.jit import kernel, routine
from invcausal._linalg.tails import CHI_SQUARED, log_tail
from invcausal._linalg.vectors import dot, fill
from invcausal._models.classic.scan import welch_log_p
from invcausal._models.glm.fitting import (
    BINOMIAL,
    Fit,
    Observations,
    eliminate,
    fit_set,
    information,
    weighted_products,
)

_MODEL, _SANDWICH = 0, 1
_SHARED, _OWN_INTERCEPTS = 0, 1


class Scores(NamedTuple):
    """Room to weigh the environments' scores, by the model's variance and by the sandwich's."""

    own: Floats  # one environment's information, with its score as one more column
    meat: Floats
    joined: Floats
    totals: Floats  # (weighting, fit, width + 1, width + 1)
    ranks: Ints  # (weighting, fit)
    squares: Floats  # by row


def new_scores(width: int, rows: int) -> Scores:
    """Room for designs of up to `width` columns."""
    own, meat = np.empty((2, width, width + 1))
    joined, totals = (
        np.empty((2 * width + 1, 2 * width + 1)),
        np.empty((2, 2, width + 1, width + 1)),
    )
    return Scores(own, meat, joined, totals, np.empty((2, 2), np.int64), np.empty(rows))


@routine
def _add_environment(scores: Scores, weighting: int, width: int) -> None:
    """Add [G, s]' M^-1 [G, s], the Gram matrix of the regression that minimises the statistic."""
    own, joined, totals = scores.own, scores.joined, scores.totals[weighting]
    weights = scores.meat if weighting == _SANDWICH else own
    for i in range(2 * width + 1):
        fill(joined[i], 0.0)
    for i in range(width):
        for j in range(width + 1):
            joined[i, width + j] = own[min(i, j), max(i, j)]
            if i <= j < width:
                joined[i, j] = weights[i, j]
    rank = eliminate(joined, 2 * width + 1, width)
    first = joined[width, width:]
    for i in range(width + 1):
        share = first[i] / first[0] if first[0] < 0 else 0.0
        for j in range(i, width + 1):
            entry = -joined[width + i, width + j]
            totals[_SHARED, i, j] += entry
            # What is left of a column that the intercept explains is rounding, and must not count.
            if i and (i < j or entry + share * first[j] > RANK_TOLERANCE * entry):
                totals[_OWN_INTERCEPTS, i, j] += entry + share * first[j]
    scores.ranks[weighting, _SHARED] += rank
    scores.ranks[weighting, _OWN_INTERCEPTS] += max(rank - 1, 0)


@kernel
def mean_levels(
    observations: Observations, fit: Fit, scores: Scores, sets: Ints, log_ps: Floats
) -> None:
    """For each set, the lower of two log p-values: for equal intercepts, and for equal slopes.

    With s and G an environment's score and information, and M the variance of s, the statistic is
    the least sum of (s - Gb)' M^-1 (s - Gb) over b. Its fall when each environment gets its own
    intercept tests the intercepts, and what remains tests the slopes. Each part takes the higher
    of two log p-values: with the model's M, and with the sandwich's, which assumes nothing of the noise
    but needs more rows.
    """
    edges, rows, totals = observations.edges, len(observations.y), scores.totals
    for index in range(len(sets)):
        width = fit_set(observations, fit, sets[index])
        pearson = 0.0
        for n in range(rows):
            scores.squares[n] = fit.residual[n] ** 2
            pearson += scores.squares[n] / fit.variance[n]
        for weighting in range(2):
            for kind in range(2):
                scores.ranks[weighting, kind] = 0
                for i in range(width + 1):
                    fill(totals[weighting, kind, i], 0.0)
        for e in range(len(edges) - 1):
            information(observations, fit, width, e, scores.own)
            weighted_products(
                observations, fit, width, scores.squares, edges[e], edges[e + 1], scores.meat
            )
            for i in range(width):
                column = observations.values[fit.columns[i], edges[e] :]
                scores.own[i, width] = dot(fit.residual[edges[e] : edges[e + 1]], column)
            for weighting in range(2):
                _add_environment(scores, weighting, width)

        intercepts = slopes = -math.inf
        for weighting in range(2):
            shared, apart = totals[weighting, _SHARED], totals[weighting, _OWN_INTERCEPTS]
            parameters = scores.ranks[weighting, _SHARED]
            df = parameters - eliminate(shared, width + 1, width)
            slope_df = scores.ranks[weighting, _OWN_INTERCEPTS] - eliminate(apart, width + 1, width)
            whole, rest = shared[width, width], apart[width, width]
            unit, df2 = 1.0, CHI_SQUARED
            if weighting == _MODEL and observations.family != BINOMIAL:
                unit, df2 = max(pearson - whole, 1e-13 * pearson), float(rows - parameters)
            intercepts = max(intercepts, log_tail((whole - rest) / unit, float(df - slope_df), df2))
            slopes = max(slopes, log_tail(rest / unit, float(slope_df), df2))
        log_ps[index] = min(intercepts, slopes)


@kernel
def welch_log_ps(observations: Observations, fit: Fit, sets: Ints, log_ps: Floats) -> None:
    """For each set, the lowest log p-value of Welch's test of one environment against the rest."""
    edges, rows = observations.edges, len(observations.y)
    for index in range(len(sets)):
        fit_set(observations, fit, sets[index])
        ones = observations.values[-1]
        total, squares = dot(fit.residual, ones), dot(fit.residual, fit.residual)
        log_ps[index] = 0.0
        # A set that separates the classes leaves no residuals to compare.
        for e in range(len(edges) - 1 if squares > 1e-8 else 0):
            own = fit.residual[edges[e] : edges[e + 1]]
            n, m = float(len(own)), float(rows - len(own))
            mean, own_squares = dot(own, ones) / n, dot(own, own)
            other = (total - n * mean) / m
            inside = max(own_squares - n * mean**2, 1e-14)
            outside = max(squares - own_squares - m * other**2, 1e-14)
            if n > 1 and m > 1:
                welch = (mean - other) ** 2 / (inside / (n * (n - 1)) + outside / (m * (m - 1)))
                log_ps[index] = min(log_ps[index], welch_log_p(welch, inside / outside, n, m))
