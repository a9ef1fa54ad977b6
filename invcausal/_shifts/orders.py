"""The chance of each edge among some candidates, by sampling causal orders (Friedman and Koller).

Every subset of a variable's candidates is scored once, so the parents can be summed out. Each
variable then has a place between 0 and 1, and may take its parents from the candidates before it.
One at a time is moved by Gibbs' rule. Only its place among its neighbours matters, so a move costs
the same however many variables there are.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.moments import RANK_TOLERANCE
from invcausal._data.problem import offsets
from invcausal._linalg.cholesky import cholesky
from invcausal._linalg.jit import inlined, kernel, plain
from invcausal._linalg.vectors import log
from invcausal._shifts.score import IMPOSSIBLE, Evidence, Work, list_columns, score_parents
from invcausal._shifts.tasks import Workers

_IDLE = 4.0  # the squared t statistic below which a member explains next to nothing
_CHAINS, _COOLING_SWEEPS = 6, 40
# A chain keeps so many sweeps, or in a small system so many moves, which cost little.
_KEPT_SWEEPS, _KEPT_MOVES = 20, 800


class Tables(NamedTuple):
    """The candidates, and what each of their subsets is worth.

    Subset s of variable j holds its candidate b for each bit b of s, and is entry offsets[j] + s.
    """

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
    columns, matrix = work.fit.columns, work.fit.factor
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


class Links(NamedTuple):
    """For each variable, those that may be its parents or its children."""

    starts: Ints
    others: Ints
    own_bits: Ints  # the other's bit among this one's candidates, or 0
    their_bits: Ints  # this one's bit among the other's
    sides: Ints  # -1 if the other is given as a parent, 1 if as a child, and else 0


def edge_probabilities(tables: Tables, rows: float, workers: Workers) -> Floats:
    """From several chains, each cooled from a temperature at which any order will do."""
    size, links = len(tables.counts), _link(tables)
    cooling = np.linspace(1, 0, int(_COOLING_SWEEPS * max(size / 10, 1) ** 0.7))
    kept = max(_KEPT_SWEEPS, _KEPT_MOVES // size)
    temperatures = np.append(max(rows / 10, 10) ** cooling, np.ones(kept))
    # A given parent starts before its child, and can then never be moved after it.
    depth = np.zeros(size)
    while (depth != (deeper := (tables.given * (depth + 1)).max(axis=1))).any():
        depth = deeper
    work = np.full(_CHAINS, len(temperatures) * (50.0 * size + 40 * len(links.others)))
    task = partial(_run_chains, tables, links, temperatures, kept, depth)
    outcomes = workers.share(task, np.arange(_CHAINS), work, np.zeros(_CHAINS, np.int64))
    seen, edges = np.concatenate(outcomes), tables.given.T.astype(float, order="C")
    visits = np.bincount(seen.ravel(), minlength=len(tables.scores)) / (seen.size / size)
    weigh_subsets(tables, visits, edges)
    return edges


def _run_chains(
    tables: Tables, links: Links, temperatures: Floats, kept: int, depth: Floats, seeds: Ints
) -> Ints:
    size = len(depth)
    seen = np.empty((len(seeds), kept, size), np.int64)
    scratch = np.empty(size + 1, np.int64), np.empty(size + 1)
    for chain, rng in enumerate(map(np.random.default_rng, seeds)):
        places = (depth + rng.random(size)) / (depth.max() + 1)
        draws = rng.random((len(temperatures), size, 2))
        _sample_orders(tables, links, temperatures, draws, places, seen[chain], *scratch)
    return seen


def _link(tables: Tables) -> Links:
    """The links between all candidates."""
    variables = len(tables.counts)
    effect, bit = np.nonzero(np.arange(tables.candidates.shape[1]) < tables.counts[:, None])
    bits = np.zeros((variables, variables), np.int64)
    bits[effect, tables.candidates[effect, bit]] = 1 << bit
    own, others = np.nonzero(bits | bits.T | tables.given | tables.given.T)
    starts = offsets(np.bincount(own, minlength=variables))
    sides = tables.given[others, own].astype(np.int64) - tables.given[own, others]
    return Links(starts, others.copy(), bits[own, others], bits[others, own], sides)


@kernel
def _sample_orders(
    tables: Tables,
    links: Links,
    temperatures: Floats,
    draws: Floats,
    places: Floats,
    seen: Ints,
    order: Ints,
    weights: Floats,
) -> None:
    """One sweep at each temperature, with two uniform `draws` for each move.

    The last sweeps fill `seen` with each variable's entry in the tables.
    `order` and `weights` are scratch, with one more entry than there are variables.
    """
    totals, entries, others = tables.totals, seen[-1], links.others
    for j in range(len(places)):
        entries[j] = tables.offsets[j]
        for i in range(links.starts[j], links.starts[j + 1]):
            entries[j] += links.own_bits[i] * (places[others[i]] < places[j])
    for sweep in range(len(temperatures)):
        cooling = 1 / temperatures[sweep]
        for j in range(len(places)):
            # Put it first, and sort its neighbours by insertion.
            first, count = links.starts[j], links.starts[j + 1] - links.starts[j]
            for filled in range(count):
                i, slot = first + filled, filled
                entries[others[i]] += links.their_bits[i] * (places[others[i]] < places[j])
                while slot and places[others[order[slot - 1]]] > places[others[i]]:
                    order[slot], slot = order[slot - 1], slot - 1
                order[slot] = i
            entry, theirs, misplaced = tables.offsets[j], 0.0, 0
            for i in range(first, first + count):
                misplaced += links.sides[i] < 0
            weights[0] = highest = -math.inf if misplaced else totals[entry]
            for slot in range(count):
                i = order[slot]
                entry, their_entry = entry + links.own_bits[i], entries[others[i]]
                theirs += totals[their_entry - links.their_bits[i]] - totals[their_entry]
                misplaced += links.sides[i]
                weights[slot + 1] = -math.inf if misplaced else totals[entry] + theirs
                highest = max(highest, weights[slot + 1])
            total, low = 0.0, 0.0
            for slot in range(count + 1):
                high = places[others[order[slot]]] if slot < count else 1.0
                exponent = (weights[slot] - highest) * cooling
                total += (high - low + 1e-12) * math.exp(exponent) if exponent > -25 else 0.0
                weights[slot], low = total, high
            slot, low, entries[j] = 0, 0.0, tables.offsets[j]
            while slot < count and weights[slot] <= draws[sweep, j, 0] * total:
                i = order[slot]
                entries[j] += links.own_bits[i]
                entries[others[i]] -= links.their_bits[i]
                slot, low = slot + 1, places[others[i]]
            high = places[others[order[slot]]] if slot < count else 1.0
            places[j] = low + (high - low) * (0.001 + 0.998 * draws[sweep, j, 1])
        kept = sweep - len(temperatures) + len(seen)
        for j in range(len(places) if kept >= 0 else 0):
            seen[kept, j] = entries[j]
