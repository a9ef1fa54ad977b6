"""Cox's partial likelihood, with a baseline hazard for each stratum.

A row's residual is its martingale residual, and its variance is its expected number of events.

A few tied events follow Efron's rule: the l-th of d finds l/d of each of them gone from the risk
set. So its risk is a blend of two running totals, with all of them and with none. That rule is
biased where much of the risk set goes at once, which would look like a change of mechanism. So
many tied events are taken as grouped times (Prentice and Gloeckler): a row has its event there with
chance 1 - exp(-hazard * exp(predictor)), and that hazard is maximised out.
"""

import math
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import offsets
from invcausal._linalg.jit import routine
from invcausal._linalg.vectors import exp, fill, log
from invcausal._models.glm.state import Events, Likelihood, RowScores, Strata

# From so many tied events on, their own hazard is known well enough to be maximised out.
LEAST_GROUPED = 8
_MOST_STEPS = 100


class _CoxVectors(NamedTuple):
    """The vectors of `RowScores.kept`."""

    risk: Floats  # by row: its weight times exp(predictor)
    at_risk: Floats  # by event: the total risk that it is set against
    hazard: Floats  # by event: its share of the baseline hazard at its time
    observed: Floats  # by event: what it adds to its row's residual
    curvature: Floats  # by event: what it adds to its row's variance
    means: Floats  # by event: how far the log hazard makes up for a direction
    by_row: Floats  # scratch
    by_event: Floats
    running: Floats  # scratch, by member


def cox_likelihood(
    times: Floats, events: Floats, weights: Floats, groups: Ints | None
) -> Likelihood:
    """`events` is 1 for an event at that time, and 0 for a row that was censored then."""
    groups = np.zeros(len(times), np.int64) if groups is None else groups
    members, edges = np.lexsort([events, -times, groups]), offsets(np.bincount(groups))
    places = np.flatnonzero(events[members])
    rows = members[places]
    opens = np.ones(len(places), bool)
    opens[1:] = (np.diff(times[rows]) != 0) | (np.diff(groups[rows]) != 0)
    tie, ties = np.cumsum(opens) - 1, np.append(np.flatnonzero(opens), len(rows))
    tied, first = np.diff(ties)[tie], places[opens][tie]
    gone = np.where(tied < LEAST_GROUPED, (places - first) / tied, 1.0)
    table = Events(
        rows=rows,
        ties=ties,
        grouped=np.flatnonzero(np.diff(ties) >= LEAST_GROUPED),
        last=first + tied - 1,
        before=np.maximum(first - 1, 0),
        last_share=1 - gone,
        before_share=gone * (first > edges[groups[rows]]),
        weights=np.bincount(tie, weights[rows])[tie] / tied,
    )
    return Likelihood(table, events, weights, strata=Strata(members, edges))


@routine
def _vectors(scores: RowScores) -> _CoxVectors:
    kept = scores.kept
    return _CoxVectors(
        kept[0], kept[1], kept[2], kept[3], kept[4], kept[5], kept[6], kept[7], kept[8]
    )


@routine
def _sum_at_risk(likelihood: Likelihood, by_row: Floats, running: Floats, out: Floats) -> None:
    """For each event, the sum of a vector over its risk set; if grouped, over the survivors."""
    strata, events = likelihood.strata, likelihood.law
    for s in range(len(strata.edges) - 1):
        total = 0.0
        for m in range(strata.edges[s], strata.edges[s + 1]):
            running[m] = total = total + by_row[strata.members[m]]
    for e in range(len(events.rows)):
        with_all, with_none = running[events.last[e]], running[events.before[e]]
        out[e] = events.last_share[e] * with_all + events.before_share[e] * with_none


@routine
def _sum_exposed(likelihood: Likelihood, by_event: Floats, running: Floats, out: Floats) -> None:
    """For each row, the sum of a vector over the events whose sums it is in."""
    strata, events = likelihood.strata, likelihood.law
    fill(running, 0.0)
    for e in range(len(events.rows)):
        running[events.last[e]] += events.last_share[e] * by_event[e]
    for e in range(len(events.rows)):
        running[events.before[e]] += events.before_share[e] * by_event[e]
    for s in range(len(strata.edges) - 1):
        total = 0.0
        for m in range(strata.edges[s + 1] - 1, strata.edges[s] - 1, -1):
            out[strata.members[m]] = total = total + running[m]


@routine
def _fit_grouped(likelihood: Likelihood, vectors: _CoxVectors, first: int, stop: int) -> None:
    """The hazard at which these events' scores balance the survivors'.

    With x its cumulative hazard, an event's score is x / (exp(x) - 1). That is convex and falls,
    so Newton's method rises to the root from below.
    """
    rows, survivors = likelihood.law.rows[first:stop], vectors.at_risk[first]
    observed, curvature = vectors.observed[first:], vectors.curvature[first:]
    weights, relative, total, risk = vectors.by_event, vectors.running, 0.0, 0.0
    for e in range(len(rows)):
        weights[e] = likelihood.weights[rows[e]]
        relative[e] = vectors.risk[rows[e]] / weights[e]
        total, risk = total + weights[e], risk + vectors.risk[rows[e]]
        observed[e] = 0.0
    # With no survivor to compare them with, the events say nothing.
    hazard = total / (survivors + risk / 2) if survivors > 0 else 0.0
    for _ in range(_MOST_STEPS if survivors > 0 else 0):
        score, information = -hazard * survivors, hazard * survivors
        for e in range(len(rows)):
            x = min(hazard * relative[e], 200.0)
            share = x / (exp(x) - 1) if x > 1e-4 else 1 - x / 2 + x * x / 12
            observed[e], curvature[e] = weights[e] * share, weights[e] * share * (share + x - 1)
            score, information = score + observed[e], information + curvature[e]
        if score < 1e-10 * information:
            break
        hazard *= 1 + score / information
    fill(vectors.hazard[first:stop], hazard / len(rows))


@routine
def scores(likelihood: Likelihood, scores: RowScores) -> None:
    vectors, weights, events = _vectors(scores), likelihood.weights, likelihood.law
    predictor, residual, variance = scores.predictor[0], scores.residual[0], scores.variance[0]
    for i in range(len(weights)):
        vectors.risk[i] = weights[i] * exp(predictor[i])
    _sum_at_risk(likelihood, vectors.risk, vectors.running, vectors.at_risk)
    for e in range(len(events.rows)):
        vectors.hazard[e] = events.weights[e] / vectors.at_risk[e]
        vectors.observed[e] = weights[events.rows[e]]
    for tie in events.grouped:
        _fit_grouped(likelihood, vectors, events.ties[tie], events.ties[tie + 1])
    _sum_exposed(likelihood, vectors.hazard, vectors.running, variance)
    for i in range(len(weights)):
        variance[i] *= vectors.risk[i]
        residual[i] = -variance[i]
    for e in range(len(events.rows)):
        residual[events.rows[e]] += vectors.observed[e]
        variance[events.rows[e]] += vectors.curvature[e]


@routine
def _respond(likelihood: Likelihood, scores: RowScores, direction: Floats, out: Floats) -> None:
    """How fast the residuals fall as the predictor moves in this direction."""
    vectors, events, variance = _vectors(scores), likelihood.law, scores.variance[0]
    for i in range(len(out)):
        out[i] = vectors.risk[i] * direction[i]
    _sum_at_risk(likelihood, out, vectors.running, vectors.by_event)
    for e in range(len(events.rows)):
        vectors.means[e] = vectors.by_event[e] / vectors.at_risk[e]
    for tie in events.grouped:
        moved, total = 0.0, 1e-300
        for e in range(events.ties[tie], events.ties[tie + 1]):
            of_event = vectors.curvature[e] * direction[events.rows[e]]
            moved += vectors.hazard[e] * vectors.by_event[e] + of_event
            total += vectors.hazard[e] * vectors.at_risk[e] + vectors.curvature[e]
        fill(vectors.means[events.ties[tie] : events.ties[tie + 1]], moved / total)
    for e in range(len(events.rows)):
        vectors.by_event[e] = vectors.hazard[e] * vectors.means[e]
    _sum_exposed(likelihood, vectors.by_event, vectors.running, out)
    for i in range(len(out)):
        out[i] = variance[i] * direction[i] - vectors.risk[i] * out[i]
    for tie in events.grouped:
        for e in range(events.ties[tie], events.ties[tie + 1]):
            out[events.rows[e]] -= vectors.curvature[e] * vectors.means[e]


@routine
def information(
    likelihood: Likelihood, scores: RowScores, moved: int, direction: Floats, out: Floats
) -> None:
    _respond(likelihood, scores, direction, out[0])


@routine
def add_influence(
    likelihood: Likelihood, scores: RowScores, moved: int, direction: Floats, out: Floats
) -> None:
    """These are Lin and Wei's score residuals."""
    vectors, events = _vectors(scores), likelihood.law
    _respond(likelihood, scores, direction, vectors.by_row)
    for i in range(len(out)):
        out[i] -= vectors.by_row[i]
    for tie in range(len(events.ties) - 1):
        first, stop, expected = events.ties[tie], events.ties[tie + 1], 0.0
        for e in range(first, stop):
            expected += vectors.means[e] / (stop - first)
        for e in range(first, stop):
            i = events.rows[e]
            out[i] += (vectors.observed[e] + vectors.curvature[e]) * (direction[i] - expected)


@routine
def deviance(likelihood: Likelihood, scores: RowScores) -> float:
    vectors, events, total = _vectors(scores), likelihood.law, 0.0
    for tie in range(len(events.ties) - 1):
        first, stop = events.ties[tie], events.ties[tie + 1]
        hazard = vectors.hazard[first] * (stop - first)
        for e in range(first, stop):
            risk = vectors.risk[events.rows[e]]
            if stop - first < LEAST_GROUPED:
                total += log(vectors.at_risk[e] / risk)
            elif hazard > 0:
                total += vectors.hazard[e] * vectors.at_risk[e] - log(-math.expm1(-hazard * risk))
    return 2 * total
