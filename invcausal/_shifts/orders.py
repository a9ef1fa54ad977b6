"""The chance of each edge among some candidates, by sampling causal orders (Friedman and Koller).

Every subset of a variable's candidates is scored once, so the parents can be summed out. Each
variable then has a place between 0 and 1, and may take its parents from the candidates before it.
One at a time is moved by Gibbs' rule. Only its place among its neighbours matters, so a move costs
the same however many variables there are.
"""

import math
from collections import defaultdict
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from invcausal._budget import step_work
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._data.problem import offsets
from invcausal._data.subsets import padded_sets
from invcausal._linalg.jit import inlined, kernel, routine
from invcausal._linalg.least_squares import fit_sets
from invcausal._shifts.score import IMPOSSIBLE, Evidence, score_sets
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


def score_subsets(
    evidence: Evidence, free: Bools, given: Bools, variables: Ints
) -> dict[int, tuple[Floats, Floats]]:
    """These variables' `scores` and `totals`. Row j of `free` marks its candidates.

    A member that explains next to nothing within environments is idle, and not worth the full
    score: the set gets that of the others, less Schwarz's penalty. That needs a member that varies
    enough within environments to show an effect as large as the noise.
    """
    if not len(variables):
        return {}
    candidates, fixed = padded_sets(free[variables]), padded_sets(given[variables])
    counts, rows, firsts = free[variables].sum(axis=1), evidence.sizes.sum(), evidence.starts[:-1]
    starts, widths = offsets(1 << counts), np.diff(evidence.starts)
    varies = rows * evidence.within[firsts] > _IDLE * evidence.overall[firsts]
    penalties = widths[variables, None] * widths[candidates] * math.log(rows)
    fits = rows * _log_determinants(
        evidence, variables, np.hstack([fixed, candidates[:, ::-1]]), counts
    )
    idle, scores = np.empty(starts[-1], np.int64), np.empty(starts[-1])
    _find_idle(starts, counts, fits, np.where(varies[candidates], penalties, np.nan), idle, scores)

    places = np.repeat(np.arange(len(variables)), 1 << counts)
    subsets = np.arange(starts[-1]) - starts[places]
    sizes = np.bitwise_count(subsets) + given[variables].sum(axis=1)[places]
    scores += evidence.size_prior[sizes] - evidence.size_prior[sizes - 1]
    places, subsets = places[active := idle < 0], subsets[active]
    held = subsets[:, None] >> np.arange(candidates.shape[1]) & 1
    sets = np.hstack([fixed[places], np.where(held, candidates[places], -1)])
    scores[active] = np.maximum(score_sets(evidence, variables[places], sets), IMPOSSIBLE)
    _complete(starts, counts, idle, scores, totals := np.empty_like(scores))
    parts = map(slice, starts[:-1].tolist(), starts[1:].tolist())
    return {
        j: (scores[part], totals[part]) for j, part in zip(variables.tolist(), parts, strict=True)
    }


def _log_determinants(evidence: Evidence, variables: Ints, members: Ints, counts: Ints) -> Floats:
    """For each subset: the log RSS of plain least squares within environments, summed over the
    variable's columns. Its row of `members` ends in the candidates, the highest bit first.

    Variables whose members have the same widths are fitted together, as the fits of one problem.
    """
    edges, widths = evidence.starts.tolist(), np.diff(evidence.starts).tolist()
    alike, found = defaultdict[tuple, dict](dict), dict[int, Floats]()
    for place, (j, row) in enumerate(zip(variables.tolist(), members.tolist(), strict=True)):
        listed = [i for i in row if i >= 0] + [j]
        spans = [column for i in listed for column in range(edges[i], edges[i + 1])]
        alike[counts[place], *(widths[i] for i in listed)][place] = spans
    for (count, *shape, child_width), group in alike.items():
        columns, total = np.array([*group.values()]), np.zeros((len(group), 1 << count))
        sets = _all_subsets(len(shape) - count, count)
        for taken in range(child_width):  # its earlier columns are one more member
            used = columns[:, : sum(shape) + taken + 1]
            grams = evidence.pooled[used[:, :, None], used[:, None]]
            freedom = np.full(len(grams), used.shape[1])
            rss = fit_sets(grams, freedom, offsets([*shape, taken]), sets, targets=()).rss
            whole = grams[:, -1, -1:]
            total += np.log(np.where(rss > RANK_TOLERANCE * whole, rss, 0) + 1e-200)
        found.update(zip(group, total, strict=True))
    return np.concatenate([found[place] for place in range(len(variables))])


@cache
def _all_subsets(fixed: int, count: int) -> Ints:
    """Of `count` variables, beside so many fixed ones before them and one more after them."""
    held = np.arange(1 << count)[:, None] >> np.arange(count)[::-1] & 1
    always = np.tile([*range(fixed), fixed + count], (len(held), 1))
    return np.hstack([always, np.where(held, fixed + np.arange(count), -1)])


@kernel
def _find_idle(
    starts: Ints, counts: Ints, fits: Floats, penalties: Floats, idle: Ints, changes: Floats
) -> None:
    """For each subset, the entry without its idlest member, or -1; and what that member adds.

    `fits` are minus twice the log likelihoods. A candidate that cannot be idle has no penalty.
    """
    for j in range(len(counts)):
        for entry in range(starts[j], starts[j + 1]):
            idle[entry], changes[entry], least = -1, 0.0, _IDLE
            for bit in range(counts[j]):
                if entry - starts[j] >> bit & 1 and penalties[j, bit] >= 0:
                    gain = fits[entry - (1 << bit)] - fits[entry]
                    if gain < least:
                        idle[entry], least = entry - (1 << bit), gain
                        changes[entry] = (gain - penalties[j, bit]) / 2


@kernel
def _complete(starts: Ints, counts: Ints, idle: Ints, scores: Floats, totals: Floats) -> None:
    """Score the subsets that have an idle member, and sum over subsets one bit at a time."""
    for entry in range(len(scores)):
        scores[entry] += scores[idle[entry]] if idle[entry] >= 0 else 0.0
        totals[entry] = scores[entry]
    for j in range(len(counts)):
        for bit in range(counts[j]):
            for entry in range(starts[j], starts[j + 1]):
                if entry - starts[j] >> bit & 1:
                    totals[entry] = _add_logs(totals[entry], totals[entry - (1 << bit)])


@kernel
def _weigh_subsets(tables: Tables, visits: Floats, edges: Floats) -> None:
    """From how often each subset came before its variable, the chance of each edge.

    `visits` is used up.
    """
    for j in range(len(tables.counts)):
        count, start = tables.counts[j], tables.offsets[j]
        scores, totals, weights = tables.scores[start:], tables.totals[start:], visits[start:]
        for s in range(1 << count):
            weights[s] = math.log(weights[s]) - totals[s] if weights[s] > 0 else -1e300
        for bit in range(count):
            for s in range(1 << count):
                if not s >> bit & 1:
                    weights[s] = _add_logs(weights[s], weights[s | 1 << bit])
        for s in range(1 << count):
            if scores[s] + weights[s] > -30:
                for bit in range(count):
                    edges[tables.candidates[j, bit], j] += (s >> bit & 1) * math.exp(
                        scores[s] + weights[s]
                    )


class Links(NamedTuple):
    """For each variable, those that may be its parents or its children."""

    starts: Ints
    others: Ints
    own_bits: Ints  # the other's bit among this one's candidates, or 0
    their_bits: Ints  # this one's bit among the other's
    sides: Ints  # -1 if the other is given as a parent, 1 if as a child, and else 0


class Orders(NamedTuple):
    """The sampled orders, each as the candidates that come before each variable."""

    tables: Tables
    entries: Ints  # (orders, variables): in the tables

    def edge_probabilities(self) -> Floats:
        """By (cause, effect)."""
        edges = self.tables.given.T.astype(float, order="C")
        visits = np.bincount(self.entries.ravel(), minlength=len(self.tables.scores))
        _weigh_subsets(self.tables, visits / len(self.entries), edges)
        return edges

    def draw_graphs(self, draws: int, rng: np.random.Generator) -> Bools:
        """As (draws, cause, effect). In an order, each variable's parents are drawn by score."""
        tables = self.tables
        entries = self.entries[np.arange(draws) * len(self.entries) // draws] - tables.offsets[:-1]
        graphs = np.tile(tables.given.T, (draws, 1, 1))
        for j, count in enumerate(tables.counts.tolist()):
            scores = tables.scores[tables.offsets[j] : tables.offsets[j + 1]]
            subsets = np.arange(1 << count)
            before, which = np.unique(entries[:, j], return_inverse=True)
            scores = np.where(subsets & ~before[:, None], -np.inf, scores)
            shares = np.exp(scores - scores.max(axis=1, keepdims=True)).cumsum(axis=1)[which]
            chosen = (shares < rng.random((draws, 1)) * shares[:, -1:]).sum(axis=1)
            graphs[:, tables.candidates[j, :count], j] = chosen[:, None] >> np.arange(count) & 1
        return graphs


def sample_orders(tables: Tables, rows: float, workers: Workers) -> Orders:
    """From several chains, each cooled from a temperature at which any order will do."""
    size, links = len(tables.counts), _link(tables)
    cooling = np.linspace(1, 0, int(_COOLING_SWEEPS * max(size / 10, 1) ** 0.7))
    kept = max(_KEPT_SWEEPS, _KEPT_MOVES // size)
    temperatures = np.append(max(rows / 10, 10) ** cooling, np.ones(kept))
    # A given parent starts before its child, and can then never be moved after it.
    depth = np.zeros(size)
    while (depth != (deeper := (tables.given * (depth + 1)).max(axis=1))).any():
        depth = deeper
    work = np.full(_CHAINS, len(temperatures) * step_work(0, 0, size + len(links.others) / 1.5))
    task = partial(_run_chains, tables, links, temperatures, kept, depth)
    outcomes = workers.share(task, np.arange(_CHAINS), work, np.zeros(_CHAINS, np.int64))
    return Orders(tables, np.concatenate(outcomes).reshape(-1, size))


def _run_chains(
    tables: Tables, links: Links, temperatures: Floats, kept: int, depth: Floats, seeds: Ints
) -> Ints:
    size = len(depth)
    seen = np.empty((len(seeds), kept, size), np.int64)
    scratch = np.empty(size + 1, np.int64), np.empty(size + 1)
    for chain, rng in enumerate(map(np.random.default_rng, seeds)):
        places = (depth + rng.random(size)) / (depth.max() + 1)
        draws = rng.random((len(temperatures), size, 2))
        _run_chain(
            tables.offsets, tables.totals, links, temperatures, draws, places, seen[chain], *scratch
        )
    return seen


def _link(tables: Tables) -> Links:
    """The links between all candidates."""
    variables = len(tables.counts)
    effect, bit = np.nonzero(np.arange(tables.candidates.shape[1]) < tables.counts[:, None])
    bits = np.zeros((variables, variables), np.int64)
    bits[effect, tables.candidates[effect, bit]] = 1 << bit
    selves, others = np.nonzero(bits | bits.T | tables.given | tables.given.T)
    starts = offsets(np.bincount(selves, minlength=variables))
    sides = tables.given[others, selves].astype(np.int64) - tables.given[selves, others]
    return Links(starts, others.copy(), bits[selves, others], bits[others, selves], sides)


@kernel
def _run_chain(
    starts: Ints,
    totals: Floats,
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
    entries, others = seen[-1], links.others
    for j in range(len(places)):
        entries[j] = starts[j]
        for i in range(links.starts[j], links.starts[j + 1]):
            entries[j] += links.own_bits[i] * (places[others[i]] < places[j])
    for sweep in range(len(temperatures)):
        for j in range(len(places)):
            neighbours = order[: links.starts[j + 1] - links.starts[j]]
            _take_to_front(links, places, entries, j, neighbours)
            entries[j] = starts[j]
            highest = _score_slots(totals, links, entries, j, neighbours, weights)
            total, low, cooling = 0.0, 0.0, 1 / temperatures[sweep]
            for slot in range(len(neighbours) + 1):  # a slot weighs as much as it is wide
                high = places[others[order[slot]]] if slot < len(neighbours) else 1.0
                exponent = (weights[slot] - highest) * cooling
                total += (high - low + 1e-12) * math.exp(exponent) if exponent > -25 else 0.0
                weights[slot], low = total, high
            slot, low = 0, 0.0
            while slot < len(neighbours) and weights[slot] <= draws[sweep, j, 0] * total:
                i = order[slot]
                entries[j] += links.own_bits[i]
                entries[others[i]] -= links.their_bits[i]
                slot, low = slot + 1, places[others[i]]
            high = places[others[order[slot]]] if slot < len(neighbours) else 1.0
            places[j] = low + (high - low) * (0.001 + 0.998 * draws[sweep, j, 1])
        kept = sweep - len(temperatures) + len(seen)
        for j in range(len(places) if kept >= 0 else 0):
            seen[kept, j] = entries[j]


@routine
def _take_to_front(links: Links, places: Floats, entries: Ints, j: int, order: Ints) -> None:
    """Offer variable j to all its neighbours as a parent, and sort its links by their places."""
    others = links.others
    for filled in range(len(order)):
        i, slot = links.starts[j] + filled, filled
        entries[others[i]] += links.their_bits[i] * (places[others[i]] < places[j])
        while slot and places[others[order[slot - 1]]] > places[others[i]]:
            order[slot], slot = order[slot - 1], slot - 1
        order[slot] = i


@routine
def _score_slots(
    totals: Floats, links: Links, entries: Ints, j: int, order: Ints, scores: Floats
) -> float:
    """The score with variable j before each neighbour, and after the last. Returns the highest."""
    entry, theirs, misplaced = entries[j], 0.0, 0
    for slot in range(len(order)):
        misplaced += links.sides[order[slot]] < 0
    scores[0] = highest = -math.inf if misplaced else totals[entry]
    for slot in range(len(order)):
        i = order[slot]
        entry, their_entry = entry + links.own_bits[i], entries[links.others[i]]
        theirs += totals[their_entry - links.their_bits[i]] - totals[their_entry]
        misplaced += links.sides[i]
        scores[slot + 1] = -math.inf if misplaced else totals[entry] + theirs
        highest = max(highest, scores[slot + 1])
    return highest
