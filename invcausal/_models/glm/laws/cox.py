"""Cox's partial likelihood, with Efron's rule for ties and a baseline hazard for each stratum.

A row's residual is its martingale residual, and its variance is its expected number of events.
By Efron's rule, the l-th of d tied events finds l/d of each of them gone from the risk set. So its
risk is a blend of two running totals: with all of them, and with none.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import offsets
from invcausal._linalg.jit import routine, spliced
from invcausal._linalg.vectors import exp, fill
from invcausal._models.glm.state import COX, Events, Likelihood, Scores, Strata


class _Parts(NamedTuple):
    """The vectors of `Scores.kept`."""

    risk: Floats  # by row: its weight times exp(predictor)
    reciprocal: Floats  # by event: of its risk set's total risk
    means: Floats  # by event: of a direction, over its risk set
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
    tie, firsts = np.cumsum(opens) - 1, places[opens]
    tied, first = np.bincount(tie)[tie], firsts[tie]
    gone = (places - first) / tied
    table = Events(
        places=places,
        last=first + tied - 1,
        before=np.maximum(first - 1, 0),
        last_share=1 - gone,
        before_share=gone * (first > edges[groups[rows]]),
        weights=np.bincount(tie, weights[rows])[tie] / tied,
    )
    return Likelihood(COX, events, weights, strata=Strata(members, edges), events=table)


@spliced
def _parts(scores: Scores) -> _Parts:
    kept = scores.kept
    return _Parts(kept[0], kept[1], kept[2], kept[3], kept[4], kept[5])


@routine
def _sum_at_risk(likelihood: Likelihood, by_row: Floats, running: Floats, out: Floats) -> None:
    """For each event, the sum of a vector over its risk set."""
    strata, events = likelihood.strata, likelihood.events
    for s in range(len(strata.edges) - 1):
        total = 0.0
        for m in range(strata.edges[s], strata.edges[s + 1]):
            running[m] = total = total + by_row[strata.members[m]]
    for e in range(len(events.places)):
        out[e] = events.last_share[e] * running[events.last[e]]
        out[e] += events.before_share[e] * running[events.before[e]]


@routine
def _sum_exposed(likelihood: Likelihood, by_event: Floats, running: Floats, out: Floats) -> None:
    """For each row, the sum of a vector over the events at which it was at risk."""
    strata, events = likelihood.strata, likelihood.events
    fill(running, 0.0)
    for e in range(len(events.places)):
        running[events.last[e]] += events.last_share[e] * by_event[e]
    for e in range(len(events.places)):
        running[events.before[e]] += events.before_share[e] * by_event[e]
    for s in range(len(strata.edges) - 1):
        total = 0.0
        for m in range(strata.edges[s + 1] - 1, strata.edges[s] - 1, -1):
            out[strata.members[m]] = total = total + running[m]


@routine
def scores(likelihood: Likelihood, scores: Scores) -> None:
    parts, weights, events = _parts(scores), likelihood.weights, likelihood.events
    predictor, residual, variance = scores.predictor[0], scores.residual[0], scores.variance[0]
    for i in range(len(weights)):
        parts.risk[i] = weights[i] * exp(predictor[i])
    _sum_at_risk(likelihood, parts.risk, parts.running, parts.reciprocal)
    for e in range(len(events.places)):
        parts.reciprocal[e] = 1 / (parts.reciprocal[e] + 1e-300)
        parts.by_event[e] = events.weights[e] * parts.reciprocal[e]
    _sum_exposed(likelihood, parts.by_event, parts.running, variance)
    for i in range(len(weights)):
        variance[i] *= parts.risk[i]
        residual[i] = weights[i] * likelihood.y[i] - variance[i]


@routine
def information(likelihood: Likelihood, scores: Scores, direction: Floats, out: Floats) -> None:
    parts, events, variance = _parts(scores), likelihood.events, scores.variance[0]
    for i in range(len(out)):
        out[i] = parts.risk[i] * direction[i]
    _sum_at_risk(likelihood, out, parts.running, parts.means)
    for e in range(len(events.places)):
        parts.means[e] *= parts.reciprocal[e]
        parts.by_event[e] = events.weights[e] * parts.reciprocal[e] * parts.means[e]
    _sum_exposed(likelihood, parts.by_event, parts.running, out)
    for i in range(len(out)):
        out[i] = variance[i] * direction[i] - parts.risk[i] * out[i]


@routine
def add_influence(likelihood: Likelihood, scores: Scores, direction: Floats, out: Floats) -> None:
    """These are Lin and Wei's score residuals."""
    parts, events, first = _parts(scores), likelihood.events, 0
    information(likelihood, scores, direction, parts.by_row)
    for i in range(len(out)):
        out[i] -= parts.by_row[i]
    while first < len(events.places):
        stop, expected = first + events.last[first] - events.places[first] + 1, 0.0
        for e in range(first, stop):
            expected += parts.means[e] / (stop - first)
        for e in range(first, stop):
            i = likelihood.strata.members[events.places[e]]
            out[i] += likelihood.weights[i] * (direction[i] - expected)
        first = stop
