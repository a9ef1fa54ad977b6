"""Scores for every subset of each variable's candidate parents.

Subset s of variable j holds its candidate b for each bit b of s, and is entry offsets[j] + s.
"""

import math
from typing import NamedTuple

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import RANK_TOLERANCE
from invcausal._linalg.cholesky import cholesky
from invcausal._linalg.jit import inlined, kernel, plain
from invcausal._linalg.vectors import log
from invcausal._shifts.score import IMPOSSIBLE, Evidence, Work, list_columns, score_parents

_IDLE = 4.0  # the squared t statistic below which a member explains next to nothing


class Tables(NamedTuple):
    """The candidates, and what each of their subsets is worth."""

    candidates: Ints  # (variables, most)
    counts: Ints  # how many each variable has
    given: Bools  # by (effect, cause): further parents, which every subset has
    offsets: Ints
    scores: Floats
    totals: Floats  # the logarithm of the sum of exp(score) over the subset's own subsets


@inlined
def _add_logs(a: float, b: float) -> float:
    high, gap = max(a, b), abs(a - b)
    return high + math.log1p(math.exp(-gap)) if gap < 20 else high


@inlined
def _log_rss(evidence: Evidence, work: Work, variable: int, parents: Ints) -> float:
    """Of plain least squares within environments, summed over the variable's columns."""
    columns, matrix = work.columns, work.shared
    k = width = list_columns(evidence, parents, columns, plain(0))
    for column in range(evidence.starts[variable], evidence.starts[variable + 1]):
        columns[width] = column
        width += 1
    for a in range(width):
        for b in range(a, width):
            matrix[a, b] = evidence.pooled[columns[a], columns[b]]
    cholesky(matrix, width, width, RANK_TOLERANCE)
    total = 0.0
    for a in range(k, width):
        total += log(matrix[a, a] ** 2 + 1e-200)
    return total


@kernel
def fill_tables(
    evidence: Evidence, work: Work, tables: Tables, variables: Ints, members: Ints
) -> None:
    """Score the subsets of these variables' candidates. `members` is scratch.

    A member that explains next to nothing within environments is not worth the full score: the set
    gets that of the others, less Schwarz's penalty. That needs a member that varies enough within
    environments to show an effect as large as the noise.
    """
    rows, starts = 0.0, evidence.starts
    for size in evidence.sizes:
        rows += size
    for j in variables:
        count, candidates, given = tables.counts[j], tables.candidates[j], 0
        for cause in range(len(tables.counts)):
            members[given] = cause
            given += tables.given[j, cause]
        scores, totals = tables.scores[tables.offsets[j] :], tables.totals[tables.offsets[j] :]
        for s in range(1 << count):
            size = given
            for bit in range(count):
                members[size] = candidates[bit]
                size += s >> bit & 1
            totals[s] = _log_rss(evidence, work, j, members[:size])  # for now
            idle, least = -1, _IDLE
            for bit in range(count):
                first = starts[candidates[bit]]
                varies = rows * evidence.within[first] > _IDLE * evidence.overall[first]
                if s >> bit & 1 and varies:
                    gain = rows * (totals[s ^ 1 << bit] - totals[s])
                    idle, least = (bit, gain) if gain < least else (idle, least)
            if idle >= 0:
                slopes = (starts[j + 1] - starts[j]) * (
                    starts[candidates[idle] + 1] - starts[candidates[idle]]
                )
                prior = evidence.size_prior[size] - evidence.size_prior[size - 1]
                scores[s] = scores[s ^ 1 << idle] + prior + (least - slopes * math.log(rows)) / 2
            else:
                scores[s] = max(score_parents(evidence, work, j, members[:size]), IMPOSSIBLE)
        for s in range(1 << count):
            totals[s] = scores[s]
        for bit in range(count):
            for s in range(1 << count):
                if s >> bit & 1:
                    totals[s] = _add_logs(totals[s], totals[s ^ 1 << bit])


@kernel
def weigh_subsets(tables: Tables, visits: Floats, edges: Floats) -> None:
    """From how often each subset came before its variable, the chance of each edge.

    `visits` is used up.
    """
    for j in range(len(tables.counts)):
        count, start = tables.counts[j], tables.offsets[j]
        scores, totals, own = tables.scores[start:], tables.totals[start:], visits[start:]
        for s in range(1 << count):
            own[s] = math.log(own[s]) - totals[s] if own[s] > 0 else -1e300
        for bit in range(count):
            for s in range(1 << count):
                if not s >> bit & 1:
                    own[s] = _add_logs(own[s], own[s | 1 << bit])
        for s in range(1 << count):
            if scores[s] + own[s] > -30:
                for bit in range(count):
                    edges[tables.candidates[j, bit], j] += (s >> bit & 1) * math.exp(
                        scores[s] + own[s]
                    )
