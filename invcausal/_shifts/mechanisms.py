"""Each variable's mechanism, given one set of parents for each."""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._linalg.jit import kernel, plain
from invcausal._shifts.score import (
    Evidence,
    Work,
    gather,
    list_columns,
    new_work,
    score_column,
    score_parents,
)
from invcausal._shifts.tasks import room_for


class Parents(NamedTuple):
    """Variable j has the first `counts[j]` of `table[j]`. There is room for one more."""

    table: Ints
    counts: Ints


class Mechanisms(NamedTuple):
    """All but the slopes are by column and environment."""

    changed: Floats  # the chance of a change
    moved: Floats  # how far the parents moved, from 0 to 1; NaN if it tells nothing of the habits
    misses: Floats  # the level, less the common one
    deviations: Floats  # the noise's standard deviation
    ratios: Floats  # the log variance, less the common one
    level_errors: Floats  # the sampling variance of misses / deviations
    spread_errors: Floats  # and of ratios
    slopes: Floats  # (columns, columns): the shared slopes, by effect and cause
    own_slopes: Floats  # (environments, columns, columns): likewise, each environment's own


def list_parents(edges: Bools) -> Parents:
    """From a matrix indexed by (cause, effect)."""
    counts = edges.sum(axis=0)
    return Parents(
        np.argsort(~edges.T, axis=1, kind="stable")[:, : counts.max() + 1].copy(), counts
    )


def ancestry(edges: Bools) -> Bools:
    """Whether the first variable is the second, or an ancestor of it."""
    reach = edges | np.eye(len(edges), dtype=bool)
    while not np.array_equal(further := (paths := reach.astype(np.float32)) @ paths > 0, reach):
        reach = further
    return reach


def by_variable(evidence: Evidence, chances: Floats) -> Floats:
    """The highest among each variable's columns."""
    return np.maximum.reduceat(chances, evidence.starts[:-1])


def marginal_changes(evidence: Evidence) -> Floats:
    """The chance that each variable's own law differs in each environment."""
    variables = len(evidence.starts) - 1
    nobody = Parents(np.zeros((variables, 1), np.int64), np.zeros(variables, np.int64))
    return by_variable(evidence, describe_mechanisms(evidence, nobody).changed)


def describe_mechanisms(evidence: Evidence, parents: Parents) -> Mechanisms:
    """Fit them."""
    work = new_work(evidence, room_for(evidence, parents.table.shape[1]))
    columns, environments = evidence.means.shape
    details = np.zeros((7, columns, environments))
    slopes, own_slopes = np.zeros((columns, columns)), np.zeros((environments, columns, columns))
    _describe(evidence, work, parents, details, slopes, own_slopes)
    return Mechanisms._make([*details, slopes, own_slopes])


@kernel
def _describe(
    evidence: Evidence,
    work: Work,
    parents: Parents,
    details: Floats,
    slopes: Floats,
    own_slopes: Floats,
) -> None:
    for j in range(len(parents.counts)):
        columns, reduced = work.columns, work.reduced
        k = list_columns(evidence, parents.table[j, : parents.counts[j]], columns, plain(0))
        for column in range(evidence.starts[j], evidence.starts[j + 1]):
            columns[k] = column
            gather(evidence, work, k + 1)
            score_column(evidence, work, k, j)
            for a in range(k):
                slopes[column, columns[a]] = work.slopes[a]
            for e in range(len(evidence.sizes)):
                for field in range(len(details)):
                    details[field, column, e] = work.details[field, e]
                own = own_slopes[e, column]
                for a in range(k - 1, -1, -1):
                    left = reduced[a, k, e]
                    for b in range(a + 1, k):
                        left -= reduced[a, b, e] * own[columns[b]]
                    kept = reduced[a, a, e] > 1e-8 * work.gram[a, a, e]
                    own[columns[a]] = left / reduced[a, a, e] if kept else 0.0
            k += 1


@kernel
def try_additions(
    evidence: Evidence, work: Work, parents: Parents, variables: Ints, wanted: Bools, gains: Floats
) -> None:
    """For each `wanted[cause, j]`, what that one more parent adds to these variables' scores."""
    for place, j in enumerate(variables):
        own, count = parents.table[j], parents.counts[j]
        before = score_parents(evidence, work, j, own[:count])
        for cause in range(len(wanted)):
            if wanted[cause, j]:
                own[count] = cause
                gains[cause, place] = score_parents(evidence, work, j, own[: count + 1]) - before
