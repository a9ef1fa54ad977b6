"""Each variable's mechanism, given one set of parents for each; and how these tend to vary.

Real runs drift, and real mechanisms misfit where their parents are moved far. Neither should count
as evidence of a direction, so the model learns how much of each is usual.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.jit import inlined, kernel, plain
from invcausal._shifts.score import (
    Evidence,
    Findings,
    Heterogeneity,
    Regression,
    Work,
    list_columns,
    new_work,
    score_column,
    score_parents,
)

# A drift of a twentieth of the noise's standard deviation is no change, however many rows show it.
LEAST_DRIFT = 0.05
FIRST_HETEROGENEITY = Heterogeneity(0.15, 0.1, LEAST_DRIFT, LEAST_DRIFT)
_DRIFTS = np.sqrt(2) ** np.arange(7)  # times the first; anything larger is a change
# The log prior against each step of drift. Without it, the one shift of a small system is a drift.
_STEP_COST = 2.0


class Parents(NamedTuple):
    """Set s has the first `counts[s]` of `table[s]`. There is room for one more."""

    table: Ints
    counts: Ints


class Mechanisms(NamedTuple):
    """The fit of every column."""

    found: Findings  # each by column and environment
    slopes: Floats  # (columns, columns): the shared slopes, by effect and cause
    separate_slopes: Floats  # (environments, columns, columns): likewise, each environment's own


def list_parents(edges: Bools) -> Parents:
    """From a matrix with a row for each cause, and a column for each set."""
    counts = edges.sum(axis=0)
    table = np.argsort(~edges.T, axis=1, kind="stable")[:, : counts.max(initial=0) + 1]
    return Parents(table.copy(), counts)


def ancestry(edges: Bools) -> Bools:
    """Whether the first variable is the second, or an ancestor of it."""
    reach = edges | np.eye(len(edges), dtype=bool)
    while not np.array_equal(further := (paths := reach.astype(np.float32)) @ paths > 0, reach):
        reach = further
    return reach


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


def describe_mechanisms(evidence: Evidence, edges: Bools) -> Mechanisms:
    """Fit them. With no edges, they say where each variable's own law differs."""
    columns, environments = evidence.means.shape
    parents = list_parents(edges)
    mechanisms = Mechanisms(
        Findings(*np.zeros((len(Findings._fields), columns, environments))),
        np.zeros((columns, columns)),
        np.zeros((environments, columns, columns)),
    )
    _describe(evidence, new_work(evidence, parents.table.shape[1]), parents, mechanisms)
    # Only a variable's last column has seen all the evidence of a change.
    changed = mechanisms.found.changed
    changed[:] = np.repeat(changed[evidence.starts[1:] - 1], np.diff(evidence.starts), axis=0)
    changed[evidence.overall == 0] = 0  # a constant is held everywhere, by no one
    return mechanisms


@kernel
def _describe(evidence: Evidence, work: Work, parents: Parents, mechanisms: Mechanisms) -> None:
    columns = work.fit.columns
    for j in range(len(parents.counts)):
        k = list_columns(evidence, parents.table[j, : parents.counts[j]], columns, plain(0))
        for column in range(evidence.starts[j], evidence.starts[j + 1]):
            columns[k] = column
            score_column(evidence, work, k, j)
            for a in range(k):
                mechanisms.slopes[column, columns[a]] = work.fit.slopes[a]
            for e in range(len(evidence.sizes)):
                for field in range(len(work.found)):
                    mechanisms.found[field][column, e] = work.found[field][e]
                _back_substitute(work.fit, k, e, mechanisms.separate_slopes[e, column])
            k += 1


@inlined
def _back_substitute(fit: Regression, k: int, e: int, slopes: Floats) -> None:
    """One environment's own slopes, from its eliminated Gram matrix."""
    for a in range(k - 1, -1, -1):
        left = fit.reduced[a, k, e]
        for b in range(a + 1, k):
            left -= fit.reduced[a, b, e] * slopes[fit.columns[b]]
        kept = fit.reduced[a, a, e] > 1e-8 * fit.gram[a, a, e]
        slopes[fit.columns[a]] = left / fit.reduced[a, a, e] if kept else 0.0


def score_families(evidence: Evidence, children: Ints, members: Bools) -> Floats:
    """The score of each child, given the parents that its column of `members` marks."""
    parents, scores = list_parents(members), np.empty(len(children))
    _score_each(evidence, new_work(evidence, parents.table.shape[1]), children, parents, scores)
    return scores


@kernel
def _score_each(
    evidence: Evidence, work: Work, children: Ints, parents: Parents, scores: Floats
) -> None:
    for s, child in enumerate(children):
        scores[s] = score_parents(evidence, work, child, parents.table[s, : parents.counts[s]])


@kernel
def try_additions(
    evidence: Evidence, work: Work, parents: Parents, variables: Ints, wanted: Bools, gains: Floats
) -> None:
    """For each `wanted[cause, j]`, what that one more parent adds to these variables' scores."""
    for place, j in enumerate(variables):
        members, count = parents.table[j], parents.counts[j]
        before = score_parents(evidence, work, j, members[:count])
        for cause in range(len(wanted)):
            if wanted[cause, j]:
                members[count] = cause
                after = score_parents(evidence, work, j, members[: count + 1])
                gains[cause, place] = after - before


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
