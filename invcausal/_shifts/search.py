"""The chance of each edge if nothing is hidden, found in rounds.

A round scores the subsets of each variable's candidates, and samples orders. Then it measures how
the environments tend to differ, and looks for parents that the candidates lack. The rounds end when
neither alters anything. If the graph proves dense, they start again from its sparsest order.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.problem import offsets
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import (
    Mechanisms,
    Parents,
    ancestry,
    describe_mechanisms,
    differ,
    list_parents,
    measure_heterogeneity,
    try_additions,
)
from invcausal._shifts.orders import Tables, edge_probabilities, fill_tables
from invcausal._shifts.score import IMPOSSIBLE, Evidence, new_work
from invcausal._shifts.sparse_order import sparsest_graph
from invcausal._shifts.tasks import Workers, highest, set_work

_MOST_PARENTS = 30  # more make it too slow to weigh each against a hidden cause
_MOST_ROUNDS = 8
_NEW_CANDIDATES = 2  # for each variable in a round
_PROMISING = -2.0  # the gain in score that makes a candidate
_MOST_CANDIDATES = 10
_MOST_PLACES = 12
_SPARE_PLACES = 3  # beyond a variable's parents so far
_NEIGHBOUR = 3.0  # the z of a partial correlation that makes a first candidate
_WEAK = 0.1  # two links whose relative strengths multiply to less make no candidate
_CROWDED_SHARE = 0.05

Scored = dict[tuple[int, bytes, bytes], tuple[Floats, Floats]]  # a variable's part of the tables


class Candidates(NamedTuple):
    """What a round searches among."""

    free: Bools  # every subset of these is scored
    given: Bools  # in every subset: the required parents, and those for which there is no place


class Searched(NamedTuple):
    """The outcome of the last round. Edges are indexed by (cause, effect)."""

    evidence: Evidence  # with the heterogeneity that was learnt
    probabilities: Floats
    mechanisms: Mechanisms  # given the parents that are more likely than not
    too_dense: Bools  # by variable: the graph is too dense around it for its edges to be trusted


def search_graphs(
    evidence: Evidence, knowledge: Knowledge, affinity: Floats, workers: Workers
) -> Searched:
    """The first candidates come from `affinity`. Only a variable with many parents gets more."""
    candidates, scored = _first_candidates(affinity, knowledge), Scored()
    too_dense, restarted = np.zeros(len(affinity), bool), False
    for number in range(_MOST_ROUNDS):
        tables = _score(evidence, candidates, scored, workers)
        edges = edge_probabilities(tables, evidence.sizes.sum(), workers)
        parents = list_parents(edges > 0.5)
        mechanisms = describe_mechanisms(evidence, edges > 0.5)
        if workers.budget.spent or too_dense.all() or number == _MOST_ROUNDS - 1:
            break
        if not restarted and _crowded(edges > 0.5):
            sparsest, too_dense = sparsest_graph(evidence, workers.budget)
            too_dense |= _mostly_adjacent(sparsest)
            # Surplus parents would be held fixed, so none may exceed the user's limit.
            sparsest = highest(sparsest.astype(float), (evidence.size_prior[1:] > IMPOSSIBLE).sum())
            new, restarted = np.zeros_like(sparsest), True
            candidates = _next_candidates(sparsest.astype(float), new, knowledge)
            continue
        usual = measure_heterogeneity(evidence, mechanisms)
        if differ(usual, evidence.heterogeneity):
            evidence, scored = evidence._replace(heterogeneity=usual), Scored()
        offered = candidates.free | candidates.given
        wanted = knowledge.allowed & ~offered & ~ancestry(edges > 0.5).T
        gains = _try_additions(evidence, parents, wanted, workers)
        new = highest(gains - _PROMISING, _NEW_CANDIDATES)
        following = _next_candidates(edges, new, knowledge)
        if scored and not (new & following.free).any():
            break
        candidates = following
    return Searched(evidence, edges, mechanisms, too_dense | (parents.counts > _MOST_PARENTS))


def _score(evidence: Evidence, candidates: Candidates, scored: Scored, workers: Workers) -> Tables:
    """The tables for these candidates. `scored` keeps their parts from one round to the next."""
    table, counts = list_parents(candidates.free)
    given = candidates.given.T.copy()
    tables = Tables(table, counts, given, offsets(1 << counts), *np.empty((2, 0)))
    keys = [(j, table[j, :n].tobytes(), given[j].tobytes()) for j, n in enumerate(counts.tolist())]
    missing = np.array([j for j, key in enumerate(keys) if key not in scored], np.int64)
    sets = 1 << counts[missing]
    works = sets * set_work(evidence, counts / 2 + given.sum(axis=1))[missing] / 2
    for filled in workers.share(partial(_fill, evidence, tables), missing, works, sets):
        scored.update({keys[j]: own for j, own in filled.items()})
    scores, totals = map(np.concatenate, zip(*map(scored.__getitem__, keys), strict=True))
    return tables._replace(scores=scores, totals=totals)


def _fill(evidence: Evidence, tables: Tables, variables: Ints) -> dict[int, tuple[Floats, Floats]]:
    starts = np.zeros_like(tables.offsets)
    own = offsets(1 << tables.counts[variables])
    starts[variables] = own[:-1]
    tables = tables._replace(offsets=starts, scores=np.empty(own[-1]), totals=np.empty(own[-1]))
    most = tables.candidates.shape[1] + int(tables.given[variables].sum(axis=1).max(initial=0))
    work = new_work(evidence, most)
    fill_tables(evidence, work, tables, variables, np.empty(most, np.int64))
    parts = zip(variables.tolist(), map(slice, own[:-1].tolist(), own[1:].tolist()), strict=True)
    return {j: (tables.scores[part], tables.totals[part]) for j, part in parts}


def _try_additions(evidence: Evidence, parents: Parents, wanted: Bools, workers: Workers) -> Floats:
    """The gain in score of each wanted edge, and minus infinity for the rest."""
    sets, task = wanted.sum(axis=0), partial(_try, evidence, parents, wanted)
    works = sets * set_work(evidence, parents.counts + 1)
    return np.hstack(workers.share(task, np.arange(len(sets)), works, sets))


def _try(evidence: Evidence, parents: Parents, wanted: Bools, variables: Ints) -> Floats:
    gains = np.full((len(wanted), len(variables)), -np.inf)
    work = new_work(evidence, parents.table.shape[1])
    try_additions(
        evidence, work, parents._replace(table=parents.table.copy()), variables, wanted, gains
    )
    return gains


def _first_candidates(affinity: Floats, knowledge: Knowledge) -> Candidates:
    """From the partial correlations."""
    merit = np.where(affinity > _NEIGHBOUR, affinity, 0.0)
    return _choose(merit, knowledge.allowed, knowledge.required, _MOST_CANDIDATES)


def _next_candidates(edges: Floats, new: Bools, knowledge: Knowledge) -> Candidates:
    """From the probabilities of a round, and the `new` parents that look promising.

    Parents come first. A child could turn out to be a parent, but hardly if dependence alone shows
    the direction. A variable with more parents than places is given those of surest direction.
    """
    parents = (edges > 0.5) & knowledge.allowed & ~knowledge.required
    sureness, counts = unshielded(edges > 0.5), parents.sum(axis=0)
    given = highest(parents * (sureness + edges.round(2)), counts + _SPARE_PLACES - _MOST_PLACES)
    if given.any():
        given &= ~ancestry(given | knowledge.required).T  # no cycles
    merit = np.where(edges + edges.T > 0.01, 2 * edges + edges.T / (1 + sureness.T / 2), 0)
    return _choose(
        merit + 0.6 * (new | new.T) + 0.6 * new,
        knowledge.allowed,
        given | knowledge.required,
        (counts + _SPARE_PLACES).clip(_MOST_CANDIDATES, _MOST_PLACES),
    )


def unshielded(edges: Bools) -> Floats:
    """For an edge, how many other parents of its effect are no neighbours of its cause.

    With one or more, dependence alone shows its direction.
    """
    apart = ~(edges | edges.T | np.eye(len(edges), dtype=bool))
    return (apart.astype(np.float32) @ edges.astype(np.float32)).astype(float)


def _crowded(edges: Bools) -> bool:
    """Whether one variable's parents, or many variables' neighbours, nearly fill their places."""
    parents, neighbours = edges.sum(axis=0), (edges | edges.T).sum(axis=0)
    full = _MOST_CANDIDATES - 1
    return bool(parents.max() >= full or np.mean(neighbours >= full) >= _CROWDED_SHARE)


def _mostly_adjacent(edges: Bools) -> bool:
    """Whether most pairs are neighbours, and too many for each to be the other's candidate.

    Effects then cancel so often that a wrong order can look sparser than the right one.
    """
    others = len(edges) - 1
    return bool(others > _MOST_PLACES and 2 * edges.sum() / len(edges) > others / 2)


def _choose(merit: Floats, allowed: Bools, given: Bools, places: int | Ints) -> Candidates:
    """The variables of highest merit. Places that are left go to the neighbours of those: an edge
    can hide behind a common child whose effect cancels it."""
    strength = (merit / (merit.max(axis=0) + 1e-300)).astype(np.float32)
    further = (strength @ strength).round(4)
    merit = np.where(merit > 0, 1e3 + merit.round(6), further * (further > _WEAK))
    return Candidates(highest(merit * (allowed & ~given & ~given.T), places), given)
